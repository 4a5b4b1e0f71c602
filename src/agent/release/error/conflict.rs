//! Reads from a refusal whether some other object is in the way.
//!
//! Webhooks and policies word their refusals as they like, so most answers here are only hints.
//! Whoever acts on one needs more evidence.

use super::Error;

/// The phrases with which Kubernetes and common policies say that something is held by another.
const CONFLICT_PHRASES: [&str; 12] = [
    "already",
    "unique",
    "duplicate",
    "conflict",
    "in use",
    "used by",
    "taken",
    "claimed",
    "belongs to",
    "collid",
    "overlap",
    "more than on",
];
/// The phrases with which they say that a kind may have just one object.
const SINGLETON_PHRASES: [&str; 3] = ["only one", "only a single", "singleton"];

impl Error {
    /// Whether a ResourceQuota refused the write. It is asked last, so nothing else was wrong.
    pub(crate) fn is_over_quota(&self) -> bool {
        self.is_forbidden() && self.cause.contains("exceeded quota")
    }

    /// Whether a webhook, an admission policy or one of Kubernetes' admission plugins refused the
    /// write, as opposed to validation or RBAC.
    pub(crate) fn is_denied_by_policy(&self) -> bool {
        let lacks_rights = self.cause.contains("is forbidden: User ");
        self.has_any_phrase(&["denied the request", "denied request"])
            || (self.is_forbidden() && !lacks_rights)
    }

    /// Whether the refusal sounds as if another object held something that the write needs.
    pub(crate) fn speaks_of_conflict(&self) -> bool {
        !self.is_conflict() && (self.has_any_phrase(&CONFLICT_PHRASES) || self.allows_only_one())
    }

    /// Whether the refusal sounds as if there could be just one object of the kind.
    pub(crate) fn allows_only_one(&self) -> bool {
        self.has_any_phrase(&SINGLETON_PHRASES)
    }

    /// Returns the kind of class that has several defaults, if that is why the write was refused.
    /// Kubernetes 1.25 refuses a claim for that, and later versions take the newest class.
    pub(crate) fn ambiguous_class_kind(&self) -> Option<&'static str> {
        let is_ambiguous = self.has_any_phrase(&["default storageclasses were found"]);
        is_ambiguous.then_some("StorageClass")
    }

    /// Whether the refusal has `word` as a whole word, which may be a name, a host or a path.
    pub(crate) fn mentions(&self, word: &str) -> bool {
        let is_in_word = |c: char| c.is_alphanumeric() || "-_./*".contains(c);
        let mut words = self.cause.split(|c| !is_in_word(c));
        words.any(|found| found.trim_end_matches('.') == word)
    }

    /// Returns the namespace in which nothing can be created because it is being deleted, if that
    /// was the fault.
    pub(crate) fn terminating_namespace(&self) -> Option<&str> {
        self.api_refusal()?;
        let (_, rest) = self.cause.split_once("new content in namespace ")?;
        let (name, _) = rest.split_once(" because it is being terminated")?;
        Some(name)
    }

    fn has_any_phrase(&self, phrases: &[&str]) -> bool {
        let message = self.cause.to_lowercase();
        self.api_refusal().is_some() && phrases.iter().any(|phrase| message.contains(phrase))
    }
}
