//! Installs and upgrades.

use serde_json::{Map, Value};

use super::decide::{Status, Step, next_step};
use super::ledger::{Applied, Entry, Inputs, Intent};
use super::record::{Draft, Record, revision};
use super::remove::busy;
use super::session::Session;
use super::{ApiServer, Error, Ledger, Redactor, Result, StateStore, Stored, Tracked};
use crate::chart::{self, Chart, Cluster, RenderRequest, Rendered, Renderer};
use crate::model::Release;
use crate::{version, yaml};

pub enum Survey {
    /// The cluster has what is wanted, and the ledger says so.
    Current,
    /// A person's `helm` is at work.
    Busy(String),
    Outdated,
}

/// The chart, and what renders it.
pub struct Source<'a> {
    pub archive: &'a [u8],
    pub renderer: &'a Renderer,
}

pub struct Deployed {
    pub tracked: Vec<Tracked>,
    /// Objects that the chart dropped and that were left in place.
    pub kept: Vec<String>,
}

fn values(release: &Release) -> Result<Map<String, Value>> {
    yaml::parse_mapping(release.values.expose(), &mut yaml::Budget::default())
        .map_err(|error| Error::new("cannot read the values", error))
}

/// Finds out whether `release` needs work. Where only the ledger is behind, it brings that up to date.
pub async fn survey(api: &ApiServer, store: &StateStore, ledger: &mut Ledger, release: &Release) -> Result<Survey> {
    if ledger.intent.is_none() && ledger.applied.as_ref().is_some_and(|applied| applied.inputs == Inputs::of(release)) {
        if ledger.profile != release.profile {
            ledger.profile = release.profile.clone();
            ledger.save(store).await?;
        }
        return Ok(Survey::Current);
    }
    let session = Session::new(api, &release.key, &release.options, &drop);
    let history = session.records.history(&release.key).await?;
    let Some((latest, older)) = history.split_last() else { return Ok(Survey::Outdated) };
    let record = session.records.read(latest).await?;
    let wanted = has_chart(ledger, &record, release) && same_values(&record.values().into(), &values(release)?.into());
    match next_step(&history.iter().map(revision).collect::<Vec<_>>(), wanted) {
        Step::Wait => Ok(Survey::Busy(busy(&revision(latest)))),
        Step::Deploy { .. } => Ok(Survey::Outdated),
        Step::Settle => {
            // Only an operation of ours that was cut short leaves records to tidy.
            if ledger.intent.is_some() {
                session.records.tidy(older, release.options.max_history).await?;
            }
            settle(store, ledger, release, &record, record.inventory(&release.key)?).await?;
            Ok(Survey::Current)
        }
    }
}

/// A record holds no digest, so the ledger vouches for it. Without a ledger, name and version must do.
fn has_chart(ledger: &Ledger, record: &Record, release: &Release) -> bool {
    let installed = record.installed();
    match (ledger.intent, &ledger.applied) {
        (Some(Intent::Deploy { revision, chart }), _) if revision == installed.revision => {
            chart == release.chart.digest
        }
        (_, Some(applied)) => {
            applied.installed.revision == installed.revision && applied.inputs.chart == release.chart.digest
        }
        (None, None) => {
            installed.chart == release.chart.name && version::same(&installed.version, &release.chart.version)
        }
        (Some(_), None) => false,
    }
}

/// Helm holds every number as a float, and rewrites a record that way.
fn same_values(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => left.as_f64() == right.as_f64(),
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| same_values(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left.iter().all(|(key, left)| right.get(key).is_some_and(|right| same_values(left, right)))
        }
        _ => left == right,
    }
}

async fn settle(
    store: &StateStore,
    ledger: &mut Ledger,
    release: &Release,
    record: &Record,
    inventory: Vec<Entry>,
) -> Result<()> {
    ledger.profile = release.profile.clone();
    ledger.applied = Some(Applied { inputs: Inputs::of(release), installed: record.installed() });
    ledger.intent = None;
    ledger.inventory = inventory;
    ledger.save(store).await
}

/// One attempt. A failure leaves what ran before running, and its message holds no values.
pub async fn deploy(
    api: &ApiServer,
    store: &StateStore,
    ledger: &mut Ledger,
    release: &Release,
    source: Source<'_>,
    progress: &(dyn Fn(String) + Sync),
) -> Result<Deployed> {
    let session = Session::new(api, &release.key, &release.options, progress);
    let mut deployment =
        Deployment { session, store, ledger, release, source, redactor: Redactor::for_release(release) };
    let result = deployment.run().await;
    result.map_err(|error| error.redacted(&deployment.redactor))
}

struct Deployment<'a> {
    session: Session<'a>,
    store: &'a StateStore,
    ledger: &'a mut Ledger,
    release: &'a Release,
    source: Source<'a>,
    redactor: Redactor,
}

/// Where the new revision stands in the history.
struct Place {
    revision: u32,
    base: Option<Record>,
    /// The objects of `base`.
    running: Vec<Entry>,
    replaces: Option<Stored>,
    older: Vec<Stored>,
}

/// A revision that has passed every check that can be made without changing anything.
struct Prepared {
    /// What it was rendered for.
    cluster: Cluster,
    rendered: Rendered,
    entries: Vec<Entry>,
    record: Record,
}

