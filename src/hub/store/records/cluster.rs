//! The hub's record of one cluster.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use towline_model::{ClusterFacts, ClusterName, Digest, Labels, Namespace, Stamp};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cluster {
    pub name: ClusterName,
    pub labels: Labels,
    /// The fingerprint of the only key that may speak for it; `None` until it enrols or sends a receipt.
    pub key: Option<Digest>,
    /// Of its last enrolment. It outlasts a reset.
    pub token_id: String,
    pub created: i64,
    /// While it has a link, that knows better.
    pub last_seen: Option<i64>,
    pub link: Option<Presence>,
    /// The CA of the certificate that it last used; empty if it has none.
    pub issuer: String,
    /// Of the list of APIs, and of the key for its bundles, in its inventory.
    pub apis_digest: String,
    pub recipient_digest: Option<Digest>,
    pub census_digest: Option<Digest>,
    pub reported: Stamp,
    /// It reported an assignment that this hub never issued, and gets no other until an operator resumes it.
    pub held: bool,
    pub agent: AgentFacts,
    pub clone: Option<CloneSighting>,
    /// It is served by bundles, until it next connects.
    #[serde(default)]
    pub offline: bool,
    #[serde(default)]
    pub receipt: Option<ReceiptMark>,
    /// Of the newest word from the site.
    #[serde(default)]
    pub sequence: u64,
    pub entry: Entry,
}

/// What belongs to a cluster's name, and outlasts the site that has it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub namespace: Namespace,
    /// The keys of the labels in its Cluster manifest.
    pub declared: BTreeSet<String>,
    /// It has a Cluster manifest.
    pub is_declared: bool,
    pub paused: bool,
    pub facts: ClusterFacts,
    /// From Classifiers and `facts`. An operator's labels go over these.
    pub derived: Labels,
    /// The site chose this name itself, and no operator has approved it. Such a name selects no Secret.
    pub is_name_unapproved: bool,
}

impl Cluster {
    /// What selectors see.
    pub fn all_labels(&self) -> Labels {
        self.entry
            .derived
            .clone()
            .into_iter()
            .chain(self.labels.clone())
            .collect()
    }

    /// Nothing has been heard from it.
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
            clone: None,
            offline: false,
            receipt: None,
            sequence: 0,
            entry: Entry::default(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReceiptMark {
    pub acknowledged: i64,
    /// By the site's clock.
    pub made: i64,
    pub sequence: u64,
}

/// What an agent says of itself. None of it decides what the agent receives.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentFacts {
    pub version: String,
    pub capabilities: Vec<String>,
    pub instance: String,
    pub kubernetes_version: String,
    /// How far its clock is ahead of the hub's; 0 if that is too little to matter.
    pub skew_seconds: i64,
    /// Why it cannot use its API server; empty if it can.
    #[serde(default)]
    pub outage: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CloneSighting {
    pub time: i64,
    pub instance: String,
}

/// Which hub has a cluster's link. It means nothing once that hub has gone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Presence {
    pub replica: String,
    pub session: String,
}
