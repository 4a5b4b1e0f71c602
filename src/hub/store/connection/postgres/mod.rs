//! Connections to PostgreSQL that follow its primary server through a failover.
//!
//! Every transaction begins by checking that its server accepts writes, and no call waits for a
//! server that has stopped answering. Nothing is left in a session after a transaction, so a pooler
//! such as PgBouncer may stand in between.
//!
//! Start at `pool`, which hands out the transactions of `transaction`. It finds a server with
//! `search`, among the hosts that `url` has read. `begin` has the check, and `watchdog` tells a
//! slow call from one that will never be answered.
//!
//! sqlx's own pool does not fit. It knows one host, hides why it cannot connect, and waits without
//! a limit for a connection that is handed back.

mod begin;
mod error;
mod pool;
mod search;
mod transaction;
mod url;
mod watchdog;

pub use error::{PostgresError, UrlError};
pub use pool::PostgresPool;
pub use search::Primary;
pub use transaction::PostgresTx;
pub use url::PostgresUrl;
