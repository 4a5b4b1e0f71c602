//! A hub, and the operator's commands against it.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;
use tonic::transport::Channel;
use towline_link::net::{self, Credentials, Proxies};
use towline_link::trust::{JoinToken, PrivateKey};
use towline_link::wire::v1::EnrolRequest;
use towline_link::wire::v1::enrolment_service_client::EnrolmentServiceClient;

use super::{
    Daemon, Outcome, PATIENCE, REPOSITORY, block_on, eventually, own_address, run, towline,
};

pub struct Hub {
    pub process: Option<Daemon>,
    pub folder: TempDir,
    pub address: SocketAddr,
    metrics: SocketAddr,
    flags: Vec<String>,
}

impl Hub {
    /// The tests' repository URL leads to a closed loopback port unless `flags` mirror it, so nothing ever dials out.
    pub fn start(flags: &[&str]) -> Self {
        Self::start_at(own_address(), flags)
    }

    pub fn start_at(address: SocketAddr, flags: &[&str]) -> Self {
        Self::start_in(TempDir::new().unwrap(), address, flags)
    }

    /// On a copy of this one's keys. Its `admin.yaml` is its own.
    pub fn replica(&self) -> Self {
        let folder = TempDir::new().unwrap();
        run(
            std::process::Command::new("cp")
                .arg("-a")
                .arg(self.folder.path().join("keys"))
                .arg(folder.path()),
            b"",
        )
        .ok();
        Self::start_in(
            folder,
            own_address(),
            &Vec::from_iter(self.flags.iter().map(String::as_str)),
        )
    }

    pub fn start_in(folder: TempDir, address: SocketAddr, flags: &[&str]) -> Self {
        let mut flags: Vec<_> = flags.iter().map(ToString::to_string).collect();
        flags.push(format!(
            "--chart-mirror={REPOSITORY}=http://{}",
            own_address()
        ));
        let mut hub = Self {
            process: None,
            folder,
            address,
            metrics: own_address(),
            flags,
        };
        hub.restart();
        hub
    }

    /// Kills it first, if it runs.
    pub fn restart(&mut self) {
        self.process = None;
        let mut command = towline([
            "hub",
            "--log-level=debug",
            "--listen",
            &self.address.to_string(),
            "--data-dir",
        ]);
        command.env("TOWLINE_METRICS_LISTEN", self.metrics.to_string());
        self.process
            .insert(Daemon::start(
                command.arg(self.folder.path()).args(&self.flags),
            ))
            .await_log("the hub listens");
        TcpStream::connect(self.address).unwrap();
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    pub fn config(&self) -> PathBuf {
        self.folder.path().join("admin.yaml")
    }

    pub fn scrape(&self, path: &str) -> String {
        let mut socket = eventually(|| TcpStream::connect(self.metrics), Result::is_ok).unwrap();
        write!(socket, "GET {path} HTTP/1.1\r\nHost: hub\r\n\r\n").unwrap();
        std::io::read_to_string(socket).unwrap()
    }

    /// Such as `plans_total`, or `clusters{link="connected"}`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> u64 {
        self.scrape("/metrics")
            .lines()
            .find_map(|line| {
                line.strip_prefix(&format!("towline_hub_{series} "))?
                    .parse()
                    .ok()
            })
            .unwrap()
    }

    pub fn log(&self) -> String {
        self.process.as_ref().unwrap().log()
    }

    /// `line` is split at spaces.
    pub fn run(&self, line: &str) -> Outcome {
        self.run_with(line, b"")
    }

    pub fn run_with(&self, line: &str, input: &[u8]) -> Outcome {
        run(
            towline(line.split(' ')).env("TOWLINE_CONFIG", self.config()),
            input,
        )
    }

    #[track_caller]
    pub fn token(&self, flags: &str) -> String {
        self.run(format!("token create {flags}").trim())
            .ok()
            .trim()
            .to_owned()
    }

    #[track_caller]
    pub fn apply(&self, manifest: &Value) -> String {
        self.run_with("apply -f -", manifest.to_string().as_bytes())
            .ok()
    }

    #[track_caller]
    pub fn push(&self, archive: &[u8]) {
        self.run_with(&format!("chart push - --repository {REPOSITORY}"), archive)
            .ok();
    }

    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.run(&format!("get {what} -o json")).ok()).unwrap()
    }

    #[track_caller]
    pub fn items(&self, what: &str) -> Vec<Value> {
        self.get(what)["items"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn wait(&self, subject: &str, condition: &str) {
        self.run(&format!(
            "wait {subject} --for={condition} --timeout {}s",
            PATIENCE.as_secs()
        ))
        .ok();
    }

    /// Waits until a release of that name has a status that is right, and returns the status.
    #[track_caller]
    pub fn await_release(&self, name: &str, is_right: impl Fn(&Value) -> bool) -> Value {
        let statuses = || -> Vec<_> {
            self.items("releases")
                .into_iter()
                .filter(|release| release["metadata"]["name"] == name)
                .map(|release| release["status"].clone())
                .collect()
        };
        eventually(statuses, |statuses| statuses.iter().any(&is_right))
            .into_iter()
            .find(is_right)
            .unwrap()
    }

    /// Waits until the release's message holds `words`, and returns its status.
    #[track_caller]
    pub fn await_words(&self, name: &str, words: &str) -> Value {
        self.await_release(name, |status| {
            status["message"].as_str().unwrap().contains(words)
        })
    }

    /// Returns the message.
    #[track_caller]
    pub fn await_state(&self, name: &str, state: &str) -> String {
        self.await_release(name, |status| status["state"] == state)["message"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    #[track_caller]
    pub fn await_cluster(&self, name: &str, is_right: impl Fn(&Value) -> bool) -> Value {
        eventually(
            || self.get(&format!("cluster {name}"))["status"].clone(),
            is_right,
        )
    }

    /// How often an event with this reason has happened.
    pub fn count_events(&self, reason: &str) -> u64 {
        let events = self.items("events");
        events
            .iter()
            .filter(|event| event["spec"]["reason"] == reason)
            .map(|event| event["status"]["count"].as_u64().unwrap())
            .sum()
    }

    pub fn dial(&self, credentials: &Credentials) -> Channel {
        block_on(net::dial(
            &self.url().parse().unwrap(),
            credentials,
            Proxies::ExceptLoopback,
        ))
        .unwrap()
    }

    /// Enrols through the protocol alone, for tests that need no cluster or that play the agent themselves.
    pub fn enrol(
        &self,
        token: &str,
        name: &str,
        key: &PrivateKey,
    ) -> Result<Credentials, tonic::Status> {
        let authority = token.parse::<JoinToken>().unwrap().authority;
        let mut client =
            EnrolmentServiceClient::new(self.dial(&Credentials::new(authority, None).unwrap()));
        let request = EnrolRequest {
            token: token.to_owned(),
            cluster_name: name.to_owned(),
            signing_request: key.signing_request().unwrap().into(),
        };
        let certificate = block_on(client.enrol(request))?
            .into_inner()
            .certificate_pem;
        Ok(Credentials::new(authority, Some((&certificate, key))).unwrap())
    }

    pub fn enrol_new(&self, name: &str) -> Credentials {
        self.enrol(
            &self.token("--label env=fv"),
            name,
            &PrivateKey::generate().unwrap(),
        )
        .unwrap()
    }
}
