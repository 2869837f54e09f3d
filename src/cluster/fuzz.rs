//! The fuzz targets for peer messages, which are here because their types are this folder's own.

use openraft::raft::AppendEntriesRequest;
use serde::Serialize;

use super::gateway::lanes::Joiner;
use super::peer::messages::{Hello, Request, Response, Welcome, decode_extended};
use super::peer::proof;
use crate::commit::raft::format::encode;
use crate::commit::raft::types::Applied;
use crate::engine::{Downstream, Upstream};
use crate::secret::MOST_SECRETS;

/// The contents of one frame, read as each kind of message.
pub fn peer_messages(input: &[u8]) {
    check(input, |bytes| recode(decode_extended::<Hello>(bytes)));
    check(input, |bytes| recode(decode_extended::<Welcome>(bytes)));
    check(input, |bytes| {
        recode(postcard::from_bytes::<Request>(bytes))
    });
    check(input, |bytes| {
        recode(postcard::from_bytes::<Response>(bytes))
    });
    // Twice, since a frame may complete a message that the one before it began.
    let (mut up, mut down) = (Joiner::default(), Joiner::default());
    for _ in 0..2 {
        let _ = (up.read::<Upstream>(input), down.read::<Downstream>(input));
    }
    match postcard::from_bytes(input) {
        Ok(Request::Append(append, _)) => drop(AppendEntriesRequest::try_from(append)),
        Ok(Request::Install(_, _, header)) => drop(Applied::try_from(header)),
        _ => {}
    }
}

/// The contents of one frame, read as a stranger's offers and as its answers.
pub fn peer_proofs(input: &[u8]) {
    let secrets = ["the old secret".into(), "the new secret".into()];
    if let Ok((_, proofs)) = proof::answer(&secrets, b"session", input) {
        assert!(proofs.len() <= MOST_SECRETS * secrets.len());
    }
    let offers = proof::offer(&secrets, b"session").unwrap();
    assert_eq!(proof::check_answers(&offers, input), None);
}

fn recode<E>(decoded: Result<impl Serialize, E>) -> Option<Vec<u8>> {
    decoded.ok().map(|message| encode(&message))
}

/// What decodes can be sent on, and then decodes to the same.
fn check(input: &[u8], recode: fn(&[u8]) -> Option<Vec<u8>>) {
    if let Some(bytes) = recode(input) {
        assert_eq!(recode(&bytes), Some(bytes));
    }
}
