//! The latest refusals, for ACL LOG.

use std::collections::VecDeque;

use super::{Context, client};
use crate::resp::Reply;

const KEPT: usize = 128;
const KEPT_BYTES: usize = 1024;
/// A refusal counts with an equal one that is among this many of the latest, and this recent.
const MERGED_AMONG: usize = 10;
const MERGED_MILLIS: i64 = 60_000;

#[derive(PartialEq)]
struct Kind {
    reason: &'static str,
    context: &'static str,
    object: Vec<u8>,
    user: Vec<u8>,
}

struct Refusal {
    kind: Kind,
    id: u64,
    count: u64,
    client: String,
    /// Unix times in milliseconds.
    first: i64,
    last: i64,
}

#[derive(Default)]
pub(super) struct Refusals {
    /// Newest first.
    latest: VecDeque<Refusal>,
    next_id: u64,
}

pub(super) fn note(
    ctx: &Context,
    reason: &'static str,
    context: &'static str,
    object: &[u8],
    user: &[u8],
) {
    let [object, user] = [object, user].map(|text| text[..text.len().min(KEPT_BYTES)].to_vec());
    let kind = Kind {
        reason,
        context,
        object,
        user,
    };
    let mut client = String::new();
    client::describe(ctx.session, ctx.keys.now.time(), &mut client);
    client.pop();
    let now = ctx.keys.now.unix_millis();
    ctx.shared.refusals.borrow_mut().add(kind, client, now);
}

impl Refusals {
    fn add(&mut self, kind: Kind, client: String, now: i64) {
        let is_same = |other: &Refusal| other.kind == kind && now - other.last <= MERGED_MILLIS;
        let same = self.latest.iter().take(MERGED_AMONG).position(is_same);
        let (id, count, first) = match same.and_then(|index| self.latest.remove(index)) {
            Some(same) => (same.id, same.count + 1, same.first),
            None => {
                self.next_id += 1;
                (self.next_id - 1, 1, now)
            }
        };
        self.latest.truncate(KEPT - 1);
        self.latest.push_front(Refusal {
            kind,
            id,
            count,
            client,
            first,
            last: now,
        });
    }

    pub(super) fn clear(&mut self) {
        self.latest.clear();
    }

    pub(super) fn report(&self, most: usize, now: i64) -> Reply {
        let describe = |refusal: &Refusal| {
            let age = (now - refusal.last) as f64 / 1000.0;
            Reply::fields([
                ("count", Reply::count(refusal.count)),
                ("reason", Reply::bulk(refusal.kind.reason)),
                ("context", Reply::bulk(refusal.kind.context)),
                ("object", Reply::bulk(&refusal.kind.object)),
                ("username", Reply::bulk(&refusal.kind.user)),
                ("age-seconds", Reply::Double(age)),
                ("client-info", Reply::bulk(&refusal.client)),
                ("entry-id", Reply::count(refusal.id)),
                ("timestamp-created", Reply::Integer(refusal.first)),
                ("timestamp-last-updated", Reply::Integer(refusal.last)),
            ])
        };
        Reply::Array(self.latest.iter().take(most).map(describe).collect())
    }
}
