//! Exclusive claims, which every store has.

use gatelatch::contract::*;
use gatelatch_testkit::{Site, Suite, eventually, ms};
use tokio::time::{Instant, sleep};

use super::peer::{Peer, awkward_names, granted};

pub fn register(suite: &mut Suite) {
    suite
        .case(a_taken_line_is_busy_and_names_its_holder)
        .case(repeated_requests_have_no_further_effect)
        .case(a_renewal_replaces_the_note_and_creates_nothing)
        .case(a_delayed_join_does_not_revive_a_claim)
        .case(tokens_rise_above_all_that_a_holder_may_have_used)
        .case(an_abandoned_claim_lasts_its_term_and_then_ends)
        .case(a_revoked_claim_keeps_others_out_until_it_leaves)
        .case(a_batch_is_answered_item_by_item)
        .case(names_are_compared_byte_by_byte);
}

async fn a_taken_line_is_busy_and_names_its_holder(site: Site) {
    let (one, other) = (Peer::at(&site).await, Peer::at(&site).await);
    let (holder, loser) = (one.new_id(), other.new_id());
    let grant = granted(one.take(holder).await);
    assert!(grant.token > 0);

    let Standing::Busy(holders) = other.take(loser).await else { panic!("not busy") };
    for entries in [holders, other.line().await] {
        let [entry] = &entries[..] else { panic!("{entries:?}") };
        assert_eq!((&entry.id, &*entry.note), (&holder.to_string(), "host\t1\t é "));
        assert_eq!((entry.granted, entry.revoked, entry.share), (true, false, Share::EXCLUSIVE));
        assert_eq!(entry.token, Some(grant.token));
    }
    assert!(matches!(other.leave(loser, 0).await, Standing::Gone));
    assert!(matches!(one.take(one.new_id()).await, Standing::Busy(_)), "a client is no owner");
    assert!(matches!(one.leave(holder, grant.token).await, Standing::Left));
    site.becomes_empty().await;
}

async fn repeated_requests_have_no_further_effect(site: Site) {
    let peer = Peer::at(&site).await;
    let (first, second) = (peer.new_id(), peer.new_id());
    let grant = granted(peer.take(first).await);
    assert_eq!(granted(peer.take(first).await).token, grant.token);
    assert_eq!(granted(peer.renew(first, None).await).token, grant.token);
    assert_eq!(peer.line().await.len(), 1);

    assert!(matches!(peer.leave(first, grant.token).await, Standing::Left));
    let next = granted(peer.take(second).await);
    assert!(matches!(peer.leave(first, grant.token).await, Standing::Gone));
    peer.store.revoke(&peer.name, &first.to_string(), true).await.unwrap();
    assert_eq!(granted(peer.renew(second, None).await).token, next.token);
}

async fn a_renewal_replaces_the_note_and_creates_nothing(site: Site) {
    let peer = Peer::at(&site).await;
    let id = peer.new_id();
    assert!(matches!(peer.renew(peer.new_id(), Some("ghost")).await, Standing::Gone));
    let grant = granted(peer.take(id).await);
    granted(peer.renew(id, Some("new\tnote")).await);
    granted(peer.renew(id, None).await);
    assert_eq!(peer.line().await[0].note, "new\tnote");

    peer.leave(id, grant.token).await;
    assert!(matches!(peer.renew(id, Some("ghost")).await, Standing::Gone));
    site.becomes_empty().await;
}

async fn a_delayed_join_does_not_revive_a_claim(site: Site) {
    let peer = Peer::at(&site).await;
    for a_copy_arrived_in_time in [false, true] {
        let id = peer.new_id();
        if a_copy_arrived_in_time {
            granted(peer.take(id).await);
        }
        peer.change(id, Change::Leave { last_token: 0, join_in_doubt: true, contended: false })
            .await;
        assert!(matches!(peer.take(id).await, Standing::Gone));
        assert!(peer.line().await.is_empty());

        let next = peer.new_id();
        peer.leave(next, granted(peer.take(next).await).token).await;
        assert!(matches!(peer.queue(id, Share::EXCLUSIVE).await, Standing::Gone));
    }
}

