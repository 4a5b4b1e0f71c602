//! Prunes and uninstalls. Data outlives releases: Namespaces, CRDs, volume claims and whatever is marked `keep` stay.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::decide::{self, Revision, Status};
use super::ledger::{Entry, Intent};
use super::object::is_marked_keep;
use super::record::{Record, revision};
use super::session::{PARALLEL_CALLS, Session, owner};
use super::{ApiServer, Error, Ledger, Redactor, Result, StateStore, Target, Tracked};
use crate::chart::{is_custom_kind, uninstall_rank};
use crate::model::Removal;

pub(super) fn busy(latest: &Revision) -> String {
    format!(
        "a Helm command is at work on revision {} ({}); waiting for it to end",
        latest.number,
        latest.status.as_str()
    )
}

enum Fate {
    Deleted(Box<Target>, Value),
    Kept(String),
    /// Gone already, or not this release's to delete.
    Untouched,
}

impl Session<'_> {
    /// Deletes what the inventory has and `current` lacks. Returns what was kept instead.
    pub async fn prune(&self, inventory: &[Entry], current: &[Tracked]) -> Result<Vec<String>> {
        let listed: BTreeSet<_> = current.iter().map(|tracked| &tracked.object).collect();
        // One object can go by two names, such as an old and a new apiVersion.
        let in_use: BTreeSet<_> =
            current.iter().filter_map(|tracked| Some(tracked.sighting.as_ref()?.uid.as_str())).collect();
        let dropped = inventory.iter().filter(|entry| !listed.contains(&entry.object)).collect();
        Ok(kept(self.delete_all(dropped, &in_use).await?))
    }

    async fn delete_all(&self, mut entries: Vec<&Entry>, in_use: &BTreeSet<&str>) -> Result<Vec<Fate>> {
        entries.sort_by_key(|entry| uninstall_rank(&entry.object.kind));
        let mut fates = Vec::new();
        for run in entries.chunk_by(|left, right| left.object.kind == right.object.kind) {
            let deletes: Vec<_> = run.iter().map(|entry| self.delete_one(entry, in_use)).collect();
            fates.extend(stream::iter(deletes).buffered(PARALLEL_CALLS).try_collect::<Vec<_>>().await?);
        }
        Ok(fates)
    }

    async fn delete_one(&self, entry: &Entry, in_use: &BTreeSet<&str>) -> Result<Fate> {
        let Some((target, live)) = self.find_live(&entry.object).await? else { return Ok(Fate::Untouched) };
        if owner(&live).as_ref() != Some(self.key)
            || live["metadata"]["uid"].as_str().is_some_and(|uid| in_use.contains(uid))
        {
            return Ok(Fate::Untouched);
        }
        if entry.keep || entry.object.holds_data() || is_marked_keep(&live) {
            return Ok(Fate::Kept(target.to_string()));
        }
        self.api.delete(&target, &live).await?;
        Ok(Fate::Deleted(Box::new(target), live))
    }

    /// Webhooks and custom resources are gone before the workloads that serve them start to go.
    async fn delete_inventory(&self, inventory: &[Entry]) -> Result<Vec<String>> {
        let goes_first =
            |entry: &&Entry| is_custom_kind(&entry.object.kind) || entry.object.kind.ends_with("WebhookConfiguration");
        let (first, rest) = inventory.iter().partition(goes_first);
        let mut all = Vec::new();
        for stage in [first, rest] {
            let fates = self.delete_all(stage, &BTreeSet::new()).await?;
            for fate in &fates {
                if let Fate::Deleted(target, live) = fate {
                    (self.progress)(format!("waiting for {target} to go"));
                    self.api.wait_until_gone(target, live, self.options.timeout()).await?;
                }
            }
            all.extend(fates);
        }
        Ok(kept(all))
    }
}

fn kept(fates: Vec<Fate>) -> Vec<String> {
    fates.into_iter().filter_map(|fate| if let Fate::Kept(object) = fate { Some(object) } else { None }).collect()
}

/// One attempt. Returns what was kept. The ledger goes last, so a release that has one is not yet removed.
pub async fn uninstall(
    api: &ApiServer,
    store: &StateStore,
    mut ledger: Ledger,
    removal: &Removal,
    progress: &(dyn Fn(String) + Sync),
) -> Result<Vec<String>> {
    let session = Session::new(api, &removal.key, &removal.options, progress);
    let history = session.records.history(&removal.key).await?;
    let revisions: Vec<_> = history.iter().map(revision).collect();
    if let Some(latest) = revisions.last().filter(|latest| latest.is_someone_elses_operation()) {
        return Err(Error::new("cannot uninstall yet", busy(latest)));
    }
    let mut record = match history.last() {
        Some(latest) => Some(session.records.read(latest).await?),
        None => None,
    };
    let mut redactor = Redactor::default();
    redactor.add_values(&record.as_ref().map(Record::values).into());

    if !matches!(ledger.intent, Some(Intent::Uninstall { .. })) {
        // A release that never ran has nothing for its delete hooks to clean up, and may lack what they need.
        let hooks_apply = decide::base(&revisions).is_some();
        ledger.intent = Some(Intent::Uninstall { pre_delete_done: false, hooks_apply });
        if let Some(record) = &record {
            ledger.extend(&record.inventory(&removal.key)?);
        }
        ledger.save(store).await?;
    }
    let kept = remove_objects(&session, store, &mut ledger, record.as_mut())
        .await
        .map_err(|error| error.redacted(&redactor))?;
    for stored in &history {
        session.records.delete(stored).await?;
    }
    ledger.delete(store).await?;
    Ok(kept)
}

async fn remove_objects(
    session: &Session<'_>,
    store: &StateStore,
    ledger: &mut Ledger,
    mut record: Option<&mut Record>,
) -> Result<Vec<String>> {
    if let Some(record) = &mut record {
        session.records.write(record, Status::Uninstalling, "Deletion in progress").await?;
    }
    let mut hooked = record.filter(|_| matches!(ledger.intent, Some(Intent::Uninstall { hooks_apply: true, .. })));
    if let (Some(record), Some(Intent::Uninstall { pre_delete_done: done @ false, .. })) =
        (&mut hooked, &mut ledger.intent)
    {
        session.run_hooks(record, "pre-delete").await?;
        *done = true;
        ledger.save(store).await?;
    }
    let kept = session.delete_inventory(&ledger.inventory).await?;
    if let Some(record) = hooked {
        session.run_hooks(record, "post-delete").await?;
    }
    Ok(kept)
}
