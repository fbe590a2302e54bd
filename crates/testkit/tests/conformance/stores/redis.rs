//! One Redis server: logins, restarts, settings, and keys that are not gatelatch's.

use std::sync::Arc;

use gatelatch::{Client, Error, Loss, OnceError};
use gatelatch_testkit::backends::redis::{Redis, command, try_command};
use gatelatch_testkit::{
    Port, Proxy, Site, Suite, assert_busy, in_time, ms, soon, until, wait_for,
};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};

const SECRET: &str = "hunter2";

const STEP: &str = include_str!("../../../../gatelatch/src/stores/redis/lua/step.lua");
const LINE: &str = include_str!("../../../../gatelatch/src/stores/redis/lua/line.lua");
const CHANGE: &str = include_str!("../../../../gatelatch/src/stores/redis/lua/change.lua");
const RENEW: &str = include_str!("../../../../gatelatch/src/stores/redis/lua/renew.lua");

/// The arguments with which the claim `b-1` waits, on a lease of 100 ms.
const JOIN: &[&str] = &["0", "0", "0", "gl1 b-1 note", "100 1 1 1"];

pub fn register(suite: &mut Suite) {
    suite
        .test(a_server_that_forgot_a_holder_grants_nothing_for_one_max_lease)
        .test(a_holder_outlives_a_restart_that_keeps_the_data)
        .test(a_server_that_is_loading_is_not_taken_for_one_that_forgets)
        .test(a_holder_and_a_waiter_outlive_flushed_scripts_and_killed_connections)
        .test(a_full_server_refuses_new_locks_and_serves_those_it_has)
        .test(an_absent_silent_or_foreign_server_is_unreachable)
        .test(tokens_rise_after_an_empty_restart)
        .test(tokens_rise_when_the_clock_is_behind_them)
        .test(a_deleted_key_is_a_loss_and_is_not_made_again)
        .test(a_lease_that_ends_during_a_script_leaves_the_lock_usable)
        .test(a_slow_script_does_not_shorten_a_lease)
        .test(a_waiter_that_a_slow_script_renews_keeps_its_place)
        .test(a_lease_above_max_lease_is_refused)
        .test(a_password_is_used_and_never_shown)
        .test(an_acl_user_needs_rights_only_under_the_prefix)
        .test(a_missing_right_is_named)
        .test(a_write_that_was_applied_is_never_called_refused)
        .test(databases_keep_locks_apart)
        .test(a_server_that_may_evict_is_refused)
        .test(a_replica_is_refused)
        .test(a_server_of_32_bits_is_refused)
        .test(a_key_of_another_shape_is_left_untouched)
        .test(a_newer_format_is_refused);
}

/// A server for one test, used under the default prefix.
struct Lone(Redis);

impl Lone {
    async fn with(args: &[&str]) -> Self {
        Self(Redis::with(args).await)
    }

    /// `login` goes before the host and `rest` after the port.
    fn url(&self, login: &str, rest: &str) -> String {
        format!("redis://{login}127.0.0.1:{}{rest}", self.0.server.port())
    }

    async fn connect_as(&self, login: &str) -> gatelatch::Result<Client> {
        gatelatch::connect(self.url(login, "?restart_grace=0")).await
    }

    async fn connect(&self) -> Client {
        self.connect_as("").await.unwrap()
    }

    /// Runs a command whose words are separated by spaces.
    async fn run(&self, words: &str) -> redis::Value {
        command(self.0.server.port(), &words.split(' ').collect::<Vec<_>>()).await
    }

    async fn keys(&self) -> Vec<String> {
        command(self.0.server.port(), &["KEYS", "gatelatch:lock:*"]).await
    }

    /// Runs the script that ends in `last` on the lock `a`, as a server would that stalls for
    /// `millis` after reading its clock. The loop is bounded, since newer servers stop that clock.
    async fn stalling(&self, millis: u32, last: &str, arguments: &[&str]) -> redis::Value {
        let stall = format!(
            "for _ = 1, 1e6 do
               local t = call('TIME')
               if t[1] * 1e6 + t[2] >= micros + {millis} * 1e3 then break end
             end"
        );
        let script = [STEP, stall.as_str(), LINE, last].join("\n");
        let mut words = vec!["EVAL", script.as_str(), "2", "gatelatch:meta", "gatelatch:lock:a"];
        words.extend(["channel:", "0"]);
        words.extend_from_slice(arguments);
        command(self.0.server.port(), &words).await
    }

