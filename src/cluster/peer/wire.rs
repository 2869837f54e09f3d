//! Frames between members: a length and the contents, inside TLS.
//!
//! With the first release each frame also has a seal: an HMAC under a key that belongs to one
//! direction of one connection. It covers the frame's number too, so no frame can be forged,
//! repeated or moved to another connection.

use std::io;

use bytes::{BufMut, BytesMut};
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use ring::hmac;
use serde::Serialize;
use serde::de::DeserializeOwned;
use subtle::ConstantTimeEq;
use tokio_util::codec::{Decoder, Encoder, Framed, LengthDelimitedCodec};
use tokio_util::io::{SinkWriter, StreamReader};

use crate::commit::raft::format::encode;
use crate::commit::raft::types::{BATCH_BYTES, MESSAGE_BYTES};
use crate::net;

const SEAL_BYTES: usize = 16;
/// The limit on a frame from a peer that has yet to prove the secret.
const STRANGER_BYTES: usize = 16 * 1024;
const PEER_BYTES: usize = BATCH_BYTES + 2 * MESSAGE_BYTES;
/// A forwarded connection's bytes go in frames of this size at most.
const PIECE_BYTES: usize = 64 * 1024;

pub(crate) type Wire = Framed<Box<dyn net::Stream>, Codec>;

/// The contents of one frame.
pub(crate) struct Frame(pub Vec<u8>);

pub(crate) struct Codec {
    lengths: LengthDelimitedCodec,
    seals: Option<Seals>,
    endings: Vec<Ending>,
}

/// A reason to stop using the connection, and a test of whether it holds now.
struct Ending(&'static str, Box<dyn Fn() -> bool>);

struct Seals {
    outgoing: Seal,
    incoming: Seal,
}

struct Seal {
    key: hmac::Key,
    frames: u64,
}

impl Seal {
    fn next(&mut self, contents: &[u8]) -> hmac::Tag {
        self.frames += 1;
        let mut context = hmac::Context::with_key(&self.key);
        context.update(&self.frames.to_be_bytes());
        context.update(contents);
        context.sign()
    }
}

impl Codec {
    pub(super) fn unsealed() -> Self {
        let mut lengths = LengthDelimitedCodec::new();
        lengths.set_max_frame_length(STRANGER_BYTES);
        Self {
            lengths,
            seals: None,
            endings: Vec::new(),
        }
    }

    pub(super) fn sealed(outgoing: hmac::Key, incoming: hmac::Key) -> Self {
        let [outgoing, incoming] = [outgoing, incoming].map(|key| Seal { key, frames: 0 });
        Self {
            seals: Some(Seals { outgoing, incoming }),
            ..Self::unsealed()
        }
    }

    pub(super) fn is_sealed(&self) -> bool {
        self.seals.is_some()
    }

    /// The other end has proved the secret, and may send large frames.
    pub(super) fn trust(&mut self) {
        self.lengths.set_max_frame_length(PEER_BYTES);
    }

    /// From when `has_ended` holds, sending or receiving a frame fails.
    pub(super) fn close_when(
        &mut self,
        reason: &'static str,
        has_ended: impl Fn() -> bool + 'static,
    ) {
        self.endings.push(Ending(reason, Box::new(has_ended)));
    }

    fn check_open(&self) -> io::Result<()> {
        match self.endings.iter().find(|Ending(_, holds)| holds()) {
            Some(Ending(reason, _)) => Err(io::Error::other(*reason)),
            None => Ok(()),
        }
    }

    fn write(&mut self, contents: &[u8], out: &mut BytesMut) -> io::Result<()> {
        self.check_open()?;
        let tag = self.seals.as_mut().map(|it| it.outgoing.next(contents));
        let seal = tag
            .as_ref()
            .map_or(&[][..], |it| &it.as_ref()[..SEAL_BYTES]);
        out.put_u32(u32::try_from(contents.len() + seal.len()).map_err(io::Error::other)?);
        out.put_slice(contents);
        out.put_slice(seal);
        Ok(())
    }
}

impl Decoder for Codec {
    type Item = BytesMut;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<BytesMut>> {
        let Some(mut contents) = self.lengths.decode(input)? else {
            return Ok(None);
        };
        self.check_open()?;
        if let Some(seals) = &mut self.seals {
            let seal = contents.split_off(contents.len().saturating_sub(SEAL_BYTES));
            let expected = seals.incoming.next(&contents);
            if !bool::from(seal.ct_eq(&expected.as_ref()[..SEAL_BYTES])) {
                return Err(io::Error::other("it does not have this group's secret"));
            }
            self.trust();
        }
        Ok(Some(contents))
    }
}

impl Encoder<Frame> for Codec {
    type Error = io::Error;

    fn encode(&mut self, frame: Frame, out: &mut BytesMut) -> io::Result<()> {
        self.write(&frame.0, out)
    }
}

impl Encoder<&[u8]> for Codec {
    type Error = io::Error;

    fn encode(&mut self, bytes: &[u8], out: &mut BytesMut) -> io::Result<()> {
        bytes
            .chunks(PIECE_BYTES)
            .try_for_each(|piece| self.write(piece, out))
    }
}

pub(crate) async fn send(
    wire: &mut (impl Sink<Frame, Error = io::Error> + Unpin),
    message: &impl Serialize,
) -> io::Result<()> {
    wire.send(Frame(encode(message))).await
}

pub(super) async fn receive_frame(
    wire: &mut (impl Stream<Item = io::Result<BytesMut>> + Unpin),
) -> io::Result<BytesMut> {
    let closed = || io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection");
    wire.next().await.ok_or_else(closed)?
}

pub(crate) async fn receive<T: DeserializeOwned>(
    wire: &mut (impl Stream<Item = io::Result<BytesMut>> + Unpin),
) -> io::Result<T> {
    postcard::from_bytes(&receive_frame(wire).await?).map_err(io::Error::other)
}

/// The rest of the connection as a stream of bytes, for a forwarded client.
pub(crate) fn into_stream(wire: Wire) -> impl net::Stream {
    SinkWriter::new(StreamReader::new(wire))
}
