//! The last step of a deployment or an adoption, which notes in the ledger that no work is left.

use towline_model::{Release, ReleaseKey};

use crate::release::error::Result;
use crate::release::helm::{ChartObject, Record};
use crate::release::hooks::{LeftoverSelection, delete_hook_leftovers};
use crate::release::kubernetes::{ClusterAccess, StateStore};
use crate::release::state::{AppliedRevision, InputDigests, Ledger, RecordCopy};

/// Notes that `record`, with its `objects`, is deployed and is what `release` asks for.
///
/// The ledger is written last, so that a survey repeats all of this if it is cut short.
pub async fn settle(
    cluster: &ClusterAccess<'_>,
    store: &StateStore,
    key: &ReleaseKey,
    ledger: &mut Ledger,
    release: &Release,
    record: &Record,
    objects: &[ChartObject],
) -> Result<()> {
    delete_hook_leftovers(cluster, ledger, LeftoverSelection::Transient).await?;
    let inputs = InputDigests::of(release);
    let has_record_copy = release.options.repair_drift;
    if has_record_copy {
        RecordCopy::new(store, key).save(inputs, record).await?;
    }

    ledger.profile = release.profile.clone();
    ledger.generation = ledger.generation.max(release.generation);
    ledger.applied = Some(AppliedRevision {
        inputs,
        installed: record.installed(),
        is_adopted: !record.revision().is_by_towline,
        has_record_copy,
    });
    if let Some(masks) = &mut ledger.masks {
        masks.has_site_data = !release.content.site_values().is_empty();
    }
    ledger.atomic_rollback = None;
    ledger.hook_leftovers = Vec::new();
    ledger.ran_without_records = false;
    ledger.finish_operation(objects);
    ledger.save(store).await
}