impl Deployment<'_> {
    async fn run(&mut self) -> Result<Deployed> {
        let place = self.place().await?;
        let installing = place.base.is_none();
        let mut prepared = self.prepare(&place).await?;

        self.ledger.profile = self.release.profile.clone();
        self.ledger.intent = Some(Intent::Deploy { revision: place.revision, chart: self.release.chart.digest });
        // Templates may ask whether the chart's own CRDs are served, so new ones call for a second render.
        if installing
            && !self.release.options.skip_crds
            && self.session.apply_crd_files(&prepared.rendered.crds, &prepared.cluster).await?
        {
            prepared = self.prepare(&place).await?;
        }
        self.ledger.extend(&place.running);
        self.ledger.extend(&prepared.entries);
        self.ledger.save(self.store).await?;
        if installing && self.release.options.create_namespace {
            self.create_namespace(&prepared).await?;
        }

        let (pending, verb, event) = if installing {
            (Status::PendingInstall, "Install", "install")
        } else {
            (Status::PendingUpgrade, "Upgrade", "upgrade")
        };
        let records = &self.session.records;
        records.write(&mut prepared.record, pending, &format!("{verb} under way")).await?;
        let deployed = match self.change_cluster(&mut prepared, event).await {
            Ok(deployed) => deployed,
            Err(error) => {
                // If this write fails too, the next attempt finds the pending record and takes it up.
                let description = format!("{verb} failed: {}", error.clone().redacted(&self.redactor));
                _ = records.write(&mut prepared.record, Status::Failed, &description).await;
                return Err(error);
            }
        };
        records.write(&mut prepared.record, Status::Deployed, &format!("{verb} complete")).await?;
        records.tidy(&place.older, self.release.options.max_history).await?;
        settle(self.store, self.ledger, self.release, &prepared.record, prepared.entries).await?;
        Ok(deployed)
    }

    async fn place(&mut self) -> Result<Place> {
        let (records, key) = (&self.session.records, &self.release.key);
        let mut older = records.history(key).await?;
        let Step::Deploy { revision, base, overwrite } =
            next_step(&older.iter().map(revision).collect::<Vec<_>>(), false)
        else {
            return Err(Error::new("cannot start", "a Helm command has just begun to work on this release"));
        };
        let base = match base {
            Some(index) => Some(records.read(&older[index]).await?),
            None => None,
        };
        let running = base.as_ref().map_or(Ok(Vec::new()), |base| base.inventory(key))?;
        // An error about an immutable field quotes the old value too.
        self.redactor.add_values(&base.as_ref().map(Record::values).into());
        Ok(Place { revision, base, running, replaces: older.pop_if(|_| overwrite), older })
    }

    async fn prepare(&mut self, place: &Place) -> Result<Prepared> {
        let (release, key) = (self.release, &self.release.key);
        (self.session.progress)("rendering the chart".to_owned());
        let inputs = chart::Inputs {
            name: key.name.to_string(),
            namespace: key.namespace.to_string(),
            revision: place.revision,
            is_upgrade: place.base.is_some(),
            checks_schema: !release.options.skip_schema_validation,
            cluster: self.session.api.capabilities().await?,
        };
        let rendered = self.render(&inputs).await?;
        let hook_objects: Vec<_> = rendered.hooks.iter().flat_map(|hook| hook.objects().unwrap_or_default()).collect();
        rendered.objects.iter().chain(&hook_objects).for_each(|object| self.redactor.add_secret(object));

        let entries = Entry::all(&rendered.objects, &key.namespace)?;
        let (base, replaces, values) = (place.base.as_ref(), place.replaces.clone(), &values(release)?);
        let record = tokio::task::block_in_place(|| {
            let chart =
                &Chart::load(self.source.archive).map_err(|error| Error::new("cannot load the chart", error))?;
            Record::draft(Draft { key, revision: place.revision, chart, values, rendered: &rendered, base, replaces })
        })?;
        self.session.check_ownership(&entries, &place.running).await?;
        Ok(Prepared { cluster: inputs.cluster, rendered, entries, record })
    }

    async fn render(&mut self, inputs: &chart::Inputs) -> Result<Rendered> {
        let (session, redactor) = (&self.session, &tokio::sync::Mutex::new(&mut self.redactor));
        let lookup = |query| async move {
            let found = session.lookup(query).await.map_err(|error| error.to_string())?;
            // The chart may quote what it found, in a `fail` or in an object that is refused.
            let mut redactor = redactor.lock().await;
            found["items"]
                .as_array()
                .into_iter()
                .flatten()
                .chain([&found])
                .for_each(|object| redactor.add_secret(object));
            Ok(found)
        };
        let request = RenderRequest { inputs, archive: self.source.archive, values: self.release.values.expose() };
        self.source.renderer.render(request, lookup).await.map_err(|error| Error::new("cannot render the chart", error))
    }

    /// If the chart has the namespace among its objects, it is made with the release's marks, or a retry would find it unowned.
    async fn create_namespace(&self, prepared: &Prepared) -> Result<()> {
        let name = self.release.key.namespace.as_str();
        let mut objects = prepared.rendered.objects.iter().zip(&prepared.entries);
        match objects.find(|(_, entry)| entry.object.is("", "Namespace") && entry.object.name == name) {
            Some((object, entry)) => self.session.apply_owned(object, entry).await.map(drop),
            None => self.session.api.ensure_namespace(name).await,
        }
    }

    async fn change_cluster(&self, prepared: &mut Prepared, event: &str) -> Result<Deployed> {
        let session = &self.session;
        session.run_hooks(&mut prepared.record, &format!("pre-{event}")).await?;
        (session.progress)("applying the chart's objects".to_owned());
        let tracked = session.apply_all(&prepared.rendered.objects, &prepared.entries).await?;
        let kept = session.prune(&self.ledger.inventory, &tracked).await?;
        session.run_hooks(&mut prepared.record, &format!("post-{event}")).await?;
        Ok(Deployed { tracked, kept })
    }
}
