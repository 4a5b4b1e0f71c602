//! A chart's `options` as an operator wrote them, under Sveltos's field names.

use serde::{Deserialize, Serialize};

use super::text::parse_duration;
use super::{Labels, Propagation, ReleaseOptions, Reuse, is_default};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ChartOptions {
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub wait: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub wait_for_jobs: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub atomic: bool,
    #[serde(rename = "skipCRDs", skip_serializing_if = "is_default")]
    pub skip_crds: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub skip_schema_validation: bool,
    #[serde(rename = "disableOpenAPIValidation", skip_serializing_if = "is_default")]
    pub disable_open_api_validation: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub disable_hooks: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub run_tests: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub dependency_update: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Labels,
    #[serde(skip_serializing_if = "is_default")]
    pub description: String,
    #[serde(skip_serializing_if = "is_default")]
    pub enable_client_cache: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub pass_credentials_all: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub post_render_strategy: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub install_options: InstallOptions,
    #[serde(skip_serializing_if = "is_default")]
    pub upgrade_options: UpgradeOptions,
    #[serde(skip_serializing_if = "is_default")]
    pub uninstall_options: UninstallOptions,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct InstallOptions {
    #[serde(skip_serializing_if = "is_default")]
    pub create_namespace: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub replace: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub take_ownership: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub disable_hooks: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub recover_after_consecutive_failures: Option<u32>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct UpgradeOptions {
    #[serde(skip_serializing_if = "is_default")]
    pub max_history: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub force: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub reset_values: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub reuse_values: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub reset_then_reuse_values: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub cleanup_on_fail: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub sub_notes: bool,
    #[serde(rename = "upgradeCRDs", skip_serializing_if = "is_default")]
    pub upgrade_crds: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub recreate: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub take_ownership: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub disable_hooks: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct UninstallOptions {
    #[serde(skip_serializing_if = "is_default")]
    pub keep_history: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub deletion_propagation: Propagation,
    #[serde(skip_serializing_if = "is_default")]
    pub disable_hooks: bool,
}

impl ChartOptions {
    pub fn with_defaults(&self) -> ReleaseOptions {
        let defaults = ReleaseOptions::default();
        let Self { install_options: install, upgrade_options: upgrade, uninstall_options: uninstall, .. } = self;
        let timeout = self.timeout.as_deref().and_then(|text| parse_duration(text).ok());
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
            create_namespace: install.create_namespace.unwrap_or(defaults.create_namespace),
            refuse_used_name: install.replace == Some(false),
            take_on_install: install.take_ownership,
            recover_after: install.recover_after_consecutive_failures.unwrap_or(defaults.recover_after),
            max_history: upgrade.max_history.unwrap_or(defaults.max_history),
            take_on_upgrade: upgrade.take_ownership,
            force: upgrade.force,
            reuse: match upgrade {
                UpgradeOptions { reset_values: true, .. } => Reuse::Nothing,
                UpgradeOptions { reuse_values: true, .. } => Reuse::ValuesAndDefaults,
                UpgradeOptions { reset_then_reuse_values: true, .. } => Reuse::Values,
                _ => Reuse::Nothing,
            },
            cleanup_on_fail: upgrade.cleanup_on_fail,
            sub_notes: upgrade.sub_notes,
            upgrade_crds: upgrade.upgrade_crds,
            restart_pods: upgrade.recreate,
            keep_history: uninstall.keep_history,
            propagation: uninstall.deletion_propagation,
            ..defaults
        }
    }
}
