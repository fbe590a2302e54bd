//! Who meets whom, on which store and workloads. `gatelatch bench` does the measuring.

use std::process::{Command, Stdio};

use gatelatch_testkit::{backends, installed};

use crate::report::Row;
use crate::stage::{Network, REPLICATED, Stage};
use crate::{Options, Suite, commands, program, scale};

const MAIN: &str = "solo,solo-drop,spread,hot,relay";
const PRIMITIVES: &str = "read-write,semaphore,limiter";
const SHAPES: &str = "wide,long-names,light,skewed,slow,few,crowd";

const JAVA_CLASSES: &str = "interop/bench/target/classes:interop/bench/target/dependency/*";

pub async fn measure(suite: Suite, network: Network, options: &Options) -> Vec<Row> {
    let run = |store, workloads, peers| contest(store, network, workloads, peers, options);
    match suite {
        Suite::Commands | Suite::Scale | Suite::Stores if network == Network::Delayed => Vec::new(),
        Suite::Redis => {
            let peers = &[
                "floor",
                "rslock",
                "rslock-paced",
                "redsync",
                "rueidislock",
                "redisson",
                "redisson-fair",
            ];
            run("redis", MAIN, peers).await
        }
        Suite::Primitives => run("redis", PRIMITIVES, &["redisson"]).await,
        Suite::Replica => run(REPLICATED, "spread,hot", &["redisson"]).await,
        Suite::Etcd => run("etcd", MAIN, &["etcd-mutex"]).await,
        Suite::Zookeeper => run("zookeeper", MAIN, &["curator"]).await,
        Suite::Postgres => run("postgres", MAIN, &["advisory", "lease-row"]).await,
        Suite::Shapes => run("redis", SHAPES, &["rslock", "rueidislock"]).await,
        Suite::Stores => {
            let mut rows = Vec::new();
            for facts in backends::enabled().into_iter().map(|kind| kind.facts) {
                let is_chosen =
                    options.store.is_empty() || options.store.contains(&facts.name.into());
                let workloads = match facts {
                    _ if facts.one_process || !is_chosen => continue,
                    _ if facts.exclusive_only => [MAIN, SHAPES].join(","),
                    _ => [MAIN, SHAPES, PRIMITIVES].join(","),
                };
                let blocking = &["gatelatch-blocking"];
                rows.extend(contest(facts.name, network, &workloads, blocking, options).await);
            }
            rows
        }
        Suite::Commands => commands::measure().await,
        Suite::Scale => {
            scale::measure().await;
            Vec::new()
        }
    }
}

async fn contest(
    store: &'static str,
    network: Network,
    workloads: &str,
    peers: &[&str],
    options: &Options,
) -> Vec<Row> {
    eprintln!("== {store}");
    let stage = Stage::start(store, network).await;
    let (workloads, rounds) = (options.workload.as_deref().unwrap_or(workloads), options.rounds);
    let mut bench = Command::new(program("gatelatch"));
    bench.args(["bench", "--json", "--workload", workloads, "--rounds", &rounds.to_string()]);
    let is_chosen =
        |peer: &str| options.peer.is_empty() || options.peer.iter().any(|it| it == peer);
    for peer in peers.iter().filter(|peer| is_chosen(peer)) {
        bench.args(["--peer", &format!("{peer}={}", serde_json::json!(worker(peer, &stage)))]);
    }
    let output = bench.env("GATELATCH_STORE", &stage.url).stderr(Stdio::inherit()).output();
    let output = output.expect("gatelatch starts");
    assert!(output.status.success(), "the benchmark failed on {store}");
    let rows: Vec<Row> = serde_json::from_slice(&output.stdout).expect("JSON");
    rows.into_iter().map(|row| Row { store, network, ..row }).collect()
}

/// The program and arguments of a peer's worker.
fn worker(peer: &str, stage: &Stage) -> Vec<String> {
    let (name, address) = (peer.to_owned(), stage.addresses.first().cloned().unwrap_or_default());
    match peer {
        "gatelatch-blocking" => {
            vec![program("gatelatch"), "bench".into(), "--worker=blocking".into()]
        }
        "floor" | "rslock" | "rslock-paced" => {
            vec![program("peers"), name, format!("redis://{address}")]
        }
        "advisory" | "lease-row" => {
            let (without_options, _) = stage.url.split_once('?').expect("options");
            vec![program("peers"), name, without_options.into()]
        }
        "redsync" | "rueidislock" | "etcd-mutex" => vec![program("go-peers"), name, address],
        _ => {
            let java = installed("java").display().to_string();
            let main = [&java, "-cp", JAVA_CLASSES, "gatelatch.bench.Main", peer].map(String::from);
            main.into_iter().chain(stage.addresses.clone()).collect()
        }
    }
}
