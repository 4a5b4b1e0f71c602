//! Hooks: their order, their policies and their failures.

use super::*;

#[test]
fn hooks_run_in_order_are_awaited_and_follow_their_delete_policies() {
    let (hub, site, _agent) = fleet();
    let hook = |name, event, weight, policy| json!({"name": name, "event": event, "weight": weight, "policy": policy, "simulate": "unready"});
    let hooks = [
        hook("a-second", "pre-install", 10, "hook-succeeded"),
        hook("b-first", "pre-install", -1, ""),
        hook("after", "post-install", 0, ""),
        hook("upgrading", "pre-upgrade", 0, ""),
        hook("farewell", "pre-delete", 0, "hook-succeeded"),
        hook("gone", "post-delete", 0, ""),
    ];
    let jobs = || site.cluster.names(&site.path("jobs"));
    let is_deployed = || site.get("deployments/web").is_object();
    hub.apply(&site.app("web", "1.0.0", &json!({"hooks": hooks})));
    for (hook, existing, deployed) in [
        ("b-first", vec!["b-first"], false),
        ("a-second", vec!["a-second", "b-first"], false),
        ("after", vec!["after", "b-first"], true),
    ] {
        await_hook(&hub, "web", hook);
        eventually(jobs, |jobs| *jobs == existing);
        assert_eq!(
            (is_deployed(), site.history("web")),
            (deployed, vec!["1 pending-install".to_owned()]),
            "{hook}"
        );
        finish_hook(&site, hook);
    }
    hub.wait("profile/web", "healthy");

    hub.apply(&site.app("web", "1.0.0", &json!({"hooks": hooks, "replicas": 2})));
    await_hook(&hub, "web", "upgrading");
    assert_eq!(site.get("deployments/web")["spec"]["replicas"], 1);
    finish_hook(&site, "upgrading");
    hub.wait("profile/web", "healthy");

    hub.run("delete profile web").ok();
    for (hook, deployed) in [("farewell", true), ("gone", false)] {
        await_hook(&hub, "web", hook);
        assert_eq!(is_deployed(), deployed, "{hook}");
        hub.run("wait profile/web --for=deleted --timeout 0")
            .fails(1, "Removing");
        finish_hook(&site, hook);
    }
    hub.wait("profile/web", "deleted");
    assert_eq!(jobs(), ["after", "b-first", "gone", "upgrading"]);
}

#[test]
fn a_failing_hook_is_named_and_retried_in_one_revision_until_it_is_corrected() {
    let (hub, site, _agent) = fleet();
    let with_hook = |simulate| {
        site.app(
            "web",
            "1.0.0",
            &json!({"hooks": [{"name": "migrate", "event": "pre-install", "simulate": simulate}]}),
        )
    };
    hub.apply(&with_hook("fail"));
    assert_contains(
        hub.await_state("web", "Failed"),
        &format!(
            "pre-install hook: Job {}/migrate failed: BackoffLimitExceeded",
            site.namespace
        ),
    );
    let job = || site.get("jobs/migrate")["metadata"]["uid"].clone();
    let first = job();
    eventually(job, |uid| uid.is_string() && *uid != first);
    assert_eq!(hub.get("profile web")["status"]["failed"], 1);

    hub.apply(&with_hook("success"));
    hub.wait("profile/web", "healthy");
    assert_eq!(site.history("web"), ["1 deployed"]);
}

