//! A running hub, and an operator's commands against it.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use tonic::transport::Channel;
use towline_link::client::HubAddress;
use towline_link::net::{self, HubCredentials, ProxyPolicy};
use towline_link::trust::{JoinToken, PrivateKey};
use towline_link::wire::v1::EnrolRequest;
use towline_link::wire::v1::enrolment_service_client::EnrolmentServiceClient;

use super::{
    Daemon, Outcome, REPOSITORY, WAIT_TIMEOUT, block_on, eventually, name_of, run, towline,
    unique_address,
};

/// A `towline hub` process with its data directory. Commands run as its first admin.
pub struct Hub {
    /// This is `None` while the hub is stopped.
    pub process: Option<Daemon>,
    /// The data directory.
    pub folder: TempDir,
    pub address: SocketAddr,
    pub metrics_address: SocketAddr,
    flags: Vec<String>,
    /// The environment variables that the next start gets.
    pub variables: Vec<(&'static str, String)>,
}

// Starting, stopping and observing the process.
impl Hub {
    /// Starts a new hub with these extra flags, and waits until it listens.
    pub fn start(flags: &[&str]) -> Self {
        Self::start_at(unique_address(), flags)
    }

    /// Starts a new hub on a given address.
    pub fn start_at(address: SocketAddr, flags: &[&str]) -> Self {
        Self::start_in(TempDir::new().unwrap(), address, flags)
    }

    /// Starts a hub on a given data directory. [`REPOSITORY`] leads to a closed loopback port
    /// unless `flags` give it a mirror, so the hub never dials out.
    pub fn start_in(folder: TempDir, address: SocketAddr, flags: &[&str]) -> Self {
        let mut flags: Vec<_> = flags.iter().map(ToString::to_string).collect();
        let closed_port = unique_address();
        flags.push(format!("--chart-mirror={REPOSITORY}=http://{closed_port}"));

        let mut hub = Self {
            process: None,
            folder,
            address,
            metrics_address: unique_address(),
            flags,
            variables: Vec::new(),
        };
        hub.restart();
        hub
    }

    /// Starts another hub with the same flags and a copy of the keys. It writes an `admin.yaml` of
    /// its own, so its commands go to it.
    pub fn replica(&self) -> Self {
        let folder = TempDir::new().unwrap();
        let mut copy = Command::new("cp");
        copy.arg("-a").arg(self.file("keys")).arg(folder.path());
        run(&mut copy, b"").ok();

        let flags: Vec<_> = self.flags.iter().map(String::as_str).collect();
        Self::start_in(folder, unique_address(), &flags)
    }

    /// Kills the hub if it is running, starts it, and waits until it listens.
    pub fn restart(&mut self) {
        self.kill();
        let mut command = towline(["hub", "--log-level=debug"]);
        command
            .args(["--listen", &self.address.to_string()])
            .arg("--data-dir")
            .arg(self.folder.path())
            .args(&self.flags)
            .envs(self.variables.clone())
            .env("TOWLINE_METRICS_LISTEN", self.metrics_address.to_string());
        self.process = Some(Daemon::start(&mut command));
        self.await_log("the hub listens");
        TcpStream::connect(self.address).unwrap();
    }

    /// Ends the hub with SIGKILL, as a crash would.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Ends the hub with SIGTERM, and asserts that it exits cleanly.
    #[track_caller]
    pub fn stop(&mut self) {
        self.process.take().unwrap().stop();
    }

    /// Returns the URL that agents dial.
    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// Returns the path of a file in the data directory.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Returns the path of the first admin's operator config.
    pub fn config(&self) -> PathBuf {
        self.file("admin.yaml")
    }

    /// Returns the log since the last start.
    pub fn log(&self) -> String {
        self.process.as_ref().unwrap().log()
    }

    /// Waits until the log contains `text`.
    #[track_caller]
    pub fn await_log(&self, text: &str) {
        self.process.as_ref().unwrap().await_log(text);
    }

