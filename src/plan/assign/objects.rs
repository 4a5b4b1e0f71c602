//! The plain objects of `policyRefs` across releases.

use std::collections::BTreeSet;

use towline_model::Release;

/// The ids of the plain objects in all of `releases`.
pub(super) fn object_ids(releases: &[Release]) -> BTreeSet<String> {
    releases
        .iter()
        .flat_map(|release| release.content.object_ids().cloned())
        .collect()
}
