//! What one pass leaves for the next. It only saves calls and warnings, so a restart loses nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use towline_model::Digest;

use crate::bridge::error::Result;

/// An unchanged object is sent again after this time, to undo what was changed at the hub by other
/// means.
const RESEND_AFTER: Duration = Duration::from_secs(600);
/// A refused call is repeated after this time, since the refusal may have been about another
/// object.
const RETRY_AFTER: Duration = Duration::from_secs(15);

/// The last call to the hub for one object.
pub struct HubCall {
    /// The digest of all that the call depended on.
    pub inputs: Digest,
    pub answered_at: Instant,
    pub outcome: Result<()>,
}

impl HubCall {
    /// Returns whether a call with these `inputs` can be skipped `now`, and this outcome used.
    pub fn is_reusable(&self, inputs: Digest, now: Instant) -> bool {
        let lifetime = match self.outcome {
            Ok(()) => RESEND_AFTER,
            Err(_) => RETRY_AFTER,
        };
        self.inputs == inputs && now - self.answered_at < lifetime
    }
}

/// The last attempt to have the agent installed in one cluster.
pub struct AgentInstall {
    /// When to look again, in Unix seconds.
    pub next_check: i64,
    /// Why the attempt failed, or `None` if it did not.
    pub failure: Option<String>,
}

/// The state that outlasts a pass.
#[derive(Default)]
pub struct PassMemory {
    /// The number of the connection to the hub on which `hub_calls` were made.
    connection: u64,
    /// The keys are the objects' UIDs.
    pub(super) hub_calls: BTreeMap<String, HubCall>,
    /// The keys are the clusters' UIDs.
    pub(super) agent_installs: BTreeMap<String, AgentInstall>,
    /// The names of those objects related to Cluster API's clusters that any template reads.
    pub(super) wanted_related_objects: BTreeSet<&'static str>,
    /// Whether `wanted_related_objects` has been filled from all the profiles.
    pub(super) has_read_profiles: bool,
    /// The warnings of the last pass.
    warnings: BTreeSet<String>,
}

impl PassMemory {
    /// Forgets all calls if the connection is a new one, since the hub may have lost anything.
    pub(super) fn note_connection(&mut self, connection: u64) {
        if self.connection != connection {
            self.connection = connection;
            self.hub_calls.clear();
        }
    }

    /// Logs those of a pass's warnings that the last pass did not have.
    pub(super) fn log_new_warnings(&mut self, warnings: BTreeSet<String>) {
        for warning in warnings.difference(&self.warnings) {
            tracing::warn!("{warning}");
        }
        self.warnings = warnings;
    }

    /// Forgets every object but those with these UIDs.
    pub(super) fn retain_objects(&mut self, uids: &BTreeSet<&str>) {
        self.hub_calls.retain(|uid, _| uids.contains(uid.as_str()));
        self.agent_installs
            .retain(|uid, _| uids.contains(uid.as_str()));
    }
}
