//! `hub` and `agent`: their flags.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use towline_agent::release::AgentScope;
use towline_artifacts::source::Mirror;
use towline_hub::store::Location;
use towline_link::net::{HubUrl, WebCa};
use towline_model::{ClusterName, Namespace, ReleaseKey, ReleaseName};

use super::at_least_a_second;
use super::logs::{LogArgs, conclude, start};
use super::output::print;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct HubCommand {
    #[command(subcommand)]
    subcommand: Option<HubSubcommand>,
    /// Holds the keys, the database and admin.yaml; made on the first start
    #[arg(long, env = "TOWLINE_DATA_DIR", value_name = "DIR", required = true)]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    database: DatabaseArgs,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, env = "TOWLINE_METRICS_LISTEN", value_name = "ADDR")]
    metrics_listen: Option<String>,
    /// How long events, expired tokens and charts that nothing uses are kept
    #[arg(long, env = "TOWLINE_RETENTION", value_name = "DURATION", default_value = "30d", value_parser = at_least_a_second)]
    retention: Duration,
    /// The one TLS port, for agents and operators
    #[arg(
        long,
        env = "TOWLINE_LISTEN",
        value_name = "ADDR",
        default_value = "0.0.0.0:8443"
    )]
    listen: String,
    /// Also take connections as WebSockets over plain HTTP here, behind an ingress that ends TLS
    #[arg(long, env = "TOWLINE_WEB_LISTEN", value_name = "ADDR")]
    web_listen: Option<String>,
    /// How many sites may try to enrol in a second, with one token
    #[arg(long, env = "TOWLINE_ENROLMENT_RATE", value_name = "N", default_value_t = 25, value_parser = clap::value_parser!(u32).range(1..))]
    enrolment_rate: u32,
    /// How many sites may wait for approval
    #[arg(
        long,
        env = "TOWLINE_MAX_WAITING",
        value_name = "N",
        default_value_t = 2_000
    )]
    max_waiting: u64,
    /// An address that agents and operators dial, or a wss:// URL; repeatable
    #[arg(
        long,
        env = "TOWLINE_ADVERTISE",
        value_name = "HOST:PORT",
        value_delimiter = ','
    )]
    advertise: Vec<HubUrl>,
    /// Where other replicas dial this one, for tunnels [default: the address from which it reaches the database]
    #[arg(long, env = "TOWLINE_PEER_ADDRESS", value_name = "HOST:PORT")]
    peer_address: Option<HubUrl>,
    /// Fetch repository URLs that start with FROM from TO; repeatable
    #[arg(
        long,
        env = "TOWLINE_CHART_MIRROR",
        value_name = "FROM=TO",
        value_delimiter = ','
    )]
    chart_mirror: Vec<Mirror>,
    /// How often version ranges are resolved again
    #[arg(long, env = "TOWLINE_CHART_REFRESH", value_name = "DURATION", default_value = "5m", value_parser = at_least_a_second)]
    chart_refresh: Duration,
    /// How often agents send a heartbeat; a link is dropped after 2.5 intervals of silence
    #[arg(long, env = "TOWLINE_HEARTBEAT", value_name = "DURATION", default_value = "20s", value_parser = interval)]
    heartbeat: Duration,
    /// How long an agent's certificate lasts; it is renewed at half of that
    #[arg(long, env = "TOWLINE_CERTIFICATE_LIFETIME", value_name = "DURATION", default_value = "30d", value_parser = at_least_a_second)]
    certificate_lifetime: Duration,
    #[command(flatten)]
    logs: LogArgs,
}

