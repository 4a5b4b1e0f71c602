//! The hub's permanent background tasks. [`spawn_all`] lists them, and gives each the handles that
//! it needs. None of them returns, and the hub stops if one does.
//!
//! A task that meets a failure of the database just tries again later. That failure was logged when
//! it became a `crate::error::Error`.

mod archive_repair;
mod chart_fetcher;
mod collector;
mod data_dir_files;
mod integrity;
mod outdated_plans;
mod remote_urls;
mod replicas;
mod rollouts;
mod stopped_templates;

use archive_repair::ArchiveRepair;
use chart_fetcher::ChartFetcher;
use data_dir_files::DataDirUpkeep;
pub use integrity::wait_for_lost_database_file;
use remote_urls::RemoteUrlFetcher;
use replicas::{ReplicaFollower, ReplicaHeartbeat};

use crate::hub::Hub;
use crate::reports::ReportQueue;
use crate::supervisor::Supervisor;

/// Starts every permanent task, and returns the supervisor that owns them.
pub fn spawn_all(hub: &Hub, report_queue: ReportQueue) -> Supervisor {
    let mut supervisor = Supervisor::default();

    let report_writer = report_queue.run(
        hub.reconciler.clone(),
        hub.counters.clone(),
        hub.replica_id.clone(),
    );
    supervisor.spawn("report writer", report_writer);

    supervisor.spawn("session waker", hub.links.clone().wake_changed_sessions());

    let rollouts = rollouts::run(hub.store.clone(), hub.reconciler.clone());
    supervisor.spawn("rollouts", rollouts);
    let outdated_plans = outdated_plans::run(hub.reconciler.clone(), hub.connectivity.clone());
    supervisor.spawn("outdated plans", outdated_plans);
    let stopped_templates = stopped_templates::run(hub.reconciler.clone());
    supervisor.spawn("stopped templates", stopped_templates);

    supervisor.spawn("key reload", hub.keys.clone().reload_on_change());
    spawn_fetchers(hub, &mut supervisor);
    spawn_replica_tasks(hub, &mut supervisor);
    spawn_upkeep(hub, &mut supervisor);
    supervisor
}

fn spawn_fetchers(hub: &Hub, supervisor: &mut Supervisor) {
    let charts = ChartFetcher {
        store: hub.store.clone(),
        reconciler: hub.reconciler.clone(),
        sources: hub.sources.clone(),
        refresh_interval: hub.settings.chart_refresh,
    };
    supervisor.spawn("chart fetcher", charts.run());

    let urls = RemoteUrlFetcher {
        store: hub.store.clone(),
        reconciler: hub.reconciler.clone(),
        sources: hub.sources.clone(),
    };
    supervisor.spawn("remote URL fetcher", urls.run());
}

fn spawn_replica_tasks(hub: &Hub, supervisor: &mut Supervisor) {
    let heartbeat = ReplicaHeartbeat {
        store: hub.store.clone(),
        availability: hub.availability.clone(),
        replica_id: hub.replica_id.clone(),
        url: hub.addresses.for_replicas.to_string(),
        is_database_shared: hub.connectivity.is_database_shared,
        clock: hub.clock,
    };
    supervisor.spawn("replica heartbeat", heartbeat.run());

    let follower = ReplicaFollower {
        store: hub.store.clone(),
        links: hub.links.clone(),
        router: hub.router.clone(),
        report_writer: hub.report_writer.clone(),
        replica_id: hub.replica_id.clone(),
    };
    supervisor.spawn("replica follower", follower.run());
}

fn spawn_upkeep(hub: &Hub, supervisor: &mut Supervisor) {
    let collector = collector::collect_regularly(
        hub.store.clone(),
        hub.reconciler.clone(),
        hub.settings.retention,
    );
    supervisor.spawn("garbage collection", collector);
    let collector = collector::collect_images(hub.images.clone(), hub.settings.retention);
    supervisor.spawn("collection of images", collector);
    supervisor.spawn(
        "heap trimming",
        collector::trim_heap(hub.store.clone(), hub.reconciler.clone()),
    );

    let inspection = integrity::inspect_regularly(hub.store.clone(), hub.availability.clone());
    supervisor.spawn("database inspection", inspection);

    let files = DataDirUpkeep {
        data_dir: hub.data_dir.clone(),
        reconciler: hub.reconciler.clone(),
        availability: hub.availability.clone(),
        admin_config_urls: hub.addresses.for_admin_config(),
        clock: hub.clock,
    };
    supervisor.spawn("data directory upkeep", files.run());

    let repair = ArchiveRepair {
        store: hub.store.clone(),
        reconciler: hub.reconciler.clone(),
        sources: hub.sources.clone(),
        archives: hub.archives.clone(),
    };
    supervisor.spawn("archive repair", repair.run());
}
