//! Where each release stands and how its objects fare. Workers and watches write here, and reports are read from here.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use kube::api::ApiResource;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::watches::{self, Table};
use crate::health::Verdict;
use crate::model::text::one_line;
use crate::model::{
    Finding, Health, Installed, MAX_FINDING_BYTES, MAX_FINDINGS, MAX_MESSAGE_BYTES, ProfileName, ReleaseKey,
    ReleaseStatus, Report, Stamp, State,
};
use crate::release::{ApiServer, Redactor, Tracked};

pub type Changes = watch::Receiver<Standing>;

#[derive(Default)]
pub struct Standing {
    stamp: Stamp,
    rows: BTreeMap<ReleaseKey, Row>,
    kinds: HashMap<ApiResource, Kind>,
}

struct Kind {
    table: Table,
    _watch: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Row {
    /// Unknown for an orphan until its ledger is read.
    profile: Option<ProfileName>,
    generation: u64,
    progress: Option<(State, String)>,
    installed: Option<Installed>,
    /// `None` until the ledger is read.
    tracked: Option<Vec<Tracked>>,
    /// `None` if this run of the agent has not seen the release's values.
    redactor: Option<Redactor>,
}

impl Row {
    fn state(&self) -> State {
        self.progress.as_ref().map_or(State::Pending, |(state, _)| *state)
    }
}

/// A release whose order is new.
pub struct Opening {
    pub key: ReleaseKey,
    pub profile: Option<ProfileName>,
    pub generation: u64,
    /// `None` keeps the one that the release had.
    pub redactor: Option<Redactor>,
}

pub struct Board {
    api: ApiServer,
    standing: watch::Sender<Standing>,
}

impl Board {
    pub fn new(api: ApiServer) -> Self {
        Self { api, standing: watch::Sender::default() }
    }

    pub fn subscribe(&self) -> Changes {
        self.standing.subscribe()
    }

    pub fn is_empty(&self) -> bool {
        self.standing.borrow().rows.is_empty()
    }

    /// Moves to a new assignment in one step, so that no report mixes it with the old one.
    pub fn open(&self, stamp: &Stamp, openings: Vec<Opening>) {
        self.standing.send_modify(|standing| {
            standing.stamp = stamp.clone();
            for Opening { key, profile, generation, redactor } in openings {
                let row = standing.rows.entry(key).or_default();
                let was_removed = row.state() == State::Removed;
                row.profile = profile.or(row.profile.take().filter(|_| !was_removed));
                (row.generation, row.progress) = (generation, None);
                row.redactor = redactor.or(row.redactor.take());
            }
        });
    }

    /// A handle for the worker on one generation of one release. It has no effect once that has passed.
    pub fn line<'a>(&'a self, key: &'a ReleaseKey, generation: u64) -> Line<'a> {
        Line { board: self, key, generation }
    }

    pub fn report(&self) -> Report {
        let standing = self.standing.borrow();
        let releases =
            standing.rows.iter().filter_map(|(key, row)| Some((key.clone(), standing.status(row)?))).collect();
        Report { stamp: standing.stamp.clone(), complete: true, releases, gone: Vec::new() }
    }

    /// Starts the watches that are now needed, and ends those that are not.
    fn align_watches(&self, standing: &mut Standing) {
        let targets = standing
            .rows
            .values()
            .flat_map(|row| row.tracked.iter().flatten())
            .filter_map(|tracked| tracked.target.as_ref());
        let needed: HashSet<_> = targets.filter(|target| target.watchable).map(|target| &target.resource).collect();
        standing.kinds.retain(|resource, _| needed.contains(resource));
        for resource in needed {
            standing.kinds.entry(resource.clone()).or_insert_with(|| {
                let (sender, kind) = (self.standing.clone(), resource.clone());
                let publish = move |update| {
                    sender.send_if_modified(|standing| {
                        standing.kinds.get_mut(&kind).is_some_and(|kind| kind.table.update(update))
                    });
                };
                let watch = tokio::spawn(watches::watch(self.api.clone(), resource.clone(), publish));
                Kind { table: Table::default(), _watch: AbortOnDropHandle::new(watch) }
            });
        }
    }
}

impl Standing {
    pub fn has_reached(&self, key: &ReleaseKey, generation: u64, state: State) -> bool {
        self.rows.get(key).is_some_and(|row| row.generation == generation && row.state() == state)
    }

