//! Tasks that run on the application's runtime while it is responsive, and else on the engine's.
//!
//! Waking another thread costs about as much as a round trip on a fast network, and a request that
//! goes through the engine's thread needs two such wakes. So the tasks that carry requests follow
//! their caller to its runtime. The engine's thread looks on, and takes them back as soon as they
//! go unpolled for a moment, because the runtime is idle, blocked or gone.

mod socket;
mod vigil;

use std::cell::RefCell;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::{self, Handle};
use tokio::sync::Notify;
use tokio::task::JoinSet;

pub use self::socket::{Movable, Socket};
use self::vigil::Vigil;

/// A blocked runtime holds the tasks up for at most two pauses between looks.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// A look takes a core from someone, so the busier the tasks were, the later the next one comes.
const PAUSE_PER_POLL: Duration = Duration::from_micros(100);

/// How long the tasks stay at home after calls from two runtimes, lest one hold up the other.
const STAY_WHEN_SHARED: Duration = Duration::from_secs(1);

thread_local! {
    /// While tasks are polled on this thread away from home, the runtime that polls them.
    static POLLED_AWAY: RefCell<Option<Handle>> = const { RefCell::new(None) };
}

/// A set of tasks that move together. They always see their home as the current runtime, so their
/// timers and whatever they spawn stay there.
#[derive(Clone)]
pub struct Commuter(Arc<Shared>);

struct Shared {
    home: Handle,
    /// Locked while they are polled.
    tasks: Mutex<FuturesUnordered<BoxFuture<'static, ()>>>,
    state: Mutex<State>,
    left_home: Notify,
    vigil: Vigil,
}

#[derive(Default)]
struct State {
    /// The runtime that polls the tasks, unless their home does.
    away: Option<Handle>,
    moves: u64,
    poller: Option<Waker>,
    /// Since the last look.
    polls: u32,
    arrivals: Vec<BoxFuture<'static, ()>>,
    /// Moving gains nothing unless the sockets come along.
    has_sockets: bool,
    last_caller: Option<runtime::Id>,
    stays_until: Option<Instant>,
    /// The last runtime that was tried, and whether it has I/O.
    tried: Option<(runtime::Id, bool)>,
    anchors: usize,
    stopped: bool,
}

impl State {
    /// Whether the current runtime, `caller`, takes sockets. Tokio tells that only by a panic,
    /// which must not happen to a connection.
    fn can_visit(&mut self, caller: &Handle) -> bool {
        self.tried.take_if(|(id, _)| *id != caller.id());
        let has_io = || std::panic::catch_unwind(tokio::net::UnixStream::pair).is_ok();
        self.tried.get_or_insert_with(|| (caller.id(), has_io())).1
    }
}

impl Commuter {
    /// Makes the current runtime the home of a new set, which lasts as long as that runtime.
    pub fn start() -> Self {
        let (tasks, state, left_home, vigil) = Default::default();
        let commuter =
            Self(Arc::new(Shared { home: Handle::current(), tasks, state, left_home, vigil }));
        commuter.0.home.spawn(commuter.clone().poll_until_moved(0));
        commuter.0.home.spawn(Lookout(commuter.clone()).watch());
        commuter
    }

