//! Errors of the operators' commands.

use towline_link::bundle::MAX_MANIFEST_BYTES;
use towline_model::text::{self, counted};
use towline_model::{
    ClusterName, Digest, Invalid, MAX_CHART_BYTES, MAX_CLASSIFIERS, MAX_RULES_BYTES, OperatorName,
    ProfileName, REMEDY_CAPABILITY, ReleaseKey,
};

/// Why a command about clusters, charts, rollouts, tokens, operators or CAs is refused.
#[derive(Debug, Clone, thiserror::Error)]
pub enum CommandError {
    /// For a kind that `towline get` lists, make this with [`CommandError::not_found`].
    #[error("{0}")]
    NotFound(String),
    #[error("the cluster {name} exists; it can be sent bundles as it is")]
    ClusterExists { name: String },
    #[error("no cluster matches {selector}")]
    NoClusterMatches { selector: String },
    #[error("the label {key} cannot be both set and removed")]
    LabelSetAndRemoved { key: String },
    #[error(
        "the label {key} follows from what the cluster runs; set another value over it, or change \
         its Classifier"
    )]
    LabelIsDerived { key: String },
    #[error("the archive is larger than the limit of {} MiB", MAX_CHART_BYTES >> 20)]
    ChartTooLarge,
    /// A pushed archive is not a usable chart. This holds the cause.
    #[error("{0}")]
    InvalidChart(String),
    #[error("the archive did not arrive whole; push it again")]
    ChartDigestMismatch,
    /// The rollout is in no state for the action.
    #[error(transparent)]
    RolloutActionRefused(Invalid),
    #[error("no operator has paused it: {explanation}")]
    RolloutNotPaused { explanation: String },
    #[error("the hub does not know that action; upgrade it")]
    UnknownRolloutAction,
    #[error(transparent)]
    Unblock(UnblockError),
    #[error("a token needs at least one use, and a lifetime between 1s and ten years")]
    TokenLimitsOutOfRange,
    #[error("the name admin is kept for `towline hub admin-config`; choose another")]
    OperatorNameReserved,
    #[error("the operator {name} exists; run `towline operator revoke {name}` first")]
    OperatorExists { name: OperatorName },
    #[error("another operator has that key")]
    OperatorKeyInUse,
    #[error("that is the operator of this config; revoke it as another admin")]
    RevokesCaller,
    #[error("the hub has its limit of {limit} CAs; run `towline ca retire` first")]
    TooManyAuthorities { limit: usize },
    #[error(
        "this operator config is from an earlier CA, and would stop working; get a new one with \
         `towline hub admin-config`"
    )]
    RetiringLocksOutCaller,
    #[error(
        "that would lock out {}, which `towline ca status` lists; wait until they have connected, \
         or pass --force",
        counted(*.sites, "site")
    )]
    RetiringLocksOutSites { sites: usize },
    /// The first line of a backup could not be encoded. This holds the cause.
    #[error("{0}")]
    BackupHeader(String),
}

impl CommandError {
    /// Says that no `kind` has this name, and suggests the closest of the `known` names.
    pub fn not_found<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        Self::NotFound(text::not_found_message(kind, name, known))
    }
}

/// Why one cluster cannot take a remedy.
#[derive(Debug, Clone, thiserror::Error)]
pub enum UnblockError {
    #[error(
        "the cluster {cluster} has no order to run or to remove {key}; see `towline describe \
         cluster {cluster}`"
    )]
    NotAssigned {
        cluster: ClusterName,
        key: ReleaseKey,
    },
    #[error("{key} is applied on the cluster {cluster}, so there is nothing to unblock")]
    Applied {
        cluster: ClusterName,
        key: ReleaseKey,
    },
    #[error(
        "--abandon ends a removal, and the cluster {cluster} is to run {key}; take the release out \
         of its profile first"
    )]
    NoRemoval {
        cluster: ClusterName,
        key: ReleaseKey,
    },
    #[error("the cluster {cluster} is held; see `towline resume cluster {cluster} --dry-run`")]
    Held { cluster: ClusterName },
    #[error("the cluster {cluster} is paused; resume it, or name it with --cluster")]
    Paused { cluster: ClusterName },
    #[error(
        "the agent {version} of the cluster {cluster} does not support {REMEDY_CAPABILITY}; \
         upgrade the agent"
    )]
    AgentTooOld {
        cluster: ClusterName,
        version: String,
    },
}

