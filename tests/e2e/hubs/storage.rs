//! What the tests of lost and damaged data share.

use std::fs;
use std::path::Path;
use std::process::Command;

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Row};
use tempfile::TempDir;

use super::*;

/// Runs statements on a SQLite file, as another process would. Gives the first column of the rows, which must be text.
pub fn sqlite(file: &Path, statements: &str) -> Vec<String> {
    block_on(async {
        let options = SqliteConnectOptions::new()
            .filename(file)
            .busy_timeout(PATIENCE);
        let mut connection = options.connect().await.unwrap();
        let rows = sqlx::raw_sql(AssertSqlSafe(statements))
            .fetch_all(&mut connection)
            .await
            .unwrap();
        connection.close().await.unwrap();
        rows.iter().map(|row| row.get(0)).collect()
    })
}

pub fn copy_of(folder: &Path) -> TempDir {
    let copy = TempDir::new().unwrap();
    run(
        Command::new("cp")
            .arg("-a")
            .arg(folder.join("."))
            .arg(copy.path()),
        b"",
    )
    .ok();
    copy
}

/// Stops the hub for as long as it takes to copy its directory.
pub fn snapshot(hub: &mut Hub) -> TempDir {
    hub.process.take().unwrap().stop();
    let copy = copy_of(hub.folder.path());
    hub.restart();
    copy
}

/// Starts a hub that must refuse to run, and gives what it said.
#[track_caller]
pub fn refusal(folder: &Path, flags: &[&str]) -> String {
    let mut command = towline(["hub", "--listen", &own_address().to_string(), "--data-dir"]);
    let mut hub = Daemon::start(command.arg(folder).args(flags));
    let log = eventually(
        || hub.log(),
        |log| log.to_lowercase().contains("error") || log.contains("the hub listens"),
    );
    assert!(!log.contains("the hub listens"), "{log}");
    assert_eq!(hub.await_exit(), Some(1));
    hub.log()
}

/// Runs `towline hub WORDS` on a data directory.
pub fn at_hub(folder: &Path, words: &str) -> Outcome {
    run(
        towline(["hub"])
            .args(words.split_whitespace())
            .arg("--data-dir")
            .arg(folder),
        b"",
    )
}

/// Gives the restored directory.
pub fn back_up_and_restore(hub: &Hub, meanwhile: impl FnOnce()) -> TempDir {
    let files = TempDir::new().unwrap();
    let backup = files.path().join("backup");
    hub.run(&format!("backup -o {}", backup.display())).ok();
    meanwhile();
    let restored = TempDir::new().unwrap();
    let outcome = run(
        towline(["restore"])
            .arg(&backup)
            .arg("--data-dir")
            .arg(restored.path()),
        b"",
    );
    outcome.fails(0, "towline hub confirm --data-dir");
    restored
}

/// `config` is the text of an operator config.
pub fn list_clusters_as(hub: &Hub, config: &str) -> Outcome {
    hub.run_with("get clusters --config -", config.as_bytes())
}

pub fn admin_config(hub: &Hub) -> String {
    fs::read_to_string(hub.config()).unwrap()
}

/// A profile for the simulated agents, with this version of the test chart.
pub fn web_at(version: &str) -> Value {
    wanting("web", REPOSITORY, "app", version)
}

pub fn token_id(token: &str) -> String {
    token.parse::<towline_link::trust::JoinToken>().unwrap().id
}

/// Moves all of SQLite's log into the file, as tools that replicate it do.
pub fn sqlite_checkpoint(file: &Path) {
    block_on(async {
        let mut connection = SqliteConnectOptions::new()
            .filename(file)
            .busy_timeout(PATIENCE)
            .connect()
            .await
            .unwrap();
        let row = sqlx::query("PRAGMA wal_checkpoint(TRUNCATE)")
            .fetch_one(&mut connection)
            .await
            .unwrap();
        assert_eq!(row.get::<i64, _>(0), 0, "the checkpoint was blocked");
        connection.close().await.unwrap();
    });
}
