//! The server as clients meet it: real sockets, and a clock that the test moves.

mod bad_input;
mod client;
mod client_memory;
mod collections;
mod connections;
mod locks;
mod memory;
mod notifications;
mod process;
#[path = "../support/mod.rs"]
mod support;
