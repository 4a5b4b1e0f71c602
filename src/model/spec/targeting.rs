//! The fields of a profile that decide on which clusters its releases run.

use crate::{ClusterRef, LabelSelector, Profile, ProfileName};

sparse_struct! {
    /// A copy of those fields. They are described in [`crate::ProfileSpec`].
    pub struct Targeting {
        pub cluster_selector: LabelSelector,
        pub cluster_refs: Vec<ClusterRef>,
        pub depends_on: Vec<ProfileName>,
        pub tier: Option<u32>,
    }
}

impl Profile {
    pub fn targeting(&self) -> Targeting {
        Targeting {
            cluster_selector: self.spec.cluster_selector.clone(),
            cluster_refs: self.spec.cluster_refs.clone(),
            depends_on: self.spec.depends_on.clone(),
            tier: self.spec.tier,
        }
    }

    pub fn set_targeting(&mut self, targeting: Targeting) {
        self.spec.cluster_selector = targeting.cluster_selector;
        self.spec.cluster_refs = targeting.cluster_refs;
        self.spec.depends_on = targeting.depends_on;
        self.spec.tier = targeting.tier;
    }
}