    /// Gets `path` from the metrics port, and returns the whole HTTP response.
    pub fn scrape(&self, path: &str) -> String {
        let connect = || TcpStream::connect(self.metrics_address);
        let mut socket = eventually(connect, Result::is_ok).unwrap();
        write!(socket, "GET {path} HTTP/1.1\r\nHost: hub\r\n\r\n").unwrap();
        std::io::read_to_string(socket).unwrap()
    }

    /// Returns the value of a series, such as `plans_total` or `clusters{link="connected"}`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> u64 {
        let prefix = format!("towline_hub_{series} ");
        self.scrape("/metrics")
            .lines()
            .find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
            .unwrap()
    }
}

// An operator's commands. Each `line` is split at spaces.
impl Hub {
    /// Prepares a `towline` command.
    pub fn command(&self, line: &str) -> Command {
        let mut command = towline(line.split(' '));
        command.env("TOWLINE_CONFIG", self.config());
        command
    }

    /// Runs a `towline` command.
    pub fn run(&self, line: &str) -> Outcome {
        self.run_with_input(line, b"")
    }

    /// Runs a `towline` command with `input` on its standard input.
    pub fn run_with_input(&self, line: &str, input: &[u8]) -> Outcome {
        run(&mut self.command(line), input)
    }

    /// Runs `token create` with `flags`, and returns the join token.
    #[track_caller]
    pub fn create_token(&self, flags: &str) -> String {
        let output = self.run(format!("token create {flags}").trim()).ok();
        output.trim().to_owned()
    }

    /// Creates an operator, saves its config as `NAME.yaml` in the data directory, and returns that
    /// path.
    #[track_caller]
    pub fn create_operator(&self, name: &str, role: &str) -> PathBuf {
        let line = format!("operator create {name} --role {role}");
        let path = self.file(&format!("{name}.yaml"));
        std::fs::write(&path, self.run(&line).ok()).unwrap();
        path
    }

    /// Applies a manifest or an array of them, whether or not the hub accepts that.
    pub fn try_apply(&self, manifest: &Value) -> Outcome {
        self.run_with_input("apply -f -", manifest.to_string().as_bytes())
    }

    /// Applies a manifest or an array of them, and returns what the command printed.
    #[track_caller]
    pub fn apply(&self, manifest: &Value) -> String {
        self.try_apply(manifest).ok()
    }

    /// Applies a profile, and waits until it is healthy on every cluster.
    #[track_caller]
    pub fn apply_until_healthy(&self, profile: &Value) {
        self.apply(profile);
        self.wait(&format!("profile/{}", name_of(profile)), "healthy");
    }

    /// Pushes a chart under [`REPOSITORY`], whether or not the hub accepts it.
    pub fn try_push(&self, archive: &[u8]) -> Outcome {
        self.run_with_input(&format!("chart push - --repository {REPOSITORY}"), archive)
    }

    /// Pushes a chart under [`REPOSITORY`].
    #[track_caller]
    pub fn push(&self, archive: &[u8]) {
        self.try_push(archive).ok();
    }

