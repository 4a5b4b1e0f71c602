//! A chart's `options` as an operator wrote them, under Sveltos's field names. Agents get them as
//! [`ReleaseOptions`], with the defaults filled in.

use crate::text::parse_duration;
use crate::{DeletionPropagation, Labels, ReleaseOptions, ValuesReuse};

sparse_struct! {
    /// The `options` of an entry in `helmCharts`. Most stand for the Helm flag of the same name.
    pub struct ChartOptions {
        /// The time limit of each hook and each wait, as a Go duration.
        pub timeout: Option<String>,
        /// Waits for the objects to be healthy before running the post hooks.
        pub wait: bool,
        /// Waits for Jobs too. It implies `wait`.
        pub wait_for_jobs: bool,
        /// Undoes an install or upgrade that fails. It implies `wait`.
        pub atomic: bool,
        /// Leaves out the chart's `crds/` folder.
        #[serde(rename = "skipCRDs")]
        pub skip_crds: bool,
        /// Does not check the values against `values.schema.json`.
        pub skip_schema_validation: bool,
        /// Drops the fields that the cluster does not know, instead of failing.
        #[serde(rename = "disableOpenAPIValidation")]
        pub disable_open_api_validation: bool,
        /// Skips the hooks of every operation.
        pub disable_hooks: bool,
        /// Runs the chart's test hooks at the end of each install and upgrade.
        pub run_tests: bool,
        /// Makes the hub fetch the subcharts that the chart's archive lacks.
        pub dependency_update: bool,
        /// Labels for Helm's release record.
        pub labels: Labels,
        /// The description in Helm's release record.
        pub description: String,
        /// Has no effect, because the hub always caches.
        pub enable_client_cache: bool,
        /// Sends the repository's credentials to any host that its index names.
        pub pass_credentials_all: bool,
        /// With `nohooks`, patches leave hooks alone. The other values change nothing.
        pub post_render_strategy: Option<String>,
        pub install_options: InstallOptions,
        pub upgrade_options: UpgradeOptions,
        pub uninstall_options: UninstallOptions,
    }
}

sparse_struct! {
    /// The options that apply only to an install.
    pub struct InstallOptions {
        /// Whether to create the release's namespace. `None` means true.
        pub create_namespace: Option<bool>,
        /// Whether to install over the history of an uninstalled release. `None` means true.
        pub replace: Option<bool>,
        /// Takes over existing objects that belong to another release, or to none.
        pub take_ownership: bool,
        /// Skips the install hooks.
        pub disable_hooks: bool,
        /// See [`ReleaseOptions::recover_after`].
        pub recover_after_consecutive_failures: Option<u32>,
    }
}

sparse_struct! {
    /// The options that apply only to an upgrade.
    pub struct UpgradeOptions {
        /// How many Helm revisions to keep.
        pub max_history: Option<u32>,
        /// Replaces objects whole, instead of applying them.
        pub force: bool,
        /// Reuses no values. It overrides the next two options.
        pub reset_values: bool,
        /// Reuses the previous revision's values and chart defaults. It overrides the next option.
        pub reuse_values: bool,
        /// Reuses the previous revision's values, over the new chart's defaults.
        pub reset_then_reuse_values: bool,
        /// Deletes the objects that a failed upgrade added.
        pub cleanup_on_fail: bool,
        /// Includes the notes of subcharts. It applies to installs too.
        pub sub_notes: bool,
        /// Applies the chart's `crds/` folder before an upgrade too.
        #[serde(rename = "upgradeCRDs")]
        pub upgrade_crds: bool,
        /// Deletes the pods of the release's workloads after each upgrade.
        pub recreate: bool,
        /// Takes over existing objects that belong to another release, or to none.
        pub take_ownership: bool,
        /// Skips the upgrade and rollback hooks.
        pub disable_hooks: bool,
    }
}

sparse_struct! {
    /// The options that apply only to an uninstall.
    pub struct UninstallOptions {
        /// Keeps Helm's release records, marked `uninstalled`.
        pub keep_history: bool,
        pub deletion_propagation: DeletionPropagation,
        /// Skips the delete hooks.
        pub disable_hooks: bool,
    }
}

impl ChartOptions {
    /// Converts the options to the form that agents get. The settings that come from the rest of
    /// the profile are left at their defaults.
    pub fn to_release_options(&self) -> ReleaseOptions {
        let defaults = ReleaseOptions::default();
        let install = &self.install_options;
        let upgrade = &self.upgrade_options;
        let uninstall = &self.uninstall_options;
        let timeout = self
            .timeout
            .as_deref()
            .and_then(|text| parse_duration(text).ok());

        ReleaseOptions {
            timeout_seconds: timeout.map_or(defaults.timeout_seconds, |timeout| timeout.as_secs()),
            wait: self.wait || self.wait_for_jobs || self.atomic,
            wait_for_jobs: self.wait_for_jobs,
            atomic: self.atomic,
            skip_crds: self.skip_crds,
            skip_schema_validation: self.skip_schema_validation,
            skip_field_validation: self.disable_open_api_validation,
            run_tests: self.run_tests,
            labels: self.labels.clone(),
            description: self.description.clone(),
            skip_hook_patches: self.post_render_strategy.as_deref() == Some("nohooks"),

            skip_install_hooks: self.disable_hooks || install.disable_hooks,
            create_namespace: install
                .create_namespace
                .unwrap_or(defaults.create_namespace),
            refuse_used_name: install.replace == Some(false),
            take_on_install: install.take_ownership,
            recover_after: install
                .recover_after_consecutive_failures
                .unwrap_or(defaults.recover_after),

            skip_upgrade_hooks: self.disable_hooks || upgrade.disable_hooks,
            max_history: upgrade.max_history.unwrap_or(defaults.max_history),
            take_on_upgrade: upgrade.take_ownership,
            force: upgrade.force,
            reuse: upgrade.values_reuse(),
            cleanup_on_fail: upgrade.cleanup_on_fail,
            sub_notes: upgrade.sub_notes,
            upgrade_crds: upgrade.upgrade_crds,
            restart_pods: upgrade.recreate,

            skip_uninstall_hooks: self.disable_hooks || uninstall.disable_hooks,
            keep_history: uninstall.keep_history,
            propagation: uninstall.deletion_propagation,
            ..defaults
        }
    }
}

impl UpgradeOptions {
    /// Of the three flags, the first that is set wins, as in Helm.
    fn values_reuse(&self) -> ValuesReuse {
        if self.reset_values {
            ValuesReuse::Nothing
        } else if self.reuse_values {
            ValuesReuse::ValuesAndDefaults
        } else if self.reset_then_reuse_values {
            ValuesReuse::Values
        } else {
            ValuesReuse::Nothing
        }
    }
}
