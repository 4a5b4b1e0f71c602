//! `apply`, which stores all of its manifests or none.

use towline_link::wire::v1::{ApplyRequest, ApplyResponse};
use towline_model::Operator;
use towline_model::manifest::Manifests;

use super::decode::{DecodedFiles, decode_files};
use super::save::{SavedObject, save_manifests};
use crate::admin::forecast::Baseline;
use crate::error::{ManifestError, Result};
use crate::hub::Hub;
use crate::reconciler::{Confirmation, Planning};
use crate::store::Tx;

/// Stores the manifests and replans the clusters. A dry run says what that would change.
pub async fn apply(
    hub: &Hub,
    operator: &Operator,
    mut request: ApplyRequest,
) -> Result<ApplyResponse> {
    let files = std::mem::take(&mut request.files);
    let decoded = decode_files(hub, files, request.set.as_ref()).await?;
    let attempt = |planning| try_apply(planning, operator, &request, &decoded);
    hub.reconciler.plan(attempt).await
}

async fn try_apply(
    planning: Planning,
    operator: &Operator,
    request: &ApplyRequest,
    decoded: &DecodedFiles,
) -> Result<ApplyResponse> {
    let manifests = &decoded.manifests;
    let mut warnings = decoded.warnings.clone();
    let confirmation = Confirmation {
        is_given: request.confirmed || request.dry_run,
        covers_labels: request.labels_confirmed,
        max_uninstalls: request.max_removals,
    };

    let mut change = planning.begin_confirmable(confirmation).await?;
    if !request.confirmed {
        refuse_missing_lists(&mut change.tx, manifests).await?;
    }
    let dry_run_baseline = if request.dry_run {
        Some(Baseline::record(&mut change, None).await?)
    } else {
        None
    };

    let saved = save_manifests(&mut change, manifests, &mut warnings).await?;
    change.set_author(operator);
    change.replan_affected().await?;
    warnings.extend(change.stopped_templates().await);

    let mut response = ApplyResponse {
        objects: saved.iter().map(SavedObject::to_message).collect(),
        warnings,
        clusters_with_removals: change.count_clusters_with_uninstalls() as u32,
        ..ApplyResponse::default()
    };
    if let Some(baseline) = dry_run_baseline {
        // Even a dry run is held to `--max-removals`.
        change.check_removals()?;
        response.removals = change.dry_run_removals();
        response.changes = baseline.compare(change).await?.into_changes().await?;
        return Ok(response);
    }

    response.removals = change.removals();
    change.tx.request_refetch();
    // Each changed object has an entry in the audit log, so an `apply` that changes none has none.
    let subjects: Vec<_> = saved
        .iter()
        .filter_map(SavedObject::audit_subject)
        .collect();
    change.audit_each(operator, "apply", &subjects).await?;
    change.commit().await?;
    Ok(response)
}

/// Refuses a profile that has no `helmCharts` or `policyRefs` at all while the stored one has
/// entries there. A file that was cut short looks like that, and would uninstall them.
async fn refuse_missing_lists(tx: &mut Tx, manifests: &Manifests) -> Result<()> {
    for (name, list) in &manifests.omitted_lists {
        let Some(stored) = tx.profile(name).await? else {
            continue;
        };
        let (count, entries) = if *list == "helmCharts" {
            (stored.spec.helm_charts.len(), "charts")
        } else {
            (stored.spec.policy_refs.len(), "resources")
        };
        if count > 0 {
            let problem = format!(
                "profile/{name} has {entries}, and this manifest has no {list}; was the file cut \
                 short? To uninstall them all, write `{list}: []`"
            );
            return Err(ManifestError::ListMissing { problem }.into());
        }
    }
    Ok(())
}
