//! Lines: each name has one ordered line of leased claims.
//!
//! A claim is granted when its weight plus all the weights ahead of it fits the smallest capacity
//! among them. It stays granted until it leaves, is removed or its lease ends. The step that frees
//! room also grants whoever fits next, and hints their clients.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ClientId, Name};

/// Names one acquisition. It is never used for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClaimId {
    /// The client that made the claim.
    pub client: ClientId,
    /// Rises with each claim of that client.
    pub serial: u64,
}

impl ClaimId {
    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let (client, serial) = text.split_once('-')?;
        let client = ClientId(u64::from_str_radix(client, 16).ok()?);
        Some(Self { client, serial: serial.parse().ok()? })
    }
}

impl fmt::Display for ClaimId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Every request has an id, so this avoids a nested `write!`.
        self.client.fmt(f)?;
        f.write_str("-")?;
        f.write_str(itoa::Buffer::new().format(self.serial))
    }
}

/// How much of a lock a claim takes, and how much it allows to be taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    /// From 1 to `capacity`.
    pub weight: u32,
    /// The most weight that may be granted together with this claim, its own included.
    pub capacity: u32,
}

impl Share {
    /// A mutex or a writer.
    pub const EXCLUSIVE: Self = Self { weight: 1, capacity: 1 };
    /// A reader.
    pub const SHARED: Self = Self { weight: 1, capacity: u32::MAX };
}

/// A change to one claim. Sending it again has no further effect.
#[derive(Clone, Debug)]
pub struct LineRequest {
    /// The line.
    pub name: Name,
    /// The claim.
    pub id: ClaimId,
    /// What to do.
    pub change: Change,
}

/// The ways in which a client changes its claim.
#[derive(Clone, Debug)]
pub enum Change {
    /// Adds the claim to the back of the line, or renews it if it is there already. Answers
    /// `Granted`, `Waiting`, `Busy`, `Recovering`, or `Gone` for a claim that has left.
    Join(Join),
    /// Removes the claim. Answers `Left`, or `Gone` if it was not there.
    Leave {
        /// The highest token that was used from the claim's grant; 0 if none was.
        last_token: i64,
        /// Set if a join of this claim went unanswered and may still arrive. The store must then
        /// ignore joins of this id for [`TOMBSTONE_LIFE`], or for as long as they could apply.
        join_in_doubt: bool,
        /// Set if the claim had to wait, so that others probably wait behind it. A store may use
        /// this only to choose the faster of two ways to the same result.
        contended: bool,
    },
    /// Turns a granted exclusive claim into [`Share::SHARED`], keeping its place and token.
    /// Answers as a renewal does.
    Downgrade {
        /// The highest token that was used from the claim's grant.
        last_token: i64,
    },
}

/// How long a store remembers a claim that left while its join was in doubt.
pub const TOMBSTONE_LIFE: Duration = Duration::from_secs(120);

/// What a new claim asks for.
#[derive(Clone, Debug)]
pub struct Join {
    /// Its weight and capacity.
    pub share: Share,
    /// The lease that it would like.
    pub lease: Duration,
    /// If false, the claim joins only when it is granted at once.
    pub wait: bool,
    /// Who made it. The store keeps this text (tabs, but no other control character) unread.
    pub note: String,
}

/// Asks for a claim's lease to start again.
#[derive(Clone, Debug)]
pub struct Renewal {
    /// The line.
    pub name: Name,
    /// The claim.
    pub id: ClaimId,
    /// The lease that its join asked for.
    pub lease: Duration,
    /// A note to replace the stored one, if it has changed.
    pub note: Option<String>,
}

/// Where a claim stands after a request.
#[derive(Clone, Debug)]
pub enum Standing {
    /// It holds the lock.
    Granted(Grant, Term),
    /// It is in line.
    Waiting {
        /// Its lease.
        term: Term,
        /// When to renew early, because a claim ahead may end by then with no hint sent.
        recheck: Option<Duration>,
    },
    /// It was granted and has been told to stop. Its lease was not extended.
    Revoked,
    /// It would have had to wait, and did not join. Carries at least one holder, if there is one.
    Busy(Vec<Entry>),
    /// It did not join, because the store grants nothing for this long.
    Recovering(Duration),
    /// This request removed it.
    Left,
    /// It is not in the line.
    Gone,
}

/// The tokens that come with a granted claim. They stay the same for as long as it does.
///
/// Every later grant of the name has a token above all that the holder may have used: above
/// `last_token` after a leave or downgrade, and above the whole range after any other end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// The first token; positive.
    pub token: i64,
    /// How many tokens after it the client may hand to its own tasks. Used by exclusive claims.
    pub spare: u32,
}

/// How long a store keeps a claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    /// The lease that the store gave, which may differ from the one asked for.
    pub lease: Duration,
    /// The least time that the claim lasts, counted from the start of the call. It is below
    /// `lease` when the claim joined a shared lease that was renewed earlier.
    pub left: Duration,
}

impl Term {
    /// A lease that this call started.
    pub fn whole(lease: Duration) -> Self {
        Self { lease, left: lease }
    }
}

/// A wake-up. Hints may be lost or repeated: renewals find the truth, only later.
#[derive(Clone, Copy, Debug)]
pub enum Hint {
    /// The claim with this serial has been granted, as durably as an answer would say so.
    Granted(u64, Grant),
    /// The claim with this serial may have been granted, revoked or removed.
    Check(u64),
    /// Hints may have been missed.
    CheckAll,
}

/// A claim as others see it.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its [`ClaimId`] as text, or whatever names a holder that another library made.
    pub id: String,
    /// The note from its join or last renewal; for another library's claim, free text without tabs.
    pub note: String,
    /// Its weight and capacity.
    pub share: Share,
    /// Whether it holds the lock.
    pub granted: bool,
    /// The first token of its grant, if it has one.
    pub token: Option<i64>,
    /// Whether it has been told to stop.
    pub revoked: bool,
    /// The time since it was granted, or since it joined if it waits.
    pub age: Option<Duration>,
    /// The time until its lease ends.
    pub lease_left: Option<Duration>,
}
