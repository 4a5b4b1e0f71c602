//! A chart's `options` as an operator wrote them, under Sveltos's field names.

use super::text::parse_duration;
use super::{Labels, Propagation, ReleaseOptions, ValuesReuse};

sparse! {
    pub struct ChartOptions {
        pub timeout: Option<String>,
        pub wait: bool,
        pub wait_for_jobs: bool,
        pub atomic: bool,
        #[serde(rename = "skipCRDs")]
        pub skip_crds: bool,
        pub skip_schema_validation: bool,
        #[serde(rename = "disableOpenAPIValidation")]
        pub disable_open_api_validation: bool,
        pub disable_hooks: bool,
        pub run_tests: bool,
        pub dependency_update: bool,
        pub labels: Labels,
        pub description: String,
        pub enable_client_cache: bool,
        pub pass_credentials_all: bool,
        pub post_render_strategy: Option<String>,
        pub install_options: InstallOptions,
        pub upgrade_options: UpgradeOptions,
        pub uninstall_options: UninstallOptions,
    }
}

sparse! {
    pub struct InstallOptions {
        pub create_namespace: Option<bool>,
        pub replace: Option<bool>,
        pub take_ownership: bool,
        pub disable_hooks: bool,
        pub recover_after_consecutive_failures: Option<u32>,
    }
}

sparse! {
    pub struct UpgradeOptions {
        pub max_history: Option<u32>,
        pub force: bool,
        pub reset_values: bool,
        pub reuse_values: bool,
        pub reset_then_reuse_values: bool,
        pub cleanup_on_fail: bool,
        pub sub_notes: bool,
        #[serde(rename = "upgradeCRDs")]
        pub upgrade_crds: bool,
        pub recreate: bool,
        pub take_ownership: bool,
        pub disable_hooks: bool,
    }
}

sparse! {
    pub struct UninstallOptions {
        pub keep_history: bool,
        pub deletion_propagation: Propagation,
        pub disable_hooks: bool,
    }
}

impl ChartOptions {
    pub fn with_defaults(&self) -> ReleaseOptions {
        let defaults = ReleaseOptions::default();
        let Self {
            install_options: install,
            upgrade_options: upgrade,
            uninstall_options: uninstall,
            ..
        } = self;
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
            skip_install_hooks: self.disable_hooks || install.disable_hooks,
            skip_upgrade_hooks: self.disable_hooks || upgrade.disable_hooks,
            skip_uninstall_hooks: self.disable_hooks || uninstall.disable_hooks,
            run_tests: self.run_tests,
            labels: self.labels.clone(),
            description: self.description.clone(),
            create_namespace: install
                .create_namespace
                .unwrap_or(defaults.create_namespace),
            refuse_used_name: install.replace == Some(false),
            take_on_install: install.take_ownership,
            recover_after: install
                .recover_after_consecutive_failures
                .unwrap_or(defaults.recover_after),
            max_history: upgrade.max_history.unwrap_or(defaults.max_history),
            take_on_upgrade: upgrade.take_ownership,
            force: upgrade.force,
            reuse: match upgrade {
                UpgradeOptions {
                    reset_values: true, ..
                } => ValuesReuse::Nothing,
                UpgradeOptions {
                    reuse_values: true, ..
                } => ValuesReuse::ValuesAndDefaults,
                UpgradeOptions {
                    reset_then_reuse_values: true,
                    ..
                } => ValuesReuse::Values,
                _ => ValuesReuse::Nothing,
            },
            cleanup_on_fail: upgrade.cleanup_on_fail,
            sub_notes: upgrade.sub_notes,
            upgrade_crds: upgrade.upgrade_crds,
            restart_pods: upgrade.recreate,
            keep_history: uninstall.keep_history,
            propagation: uninstall.deletion_propagation,
            skip_hook_patches: self.post_render_strategy.as_deref() == Some("nohooks"),
            ..defaults
        }
    }
}
