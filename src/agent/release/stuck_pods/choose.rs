//! Finds the one pod that holds up a StatefulSet's update. Nothing here does I/O or reads a clock.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use towline_model::health::{self, Condition};

use crate::release::json;
use crate::release::kubernetes::metadata::{self, is_being_deleted};

/// The patience with a revision that was replaced before any pod got ready on it.
const PATIENCE_IF_ABANDONED: Duration = Duration::from_secs(3);
/// The patience with a pod that crashes, cannot start or cannot be scheduled.
const PATIENCE_IF_FAILING: Duration = Duration::from_secs(10);
/// The patience with a new set's first revision, if nothing shows that it ever worked.
const PATIENCE_IF_NEVER_READY: Duration = Duration::from_secs(45);
/// The patience with a revision that has worked. Its pod may be recovering its data.
const PATIENCE_IF_PROVEN: Duration = Duration::from_secs(600);

/// A pod that was created within this many seconds of its set is one of the set's first.
const FIRST_POD_SECONDS: i64 = 60;
/// The kubelet writes a pod's start time and its first conditions within this many seconds.
const FIRST_STATUS_SECONDS: i64 = 2;

/// A pod that is not ready, on a revision that the controller is to replace.
pub struct BlockingPod<'a> {
    pub pod: &'a Value,
    /// How long it may go on holding up the update before it counts as stuck.
    pub patience: Duration,
    /// Whether the controller could create it anew on the old revision. In a set that has no
    /// `rollingUpdate`, it does so below as many ordinals as there are pods on that revision.
    pub may_return_unchanged: bool,
}

/// Returns the pod that the update of `set` waits for, if deleting it would let the update go on.
/// `pods` are those that the set's selector matches.
pub fn find_blocking_pod<'a>(set: &Value, pods: &'a [Value]) -> Option<BlockingPod<'a>> {
    let spec = &set["spec"];
    let update_revision = json::non_empty_text(&set["status"]["updateRevision"])?;
    let is_observed = set["status"]["observedGeneration"] == set["metadata"]["generation"];
    if !is_observed || is_being_deleted(set) || spec["updateStrategy"]["type"] == "OnDelete" {
        return None;
    }

    let replicas = replicas_by_index(set, pods);
    // One pod is replaced at a time, whether by the controller or by us.
    if replicas.values().any(|pod| is_being_deleted(pod)) {
        return None;
    }
    let (index, pod) = if spec["podManagementPolicy"] == "Parallel" {
        highest_unready(set, &replicas, update_revision)?
    } else {
        lowest_unready(&replicas)?
    };
    let rolling_update = &spec["updateStrategy"]["rollingUpdate"];
    if index < rolling_update["partition"].as_u64().unwrap_or(0)
        || revision_of(pod) == update_revision
    {
        return None;
    }
    let current_count = set["status"]["currentReplicas"].as_u64().unwrap_or(0);
    Some(BlockingPod {
        pod,
        patience: patience_with(pod, set, &replicas),
        may_return_unchanged: rolling_update.is_null() && index < current_count,
    })
}

fn desired_count(set: &Value) -> u64 {
    set["spec"]["replicas"].as_u64().unwrap_or(1)
}

/// Returns the set's own pods that it wants to have, counted from its first ordinal.
fn replicas_by_index<'a>(set: &Value, pods: &'a [Value]) -> BTreeMap<u64, &'a Value> {
    let first_ordinal = set["spec"]["ordinals"]["start"].as_u64().unwrap_or(0);
    let index_of = |pod: &Value| {
        let (_, ordinal) = metadata::name(pod).rsplit_once('-')?;
        let index = ordinal.parse::<u64>().ok()?.checked_sub(first_ordinal)?;
        (index < desired_count(set)).then_some(index)
    };
    let is_own = |pod: &&Value| {
        let mut owners = metadata::owner_references(pod).iter();
        owners.any(|owner| owner["uid"] == metadata::uid(set))
    };
    let own_pods = pods.iter().filter(is_own);
    own_pods
        .filter_map(|pod| Some((index_of(pod)?, pod)))
        .collect()
}

/// The controller of an ordered set creates a pod only when all lower ones are ready. So deleting
/// any other than the lowest unready pod would just leave a gap.
fn lowest_unready<'a>(replicas: &BTreeMap<u64, &'a Value>) -> Option<(u64, &'a Value)> {
    let mut index = 0;
    while is_ready(replicas.get(&index)?) {
        index += 1;
    }
    Some((index, replicas[&index]))
}