#[test]
fn a_failed_hook_shows_the_end_of_its_log_without_values() {
    let (hub, site, _agent) = fleet_on(Cluster::second());
    // The API server gets logs from the pod's node, and this one is a file server on loopback.
    let files = Repository::start();
    let (kubelet, _) = Proxy::terminating_for(files.address);
    let address = json!({"addresses": [{"type": "InternalIP", "address": kubelet.address.ip()}], "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.address.port()}}});
    site.cluster.request(
        "POST",
        "/api/v1/nodes",
        &json!({"metadata": {"name": site.namespace}, "status": address}),
    );
    let pod = json!({"metadata": {"annotations": {"simulate": "unready"}},
        "spec": {"nodeName": site.namespace, "restartPolicy": "OnFailure", "containers": [{"name": "hook", "image": "hook"}]}});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate", "annotations": {"helm.sh/hook": "pre-install"}},
        "spec": {"backoffLimit": 0, "template": pod}});
    hub.apply(&site.app(
        "web",
        "1.0.0",
        &json!({"password": "s3cret-value", "extra": [job.to_string()]}),
    ));
    let pod = eventually(
        || site.cluster.names(&site.path("pods")),
        |pods| !pods.is_empty(),
    )
    .remove(0);
    let log = format!(
        "{}connecting with s3cret-value\nno such table: orders\n",
        "an earlier line of the log\n".repeat(100)
    );
    files.content().files.insert(
        format!("/containerLogs/{}/{pod}/hook", site.namespace),
        log.into(),
    );
    // The Job gives up at the first restart, and deletes the pod with its log.
    let pod_status = |restarts: u32| {
        let container = json!({"name": "hook", "image": "hook", "imageID": "", "ready": false, "restartCount": restarts,
            "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"exitCode": 3}}});
        site.cluster.request(
            "PATCH",
            &site.path(&format!("pods/{pod}/status")),
            &json!({"status": {"containerStatuses": [container]}}),
        )
    };
    pod_status(0);
    hub.await_words(
        "web",
        "hook Job migrate: container hook: CrashLoopBackOff after exit code 3",
    );
    pod_status(1);
    eventually(
        || site.get(&format!("pods/{pod}")),
        |pod| pod["metadata"]["deletionTimestamp"].is_string(),
    );
    site.cluster.request(
        "DELETE",
        &site.path(&format!("pods/{pod}?gracePeriodSeconds=0")),
        &Value::Null,
    );
    let message = hub.await_state("web", "Failed");
    assert_contains(
        &message,
        &format!(
            "pre-install hook: Job {}/migrate failed: BackoffLimitExceeded",
            site.namespace
        ),
    );
    assert!(
        message.ends_with(
            "an earlier line of the log | connecting with [redacted] | no such table: orders"
        ),
        "{message}"
    );
    let viewer = hub.folder.path().join("viewer.yaml");
    std::fs::write(&viewer, hub.run("operator create vera --role viewer").ok()).unwrap();
    let as_viewer = |line: &str| {
        hub.run(&format!("{line} --config {}", viewer.display()))
            .ok()
    };
    assert_contains(as_viewer("get releases -o json"), "BackoffLimitExceeded");
    let elsewhere = [
        "get releases -o json",
        "get events",
        "get profiles -o json",
        "describe cluster edge",
    ]
    .map(as_viewer);
    for text in elsewhere
        .into_iter()
        .chain([hub.log(), site.get("events").to_string()])
    {
        assert!(!text.contains("no such table"), "{text}");
    }
    site.cluster.request(
        "DELETE",
        &format!("/api/v1/nodes/{}", site.namespace),
        &Value::Null,
    );
}

#[test]
#[ignore = "needs TOWLINE_CORPUS"]
fn rancher_turtles_runs_its_clean_up_hooks_in_order() {
    let (hub, site, _agent) = fleet_on(Cluster::second());
    let mut feature = crd("management.cattle.io", "v3", "Feature");
    feature["spec"]["scope"] = "Cluster".into();
    site.cluster.request("POST", CRDS, &feature);
    hub.push(&std::fs::read(corpus("charts/rancher-turtles-0.24.4.tgz")).unwrap());
    let values = json!({"rancherTurtles": {"namespace": site.namespace}, "cluster-api-operator": {"enabled": false}});
    hub.apply(&profile(
        "turtles",
        &[site.entry("rancher-turtles", "0.24.4", "turtles", &values)],
    ));
    let steps = || {
        let events = site
            .cluster
            .items(&site.path("events?fieldSelector=source=towline"));
        Vec::from_iter(events.iter().filter_map(|event| {
            Some(
                event["message"]
                    .as_str()?
                    .replace(" the pre-install hook", ""),
            )
            .filter(|text| text != &event["message"])
        }))
    };
    let expected = [
        "ran Feature embedded-cluster-api",
        "ran ServiceAccount pre-install-job",
        "ran ClusterRole pre-install-job-delete-webhooks",
        "ran ClusterRoleBinding pre-install-job-webhook-cleanup",
        "started Job rancher-mutatingwebhook-cleanup",
        "ran Job rancher-mutatingwebhook-cleanup",
        "started Job rancher-validatingwebhook-cleanup",
        "ran Job rancher-validatingwebhook-cleanup",
    ];
    assert_eq!(
        eventually(steps, |steps| steps.len() >= expected.len()),
        expected
    );
    eventually(
        || site.cluster.names(&site.path("deployments")),
        |names| !names.is_empty(),
    );
}

#[test]
fn what_an_interrupted_hook_leaves_is_no_obstacle_and_data_outlives_its_policy() {
    let (hub, site, _agent) = fleet();
    let transient = json!({"helm.sh/hook": "pre-install", "helm.sh/hook-weight": "-1", "helm.sh/hook-delete-policy": "hook-succeeded"});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": site.namespace, "annotations": transient}});
    // The chart has a ConfigMap of this name among its objects too.
    let extra = [config_map("web", &transient), namespace.to_string()];
    let order = |simulate| {
        site.app(
            "web",
            "1.0.0",
            &json!({"extra": extra, "hooks": [{"name": "setup", "event": "pre-install", "simulate": simulate}]}),
        )
    };
    hub.apply(&order("unready"));
    await_hook(&hub, "web", "setup");
    converge(&hub, &order("success"));
    assert_eq!(
        site.cluster
            .get(&format!("/api/v1/namespaces/{}", site.namespace))["status"]["phase"],
        "Active"
    );
}

#[test]
fn a_release_that_is_wanted_again_during_its_delete_hook_is_upgraded() {
    let (hub, site, _agent) = fleet();
    let hooks = json!([{"name": "setup", "event": "pre-install"}, {"name": "farewell", "event": "pre-delete", "simulate": "unready"}]);
    let profile = site.app("web", "1.0.0", &json!({"hooks": hooks}));
    converge(&hub, &profile);
    let setup = uid(&site, "jobs/setup");
    hub.run("delete profile web").ok();
    await_hook(&hub, "web", "farewell");
    converge(&hub, &profile);
    assert_eq!(
        (uid(&site, "jobs/setup"), site.history("web")),
        (
            setup,
            ["1 superseded", "2 deployed"].map(str::to_owned).into()
        )
    );
}
