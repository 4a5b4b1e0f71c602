//! The hub: gRPC services on one TLS port, over one database, which other hubs may share.

mod admin;
#[path = "services/agents.rs"]
mod agents;
#[path = "reports/alerts.rs"]
mod alerts;
#[path = "admin/applicants.rs"]
mod applicants;
#[path = "content/archives.rs"]
mod archives;
#[path = "reconciler/change.rs"]
mod change;
#[path = "tasks/collector.rs"]
mod collector;
#[path = "data_dir/confirm.rs"]
mod confirm;
#[path = "data_dir/open.rs"]
mod data_dir;
#[path = "enrolment/enroller.rs"]
mod enrolment;
#[path = "tasks/chart_fetcher.rs"]
mod fetcher;
#[path = "reconciler/fleet.rs"]
mod fleet;
#[path = "services/authentication.rs"]
mod guard;
#[path = "tasks/integrity.rs"]
mod integrity;
#[path = "data_dir/key_files.rs"]
mod key_files;
mod keys;
#[path = "links/registry.rs"]
mod links;
mod metrics;
#[path = "links/connectivity.rs"]
mod observed;
#[path = "enrolment/rate_limit.rs"]
mod pace;
#[path = "reconciler/planning.rs"]
mod planning;
#[path = "links/previews.rs"]
mod previews;
#[path = "tasks/remote_urls.rs"]
mod remote;
#[path = "links/router.rs"]
mod replicas;
#[path = "reports/record.rs"]
mod reports;
#[path = "data_dir/restore.rs"]
mod restore;
#[path = "reconciler/rollouts.rs"]
mod rollouts;
#[path = "reports/writer.rs"]
mod scribe;
#[path = "session/mod.rs"]
mod session;
pub mod store;
#[path = "services/tunnels.rs"]
mod tunnels;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::AtomicI64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
pub use confirm::{Choice, Confirmed, confirm};
use data_dir::DataDir;
pub use data_dir::{accept_loss, new_admin_config, write_private};
use futures::StreamExt;
use guard::Guard;
pub use key_files::make_keys;
use keys::Keys;
use links::Links;
pub use restore::restore;
use store::{Location, Store};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::transport::Server;
use towline_artifacts::source::{Mirror, Sources};
use towline_link::net::{self, HubUrl};
use towline_link::trust::{PeerRole, random_id};
use towline_link::wire;
use towline_link::wire::v1::admin_service_server::AdminServiceServer;
use towline_link::wire::v1::agent_service_server::AgentServiceServer;
use towline_link::wire::v1::enrolment_service_server::EnrolmentServiceServer;
use towline_link::wire::v1::relay_service_server::RelayServiceServer;
use towline_model::{Invalid, manifest};

const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);

pub struct Settings {
    pub data_dir: PathBuf,
    /// `None` for SQLite in `data_dir`.
    pub database: Option<Location>,
    pub listen: String,
    pub web_listen: Option<String>,
    pub metrics_listen: Option<String>,
    pub advertise: Vec<HubUrl>,
    pub peer_address: Option<HubUrl>,
    pub mirrors: Vec<Mirror>,
    pub chart_refresh: Duration,
    pub heartbeat: Duration,
    pub certificate_lifetime: Duration,
    pub retention: Duration,
    /// For each token, in a second.
    pub enrolment_rate: u32,
    pub max_applicants: u64,
}

struct Hub {
    settings: Settings,
    /// Names this run among the hubs of one database.
    replica: String,
    /// Where the others can dial it.
    peer_url: String,
    /// What to tell agents to dial.
    urls: Vec<HubUrl>,
    /// Those that `admin.yaml` names.
    announced_urls: Vec<HubUrl>,
    data_dir: DataDir,
    keys: keys::Keeper,
    archives: archives::Archives,
    store: Store,
    links: Arc<Links>,
    scribe: scribe::ReportWriter,
    /// With the state of the inputs that it was read at.
    fleet: Mutex<Option<(u64, Arc<fleet::Fleet>)>>,
    previews: previews::Previews,
    tunnels: tunnels::Tunnels,
    sources: Sources,
    /// Few enrolments queue for the write lock at once, so that an operator never waits behind a whole fleet's.
    enrolments: Semaphore,
    enrolment_pace: pace::Pace,
    errands: Semaphore,
    metrics: metrics::Counters,
    /// Since when it has had its database, and so been able to hear of agents.
    started: AtomicI64,
    /// Why it cannot use the database; empty if it can.
    outage: watch::Sender<String>,
    shutdown: CancellationToken,
}

