//! Lets all who want the same thing at about the same time share one job and its result.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use towline_model::Digest;

/// Past this many jobs, those that nobody waits for are forgotten.
const MAX_JOBS: usize = 10_000;

/// Jobs by a digest of all that their results depend on. `J` holds a job's lock and its result.
pub struct SharedJobs<J>(Mutex<HashMap<Digest, Arc<J>>>);

impl<J> Default for SharedJobs<J> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<J: Default> SharedJobs<J> {
    /// Returns the job for these inputs, which is new unless someone has asked for it before.
    pub fn get(&self, inputs: Digest) -> Arc<J> {
        let mut jobs = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if jobs.len() >= MAX_JOBS {
            jobs.retain(|_, job| Arc::strong_count(job) > 1);
        }
        jobs.entry(inputs).or_default().clone()
    }

    /// Forgets the jobs that nobody waits for.
    pub fn forget_idle(&self) {
        let mut jobs = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        jobs.retain(|_, job| Arc::strong_count(job) > 1);
    }
}

/// Returns the digest of a job's inputs.
pub fn digest_of(inputs: &impl serde::Serialize) -> Digest {
    // The inputs are plain data with texts as keys, so this cannot fail.
    Digest::of(&serde_json::to_vec(inputs).unwrap_or_default())
}
