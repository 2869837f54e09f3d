//! The handshake, and the messages against those of the first release.

use std::fs;

use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteRequest, VoteResponse,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use super::greeting::{Side, greet};
use super::messages::{Extension, Hello, Request, Response, Welcome, decode_extended};
use super::transport::{Channel, Protocol};
use super::wire::{self, Wire};
use crate::commit::raft::format::encode;
use crate::commit::raft::types::Applied;
use crate::version::Version;

/// The first release's messages whose names start so.
fn fixtures(prefix: &str) -> Vec<(String, Vec<u8>)> {
    let dir = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/format-1-group/messages"
    );
    let files = fs::read_dir(dir).unwrap().map(Result::unwrap);
    let named = files.map(|file| (file.file_name().into_string().unwrap(), file.path()));
    let chosen = named.filter(|(name, _)| name.starts_with(prefix));
    let found = Vec::from_iter(chosen.map(|(name, path)| (name, fs::read(path).unwrap())));
    assert!(!found.is_empty());
    found
}

#[test]
fn the_first_releases_requests_pass_through_openrafts_types_unchanged() {
    for (name, bytes) in fixtures("request-") {
        let (kind, again) = match postcard::from_bytes(&bytes).unwrap() {
            Request::Append(append, offer) => {
                let rpc = AppendEntriesRequest::try_from(append).unwrap();
                ("append", encode(&Request::Append((&rpc).into(), offer)))
            }
            Request::PreVote(ballot) => {
                let rpc = VoteRequest::from(ballot);
                assert!(rpc.last_log_id.unwrap().leader_id.term < rpc.vote.leader_id.term);
                ("pre-vote", encode(&Request::PreVote(rpc.into())))
            }
            Request::Vote(ballot) => (
                "vote",
                encode(&Request::Vote(VoteRequest::from(ballot).into())),
            ),
            Request::Transfer(transfer) => {
                let rpc = TransferLeaderRequest::from(transfer);
                ("transfer", encode(&Request::Transfer(rpc.into())))
            }
            chunk @ Request::Chunk(..) => ("chunk", encode(&chunk)),
            Request::Install(count, vote, header) => {
                let applied = Applied::try_from(header).unwrap();
                (
                    "install",
                    encode(&Request::Install(count, vote, (&applied).into())),
                )
            }
        };
        assert!(name.starts_with(&format!("request-{kind}")), "{name}");
        assert_eq!(again, bytes, "{name}");
    }
}

#[test]
fn the_first_releases_responses_keep_their_meaning_and_their_bytes() {
    for (name, bytes) in fixtures("response-") {
        let (meaning, again) = match postcard::from_bytes(&bytes).unwrap() {
            Response::Append(outcome) => {
                let response = AppendEntriesResponse::from(outcome);
                let meaning = match response {
                    AppendEntriesResponse::Success => "append-success",
                    AppendEntriesResponse::PartialSuccess(_) => "append-partial",
                    AppendEntriesResponse::Conflict => "append-conflict",
                    AppendEntriesResponse::HigherVote(_) => "append-higher-vote",
                };
                (meaning, Response::Append(response.into()))
            }
            Response::Vote(outcome) => match VoteResponse::from(outcome) {
                yes if yes.vote_granted => ("vote-granted", Response::Vote(yes.into())),
                no => ("vote-refused", Response::Vote(no.into())),
            },
            same @ Response::Transfer(Ok(())) => ("transfer-accepted", same),
            same @ Response::Transfer(Err(_)) => ("transfer-refused", same),
            same @ Response::Chunk => ("chunk", same),
            same @ Response::Install(_) => ("install", same),
        };
        assert_eq!(
            (format!("response-{meaning}"), encode(&again)),
            (name, bytes)
        );
    }
}

