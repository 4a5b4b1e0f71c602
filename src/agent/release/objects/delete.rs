//! Deletes a release's objects. Data outlives releases: Namespaces, CRDs, volumes the Secrets that open them and
//! whatever is marked `keep` stay.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde_json::Value;
use towline_model::text::counted;
use towline_model::{Propagation, health};
use towline_render::chart::uninstall_rank;

use super::ledger::Entry;
use super::object::{is_being_deleted, is_kept_with_data, is_marked_keep, owner};
use super::record::{Record, Records};
use super::session::{in_parallel, lock};
use super::{Error, Result, Session, Target, Tracked};

#[derive(Default, Clone, Copy)]
pub(super) struct Removing<'a> {
    /// Also for the last objects to go.
    pub waits: bool,
    pub deletes_data: bool,
    pub propagation: Propagation,
    /// Objects that stay, though one of their names is to go.
    pub staying: &'a [Tracked],
    /// The revision that the objects are from. Without it, any Secret may be one that the chart made up.
    pub record: Option<&'a Record>,
}

enum Fate {
    Deleted(Box<Target>, Value),
    Kept(String),
    /// Gone already, or not this release's to delete.
    Untouched,
}

/// Each stage is gone before the next starts to go: webhooks before their backends, and custom resources while the
/// operators that clear their finalizers still run.
fn stage(entry: &Entry) -> (u8, Reverse<i64>) {
    match &entry.object {
        object if object.is_webhook() => (0, Reverse(entry.wave)),
        object if !health::is_built_in(object.group()) => (1, Reverse(entry.wave)),
        object if !object.holds_data() => (2, Reverse(entry.wave)),
        // Whatever their waves, a claim goes before its volume, and a Namespace last.
        _ => (3, Reverse(0)),
    }
}