    /// Gives the lock `a` to the claim `a-1` for `lease`, in the short form.
    async fn hold_alone(&self, lease: &str) {
        let words = ["SET", "gatelatch:lock:a", "gl1 a-1 note\n1 0 1", "PX", lease];
        command::<()>(self.0.server.port(), &words).await;
    }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: gatelatch::Result<T>, cause: &str) {
    assert!(matches!(&result, Err(Error::Refused(why)) if why.contains(cause)), "{result:?}");
    assert!(!format!("{result:?}").contains(SECRET), "{result:?}");
}

/// Passes the lock `a` from one client to another that waits for it.
async fn hand_over(one: &Client, other: &Client) {
    // A renewal would find the grant later than this.
    in_time(ms(2000), async || {
        let guard = one.lock("a").acquire().await.unwrap();
        let waiter = tokio::spawn(wait_for(other.lock("a")));
        until("it waits", || async { one.inspect("a").await.unwrap().waiters.len() == 1 }).await;
        guard.release().await.unwrap();
        let released = Instant::now();
        waiter.await.unwrap().release().await.unwrap();
        released.elapsed()
    })
    .await;
}

async fn a_server_that_forgot_a_holder_grants_nothing_for_one_max_lease() {
    let redis = Arc::new(Redis::with(&[]).await);
    let (site, proxy) = (Site::on(redis.clone()), Proxy::default());
    let with_grace = |url: String| url.replace("restart_grace=0", "max_lease=3s");
    let gate = gatelatch::connect(with_grace(site.proxied_url(&proxy).unwrap())).await.unwrap();
    let other = gatelatch::connect(with_grace(site.url())).await.unwrap();
    let guard = wait_for(gate.lock("a")).await;

    proxy.black_hole();
    redis.server.kill();
    let restarted = Instant::now();
    redis.server.restart_empty().await;
    let error = other.lock("a").acquire().await.unwrap_err();
    assert!(matches!(error, Error::Recovering { left } if left <= ms(3000)), "{error}");
    let bounded = other.lock("b").wait(ms(50)).acquire().await;
    assert!(matches!(bounded, Err(Error::Recovering { .. })), "{bounded:?}");

    let next = wait_for(other.lock("a")).await;
    assert!(!guard.is_held() && next.token() > guard.token());
    assert!(restarted.elapsed() >= ms(3000), "granted after {:?}", restarted.elapsed());
    proxy.heal();
}

async fn a_server_that_is_loading_is_not_taken_for_one_that_forgets() {
    let redis = Lone::with(&["--appendonly", "yes", "--key-load-delay", "100"]).await;
    let once = redis.connect().await.once("a").at_most_once();
    let many_writes = "for _ = 1, 20000 do redis.call('INCR', 'n') end";
    command::<()>(redis.0.server.port(), &["EVAL", many_writes, "0"]).await;
    redis.0.server.restart().await;
    let outages = std::cell::Cell::new(0);
    until("the work runs", || async {
        match once.run(|_| async { Ok::<_, Error>(()) }).await {
            Err(OnceError::Gate(Error::Unreachable(_))) => outages.update(|count| count + 1),
            result => return result.map(|()| true).unwrap(),
        }
        false
    })
    .await;
    assert!(outages.get() > 0);
}

async fn a_holder_outlives_a_restart_that_keeps_the_data() {
    let redis = Lone::with(&["--appendonly", "yes", "--appendfsync", "no"]).await;
    let gate = redis.connect().await;
    let guard = gate.lock("a").lease(ms(4000)).acquire().await.unwrap();
    redis.0.server.restart().await;
    sleep(ms(4000)).await;
    assert_busy(&gate, "a").await;
    guard.release().await.unwrap();
}

async fn tokens_rise_after_an_empty_restart() {
    let redis = Lone::with(&[]).await;
    let gate = redis.connect().await;
    let guard = gate.lock("a").acquire().await.unwrap();
    redis.0.server.restart_empty().await;
    assert_eq!(soon(guard.lost()).await, Loss::Removed);
    assert!(wait_for(gate.lock("a")).await.token() > guard.token());
}

