//! The one task that owns the table.

mod commit;
mod durable;