#[test]
fn a_handshake_is_the_first_releases_with_an_extension_after_it() {
    let ours = Extension {
        versions: Version::FIRST..=Version::LATEST,
        start_wait_millis: 5,
        incarnation: 7,
        dialled: "x".into(),
    };
    for (name, bytes) in fixtures("hello-") {
        let (hello, extension): (Hello, _) = decode_extended(&bytes).unwrap();
        assert_eq!(extension.versions, Version::FIRST..=Version::FIRST);
        let extended = encode(&(&hello, &ours));
        assert_eq!(
            extended,
            [bytes, vec![1, 2, 5, 7, 1, b'x']].concat(),
            "{name}"
        );
        let from_a_later_release = [extended, vec![9, 9]].concat();
        assert_eq!(
            decode_extended::<Hello>(&from_a_later_release).unwrap().1,
            ours
        );
    }
    for (name, bytes) in fixtures("answer-") {
        let (welcome, _): (Welcome, _) = decode_extended(&bytes).unwrap();
        assert_eq!(encode(&welcome), bytes);
        match welcome {
            Ok(info) => {
                info.check_speaks(Version::FIRST).unwrap();
                let refusal = info.check_speaks(Version::LATEST).unwrap_err().to_string();
                assert!(refusal.contains("speaks only versions 1 to 1"), "{refusal}");
            }
            Err(_) => assert_eq!(name, "answer-refusal"),
        }
    }
}

/// Each end has a secret, a side, and what its TLS session exported.
async fn connect(ends: [(&str, Side, &str); 2]) -> (Wire, Wire) {
    let (near, far) = duplex(1 << 16);
    let end = |stream, (secret, side, binding): (_, _, &str)| {
        let binding = binding.into();
        greet(
            Channel {
                binding,
                ..Channel::plain(stream, Protocol::First)
            },
            secret,
            side,
        )
    };
    tokio::try_join!(end(near, ends[0]), end(far, ends[1])).unwrap()
}

const DIALLER: (&str, Side, &str) = ("secret", Side::Dialler, "session");
const ACCEPTOR: (&str, Side, &str) = ("secret", Side::Acceptor, "session");

#[tokio::test]
async fn frames_pass_only_between_ends_that_share_the_secret_and_the_session() {
    let cases = [
        (ACCEPTOR, true),
        (("another", Side::Acceptor, "session"), false),
        (("secret", Side::Acceptor, "another"), false),
        (DIALLER, false),
    ];
    for (other, passes) in cases {
        let (mut near, mut far) = connect([DIALLER, other]).await;
        wire::send(&mut near, &7).await.unwrap();
        wire::send(&mut far, &8).await.unwrap();
        assert_eq!(wire::receive(&mut far).await.ok(), passes.then_some(7));
        assert_eq!(wire::receive(&mut near).await.ok(), passes.then_some(8));
    }
}

#[tokio::test]
async fn a_frame_is_good_once_and_on_one_connection() {
    let (mut near, mut far) = connect([DIALLER, ACCEPTOR]).await;
    wire::send(&mut near, &7).await.unwrap();
    let mut frame = Vec::new();
    far.get_mut().read_buf(&mut frame).await.unwrap();
    near.get_mut().write_all(&frame.repeat(2)).await.unwrap();
    assert_eq!(wire::receive(&mut far).await.ok(), Some(7));
    assert!(wire::receive::<i32>(&mut far).await.is_err());

    let (mut near, mut far) = connect([DIALLER, ACCEPTOR]).await;
    near.get_mut().write_all(&frame).await.unwrap();
    assert!(wire::receive::<i32>(&mut far).await.is_err());
}

#[tokio::test]
async fn an_oversized_frame_is_refused_by_its_length() {
    for (has_proved, length) in [(false, 1 << 20), (true, u32::MAX)] {
        let (mut near, mut far) = connect([DIALLER, ACCEPTOR]).await;
        if has_proved {
            wire::send(&mut near, &7).await.unwrap();
            wire::receive::<i32>(&mut far).await.unwrap();
        }
        near.get_mut().write_u32(length).await.unwrap();
        let error = wire::receive::<i32>(&mut far).await.unwrap_err();
        assert!(error.to_string().contains("too big"), "{error}");
    }
}

#[tokio::test]
async fn another_protocol_version_is_named() {
    let (near, mut far) = duplex(1024);
    far.write_all(&[b"leasehold-peer\0\x09".as_slice(), &[0; 32]].concat())
        .await
        .unwrap();
    let error = greet(
        Channel::plain(near, Protocol::First),
        "secret",
        Side::Dialler,
    )
    .await
    .err()
    .unwrap();
    assert!(error.to_string().contains("version 9"), "{error}");
}