#[derive(clap::Subcommand)]
enum HubSubcommand {
    /// Print a new admin config; works beside a running hub
    AdminConfig {
        #[arg(long, env = "TOWLINE_DATA_DIR", value_name = "DIR")]
        data_dir: PathBuf,
        /// Revoke every earlier admin config, admin.yaml included
        #[arg(long)]
        revoke_others: bool,
        #[command(flatten)]
        database: DatabaseArgs,
    },
    /// After a restore, trust sites, operator configs and tokens again; works beside a running hub
    Confirm(super::confirm::Args),
    /// Go on with what is left of a damaged or empty database, when there is no backup
    AcceptLoss {
        #[arg(long, env = "TOWLINE_DATA_DIR", value_name = "DIR")]
        data_dir: PathBuf,
        #[command(flatten)]
        database: DatabaseArgs,
    },
    /// Make DIR/keys without starting a hub, for replicas to share
    InitKeys {
        #[arg(long, env = "TOWLINE_DATA_DIR", value_name = "DIR")]
        data_dir: PathBuf,
    },
}

#[derive(clap::Args)]
pub struct DatabaseArgs {
    /// PostgreSQL instead of SQLite; replicas get the same URL, and a copy of the same keys
    #[arg(
        long,
        env = "TOWLINE_DATABASE_URL",
        value_name = "postgres://...",
        hide_env_values = true
    )]
    database_url: Option<String>,
}

impl DatabaseArgs {
    /// Parsed here, because the argument parser would echo the password.
    pub fn location(&self) -> anyhow::Result<Option<Location>> {
        self.database_url
            .as_deref()
            .map(str::parse)
            .transpose()
            .or_else(|error| super::usage(format!("{error}")))
    }
}

fn interval(text: &str) -> Result<Duration, String> {
    Some(at_least_a_second(text)?)
        .filter(|interval| interval.as_secs() <= 3_600)
        .ok_or_else(|| "it must be at most 1h".to_owned())
}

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
    /// Holds what `towline bundle key` prints, for a site that has no --hub
    #[arg(long, env = "TOWLINE_BUNDLE_KEY", value_name = "FILE")]
    bundle_key: Option<PathBuf>,
    /// A join token; needed until the cluster has enrolled
    #[arg(long, env = "TOWLINE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// What the hub calls this cluster
    #[arg(long, env = "TOWLINE_CLUSTER_NAME", value_name = "NAME", value_parser = |text: &str| text.trim().parse::<ClusterName>())]
    cluster_name: ClusterName,
    /// Keep the name that the site first had, so that --cluster-name may differ between nodes
    #[arg(long, env = "TOWLINE_KEEP_CLUSTER_NAME")]
    keep_cluster_name: bool,
    /// [default: the pod's own credentials]
    #[arg(long, env = "TOWLINE_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Where the agent keeps its state; created if missing
    #[arg(long, env = "TOWLINE_NAMESPACE", default_value = "towline-system")]
    namespace: Namespace,
    /// Who this is in the Lease; unique among running agents [default: the host name]
    #[arg(long, env = "TOWLINE_INSTANCE", value_name = "NAME")]
    instance: Option<String>,
    /// How often the leader renews its Lease; a standby takes over after three times as long
    #[arg(long, env = "TOWLINE_LEASE_INTERVAL", value_name = "DURATION", default_value = "4s", value_parser = interval)]
    lease_interval: Duration,
    /// Work only here and in the agent's own namespace, with no cluster-wide rights; repeatable
    #[arg(
        long = "only-namespace",
        env = "TOWLINE_ONLY_NAMESPACE",
        value_name = "NAMESPACE",
        value_delimiter = ','
    )]
    namespaces: Vec<Namespace>,
    /// The Helm release in --namespace that runs this agent, which a profile may then upgrade safely
    #[arg(long, env = "TOWLINE_OWN_RELEASE", value_name = "NAME")]
    own_release: Option<ReleaseName>,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, env = "TOWLINE_METRICS_LISTEN", value_name = "ADDR")]
    metrics_listen: Option<String>,
    /// Serve them on the abstract Unix socket of this name, for `towline probe`
    #[arg(long, env = "TOWLINE_PROBE_SOCKET", value_name = "NAME")]
    probe_socket: Option<String>,
    /// Render charts with this Helm 4 instead of the built-in renderer
    #[arg(long, env = "TOWLINE_HELM_BINARY", value_name = "PATH")]
    helm_binary: Option<PathBuf>,
    /// Let operators reach this cluster's API server through the hub, with the rights that its RBAC gives them
    #[arg(long, env = "TOWLINE_ALLOW_TUNNEL")]
    allow_tunnel: bool,
    #[command(flatten)]
    logs: LogArgs,
}

