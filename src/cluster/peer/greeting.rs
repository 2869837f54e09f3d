//! How the first release proves the secret. It is spoken only while a group has version 1.
//!
//! Each end sends its protocol version and a nonce. The keys that seal all later frames come from
//! the secret, both nonces and, with TLS, that session's exported key. The dialler's first sealed
//! frame is its proof, and the answer to it is the other's. Whoever sees a seal can test guesses
//! against it.

use anyhow::{Context, Result, ensure};
use ring::hmac;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::transport::Channel;
use super::wire::{Codec, Wire};

const MAGIC: &[u8; 14] = b"leasehold-peer";
/// That of the greeting and the seals alone.
const VERSION: u16 = 1;
const NONCE_BYTES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Dialler,
    Acceptor,
}

pub(super) async fn greet(channel: Channel, secret: &str, side: Side) -> Result<Wire> {
    let Channel {
        mut stream,
        binding,
        ..
    } = channel;
    let nonce: [u8; NONCE_BYTES] = rand::random();
    let ours = [MAGIC.as_slice(), &VERSION.to_be_bytes(), &nonce].concat();
    stream.write_all(&ours).await?;
    stream.flush().await?;
    let stranger =
        "it does not answer as a peer. Check the address, and that both use TLS or neither";
    let mut theirs = vec![0; ours.len()];
    stream.read_exact(&mut theirs).await.context(stranger)?;
    let rest = theirs.strip_prefix(MAGIC).context(stranger)?;
    let version = u16::from_be_bytes([rest[0], rest[1]]);
    ensure!(
        version == VERSION,
        "it speaks version {version} of the peer protocol, and this member speaks {VERSION}"
    );
    let secret = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    // The sender's side is part of the key, so a member's own frames cannot be played back to it.
    let key = |from_dialler: bool, sender: &[u8], receiver: &[u8]| {
        let transcript = [&[u8::from(from_dialler)], sender, receiver, &binding].concat();
        hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&secret, &transcript).as_ref())
    };
    let is_dialler = side == Side::Dialler;
    let codec = Codec::sealed(
        key(is_dialler, &ours, &theirs),
        key(!is_dialler, &theirs, &ours),
    );
    Ok(Wire::new(stream, codec))
}
