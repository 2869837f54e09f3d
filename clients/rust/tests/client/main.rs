//! What the conformance suite cannot reach through the driver. The server is `LEASEHOLD_BIN`, or
//! the one that cargo has built beside these tests.

mod connecting;
mod dropping;
mod holding;
mod relay;
mod reporting;
mod rig;
