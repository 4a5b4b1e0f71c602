//! What a worker does once its release is applied. It watches the objects for drift, and the
//! release's ledger for loss.

use std::future::pending;

use tokio::sync::Mutex;
use towline_model::{Release, ReleaseState};

use super::context::Reconciler;
use super::deploy::AppliedRelease;
use super::inputs::{wait_for_new_site_values, with_site_values};
use super::retries::quick_backoff;
use crate::release::{DriftWatcher, Error, Ledger, Redactor, ReleaseClient};
use crate::retry::{WarningLog, retry_forever};

impl Reconciler<'_> {
    /// Returns when the release has to be surveyed again.
    pub(super) async fn maintain(&self, applied: AppliedRelease<'_>) {
        let assigned = applied.assigned;
        let release = &*applied.release;
        let objects = applied.objects.iter();
        let expiring_jobs: Vec<_> = objects
            .filter(|job| job.is_expiring_job())
            .cloned()
            .collect();
        let lacks_masks = applied.ledger.masks.is_none();

        let state_client = self.silent_client(release, Redactor::default());
        let drift_client = self.silent_client(release, Redactor::for_release(release));
        let drift_watch = DriftWatcher::new(drift_client, &applied.ledger, applied.objects);
        let ledger = Mutex::new(applied.ledger);

        let checking = async {
            Box::pin(self.check_after_deploy(release, &ledger)).await;
            pending().await
        };
        // Storing the masks ends the maintenance, so that a new survey puts them into the status.
        let masks_stored = async {
            if lacks_masks {
                Box::pin(self.find_and_store_masks(release, &ledger)).await;
            } else {
                pending().await
            }
        };
        tokio::select! {
            () = self.watch_for_drift(assigned, release, drift_watch) => {}
            () = checking => {}
            () = masks_stored => {}
            () = retry_forever(|| state_client.keep_state_intact(&ledger, release)) => {}
            () = retry_forever(|| state_client.record_job_outcomes(&ledger, &expiring_jobs)) => {}
            () = Box::pin(wait_for_new_site_values(self.site, assigned, Some(release))) => {}
        }
    }

    /// Makes a client that shows no progress in the status.
    fn silent_client<'s>(&'s self, release: &'s Release, redactor: Redactor) -> ReleaseClient<'s> {
        let key = &self.local_key;
        ReleaseClient::new(self.site, key, &release.options, redactor, &drop)
    }

    /// Works out which words in the objects came from Secrets. Until then, the status gives the
    /// health of the objects without their controllers' messages.
    async fn find_and_store_masks(&self, release: &Release, ledger: &Mutex<Ledger>) {
        let client = self.silent_client(release, Redactor::for_release(release));
        retry_forever(|| async {
            let source = self.context.render_source(release).await?;
            let masks = client.compute_masks(release, source).await?;
            client.store_masks(ledger, masks).await
        })
        .await;
    }

    /// Checks the objects at each change, and shows their drift. Returns if the whole release has
    /// to be deployed again.
    async fn watch_for_drift(
        &self,
        assigned: &Release,
        release: &Release,
        mut watch: DriftWatcher<'_>,
    ) {
        let mut backoff = quick_backoff();
        let mut warnings = WarningLog::default();
        loop {
            watch.wait_for_change().await;
            let outcome = watch.check().await;
            let drift = watch.drift();

            if let Some(reason) = reason_to_restore(&watch, release, &drift) {
                let message = format!("restoring the release: {reason}");
                self.status.set_state(ReleaseState::Applying, message);
                return;
            }
            // With `helm upgrade`, the site can give the agent's own release new values.
            if watch.has_history_changed() && self.has_new_site_values(assigned, release).await {
                return;
            }

            let objects = watch.tracked().to_vec();
            self.status
                .set_installed(&release.profile, watch.installed(), objects);
            match outcome {
                Ok(()) => {
                    self.status.set_drift(drift);
                    backoff.reset();
                }
                Err(mut error) => {
                    if let Some(blocker) = Box::pin(self.site.find_blocking_webhook(&error)).await {
                        error = blocker.explain(error);
                    }
                    warnings.warn(&error);
                    self.status.set_drift(drift_with_error(drift, &error));
                    backoff.wait().await;
                }
            }
        }
    }

    async fn has_new_site_values(&self, assigned: &Release, applied: &Release) -> bool {
        let current = with_site_values(self.site, assigned).await;
        current.is_ok_and(|current| *current != *applied)
    }
}

/// Returns why the release has to be deployed again, if Helm's records are no longer the agent's.
fn reason_to_restore(
    watch: &DriftWatcher<'_>,
    release: &Release,
    drift: &[String],
) -> Option<String> {
    if watch.is_rewound() {
        Some("its Helm records were put back to another revision".to_owned())
    } else if watch.has_history_changed() && release.options.repair_drift {
        Some(drift.concat())
    } else {
        None
    }
}

/// Adds why a check or a repair failed. It comes second, since a long message is cut at its end.
fn drift_with_error(mut drift: Vec<String>, error: &Error) -> Vec<String> {
    if drift.is_empty() {
        drift.push("it could not be checked".to_owned());
    }
    drift.insert(1, error.to_string());
    drift
}
