//! Finds out why a pod does not run, which is usually also why its workload is not healthy.

use std::fmt;

use serde::Deserialize;
use serde_json::Value;

use super::condition::Condition;
use super::reason::failure_reason_in;
use super::verdict::HealthVerdict;
use crate::{Health, LabelSelector, Labels};

/// Judges a Pod that is itself an object of a release.
pub fn judge_pod(pod: &Value) -> HealthVerdict {
    let phase = &pod["status"]["phase"];
    if phase == "Succeeded" {
        return HealthVerdict::HEALTHY;
    }
    if phase == "Failed" {
        return container_statuses(pod)
            .find_map(judge_failed_container)
            .unwrap_or_else(|| HealthVerdict::degraded("it has failed"));
    }

    if let Some(problem) = pod_problem(pod) {
        problem
    } else if Condition::find_true(pod, "Ready").is_some() {
        HealthVerdict::HEALTHY
    } else {
        HealthVerdict::progressing("it is not ready")
    }
}

/// Returns the verdict for a pod that has a stuck container, or that cannot be scheduled. Returns
/// `None` if the pod is being deleted, or if nothing is wrong that time would not mend.
pub fn pod_problem(pod: &Value) -> Option<HealthVerdict> {
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        return None;
    }
    if let Some(verdict) = container_statuses(pod).find_map(judge_stuck_container) {
        return Some(verdict);
    }

    let scheduled = Condition::find(pod, "PodScheduled")?;
    if scheduled.is_true() {
        return None;
    }
    Some(scheduled.verdict(Health::Progressing))
}

/// Finds the first container that has exited with an error. Returns its name, and a description of
/// the exit such as `exit code 137 (OOMKilled)`.
pub fn failed_container(pod: &Value) -> Option<(&str, String)> {
    container_statuses(pod).find_map(|container| {
        let exit = latest_failed_exit(container)?;
        Some((text_of(&container["name"]), exit.to_string()))
    })
}

/// Returns the selector that finds a workload's pods. Returns `None` for a kind that has no pods,
/// and for an empty selector, which would find every pod.
pub fn pod_selector(group: &str, kind: &str, object: &Value) -> Option<LabelSelector> {
    let written = &object["spec"]["selector"];
    let selector = match (group, kind) {
        ("apps", _) | ("batch", "Job") => LabelSelector::deserialize(written).ok()?,
        ("", "ReplicationController") => LabelSelector {
            match_labels: Labels::deserialize(written).ok()?,
            ..LabelSelector::default()
        },
        _ => return None,
    };
    if selector.is_empty() {
        None
    } else {
        Some(selector)
    }
}

/// Returns the statuses of the init containers, and then those of the others.
fn container_statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    ["initContainerStatuses", "containerStatuses"]
        .into_iter()
        .filter_map(|list| pod["status"][list].as_array())
        .flatten()
}

/// Returns the verdict for a container that has exited with an error, if it has.
fn judge_failed_container(container: &Value) -> Option<HealthVerdict> {
    let name = text_of(&container["name"]);
    let exit = latest_failed_exit(container)?;
    let verdict = HealthVerdict::degraded(format!("container {name}: {exit}"));
    Some(verdict.with_reason(failure_reason_in(exit.reason)))
}

/// Returns the verdict for a container that cannot start or keeps crashing, if that is so.
///
/// The kubelet alternates between trying and backing off, both for pulls and for restarts. The two
/// phases get the same message here, so that the release's status does not flap with them.
fn judge_stuck_container(container: &Value) -> Option<HealthVerdict> {
    let name = text_of(&container["name"]);
    let waiting = &container["state"]["waiting"];
    let reason = text_of(&waiting["reason"]);

    if matches!(reason, "ErrImagePull" | "ImagePullBackOff") {
        let image = text_of(&container["image"]);
        let message = format!("container {name}: ImagePullBackOff for {image}");
        return Some(HealthVerdict::degraded(message).with_reason(Some("ImagePullBackOff")));
    }

    let has_restarted = container["restartCount"].as_u64().unwrap_or(0) > 0;
    let has_crashed_again = has_restarted && failed_exit(&container["state"]).is_some();
    if reason == "CrashLoopBackOff" || has_crashed_again {
        let message = match latest_failed_exit(container) {
            Some(exit) => format!("container {name}: CrashLoopBackOff after {exit}"),
            None => format!("container {name}: CrashLoopBackOff"),
        };
        return Some(HealthVerdict::degraded(message).with_reason(Some("CrashLoopBackOff")));
    }

    // These are reasons such as `CreateContainerConfigError` and `InvalidImageName`.
    if reason.contains("Err") || reason.starts_with("Invalid") {
        let message = text_of(&waiting["message"]);
        let verdict = HealthVerdict::degraded(format!("container {name}: {reason}: {message}"));
        return Some(verdict.with_reason(failure_reason_in(reason)));
    }
    None
}

/// A container's termination with an exit code other than 0.
struct FailedExit<'a> {
    code: i64,
    /// The kubelet's reason, such as `OOMKilled`. It may be empty.
    reason: &'a str,
}

impl fmt::Display for FailedExit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reason {
            "" | "Error" => write!(f, "exit code {}", self.code),
            reason => write!(f, "exit code {} ({reason})", self.code),
        }
    }
}

fn latest_failed_exit(container: &Value) -> Option<FailedExit<'_>> {
    failed_exit(&container["state"]).or_else(|| failed_exit(&container["lastState"]))
}

fn failed_exit(state: &Value) -> Option<FailedExit<'_>> {
    let terminated = &state["terminated"];
    let code = terminated["exitCode"].as_i64()?;
    let reason = text_of(&terminated["reason"]);
    (code != 0).then_some(FailedExit { code, reason })
}

fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
