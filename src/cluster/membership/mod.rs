//! Who is in the group: forming it, changing it, and keeping what it knows of its members current.

mod changes;
pub(super) mod founding;
pub(super) mod priority;
pub(super) mod removal;
mod transfer;
pub(super) mod upkeep;

pub(super) use changes::Changes;
