//! A revision that is ready to be deployed, and the kind of operation that deploys it.

use towline_model::{ReleaseKey, ReleaseOptions};

use crate::release::attempt::Reporter;
use crate::release::error::Result;
use crate::release::helm::{ChartObject, NextRevision, Record, RevisionStatus};
use crate::release::hooks::{HookEvent, ScheduledHook, schedule_hooks};
use crate::release::kubernetes::ObjectRef;

/// An operation that deploys a revision.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Install,
    Upgrade,
    /// An upgrade of objects that run with no record.
    TakeOver,
    /// A return to the revision with the number `to`.
    Rollback {
        to: u64,
    },
}

/// What Helm's record, Events and hooks call an operation.
pub struct OperationNames {
    /// The name in an error, such as "the upgrade failed".
    pub noun: &'static str,
    /// The name at the start of a record's description, such as "Upgrade complete".
    pub title: &'static str,
    pub pending_status: RevisionStatus,
    /// The reasons of the Events at its start and at its end.
    pub started_reason: &'static str,
    pub finished_reason: &'static str,
    pub pre_hook: HookEvent,
    pub post_hook: HookEvent,
}

impl Operation {
    /// Returns the operation that deploys a fresh render as the revision `next`.
    pub fn for_render(next: &NextRevision) -> Self {
        match next.base {
            Some(_) => Self::Upgrade,
            None if next.has_lost_records => Self::TakeOver,
            None => Self::Install,
        }
    }

    /// Returns all of its names.
    pub fn names(self) -> OperationNames {
        match self {
            Self::Install => OperationNames {
                noun: "install",
                title: "Install",
                pending_status: RevisionStatus::PendingInstall,
                started_reason: "Installing",
                finished_reason: "Installed",
                pre_hook: HookEvent::PreInstall,
                post_hook: HookEvent::PostInstall,
            },
            Self::Upgrade => OperationNames {
                noun: "upgrade",
                title: "Upgrade",
                pending_status: RevisionStatus::PendingUpgrade,
                started_reason: "Upgrading",
                finished_reason: "Upgraded",
                pre_hook: HookEvent::PreUpgrade,
                post_hook: HookEvent::PostUpgrade,
            },
            Self::TakeOver => OperationNames {
                title: "Take-over",
                pending_status: RevisionStatus::PendingInstall,
                started_reason: "TakingOver",
                finished_reason: "TookOver",
                ..Self::Upgrade.names()
            },
            Self::Rollback { .. } => OperationNames {
                noun: "rollback",
                title: "Rollback",
                pending_status: RevisionStatus::PendingRollback,
                started_reason: "RollingBack",
                finished_reason: "RolledBack",
                pre_hook: HookEvent::PreRollback,
                post_hook: HookEvent::PostRollback,
            },
        }
    }

    /// Returns the events whose hooks the operation runs with these options.
    fn hook_events(self, options: &ReleaseOptions) -> Vec<HookEvent> {
        let skips_hooks = match self {
            Self::Install => options.skip_install_hooks,
            Self::Upgrade | Self::TakeOver | Self::Rollback { .. } => options.skip_upgrade_hooks,
        };
        let mut events = Vec::new();
        if !skips_hooks {
            let names = self.names();
            events.extend([names.pre_hook, names.post_hook]);
        }
        if options.run_tests && !matches!(self, Self::Rollback { .. }) {
            events.push(HookEvent::Test);
        }
        events
    }
}

/// A revision that is not deployed yet.
pub struct Candidate {
    pub operation: Operation,
    pub record: Record,
    pub objects: Vec<ChartObject>,
    /// The hooks that this operation runs.
    pub hooks: Vec<ScheduledHook>,
    /// Whether the operation has failed, and its record has been written as failed.
    pub is_recorded_as_failed: bool,
}

impl Candidate {
    /// Parses the objects and hooks of `record`. The reporter learns the Secrets among them.
    pub fn new(
        record: Record,
        operation: Operation,
        key: &ReleaseKey,
        options: &ReleaseOptions,
        reporter: &Reporter<'_>,
    ) -> Result<Self> {
        let objects = record.objects(key)?;
        reporter.redactor().add_revision(&record, &objects);
        let hooks = schedule_hooks(&record, key, &operation.hook_events(options), reporter)?;
        Ok(Self {
            operation,
            record,
            objects,
            hooks,
            is_recorded_as_failed: false,
        })
    }

    /// Returns the objects of all its hooks.
    pub fn hook_objects(&self) -> impl Iterator<Item = &ChartObject> {
        self.hooks.iter().flat_map(|hook| &hook.objects)
    }

    /// Whether it has the APIService for the API version of `object`.
    pub fn serves(&self, object: &ObjectRef) -> bool {
        let mut objects = self.objects.iter().chain(self.hook_objects());
        objects.any(|own| own.reference().is_api_service_of(object))
    }

    /// Describes it for an Event, such as "podinfo 6.7.0 as revision 2".
    pub fn summary(&self) -> String {
        let installed = self.record.installed();
        format!(
            "{} {} as revision {}",
            installed.chart, installed.version, installed.revision
        )
    }
}
