//! A small value that tasks on the engine's thread read, and wait on.

use std::cell::Cell;

use tokio::sync::Notify;

/// Unlike tokio's watch channel, it wakes tasks in order, so that a simulation replays.
#[derive(Default)]
pub(crate) struct Watched<T: Copy> {
    value: Cell<T>,
    changed: Notify,
}

impl<T: Copy + PartialEq> Watched<T> {
    pub(crate) fn get(&self) -> T {
        self.value.get()
    }

    pub(crate) fn set(&self, value: T) {
        if self.value.replace(value) != value {
            self.changed.notify_waiters();
        }
    }

    pub(crate) async fn until(&self, is_reached: impl Fn(T) -> bool) {
        while !is_reached(self.get()) {
            self.changed.notified().await;
        }
    }
}
