//! Why a change is refused for going round the stages of a rollout.

use towline_model::ProfileName;

#[derive(Debug, Clone, thiserror::Error)]
pub enum BypassError {
    /// `item` is the key of a release, or the id of a plain object.
    #[error(
        "this would move {item} from profile/{from} to profile/{to} on {clusters} clusters, and \
         profile/{to} has no stages, so nothing was changed; apply a Rollout for profile/{to} with \
         it, or take the stages away from profile/{from} first"
    )]
    MoveOutOfStages {
        item: String,
        from: ProfileName,
        to: ProfileName,
        clusters: usize,
    },
    /// The change cannot be staged as it is, and goes ahead if an operator confirms it.
    #[error("{problem}, or repeat with --yes")]
    Unconfirmed { problem: String },
}
