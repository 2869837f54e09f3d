#![doc = include_str!("../README.md")]

mod acquiring;
mod alarm;
mod client;
mod election;
mod error;
mod holder;
mod keeper;
mod lease;
mod notices;
pub mod raw;
mod releasing;
pub mod reports;
mod request;
mod status;
mod stock;

/// The version of the `redis` crate that [`Client::from_redis`] and [`Builder::tls`] take.
pub use redis;

pub use client::{Builder, Client};
pub use election::{Leader, Observer};
pub use error::{Error, ErrorKind, Result};
pub use holder::Holder;
pub use lease::{Lease, Session};
pub use request::LeaseRequest;
pub use status::Loss;
pub use stock::{Reservation, Stock};

/// No code here panics while it holds a mutex.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().expect("the mutex is not poisoned")
}
