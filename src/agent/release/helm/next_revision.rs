//! The revision that is about to be rendered, with the records and objects that come before it.

use towline_model::{Labels, ReleaseKey};

use super::manifest::ChartObject;
use super::record::{Record, RecordPosition};
use crate::release::kubernetes::SecretMetadata;

/// What an install or upgrade starts from.
#[derive(Default)]
pub struct NextRevision {
    pub number: u32,
    /// The record of the revision that is running, or `None` for an install.
    pub base: Option<Record>,
    /// The objects of `base`.
    pub base_objects: Vec<ChartObject>,
    /// The objects of a revision after `base` that a person's `helm` did not finish.
    pub stray_objects: Vec<ChartObject>,
    /// The records of towline's own unfinished attempts, which this revision replaces.
    pub abandoned_records: Vec<SecretMetadata>,
    /// The objects of the first of those attempts.
    pub abandoned_objects: Vec<ChartObject>,
    /// All other records, oldest first.
    pub older_records: Vec<SecretMetadata>,
    /// Whether one of the abandoned records is a finished rollback to `base`. That left `base`
    /// marked as superseded, so it has to be marked as deployed again.
    pub replaces_rollback: bool,
    /// Whether the release runs although it has no `base`, because its records were deleted.
    pub has_lost_records: bool,
}

impl NextRevision {
    /// Describes the revision after `last_number`, for a render that is never deployed.
    pub fn dry_run(last_number: u32, base: Option<Record>, base_objects: Vec<ChartObject>) -> Self {
        Self {
            number: last_number.saturating_add(1),
            base,
            base_objects,
            ..Self::default()
        }
    }

    /// Whether an earlier attempt at this revision did not succeed.
    pub fn is_retry(&self) -> bool {
        !self.abandoned_records.is_empty()
    }

    /// Returns the objects of the last revision that failed after `base`, whoever made it.
    pub fn attempted_objects(&self) -> &[ChartObject] {
        if self.stray_objects.is_empty() {
            &self.abandoned_objects
        } else {
            &self.stray_objects
        }
    }

    /// Returns where this revision's record goes. `labels` are the profile's labels for records.
    pub fn record_position<'a>(
        &'a self,
        key: &'a ReleaseKey,
        labels: &'a Labels,
    ) -> RecordPosition<'a> {
        RecordPosition {
            key,
            number: self.number,
            base: self.base.as_ref(),
            overwrites: self.abandoned_records.first().cloned(),
            labels,
        }
    }
}
