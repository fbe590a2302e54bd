//! Cuts batches down to what a cluster takes.

use futures_util::future::join_all;

use super::BATCH_SIZE;
use super::cluster::{Outcome, Step};
use crate::contract::{Answers, one_each};
use crate::error::{Error, Result};

/// The most bytes of directory names in one transaction.
const RUN_BYTES: usize = 128 * 1024;

/// Sends steps in transactions of a size that a cluster takes.
pub(super) async fn in_runs<'a, Fut>(
    steps: &'a [Step],
    send: impl Fn(&'a [Step]) -> Fut,
) -> Vec<Result<Outcome>>
where
    Fut: Future<Output = Answers<Outcome>>,
{
    let mut calls = Vec::new();
    for run in runs(steps, RUN_BYTES, |step| step.directory.len().max(RUN_BYTES / BATCH_SIZE)) {
        calls.push(each_on_its_own(run, &send));
    }
    join_all(calls).await.into_iter().flatten().collect()
}

/// Gives one answer for each item. A cluster refuses a whole transaction for one forbidden key,
/// so the items of a refused one are sent singly.
pub async fn each_on_its_own<'a, T, A, Fut>(
    items: &'a [T],
    send: impl Fn(&'a [T]) -> Fut,
) -> Vec<Result<A>>
where
    Fut: Future<Output = Answers<A>>,
{
    match send(items).await {
        Err(Error::Refused(_)) if items.len() > 1 => {}
        answers => return one_each(answers, items.len()),
    }
    let singly: Vec<_> = items.chunks(1).map(send).collect();
    join_all(singly).await.into_iter().flat_map(|answers| one_each(answers, 1)).collect()
}

/// Splits `items` into runs whose `size` adds up to at most `limit`, or that have one item.
pub fn runs<T>(items: &[T], limit: usize, size: impl Fn(&T) -> usize) -> Vec<&[T]> {
    let (mut runs, mut rest) = (Vec::new(), items);
    while !rest.is_empty() {
        let mut total = 0;
        let fitting = rest.iter().take_while(|item| {
            total += size(item);
            total <= limit
        });
        let (run, later) = rest.split_at(fitting.count().max(1));
        runs.push(run);
        rest = later;
    }
    runs
}
