//! Decides whether a removal has anything to uninstall. The agent uninstalls only what is its own.
//!
//! Helm's records are listed with the agent's own rights here, since a tenant that had none has
//! installed nothing, and its removal must still succeed.

use towline_model::{ReleaseKey, Remedy, Removal};

use super::takeover::TakeoverCheck;
use crate::release::error::{Error, Result};
use crate::release::helm::{ReleaseRecords, Revision, decide, has_towline_label};
use crate::release::kubernetes::{ApiServer, ClusterAccess, StateStore};
use crate::release::state::{Ledger, RecordCopy};

/// What a removal finds at the site.
pub enum Removable {
    /// The release is towline's, and this is its ledger.
    Release(Box<Ledger>),
    /// A release of that name runs, and this agent has never had it.
    SomeoneElses,
    /// There is no such release.
    Nothing,
}

/// Finds what `removal` has to uninstall. A lost ledger is replaced by an empty one, if Helm's
/// records show that the release is towline's.
pub async fn find_removable(
    cluster: &ClusterAccess<'_>,
    store: &StateStore,
    takeover: &TakeoverCheck<'_>,
    key: &ReleaseKey,
    removal: &Removal,
    remedy: &Remedy,
) -> Result<Removable> {
    let ledger = Ledger::load(store, key, &removal.profile).await?;
    let history = ReleaseRecords::new(cluster.agent_api, key)
        .history()
        .await?;
    let later_deployment = history
        .latest_revision()
        .filter(|latest| latest.is_by_towline && latest.generation > removal.generation);
    if later_deployment.is_some_and(|latest| ledger.is_older_than(&latest)) && !remedy.discard_state
    {
        let error = Error::new("will not uninstall", ledger.restored_copy_message());
        return Err(error.with_discardable_state());
    }

    if ledger.secret().exists() {
        // A namespace that is deleted takes a tenant's rights along with its release, so only the
        // agent can see that nothing is left.
        let has_tenant = !removal.options.service_account.is_empty();
        if has_tenant && history.records.is_empty() && !has_any_object(cluster, &ledger).await? {
            RecordCopy::new(store, key).delete().await?;
            ledger.delete(store).await?;
            return Ok(Removable::Nothing);
        }
        return Ok(Removable::Release(Box::new(ledger)));
    }

    let current_records = &history.records[decide::current_install_start(&history.revisions())..];
    if current_records.is_empty() {
        return Ok(Removable::Nothing);
    }
    if later_deployment.is_some()
        || !current_records.iter().any(has_towline_label)
        || Box::pin(takeover.other_controller(&ledger, &history))
            .await?
            .is_some()
    {
        return Ok(Removable::SomeoneElses);
    }
    tracing::warn!(
        "the Secret {} is gone, so Helm's records say what to uninstall",
        ledger.secret().name
    );
    Ok(Removable::Release(Box::new(ledger)))
}

/// Whether any object of the inventory exists, as far as the agent can see.
async fn has_any_object(cluster: &ClusterAccess<'_>, ledger: &Ledger) -> Result<bool> {
    for entry in &ledger.inventory {
        if let Some(target) = cluster.resolve_in_any_version(&entry.object).await?
            && cluster.agent_api.get_metadata(&target).await?.is_some()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether someone else installed the release, and the agent took it over. Once an uninstall has
/// begun, the answer is no, so that the uninstall is finished.
pub async fn was_adopted(agent_api: &ApiServer, key: &ReleaseKey, ledger: &Ledger) -> Result<bool> {
    let history = ReleaseRecords::new(agent_api, key).history().await?;
    Ok(!ledger.is_uninstalling()
        && was_installed_by_another(&history.revisions(), ledger.has_inherited_objects))
}

fn was_installed_by_another(history: &[Revision], has_inherited_objects: bool) -> bool {
    let start = decide::current_install_start(history);
    let Some(oldest) = history.get(start) else {
        return false;
    };
    // The history may have been trimmed past the first revision, and then only the ledger can tell.
    let is_trimmed = start == 0 && oldest.number > 1;
    !oldest.is_by_towline || (is_trimmed && has_inherited_objects)
}
