//! Applies all objects of a revision: wave by wave, and kind by kind within a wave.

use std::collections::BTreeMap;

use tokio::time::{Instant, timeout_at};
use towline_model::Health;
use towline_model::text::counted;

use super::apply::{Applier, ApplyOptions};
use super::conflicts::{UniqueValue, unique_values};
use super::crds::wait_for_any_kind;
use crate::release::concurrency::in_parallel;
use crate::release::error::{Error, Result};
use crate::release::helm::{ChartObject, InventoryEntry};
use crate::release::kubernetes::{ApiTarget, metadata};
use crate::release::monitor::{HelmReadiness, Monitor, TrackedObject, WriteResult};

/// Applies objects in order, and waits for them to become healthy.
pub struct WaveApplier<'a> {
    pub applier: &'a Applier<'a>,
    pub monitor: &'a Monitor,
}

/// An object that has been written, and is not tracked yet.
pub(super) struct AppliedObject<'a> {
    object: &'a ChartObject,
    target: ApiTarget,
    write: WriteResult,
    /// An expiring Job is watched from before its write, so that its end is not missed.
    _early_watch: Option<TrackedObject>,
}

/// An object that could not be written.
pub(super) struct RefusedObject<'a> {
    pub object: &'a ChartObject,
    pub target: ApiTarget,
    pub refusal: Error,
}

