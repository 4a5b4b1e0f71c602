//! Where each release stands. Workers write here, and reports are read from here.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tokio::sync::watch;
use towline_model::health::HealthVerdict;
use towline_model::text::one_line;
use towline_model::{
    ClusterFacts, Health, InstalledRevision, MAX_FINDING_BYTES, MAX_FINDINGS, MAX_MESSAGE_BYTES,
    ProfileName, Release, ReleaseKey, ReleaseState, ReleaseStatus, Report, Stamp, UnhealthyObject,
};

use crate::release::{Masks, Redactor, Tracked};

pub type Changes = watch::Receiver<Standing>;

#[derive(Default)]
pub struct Standing {
    stamp: Stamp,
    facts: ClusterFacts,
    rows: BTreeMap<ReleaseKey, Row>,
}

#[derive(Default)]
struct Row {
    /// Unknown for an orphan until its ledger is read.
    profile: Option<ProfileName>,
    generation: u64,
    /// What to say of a hold at the site.
    hold: Option<String>,
    progress: Option<(ReleaseState, String)>,
    /// Of the hook whose failure `progress` tells of.
    log: String,
    installed: Option<InstalledRevision>,
    /// `None` until the ledger is read.
    tracked: Option<Vec<Tracked>>,
    /// How the cluster differs from what was applied.
    drift: Vec<String>,
    /// `None` if this run of the agent has not seen the release's values.
    redactor: Option<Redactor>,
    /// What its objects hold that came from Secrets. `None` while that is still to be worked out.
    masks: Option<Masks>,
}

impl Row {
    fn state(&self) -> ReleaseState {
        self.progress
            .as_ref()
            .map_or(ReleaseState::Pending, |(state, _)| *state)
    }

    /// Whether that is news.
    fn show(&mut self, state: ReleaseState, note: String) -> bool {
        self.drift.clear();
        self.log.clear();
        self.progress.replace((state, note)) != self.progress
    }
}

/// A release whose order is new.
pub struct Opening {
    pub key: ReleaseKey,
    pub profile: Option<ProfileName>,
    pub generation: u64,
    pub hold: Option<String>,
    /// `None` keeps the one that the release had.
    pub redactor: Option<Redactor>,
}

#[derive(Default)]
pub struct Board {
    standing: watch::Sender<Standing>,
}

impl Board {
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
            for Opening {
                key,
                profile,
                generation,
                hold,
                redactor,
            } in openings
            {
                let row = standing.rows.entry(key).or_default();
                let was_removed = row.state() == ReleaseState::Removed;
                row.profile = profile.or(row.profile.take().filter(|_| !was_removed));
                row.generation = generation;
                row.progress = None;
                row.drift = Vec::new();
                row.hold = hold;
                row.log.clear();
                row.redactor = redactor.or(row.redactor.take());
            }
        });
    }

    /// A handle for the worker on one generation of one release. It has no effect once that has passed.
    pub fn line<'a>(&'a self, key: &'a ReleaseKey, generation: u64) -> Line<'a> {
        Line {
            board: self,
            key,
            generation,
        }
    }

    pub fn set_facts(&self, facts: ClusterFacts) {
        self.standing.send_if_modified(|standing| {
            std::mem::replace(&mut standing.facts, facts) != standing.facts
        });
    }

    pub fn report(&self) -> Report {
        let standing = self.standing.borrow();
        let releases = standing
            .rows
            .iter()
            .filter_map(|(key, row)| Some((key.clone(), row.status()?)))
            .collect();
        Report {
            stamp: standing.stamp.clone(),
            complete: true,
            releases,
            gone: Vec::new(),
            facts: standing.facts.clone(),
        }
    }
}

impl Standing {
    pub fn has_applied(&self, release: &Release) -> bool {
        self.has_reached(&release.key, release.generation, ReleaseState::Applied)
            && self.rows[&release.key].hold.is_none()
    }

    pub fn has_reached(&self, key: &ReleaseKey, generation: u64, state: ReleaseState) -> bool {
        self.rows
            .get(key)
            .is_some_and(|row| row.generation == generation && row.state() == state)
    }
}

