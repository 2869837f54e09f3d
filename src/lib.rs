//! Leasehold is a lock server that speaks the Redis protocol and never ends a lease early.
//!
//! Most people run the `leasehold` binary. This library starts the same server inside a test:
//! see [`Server`] and [`ManualClock`].

mod api;
mod budget;
mod cli;
mod clock;
mod cluster;
mod commands;
mod commit;
mod duration;
mod engine;
mod escape;
// Public only to the targets in `fuzz/`, whose build has none of the rest of `testing/`.
#[cfg(any(test, fuzzing))]
#[path = "testing/fuzz/mod.rs"]
pub mod fuzz;
mod glob;
mod http;
mod journal;
mod limits;
mod net;
mod password;
mod reload;
mod resp;
mod script;
mod secret;
mod server;
mod status;
mod table;
#[cfg(test)]
mod testing;
mod tools;
mod users;
mod version;

pub use cli::main;
pub use clock::ManualClock;
pub use server::Server;