/// What became of one object of a wave.
enum ApplyOutcome<'a> {
    Applied(Box<AppliedObject<'a>>),
    NotServed(&'a ChartObject),
    /// It was refused in a way that another object may have caused.
    Contested(Box<RefusedObject<'a>>),
}

/// The revision that a wave is part of.
pub(super) struct WaveContext<'a> {
    /// All objects of the revision.
    pub objects: &'a [ChartObject],
    /// The objects of the waves after this one.
    pub later: Vec<&'a ChartObject>,
    /// Every object that the release may have. Those that the revision lacks are to be pruned.
    pub inventory: &'a [InventoryEntry],
    pub how: &'a ApplyOptions<'a>,
}

impl WaveApplier<'_> {
    /// Applies `objects`, and returns them as tracked. Each wave but the last must become healthy
    /// before the next begins. Whatever else `inventory` has is deleted if it is in the way.
    pub async fn apply_all(
        &self,
        objects: &[ChartObject],
        inventory: &[InventoryEntry],
        how: &ApplyOptions<'_>,
    ) -> Result<Vec<TrackedObject>> {
        let reporter = self.applier.reporter;
        let mut waves = group_into_waves(objects);
        let has_several_waves = waves.len() > 1;

        let mut all_tracked = Vec::new();
        while let Some((wave, wave_objects)) = waves.pop_first() {
            let context = WaveContext {
                objects,
                later: waves.values().flatten().copied().collect(),
                inventory,
                how,
            };
            if has_several_waves {
                reporter.step(&format!("applying wave {wave}"));
            } else {
                reporter.step("applying the chart's objects");
            }
            let tracked = self.apply_wave(wave_objects, &context).await?;
            if has_several_waves {
                let count = counted(tracked.len(), "object");
                reporter.event("Applied", &format!("applied wave {wave}: {count}"));
            }
            if !waves.is_empty() {
                let awaited: Vec<_> = tracked.iter().collect();
                tokio::select! {
                    outcome = self.wait_until_healthy(&awaited, Some(wave)) => outcome?,
                    error = Box::pin(self.make_room_for_pods(&context, &tracked)) => {
                        return Err(error);
                    }
                }
            }
            all_tracked.extend(tracked);
        }
        Ok(all_tracked)
    }

    /// Applies one wave. An object of a kind that is not served waits until the others are applied,
    /// since one of them may bring that kind. So does one that an outgoing object obstructs.
    async fn apply_wave<'o>(
        &self,
        mut pending: Vec<&'o ChartObject>,
        context: &WaveContext<'o>,
    ) -> Result<Vec<TrackedObject>> {
        let mut applied = Vec::new();
        while !pending.is_empty() {
            let mut not_served = Vec::new();
            let mut obstructed = Vec::new();
            let batches: Vec<_> = pending
                .chunk_by(|left, right| left.reference().kind == right.reference().kind)
                .collect();
            for batch in batches {
                let applies = batch
                    .iter()
                    .map(|object| self.apply_if_served(object, context.how))
                    .collect();
                let mut contested = Vec::new();
                for outcome in in_parallel(applies).await? {
                    match outcome {
                        ApplyOutcome::Applied(done) => applied.push(*done),
                        ApplyOutcome::NotServed(object) => not_served.push(object),
                        ApplyOutcome::Contested(refused) => contested.push(*refused),
                    }
                }
                if !contested.is_empty() {
                    let sorting = self.keep_obstructed(context, contested, &mut applied);
                    obstructed.extend(Box::pin(sorting).await?);
                }
            }
            if !obstructed.is_empty() {
                applied.extend(Box::pin(self.make_room(context, obstructed)).await?);
            }
            let references: Vec<_> = not_served.iter().map(|object| object.reference()).collect();
            wait_for_any_kind(self.applier, &references).await?;
            pending = not_served;
        }

        let mut tracked = Vec::new();
        for done in applied {
            tracked.push(self.monitor.track(
                &done.object.entry,
                Some(done.target),
                Some(done.write),
            ));
        }
        Ok(tracked)
    }

    /// Returns those of `contested` that an outgoing object is in the way of. For any other, the
    /// refusal stands unless its cause has gone meanwhile.
    async fn keep_obstructed<'o>(
        &self,
        context: &WaveContext<'o>,
        contested: Vec<RefusedObject<'o>>,
        applied: &mut Vec<AppliedObject<'o>>,
    ) -> Result<Vec<RefusedObject<'o>>> {
        let search = self.holder_search(context, &contested);
        let mut obstructed = Vec::new();
        for one in contested {
            let holders = search.find(one.object, &one.target, &one.refusal).await?;
            if !holders.is_empty() {
                obstructed.push(one);
                continue;
            }
            let again = self.apply_at(one.object, one.target, context.how).await;
            applied.push(again.map_err(|refused| refused.refusal)?);
        }
        Ok(obstructed)
    }

    async fn apply_if_served<'o>(
        &self,
        object: &'o ChartObject,
        how: &ApplyOptions<'_>,
    ) -> Result<ApplyOutcome<'o>> {
        let cluster = &self.applier.cluster;
        let Some(target) = cluster.resolve_if_available(object.reference()).await? else {
            return Ok(ApplyOutcome::NotServed(object));
        };
        match self.apply_at(object, target, how).await {
            Ok(done) => Ok(ApplyOutcome::Applied(Box::new(done))),
            Err(refused) if refused.may_be_in_conflict() => Ok(ApplyOutcome::Contested(refused)),
            Err(refused) => Err(refused.refusal),
        }
    }

    pub(super) async fn apply_at<'o>(
        &self,
        object: &'o ChartObject,
        target: ApiTarget,
        how: &ApplyOptions<'_>,
    ) -> std::result::Result<AppliedObject<'o>, Box<RefusedObject<'o>>> {
        let early_watch = if object.entry.is_expiring_job {
            Some(
                self.monitor
                    .track_job_in_advance(&object.entry, &target)
                    .await,
            )
        } else {
            None
        };
        match self.applier.apply(object, &target, how).await {
            Ok(write) => Ok(AppliedObject {
                object,
                target,
                write,
                _early_watch: early_watch,
            }),
            Err(refusal) => Err(Box::new(RefusedObject {
                object,
                target,
                refusal,
            })),
        }
    }

    /// Waits until all `objects` are healthy. A suspended one passes, since only a person would end
    /// that. So does a claim that waits for its consumer, which a later step may bring or mend.
    /// Messages name the `wave`, if one is given.
    ///
    /// Without a wave, this is the option `wait`, which also passes what Helm 3 would.
    pub async fn wait_until_healthy(
        &self,
        objects: &[&TrackedObject],
        wave: Option<i64>,
    ) -> Result<()> {
        let Applier {
            reporter, deadline, ..
        } = self.applier;
        let of_wave = wave
            .map(|wave| format!(" of wave {wave}"))
            .unwrap_or_default();
        let mut changes = self.monitor.subscribe();
        let give_up_at = deadline.for_wait_from(Instant::now());
        loop {
            if let Some(failed) = objects.iter().find(|object| object.has_failed_for_good()) {
                let action = format!("{failed}{of_wave} has failed");
                return Err(Error::new(action, failed.verdict().message));
            }

            // What is ready only in name gets all of its time first. It does not pass at all if the
            // release is atomic, which would then keep an upgrade of which no pod works.
            let is_late = Instant::now() >= give_up_at;
            let enough = if is_late && !self.applier.options.atomic {
                HelmReadiness::ReadyInName
            } else {
                HelmReadiness::Ready
            };
            // Of several that are equally bad, `max_by_key` takes the last, and we want the first.
            let worst = objects
                .iter()
                .rev()
                .filter(|object| wave.is_some() || object.helm_readiness() < enough)
                .filter(|object| !object.awaits_consumer())
                .map(|object| (object, object.verdict()))
                .filter(|(_, verdict)| verdict.health > Health::Suspended)
                .max_by_key(|(_, verdict)| verdict.health);
            let Some((object, verdict)) = worst else {
                return Ok(());
            };
            reporter.step_with_cause(&format!("waiting for {object}{of_wave}"), &verdict.message);

            if is_late {
                let within_timeout = deadline.within_timeout();
                let action = format!("{object}{of_wave} did not become healthy {within_timeout}");
                return Err(Error::new(action, verdict.message));
            }
            _ = timeout_at(give_up_at, changes.changed()).await;
        }
    }
}

