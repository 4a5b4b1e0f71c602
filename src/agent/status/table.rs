//! The status of every release, in memory. Workers write here, and reports are read from here.

use std::collections::BTreeMap;

use tokio::sync::watch;
use towline_model::{
    ClusterFacts, InstalledRevision, ProfileName, Release, ReleaseKey, ReleaseState, Report, Stamp,
    WindowWait,
};

use super::image_wait::ImageWait;
use super::row::StatusRow;
use crate::channels::replace_if_changed;
use crate::release::{Error, Masks, Redactor, TrackedObject};

/// A handle to the table. Clones share it. Releases are listed under the keys that the hub uses.
#[derive(Clone, Default)]
pub struct StatusTable(watch::Sender<TableContents>);

/// What the table holds, as a subscriber sees it.
#[derive(Default)]
pub struct TableContents {
    /// The stamp of the assignment that the rows are about.
    stamp: Stamp,
    facts: ClusterFacts,
    rows: BTreeMap<ReleaseKey, StatusRow>,
    /// By release, a generation and why its images are not at the site. A download may begin before
    /// the row is about that generation.
    image_waits: BTreeMap<ReleaseKey, (u64, ImageWait)>,
    /// By release, what the image store lacks for good of the images that were last listed.
    image_notes: BTreeMap<ReleaseKey, String>,
}

impl TableContents {
    fn image_wait(&self, key: &ReleaseKey, generation: u64) -> Option<&ImageWait> {
        let (of_generation, wait) = self.image_waits.get(key)?;
        (*of_generation == generation).then_some(wait)
    }

    /// Returns whether the worker for this generation of a release has reached `state`.
    pub fn has_reached(&self, key: &ReleaseKey, generation: u64, state: ReleaseState) -> bool {
        self.rows
            .get(key)
            .is_some_and(|row| row.generation == generation && row.state() == state)
    }

    /// Returns whether a change to the release waits for a window.
    pub fn awaits_window(&self, key: &ReleaseKey) -> bool {
        let row = self.rows.get(key);
        row.is_some_and(|row| row.window_wait.is_some())
    }

    /// Returns whether a change to the release waits for its images.
    pub fn awaits_images(&self, key: &ReleaseKey) -> bool {
        let row = self.rows.get(key);
        row.is_some_and(|row| self.image_wait(key, row.generation).is_some())
    }
}

/// What the table has to know of a release whose order has changed.
pub struct NewOrder {
    pub key: ReleaseKey,
    /// `None` keeps the profile that the release had, unless it has been removed.
    pub profile: Option<ProfileName>,
    pub generation: u64,
    /// What to say about a hold at the site, or `None` if the release is not held.
    pub hold_message: Option<String>,
    /// `None` keeps the redactor that the release had.
    pub redactor: Option<Redactor>,
}

impl StatusTable {
    /// Watches the table. A change in the health of an object does not show here, but in the site's
    /// monitor.
    pub fn subscribe(&self) -> watch::Receiver<TableContents> {
        self.0.subscribe()
    }

    /// Returns whether the agent knows of no release at all.
    pub fn is_empty(&self) -> bool {
        self.0.borrow().rows.is_empty()
    }

    /// Returns whether this very generation is applied, and not an older version that is held.
    pub fn has_applied(&self, release: &Release) -> bool {
        let table = self.0.borrow();
        table.has_reached(&release.key, release.generation, ReleaseState::Applied)
            && table.rows[&release.key].hold_message.is_none()
    }

    /// Returns whether the agent knows of the release, and has not uninstalled it.
    pub fn may_be_running(&self, key: &ReleaseKey) -> bool {
        let table = self.0.borrow();
        let row = table.rows.get(key);
        row.is_some_and(|row| row.state() != ReleaseState::Removed)
    }

    /// Forgets the waits for images, except those of the releases and generations that are `kept`.
    pub fn retain_image_waits(&self, kept: impl Fn(&ReleaseKey, u64) -> bool) {
        self.0.send_if_modified(|table| {
            let count_before = table.image_waits.len();
            table
                .image_waits
                .retain(|key, (generation, _)| kept(key, *generation));
            table.image_waits.len() != count_before
        });
    }

    /// Moves to a new assignment in one step, so that no report mixes it with the old one.
    pub fn start_assignment(&self, stamp: &Stamp, orders: Vec<NewOrder>) {
        self.0.send_modify(|table| {
            table.stamp = stamp.clone();
            for order in orders {
                let row = table.rows.entry(order.key).or_default();
                if order.profile.is_some() || row.state() == ReleaseState::Removed {
                    row.profile = order.profile;
                }
                if order.redactor.is_some() {
                    row.redactor = order.redactor;
                }
                row.generation = order.generation;
                row.hold_message = order.hold_message;
                row.progress = None;
                row.window_wait = None;
                row.drift = Vec::new();
                row.hook_log.clear();
                row.failure_reason = None;
            }
        });
    }

    /// Returns the handle through which the worker for one generation of a release writes.
    pub fn writer<'a>(&'a self, key: &'a ReleaseKey, generation: u64) -> StatusWriter<'a> {
        StatusWriter {
            table: self,
            key,
            generation,
        }
    }

    /// Sets the facts about the cluster that go into each report.
    pub fn set_facts(&self, facts: ClusterFacts) {
        self.0
            .send_if_modified(|table| replace_if_changed(&mut table.facts, facts));
    }

