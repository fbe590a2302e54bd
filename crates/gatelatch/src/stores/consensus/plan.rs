//! Packs a batch of changes into as few transactions as keep each line's order.

use foldhash::HashMap;

use super::cluster::{Directory, LeaseId};
use crate::contract::{Change, ClaimId, LineRequest, Share};

/// Well below both ZooKeeper's 1 MiB and etcd's 1.5 MiB for a request.
const TRANSACTION_BYTES: usize = 768 * 1024;

/// The most changes to one line in a transaction. Each join keeps at least 16 tokens.
const CHANGES_PER_LINE: usize = 64;

/// A request of the batch, with where it goes.
pub struct Item<'a> {
    /// Its place in the batch.
    pub index: usize,
    pub request: &'a LineRequest,
    pub directory: Directory,
    pub lease: Option<LeaseId>,
}

/// Requests that go out together.
#[derive(Default)]
pub struct Transaction<'a> {
    pub lease: Option<LeaseId>,
    /// The requests for each line, in order.
    pub lines: Vec<Vec<Item<'a>>>,
    bytes: usize,
}

pub fn plan<'a>(items: Vec<Item<'a>>) -> Vec<Transaction<'a>> {
    let mut planned: Vec<Transaction> = Vec::new();
    // Where each line was last: the transaction, and the place in it.
    let mut latest: HashMap<Directory, (usize, usize)> = HashMap::default();
    for item in items {
        let note = match &item.request.change {
            Change::Join(join) => join.note.len(),
            _ => 0,
        };
        // etcd repeats a key in each comparison and at both ends of a range.
        let bytes = 6 * item.directory.len() + 400 + note;
        let last = latest.get(&item.directory).copied();
        let earliest = last.map_or(0, |(transaction, line)| {
            transaction + usize::from(!may_follow(&planned[transaction].lines[line], &item))
        });
        let has_room = |transaction: &Transaction| {
            let same_lease = transaction.lease.zip(item.lease).is_none_or(|(one, two)| one == two);
            same_lease && transaction.bytes + bytes <= TRANSACTION_BYTES
        };
        let at =
            (earliest..planned.len()).find(|&at| has_room(&planned[at])).unwrap_or_else(|| {
                planned.push(Transaction::default());
                planned.len() - 1
            });
        let transaction = &mut planned[at];
        let line = last.filter(|last| last.0 == at).map_or(transaction.lines.len(), |last| last.1);
        if line == transaction.lines.len() {
            transaction.lines.push(Vec::new());
        }
        latest.insert(item.directory.clone(), (at, line));
        transaction.lease = transaction.lease.or(item.lease);
        transaction.bytes += bytes;
        transaction.lines[line].push(item);
    }
    planned
}

/// All answers of a transaction come from the line as it is afterwards. That is right for leaves
/// followed by joins, unless a join that will be withdrawn stands before one that would fit.
fn may_follow(earlier: &[Item], next: &Item) -> bool {
    let (id, change): (ClaimId, _) = (next.request.id, &next.request.change);
    let joins_as = |share: Share| matches!(change, Change::Join(join) if join.share == share);
    let allows = |item: &Item| match &item.request.change {
        _ if item.request.id == id => false,
        Change::Leave { .. } => !matches!(change, Change::Downgrade { .. }),
        Change::Join(join) if join.wait => matches!(change, Change::Join(_)),
        Change::Join(join) => joins_as(join.share),
        Change::Downgrade { .. } => false,
    };
    earlier.len() < CHANGES_PER_LINE && earlier.iter().all(allows)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::contract::{ClientId, Join, Name};

    const LEAVE: Change = Change::Leave { last_token: 0, join_in_doubt: false, contended: false };

    fn join(share: Share, wait: bool) -> Change {
        Change::Join(Join { share, lease: Duration::ZERO, wait, note: String::new() })
    }

    /// The places in the batch of each transaction's requests.
    fn packed(batch: Vec<(&str, LeaseId, Change)>) -> Vec<Vec<usize>> {
        let request = |(serial, (name, lease, change))| {
            let id = ClaimId { client: ClientId(1), serial };
            (LineRequest { name: Name::stored(name), id, change }, lease)
        };
        let requests: Vec<_> = (0..).zip(batch).map(request).collect();
        let items = requests.iter().enumerate().map(|(index, (request, lease))| Item {
            index,
            request,
            directory: (*request.name).into(),
            lease: Some(*lease),
        });
        let places = |all: Transaction| all.lines.iter().flatten().map(|item| item.index).collect();
        plan(items.collect()).into_iter().map(places).collect()
    }

    #[test]
    fn a_hand_over_and_other_names_share_a_transaction() {
        let wait = || join(Share::EXCLUSIVE, true);
        assert_eq!(packed(vec![("a", 1, LEAVE), ("a", 1, wait()), ("b", 1, wait())]), [[0, 1, 2]]);
    }

    #[test]
    fn the_order_of_each_line_is_kept() {
        let wait = || join(Share::EXCLUSIVE, true);
        assert_eq!(packed(vec![("a", 1, wait()), ("a", 1, LEAVE)]), [[0], [1]]);
        let leases = vec![("a", 1, wait()), ("a", 2, wait()), ("a", 1, wait()), ("b", 2, wait())];
        assert_eq!(packed(leases), [vec![0], vec![1, 3], vec![2]]);
        let tries = [Share::EXCLUSIVE, Share::SHARED].map(|share| ("a", 1, join(share, false)));
        assert_eq!(packed(tries.into()), [[0], [1]]);
    }
}
