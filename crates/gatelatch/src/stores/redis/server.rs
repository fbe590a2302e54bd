//! The two connections to one primary, made again whenever they fail.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::{Cmd, Pipeline, Value};

use super::checkup::Badge;
use super::config::Kind;
use super::connection::{Connection, Dialer, Endpoint, Event, error_code};
use super::keys;
use super::policy::Policy;
use super::replicas::{self, Replicas};
use super::script::{Call, malformed, millis};
use super::topology::slots;
use crate::contract::{Context, Hint, Moment};
use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    Requests,
    /// Carries renewals and hints. Renewals never wait behind other work, they prove that the
    /// subscription is alive, and no hint from an earlier server can arrive after one of them.
    Watchdog,
}

/// Turns a channel and a message into hints.
pub(super) type Listener = Box<dyn Fn(&[u8], &[u8]) -> Vec<Hint> + Send + Sync>;

/// What all servers of one client share.
pub(super) struct Setup {
    pub kind: Kind,
    pub dialer: Dialer,
    pub policy: Policy,
    pub context: Context,
    pub listener: Listener,
    pub badge: Badge,
}

pub(super) struct Server {
    pub endpoint: Endpoint,
    pub setup: Arc<Setup>,
    requests: tokio::sync::Mutex<Option<Arc<Session>>>,
    watchdog: tokio::sync::Mutex<Option<Arc<Session>>>,
    facts: Arc<Mutex<Facts>>,
}

#[derive(Default)]
pub(super) struct Facts {
    pub replicas: Replicas,
    /// When Sentinel or the cluster was last asked, and confirmed this primary.
    pub confirmed: Option<Moment>,
    /// In a cluster, the highest slot that it serves.
    pub last_slot: Option<u16>,
    /// Under Sentinel, after how long a silence it is taken for dead.
    pub down_after: Option<Duration>,
    was_primary: bool,
}

/// A connection to a server that was found fit for locks.
pub(super) struct Session {
    pub connection: Connection,
    pub hears_hints: bool,
    /// Tells this run of this server from all others, unless it hides `INFO`.
    pub run_id: Option<String>,
    /// A restart always ends a connection, so what was learned at its start stays true.
    grants_from: Moment,
    promotion: Option<String>,
    counts_replicas: bool,
}

/// What a batch sends.
#[derive(Clone, Copy)]
pub(super) enum Work<'a> {
    Scripts(&'a [Call]),
    /// One command, for a slot that the server is still importing if `asking`.
    Command {
        command: &'a Cmd,
        asking: bool,
    },
}

pub(super) struct Replies {
    /// One for each script or command; each may be an error.
    pub values: Vec<Value>,
    /// Set if they count only once Sentinel or the cluster confirms the primary.
    pub need_confirming: bool,
}

impl Server {
    pub fn new(endpoint: Endpoint, setup: &Arc<Setup>) -> Arc<Self> {
        let (requests, watchdog, facts) = Default::default();
        Arc::new(Self { endpoint, setup: setup.clone(), requests, watchdog, facts })
    }

