//! Leasehold.
#![allow(dead_code, unused_imports)]

mod clock;
mod limits;
mod resp;
mod script;
