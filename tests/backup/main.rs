//! `backup`, `restore` and `verify`, with real servers and groups.

mod files;
mod group;
mod lone;
mod rig;
#[path = "../support/mod.rs"]
mod support;