    fn status(&self, row: &Row) -> Option<ReleaseStatus> {
        let mut findings: Vec<_> = row.tracked.iter().flatten().filter_map(|tracked| self.finding(tracked)).collect();
        findings.sort_by_key(|finding| Reverse(finding.health));
        let unlisted = findings.len().saturating_sub(MAX_FINDINGS);
        findings.truncate(MAX_FINDINGS);
        for finding in &mut findings {
            let cleaned =
                row.redactor.as_ref().map(|redactor| one_line(&redactor.clean(&finding.message), MAX_FINDING_BYTES));
            finding.message = cleaned.unwrap_or_else(|| finding.health.to_string());
        }
        let worst = findings.first().map_or(Health::Healthy, |finding| finding.health);
        let (state, note) = (row.state(), row.progress.as_ref().map_or("", |(_, note)| note));
        let health = match state {
            State::Pending | State::Applying | State::Removing => Health::Progressing,
            _ if row.tracked.is_none() => Health::Unknown,
            _ if row.installed.is_none() && worst == Health::Healthy => Health::Missing,
            _ => worst,
        };
        // A cause that several objects share is said once.
        let summarise = |alike: &[Finding]| {
            let objects: Vec<_> = alike.iter().map(|finding| finding.object.as_str()).collect();
            format!("{}: {}", objects.join(", "), alike[0].message)
        };
        let mut parts: Vec<_> = findings.chunk_by(|left, right| left.message == right.message).map(summarise).collect();
        parts.extend((unlisted > 0).then(|| format!("and {unlisted} more")));
        let is_settled = matches!(state, State::Applied | State::Orphaned);
        let message = one_line(
            &if is_settled && !parts.is_empty() { parts.join("; ") } else { note.to_owned() },
            MAX_MESSAGE_BYTES,
        );
        Some(ReleaseStatus {
            profile: row.profile.clone()?,
            generation: row.generation,
            state,
            health,
            message,
            findings,
            installed: row.installed.clone(),
        })
    }

    fn finding(&self, tracked: &Tracked) -> Option<Finding> {
        let (object, verdict) = match &tracked.target {
            Some(target) => (target as &dyn std::fmt::Display, self.kinds.get(&target.resource)?.table.verdict(target)),
            None => (&tracked.object as _, None),
        };
        let absent =
            || if tracked.expires { Verdict::HEALTHY } else { Verdict::new(Health::Missing, "it does not exist") };
        let Verdict { health, message } = verdict.unwrap_or_else(absent);
        (health != Health::Healthy).then(|| Finding { object: object.to_string(), health, message })
    }
}

pub struct Line<'a> {
    board: &'a Board,
    key: &'a ReleaseKey,
    generation: u64,
}

impl Line<'_> {
    fn edit(&self, change: impl FnOnce(&mut Standing)) {
        self.board.standing.send_if_modified(|standing| {
            let is_current = standing.rows.get(self.key).is_some_and(|row| row.generation == self.generation);
            if is_current {
                change(standing);
            }
            is_current
        });
    }

    fn edit_row(&self, change: impl FnOnce(&mut Row)) {
        self.edit(|standing| standing.rows.get_mut(self.key).map_or((), change));
    }

    pub fn set(&self, state: State, note: impl Into<String>) {
        self.edit_row(|row| row.progress = Some((state, note.into())));
    }

    /// Like `set`, but a failure stays on show until an attempt succeeds.
    pub fn advance(&self, state: State, note: impl Into<String>) {
        self.edit_row(|row| {
            if row.state() != State::Failed {
                row.progress = Some((state, note.into()));
            }
        });
    }

    pub fn track(&self, profile: &ProfileName, installed: Option<Installed>, mut tracked: Vec<Tracked>) {
        self.edit(|standing| {
            let seeds: Vec<_> = tracked
                .iter_mut()
                .filter_map(|tracked| Some((tracked.sighting.take()?, tracked.target.clone()?)))
                .collect();
            if let Some(row) = standing.rows.get_mut(self.key) {
                row.profile.get_or_insert_with(|| profile.clone());
                (row.installed, row.tracked) = (installed, Some(tracked));
            }
            self.board.align_watches(standing);
            for (sighting, target) in seeds {
                if let Some(kind) = standing.kinds.get_mut(&target.resource) {
                    kind.table.seed(&target, sighting);
                }
            }
        });
    }

    pub fn erase(&self) {
        self.edit(|standing| {
            standing.rows.remove(self.key);
            self.board.align_watches(standing);
        });
    }
}
