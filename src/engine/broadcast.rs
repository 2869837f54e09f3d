//! Published messages on their way to subscribers.
//!
//! The messages of one command are encoded once for each channel or pattern, and handed over
//! together. So the work is messages plus subscribers, and not their product.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use bytes::{BufMut, BytesMut};
use smallvec::SmallVec;

use super::client::Push;
use super::clients::Clients;
use super::output::Block;
use super::subscriptions::{Audience, Listeners};
use crate::budget::Budget;
use crate::commands::ClientId;
use crate::resp::{Protocol, encode_bulk};

/// Messages are handed over early once this much has gathered.
const GATHERED_BYTES: usize = 1 << 20;
/// A message of this size is not copied even for each pattern that it matches.
const LARGE_BYTES: usize = 16 * 1024;
/// Frames are copied to their subscribers, unless the copies would come to this much.
const COPIED_BYTES: usize = 64 * 1024;
/// Clients whose subscriptions take turns more often than this get the frames merged.
const MOST_PIECES: usize = 8;

/// Encoded pushes, in either protocol.
pub(super) struct Frames {
    resp2: Arc<Block>,
    resp3: OnceCell<Arc<Block>>,
    /// Where each begins. The protocols differ in that byte alone.
    starts: Vec<usize>,
}

impl Frames {
    fn new(bytes: Vec<u8>, starts: Vec<usize>, readers: usize, budget: &Arc<Budget>) -> Rc<Self> {
        let is_shared = bytes.len() * (readers - 1) >= COPIED_BYTES;
        Rc::new(Self {
            resp2: Block::new(bytes, is_shared, budget),
            resp3: OnceCell::new(),
            starts,
        })
    }

    pub(super) fn block(&self, protocol: Protocol, budget: &Arc<Budget>) -> &Arc<Block> {
        if protocol == Protocol::Resp2 || self.starts.is_empty() {
            return &self.resp2;
        }
        self.resp3.get_or_init(|| {
            let mut bytes = self.resp2.bytes.clone();
            self.starts.iter().for_each(|start| bytes[*start] = b'>');
            Block::new(bytes, self.resp2.is_shared, budget)
        })
    }

    fn whole(self: Rc<Self>) -> Push {
        let range = 0..self.resp2.bytes.len();
        Push::Frames(self, range)
    }
}

/// What has gathered for one channel or pattern.
#[derive(Default)]
struct Feed {
    listeners: Listeners,
    bytes: BytesMut,
    starts: Vec<usize>,
    /// Stretches of `bytes`, each with its place among all that has gathered.
    runs: Vec<Run>,
}

type Run = (usize, Range<usize>);

#[derive(Default)]
pub(super) struct Broadcast {
    /// By the ids of their audiences.
    feeds: BTreeMap<u64, Feed>,
    bytes: usize,
}

impl Broadcast {
    /// Call [`Self::hand_over`] before an audience changes, or its clients are sent anything else.
    pub(super) fn add(
        &mut self,
        audiences: &[&Audience],
        channel: &[u8],
        message: &[u8],
        clients: &mut Clients,
    ) {
        if channel.len() + message.len() >= LARGE_BYTES && !audiences.is_empty() {
            self.hand_over(clients);
            return send_large(audiences, channel, message, clients);
        }
        for audience in audiences {
            let feed = self.feeds.entry(audience.id).or_insert_with(|| Feed {
                listeners: audience.listeners.clone(),
                ..Feed::default()
            });
            let start = feed.bytes.len();
            encode_head(audience, &mut feed.bytes);
            encode_bulk(channel, &mut feed.bytes);
            encode_bulk(message, &mut feed.bytes);
            let end = feed.bytes.len();
            feed.starts.push(start);
            match feed.runs.last_mut() {
                Some((place, run)) if *place + run.len() == self.bytes => run.end = end,
                _ => feed.runs.push((self.bytes, start..end)),
            }
            self.bytes += end - start;
            if self.bytes >= GATHERED_BYTES {
                self.hand_over(clients);
            }
        }
    }

