//! Tokio's watch channel wakes its receivers in a random order. This one keeps their order.

use std::rc::Rc;

use futures_util::FutureExt;
use openraft::async_runtime::watch::{RecvError, SendError, Watch, WatchReceiver, WatchSender};
use tokio::sync::{Notify, watch};
use tokio::task::coop::unconstrained;

pub(crate) struct Ordered;
pub(crate) struct Sender<T>(watch::Sender<T>, Rc<Notify>);
pub(crate) struct Receiver<T>(watch::Receiver<T>, Rc<Notify>);

impl Watch for Ordered {
    type Sender<T> = Sender<T>;
    type Receiver<T> = Receiver<T>;
    type Ref<'a, T: 'a> = watch::Ref<'a, T>;

    fn channel<T>(first: T) -> (Sender<T>, Receiver<T>) {
        let sender = Sender(watch::Sender::new(first), Rc::default());
        let receiver = sender.subscribe();
        (sender, receiver)
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1.clone())
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1.clone())
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.1.notify_waiters();
    }
}

impl<T> WatchSender<Ordered, T> for Sender<T> {
    fn send(&self, value: T) -> Result<(), SendError<T>> {
        self.1.notify_waiters();
        self.0.send(value).map_err(|error| SendError(error.0))
    }

    fn send_if_modified<F: FnOnce(&mut T) -> bool>(&self, modify: F) -> bool {
        let is_modified = self.0.send_if_modified(modify);
        if is_modified {
            self.1.notify_waiters();
        }
        is_modified
    }

    fn borrow_watched(&self) -> watch::Ref<'_, T> {
        self.0.borrow()
    }

    fn subscribe(&self) -> Receiver<T> {
        Receiver(self.0.subscribe(), self.1.clone())
    }
}

impl<T> WatchReceiver<Ordered, T> for Receiver<T> {
    async fn changed(&mut self) -> Result<(), RecvError> {
        loop {
            match unconstrained(self.0.changed()).now_or_never() {
                Some(changed) => return changed.or(Err(RecvError(()))),
                None => self.1.notified().await,
            }
        }
    }

    fn borrow_watched(&self) -> watch::Ref<'_, T> {
        self.0.borrow()
    }

    fn borrow_and_update(&mut self) -> watch::Ref<'_, T> {
        self.0.borrow_and_update()
    }
}