/// The hub's clock, in Unix seconds.
fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

impl From<store::Error> for Status {
    fn from(error: store::Error) -> Self {
        if matches!(error, store::Error::Unconfirmed(..)) {
            // An agent that is told this goes on trying.
            return Self::failed_precondition(error.to_string());
        }
        tracing::error!("{error}");
        // What `wait` can outlast.
        if matches!(error, store::Error::Database(_)) {
            Self::unavailable(error.to_string())
        } else {
            Self::internal(error.to_string())
        }
    }
}

fn invalid(error: Invalid) -> Status {
    Status::invalid_argument(error.0)
}

pub async fn run(settings: Settings, shutdown: CancellationToken) -> anyhow::Result<()> {
    let _lock = data_dir::lock(&settings.data_dir)?;
    // A limit on the size of files is then an error like a full disk, and not the end of the process.
    let _file_limit =
        tokio::signal::unix::signal(tokio::signal::unix::SignalKind::from_raw(libc::SIGXFSZ))?;
    // Before listening, or a large fleet would fill the port's queue meanwhile, and keep operators out.
    let data_dir = DataDir::open_or_create(&settings.data_dir, settings.database.as_ref()).await?;
    let listener = net::listen(&settings.listen)
        .await
        .with_context(|| format!("cannot listen on {}", settings.listen))?;
    let address = listener.local_addr()?;
    let mut sockets = net::sockets(listener);
    if let Some(web) = &settings.web_listen {
        let listener = net::listen(web)
            .await
            .with_context(|| format!("cannot listen on {web}"))?;
        tracing::info!("taking WebSockets on {}", listener.local_addr()?);
        // A link's own heartbeats come before a ping is due.
        sockets = futures::stream::select(
            sockets,
            net::web_sockets(listener, settings.heartbeat * 5 / 4),
        )
        .boxed();
    }
    let local = local_url(address)?;
    let announced_urls = [std::slice::from_ref(&local), &settings.advertise].concat();
    let admin_config = data_dir.announce(&announced_urls).await?;
    let store = data_dir.store.clone();
    let links = Arc::<Links>::default();
    let waker = links.clone();
    store.mirror.listen(move |cluster| {
        waker
            .get(cluster)
            .into_iter()
            .for_each(|link| link.changed.notify_one())
    });

    let hosts = settings
        .advertise
        .iter()
        .chain([&local])
        .map(|url| url.host().to_owned())
        .collect();
    let (scribe, jobs) = scribe::ReportWriter::new();
    let hub = Arc::new(Hub {
        replica: random_id(),
        peer_url: peer_url(&settings, address).await?.to_string(),
        tunnels: tunnels::Tunnels::default(),
        urls: if settings.advertise.is_empty() {
            vec![local]
        } else {
            settings.advertise.clone()
        },
        keys: keys::Keeper::new(Keys::read(&mut store.read().await?).await?, hosts)?,
        sources: Sources::new(settings.mirrors.clone()),
        fleet: Mutex::default(),
        previews: previews::Previews::default(),
        enrolments: Semaphore::new(4),
        enrolment_pace: pace::Pace::per_second(settings.enrolment_rate),
        errands: Semaphore::new(64),
        metrics: metrics::Counters::default(),
        started: AtomicI64::new(now()),
        outage: watch::Sender::default(),
        archives: archives::Archives::default(),
        announced_urls,
        data_dir,
        settings,
        store,
        links,
        scribe,
        shutdown,
    });
    hub.store
        .mark_alive(&hub.replica, &hub.peer_url, now())
        .await?;
    let failed = |status: Status| anyhow::anyhow!("{}", status.message());
    change::upgrade::run(&hub).await.map_err(failed)?;
    change::add_own_chart(&hub).await.map_err(failed)?;

    let mut chores = JoinSet::new();
    chores.spawn(scribe::run(hub.clone(), jobs));
    chores.spawn(fetcher::run(hub.clone()));
    chores.spawn(remote::run(hub.clone()));
    chores.spawn(rollouts::run(hub.clone()));
    chores.spawn(collector::run(hub.clone()));
    chores.spawn(collector::trim_heap(hub.clone()));
    chores.spawn(keys::follow(hub.clone()));
    chores.spawn(replicas::beat(hub.clone()));
    chores.spawn(replicas::follow(hub.clone()));
    chores.spawn(integrity::inspect_regularly(hub.clone()));
    chores.spawn(integrity::keep_files(hub.clone()));
    chores.spawn(archives::check_regularly(hub.clone()));
    if hub.store.mirror.awaits_confirmation() {
        tracing::warn!("the hub was restored, and refuses its sites until `towline hub confirm`");
    }
    let observe = async {
        let Some(address) = &hub.settings.metrics_listen else {
            return std::future::pending().await;
        };
        net::endpoints::serve_port(address, &*hub).await
    };
    let grace_over = async {
        hub.shutdown.cancelled().await;
        tokio::time::sleep(SHUTDOWN_GRACE).await;
    };
    tracing::info!(
        "the hub listens on {address}; operators use --config {}",
        admin_config.display()
    );
    tokio::select! {
        served = serve(&hub, sockets) => served?,
        Err(error) = observe => return Err(error),
        error = replicas::await_hang(&hub) => return Err(error),
        error = integrity::await_lost_file(&hub) => return Err(error),
        () = grace_over => {}
        _ = chores.join_next() => anyhow::bail!("a part of the hub has crashed; please report this"),
    }
    chores.shutdown().await;
    _ = tokio::time::timeout(SHUTDOWN_GRACE, hub.store.close()).await;
    tracing::info!("the hub has stopped");
    Ok(())
}

