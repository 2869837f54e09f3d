//! The layer under [`Client`](crate::Client): one request at a time, and nothing in the background.
//!
//! It is for programs that keep their own schedule, as `leasehold run` does, or that send other
//! commands. Nothing here renews a lease, or gives one back when a future is dropped.

mod clock;
mod connection;
mod failure;
mod holding;
mod login;
mod pool;
mod record;

pub use clock::Moment;
pub use connection::{Connection, Pinned, RETRY_PAUSE, Servers};
pub use holding::{Holding, Remaining, Renewal, Terms, millis, new_owner, observe};
pub use login::{Login, parse_url};
pub use record::{Record, scan};

pub(crate) use failure::{Failure, within};
pub(crate) use pool::Pool;