async fn tokens_rise_above_all_that_a_holder_may_have_used(site: Site) {
    let peers = [Peer::at(&site).await, Peer::at(&site).await];
    let mut used = 0;
    for (round, peer) in peers.iter().cycle().take(12).enumerate() {
        let id = peer.new_id();
        let grant = granted(peer.take(id).await);
        assert!(grant.token > used, "round {round}: {grant:?} after {used}");
        used = grant.token + i64::from(grant.spare);
        if round % 3 == 0 {
            peer.store.revoke(&peer.name, &id.to_string(), true).await.unwrap();
        } else {
            peer.leave(id, used).await;
        }
    }
}

async fn an_abandoned_claim_lasts_its_term_and_then_ends(site: Site) {
    let (mut one, other) = (Peer::at(&site).await, Peer::at(&site).await);
    one.lease = site.lease();
    let (id, start) = (one.new_id(), Instant::now());
    let Standing::Granted(grant, term) = one.take(id).await else { panic!("not granted") };
    assert_eq!(term.lease, site.lease());
    // A shared lease may be kept alive by the client's connection, which may also end it early.
    let ends_by_itself = !one.store.profile().shared_lease;
    sleep(term.left / 2).await;
    let seen = other.line().await.len();
    assert!(seen == 1 || start.elapsed() >= term.left);
    let one = ends_by_itself.then_some(one);

    let next = eventually("the lease ends", || async {
        match other.take(other.new_id()).await {
            Standing::Granted(next, _) => Some(next),
            _ => None,
        }
    });
    assert!(next.await.token > grant.token + i64::from(grant.spare));
    if let Some(one) = one {
        assert!(start.elapsed() + ms(1) >= term.left, "it ended after {:?}", start.elapsed());
        assert!(matches!(one.renew(id, None).await, Standing::Gone));
    }
}

async fn a_revoked_claim_keeps_others_out_until_it_leaves(site: Site) {
    let (one, other) = (Peer::at(&site).await, Peer::at(&site).await);
    let id = one.new_id();
    let grant = granted(one.take(id).await);
    other.store.revoke(&one.name, "no such claim", true).await.unwrap();
    other.store.revoke(&Name::stored("no such line"), &id.to_string(), false).await.unwrap();
    granted(one.renew(id, None).await);

    other.store.revoke(&one.name, &id.to_string(), false).await.unwrap();
    assert!(matches!(one.renew(id, Some("a new note")).await, Standing::Revoked));
    assert!(other.line().await[0].revoked);
    assert!(matches!(other.take(other.new_id()).await, Standing::Busy(_)));
    assert!(matches!(one.leave(id, grant.token).await, Standing::Left));
    site.becomes_empty().await;
}

async fn a_batch_is_answered_item_by_item(site: Site) {
    let peer = Peer::at(&site).await;
    let request = |name: &str, id, change| LineRequest { name: Name::stored(name), id, change };
    let take = || peer.joining(Share::EXCLUSIVE, false);
    let leave = |last_token| Change::Leave { last_token, join_in_doubt: false, contended: false };
    let holder = peer.new_id();
    let token = granted(peer.take(holder).await).token;

    let answers = peer
        .change_all(&[
            request("b", peer.new_id(), leave(0)),
            request("a", holder, leave(token)),
            request("a", peer.new_id(), take()),
            request("b", peer.new_id(), take()),
            request("a", peer.new_id(), take()),
        ])
        .await;
    use Standing::{Busy, Gone, Granted, Left};
    let [Gone, Left, Granted(next, _), Granted(..), Busy(_)] = &answers[..] else {
        panic!("{answers:?}");
    };
    assert!(next.token > token);
}

async fn names_are_compared_byte_by_byte(site: Site) {
    let (peer, mut names) = (Peer::at(&site).await, awkward_names());
    peer.take_each(&names).await;
    names.sort();
    assert_eq!(peer.store.all_lines("").await.into_keys().collect::<Vec<_>>(), names);
}
