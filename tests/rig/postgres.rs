//! A real PostgreSQL on loopback. It refuses to run as root, so root starts it as `nobody`.
#![allow(
    dead_code,
    reason = "the unit tests and the end-to-end tests each use some of it"
)]

use std::net::SocketAddr;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::{NamedTempFile, TempDir};

/// The user and group id of `nobody`.
const NOBODY: u32 = 65_534;
const PORT: u16 = 15_432;
const START_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A server with a database called `towline`. It stops when this is dropped.
pub struct Postgres {
    folder: TempDir,
    address: SocketAddr,
    /// This is `None` while the server is stopped.
    server: Option<Child>,
}

impl Postgres {
    /// Starts a new server on a random loopback address, so that no other test has its port.
    pub fn start() -> Self {
        let mut postgres = Self::without_data();
        let initdb = postgres
            .command_as_owner("initdb")
            .args(["--no-sync", "--auth=trust", "--username=towline"])
            .args(["--encoding=UTF8", "--locale=C"])
            .output()
            .unwrap();
        assert!(initdb.status.success(), "{initdb:?}");

        postgres.restart();
        postgres.sql("postgres", "CREATE DATABASE towline");
        postgres
    }

    /// Starts a standby that streams from this server.
    pub fn start_standby(&self) -> Self {
        let mut standby = Self::without_data();
        let copy = standby
            .command_as_owner("pg_basebackup")
            .args(["--write-recovery-conf", "--no-sync", "--checkpoint=fast"])
            .args(["--pgdata=data", "-d", &self.url()])
            .output()
            .unwrap();
        assert!(copy.status.success(), "{copy:?}");
        standby.restart();
        standby
    }

    fn without_data() -> Self {
        let folder = TempDir::new().unwrap();
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o700)).unwrap();
        if geteuid().is_root() {
            chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let [second, third, fourth] = rand::random::<[u8; 3]>();
        let ip = [127, second.clamp(1, 254), third, fourth.clamp(1, 254)];
        Self {
            folder,
            address: (ip, PORT).into(),
            server: None,
        }
    }

    /// Waits until this standby has all that `primary` has written so far, and promotes it.
    pub fn take_over_from(&self, primary: &Self) {
        let position = primary.query("SELECT pg_current_wal_flush_lsn()");
        let has_caught_up = format!("SELECT pg_last_wal_replay_lsn() >= '{position}'");
        let started = Instant::now();
        while self.query(&has_caught_up) != "t" {
            assert!(started.elapsed() < START_TIMEOUT, "the standby lags");
            std::thread::sleep(POLL_INTERVAL);
        }
        assert_eq!(self.query("SELECT pg_promote()"), "t");
    }

    /// Makes every session read-only or writable, including those that are open.
    pub fn set_read_only(&self, is_read_only: bool) {
        self.query(&format!(
            "ALTER SYSTEM SET default_transaction_read_only = {is_read_only}"
        ));
        self.query("SELECT pg_reload_conf()");
    }

    /// Stops the server at once, as a crash would.
    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            kill_process(Pid::from_child(&server), Signal::QUIT).unwrap();
            server.wait().unwrap();
        }
    }

    /// Stops the server if it is running, starts it, and waits until it accepts connections.
    pub fn restart(&mut self) {
        self.stop();
        let started = Instant::now();
        let server = self
            .command_as_owner("postgres")
            .args(["-h", &self.address.ip().to_string()])
            .args(["-p", &self.address.port().to_string()])
            // An empty directory turns the Unix socket off.
            .args(["-k", ""])
            .stderr(Stdio::null())
            .spawn();
        self.server = Some(server.unwrap());

        while !self.is_ready() {
            assert!(
                started.elapsed() < START_TIMEOUT,
                "PostgreSQL did not start"
            );
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Returns the URL of the database `towline`.
    pub fn url(&self) -> String {
        self.url_of("towline")
    }

    /// Returns the address at which the server listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Runs a statement in the database `postgres`, and returns its rows as text.
    pub fn query(&self, sql: &str) -> String {
        psql(&self.url_of("postgres"), sql)
    }

    /// Runs statements in `database`. They must succeed.
    pub fn sql(&self, database: &str, sql: &str) {
        psql(&self.url_of(database), sql);
    }

    /// Dumps the database `towline` with `pg_dump`.
    pub fn dump(&self) -> NamedTempFile {
        let dump = NamedTempFile::new().unwrap();
        let path = dump.path().to_str().unwrap();
        run_client("pg_dump", &["--clean", "--file", path, "-d", &self.url()]);
        dump
    }

    /// Replaces the tables with those in `dump`, in one transaction.
    pub fn load_dump(&self, dump: &NamedTempFile) {
        let path = dump.path().to_str().unwrap();
        let options = ["--single-transaction", "-v", "ON_ERROR_STOP=1"];
        let target = ["-f", path, "-d", &self.url()];
        run_client("psql", &[&options[..], &target].concat());
    }

    fn url_of(&self, database: &str) -> String {
        format!("postgres://towline@{}/{database}", self.address)
    }

    fn is_ready(&self) -> bool {
        let status = Command::new(program_path("pg_isready"))
            .args(["-q", "-d", &self.url_of("postgres")])
            .status();
        status.unwrap().success()
    }

    /// Prepares a program that must run as the owner of the data directory.
    fn command_as_owner(&self, name: &str) -> Command {
        let mut command = Command::new(program_path(name));
        command
            .env("PGDATA", self.folder.path().join("data"))
            .current_dir(&self.folder);
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Finds one of PostgreSQL's programs. They share a folder, so only `initdb` need be on `PATH`.
fn program_path(name: &str) -> PathBuf {
    let initdb = std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .find_map(|folder| folder.join("initdb").canonicalize().ok())
        .expect("initdb is not on PATH; use scripts/test");
    initdb.with_file_name(name)
}

/// Runs statements, which must succeed, and returns their rows as text.
pub fn psql(url: &str, sql: &str) -> String {
    let options = ["-v", "ON_ERROR_STOP=1", "--tuples-only", "--no-align"];
    let output = run_client("psql", &[&options[..], &["-c", sql, "-d", url]].concat());
    output.trim().to_owned()
}

fn run_client(name: &str, arguments: &[&str]) -> String {
    let output = Command::new(program_path(name)).args(arguments).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}
