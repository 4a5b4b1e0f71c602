//! Why a pod does not run, which is usually why its workload does not.

use serde::Deserialize;
use serde_json::Value;

use super::{Condition, HealthVerdict};
use crate::{Health, Selector};

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    ["initContainerStatuses", "containerStatuses"]
        .into_iter()
        .filter_map(|list| pod["status"][list].as_array())
        .flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Such as `exit code 137 (OOMKilled)`, if the container ended badly.
fn bad_end(state: &Value) -> Option<String> {
    let code = state["terminated"]["exitCode"]
        .as_i64()
        .filter(|code| *code != 0)?;
    Some(match text(&state["terminated"]["reason"]) {
        "" | "Error" => format!("exit code {code}"),
        reason => format!("exit code {code} ({reason})"),
    })
}

fn stuck(container: &Value) -> Option<String> {
    let waiting = &container["state"]["waiting"];
    let name = text(&container["name"]);
    // The kubelet goes to and fro between the two of each pair, and the status should not.
    Some(match text(&waiting["reason"]) {
        "ErrImagePull" | "ImagePullBackOff" => {
            format!(
                "container {name}: ImagePullBackOff for {}",
                text(&container["image"])
            )
        }
        reason
            if reason == "CrashLoopBackOff"
                || (container["restartCount"].as_u64() > Some(0)
                    && bad_end(&container["state"]).is_some()) =>
        {
            let end = bad_end(&container["state"]).or_else(|| bad_end(&container["lastState"]));
            format!(
                "container {name}: CrashLoopBackOff{}",
                end.map(|end| format!(" after {end}")).unwrap_or_default()
            )
        }
        reason if reason.contains("Err") || reason.starts_with("Invalid") => {
            format!("container {name}: {reason}: {}", text(&waiting["message"]))
        }
        _ => return None,
    })
}

/// `None` if nothing is wrong that time would not mend.
pub fn pod_trouble(pod: &Value) -> Option<HealthVerdict> {
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        return None;
    }
    let unschedulable = || {
        let condition =
            Condition::of(pod, "PodScheduled").filter(|condition| !condition.is_true())?;
        Some(HealthVerdict::new(
            Health::Progressing,
            condition.explanation(),
        ))
    };
    containers(pod)
        .find_map(stuck)
        .map(|cause| HealthVerdict::new(Health::Degraded, cause))
        .or_else(unschedulable)
}

/// The container that ended badly, and how.
pub fn failed_container(pod: &Value) -> Option<(&str, String)> {
    containers(pod).find_map(|container| {
        Some((
            text(&container["name"]),
            bad_end(&container["state"]).or_else(|| bad_end(&container["lastState"]))?,
        ))
    })
}

pub fn pod(object: &Value) -> HealthVerdict {
    match (object["status"]["phase"].as_str(), pod_trouble(object)) {
        (Some("Succeeded"), _) => HealthVerdict::HEALTHY,
        (Some("Failed"), _) => {
            let end =
                failed_container(object).map(|(name, end)| format!("container {name}: {end}"));
            HealthVerdict::new(
                Health::Degraded,
                end.unwrap_or_else(|| "it has failed".to_owned()),
            )
        }
        (_, Some(trouble)) => trouble,
        _ if Condition::holding(object, "Ready").is_some() => HealthVerdict::HEALTHY,
        _ => HealthVerdict::new(Health::Progressing, "it is not ready"),
    }
}

/// What finds a workload's pods. `None` for any other kind.
pub fn pod_selector(group: &str, kind: &str, object: &Value) -> Option<Selector> {
    let selector = &object["spec"]["selector"];
    let selector = match (group, kind) {
        ("apps", _) | ("batch", "Job") => Selector::deserialize(selector).ok()?,
        ("", "ReplicationController") => Selector {
            match_labels: Deserialize::deserialize(selector).ok()?,
            ..Selector::default()
        },
        _ => return None,
    };
    Some(selector).filter(|selector| !selector.is_empty())
}
