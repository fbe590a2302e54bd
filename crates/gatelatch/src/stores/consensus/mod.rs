//! The store contract on etcd and ZooKeeper, which both keep ordered nodes under shared leases.
//!
//! Each claim is one node. Neither store runs code, so every client works out for itself who is
//! granted, from the order of the nodes. A store supplies a [`Cluster`].

mod batches;
mod changes;
mod cluster;
mod endpoints;
mod members;
mod node;
mod plan;
mod roster;
mod tasks;
mod upkeep;

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

pub(super) use self::batches::*;
pub(super) use self::cluster::*;
pub(super) use self::endpoints::*;
pub(super) use self::members::Members;
#[cfg(feature = "etcd")]
pub(super) use self::node::wall_clock;
pub(super) use self::node::{Content, Details, Node, escape, unescape};
pub(super) use self::roster::Roster;
pub(super) use self::tasks::Task;
use crate::contract::*;
use crate::error::{Error, Result};

const BATCH_SIZE: usize = 256;

/// The lines of one client.
struct Lines<C> {
    cluster: C,
    roster: Arc<Roster>,
    context: Context,
}

struct Consensus<C> {
    lines: Arc<Lines<C>>,
    _upkeep: [Task; 2],
}

/// The store that `cluster` makes. Its watches must report to `roster`.
pub(super) fn store(
    cluster: impl Cluster,
    roster: Arc<Roster>,
    context: Context,
) -> Arc<dyn Store> {
    let lines = Arc::new(Lines { cluster, roster, context });
    let upkeep =
        [Task::spawn(lines.clone().keep_watches()), Task::spawn(lines.clone().keep_time())];
    Arc::new(Consensus { lines, _upkeep: upkeep })
}

impl<C: Cluster> Lines<C> {
    fn if_alive(&self, lease: LeaseId) -> Option<LeaseId> {
        Some(lease).filter(|&lease| self.cluster.is_alive(lease))
    }

    /// Gives exactly one outcome for each step.
    async fn apply(&self, lease: Option<LeaseId>, steps: &[Step]) -> Vec<Result<Outcome>> {
        in_runs(steps, |steps| self.cluster.apply(lease, steps)).await
    }

    async fn apply_one(&self, step: Step) -> Result<Outcome> {
        self.apply(None, slice::from_ref(&step)).await.pop().unwrap_or(Err(Error::Closed))
    }

    async fn find(&self, directory: &Directory, id: &str) -> Result<Option<Node>> {
        let line = self.apply_one(Step::reading(directory, Read::All)).await?.line;
        Ok(line.nodes.into_iter().find(|node| node.entry_id() == id))
    }

    /// The claims of each name.
    async fn inspect(&self, names: &[Name]) -> Result<Vec<Vec<Entry>>> {
        let step = |name| Ok(Step::reading(&self.cluster.directory(name)?, Read::All));
        let steps = names.iter().map(step).collect::<Result<Vec<_>>>()?;
        let outcomes = in_runs(&steps, |steps| self.cluster.inspect(steps)).await;
        outcomes.into_iter().map(|outcome| Ok(node::entries(&outcome?.line.nodes))).collect()
    }

    /// Changes what the node of a claim says, if it is there.
    async fn amend(&self, directory: &Directory, id: &str, edit: fn(&mut Content)) -> Result<()> {
        while let Some(Node { key, id, details: Some(details) }) = self.find(directory, id).await? {
            if id.is_none() {
                let why = "its holder uses another library, which cannot be told to stop; \
                           it can only be broken at once";
                return Err(Error::Refused(why.into()));
            }
            let mut content = details.content.clone();
            edit(&mut content);
            let (version, content) = (details.version, content.to_string());
            let step = Step::editing(directory, Edit::Rewrite { key, version, content });
            if self.apply_one(step).await?.applied == [true] {
                break;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl<C: Cluster> Store for Consensus<C> {
    fn profile(&self) -> Profile {
        Profile {
            batch_size: BATCH_SIZE,
            batches_in_flight: 2,
            max_lease: C::MAX_LEASE,
            shared_lease: true,
        }
    }

    async fn change_lines(&self, requests: &[LineRequest]) -> Answers<Standing> {
        Ok(self.lines.change(requests).await)
    }

    async fn renew(&self, renewals: &[Renewal]) -> Answers<Standing> {
        Ok(self.lines.renew(renewals).await)
    }

    async fn revoke(&self, name: &Name, id: &str, at_once: bool) -> Result<()> {
        let directory = self.lines.cluster.directory(name)?;
        if !at_once {
            return self.lines.amend(&directory, id, |content| content.revoked = true).await;
        }
        if let Some(Node { key, .. }) = self.lines.find(&directory, id).await? {
            self.lines.apply_one(Step::editing(&directory, Edit::Remove { key })).await?;
        }
        Ok(())
    }

    async fn line(&self, name: &Name) -> Result<Vec<Entry>> {
        Ok(self.lines.inspect(slice::from_ref(name)).await?.concat())
    }

    async fn list_lines(&self, prefix: &str, from: Option<&str>) -> Result<Page<Vec<Entry>>> {
        let Page { items, next } = self.lines.cluster.list_lines(prefix, from).await?;
        let names: Vec<_> = items.into_iter().map(|(name, ())| name).collect();
        let lines = self.lines.inspect(&names).await?;
        Ok(Page { items: names.into_iter().zip(lines).collect(), next })
    }

    async fn access_records(&self, requests: &[RecordRequest]) -> Answers<RecordAnswer> {
        self.lines.cluster.access_records(requests).await
    }

    async fn list_records(&self, prefix: &str, from: Option<&str>) -> Result<Page<Stored>> {
        self.lines.cluster.list_records(prefix, from).await
    }

    async fn checkup(&self, lease: Duration) -> Result<Vec<Finding>> {
        self.lines.cluster.checkup(lease).await
    }

    async fn now(&self) -> Result<Duration> {
        self.lines.cluster.now().await
    }

    async fn close(&self) {
        let has_nodes = self.lines.roster.state().has_claims();
        self.lines.cluster.close(has_nodes).await;
    }
}
