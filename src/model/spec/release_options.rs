//! The options of a release, in the form that an agent gets them.

use std::collections::BTreeSet;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ChangeTiming, DriftExclusion, HELM_RELEASE_CAPABILITY, Labels, ObjectCheck,
    SERVICE_ACCOUNT_CAPABILITY, is_default,
};

/// How the agent is to treat one release. It combines the chart's [`crate::ChartOptions`] with the
/// settings of the whole profile, and has every default filled in.
///
/// A new field needs a place in the protocol too, and a capability if an older agent must not
/// ignore it: see [`Self::required_capabilities`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReleaseOptions {
    /// The time limit of each hook and each wait.
    pub timeout_seconds: u64,
    /// Leaves out the chart's `crds/` folder.
    #[serde(skip_serializing_if = "is_default")]
    pub skip_crds: bool,
    /// Does not check the values against `values.schema.json`.
    #[serde(skip_serializing_if = "is_default")]
    pub skip_schema_validation: bool,
    /// Skips the pre-install and post-install hooks.
    #[serde(skip_serializing_if = "is_default")]
    pub skip_install_hooks: bool,
    /// Creates the release's namespace if it does not exist.
    pub create_namespace: bool,
    /// How many Helm revisions to keep.
    pub max_history: u32,
    /// Skips the hooks of upgrades and of rollbacks.
    #[serde(skip_serializing_if = "is_default")]
    pub skip_upgrade_hooks: bool,
    /// Skips the pre-delete and post-delete hooks.
    #[serde(skip_serializing_if = "is_default")]
    pub skip_uninstall_hooks: bool,
    /// Waits for the objects to be healthy before running the post hooks.
    #[serde(skip_serializing_if = "is_default")]
    pub wait: bool,
    /// Makes `wait` wait for Jobs too.
    #[serde(skip_serializing_if = "is_default")]
    pub wait_for_jobs: bool,
    /// Undoes an install or upgrade that fails.
    #[serde(skip_serializing_if = "is_default")]
    pub atomic: bool,
    /// Drops the fields that the cluster does not know, instead of failing.
    #[serde(skip_serializing_if = "is_default")]
    pub skip_field_validation: bool,
    /// Runs the chart's test hooks at the end of each install and upgrade.
    #[serde(skip_serializing_if = "is_default")]
    pub run_tests: bool,
    /// Labels for Helm's release record.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// The description in Helm's release record.
    #[serde(skip_serializing_if = "is_default")]
    pub description: String,
    /// Refuses to install over the history of an uninstalled release.
    #[serde(skip_serializing_if = "is_default")]
    pub refuse_used_name: bool,
    /// Lets an install take over existing objects that belong to another release, or to none.
    #[serde(skip_serializing_if = "is_default")]
    pub take_on_install: bool,
    /// Lets an upgrade take over such objects.
    #[serde(skip_serializing_if = "is_default")]
    pub take_on_upgrade: bool,
    /// After this many failures of a first install, the objects that it left behind may be
    /// recreated. With 0 they never are.
    pub recover_after: u32,
    /// Makes an upgrade replace objects whole, instead of applying them.
    #[serde(skip_serializing_if = "is_default")]
    pub force: bool,
    /// Which values an upgrade keeps from the previous Helm revision.
    #[serde(skip_serializing_if = "is_default")]
    pub reuse: ValuesReuse,
    /// Deletes the objects that a failed upgrade added.
    #[serde(skip_serializing_if = "is_default")]
    pub cleanup_on_fail: bool,
    /// Includes the notes of subcharts in the release's notes.
    #[serde(skip_serializing_if = "is_default")]
    pub sub_notes: bool,
    /// Applies the chart's `crds/` folder before an upgrade too.
    #[serde(skip_serializing_if = "is_default")]
    pub upgrade_crds: bool,
    /// Deletes the pods of the release's workloads after each upgrade.
    #[serde(skip_serializing_if = "is_default")]
    pub restart_pods: bool,
    /// Keeps Helm's release records after an uninstall.
    #[serde(skip_serializing_if = "is_default")]
    pub keep_history: bool,
    /// The propagation policy with which an uninstall deletes objects.
    #[serde(skip_serializing_if = "is_default")]
    pub propagation: DeletionPropagation,
    /// Lets pruning and uninstalling delete Namespaces, CRDs and volume claims too.
    #[serde(skip_serializing_if = "is_default")]
    pub delete_data: bool,
    /// Deletes an object and creates it again if an immutable field changes.
    #[serde(skip_serializing_if = "is_default")]
    pub recreate: bool,
    /// Repairs drift, instead of only reporting it.
    #[serde(skip_serializing_if = "is_default")]
    pub repair_drift: bool,
    /// The fields whose changes do not count as drift.
    #[serde(skip_serializing_if = "is_default")]
    pub drift_exclusions: Vec<DriftExclusion>,
    /// Leaves hooks alone when the release's patches are applied.
    #[serde(skip_serializing_if = "is_default")]
    pub skip_hook_patches: bool,
    /// The agent gives up after this many failures in a row. With 0 it never does.
    #[serde(skip_serializing_if = "is_default")]
    pub max_failures: u32,
    /// The namespaces to create, besides the release's own.
    #[serde(skip_serializing_if = "is_default")]
    pub namespaces: Vec<String>,
    /// The profiles whose releases must be applied first. In a removal, the profiles whose removals
    /// must be finished first.
    #[serde(skip_serializing_if = "is_default")]
    pub after: Vec<String>,
    /// The checks that must pass before the operation starts.
    #[serde(skip_serializing_if = "is_default")]
    pub checks_before: Vec<ObjectCheck>,
    /// The checks that must pass before the operation counts as finished.
    #[serde(skip_serializing_if = "is_default")]
    pub checks_after: Vec<ObjectCheck>,
    /// An opaque digest of what `checks_after` vouch for. When it changes, they have to pass again.
    #[serde(skip_serializing_if = "is_default")]
    pub checked_state: String,
    /// Goes ahead although Fleet, Flux or k3s manages the release.
    #[serde(skip_serializing_if = "is_default")]
    pub take_over: bool,
    /// The user name of the service account with whose rights the release is deployed. If it is
    /// empty, the agent uses its own rights.
    #[serde(skip_serializing_if = "is_default")]
    pub service_account: String,
    /// What the windows need to know of the entry's last change. Like the generation, it is set
    /// only when something else in the entry changes.
    #[serde(skip_serializing_if = "is_default")]
    pub timing: ChangeTiming,
}