/// Why the manifests of an `apply` or a `diff` are refused.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ManifestError {
    /// The files are wrong in themselves. This lists their problems.
    #[error("{0}")]
    Undecodable(String),
    /// The decoder's thread panicked or was cancelled. This holds the cause.
    #[error("{0}")]
    DecoderCrashed(String),
    /// A manifest lacks a list that the stored profile has entries in, which needs `--yes`.
    #[error("{problem} or repeat with --yes")]
    ListMissing { problem: String },
    #[error("the name of a set needs 1 to {max_bytes} letters, digits, '-', '_', '.', '/' and ':'")]
    InvalidSetName { max_bytes: usize },
    #[error("there would be more Classifiers than the limit of {MAX_CLASSIFIERS}")]
    TooManyClassifiers,
    #[error("profile/{profile}: {cycle}")]
    DependencyCycle { profile: ProfileName, cycle: String },
    #[error(
        "this would bring back {change}, which was undone; change it, or run `towline rollout \
         retry {profile}`"
    )]
    RepeatsUndoneRevision {
        profile: ProfileName,
        change: String,
    },
    #[error("{location}: window/{window} never opens, since {cause}")]
    WindowNeverOpens {
        location: String,
        window: String,
        cause: String,
    },
    #[error("the hub stores at most {} Windows", towline_model::MAX_WINDOWS)]
    TooManyWindows,
    #[error("the hub stores at most {} Registries", towline_model::MAX_REGISTRIES)]
    TooManyRegistries,
    #[error(
        "rollout/{first} and rollout/{second} are both for profile/{profile}; keep one of the two"
    )]
    DuplicateRollouts {
        first: String,
        second: String,
        profile: String,
    },
    #[error(
        "healthrule/{first} and healthrule/{second} are for the same group and kind; keep one of \
         the two"
    )]
    DuplicateHealthRules { first: String, second: String },
    #[error("all HealthRules together would pass the limit of {} MiB", MAX_RULES_BYTES >> 20)]
    HealthRulesTooLarge,
}

/// Why a bundle is not signed, or a receipt is not acknowledged.
#[derive(Debug, Clone, thiserror::Error)]
pub enum BundleError {
    #[error("cannot read the list of contents: {0}")]
    UnreadableContents(String),
    #[error("the list of contents is over the limit of {} MiB", MAX_MANIFEST_BYTES >> 20)]
    ContentsTooLarge,
    /// `warning` explains the hold, and how to end it.
    #[error("the cluster {cluster} is {warning}")]
    ClusterHeld {
        cluster: ClusterName,
        warning: String,
    },
    #[error("the cluster's assignment changed while the bundle was being made; run this again")]
    AssignmentChanged,
    #[error(
        "the values of {} come from Secrets, and the hub does not have the key of {cluster} yet; \
         pass --passphrase-file, or acknowledge a receipt from the site first",
        .releases.join(", ")
    )]
    NoKeyForSecrets {
        releases: Vec<String>,
        cluster: ClusterName,
    },
    /// The assignment could not be encrypted. This holds the cause.
    #[error("{0}")]
    Encryption(String),
    /// The receipt is malformed, or its signature is wrong. This holds the cause.
    #[error("{0}")]
    UnreadableReceipt(String),
    #[error(
        "the receipt is signed by the key {key}, and {cluster} has the key {pinned}; if the site \
         was replaced, run `towline cluster reset {cluster}` first"
    )]
    ReceiptFromOtherKey {
        cluster: ClusterName,
        key: Digest,
        pinned: Digest,
    },
    #[error(
        "the receipt's key {key} was revoked; to give the site a new one, delete its Secret \
         towline.identity and restart its agent"
    )]
    ReceiptKeyRevoked { key: Digest },
    #[error("the receipt is from a site that trusts another hub's bundle key")]
    ReceiptForOtherHub,
    #[error(
        "the receipt is older than what the hub has heard from {cluster}; if the site was \
         restored from a snapshot, pass --force"
    )]
    ReceiptOutdated { cluster: ClusterName },
}