    /// Returns a complete report.
    pub fn report(&self) -> Report {
        let table = self.0.borrow();
        let releases = table
            .rows
            .iter()
            .filter_map(|(key, row)| {
                let status = row.status(
                    table.image_wait(key, row.generation),
                    table.image_notes.get(key),
                )?;
                Some((key.clone(), status))
            })
            .collect();
        Report {
            stamp: table.stamp.clone(),
            is_complete: true,
            releases,
            gone: Vec::new(),
            facts: table.facts.clone(),
        }
    }
}

/// Writes the row of one release. It has no effect once the row is about another generation.
pub struct StatusWriter<'a> {
    table: &'a StatusTable,
    key: &'a ReleaseKey,
    generation: u64,
}

impl StatusWriter<'_> {
    /// Applies `change`, which returns whether the subscribers have to be woken.
    fn edit(&self, change: impl FnOnce(&mut StatusRow) -> bool) {
        self.table
            .0
            .send_if_modified(|table| match table.rows.get_mut(self.key) {
                Some(row) if row.generation == self.generation => change(row),
                _ => false,
            });
    }

    /// Shows a state and its message, also in place of a failure.
    pub fn set_state(&self, state: ReleaseState, message: impl Into<String>) {
        self.edit(|row| row.set_progress(state, message.into()));
    }

    /// Shows a step of an attempt, unless the row shows a failure. A failure thus stays visible
    /// during the retries.
    pub fn set_state_unless_failed(&self, state: ReleaseState, message: impl Into<String>) {
        self.edit(|row| {
            row.state() != ReleaseState::Failed && row.set_progress(state, message.into())
        });
    }

    /// Shows a failure, with the log and the reason of the error that caused it, if one did. The
    /// caller must have redacted `message`.
    pub fn set_failed(&self, message: String, error: Option<&Error>) {
        let hook_log = error.and_then(|error| error.log.as_deref());
        // The reason is a word of the message, and goes if that word was redacted.
        let reason = error
            .and_then(|error| error.reason.as_deref())
            .filter(|reason| message.contains(reason));
        self.edit(|row| {
            row.set_progress(ReleaseState::Failed, message);
            row.hook_log = hook_log.unwrap_or_default().to_owned();
            row.failure_reason = reason.map(str::to_owned);
            true
        });
    }

    /// Sets why the order waits for a window, or that it no longer does.
    pub fn set_window_wait(&self, wait: Option<WindowWait>) {
        self.edit(|row| replace_if_changed(&mut row.window_wait, wait));
    }

    /// Returns why the images of this generation are not at the site, if they are not.
    pub fn image_wait(&self) -> Option<ImageWait> {
        self.table
            .0
            .borrow()
            .image_wait(self.key, self.generation)
            .cloned()
    }

    /// Sets why the images of this generation are not at the site, or that they now are.
    pub fn set_image_wait(&self, wait: Option<ImageWait>) {
        self.table.0.send_if_modified(|table| {
            let new = wait.map(|wait| (self.generation, wait));
            let old = match new.clone() {
                Some(new) => table.image_waits.insert(self.key.clone(), new),
                None => table.image_waits.remove(self.key),
            };
            old != new
        });
    }

    /// Sets what the image store lacks for good of the release's images. It may be empty.
    pub fn set_image_note(&self, note: String) {
        let notes = |table: &mut TableContents| {
            replace_if_changed(table.image_notes.entry(self.key.clone()).or_default(), note)
        };
        self.table.0.send_if_modified(notes);
    }

    /// Replaces the redactor with one that also knows the values that the site adds.
    pub fn set_redactor(&self, redactor: Redactor) {
        self.edit(|row| {
            let had_none = row.redactor.is_none();
            row.redactor = Some(redactor);
            had_none
        });
    }

    /// Sets the words to hide in findings. `None` means that they are not known yet.
    pub fn set_masks(&self, masks: Option<Masks>) {
        self.edit(|row| replace_if_changed(&mut row.masks, masks));
    }

    /// Sets how the cluster differs from what was applied.
    pub fn set_drift(&self, drift: Vec<String>) {
        self.edit(|row| replace_if_changed(&mut row.drift, drift));
    }

    /// Sets what is installed, and the objects that the health comes from. `profile` counts only
    /// if the row has none yet.
    pub fn set_installed(
        &self,
        profile: &ProfileName,
        installed: Option<InstalledRevision>,
        objects: Vec<TrackedObject>,
    ) {
        self.edit(|row| {
            row.profile.get_or_insert_with(|| profile.clone());
            row.installed = installed;
            row.objects = Some(objects);
            true
        });
    }

    /// Names the profile of an orphan whose objects cannot be watched, so that it is reported.
    pub fn set_profile_if_unknown(&self, profile: &ProfileName) {
        self.edit(|row| {
            let was_unknown = row.profile.is_none();
            if was_unknown {
                row.profile = Some(profile.clone());
            }
            was_unknown
        });
    }

    /// Removes the row, so that reports no longer mention the release.
    pub fn remove_row(&self) {
        self.table.0.send_if_modified(|table| {
            let row = table.rows.get(self.key);
            let is_ours = row.is_some_and(|row| row.generation == self.generation);
            if is_ours {
                table.rows.remove(self.key);
                table.image_notes.remove(self.key);
            }
            is_ours
        });
    }
}
