//! One function for each target in `fuzz/`. Each takes any bytes, and panics only on a bug.

mod scripts;
mod storage;
#[cfg(test)]
mod tests;
mod text;

pub use crate::cluster::fuzz::{peer_messages, peer_proofs};
pub use scripts::{script_text, script_values};
pub use storage::{backup, effects, log, member, snapshot};
pub use text::{glob, inline, requests, secret_file, server_info, users_file};
