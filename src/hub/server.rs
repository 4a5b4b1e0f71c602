//! Starts a hub, and runs it until it is asked to stop or cannot go on.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::future::LocalBoxFuture;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use towline_link::net::{self, HubUrl};

use crate::clock::Clock;
use crate::data_dir::{self, DataDir};
use crate::hub::{Hub, HubAddresses};
use crate::reports::ReportWriter;
use crate::settings::HubSettings;
use crate::store::DatabaseLocation;
use crate::supervisor::Supervisor;
use crate::{services, startup, tasks};

/// How long a shutdown waits for open calls to end, and then again for the database to close.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
/// The pause before a start that met an outage of PostgreSQL is tried again.
const START_RETRY_DELAY: Duration = Duration::from_secs(1);

/// Runs a hub until `shutdown` is cancelled.
///
/// The future is boxed so that its code is compiled in this crate. The body of an `async fn` would
/// be compiled again in the caller's crate after every change to the hub.
pub fn run(
    settings: HubSettings,
    shutdown: CancellationToken,
) -> LocalBoxFuture<'static, anyhow::Result<()>> {
    Box::pin(async move {
        loop {
            let running = start_and_serve(settings.clone(), Clock::SYSTEM, shutdown.clone());
            let Err(error) = running.await else {
                return Ok(());
            };
            let has_run_before = data_dir::has_used_postgresql(&settings.data_dir);
            if settings.database.is_none()
                || !startup::should_wait_for_database(&error, has_run_before)
            {
                return Err(error);
            }
            tracing::warn!("waiting for the database: {error:#}");
            tokio::time::sleep(START_RETRY_DELAY).await;
        }
    })
}

async fn start_and_serve(
    settings: HubSettings,
    clock: Clock,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let _data_dir_lock = data_dir::lock(&settings.data_dir)?;
    // With a handler for this signal, a limit on the size of files is an error like a full disk,
    // and does not end the process.
    let _file_size_signal = signal(SignalKind::from_raw(libc::SIGXFSZ))?;

    // The database is loaded before the port is opened. Otherwise a large fleet would fill the
    // port's queue in the meantime, and keep operators out.
    let database = settings.database.as_ref();
    let opening = DataDir::open_or_create(&settings.data_dir, database, clock);
    let Some(data_dir) = shutdown.run_until_cancelled(opening).await.transpose()? else {
        return Ok(());
    };
    let listener = listen(&settings.listen).await?;
    let address = listener.local_addr()?;
    let sockets = incoming_sockets(listener, &settings).await?;

    let addresses = HubAddresses {
        local: local_url(address)?,
        advertised: settings.advertise.clone(),
        for_replicas: url_for_replicas(&settings, address).await?,
    };
    let admin_config = data_dir.record_urls(&addresses.for_admin_config()).await?;

    let (report_writer, report_queue) = ReportWriter::new();
    let hub = Hub::new(
        settings,
        addresses,
        data_dir,
        report_writer,
        clock,
        shutdown,
    )
    .await?;
    let hub = Arc::new(hub);
    let own_url = hub.addresses.for_replicas.to_string();
    hub.store
        .record_heartbeat(&hub.replica_id, &own_url, clock.now())
        .await?;
    hub.reconciler.prepare_database().await?;

    let mut supervisor = tasks::spawn_all(&hub, report_queue);
    if hub.store.cache.awaits_confirmation() {
        tracing::warn!("the hub was restored, and refuses its sites until `towline hub confirm`");
    }
    tracing::info!(
        "the hub listens on {address}; operators use --config {}",
        admin_config.display()
    );
    serve_until_stopped(&hub, sockets, &mut supervisor).await?;

    supervisor.shutdown().await;
    _ = tokio::time::timeout(SHUTDOWN_GRACE, hub.store.close()).await;
    tracing::info!("the hub has stopped");
    Ok(())
}

/// Returns `Ok` after a requested shutdown, and otherwise the reason why the hub cannot go on.
async fn serve_until_stopped(
    hub: &Arc<Hub>,
    sockets: net::IncomingTransports,
    supervisor: &mut Supervisor,
) -> anyhow::Result<()> {
    let grace_period_over = async {
        hub.shutdown.cancelled().await;
        tokio::time::sleep(SHUTDOWN_GRACE).await;
    };
    tokio::select! {
        served = services::serve(hub, sockets) => served,
        () = grace_period_over => Ok(()),
        Err(error) = serve_metrics(hub) => Err(error),
        error = tasks::wait_for_lost_database_file(&hub.store) => Err(error),
        error = supervisor.wait_for_failure() => Err(error),
    }
}

async fn serve_metrics(hub: &Hub) -> anyhow::Result<Infallible> {
    match &hub.settings.metrics_listen {
        Some(address) => net::endpoints::serve_port(address, hub).await,
        None => std::future::pending().await,
    }
}

async fn listen(address: &str) -> anyhow::Result<TcpListener> {
    net::listen(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))
}

/// Returns the connections to `listener`, together with those to `--web-listen` if that is set.
async fn incoming_sockets(
    listener: TcpListener,
    settings: &HubSettings,
) -> anyhow::Result<net::IncomingTransports> {
    let mut sockets = net::tcp_transports(listener);
    let Some(web_address) = &settings.web_listen else {
        return Ok(sockets);
    };

    let web_listener = listen(web_address).await?;
    tracing::info!("taking WebSockets on {}", web_listener.local_addr()?);
    // This is longer than the heartbeat interval, so a working link never needs a ping.
    let ping_interval = settings.heartbeat * 5 / 4;
    sockets.add_web_sockets(web_listener, ping_interval);
    Ok(sockets)
}

/// Returns `--peer-address`. Without it, a hub that listens on every address gives the one from
/// which it reaches PostgreSQL.
async fn url_for_replicas(
    settings: &HubSettings,
    mut address: SocketAddr,
) -> anyhow::Result<HubUrl> {
    if let Some(DatabaseLocation::Postgres(database)) = &settings.database
        && address.ip().is_unspecified()
    {
        for (host, port) in database.tcp_hosts() {
            if let Some(own) = net::own_address_towards(&host, port, address).await {
                address.set_ip(own);
                break;
            }
        }
    }

    match &settings.peer_address {
        Some(url) => Ok(url.clone()),
        None => local_url(address),
    }
}

/// Returns the URL of `address`, with the loopback address in place of an unspecified one.
fn local_url(mut address: SocketAddr) -> anyhow::Result<HubUrl> {
    // A listener on `[::]` takes IPv4 too. A machine may lack `::1`, but not `127.0.0.1`.
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    Ok(address.to_string().parse()?)
}
