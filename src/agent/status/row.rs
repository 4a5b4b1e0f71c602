//! What is known of one release, and how that becomes the status that the hub and the site see.

use std::cmp::Reverse;

use towline_model::health::HealthVerdict;
use towline_model::text::one_line;
use towline_model::{
    Health, InstalledRevision, MAX_STATUS_MESSAGE_BYTES, MAX_UNHEALTHY_OBJECT_BYTES,
    MAX_UNHEALTHY_OBJECTS, ProfileName, ReleaseState, ReleaseStatus, UnhealthyObject, WindowWait,
};

use super::image_wait::ImageWait;
use crate::channels::replace_if_changed;
use crate::release::{Masks, Redactor, TrackedObject};

/// What a worker last said about its order.
#[derive(PartialEq)]
pub struct Progress {
    state: ReleaseState,
    message: String,
}

/// One release's row in the status table.
#[derive(Default)]
pub struct StatusRow {
    /// For an orphan this is `None` until its ledger is read, and the row is not reported so long.
    pub profile: Option<ProfileName>,
    /// The generation of the order that the row is about.
    pub generation: u64,
    /// What to say about a hold at the site, or `None` if the release is not held.
    pub hold_message: Option<String>,
    /// `None` until the worker has said something about this generation.
    pub progress: Option<Progress>,
    /// The end of the log of the hook whose failure `progress` describes.
    pub hook_log: String,
    /// Kubernetes' one word for the failure that `progress` describes, if there is one.
    pub failure_reason: Option<String>,
    /// Why the order may not be carried out yet, if a window is the reason.
    pub window_wait: Option<WindowWait>,
    pub installed: Option<InstalledRevision>,
    /// The watched objects that the health comes from. It is `None` until the ledger is read.
    pub objects: Option<Vec<TrackedObject>>,
    /// How the cluster differs from what was applied.
    pub drift: Vec<String>,
    /// `None` if this run of the agent has not seen the release's values.
    pub redactor: Option<Redactor>,
    /// The words in the objects that came from Secrets. It is `None` until they are worked out.
    pub masks: Option<Masks>,
}

/// The unhealthy objects of a release.
struct Findings {
    /// As many as a status may list, worst first.
    listed: Vec<UnhealthyObject>,
    unlisted_count: usize,
}

impl StatusRow {
    /// Returns the state that the worker has reached.
    pub fn state(&self) -> ReleaseState {
        match &self.progress {
            Some(progress) => progress.state,
            None => ReleaseState::Pending,
        }
    }

    /// Replaces the progress, with the drift and the log that belonged to it. Returns whether the
    /// progress changed.
    pub fn set_progress(&mut self, state: ReleaseState, message: String) -> bool {
        self.drift.clear();
        self.hook_log.clear();
        self.failure_reason = None;
        replace_if_changed(&mut self.progress, Some(Progress { state, message }))
    }

    /// Returns the release's status, with the health that its objects have now. It is `None` while
    /// the profile is unknown. `images` says why its images are not at the site, if they are not,
    /// and `image_note` which of them never will be.
    pub fn status(
        &self,
        images: Option<&ImageWait>,
        image_note: Option<&String>,
    ) -> Option<ReleaseStatus> {
        let profile = self.profile.clone()?;
        let findings = self.findings();
        let held = self.hold_message.is_some();
        // What a held release runs is not what the hub asked for.
        let state = if held && self.is_settled() {
            ReleaseState::Blocked
        } else {
            self.state()
        };
        let awaited_images =
            images.filter(|wait| state == ReleaseState::Pending && !wait.is_failure);
        let change_window = self.window_wait.as_ref().map(|wait| &wait.window);
        let download_window = awaited_images.and_then(|wait| wait.window.as_ref());
        let is_held_back = self.window_wait.is_some() || awaited_images.is_some();
        // The version before goes on running, which may be for days.
        let still_runs = is_held_back && self.installed.is_some();
        let about_images = images.map(|wait| &wait.message).or(image_note);
        Some(ReleaseStatus {
            profile,
            generation: self.generation,
            state,
            held,
            health: self.health(&findings, still_runs),
            message: self.message(
                &findings,
                about_images.map_or("", String::as_str),
                still_runs,
            ),
            log: self.hook_log.clone(),
            reason: self.failure_reason.clone(),
            unhealthy_objects: findings.listed,
            installed: self.installed.clone(),
            drifted: self.is_drifted(),
            window: change_window.or(download_window).cloned(),
            images: awaited_images.map(|wait| wait.progress),
            history: Default::default(),
        })
    }

    /// Returns whether the release is in place, with no operation under way or due.
    fn is_settled(&self) -> bool {
        matches!(self.state(), ReleaseState::Applied | ReleaseState::Orphaned)
    }