    /// Returns the JSON of `towline get WHAT`, such as `cluster edge`.
    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        self.run(&format!("get {what} -o json")).json()
    }

    /// Returns the items of a list, such as `releases --cluster edge`.
    #[track_caller]
    pub fn items(&self, what: &str) -> Vec<Value> {
        self.get(what)["items"].as_array().unwrap().clone()
    }

    /// Returns the names of the items of a list.
    #[track_caller]
    pub fn names(&self, what: &str) -> Vec<String> {
        self.items(what).iter().map(name_of).collect()
    }

    /// Returns how often an event with this reason has happened.
    pub fn count_events(&self, reason: &str) -> u64 {
        self.items("events")
            .iter()
            .filter(|event| event["spec"]["reason"] == reason)
            .map(|event| event["status"]["count"].as_u64().unwrap())
            .sum()
    }

    /// Runs `towline wait`, as in `wait("profile/web", "healthy")`, and asserts that it succeeds.
    #[track_caller]
    pub fn wait(&self, subject: &str, condition: &str) {
        let seconds = WAIT_TIMEOUT.as_secs();
        let line = format!("wait {subject} --for={condition} --timeout {seconds}s");
        self.run(&line).ok();
    }

    /// Waits until a release called `name`, on any cluster, has a status that `is_expected`
    /// accepts, and returns that status.
    #[track_caller]
    pub fn await_release(&self, name: &str, is_expected: impl Fn(&Value) -> bool) -> Value {
        let read_statuses = || -> Vec<_> {
            self.items("releases")
                .into_iter()
                .filter(|release| release["metadata"]["name"] == name)
                .map(|release| release["status"].clone())
                .collect()
        };
        let statuses = eventually(read_statuses, |statuses| statuses.iter().any(&is_expected));
        statuses.into_iter().find(is_expected).unwrap()
    }

    /// Waits until the release's message contains `words`, and returns its status.
    #[track_caller]
    pub fn await_message(&self, name: &str, words: &str) -> Value {
        self.await_release(name, |status| {
            status["message"].as_str().unwrap().contains(words)
        })
    }

    /// Waits until the release has the state `Failed` and its message contains `words`.
    #[track_caller]
    pub fn await_failure(&self, name: &str, words: &str) {
        self.await_release(name, |status| {
            status["state"] == "Failed" && status["message"].as_str().unwrap().contains(words)
        });
    }

    /// Waits until the release has `state`, and returns its message.
    #[track_caller]
    pub fn await_state(&self, name: &str, state: &str) -> String {
        let status = self.await_release(name, |status| status["state"] == state);
        status["message"].as_str().unwrap().to_owned()
    }

    /// Waits until the cluster has a status that `is_expected` accepts, and returns that status.
    #[track_caller]
    pub fn await_cluster(&self, name: &str, is_expected: impl Fn(&Value) -> bool) -> Value {
        let read_status = || self.get(&format!("cluster {name}"))["status"].take();
        eventually(read_status, is_expected)
    }

    /// Waits until the hub shows the cluster as not connected.
    #[track_caller]
    pub fn await_disconnected(&self, name: &str) {
        self.await_cluster(name, |status| status["connected"] == false);
    }

    /// Returns the reason that the web page is given for a cluster's problem. No command prints it.
    pub fn problem_reason(&self, cluster: &str) -> String {
        let address = HubAddress {
            config: Some(self.config()),
            web_ca: Default::default(),
            urls: vec![self.url().parse().unwrap()],
            plan_display: None,
        };
        let clusters =
            block_on(async { address.connect().await?.list_clusters(cluster, "").await });
        clusters.unwrap().remove(0).problem_reason
    }
}

// Calls over gRPC, for tests that need no cluster or that play the agent themselves.
impl Hub {
    /// Opens a gRPC connection with these credentials.
    pub fn dial(&self, credentials: &HubCredentials) -> Channel {
        let url = self.url().parse().unwrap();
        block_on(net::dial(&url, credentials, ProxyPolicy::ExceptLoopback)).unwrap()
    }

    /// Enrols the cluster `name` as an agent would, and returns its credentials.
    pub fn enrol(
        &self,
        token: &str,
        name: &str,
        key: &PrivateKey,
    ) -> Result<HubCredentials, tonic::Status> {
        let authority = token.parse::<JoinToken>().unwrap().authority;
        let anonymous = HubCredentials::new(authority, None).unwrap();
        let mut client = EnrolmentServiceClient::new(self.dial(&anonymous));
        let request = EnrolRequest {
            token: token.to_owned(),
            cluster_name: name.to_owned(),
            signing_request: key.signing_request().unwrap().into(),
        };
        let response = block_on(client.enrol(request))?.into_inner();
        Ok(HubCredentials::new(authority, Some((&response.certificate_pem, key))).unwrap())
    }

    /// Enrols the cluster `name` with a key that it makes for the purpose.
    pub fn enrol_with_new_key(
        &self,
        token: &str,
        name: &str,
    ) -> Result<HubCredentials, tonic::Status> {
        self.enrol(token, name, &PrivateKey::generate().unwrap())
    }

    /// Enrols the cluster `name` with the label `env=fv`, and returns its credentials.
    pub fn enrol_new(&self, name: &str) -> HubCredentials {
        let token = self.create_token("--label env=fv");
        self.enrol_with_new_key(&token, name).unwrap()
    }
}
