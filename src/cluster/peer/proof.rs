//! How two members prove that they share a secret, without helping anyone to guess it.
//!
//! They run CPace, a password-authenticated key exchange, for each pair of their secrets, and bind
//! it to the TLS session. Each exchange gives two keys that agree only if the secrets and the
//! sessions do. The acceptor shows the first, and the dialler the second.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use futures_util::SinkExt;
use pake_cpace::{CPace, SHARED_KEY_BYTES, STEP1_PACKET_BYTES, STEP2_PACKET_BYTES, Step1Out};
use subtle::ConstantTimeEq;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, sleep_until};

use super::transport::Channel;
use super::wire::{self, Codec, Frame, Wire};
use crate::reload::Live;
use crate::secret::{MOST_SECRETS, Secrets};

const DIALLER: &str = "leasehold dialler";
const ACCEPTOR: &str = "leasehold acceptor";
const ANSWER_BYTES: usize = STEP2_PACKET_BYTES + SHARED_KEY_BYTES;
/// What a failed proof costs: it keeps one of the acceptor's places, or the dialler stays away.
const PENALTY: Duration = Duration::from_secs(1);
/// So this many diallers can fail in a second, from all addresses together.
pub(super) const PLACES: usize = 16;
pub(super) const MISMATCH: &str =
    "the handshake failed. Check that both have the same --cluster-secret-file";

type Key = [u8; SHARED_KEY_BYTES];

/// This member's secrets, and its limits on guesses at them.
pub(super) struct Prover {
    secrets: Live<Secrets>,
    places: Arc<Semaphore>,
    /// The addresses where a proof has failed, and when each may be dialled again.
    shunned: RefCell<BTreeMap<String, Instant>>,
}

/// A dialler's place. It is free again at once after a success, and otherwise after the penalty.
pub(super) struct Attempt(oneshot::Sender<()>);

impl Attempt {
    pub(super) fn succeed(self) {
        let _ = self.0.send(());
    }
}

impl Prover {
    pub(super) fn new(secrets: Live<Secrets>) -> Self {
        Self {
            secrets,
            places: Arc::new(Semaphore::new(PLACES)),
            shunned: RefCell::default(),
        }
    }

    /// The first release knows only one secret.
    pub(super) fn first_secret(&self) -> String {
        self.secrets.get().0[0].clone()
    }

    /// Call it before a dialler can learn whether its secret is right.
    pub(super) async fn attempt(&self) -> Result<Attempt> {
        let place = self.places.clone().acquire_owned().await?;
        let (success, succeeded) = oneshot::channel();
        spawn_local(async move {
            tokio::select! {
                biased;
                Ok(()) = succeeded => {}
                () = sleep(PENALTY) => {}
            }
            drop(place);
        });
        Ok(Attempt(success))
    }

    fn shunned_until(&self, address: &str) -> Option<Instant> {
        let mut shunned = self.shunned.borrow_mut();
        shunned.retain(|_, until| *until > Instant::now());
        shunned.get(address).copied()
    }

    pub(super) async fn wait_out_penalty(&self, address: &str) {
        if let Some(until) = self.shunned_until(address) {
            sleep_until(until).await;
        }
    }

    /// Returns once the acceptor has proved a secret. The dialler's proof goes with its next frame.
    pub(super) async fn dial(&self, channel: Channel, address: &str) -> Result<Wire> {
        let mut wire = Wire::new(channel.stream, Codec::unsealed());
        let offers = offer(&self.secrets.get().0, &channel.binding)?;
        let packets = offers.iter().flat_map(Step1Out::packet);
        wire.send(Frame(packets.collect())).await?;
        let answers = wire::receive_frame(&mut wire).await?;
        // Or else dials that overlap would each try a guess.
        ensure!(self.shunned_until(address).is_none(), MISMATCH);
        let Some(proof) = check_answers(&offers, &answers) else {
            let until = Instant::now() + PENALTY;
            self.shunned.borrow_mut().insert(address.into(), until);
            bail!(MISMATCH);
        };
        wire.codec_mut().trust();
        wire.feed(Frame(proof.into())).await?;
        Ok(wire)
    }

    /// Returns once the dialler has proved a secret.
    pub(super) async fn accept(&self, channel: Channel) -> Result<Wire> {
        let mut wire = Wire::new(channel.stream, Codec::unsealed());
        let offers = wire::receive_frame(&mut wire).await?;
        let attempt = self.attempt().await?;
        let (answers, proofs) = answer(&self.secrets.get().0, &channel.binding, &offers)?;
        wire.send(Frame(answers)).await?;
        let shown = wire::receive_frame(&mut wire).await?;
        let is_shown = |proof: &Key| bool::from(proof.as_slice().ct_eq(&shown));
        ensure!(proofs.iter().any(is_shown), MISMATCH);
        attempt.succeed();
        wire.codec_mut().trust();
        Ok(wire)
    }
}

pub(in crate::cluster) fn offer(secrets: &[String], binding: &[u8]) -> Result<Vec<Step1Out>> {
    let offer = |secret: &String| CPace::step1(secret, DIALLER, ACCEPTOR, Some(binding));
    let offers = secrets.iter().map(offer).collect::<Result<_, _>>();
    offers.map_err(|error| anyhow!("cannot start a proof: {error}"))
}

/// Answers each offer with each secret. Also returns the proofs, of which the dialler owes one.
pub(in crate::cluster) fn answer(
    secrets: &[String],
    binding: &[u8],
    offers: &[u8],
) -> Result<(Vec<u8>, Vec<Key>)> {
    let (offers, rest) = offers.as_chunks::<STEP1_PACKET_BYTES>();
    ensure!(rest.is_empty() && offers.len() <= MOST_SECRETS, MISMATCH);
    let (mut answers, mut proofs) = (Vec::new(), Vec::new());
    for secret in secrets {
        for offer in offers {
            let step = CPace::step2(offer, secret, DIALLER, ACCEPTOR, Some(binding));
            let step = step.map_err(|error| anyhow!("cannot answer a proof: {error}"))?;
            answers.extend(step.packet());
            answers.extend(step.shared_keys().k1);
            proofs.push(step.shared_keys().k2);
        }
    }
    Ok((answers, proofs))
}

/// The dialler's proof, if one of the answers proves a secret.
pub(in crate::cluster) fn check_answers(offers: &[Step1Out], answers: &[u8]) -> Option<Key> {
    let answers = answers.as_chunks::<ANSWER_BYTES>().0.iter();
    let pairs = answers.zip(offers.iter().cycle());
    // Each answer is a guess.
    let mut pairs = pairs.take(offers.len() * MOST_SECRETS);
    pairs.find_map(|(answer, offer)| {
        let (packet, shown) = answer.split_first_chunk()?;
        let keys = offer.step3(packet).ok()?;
        bool::from(keys.k1.as_slice().ct_eq(shown)).then_some(keys.k2)
    })
}
