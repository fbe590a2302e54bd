//! The rules of a line, for stores that can apply a request to it in this process.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::contract::{
    Change, ClaimId, Entry, Grant, Hint, Join, Moment, Renewal, Share, Standing, TOMBSTONE_LIFE,
    Term,
};

/// How far, in tokens, a grant's range may reach past the clock that floors it.
pub const TOKEN_RANGE: i64 = 1024;

/// The claims of one name. Granted claims come first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Line {
    claims: VecDeque<Claim>,
    /// Claims that left while their join was in doubt, and when each may be forgotten.
    tombstones: Vec<(ClaimId, Moment)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Claim {
    id: ClaimId,
    share: Share,
    note: String,
    since: Moment,
    deadline: Moment,
    grant: Option<Grant>,
    revoked: bool,
}

/// One atomic step at a store: what a change to a line needs, and what it leaves to do.
#[derive(Debug)]
pub struct Step {
    /// The store's lease clock.
    pub now: Moment,
    /// The store's wall clock in microseconds, which keeps tokens rising if `last_token` is lost.
    pub token_floor: i64,
    /// The highest token given out so far. The store saves it with the line.
    pub last_token: i64,
    /// Hints to deliver once the step is durable, each to the client of its claim.
    pub hints: Vec<(ClaimId, Hint)>,
}

impl Step {
    /// A step at `now` on the lease clock and `wall` since the Unix epoch.
    pub fn new(now: Moment, wall: Duration, last_token: i64) -> Self {
        let token_floor = i64::try_from(wall.as_micros()).unwrap_or(0);
        Self { now, token_floor, last_token, hints: Vec::new() }
    }

    /// A number above all that were given out before, for a token or a record version.
    pub fn next_token(&mut self) -> i64 {
        self.last_token = self.last_token.saturating_add(1).max(self.token_floor);
        self.last_token
    }

    fn grant(&mut self) -> Grant {
        let token = self.next_token();
        let spare = u32::try_from(self.token_floor - token + TOKEN_RANGE).unwrap_or(0);
        Grant { token, spare }
    }

    fn skip_past(&mut self, token: i64) {
        self.last_token = self.last_token.max(token);
    }

    /// For a holder that ends without saying which of its tokens it used.
    fn skip_range(&mut self, claim: &Claim) {
        if let Some(grant) = claim.grant {
            self.skip_past(grant.token.saturating_add(grant.spare.into()));
        }
    }
}

impl Line {
    /// Applies a client's change to its claim.
    pub fn change(&mut self, id: ClaimId, change: &Change, step: &mut Step) -> Standing {
        self.expire(step);
        match *change {
            Change::Join(ref join) => self.join(id, join, step),
            Change::Leave { last_token, join_in_doubt, .. } => {
                if join_in_doubt && !self.has_left(id) {
                    self.tombstones.push((id, step.now + TOMBSTONE_LIFE));
                }
                step.skip_past(last_token);
                let left = self.position(id).and_then(|index| self.claims.remove(index));
                self.admit(step, None);
                if left.is_some() { Standing::Left } else { Standing::Gone }
            }
            Change::Downgrade { last_token } => {
                let Some(index) = self.position(id) else { return Standing::Gone };
                step.skip_past(last_token);
                self.claims[index].share = Share::SHARED;
                self.admit(step, None);
                self.standing(index, self.claims[index].deadline - step.now, step)
            }
        }
    }

    /// Restarts a claim's lease.
    pub fn renew(&mut self, renewal: &Renewal, step: &mut Step) -> Standing {
        self.expire(step);
        let Some(index) = self.position(renewal.id) else { return Standing::Gone };
        if let Some(note) = &renewal.note {
            self.claims[index].note.clone_from(note);
        }
        self.extend(index, renewal.lease, step)
    }

    /// Tells a holder to stop, or removes it if `at_once`.
    pub fn revoke(&mut self, id: &str, at_once: bool, step: &mut Step) {
        self.expire(step);
        let Some(index) = ClaimId::parse(id).and_then(|id| self.position(id)) else { return };
        let claim = &mut self.claims[index];
        claim.revoked = true;
        step.hints.push((claim.id, Hint::Check(claim.id.serial)));
        if at_once {
            step.skip_range(claim);
            self.claims.remove(index);
            self.admit(step, None);
        }
    }

