//! One agent's place in a shared cluster: a namespace for its state, and one for its releases.

use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{
    Cluster, Daemon, Hub, Outcome, REPOSITORY, app, eventually, profile, run, towline, unique,
};

pub struct Site {
    pub cluster: &'static Cluster,
    pub name: &'static str,
    pub namespace: String,
    pub state_namespace: String,
    pub token: String,
}

impl Site {
    pub fn new(cluster: &'static Cluster, name: &'static str, token: String) -> Self {
        Self {
            cluster,
            name,
            namespace: unique("apps"),
            state_namespace: unique("towline"),
            token,
        }
    }

    /// The site `edge`, labelled `env=fv`, whose hub has version 1.0.0 of the test chart.
    pub fn of(hub: &Hub) -> Self {
        hub.push(&app("1.0.0"));
        Self::new(Cluster::first(), "edge", hub.token("--label env=fv"))
    }

    pub fn command(&self, hub_url: &str) -> Command {
        self.command_with(hub_url, &self.cluster.kubeconfig)
    }

    /// With nothing on its PATH, and so no Helm.
    pub fn command_with(&self, hub_url: &str, kubeconfig: &Path) -> Command {
        let mut command = towline([
            "agent",
            "--log-level=debug",
            "--hub",
            hub_url,
            "--cluster-name",
            self.name,
            "--token",
            &self.token,
        ]);
        command
            .args(["--namespace", &self.state_namespace, "--kubeconfig"])
            .arg(kubeconfig)
            .env("PATH", "");
        command
    }

    pub fn start(&self, hub_url: &str) -> Daemon {
        Daemon::start(&mut self.command(hub_url))
    }

    /// A command that is run at the site. `line` is split at spaces.
    pub fn run(&self, line: &str) -> Outcome {
        let mut command = towline(line.split(' '));
        run(
            command
                .env("TOWLINE_NAMESPACE", &self.state_namespace)
                .env("KUBECONFIG", &self.cluster.kubeconfig),
            b"",
        )
    }

    #[track_caller]
    pub fn await_status(&self, is_right: impl Fn(&Value) -> bool) -> Value {
        let status = || {
            serde_json::from_str::<Value>(&self.run("status -o json").stdout).unwrap_or_default()["status"].take()
        };
        eventually(status, is_right)
    }

    /// One of the test chart's `settings`, as the release's ConfigMap has it.
    pub fn setting(&self, release: &str, key: &str) -> String {
        self.get(&format!("configmaps/{release}"))["data"][key]
            .as_str()
            .unwrap_or_default()
            .trim_start_matches("string ")
            .to_owned()
    }

    pub fn lease_path(&self) -> String {
        format!(
            "/apis/coordination.k8s.io/v1/namespaces/{}/leases/towline",
            self.state_namespace
        )
    }

    /// An entry of `helmCharts`.
    pub fn entry(&self, chart: &str, version: &str, release: &str, values: &Value) -> Value {
        json!({
            "repositoryURL": REPOSITORY, "chartName": chart, "chartVersion": version,
            "releaseName": release, "releaseNamespace": self.namespace, "values": format!("{values:#}"),
        })
    }

    /// A profile that runs the test chart, with its release named like itself.
    pub fn app(&self, name: &str, version: &str, values: &Value) -> Value {
        profile(name, &[self.entry("app", version, name, values)])
    }

    pub fn path(&self, resource: &str) -> String {
        let group = match resource.split(['/', '?']).next() {
            Some("deployments" | "daemonsets") => "apis/apps",
            Some("jobs") => "apis/batch",
            _ => "api",
        };
        format!("/{group}/v1/namespaces/{}/{resource}", self.namespace)
    }

    /// Such as `configmaps/web`. Null if there is none.
    pub fn get(&self, resource: &str) -> Value {
        self.cluster.get(&self.path(resource))
    }

    /// `program` is `helm` or `helm3`, and `line` is split at spaces.
    #[track_caller]
    pub fn helm(&self, program: &str, line: &str) -> String {
        run(
            self.cluster
                .command(program, &self.namespace)
                .args(line.split(' ')),
            b"",
        )
        .ok()
    }

    pub fn history(&self, release: &str) -> Vec<String> {
        self.cluster.helm_history(&self.namespace, release)
    }

    pub fn state_path(&self) -> String {
        format!("/api/v1/namespaces/{}/secrets", self.state_namespace)
    }

    pub fn chunks(&self) -> Vec<String> {
        let mut names = self.cluster.names(&self.state_path());
        names.retain(|name| name.starts_with("towline.chunk."));
        names
    }

    pub fn read_state(&self, name: &str) -> Vec<u8> {
        BASE64_STANDARD
            .decode(
                self.cluster.get(&format!("{}/{name}", self.state_path()))["data"]["state"]
                    .as_str()
                    .unwrap(),
            )
            .unwrap()
    }

    pub fn edit_state(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut state = serde_json::from_slice(&self.read_state(name)).unwrap();
        edit(&mut state);
        let patch = json!({"data": {"state": BASE64_STANDARD.encode(state.to_string())}});
        self.cluster
            .request("PATCH", &format!("{}/{name}", self.state_path()), &patch);
    }

    pub fn create_state(&self, name: &str, labels: &Value, data: &Value) {
        let secret = json!({"metadata": {"name": name, "labels": labels}, "type": "towline.dev/state", "data": data});
        self.cluster.request("POST", &self.state_path(), &secret);
    }

    /// The agent's state, copied to another cluster as a cloned disk would have it.
    pub fn clone_to(&self, cluster: &'static Cluster) -> Self {
        let copy = Self {
            cluster,
            name: self.name,
            namespace: self.namespace.clone(),
            state_namespace: unique("towline"),
            token: self.token.clone(),
        };
        cluster.request(
            "POST",
            "/api/v1/namespaces",
            &json!({"metadata": {"name": copy.state_namespace}}),
        );
        // A ledger would speak of objects that the other cluster does not have.
        for secret in self.cluster.items(&format!(
            "{}?labelSelector=towline.dev/state!=ledger",
            self.state_path()
        )) {
            copy.create_state(
                secret["metadata"]["name"].as_str().unwrap(),
                &secret["metadata"]["labels"],
                &secret["data"],
            );
        }
        copy
    }
}
