//! A real PostgreSQL on loopback. It does not run as root, so root starts it as `nobody`.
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
use tempfile::TempDir;

const NOBODY: u32 = 65_534;

pub struct Postgres {
    folder: TempDir,
    address: SocketAddr,
    server: Option<Child>,
}

/// Its programs stand together, and only one need be on PATH.
fn program(name: &str) -> PathBuf {
    let on_path = std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .find_map(|folder| folder.join("initdb").canonicalize().ok());
    on_path
        .expect("initdb is not on PATH; use scripts/test")
        .with_file_name(name)
}

impl Postgres {
    pub fn start() -> Self {
        let [a, b, c] = rand::random::<[u8; 3]>();
        let folder = TempDir::new().unwrap();
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o700)).unwrap();
        if geteuid().is_root() {
            chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let mut postgres = Self {
            folder,
            address: ([127, a.clamp(1, 254), b, c.clamp(1, 254)], 15_432).into(),
            server: None,
        };
        let made = postgres
            .as_owner("initdb")
            .args([
                "--no-sync",
                "--auth=trust",
                "--username=towline",
                "--encoding=UTF8",
                "--locale=C",
            ])
            .output()
            .unwrap();
        assert!(made.status.success(), "{made:?}");
        postgres.restart();
        postgres.sql("postgres", "CREATE DATABASE towline");
        postgres
    }

    fn as_owner(&self, name: &str) -> Command {
        let mut command = Command::new(program(name));
        command
            .env("PGDATA", self.folder.path().join("data"))
            .current_dir(&self.folder);
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// As a crash would.
    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            kill_process(Pid::from_child(&server), Signal::QUIT).unwrap();
            server.wait().unwrap();
        }
    }

    pub fn restart(&mut self) {
        self.stop();
        let host = self.address.ip().to_string();
        let port = self.address.port().to_string();
        let began = Instant::now();
        self.server = Some(
            self.as_owner("postgres")
                .args(["-h", &host, "-p", &port, "-k", ""])
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        while !Command::new(program("pg_isready"))
            .args(["-q", "-d", &self.url_of("postgres")])
            .status()
            .unwrap()
            .success()
        {
            assert!(
                began.elapsed() < Duration::from_secs(120),
                "PostgreSQL did not start"
            );
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    pub fn url(&self) -> String {
        self.url_of("towline")
    }

    fn url_of(&self, database: &str) -> String {
        format!("postgres://towline@{}/{database}", self.address)
    }

    pub fn sql(&self, database: &str, sql: &str) {
        self.tool(
            "psql",
            &[
                "-v",
                "ON_ERROR_STOP=1",
                "-c",
                sql,
                "-d",
                &self.url_of(database),
            ],
        );
    }

    pub fn tool(&self, name: &str, arguments: &[&str]) {
        let output = Command::new(program(name))
            .args(arguments)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}
