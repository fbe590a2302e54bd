//! How lines and records are laid out in rows.

use bytes::Bytes;

use crate::contract::{Moment, Name, Stored, newer_format};
use crate::error::{Error, Result};
use crate::stores::line::Line;

/// The version of the tables, and of the lines in them.
pub const FORMAT: u8 = 1;

/// The `ends` of a row that is kept for good.
pub const NEVER: i64 = i64::MAX;

/// The two tables, which have the same columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    Lines,
    Records,
}

impl Table {
    pub const ALL: [Self; 2] = [Self::Lines, Self::Records];

    /// Its name in SQL.
    pub fn name(self) -> &'static str {
        match self {
            Self::Lines => "gatelatch_lines",
            Self::Records => "gatelatch_records",
        }
    }

    /// The most rows in a page of a listing. Records can be large.
    pub fn page_rows(self) -> usize {
        match self {
            Self::Lines => 512,
            Self::Records => 64,
        }
    }
}

/// A prefix, a zero byte and a name. As bytes, it is safe from collations and encodings.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(pub Bytes);

impl Key {
    pub fn name(&self) -> Name {
        let name = self.0.splitn(2, |&byte| byte == 0).last().unwrap_or_default();
        Name::stored(&String::from_utf8_lossy(name))
    }
}

/// Makes the keys under one prefix.
pub struct Keys(Vec<u8>);

impl Keys {
    pub fn new(prefix: &str) -> Self {
        Self([prefix.as_bytes(), &[0]].concat())
    }

    pub fn of(&self, name: &str) -> Key {
        Key([&self.0, name.as_bytes()].concat().into())
    }

    /// The keys of the names that start with `prefix` and sort after `after`.
    pub fn starting(&self, prefix: &str, after: Option<&str>) -> KeyRange {
        let first = self.of(prefix);
        // UTF-8 has no byte 0xff.
        let below = [&first.0[..], &[0xff]].concat();
        let from = after.map_or(first.0.into(), |name| KeyRange::only(&self.of(name)).below);
        KeyRange { from, below }
    }
}

/// The keys from `from` up to, and without, `below`.
#[derive(Clone, Debug)]
pub struct KeyRange {
    pub from: Vec<u8>,
    pub below: Vec<u8>,
}

impl KeyRange {
    pub fn only(key: &Key) -> Self {
        Self { from: key.0.to_vec(), below: [&key.0[..], &[0]].concat() }
    }
}

/// A line or a record.
#[derive(Clone, Debug)]
pub struct Row {
    pub key: Key,
    /// Rises with each write.
    pub version: i64,
    pub data: Bytes,
}

impl Row {
    pub fn line(&self) -> Result<Line> {
        let what = || format!("the row of the lock {:?}", self.key.name());
        let line = match self.data.split_first() {
            Some((&FORMAT, body)) => postcard::from_bytes(body).ok(),
            Some((&found, _)) if found > FORMAT => {
                return Err(newer_format(what(), found, FORMAT.into()));
            }
            _ => None,
        };
        line.ok_or_else(|| Error::Refused(format!("{} is damaged: delete it", what())))
    }

    pub fn stored(&self) -> Stored {
        Stored { version: self.version, data: self.data.clone() }
    }
}

/// The bytes that [`Row::line`] reads.
pub fn encode(line: &Line) -> Result<Bytes> {
    let mut bytes = Vec::with_capacity(192);
    bytes.push(FORMAT);
    postcard::to_extend(line, bytes)
        .map(Bytes::from)
        .map_err(|cause| Error::Refused(format!("a line cannot be encoded: {cause}")))
}

/// A moment as the tables have it: in microseconds, rounded up.
pub fn micros(moment: Moment) -> i64 {
    match moment {
        Moment::NEVER => NEVER,
        Moment(nanos) => i64::try_from(nanos.div_ceil(1000)).unwrap_or(NEVER),
    }
}

/// The reverse of [`micros`].
pub fn moment(micros: i64) -> Moment {
    Moment(u64::try_from(micros).unwrap_or(0).saturating_mul(1000))
}

/// Refuses tables that this build cannot read.
pub fn check_format(what: impl std::fmt::Display, found: i64) -> Result<()> {
    match found {
        _ if found == i64::from(FORMAT) => Ok(()),
        ..=0 => Err(Error::Refused(format!("{what} is damaged: it has no format version"))),
        _ => Err(newer_format(what, found, FORMAT.into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_and_a_name_do_not_run_together() {
        assert_ne!(Keys::new("a").of("bc"), Keys::new("ab").of("c"));
        let KeyRange { from, below } = Keys::new("a").starting("", None);
        assert!(
            (from.clone()..below.clone()).contains(&Vec::from(Keys::new("a").of("\u{10ffff}").0))
        );
        assert!(!(from..below).contains(&Vec::from(Keys::new("ab").of("c").0)));
    }

    #[test]
    fn damaged_and_newer_lines_are_refused() {
        let refusal = |data: &'static [u8]| {
            let row = Row { key: Keys::new("p").of("job"), version: 1, data: data.into() };
            row.line().unwrap_err().to_string()
        };
        assert!(refusal(b"").contains("\"job\" is damaged"));
        assert!(refusal(b"\x01\xff").contains("\"job\" is damaged"));
        assert!(refusal(b"\x02").contains("format version 2"));
    }

    #[test]
    fn fuzzed_lines_are_refused_or_can_be_changed() {
        use std::time::Duration;

        use crate::contract::{Change, ClaimId, ClientId, Join, Share};
        use crate::stores::line::Step;

        let lease = Duration::from_secs(1);
        let id = |serial| ClaimId { client: ClientId(7), serial };
        let join = |share| Change::Join(Join { share, lease, wait: true, note: "note".into() });
        let changes = [
            (1, join(Share::EXCLUSIVE)),
            (2, join(Share::SHARED)),
            (3, Change::Leave { last_token: 0, join_in_doubt: true, contended: false }),
            (1, Change::Downgrade { last_token: 5 }),
            (1, Change::Leave { last_token: 5, join_in_doubt: false, contended: false }),
        ];
        let apply = |mut line: Line, count| {
            let mut step = Step::new(Moment(1000), lease, 0);
            for (serial, change) in &changes[..count] {
                line.change(id(*serial), change, &mut step);
            }
            line.entries(step.now);
            encode(&line).unwrap()
        };
        crate::fuzz::bytes(&[apply(Line::default(), 3)], |data| {
            let row = Row { key: Keys::new("p").of("job"), version: 1, data: data.to_vec().into() };
            row.line().map(|line| apply(line, changes.len())).ok();
        });
    }
}