/// Groups objects by their wave. Within a wave, they keep their order.
fn group_into_waves(objects: &[ChartObject]) -> BTreeMap<i64, Vec<&ChartObject>> {
    let mut waves = BTreeMap::<_, Vec<_>>::new();
    for object in objects {
        waves
            .entry(wave_of(object, objects))
            .or_default()
            .push(object);
    }
    waves
}

/// Returns the object's own wave, except that a Namespace goes no later than the first object in
/// it, and a StorageClass no later than the first claim that needs it.
fn wave_of(object: &ChartObject, all: &[ChartObject]) -> i64 {
    let own = object.reference();
    let is_class = own.kind == "StorageClass";
    if !own.is_namespace() && !is_class {
        return object.entry.wave;
    }
    let is_default = is_class && unique_values(&object.to_json()).contains(&UniqueValue::Default);
    let needs_it = |other: &&ChartObject| {
        if !is_class {
            return other.reference().namespace == own.name;
        }
        other.reference().kind == "PersistentVolumeClaim"
            && metadata::storage_class(&other.to_json()).map_or(is_default, |name| name == own.name)
    };
    all.iter()
        .filter(needs_it)
        .map(|other| other.entry.wave)
        .fold(object.entry.wave, i64::min)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SYNC_WAVE: &str = "argocd.argoproj.io/sync-wave";

    fn object(kind: &str, name: &str, annotation: &str, value: &str) -> ChartObject {
        let json = json!({
            "apiVersion": "v1",
            "kind": kind,
            "metadata": {"name": name, "annotations": {annotation: value}},
        });
        ChartObject::new(&json, &"shop".parse().unwrap()).unwrap()
    }

    #[test]
    fn waves_go_by_annotation_and_a_namespace_precedes_its_objects() {
        let objects = [
            object("Namespace", "shop", SYNC_WAVE, "0"),
            object("Namespace", "later", SYNC_WAVE, "3"),
            object("Secret", "early", SYNC_WAVE, "-2"),
            object("Secret", "unreadable", SYNC_WAVE, "first"),
            object("Secret", "weighted", "helm.sh/hook-weight", "3"),
        ];
        let mut order = Vec::new();
        for (wave, objects) in group_into_waves(&objects) {
            let names: Vec<_> = objects
                .iter()
                .map(|object| &*object.reference().name)
                .collect();
            order.push(format!("{wave}: {}", names.join(" ")));
        }
        assert_eq!(
            order,
            ["-2: shop early", "0: unreadable weighted", "3: later"]
        );
    }
}
