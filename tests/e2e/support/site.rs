//! One agent's share of a cluster: a namespace for its state, and one for its releases.

use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{
    Cluster, Daemon, Hub, Outcome, REPOSITORY, app_chart, eventually, name_of, profile, run,
    towline, unique_name,
};

/// What an agent is started with. The agent itself is the [`Daemon`] that [`Site::start_agent`]
/// returns, so a test can stop it and start another on the same state.
pub struct Site {
    pub cluster: &'static Cluster,
    /// The cluster's name at the hub.
    pub name: &'static str,
    /// The namespace of the site's releases.
    pub namespace: String,
    /// The namespace of the agent's own Secrets and its Lease.
    pub state_namespace: String,
    /// The join token.
    pub token: String,
}

/// Starts a hub that has the test chart, and an agent for the site of [`Site::for_hub`].
pub fn start_hub_and_agent() -> (Hub, Site, Daemon) {
    start_hub_and_agent_on(Cluster::first())
}

pub fn start_hub_and_agent_on(cluster: &'static Cluster) -> (Hub, Site, Daemon) {
    let hub = Hub::start(&[]);
    let site = Site {
        cluster,
        ..Site::for_hub(&hub)
    };
    let agent = site.start_agent(&hub.url());
    (hub, site, agent)
}

// Running the agent and the site's commands.
impl Site {
    /// Describes a site with two random namespaces. It creates nothing.
    pub fn new(cluster: &'static Cluster, name: &'static str, token: String) -> Self {
        Self {
            cluster,
            name,
            namespace: unique_name("apps"),
            state_namespace: unique_name("towline"),
            token,
        }
    }

    /// Describes the usual site, which is `edge` with the label `env=fv` on the first shared
    /// cluster. It also pushes version 1.0.0 of the test chart to the hub.
    pub fn for_hub(hub: &Hub) -> Self {
        hub.push(&app_chart("1.0.0"));
        Self::new(Cluster::first(), "edge", hub.create_token("--label env=fv"))
    }

    /// Prepares the agent's command, for a test that adds flags or variables.
    pub fn agent_command(&self, hub_url: &str) -> Command {
        self.agent_command_with_kubeconfig(hub_url, &self.cluster.kubeconfig)
    }

    /// Prepares the agent's command with another kubeconfig. The agent's `PATH` is empty, which
    /// shows that it needs no Helm.
    pub fn agent_command_with_kubeconfig(&self, hub_url: &str, kubeconfig: &Path) -> Command {
        let mut command = towline(["agent", "--log-level=debug"]);
        command
            .args(["--hub", hub_url])
            .args(["--cluster-name", self.name])
            .args(["--token", &self.token])
            .args(["--namespace", &self.state_namespace])
            .arg("--kubeconfig")
            .arg(kubeconfig)
            .env("PATH", "");
        command
    }

    /// Starts the agent, without waiting for it to connect.
    pub fn start_agent(&self, hub_url: &str) -> Daemon {
        Daemon::start(&mut self.agent_command(hub_url))
    }

    /// Runs a `towline` command as someone at the site would. `line` is split at spaces.
    pub fn run(&self, line: &str) -> Outcome {
        let mut command = towline(line.split(' '));
        command
            .env("TOWLINE_NAMESPACE", &self.state_namespace)
            .env("KUBECONFIG", &self.cluster.kubeconfig);
        run(&mut command, b"")
    }

    /// Waits until `towline status` shows a status that `is_expected` accepts, and returns it.
    #[track_caller]
    pub fn await_status(&self, is_expected: impl Fn(&Value) -> bool) -> Value {
        let read_status = || {
            let output = self.run("status -o json").stdout;
            let mut document: Value = serde_json::from_str(&output).unwrap_or_default();
            document["status"].take()
        };
        eventually(read_status, is_expected)
    }
}

// The site's releases.
impl Site {
    /// Returns an entry of `helmCharts` that installs into this site's namespace.
    pub fn chart_entry(&self, chart: &str, version: &str, release: &str, values: &Value) -> Value {
        json!({
            "repositoryURL": REPOSITORY,
            "chartName": chart,
            "chartVersion": version,
            "releaseName": release,
            "releaseNamespace": self.namespace,
            "values": format!("{values:#}"),
        })
    }

    /// Returns a profile that installs the test chart. Profile and release are both called `name`.
    pub fn app_profile(&self, name: &str, version: &str, values: &Value) -> Value {
        profile(name, &[self.chart_entry("app", version, name, values)])
    }

