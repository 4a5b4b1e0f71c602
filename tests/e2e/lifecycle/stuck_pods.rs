//! Tests of StatefulSets whose update waits for a pod that never gets ready.

use super::*;

/// A StatefulSet of two. Its pods never get ready if `image` starts with `bad`.
fn stateful_set(name: &str, image: &str, strategy: &Value) -> String {
    let simulate = if image.starts_with("bad") {
        "unready"
    } else {
        ""
    };
    json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": name},
        "spec": {
            "replicas": 2,
            "serviceName": name,
            "updateStrategy": strategy,
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name}, "annotations": {"simulate": simulate}},
                "spec": {"containers": [{"name": "db", "image": image}]},
            },
        },
    })
    .to_string()
}

fn image_of(site: &Site, pod: &str) -> Value {
    site.get(&format!("pods/{pod}"))["spec"]["containers"][0]["image"].clone()
}

#[test]
fn a_pod_on_a_bad_revision_is_replaced_and_one_that_is_slow_or_protected_is_not() {
    let (hub, site, agent) = start_hub_and_agent();
    let rolling = json!({"type": "RollingUpdate"});
    let profile_with = |image: &str, protection: &Value| {
        let sets = [
            stateful_set("db", image, &rolling),
            stateful_set("slow", image, &rolling),
            stateful_set("guarded", image, protection),
        ];
        web_profile(&site, json!({"extra": sets}))
    };
    apply_and_wait(&hub, &profile_with("good:1", &rolling));

    // One set's pod is slow on the good revision. The other two sets get stuck on the bad one.
    let unready = json!({"metadata": {"annotations": {"simulate": "unready"}}});
    patch(&site, "pods/slow-0", &unready);
    hub.await_message("web", "slow: 1 of 2 replicas are ready");
    hub.apply(&profile_with("bad:2", &rolling));
    eventually_eq(|| image_of(&site, "db-1"), "bad:2");
    eventually_eq(|| image_of(&site, "guarded-1"), "bad:2");
    let spared_uids = || ["pods/slow-0", "pods/guarded-1"].map(|pod| uid(&site, pod));
    let spared = spared_uids();

    // The good revision is applied, and the agent is replaced before it can have done more.
    let partition = json!({"rollingUpdate": {"partition": 2}});
    hub.apply(&profile_with("good:3", &partition));
    hub.wait("profile/web", "applied");
    agent.stop();
    let _agent = site.start_agent(&hub.url());
    eventually_eq(|| image_of(&site, "db-0"), "good:3");
    assert_eq!(image_of(&site, "db-1"), "good:3");
    assert_eq!(spared_uids(), spared);
}

#[test]
fn an_atomic_rollback_replaces_the_pod_that_the_failed_upgrade_left() {
    let (hub, site, _agent) = start_hub_and_agent();
    let profile_with = |image: &str| {
        let set = stateful_set("db", image, &json!({}));
        web_profile(&site, json!({"extra": [set]}))
    };
    apply_and_wait(&hub, &profile_with("good:1"));
    let untouched = uid(&site, "pods/db-0");

    let options = json!({"atomic": true, "timeout": "4s"});
    let mut bad = with_options(profile_with("bad:2"), &options);
    bad["spec"]["maxConsecutiveFailures"] = 1.into();
    hub.apply(&bad);
    hub.await_failure("web", "rolled back");
    eventually_eq(|| image_of(&site, "db-1"), "good:1");
    assert_eq!(uid(&site, "pods/db-0"), untouched);
}

#[test]
fn a_fix_reaches_a_set_whose_first_pod_crashes_on_the_revision_that_all_have() {
    let (hub, site, _agent) = start_hub_and_agent();
    let profile_with = |image: &str, strategy: &str| {
        let set = stateful_set("db", image, &json!({"type": strategy}));
        web_profile(&site, json!({"extra": [set]}))
    };
    apply_and_wait(&hub, &profile_with("good:1", "RollingUpdate"));
    let unready = json!({"metadata": {"annotations": {"simulate": "unready"}}});
    patch(&site, "pods/db-0", &unready);
    let container = json!({
        "name": "db", "image": "good:1", "imageID": "", "ready": false, "restartCount": 3,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
    });
    let crashing = json!({"status": {"containerStatuses": [container]}});
    patch(&site, "pods/db-0/status", &crashing);
    hub.await_release("web", |status| status["health"] != "Healthy");

    apply_and_wait(&hub, &profile_with("good:2", "RollingUpdate"));
    assert_eq!(image_of(&site, "db-0"), "good:2");

    // The partition that this took is no obstacle to a strategy that allows none.
    apply_and_wait(&hub, &profile_with("good:2", "OnDelete"));
}
