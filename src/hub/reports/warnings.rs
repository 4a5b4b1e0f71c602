//! The warnings that `towline describe cluster` shows. Events use the same texts.

use towline_model::ClusterName;
use towline_model::text::format_age;

use crate::store::{AgentFacts, CloneSighting, Cluster};

/// How long after a clone last connected the cluster shows a warning about it.
const CLONE_WARNING_SECONDS: i64 = 600;

/// Returns what an operator should know about the cluster at `now`.
pub fn of_cluster(cluster: &Cluster, now: i64) -> Vec<String> {
    let mut warnings = Vec::new();
    if !cluster.agent.outage.is_empty() {
        warnings.push(cluster.agent.outage.clone());
    }
    if cluster.attributes.paused {
        warnings.push(format!(
            "paused: it keeps its assignment until `towline resume cluster {}`",
            cluster.name
        ));
    }
    for profile in &cluster.attributes.pinned_profiles {
        warnings.push(format!(
            "pinned: it keeps profile {profile} as it is until `towline unpin cluster {} --profile \
             {profile}`",
            cluster.name
        ));
    }
    if cluster.held {
        warnings.push(hold(&cluster.name));
    }
    if let Some(sighting) = &cluster.clone_sighting
        && now - sighting.time < CLONE_WARNING_SECONDS
    {
        warnings.push(clone_refused(sighting));
    }
    if let Some(warning) = clock_skew(&cluster.agent) {
        warnings.push(warning);
    }
    for (classifier, problem) in &cluster.attributes.facts.problems {
        warnings.push(format!("classifier {classifier}: {problem}"));
    }
    warnings
}

/// Explains a hold, and how to end it.
pub fn hold(cluster: &ClusterName) -> String {
    format!(
        "held: the hub may have lost history, and the site may run an assignment that it never \
         issued; check `towline resume cluster {cluster} --dry-run`, then resume it"
    )
}

pub(super) fn clone_refused(sighting: &CloneSighting) -> String {
    format!(
        "a clone (instance {}) connected with this cluster's identity and was refused; enrol it \
         under a name of its own",
        sighting.instance
    )
}

/// Returns `None` if the site's clock is close enough to the hub's.
pub(super) fn clock_skew(agent: &AgentFacts) -> Option<String> {
    let direction = match agent.skew_seconds {
        0 => return None,
        1.. => "ahead of",
        _ => "behind",
    };
    let amount = format_age(agent.skew_seconds.unsigned_abs());
    Some(format!(
        "clock skew: the site's clock is {amount} {direction} the hub's"
    ))
}

#[cfg(test)]
mod tests {
    use towline_model::Labels;

    use super::*;

    #[test]
    fn a_clone_is_warned_of_for_ten_minutes() {
        let seen = 1_000;
        let mut cluster = Cluster::new("site".parse().unwrap(), Labels::new(), 0);
        cluster.clone_sighting = Some(CloneSighting {
            time: seen,
            instance: "agent-2".to_owned(),
        });

        for (case, now, warning_count) in [
            ("at once", seen, 1),
            ("just under ten minutes later", seen + 599, 1),
            ("ten minutes later", seen + 600, 0),
        ] {
            assert_eq!(of_cluster(&cluster, now).len(), warning_count, "{case}");
        }
    }
}