impl Row {
    fn status(&self) -> Option<ReleaseStatus> {
        let mut findings: Vec<_> = self.tracked.iter().flatten().filter_map(finding).collect();
        findings.sort_by_key(|finding| Reverse(finding.health));
        let unlisted = findings.len().saturating_sub(MAX_FINDINGS);
        findings.truncate(MAX_FINDINGS);
        for finding in &mut findings {
            finding.message = match (&self.redactor, &self.masks) {
                (Some(redactor), Some(masks)) => one_line(
                    &redactor.clean_with(&finding.message, masks),
                    MAX_FINDING_BYTES,
                ),
                _ => finding.health.to_string(),
            };
            if let Some(masks) = &self.masks {
                finding.object = masks.apply(&finding.object);
            }
        }
        let worst = findings
            .first()
            .map_or(Health::Healthy, |finding| finding.health);
        let state = self.state();
        let note = self.progress.as_ref().map_or("", |(_, note)| note);
        let health = match state {
            ReleaseState::Pending | ReleaseState::Applying | ReleaseState::Removing => {
                Health::Progressing
            }
            _ if self.tracked.is_none() => Health::Unknown,
            _ if self.installed.is_none() && worst == Health::Healthy => Health::Missing,
            _ => worst,
        };
        // A cause that several objects share is said once.
        let summarise = |alike: &[UnhealthyObject]| {
            let objects: Vec<_> = alike
                .iter()
                .map(|finding| finding.object.as_str())
                .collect();
            format!("{}: {}", objects.join(", "), alike[0].message)
        };
        let mut parts: Vec<_> = findings
            .chunk_by(|left, right| left.message == right.message)
            .map(summarise)
            .collect();
        parts.extend((unlisted > 0).then(|| format!("and {unlisted} more")));
        let drifted = state == ReleaseState::Applied && !self.drift.is_empty();
        parts.extend(drifted.then(|| format!("drifted: {}", self.drift.join("; "))));
        let is_settled = matches!(state, ReleaseState::Applied | ReleaseState::Orphaned);
        let message = if is_settled && !parts.is_empty() {
            parts.join("; ")
        } else {
            note.to_owned()
        };
        let sentences = self
            .hold
            .iter()
            .chain([&message])
            .filter(|sentence| !sentence.is_empty())
            .cloned();
        let message = one_line(&Vec::from_iter(sentences).join("; "), MAX_MESSAGE_BYTES);
        Some(ReleaseStatus {
            profile: self.profile.clone()?,
            generation: self.generation,
            // What runs is not what the hub asked for.
            state: if is_settled && self.hold.is_some() {
                ReleaseState::Blocked
            } else {
                state
            },
            held: self.hold.is_some(),
            health,
            message,
            log: self.log.clone(),
            findings,
            installed: self.installed.clone(),
            drifted,
            past: Default::default(),
        })
    }
}

fn finding(tracked: &Tracked) -> Option<UnhealthyObject> {
    let HealthVerdict { health, message } = tracked.verdict();
    (health != Health::Healthy).then(|| UnhealthyObject {
        object: tracked.to_string(),
        health,
        message,
        since: 0,
    })
}

pub struct Line<'a> {
    board: &'a Board,
    key: &'a ReleaseKey,
    generation: u64,
}

impl Line<'_> {
    /// `change` says whether it changed anything.
    fn edit(&self, change: impl FnOnce(&mut Row) -> bool) {
        self.board.standing.send_if_modified(|standing| {
            standing
                .rows
                .get_mut(self.key)
                .filter(|row| row.generation == self.generation)
                .is_some_and(change)
        });
    }

    pub fn set(&self, state: ReleaseState, note: impl Into<String>) {
        self.edit(|row| row.show(state, note.into()));
    }

    pub fn fail(&self, note: String, log: Option<&str>) {
        self.edit(|row| {
            row.show(ReleaseState::Failed, note);
            row.log = log.unwrap_or_default().to_owned();
            true
        });
    }

    /// Like `set`, but a failure stays on show until an attempt succeeds.
    pub fn advance(&self, state: ReleaseState, note: impl Into<String>) {
        self.edit(|row| row.state() != ReleaseState::Failed && row.show(state, note.into()));
    }

    /// For values that the site adds.
    pub fn redact_with(&self, redactor: Redactor) {
        self.edit(|row| row.redactor.replace(redactor).is_none());
    }

    pub fn mask_with(&self, masks: Option<Masks>) {
        self.edit(|row| std::mem::replace(&mut row.masks, masks) != row.masks);
    }

    pub fn set_drift(&self, drift: Vec<String>) {
        self.edit(|row| std::mem::replace(&mut row.drift, drift) != row.drift);
    }

    pub fn track(
        &self,
        profile: &ProfileName,
        installed: Option<InstalledRevision>,
        tracked: Vec<Tracked>,
    ) {
        self.edit(|row| {
            row.profile.get_or_insert_with(|| profile.clone());
            row.installed = installed;
            row.tracked = Some(tracked);
            true
        });
    }

    /// For an orphan that cannot be tracked.
    pub fn attribute(&self, profile: &ProfileName) {
        self.edit(|row| row.profile.is_none() && row.profile.replace(profile.clone()).is_none());
    }

    pub fn erase(&self) {
        self.board.standing.send_if_modified(|standing| {
            standing
                .rows
                .get(self.key)
                .is_some_and(|row| row.generation == self.generation)
                && standing.rows.remove(self.key).is_some()
        });
    }
}
