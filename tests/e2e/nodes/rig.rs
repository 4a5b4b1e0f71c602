//! A cluster with real nodes, from `scripts/node-cluster`. It can be reached only from within, so each test starts one and
//! then runs itself again in there.

use std::net::UdpSocket;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::*;

const FOLDER: &str = "TOWLINE_NODE_CLUSTER";
/// Where the test itself is, as nodes and pods see it.
pub const PLANE: &str = "10.99.0.1";
pub const HOME: &str = "towline-system";

pub struct Nodes {
    pub cluster: &'static Cluster,
    pub folder: PathBuf,
}

fn script(verb: &str, folder: &Path) -> Command {
    let mut command = Command::new("scripts/node-cluster");
    command.arg(verb).arg(folder);
    command
}

struct Running(tempfile::TempDir);

impl Drop for Running {
    fn drop(&mut self) {
        _ = script("down", self.0.path()).output();
    }
}

/// `options` are variables for `node-cluster up`. Every node has the image, as `localhost/towline:v1` and `v2`.
pub fn on_nodes(count: usize, options: &[(&str, &str)], test: impl FnOnce(&Nodes)) {
    if let Some(folder) = std::env::var_os(FOLDER).map(PathBuf::from) {
        std::thread::spawn(serve_dns);
        return test(&Nodes {
            cluster: Box::leak(Box::new(Cluster::at(folder.join("kubeconfig")))),
            folder,
        });
    }
    let running = Running(
        tempfile::Builder::new()
            .prefix("towline-nodes-")
            .tempdir()
            .unwrap(),
    );
    let folder = running.0.path();
    let image = std::env::var("TOWLINE_IMAGE").expect("scripts/test-nodes runs these");
    let version = run(Command::new("kube-apiserver").arg("--version"), b"")
        .ok()
        .replace("Kubernetes ", "");
    let mut up = script("up", folder);
    up.arg(count.to_string()).envs(options.iter().copied());
    up.env(
        "APISERVER_ARGS",
        format!(
            "--version={}+k3s1",
            version.trim().split('+').next().unwrap()
        ),
    );
    run(
        up.env(
            "KUBELET_ARGS",
            format!("--cluster-dns={PLANE} --cluster-domain=cluster.local"),
        ),
        b"",
    )
    .ok();
    run(script("import", folder).arg(image), b"").ok();
    for node in 1..=count {
        let tag = [
            "ctr",
            "images",
            "tag",
            "localhost/towline:v1",
            "localhost/towline:v2",
        ];
        run(
            script("on", folder).arg(format!("node{node}")).args(tag),
            b"",
        )
        .ok();
    }
    let mut inside = script("exec", folder);
    inside.arg(std::env::current_exe().unwrap()).args([
        "--ignored",
        "--exact",
        std::thread::current().name().unwrap(),
    ]);
    for (name, _) in std::env::vars().filter(|(name, _)| name.to_uppercase().ends_with("_PROXY")) {
        inside.env_remove(name);
    }
    let outcome = run(inside.env(FOLDER, folder), b"");
    assert!(
        outcome.code == Some(0) && outcome.stdout.contains("1 passed"),
        "{}{}",
        outcome.stdout,
        outcome.stderr
    );
}

/// Every name has the plane's address. It shows that a static binary can resolve one.
fn serve_dns() {
    let socket = UdpSocket::bind((PLANE, 53)).unwrap();
    let mut query = [0; 512];
    while let Ok((_, asker)) = socket.recv_from(&mut query) {
        let end = 12 + query[12..].iter().position(|byte| *byte == 0).unwrap() + 5;
        let wants_ipv4 = query[end - 3] == 1;
        let header = [
            query[0],
            query[1],
            0x85,
            0x80,
            0,
            1,
            0,
            wants_ipv4.into(),
            0,
            0,
            0,
            0,
        ];
        let record: &[u8] = if wants_ipv4 {
            &[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 10, 99, 0, 1]
        } else {
            &[]
        };
        _ = socket.send_to(&[&header, &query[12..end], record].concat(), asker);
    }
}

impl Nodes {
    /// With agent-chart and the test charts in its catalog.
    pub fn hub(&self, flags: &[&str]) -> Hub {
        let hub = Hub::start_at(format!("{PLANE}:8443").parse().unwrap(), flags);
        for chart in ["agent-chart", "tests/charts/busy", "tests/charts/cni"] {
            hub.push(&towline_render::chart::pack(chart.as_ref()).unwrap());
        }
        hub
    }

    /// `line` is split at spaces.
    #[track_caller]
    pub fn kubectl(&self, namespace: &str, line: &str) -> String {
        run(
            self.cluster
                .command("kubectl", namespace)
                .args(line.split(' ')),
            b"",
        )
        .ok()
    }

    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        let mut command = Command::new("kubectl");
        run(command.args(["apply", "--filename=-"]), manifest.as_bytes()).ok();
    }

    pub fn import(&self, archive: &Path) {
        run(script("import", &self.folder).arg(archive), b"").ok();
    }

    pub fn kill(&self, node: &str) {
        run(script("kill", &self.folder).arg(node), b"").ok();
    }

    /// Those that are not being deleted.
    pub fn agents(&self) -> Vec<Value> {
        let mut pods = self.cluster.items(&format!(
            "/api/v1/namespaces/{HOME}/pods?labelSelector=app.kubernetes.io/name=towline-agent"
        ));
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        pods
    }

    /// Waits until these are the images of the agent's pods, and all are ready. Gives their names.
    #[track_caller]
    pub fn await_agents(&self, tags: &[&str]) -> Vec<String> {
        let summary = |pod: &Value| {
            let text = |pointer| {
                pod.pointer(pointer)
                    .and_then(Value::as_str)
                    .unwrap_or_default()
                    .to_owned()
            };
            (
                text("/metadata/name"),
                text("/spec/containers/0/image"),
                pod["status"]["containerStatuses"][0]["ready"] == true,
            )
        };
        let pods = eventually(
            || Vec::from_iter(self.agents().iter().map(summary)),
            |pods| {
                pods.iter()
                    .map(|(_, image, ready)| {
                        image.strip_prefix("localhost/towline:").filter(|_| *ready)
                    })
                    .eq(tags.iter().copied().map(Some))
            },
        );
        pods.into_iter().map(|(name, ..)| name).collect()
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for line in [
                "get pods -A -o wide",
                "get events",
                "logs --selector=app.kubernetes.io/instance --tail=40 --prefix --ignore-errors",
            ] {
                let Outcome { stdout, stderr, .. } = run(
                    self.cluster.command("kubectl", HOME).args(line.split(' ')),
                    b"",
                );
                println!("--- kubectl {line}\n{stdout}{stderr}");
            }
        }
    }
}
