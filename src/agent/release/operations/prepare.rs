//! Makes the next revision, with every check that can be made before anything changes.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;
use towline_model::patch::apply_patches;
use towline_model::{Release, ValuesReuse};
use towline_render::chart::{self, Chart, RenderRequest, Rendered, Renderer};

use super::decide::{self, Status, Step, next_step};
use super::ledger::{Entry, Inputs, Intent};
use super::object::{Object, is_being_deleted, is_hook, is_kept_with_data, is_marked_keep, owner};
use super::operation::{Candidate, Operation};
use super::record::{Record, Records, Slot, compute, revision};
use super::session::in_parallel;
use super::survey::History;
use super::{Error, Ledger, ObjectRef, Result, Session, Stored, fields, values};

/// A history that is older is listed again.
const HISTORY_LIFETIME: Duration = Duration::from_secs(5);

/// The chart, and what renders it.
pub struct Source<'a> {
    pub archive: &'a [u8],
    pub renderer: &'a Renderer,
}

/// Where the new revision stands in the history.
pub(super) struct Place {
    pub revision: u32,
    pub base: Option<Record>,
    /// The objects of `base`.
    pub running: Vec<Object>,
    /// Those of a later revision that a person's `helm` did not finish.
    pub strays: Vec<Object>,
    /// `base` is marked superseded, by a rollback to itself that is among the abandoned.
    pub is_rewound: bool,
    /// Our own unfinished attempts.
    pub abandoned: Vec<Stored>,
    pub older: Vec<Stored>,
    /// There is no `base`, and yet it runs: something has deleted its records.
    pub lost_records: bool,
}

impl Place {
    /// For a render that is only looked at.
    pub fn after(last_revision: u32, base: Option<Record>, running: Vec<Object>) -> Self {
        Self {
            revision: last_revision.saturating_add(1),
            base,
            running,
            strays: Vec::new(),
            is_rewound: false,
            abandoned: Vec::new(),
            older: Vec::new(),
            lost_records: false,
        }
    }
}

/// What a render gives besides the revision.
pub(super) struct Definitions {
    /// From `crds/`.
    pub objects: Vec<Object>,
    /// What the cluster served at the time.
    pub cluster: Arc<chart::Cluster>,
}

