//! The requests that claims send, and what the store's answers and hints do to them.

use std::mem;
use std::time::Duration;

use super::claim::{Claim, Phase, RenewalState};
use super::{Claims, Effect};
use crate::contract::{
    Change, ClaimId, Entry, Hint, Join, LineRequest, Moment, Name, Renewal, Standing,
};
use crate::error::{Error, Loss, Result};
use crate::party::Party;

const RETRY_AFTER: Duration = Duration::from_millis(25);

/// How many of the tasks behind a claim can be seen to be in a deadlock.
const OWNERS_LISTED: usize = 16;

impl Claims {
    /// Takes up to `limit` requests from the outboxes of `names`.
    pub fn take_requests(&mut self, names: &[Name], limit: usize) -> (Vec<LineRequest>, Moment) {
        let mut requests = Vec::with_capacity(names.len());
        for name in names {
            let Some(line) = self.lines.get_mut(name) else { continue };
            while requests.len() < limit
                && let Some(serial) = line.outbox.pop_front()
            {
                let Some(claim) = self.claims.get_mut(&serial) else { continue };
                claim.posted = false;
                if let Some(change) = next_change(claim, self.now) {
                    let id = ClaimId { client: self.client, serial };
                    requests.push(LineRequest { name: name.clone(), id, change });
                }
            }
        }
        (requests, self.now)
    }

    /// Applies the answers to a batch that was `sent` for `names`.
    pub fn on_answers(
        &mut self,
        names: Vec<Name>,
        requests: &[LineRequest],
        answers: Vec<Result<Standing>>,
        sent: Moment,
    ) {
        if answers.first().is_some_and(Result::is_ok) {
            let took = self.now - sent;
            let known = if self.round_trip.is_zero() { took } else { self.round_trip };
            self.round_trip = (known * 7 + took) / 8;
        }
        for (request, answer) in requests.iter().zip(answers) {
            let serial = request.id.serial;
            match request.change {
                Change::Join(_) => self.on_joined(serial, answer, sent),
                Change::Leave { .. } => self.on_left(serial, answer),
                Change::Downgrade { .. } => {
                    // A store that refuses keeps the claim exclusive, which is safe.
                    self.on_downgraded(serial, !matches!(answer, Err(Error::Unreachable(_))))
                }
            }
        }
        for name in names {
            let Some(line) = self.lines.get_mut(&name) else { continue };
            if line.claims == 0 {
                self.lines.remove(&name);
            } else if line.outbox.is_empty() {
                line.sending = false;
                line.outbox.shrink_to_fit();
            } else {
                self.effects.push(Effect::Send(name));
            }
        }
    }

    fn on_joined(&mut self, serial: u64, answer: Result<Standing>, sent: Moment) {
        let Some(claim) = self.claims.get_mut(&serial) else { return };
        if answer.is_err() {
            claim.join_in_doubt |= matches!(answer, Err(Error::Unreachable(_)));
            claim.grant = None;
        }
        let error = match answer {
            Ok(Standing::Busy(holders)) => Error::Busy {
                name: claim.name.readable(),
                holders: self.parties(holders),
                deadlock: None,
            },
            Ok(Standing::Recovering(left)) => Error::Recovering { left },
            Ok(_) | Err(Error::Unreachable(_)) if claim.is_leaving() => return,
            Ok(standing) => {
                claim.phase = Phase::Waiting;
                return self.on_standing(serial, standing, sent, false);
            }
            Err(error @ Error::Unreachable(_)) => {
                claim.failures = claim.failures.saturating_add(1);
                if claim.terms.wait || claim.failures <= self.retries {
                    return self.retry(serial);
                }
                error
            }
            Err(error) => error,
        };
        self.turn_away(serial, error);
        if self.claims.get(&serial).is_some_and(|claim| !claim.join_in_doubt) {
            self.forget(serial);
        }
    }

    fn on_left(&mut self, serial: u64, answer: Result<Standing>) {
        let Some(claim) = self.claims.get_mut(&serial) else { return };
        let result = match answer {
            // After a failed attempt, or past the deadline, a missing claim proves no loss.
            Ok(Standing::Gone) if claim.failures == 0 && self.now < claim.safe_until() => {
                Err(Error::Lost { name: claim.name.readable(), cause: Loss::Removed })
            }
            Ok(_) => Ok(()),
            Err(error) => {
                claim.failures = claim.failures.saturating_add(1);
                if claim.failures > self.retries {
                    confirm_release(claim, Err(error), &mut self.effects);
                    let lapsed = self.now > claim.last_sent + claim.lease;
                    if lapsed && !self.shared_lease {
                        return self.forget(serial);
                    }
                }
                return self.retry(serial);
            }
        };
        confirm_release(claim, result, &mut self.effects);
        self.forget(serial);
    }

    fn on_downgraded(&mut self, serial: u64, done: bool) {
        match self.claims.get_mut(&serial) {
            Some(claim) if done => claim.downgrading = false,
            Some(claim) if !claim.is_leaving() => self.retry(serial),
            _ => {}
        }
    }

    fn retry(&mut self, serial: u64) {
        let due = self.now + RETRY_AFTER;
        self.edit(serial, |claim| claim.retry_at = due);
        self.set_alarm(serial);
    }

    /// Turns the claims that fell due into renewals.
    pub fn take_renewals(&mut self, serials: &[u64]) -> (Vec<Renewal>, Moment) {
        let renewal = |&serial: &u64| {
            let claim = self.claims.get_mut(&serial).filter(|claim| claim.is_renewed())?;
            claim.renewal = RenewalState::Sent { granted: claim.grant.is_some() };
            claim.renew_at = Moment::NEVER;
            claim.last_sent = self.now;
            Some(Renewal {
                name: claim.name.clone(),
                id: ClaimId { client: self.client, serial },
                lease: claim.terms.lease,
                note: mem::take(&mut claim.note_is_stale).then(|| claim.note(OWNERS_LISTED)),
            })
        };
        (serials.iter().filter_map(renewal).collect(), self.now)
    }

