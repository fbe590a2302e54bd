//! A batch as one script for each slot, and one round trip for each primary.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::Value;

use super::{Primaries, Topology};
use crate::contract::{Answers, one_each};
use crate::error::Result;
use crate::stores::redis::connection::error_code;
use crate::stores::redis::script::{Call, malformed};
use crate::stores::redis::server::{Lane, Server, Session, Work};

type Build<'a, Item> = dyn Fn(&[Item], &Server, &Session) -> Call + Sync + 'a;
type Read<'a, Item, Answer> = dyn Fn(&[Item], Value) -> Answers<Answer> + Sync + 'a;

/// How to send items of one kind.
pub struct Batch<'a, Item, Answer> {
    pub lane: Lane,
    /// Whether to subscribe first, or a grant could be announced to nobody.
    pub listens: bool,
    /// How long replicas get to acknowledge; `None` if they need not.
    pub patience: Option<Duration>,
    pub slot: &'a (dyn Fn(&Item) -> u16 + Sync),
    /// Makes the script call for items of one slot.
    pub call: &'a Build<'a, Item>,
    pub answers: &'a Read<'a, Item, Answer>,
}

/// The items of one slot, and where each stands in the batch.
struct Group<Item> {
    slot: u16,
    items: Vec<Item>,
    places: Vec<usize>,
}

impl Topology {
    pub async fn run<Item: Clone, Answer>(
        &self,
        batch: &Batch<'_, Item, Answer>,
        items: &[Item],
    ) -> Answers<Answer> {
        if !matches!(self.primaries, Primaries::Cluster(_)) || items.is_empty() {
            let (server, session) = self.reach_for(batch, 0).await?;
            let calls = [(batch.call)(items, &server, &session)];
            let replies = self.send(&server, &session, Work::Scripts(&calls), batch.patience);
            let reply = replies.await?.pop().ok_or_else(malformed)?;
            return (batch.answers)(items, session.connection.check(reply)?);
        }
        Box::pin(self.run_by_slot(batch, items)).await
    }

    async fn reach_for<Item, Answer>(
        &self,
        batch: &Batch<'_, Item, Answer>,
        slot: u16,
    ) -> Result<(Arc<Server>, Arc<Session>)> {
        if batch.listens {
            self.reach(slot, Lane::Watchdog).await?;
        }
        self.reach(slot, batch.lane).await
    }

    async fn run_by_slot<Item: Clone, Answer>(
        &self,
        batch: &Batch<'_, Item, Answer>,
        items: &[Item],
    ) -> Answers<Answer> {
        let mut by_slot = BTreeMap::new();
        for (place, item) in items.iter().enumerate() {
            let slot = (batch.slot)(item);
            let empty = || Group { slot, items: Vec::new(), places: Vec::new() };
            let group = by_slot.entry(slot).or_insert_with(empty);
            group.items.push(item.clone());
            group.places.push(place);
        }
        let mut by_shard = BTreeMap::<_, Vec<_>>::new();
        for group in by_slot.into_values() {
            by_shard.entry(self.shard(group.slot)).or_default().push(group);
        }
        let mut shards = Vec::new();
        for groups in by_shard.values() {
            shards.push(self.run_on_shard(batch, groups));
        }
        let mut answers: Vec<_> = items.iter().map(|_| None).collect();
        for (groups, outcome) in by_shard.values().zip(join_all(shards).await) {
            for (group, outcome) in groups.iter().zip(one_each(outcome, groups.len())) {
                for (&place, answer) in
                    group.places.iter().zip(one_each(outcome, group.items.len()))
                {
                    answers[place] = Some(answer);
                }
            }
        }
        answers.into_iter().collect::<Option<_>>().ok_or_else(malformed)
    }

    async fn run_on_shard<Item, Answer>(
        &self,
        batch: &Batch<'_, Item, Answer>,
        groups: &[Group<Item>],
    ) -> Result<Vec<Answers<Answer>>> {
        let (server, session) = self.reach_for(batch, groups[0].slot).await?;
        let call = |group: &Group<Item>| (batch.call)(&group.items, &server, &session);
        let calls: Vec<_> = groups.iter().map(call).collect();
        let replies = self.send(&server, &session, Work::Scripts(&calls), batch.patience).await?;
        if replies.iter().any(|reply| matches!(error_code(reply), Some("MOVED" | "CLUSTERDOWN"))) {
            self.survey().await.ok();
        }
        let mut answers = Vec::new();
        for ((group, call), reply) in groups.iter().zip(&calls).zip(replies) {
            let is_on_the_move = matches!(error_code(&reply), Some("MOVED" | "ASK" | "TRYAGAIN"));
            answers.push(if is_on_the_move {
                self.run_apart(batch, group.slot, &group.items, call).await
            } else {
                let reply = session.connection.check(reply);
                reply.and_then(|reply| (batch.answers)(&group.items, reply))
            });
        }
        Ok(answers)
    }
}
