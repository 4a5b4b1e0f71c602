//! What the labels of a Helm record say about its revision. Labels come with a list of metadata,
//! so none of this needs the record's content.

use jiff::Timestamp;
use towline_model::ReleaseKey;

use crate::release::kubernetes::SecretMetadata;

/// Says that towline wrote a revision. It holds the revision's number, because a person's
/// `helm upgrade` copies labels to the next revision.
pub const AUTHOR_LABEL: &str = "towline.dev/revision";
/// Says that towline is uninstalling. `helm uninstall` writes no new revision, so only this label
/// tells our uninstall from a person's.
pub const UNINSTALL_LABEL: &str = "towline.dev/uninstalling";
/// Holds the generation that a revision is from, for when the ledger is lost or out of date.
pub const GENERATION_LABEL: &str = "towline.dev/generation";

/// How long a person's `helm` may stay silent before its operation counts as abandoned. This is
/// three of Helm's default timeouts.
const ABANDONED_AFTER_SECONDS: i64 = 900;

/// The status of a revision, as `helm history` shows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RevisionStatus {
    Deployed,
    Superseded,
    Failed,
    PendingInstall,
    PendingUpgrade,
    PendingRollback,
    Uninstalling,
    Uninstalled,
    Unknown,
}

impl RevisionStatus {
    fn parse(text: &str) -> Self {
        match text {
            "deployed" => Self::Deployed,
            "superseded" => Self::Superseded,
            "failed" => Self::Failed,
            "pending-install" => Self::PendingInstall,
            "pending-upgrade" => Self::PendingUpgrade,
            "pending-rollback" => Self::PendingRollback,
            "uninstalling" => Self::Uninstalling,
            "uninstalled" => Self::Uninstalled,
            _ => Self::Unknown,
        }
    }

    /// Returns Helm's name for the status.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Deployed => "deployed",
            Self::Superseded => "superseded",
            Self::Failed => "failed",
            Self::PendingInstall => "pending-install",
            Self::PendingUpgrade => "pending-upgrade",
            Self::PendingRollback => "pending-rollback",
            Self::Uninstalling => "uninstalling",
            Self::Uninstalled => "uninstalled",
            Self::Unknown => "unknown",
        }
    }

    /// Whether an operation has begun on the revision and has not ended.
    pub fn is_under_way(self) -> bool {
        matches!(
            self,
            Self::PendingInstall
                | Self::PendingUpgrade
                | Self::PendingRollback
                | Self::Uninstalling
        )
    }

    /// Whether an operation on the revision has failed, or has not ended.
    pub fn is_unfinished(self) -> bool {
        self == Self::Failed || self.is_under_way()
    }
}

/// One revision in a Helm release's history.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Revision {
    pub number: u32,
    pub status: RevisionStatus,
    /// Whether towline began it, and not a person's `helm`. While the release is being uninstalled,
    /// this says who began the uninstall.
    pub is_by_towline: bool,
    /// The generation for which towline wrote it, or 0 if its record does not say.
    pub generation: u64,
    /// When its record was last written, in seconds since the Unix epoch.
    pub modified_at: i64,
}

impl Revision {
    /// Reads the labels of a record.
    pub fn of(record: &SecretMetadata) -> Self {
        let status = RevisionStatus::parse(record.label("status"));
        let is_written_by_towline = record.label(AUTHOR_LABEL) == record.label("version");
        let is_manual_uninstall =
            status == RevisionStatus::Uninstalling && record.label(UNINSTALL_LABEL).is_empty();
        let created_at = record.created().map_or(0, Timestamp::as_second);
        Self {
            number: record.label("version").parse().unwrap_or(0),
            status,
            is_by_towline: is_written_by_towline && !is_manual_uninstall,
            generation: record.label(GENERATION_LABEL).parse().unwrap_or(0),
            modified_at: record.label("modifiedAt").parse().unwrap_or(created_at),
        }
    }

    /// Whether a person's `helm` seems to be at work on this revision at the time `now`.
    pub fn is_helm_command_running(&self, now: Timestamp) -> bool {
        let idle_seconds = now.as_second().saturating_sub(self.modified_at);
        self.status.is_under_way() && !self.is_by_towline && idle_seconds < ABANDONED_AFTER_SECONDS
    }

    /// Tells the operator that towline waits for the Helm command at work on this revision.
    pub fn busy_message(&self) -> String {
        format!(
            "a Helm command is at work on revision {} ({}); waiting for it to end",
            self.number,
            self.status.as_str()
        )
    }
}

/// Whether towline wrote or adopted this record, or one from which Helm has copied its labels.
pub fn has_towline_label(record: &SecretMetadata) -> bool {
    !record.label(AUTHOR_LABEL).is_empty()
}

/// Returns what comes before the revision's number in the name of each of a release's records.
pub fn record_name_prefix(key: &ReleaseKey) -> String {
    format!("sh.helm.release.v1.{}.v", key.name)
}
