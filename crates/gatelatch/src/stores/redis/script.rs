//! The Lua scripts, the arguments that each takes and the answers that it gives.

use std::fmt::Write as _;
use std::sync::LazyLock;
use std::time::Duration;

use redis::{Cmd, Value};

use super::keys::Keys;
use crate::contract::*;
use crate::error::{Error, Result};

/// A script with the hash that the server knows it by.
pub(super) struct Script {
    pub source: &'static str,
    pub hash: String,
}

macro_rules! script {
    ($($part:literal),+) => {
        LazyLock::new(|| {
            let source = concat!($(include_str!(concat!("lua/", $part, ".lua"))),+);
            Script { source, hash: redis::Script::new(source).get_hash().into() }
        })
    };
}

static CHANGE: LazyLock<Script> = script!("step", "relay", "wait", "short", "line", "change");
static RENEW: LazyLock<Script> = script!("step", "line", "renew");
static REVOKE: LazyLock<Script> = script!("step", "line", "revoke");
static INSPECT: LazyLock<Script> = script!("step", "line", "inspect");
pub(super) static VOTE: LazyLock<Script> = script!("step", "quorum/key", "quorum/vote");
pub(super) static VOTE_WITH_JAVA: LazyLock<Script> = script!(
    "step",
    "quorum/key",
    "../redisson/lua/rlock",
    "../redisson/lua/redlock",
    "quorum/vote"
);
static RECORDS: LazyLock<Script> = script!("step", "records");

/// One run of a script.
pub(super) struct Call {
    pub script: &'static Script,
    pub command: Cmd,
    /// Whether it is likely to grant a lock to another client.
    pub hands_over: bool,
    text: String,
}

impl Call {
    /// Starts a call with the keys of `names` and the arguments that all scripts take.
    fn new<'a>(
        script: &'static Script,
        keys: &Keys,
        space: &str,
        names: impl ExactSizeIterator<Item = &'a Name>,
        grace: Duration,
    ) -> Self {
        let mut command = Cmd::with_capacity(10 + names.len() * 4, 192 + names.len() * 160);
        command.arg("EVALSHA").arg(&script.hash).arg(names.len() + 1).arg(&keys.meta);
        let mut call =
            Self { script, command, hands_over: false, text: String::with_capacity(128) };
        for name in names {
            call.text.clear();
            call.text.extend([space, name]);
            call.command.arg(&call.text);
        }
        call.command.arg(&keys.channels).arg(millis(grace));
        call
    }

    /// Starts a call to which the caller adds this many keys, and then the arguments.
    pub fn bare(script: &'static Script, keys: usize) -> Self {
        let command = redis::cmd("EVALSHA").arg(&script.hash).arg(keys).take();
        Self { script, command, hands_over: false, text: String::new() }
    }

    /// The number of keys, the keys and the arguments.
    pub fn arguments(&self) -> impl Iterator<Item = &[u8]> {
        self.command.args_iter().skip(2).filter_map(|argument| match argument {
            redis::Arg::Simple(bytes) => Some(bytes),
            _ => None,
        })
    }

    /// The same call for a server that does not know the script.
    pub fn with_source(&self) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg(self.script.source);
        for argument in self.arguments() {
            command.arg(argument);
        }
        command
    }

    fn push(&mut self, argument: std::fmt::Arguments<'_>) {
        self.text.clear();
        self.text.write_fmt(argument).ok();
        self.command.arg(&self.text);
    }
}

/// Rounded up, so that the server never ends something before the client expects it to.
pub(super) fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX).min(1 << 50)
}

/// The order in which the script takes a batch. Leaving earlier can only help a join.
fn script_order(requests: &[LineRequest]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..requests.len()).collect();
    order.sort_by_key(|&index| match requests[index].change {
        Change::Leave { .. } => 0,
        Change::Downgrade { .. } => 1,
        Change::Join(_) => 2,
    });
    order
}