    fn is_drifted(&self) -> bool {
        self.state() == ReleaseState::Applied && !self.drift.is_empty()
    }

    fn findings(&self) -> Findings {
        let objects = self.objects.iter().flatten();
        let mut listed: Vec<_> = objects.filter_map(finding_of).collect();
        listed.sort_by_key(|finding| Reverse(finding.health));
        let unlisted_count = listed.len().saturating_sub(MAX_UNHEALTHY_OBJECTS);
        listed.truncate(MAX_UNHEALTHY_OBJECTS);

        for finding in &mut listed {
            self.redact(finding);
        }
        Findings {
            listed,
            unlisted_count,
        }
    }

    /// Removes secrets from a finding. A controller's message may quote any of them, so it is left
    /// out for as long as they are not all known.
    fn redact(&self, finding: &mut UnhealthyObject) {
        if let (Some(redactor), Some(masks)) = (&self.redactor, &self.masks) {
            let redacted = redactor.redact_with(&finding.message, masks);
            finding.message = one_line(&redacted, MAX_UNHEALTHY_OBJECT_BYTES);
            // The reason is a word of the message, and goes if that word was redacted or cut off.
            finding
                .reason
                .take_if(|reason| !finding.message.contains(reason.as_str()));
        } else {
            finding.message = finding.health.to_string();
            finding.reason = None;
        }
        if let Some(masks) = &self.masks {
            finding.object = masks.apply(&finding.object);
        }
    }

    fn health(&self, findings: &Findings, still_runs: bool) -> Health {
        let is_in_progress = matches!(
            self.state(),
            ReleaseState::Pending | ReleaseState::Applying | ReleaseState::Removing
        );
        if is_in_progress && !still_runs {
            Health::Progressing
        } else if self.objects.is_none() {
            Health::Unknown
        } else if let Some(worst) = findings.listed.first() {
            worst.health
        } else if self.installed.is_none() {
            Health::Missing
        } else {
            Health::Healthy
        }
    }

    /// Names the hold, and then what is wrong with a settled release, or else the worker's
    /// progress.
    fn message(&self, findings: &Findings, about_images: &str, still_runs: bool) -> String {
        let problems = self.problems(findings);
        let unknown_fields = self.unknown_fields();
        let mut sentences: Vec<&str> = self.hold_message.iter().map(String::as_str).collect();
        if self.is_settled() && !problems.is_empty() {
            sentences.extend(problems.iter().map(String::as_str));
        } else if let Some(progress) = &self.progress {
            sentences.push(&progress.message);
        }
        // A release that has failed for want of its images says so itself.
        if matches!(self.state(), ReleaseState::Pending | ReleaseState::Applied) {
            sentences.push(about_images);
        }
        sentences.extend(self.window_wait.iter().map(|wait| wait.message.as_str()));
        if still_runs && self.state() != ReleaseState::Failed {
            sentences.extend(problems.iter().map(String::as_str));
        }
        sentences.extend(unknown_fields.iter().map(String::as_str));
        sentences.retain(|sentence| !sentence.is_empty());
        one_line(&sentences.join("; "), MAX_STATUS_MESSAGE_BYTES)
    }

    /// Names the chart's fields that the last install or upgrade had to leave out.
    fn unknown_fields(&self) -> Vec<String> {
        let Some(masks) = self.masks.as_ref().filter(|_| self.is_settled()) else {
            return Vec::new();
        };
        let objects = self.objects.iter().flatten();
        objects
            .filter_map(TrackedObject::describe_unknown_fields)
            .map(|sentence| masks.apply(&sentence))
            .collect()
    }

    fn problems(&self, findings: &Findings) -> Vec<String> {
        let mut problems = Vec::new();
        // A cause that several objects share is said once.
        for alike in findings.listed.chunk_by(|a, b| a.message == b.message) {
            let objects: Vec<_> = alike.iter().map(|one| one.object.as_str()).collect();
            problems.push(format!("{}: {}", objects.join(", "), alike[0].message));
        }
        if findings.unlisted_count > 0 {
            problems.push(format!("and {} more", findings.unlisted_count));
        }
        if self.is_drifted() {
            problems.push(format!("drifted: {}", self.drift.join("; ")));
        }
        problems
    }
}

/// Returns `None` for a healthy object.
fn finding_of(object: &TrackedObject) -> Option<UnhealthyObject> {
    let HealthVerdict {
        health,
        message,
        reason,
    } = object.verdict();
    (health != Health::Healthy).then(|| UnhealthyObject {
        object: object.to_string(),
        health,
        message,
        reason,
        since: 0,
    })
}
