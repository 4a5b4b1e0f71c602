//! Guards a release that is applied. Watches say which objects have changed, and only those are compared with the stored
//! manifest, so at rest it makes no call at all.

mod check;
mod compare;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;
use towline_model::InstalledRevision;

use self::check::Drift;
use super::decide::{Revision, Status};
use super::ledger::Applied;
use super::monitor::Kind;
use super::object::Object;
use super::record::{Record, revision};
use super::waves::Ground;
use super::{Error, Ledger, Result, Session, Tracked};

/// Changes that come together are checked together.
const GATHERING_TIME: Duration = Duration::from_millis(200);
/// Past this many repairs in a minute it is a fight with some controller, and they slow down.
const MAX_QUICK_REPAIRS: usize = 10;
const FIGHT_PAUSE: Duration = Duration::from_secs(6);
/// How often to look for a kind that is not served, which no watch can announce.
const KIND_INTERVAL: Duration = Duration::from_secs(10);

/// Bounds how many records are decoded at once, as they all are after a start.
pub(super) static READERS: Semaphore = Semaphore::const_new(2);

pub struct Guard<'a> {
    session: Session<'a>,
    applied: Option<Applied>,
    tracked: Vec<Tracked>,
    /// For each object, the fingerprint at which it was last compared.
    compared: Vec<Option<u64>>,
    /// By the same index.
    drifted: BTreeMap<usize, String>,
    records: Arc<Kind>,
    /// The latest revision as the watch last showed it, and if that is not ours, what to say.
    latest: Option<Option<Revision>>,
    replaced: Option<String>,
    /// The revision that is deployed in the place of ours, with whether towline wrote it.
    replacement: Option<(InstalledRevision, bool)>,
    repairs: VecDeque<Instant>,
    changes: watch::Receiver<()>,
}

impl<'a> Guard<'a> {
    pub fn new(session: Session<'a>, ledger: &Ledger, tracked: Vec<Tracked>) -> Self {
        session.recall_masks(ledger);
        Self {
            applied: ledger.applied.clone(),
            compared: tracked
                .iter()
                .map(|tracked| tracked.written.as_ref().map(|written| written.fingerprint))
                .collect(),
            tracked,
            drifted: BTreeMap::new(),
            records: session.site.monitor.records(session.key),
            latest: None,
            replaced: None,
            replacement: None,
            repairs: VecDeque::new(),
            changes: session.site.monitor.subscribe(),
            session,
        }
    }

    pub fn tracked(&self) -> &[Tracked] {
        &self.tracked
    }

    /// How the cluster differs from what was applied.
    pub fn drift(&self) -> Vec<String> {
        self.replaced.clone().map_or_else(
            || self.drifted.values().cloned().collect(),
            |replaced| vec![replaced],
        )
    }

    /// Whether a person's `helm` has changed or removed the release, so that no repair of objects will do.
    pub fn is_replaced(&self) -> bool {
        self.replaced.is_some()
    }

    /// Whether Helm's records were put back to another revision of ours, as by a restore. Nobody at the site chose that.
    pub fn is_rewound(&self) -> bool {
        self.replacement
            .as_ref()
            .is_some_and(|(_, is_ours)| *is_ours)
    }

    /// The revision that runs, whoever deployed it.
    pub fn installed(&self) -> Option<InstalledRevision> {
        let replacement = self.replacement.as_ref().map(|(installed, _)| installed);
        replacement
            .or(self.applied.as_ref().map(|applied| &applied.installed))
            .cloned()
    }

    fn is_applied(&self, latest: Option<Revision>) -> bool {
        self.applied
            .as_ref()
            .is_some_and(|applied| applied.is(latest))
    }

    /// Each with its fingerprint.
    fn suspects(&self) -> Vec<(usize, u64)> {
        let fingerprints = self
            .tracked
            .iter()
            .enumerate()
            .filter_map(|(at, tracked)| Some((at, tracked.fingerprint()?)));
        fingerprints
            .filter(|(at, fingerprint)| self.compared[*at] != Some(*fingerprint))
            .collect()
    }

    /// Returns when there is something to check.
    pub async fn await_change(&mut self) {
        let started = Instant::now();
        loop {
            self.changes.mark_unchanged();
            let latest = self.records.latest_revision(self.session.key);
            if latest.is_some_and(|latest| self.is_applied(latest)) && !self.is_replaced() {
                self.latest = latest;
            }
            if (latest.is_some() && latest != self.latest)
                || (!self.is_replaced() && !self.suspects().is_empty())
            {
                break;
            }
            if self.tracked.iter().all(|tracked| tracked.target.is_some()) {
                _ = self.changes.changed().await;
            } else if tokio::time::timeout_at(started + KIND_INTERVAL, self.changes.changed())
                .await
                .is_err()
            {
                break;
            }
        }
        self.repairs
            .retain(|time| time.elapsed() < Duration::from_secs(60));
        tokio::time::sleep(if self.repairs.len() < MAX_QUICK_REPAIRS {
            GATHERING_TIME
        } else {
            FIGHT_PAUSE
        })
        .await;
    }

    /// Compares what has changed, and repairs it if the profile says so. What fails stays to be checked again.
    pub async fn check(&mut self) -> Result<()> {
        self.session.since = Instant::now();
        self.session.restart_clock();
        Box::pin(self.compare())
            .await
            .map_err(|error| self.session.conclude(error))
    }

