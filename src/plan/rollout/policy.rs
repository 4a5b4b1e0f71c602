//! The stages through which a profile's revisions spread, with the defaults filled in.

use towline_model::text::parse_duration;
use towline_model::{
    Approval, Labels, OnFailure, Profile, Rollout, RuleName, Selector, Share, Stage,
};

const DEFAULT_TIMEOUT_SECONDS: i64 = 600;

#[derive(Debug, Clone)]
pub struct RolloutPolicy {
    /// The Rollout that it is from.
    pub source: Option<RuleName>,
    /// The last takes every cluster that is left.
    pub stages: Vec<PolicyStage>,
    /// The profile's own, over all stages.
    pub max_update: Option<Share>,
    pub max_failures: Share,
    pub on_failure: OnFailure,
}

#[derive(Debug, Clone, Default)]
pub struct PolicyStage {
    pub name: String,
    pub selector: Selector,
    pub soak_seconds: i64,
    /// Without a Rollout there is none: a cluster keeps its slot until it is healthy, as in Sveltos.
    pub timeout_seconds: Option<i64>,
    pub max_update: Option<Share>,
    pub is_manual: bool,
}

impl From<&Stage> for PolicyStage {
    fn from(stage: &Stage) -> Self {
        let seconds =
            |text: &Option<String>| Some(parse_duration(text.as_ref()?).ok()?.as_secs() as i64);
        Self {
            name: stage.name.clone(),
            selector: stage.cluster_selector.clone(),
            soak_seconds: seconds(&stage.soak).unwrap_or(0),
            timeout_seconds: seconds(&stage.timeout).or(Some(DEFAULT_TIMEOUT_SECONDS)),
            max_update: stage.max_update,
            is_manual: stage.approval == Approval::Manual,
        }
    }
}

impl RolloutPolicy {
    /// A Rollout that names the profile beats those that select it, of which the first by name counts.
    pub fn of(profile: &Profile, rollouts: &[Rollout]) -> Self {
        let names = |rollout: &&Rollout| rollout.spec.profile.as_ref() == Some(&profile.name);
        let selects = |rollout: &&Rollout| {
            rollout
                .spec
                .profile_selector
                .as_ref()
                .is_some_and(|selector| selector.matches(&profile.labels))
        };
        let rollout = rollouts
            .iter()
            .find(names)
            .or_else(|| rollouts.iter().find(selects));
        let mut stages = Vec::from_iter(
            rollout
                .iter()
                .flat_map(|rollout| &rollout.spec.stages)
                .map(PolicyStage::from),
        );
        if stages.last().is_none_or(|last| !last.selector.is_empty()) {
            // No stage of an operator's can have such a name.
            let (name, timeout_seconds) = rollout.map_or(("(all)", None), |_| {
                ("(others)", Some(DEFAULT_TIMEOUT_SECONDS))
            });
            stages.push(PolicyStage {
                name: name.to_owned(),
                timeout_seconds,
                ..PolicyStage::default()
            });
        }
        Self {
            source: rollout.map(|rollout| rollout.name.clone()),
            stages,
            max_update: profile
                .spec
                .max_update
                .filter(|share| share.limit(1).is_some()),
            max_failures: rollout.map_or(Share::Percent(100), |rollout| {
                rollout.spec.max_failures.unwrap_or(Share::Count(0))
            }),
            on_failure: rollout
                .map(|rollout| rollout.spec.on_failure)
                .unwrap_or_default(),
        }
    }

    pub fn is_staged(&self) -> bool {
        self.source.is_some() || self.max_update.is_some()
    }

    pub fn stage_of(&self, labels: &Labels) -> usize {
        self.stages
            .iter()
            .position(|stage| stage.selector.matches(labels))
            .unwrap_or(self.stages.len() - 1)
    }
}
