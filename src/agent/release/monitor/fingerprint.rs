//! Tells from an object's metadata alone whether it has changed.

use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;
use tokio::time::Instant;

use crate::release::kubernetes::{managed_fields, metadata};

/// A Deployment's controller sets this annotation, which says nothing of the spec.
const DEPLOYMENT_REVISION: &str = "deployment.kubernetes.io/revision";

/// A hash that changes whenever anything of an object does, other than its status.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint(u64);

impl Fingerprint {
    /// Stands for an object that does not exist. No object has this fingerprint.
    pub const ABSENT: Self = Self(0);

    /// Takes the fingerprint of a live object, of which only the metadata is needed.
    pub fn of(live: &Value) -> Self {
        let metadata = &live["metadata"];
        let mut hasher = DefaultHasher::new();
        metadata["uid"].hash(&mut hasher);
        metadata["generation"].hash(&mut hasher);
        metadata["labels"].hash(&mut hasher);
        // Only a kind with a generation tells a change of its status from any other.
        if metadata["generation"].is_null() {
            metadata["resourceVersion"].hash(&mut hasher);
        }
        for (key, value) in metadata["annotations"].as_object().into_iter().flatten() {
            if key != DEPLOYMENT_REVISION {
                (key, value).hash(&mut hasher);
            }
        }
        for entry in managed_fields::entries(live) {
            if managed_fields::subresource(entry) != "status" {
                (&entry["manager"], &entry["fieldsV1"]).hash(&mut hasher);
            }
        }
        Self(hasher.finish().max(1))
    }
}

/// What is kept of the API server's answer to one of our own writes.
#[derive(Clone)]
pub struct WriteResult {
    pub uid: String,
    pub fingerprint: Fingerprint,
    pub resource_version: u64,
    pub written_at: Instant,
    /// The paths of the chart's fields that were left out, since the cluster does not know them.
    pub unknown_fields: Vec<String>,
    /// Whether others' edits to the chart's fields were left in place.
    pub is_partial: bool,
}

impl WriteResult {
    /// Reads an answer that arrived at `now`.
    pub fn new(answer: &Value, now: Instant) -> Self {
        Self {
            uid: metadata::uid(answer).to_owned(),
            fingerprint: Fingerprint::of(answer),
            resource_version: numeric_resource_version(answer),
            written_at: now,
            unknown_fields: Vec::new(),
            is_partial: false,
        }
    }
}

/// Says which `fields` a write has left out of an object.
pub fn describe_unknown_fields(object: impl Display, fields: &[String]) -> String {
    let fields: Vec<_> = fields
        .iter()
        .map(|path| path.trim_start_matches('.'))
        .collect();
    let fields = fields.join(", ");
    format!("left out of {object}, since the cluster does not know it: {fields}")
}

/// Returns the `resourceVersion` as a number. Kubernetes' own are numbers that grow. Any other
/// counts as 0, which every watch has reached.
pub fn numeric_resource_version(live: &Value) -> u64 {
    metadata::resource_version(live)
        .as_str()
        .and_then(|text| text.parse().ok())
        .unwrap_or(0)
}