async fn tokens_rise_when_the_clock_is_behind_them() {
    let redis = Lone::with(&[]).await;
    let mut last = 4_000_000_000_000_001;
    let meta = ["SET", "gatelatch:meta", &format!("gatelatch 1 {last} {last}")];
    command::<()>(redis.0.server.port(), &meta).await;
    // The spare tokens of a holder that crashed before the clock stepped back.
    last += 1024;
    for _ in 0..3 {
        let token = wait_for(redis.connect().await.lock("a")).await.token();
        assert!(token > last, "{token} after {last}");
        last = token;
    }
}

async fn a_holder_and_a_waiter_outlive_flushed_scripts_and_killed_connections() {
    let redis = Lone::with(&[]).await;
    let (one, other) = (redis.connect().await, redis.connect().await);
    let guard = one.lock("held").lease(ms(2000)).acquire().await.unwrap();
    for upset in ["SCRIPT FLUSH", "CLIENT KILL TYPE normal", "CLIENT KILL TYPE pubsub"] {
        redis.run(upset).await;
        hand_over(&one, &other).await;
        sleep(ms(800)).await;
    }
    guard.release().await.unwrap();
}

async fn a_deleted_key_is_a_loss_and_is_not_made_again() {
    let redis = Lone::with(&[]).await;
    let guard = redis.connect().await.lock("a").lease(ms(2000)).acquire().await.unwrap();
    redis.run("DEL gatelatch:lock:a").await;
    assert_eq!(soon(guard.lost()).await, Loss::Removed);
    assert_eq!(redis.keys().await, [""; 0]);
}

async fn a_lease_that_ends_during_a_script_leaves_the_lock_usable() {
    let redis = Lone::with(&[]).await;
    redis.hold_alone("100").await;
    redis.stalling(200, CHANGE, JOIN).await;
    wait_for(redis.connect().await.lock("a")).await.release().await.unwrap();
}

async fn a_slow_script_does_not_shorten_a_lease() {
    let redis = Lone::with(&[]).await;
    let port = redis.0.server.port();
    redis.hold_alone("60000").await;
    let promised: i64 = command(port, &["PEXPIRETIME", "gatelatch:lock:a"]).await;
    redis.stalling(100, CHANGE, JOIN).await;
    let deadline = "return find({ key = KEYS[2] }, 'a-1').deadline";
    let kept: i64 = redis::from_redis_value(redis.stalling(0, deadline, &[]).await).unwrap();
    assert!(kept >= promised, "it ends {} ms early", promised - kept);
}

async fn a_waiter_that_a_slow_script_renews_keeps_its_place() {
    const WAITING: i64 = 2;
    let redis = Lone::with(&[]).await;
    redis.hold_alone("100").await;
    redis.stalling(0, CHANGE, JOIN).await;
    let renewal = ["b-1", "60000", ""];
    // Past the key's expiry.
    redis.stalling(500, RENEW, &renewal).await;
    sleep(ms(150)).await;
    let reply = redis.stalling(0, RENEW, &renewal).await;
    let answers: Vec<Vec<i64>> = redis::from_redis_value(reply).unwrap();
    assert_ne!(answers[0][0], WAITING, "it waits behind nobody");
}

async fn a_lease_above_max_lease_is_refused() {
    let redis = Lone::with(&[]).await;
    let gate = gatelatch::connect(redis.url("", "?restart_grace=0&max_lease=2s")).await.unwrap();
    let error = gate.lock("a").lease(ms(2001)).acquire().await.unwrap_err();
    assert!(matches!(&error, Error::Invalid(why) if why.contains("max_lease")), "{error}");
    assert_eq!(gate.lock("a").acquire().await.unwrap().lease(), ms(2000));
}

async fn a_password_is_used_and_never_shown() {
    let redis = Lone::with(&["--requirepass", "hunter2/@?%"]).await;
    let gate = redis.connect_as(":hunter2%2F%40%3F%25@").await.unwrap();
    let guard = gate.lock("a").acquire().await.unwrap();
    assert!(!format!("{gate:?} {guard:?} {:?}", gate.lock("a")).contains(SECRET));

    assert_refused(redis.connect_as("").await, "needs a password");
    assert_refused(redis.connect_as(":hunter2@").await, "wrong password");
    assert_refused(redis.connect_as("nobody:hunter2@").await, "wrong password or user");
    // A server that does not know a command repeats its arguments.
    let old = Lone::with(&["--rename-command", "HELLO", ""]).await;
    assert_refused(old.connect_as(":hunter2@").await, "HELLO");
}