pub(super) fn change(keys: &Keys, requests: &[LineRequest], grace: Duration) -> Call {
    let order = script_order(requests);
    let ordered = || order.iter().map(|&index| &requests[index]);
    let mut call = Call::new(&CHANGE, keys, &keys.lines, ordered().map(|r| &r.name), grace);
    let (mut leaves, mut downgrades, mut highest) = (0, 0, 0);
    for request in requests {
        let (count, last_token) = match request.change {
            Change::Leave { last_token, .. } => (&mut leaves, last_token),
            Change::Downgrade { last_token } => (&mut downgrades, last_token),
            Change::Join(_) => continue,
        };
        *count += 1;
        highest = highest.max(last_token);
    }
    call.command.arg(leaves).arg(downgrades).arg(highest);
    for LineRequest { id, change, .. } in ordered() {
        match change {
            Change::Leave { join_in_doubt: false, .. } => call.push(format_args!("gl1 {id} ")),
            Change::Leave { join_in_doubt: true, .. } => call.push(format_args!("gl1 {id} ?")),
            Change::Downgrade { .. } => call.push(format_args!("{id}")),
            Change::Join(Join { share: Share { weight, capacity }, lease, wait, note }) => {
                call.push(format_args!("gl1 {id} {note}"));
                call.push(format_args!(
                    "{} {weight} {capacity} {}",
                    millis(*lease),
                    u8::from(*wait)
                ));
            }
        }
    }
    if let [
        LineRequest {
            id, change: Change::Leave { join_in_doubt: false, contended: true, .. }, ..
        },
    ] = requests
    {
        call.push(format_args!("{id}"));
        call.hands_over = true;
    }
    call
}

pub(super) fn change_answers(
    keys: &Keys,
    requests: &[LineRequest],
    reply: Value,
) -> Answers<Standing> {
    // The answers of `relay.lua` and `wait.lua`.
    match (requests, &reply) {
        ([LineRequest { change: Change::Leave { .. }, .. }], Value::Int(0)) => {
            return Ok(vec![Ok(Standing::Left)]);
        }
        ([LineRequest { change: Change::Join(join), .. }], Value::Int(_)) => {
            let (term, recheck) = (Term::whole(join.lease), Some(duration(&reply)?));
            return Ok(vec![Ok(Standing::Waiting { term, recheck })]);
        }
        _ => {}
    }
    let items = list(reply, requests.len() + 1)?;
    let range_top = number(&items[0])?;
    let mut answers = vec![Ok(Standing::Gone); requests.len()];
    for (index, item) in script_order(requests).into_iter().zip(&items[1..]) {
        let request = &requests[index];
        let lease = match &request.change {
            Change::Join(join) => join.lease,
            _ => Duration::ZERO,
        };
        answers[index] = match *item {
            Value::Int(0) => Ok(Standing::Left),
            Value::Int(token) => {
                let spare = u32::try_from(range_top.saturating_sub(token)).unwrap_or(0);
                Ok(Standing::Granted(Grant { token, spare }, Term::whole(lease)))
            }
            _ => standing(keys, &request.name, item, lease),
        };
    }
    Ok(answers)
}

pub(super) fn renew(keys: &Keys, renewals: &[Renewal], grace: Duration) -> Call {
    let mut call = Call::new(&RENEW, keys, &keys.lines, renewals.iter().map(|r| &r.name), grace);
    for renewal in renewals {
        call.push(format_args!("{}", renewal.id));
        call.command.arg(millis(renewal.lease)).arg(renewal.note.as_deref().unwrap_or_default());
    }
    call
}

pub(super) fn renew_answers(keys: &Keys, renewals: &[Renewal], reply: Value) -> Answers<Standing> {
    let items = list(reply, renewals.len())?;
    let answer = |(renewal, item): (&Renewal, &Value)| match item {
        Value::BulkString(text) => {
            let grant = str::from_utf8(text).ok().and_then(parse_grant).ok_or_else(malformed)?;
            Ok(Standing::Granted(grant, Term::whole(renewal.lease)))
        }
        _ => standing(keys, &renewal.name, item, renewal.lease),
    };
    Ok(renewals.iter().zip(&items).map(answer).collect())
}

/// Reads `<token> <spare>`.
pub(super) fn parse_grant(text: &str) -> Option<Grant> {
    let (token, spare) = text.split_once(' ')?;
    Some(Grant { token: token.parse().ok()?, spare: spare.parse().ok()? })
}

pub(super) fn revoke(keys: &Keys, name: &Name, id: &str, at_once: bool, grace: Duration) -> Call {
    let mut call = Call::new(&REVOKE, keys, &keys.lines, [name].into_iter(), grace);
    call.command.arg(id).arg(u8::from(at_once));
    call
}

pub(super) fn inspect(keys: &Keys, names: &[Name]) -> Call {
    Call::new(&INSPECT, keys, &keys.lines, names.iter(), Duration::ZERO)
}

pub(super) fn inspect_answers(keys: &Keys, names: &[Name], reply: Value) -> Answers<Vec<Entry>> {
    let line = |(name, item): (&Name, &Value)| match item {
        Value::Array(entries) => entries.iter().map(entry).collect(),
        _ => Err(foreign(&keys.lines, name, "lock")),
    };
    Ok(names.iter().zip(&list(reply, names.len())?).map(line).collect())
}

