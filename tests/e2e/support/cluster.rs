//! Real Kubernetes control planes, from `tests/rig`. All tests share two of them, and each test
//! works in namespaces of its own.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{
    Outcome, TcpProxy, block_on, eventually, eventually_eq, eventually_succeeds, name_of, rig_path,
    run, unique_name,
};

/// A control plane, with an administrator's access to it.
pub struct Cluster {
    pub kubeconfig: PathBuf,
    pub client: kube::Client,
    /// The `local-cluster` process. It cleans up when its standard input closes, which happens at
    /// the latest when this process ends.
    control_plane: Option<Child>,
}

impl Cluster {
    /// Returns the shared cluster that most tests use. The first call starts it.
    pub fn first() -> &'static Self {
        static CLUSTER: OnceLock<Cluster> = OnceLock::new();
        CLUSTER.get_or_init(|| Self::start(&[]))
    }

    /// Returns the other shared cluster, for tests that need two.
    pub fn second() -> &'static Self {
        static CLUSTER: OnceLock<Cluster> = OnceLock::new();
        CLUSTER.get_or_init(|| Self::start(&[]))
    }

    /// Starts a private cluster, for a test that changes cluster-wide state. The cluster ends when
    /// the returned process handle is dropped.
    pub fn start_private() -> (&'static Self, Option<Child>) {
        Self::start_private_with(&[])
    }

    /// Starts a private cluster with these flags of `local-cluster`, such as `--ipv6`.
    pub fn start_private_with(flags: &[&str]) -> (&'static Self, Option<Child>) {
        let mut cluster = Self::start(flags);
        let control_plane = cluster.control_plane.take();
        (Box::leak(Box::new(cluster)), control_plane)
    }

    /// Connects to a cluster that something else runs.
    pub fn from_kubeconfig(kubeconfig: PathBuf) -> Self {
        Self {
            client: connect(&kubeconfig, |_| {}),
            kubeconfig,
            control_plane: None,
        }
    }

    /// Returns a client that passes on a 429 or a 503 at once, as a proxy must.
    pub fn client_without_retries(&self) -> kube::Client {
        connect(&self.kubeconfig, |config| config.default_retry = false)
    }

    fn start(flags: &[&str]) -> Self {
        let folder = std::env::temp_dir().join(unique_name("towline-cluster"));
        let kubeconfig = folder.join("kubeconfig");
        let mut process = Command::new(rig_path("local-cluster"))
            .arg(folder)
            .arg("--until-stdin-closes")
            .args(flags)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();

        // The kubeconfig appears once the control plane is ready.
        let (exit_status, _) = eventually(
            || (process.try_wait().unwrap(), kubeconfig.exists()),
            |(exit_status, is_ready)| exit_status.is_some() || *is_ready,
        );
        assert_eq!(exit_status, None, "the control plane did not start");
        Self {
            control_plane: Some(process),
            ..Self::from_kubeconfig(kubeconfig)
        }
    }

    /// Starts a proxy in front of the API server, and returns it with a kubeconfig that uses it.
    pub fn behind_proxy(&self) -> (TcpProxy, NamedTempFile) {
        let mut config = Kubeconfig::read_from(&self.kubeconfig).unwrap();
        let cluster = config.clusters[0].cluster.as_mut().unwrap();
        cluster.tls_server_name = Some("127.0.0.1".to_owned());
        let server = cluster.server.as_mut().unwrap();
        let proxy = TcpProxy::to(server.trim_start_matches("https://").parse().unwrap());
        *server = proxy.url();

        let file = NamedTempFile::new().unwrap();
        serde_json::to_writer(&file, &config).unwrap();
        (proxy, file)
    }

    /// Sends a request to the API server. A null `body` sends none, and `PATCH` is a merge patch.
    pub fn try_request(&self, method: &str, path: &str, body: &Value) -> kube::Result<Value> {
        let content_type = match method {
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        let body = match body {
            Value::Null => Vec::new(),
            _ => body.to_string().into_bytes(),
        };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", content_type)
            .body(body)
            .unwrap();
        block_on(self.client.request(request))
    }

    /// Sends a request that must succeed, except that a `GET` of a missing object returns null.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: &Value) -> Value {
        match self.try_request(method, path, body) {
            Err(kube::Error::Api(status)) if status.is_not_found() && method == "GET" => {
                Value::Null
            }
            other => other.unwrap(),
        }
    }

    /// Returns the object at `path`, or null if there is none.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.request("GET", path, &Value::Null)
    }

    /// Returns the objects in the list at `path`.
    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Value> {
        let list = self.get(path);
        list["items"].as_array().cloned().unwrap_or_default()
    }

    /// Returns the names of the objects in the list at `path`.
    #[track_caller]
    pub fn names(&self, path: &str) -> Vec<String> {
        self.items(path).iter().map(name_of).collect()
    }

    /// Creates a namespace, which must not exist yet.
    #[track_caller]
    pub fn create_namespace(&self, name: &str) {
        let namespace = json!({"metadata": {"name": name}});
        self.request("POST", "/api/v1/namespaces", &namespace);
    }

    /// Creates the CRD of a namespaced kind that accepts any content, and waits until it is served.
    pub fn create_crd(&self, api_version: &str, kind: &str) {
        let (group, version) = api_version.split_once('/').unwrap();
        let plural = format!("{}s", kind.to_lowercase());
        let any_object = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        // A group under `k8s.io` needs this annotation.
        let annotations = json!({"api-approved.kubernetes.io": "unapproved"});
        let crd = json!({
            "metadata": {"name": format!("{plural}.{group}"), "annotations": annotations},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{
                    "name": version,
                    "served": true,
                    "storage": true,
                    "schema": {"openAPIV3Schema": any_object},
                }],
            },
        });
        let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
        self.request("POST", path, &crd);
        eventually_succeeds(|| self.kubectl(&format!("get {plural}.{group}"), ""));
    }

    /// Waits for pods that match `selector`, and tells the simulated kubelet what status to give
    /// them. `behaviour` is `unready` or `fail`, and any other word makes them ready or complete.
    pub fn simulate_pods(&self, namespace: &str, selector: &str, behaviour: &str) {
        eventually_eq(
            || self.try_simulate_pods(namespace, selector, behaviour),
            true,
        );
    }

    /// Does the same without waiting. It returns false if no pod matches, or one has just gone.
    pub fn try_simulate_pods(&self, namespace: &str, selector: &str, behaviour: &str) -> bool {
        let path = format!("/api/v1/namespaces/{namespace}/pods");
        let patch = json!({"metadata": {"annotations": {"simulate": behaviour}}});
        let annotate = |pod: &String| self.try_request("PATCH", &format!("{path}/{pod}"), &patch);
        let pods = self.names(&format!("{path}?labelSelector={selector}"));
        !pods.is_empty() && pods.iter().all(|pod| annotate(pod).is_ok())
    }

    /// Prepares `kubectl`, `helm` or `helm3` to work in a namespace of this cluster.
    pub fn command(&self, program: &str, namespace: &str) -> Command {
        let mut command = Command::new(program);
        command
            .args(["--namespace", namespace])
            .env("KUBECONFIG", &self.kubeconfig);
        command
    }

    /// Runs `kubectl` with `line`, which is split at spaces, and with `input` on standard input.
    pub fn kubectl(&self, line: &str, input: impl ToString) -> Outcome {
        let mut command = Command::new("kubectl");
        command
            .args(line.split(' '))
            .env("KUBECONFIG", &self.kubeconfig)
            .env("KUBECACHEDIR", self.kubeconfig.with_file_name("cache"));
        run(&mut command, input.to_string().as_bytes())
    }

    /// Runs the real Helm 4.
    pub fn helm(&self, namespace: &str, arguments: &[&str]) -> Outcome {
        run(self.command("helm", namespace).args(arguments), b"")
    }

    /// Returns a release's revisions as Helm reads them, such as `["1 superseded", "2 deployed"]`.
    pub fn helm_history(&self, namespace: &str, release: &str) -> Vec<String> {
        let history = self
            .helm(namespace, &["history", release, "-o", "json"])
            .json();
        let describe = |entry: &Value| {
            let status = entry["status"].as_str().unwrap();
            format!("{} {status}", entry["revision"])
        };
        history.as_array().unwrap().iter().map(describe).collect()
    }
}

fn connect(kubeconfig: &Path, adjust: fn(&mut kube::Config)) -> kube::Client {
    block_on(async {
        let file = Kubeconfig::read_from(kubeconfig).unwrap();
        let options = KubeConfigOptions::default();
        let mut config = kube::Config::from_custom_kubeconfig(file, &options)
            .await
            .unwrap();
        config.proxy_url = None;
        adjust(&mut config);
        config.try_into().unwrap()
    })
}
