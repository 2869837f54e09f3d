//! Many connections' messages on one link, so that a large one holds up no other.
//!
//! A frame is a run of items. Small messages go whole and first. A large one goes a piece to a
//! frame, in turn with the other large ones, and its connection's later messages follow it.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Result, ensure};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::engine::{Downstream, Upstream};

const PIECE_BYTES: usize = 64 * 1024;
/// Past this many frames of small messages, some connection is flooding the link. Those that are
/// busy then take turns, as if their messages were large.
const SMALL_FRAMES: usize = 16;
/// What one end of a link may hold. Past it the link is dropped, and the gateway dials again.
pub(super) const HELD_BYTES: usize = 512 << 20;

pub(in crate::cluster) trait Laned: Serialize + DeserializeOwned {
    /// The connection whose order it must keep, and about how large it is.
    fn lane(&self) -> Option<(u64, usize)>;

    /// Whether it goes in the next frame, so that a busy link does not pass for a silent one.
    fn is_urgent(&self) -> bool {
        false
    }
}

impl Laned for Upstream {
    /// A connection's first `Attach` has none, because those must arrive in their own order.
    fn lane(&self) -> Option<(u64, usize)> {
        match self {
            Self::Attach {
                number,
                requests: Some(requests),
                ..
            } if requests.len() > Self::SHORT_REQUEST_BYTES => Some((*number, requests.len())),
            Self::Requests {
                number, requests, ..
            } => Some((*number, requests.len())),
            Self::Hangup(number) | Self::Close(number) => Some((*number, 0)),
            _ => None,
        }
    }

    fn is_urgent(&self) -> bool {
        matches!(self, Self::Ping(_))
    }
}

impl Laned for Downstream {
    /// `Block` has none, because it must arrive before the parcels of many connections.
    fn lane(&self) -> Option<(u64, usize)> {
        match self {
            Self::Parcel(number, parcel) => Some((*number, parcel.bytes.len())),
            _ => None,
        }
    }
}

#[derive(Serialize, Deserialize)]
enum Item<'a, M> {
    Whole(M),
    Piece {
        lane: u64,
        #[serde(with = "serde_bytes")]
        bytes: &'a [u8],
        is_last: bool,
    },
}

fn append<M: Serialize>(item: &Item<M>, frame: &mut Vec<u8>) {
    postcard::to_io(item, frame).expect("writing to a Vec cannot fail");
}

#[derive(Default)]
pub(super) struct Splitter {
    small: VecDeque<Vec<u8>>,
    large: BTreeMap<u64, VecDeque<Bytes>>,
    /// The lane that had the last piece.
    served: u64,
    pub bytes: usize,
}

impl Splitter {
    pub(super) fn push(&mut self, message: &impl Laned) -> Result<()> {
        ensure!(self.bytes <= HELD_BYTES, "it is too far behind");
        if let Some((lane, size)) = message.lane()
            && (size > PIECE_BYTES
                || self.small.len() > SMALL_FRAMES
                || self.large.contains_key(&lane))
        {
            let encoded = postcard::to_stdvec(message)?;
            self.bytes += encoded.len();
            self.large
                .entry(lane)
                .or_default()
                .push_back(encoded.into());
            return Ok(());
        }
        let is_full = |frame: &Vec<u8>| frame.len() >= PIECE_BYTES;
        let frame = match self.small.front_mut() {
            Some(next) if message.is_urgent() => next,
            _ => {
                if self.small.back().is_none_or(is_full) {
                    self.small.push_back(Vec::new());
                }
                self.small.back_mut().expect("there is one now")
            }
        };
        self.bytes -= frame.len();
        append(&Item::Whole(message), frame);
        self.bytes += frame.len();
        Ok(())
    }

    pub(super) fn next_frame(&mut self) -> Option<Vec<u8>> {
        let mut frame = self.small.pop_front().unwrap_or_default();
        self.bytes -= frame.len();
        // A piece must not overtake a small message that came before it.
        if self.small.is_empty() {
            self.add_pieces(&mut frame);
        }
        Some(frame).filter(|frame| !frame.is_empty())
    }

