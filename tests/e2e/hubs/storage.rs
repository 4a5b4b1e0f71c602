//! Helpers for the tests that copy, damage and restore a hub's data.

use std::fs;
use std::path::Path;
use std::process::Command;

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Row, SqliteConnection};
use tempfile::TempDir;
use towline_link::trust::JoinToken;

use crate::support::*;

async fn open_sqlite(file: &Path) -> SqliteConnection {
    let options = SqliteConnectOptions::new()
        .filename(file)
        .busy_timeout(WAIT_TIMEOUT);
    options.connect().await.unwrap()
}

/// Runs statements on a SQLite file, as another process would. It returns the first column of the
/// rows, which must be text.
pub fn run_sql(file: &Path, statements: &str) -> Vec<String> {
    block_on(async {
        let mut connection = open_sqlite(file).await;
        let rows = sqlx::raw_sql(AssertSqlSafe(statements))
            .fetch_all(&mut connection)
            .await
            .unwrap();
        connection.close().await.unwrap();
        rows.iter().map(|row| row.get(0)).collect()
    })
}

/// Moves all of SQLite's write-ahead log into the file, as tools that replicate it do.
pub fn checkpoint_sqlite(file: &Path) {
    block_on(async {
        let mut connection = open_sqlite(file).await;
        let row = sqlx::query("PRAGMA wal_checkpoint(TRUNCATE)")
            .fetch_one(&mut connection)
            .await
            .unwrap();
        assert_eq!(row.get::<i64, _>(0), 0, "the checkpoint was blocked");
        connection.close().await.unwrap();
    });
}

/// Removes what a killed hub leaves of SQLite's write-ahead log, so that another `hub.db` can be
/// put in place.
pub fn remove_write_ahead_log(hub: &Hub) {
    _ = fs::remove_file(hub.file("hub.db-wal"));
    _ = fs::remove_file(hub.file("hub.db-shm"));
}

/// Copies a folder with its permissions.
pub fn copy_of(folder: &Path) -> TempDir {
    let copy = TempDir::new().unwrap();
    let mut command = Command::new("cp");
    command.arg("-a").arg(folder.join(".")).arg(copy.path());
    run(&mut command, b"").ok();
    copy
}

/// Stops the hub, copies its data directory, and starts it again.
pub fn snapshot(hub: &mut Hub) -> TempDir {
    hub.stop();
    let copy = copy_of(hub.folder.path());
    hub.restart();
    copy
}

/// Prepares `towline hub` on a data directory, for a test that expects it not to start.
pub fn hub_command(folder: &Path) -> Command {
    let mut command = towline(["hub", "--listen", &unique_address().to_string()]);
    command.arg("--data-dir").arg(folder);
    // The test repository leads to a closed loopback port, so the hub never dials out.
    let closed_port = unique_address();
    command.arg(format!("--chart-mirror={REPOSITORY}=http://{closed_port}"));
    command
}

/// Starts a hub on `folder`, and asserts that it exits with an error that contains `message`.
#[track_caller]
pub fn assert_start_is_refused(folder: &Path, flags: &[&str], message: &str) {
    let mut hub = Daemon::start(hub_command(folder).args(flags));
    let log = eventually(
        || hub.log(),
        |log| log.to_lowercase().contains("error") || log.contains("the hub listens"),
    );
    assert_not_contains(log, "the hub listens");
    assert_eq!(hub.await_exit(), Some(1));
    assert_contains(hub.log(), message);
}

/// Runs a subcommand of `towline hub`, such as `confirm --all`, on a data directory.
pub fn run_on_data_dir(folder: &Path, line: &str) -> Outcome {
    let mut command = towline(["hub"]);
    command
        .args(line.split_whitespace())
        .arg("--data-dir")
        .arg(folder);
    run(&mut command, b"")
}

/// Runs `towline backup`, without a passphrase.
pub fn back_up(hub: &Hub, backup: &Path) -> Outcome {
    hub.run(&format!("backup -o {}", backup.display()))
}

/// Runs `towline restore` into the data directory `folder`. An empty `passphrase` means none.
pub fn restore(backup: &Path, folder: &Path, flags: &[&str], passphrase: &str) -> Outcome {
    let mut command = towline(["restore"]);
    command
        .arg(backup)
        .arg("--data-dir")
        .arg(folder)
        .args(flags)
        .env("TOWLINE_PASSPHRASE", passphrase);
    run(&mut command, b"")
}

/// Backs the hub up, calls `after_backup`, and returns a new data directory with the backup in it.
pub fn back_up_and_restore(hub: &Hub, after_backup: impl FnOnce()) -> TempDir {
    let files = TempDir::new().unwrap();
    let backup = files.path().join("backup");
    back_up(hub, &backup).ok();
    after_backup();

    let restored = TempDir::new().unwrap();
    restore(&backup, restored.path(), &[], "").succeeds_saying("towline hub confirm --data-dir");
    restored
}

/// Runs `get clusters` with the operator config whose text is `config`.
pub fn list_clusters_as(hub: &Hub, config: &str) -> Outcome {
    hub.run_with_input("get clusters --config -", config.as_bytes())
}

/// Returns the part of a join token that is not secret, by which commands name it.
pub fn token_id(token: &str) -> String {
    token.parse::<JoinToken>().unwrap().id
}
