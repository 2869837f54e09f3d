//! The commands: one list, and a file for each family.

mod acl;
mod arguments;
mod backup;
mod categories;
mod client;
mod cluster;
mod config;
mod connection;
mod context;
mod deadlocks;
mod dispatch;
mod error;
mod expiry;
mod field_expiry;
mod floats;
mod group;
mod hashes;
mod info;
mod info_figures;
mod introspection;
mod key_specs;
mod keys;
mod list;
mod lists;
mod lock;
mod lock_reports;
mod login;
mod monitoring;
mod notices;
mod outcome;
mod overtaking;
mod pops;
mod portable;
mod pubsub;
#[cfg(test)]
mod reference;
mod refusals;
mod rights;
mod scanning;
mod scripting;
mod sentinel;
mod server;
mod session;
mod sets;
mod sorted_ranges;
mod sorted_sets;
mod strings;
mod syntax;
#[cfg(test)]
mod tests;
mod transactions;

pub(crate) use config::KeyspaceEvents;
pub(crate) use context::{Context, Host, Mode, Settings, Shared};
pub(crate) use deadlocks::{deadlock_reply, readable_cycles};
pub(crate) use dispatch::{execute, summarize};
pub(crate) use error::CommandError;
pub(crate) use group::{GroupChange, GroupRequest, member_address, member_name};
pub(crate) use info::status_fields;
pub(crate) use list::{catalog, exists, writes};
pub(crate) use lock::observation;
pub(crate) use login::WRONG_PASSWORD;
pub(crate) use monitoring::{Sighting, Stats, Totals};
pub(crate) use notices::Family;
pub(crate) use outcome::{BlockOn, Outcome, Wait};
pub(crate) use overtaking::{may_overtake, needs_every_client};
pub(crate) use pops::Pop;
pub(crate) use pubsub::Namespace;
pub(crate) use sentinel::SERVICE as SENTINEL_SERVICE;
pub(crate) use session::{Peer, Session};

pub(crate) use crate::table::{ClientId, Topic, Tracking};

use crate::resp::Reply;

/// A command's arguments, without its name.
type Args<'a> = &'a [&'a [u8]];

type CommandResult<T = Reply> = Result<T, CommandError>;
