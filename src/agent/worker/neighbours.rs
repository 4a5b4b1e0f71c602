//! Tells one release what the others of its assignment are about to do, so that objects can pass
//! between them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use futures::future::BoxFuture;
use tokio::sync::OnceCell;
use towline_model::{AGENT_CAPABILITIES, Assignment, Release, ReleaseKey, ReleaseState};

use super::context::Reconciler;
use super::inputs::with_site_values;
use crate::release::{
    Ledger, Neighbour, NeighbourChange, Neighbours, ObjectRef, Redactor, ReleaseClient, Result,
};

type WantedCell = Arc<OnceCell<Arc<[ObjectRef]>>>;

/// The objects that releases are going to have, by the hub's key and the generation. However many
/// others ask, a release is rendered for them only once.
#[derive(Default)]
pub struct WantedObjectsCache(Mutex<BTreeMap<(ReleaseKey, u64), WantedCell>>);

impl WantedObjectsCache {
    fn cell_for(&self, release: &Release) -> WantedCell {
        let mut cells = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let id = (release.key.clone(), release.generation);
        cells.entry(id).or_default().clone()
    }

    /// Forgets all answers. Each new assignment calls for this, so that none outlives its release.
    pub(super) fn clear(&self) {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clear();
    }
}

impl Neighbours for Reconciler<'_> {
    fn changing(&self) -> Vec<Neighbour> {
        let stored = self.context.stored_assignment();
        let assignment = &stored.assignment;
        let statuses = self.context.statuses.subscribe();
        let table = statuses.borrow();

        let own = assignment.release(self.key);
        let mut changes = Vec::new();
        for release in &assignment.releases {
            if !table.has_reached(&release.key, release.generation, ReleaseState::Applied) {
                let change = if own.is_some_and(|own| may_wait_for(assignment, release, own)) {
                    NeighbourChange::DeployLater
                } else {
                    NeighbourChange::Deploy
                };
                changes.push((&release.key, &release.requires, &release.options, change));
            }
        }
        for removal in &assignment.removals {
            // These removals may end with the release left running.
            let may_stay = assignment.undone_items.contains(&removal.key.to_string())
                || self.site.scope.is_own_release(&removal.key);
            if !may_stay
                && !table.has_reached(&removal.key, removal.generation, ReleaseState::Removed)
            {
                changes.push((
                    &removal.key,
                    &removal.requires,
                    &removal.options,
                    NeighbourChange::Removal,
                ));
            }
        }

        let own_account = service_account_of(assignment, self.key);
        let mut neighbours = Vec::new();
        for (key, requires, options, change) in changes {
            let mut required = requires.iter();
            let is_supported = required.all(|name| AGENT_CAPABILITIES.contains(&name.as_str()));
            if key != self.key && is_supported && stored.hold(key).is_none() {
                let account = &options.service_account;
                neighbours.push(Neighbour {
                    key: self.site.scope.to_cluster_key(key),
                    change,
                    has_our_rights: account.is_empty() || account == own_account,
                });
            }
        }
        neighbours
    }

    fn wanted_objects<'a>(
        &'a self,
        key: &'a ReleaseKey,
    ) -> BoxFuture<'a, Option<Arc<[ObjectRef]>>> {
        Box::pin(async move {
            let stored = self.context.stored_assignment();
            let hub_key = self.site.scope.to_hub_key(key.clone());
            let release = stored.assignment.release(&hub_key)?;
            let cell = self.context.wanted_objects.cell_for(release);
            // The release's own worker meets the same error, and reports it.
            let wanted = cell.get_or_try_init(|| self.find_wanted_objects(key, release));
            wanted.await.ok().cloned()
        })
    }
}

impl Reconciler<'_> {
    async fn find_wanted_objects(
        &self,
        key: &ReleaseKey,
        assigned: &Release,
    ) -> Result<Arc<[ObjectRef]>> {
        let release = with_site_values(self.site, assigned).await?;
        if let Some(ledger) = Ledger::find(&self.site.store, key).await?
            && ledger.intent.is_none()
            && ledger.is_last_applied(&release)
        {
            let entries = ledger.inventory.into_iter();
            return Ok(entries.map(|entry| entry.object).collect());
        }
        let redactor = Redactor::for_release(&release);
        let client = ReleaseClient::new(self.site, key, &release.options, redactor, &drop);
        let source = self.context.render_source(&release).await?;
        Ok(client.wanted_objects(&release, source).await?.into())
    }
}

/// Returns the account with whose rights a release is deployed or removed, or `""` for the agent's.
fn service_account_of<'a>(assignment: &'a Assignment, key: &ReleaseKey) -> &'a str {
    let mut removals = assignment.removals.iter();
    let options = match assignment.release(key) {
        Some(release) => Some(&release.options),
        None => removals
            .find(|removal| removal.key == *key)
            .map(|removal| &removal.options),
    };
    options.map_or("", |options| &options.service_account)
}

/// Whether `release` may be unable to start before the release `first` is applied.
fn may_wait_for(assignment: &Assignment, release: &Release, first: &Release) -> bool {
    let position_of = |key: &ReleaseKey| assignment.keys().position(|listed| listed == key);
    let follows_in_profile = !release.independent
        && release.profile == first.profile
        && position_of(&first.key) < position_of(&release.key);
    let mut prerequisites = release.options.after.iter();
    follows_in_profile
        || prerequisites.any(|name| name == first.profile.as_str())
        || !release.options.checks_before.is_empty()
}
