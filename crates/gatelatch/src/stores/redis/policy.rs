//! The defaults that allow for a Redis that can forget.

use std::time::Duration;

use redis::InfoDict;

use super::config::Kind;
use crate::error::{Error, Result};
use crate::primitives::MIN_LEASE;
use crate::stores::url::{Options, invalid};

const LONGEST_CONFIRMATION: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub(super) struct Policy {
    pub max_lease: Duration,
    /// How many replicas must acknowledge whatever happens; 0 waits for none at all.
    pub replicas: Option<usize>,
    pub replica_timeout: Duration,
    pub restart_grace: Duration,
    pub allow_eviction: bool,
}

impl Policy {
    pub fn from_options(
        options: &mut Options,
        kind: Kind,
        usual_lease: Duration,
        request_timeout: Duration,
    ) -> Result<Self> {
        let max_lease = options.time_limit("max_lease")?.unwrap_or(usual_lease);
        if max_lease < MIN_LEASE {
            return Err(invalid(format_args!("max_lease must be at least {MIN_LEASE:?}")));
        }
        let (replicas, replica_timeout) = match kind {
            Kind::Quorum => (Some(0), None),
            _ => (options.number("replicas")?, options.time_limit("replica_timeout")?),
        };
        if replica_timeout.is_some_and(|limit| limit >= request_timeout) {
            return Err(invalid("replica_timeout must be below request_timeout"));
        }
        Ok(Self {
            max_lease,
            replicas,
            replica_timeout: replica_timeout.unwrap_or(request_timeout / 8),
            restart_grace: options.duration("restart_grace")?.unwrap_or(max_lease),
            allow_eviction: options.flag("allow_eviction")?.unwrap_or(false),
        })
    }

    /// Whether every check is turned off, so that a server that hides `INFO` will do.
    pub fn checks_nothing(&self) -> bool {
        self.allow_eviction && self.restart_grace.is_zero()
    }

    /// For how long the word of Sentinel or the cluster on who is primary is relied on.
    pub fn confirmation_life(&self) -> Duration {
        (self.max_lease / 20).min(LONGEST_CONFIRMATION)
    }

    /// For how long a promoted replica grants nothing. The old primary may go on renewing until the
    /// news has spread and its last confirmation has run out.
    pub fn promotion_grace(&self) -> Duration {
        self.restart_grace.saturating_add((self.confirmation_life() * 2).min(self.restart_grace))
    }

    /// Refuses a server that is not safe for locks, and says for how long it must grant nothing.
    pub fn admit(&self, info: &InfoDict, kind: Kind, was_primary: bool) -> Result<Duration> {
        let text = |field| info.get::<String>(field).unwrap_or_default();
        let refuse = |why: &str| Err(Error::Refused(format!("this Redis is {why}")));
        if text("redis_mode") == "sentinel" || text("server_mode") == "sentinel" {
            return refuse("a Sentinel: use redis+sentinel://HOST:PORT/MASTER");
        }
        if text("cluster_enabled") == "1" && kind != Kind::Cluster {
            return refuse("part of a cluster: use redis+cluster://");
        }
        // A managed service's address leads to the old primary for a while after a failover.
        if text("role") == "slave" && (was_primary || kind.is_supervised()) {
            return Err(Error::Unreachable("the primary has become a read-only replica".into()));
        }
        if text("role") == "slave" {
            return refuse("a read-only replica: give the primary");
        }
        // Its Lua would cut every token and time that it writes as text.
        if text("arch_bits") == "32" {
            return refuse("a 32-bit build, in which tokens do not fit: use a 64-bit one");
        }
        let policy = text("maxmemory_policy");
        if !self.allow_eviction && may_evict(info) {
            return Err(Error::Refused(format!(
                "this Redis may evict a held lock (maxmemory-policy is {policy:?}): set \
                 maxmemory-policy to noeviction, or accept the risk with ?allow_eviction=true"
            )));
        }
        Ok(self.restart_grace.saturating_sub(least_uptime(info)))
    }
}

/// A server that does not say is taken to.
pub(super) fn may_evict(info: &InfoDict) -> bool {
    let is = |field, value| info.get::<String>(field).as_deref() == Some(value);
    !is("maxmemory_policy", "noeviction") && !is("maxmemory", "0")
}

/// Redis subtracts two times that are both cut to whole seconds, so it may report up to a second
/// more than has passed.
fn least_uptime(info: &InfoDict) -> Duration {
    let reported = Duration::from_secs(info.get("uptime_in_seconds").unwrap_or(0));
    let into_second = info.get::<u64>("server_time_usec").unwrap_or(0) % 1_000_000;
    (reported + Duration::from_micros(into_second)).saturating_sub(Duration::from_secs(1))
}

/// Refuses a server on which a restart would lose every record.
pub(super) fn require_durable(info: &InfoDict) -> Result<()> {
    let count = |field| info.get::<u64>(field).unwrap_or(0);
    // Redis reports no append-only file while it reads it.
    if count("loading") == 1 {
        return Err(Error::Unreachable("this Redis is still loading its data".into()));
    }
    if count("aof_enabled") == 0 && count("connected_slaves") == 0 {
        return Err(Error::Refused(
            "this Redis would forget runs and sales in a restart: set appendonly to yes, or add a \
             replica"
                .into(),
        ));
    }
    Ok(())
}
