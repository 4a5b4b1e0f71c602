//! Says whether Helm 3's `--wait` would pass a workload that is not healthy.
//!
//! Helm 3 allows as many missing pods as a rolling update does, and does not wait for a workload
//! whose pods are only updated on deletion. Charts rely on that, as when a post-install hook makes
//! the pods ready.

use serde_json::Value;

/// How near a workload that is not healthy is to what Helm 3 waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum HelmReadiness {
    NotReady,
    /// Helm 3 passes it although no pod may work, as when its only pod is allowed to be missing.
    ReadyInName,
    Ready,
}

/// How many new pods a workload has, and how many Helm 3 wants.
struct NewPods {
    needed: u64,
    ready: u64,
    /// Those that have been ready for `minReadySeconds`.
    available: u64,
}

impl HelmReadiness {
    /// Judges an object of any kind. Health and Helm 3 differ only about workloads.
    pub fn of(group: &str, kind: &str, live: &Value) -> Self {
        let is_observed = live["status"]["observedGeneration"] == live["metadata"]["generation"];
        if group != "apps" || !is_observed || !live["metadata"]["deletionTimestamp"].is_null() {
            return Self::NotReady;
        }
        if live["spec"]["updateStrategy"]["type"] == "OnDelete" {
            return Self::Ready;
        }
        let pods = match kind {
            "Deployment" => Some(new_pods_of_deployment(live)),
            "DaemonSet" => new_pods_of_daemon_set(live),
            _ => None,
        };
        match pods {
            Some(pods) if pods.available >= pods.needed.max(1) => Self::Ready,
            Some(pods) if pods.ready >= pods.needed => Self::ReadyInName,
            _ => Self::NotReady,
        }
    }
}

fn new_pods_of_deployment(deployment: &Value) -> NewPods {
    let count = |field: &str| deployment["status"][field].as_u64().unwrap_or(0);
    let desired = deployment["spec"]["replicas"].as_u64().unwrap_or(1);
    let limit = &deployment["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"];
    // The status does not say which pods are ready, so all old ones are taken to be among them.
    let old = count("replicas").saturating_sub(count("updatedReplicas"));
    NewPods {
        needed: desired.saturating_sub(in_hundredths(limit, desired) / 100),
        ready: count("readyReplicas").saturating_sub(old),
        available: count("availableReplicas").saturating_sub(old),
    }
}

/// Returns `None` while some node still has an old pod.
fn new_pods_of_daemon_set(set: &Value) -> Option<NewPods> {
    let count = |field: &str| set["status"][field].as_u64().unwrap_or(0);
    let desired = count("desiredNumberScheduled");
    let limit = &set["spec"]["updateStrategy"]["rollingUpdate"]["maxUnavailable"];
    (count("updatedNumberScheduled") == desired).then(|| NewPods {
        needed: desired.saturating_sub(in_hundredths(limit, desired).div_ceil(100)),
        ready: count("numberReady"),
        available: count("numberAvailable"),
    })
}

/// Returns a number, or a percentage of `total`, in hundredths. Each kind rounds it differently.
fn in_hundredths(limit: &Value, total: u64) -> u64 {
    let percent = limit.as_str().and_then(|text| text.strip_suffix('%'));
    match percent.and_then(|percent| percent.parse::<u64>().ok()) {
        Some(percent) => percent.saturating_mul(total),
        None => limit.as_u64().unwrap_or(0).saturating_mul(100),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::HelmReadiness::*;
    use super::*;

    #[test]
    fn a_deployment_may_lack_as_many_new_pods_as_its_strategy_allows() {
        // The columns are `maxUnavailable`, and the pods that are wanted, old and ready.
        let cases = [
            ("three of four", json!("25%"), 4, 0, 3, Ready),
            ("a percentage rounds down", json!("25%"), 3, 0, 2, NotReady),
            ("old pods do not count", json!("25%"), 4, 3, 4, NotReady),
            (
                "the only pod may be missing",
                json!(1),
                1,
                0,
                0,
                ReadyInName,
            ),
            ("the strategy is Recreate", Value::Null, 4, 0, 3, NotReady),
        ];
        for (case, limit, wanted, old, ready, expected) in cases {
            let strategy = json!({"rollingUpdate": {"maxUnavailable": limit}});
            let live = json!({
                "spec": {"replicas": wanted, "strategy": strategy},
                "status": {"replicas": wanted, "updatedReplicas": wanted - old,
                    "readyReplicas": ready, "availableReplicas": ready},
            });
            assert_eq!(
                HelmReadiness::of("apps", "Deployment", &live),
                expected,
                "{case}"
            );
        }
    }

    #[test]
    fn a_daemon_set_may_lack_pods_once_all_are_updated() {
        // The columns are the strategy, and the pods that are wanted, updated and ready.
        let cases = [
            ("a node is down", "RollingUpdate", 3, 3, 2, Ready),
            ("two nodes are down", "RollingUpdate", 3, 3, 1, NotReady),
            ("an old pod is left", "RollingUpdate", 3, 2, 3, NotReady),
            ("a single node", "RollingUpdate", 1, 1, 0, ReadyInName),
            ("no update to wait for", "OnDelete", 3, 0, 0, Ready),
        ];
        for (case, strategy, wanted, updated, ready, expected) in cases {
            let strategy = json!({"type": strategy, "rollingUpdate": {"maxUnavailable": "10%"}});
            let mut live = json!({
                "spec": {"updateStrategy": strategy},
                "status": {"desiredNumberScheduled": wanted, "updatedNumberScheduled": updated,
                    "numberReady": ready, "numberAvailable": ready},
            });
            assert_eq!(
                HelmReadiness::of("apps", "DaemonSet", &live),
                expected,
                "{case}"
            );

            live["metadata"] = json!({"generation": 2});
            let unobserved = HelmReadiness::of("apps", "DaemonSet", &live);
            assert_eq!(unobserved, NotReady, "{case}");
        }
    }
}
