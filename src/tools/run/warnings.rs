//! Warnings given while a lease may be held. A thread writes them, because standard error can be a
//! full pipe or a paused terminal, and renewals must not wait for that.

use std::fmt::Display;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;
use std::{io, thread};

use crate::tools::output::warn;

/// Warnings past this many unwritten ones are dropped.
const BACKLOG: usize = 16;
const LONGEST_FLUSH: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) struct Warnings(SyncSender<Item>);

enum Item {
    Warning(String),
    /// Dropped once all that came before it is written.
    Marker(mpsc::Sender<()>),
}

impl Warnings {
    /// The thread inherits the signal mask, so call this after `Signals::catch`.
    pub(super) fn start() -> io::Result<Self> {
        let (sender, items) = mpsc::sync_channel(BACKLOG);
        thread::Builder::new().spawn(move || {
            for item in items {
                match item {
                    Item::Warning(text) => warn(text),
                    Item::Marker(marker) => drop(marker),
                }
            }
        })?;
        Ok(Self(sender))
    }

    pub(super) fn give(&self, message: impl Display) {
        let _ = self.0.try_send(Item::Warning(message.to_string()));
    }

    /// Waits a little for them to be written, before the process stops or exits.
    pub(super) fn flush(&self) {
        let (marker, dropped) = mpsc::channel();
        let _ = self.0.try_send(Item::Marker(marker));
        let _ = dropped.recv_timeout(LONGEST_FLUSH);
    }
}
