//! Runs etcd, kube-apiserver and kube-controller-manager, which must be on `PATH`.
//!
//! If `TOWLINE_CONTROL_PLANE` names a folder, the programs that are in it are taken from there.
//! That is how the tests run on other versions of Kubernetes.

use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde_json::json;
use towline_link::trust::{random, random_id};

const START_TIMEOUT: Duration = Duration::from_secs(180);
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How much of a process's log is shown when it ends unexpectedly.
const LOG_TAIL_BYTES: usize = 2_000;

/// The ways in which a control plane can differ from the usual one.
#[derive(Clone, Copy)]
pub struct Options {
    /// The API server listens on `::1`, and IPv6 is the first of the Services' two families.
    pub is_ipv6: bool,
    /// The default level of PodSecurity is `restricted`.
    pub is_restricted: bool,
}

impl Options {
    fn api_ip(self) -> IpAddr {
        if self.is_ipv6 {
            Ipv6Addr::LOCALHOST.into()
        } else {
            Ipv4Addr::LOCALHOST.into()
        }
    }

    fn service_ranges(self) -> &'static str {
        if self.is_ipv6 {
            "fd00:96::/112,10.96.0.0/16"
        } else {
            "10.96.0.0/16"
        }
    }

    fn admission_configuration(self) -> serde_json::Value {
        let level = if self.is_restricted {
            "restricted"
        } else {
            "privileged"
        };
        json!({
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "AdmissionConfiguration",
            "plugins": [{
                "name": "PodSecurity",
                "configuration": {
                    "apiVersion": "pod-security.admission.config.k8s.io/v1",
                    "kind": "PodSecurityConfiguration",
                    "defaults": {"enforce": level},
                },
            }],
        })
    }
}

/// The three processes, which are killed when this is dropped.
pub struct ControlPlane {
    /// The working directory of the processes, with their credentials, data and logs.
    folder: PathBuf,
    options: Options,
    /// Each process with the name of its program, in the order of starting.
    processes: Vec<(&'static str, Child)>,
}

/// Finds three free ports. They are below the range that the kernel hands out, so that no outgoing
/// connection takes one between this check and its use.
fn free_ports() -> [u16; 3] {
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    loop {
        let first = 20_000 + u16::from_le_bytes(random()) % 12_000;
        let ports = [first, first + 1, first + 2];
        if ports.iter().all(is_free) {
            return ports;
        }
    }
}

/// Returns the path of `program` in `TOWLINE_CONTROL_PLANE`, or its name for a search of `PATH`.
fn locate(program: &str) -> anyhow::Result<PathBuf> {
    let Some(folder) = std::env::var_os("TOWLINE_CONTROL_PLANE") else {
        return Ok(program.into());
    };
    let folder = std::path::absolute(folder)?;
    // A mistyped folder must not let the tests pass on the usual version.
    ensure!(
        folder.join("kube-apiserver").exists(),
        "TOWLINE_CONTROL_PLANE is {}, which has no kube-apiserver",
        folder.display()
    );
    let path = folder.join(program);
    Ok(if path.exists() { path } else { program.into() })
}

impl ControlPlane {
    /// Starts the control plane in `folder`, and returns it with an administrator's client. The
    /// file `kubeconfig` appears there only when everything is ready.
    pub async fn start(folder: &Path, options: Options) -> anyhow::Result<(Self, kube::Client)> {
        let mut plane = Self {
            folder: folder.to_owned(),
            options,
            processes: Vec::new(),
        };
        let [etcd_port, etcd_peer_port, api_port] = free_ports();
        plane.write_credentials(api_port)?;
        plane.spawn_etcd(etcd_port, etcd_peer_port)?;
        plane.spawn_api_server(etcd_port, api_port)?;

        let kubeconfig = Kubeconfig::read_from(folder.join("admin.conf"))?;
        let mut config =
            kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        config.proxy_url = None;
        let client = kube::Client::try_from(config)?;
        plane.await_path(&client, "/readyz").await?;

        // The controllers make this ServiceAccount, so it shows that they are running.
        plane.spawn_controller_manager()?;
        let default_account = "/api/v1/namespaces/default/serviceaccounts/default";
        plane.await_path(&client, default_account).await?;

        fs::hard_link(folder.join("admin.conf"), folder.join("kubeconfig"))?;
        Ok((plane, client))
    }

    fn spawn_etcd(&mut self, port: u16, peer_port: u16) -> anyhow::Result<()> {
        let arguments = format!(
            "--data-dir=etcd
             --listen-client-urls=http://127.0.0.1:{port}
             --advertise-client-urls=http://127.0.0.1:{port}
             --listen-peer-urls=http://127.0.0.1:{peer_port}
             --initial-advertise-peer-urls=http://127.0.0.1:{peer_port}
             --initial-cluster=default=http://127.0.0.1:{peer_port}
             --unsafe-no-fsync"
        );
        self.spawn("etcd", &arguments)
    }

