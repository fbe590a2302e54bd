//! etcd: failover, logins, TLS, compaction, and keys that are changed by hand.

use std::sync::Arc;
use std::time::Duration;

use gatelatch::Loss;
use gatelatch::contract::{Change, ClaimId, Join, LineRequest, Name, Share, Standing};
use gatelatch_testkit::backends::etcd::Etcd;
use gatelatch_testkit::{Backend, Certificates, Flow, Raw, Site, Suite, ms, soon, until, wait_for};
use tokio::time::sleep;

use super::consensus::{SECRET, assert_refused, check_leader_loss, check_tls, hand_over, try_lock};

/// So long that no renewal can do the work of a watch.
const LONG_LEASE: Duration = Duration::from_secs(900);

pub fn register(suite: &mut Suite) {
    suite
        .test(losing_the_leader_under_contention_keeps_exclusion)
        .test(a_leader_that_wakes_from_a_stall_takes_no_lock_away)
        .test(a_user_needs_rights_only_under_the_prefix)
        .test(tls_checks_both_sides)
        .test(a_watch_resumes_after_a_compaction)
        .test(keys_that_others_change_are_noticed)
        .test(a_full_etcd_refuses_new_locks_and_frees_those_it_has)
        .test(a_full_etcd_confirms_the_leaves_that_travel_with_a_join);
}

async fn losing_the_leader_under_contention_keeps_exclusion() {
    let etcd = Arc::new(Etcd::cluster(3, &[], None).await);
    let site = Site::on(etcd.clone());
    check_leader_loss(&site, async || etcd.leader().await, async || etcd.becomes_healthy().await)
        .await;
}

async fn a_leader_that_wakes_from_a_stall_takes_no_lock_away() {
    let (etcd, lease) = (Etcd::cluster(3, &[], None).await, Duration::from_secs(12));
    let leader = etcd.leader().await;
    let follower = etcd.members.iter().find(|member| member.port() != leader.port()).unwrap();
    let gate = gatelatch::connect(format!("etcd://127.0.0.1:{}", follower.port())).await.unwrap();
    let guard = wait_for(gate.lock("a").lease(lease)).await;
    leader.freeze();
    sleep(lease + ms(1000)).await;
    leader.thaw();
    etcd.becomes_healthy().await;
    // It looks for expired leases twice a second.
    sleep(ms(1000)).await;
    assert_eq!(gate.inspect("a").await.unwrap().holders[0].token, Some(guard.token()));
    guard.release().await.unwrap();
}

async fn a_user_needs_rights_only_under_the_prefix() {
    let etcd = Etcd::cluster(1, &["--bcrypt-cost", "4"], None).await;
    let url = |login: &str, prefix| etcd.url(prefix).replace("//", &format!("//{login}"));
    let app = format!("app:{SECRET}");
    let early = gatelatch::connect(url(&format!("{app}@"), "ours:")).await.unwrap();
    for command in [
        "user add root:root",
        "user grant-role root root",
        &format!("user add {app}"),
        "role add locks",
        "role grant-permission locks --prefix readwrite ours:",
        "user grant-role app locks",
        "auth enable",
    ] {
        etcd.control(&command.split(' ').collect::<Vec<_>>()).await;
    }
    let gate = gatelatch::connect(url(&format!("{app}@"), "ours:")).await.unwrap();
    hand_over(&gate, &early, "a").await;
    gate.record("r").set(&1).await.unwrap();

    // A new password makes all tokens void, including the one that a stream of watches began with.
    etcd.control(&["--user=root:root", "user", "add", "other:other"]).await;
    etcd.control(&["--user=root:root", "user", "delete", "app"]).await;
    etcd.control(&["--user=root:root", "user", "add", &app]).await;
    etcd.control(&["--user=root:root", "user", "grant-role", "app", "locks"]).await;
    hand_over(&gate, &early, "b").await;

    assert_refused(try_lock(&url(&format!("{app}x@"), "ours:")).await, "authentication failed");
    assert_refused(try_lock(&url(&format!("{app}@"), "theirs:")).await, "permission denied");
    assert_refused(try_lock(&url("", "ours:")).await, "give a user and password");
}

async fn tls_checks_both_sides() {
    let certificates = Certificates::default();
    let etcd = Etcd::cluster(1, &[], Some(&certificates)).await;
    check_tls(&etcd.url("p:"), &certificates).await;
}

