//! The order in which a revision's objects are applied: wave by wave, and kind by kind within a wave.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::Health;
use towline_model::text::counted;

use super::object::Object;
use super::session::in_parallel;
use super::{Error, ObjectRef, Result, Session, Tracked};

/// What the objects are applied onto, and what may be done to it.
#[derive(Default)]
pub(super) struct Ground<'a> {
    /// The revision that is running.
    pub previous: &'a [Object],
    /// The objects that may exist. `None` if any may.
    pub existing: Option<&'a BTreeSet<ObjectRef>>,
    /// An earlier attempt at this revision did not succeed.
    pub is_retry: bool,
    /// Objects are replaced whole.
    pub replaces: bool,
    pub may_recreate: bool,
}

/// A Namespace goes no later than the first object in it. Within a wave, the order stays.
fn waves(objects: &[Object]) -> BTreeMap<i64, Vec<&Object>> {
    let mut waves = BTreeMap::<_, Vec<_>>::new();
    for object in objects {
        let tenants = objects
            .iter()
            .take_while(|_| object.name().is_namespace())
            .filter(|other| other.name().namespace == object.name().name);
        waves
            .entry(
                tenants
                    .map(|other| other.entry.wave)
                    .fold(object.entry.wave, i64::min),
            )
            .or_default()
            .push(object);
    }
    waves
}

impl Session<'_> {
    pub(super) async fn apply_waves(
        &self,
        objects: &[Object],
        ground: &Ground<'_>,
    ) -> Result<Vec<Tracked>> {
        let waves = waves(objects);
        let mut all = Vec::new();
        let count = waves.len();
        let last = waves.keys().next_back().copied();
        for (number, wave) in waves {
            self.step(if count > 1 {
                format!("applying wave {number}")
            } else {
                "applying the chart's objects".to_owned()
            });
            let tracked = self.apply_wave(wave, ground).await?;
            if count > 1 {
                self.event(
                    "Applied",
                    format!(
                        "applied wave {number}: {}",
                        counted(tracked.len(), "object")
                    ),
                );
            }
            if Some(number) != last {
                self.await_health(&Vec::from_iter(&tracked), &format!(" of wave {number}"))
                    .await?;
            }
            all.extend(tracked);
        }
        Ok(all)
    }

    /// An object of a kind that is not served waits until the others are applied, since one of them may bring it.
    async fn apply_wave(
        &self,
        mut left: Vec<&Object>,
        ground: &Ground<'_>,
    ) -> Result<Vec<Tracked>> {
        let apply = async |object: &Object| match self.find(object.name()).await? {
            Some(target) => {
                let monitor = &self.site.monitor;
                let expected = if object.entry.expires {
                    Some(monitor.expect_job(&object.entry, &target).await)
                } else {
                    None
                };
                Ok(Some((
                    self.apply(object, &target, ground).await?,
                    target,
                    expected,
                )))
            }
            None => Ok(None),
        };
        let mut applied = Vec::new();
        while !left.is_empty() {
            for run in std::mem::take(&mut left)
                .chunk_by(|one, other| one.name().kind == other.name().kind)
            {
                let outcomes =
                    in_parallel(run.iter().map(|object| apply(object)).collect()).await?;
                for (object, outcome) in run.iter().zip(outcomes) {
                    match outcome {
                        Some((written, target, expected)) => {
                            applied.push((&object.entry, target, written, expected))
                        }
                        None => left.push(object),
                    }
                }
            }
            self.await_any_kind(&Vec::from_iter(left.iter().map(|object| object.name())))
                .await?;
        }
        Ok(applied
            .into_iter()
            .map(|(entry, target, written, _expected)| {
                self.site.monitor.track(entry, Some(target), Some(written))
            })
            .collect())
    }

    /// What is suspended passes, since only a person would end that. `whose` follows an object's name in messages.
    pub(super) async fn await_health(&self, objects: &[&Tracked], whose: &str) -> Result<()> {
        let mut changes = self.site.monitor.subscribe();
        let deadline = self.deadline();
        loop {
            if let Some(lost) = objects.iter().find(|tracked| tracked.is_lost()) {
                return Err(Error::new(
                    format!("{lost}{whose} has failed"),
                    lost.verdict().message,
                ));
            }
            let verdicts = objects
                .iter()
                .rev()
                .map(|tracked| (tracked, tracked.verdict()));
            let worst = verdicts
                .filter(|(_, verdict)| verdict.health > Health::Suspended)
                .max_by_key(|(_, verdict)| verdict.health);
            let Some((tracked, verdict)) = worst else {
                return Ok(());
            };
            self.waiting(&format!("waiting for {tracked}{whose}"), &verdict.message);
            if tokio::time::timeout_at(deadline, changes.changed())
                .await
                .is_err()
            {
                return Err(Error::new(
                    format!(
                        "{tracked}{whose} did not become healthy {}",
                        self.timed_out()
                    ),
                    verdict.message,
                ));
            }
        }
    }
}

#[test]
fn waves_go_by_annotation_and_a_namespace_precedes_its_tenants() {
    let object = |(kind, name, annotations): (&str, &str, serde_json::Value)| {
        let value = serde_json::json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "annotations": annotations}});
        Object::new(&value, &"shop".parse().unwrap()).unwrap()
    };
    let wave = |text: &str| serde_json::json!({"argocd.argoproj.io/sync-wave": text});
    let objects = [
        ("Namespace", "shop", wave("0")),
        ("Namespace", "later", wave("3")),
        ("Secret", "early", wave("-2")),
        ("Secret", "unreadable", wave("first")),
        (
            "Secret",
            "weighted",
            serde_json::json!({"helm.sh/hook-weight": "3"}),
        ),
    ]
    .map(object);
    let names = |(number, wave): (i64, Vec<&Object>)| {
        format!(
            "{number}: {}",
            Vec::from_iter(wave.iter().map(|object| &*object.name().name)).join(" ")
        )
    };
    assert_eq!(
        Vec::from_iter(waves(&objects).into_iter().map(names)),
        ["-2: shop early", "0: unreadable", "3: later weighted"]
    );
}