    async fn compare(&mut self) -> Result<()> {
        let site = self.session.site;
        let key = self.session.key;
        for at in 0..self.tracked.len() {
            let entry = &self.tracked[at].entry;
            if self.tracked[at].target.is_none()
                && let Some(target) = self.session.find(&entry.object).await?
            {
                self.tracked[at] = site.monitor.track(entry, Some(target), None);
                self.compared[at] = None;
            }
        }
        let seen = self.records.latest_revision(key);
        let suspects = self.suspects();
        if suspects.is_empty()
            && !self.is_replaced()
            && seen.is_some_and(|latest| self.is_applied(latest))
        {
            return Ok(());
        }
        // The watch may trail, and a repair must never cross a person's `helm`.
        let history = self.session.records.history(key).await?;
        let latest = history.last().map(revision);
        let replaced = (!self.is_applied(latest)).then(|| match latest {
            Some(latest) => {
                format!(
                    "Helm was used on it, and revision {} is {}",
                    latest.number,
                    latest.status.as_str()
                )
            }
            None => "its Helm records are gone, as after `helm uninstall`".to_owned(),
        });
        if replaced != self.replaced {
            self.replacement = match history.last().zip(latest) {
                Some((stored, latest))
                    if replaced.is_some() && latest.status == Status::Deployed =>
                {
                    Some((
                        self.session.records.read(stored).await?.installed(),
                        latest.ours,
                    ))
                }
                _ => None,
            };
        }
        if let Some(news) = replaced
            .as_ref()
            .filter(|_| replaced != self.replaced && !self.is_rewound())
        {
            site.warn(key, "Drifted", news.clone());
        }
        self.latest = seen;
        self.replaced = replaced;
        let Some(stored) = history
            .last()
            .filter(|_| !self.is_replaced() && !suspects.is_empty())
        else {
            return Ok(());
        };
        let objects = {
            let _turn = READERS.acquire().await;
            self.objects_of(&self.session.records.read(stored).await?, &suspects)?
        };
        let mut result = Ok(());
        for (at, fingerprint) in suspects {
            let outcome = match objects
                .iter()
                .find(|object| *object.name() == self.tracked[at].entry.object)
            {
                Some(object) => self.compare_one(at, fingerprint, object).await,
                None => {
                    self.compared[at] = Some(fingerprint);
                    Ok(())
                }
            };
            result = result.and(outcome);
        }
        result
    }

    /// Reads only the documents that name them, where it can.
    fn objects_of(&self, record: &Record, suspects: &[(usize, u64)]) -> Result<Vec<Object>> {
        let names = Vec::from_iter(
            suspects
                .iter()
                .map(|(at, _)| &self.tracked[*at].entry.object),
        );
        let names_one = |text: &str| {
            names
                .iter()
                .any(|object| text.contains(&object.name) && text.contains(&object.kind))
        };
        let mut objects = Object::all(record.manifest(), &self.session.key.namespace, names_one)?;
        if !names
            .iter()
            .all(|name| objects.iter().any(|object| object.name() == *name))
        {
            objects = record.objects(self.session.key)?;
        }
        objects.retain(|object| names.contains(&object.name()));
        objects
            .iter_mut()
            .for_each(|object| object.is_lenient = true);
        self.session.learn_secrets(record, &objects);
        Ok(objects)
    }

    async fn compare_one(&mut self, at: usize, fingerprint: u64, object: &Object) -> Result<()> {
        let session = &self.session;
        let target = session.find(object.name()).await?;
        // The manifest's version has been retired, and the object lives on in another.
        let is_retired = target.is_none() && fingerprint != 0;
        let drift = if is_retired {
            let description = format!(
                "could not be checked, since the cluster no longer serves {}",
                object.name().api_version
            );
            Some(Drift {
                description,
                is_repairable: false,
                failure: None,
            })
        } else {
            session.find_drift(object, target.as_ref()).await?
        };
        let Some(drift) = drift else {
            self.drifted.remove(&at);
            self.compared[at] = Some(fingerprint);
            return Ok(());
        };
        let note = session.mask_names(&format!("{} {}", self.tracked[at], drift.description));
        let repairs = session.options.repair_drift && drift.is_repairable;
        if self.drifted.insert(at, note.clone()).as_ref() != Some(&note) && !repairs {
            session.site.warn(session.key, "Drifted", note.clone());
        }
        if !repairs {
            if let Some(error) = drift.failure {
                return Err(error);
            }
            self.compared[at] = Some(fingerprint);
            return Ok(());
        }
        let target = target.ok_or_else(|| {
            Error::new(
                format!("cannot restore {}", self.tracked[at]),
                "install its CRD",
            )
        })?;
        let ground = Ground {
            previous: std::slice::from_ref(object),
            may_recreate: session.options.recreate,
            ..Ground::default()
        };
        let written = session.apply(object, &target, &ground).await?;
        if drift.failure.is_none() || written.fingerprint != fingerprint {
            tracing::info!("repaired drift: {note}");
            session.event("DriftRepaired", note);
        }
        self.drifted.remove(&at);
        self.compared[at] = Some(written.fingerprint);
        self.tracked[at] = session
            .site
            .monitor
            .track(&object.entry, Some(target), Some(written));
        self.repairs.extend(
            self.repairs
                .back()
                .is_none_or(|last| *last < session.since)
                .then(Instant::now),
        );
        Ok(())
    }
}
