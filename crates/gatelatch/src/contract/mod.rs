//! What a store must do: keep [lines of claims](lines) and [versioned records](records).
//!
//! The engine makes every call with its own runtime as the current one, bounds it by the request
//! timeout and repeats it when that is safe. A store therefore neither times out nor retries. It
//! reconnects on the next call after a failure, and distrusts a connection whose call was dropped
//! half-way.
//!
//! A store fails a call or an item with one of two errors:
//!
//! - [`Error::Unreachable`]: it may or may not have been applied, and trying again may help.
//! - [`Error::Refused`]: it was not applied, and trying again will not help.
//!
//! [`Error::Unreachable`]: crate::Error::Unreachable
//! [`Error::Refused`]: crate::Error::Refused

pub mod lines;
pub mod records;

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::mpsc;

pub use self::lines::*;
pub use self::records::*;
pub use crate::checkup::Finding;
pub use crate::clock::{Clock, Moment};
pub use crate::commuter::{Commuter, Movable, Socket};
use crate::error::{Error, Result};
pub use crate::name::Name;

/// One answer for each item of a batch, in the batch's order.
pub type Answers<T> = Result<Vec<Result<T>>>;

/// Gives exactly one result for each of `count` items: its own, or the failure of the whole.
pub(crate) fn one_each<T>(answers: Answers<T>, count: usize) -> Vec<Result<T>> {
    let error = match answers {
        Ok(answers) if answers.len() == count => return answers,
        Ok(answers) => Error::Unreachable(format!("{} answers to {count} requests", answers.len())),
        Err(error) => error,
    };
    (0..count).map(|_| Err(error.clone())).collect()
}

/// A place that keeps lines and records for many clients. One value serves one client.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// The store's fixed properties.
    fn profile(&self) -> Profile;

    /// Names in different shards never share a batch, so one dead server stalls only its own.
    fn shard(&self, _name: &Name) -> u32 {
        0
    }

    /// Applies the requests in order. Two calls in flight never carry the same name.
    async fn change_lines(&self, requests: &[LineRequest]) -> Answers<Standing>;

    /// Restarts the lease of each claim and says where it stands. It never creates a claim, and
    /// must not queue behind other calls.
    async fn renew(&self, renewals: &[Renewal]) -> Answers<Standing>;

    /// Marks the granted claim with this [`Entry::id`] as revoked, or removes it if `at_once`, and
    /// hints its client. A claim that is not there is no error.
    async fn revoke(&self, name: &Name, id: &str, at_once: bool) -> Result<()>;

    /// The live claims of one name, in line order.
    async fn line(&self, name: &Name) -> Result<Vec<Entry>>;

    /// One page of the lines whose name starts with `prefix`.
    async fn list_lines(&self, prefix: &str, from: Option<&str>) -> Result<Page<Vec<Entry>>>;

    /// Applies the requests. No key is in flight twice, within a call or across calls.
    async fn access_records(&self, requests: &[RecordRequest]) -> Answers<RecordAnswer>;

    /// One page of the records whose key starts with `prefix`.
    async fn list_records(&self, prefix: &str, from: Option<&str>) -> Result<Page<Stored>>;

    /// The time since the Unix epoch by a clock that all clients of the store share.
    async fn now(&self) -> Result<Duration>;

    /// Refuses, naming the setting to change, if a restart would lose acknowledged records.
    async fn require_durable(&self) -> Result<()> {
        Ok(())
    }

    /// What the store's settings and state mean for holders with this `lease`. It writes nothing.
    async fn checkup(&self, lease: Duration) -> Result<Vec<Finding>>;

    /// Frees what the client has at the store. No holder is left when this is called.
    async fn close(&self) {}
}

/// The fixed properties of a store.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    /// The most items in one call. A store whose requests have a size limit splits further.
    pub batch_size: usize,
    /// The most calls of one method in flight for one shard.
    pub batches_in_flight: usize,
    /// The longest lease that may be asked for.
    pub max_lease: Duration,
    /// Whether one lease covers many claims, so that a claim can outlive its own renewals. The
    /// engine then repeats a leave until it is confirmed.
    pub shared_lease: bool,
}

/// Part of a listing. Pages come in no order, may be empty, and may repeat a name.
#[derive(Debug)]
pub struct Page<T> {
    /// What was found, by name.
    pub items: Vec<(Name, T)>,
    /// Where the next page starts; `None` on the last.
    pub next: Option<String>,
}

/// What a store is given when it is opened.
#[derive(Clone, Debug)]
pub struct Context {
    /// The client that the store serves.
    pub client: ClientId,
    /// Where wake-ups for that client go.
    pub hints: mpsc::UnboundedSender<Hint>,
    /// The clock that the client counts leases on.
    pub clock: Clock,
    /// The options that every store has.
    pub settings: Settings,
    /// Runs the engine's calls, and may run the store's connections beside them.
    pub commuter: Commuter,
}

impl Context {
    /// The context of a new client on the current runtime, and where its hints come out.
    pub fn new(settings: Settings, clock: Clock) -> Result<(Self, mpsc::UnboundedReceiver<Hint>)> {
        let client = match clock {
            Clock::Boot => ClientId::random()?,
            // A simulation seeds this generator, to repeat itself.
            Clock::Virtual(_) => ClientId(fastrand::u64(..)),
        };
        let (hints, heard) = mpsc::unbounded_channel();
        Ok((Self { client, hints, clock, settings, commuter: Commuter::start() }, heard))
    }

    /// Passes a hint to the client, if it is still there.
    pub fn hint(&self, hint: Hint) {
        self.hints.send(hint).ok();
    }
}

/// The URL options that are spelled alike on every store.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Keeps this client's names apart from those under any other prefix.
    pub prefix: String,
    /// The limit on opening the store.
    pub connect_timeout: Duration,
    /// The limit on one call.
    pub request_timeout: Duration,
    /// How often a call is repeated before its caller hears that the store is unreachable.
    pub retries: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            prefix: "gatelatch:".into(),
            connect_timeout: Duration::from_secs(4),
            request_timeout: Duration::from_secs(2),
            retries: 2,
        }
    }
}

/// A random number that tells one client from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct ClientId(pub u64);

impl ClientId {
    /// Draws an id from the operating system, since seeded generators repeat across containers.
    pub fn random() -> Result<Self> {
        getrandom::u64()
            .map(Self)
            .map_err(|cause| Error::Refused(format!("no source of random numbers: {cause}")))
    }
}

impl fmt::Display for ClientId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(const_hex::const_encode::<8, false>(&self.0.to_be_bytes()).as_str())
    }
}

/// The error for stored data whose format version is above the one that this build `reads`.
pub fn newer_format(what: impl fmt::Display, found: impl fmt::Display, reads: u32) -> Error {
    Error::Refused(format!(
        "{what} has format version {found}, and this gatelatch reads up to {reads}: upgrade it"
    ))
}
