//! A real OCI registry.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use super::{Certificates, Daemon, chart, eventually, own_address, run};

pub struct Registry {
    pub address: SocketAddr,
    pub ca: String,
    folder: TempDir,
    process: Option<Daemon>,
    pub(super) password: String,
}

impl Registry {
    /// With no TLS and no login.
    pub fn plain(address: SocketAddr) -> Self {
        let folder = TempDir::new().unwrap();
        let config = json!({
            "version": "0.1", "log": {"level": "warn", "accesslog": {"disabled": true}}, "http": {"addr": address},
            "storage": {"filesystem": {"rootdirectory": folder.path().join("data")}},
        });
        fs::write(folder.path().join("config.yml"), config.to_string()).unwrap();
        let mut registry = Self {
            address,
            ca: String::new(),
            folder,
            process: None,
            password: String::new(),
        };
        registry.serve();
        registry
    }

    /// Behind a private CA. Its user is `robot`.
    pub fn start(password: &str) -> Self {
        let address = own_address();
        let folder = TempDir::new().unwrap();
        let Certificates {
            ca,
            certificate,
            key,
        } = Certificates::new(address.ip());
        let config = json!({
            "version": "0.1",
            "log": {"level": "warn"},
            "storage": {"filesystem": {"rootdirectory": folder.path().join("data")}},
            "http": {"addr": address, "tls": {"certificate": "tls.crt", "key": "tls.key"}},
            "auth": {"htpasswd": {"realm": "test", "path": "htpasswd"}},
        });
        for (name, content) in [
            ("ca.crt", &ca),
            ("tls.crt", &certificate),
            ("tls.key", &key),
            ("config.yml", &config.to_string()),
        ] {
            fs::write(folder.path().join(name), content).unwrap();
        }
        let mut registry = Self {
            address,
            ca,
            folder,
            process: None,
            password: String::new(),
        };
        registry.set_password(password);
        registry
    }

    fn helm(&self, archive: &[u8], arguments: &[&str]) -> String {
        fs::write(self.folder.path().join("chart.tgz"), archive).unwrap();
        let mut command = Command::new("helm");
        command
            .args(arguments)
            .current_dir(&self.folder)
            .env("HELM_CONFIG_HOME", self.folder.path())
            .env("DOCKER_CONFIG", self.folder.path());
        run(&mut command, b"").ok()
    }

    pub fn set_password(&mut self, password: &str) {
        // The registry wants bcrypt, which Helm's templates have.
        let template = format!("line: {{{{ htpasswd \"robot\" {password:?} }}}}");
        let output = self.helm(
            &chart(
                "hash",
                "1.0.0",
                &[("templates/line.yaml", template.as_bytes())],
            ),
            &["template", "chart.tgz"],
        );
        fs::write(
            self.folder.path().join("htpasswd"),
            output.split_once("line: ").unwrap().1,
        )
        .unwrap();
        self.process = None;
        self.password = password.to_owned();
        self.serve();
    }

    fn serve(&mut self) {
        self.process = Some(Daemon::start(
            Command::new("docker-registry")
                .args(["serve", "config.yml"])
                .current_dir(&self.folder),
        ));
        eventually(|| TcpStream::connect(self.address), Result::is_ok).unwrap();
    }

    pub fn url(&self) -> String {
        format!("oci://{}/charts", self.address)
    }

    pub fn push(&self, archive: &[u8]) {
        self.helm(
            archive,
            &[
                "push",
                "chart.tgz",
                &self.url(),
                "--ca-file=ca.crt",
                "--username=robot",
                "--password",
                &self.password,
            ],
        );
    }
}
