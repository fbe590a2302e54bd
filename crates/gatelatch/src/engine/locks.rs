//! Drives the claims: carries out their effects, sends their requests and keeps their time.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::claims::{Ask, Claims, Effect, Place};
use super::dispatch::Dispatch;
use super::link::{Link, answers, reached, silent_for};
use super::tenure::Tenure;
use crate::contract::{Entry, Hint, Name, Standing};
use crate::error::{Error, Loss, Result};
use crate::party::Party;
use crate::telemetry;

/// How long a wait that has run out gives the store to say who holds the lock.
const LAST_TRY: Duration = Duration::from_secs(1);

/// TCP, TLS, a login, a subscription, a check of the server and the call itself, with some to spare.
const ROUND_TRIPS_TO_RECONNECT: u32 = 10;

/// How long a task waits for a lock that is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    No,
    For(Duration),
    Forever,
}

/// All locks of one client.
pub(crate) struct Locks {
    link: Arc<Link>,
    claims: Mutex<Claims>,
    requests: Dispatch<Name>,
    renewals: Dispatch<u64>,
    watchdog: Notify,
}

impl Locks {
    /// Starts the tasks that serve the locks, on the link's runtime.
    pub(super) fn start(link: Arc<Link>, hints: mpsc::UnboundedReceiver<Hint>) -> Arc<Self> {
        let locks = Arc::new(Self {
            claims: Mutex::new(Claims::new(&link)),
            requests: Dispatch::new(link.profile),
            renewals: Dispatch::new(link.profile),
            watchdog: Notify::new(),
            link,
        });
        let Link { runtime, commuter, .. } = &*locks.link;
        let [for_requests, for_renewals, for_time, for_hints] = [(); 4].map(|()| locks.clone());
        commuter.spawn(async move {
            for_requests.requests.pump(|names| for_requests.send(names)).await
        });
        runtime
            .spawn(async move { for_renewals.renewals.pump(|due| for_renewals.renew(due)).await });
        runtime.spawn(async move { for_time.keep_time().await });
        commuter.spawn(async move { for_hints.hear(hints).await });
        locks
    }

    /// Waits for a lock. Dropping the future at any point leaves nothing behind.
    pub async fn acquire(&self, mut ask: Ask, wait: Wait) -> Result<Arc<Tenure>> {
        ask.terms.wait = wait != Wait::No;
        let result = match wait {
            Wait::Forever => self.queue(ask).await,
            // Timers make a large future, and the callers above move theirs several times.
            _ => Box::pin(self.queue_briefly(ask, wait)).await,
        };
        match result.as_ref().map(|tenure| &tenure.start) {
            Ok(start) => telemetry::acquired(start.granted - start.asked, start.contended),
            Err(error) => telemetry::not_acquired(matches!(error, Error::Busy { .. })),
        }
        result
    }

    async fn queue_briefly(&self, mut ask: Ask, wait: Wait) -> Result<Arc<Tenure>> {
        let mut patience = self.link.patience() + LAST_TRY;
        if let Wait::For(limit) = wait {
            if let Ok(result) = timeout(limit, self.queue(ask.clone())).await {
                return result;
            }
            // Only the store can tell a busy lock from an outage.
            ask.terms.wait = false;
            patience = LAST_TRY + self.claims.lock().round_trip() * 4;
        }
        timeout(patience, self.queue(ask)).await.unwrap_or_else(|_| Err(silent_for(patience)))
    }

    async fn queue(&self, ask: Ask) -> Result<Arc<Tenure>> {
        loop {
            let (reply, answer) = oneshot::channel();
            let place = self.step(|claims| claims.enqueue(ask.clone(), reply))?;
            let mut ticket = Ticket { locks: self, place: Some(place), answer };
            let answer = (&mut ticket.answer).await;
            ticket.place = None;
            let tenure = answer.unwrap_or(Err(Error::Closed))?;
            // A task that was slow to wake can find its grant already dead.
            if tenure.loss().is_none_or(|loss| loss == Loss::TimeLimit) {
                return Ok(tenure);
            }
            self.hand_back(&tenure);
        }
    }

    /// Releases at once. The future says whether the lock was held to the end, and may be dropped.
    pub fn release(
        &self,
        name: &Name,
        tenure: &Arc<Tenure>,
        interrupted: bool,
    ) -> impl Future<Output = Result<()>> + use<> {
        let started = self.let_go(tenure, interrupted, true);
        let started = started.map_err(|cause| Error::Lost { name: name.readable(), cause });
        let patience = self.link.patience() + LAST_TRY;
        async move {
            let Some(confirmation) = started? else { return Ok(()) };
            match timeout(patience, confirmation).await {
                Ok(result) => result.unwrap_or(Err(Error::Closed)),
                Err(_) => Err(silent_for(patience)),
            }
        }
    }

    /// Releases without waiting. After `interrupted` work the lock goes back through the store.
    pub fn abandon(&self, tenure: &Arc<Tenure>, interrupted: bool) {
        self.let_go(tenure, interrupted, false).ok();
    }

    /// Releases a grant that no caller has seen, and that therefore counts as no hold.
    fn hand_back(&self, tenure: &Arc<Tenure>) {
        self.step(|claims| claims.release(tenure, false, false)).ok();
    }

