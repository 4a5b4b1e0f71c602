//! Applies all objects of a revision: wave by wave, and kind by kind within a wave.

use std::collections::BTreeMap;

use tokio::time::{Instant, timeout_at};
use towline_model::Health;
use towline_model::text::counted;

use super::apply::{Applier, ApplyOptions};
use super::crds::wait_for_any_kind;
use crate::release::concurrency::in_parallel;
use crate::release::error::{Error, Result};
use crate::release::helm::ChartObject;
use crate::release::kubernetes::ApiTarget;
use crate::release::monitor::{HelmReadiness, Monitor, TrackedObject, WriteResult};

/// Applies objects in order, and waits for them to become healthy.
pub struct WaveApplier<'a> {
    pub applier: &'a Applier<'a>,
    pub monitor: &'a Monitor,
}

/// An object that has been written, and is not tracked yet.
struct AppliedObject<'a> {
    object: &'a ChartObject,
    target: ApiTarget,
    write: WriteResult,
    /// An expiring Job is watched from before its write, so that its end is not missed.
    _early_watch: Option<TrackedObject>,
}

impl WaveApplier<'_> {
    /// Applies `objects`, and returns them as tracked. Each wave but the last must become healthy
    /// before the next begins.
    pub async fn apply_all(
        &self,
        objects: &[ChartObject],
        how: &ApplyOptions<'_>,
    ) -> Result<Vec<TrackedObject>> {
        let reporter = self.applier.reporter;
        let waves = group_into_waves(objects);
        let has_several_waves = waves.len() > 1;
        let last_wave = waves.keys().next_back().copied();

        let mut all_tracked = Vec::new();
        for (wave, objects) in waves {
            if has_several_waves {
                reporter.step(&format!("applying wave {wave}"));
            } else {
                reporter.step("applying the chart's objects");
            }
            let tracked = self.apply_wave(objects, how).await?;
            if has_several_waves {
                let count = counted(tracked.len(), "object");
                reporter.event("Applied", &format!("applied wave {wave}: {count}"));
            }
            if Some(wave) != last_wave {
                let awaited: Vec<_> = tracked.iter().collect();
                self.wait_until_healthy(&awaited, Some(wave)).await?;
            }
            all_tracked.extend(tracked);
        }
        Ok(all_tracked)
    }

    /// Applies one wave. An object of a kind that is not served waits until the others are applied,
    /// since one of them may bring that kind.
    async fn apply_wave(
        &self,
        mut pending: Vec<&ChartObject>,
        how: &ApplyOptions<'_>,
    ) -> Result<Vec<TrackedObject>> {
        let mut applied = Vec::new();
        while !pending.is_empty() {
            let mut not_served = Vec::new();
            let batches: Vec<_> = pending
                .chunk_by(|left, right| left.reference().kind == right.reference().kind)
                .collect();
            for batch in batches {
                let applies = batch
                    .iter()
                    .map(|object| self.apply_if_served(object, how))
                    .collect();
                let outcomes = in_parallel(applies).await?;
                for (&object, outcome) in batch.iter().zip(outcomes) {
                    match outcome {
                        Some(done) => applied.push(done),
                        None => not_served.push(object),
                    }
                }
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

    async fn apply_if_served<'o>(
        &self,
        object: &'o ChartObject,
        how: &ApplyOptions<'_>,
    ) -> Result<Option<AppliedObject<'o>>> {
        let cluster = &self.applier.cluster;
        let Some(target) = cluster.resolve_if_available(object.reference()).await? else {
            return Ok(None);
        };
        let early_watch = if object.entry.is_expiring_job {
            Some(
                self.monitor
                    .track_job_in_advance(&object.entry, &target)
                    .await,
            )
        } else {
            None
        };
        let write = self.applier.apply(object, &target, how).await?;
        Ok(Some(AppliedObject {
            object,
            target,
            write,
            _early_watch: early_watch,
        }))
    }

    /// Waits until all `objects` are healthy. A suspended one passes, since only a person would end
    /// that. Messages name the `wave`, if one is given.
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
/// it.
fn wave_of(object: &ChartObject, all: &[ChartObject]) -> i64 {
    if !object.reference().is_namespace() {
        return object.entry.wave;
    }
    all.iter()
        .filter(|other| other.reference().namespace == object.reference().name)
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