impl Session<'_> {
    pub(super) async fn place(
        &self,
        ledger: &Ledger,
        release: &Release,
        history: History,
    ) -> Result<Place> {
        let mut older = if history.listed.elapsed() < HISTORY_LIFETIME {
            history
        } else {
            self.history().await?
        }
        .records;
        if let Some(latest) = older.last_mut() {
            self.call_off_uninstall(ledger, latest).await?;
        }
        let mut revisions: Vec<_> = older.iter().map(revision).collect();
        let undone = ledger
            .undone
            .filter(|undone| undone.inputs == Inputs::of(release));
        let is_rewound = undone
            .is_some_and(|undone| decide::rewind(&mut revisions, undone.target, undone.rollback));
        let Step::Deploy {
            revision,
            base,
            abandoned,
        } = next_step(&revisions, false)
        else {
            return Err(Error::new(
                "cannot start",
                "a Helm command has just begun to work on this release",
            ));
        };
        let abandoned = older.split_off(older.len() - abandoned);
        let last = revisions[..older.len()].last();
        if self.options.refuse_used_name
            && ledger.applied.is_none()
            && ledger.intent.is_none()
            && last.is_some_and(|last| last.status == Status::Uninstalled)
        {
            let remedy = "set installOptions.replace, or remove the history with `helm uninstall`";
            return Err(Error::new(
                "cannot install, since an uninstalled release of this name has kept its history",
                remedy,
            ));
        }
        let unfinished = last.is_some_and(|last| {
            !last.ours && (last.status == Status::Failed || last.status.is_under_way())
        });
        let strays = match older.last().filter(|_| unfinished) {
            Some(stored) => self
                .records
                .read(stored)
                .await?
                .objects(self.key)
                .unwrap_or_default(),
            None => Vec::new(),
        };
        let base = match base {
            Some(index) => Some(self.records.read(&older[index]).await?),
            None => None,
        };
        let running = base
            .as_ref()
            .map_or(Ok(Vec::new()), |base| base.objects(self.key))?;
        if let Some(base) = &base {
            self.learn_secrets(base, &running);
        }
        let lost_records = base.is_none() && ledger.was_running && ledger.intent.is_some();
        Ok(Place {
            revision,
            base,
            running,
            strays,
            is_rewound,
            abandoned,
            older,
            lost_records,
        })
    }

    /// If its delete hooks have not cleaned up yet, the release is upgraded, and otherwise installed anew.
    async fn call_off_uninstall(&self, ledger: &Ledger, stored: &mut Stored) -> Result<()> {
        let latest = revision(stored);
        if latest.status != Status::Uninstalling || latest.is_someone_elses_operation() {
            return Ok(());
        }
        let ran = ledger
            .installed()
            .is_some_and(|installed| installed.revision == latest.number);
        let status = match ledger.intent {
            Some(Intent::Uninstall {
                pre_delete_done: false,
                ..
            }) if ran => Status::Deployed,
            _ => Status::Uninstalled,
        };
        let mut record = self.records.read(stored).await?;
        self.records
            .write(&mut record, status, "Deletion was called off")
            .await?;
        *stored = record.stored().clone();
        Ok(())
    }

    /// Errors quote old values as well as new ones, and what the chart made up.
    pub(super) fn learn_secrets(&self, record: &Record, objects: &[Object]) {
        let mut redactor = self.redactor();
        redactor.add_values(record.values());
        objects
            .iter()
            .filter(|object| object.name().is_secret())
            .for_each(|object| redactor.add_secret(&object.value()));
    }

    pub(super) fn slot<'a>(&'a self, place: &'a Place) -> Slot<'a> {
        let replaces = place.abandoned.first().cloned();
        Slot {
            key: self.key,
            revision: place.revision,
            base: place.base.as_ref(),
            replaces,
            labels: &self.options.labels,
        }
    }

    /// `since` is how recent its view of the cluster's APIs must be.
    pub(super) async fn render(
        &self,
        release: &Release,
        source: &Source<'_>,
        place: &Place,
        since: Instant,
    ) -> Result<(Candidate, Definitions)> {
        self.step("rendering the chart");
        let base = place.base.as_ref();
        let wanted = values::of(release)?;
        let inputs = self.render_inputs(place, since).await?;
        let values = self.values_to_render(release, place)?;
        let request = RenderRequest {
            inputs: &inputs,
            archive: source.archive,
            values: &values,
        };
        let mut outcome = self.run_renderer(source.renderer, request).await;
        if let Ok(rendered) = &mut outcome {
            Box::pin(self.reuse_generated_secrets(rendered, place, source.renderer, request))
                .await?;
        }
        if self.has_read_secrets(release) {
            Box::pin(self.learn_derived_secrets(release, source, place, outcome.as_ref())).await?;
        }
        let mut rendered = outcome?;
        let patch = || {
            apply_patches(
                &mut rendered,
                release.patches.expose(),
                self.key.namespace.as_str(),
                self.options.skip_hook_patches,
            )
        };
        compute(8 * source.archive.len(), patch)
            .map_err(|error| Error::new("cannot apply the patches", error))?;

        let operation = match base {
            Some(_) => Operation::Upgrade,
            None if place.lost_records => Operation::TakeOver,
            None => Operation::Install,
        };
        let wants_crds = !self.options.skip_crds && (base.is_none() || self.options.upgrade_crds);
        let objects = Object::all(&rendered.crds, &self.key.namespace, |_| wants_crds)?
            .into_iter()
            .map(Object::unowned)
            .collect();
        let record = compute(8 * source.archive.len(), || {
            let chart = Chart::load(source.archive)
                .map_err(|error| Error::new("cannot load the chart", error))?;
            Record::draft(
                &chart,
                values::to_record(&wanted, base, self.options.reuse),
                rendered,
                self.slot(place),
            )
        })?;
        let mut candidate = self.candidate(record, operation)?;
        candidate.is_rendered = true;
        Ok((
            candidate,
            Definitions {
                objects,
                cluster: inputs.cluster,
            },
        ))
    }

    pub(super) async fn render_inputs(
        &self,
        place: &Place,
        since: Instant,
    ) -> Result<chart::Inputs> {
        Ok(chart::Inputs {
            name: self.key.name.to_string(),
            namespace: self.key.namespace.to_string(),
            revision: place.revision,
            is_upgrade: place.base.is_some() || place.lost_records,
            checks_schema: !self.options.skip_schema_validation,
            sub_notes: self.options.sub_notes,
            cluster: self.site.discovery.capabilities(since).await?,
        })
    }

    pub(super) fn values_to_render<'r>(
        &self,
        release: &'r Release,
        place: &Place,
    ) -> Result<Cow<'r, str>> {
        if self.options.reuse == ValuesReuse::Nothing {
            return Ok(release.values.expose().into());
        }
        let reused = values::to_render(
            &values::of(release)?,
            place.base.as_ref(),
            self.options.reuse,
        );
        Ok(reused.map_or(release.values.expose().into(), Cow::Owned))
    }

    pub(super) async fn run_renderer(
        &self,
        renderer: &Renderer,
        request: RenderRequest<'_>,
    ) -> Result<Rendered> {
        let lookup = |query| async move {
            let found = self
                .lookup(query)
                .await
                .map_err(|error| error.to_string())?;
            // The chart may quote what it found, in a `fail` or in an object that is refused.
            let objects = found["items"]
                .as_array()
                .into_iter()
                .flatten()
                .chain([&found]);
            for secret in objects.filter(|object| object["kind"] == "Secret") {
                self.redactor().add_secret(secret);
                self.has_looked_up_secret.store(true, Relaxed);
            }
            Ok(found)
        };
        Box::pin(renderer.render_as(&self.options.service_account, request, lookup))
            .await
            .map_err(|error| Error::new("cannot render the chart", error))
    }

    /// Refuses what the cluster will never serve, and objects that are not this release's. Gives those that may exist.
    pub(super) async fn check(
        &self,
        ledger: &Ledger,
        candidate: &Candidate,
        place: &Place,
    ) -> Result<BTreeSet<ObjectRef>> {
        if self.site.seat.is_own(self.key) {
            Box::pin(self.check_own(&place.running, &candidate.objects)).await?;
        }
        let running: BTreeSet<_> = place.running.iter().map(Object::name).collect();
        let takes = if place.base.is_some() {
            self.options.take_on_upgrade
        } else {
            self.options.take_on_install
        };
        let hooks = candidate
            .hooks
            .iter()
            .flat_map(|hook| &hook.objects)
            .map(Object::name);
        let hooks: BTreeSet<_> = hooks
            .chain(ledger.hook_objects.iter().map(|hook| &hook.object))
            .collect();
        let exists = async |entry: &Entry| {
            let object = &entry.object;
            self.check_served(object).await?;
            Ok((running.contains(object)
                || self
                    .check_owner(entry, takes, hooks.contains(object))
                    .await?)
                .then(|| object.clone()))
        };
        let checks = candidate
            .objects
            .iter()
            .map(|object| exists(&object.entry))
            .collect();
        Ok(in_parallel(checks).await?.into_iter().flatten().collect())
    }

    /// Whether one of the objects that exist is this release's, and would have gone with an uninstall.
    pub(super) async fn is_running(
        &self,
        candidate: &Candidate,
        existing: &BTreeSet<ObjectRef>,
    ) -> Result<bool> {
        let telling = |object: &&Object| {
            existing.contains(object.name()) && !object.entry.keep && !object.name().holds_data()
        };
        for object in candidate.objects.iter().filter(telling) {
            let live = self.find_live(object.name()).await?.filter(|(_, live)| {
                !is_being_deleted(live) && !is_marked_keep(live) && !is_kept_with_data(live)
            });
            if live.and_then(|(_, live)| owner(&live)).as_ref() == Some(self.key) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether it exists.
    async fn check_owner(&self, entry: &Entry, takes: bool, is_also_hook: bool) -> Result<bool> {
        let object = &entry.object;
        let seat = &self.site.seat;
        let Some((target, live)) = self.find_live(object).await? else {
            return Ok(false);
        };
        let why = match owner(&live) {
            _ if takes => return Ok(true),
            // Between profiles, the hub has decided.
            owner
                if seat.holds_resources(self.key)
                    && owner
                        .as_ref()
                        .is_none_or(|owner| seat.holds_resources(owner)) =>
            {
                return Ok(true);
            }
            Some(owner) if owner == *self.key => return Ok(true),
            Some(owner) => {
                let history = Records::new(&self.site.api, &owner.namespace)
                    .history(&owner)
                    .await?;
                // Uninstalling kept it, where Helm would have deleted it.
                if (object.holds_data()
                    || is_kept_with_data(&live)
                    || seat.holds_resources(self.key))
                    && history
                        .last()
                        .is_none_or(|last| revision(last).status == Status::Uninstalled)
                {
                    return Ok(true);
                }
                format!("the release {owner} owns it")
            }
            None if is_also_hook && is_hook(&live) => return Ok(true),
            None if entry.aggregates && is_written_back(&live) => return Ok(true),
            None => "it exists and no Helm release owns it".to_owned(),
        };
        Err(Error::new(
            format!("cannot take over {target}, since {why}"),
            if seat.holds_resources(self.key) {
                "rename it, or change it through that release's patches"
            } else {
                "rename it in the chart, delete it, or set takeOwnership"
            },
        ))
    }
}

/// Kubernetes' controller can write to an aggregated ClusterRole just after it was deleted, and so leave a bare one.
fn is_written_back(live: &Value) -> bool {
    ["labels", "annotations"]
        .iter()
        .all(|map| live["metadata"][map].is_null())
        && fields::managers(live)
            .all(|entry| entry["manager"] == "clusterrole-aggregation-controller")
}
