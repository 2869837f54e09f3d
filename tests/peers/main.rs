//! How real members find each other, and what crosses the network between them.

mod addresses;
mod encryption;
mod rig;
#[path = "../support/mod.rs"]
mod support;