    /// Gives each subscriber its messages, in the order in which they were published.
    #[inline]
    pub(super) fn hand_over(&mut self, clients: &mut Clients) {
        if self.bytes > 0 {
            send_feeds(std::mem::take(self).feeds.into_values(), clients);
        }
    }
}

fn encode_head(audience: &Audience, out: &mut BytesMut) {
    match &audience.pattern {
        None => out.put_slice(b"*3\r\n$7\r\nmessage\r\n"),
        Some(pattern) => {
            out.put_slice(b"*4\r\n$8\r\npmessage\r\n");
            encode_bulk(pattern, out);
        }
    }
}

fn send_large(audiences: &[&Audience], channel: &[u8], message: &[u8], clients: &mut Clients) {
    let mut body = BytesMut::new();
    encode_bulk(channel, &mut body);
    encode_bulk(message, &mut body);
    let readers = audiences.iter().map(|it| it.listeners.len()).sum();
    let body = Frames::new(body.into(), Vec::new(), readers, &clients.budget).whole();
    for audience in audiences {
        let mut head = BytesMut::new();
        encode_head(audience, &mut head);
        let readers = audience.listeners.len();
        let head = Frames::new(head.into(), vec![0], readers, &clients.budget).whole();
        clients.push(&audience.listeners, &[head, body.clone()]);
    }
    clients.enforce_budget();
}

fn send_feeds(feeds: impl Iterator<Item = Feed>, clients: &mut Clients) {
    let (mut encoded, mut hearers) = (Vec::new(), Vec::new());
    for (number, feed) in feeds.enumerate() {
        hearers.extend(feed.listeners.iter().map(|id| (*id, number)));
        let readers = feed.listeners.len();
        let frames = Frames::new(feed.bytes.into(), feed.starts, readers, &clients.budget);
        encoded.push((frames, feed.runs));
    }
    hearers.sort();
    // Clients that hear the same feeds get the same bytes.
    let mut groups = BTreeMap::<SmallVec<[usize; 2]>, Vec<ClientId>>::new();
    for heard in hearers.chunk_by(|a, b| a.0 == b.0) {
        let feeds = heard.iter().map(|(_, feed)| *feed).collect();
        groups.entry(feeds).or_default().push(heard[0].0);
    }
    for (feeds, group) in groups {
        let pushes = match feeds[..] {
            [only] => vec![encoded[only].0.clone().whole()],
            _ => {
                let feeds = feeds.iter().map(|feed| &encoded[*feed]);
                interleave(feeds, group.len(), &clients.budget)
            }
        };
        clients.push(&group, &pushes);
    }
    clients.enforce_budget();
}

fn interleave<'a>(
    feeds: impl Iterator<Item = &'a (Rc<Frames>, Vec<Run>)>,
    readers: usize,
    budget: &Arc<Budget>,
) -> Vec<Push> {
    let mut pieces = Vec::new();
    for (frames, runs) in feeds {
        pieces.extend(
            runs.iter()
                .map(|(place, run)| (*place, frames, run.clone())),
        );
    }
    pieces.sort_by_key(|(place, ..)| *place);
    pieces.dedup_by(|(_, frames, run), (_, earlier_frames, earlier)| {
        let continues = Rc::ptr_eq(frames, earlier_frames);
        if continues {
            earlier.end = run.end;
        }
        continues
    });
    if pieces.len() <= MOST_PIECES || readers == 1 {
        let push = |(_, frames, run): (_, &Rc<Frames>, _)| Push::Frames(frames.clone(), run);
        return pieces.into_iter().map(push).collect();
    }
    let (mut bytes, mut starts) = (Vec::new(), Vec::new());
    for (_, frames, run) in pieces {
        let first = frames.starts.partition_point(|start| *start < run.start);
        let within = frames.starts[first..]
            .iter()
            .take_while(|it| **it < run.end);
        starts.extend(within.map(|start| bytes.len() + start - run.start));
        bytes.extend_from_slice(&frames.resp2.bytes[run]);
    }
    vec![Frames::new(bytes, starts, readers, budget).whole()]
}