impl Session<'_> {
    /// Deletes what the inventory has and `current` lacks. Returns what was kept instead.
    pub(super) async fn prune(
        &self,
        inventory: &[Entry],
        current: &[Tracked],
        how: Removing<'_>,
    ) -> Result<Vec<String>> {
        let listed: BTreeSet<_> = current
            .iter()
            .map(|tracked| &tracked.entry.object)
            .collect();
        let dropped = inventory
            .iter()
            .filter(|entry| !listed.contains(&entry.object))
            .collect();
        Box::pin(self.remove(
            dropped,
            Removing {
                staying: current,
                ..how
            },
        ))
        .await
    }

    /// Returns what was kept instead.
    pub(super) async fn remove(
        &self,
        mut entries: Vec<&Entry>,
        how: Removing<'_>,
    ) -> Result<Vec<String>> {
        let data = Box::pin(self.secure_data(&entries, &how)).await?;
        let keeps_secrets = !how.deletes_data || data.has_data_left;
        // If a role that it gathers from went first, Kubernetes' controller could write the aggregate back.
        let rank = |entry: &Entry| (uninstall_rank(&entry.object.kind), !entry.aggregates);
        entries.sort_by_key(|entry| (stage(entry), rank(entry)));
        let last = entries.last().map(|entry| stage(entry));
        let mut kept = Vec::new();
        let mut deleted = Vec::new();
        for group in entries.chunk_by(|left, right| stage(left) == stage(right)) {
            let mut going = Vec::new();
            let mut staying = Vec::new();
            for run in group.chunk_by(|left, right| rank(left) == rank(right)) {
                for fate in in_parallel(
                    run.iter()
                        .map(|entry| self.delete_one(entry, &how, keeps_secrets))
                        .collect(),
                )
                .await?
                {
                    match fate {
                        Fate::Deleted(target, live) => going.push((target, live)),
                        Fate::Kept(object) => staying.push(object),
                        Fate::Untouched => {}
                    }
                }
            }
            // Data comes first in a message that may be cut short.
            kept.splice(..0, staying);
            for (target, live) in going {
                if how.waits || Some(stage(group[0])) != last {
                    self.await_gone(&target, &live).await?;
                }
                deleted.push(target.to_string());
            }
        }
        kept.splice(..0, data.kept);
        let kept = Vec::from_iter(kept.iter().map(|object| self.mask_names(object)));
        for (reason, objects) in [("Deleted", &deleted), ("Kept", &kept)]
            .into_iter()
            .filter(|(_, objects)| !objects.is_empty())
        {
            self.event(
                reason,
                format!(
                    "{} {}: {}",
                    reason.to_lowercase(),
                    counted(objects.len(), "object"),
                    objects.join(", ")
                ),
            );
        }
        Ok(kept)
    }

    /// The object's metadata, if it exists and is this release's to delete.
    pub(super) async fn find_own(
        &self,
        entry: &Entry,
        how: &Removing<'_>,
    ) -> Result<Option<(Target, Value)>> {
        if self.spared.contains(&entry.object.id()) {
            return Ok(None);
        }
        // One object can go by two names, such as an old and a new apiVersion.
        let is_own = |(target, live): &(Target, Value)| {
            owner(live).as_ref() == Some(self.key)
                && !how.staying.iter().any(|tracked| tracked.is(target, live))
        };
        Ok(self.find_live(&entry.object).await?.filter(is_own))
    }

    async fn delete_one(
        &self,
        entry: &Entry,
        how: &Removing<'_>,
        keeps_secrets: bool,
    ) -> Result<Fate> {
        let Some((target, live)) = self.find_own(entry, how).await? else {
            return Ok(Fate::Untouched);
        };
        let is_data =
            entry.object.holds_data() && (!how.deletes_data || self.is_shared(entry, how).await?);
        if entry.keep
            || is_marked_keep(&live)
            || is_data
            || (keeps_secrets && is_kept_with_data(&live))
        {
            lock(&self.kept).push(target.clone());
            return Ok(Fate::Kept(target.to_string()));
        }
        if !is_being_deleted(&live) {
            self.api.delete(&target, &live, how.propagation).await?;
        }
        Ok(Fate::Deleted(Box::new(target), live))
    }

    /// Whether it is a Namespace or CRD that would take with it the agent, any release, or an object that stays.
    async fn is_shared(&self, entry: &Entry, how: &Removing<'_>) -> Result<bool> {
        let Entry { object, .. } = entry;
        let is_within = |Target {
                             resource,
                             namespace,
                             ..
                         }: &Target| match object.is_crd() {
            true => object.name == format!("{}.{}", resource.plural, resource.group),
            false => object.is_namespace() && namespace.as_ref() == Some(&object.name),
        };
        if how
            .staying
            .iter()
            .flat_map(|tracked| &tracked.target)
            .chain(&*lock(&self.kept))
            .any(is_within)
        {
            return Ok(true);
        }
        let (true, Ok(namespace)) = (object.is_namespace(), object.name.parse()) else {
            return Ok(false);
        };
        Ok(namespace == self.site.seat.home
            || Records::new(&self.site.api, &namespace).has_any().await?)
    }

    pub(super) async fn delete_and_wait(
        &self,
        target: &Target,
        live: &Value,
        propagation: Propagation,
    ) -> Result<()> {
        if !is_being_deleted(live) {
            Box::pin(self.secure_data_of(target, live)).await?;
            self.api.delete(target, live, propagation).await?;
        }
        self.await_gone(target, live).await
    }

    pub(super) async fn await_gone(&self, target: &Target, deleted: &Value) -> Result<()> {
        let mut holders = String::new();
        let mut look = |live: Option<&Value>| {
            let Some(live) =
                live.filter(|live| live["metadata"]["uid"] == deleted["metadata"]["uid"])
            else {
                return Some(());
            };
            let finalizers = Vec::from_iter(
                live["metadata"]["finalizers"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(Value::as_str),
            );
            holders = if finalizers.is_empty() {
                String::new()
            } else {
                format!(", held by the finalizer {}", finalizers.join(" and "))
            };
            self.step(format!("waiting for {target} to go{holders}"));
            None
        };
        // Most objects go at once, and a read is cheaper than a watch.
        let api = &self.api;
        if look(api.get_metadata(target).await?.as_ref()).is_some()
            || api.wait(target, self.deadline(), &mut look).await.is_some()
        {
            return Ok(());
        }
        Err(Error::new(
            format!("{target} is deleted and still there{holders}"),
            format!("it did not go {}", self.timed_out()),
        ))
    }
}
