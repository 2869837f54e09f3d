//! The crash simulation.
