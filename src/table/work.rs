//! A count of the table's searching, which INFO shows. It should grow with the number of requests,
//! and hardly with the number of holders and waiters.

use std::cell::Cell;

thread_local! {
    /// A table lives on its engine's thread, and its trees have no way back to it.
    static STEPS: Cell<u64> = const { Cell::new(0) };
}

pub(super) fn count_step() {
    STEPS.set(STEPS.get() + 1);
}

/// Requests judged and tree nodes visited on this thread.
pub(crate) fn search_steps() -> u64 {
    STEPS.get()
}