async fn serve(hub: &Arc<Hub>, sockets: net::Sockets) -> anyhow::Result<()> {
    let (health, health_service) = tonic_health::server::health_reporter();
    health
        .set_serving::<EnrolmentServiceServer<enrolment::Service>>()
        .await;
    health
        .set_serving::<AgentServiceServer<agents::Service>>()
        .await;
    health
        .set_serving::<AdminServiceServer<admin::Service>>()
        .await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(wire::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let enrolment = EnrolmentServiceServer::new(enrolment::Service(hub.clone()))
        .max_decoding_message_size(16 << 10);
    let agents = AgentServiceServer::new(agents::Service(hub.clone()))
        .max_decoding_message_size(reports::MAX_BYTES);
    let admin = AdminServiceServer::new(admin::Service(hub.clone()))
        .max_decoding_message_size(manifest::MAX_TOTAL_BYTES + (4 << 20));
    let connections = net::accept(sockets, hub.keys.tls.subscribe()).map(Ok::<_, std::io::Error>);
    let serving = Server::builder()
        .max_concurrent_streams(64)
        // Reaps connections that have no stream left to miss a heartbeat.
        .http2_keepalive_interval(Some(Duration::from_secs(300)))
        .http2_keepalive_timeout(Some(Duration::from_secs(120)))
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(enrolment)
        .add_service(
            RelayServiceServer::new(tunnels::Service(hub.clone()))
                .max_decoding_message_size(64 << 10),
        )
        .add_service(Guard::new(hub.clone(), PeerRole::Agent, agents))
        .add_service(Guard::new(hub.clone(), PeerRole::Operator, admin))
        .serve_with_incoming_shutdown(connections, hub.shutdown.cancelled());
    Ok(serving.await?)
}

/// By default, at the address from which it reaches the database.
async fn peer_url(settings: &Settings, mut address: SocketAddr) -> anyhow::Result<HubUrl> {
    if let (Some(Location::Server(server)), true) =
        (&settings.database, address.ip().is_unspecified())
    {
        // Connecting a UDP socket sends nothing, and picks the route.
        let socket = tokio::net::UdpSocket::bind((address.ip(), 0)).await?;
        if socket
            .connect((server.get_host(), server.get_port()))
            .await
            .is_ok()
        {
            address.set_ip(socket.local_addr()?.ip().to_canonical());
        }
    }
    settings
        .peer_address
        .clone()
        .map_or_else(|| local_url(address), Ok)
}

fn local_url(mut address: SocketAddr) -> anyhow::Result<HubUrl> {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            std::net::Ipv4Addr::LOCALHOST.into()
        } else {
            std::net::Ipv6Addr::LOCALHOST.into()
        });
    }
    address.to_string().parse().map_err(anyhow::Error::msg)
}