    pub fn facts(&self) -> parking_lot::MutexGuard<'_, Facts> {
        self.facts.lock()
    }

    fn lane(&self, lane: Lane) -> &tokio::sync::Mutex<Option<Arc<Session>>> {
        if lane == Lane::Requests { &self.requests } else { &self.watchdog }
    }

    /// The lane's session, if it has a sound one.
    pub fn connected(&self, lane: Lane) -> Option<Arc<Session>> {
        self.lane(lane).try_lock().ok()?.clone().filter(|session| !session.connection.is_broken())
    }

    pub async fn session(&self, lane: Lane) -> Result<Arc<Session>> {
        let mut slot = self.lane(lane).lock().await;
        slot.take_if(|session| session.connection.is_broken());
        match &*slot {
            Some(session) => Ok(session.clone()),
            None => Ok(slot.insert(Arc::new(Box::pin(self.connect(lane)).await?)).clone()),
        }
    }

    /// How much longer `session` must grant nothing.
    pub fn grace(&self, session: &Session) -> Duration {
        session.grants_from - self.now()
    }

    pub fn is_replicated(&self) -> bool {
        self.setup.is_replicated(&self.facts())
    }

    /// Whether the replicas' acknowledgements are known in advance not to be enough.
    pub fn lacks_a_replica(&self) -> bool {
        let wanted = self.wanted();
        self.setup.kind.is_supervised()
            && self.is_replicated()
            && !self.facts().replicas.are_all(wanted)
    }

    fn now(&self) -> Moment {
        self.setup.context.clock.now()
    }

    async fn connect(&self, lane: Lane) -> Result<Session> {
        let Setup { dialer, policy, context, kind, .. } = &*self.setup;
        let (setup, facts) = (self.setup.clone(), self.facts.clone());
        let hear = move |event: Event<'_>| match event {
            Event::Message { channel, text } => setup.pass_on(&facts, channel, text),
            Event::Closed if lane == Lane::Watchdog => setup.context.hint(Hint::CheckAll),
            Event::Closed => {}
        };
        let connection = dialer.dial(&self.endpoint, hear).await?;
        let hears_hints = lane == Lane::Watchdog && self.subscribe(&connection).await?;
        let mut session = Session {
            connection,
            hears_hints,
            grants_from: Moment(0),
            promotion: None,
            run_id: None,
            counts_replicas: false,
        };
        match session.connection.info("default").await {
            Err(Error::Refused(_)) if policy.checks_nothing() => {}
            info => {
                let info = info?;
                let after_start = policy.admit(&info, *kind, self.facts().was_primary)?;
                self.facts().was_primary = true;
                session.grants_from = self.now() + after_start;
                session.run_id = info.get("run_id");
                session.promotion = replicas::promotion(&info);
                let after_promotion = self.grace_after_promotion(&session).await?;
                session.grants_from = session.grants_from.max(self.now() + after_promotion);
                session.counts_replicas = policy.replicas != Some(0);
                self.facts().replicas.count(&info, None, self.now());
            }
        }
        if self.wanted() > 0 {
            session.check_wait().await?;
        }
        if hears_hints {
            context.hint(Hint::CheckAll);
        }
        Ok(session)
    }

    async fn subscribe(&self, connection: &Connection) -> Result<bool> {
        let Context { settings, client, .. } = &self.setup.context;
        let channel = format!("{}{client}", keys::channels(&settings.prefix));
        let [hints, badge] =
            [channel, self.setup.badge.channel()].map(|it| redis::cmd("SUBSCRIBE").arg(it).take());
        let (reply, _) = tokio::try_join!(connection.send(&hints), connection.send(&badge))?;
        if error_code(&reply) == Some("NOPERM") {
            tracing::warn!("this Redis user may not subscribe, so waiters poll");
            return Ok(false);
        }
        connection.check(reply).map(|_| true)
    }

    /// A replica cannot know what it missed, so every promotion is followed by a grace.
    async fn grace_after_promotion(&self, session: &Session) -> Result<Duration> {
        let grace = self.setup.policy.promotion_grace();
        let Some(promotion) = session.promotion.as_ref().filter(|_| !grace.is_zero()) else {
            return Ok(Duration::ZERO);
        };
        let slot = self.facts().last_slot;
        let tag = slot.map(|slot| slots::tag_in(slot..=slot).0).unwrap_or_default();
        let run = session.run_id.as_deref().unwrap_or_default();
        let mut mark = redis::cmd("EVAL");
        mark.arg(include_str!("lua/promotion.lua")).arg(1);
        mark.arg(format!("{}promoted{tag}", self.setup.context.settings.prefix));
        Ok(match session.connection.send(mark.arg(format!("{run}/{promotion}"))).await? {
            Value::Int(age) => {
                grace.saturating_sub(Duration::from_millis(age.try_into().unwrap_or(0)))
            }
            // Whoever cannot use the marker counts from now.
            _ => grace,
        })
    }

    fn wanted(&self) -> usize {
        match self.setup.policy.replicas {
            Some(0) => 0,
            _ => self.facts().replicas.wanted(&self.setup.policy, self.setup.kind),
        }
    }

    /// Sends a batch in one round trip. With a `patience`, replicas get that long to acknowledge.
    pub async fn send(
        &self,
        session: &Session,
        work: Work<'_>,
        patience: Option<Duration>,
    ) -> Result<Replies> {
        let Setup { policy, kind, .. } = &*self.setup;
        let stale = session.counts_replicas && self.facts().replicas.is_stale(self.now());
        let beside = stale && !self.is_replicated();
        if stale && !beside {
            // First, since the server may have been demoted and promoted again meanwhile.
            self.count_replicas(session, None).await?;
        }
        let mut wanted = if patience.is_some() { self.wanted() } else { 0 };
        let wait = |wanted| patience.filter(|_| wanted > 0).map(|limit| wait_for(wanted, limit));
        let sending = session.send(work, wait(wanted));
        let (values, mut acknowledged) = if beside {
            let (counted, sent) = tokio::join!(self.count_replicas(session, None), sending);
            counted.and(sent)?
        } else {
            sending.await?
        };
        let all_failed = values.iter().all(|value| error_code(value).is_some());
        if patience.is_none() || all_failed || !self.is_replicated() {
            return Ok(Replies { values, need_confirming: false });
        }
        if let Some(late) = wait(self.wanted()).filter(|_| wanted == 0) {
            wanted = self.wanted();
            acknowledged = acknowledgements(session.connection.send(&late).await?)?;
        }
        if acknowledged < wanted && session.counts_replicas {
            self.count_replicas(session, Some(acknowledged)).await?;
        }
        let replicas = self.facts().replicas;
        let required = replicas.required(policy, *kind);
        if acknowledged < required {
            return Err(Error::Unreachable(format!(
                "Redis at {}: {acknowledged} of the {required} replicas needed acknowledged",
                self.endpoint
            )));
        }
        let need_confirming = kind.is_supervised() && !replicas.are_all(acknowledged);
        Ok(Replies { values, need_confirming })
    }

    async fn count_replicas(&self, session: &Session, miss: Option<usize>) -> Result<()> {
        let info = match session.connection.info("replication").await {
            // The batch beside it may have been applied. The next connection is refused up front.
            Err(Error::Refused(why)) => {
                session.connection.give_up();
                return Err(Error::Unreachable(why));
            }
            info => info?,
        };
        let promoted = replicas::promotion(&info).is_some_and(|id| Some(id) != session.promotion);
        if promoted || info.get::<String>("role").as_deref() == Some("slave") {
            session.connection.give_up();
            return Err(Error::Unreachable(format!("Redis at {}: it changed role", self.endpoint)));
        }
        self.facts().replicas.count(&info, miss, self.now());
        Ok(())
    }
}

