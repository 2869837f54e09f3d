//! Frees large values on a thread of their own, since freeing takes as long as they are large.

use std::sync::{LazyLock, mpsc};

use super::{Entry, Kind};

/// A value that takes less is freed sooner than it is sent.
pub(super) const SMALL_BYTES: usize = 8 * 1024;

static DISPOSAL: LazyLock<mpsc::Sender<Box<dyn Send>>> = LazyLock::new(|| {
    let (sender, garbage) = mpsc::channel();
    std::thread::Builder::new()
        .name("disposal".into())
        .spawn(move || garbage.into_iter().for_each(drop))
        .expect("a thread can be started");
    sender
});

pub(super) fn dispose(garbage: impl Send + 'static) {
    DISPOSAL
        .send(Box::new(garbage))
        .expect("its thread never ends");
}

pub(super) fn dispose_entry(entry: Entry) {
    if entry.kind() != Kind::String && entry.footprint() > SMALL_BYTES {
        dispose(entry);
    }
}
