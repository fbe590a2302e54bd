//! Single requests to a bare store.

use std::cell::Cell;
use std::time::Duration;

use bytes::Bytes;
use gatelatch::contract::*;
use gatelatch_testkit::{Raw, Site, soon};

/// Names that a store might confuse: by case, padding, normal form, pattern or path.
pub fn awkward_names() -> Vec<Name> {
    let texts = [
        "a",
        "A",
        "a ",
        " a",
        "a/b",
        "a/",
        "/",
        ".",
        "..",
        "a%2Fb",
        "%",
        "_",
        "a*",
        "a?",
        "[a]",
        "a\\",
        "{a}",
        "}a",
        "{}",
        "a'",
        "a\"",
        "a:b",
        "é",
        "e\u{301}",
        "e",
        "锁",
        "🔒",
        "🔑",
        "\u{f8ff}",
        "meta",
        "zookeeper",
        "a\u{1f}part",
    ];
    let longest = ["x".repeat(700), "x".repeat(699) + "y", "é".repeat(350)];
    texts.into_iter().chain(longest.iter().map(|text| &**text)).map(Name::stored).collect()
}

pub fn write(key: &Name, expect: Option<i64>, data: impl Into<Bytes>) -> RecordRequest {
    let write = Write { expect, data: data.into(), keep_for: None };
    RecordRequest { key: key.clone(), write: Some(write) }
}

#[track_caller]
pub fn granted(standing: Standing) -> Grant {
    match standing {
        Standing::Granted(grant, _) => grant,
        other => panic!("not granted: {other:?}"),
    }
}

/// One client. Its single requests go to the line `a`.
pub struct Peer {
    pub store: Raw,
    pub name: Name,
    pub lease: Duration,
    last_serial: Cell<u64>,
}

impl Peer {
    pub async fn at(site: &Site) -> Self {
        Self::new(site.raw().await)
    }

    pub fn new(store: Raw) -> Self {
        let lease = store.profile().max_lease.min(Duration::from_secs(30));
        Self { store, name: Name::stored("a"), lease, last_serial: Cell::new(0) }
    }

    pub fn new_id(&self) -> ClaimId {
        self.last_serial.update(|serial| serial + 1);
        ClaimId { client: self.store.client, serial: self.last_serial.get() }
    }

    pub fn joining(&self, share: Share, wait: bool) -> Change {
        Change::Join(Join { share, lease: self.lease, wait, note: "host\t1\t é ".into() })
    }

    /// Sends the requests in the largest batches that the engine would.
    pub async fn change_all(&self, requests: &[LineRequest]) -> Vec<Standing> {
        let mut standings = Vec::new();
        for batch in self.batches(requests, |request| &request.name) {
            let answers = self.store.change_lines(batch).await.unwrap();
            assert_eq!(answers.len(), batch.len());
            standings.extend(answers.into_iter().map(Result::unwrap));
        }
        standings
    }

    pub async fn change(&self, id: ClaimId, change: Change) -> Standing {
        self.change_all(&[LineRequest { name: self.name.clone(), id, change }]).await.remove(0)
    }

    /// Joins exclusively, if that is granted at once.
    pub async fn take(&self, id: ClaimId) -> Standing {
        self.change(id, self.joining(Share::EXCLUSIVE, false)).await
    }

    pub async fn queue(&self, id: ClaimId, share: Share) -> Standing {
        self.change(id, self.joining(share, true)).await
    }

    /// Says that others wait, which must change nothing if they do not.
    pub async fn leave(&self, id: ClaimId, last_token: i64) -> Standing {
        self.change(id, Change::Leave { last_token, join_in_doubt: false, contended: true }).await
    }

    pub async fn renew(&self, id: ClaimId, note: Option<&str>) -> Standing {
        let (name, lease, note) = (self.name.clone(), self.lease, note.map(Into::into));
        self.store.renew(&[Renewal { name, id, lease, note }]).await.unwrap().remove(0).unwrap()
    }

    pub async fn line(&self) -> Vec<Entry> {
        self.store.line(&self.name).await.unwrap()
    }

    /// Takes a free lock on each name.
    pub async fn take_each(&self, names: &[Name]) {
        let join = |name: &Name| LineRequest {
            name: name.clone(),
            id: self.new_id(),
            change: self.joining(Share::EXCLUSIVE, false),
        };
        let standings = self.change_all(&names.iter().map(join).collect::<Vec<_>>()).await;
        for (name, standing) in names.iter().zip(standings) {
            assert!(matches!(standing, Standing::Granted(..)), "{name:?}: {standing:?}");
        }
    }

    /// Waits for a grant as the engine does, but with no regular renewal to fall back on.
    pub async fn await_grant(&mut self, id: ClaimId, mut standing: Standing) -> Grant {
        let waiting = async {
            while let Standing::Waiting { recheck, .. } = standing {
                let recheck = recheck.filter(|&after| after < self.lease / 3);
                let next = self.store.hints.recv();
                match tokio::time::timeout(recheck.unwrap_or(Duration::MAX), next).await {
                    Ok(Some(Hint::Granted(serial, grant))) if serial == id.serial => return grant,
                    _ => standing = self.renew(id, None).await,
                }
            }
            granted(standing)
        };
        soon(waiting).await
    }

    pub async fn access_all(&self, requests: &[RecordRequest]) -> Vec<RecordAnswer> {
        let mut all = Vec::new();
        for batch in self.batches(requests, |request| &request.key) {
            let answers = self.store.access_records(batch).await.unwrap();
            assert_eq!(answers.len(), batch.len());
            all.extend(answers.into_iter().map(Result::unwrap));
        }
        all
    }

    pub async fn access(&self, request: RecordRequest) -> RecordAnswer {
        self.access_all(&[request]).await.remove(0)
    }

    /// Makes a write that must succeed, and returns the new version.
    pub async fn put(&self, request: RecordRequest) -> i64 {
        match self.access(request).await {
            RecordAnswer::Written(version) => version,
            other => panic!("not written: {other:?}"),
        }
    }

    pub async fn read(&self, key: &Name) -> Option<Stored> {
        match self.access(RecordRequest { key: key.clone(), write: None }).await {
            RecordAnswer::Current(stored) => stored,
            other => panic!("a read was answered with {other:?}"),
        }
    }

    fn batches<'a, T>(&self, items: &'a [T], name: fn(&T) -> &Name) -> Vec<&'a [T]> {
        let shard = |item: &T| self.store.shard(name(item));
        let by_shard = items.chunk_by(|one, next| shard(one) == shard(next));
        by_shard.flat_map(|run| run.chunks(self.store.profile().batch_size)).collect()
    }
}
