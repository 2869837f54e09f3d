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
use super::subscriptions::{Audience, Listeners, Source};
use crate::budget::Budget;
use crate::commands::{ClientId, Namespace};
use crate::resp::{Protocol, encode_bulk};
use crate::users::User;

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
type Parts = Rc<[(Arc<User>, Audience)]>;

#[derive(Default)]
pub(super) struct Broadcast {
    /// By the ids and the parts of their audiences.
    feeds: BTreeMap<(u64, usize), Feed>,
    /// Audiences by their ids, each split by user. So a notice costs a check for each user, and
    /// not for each subscriber.
    split: BTreeMap<u64, Parts>,
    bytes: usize,
}

impl Broadcast {
    /// A message about a `key` goes only to those who may read that.
    ///
    /// Call [`Self::hand_over`] before an audience or the user of one of its clients changes, or
    /// they are sent anything else.
    pub(super) fn add(
        &mut self,
        audiences: &[&Audience],
        key: Option<&[u8]>,
        channel: &[u8],
        message: &[u8],
        clients: &mut Clients,
    ) {
        let Some(key) = key else {
            return self.add_for_all(audiences, channel, message, clients);
        };
        let parts = audiences.iter().map(|audience| {
            let parts = self.split.entry(audience.id);
            parts.or_insert_with(|| by_user(audience, clients)).clone()
        });
        let parts: SmallVec<[Parts; 4]> = parts.collect();
        let readers = parts.iter().flat_map(|parts| &**parts);
        let readers = readers.filter_map(|(user, part)| user.may_read(key).then_some(part));
        let readers: SmallVec<[&Audience; 4]> = readers.collect();
        self.add_for_all(&readers, channel, message, clients);
    }

    fn add_for_all(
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
            let feed = self
                .feeds
                .entry((audience.id, audience.part))
                .or_insert_with(|| Feed {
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
        if self.bytes > 0 || !self.split.is_empty() {
            send_feeds(std::mem::take(self).feeds.into_values(), clients);
        }
    }
}

fn by_user(audience: &Audience, clients: &Clients) -> Parts {
    let mut parts = BTreeMap::<&str, (Arc<User>, Audience)>::new();
    for id in audience.listeners.iter() {
        // One that has closed may be listed for a while longer.
        let Some(user) = clients.user_of(*id) else {
            continue;
        };
        let part = Audience {
            id: audience.id,
            part: parts.len() + 1,
            source: audience.source.clone(),
            listeners: Listeners::default(),
        };
        let (_, part) = parts
            .entry(&user.name)
            .or_insert_with(|| (user.clone(), part));
        part.listeners.insert(*id);
    }
    parts.into_values().collect()
}

fn encode_head(audience: &Audience, out: &mut BytesMut) {
    match &audience.source {
        Source::Channel(Namespace::Plain) => out.put_slice(b"*3\r\n$7\r\nmessage\r\n"),
        Source::Channel(Namespace::Sharded) => out.put_slice(b"*3\r\n$8\r\nsmessage\r\n"),
        Source::Pattern(pattern) => {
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
