//! The labels and annotations that say which release an object belongs to, and whether it is kept.

use serde_json::Value;
use towline_model::ReleaseKey;

use crate::release::kubernetes::metadata::annotation;

const RELEASE_NAME: &str = "meta.helm.sh/release-name";
const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
/// The label on a Secret that was left in place together with the volumes that it may open.
pub const KEPT_WITH_DATA: &str = "towline.dev/kept-with-data";

/// Returns the release that an object's annotations name.
pub fn owning_release(live: &Value) -> Option<ReleaseKey> {
    let namespace = annotation(live, RELEASE_NAMESPACE)?;
    let name = annotation(live, RELEASE_NAME)?;
    ReleaseKey::parse(namespace, name).ok()
}

/// Whether the object's annotations name the release `key`.
pub fn is_owned_by(live: &Value, key: &ReleaseKey) -> bool {
    owning_release(live).as_ref() == Some(key)
}

/// Marks an object as belonging to a release, as Helm does.
pub fn set_owning_release(object: &mut Value, key: &ReleaseKey) {
    set_metadata(object, "labels", "app.kubernetes.io/managed-by", "Helm");
    set_metadata(object, "annotations", RELEASE_NAME, key.name.as_str());
    set_metadata(
        object,
        "annotations",
        RELEASE_NAMESPACE,
        key.namespace.as_str(),
    );
}

fn set_metadata(object: &mut Value, map: &str, key: &str, value: &str) {
    let entries = &mut object["metadata"][map];
    // Anything but a map or null is left for the API server to refuse.
    if entries.is_null() || entries.is_object() {
        entries[key] = value.into();
    }
}

/// Whether the object is annotated with `helm.sh/resource-policy: keep`.
pub fn has_keep_policy(object: &Value) -> bool {
    annotation(object, "helm.sh/resource-policy")
        .is_some_and(|policy| policy.trim().eq_ignore_ascii_case("keep"))
}

/// Whether the object has the label [`KEPT_WITH_DATA`].
pub fn is_kept_with_data(live: &Value) -> bool {
    !live["metadata"]["labels"][KEPT_WITH_DATA].is_null()
}

/// Whether the object is annotated as a Helm hook.
pub fn is_hook(object: &Value) -> bool {
    annotation(object, "helm.sh/hook").is_some()
}