    pub(super) fn has_only_large(&self) -> bool {
        self.small.is_empty() && !self.large.is_empty()
    }

    fn add_pieces(&mut self, frame: &mut Vec<u8>) {
        let full = frame.len() + PIECE_BYTES;
        while frame.len() < full
            && let Some(&lane) = self
                .large
                .range(self.served + 1..)
                .chain(&self.large)
                .map(|(lane, _)| lane)
                .next()
        {
            let messages = self.large.get_mut(&lane).expect("it was just found");
            let rest = messages.front_mut().expect("an empty lane is removed");
            let bytes = &rest.split_to(rest.len().min(PIECE_BYTES))[..];
            let is_last = messages.pop_front_if(|rest| rest.is_empty()).is_some();
            if messages.is_empty() {
                self.large.remove(&lane);
            }
            append::<()>(
                &Item::Piece {
                    lane,
                    bytes,
                    is_last,
                },
                frame,
            );
            (self.served, self.bytes) = (lane, self.bytes - bytes.len());
        }
    }
}

#[derive(Default)]
pub(in crate::cluster) struct Joiner {
    partial: BTreeMap<u64, Vec<u8>>,
    pub bytes: usize,
}

impl Joiner {
    /// The messages that this frame completes.
    pub(in crate::cluster) fn read<M: Laned>(&mut self, mut frame: &[u8]) -> Result<Vec<M>> {
        let mut messages = Vec::new();
        while !frame.is_empty() {
            let item;
            (item, frame) = postcard::take_from_bytes(frame)?;
            match item {
                Item::Whole(message) => messages.push(message),
                Item::Piece {
                    lane,
                    bytes,
                    is_last,
                } => {
                    self.bytes += bytes.len();
                    ensure!(self.bytes <= 2 * HELD_BYTES, "it sent too much at once");
                    self.partial
                        .entry(lane)
                        .or_default()
                        .extend_from_slice(bytes);
                    if is_last && let Some(whole) = self.partial.remove(&lane) {
                        self.bytes -= whole.len();
                        messages.push(postcard::from_bytes(&whole)?);
                    }
                }
            }
        }
        Ok(messages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_messages_pass_large_ones_of_other_connections_only() {
        let (mut splitter, mut joiner) = (Splitter::default(), Joiner::default());
        for (number, size) in [(1, 10), (1, 1 << 20), (1, 20), (2, 200_000), (3, 30)] {
            let requests = vec![7; size];
            splitter
                .push(&Upstream::Requests {
                    number,
                    received: 0,
                    requests,
                })
                .unwrap();
        }
        let mut arrived = Vec::new();
        while let Some(frame) = splitter.next_frame() {
            assert!(frame.len() < 3 * PIECE_BYTES);
            arrived.extend(
                joiner
                    .read::<Upstream>(&frame)
                    .unwrap()
                    .iter()
                    .filter_map(Laned::lane),
            );
        }
        assert_eq!(
            arrived,
            [(1, 10), (3, 30), (2, 200_000), (1, 1 << 20), (1, 20)]
        );
        assert_eq!((splitter.bytes, joiner.bytes), (0, 0));
    }

    #[test]
    fn a_flood_of_small_messages_holds_up_no_other_connection() {
        let (mut splitter, mut joiner) = (Splitter::default(), Joiner::default());
        for number in [1; 400].into_iter().chain([2]) {
            let (received, requests) = (0, vec![7; 30_000]);
            splitter
                .push(&Upstream::Requests {
                    number,
                    received,
                    requests,
                })
                .unwrap();
        }
        let frames = std::iter::from_fn(|| splitter.next_frame());
        let mut messages = frames.flat_map(|frame| joiner.read::<Upstream>(&frame).unwrap());
        let position = messages.position(|message| message.lane().unwrap().0 == 2);
        assert!(position.unwrap() < 60);
    }
}
