//! Everything that differs between SQLite and PostgreSQL, apart from migrations.
//!
//! `pools` connects and begins an [`SqlTx`], which runs the same statements on either database.
//! `batches` runs them for many rows, and `value` has the types of arguments and rows.
//! `notifications` wakes a hub when another writes. `postgres` finds the primary server, and
//! follows it through a failover.

mod batches;
mod location;
mod notifications;
mod pools;
mod postgres;
mod sql_tx;
mod value;

pub use location::DatabaseLocation;
pub use notifications::WriteListener;
pub use pools::{MAX_LOG_BYTES, Pools};
pub use postgres::{PostgresError, UrlError};
pub use sql_tx::SqlTx;
pub(super) use value::args;
pub use value::{Record, Value};
