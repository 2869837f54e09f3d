//! The commit interface over the journal.
