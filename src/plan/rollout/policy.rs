//! The stages through which a profile's revisions spread, with the defaults filled in.

use towline_model::text::parse_duration;
use towline_model::{
    Approval, CountOrPercent, LabelSelector, Labels, OnFailure, Profile, Rollout, RolloutStage,
    RuleName,
};

/// How long a cluster has to become healthy, in a stage of a Rollout that sets no timeout.
const DEFAULT_TIMEOUT_SECONDS: i64 = 600;
/// The same for a site that is served by bundles.
const DEFAULT_OFFLINE_TIMEOUT_SECONDS: i64 = 30 * 86_400;

// The names of the implicit stages are in parentheses, which no operator's stage name can have.
const ONLY_STAGE_NAME: &str = "(all)";
const REMAINDER_STAGE_NAME: &str = "(others)";

/// How one profile's revisions spread.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RolloutPolicy {
    /// The Rollout that the policy is from. `None` if none applies to the profile.
    pub rollout_name: Option<RuleName>,
    /// The stages in their order. There is at least one, and the last takes every cluster left.
    pub stages: Vec<PolicyStage>,
    /// The profile's own batch limit, which counts over all stages. `None` if it has none.
    pub max_update: Option<CountOrPercent>,
    /// How many clusters may fail before the rollout halts.
    pub max_failures: CountOrPercent,
    /// What happens when the rollout halts.
    pub on_failure: OnFailure,
}

/// One stage of a [`RolloutPolicy`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PolicyStage {
    pub name: String,
    /// A cluster belongs to the first stage whose selector matches it.
    pub selector: LabelSelector,
    /// How long a cluster must stay healthy before it is done.
    pub soak_seconds: i64,
    /// How long a cluster has to become healthy. Without a Rollout this is `None`, and a cluster
    /// keeps its slot until it is healthy, as in Sveltos.
    pub timeout_seconds: Option<i64>,
    /// The same for a site that is served by bundles.
    pub offline_timeout_seconds: Option<i64>,
    /// How many of the stage's clusters may be updating at once. `None` and zero mean all.
    pub max_update: Option<CountOrPercent>,
    /// Whether the stage waits for an operator's approval before it starts.
    pub is_manual: bool,
}

impl From<&RolloutStage> for PolicyStage {
    fn from(stage: &RolloutStage) -> Self {
        let timeout_seconds = seconds_in(stage.timeout.as_deref());
        let offline_timeout_seconds = seconds_in(stage.offline_timeout.as_deref())
            .or(timeout_seconds)
            .unwrap_or(DEFAULT_OFFLINE_TIMEOUT_SECONDS);
        Self {
            name: stage.name.clone(),
            offline_timeout_seconds: Some(offline_timeout_seconds),
            selector: stage.cluster_selector.clone(),
            soak_seconds: seconds_in(stage.soak.as_deref()).unwrap_or(0),
            timeout_seconds: Some(timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS)),
            max_update: stage.max_update,
            is_manual: stage.approval == Approval::Manual,
        }
    }
}

impl RolloutPolicy {
    /// Finds the policy of `profile`. `rollouts` must be in the order of their names.
    pub fn of(profile: &Profile, rollouts: &[Rollout]) -> Self {
        let max_update = profile.spec.max_update.filter(|share| is_limit(*share));
        let Some(rollout) = rollout_for(profile, rollouts) else {
            return Self {
                rollout_name: None,
                stages: vec![PolicyStage {
                    name: ONLY_STAGE_NAME.to_owned(),
                    ..PolicyStage::default()
                }],
                max_update,
                max_failures: CountOrPercent::Percent(100),
                on_failure: OnFailure::default(),
            };
        };

        let mut stages: Vec<_> = rollout.spec.stages.iter().map(PolicyStage::from).collect();
        let covers_every_cluster = stages.last().is_some_and(|last| last.selector.is_empty());
        if !covers_every_cluster {
            stages.push(PolicyStage {
                name: REMAINDER_STAGE_NAME.to_owned(),
                timeout_seconds: Some(DEFAULT_TIMEOUT_SECONDS),
                offline_timeout_seconds: Some(DEFAULT_OFFLINE_TIMEOUT_SECONDS),
                ..PolicyStage::default()
            });
        }
        Self {
            rollout_name: Some(rollout.name.clone()),
            stages,
            max_update,
            max_failures: rollout
                .spec
                .max_failures
                .unwrap_or(CountOrPercent::Count(0)),
            on_failure: rollout.spec.on_failure,
        }
    }

    /// The index in `stages` of the stage to which a cluster with these labels belongs.
    pub fn stage_of(&self, labels: &Labels) -> usize {
        self.stages
            .iter()
            .position(|stage| stage.selector.matches(labels))
            .unwrap_or(self.stages.len() - 1)
    }

    /// Whether a new revision spreads gradually. Otherwise every cluster gets it at once.
    pub fn is_staged(&self) -> bool {
        self.rollout_name.is_some() || self.max_update.is_some()
    }

    /// Whether the profile or `stage` limits how many clusters may be updating at once.
    pub(super) fn has_batch_limit(&self, stage: &PolicyStage) -> bool {
        self.max_update.is_some() || stage.max_update.is_some_and(is_limit)
    }
}

/// A Rollout that names the profile wins over those that select it. Among those, the first wins.
fn rollout_for<'a>(profile: &Profile, rollouts: &'a [Rollout]) -> Option<&'a Rollout> {
    let names_profile = |rollout: &&Rollout| rollout.spec.profile.as_ref() == Some(&profile.name);
    let selects_profile = |rollout: &&Rollout| {
        let selector = rollout.spec.profile_selector.as_ref();
        selector.is_some_and(|selector| selector.matches(&profile.labels))
    };
    let by_name = rollouts.iter().find(names_profile);
    by_name.or_else(|| rollouts.iter().find(selects_profile))
}

/// Whether a `maxUpdate` limits anything. Zero does not.
fn is_limit(share: CountOrPercent) -> bool {
    share.batch_size(1).is_some()
}

fn seconds_in(duration: Option<&str>) -> Option<i64> {
    let duration = parse_duration(duration?).ok()?;
    Some(duration.as_secs() as i64)
}
