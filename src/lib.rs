//! Leasehold.
#![allow(dead_code, unused_imports)]

mod clock;
mod engine;
mod journal;
mod limits;
mod resp;
mod script;
mod table;
