//! How an operator moves a rollout on: approve and promote.

use towline_model::{Actor, Invalid, RolloutGate};

use super::member::RolloutMember;
use super::state::ProfileState;

impl ProfileState {
    /// Opens the gate at which the rollout waits, and returns the name of its stage. If it waits at
    /// none, the next manual stage is approved in advance, which does not make it start sooner.
    pub fn approve(&mut self) -> Result<String, Invalid> {
        let Some(progress) = &mut self.history.progress else {
            return Err(self.no_rollout());
        };

        let stage_name = match progress.gate.take() {
            Some(RolloutGate::RolloutLost(_)) => {
                progress.lost_rollout = None;
                return Ok(self.policy.stages[0].name.clone());
            }
            Some(RolloutGate::Unproven(stage_name) | RolloutGate::NoClusters(stage_name)) => {
                progress.passed_stages.insert(stage_name.clone());
                return Ok(stage_name);
            }
            Some(RolloutGate::Approval(stage_name)) => stage_name,
            None => {
                let next_manual = self.policy.stages.iter().find(|stage| {
                    stage.is_manual
                        && !progress.passed_stages.contains(&stage.name)
                        && !progress.approved_stages.contains(&stage.name)
                });
                let Some(stage) = next_manual else {
                    let message = "no stage of this rollout waits for approval";
                    return Err(Invalid(message.to_owned()));
                };
                stage.name.clone()
            }
        };
        progress.approved_stages.insert(stage_name.clone());
        Ok(stage_name)
    }

    /// Skips the remaining stages, so that all of `members` get the target revision now.
    pub fn promote(&mut self, members: &[RolloutMember], actor: Actor) -> Result<(), Invalid> {
        if self.history.progress.is_none() {
            return Err(self.no_rollout());
        }
        self.require_unpaused()?;
        self.complete(members, format!("{} promoted it", actor.name), actor.now);
        Ok(())
    }

    /// Promotes the target revision if its rollout is under way, and lets all that is assigned
    /// ignore the sites' windows. Later changes wait for them again.
    pub fn promote_now(&mut self, members: &[RolloutMember], actor: Actor) -> Result<(), Invalid> {
        self.require_unpaused()?;
        if self.history.progress.is_some() {
            self.promote(members, actor)?;
        }
        self.history.window_overrides += 1;
        self.history.overridden_revision = self.history.target;
        Ok(())
    }

    fn require_unpaused(&self) -> Result<(), Invalid> {
        if self.is_paused_by_operator() {
            return Err(Invalid(format!(
                "profile {} is paused or a dry run; end that first",
                self.profile.name
            )));
        }
        Ok(())
    }

    fn no_rollout(&self) -> Invalid {
        let name = &self.profile.name;
        Invalid(format!("profile {name} has no rollout under way"))
    }
}