    fn spawn_api_server(&mut self, etcd_port: u16, port: u16) -> anyhow::Result<()> {
        let admission = self.options.admission_configuration().to_string();
        fs::write(self.folder.join("admission.json"), admission)?;
        let ip = self.options.api_ip();
        let service_ranges = self.options.service_ranges();

        // With aggregator routing, a webhook is reached through its endpoints. Pods here have no
        // address, so there are no endpoints, and the API server never dials a Service.
        let arguments = format!(
            "--etcd-servers=http://127.0.0.1:{etcd_port}
             --secure-port={port}
             --bind-address={ip}
             --advertise-address={ip}
             --endpoint-reconciler-type=none
             --enable-aggregator-routing
             --tls-cert-file=server.crt
             --tls-private-key-file=server.key
             --client-ca-file=ca.crt
             --token-auth-file=tokens.csv
             --service-account-key-file=sa.pub
             --service-account-signing-key-file=sa.key
             --service-account-issuer=https://kubernetes.default.svc
             --service-cluster-ip-range={service_ranges}
             --admission-control-config-file=admission.json
             --authorization-mode=RBAC
             --allow-privileged"
        );
        self.spawn("kube-apiserver", &arguments)
    }

    fn spawn_controller_manager(&mut self) -> anyhow::Result<()> {
        let arguments = "--kubeconfig=admin.conf
             --leader-elect=false
             --secure-port=0
             --service-account-private-key-file=sa.key
             --root-ca-file=ca.crt
             --kube-api-qps=200
             --kube-api-burst=400";
        self.spawn("kube-controller-manager", arguments)
    }

    /// Writes the keys, the certificates and an administrator's kubeconfig. The certificates never
    /// expire, so that a test may give an agent any clock.
    fn write_credentials(&self, port: u16) -> anyhow::Result<()> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "local-cluster");
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        let server_key = KeyPair::generate()?;
        let account_key = KeyPair::generate()?;
        let token = random_id();
        let address = SocketAddr::new(self.options.api_ip(), port);
        let server = CertificateParams::new([address.ip().to_string()])?
            .signed_by(&server_key, &authority)?;

        let cluster = json!({
            "server": format!("https://{address}"),
            "certificate-authority": self.folder.join("ca.crt"),
        });
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "admin"}}],
        });
        let tokens = format!("{token},admin,admin,system:masters\n");

        for (name, content) in [
            ("ca.crt", authority.pem()),
            ("ca.key", authority.key().serialize_pem()),
            ("server.crt", server.pem()),
            ("server.key", server_key.serialize_pem()),
            ("sa.key", account_key.serialize_pem()),
            ("sa.pub", account_key.public_key_pem()),
            ("tokens.csv", tokens),
            ("admin.conf", kubeconfig.to_string()),
        ] {
            fs::write(self.folder.join(name), content)?;
            fs::set_permissions(self.folder.join(name), fs::Permissions::from_mode(0o600))?;
        }
        Ok(())
    }

    /// Starts a process that dies with this one. `arguments` is split at white space.
    fn spawn(&mut self, program: &'static str, arguments: &str) -> anyhow::Result<()> {
        let log = File::create(self.folder.join(format!("{program}.log")))?;
        let mut command = Command::new(locate(program)?);
        command
            .args(arguments.split_whitespace())
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        // SAFETY: The closure makes one system call, and touches no memory.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let child = command
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot run {program}; scripts/test installs it"))?;
        self.processes.push((program, child));
        Ok(())
    }

    /// Waits until the API server answers a `GET` of `path` with success.
    async fn await_path(&mut self, client: &kube::Client, path: &str) -> anyhow::Result<()> {
        let started = Instant::now();
        loop {
            let request = http::Request::get(path).body(Vec::new())?;
            if client.request_text(request).await.is_ok() {
                return Ok(());
            }
            self.check_processes()?;
            ensure!(
                started.elapsed() < START_TIMEOUT,
                "the API server did not serve {path} within {START_TIMEOUT:?}"
            );
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Fails if any process has ended, with the end of its log.
    fn check_processes(&mut self) -> anyhow::Result<()> {
        for (program, child) in &mut self.processes {
            if let Some(status) = child.try_wait()? {
                let log = fs::read_to_string(self.folder.join(format!("{program}.log")))?;
                let tail_start = log.floor_char_boundary(log.len().saturating_sub(LOG_TAIL_BYTES));
                bail!("{program} ended with {status}:\n{}", &log[tail_start..]);
            }
        }
        Ok(())
    }

    /// Runs until one of the processes ends, and then fails.
    pub async fn watch_processes(&mut self) -> anyhow::Result<()> {
        loop {
            self.check_processes()?;
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        for (_, child) in self.processes.iter_mut().rev() {
            _ = child.kill();
            _ = child.wait();
        }
    }
}