/// In a parallel set, no further pod goes while one is missing, or is unready on the new revision.
fn highest_unready<'a>(
    set: &Value,
    replicas: &BTreeMap<u64, &'a Value>,
    update_revision: &str,
) -> Option<(u64, &'a Value)> {
    let mut unready = replicas.iter().filter(|(_, pod)| !is_ready(pod));
    let is_new_revision_in_doubt = unready
        .clone()
        .any(|(_, pod)| revision_of(pod) == update_revision);
    if is_new_revision_in_doubt || (replicas.len() as u64) < desired_count(set) {
        return None;
    }
    unready.next_back().map(|(index, pod)| (*index, *pod))
}

fn patience_with(pod: &Value, set: &Value, replicas: &BTreeMap<u64, &Value>) -> Duration {
    let revision = revision_of(pod);
    let has_ready_pod = replicas
        .values()
        .any(|other| revision_of(other) == revision && is_ready(other));
    let has_worked = has_ready_pod || was_ready_once(pod);
    if !has_worked && set["status"]["currentRevision"] != revision {
        return PATIENCE_IF_ABANDONED;
    }
    if health::pod_problem(pod).is_some() {
        return PATIENCE_IF_FAILING;
    }

    // A set's current revision is one that all its pods were ready on, unless it is the first.
    let created_after_set = seconds_between(
        &set["metadata"]["creationTimestamp"],
        &pod["metadata"]["creationTimestamp"],
    );
    if !has_worked && created_after_set <= FIRST_POD_SECONDS {
        PATIENCE_IF_NEVER_READY + declared_startup_time(pod)
    } else {
        PATIENCE_IF_PROVEN + declared_startup_time(pod)
    }
}

/// A pod starts out unready, so a later change to unready shows that it was ready in between.
fn was_ready_once(pod: &Value) -> bool {
    json::items(&pod["status"]["conditions"])
        .iter()
        .filter(|condition| condition["type"] == "Ready")
        .any(|ready| {
            seconds_between(&pod["status"]["startTime"], &ready["lastTransitionTime"])
                > FIRST_STATUS_SECONDS
        })
}

/// Returns the longest time that a container's probes allow it for starting.
fn declared_startup_time(pod: &Value) -> Duration {
    let seconds_of = |container: &Value| {
        let number = |probe: &str, field: &str| container[probe][field].as_u64().unwrap_or(0);
        let tries = number("startupProbe", "failureThreshold");
        let startup = tries.saturating_mul(number("startupProbe", "periodSeconds"));
        let delays = ["startupProbe", "readinessProbe", "livenessProbe"]
            .map(|probe| number(probe, "initialDelaySeconds"));
        startup.saturating_add(delays.into_iter().max().unwrap_or(0))
    };
    let containers = json::items(&pod["spec"]["containers"]);
    Duration::from_secs(containers.iter().map(seconds_of).max().unwrap_or(0))
}

/// Returns 0 if either of the two is not a time.
fn seconds_between(earlier: &Value, later: &Value) -> i64 {
    let seconds = |time: &Value| Some(time.as_str()?.parse::<Timestamp>().ok()?.as_second());
    match (seconds(earlier), seconds(later)) {
        (Some(earlier), Some(later)) => later - earlier,
        _ => 0,
    }
}

fn revision_of(pod: &Value) -> &str {
    json::text(&pod["metadata"]["labels"]["controller-revision-hash"])
}

