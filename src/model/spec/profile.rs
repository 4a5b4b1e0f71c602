//! Profiles, which say what to install on which clusters.
//!
//! These types hold the part of Sveltos's ClusterProfile and Profile that towline carries out. They
//! serialise under Sveltos's field names, which is both what the hub stores and what `get -o json`
//! prints.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ChartAction, ChartEntry, ChartRequest, CountOrPercent, DataReference, DocumentId,
    DriftExclusion, HealthCheck, HelmChart, LabelSelector, Labels, Namespace, Patch, PolicyRef,
    ProfileName, ReferenceKind, ReleaseOptions, RemoteUrl, Sensitive, TemplateResourceRef,
    is_template,
};

/// The `apiVersion` of a ClusterProfile or a Profile.
pub const PROFILE_API_VERSION: &str = "config.projectsveltos.io/v1beta1";
/// The tier of a profile that states none.
pub const DEFAULT_TIER: u32 = 100;

/// A profile annotation. With `true`, Namespaces, CRDs and volume claims are deleted too.
pub const DELETE_DATA_ANNOTATION: &str = "towline.dev/delete-data";
/// A profile annotation. With `true`, an object is recreated if an immutable field changes.
pub const RECREATE_ANNOTATION: &str = "towline.dev/recreate";
/// A profile annotation. With `true`, a release is taken over from another controller.
pub const TAKE_OVER_ANNOTATION: &str = "towline.dev/take-over";
/// A profile annotation that lists the images which no rendering shows, such as those that a
/// Kubernetes operator pulls.
pub const IMAGES_ANNOTATION: &str = "towline.dev/images";
/// All of towline's own profile annotations. They affect what is installed, so unlike other
/// annotations they are part of a revision.
pub(crate) const CONTENT_ANNOTATIONS: [&str; 4] = [
    DELETE_DATA_ANNOTATION,
    RECREATE_ANNOTATION,
    TAKE_OVER_ANNOTATION,
    IMAGES_ANNOTATION,
];

/// An annotation on a deployed object. With any value, the object is recreated if an immutable
/// field changes.
pub const FORCE_RECREATE_ANNOTATION: &str = "projectsveltos.io/forceRecreate";
/// A profile annotation that, with any value, pauses the profile.
pub const PAUSED_ANNOTATION: &str = "profile.projectsveltos.io/paused";
/// This pauses a profile too, because Sveltos copies a profile's annotations to objects that this
/// annotation pauses.
const CLUSTER_API_PAUSED: &str = "cluster.x-k8s.io/paused";

/// A profile label that names the service account with whose rights the releases are deployed.
pub const SERVICE_ACCOUNT_NAME_LABEL: &str = "projectsveltos.io/serviceaccount-name";
/// A profile label that names the namespace of that service account.
pub const SERVICE_ACCOUNT_NAMESPACE_LABEL: &str = "projectsveltos.io/serviceaccount-namespace";

/// A ClusterProfile, or a Profile if its name has a namespace. A Profile applies only to the
/// clusters in its namespace, and can read only the objects there.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub name: ProfileName,
    pub labels: Labels,
    pub annotations: BTreeMap<String, String>,
    pub spec: ProfileSpec,
}

impl Profile {
    /// Returns whether an annotation pauses the profile.
    pub fn is_paused(&self) -> bool {
        self.annotations.contains_key(PAUSED_ANNOTATION)
            || self.annotations.contains_key(CLUSTER_API_PAUSED)
    }

    /// Returns whether the profile asks that nothing changes on its clusters.
    pub fn is_paused_or_dry_run(&self) -> bool {
        self.is_paused() || self.spec.sync_mode == SyncMode::DryRun
    }

    /// Returns the Kubernetes user name of the service account that the profile's labels name, or
    /// an empty string if they name none. The account's namespace defaults to the profile's own.
    pub fn service_account(&self) -> String {
        let label = |key| self.labels.get(key).filter(|value| !value.is_empty());
        let Some(name) = label(SERVICE_ACCOUNT_NAME_LABEL) else {
            return String::new();
        };
        let own_namespace = self.name.namespace().unwrap_or_default().to_string();
        let namespace = label(SERVICE_ACCOUNT_NAMESPACE_LABEL).unwrap_or(&own_namespace);
        format!("system:serviceaccount:{namespace}:{name}")
    }

    /// Returns the full names of the profiles in `dependsOn`.
    pub fn prerequisites(&self) -> impl Iterator<Item = ProfileName> {
        let namespace = self.name.namespace();
        self.spec
            .depends_on
            .iter()
            .map(move |name| name.in_namespace(namespace.as_ref()))
    }

