//! `apply`, which stores all of its manifests or none.

use towline_link::wire::v1::{ApplyRequest, ApplyResponse};
use towline_model::manifest::{ManifestObject, Manifests};
use towline_model::{ClusterName, Operator};

use super::decode::{DecodedFiles, decode_files};
use super::objects::ApplyOutcome;
use super::save::{SavedObject, save_manifests};
use crate::admin::forecast::Baseline;
use crate::error::{ManifestError, Result};
use crate::hub::Hub;
use crate::reconciler::Confirmation;
use crate::store::Tx;

/// Stores the manifests and replans the clusters. A dry run says what that would change.
pub async fn apply(hub: &Hub, operator: &Operator, request: ApplyRequest) -> Result<ApplyResponse> {
    let DecodedFiles {
        manifests,
        mut warnings,
    } = decode_files(request.files).await?;
    let reconciler = &hub.reconciler;
    let confirmation = Confirmation {
        is_given: request.confirmed || request.dry_run,
        covers_labels: request.labels_confirmed,
        max_uninstalls: request.max_removals,
    };

    let mut change = reconciler.begin_confirmable(confirmation).await?;
    if !request.confirmed {
        refuse_missing_lists(&mut change.tx, &manifests).await?;
    }
    let dry_run_baseline = if request.dry_run {
        Some(Baseline::record(reconciler, &mut change.tx, None).await?)
    } else {
        None
    };

    let set = request.set.as_ref();
    let saved = save_manifests(&mut change, &manifests, set, &mut warnings).await?;
    match only_affected_clusters(&manifests, &saved) {
        Some(clusters) => change.replan(&clusters).await?,
        None => change.replan_all().await?,
    }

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
        response.changes = baseline.into_changes(reconciler, &mut change.tx).await?;
        return Ok(response);
    }

    response.removals = change.removals();
    change.tx.request_refetch();
    // Each changed object has an entry in the audit log, so an `apply` that changes none has none.
    for object in saved {
        if object.outcome != ApplyOutcome::Unchanged {
            let subject = format!("{} {}", object.id, object.outcome.as_str());
            change.audit(operator, "apply", &subject).await?;
        }
    }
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

/// Returns the clusters to replan if the `apply` has only Cluster manifests and prunes nothing.
/// Each of those concerns its own cluster alone. Returns `None` if any cluster may be affected.
fn only_affected_clusters(
    manifests: &Manifests,
    saved: &[SavedObject],
) -> Option<Vec<ClusterName>> {
    if saved
        .iter()
        .any(|object| object.outcome == ApplyOutcome::Pruned)
    {
        return None;
    }
    let mut clusters = Vec::new();
    for object in &manifests.objects {
        let ManifestObject::Cluster(entry) = object else {
            return None;
        };
        clusters.push(entry.name.clone());
    }
    Some(clusters)
}
