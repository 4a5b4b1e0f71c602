//! A cluster with real nodes, from `scripts/node-cluster`.
//!
//! The cluster has network namespaces of its own, and can be reached only from within them. So a
//! test runs twice: the outer run starts the cluster and then runs the same test again inside it,
//! and only that inner run calls the test's body.

use std::net::{Ipv4Addr, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

/// This variable is set only in the inner run, and names the cluster's folder.
const FOLDER_VARIABLE: &str = "TOWLINE_NODE_CLUSTER";
/// The address of the control plane and of the test itself, as nodes and pods see it.
pub const CONTROL_PLANE_IP: &str = "10.99.0.1";
/// The namespace in which the tests install the agent and the hub.
pub const TOWLINE_NAMESPACE: &str = "towline-system";

/// Runs `test` inside a new cluster of `node_count` nodes. `options` are environment variables for
/// `node-cluster up`. Every node has towline's image, as both `localhost/towline:v1` and `v2`.
pub fn on_nodes(node_count: usize, options: &[(&str, &str)], test: impl FnOnce(&NodeCluster)) {
    if let Some(folder) = std::env::var_os(FOLDER_VARIABLE).map(PathBuf::from) {
        std::thread::spawn(serve_dns);
        let cluster = Box::leak(Box::new(Cluster::from_kubeconfig(
            folder.join("kubeconfig"),
        )));
        test(&NodeCluster { cluster, folder });
    } else {
        StartedCluster::start(node_count, options).run_current_test_inside();
    }
}

/// Prepares `scripts/node-cluster VERB FOLDER`.
fn node_cluster_script(verb: &str, folder: &Path) -> Command {
    let mut command = Command::new("scripts/node-cluster");
    command.arg(verb).arg(folder);
    command
}

/// The cluster as the outer run sees it. Dropping this takes the cluster down.
struct StartedCluster {
    folder: TempDir,
}

impl StartedCluster {
    fn start(node_count: usize, options: &[(&str, &str)]) -> Self {
        let cluster = Self {
            folder: TempDir::with_prefix("towline-nodes-").unwrap(),
        };
        let image = std::env::var("TOWLINE_IMAGE").expect("scripts/test-nodes runs these");

        // The API server claims to be k3s, whose versions have a suffix that charts can see.
        let api_server_flags = format!("--version={}+k3s1", api_server_version());
        let kubelet_flags =
            format!("--cluster-dns={CONTROL_PLANE_IP} --cluster-domain=cluster.local");
        let mut up = cluster.script("up");
        up.arg(node_count.to_string())
            .envs(options.iter().copied())
            .env("APISERVER_ARGS", api_server_flags)
            .env("KUBELET_ARGS", kubelet_flags);
        run(&mut up, b"").ok();

        run(cluster.script("import").arg(image), b"").ok();
        for node in 1..=node_count {
            let mut tag = cluster.script("on");
            tag.arg(format!("node{node}"))
                .args(["ctr", "images", "tag"])
                .args(["localhost/towline:v1", "localhost/towline:v2"]);
            run(&mut tag, b"").ok();
        }
        cluster
    }

    fn script(&self, verb: &str) -> Command {
        node_cluster_script(verb, self.folder.path())
    }

    fn run_current_test_inside(&self) {
        // The test harness names each thread after its test.
        let thread = std::thread::current();
        let mut command = self.script("exec");
        command
            .arg(std::env::current_exe().unwrap())
            .args(["--ignored", "--exact", thread.name().unwrap()])
            .env(FOLDER_VARIABLE, self.folder.path());
        for (name, _) in std::env::vars() {
            if name.to_uppercase().ends_with("_PROXY") {
                command.env_remove(name);
            }
        }

        let outcome = run(&mut command, b"");
        let has_passed = outcome.code == Some(0) && outcome.stdout.contains("1 passed");
        assert!(has_passed, "{}{}", outcome.stdout, outcome.stderr);
    }
}

impl Drop for StartedCluster {
    fn drop(&mut self) {
        _ = self.script("down").output();
    }
}

/// Returns the version of `kube-apiserver` without its build suffix, such as `v1.34.3`.
fn api_server_version() -> String {
    let output = run(Command::new("kube-apiserver").arg("--version"), b"").ok();
    let version = output.replace("Kubernetes ", "");
    version.trim().split('+').next().unwrap().to_owned()
}

/// Resolves every name to the control plane's address. This shows that towline's static binary can
/// use DNS.
fn serve_dns() {
    let socket = UdpSocket::bind((CONTROL_PLANE_IP, 53)).unwrap();
    let mut query = [0; 512];
    while let Ok((_, client)) = socket.recv_from(&mut query) {
        _ = socket.send_to(&dns_response(&query), client);
    }
}

/// Builds the response to a query with one question, in the format of RFC 1035. Only a question for
/// an IPv4 address gets an answer.
fn dns_response(query: &[u8]) -> Vec<u8> {
    const HEADER_LENGTH: usize = 12;
    const TYPE_A: u8 = 1;

    // A question is a name that ends in a zero byte, then two bytes each of type and class.
    let after_header = &query[HEADER_LENGTH..];
    let name_length = after_header.iter().position(|byte| *byte == 0).unwrap() + 1;
    let question = &after_header[..name_length + 4];
    let wants_ipv4 = question[name_length + 1] == TYPE_A;

    let mut response = query[..2].to_vec(); // The id is that of the query.
    response.extend([0x85, 0x80]); // The flags mark an authoritative response with no error.
    response.extend([0, 1]); // There is one question.
    response.extend([0, u8::from(wants_ipv4)]); // There is one answer, or none.
    response.extend([0, 0, 0, 0]); // There are no other records.
    response.extend(question);
    if wants_ipv4 {
        response.extend([0xc0, HEADER_LENGTH as u8]); // The name points to the question's.
        response.extend([0, TYPE_A, 0, 1]); // The class is IN.
        response.extend([0, 0, 0, 60]); // The answer lives for 60 seconds.
        response.extend([0, 4]); // The address has four bytes.
        response.extend(CONTROL_PLANE_IP.parse::<Ipv4Addr>().unwrap().octets());
    }
    response
}

/// The cluster as the test's body sees it. If the test fails, this prints pods, events and logs.
pub struct NodeCluster {
    pub cluster: &'static Cluster,
    /// The folder of `scripts/node-cluster`, in which tests may also put files.
    pub folder: PathBuf,
}

/// What the tests look at in one of the agent's pods.
#[derive(Debug)]
struct AgentPod {
    name: String,
    image: String,
    is_ready: bool,
}

impl NodeCluster {
    /// Starts a hub that pods can reach. It has the agent's chart, and the charts `busy` and `cni`.
    pub fn start_hub(&self, flags: &[&str]) -> Hub {
        let hub = Hub::start_at(format!("{CONTROL_PLANE_IP}:8443").parse().unwrap(), flags);
        for chart in ["agent-chart", "tests/charts/busy", "tests/charts/cni"] {
            hub.push(&towline_render::chart::pack_folder(chart.as_ref()).unwrap());
        }
        hub
    }

    /// Runs kubectl, whether or not it succeeds. `line` is split at spaces.
    pub fn try_kubectl(&self, namespace: &str, line: &str) -> Outcome {
        let mut command = self.cluster.command("kubectl", namespace);
        run(command.args(line.split(' ')), b"")
    }

    /// Runs a kubectl command that must succeed, and returns its output.
    #[track_caller]
    pub fn kubectl(&self, namespace: &str, line: &str) -> String {
        self.try_kubectl(namespace, line).ok()
    }

    /// Runs a Helm command in towline's namespace. It must succeed. `line` is split at spaces.
    #[track_caller]
    pub fn helm(&self, line: &str) {
        let arguments: Vec<_> = line.split(' ').collect();
        self.cluster.helm(TOWLINE_NAMESPACE, &arguments).ok();
    }

    /// Applies manifests with kubectl, for which `node-cluster exec` has set `KUBECONFIG`.
    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        let mut command = Command::new("kubectl");
        run(command.args(["apply", "--filename=-"]), manifest.as_bytes()).ok();
    }

    /// Loads an archive of images into every node.
    pub fn import_images(&self, archive: &Path) {
        let mut command = node_cluster_script("import", &self.folder);
        run(command.arg(archive), b"").ok();
    }

    /// Ends a node and its pods without warning.
    pub fn kill_node(&self, node: &str) {
        run(node_cluster_script("kill", &self.folder).arg(node), b"").ok();
    }

    /// Returns the agent's pods, except those that are being deleted.
    pub fn agent_pods(&self) -> Vec<Value> {
        let selector = "labelSelector=app.kubernetes.io/name=towline-agent";
        let path = format!("/api/v1/namespaces/{TOWLINE_NAMESPACE}/pods?{selector}");
        let mut pods = self.cluster.items(&path);
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        pods
    }

    /// Waits until the agent has one ready pod for each of these image tags, and no other pod. It
    /// returns their names.
    #[track_caller]
    pub fn await_agent_pods(&self, tags: &[&str]) -> Vec<String> {
        let summarise = |pod: &Value| AgentPod {
            name: name_of(pod),
            image: image_of(pod),
            is_ready: pod["status"]["containerStatuses"][0]["ready"] == true,
        };
        let is_ready_with_tag = |(pod, tag): (&AgentPod, &&str)| {
            pod.is_ready && pod.image == format!("localhost/towline:{tag}")
        };
        let pods = eventually(
            || self.agent_pods().iter().map(summarise).collect::<Vec<_>>(),
            |pods| pods.len() == tags.len() && pods.iter().zip(tags).all(is_ready_with_tag),
        );
        pods.into_iter().map(|pod| pod.name).collect()
    }
}

impl Drop for NodeCluster {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        for line in [
            "get pods -A -o wide",
            "get events",
            "logs --selector=app.kubernetes.io/instance --tail=40 --prefix --ignore-errors",
        ] {
            let Outcome { stdout, stderr, .. } = self.try_kubectl(TOWLINE_NAMESPACE, line);
            println!("--- kubectl {line}\n{stdout}{stderr}");
        }
    }
}

/// Returns the image of a pod's first container.
pub fn image_of(pod: &Value) -> String {
    let image = pod["spec"]["containers"][0]["image"].as_str();
    image.unwrap().to_owned()
}