/// What an upgrade keeps from the previous Helm revision. The profile's values override it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ValuesReuse {
    /// Keeps nothing, like `--reset-values`.
    #[default]
    Nothing,
    /// Keeps the values that were given, like `--reset-then-reuse-values`.
    Values,
    /// Keeps those and the previous chart's defaults, like `--reuse-values`.
    ValuesAndDefaults,
}

/// Kubernetes' deletion propagation policy, which says what becomes of an object's dependents.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DeletionPropagation {
    /// The dependents are deleted after the object.
    #[default]
    Background,
    /// The dependents are deleted before the object.
    Foreground,
    /// The dependents are kept.
    Orphan,
}

impl ReleaseOptions {
    /// Returns the time limit of each hook and each wait.
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds)
    }

    /// Returns the capabilities that an agent needs in order to honour these options.
    pub fn required_capabilities(&self) -> BTreeSet<String> {
        let mut required = BTreeSet::from([HELM_RELEASE_CAPABILITY.to_owned()]);
        if !self.service_account.is_empty() {
            required.insert(SERVICE_ACCOUNT_CAPABILITY.to_owned());
        }
        required
    }
}

impl Default for ReleaseOptions {
    /// The defaults are the same as Sveltos's.
    fn default() -> Self {
        Self {
            timeout_seconds: 300,
            skip_crds: false,
            skip_schema_validation: false,
            skip_install_hooks: false,
            create_namespace: true,
            max_history: 2,
            skip_upgrade_hooks: false,
            skip_uninstall_hooks: false,
            wait: false,
            wait_for_jobs: false,
            atomic: false,
            skip_field_validation: false,
            run_tests: false,
            labels: Labels::default(),
            description: String::default(),
            refuse_used_name: false,
            take_on_install: false,
            take_on_upgrade: false,
            recover_after: 5,
            force: false,
            reuse: ValuesReuse::default(),
            cleanup_on_fail: false,
            sub_notes: false,
            upgrade_crds: false,
            restart_pods: false,
            keep_history: false,
            propagation: DeletionPropagation::default(),
            delete_data: false,
            recreate: false,
            repair_drift: false,
            drift_exclusions: Vec::default(),
            skip_hook_patches: false,
            max_failures: 0,
            namespaces: Vec::default(),
            after: Vec::default(),
            checks_before: Vec::default(),
            checks_after: Vec::default(),
            checked_state: String::default(),
            take_over: false,
            service_account: String::default(),
            timing: ChangeTiming::default(),
        }
    }
}
