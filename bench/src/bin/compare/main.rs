//! Starts real servers, and runs gatelatch and its peers against them. `bench/compare` builds it.

mod chart;
mod commands;
mod contests;
mod report;
mod scale;
mod stage;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use self::stage::Network;

/// Measure gatelatch beside its peers
#[derive(Parser)]
#[command(name = "bench/compare")]
struct Options {
    /// Only the five main workloads, on Redis on loopback
    #[arg(long, conflicts_with_all = ["suite", "network"])]
    quick: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Only these suites
    #[arg(long, value_delimiter = ',')]
    suite: Vec<Suite>,

    /// Only this network
    #[arg(long)]
    network: Option<Network>,

    /// In the suite `stores`, only these of the test kit's backends
    #[arg(long, value_delimiter = ',')]
    store: Vec<String>,

    /// Only these of each suite's peers
    #[arg(long, value_delimiter = ',')]
    peer: Vec<String>,

    /// These workloads of `gatelatch bench`, in place of each suite's own
    #[arg(long, value_name = "LIST")]
    workload: Option<String>,

    /// The rounds of one second for each figure, of which the median counts
    #[arg(long, default_value_t = 3)]
    rounds: u32,

    /// Also draw the ratios on loopback into this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Suite {
    /// The main workloads beside every Redis peer
    Redis,
    /// The read-write lock, semaphore and limiter beside Redisson's
    Primitives,
    /// Redis with a replica that acknowledges, beside Redisson
    Replica,
    Etcd,
    Zookeeper,
    Postgres,
    /// Further shapes of load, beside the fastest Redis peers
    Shapes,
    /// Every workload on every store, through the async and the blocking interface
    Stores,
    /// `gatelatch run` beside `flock` and `etcdctl lock`
    Commands,
    /// 100,000 locks held, and 10,000 waiters
    Scale,
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let mut options = Options::parse();
    if options.quick {
        (options.suite, options.network) = (vec![Suite::Redis], Some(Network::Loopback));
    }
    let suites = if options.suite.is_empty() { Suite::value_variants() } else { &options.suite };
    let mut rows = Vec::new();
    for &suite in suites {
        for &network in Network::value_variants() {
            if options.network.is_some_and(|only| only != network) {
                continue;
            }
            rows.extend(contests::measure(suite, network, &options).await);
        }
    }
    if options.json {
        println!("{}", serde_json::to_string_pretty(&rows)?);
    } else {
        print!("{}", report::table(&rows));
    }
    options.chart.map_or(Ok(()), |file| std::fs::write(file, chart::draw(&rows)))
}

/// A program that was built beside this one.
fn program(name: &str) -> String {
    std::env::current_exe().expect("a path").with_file_name(name).display().to_string()
}
