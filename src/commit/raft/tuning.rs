//! Sizes that tests shrink, so that a short history crosses every boundary.

use crate::commit::snapshotter::Pacing;
use crate::journal::SegmentSizes;

#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    pub segments: SegmentSizes,
    pub snapshots: Pacing,
    /// The end of the log that stays in memory, and outlasts a snapshot.
    pub recent_bytes: usize,
}

impl Tuning {
    pub(crate) const DEFAULT: Self = Self {
        segments: SegmentSizes::DEFAULT,
        snapshots: Pacing {
            log_slack: 8 << 20,
            slice: 32 * 1024,
            spacing_millis: 0,
        },
        recent_bytes: 4 << 20,
    };
}
