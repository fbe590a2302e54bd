//! Batching with no timer: whatever waits when a call can start goes out in that call.

use std::collections::VecDeque;
use std::future::{Future, pending};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::Either;
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::contract::Profile;

const FIRST_BACK_OFF: Duration = Duration::from_millis(20);
const LONGEST_BACK_OFF: Duration = Duration::from_millis(250);

/// A queue that has emptied keeps memory for this many items.
const ROOM_KEPT: usize = 4096;

/// Sleeps after `failures` in a row, for a random time so that clients do not return together.
pub(super) async fn back_off(failures: u32) {
    let ceiling = (FIRST_BACK_OFF * (1 << failures.saturating_sub(1).min(8))).min(LONGEST_BACK_OFF);
    tokio::time::sleep(ceiling.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
}

/// Items that wait to be sent, by shard.
pub(super) struct Dispatch<T> {
    profile: Profile,
    shards: Mutex<HashMap<u32, Shard<T>>>,
    arrived: Notify,
}

struct Shard<T> {
    waiting: VecDeque<T>,
    in_flight: usize,
    failures: u32,
}

impl<T> Dispatch<T> {
    pub fn new(profile: Profile) -> Self {
        Self { profile, shards: Mutex::default(), arrived: Notify::new() }
    }

    /// Says whether the item starts a new batch.
    pub fn push(&self, shard: u32, item: T) -> bool {
        let mut shards = self.shards.lock();
        let idle = || Shard { waiting: VecDeque::new(), in_flight: 0, failures: 0 };
        let waiting = &mut shards.entry(shard).or_insert_with(idle).waiting;
        waiting.push_back(item);
        let first = waiting.len() == 1;
        drop(shards);
        if first {
            self.arrived.notify_one();
        }
        first
    }

    /// Sends batches for ever. `send` says whether it reached the store; while it does not, a
    /// shard gets one batch at a time with a pause after each.
    pub async fn pump<Fut: Future<Output = bool>>(&self, send: impl Fn(Vec<T>) -> Fut) {
        // A set that has polled all it holds wakes itself, which would cost each lone call a poll.
        let mut calls = FuturesUnordered::from_iter([Either::Left(pending())]);
        loop {
            while let Some((shard, batch)) = self.next_batch() {
                calls.push(Either::Right(self.see_through(shard, send(batch))));
            }
            tokio::select! {
                biased;
                Some(()) = calls.next() => {}
                () = self.arrived.notified() => {}
            }
        }
    }

    fn next_batch(&self) -> Option<(u32, Vec<T>)> {
        let mut shards = self.shards.lock();
        let (&id, shard) = shards.iter_mut().find(|(_, shard)| {
            let limit = if shard.failures == 0 { self.profile.batches_in_flight } else { 1 };
            !shard.waiting.is_empty() && shard.in_flight < limit
        })?;
        shard.in_flight += 1;
        let size = shard.waiting.len().min(self.profile.batch_size);
        let batch = shard.waiting.drain(..size).collect();
        if shard.waiting.is_empty() {
            shard.waiting.shrink_to(ROOM_KEPT);
        }
        Some((id, batch))
    }

    async fn see_through(&self, id: u32, call: impl Future<Output = bool>) {
        let reached = call.await;
        let failures = self.edit(id, |shard| {
            shard.failures = if reached { 0 } else { shard.failures.saturating_add(1) };
            shard.failures
        });
        if let Some(failures @ 1..) = failures {
            back_off(failures).await;
        }
        self.edit(id, |shard| shard.in_flight -= 1);
    }

    fn edit<R>(&self, id: u32, edit: impl FnOnce(&mut Shard<T>) -> R) -> Option<R> {
        self.shards.lock().get_mut(&id).map(edit)
    }
}
