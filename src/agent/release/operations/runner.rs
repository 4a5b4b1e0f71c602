//! The steps that an install, an upgrade and a rollback share, from the pending record to the last hook.

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use towline_model::text::counted;
use towline_model::{Propagation, health};

use super::decide::Status;
use super::hooks::Due;
use super::object::Object;
use super::record::{Record, revision};
use super::remove::Removing;
use super::waves::Ground;
use super::{Ledger, Result, Session, Target, Tracked};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Install,
    Upgrade,
    /// An upgrade of objects that run with no record.
    TakeOver,
    Rollback {
        to: u64,
    },
}

impl Operation {
    /// As in the names of its hook events.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Install => "install",
            Self::Upgrade | Self::TakeOver => "upgrade",
            Self::Rollback { .. } => "rollback",
        }
    }

    /// Its pending status, Helm's word for it, and the reasons of the Events at its start and end.
    fn words(self) -> (Status, &'static str, &'static str, &'static str) {
        match self {
            Self::Install => (Status::PendingInstall, "Install", "Installing", "Installed"),
            Self::Upgrade => (Status::PendingUpgrade, "Upgrade", "Upgrading", "Upgraded"),
            Self::TakeOver => (
                Status::PendingInstall,
                "Take-over",
                "TakingOver",
                "TookOver",
            ),
            Self::Rollback { .. } => (
                Status::PendingRollback,
                "Rollback",
                "RollingBack",
                "RolledBack",
            ),
        }
    }
}

/// A revision that is not deployed yet.
pub(super) struct Candidate {
    pub operation: Operation,
    pub record: Record,
    pub objects: Vec<Object>,
    /// Those that this operation runs.
    pub hooks: Vec<Due>,
    /// It is a fresh render, and not an earlier record again, so what came from Secrets in it is known.
    pub is_rendered: bool,
    is_recorded_as_failed: bool,
}

impl Candidate {
    pub fn has_failed(&self) -> bool {
        self.is_recorded_as_failed
    }

    fn summary(&self) -> String {
        let installed = self.record.installed();
        format!(
            "{} {} as revision {}",
            installed.chart,
            installed.version,
            revision(self.record.stored()).number
        )
    }
}

pub struct Deployed {
    pub tracked: Vec<Tracked>,
    /// Objects that the chart dropped and that were left in place.
    pub kept: Vec<String>,
}

impl Session<'_> {
    pub(super) fn candidate(&self, record: Record, operation: Operation) -> Result<Candidate> {
        let skips = if operation == Operation::Install {
            self.options.skip_install_hooks
        } else {
            self.options.skip_upgrade_hooks
        };
        let mut events = if skips {
            Vec::new()
        } else {
            ["pre-", "post-"]
                .map(|when| [when, operation.noun()].concat())
                .into()
        };
        events.extend(
            (self.options.run_tests && !matches!(operation, Operation::Rollback { .. }))
                .then(|| "test".to_owned()),
        );
        let objects = record.objects(self.key)?;
        self.learn_secrets(&record, &objects);
        Ok(Candidate {
            operation,
            hooks: self.hooks_due(&record, &events)?,
            record,
            objects,
            is_rendered: false,
            is_recorded_as_failed: false,
        })
    }

    /// Leaves the record pending, for [`Session::finish`], or failed.
    pub(super) async fn enact(
        &self,
        ledger: &Ledger,
        candidate: &mut Candidate,
        ground: &Ground<'_>,
    ) -> Result<Deployed> {
        let (pending, word, begun, _) = candidate.operation.words();
        self.restart_clock();
        self.records
            .write(&mut candidate.record, pending, &format!("{word} under way"))
            .await?;
        self.event(begun, candidate.summary());
        let result = Box::pin(self.change_cluster(ledger, candidate, ground)).await;
        if let Err(error) = &result {
            let description = format!("{word} failed: {}", self.conclude(error.clone()));
            // If this write fails too, the next attempt finds the pending record and takes it up.
            candidate.is_recorded_as_failed = self
                .records
                .write(&mut candidate.record, Status::Failed, &description)
                .await
                .is_ok();
        }
        result
    }

    pub(super) async fn finish(&self, candidate: &mut Candidate) -> Result<()> {
        let (_, word, _, done) = candidate.operation.words();
        let description = match candidate.operation {
            Operation::Rollback { to } => format!("Rollback to {to}"),
            _ if self.options.description.is_empty() => format!("{word} complete"),
            _ => self.options.description.clone(),
        };
        self.records
            .write(&mut candidate.record, Status::Deployed, &description)
            .await?;
        self.event(done, candidate.summary());
        Ok(())
    }

    async fn change_cluster(
        &self,
        ledger: &Ledger,
        candidate: &mut Candidate,
        ground: &Ground<'_>,
    ) -> Result<Deployed> {
        let Candidate {
            operation,
            record,
            objects,
            hooks,
            ..
        } = candidate;
        let all = objects
            .iter()
            .chain(hooks.iter().flat_map(|hook| &hook.objects));
        *self.definitions() = all
            .filter(|object| object.name().is_crd())
            .cloned()
            .collect();

        self.run_hooks(record, hooks, &format!("pre-{}", operation.noun()))
            .await?;
        let tracked = self.apply_waves(objects, ground).await?;
        // Before pruning, which could take away what a rollback needs.
        if self.site.seat.is_own(self.key) && *operation == Operation::Upgrade {
            Box::pin(self.await_new_agents(objects)).await?;
        }
        let kept = self
            .prune(
                &ledger.inventory,
                &tracked,
                Removing {
                    deletes_data: self.options.delete_data,
                    ..Removing::default()
                },
            )
            .await?;
        if self.options.restart_pods && *operation == Operation::Upgrade {
            self.restart_pods(objects).await?;
        }
        if self.options.wait {
            let is_awaited = |tracked: &&Tracked| match &tracked.entry.object {
                job if job.is_job() => self.options.wait_for_jobs,
                // An APIService may need what a post hook makes, and Helm does not wait for one either.
                other => health::is_built_in(other.group()) && other.kind != "APIService",
            };
            self.await_health(&Vec::from_iter(tracked.iter().filter(is_awaited)), "")
                .await?;
        }
        self.run_hooks(record, hooks, &format!("post-{}", operation.noun()))
            .await?;
        self.run_hooks(record, hooks, "test").await?;
        Ok(Deployed { tracked, kept })
    }

    async fn restart_pods(&self, objects: &[Object]) -> Result<()> {
        let mut count = 0;
        for object in objects
            .iter()
            .filter(|object| object.name().group() == "apps")
        {
            let name = object.name();
            let Some(selector) = health::pod_selector("apps", &name.kind, &object.value()) else {
                continue;
            };
            let pod = |pod: &str| Target::of::<Pod>(Some(&name.namespace), pod);
            let pods = self
                .api
                .list(
                    &pod(""),
                    &ListParams::default().labels(&selector.to_string()),
                )
                .await?;
            for live in pods["items"].as_array().map_or(&[][..], Vec::as_slice) {
                self.api
                    .delete(
                        &pod(live["metadata"]["name"].as_str().unwrap_or_default()),
                        live,
                        Propagation::Background,
                    )
                    .await?;
                count += 1;
            }
        }
        self.event("Restarted", format!("deleted {}", counted(count, "pod")));
        Ok(())
    }
}
