//! Stays awake for a reply from a server on the same host.
//!
//! Such a reply comes about as fast as a sleeping core wakes, on a virtual machine above all. So
//! while requests follow each other closely, the runtime keeps looking for the reply, and between
//! looks leaves its core to any other task or thread that has work. If the reply says to wait in
//! line, it stays awake as long again: either its grant comes, or the next holder's finds a core
//! that is already awake.

use std::time::{Duration, Instant};
use std::{mem, thread};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// A request that comes later than this after the last reply sleeps as usual.
const STREAK: Duration = Duration::from_millis(2);

const LONGEST_VIGIL: Duration = Duration::from_micros(200);

/// A core that comes back later than this after a yield has someone's long work to do.
const CORE_TAKEN: Duration = Duration::from_millis(1);

/// Time that is lost to a slow server or a busy core earns a rest of this many times its length.
const REST_FACTOR: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(1);

/// Rest is taken only once this much is owed, since any machine stalls now and then.
const REST_PUT_OFF: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Vigil {
    times: Mutex<Times>,
    begun: Notify,
}

impl Vigil {
    pub fn on_request(&self) {
        if self.times.lock().begin(Instant::now()) {
            self.begun.notify_one();
        }
    }

    pub fn on_reply(&self) {
        self.times.lock().end(Instant::now());
    }

    /// Keeps one more vigil after a reply that had one.
    pub fn linger(&self) {
        if self.times.lock().linger(Instant::now()) {
            self.begun.notify_one();
        }
    }

    /// Runs for ever, as a task of the runtime that polls the sockets.
    pub async fn keep(&self) {
        loop {
            self.begun.notified().await;
            let mut looked = Instant::now();
            loop {
                // Runs the other tasks, and then polls the sockets without waiting.
                tokio::task::yield_now().await;
                if !self.times.lock().goes_on(looked) {
                    break;
                }
                let yielded = Instant::now();
                thread::yield_now();
                looked = Instant::now();
                if looked - yielded > CORE_TAKEN {
                    self.times.lock().give_up(looked, looked - yielded);
                }
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaited {
    Reply,
    /// It is no sign of a slow server if this does not come.
    Message,
}

#[derive(Default)]
struct Times {
    awake: Option<(Instant, Awaited)>,
    last_reply: Option<Instant>,
    may_linger: bool,
    rest_ends: Option<Instant>,
}

impl Times {
    fn begin(&mut self, now: Instant) -> bool {
        self.awake.take_if(|(_, awaited)| *awaited == Awaited::Message);
        let in_streak = self.last_reply.is_some_and(|last| now - last < STREAK);
        let begins = in_streak && self.rest_ends.is_none_or(|end| end <= now + REST_PUT_OFF);
        if begins {
            self.awake.get_or_insert((now, Awaited::Reply));
        }
        begins
    }

    fn linger(&mut self, now: Instant) -> bool {
        let begins = mem::take(&mut self.may_linger);
        if begins {
            self.awake.get_or_insert((now, Awaited::Message));
        }
        begins
    }

    /// Whether to look again, after a look that began at `looked`.
    fn goes_on(&mut self, looked: Instant) -> bool {
        let over = self.awake.take_if(|(since, _)| looked - *since > LONGEST_VIGIL);
        if let Some((_, Awaited::Reply)) = over {
            self.give_up(looked, LONGEST_VIGIL);
        }
        self.awake.is_some()
    }

    fn end(&mut self, now: Instant) {
        self.may_linger = self.awake.take().is_some();
        self.last_reply = Some(now);
    }

    fn give_up(&mut self, now: Instant, lost: Duration) {
        let rest = (lost * REST_FACTOR).min(LONGEST_REST);
        self.rest_ends = Some(self.rest_ends.map_or(now, |end| end.max(now)) + rest);
        self.awake = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of a second that a client stays awake, if it sends a request `pause` after each
    /// reply, and each takes `round_trip`. The second before it uses up the rest that is put off.
    fn share_awake(pause: u64, round_trip: u64, told_to_wait: bool) -> f64 {
        let (start, mut times, mut awake) = (Instant::now(), Times::default(), 0);
        for micros in 0..2_000_000 {
            let now = start + Duration::from_micros(micros);
            match micros % (round_trip + pause) {
                0 => drop(times.begin(now)),
                step if step == round_trip => {
                    times.end(now);
                    if told_to_wait {
                        times.linger(now);
                    }
                }
                _ => {}
            }
            awake += u32::from(times.goes_on(now) && micros >= 1_000_000);
        }
        f64::from(awake) / 1e6
    }

    #[test]
    fn it_lasts_from_each_request_of_a_streak_to_its_reply() {
        assert_eq!(share_awake(50, 50, false), 0.5);
    }

    #[test]
    fn a_waiter_keeps_one_more_for_its_grant() {
        assert_eq!(share_awake(50, 50, true), 1.0);
        assert!((0.25..0.26).contains(&share_awake(950, 50, true)));
    }

    #[test]
    fn occasional_requests_keep_none() {
        assert_eq!(share_awake(5000, 50, true), 0.0);
    }

    #[test]
    fn a_slow_server_costs_a_twentieth_of_a_core_at_most() {
        for round_trip in [210, 1000, 50_000] {
            assert!(share_awake(10, round_trip, true) < 0.051, "{round_trip}");
        }
    }

    #[test]
    fn a_core_that_is_taken_away_again_and_again_is_followed_by_a_rest() {
        let (start, mut times) = (Instant::now(), Times::default());
        let at = |millis| start + Duration::from_millis(millis);
        for millis in [0, 3] {
            times.end(at(millis));
            assert!(times.begin(at(millis)));
            times.give_up(at(millis + 3), Duration::from_millis(3));
        }
        // Two rests of 60 ms, less the 100 that are put off.
        times.end(at(22));
        assert!(!times.begin(at(22)));
        assert!(times.begin(at(23)));
    }

    #[test]
    fn a_runtime_that_stops_while_it_lingers_earns_no_rest() {
        let (start, mut times) = (Instant::now(), Times::default());
        for now in (0..10).map(|seconds| start + Duration::from_secs(seconds)) {
            assert!(!times.begin(now));
            times.end(now);
            assert!(times.begin(now));
            times.end(now);
            assert!(times.linger(now));
        }
    }
}