pub async fn hub(command: HubCommand) -> anyhow::Result<()> {
    match command.subcommand {
        Some(HubSubcommand::AdminConfig {
            data_dir,
            revoke_others,
            database,
        }) => {
            return print(
                towline_hub::new_admin_config(
                    &data_dir,
                    database.location()?.as_ref(),
                    revoke_others,
                )
                .await?
                .trim_end(),
            );
        }
        Some(HubSubcommand::Confirm(args)) => return super::confirm::confirm(args).await,
        Some(HubSubcommand::AcceptLoss { data_dir, database }) => {
            return super::confirm::accept_loss(&data_dir, &database).await;
        }
        Some(HubSubcommand::InitKeys { data_dir }) => {
            return towline_hub::make_keys(&data_dir)
                .and_then(|()| print(data_dir.join("keys").display()));
        }
        None => {}
    }
    let HubCommand {
        data_dir,
        listen,
        advertise,
        peer_address,
        chart_mirror,
        chart_refresh,
        heartbeat,
        certificate_lifetime,
        logs,
        database,
        metrics_listen,
        retention,
        web_listen,
        enrolment_rate,
        max_waiting,
        ..
    } = command;
    let data_dir = data_dir.context("--data-dir is required")?;
    let listen = every_address_by_default(listen);
    let settings = towline_hub::Settings {
        data_dir,
        listen,
        advertise,
        peer_address,
        database: database.location()?,
        metrics_listen: metrics_listen.map(every_address_by_default),
        retention,
        web_listen: web_listen.map(every_address_by_default),
        enrolment_rate,
        max_applicants: max_waiting,
        mirrors: chart_mirror,
        chart_refresh,
        heartbeat,
        certificate_lifetime,
    };
    conclude(towline_hub::run(settings, start(&logs)?).await, &logs)
}

/// Go programs take `:8443` for every address.
fn every_address_by_default(listen: String) -> String {
    if listen.starts_with(':') {
        format!("0.0.0.0{listen}")
    } else {
        listen
    }
}

pub async fn agent(args: AgentArgs, web_ca: &WebCa) -> anyhow::Result<()> {
    let shutdown = start(&args.logs)?;
    let serve = async {
        let seat = AgentScope {
            own_release: args.own_release.map(|name| ReleaseKey {
                namespace: args.namespace.clone(),
                name,
            }),
            home: args.namespace,
            instance: args.instance.unwrap_or_else(|| {
                rustix::system::uname()
                    .nodename()
                    .to_string_lossy()
                    .into_owned()
            }),
            namespaces: args.namespaces,
        };
        anyhow::ensure!(!seat.instance.is_empty(), "--instance is empty");
        let settings = towline_agent::Settings {
            hubs: args
                .hubs
                .into_iter()
                .map(|url| url.trusting(web_ca))
                .collect(),
            keeps_name: args.keep_cluster_name,
            bundle_key: args
                .bundle_key
                .as_deref()
                .map(super::bundle::read_key)
                .transpose()?,
            // Parsed here, because the argument parser would echo a token that is nearly right.
            token: args
                .token
                .filter(|token| !token.is_empty())
                .map(|token| token.parse())
                .transpose()?,
            cluster_name: args.cluster_name,
            kubeconfig: args.kubeconfig,
            seat,
            lease_interval: args.lease_interval,
            metrics_listen: args.metrics_listen.map(every_address_by_default),
            probe_socket: args.probe_socket,
            helm_binary: args.helm_binary,
            allow_tunnel: args.allow_tunnel,
        };
        towline_agent::run(settings, shutdown).await
    };
    conclude(serve.await, &args.logs)
}