async fn a_watch_resumes_after_a_compaction() {
    let etcd = Arc::new(Etcd::start().await);
    let site = Site::on(etcd.clone());
    let ((gate, link), other) = (site.connect_faulty().await, site.connect().await);
    let guard = other.lock("a").acquire().await.unwrap();
    let waiter = site.queue("a", gate.lock("a").lease(LONG_LEASE)).await;
    link.replies(Flow::Dropped);
    guard.release().await.unwrap();
    let written = etcd.control(&["put", "later", "x", "--write-out=json"]).await;
    let written: serde_json::Value = serde_json::from_str(&written).unwrap();
    etcd.control(&["compact", "--physical", &written["header"]["revision"].to_string()]).await;

    link.heal();
    link.reset();
    drop(soon(waiter).await.unwrap());
    hand_over(&other, &gate, "a").await;
}

async fn keys_that_others_change_are_noticed() {
    let etcd = Etcd::start().await;
    let gate = gatelatch::connect(etcd.url("p:")).await.unwrap();
    let guard = gate.lock("a").lease(LONG_LEASE).acquire().await.unwrap();
    etcd.control(&["del", "--prefix", "p:"]).await;
    assert_eq!(soon(guard.lost()).await, Loss::Removed);

    // With its lease revoked, a client takes another.
    for lease in etcd.control(&["lease", "list"]).await.lines().skip(1) {
        etcd.control(&["lease", "revoke", lease]).await;
    }
    drop(gate.lock("a").lease(LONG_LEASE).acquire().await.unwrap());
    // etcd rounds a lease up, and the holder counts on what it got.
    let rounded = gate.lock("b").lease(ms(60_001)).acquire().await.unwrap();
    assert_eq!(rounded.lease(), Duration::from_secs(61));
    drop(rounded);

    etcd.control(&["put", "p:locks/new/0000000000000001-1", "gatelatch/2\t"]).await;
    assert_refused(gate.lock("new").acquire().await, "upgrade");
    until("its own claim is gone", || async { etcd.leftovers("p:locks/").await.len() == 1 }).await;
}

async fn a_full_etcd_refuses_new_locks_and_frees_those_it_has() {
    let etcd = Etcd::cluster(1, &["--quota-backend-bytes", "1000000"], None).await;
    let gate = gatelatch::connect(etcd.url("p:")).await.unwrap();
    let guard = wait_for(gate.lock("a").lease(LONG_LEASE)).await;
    let (record, mut saved) = (gate.record::<(u32, String)>("r"), 0);
    while record.set(&(saved + 1, "x".repeat(100_000))).await.is_ok() {
        saved += 1;
        assert!(saved < 1000, "the quota is not kept");
    }
    assert_eq!(record.get().await.unwrap().unwrap().value.0, saved);

    assert_refused(gate.lock("b").lease(LONG_LEASE).acquire().await, "compact");
    guard.release().await.unwrap();
    assert_eq!(etcd.leftovers("p:locks/").await, [""; 0]);
}

async fn a_full_etcd_confirms_the_leaves_that_travel_with_a_join() {
    let etcd = Etcd::cluster(1, &["--quota-backend-bytes", "1000000"], None).await;
    let store = Raw::open(&etcd.url("p:")).await.unwrap();
    let request = |name, serial, change| {
        let id = ClaimId { client: store.client, serial };
        LineRequest { name: Name::stored(name), id, change }
    };
    let join = Join { share: Share::EXCLUSIVE, lease: LONG_LEASE, wait: true, note: String::new() };
    let join = |name, serial| request(name, serial, Change::Join(join.clone()));
    let leave = |name, serial| {
        request(
            name,
            serial,
            Change::Leave { last_token: 0, join_in_doubt: false, contended: false },
        )
    };
    let held = store.change_lines(&[join("a", 1), join("b", 2)]).await.unwrap();
    assert!(held.iter().all(|it| matches!(it, Ok(Standing::Granted(..)))), "{held:?}");
    let in_doubt = |serial| {
        request("c", serial, Change::Leave { last_token: 0, join_in_doubt: true, contended: false })
    };
    // Tombstones share a lease, which a full etcd would not grant.
    store.change_lines(&[in_doubt(4)]).await.unwrap();
    etcd.fill().await;
    // This stands for the one transaction that fills etcd, which it applies and then refuses.
    etcd.control(&["del", "--prefix", "p:locks/a/"]).await;

    let batch = [leave("a", 1), leave("b", 2), in_doubt(5), join("b", 3)];
    let mut answers = store.change_lines(&batch).await.unwrap();
    assert_refused(answers.pop().unwrap(), "compact");
    assert!(matches!(answers[..], [Ok(Standing::Left), Ok(Standing::Left), _]), "{answers:?}");
    assert_eq!(etcd.leftovers("p:locks/").await, [""; 0]);
}
