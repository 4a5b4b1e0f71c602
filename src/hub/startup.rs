//! Decides whether a hub that cannot start waits for PostgreSQL, or exits.

use crate::error::Error;
use crate::store;

/// Returns whether a start that failed with `error` is to be tried again.
pub fn should_wait_for_database(error: &anyhow::Error, has_run_before: bool) -> bool {
    let cause = match error.downcast_ref::<Error>() {
        Some(Error::Store(cause)) => Some(&**cause),
        _ => error.downcast_ref::<store::Error>(),
    };
    match cause {
        Some(store::Error::Postgres(cause)) => cause.is_worth_waiting_at_start(has_run_before),
        Some(store::Error::Database(cause)) => is_interruption(cause),
        _ => false,
    }
}

/// Returns whether a transaction failed because its server went away or was demoted meanwhile.
fn is_interruption(error: &sqlx::Error) -> bool {
    // These SQLSTATEs are for a lost connection, a read-only server, and a server that shuts down.
    const CODE_PREFIXES: [&str; 3] = ["08", "25006", "57P"];
    match error {
        sqlx::Error::Io(_) => true,
        sqlx::Error::Database(refusal) => {
            let code = refusal.code().unwrap_or_default();
            CODE_PREFIXES.iter().any(|prefix| code.starts_with(prefix))
        }
        _ => false,
    }
}
