//! A real OCI registry, and pushing charts to it. `registry_images` adds container images.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use super::certificates::Certificates;
use super::{Daemon, chart, eventually, run, unique_address};

/// A running `docker-registry`, which stores its content in a temporary folder.
pub struct Registry {
    pub address: SocketAddr,
    /// The private CA's certificate in PEM. It is empty if the registry has no TLS.
    pub ca: String,
    folder: TempDir,
    process: Option<Daemon>,
    /// The password of the user `robot`. It is empty if the registry needs no login.
    pub(super) password: String,
}

impl Registry {
    /// Starts a registry with no TLS and no login.
    pub fn start_plain(address: SocketAddr) -> Self {
        let folder = TempDir::new().unwrap();
        let config = json!({
            "version": "0.1",
            "log": {"level": "warn", "accesslog": {"disabled": true}},
            "storage": {"filesystem": {"rootdirectory": folder.path().join("data")}},
            "http": {"addr": address},
        });
        fs::write(folder.path().join("config.yml"), config.to_string()).unwrap();

        let mut registry = Self {
            address,
            ca: String::new(),
            folder,
            process: None,
            password: String::new(),
        };
        registry.restart();
        registry
    }

    /// Starts a registry with TLS from a private CA. It admits only `robot`, with `password`.
    pub fn start_with_login(password: &str) -> Self {
        let address = unique_address();
        let folder = TempDir::new().unwrap();
        let certificates = Certificates::new(address.ip());
        certificates.write_to(folder.path());
        let config = json!({
            "version": "0.1",
            "log": {"level": "warn"},
            "storage": {"filesystem": {"rootdirectory": folder.path().join("data")}},
            "http": {"addr": address, "tls": {"certificate": "tls.crt", "key": "tls.key"}},
            "auth": {"htpasswd": {"realm": "test", "path": "htpasswd"}},
        });
        fs::write(folder.path().join("config.yml"), config.to_string()).unwrap();

        let mut registry = Self {
            address,
            ca: certificates.ca,
            folder,
            process: None,
            password: String::new(),
        };
        registry.set_password(password);
        registry
    }

    /// Changes the password of `robot`, and restarts the registry.
    pub fn set_password(&mut self, password: &str) {
        // The registry wants a bcrypt hash, which Helm's function `htpasswd` can make.
        let template = format!("line: {{{{ htpasswd \"robot\" {password:?} }}}}");
        let files = [("templates/line.yaml", template.as_bytes())];
        let output = self.run_helm(&chart("hash", "1.0.0", &files), &["template", "chart.tgz"]);
        let (_, line) = output.split_once("line: ").unwrap();
        fs::write(self.folder.path().join("htpasswd"), line).unwrap();

        self.password = password.to_owned();
        self.restart();
    }

    /// Returns the `repositoryURL` of the charts that [`Self::push`] stores.
    pub fn url(&self) -> String {
        format!("oci://{}/charts", self.address)
    }

    /// Stores a chart with `helm push`.
    pub fn push(&self, archive: &[u8]) {
        let arguments = [
            "push",
            "chart.tgz",
            &self.url(),
            "--ca-file=ca.crt",
            "--username=robot",
            "--password",
            &self.password,
        ];
        self.run_helm(archive, &arguments);
    }

    /// Saves `archive` as `chart.tgz`, and runs Helm beside it without the developer's logins.
    fn run_helm(&self, archive: &[u8], arguments: &[&str]) -> String {
        fs::write(self.folder.path().join("chart.tgz"), archive).unwrap();
        let mut command = Command::new("helm");
        command
            .args(arguments)
            .current_dir(&self.folder)
            .env("HELM_CONFIG_HOME", self.folder.path())
            .env("DOCKER_CONFIG", self.folder.path());
        run(&mut command, b"").ok()
    }

    fn restart(&mut self) {
        self.process = None;
        let mut command = Command::new("docker-registry");
        command
            .args(["serve", "config.yml"])
            .current_dir(&self.folder);
        self.process = Some(Daemon::start(&mut command));
        eventually(|| TcpStream::connect(self.address), Result::is_ok).unwrap();
    }
}
