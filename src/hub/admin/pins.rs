//! `pin` and `unpin`, which keep one profile's releases as they are on some clusters.

use towline_link::wire::v1::{PinProfileRequest, PinProfileResponse, PinnedCluster};
use towline_model::{Operator, ProfileName};

use super::common::{ClusterArguments, replan_and_reread};
use super::forecast::{PlanComparer, release_change};
use super::rollouts::find_profile;
use crate::error::Result;
use crate::hub::Hub;
use crate::reconciler::{Confirmation, PlanRef, Planning};
use crate::store::Cluster;

/// Sets or takes away the pins. The response names the clusters for which that is a change.
pub async fn pin(
    hub: &Hub,
    operator: &Operator,
    request: PinProfileRequest,
) -> Result<PinProfileResponse> {
    let attempt = |planning| try_pin(planning, operator, &request);
    hub.reconciler.plan(attempt).await
}

async fn try_pin(
    planning: Planning,
    operator: &Operator,
    request: &PinProfileRequest,
) -> Result<PinProfileResponse> {
    let arguments = ClusterArguments {
        names: &request.names,
        all: request.all,
        selector: &request.selector,
    };
    let profile: ProfileName = request.profile.parse()?;
    let confirmation = Confirmation::from_yes_flag(request.confirmed || request.dry_run);
    let mut change = planning.begin_confirmable(confirmation).await?;

    let mut rows = arguments.rows(&change.tx)?;
    rows.retain(|row| row.cluster.attributes.pinned_profiles.contains(&profile) == request.unpin);
    // A pin outlasts its profile, and can be taken away then too.
    if !request.unpin || rows.is_empty() {
        find_profile(&mut change.tx, profile.as_str()).await?;
    }

    for row in &rows {
        let mut cluster = Cluster::clone(&row.cluster);
        let pinned = &mut cluster.attributes.pinned_profiles;
        let (reason, message) = if request.unpin {
            pinned.remove(&profile);
            ("ProfileUnpinned", "an operator lets it catch up")
        } else {
            pinned.insert(profile.clone());
            ("ProfilePinned", "an operator keeps it as it is")
        };
        let message = format!("profile {profile}: {message}");
        change.note(cluster.name.as_str(), reason, &message);
        change.tx.save_cluster(cluster);
    }
    let new_rows = replan_and_reread(&mut change, &rows).await?;

    let removals;
    if request.dry_run || rows.is_empty() {
        removals = change.dry_run_removals();
        drop(change);
    } else {
        removals = change.removals();
        let command = if request.unpin { "unpin" } else { "pin" };
        let subject = format!("{}, profile/{profile}", arguments.audit_subject());
        change.commit_as(operator, command, &subject).await?;
    }

    let mut comparer = PlanComparer::new(planning);
    let mut clusters = Vec::new();
    for (old, new) in rows.iter().zip(&new_rows) {
        let mut changes = Vec::new();
        if request.unpin {
            let [before, after] = [old, new].map(|row| PlanRef::from(&*row.plan));
            let differences = comparer.compare(&before, &after).await?;
            changes.extend(differences.into_iter().map(release_change));
        }
        let name = old.cluster.name.to_string();
        clusters.push(PinnedCluster { name, changes });
    }
    Ok(PinProfileResponse { clusters, removals })
}
