//! The `rollout` commands. `status` describes a profile's rollout, and `steer` has the actions.

mod status;
mod steer;

pub use status::status;
pub use steer::steer;
use towline_plan::ProfileState;

use crate::error::{CommandError, Result};
use crate::reconciler::inputs;
use crate::store::Tx;

/// Returns the named profile, or an error that suggests a similar name.
pub(super) async fn find_profile(tx: &mut Tx, name: &str) -> Result<ProfileState> {
    let states = inputs::profile_states(tx).await?;
    if let Some(state) = states
        .iter()
        .find(|state| state.profile.name.as_str() == name)
    {
        return Ok(state.clone());
    }
    let known = states.iter().map(|state| state.profile.name.as_str());
    Err(CommandError::not_found("profile", name, known).into())
}
