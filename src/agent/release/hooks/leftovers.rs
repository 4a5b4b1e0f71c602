//! Cleans up after hooks whose attempt was cut short before their delete policies were followed.

use towline_model::DeletionPropagation;

use super::schedule::{DeletePolicy, ScheduledHook};
use super::storage::{deletion_rank, prepare_deletion};
use crate::release::error::Result;
use crate::release::helm::marks::is_hook;
use crate::release::kubernetes::ClusterAccess;
use crate::release::state::{HookLeftover, Ledger};

/// Which of a ledger's hook leftovers to delete.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LeftoverSelection {
    /// Only those that their policy would have deleted after they succeeded.
    Transient,
    /// The webhook configurations too. This is for a release that never ran.
    All,
}

/// Notes in the ledger what `hooks` may leave behind if the attempt goes no further.
pub fn expect_hook_leftovers(ledger: &mut Ledger, hooks: &[ScheduledHook]) {
    for hook in hooks {
        for object in &hook.objects {
            let object = object.reference();
            ledger
                .hook_leftovers
                .retain(|leftover| leftover.object != *object);
            let is_transient = hook.has_delete_policy(DeletePolicy::OnSuccess)
                && !object.is_crd()
                && !object.is_namespace();
            if is_transient || object.is_webhook_configuration() {
                ledger.hook_leftovers.push(HookLeftover {
                    object: object.clone(),
                    is_transient,
                });
            }
        }
    }
}

/// Deletes the selected leftovers that still exist as hooks. The ledger stays as it is.
pub async fn delete_hook_leftovers(
    cluster: &ClusterAccess<'_>,
    ledger: &Ledger,
    selection: LeftoverSelection,
) -> Result<()> {
    let mut leftovers: Vec<_> = ledger.hook_leftovers.iter().collect();
    leftovers.sort_by_key(|leftover| deletion_rank(&leftover.object));
    for leftover in leftovers {
        if selection == LeftoverSelection::Transient && !leftover.is_transient {
            continue;
        }
        let live = match cluster.find_live(&leftover.object).await {
            // What a hook has left is not worth holding up an uninstall for.
            Err(error) if error.is_api_service_down() => {
                tracing::warn!("a hook's object may be left behind: {error}");
                continue;
            }
            live => live?,
        };
        if let Some(live) = live
            && is_hook(&live.json)
            && Box::pin(prepare_deletion(cluster, &live, &[]))
                .await?
                .is_none()
        {
            let api = cluster.profile_api;
            api.delete(&live.target, &live.json, DeletionPropagation::Background)
                .await?;
        }
    }
    Ok(())
}
