//! How a cluster's plan is stored.
//!
//! Most clusters have plans that differ only in their numbers and their releases' payloads. So a
//! plan is stored once without those, as a *shape*, and each payload is stored as a *part*. A
//! cluster's own row has its numbers, the ids of its parts, and the digest of its shape.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};
use towline_model::{
    Assignment, Digest, ObjectsById, Plan, ProfilePlacement, Release, ReleaseContent,
    ReleaseOptions, Removal, Stamp, Values,
};
use towline_plan::incremental::Particulars;

/// What always stays in memory of a shape. The store loads the rest on demand.
pub struct SharedPlan {
    /// The keyed digest of the shape's JSON, under which that is stored.
    pub digest: Digest,
    /// The plan without its values, options, scripts and everything else that no view needs.
    pub outline: Plan,
}

impl SharedPlan {
    pub(in crate::store) fn new(digest: Digest, plan: &Plan) -> Self {
        Self {
            digest,
            outline: outline_of_plan(plan),
        }
    }

    /// Returns the plan of a cluster that has not been planned yet. It has no row in the database.
    pub(in crate::store) fn empty() -> Arc<Self> {
        static EMPTY: LazyLock<Arc<SharedPlan>> = LazyLock::new(|| {
            Arc::new(SharedPlan {
                digest: Digest::of(b""),
                outline: Plan::default(),
            })
        });
        EMPTY.clone()
    }
}

fn empty_shared_plan() -> Arc<SharedPlan> {
    SharedPlan::empty()
}

/// One cluster's plan: a shared plan, and the numbers that are the cluster's own.
#[derive(Clone, Serialize, Deserialize)]
pub struct ClusterPlan {
    /// The shared plan. It is not in the JSON, because its digest has a column of its own.
    #[serde(skip, default = "empty_shared_plan")]
    pub shared: Arc<SharedPlan>,
    /// The cluster's parts, and what its templates have read.
    #[serde(rename = "own")]
    pub particulars: Particulars,
    /// The stamp of the cluster's assignment. Its counter is 0 until the cluster is first planned.
    pub stamp: Stamp,
    /// The generation of each release in the plan, followed by that of each removal.
    pub generations: Vec<u64>,
    /// The counter at which the assignment's rules last changed.
    pub rules_generation: u64,
    /// Whether the cluster has been left to be planned in the background.
    #[serde(
        default,
        rename = "outdated",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub is_outdated: bool,
}

impl Default for ClusterPlan {
    fn default() -> Self {
        Self {
            shared: empty_shared_plan(),
            stamp: Stamp::default(),
            generations: Vec::new(),
            rules_generation: 0,
            particulars: Particulars::default(),
            is_outdated: false,
        }
    }
}

impl ClusterPlan {
    /// Returns the cluster's assignment. `whole_plan` is its shape with its payloads.
    pub fn assignment(&self, whole_plan: Plan) -> Assignment {
        let mut assignment = Assignment {
            stamp: self.stamp.clone(),
            rules_generation: self.rules_generation,
            ..whole_plan.assignment
        };
        for (slot, generation) in assignment.generations_mut().zip(&self.generations) {
            *slot = *generation;
        }
        assignment
    }
}

fn outline_of_plan(plan: &Plan) -> Plan {
    let assignment = &plan.assignment;
    Plan {
        assignment: Assignment {
            releases: assignment.releases.iter().map(outline_of_release).collect(),
            removals: assignment.removals.iter().map(outline_of_removal).collect(),
            windows: assignment.windows.clone(),
            ..Assignment::default()
        },
        waiting: plan.waiting.clone(),
        placements: plan
            .placements
            .iter()
            .map(|(name, placement)| (name.clone(), outline_of_placement(placement)))
            .collect(),
        requests: plan.requests.clone(),
    }
}

fn outline_of_release(release: &Release) -> Release {
    let content = match &release.content {
        ReleaseContent::Chart { chart, .. } => {
            ReleaseContent::chart(chart.clone(), Values::default())
        }
        ReleaseContent::Objects(objects) => {
            ReleaseContent::Objects(objects.with_objects(ObjectsById::new()))
        }
    };
    let mut outline = Release::new(release.key.clone(), release.profile.clone(), content);
    outline.requires.clear();
    outline.options.timing = release.options.timing.clone();
    outline
}

fn outline_of_removal(removal: &Removal) -> Removal {
    Removal {
        options: ReleaseOptions {
            timing: removal.options.timing.clone(),
            ..ReleaseOptions::default()
        },
        ..removal.clone()
    }
}

fn outline_of_placement(placement: &ProfilePlacement) -> ProfilePlacement {
    ProfilePlacement {
        pre_delete_checks: Vec::new(),
        post_delete_checks: Vec::new(),
        ..placement.clone()
    }
}
