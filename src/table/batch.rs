//! The effects of one turn, and how far into the future they matter.

use super::effect::Effect;
use super::provenance::StoredOrigin;
use super::{Entry, Origin, Token};
use crate::clock::Time;

/// Capacity that an idle batch may keep.
const KEPT_BYTES: usize = 256 * 1024;

#[derive(Default)]
pub(crate) struct Batch {
    effects: Vec<u8>,
    discarding: bool,
    latest_end: Time,
    /// The first token drawn in this batch.
    first_token: Option<Token>,
    /// Keys written in this batch that have no deadline yet. A script may still give them one.
    open_ended: usize,
    /// The client that the last [`Effect::By`] named.
    origin: Option<Origin>,
}

/// What the batch needs to know of a key before or after an effect.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    token: Token,
    ends: Time,
}

impl Extent {
    pub(super) fn of(entry: &Entry) -> Self {
        Self {
            token: entry.token(),
            ends: entry.ends(),
        }
    }
}

impl Batch {
    pub(crate) fn is_empty(&self) -> bool {
        self.effects.is_empty()
    }

    /// The encoded effects, for [`super::Table::replay`].
    pub(crate) fn effects(&self) -> &[u8] {
        &self.effects
    }

    /// When every key that the batch touched has ended, both as it was before and as it is now.
    /// [`Time::NEVER`] if one has no deadline, or if scripts were loaded or a database flushed.
    pub(crate) fn reach(&self) -> Time {
        if self.open_ended > 0 {
            Time::NEVER
        } else {
            self.latest_end
        }
    }

    pub(super) fn drew(&mut self, token: Token) {
        self.first_token.get_or_insert(token);
    }

    pub(super) fn record(
        &mut self,
        effect: &Effect,
        before: Option<Extent>,
        after: Option<Extent>,
    ) {
        if self.discarding {
            return;
        }
        effect.encode(&mut self.effects);
        for (extent, step) in [(before, -1), (after, 1)] {
            let Some(Extent { token, ends }) = extent else {
                continue;
            };
            // A key whose token is from this batch had its earlier state counted when it drew it.
            if ends == Time::NEVER && self.first_token.is_some_and(|first| token >= first) {
                self.open_ended = self.open_ended.strict_add_signed(step);
            } else {
                self.latest_end = self.latest_end.max(ends);
            }
        }
    }

    pub(super) fn record_lasting(&mut self, effect: &Effect) {
        self.record(effect, None, None);
        self.latest_end = Time::NEVER;
    }

    /// Says who takes the leases that follow, unless that has been said.
    pub(super) fn attribute_to(&mut self, origin: Option<&Origin>) {
        if self.origin.as_ref() != origin {
            self.record(&Effect::By(StoredOrigin::of(origin)), None, None);
            self.origin = origin.cloned();
        }
    }

    pub(super) fn discard_effects(&mut self) {
        self.discarding = true;
    }

    pub(super) fn clear(&mut self) {
        self.effects.clear();
        self.effects.shrink_to(KEPT_BYTES);
        self.latest_end = Time(0);
        self.first_token = None;
        self.open_ended = 0;
        self.origin = None;
    }
}
