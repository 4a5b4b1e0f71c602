//! The hub's record of one cluster, which is stored as JSON in the table `clusters`. All times are
//! Unix seconds, by the hub's clock unless a field says otherwise.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use towline_model::{
    ClusterFacts, ClusterName, Digest, LabelSelector, Labels, Namespace, ProfileName, Stamp,
};

/// A cluster that the hub knows, whether or not its site has enrolled.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cluster {
    pub name: ClusterName,
    /// The labels that come from operators' commands, the Cluster manifest and join tokens.
    /// Selectors see [`Self::all_labels`], which adds the derived ones.
    pub labels: Labels,
    /// The fingerprint of the only key that may speak for the cluster. It is `None` until the site
    /// enrols or sends a receipt.
    pub key: Option<Digest>,
    /// The id of the last enrolment's join token, or empty if there was none. It outlasts a reset.
    pub token_id: String,
    pub created: i64,
    /// When the site was last heard. While it is connected, its link has a more recent time.
    pub last_seen: Option<i64>,
    /// The hub that the site is connected to, if any.
    pub link: Option<LinkOwner>,
    /// The CA of the certificate that the site last used, or empty if it has no certificate.
    pub issuer: String,
    /// The digest of the API versions in the stored [`SiteInventory`](crate::store::SiteInventory).
    pub apis_digest: String,
    /// The digest of the key for which the site's bundles are encrypted. The key itself is in the
    /// `SiteInventory`.
    pub recipient_digest: Option<Digest>,
    /// The digest of the site's stored census.
    pub census_digest: Option<Digest>,
    /// The assignment that the site last said it has.
    pub reported: Stamp,
    /// Whether the site may have an assignment that this hub does not know. A held site gets no
    /// other assignment until an operator resumes it.
    pub held: bool,
    pub agent: AgentFacts,
    /// The last time that a second agent connected with this cluster's identity.
    #[serde(rename = "clone")]
    pub clone_sighting: Option<CloneSighting>,
    /// Whether the site is served by bundles. That is not so while it is connected, and afterwards
    /// only if its manifest says so or it sends a receipt.
    #[serde(default)]
    pub offline: bool,
    /// The last receipt that was acknowledged.
    #[serde(default)]
    pub receipt: Option<AcknowledgedReceipt>,
    /// The site's sequence number in the newest report or receipt that the hub has from it. The hub
    /// uses it to recognise outdated receipts, and journal entries that it has seen.
    #[serde(default)]
    pub sequence: u64,
    #[serde(rename = "entry")]
    pub attributes: ClusterAttributes,
}

impl Cluster {
    /// Makes the record of a cluster from which nothing has been heard.
    pub fn new(name: ClusterName, labels: Labels, created: i64) -> Self {
        Self {
            name,
            labels,
            key: None,
            token_id: String::new(),
            created,
            last_seen: None,
            link: None,
            issuer: String::new(),
            apis_digest: String::new(),
            recipient_digest: None,
            census_digest: None,
            reported: Stamp::default(),
            held: false,
            agent: AgentFacts::default(),
            clone_sighting: None,
            offline: false,
            receipt: None,
            sequence: 0,
            attributes: ClusterAttributes::default(),
        }
    }

    /// Returns the labels that selectors see: the derived ones, overridden by the operators' own.
    pub fn all_labels(&self) -> Labels {
        let mut labels = self.attributes.derived_labels.clone();
        labels.extend(self.labels.clone());
        labels
    }

    /// Returns whether the selector matches [`Self::all_labels`], without copying them.
    pub fn is_selected_by(&self, selector: &LabelSelector) -> bool {
        let derived = &self.attributes.derived_labels;
        selector.matches_values(|key| self.labels.get(key).or_else(|| derived.get(key)))
    }
}

/// The part of a cluster's record that outlasts its site. It is kept whole by `cluster reset`, and
/// when another site enrols under the cluster's name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterAttributes {
    /// The namespace of the cluster's Cluster manifest.
    pub namespace: Namespace,
    /// The keys of the labels that come from the Cluster manifest.
    #[serde(rename = "declared")]
    pub declared_label_keys: BTreeSet<String>,
    /// Whether the cluster has a Cluster manifest.
    pub is_declared: bool,
    /// Whether an operator has paused changes to the cluster.
    pub paused: bool,
    /// The profiles whose releases an operator keeps as they are on the cluster.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub pinned_profiles: BTreeSet<ProfileName>,
    /// Whether the Cluster manifest says that the site is served by bundles.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_declared_offline: bool,
    /// The time zone in the Cluster manifest, or empty if it names none.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub time_zone: String,
    /// What the site last reported about itself, for Classifiers to use.
    pub facts: ClusterFacts,
    /// The labels that the hub derives from `facts`: the built-in ones, and those of Classifiers.
    #[serde(rename = "derived")]
    pub derived_labels: Labels,
    /// Whether the site chose this name itself and no operator has approved it. Until one does, a
    /// template cannot use the name to choose a Secret, which might be meant for another site.
    pub is_name_unapproved: bool,
}

/// Identifies a receipt that the hub has acknowledged.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct AcknowledgedReceipt {
    /// When the hub acknowledged the receipt.
    pub acknowledged: i64,
    /// When the receipt was made, by the site's clock.
    pub made: i64,
    /// The site's sequence number in the receipt.
    pub sequence: u64,
}

/// What an agent says about itself. None of it decides what the agent receives.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentFacts {
    /// The agent's version of towline.
    pub version: String,
    pub capabilities: Vec<String>,
    /// The id that tells this agent's process from others with the same identity.
    pub instance: String,
    pub kubernetes_version: String,
    /// How far the agent's clock is ahead of the hub's, or 0 if that is too little to matter.
    pub skew_seconds: i64,
    /// Why the agent cannot use its API server, or empty if it can.
    #[serde(default)]
    pub outage: String,
}

impl AgentFacts {
    /// Whether the agent has said that it has the capability.
    pub fn supports(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|stated| stated == capability)
    }
}

/// A connection from a second agent that has the same identity as the connected one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CloneSighting {
    pub time: i64,
    /// The second agent's instance id.
    pub instance: String,
}

/// Says which hub has a cluster's link. It means nothing once that hub has stopped.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkOwner {
    /// The hub's id in the table `replicas`.
    pub replica: String,
    /// The id of the link, which is new for each connection.
    pub session: String,
}