    /// Adds a task, which must neither block nor run a user's code.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut state = self.0.state.lock();
        if !state.stopped {
            state.arrivals.push(Box::pin(task));
            let poller = state.poller.take();
            drop(state);
            poller.into_iter().for_each(Waker::wake);
        }
    }

    /// Says that the present thread has work for the tasks.
    pub(crate) fn follow_caller(&self) {
        let caller = Handle::try_current().ok();
        let id = caller.as_ref().map(Handle::id);
        let mut state = self.0.state.lock();
        let is_there = id == state.away.as_ref().map(Handle::id);
        if is_there || id == Some(self.0.home.id()) || !state.has_sockets {
            return;
        }
        if let Some(id) = id
            && state.last_caller.replace(id).is_some_and(|last| last != id)
        {
            state.stays_until = Some(Instant::now() + STAY_WHEN_SHARED);
        }
        let stays = state.anchors > 0 || state.stays_until.is_some_and(|end| Instant::now() < end);
        let away = caller.filter(|caller| !stays && state.can_visit(caller));
        self.move_to(state, away);
    }

    /// Says that the last reply may soon be followed by a message that nobody has asked for.
    pub(crate) fn expect_message(&self) {
        if POLLED_AWAY.with_borrow(Option::is_some) {
            self.0.vigil.linger();
        }
    }

    /// Brings the tasks home and keeps them there, for work that no application may delay.
    pub(crate) fn anchor(&self) -> Anchor<'_> {
        let mut state = self.0.state.lock();
        state.anchors += 1;
        self.move_to(state, None);
        Anchor(self)
    }

    fn move_to(&self, mut state: MutexGuard<'_, State>, away: Option<Handle>) {
        if away.is_none() && state.away.is_none() {
            return;
        }
        state.moves += 1;
        state.away.clone_from(&away);
        let (moves, poller) = (state.moves, state.poller.take());
        drop(state);
        poller.into_iter().for_each(Waker::wake);
        match away {
            Some(away) => {
                away.spawn(self.clone().visit(moves));
                self.0.left_home.notify_one();
            }
            None => drop(self.0.home.spawn(self.clone().poll_until_moved(moves))),
        }
    }

    async fn visit(self, moves: u64) {
        let (commuter, mut ends_with_the_visit) = (self.clone(), JoinSet::new());
        ends_with_the_visit.spawn(async move { commuter.0.vigil.keep().await });
        self.poll_until_moved(moves).await;
    }

    async fn poll_until_moved(self, moves: u64) {
        let mut just_arrived = true;
        poll_fn(|context| {
            let mut tasks = self.0.tasks.lock();
            let mut state = self.0.state.lock();
            if state.moves != moves {
                return Poll::Ready(());
            }
            state.polls = state.polls.saturating_add(1);
            state.poller = Some(context.waker().clone());
            tasks.extend(state.arrivals.drain(..));
            POLLED_AWAY.set(state.away.clone());
            drop(state);
            if mem::take(&mut just_arrived) {
                // Has every task polled, so that each socket notices the move.
                *tasks = mem::take(&mut *tasks).into_iter().collect();
            }
            let _at_home = self.0.home.enter();
            while let Poll::Ready(Some(())) = tasks.poll_next_unpin(context) {}
            POLLED_AWAY.set(None);
            Poll::Pending
        })
        .await
    }
}

impl fmt::Debug for Commuter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Commuter")
    }
}

pub(crate) struct Anchor<'a>(&'a Commuter);

impl Drop for Anchor<'_> {
    fn drop(&mut self) {
        self.0.0.state.lock().anchors -= 1;
    }
}

/// Stays at home. The end of that runtime drops it, and so the tasks, which refer to their own set.
struct Lookout(Commuter);

impl Lookout {
    async fn watch(self) {
        let shared = &self.0.0;
        loop {
            shared.left_home.notified().await;
            let mut pause = SHORTEST_PAUSE;
            while shared.state.lock().away.is_some() {
                tokio::time::sleep(pause).await;
                let mut state = shared.state.lock();
                let polls = mem::take(&mut state.polls);
                pause = (PAUSE_PER_POLL * polls).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                if polls == 0 {
                    self.0.move_to(state, None);
                }
            }
        }
    }
}

impl Drop for Lookout {
    fn drop(&mut self) {
        let shared = &self.0.0;
        let mut state = shared.state.lock();
        (state.stopped, state.has_sockets) = (true, false);
        let arrivals = mem::take(&mut state.arrivals);
        self.0.move_to(state, None);
        let tasks = mem::take(&mut *shared.tasks.lock());
        drop((arrivals, tasks));
    }
}

#[cfg(test)]
mod tests;