    fn let_go(
        &self,
        tenure: &Arc<Tenure>,
        interrupted: bool,
        confirm: bool,
    ) -> Result<Option<oneshot::Receiver<Result<()>>>, Loss> {
        let (result, now) =
            self.step(|claims| (claims.release(tenure, interrupted, confirm), claims.now()));
        telemetry::released(now - tenure.start.granted);
        result
    }

    pub fn downgrade(&self, tenure: &Arc<Tenure>) {
        self.step(|claims| claims.downgrade(tenure));
    }

    pub fn limit(&self, tenure: &Tenure, limit: Duration) {
        self.step(|claims| claims.limit(tenure, limit));
    }

    pub fn parties(&self, entries: Vec<Entry>) -> Vec<Party> {
        self.claims.lock().parties(entries)
    }

    /// Turns waiters away and sends the releases that are pending, within the request timeout.
    pub async fn close(&self) -> Result<()> {
        self.step(Claims::close);
        let flushed = async {
            while self.claims.lock().is_releasing() {
                sleep(Duration::from_millis(1)).await;
            }
        };
        let limit = self.link.settings.request_timeout;
        timeout(limit, flushed).await.map_err(|_| silent_for(limit))
    }

    fn step<T>(&self, event: impl FnOnce(&mut Claims) -> T) -> T {
        let (result, mut effects) = self.claims.lock().step(event);
        while !effects.is_empty() {
            let unwanted: Vec<_> =
                effects.drain(..).filter_map(|effect| self.carry_out(effect)).collect();
            for tenure in unwanted {
                effects.extend(
                    self.claims.lock().step(|claims| claims.release(&tenure, false, false)).1,
                );
            }
        }
        result
    }

    /// Returns a tenure whose task has stopped waiting for it.
    fn carry_out(&self, effect: Effect) -> Option<Arc<Tenure>> {
        match effect {
            Effect::Send(name) => {
                if self.requests.push(self.link.store.shard(&name), name) {
                    self.link.commuter.follow_caller();
                }
            }
            Effect::Renew(name, serial) => {
                self.renewals.push(self.link.store.shard(&name), serial);
            }
            Effect::Answer(reply, answer) => return reply.send(answer).err()?.ok(),
            Effect::Released(reply, result) => drop(reply.send(result)),
            Effect::Ended(tenure) => tenure.wake(),
            Effect::Lost(name, token, cause) => telemetry::lost(&name, token, cause),
            Effect::WakeWatchdog => self.watchdog.notify_one(),
        }
        None
    }

    async fn send(&self, names: Vec<Name>) -> bool {
        let Link { store, profile, settings, .. } = &*self.link;
        let (requests, sent) = self.step(|claims| claims.take_requests(&names, profile.batch_size));
        let answers = match requests.len() {
            0 => Vec::new(),
            count => answers(settings.request_timeout, count, store.change_lines(&requests)).await,
        };
        if answers.iter().any(|answer| matches!(answer, Ok(Standing::Waiting { .. }))) {
            self.link.commuter.expect_message();
        }
        let reached = reached(&answers);
        self.step(|claims| claims.on_answers(names, &requests, answers, sent));
        reached
    }

    async fn renew(&self, due: Vec<u64>) -> bool {
        let ((renewals, sent), round_trip) =
            self.step(|claims| (claims.take_renewals(&due), claims.round_trip()));
        let Some(shortest) = renewals.iter().map(|renewal| renewal.lease).min() else {
            return true;
        };
        let _at_home = self.link.commuter.anchor();
        // A renewal that vanishes must leave time for another, and that one may have to reconnect.
        let limit = (shortest / 4)
            .max(round_trip * ROUND_TRIPS_TO_RECONNECT)
            .min(self.link.settings.request_timeout);
        let answers = answers(limit, renewals.len(), self.link.store.renew(&renewals)).await;
        let reached = reached(&answers);
        let failed = answers.iter().filter(|answer| answer.is_err()).count();
        self.step(|claims| claims.on_renewed(&renewals, answers, sent));
        telemetry::renewed(renewals.len() - failed, failed);
        reached
    }

    async fn keep_time(&self) {
        loop {
            match self.step(Claims::ring_alarms) {
                Some(limit) => drop(timeout(limit, self.watchdog.notified()).await),
                None => self.watchdog.notified().await,
            }
        }
    }

    async fn hear(&self, mut hints: mpsc::UnboundedReceiver<Hint>) {
        let mut heard = Vec::new();
        while hints.recv_many(&mut heard, 256).await > 0 {
            self.step(|claims| heard.drain(..).for_each(|hint| claims.on_hint(hint)));
        }
    }
}

/// A task's place in line, which it gives up when dropped.
struct Ticket<'a> {
    locks: &'a Locks,
    place: Option<Place>,
    answer: oneshot::Receiver<Result<Arc<Tenure>>>,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let Some(place) = self.place else { return };
        // After `close`, a grant is either here to be read or comes back to its sender.
        self.answer.close();
        match self.answer.try_recv() {
            Ok(Ok(tenure)) => self.locks.hand_back(&tenure),
            _ => self.locks.step(|claims| claims.cancel(place)),
        }
    }
}
