//! The Redis protocol: requests from bytes, replies to bytes.

mod encode;
mod inline;
mod number;
mod reader;
mod reply;
#[cfg(test)]
mod tests;

pub(crate) use encode::{Protocol, encode, encode_bulk};
pub(crate) use number::{format_double, parse_double, parse_integer};
pub(crate) use reader::{Fault, Reader, Requests, Words};
pub(crate) use reply::{Reply, quotable};
