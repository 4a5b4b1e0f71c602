//! Everything that differs between SQLite and PostgreSQL, apart from migrations.
//!
//! `pools` connects and begins an [`SqlTx`], which runs the same statements on either database.
//! `value` has the types of arguments and rows. `notifications` wakes a hub when another writes.

mod location;
mod notifications;
mod pools;
mod sql_tx;
mod value;

pub use location::DatabaseLocation;
pub use notifications::WriteListener;
pub use pools::Pools;
pub use sql_tx::SqlTx;
pub(super) use value::args;
pub use value::{Record, Value};
