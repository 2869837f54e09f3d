//! Simulations, and the stand-ins that they run the real code on.

mod crash;
pub(crate) mod fake_disk;
pub(crate) mod group;
pub(crate) mod rig;