    /// Returns the remote URLs in `policyRefs`, with a Profile's logins confined to its namespace.
    pub fn remote_urls(&self) -> impl Iterator<Item = RemoteUrl> {
        let namespace = self.name.namespace();
        self.spec
            .policy_refs
            .iter()
            .filter_map(|policy| policy.remote_url.as_ref())
            .map(move |url| url.confined_to(namespace.as_ref()))
    }

    /// Returns the ids of the documents that the profile names without a template, and that are
    /// therefore the same for every cluster. A revision holds a copy of these.
    pub fn shared_inputs(&self) -> BTreeSet<DocumentId> {
        let spec = &self.spec;
        let of_charts = spec.helm_charts.iter().flat_map(ChartEntry::references);
        let of_policies = spec
            .policy_refs
            .iter()
            .filter(|policy| policy.remote_url.is_none())
            .map(PolicyRef::reference);
        let references = of_charts
            .chain(of_policies)
            .chain(spec.patches_from.iter().cloned())
            .filter(|reference| reference.kind != ReferenceKind::SiteSecret)
            .map(|reference| reference.id());
        let template_resources = spec
            .template_resource_refs
            .iter()
            .map(TemplateResourceRef::id);

        let mut inputs: BTreeSet<_> = references
            .chain(template_resources)
            .map(|id| self.with_shared_namespace(id))
            .filter(|id| !is_template(&id.name) && !is_template(&id.namespace))
            .collect();
        inputs.extend(self.remote_urls().map(|url| url.id()));
        inputs
    }

    /// Settles the namespace of a document that the profile names. A Profile reads only its own
    /// namespace. In a ClusterProfile an empty namespace means the cluster's, and the shared input
    /// is then the one for the clusters in `default`.
    fn with_shared_namespace(&self, mut id: DocumentId) -> DocumentId {
        if let Some(own_namespace) = self.name.namespace() {
            id.namespace = own_namespace.to_string();
        } else if id.namespace.is_empty() {
            id.namespace = Namespace::default().to_string();
        }
        id
    }

    /// Returns the images that the `towline.dev/images` annotation lists.
    pub fn extra_images(&self) -> impl Iterator<Item = &str> {
        let list = self
            .annotations
            .get(IMAGES_ANNOTATION)
            .map_or("", String::as_str);
        list.split(|character: char| character == ',' || character.is_whitespace())
            .filter(|name| !name.is_empty())
    }

    /// Returns the requests for the charts that are the same for every cluster and need no
    /// signature key. The hub can fetch these without looking at any cluster or document.
    pub fn static_chart_requests(&self) -> impl Iterator<Item = ChartRequest> {
        let namespace = self.name.namespace();
        self.spec
            .helm_charts
            .iter()
            .filter_map(ChartEntry::as_plain)
            .filter(|chart| chart.helm_chart_action == ChartAction::Install)
            .filter(|chart| chart.signature_verification.is_none())
            .map(move |chart| chart.request(namespace.as_ref()))
    }

    /// Returns `options` with the settings that the profile makes for all of its releases.
    pub fn apply_to_options(&self, options: ReleaseOptions) -> ReleaseOptions {
        ReleaseOptions {
            delete_data: self.is_annotated_true(DELETE_DATA_ANNOTATION),
            recreate: self.is_annotated_true(RECREATE_ANNOTATION),
            take_over: self.is_annotated_true(TAKE_OVER_ANNOTATION),
            repair_drift: self.spec.sync_mode == SyncMode::ContinuousWithDriftDetection,
            drift_exclusions: self.spec.drift_exclusions.clone(),
            max_failures: self.spec.max_consecutive_failures,
            ..options
        }
    }

    fn is_annotated_true(&self, key: &str) -> bool {
        self.annotations
            .get(key)
            .is_some_and(|value| value == "true")
    }

