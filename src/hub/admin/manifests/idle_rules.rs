//! Warns of Rollouts and Windows that govern nothing. With a typing mistake in one, a change would
//! reach every cluster at once, and at any hour.

use towline_model::{Calendar, LabelSelector, Profile, Rollout, Window};

use crate::store::Tx;

/// Returns a warning if the Rollout stages none of `profiles`.
pub fn rollout_warning(rollout: &Rollout, profiles: &[&Profile]) -> Option<String> {
    let problem = match (&rollout.spec.profile, &rollout.spec.profile_selector) {
        (Some(name), _) if profiles.iter().all(|profile| profile.name != *name) => {
            format!("there is no profile {name}")
        }
        (None, Some(selector)) if selects_no_profile(selector, profiles) => {
            "its profileSelector matches no profile".to_owned()
        }
        _ => return None,
    };
    let name = &rollout.name;
    Some(format!("rollout/{name} stages nothing: {problem}"))
}

/// Returns a warning if the Window holds no change back, now or later.
pub fn window_warning(window: &Window, profiles: &[&Profile], tx: &Tx, now: i64) -> Option<String> {
    let spec = &window.spec;
    let in_own_zone = window.in_zone("");
    let has_ended = Calendar::of(&in_own_zone).is_ok_and(|calendar| calendar.is_over(now));
    let selects_no_cluster = || {
        let rows = tx.rows();
        !rows
            .iter()
            .any(|row| row.cluster.is_selected_by(&spec.cluster_selector))
    };

    let problem = if has_ended {
        format!("it ended on {}", spec.to)
    } else if !spec.cluster_selector.is_empty() && selects_no_cluster() {
        "its clusterSelector matches no cluster".to_owned()
    } else if selects_no_profile(&spec.profile_selector, profiles) {
        "its profileSelector matches no profile".to_owned()
    } else {
        return None;
    };
    let name = &window.name;
    Some(format!("window/{name} governs nothing: {problem}"))
}

/// An empty selector has no mistake in it, even if there is no profile yet.
fn selects_no_profile(selector: &LabelSelector, profiles: &[&Profile]) -> bool {
    let mut all_labels = profiles.iter().map(|profile| &profile.labels);
    !selector.is_empty() && !all_labels.any(|labels| selector.matches(labels))
}
