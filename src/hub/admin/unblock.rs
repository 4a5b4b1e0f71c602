//! `towline unblock`, which gives one release another attempt on the clusters where it is stuck,
//! together with whatever the operator has decided about it.

use towline_link::wire::v1::{UnblockReleaseRequest, UnblockReleaseResponse};
use towline_model::{AssignedRemedy, Operator, REMEDY_CAPABILITY, ReleaseState};

use super::common::ClusterArguments;
use crate::error::{CommandError, Result, UnblockError};
use crate::hub::Hub;
use crate::store::ClusterRow;

/// What the hub knows of one release or removal on one cluster.
struct AssignedEntry {
    is_removal: bool,
    /// The state that the site has reported for this very generation, if it has.
    reported_state: Option<ReleaseState>,
}

impl AssignedEntry {
    fn find(row: &ClusterRow, order: &AssignedRemedy) -> Option<Self> {
        let assignment = &row.plan.shared.outline.assignment;
        let index = assignment.keys().position(|key| *key == order.key)?;
        let generation = row.plan.generations.get(index).copied();
        let status = row.statuses.get(&order.key);
        Some(Self {
            is_removal: index >= assignment.releases.len(),
            reported_state: status
                .filter(|status| Some(status.generation) == generation)
                .map(|status| status.state),
        })
    }

    fn is_stuck(&self) -> bool {
        matches!(
            self.reported_state,
            Some(ReleaseState::Failed | ReleaseState::Blocked | ReleaseState::Removing)
        )
    }
}

/// Puts the remedy into the assignments. Of clusters that are named, all get it or none. With
/// `all`, those get it that report the release as stuck, and the response says which could not.
pub async fn unblock(
    hub: &Hub,
    operator: &Operator,
    request: UnblockReleaseRequest,
) -> Result<UnblockReleaseResponse> {
    let order = AssignedRemedy::try_from(request.remedy.unwrap_or_default())?;
    order.remedy.check()?;
    let arguments = ClusterArguments {
        selector: "",
        names: &request.names,
        all: request.all,
    };

    let mut change = hub.reconciler.begin().await?;
    let mut response = UnblockReleaseResponse::default();
    let event = format!("an operator ran `unblock {}{}`", order.key, order.remedy);
    for row in arguments.rows(&change.tx)? {
        let name = row.cluster.name.as_str();
        let entry = AssignedEntry::find(&row, &order);
        if request.all && !entry.as_ref().is_some_and(AssignedEntry::is_stuck) {
            continue;
        }
        match check_cluster(&row, entry, &order, request.all) {
            Ok(()) => {}
            Err(refusal) if request.all => {
                response.refusals.push(refusal.to_string());
                continue;
            }
            Err(refusal) => return Err(CommandError::Unblock(refusal).into()),
        }
        change.give_remedy(&row, &order).await?;
        change.note(name, "Unblocked", &event);
        response.names.push(name.to_owned());
    }

    if !request.dry_run && !response.names.is_empty() {
        let clusters = ClusterArguments {
            selector: "",
            names: &response.names,
            all: request.all,
        };
        let subject = format!(
            "release/{}{} on {}",
            order.key,
            order.remedy,
            clusters.audit_subject()
        );
        change.commit_as(operator, "unblock", &subject).await?;
    }
    Ok(response)
}

fn check_cluster(
    row: &ClusterRow,
    entry: Option<AssignedEntry>,
    order: &AssignedRemedy,
    is_one_of_all: bool,
) -> std::result::Result<(), UnblockError> {
    let cluster = row.cluster.name.clone();
    let key = order.key.clone();
    let Some(entry) = entry else {
        return Err(UnblockError::NotAssigned { cluster, key });
    };
    if row.cluster.held {
        return Err(UnblockError::Held { cluster });
    }
    if is_one_of_all && row.cluster.attributes.paused {
        return Err(UnblockError::Paused { cluster });
    }
    if entry.reported_state == Some(ReleaseState::Applied) {
        return Err(UnblockError::Applied { cluster, key });
    }
    if order.remedy.abandon && !entry.is_removal {
        return Err(UnblockError::NoRemoval { cluster, key });
    }

    // An agent that has never reported is not known to be old. If it is, it refuses the release.
    let agent = &row.cluster.agent;
    let is_too_old = !agent.capabilities.is_empty()
        && !agent
            .capabilities
            .iter()
            .any(|name| name == REMEDY_CAPABILITY);
    if is_too_old && !order.remedy.is_empty() {
        let version = agent.version.clone();
        return Err(UnblockError::AgentTooOld { cluster, version });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use towline_model::{Labels, ReleaseKey, Remedy};

    use super::*;
    use crate::store::Cluster;

    #[test]
    fn an_old_agent_is_refused_by_name_for_anything_but_a_retry() {
        let refusal =
            "the agent 0.1.0 of the cluster edge does not support remedy; upgrade the agent";
        for (case, capabilities, skip_hooks, expected) in [
            ("a new agent", &["helm-release", "remedy"][..], true, None),
            ("an unknown agent", &[], true, None),
            ("an old agent", &["helm-release"], true, Some(refusal)),
            ("only a retry", &["helm-release"], false, None),
        ] {
            let mut cluster = Cluster::new("edge".parse().unwrap(), Labels::default(), 0);
            cluster.agent.version = "0.1.0".to_owned();
            cluster.agent.capabilities = capabilities.iter().map(ToString::to_string).collect();
            let entry = AssignedEntry {
                is_removal: true,
                reported_state: Some(ReleaseState::Failed),
            };
            let order = AssignedRemedy {
                key: ReleaseKey::parse("shop", "till").unwrap(),
                remedy: Remedy {
                    skip_hooks,
                    ..Remedy::default()
                },
            };
            let row = ClusterRow::new(Arc::new(cluster));
            let outcome = check_cluster(&row, Some(entry), &order, false);
            let message = outcome.err().map(|error| error.to_string());
            assert_eq!(message.as_deref(), expected, "{case}");
        }
    }
}
