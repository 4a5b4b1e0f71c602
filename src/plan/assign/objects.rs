//! The plain objects of `policyRefs`, which a release carries in its values.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::{Release, ResourceValues, Values};

/// The ids of the plain objects in all of `releases`.
pub(super) fn object_ids(releases: &[Release]) -> BTreeSet<String> {
    releases
        .iter()
        .flat_map(|release| release.resource_objects().into_keys())
        .collect()
}

/// Encodes objects, by id, as a release's values. [`Release::resources`] is the reverse.
pub(super) fn values_of(objects: BTreeMap<String, String>) -> Values {
    Values::new(serde_json::json!(ResourceValues { objects }).to_string())
}
