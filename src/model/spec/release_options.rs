//! How the agent is to treat one release: all that its profile says, with the defaults filled in.

use std::collections::BTreeSet;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Check, DriftExclusion, HELM_RELEASE, Labels, SERVICE_ACCOUNT, is_default};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReleaseOptions {
    /// The deadline of a whole install, upgrade, rollback or uninstall.
    pub timeout_seconds: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub skip_crds: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub skip_schema_validation: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub skip_install_hooks: bool,
    pub create_namespace: bool,
    pub max_history: u32,
    /// Covers rollbacks too.
    #[serde(skip_serializing_if = "is_default")]
    pub skip_upgrade_hooks: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub skip_uninstall_hooks: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub wait: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub wait_for_jobs: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub atomic: bool,
    /// Drops the fields that the cluster does not know, instead of failing.
    #[serde(skip_serializing_if = "is_default")]
    pub skip_field_validation: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub run_tests: bool,
    /// For Helm's record, as is the description.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Labels,
    #[serde(skip_serializing_if = "is_default")]
    pub description: String,
    /// Refuses to install over an uninstalled release's history.
    #[serde(skip_serializing_if = "is_default")]
    pub refuse_used_name: bool,
    /// Takes over objects that exist and belong to another release or none.
    #[serde(skip_serializing_if = "is_default")]
    pub take_on_install: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub take_on_upgrade: bool,
    /// After this many failures of a first install, its own objects may be recreated. 0 is never.
    pub recover_after: u32,
    /// An upgrade replaces objects whole.
    #[serde(skip_serializing_if = "is_default")]
    pub force: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub reuse: ValuesReuse,
    #[serde(skip_serializing_if = "is_default")]
    pub cleanup_on_fail: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub sub_notes: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub upgrade_crds: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub restart_pods: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub keep_history: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub propagation: Propagation,
    /// Pruning and uninstalling delete Namespaces, CRDs and volume claims too.
    #[serde(skip_serializing_if = "is_default")]
    pub delete_data: bool,
    /// An object is deleted and made anew if an immutable field changes.
    #[serde(skip_serializing_if = "is_default")]
    pub recreate: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub repair_drift: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub drift_exclusions: Vec<DriftExclusion>,
    #[serde(skip_serializing_if = "is_default")]
    pub skip_hook_patches: bool,
    /// It gives up after this many failures in a row. 0 is never.
    #[serde(skip_serializing_if = "is_default")]
    pub max_failures: u32,
    /// Those to make, besides the release's own.
    #[serde(skip_serializing_if = "is_default")]
    pub namespaces: Vec<String>,
    /// The profiles whose releases go first; in a removal, whose removals do.
    #[serde(skip_serializing_if = "is_default")]
    pub after: Vec<String>,
    /// They must pass before it starts, and before it counts as done.
    #[serde(skip_serializing_if = "is_default")]
    pub checks_before: Vec<Check>,
    #[serde(skip_serializing_if = "is_default")]
    pub checks_after: Vec<Check>,
    /// Changes when `checks_after` have to pass again.
    #[serde(skip_serializing_if = "is_default")]
    pub checked_state: String,
    /// Goes ahead although Fleet, Flux or k3s manages the release.
    #[serde(skip_serializing_if = "is_default")]
    pub take_over: bool,
    /// The user name of the service account with whose rights it is deployed. Empty for the agent's own.
    #[serde(skip_serializing_if = "is_default")]
    pub service_account: String,
}

/// What an upgrade keeps of the previous revision, beneath the profile's values.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ValuesReuse {
    #[default]
    Nothing,
    Values,
    ValuesAndDefaults,
}

/// What becomes of a deleted object's dependents.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Propagation {
    #[default]
    Background,
    Foreground,
    Orphan,
}

impl ReleaseOptions {
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds)
    }

    /// The capabilities that an agent needs in order to honour these options.
    pub fn required_capabilities(&self) -> BTreeSet<String> {
        let mut required = BTreeSet::from([HELM_RELEASE.to_owned()]);
        if !self.service_account.is_empty() {
            required.insert(SERVICE_ACCOUNT.to_owned());
        }
        required
    }
}

impl Default for ReleaseOptions {
    /// Sveltos's defaults.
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
            propagation: Propagation::default(),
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
        }
    }
}
