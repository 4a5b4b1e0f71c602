//! What an expansion reads besides the revision: the cluster, and the objects stored at the hub.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use towline_model::{ClusterName, Document, DocumentId, Labels, Namespace};

/// A cluster, as a profile's selector and templates see it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TargetCluster {
    pub name: ClusterName,
    pub namespace: Namespace,
    /// The labels that operators gave it, together with those that Classifiers derived.
    pub labels: Labels,
    /// Who chose `name`.
    pub name_origin: NameOrigin,
}

/// Where a cluster's name came from. A name that a site chose for itself selects no Secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum NameOrigin {
    /// An operator gave the name, or approved it.
    Approved,
    /// The site chose the name when it enrolled.
    Chosen,
    /// The site chose the name, and the profile being expanded applies to the cluster only because
    /// of that name. Only the planner sets this.
    ChosenAndSelects,
}

/// The objects stored at the hub, such as ConfigMaps and Secrets, as far as they have been read.
///
/// Templates decide which objects a cluster needs, so the hub cannot read them all beforehand.
#[derive(Default)]
pub struct HubDocuments {
    /// The objects that the hub has looked up. The value is `None` for one that does not exist.
    pub known: BTreeMap<DocumentId, Option<Document>>,
    /// The objects that an expansion asked for and that are not in `known`. While there are any,
    /// the results are void: read these, and expand again.
    pub unread: BTreeSet<DocumentId>,
}

impl HubDocuments {
    /// Returns the object if it is known to exist. Notes it as unread if it was never looked up.
    pub(super) fn get_or_request(&mut self, id: &DocumentId) -> Option<Document> {
        let Some(known) = self.known.get(id) else {
            self.unread.insert(id.clone());
            return None;
        };
        known.clone()
    }
}
