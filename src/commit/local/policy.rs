//! A lone server's settings for its journal.

use std::time::Duration;

use crate::commit::snapshotter::Pacing;
use crate::journal::SegmentSizes;

/// What the flags ask for.
#[derive(Clone, Copy)]
pub(crate) struct Policy {
    pub sync_every_write: bool,
    pub max_recovery_wait: Duration,
    pub start_wait: Duration,
    pub tuning: Tuning,
}

/// Sizes that tests shrink, so that a short history crosses every boundary.
#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    pub segments: SegmentSizes,
    pub token_block: u64,
    pub snapshots: Pacing,
}

impl Tuning {
    pub(crate) const DEFAULT: Self = Self {
        segments: SegmentSizes::DEFAULT,
        token_block: 1 << 20,
        snapshots: Pacing {
            log_slack: 4 * 1024 * 1024,
            slice: 32 * 1024,
            spacing_millis: 1000,
        },
    };
}