    /// The claims that are alive at `now`.
    pub fn entries(&self, now: Moment) -> Vec<Entry> {
        let alive = self.claims.iter().filter(|claim| claim.deadline > now);
        alive.map(|claim| claim.entry(now)).collect()
    }

    /// The grant of a claim that is in line and not revoked: `Some(None)` while it waits.
    pub fn grant_of(&self, id: ClaimId) -> Option<Option<Grant>> {
        self.claims.iter().find(|claim| claim.id == id && !claim.revoked).map(|claim| claim.grant)
    }

    /// When the line may be dropped, unless it changes first; `None` if it is empty now.
    pub fn ends(&self) -> Option<Moment> {
        let deadlines = self.claims.iter().map(|claim| claim.deadline);
        deadlines.chain(self.tombstones.iter().map(|&(_, until)| until)).max()
    }

    fn join(&mut self, id: ClaimId, join: &Join, step: &mut Step) -> Standing {
        if self.has_left(id) {
            return Standing::Gone;
        }
        if let Some(index) = self.position(id) {
            return self.extend(index, join.lease, step);
        }
        let index = self.claims.len();
        self.claims.push_back(Claim {
            id,
            share: join.share,
            note: join.note.clone(),
            since: step.now,
            deadline: step.now + join.lease,
            grant: None,
            revoked: false,
        });
        self.admit(step, Some(id));
        if !join.wait && self.claims[index].grant.is_none() {
            self.claims.pop_back();
            let holder = self.claims.front().map(|claim| claim.entry(step.now));
            return Standing::Busy(holder.into_iter().collect());
        }
        self.standing(index, join.lease, step)
    }

    fn extend(&mut self, index: usize, lease: Duration, step: &Step) -> Standing {
        let claim = &mut self.claims[index];
        if !claim.revoked {
            claim.deadline = claim.deadline.max(step.now + lease);
        }
        self.standing(index, lease, step)
    }

    fn standing(&self, index: usize, lease: Duration, step: &Step) -> Standing {
        let (claim, term) = (&self.claims[index], Term::whole(lease));
        match claim.grant {
            _ if claim.revoked => Standing::Revoked,
            Some(grant) => Standing::Granted(grant, term),
            None => {
                let first_end = self.claims.range(..index).map(|ahead| ahead.deadline).min();
                Standing::Waiting { term, recheck: first_end.map(|end| end - step.now) }
            }
        }
    }

    fn expire(&mut self, step: &mut Step) {
        let (now, before) = (step.now, self.claims.len());
        self.tombstones.retain(|&(_, until)| until > now);
        self.claims.retain(|claim| {
            if claim.deadline <= now {
                step.skip_range(claim);
            }
            claim.deadline > now
        });
        if self.claims.len() < before {
            self.admit(step, None);
        }
    }

    /// Grants every claim that fits. `asker` needs no hint, since it gets an answer.
    fn admit(&mut self, step: &mut Step, asker: Option<ClaimId>) {
        let admitted = admitted(self.claims.iter().map(|claim| claim.share));
        for claim in self.claims.range_mut(..admitted).filter(|claim| claim.grant.is_none()) {
            let grant = step.grant();
            claim.grant = Some(grant);
            claim.since = step.now;
            if asker != Some(claim.id) {
                step.hints.push((claim.id, Hint::Granted(claim.id.serial, grant)));
            }
        }
    }

    fn position(&self, id: ClaimId) -> Option<usize> {
        self.claims.iter().position(|claim| claim.id == id)
    }

    fn has_left(&self, id: ClaimId) -> bool {
        self.tombstones.iter().any(|&(left, _)| left == id)
    }
}

impl Claim {
    fn entry(&self, now: Moment) -> Entry {
        Entry {
            id: self.id.to_string(),
            note: self.note.clone(),
            share: self.share,
            granted: self.grant.is_some(),
            token: self.grant.map(|grant| grant.token),
            revoked: self.revoked,
            age: Some(now - self.since),
            lease_left: Some(self.deadline - now),
        }
    }
}

/// How many claims at the front of a line are granted, given the shares of all in order.
pub fn admitted(shares: impl IntoIterator<Item = Share>) -> usize {
    let (mut weight, mut capacity) = (0, u32::MAX);
    let fits = |share: &Share| {
        weight += u64::from(share.weight);
        capacity = capacity.min(share.capacity);
        weight <= u64::from(capacity)
    };
    shares.into_iter().take_while(fits).count()
}
