//! Two real control planes, which all tests share. Each test works in namespaces of its own.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{Outcome, Proxy, block_on, eventually, rig, run, unique};

pub struct Cluster {
    pub kubeconfig: PathBuf,
    pub client: kube::Client,
    /// It cleans up when its standard input closes, which the end of this process does.
    _rig: Option<Child>,
}

impl Cluster {
    pub fn first() -> &'static Self {
        static CLUSTER: OnceLock<Cluster> = OnceLock::new();
        CLUSTER.get_or_init(Self::start)
    }

    pub fn second() -> &'static Self {
        static CLUSTER: OnceLock<Cluster> = OnceLock::new();
        CLUSTER.get_or_init(Self::start)
    }

    /// For a test that changes a whole cluster. It ends when the second part is dropped.
    pub fn own() -> (&'static Self, Option<Child>) {
        let mut cluster = Self::start();
        let rig = cluster._rig.take();
        (Box::leak(Box::new(cluster)), rig)
    }

    /// `line` is split at spaces.
    pub fn kubectl(&self, line: &str, input: impl ToString) -> Outcome {
        let mut command = Command::new("kubectl");
        command
            .args(line.split(' '))
            .env("KUBECONFIG", &self.kubeconfig)
            .env("KUBECACHEDIR", self.kubeconfig.with_file_name("cache"));
        run(&mut command, input.to_string().as_bytes())
    }

    /// A namespaced kind of someone else's, with any content.
    pub fn define(&self, api_version: &str, kind: &str) {
        let (group, version) = api_version.split_once('/').unwrap();
        let plural = format!("{}s", kind.to_lowercase());
        let schema = serde_json::json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let spec = serde_json::json!({
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        });
        let crd =
            serde_json::json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec});
        self.request(
            "POST",
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
            &crd,
        );
        eventually(
            || self.kubectl(&format!("get {plural}.{group}"), "").code,
            |code| *code == Some(0),
        );
    }

    fn start() -> Self {
        let folder = std::env::temp_dir().join(unique("towline-cluster"));
        let kubeconfig = folder.join("kubeconfig");
        let mut rig = Command::new(rig("local-cluster"))
            .arg(folder)
            .arg("--until-stdin-closes")
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let (ended, _) = eventually(
            || (rig.try_wait().unwrap(), kubeconfig.exists()),
            |(ended, ready)| ended.is_some() || *ready,
        );
        assert_eq!(ended, None, "the control plane did not start");
        Self {
            _rig: Some(rig),
            ..Self::at(kubeconfig)
        }
    }

    /// One that something else runs.
    pub fn at(kubeconfig: PathBuf) -> Self {
        let client = block_on(async {
            let file = Kubeconfig::read_from(&kubeconfig).unwrap();
            let mut config =
                kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                    .await
                    .unwrap();
            config.proxy_url = None;
            config.try_into().unwrap()
        });
        Self {
            kubeconfig,
            client,
            _rig: None,
        }
    }

    /// A proxy in front of the API server, and a kubeconfig that goes through it.
    pub fn behind_proxy(&self) -> (Proxy, NamedTempFile) {
        let mut config = Kubeconfig::read_from(&self.kubeconfig).unwrap();
        let cluster = config.clusters[0].cluster.as_mut().unwrap();
        cluster.tls_server_name = Some("127.0.0.1".to_owned());
        let server = cluster.server.as_mut().unwrap();
        let proxy = Proxy::to(server.trim_start_matches("https://").parse().unwrap());
        *server = proxy.url();
        let file = NamedTempFile::new().unwrap();
        serde_json::to_writer(&file, &config).unwrap();
        (proxy, file)
    }

    pub fn try_request(&self, method: &str, path: &str, body: &Value) -> kube::Result<Value> {
        let content_type = if method == "PATCH" {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", content_type);
        block_on(
            self.client.request(
                request
                    .body(if body.is_null() {
                        Vec::new()
                    } else {
                        body.to_string().into_bytes()
                    })
                    .unwrap(),
            ),
        )
    }

    /// Null if there is no such object.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: &Value) -> Value {
        match self.try_request(method, path, body) {
            Err(kube::Error::Api(status)) if status.is_not_found() && method == "GET" => {
                Value::Null
            }
            other => other.unwrap(),
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.request("GET", path, &Value::Null)
    }

    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Value> {
        self.get(path)["items"]
            .as_array()
            .cloned()
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn names(&self, path: &str) -> Vec<String> {
        self.items(path)
            .iter()
            .map(|item| item["metadata"]["name"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Tells the simulated kubelet what to make of the pods that `selector` finds.
    pub fn simulate(&self, namespace: &str, selector: &str, behaviour: &str) {
        eventually(
            || self.try_simulate(namespace, selector, behaviour),
            |has_worked| *has_worked,
        );
    }

    /// False if there is no such pod, or one has just gone.
    pub fn try_simulate(&self, namespace: &str, selector: &str, behaviour: &str) -> bool {
        let path = format!("/api/v1/namespaces/{namespace}/pods");
        let patch = serde_json::json!({"metadata": {"annotations": {"simulate": behaviour}}});
        let pods = self.names(&format!("{path}?labelSelector={selector}"));
        !pods.is_empty()
            && pods.iter().all(|pod| {
                self.try_request("PATCH", &format!("{path}/{pod}"), &patch)
                    .is_ok()
            })
    }

    pub fn command(&self, program: &str, namespace: &str) -> Command {
        let mut command = Command::new(program);
        command
            .args(["--namespace", namespace])
            .env("KUBECONFIG", &self.kubeconfig);
        command
    }

    pub fn helm(&self, namespace: &str, arguments: &[&str]) -> Outcome {
        run(self.command("helm", namespace).args(arguments), b"")
    }

    /// Such as `["1 superseded", "2 deployed"]`, as the real Helm reads the records.
    pub fn helm_history(&self, namespace: &str, release: &str) -> Vec<String> {
        let history: Vec<Value> = serde_json::from_str(
            &self
                .helm(namespace, &["history", release, "-o", "json"])
                .ok(),
        )
        .unwrap();
        history
            .iter()
            .map(|entry| {
                format!(
                    "{} {}",
                    entry["revision"],
                    entry["status"].as_str().unwrap()
                )
            })
            .collect()
    }
}
