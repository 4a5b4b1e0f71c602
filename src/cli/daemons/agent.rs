//! `towline agent` runs the agent of one cluster.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use towline_agent::release::AgentScope;
use towline_link::net::{HubUrl, WebCa};
use towline_model::{ClusterName, Invalid, Namespace, ReleaseKey, ReleaseName};

use super::image_store::ImageStoreArgs;
use super::logs::LogArgs;
use super::run_daemon;
use crate::cli::input::HubAccessArgs;
use crate::cli::input::duration::a_second_to_an_hour;
use crate::cli::input::files::read_bundle_key;
use crate::cli::runtime::block_on;

#[derive(clap::Args)]
pub struct AgentArgs {
    /// The hub's address, or a ws:// or wss:// URL; repeatable, and tried in order
    #[arg(
        long = "hub",
        env = "TOWLINE_HUB",
        value_name = "https://HOST:PORT",
        value_delimiter = ',',
        required_unless_present = "bundle_key"
    )]
    hubs: Vec<HubUrl>,
    /// A file with what `towline bundle key` prints, for a site that has no --hub
    #[arg(long, env = "TOWLINE_BUNDLE_KEY", value_name = "FILE")]
    bundle_key: Option<PathBuf>,
    /// A join token; needed until the cluster has enrolled
    #[arg(long, env = "TOWLINE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// What the hub calls this cluster
    #[arg(
        long,
        env = "TOWLINE_CLUSTER_NAME",
        value_name = "NAME",
        value_parser = parse_cluster_name
    )]
    cluster_name: ClusterName,
    /// Keep the name that the site first had, so that --cluster-name may differ between nodes
    #[arg(long, env = "TOWLINE_KEEP_CLUSTER_NAME")]
    keep_cluster_name: bool,
    /// The cluster's kubeconfig [default: the pod's own credentials]
    #[arg(long, env = "TOWLINE_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Where the agent keeps its state; created if missing
    #[arg(long, env = "TOWLINE_NAMESPACE", default_value = "towline-system")]
    namespace: Namespace,
    /// This agent's name in the Lease; unique among running agents [default: the host name]
    #[arg(long, env = "TOWLINE_INSTANCE", value_name = "NAME")]
    instance: Option<String>,
    /// How often the leader renews its Lease; a standby takes over after three times as long
    #[arg(
        long,
        env = "TOWLINE_LEASE_INTERVAL",
        value_name = "DURATION",
        default_value = "4s",
        value_parser = a_second_to_an_hour
    )]
    lease_interval: Duration,
    /// Work only in this namespace and the agent's own, with no cluster-wide rights; repeatable
    #[arg(
        long = "only-namespace",
        env = "TOWLINE_ONLY_NAMESPACE",
        value_name = "NAMESPACE",
        value_delimiter = ','
    )]
    namespaces: Vec<Namespace>,
    /// The Helm release in --namespace that runs this agent, which a profile may then upgrade
    /// safely
    #[arg(long, env = "TOWLINE_OWN_RELEASE", value_name = "NAME")]
    own_release: Option<ReleaseName>,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, env = "TOWLINE_METRICS_LISTEN", value_name = "ADDR")]
    metrics_listen: Option<String>,
    /// Serve /metrics, /healthz and /readyz on the abstract Unix socket of this name, for
    /// `towline probe`
    #[arg(long, env = "TOWLINE_PROBE_SOCKET", value_name = "NAME")]
    probe_socket: Option<String>,
    /// Render charts with this Helm 4 instead of the built-in renderer
    #[arg(long, env = "TOWLINE_HELM_BINARY", value_name = "PATH")]
    helm_binary: Option<PathBuf>,
    /// Let operators reach this cluster's API server through the hub, with the rights that its RBAC
    /// gives them
    #[arg(long, env = "TOWLINE_ALLOW_TUNNEL")]
    allow_tunnel: bool,
    #[command(flatten)]
    logs: LogArgs,
    #[command(flatten)]
    images: ImageStoreArgs,
}

/// The name may come from a Secret or a file, and those often end in a newline.
fn parse_cluster_name(text: &str) -> Result<ClusterName, Invalid> {
    text.trim().parse()
}

pub fn run(args: AgentArgs, hub: &HubAccessArgs) -> anyhow::Result<()> {
    // This tunes the allocator, which has to happen before any thread starts.
    towline_render::heap::configure_allocator();

    let web_ca = hub.address()?.web_ca;
    block_on(run_daemon(args.logs, async |shutdown| {
        towline_agent::run(settings(args, &web_ca)?, shutdown).await
    }))
}

fn settings(args: AgentArgs, web_ca: &WebCa) -> anyhow::Result<towline_agent::AgentSettings> {
    let instance = args.instance.unwrap_or_else(host_name);
    ensure!(!instance.is_empty(), "--instance is empty");
    let own_release = args.own_release.map(|name| ReleaseKey {
        namespace: args.namespace.clone(),
        name,
    });
    let scope = AgentScope {
        own_release,
        agent_namespace: args.namespace,
        instance,
        granted_namespaces: args.namespaces,
    };

    let hubs = args.hubs.into_iter().map(|url| url.with_web_ca(web_ca));
    let bundle_key = read_bundle_key(args.bundle_key.as_deref())?;
    // The token is parsed here, because clap's error would show one that is nearly right.
    let token = match args.token.as_deref() {
        None | Some("") => None,
        Some(token) => Some(token.parse()?),
    };

    Ok(towline_agent::AgentSettings {
        hubs: hubs.collect(),
        keep_cluster_name: args.keep_cluster_name,
        bundle_key,
        token,
        cluster_name: args.cluster_name,
        kubeconfig: args.kubeconfig,
        scope,
        lease_interval: args.lease_interval,
        metrics_listen: args.metrics_listen,
        probe_socket: args.probe_socket,
        helm_binary: args.helm_binary,
        allow_tunnel: args.allow_tunnel,
        image_store: args.images.settings(),
    })
}

fn host_name() -> String {
    let system = rustix::system::uname();
    system.nodename().to_string_lossy().into_owned()
}