    /// Applies the answers to renewals. A failure proves nothing and buys no time.
    pub fn on_renewed(
        &mut self,
        renewals: &[Renewal],
        answers: Vec<Result<Standing>>,
        sent: Moment,
    ) {
        for (renewal, answer) in renewals.iter().zip(answers) {
            let serial = renewal.id.serial;
            let Some(claim) = self.claims.get_mut(&serial) else { continue };
            let was_granted = claim.renewal == RenewalState::Sent { granted: true };
            claim.renewal = RenewalState::Idle;
            match answer {
                Ok(standing) if claim.is_renewed() => {
                    self.on_standing(serial, standing, sent, was_granted)
                }
                Ok(_) => {}
                Err(error @ Error::Refused(_)) if claim.is_pending() => {
                    self.turn_away(serial, error)
                }
                Err(error) => {
                    tracing::debug!(lock = ?claim.name, %error, "renewal failed");
                    claim.note_is_stale |= renewal.note.is_some();
                    claim.renew_at = self.now + RETRY_AFTER;
                    self.set_alarm(serial);
                }
            }
        }
    }

    fn on_standing(&mut self, serial: u64, standing: Standing, sent: Moment, was_granted: bool) {
        let now = self.now;
        let Some(claim) = self.claims.get_mut(&serial) else { return };
        if let Some(loss) = claim.tenure().and_then(|tenure| tenure.loss()) {
            return self.end_hold(serial, loss);
        }
        match standing {
            // Another token means another claim, which a delayed join made under the same id.
            Standing::Granted(grant, term)
                if claim.grant.is_none_or(|known| known.token == grant.token) =>
            {
                claim.grant.get_or_insert(grant);
                claim.confirm(term, sent);
            }
            Standing::Waiting { term, recheck } if !was_granted => {
                claim.stood_in_line = true;
                claim.confirm(term, sent);
                if let (Some(recheck), None) = (recheck, claim.grant) {
                    claim.renew_at = claim.renew_at.min(now + recheck);
                }
            }
            Standing::Revoked if !claim.is_pending() => return self.end_hold(serial, Loss::Broken),
            _ => {
                self.end_hold(serial, Loss::Removed);
                return self.leave(serial, None);
            }
        }
        if let Some(tenure) = claim.tenure() {
            tenure.extend(claim.safe_until());
            // The deadline may have passed since the check above.
            if let Some(loss) = tenure.loss() {
                return self.end_hold(serial, loss);
            }
        }
        self.advance(serial);
    }

    /// Starts the hold of a claim that is granted, or first renews a lease that has run low.
    fn advance(&mut self, serial: u64) {
        let Some(claim) = self.claims.get_mut(&serial) else { return };
        if matches!(claim.phase, Phase::Waiting) && claim.grant.is_some() {
            if claim.is_fresh(self.now) {
                self.seat_next(serial);
            } else if claim.renewal == RenewalState::Idle {
                claim.renew_at = self.now;
            }
        }
        self.renew_if_due(serial);
        self.set_alarm(serial);
    }

    pub fn on_hint(&mut self, hint: Hint) {
        let (serial, grant) = match hint {
            Hint::Granted(serial, grant) => (serial, Some(grant)),
            Hint::Check(serial) => (serial, None),
            Hint::CheckAll => {
                return self
                    .serials()
                    .into_iter()
                    .for_each(|serial| self.on_hint(Hint::Check(serial)));
            }
        };
        let Some(claim) = self.claims.get_mut(&serial).filter(|claim| claim.joins_sent > 0) else {
            return;
        };
        match grant {
            // If joins were repeated, the hint could be about a copy that has since expired.
            Some(grant) if !claim.join_in_doubt => {
                claim.grant.get_or_insert(grant);
            }
            _ => claim.renew_at = self.now,
        }
        self.advance(serial);
    }

    /// Describes holders. This client knows its own better than their last notes do.
    pub fn parties(&self, entries: Vec<Entry>) -> Vec<Party> {
        let describe = |mut entry: Entry| {
            let own = ClaimId::parse(&entry.id).filter(|id| id.client == self.client);
            if let Some(claim) = own.and_then(|id| self.claims.get(&id.serial))
                && claim.is_renewed()
            {
                entry.note = claim.note(OWNERS_LISTED);
            }
            Party::from_entry(&entry)
        };
        entries.into_iter().map(describe).collect()
    }
}

fn next_change(claim: &mut Claim, now: Moment) -> Option<Change> {
    let last_token = claim.last_token();
    match claim.phase {
        Phase::Joining => {
            claim.joins_sent = claim.joins_sent.saturating_add(1);
            claim.last_sent = now;
            // The list of owners waits for a renewal, which most claims never need.
            claim.note_is_stale = claim.waiters.len() > 1;
            let super::Terms { share, lease, wait, .. } = claim.terms;
            Some(Change::Join(Join { share, lease, wait, note: claim.note(0) }))
        }
        Phase::Held(_) if claim.downgrading => Some(Change::Downgrade { last_token }),
        Phase::Leaving(_) => Some(Change::Leave {
            last_token,
            join_in_doubt: claim.join_in_doubt,
            contended: claim.stood_in_line,
        }),
        _ => None,
    }
}

fn confirm_release(claim: &mut Claim, result: Result<()>, effects: &mut Vec<Effect>) {
    if let Phase::Leaving(reply) = &mut claim.phase
        && let Some(reply) = reply.take()
    {
        effects.push(Effect::Released(reply, result));
    }
}