impl Setup {
    /// Whether an answer needs more than the primary's word.
    fn is_replicated(&self, facts: &Facts) -> bool {
        match self.policy.replicas {
            Some(required) => required > 0,
            None => self.kind.is_supervised() || facts.replicas.online > 0,
        }
    }

    fn pass_on(&self, facts: &Mutex<Facts>, channel: &[u8], text: &[u8]) {
        // In a cluster a message may also come from a node other than the name's.
        let unconfirmed = self.kind == Kind::Cluster || self.is_replicated(&facts.lock());
        for hint in (self.listener)(channel, text) {
            self.context.hint(match hint {
                // The renewal that follows waits for the replicas.
                Hint::Granted(serial, _) if unconfirmed => Hint::Check(serial),
                hint => hint,
            });
        }
    }
}

impl Session {
    /// Returns the replies, and how many replicas acknowledged them.
    async fn send(&self, work: Work<'_>, wait: Option<Cmd>) -> Result<(Vec<Value>, usize)> {
        let (values, acknowledged) = match work {
            Work::Scripts(calls) => self.run(calls, wait).await?,
            Work::Command { command, asking } => {
                let asking = asking.then(|| redis::cmd("ASKING"));
                let commands = asking.into_iter().chain([command.clone()]);
                let (mut values, acknowledged) = self.pipeline(commands, wait).await?;
                (values.pop().into_iter().collect(), acknowledged)
            }
        };
        // A primary that became a replica keeps its connections; the address may lead elsewhere now.
        if values.iter().any(|value| error_code(value) == Some("READONLY")) {
            self.connection.give_up();
        }
        Ok((values, acknowledged))
    }

    async fn run(&self, calls: &[Call], wait: Option<Cmd>) -> Result<(Vec<Value>, usize)> {
        let (mut values, mut acknowledged) = match (calls, &wait) {
            ([call], None) => {
                if call.hands_over {
                    self.connection.answer_last().await?;
                }
                (vec![self.connection.send(&call.command).await?], 0)
            }
            _ => self.pipeline(calls.iter().map(|call| call.command.clone()), wait.clone()).await?,
        };
        let is_unknown = |value: &Value| error_code(value) == Some("NOSCRIPT");
        if values.iter().any(is_unknown) {
            let unknown = calls.iter().zip(&values).filter(|(_, value)| is_unknown(value));
            let again: Vec<_> = unknown.map(|(call, _)| call.with_source()).collect();
            let replies;
            (replies, acknowledged) = self.pipeline(again, wait).await?;
            for (value, reply) in values.iter_mut().filter(|value| is_unknown(value)).zip(replies) {
                *value = reply;
            }
        }
        Ok((values, acknowledged))
    }

    async fn pipeline(
        &self,
        commands: impl IntoIterator<Item = Cmd>,
        wait: Option<Cmd>,
    ) -> Result<(Vec<Value>, usize)> {
        let (mut pipeline, waits) = (Pipeline::new(), wait.is_some());
        for command in commands.into_iter().chain(wait) {
            pipeline.add_command(command);
        }
        let mut values = self.connection.send_all(&pipeline).await?;
        let acknowledged =
            if waits { acknowledgements(values.pop().ok_or_else(malformed)?)? } else { 0 };
        Ok((values, acknowledged))
    }

    async fn check_wait(&self) -> Result<()> {
        match self.connection.query::<i64>(&wait_for(0, Duration::ZERO)).await {
            Err(Error::Refused(why)) => Err(Error::Refused(format!(
                "{why}; allow WAIT, or accept that a failover can lose writes with ?replicas=0"
            ))),
            result => result.map(drop),
        }
    }
}

fn wait_for(replicas: usize, limit: Duration) -> Cmd {
    // Redis takes a limit of 0 as none.
    redis::cmd("WAIT").arg(replicas).arg(millis(limit).max(1)).take()
}

/// The writes before a `WAIT` stay when it fails, so that is never a refusal.
fn acknowledgements(reply: Value) -> Result<usize> {
    match reply {
        Value::Int(count) => count.try_into().map_err(|_| malformed()),
        Value::ServerError(cause) => Err(Error::Unreachable(format!(
            "Redis did not wait for its replicas: {}",
            crate::party::printable(&cause.to_string())
        ))),
        _ => Err(malformed()),
    }
}
