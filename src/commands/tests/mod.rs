//! The native commands, through the real engine on a manual clock.

mod backups;
mod blocked;
mod deadlock_model;
mod deadlocks;
mod field_expiry;
mod histories;
mod kinds;
mod large;
mod leaderless;
mod leases;
mod limits;
mod model;
mod model_commands;
mod monitoring;
mod notices;
mod observers;
mod plain_keys;
mod pops;
mod reports;
mod rights;
mod rights_walk;
mod sessions;
mod stock;
mod story;
mod tokens;
mod waiting;
