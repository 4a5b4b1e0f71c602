//! Hubs that reach PostgreSQL through a real PgBouncer.

use serde_json::json;

use super::storage::*;
use super::{hub_with_chart, web_in_round};
use crate::support::*;

#[test]
fn replicas_work_through_transaction_pooling_and_leave_nothing_in_its_sessions() {
    let postgres = Postgres::start();
    let pooler = PgBouncer::start(&postgres, "transaction");
    let first = hub_with_chart(&["--database-url", &pooler.url()]);
    let second = first.replica();

    // A change and a request for a preview both have to pass from one replica to the other.
    let site = Site::for_hub(&first);
    let _agent = site.start_agent(&second.url());
    first.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({})));
    let changed = site.app_profile("web", "1.0.0", &json!({"replicas": 7}));
    let diff = first.run_with_input("diff -f -", changed.to_string().as_bytes());
    assert_contains(diff.fails(1, "").stdout, "+  replicas: 7");
    back_up(&second, &second.file("backup")).ok();

    let leftovers = "SELECT name FROM pg_prepared_statements \
        UNION SELECT pg_listening_channels() \
        UNION SELECT name FROM pg_settings WHERE name LIKE '%timeout' AND source = 'session'";
    assert_eq!(pooler.query(leftovers), "");
    assert_not_contains(pooler.log(), "WARNING");
    for hub in [&first, &second] {
        assert_not_contains(hub.log(), "database failed");
        assert_not_contains(hub.log(), PgBouncer::PASSWORD);
    }
}

#[test]
fn hubs_recover_when_the_pooler_keeps_connections_that_are_read_only() {
    let postgres = Postgres::start();
    for (round, pool_mode) in [(1, "session"), (3, "transaction")] {
        postgres.query("DROP DATABASE towline WITH (FORCE)");
        postgres.query("CREATE DATABASE towline");
        let pooler = PgBouncer::start(&postgres, pool_mode);
        let first = hub_with_chart(&["--database-url", &pooler.url()]);
        let second = first.replica();
        let _fleet = SimulatedFleet::start(&first, &[second.url()], 2);
        first.apply_until_healthy(&web_in_round(round));

        // A session that begins now stays read-only for good, like one to a demoted server.
        postgres.query("ALTER DATABASE towline SET default_transaction_read_only = on");
        postgres.query(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'towline'",
        );
        eventually_contains(|| pooler.log(), "client disconnect");
        postgres.query("ALTER DATABASE towline RESET default_transaction_read_only");

        eventually_succeeds(|| first.try_apply(&web_in_round(round + 1)));
        second.wait("profile/web", "healthy");
    }
}

#[test]
fn statement_pooling_and_a_wrong_password_stop_a_start_with_their_cause() {
    let postgres = Postgres::start();
    let pooler = PgBouncer::start(&postgres, "statement");
    let mistyped = pooler.url().replace(PgBouncer::PASSWORD, "open-barley");

    for (url, cause) in [
        (
            pooler.url(),
            "set PgBouncer's pool_mode to transaction or session",
        ),
        (mistyped, "authentication failed"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let mut command = hub_command(folder.path());
        let outcome = run(command.env("TOWLINE_DATABASE_URL", url), b"");
        assert_not_contains(outcome.fails(1, cause).stderr, "open-");
    }
}
