//! Tells the operator what an attempt is doing and why it failed, with no secret in the text.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};

use towline_model::ReleaseKey;

use crate::release::concurrency::lock;
use crate::release::error::Error;
use crate::release::kubernetes::{EventRecorder, EventType};
use crate::release::masking::{Masks, Redactor};

/// A line for the release's status, which has been redacted.
pub enum ProgressNote {
    /// What the attempt is doing now.
    Step(String),
    /// The attempt waits for something that may never come. This matters more to the operator than
    /// why the last attempt failed.
    Stalled(String),
}

/// The way out for all text about one attempt: progress, Events and errors.
pub struct Reporter<'a> {
    key: &'a ReleaseKey,
    events: &'a EventRecorder,
    on_progress: &'a (dyn Fn(ProgressNote) + Sync),
    redactor: Mutex<Redactor>,
    has_applied_webhooks: AtomicBool,
}

impl<'a> Reporter<'a> {
    /// Makes a reporter that hides what `redactor` knows, and what it learns later.
    pub fn new(
        key: &'a ReleaseKey,
        events: &'a EventRecorder,
        redactor: Redactor,
        on_progress: &'a (dyn Fn(ProgressNote) + Sync),
    ) -> Self {
        Self {
            key,
            events,
            on_progress,
            redactor: Mutex::new(redactor),
            has_applied_webhooks: AtomicBool::new(false),
        }
    }

    /// Locks the redactor. The other methods lock it too, so drop the guard before calling them.
    pub fn redactor(&self) -> MutexGuard<'_, Redactor> {
        lock(&self.redactor)
    }

    /// Also hides the words that a ledger has stored, if it has any.
    pub fn add_stored_masks(&self, masks: Option<&Masks>) {
        if let Some(masks) = masks {
            self.redactor().masks_mut().add_stored(masks);
        }
    }

    /// Redacts one of towline's own sentences, in which only an object's name can be secret.
    pub fn mask_names(&self, sentence: &str) -> String {
        self.redactor().masks().apply(sentence)
    }

    /// Reports what the attempt is doing now, in towline's own words.
    pub fn step(&self, sentence: &str) {
        (self.on_progress)(ProgressNote::Step(self.mask_names(sentence)));
    }

    /// Reports a step together with a `cause` that someone else wrote, and that may quote values.
    pub fn step_with_cause(&self, sentence: &str, cause: &str) {
        let cause = self.redactor().redact(cause);
        self.step(&format!("{sentence}: {cause}"));
    }

    /// Reports a wait that may never end.
    pub fn stalled(&self, sentence: &str) {
        (self.on_progress)(ProgressNote::Stalled(self.mask_names(sentence)));
    }

    /// Records a normal Event on the release, in towline's own words.
    pub fn event(&self, reason: &'static str, sentence: &str) {
        let message = self.mask_names(sentence);
        self.events
            .record(self.key, EventType::Normal, reason, &message);
    }

    /// Records a warning Event on the release. The caller must have masked any names in `message`.
    pub fn warning(&self, reason: &'static str, message: &str) {
        self.events
            .record(self.key, EventType::Warning, reason, message);
    }

    /// Notes that the attempt has applied one of the release's own webhook configurations, so that
    /// a later error can say so.
    pub fn note_webhooks_applied(&self) {
        self.has_applied_webhooks.store(true, Relaxed);
    }

    /// Makes an error fit to be shown: redacts it, and notes how far the attempt had come.
    pub fn finish_error(&self, mut error: Error) -> Error {
        let redactor = self.redactor();
        error.action = redactor.masks().apply(&error.action);
        error.cause = redactor.redact(&error.cause);
        error.is_past_webhooks = self.has_applied_webhooks.load(Relaxed);
        error
    }
}
