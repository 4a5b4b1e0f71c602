//! Hubs whose PostgreSQL fails over to a real streaming standby, or stops answering.

use std::net::SocketAddr;

use sqlx::{Connection, PgConnection};

use super::storage::*;
use super::{hub_with_chart, web_in_round};
use crate::support::*;

/// The servers trust every client, so this only shows whether a password is ever printed.
const PASSWORD: &str = "open-sesame";

fn url_of(hosts: &[SocketAddr]) -> String {
    let hosts: Vec<_> = hosts.iter().map(SocketAddr::to_string).collect();
    let query = "target_session_attrs=read-write&connect_timeout=2";
    format!(
        "postgres://towline:{PASSWORD}@{}/towline?{query}",
        hosts.join(",")
    )
}

/// Returns how many of the hubs' sessions meet an SQL condition on `pg_stat_activity`.
fn count_sessions(postgres: &Postgres, condition: &str) -> usize {
    let select = "SELECT COUNT(*) FROM pg_stat_activity WHERE application_name = 'towline'";
    let count = postgres.query(&format!("{select} AND {condition}"));
    count.parse().unwrap()
}

#[test]
fn replicas_leave_a_demoted_server_that_stays_up_for_the_promoted_standby() {
    // The first host is down, and the second is read-only.
    let primary = Postgres::start();
    let standby = primary.start_standby();
    let url = url_of(&[unique_address(), standby.address(), primary.address()]);
    let first = hub_with_chart(&["--database-url", &url]);
    let second = first.replica();
    let fleet = SimulatedFleet::start(&first, &[second.url()], 2);
    first.apply_until_healthy(&web_in_round(1));

    // For a while no server accepts writes. The hubs say so, and one that starts now waits.
    primary.set_read_only(true);
    let folder = copy_of(first.folder.path());
    let late = Daemon::start(hub_command(folder.path()).args(["--database-url", &url]));
    late.await_log("waiting for the database");
    let is_read_only = format!("{} is read-only", primary.address());
    eventually_contains(|| first.scrape("/readyz"), &is_read_only);
    first.run("get clusters").fails(1, &is_read_only);

    standby.take_over_from(&primary);
    late.await_log("the hub listens");
    eventually_succeeds(|| first.try_apply(&web_in_round(2)));
    second.wait("profile/web", "healthy");
    fleet.await_connected();
    eventually_eq(|| second.metric("database_up"), 1);
    assert_eq!(first.count_events("HistoryLost"), 0);

    // All three listen for each other at the new server, and have left the old one.
    eventually_eq(|| count_sessions(&standby, "query LIKE 'LISTEN%'"), 3);
    eventually_eq(|| count_sessions(&primary, "true"), 0);
    run_on_data_dir(
        first.folder.path(),
        &format!("admin-config --database-url {url}"),
    )
    .ok();
    for log in [first.log(), late.log(), first.scrape("/readyz")] {
        assert_not_contains(log, PASSWORD);
    }
}

/// Takes the lock for which every hub's writer waits, until the connection is closed.
fn take_write_lock(postgres: &Postgres) -> PgConnection {
    block_on(async {
        let mut connection = PgConnection::connect(&postgres.url()).await.unwrap();
        let lock = sqlx::raw_sql("SELECT pg_advisory_lock(8390045840745063)");
        lock.execute(&mut connection).await.unwrap();
        connection
    })
}

#[test]
fn a_hub_leaves_a_server_that_hangs_and_does_not_return_when_it_wakes_up() {
    let primary = Postgres::start();
    let standby = primary.start_standby();
    let network = TcpProxy::to(primary.address());
    let url = url_of(&[network.address, standby.address()]);
    let hub = Hub::start(&["--database-url", &url]);

    // The server goes silent in the middle of a call, and closes no socket.
    let lock = take_write_lock(&primary);
    std::thread::scope(|scope| {
        scope.spawn(|| hub.run("cluster create meanwhile --offline"));
        eventually_eq(|| count_sessions(&primary, "wait_event = 'advisory'"), 1);
        network.hang();
        standby.take_over_from(&primary);
        hub.await_log("stopped answering");
    });
    eventually_succeeds(|| hub.run("cluster create after --offline"));

    // The old server accepts writes again, and the hub has to make new connections.
    block_on(lock.close()).unwrap();
    network.reset();
    standby.query(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'towline'",
    );
    eventually_succeeds(|| hub.run("get clusters"));
    hub.run("get cluster after").ok();
}

#[test]
fn a_slow_call_goes_on_and_one_whose_answer_is_lost_gives_up_the_write_lock() {
    let postgres = Postgres::start();
    let network = TcpProxy::to(postgres.address());
    let hub = Hub::start(&["--database-url", &url_of(&[network.address])]);

    let lock = take_write_lock(&postgres);
    std::thread::scope(|scope| {
        // The hub has asked after its call once by now, and has been told that it only waits.
        let command = scope.spawn(|| hub.run("cluster create meanwhile --offline"));
        let has_waited = "wait_event = 'advisory' AND query_start < now() - interval '6 s'";
        eventually_eq(|| count_sessions(&postgres, has_waited), 1);
        assert!(!command.is_finished());

        // The hub's session gets the lock, but the network has forgotten its connection.
        network.hang_open_connections();
        block_on(lock.close()).unwrap();
        hub.await_log("stopped answering");
    });

    // The server itself would end that session only after a minute.
    hub.run("cluster create after --offline").ok();
    let has_lingered = "state = 'idle in transaction' AND query LIKE '%pg_advisory_xact_lock%' \
        AND xact_start < now() - interval '6 s'";
    assert_eq!(count_sessions(&postgres, has_lingered), 0);
}
