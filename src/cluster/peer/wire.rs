//! Frames between members: a length, the contents, and a seal.
//!
//! The seal is an HMAC under a key that belongs to one direction of one connection. It covers the
//! frame's number too, so no frame can be forged, repeated or moved to another connection.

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
    pub(super) fn new(outgoing: hmac::Key, incoming: hmac::Key) -> Self {
        let mut lengths = LengthDelimitedCodec::new();
        lengths.set_max_frame_length(STRANGER_BYTES);
        let [outgoing, incoming] = [outgoing, incoming].map(|key| Seal { key, frames: 0 });
        Self {
            lengths,
            outgoing,
            incoming,
        }
    }

    fn write(&mut self, contents: &[u8], out: &mut BytesMut) -> io::Result<()> {
        let length = u32::try_from(contents.len() + SEAL_BYTES).map_err(io::Error::other)?;
        out.put_u32(length);
        out.put_slice(contents);
        out.put_slice(&self.outgoing.next(contents).as_ref()[..SEAL_BYTES]);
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
        let seal = contents.split_off(contents.len().saturating_sub(SEAL_BYTES));
        let expected = self.incoming.next(&contents);
        if !bool::from(seal.ct_eq(&expected.as_ref()[..SEAL_BYTES])) {
            return Err(io::Error::other("it does not have this group's secret"));
        }
        self.lengths.set_max_frame_length(PEER_BYTES);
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