async fn an_acl_user_needs_rights_only_under_the_prefix() {
    let redis = Lone::with(&[]).await;
    let rights = "on >hunter2 ~gatelatch:* resetchannels +@all -@dangerous +info";
    redis.run(&format!("ACL SETUSER app {rights} &gatelatch:*")).await;
    redis.run(&format!("ACL SETUSER deaf {rights}")).await;
    redis.run(&format!("ACL SETUSER terse {rights} &gatelatch:* -ping")).await;
    redis.run("ACL SETUSER default off").await;
    let app = redis.connect_as("app:hunter2@").await.unwrap();
    let terse = redis.connect_as("terse:hunter2@").await.unwrap();
    let deaf = redis.connect_as("deaf:hunter2@").await.unwrap();
    for (one, other) in
        [(&app, &app), (&app, &deaf), (&deaf, &deaf), (&app, &terse), (&terse, &app)]
    {
        hand_over(one, other).await;
    }
    assert_eq!(app.locks("").await.unwrap(), []);
}

async fn a_missing_right_is_named() {
    let redis = Lone::with(&[]).await;
    for (user, rights, cause) in [
        ("stranger", "~other:* +@all", "NOPERM"),
        ("plain", "~* +@all -@scripting", "evalsha"),
        ("blind", "~* +@all -info", "INFO is needed"),
        ("reader", "~* +@all -@write", "can't run this command"),
    ] {
        redis.run(&format!("ACL SETUSER {user} on >hunter2 &* {rights}")).await;
        let login = format!("{user}:hunter2@");
        let attempt = async { redis.connect_as(&login).await?.lock("a").acquire().await };
        assert_refused(attempt.await, cause);
    }
    assert_eq!(redis.keys().await, [""; 0]);
}

async fn a_write_that_was_applied_is_never_called_refused() {
    let redis = Lone::with(&[]).await;
    redis.run("ACL SETUSER app on >hunter2 &* ~* +@all").await;
    let gate = redis.connect_as("app:hunter2@").await.unwrap();
    redis.run("ACL SETUSER app -info").await;
    // Until the replicas are due to be counted again.
    sleep(ms(1100)).await;
    let outcome = gate.record::<u32>("a").set(&1).await;
    let applied = redis.connect().await.record::<u32>("a").get().await.unwrap().is_some();
    assert!(!applied || matches!(outcome, Ok(_) | Err(Error::Unknown(_))), "{outcome:?}");
    assert_refused(gate.lock("a").acquire().await, "INFO is needed");
}

async fn databases_keep_locks_apart() {
    let redis = Lone::with(&[]).await;
    let in_database =
        |number| gatelatch::connect(redis.url("", &format!("/{number}?restart_grace=0")));
    let (third, same) = (in_database(3).await.unwrap(), in_database(3).await.unwrap());
    let _in_first = redis.connect().await.lock("a").acquire().await.unwrap();
    hand_over(&third, &same).await;

    let _guard = third.lock("b").acquire().await.unwrap();
    let found = try_command(&redis.url("", "/3"), &["EXISTS", "gatelatch:lock:b"]).await;
    assert_eq!(found, Ok(true));
    assert_refused(in_database(99).await, "DB index is out of range");
}

async fn a_server_that_may_evict_is_refused() {
    let redis = Lone::with(&["--maxmemory-policy", "volatile-lru"]).await;
    redis.connect_as("").await.expect("with no limit on memory, nothing is evicted");
    redis.run("CONFIG SET maxmemory 100mb").await;
    assert_refused(redis.connect_as("").await, "set maxmemory-policy to noeviction");
    let url = redis.url("", "?restart_grace=0&allow_eviction=true");
    drop(gatelatch::connect(url).await.unwrap().lock("a").acquire().await.unwrap());
}

