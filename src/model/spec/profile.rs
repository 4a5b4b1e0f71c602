//! The part of a ClusterProfile or Profile that towline carries out. It serialises under Sveltos's field names,
//! which is both what the hub stores and what `get -o json` prints.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ChartAction, ChartEntry, ChartRequest, DocumentId, DriftExclusion, HealthCheck, Labels,
    Namespace, Patch, PolicyRef, ProfileName, Reference, ReleaseOptions, RemoteUrl, Selector,
    Sensitive, Share, SourceKind, TemplateResourceRef, is_template,
};

pub const PROFILE_API_VERSION: &str = "config.projectsveltos.io/v1beta1";
pub const DEFAULT_TIER: u32 = 100;

/// Annotations of a profile that lift a safeguard when they are `true`.
pub const DELETE_DATA: &str = "towline.dev/delete-data";
pub const RECREATE: &str = "towline.dev/recreate";
pub const TAKE_OVER: &str = "towline.dev/take-over";
/// Lists the images that no rendering shows, such as those that an operator pulls.
pub const IMAGES: &str = "towline.dev/images";
/// With any value, on an object: it is made anew if an immutable field changes.
pub const FORCE_RECREATE: &str = "projectsveltos.io/forceRecreate";
/// With any value.
pub const PAUSED: &str = "profile.projectsveltos.io/paused";
/// Sveltos copies a profile's annotations to objects that this one pauses.
const CLUSTER_API_PAUSED: &str = "cluster.x-k8s.io/paused";
/// Labels of a profile. Together they name the service account with whose rights its releases are deployed.
pub const SERVICE_ACCOUNT_NAME: &str = "projectsveltos.io/serviceaccount-name";
pub const SERVICE_ACCOUNT_NAMESPACE: &str = "projectsveltos.io/serviceaccount-namespace";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub name: ProfileName,
    pub labels: Labels,
    pub annotations: BTreeMap<String, String>,
    pub spec: ProfileSpec,
}

impl Profile {
    pub fn is_paused(&self) -> bool {
        self.annotations.contains_key(PAUSED) || self.annotations.contains_key(CLUSTER_API_PAUSED)
    }

    /// The Kubernetes user that its labels name, or an empty text. The namespace defaults to the profile's own.
    pub fn service_account(&self) -> String {
        let label = |key| self.labels.get(key).filter(|value| !value.is_empty());
        let Some(name) = label(SERVICE_ACCOUNT_NAME) else {
            return String::new();
        };
        let own_namespace = self.name.namespace().unwrap_or_default().to_string();
        let namespace = label(SERVICE_ACCOUNT_NAMESPACE).unwrap_or(&own_namespace);
        format!("system:serviceaccount:{namespace}:{name}")
    }

    pub fn prerequisites(&self) -> impl Iterator<Item = ProfileName> {
        self.spec
            .depends_on
            .iter()
            .map(|name| name.within(self.name.namespace().as_ref()))
    }

    /// Whether it has asked that nothing changes.
    pub fn stands_still(&self) -> bool {
        self.is_paused() || self.spec.sync_mode == SyncMode::DryRun
    }

    pub fn remote_urls(&self) -> impl Iterator<Item = RemoteUrl> {
        let urls = self
            .spec
            .policy_refs
            .iter()
            .filter_map(|policy| policy.remote_url.as_ref());
        urls.map(|url| url.confined_to(self.name.namespace().as_ref()))
    }

    /// What it names without a template. One without a namespace is shared by the clusters in `default`.
    pub fn shared_inputs(&self) -> BTreeSet<DocumentId> {
        let ProfileSpec {
            helm_charts,
            policy_refs,
            patches_from,
            template_resource_refs,
            ..
        } = &self.spec;
        let policies = policy_refs
            .iter()
            .filter(|policy| policy.remote_url.is_none())
            .map(PolicyRef::reference);
        let sources = helm_charts
            .iter()
            .flat_map(ChartEntry::references)
            .chain(policies)
            .chain(patches_from.clone());
        let named = sources
            .filter(|source| source.kind != SourceKind::SiteSecret)
            .map(|source| source.id());
        let place = |mut id: DocumentId| {
            match self.name.namespace() {
                Some(own) => id.namespace = own.to_string(),
                None if id.namespace.is_empty() => id.namespace = Namespace::default().to_string(),
                None => {}
            }
            (!is_template(&id.name) && !is_template(&id.namespace)).then_some(id)
        };
        let fixed = named
            .chain(template_resource_refs.iter().map(TemplateResourceRef::id))
            .filter_map(place);
        fixed
            .chain(self.remote_urls().map(|url| url.id()))
            .collect()
    }

