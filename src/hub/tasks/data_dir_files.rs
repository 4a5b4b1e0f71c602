//! Keeps the files beside the database as they should be while the hub runs.

use std::sync::Arc;
use std::time::Duration;

use towline_link::net::HubUrl;

use crate::availability::Availability;
use crate::clock::Clock;
use crate::data_dir::DataDir;
use crate::error::Result;
use crate::event::NO_CLUSTER;
use crate::reconciler::Reconciler;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The task that looks after `hub.mark`, the key files and `admin.yaml`.
pub struct DataDirUpkeep {
    pub data_dir: Arc<DataDir>,
    pub reconciler: Arc<Reconciler>,
    pub availability: Arc<Availability>,
    /// The URLs to put in a new `admin.yaml`.
    pub admin_config_urls: Vec<HubUrl>,
    pub clock: Clock,
}

impl DataDirUpkeep {
    /// Checks the files once a second. A step that fails is tried again the next time.
    pub async fn run(self) {
        let store = &self.data_dir.store;
        let mut handled_rewinds = store.cache.counters().reloads;
        let mut reported_warnings = Vec::new();
        loop {
            // Sites that the hub refuses are silent, and no rollout may fail or be undone for that.
            if store.cache.awaits_confirmation() || store.damage().is_some() {
                self.availability.note_interruption(self.clock.now());
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
            store.save_history_mark().await;

            let warnings = self.data_dir.repair_key_files();
            if warnings != reported_warnings && self.report(&warnings).await.is_ok() {
                reported_warnings = warnings;
            }

            // A database that was put back to an older copy may not know the present admin.yaml.
            let rewinds = store.cache.counters().reloads;
            if rewinds != handled_rewinds {
                let renewal = self.data_dir.renew_admin_config(&self.admin_config_urls);
                if renewal.await.is_ok() {
                    handled_rewinds = rewinds;
                }
            }
        }
    }

    async fn report(&self, warnings: &[String]) -> Result<()> {
        if warnings.is_empty() {
            return Ok(());
        }
        let mut change = self.reconciler.begin().await?;
        for warning in warnings {
            change.warn(NO_CLUSTER, "KeyFileDamaged", warning).await?;
        }
        change.commit().await
    }
}