fn is_ready(pod: &Value) -> bool {
    Condition::find_true(pod, "Ready").is_some()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const START: &str = "2026-01-01T00:00:00Z";
    const NEXT_DAY: &str = "2026-01-02T00:00:00Z";

    /// A set of three whose current revision is `old`, and which is being updated to `new`.
    fn set_with(mut spec: Value) -> Value {
        spec["replicas"] = 3.into();
        json!({
            "metadata": {"uid": "set", "generation": 3, "creationTimestamp": START},
            "spec": spec,
            "status": {"observedGeneration": 3, "currentRevision": "old", "updateRevision": "new"},
        })
    }

    /// Each word is a pod's revision. It ends in `!` if the pod is unready, and in `x` if it is
    /// being deleted. A missing pod is `-`.
    fn pods(words: &str) -> Vec<Value> {
        let pod = |(ordinal, word): (usize, &str)| {
            let ready = if word.ends_with('!') { "False" } else { "True" };
            json!({
                "metadata": {
                    "name": format!("db-{ordinal}"),
                    "labels": {"controller-revision-hash": &word[..3]},
                    "ownerReferences": [{"uid": "set"}],
                    "creationTimestamp": START,
                    "deletionTimestamp": word.ends_with('x').then_some(START),
                },
                "status": {
                    "startTime": START,
                    "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": START}],
                },
            })
        };
        let present = words
            .split(' ')
            .enumerate()
            .filter(|(_, word)| *word != "-");
        present.map(pod).collect()
    }

    #[test]
    fn only_the_pod_that_the_controller_waits_for_is_chosen() {
        let ordered = set_with(json!({}));
        let parallel = set_with(json!({"podManagementPolicy": "Parallel"}));
        let on_delete = set_with(json!({"updateStrategy": {"type": "OnDelete"}}));
        let partition = set_with(json!({"updateStrategy": {"rollingUpdate": {"partition": 2}}}));
        let from_one = set_with(json!({"ordinals": {"start": 1}}));
        let mut unobserved = ordered.clone();
        unobserved["metadata"]["generation"] = 4.into();
        for (case, set, words, expected) in [
            ("a bad revision", &ordered, "old old bad!", Some("db-2")),
            ("all are ready", &ordered, "old old bad", None),
            ("the new one is slow", &ordered, "old old new!", None),
            ("the lowest first", &ordered, "old bad! bad!", Some("db-1")),
            ("one at a time", &ordered, "new! bad! bad!", None),
            ("a lower one is missing", &ordered, "- old bad!", None),
            ("one is going", &ordered, "old bad! badx", None),
            ("it is surplus", &ordered, "old old old bad!", None),
            ("OnDelete", &on_delete, "old old bad!", None),
            ("below the partition", &partition, "old bad! new", None),
            ("at the partition", &partition, "old old bad!", Some("db-2")),
            ("other ordinals", &from_one, "- old old bad!", Some("db-3")),
            ("an old status", &unobserved, "old old bad!", None),
            ("parallel", &parallel, "bad! bad! old", Some("db-1")),
            ("parallel, in doubt", &parallel, "bad! bad! new!", None),
            ("parallel, with a gap", &parallel, "bad! bad! -", None),
        ] {
            let pods = pods(words);
            let chosen = find_blocking_pod(set, &pods).map(|found| metadata::name(found.pod));
            assert_eq!(chosen, expected, "{case}");
        }
    }

    #[test]
    fn a_pod_gets_more_time_the_better_its_revision_has_worked() {
        type Edit = fn(&mut Value);
        let as_it_is: Edit = |_| {};
        let crashing: Edit = |pod| {
            let state = json!({"waiting": {"reason": "CrashLoopBackOff"}});
            pod["status"]["containerStatuses"] = json!([{"state": state}]);
        };
        let once_ready: Edit =
            |pod| pod["status"]["conditions"][0]["lastTransitionTime"] = NEXT_DAY.into();
        let recreated: Edit = |pod| pod["metadata"]["creationTimestamp"] = NEXT_DAY.into();
        let probed: Edit = |pod| {
            let probe = json!({"periodSeconds": 10, "failureThreshold": 30});
            pod["spec"] = json!({"containers": [{"startupProbe": probe}]});
        };
        for (case, words, edit, expected_seconds) in [
            ("an abandoned revision", "bad! old old", as_it_is, 3),
            ("it works for others", "bad! bad bad", as_it_is, 600),
            ("slow on the old one", "old! old old", as_it_is, 600),
            ("crashing on the old one", "old! old old", crashing, 10),
            ("a first install", "old! - -", as_it_is, 45),
            ("with a long startup", "old! - -", probed, 345),
            ("all restart together", "old! old! old!", once_ready, 600),
            ("all were evicted", "old! - -", recreated, 600),
        ] {
            let mut pods = pods(words);
            edit(&mut pods[0]);
            let found = find_blocking_pod(&set_with(json!({})), &pods).unwrap();
            assert_eq!(found.patience.as_secs(), expected_seconds, "{case}");
        }
    }
}