/// With `confirm`, even reads write something, since `WAIT` covers only a connection's own writes.
pub(super) fn records(keys: &Keys, requests: &[RecordRequest], confirm: bool) -> Call {
    let names = requests.iter().map(|request| &request.key);
    let mut call = Call::new(&RECORDS, keys, &keys.records, names, Duration::ZERO);
    let or_empty = |number: Option<String>| number.unwrap_or_default();
    for request in requests {
        match &request.write {
            None => call.command.arg("read").arg("").arg(""),
            Some(Write { expect, data, keep_for }) => call
                .command
                .arg(or_empty(expect.map(|version| version.to_string())))
                .arg(&data[..])
                .arg(or_empty(keep_for.map(|keep| millis(keep).max(1).to_string()))),
        };
    }
    call.command.arg(u8::from(confirm));
    call
}

pub(super) fn record_answers(
    keys: &Keys,
    requests: &[RecordRequest],
    reply: Value,
) -> Answers<RecordAnswer> {
    let answer = |(request, item): (&RecordRequest, Value)| match item {
        Value::Int(version) => Ok(RecordAnswer::Written(version)),
        Value::Array(mut found) => Ok(RecordAnswer::Current(match (found.pop(), found.pop()) {
            (Some(Value::BulkString(data)), Some(Value::Int(version))) => {
                Some(Stored { version, data: data.into() })
            }
            (None, _) => None,
            _ => return Err(malformed()),
        })),
        _ => Err(foreign(&keys.records, &request.key, "record")),
    };
    Ok(requests.iter().zip(list(reply, requests.len())?).map(answer).collect())
}

/// Reads an answer whose first element is a code from `step.lua`.
pub(super) fn standing(
    keys: &Keys,
    name: &Name,
    item: &Value,
    lease: Duration,
) -> Result<Standing> {
    let Value::Array(fields) = item else { return Err(malformed()) };
    let term = Term::whole(lease);
    Ok(match &fields[..] {
        [Value::Int(1), token, spare] => {
            Standing::Granted(Grant { token: number(token)?, spare: small(spare)? }, term)
        }
        [Value::Int(2), recheck] => Standing::Waiting { term, recheck: Some(duration(recheck)?) },
        [Value::Int(3)] => Standing::Revoked,
        [Value::Int(4), holders @ ..] => {
            Standing::Busy(holders.iter().map(entry).collect::<Result<_>>()?)
        }
        [Value::Int(5), left] => Standing::Recovering(duration(left)?),
        [Value::Int(6)] => Standing::Gone,
        [Value::Int(7)] => return Err(foreign(&keys.lines, name, "lock")),
        _ => return Err(malformed()),
    })
}

pub(super) fn entry(item: &Value) -> Result<Entry> {
    let Value::Array(fields) = item else { return Err(malformed()) };
    let [id, note, weight, capacity, token, revoked, age, left] = &fields[..] else {
        return Err(malformed());
    };
    let token = Some(number(token)?).filter(|&token| token > 0);
    Ok(Entry {
        id: text(id)?,
        note: text(note)?,
        share: Share { weight: small(weight)?, capacity: small(capacity)? },
        granted: token.is_some(),
        token,
        revoked: number(revoked)? == 1,
        age: Some(duration(age)?),
        lease_left: Some(duration(left)?),
    })
}

fn list(reply: Value, length: usize) -> Result<Vec<Value>> {
    match reply {
        Value::Array(items) if items.len() == length => Ok(items),
        _ => Err(malformed()),
    }
}

fn number(value: &Value) -> Result<i64> {
    if let Value::Int(number) = value { Ok(*number) } else { Err(malformed()) }
}

fn small(value: &Value) -> Result<u32> {
    number(value)?.try_into().map_err(|_| malformed())
}

pub(super) fn duration(millis: &Value) -> Result<Duration> {
    Ok(Duration::from_millis(number(millis)?.try_into().unwrap_or(0)))
}

fn text(value: &Value) -> Result<String> {
    let Value::BulkString(bytes) = value else { return Err(malformed()) };
    Ok(String::from_utf8_lossy(bytes).into())
}

pub(super) fn malformed() -> Error {
    Error::Unreachable("Redis sent a reply that makes no sense".into())
}

pub(super) fn foreign(space: &str, name: &Name, kind: &str) -> Error {
    let key = format!("{space}{}", &**name);
    Error::Refused(format!(
        "the Redis key {key:?} has the wrong type: it is not a gatelatch {kind}"
    ))
}
