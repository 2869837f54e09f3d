//! Ties as stored state. `histories` replays, compacts and captures them at random.

use super::{SHARED, millis, request};
use crate::clock::Time;
use crate::table::{Claim, Holding, LeaseError, Request, SessionLease, Table, Token, search_steps};
use crate::version::Version;

fn tied(name: &[u8], owner: &[u8], claim: Claim) -> Request {
    let session = SessionLease {
        name: b"s"[..].into(),
        token: Token(1),
    };
    Request {
        session: Some(session),
        ..request(name, owner, claim, 86_400_000)
    }
}

fn with_session(version: Version) -> Table {
    let mut table = Table::default();
    table.raise_version(version);
    table.at(millis(0)).take(b"s", b"p", Claim::EXCLUSIVE, 50);
    table.clear_batch();
    table
}

#[test]
fn a_group_with_an_older_member_stores_no_tie() {
    let mut table = with_session(Version::FIRST);
    let refusal = (table.at(millis(0))).acquire(tied(b"k", b"a", SHARED), None, true);
    assert_eq!(refusal, Err(LeaseError::SessionsTooNew));
    assert!(table.batch().is_empty());
}

#[test]
fn a_tied_lease_reaches_as_far_as_its_session() {
    for claim in [Claim::EXCLUSIVE, SHARED] {
        let mut table = with_session(Version::LATEST);
        let mut keys = table.at(millis(0));
        keys.acquire(tied(b"k", b"a", claim), None, true).unwrap();
        keys.renew(&[b"k"], Holding::of(b"a"), 99_000_000)
            .unwrap()
            .unwrap();
        assert!(keys.release(b"k", Holding::of(b"a")));
        keys.acquire(tied(b"k", b"b", claim), None, true).unwrap();
        assert_eq!(table.batch().reach(), Time(50));
    }
}

#[test]
fn a_lease_that_loses_its_tie_reaches_as_far_as_its_own_deadline() {
    let mut table = with_session(Version::LATEST);
    let mut keys = table.at(millis(0));
    (keys.acquire(tied(b"k", b"a", Claim::EXCLUSIVE), None, true)).unwrap();
    keys.rename(b"k", b"moved");
    assert_eq!(table.batch().reach(), Time(86_400_000));
}

#[test]
fn a_capture_keeps_the_tie_of_a_large_lease_that_is_deleted_meanwhile() {
    let (name, owner) = ([b'k'; 4096], [b'a'; 4096]);
    let mut table = with_session(Version::LATEST);
    let request = tied(&name, &owner, Claim::EXCLUSIVE);
    table.at(millis(0)).acquire(request, None, true).unwrap();
    table.begin_capture();
    table.at(millis(0)).delete(&name);
    let (mut copy, mut effects) = (Table::default(), Vec::new());
    assert!(table.continue_capture(usize::MAX, &mut effects));
    copy.replay(&effects).unwrap();
    assert_eq!(copy.at(millis(49)).deadline(&name), Some(Time(50)));
    assert_eq!(copy.at(millis(50)).deadline(&name), None);
}

#[test]
fn a_keys_ties_are_gone_through_once_however_often_it_is_looked_up() {
    let mut table = with_session(Version::LATEST);
    let mut keys = table.at(millis(0));
    for owner in 0..100u8 {
        (keys.acquire(tied(b"hot", &[owner], SHARED), None, true)).unwrap();
    }
    for dead in 0..20u8 {
        let token = keys.take(&[dead], b"p", Claim::EXCLUSIVE, 50);
        let mut request = tied(&[dead, 0], b"a", SHARED);
        let name = [dead][..].into();
        request.session = Some(SessionLease { name, token });
        keys.acquire(request, None, true).unwrap();
        keys.delete(&[dead]);
    }
    let before = search_steps();
    assert!((0..100).all(|_| keys.get(b"hot").is_some()));
    assert!(search_steps() - before <= 100);
    keys.delete(b"s");
    assert!(keys.get(b"hot").is_none());
}