    /// Returns the API path of a resource in the releases' namespace, such as `configmaps/web`.
    pub fn path(&self, resource: &str) -> String {
        let group = match resource.split(['/', '?']).next() {
            Some("deployments" | "daemonsets" | "statefulsets") => "apis/apps",
            Some("jobs") => "apis/batch",
            _ => "api",
        };
        format!("/{group}/v1/namespaces/{}/{resource}", self.namespace)
    }

    /// Returns an object in the releases' namespace, or null if there is none.
    pub fn get(&self, resource: &str) -> Value {
        self.cluster.get(&self.path(resource))
    }

    /// Returns one of the test chart's `settings` from the release's ConfigMap, or an empty string
    /// if it is not there.
    pub fn setting(&self, release: &str, key: &str) -> String {
        let config_map = self.get(&format!("configmaps/{release}"));
        let setting = config_map["data"][key].as_str().unwrap_or_default();
        // The chart writes each setting's type before its value.
        setting.trim_start_matches("string ").to_owned()
    }

    /// Runs `helm` or `helm3` in the releases' namespace, and returns its output. It must succeed.
    /// `line` is split at spaces.
    #[track_caller]
    pub fn helm(&self, program: &str, line: &str) -> String {
        let mut command = self.cluster.command(program, &self.namespace);
        run(command.args(line.split(' ')), b"").ok()
    }

    /// Returns a release's Helm revisions, such as `["1 superseded", "2 deployed"]`.
    pub fn helm_history(&self, release: &str) -> Vec<String> {
        self.cluster.helm_history(&self.namespace, release)
    }
}

// The agent's own state, which "Stored formats" in `docs/architecture.md` describes.
impl Site {
    /// Returns the API path of the leader's Lease.
    pub fn lease_path(&self) -> String {
        let namespace = &self.state_namespace;
        format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/towline")
    }

    /// Returns the API path of the list of the agent's Secrets.
    pub fn state_path(&self) -> String {
        format!("/api/v1/namespaces/{}/secrets", self.state_namespace)
    }

    /// Returns the names of the Secrets that hold chunks of the assignment and of charts.
    pub fn chunks(&self) -> Vec<String> {
        let mut names = self.cluster.names(&self.state_path());
        names.retain(|name| name.starts_with("towline.chunk."));
        names
    }

    /// Returns the content of one of the agent's Secrets.
    pub fn read_state(&self, name: &str) -> Vec<u8> {
        let secret = self.cluster.get(&format!("{}/{name}", self.state_path()));
        let encoded = secret["data"]["state"].as_str().unwrap();
        BASE64_STANDARD.decode(encoded).unwrap()
    }

    /// Changes the JSON in one of the agent's Secrets.
    pub fn edit_state(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut state = serde_json::from_slice(&self.read_state(name)).unwrap();
        edit(&mut state);
        let patch = json!({"data": {"state": BASE64_STANDARD.encode(state.to_string())}});
        let path = format!("{}/{name}", self.state_path());
        self.cluster.request("PATCH", &path, &patch);
    }

    /// Creates a Secret of the agent's type. The values of `data` are in base64.
    pub fn create_state(&self, name: &str, labels: &Value, data: &Value) {
        let secret = json!({
            "metadata": {"name": name, "labels": labels},
            "type": "towline.dev/state",
            "data": data,
        });
        self.cluster.request("POST", &self.state_path(), &secret);
    }

    /// Copies the agent's state to another cluster, as cloning a disk would.
    pub fn clone_to(&self, cluster: &'static Cluster) -> Self {
        let copy = Self {
            namespace: self.namespace.clone(),
            ..Self::new(cluster, self.name, self.token.clone())
        };
        cluster.create_namespace(&copy.state_namespace);

        // Ledgers are left out, since they list objects that the other cluster does not have.
        let selector = "labelSelector=towline.dev/state!=ledger";
        let path = format!("{}?{selector}", self.state_path());
        for secret in self.cluster.items(&path) {
            let labels = &secret["metadata"]["labels"];
            copy.create_state(&name_of(&secret), labels, &secret["data"]);
        }
        copy
    }
}

/// Whether the site has `resource`, such as `configmaps/web`, in the namespace of its releases.
pub fn exists(site: &Site, resource: &str) -> bool {
    site.get(resource).is_object()
}

/// Returns the profile with the sync mode in which the agent repairs drift.
pub fn with_drift_repair(mut profile: Value) -> Value {
    profile["spec"]["syncMode"] = "ContinuousWithDriftDetection".into();
    profile
}
