//! Proofs of the secret, and what a stranger can make of them.

use std::time::Duration;

use anyhow::Result;
use futures_util::SinkExt;
use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::task::LocalSet;
use tokio::time::Instant;

use super::proof::{self, PLACES, Prover};
use super::transport::{Channel, Protocol};
use super::wire::{self, Wire};
use crate::reload::Live;
use crate::secret::Secrets;

fn secrets(words: &str) -> Vec<String> {
    words.split(' ').map(Into::into).collect()
}

fn prover(words: &str) -> Prover {
    Prover::new(Live::fixed(Secrets(secrets(words))))
}

/// `sessions` is what the TLS session exported at each end.
async fn meet(dialler: &Prover, acceptor: &Prover, sessions: [&str; 2]) -> [Result<Wire>; 2] {
    let (near, far) = duplex(1 << 16);
    let channel = |stream, session: &str| Channel {
        binding: session.into(),
        ..Channel::plain(stream, Protocol::Encrypted)
    };
    let dialling = async {
        let mut wire = dialler.dial(channel(near, sessions[0]), "there").await?;
        SinkExt::<&[u8]>::flush(&mut wire).await?;
        Ok(wire)
    };
    tokio::join!(dialling, acceptor.accept(channel(far, sessions[1]))).into()
}

const ONE_SESSION: [&str; 2] = ["session"; 2];

async fn locally(story: impl Future<Output = ()>) {
    LocalSet::new().run_until(story).await;
}

#[tokio::test(start_paused = true)]
async fn ends_that_share_any_secret_and_the_session_accept_each_other() {
    locally(async {
        for (ours, theirs, sessions, passes) in [
            ("old", "old", ONE_SESSION, true),
            ("old new", "old", ONE_SESSION, true),
            ("old new", "new", ONE_SESSION, true),
            ("new", "old new", ONE_SESSION, true),
            ("old new", "new newer", ONE_SESSION, true),
            ("older old", "newer old", ONE_SESSION, true),
            ("old", "new", ONE_SESSION, false),
            ("older old", "new newer", ONE_SESSION, false),
            ("old", "old", ["one half", "the other"], false),
        ] {
            let ends = meet(&prover(ours), &prover(theirs), sessions).await;
            let outcomes = ends.map(|end| end.is_ok());
            assert_eq!(outcomes, [passes; 2], "{ours} and {theirs}");
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn frames_have_no_seal_and_are_large_only_after_the_proof() {
    locally(async {
        let ours = prover("secret");
        let [mut near, mut far] = meet(&ours, &ours, ONE_SESSION).await.map(Result::unwrap);
        wire::send(&mut near, &7u8).await.unwrap();
        let mut frame = Vec::new();
        far.get_mut().read_buf(&mut frame).await.unwrap();
        assert_eq!(frame, [0, 0, 0, 1, 7]);
        let large = "x".repeat(40_000);
        wire::send(&mut near, &large).await.unwrap();
        assert_eq!(wire::receive::<String>(&mut far).await.unwrap(), large);

        let (mut near, far) = duplex(64);
        near.write_u32(40_000).await.unwrap();
        let refusal = ours.accept(Channel::plain(far, Protocol::Encrypted)).await;
        assert!(refusal.err().unwrap().to_string().contains("too big"));
    })
    .await;
}

#[test]
fn one_handshake_tests_two_guesses_at_most() {
    let (real, guesses) = (secrets("right"), secrets("wrong worse right"));
    let packets = |offers: &[pake_cpace::Step1Out]| {
        Vec::from_iter(offers.iter().flat_map(|offer| offer.packet()))
    };
    let offers = proof::offer(&guesses, b"").unwrap();
    assert!(proof::answer(&real, b"", &packets(&offers)).is_err());

    let offers = proof::offer(&real, b"").unwrap();
    for (guesses, is_told) in [(&guesses[..], false), (&guesses[1..], true)] {
        let (answers, _) = proof::answer(guesses, b"", &packets(&offers)).unwrap();
        assert_eq!(proof::check_answers(&offers, &answers).is_some(), is_told);
    }
}

#[tokio::test(start_paused = true)]
async fn an_acceptor_paces_wrong_diallers_and_no_others() {
    locally(async {
        let acceptor = prover("right");
        for (secret, seconds) in [("right", 0), ("wrong", 2)] {
            let began = Instant::now();
            let dial = async |_| meet(&prover(secret), &acceptor, ONE_SESSION).await;
            join_all((0..=2 * PLACES).map(dial)).await;
            assert_eq!(began.elapsed().as_secs(), seconds);
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_dialler_tells_an_address_nothing_for_a_second_after_a_wrong_answer() {
    locally(async {
        let (dialler, began) = (prover("right"), Instant::now());
        for guess in ["wrong", "right"] {
            let ends = meet(&dialler, &prover(guess), ONE_SESSION).await;
            assert!(ends.iter().all(Result::is_err));
        }
        dialler.wait_out_penalty("elsewhere").await;
        assert_eq!(began.elapsed(), Duration::ZERO);
        dialler.wait_out_penalty("there").await;
        assert_eq!(began.elapsed(), Duration::from_secs(1));
        let ends = meet(&dialler, &prover("right"), ONE_SESSION).await;
        assert!(ends.iter().all(Result::is_ok));
    })
    .await;
}