async fn a_full_server_refuses_new_locks_and_serves_those_it_has() {
    let redis = Lone::with(&[]).await;
    let (one, other) = (redis.connect().await, redis.connect().await);
    let lock = |gate: &Client, name| gate.lock(name).lease(ms(2000));
    let (alone, contended) = (wait_for(lock(&one, "a")).await, wait_for(lock(&one, "b")).await);
    let waiter = tokio::spawn(wait_for(lock(&other, "b")));
    until("it waits", || async { one.inspect("b").await.unwrap().waiters.len() == 1 }).await;

    redis.run("CONFIG SET maxmemory 1").await;
    assert_refused(other.lock("c").acquire().await, "OOM");
    assert_refused(other.lock("a").wait_forever().acquire().await, "OOM");
    sleep(ms(2500)).await;
    alone.release().await.unwrap();
    contended.release().await.unwrap();
    waiter.await.unwrap().release().await.unwrap();
    assert_eq!(redis.keys().await, [""; 0]);
}

async fn a_replica_is_refused() {
    let (redis, nowhere) = (Lone::with(&[]).await, Port::reserve());
    let gate = redis.connect().await;
    redis.run(&format!("REPLICAOF 127.0.0.1 {}", nowhere.number())).await;
    assert_refused(redis.connect_as("").await, "read-only replica");
    let error = gate.lock("a").acquire().await.unwrap_err();
    assert!(error.to_string().replace('-', " ").contains("read only replica"), "{error}");

    redis.run("REPLICAOF NO ONE").await;
    drop(gate.lock("a").acquire().await.unwrap());
}

async fn a_server_of_32_bits_is_refused() {
    let (redis, proxy) = (Lone::with(&[]).await, Proxy::default());
    let url = format!("redis://127.0.0.1:{}", proxy.route(redis.0.server.port()));
    gatelatch::connect(&url).await.unwrap();
    proxy.rewrite("arch_bits:64".into(), "arch_bits:32".into());
    assert_refused(gatelatch::connect(&url).await, "32-bit");
}

async fn a_key_of_another_shape_is_left_untouched() {
    let redis = Lone::with(&[]).await;
    let gate = redis.connect().await;
    let key = "gatelatch:lock:a";
    for (create, content) in [("SET", "mine"), ("SET", "gl1"), ("HSET", "f v"), ("RPUSH", "x")] {
        redis.run(&format!("{create} {key} {content}")).await;
        let before = redis.run(&format!("DUMP {key}")).await;
        assert_refused(gate.lock("a").acquire().await, "wrong type");
        assert_refused(gate.lock("a").wait_forever().acquire().await, key);
        assert_refused(gate.break_lock_now("a").await, key);
        let _unaffected = gate.lock("b").wait_forever().acquire().await.unwrap();
        assert_eq!(gate.locks("").await.unwrap().len(), 1);

        assert_eq!(redis.run(&format!("DUMP {key}")).await, before);
        assert_eq!(redis.run(&format!("PTTL {key}")).await, redis::Value::Int(-1));
        redis.run(&format!("DEL {key}")).await;
    }
    redis.run("SET gatelatch:meta mine").await;
    assert_refused(redis.connect_as("").await, "gatelatch:meta");
}

async fn a_newer_format_is_refused() {
    let redis = Lone::with(&[]).await;
    let gate = redis.connect().await;
    command::<()>(redis.0.server.port(), &["SET", "gatelatch:meta", "gatelatch 2 7"]).await;
    assert_refused(redis.connect_as("").await, "format version 2");
    assert_refused(gate.lock("a").acquire().await, "format version 2");
    assert_eq!(redis.keys().await, [""; 0]);
}

async fn an_absent_silent_or_foreign_server_is_unreachable() {
    let (absent, silent) = (Port::reserve(), Redis::with(&[]).await);
    silent.server.freeze();
    let foreign = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let ports = [absent.number(), silent.server.port(), foreign.local_addr().unwrap().port()];
    tokio::spawn(async move {
        while let Ok((mut client, _)) = foreign.accept().await {
            client.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.ok();
        }
    });
    for port in ports {
        let url = format!("redis://:{SECRET}@127.0.0.1:{port}?connect_timeout=1s");
        let error = soon(gatelatch::connect(url)).await.unwrap_err();
        assert!(matches!(&error, Error::Unreachable(why) if !why.contains(SECRET)), "{error}");
    }
}
