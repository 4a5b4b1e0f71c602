//! `towline hub` runs the hub. Its subcommands work on a hub's data directory and database.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use towline_artifacts::source::ChartMirror;
use towline_link::net::HubUrl;
use towline_link::wire;

use super::logs::LogArgs;
use super::recovery::{self, ConfirmArgs};
use super::run_daemon;
use crate::cli::exit::usage_error;
use crate::cli::input::DatabaseArgs;
use crate::cli::input::duration::{a_second_to_an_hour, at_least_a_second};
use crate::cli::output::print;
use crate::cli::runtime::{block_on, block_on_all_cores};

/// This keeps an idle link under 2 MB a day, also in a WebSocket with TLS to an ingress.
const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(16);
/// With this a silent site shows within 30 s, and a heartbeat may still be 12 s late.
const DEFAULT_SILENCE_LIMIT: Duration = Duration::from_secs(28);

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct HubArgs {
    #[command(subcommand)]
    subcommand: Option<HubCommand>,
    /// The directory for the keys, the database and admin.yaml; made on the first start
    #[arg(long, env = "TOWLINE_DATA_DIR", value_name = "DIR", required = true)]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    database: DatabaseArgs,
    /// Where images are kept: a folder, or s3://BUCKET/PREFIX with the AWS_* variables [default:
    /// blobs in the data directory]
    #[arg(long, env = "TOWLINE_BLOB_STORE", value_name = "DIR|URL")]
    blob_store: Option<String>,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, env = "TOWLINE_METRICS_LISTEN", value_name = "ADDR")]
    metrics_listen: Option<String>,
    /// How long events, expired tokens, and charts and images that nothing uses are kept
    #[arg(
        long,
        env = "TOWLINE_RETENTION",
        value_name = "DURATION",
        default_value = "30d",
        value_parser = at_least_a_second
    )]
    retention: Duration,
    /// The one TLS port, for agents and operators; :PORT is every address, IPv4 and IPv6
    #[arg(
        long,
        env = "TOWLINE_LISTEN",
        value_name = "ADDR",
        default_value = ":8443"
    )]
    listen: String,
    /// Also take connections as WebSockets over plain HTTP here, behind an ingress that ends TLS
    #[arg(long, env = "TOWLINE_WEB_LISTEN", value_name = "ADDR")]
    web_listen: Option<String>,
    /// How many sites may try to enrol in a second, with one token
    #[arg(
        long,
        env = "TOWLINE_ENROLMENT_RATE",
        value_name = "N",
        default_value_t = 25,
        value_parser = clap::value_parser!(u32).range(1..)
    )]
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
    /// Where other replicas dial this one, for tunnels [default: the address from which it reaches
    /// the database]
    #[arg(long, env = "TOWLINE_PEER_ADDRESS", value_name = "HOST:PORT")]
    peer_address: Option<HubUrl>,
    /// Fetch repository URLs that start with FROM from TO; repeatable
    #[arg(
        long,
        env = "TOWLINE_CHART_MIRROR",
        value_name = "FROM=TO",
        value_delimiter = ','
    )]
    chart_mirror: Vec<ChartMirror>,
    /// How often version ranges are resolved again
    #[arg(
        long,
        env = "TOWLINE_CHART_REFRESH",
        value_name = "DURATION",
        default_value = "5m",
        value_parser = at_least_a_second
    )]
    chart_refresh: Duration,
    /// How often agents send a heartbeat; a link is dropped after 2.5 intervals of silence
    /// [default: 16s, and dropped after 28s]
    #[arg(
        long,
        env = "TOWLINE_HEARTBEAT",
        value_name = "DURATION",
        value_parser = a_second_to_an_hour
    )]
    heartbeat: Option<Duration>,
    /// How long an agent's certificate lasts; it is renewed halfway through
    #[arg(
        long,
        env = "TOWLINE_CERTIFICATE_LIFETIME",
        value_name = "DURATION",
        default_value = "30d",
        value_parser = at_least_a_second
    )]
    certificate_lifetime: Duration,
    #[command(flatten)]
    logs: LogArgs,
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
enum HubCommand {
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
    Confirm(ConfirmArgs),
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

pub fn run(mut args: HubArgs) -> anyhow::Result<()> {
    match args.subcommand.take() {
        None => block_on_all_cores(serve(args)),
        Some(HubCommand::AdminConfig {
            data_dir,
            revoke_others,
            database,
        }) => block_on(async {
            let database = database.location()?;
            let config =
                towline_hub::new_admin_config(&data_dir, database.as_ref(), revoke_others).await?;
            print(config.trim_end())
        }),
        Some(HubCommand::Confirm(args)) => block_on(recovery::confirm(args)),
        Some(HubCommand::AcceptLoss { data_dir, database }) => {
            block_on(recovery::accept_loss(&data_dir, &database))
        }
        Some(HubCommand::InitKeys { data_dir }) => {
            towline_hub::make_keys(&data_dir)?;
            print(data_dir.join("keys").display())
        }
    }
}

async fn serve(args: HubArgs) -> anyhow::Result<()> {
    // The location is parsed here, because clap's error would show a password in it.
    let blob_store = args.blob_store.as_deref().map(str::parse).transpose();
    let blob_store = blob_store.map_err(|error| usage_error(format!("--blob-store: {error}")))?;
    let settings = towline_hub::HubSettings {
        // clap requires this flag whenever there is no subcommand.
        data_dir: args.data_dir.context("--data-dir is required")?,
        blob_store,
        listen: args.listen,
        advertise: args.advertise,
        peer_address: args.peer_address,
        database: args.database.location()?,
        metrics_listen: args.metrics_listen,
        retention: args.retention,
        web_listen: args.web_listen,
        enrolment_rate: args.enrolment_rate,
        max_applicants: args.max_waiting,
        mirrors: args.chart_mirror,
        chart_refresh: args.chart_refresh,
        heartbeat: args.heartbeat.unwrap_or(DEFAULT_HEARTBEAT),
        silence_limit: args
            .heartbeat
            .map_or(DEFAULT_SILENCE_LIMIT, wire::silence_limit),
        certificate_lifetime: args.certificate_lifetime,
    };
    run_daemon(args.logs, async |shutdown| {
        towline_hub::run(settings, shutdown).await
    })
    .await
}