    /// Returns a profile with the content of `self` and everything else of `other`.
    ///
    /// The content is what a profile installs. The rest says which clusters it is for and how it
    /// spreads to them, and has its labels and other annotations. With `None` the result has the
    /// content alone, as a revision holds it.
    pub fn with_targeting_of(&self, other: Option<&Self>) -> Self {
        let is_content = |key: &String| CONTENT_ANNOTATIONS.contains(&key.as_str());
        let mut annotations = self.annotations.clone();
        annotations.retain(|key, _| is_content(key));

        let mut labels = Labels::new();
        let mut targeting = &ProfileSpec::default();
        if let Some(other) = other {
            labels = other.labels.clone();
            targeting = &other.spec;
            for (key, value) in &other.annotations {
                if !is_content(key) {
                    annotations.insert(key.clone(), value.clone());
                }
            }
        }

        let spec = ProfileSpec {
            cluster_selector: targeting.cluster_selector.clone(),
            cluster_refs: targeting.cluster_refs.clone(),
            depends_on: targeting.depends_on.clone(),
            tier: targeting.tier,
            max_update: targeting.max_update,
            stop_matching_behavior: targeting.stop_matching_behavior,
            ..self.spec.clone()
        };
        Self {
            name: self.name.clone(),
            labels,
            annotations,
            spec,
        }
    }
}

sparse_struct! {
    /// A profile's `spec`. `docs/profiles.md` describes each field for operators.
    pub struct ProfileSpec {
        /// Selects clusters by their labels. An empty selector selects none.
        pub cluster_selector: LabelSelector,
        /// Further clusters, by name.
        pub cluster_refs: Vec<ClusterRef>,
        /// The profiles that are applied before this one, and removed after it. The names have no
        /// namespace, because that is always the profile's own.
        pub depends_on: Vec<ProfileName>,
        /// Of two profiles that list the same release or object, the one with the lower tier owns
        /// it. `None` means [`DEFAULT_TIER`].
        pub tier: Option<u32>,
        /// How many clusters may move to a new revision at once. `None` means all of them.
        pub max_update: Option<CountOrPercent>,
        pub stop_matching_behavior: StopMatchingBehavior,
        /// Lets the other charts and objects go ahead when another profile owns one of them.
        pub continue_on_conflict: bool,
        /// Lets the charts proceed in parallel, so that one that fails holds back no other.
        pub continue_on_error: bool,
        /// The agent gives up on a release after this many failures in a row. With 0 it never does.
        pub max_consecutive_failures: u32,
        pub sync_mode: SyncMode,
        /// The fields whose changes do not count as drift.
        pub drift_exclusions: Vec<DriftExclusion>,
        /// The charts, which are installed in this order and removed in reverse.
        #[schemars(with = "Vec<HelmChart>")]
        pub helm_charts: Vec<ChartEntry>,
        /// The sources of plain objects to deploy.
        pub policy_refs: Vec<PolicyRef>,
        /// The objects at the hub that the profile's templates may read.
        pub template_resource_refs: Vec<TemplateResourceRef>,
        /// Patches for the objects of both `helm_charts` and `policy_refs`.
        pub patches: Sensitive<Vec<Patch>>,
        /// ConfigMaps and Secrets with more patches.
        pub patches_from: Vec<DataReference>,
        /// Labels to add to every deployed object.
        pub extra_labels: Labels,
        /// Annotations to add to every deployed object.
        pub extra_annotations: BTreeMap<String, String>,
        /// The checks that must pass before each install and upgrade.
        pub pre_deploy_checks: Vec<HealthCheck>,
        /// The checks that must pass before the last release of their feature counts as applied.
        pub validate_healths: Vec<HealthCheck>,
        /// The checks that must pass before the profile's removal starts.
        pub pre_delete_checks: Vec<HealthCheck>,
        /// The checks that must pass before the profile's removal counts as finished.
        pub post_delete_checks: Vec<HealthCheck>,
    }
}

/// A profile's `syncMode`, which says how closely clusters follow the profile.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SyncMode {
    /// Every change to the profile is deployed, and drift is reported.
    #[default]
    Continuous,
    /// Every change to the profile is deployed, and drift is repaired.
    ContinuousWithDriftDetection,
    /// A cluster keeps what it was first assigned in full.
    OneTime,
    /// Nothing is deployed, and each release that would change shows as `Pending`.
    DryRun,
}

/// What becomes of a profile's releases when it is deleted, or stops matching a cluster.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StopMatchingBehavior {
    /// They are uninstalled.
    #[default]
    WithdrawPolicies,
    /// They keep running, as orphans.
    LeavePolicies,
}

sparse_struct! {
    /// One entry of a profile's `clusterRefs`.
    pub struct ClusterRef {
        /// It is kept as written, and has no effect.
        pub api_version: String,
        /// It is kept as written, and has no effect.
        pub kind: String,
        /// If it is empty the cluster may be in any namespace, since cluster names are unique.
        pub namespace: String,
        pub name: String,
    }
}
