//! A real PgBouncer on loopback, with its default settings apart from the mode of pooling.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::geteuid;
use tempfile::TempDir;

use super::postgres::psql;
use super::{Daemon, Postgres, unique_address};

/// The pooler, which stops when this is dropped.
pub struct PgBouncer {
    process: Daemon,
    address: SocketAddr,
    _folder: TempDir,
}

impl PgBouncer {
    /// What the user `towline` logs in with.
    pub const PASSWORD: &str = "open-sesame";

    /// Starts a pooler for the database `towline`. `pool_mode` is `session`, `transaction` or
    /// `statement`.
    pub fn start(postgres: &Postgres, pool_mode: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
        let users = format!("\"towline\" \"{}\"\n", Self::PASSWORD);
        fs::write(folder.path().join("users"), users).unwrap();

        let address = unique_address();
        let server = postgres.address();
        let config = format!(
            "[databases]\n\
             towline = host={} port={}\n\
             [pgbouncer]\n\
             listen_addr = {}\n\
             listen_port = {}\n\
             unix_socket_dir =\n\
             auth_file = users\n\
             pool_mode = {pool_mode}\n",
            server.ip(),
            server.port(),
            address.ip(),
            address.port(),
        );
        fs::write(folder.path().join("pgbouncer.ini"), config).unwrap();

        let mut command = Command::new("pgbouncer");
        // It refuses to run as root.
        if geteuid().is_root() {
            command.args(["--user", "nobody"]);
        }
        let process = Daemon::start(command.arg("pgbouncer.ini").current_dir(&folder));
        process.await_log("process up");
        Self {
            process,
            address,
            _folder: folder,
        }
    }

    /// Returns the URL of the database, with the password.
    pub fn url(&self) -> String {
        let password = Self::PASSWORD;
        format!("postgres://towline:{password}@{}/towline", self.address)
    }

    /// Runs a statement as another client of the pooler, and returns its rows as text.
    pub fn query(&self, sql: &str) -> String {
        psql(&self.url(), sql)
    }

    /// Returns all that the pooler has logged.
    pub fn log(&self) -> String {
        self.process.log()
    }
}
