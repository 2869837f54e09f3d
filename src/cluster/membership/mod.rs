//! Who is in the group: forming it, changing it, and keeping what it knows of its members current.

mod changes;
pub(super) mod founding;
pub(super) mod upkeep;

pub(super) use changes::Changes;
