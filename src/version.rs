//! One number says what may be stored and sent: a directory's format, and a group's version.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Add one for any change that an earlier release would misread. docs/storage.md lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Version(pub u32);

impl Version {
    pub(crate) const FIRST: Self = Self(1);
    pub(crate) const LATEST: Self = Self(2);
}

impl Default for Version {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