    pub fn extra_images(&self) -> impl Iterator<Item = &str> {
        let list = self.annotations.get(IMAGES).map_or("", String::as_str);
        list.split(|c: char| c == ',' || c.is_whitespace())
            .filter(|name| !name.is_empty())
    }

    /// The charts that are the same for every cluster, and need no key.
    pub fn plain_requests(&self) -> impl Iterator<Item = ChartRequest> {
        let charts = self.spec.helm_charts.iter().filter_map(ChartEntry::plain);
        charts
            .filter(|chart| {
                chart.helm_chart_action == ChartAction::Install
                    && chart.signature_verification.is_none()
            })
            .map(|chart| chart.request(self.name.namespace().as_ref()))
    }

    /// With what the profile says for all of its releases.
    pub fn complete(&self, options: ReleaseOptions) -> ReleaseOptions {
        let allows = |key| {
            self.annotations
                .get(key)
                .is_some_and(|value| value == "true")
        };
        ReleaseOptions {
            delete_data: allows(DELETE_DATA),
            recreate: allows(RECREATE),
            take_over: allows(TAKE_OVER),
            repair_drift: self.spec.sync_mode == SyncMode::ContinuousWithDriftDetection,
            drift_exclusions: self.spec.drift_exclusions.clone(),
            max_failures: self.spec.max_consecutive_failures,
            ..options
        }
    }

    /// What it installs, with whom `other` is for and how that spreads. Only the first is part of a revision.
    pub fn aimed_like(&self, other: Option<&Self>) -> Self {
        let aim = other.map(|other| other.spec.clone()).unwrap_or_default();
        let is_content = |key: &str| [DELETE_DATA, RECREATE, TAKE_OVER, IMAGES].contains(&key);
        let content = self.annotations.iter().filter(|(key, _)| is_content(key));
        let others = other
            .into_iter()
            .flat_map(|other| &other.annotations)
            .filter(|(key, _)| !is_content(key));
        Self {
            name: self.name.clone(),
            labels: other.map(|other| other.labels.clone()).unwrap_or_default(),
            annotations: content
                .chain(others)
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            spec: ProfileSpec {
                cluster_selector: aim.cluster_selector,
                cluster_refs: aim.cluster_refs,
                depends_on: aim.depends_on,
                tier: aim.tier,
                max_update: aim.max_update,
                stop_matching_behavior: aim.stop_matching_behavior,
                ..self.spec.clone()
            },
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SyncMode {
    #[default]
    Continuous,
    ContinuousWithDriftDetection,
    OneTime,
    DryRun,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StopMatching {
    #[default]
    WithdrawPolicies,
    LeavePolicies,
}

sparse! {
    pub struct ClusterRef {
        pub api_version: String,
        pub kind: String,
        /// Empty for any, since names are unique.
        pub namespace: String,
        pub name: String,
    }
}

sparse! {
    pub struct ProfileSpec {
        pub cluster_selector: Selector,
        pub cluster_refs: Vec<ClusterRef>,
        /// Without their namespace, which is the profile's own.
        pub depends_on: Vec<ProfileName>,
        pub tier: Option<u32>,
        pub max_update: Option<Share>,
        pub stop_matching_behavior: StopMatching,
        pub continue_on_conflict: bool,
        pub continue_on_error: bool,
        pub max_consecutive_failures: u32,
        pub sync_mode: SyncMode,
        pub drift_exclusions: Vec<DriftExclusion>,
        #[schemars(with = "Vec<super::HelmChart>")]
        pub helm_charts: Vec<ChartEntry>,
        pub policy_refs: Vec<PolicyRef>,
        pub template_resource_refs: Vec<TemplateResourceRef>,
        pub patches: Sensitive<Vec<Patch>>,
        pub patches_from: Vec<Reference>,
        pub extra_labels: Labels,
        pub extra_annotations: BTreeMap<String, String>,
        pub pre_deploy_checks: Vec<HealthCheck>,
        pub validate_healths: Vec<HealthCheck>,
        pub pre_delete_checks: Vec<HealthCheck>,
        pub post_delete_checks: Vec<HealthCheck>,
    }
}
