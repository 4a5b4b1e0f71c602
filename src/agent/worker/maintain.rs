//! What a worker does once its release is applied: it guards the objects against drift, and its own state against loss.

use std::future::pending;

use tokio::sync::Mutex;
use towline_model::{Release, ReleaseState};

use super::{Order, Worker, effective, quick_retries};
use crate::release::{Guard, Ledger, Redactor, Session, Source, Tracked};
use crate::{Complaints, persist};

impl Worker<'_> {
    /// Returns when the release has to be surveyed again.
    pub(super) async fn rest(
        &self,
        order: &Order,
        release: &Release,
        ledger: Ledger,
        tracked: Vec<Tracked>,
    ) {
        let site = &self.agent.site;
        let session = Session::new(site, self.key, &release.options, Redactor::default(), &drop);
        let expiring = Vec::from_iter(tracked.iter().filter(|tracked| tracked.expires()).cloned());
        let lacks_masks = ledger.masks.is_none();
        let guard = Guard::new(self.quiet_session(release), &ledger, tracked);
        let ledger = Mutex::new(ledger);

        let validating = async {
            Box::pin(self.validate(release, &ledger)).await;
            pending().await
        };
        let masking = async {
            if lacks_masks {
                Box::pin(self.find_masks(release, &ledger)).await;
            } else {
                pending().await
            }
        };
        tokio::select! {
            () = self.guard(order, release, guard) => {}
            () = validating => {}
            () = masking => {}
            () = persist(|| session.guard_state(&ledger, release)) => {}
            () = persist(|| session.record_job_endings(&ledger, &expiring)) => {}
            () = Box::pin(self.await_site_values(order, Some(release))) => {}
        }
    }

    /// One that reports no progress.
    fn quiet_session<'a>(&'a self, release: &'a Release) -> Session<'a> {
        Session::new(
            &self.agent.site,
            self.key,
            &release.options,
            Redactor::for_release(release),
            &drop,
        )
    }

    /// Until this is done, a status gives the health of objects without what their controllers say.
    async fn find_masks(&self, release: &Release, ledger: &Mutex<Ledger>) {
        let session = &self.quiet_session(release);
        persist(|| async {
            let archive = self
                .agent
                .charts
                .get(&self.agent.blobs, &release.chart)
                .await?;
            let masks = session
                .find_masks(
                    release,
                    Source {
                        archive: &archive,
                        renderer: &self.agent.renderer,
                    },
                )
                .await?;
            session.store_masks(ledger, masks).await
        })
        .await;
    }

    /// Returns if the whole release has to be put back.
    async fn guard(&self, order: &Order, release: &Release, mut guard: Guard<'_>) {
        let mut retry = quick_retries();
        let mut complaints = Complaints::default();
        loop {
            guard.await_change().await;
            let result = guard.check().await;
            let mut drift = guard.drift();
            if guard.is_rewound() {
                self.line.set(
                    ReleaseState::Applying,
                    "restoring the release: its Helm records were put back to another revision",
                );
                return;
            }
            if guard.is_replaced() && release.options.repair_drift {
                self.line.set(
                    ReleaseState::Applying,
                    format!("restoring the release: {}", drift.concat()),
                );
                return;
            }
            // The site has given the agent's own release new values.
            if let (true, Order::Deploy(ordered)) = (guard.is_replaced(), order)
                && effective(&self.agent.site, ordered)
                    .await
                    .is_ok_and(|now| *now != *release)
            {
                return;
            }
            self.line.track(
                &release.profile,
                guard.installed(),
                guard.tracked().to_vec(),
            );
            let Err(mut error) = result else {
                self.line.set_drift(drift);
                retry.reset();
                continue;
            };
            if let Some(blocker) = Box::pin(self.agent.site.find_blocker(&error)).await {
                error = blocker.explain(error);
            }
            complaints.add(&error);
            if drift.is_empty() {
                drift.push("it could not be checked".to_owned());
            }
            drift.insert(1, error.to_string());
            self.line.set_drift(drift);
            retry.wait().await;
        }
    }
}
