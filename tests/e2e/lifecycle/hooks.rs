//! Tests of Helm hooks: their order, their delete policies and their failures.

use super::*;

/// A hook that runs until the test finishes it. An empty `policy` leaves Helm's default.
fn waiting_hook(name: &str, event: &str, weight: i32, policy: &str) -> Value {
    json!({"name": name, "event": event, "weight": weight, "policy": policy, "simulate": "unready"})
}

/// How a release reports that its hook `migrate` has failed.
fn migration_failure(site: &Site) -> String {
    format!(
        "pre-install hook: Job {}/migrate failed: BackoffLimitExceeded",
        site.namespace
    )
}

#[test]
fn hooks_run_in_order_are_awaited_and_follow_their_delete_policies() {
    let (hub, site, _agent) = start_hub_and_agent();
    let hooks = [
        waiting_hook("a-second", "pre-install", 10, "hook-succeeded"),
        waiting_hook("b-first", "pre-install", -1, ""),
        waiting_hook("after", "post-install", 0, ""),
        waiting_hook("upgrading", "pre-upgrade", 0, ""),
        waiting_hook("farewell", "pre-delete", 0, "hook-succeeded"),
        waiting_hook("gone", "post-delete", 0, ""),
    ];

    // The install stops at three hooks. Each stop gives the hook, the Jobs that then exist, and
    // whether the Deployment exists.
    hub.apply(&web_profile(&site, json!({"hooks": hooks})));
    let stops = [
        ("b-first", vec!["b-first"], false),
        ("a-second", vec!["a-second", "b-first"], false),
        ("after", vec!["after", "b-first"], true),
    ];
    for (hook, expected_jobs, has_deployment) in stops {
        await_hook(&hub, "web", hook);
        eventually(|| names(&site, "jobs"), |jobs| *jobs == expected_jobs);
        assert_eq!(exists(&site, "deployments/web"), has_deployment, "{hook}");
        assert_eq!(site.helm_history("web"), ["1 pending-install"], "{hook}");
        finish_hook(&site, hook);
    }
    hub.wait("profile/web", "healthy");

    // An upgrade changes nothing until its hook has finished.
    hub.apply(&web_profile(&site, json!({"hooks": hooks, "replicas": 2})));
    await_hook(&hub, "web", "upgrading");
    assert_eq!(web_replicas(&site), 1);
    finish_hook(&site, "upgrading");
    hub.wait("profile/web", "healthy");

    // An uninstall deletes the objects between its two hooks, and is not over until both finish.
    hub.run("delete profile web").ok();
    for (hook, has_deployment) in [("farewell", true), ("gone", false)] {
        await_hook(&hub, "web", hook);
        assert_eq!(exists(&site, "deployments/web"), has_deployment, "{hook}");
        hub.run("wait profile/web --for=deleted --timeout 0")
            .fails(1, "Removing");
        finish_hook(&site, hook);
    }
    hub.wait("profile/web", "deleted");

    // Only the Jobs with the policy `hook-succeeded` have been deleted.
    assert_eq!(
        names(&site, "jobs"),
        ["after", "b-first", "gone", "upgrading"]
    );
}

#[test]
fn a_failing_hook_is_named_and_retried_in_one_revision_until_it_is_corrected() {
    let (hub, site, _agent) = start_hub_and_agent();
    let profile_with_hook = |simulate| {
        web_profile(
            &site,
            json!({"hooks": [hook("migrate", "pre-install", simulate)]}),
        )
    };

    // The release fails, and still counts as failed while its hook is retried.
    hub.apply(&profile_with_hook("fail"));
    assert_contains(hub.await_state("web", "Failed"), &migration_failure(&site));
    let first_job = uid(&site, "jobs/migrate");
    await_recreated(&site, "jobs/migrate", &first_job);
    assert_eq!(hub.get("profile web")["status"]["failed"], 1);

    // The corrected profile installs as revision 1.
    hub.apply(&profile_with_hook("success"));
    hub.wait("profile/web", "healthy");
    assert_eq!(site.helm_history("web"), ["1 deployed"]);
}

/// Registers a node, named after the site's namespace, whose kubelet listens at `kubelet`.
fn create_node(site: &Site, kubelet: std::net::SocketAddr) {
    let node = json!({
        "metadata": {"name": site.namespace},
        "status": {
            "addresses": [{"type": "InternalIP", "address": kubelet.ip()}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.port()}},
        },
    });
    site.cluster.request("POST", "/api/v1/nodes", &node);
}

/// Sets the status of a hook's pod to say that its container keeps exiting with code 3.
fn set_crash_looping(site: &Site, pod: &str, restarts: u32) {
    let container = json!({
        "name": "hook",
        "image": "hook",
        "imageID": "",
        "ready": false,
        "restartCount": restarts,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"exitCode": 3}},
    });
    let change = json!({"status": {"containerStatuses": [container]}});
    patch(site, &format!("pods/{pod}/status"), &change);
}

#[test]
fn a_failed_hook_shows_the_end_of_its_log_with_values_masked() {
    let (hub, site, _agent) = start_hub_and_agent_on(Cluster::second());

    // The API server gets a pod's log from its kubelet. Here that is a file server on loopback.
    let log_server = Repository::start();
    let (kubelet, _) = TcpProxy::terminating_for(log_server.address);
    create_node(&site, kubelet.address);

    // A hook starts on that node, and its log contains one of the release's values.
    let job = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "migrate", "annotations": {"helm.sh/hook": "pre-install"}},
        "spec": {
            "backoffLimit": 0,
            "template": {
                "metadata": {"annotations": {"simulate": "unready"}},
                "spec": {
                    "nodeName": site.namespace,
                    "restartPolicy": "OnFailure",
                    "containers": [{"name": "hook", "image": "hook"}],
                },
            },
        },
    });
    let values = json!({"password": "s3cret-value", "extra": [job.to_string()]});
    hub.apply(&web_profile(&site, values));
    let pod = eventually(|| names(&site, "pods"), |pods| !pods.is_empty()).remove(0);
    let log = "an earlier line of the log\n".repeat(100)
        + "connecting with s3cret-value\nno such table: orders\n";
    let log_path = format!("/containerLogs/{}/{pod}/hook", site.namespace);
    log_server.content().files.insert(log_path, log.into());

    // The release reports the crash while the Job is still running.
    set_crash_looping(&site, &pod, 0);
    hub.await_message(
        "web",
        "hook Job migrate: container hook: CrashLoopBackOff after exit code 3",
    );

    // The Job gives up at the first restart, and deletes the pod with its log. The test completes
    // that deletion, as a kubelet would.
    set_crash_looping(&site, &pod, 1);
    eventually(
        || site.get(&format!("pods/{pod}")),
        |pod| pod["metadata"]["deletionTimestamp"].is_string(),
    );
    delete(&site, &format!("pods/{pod}?gracePeriodSeconds=0"));

    // The failure still ends with the log, in which the value is masked.
    let message = hub.await_state("web", "Failed");
    assert_contains(&message, &migration_failure(&site));
    let log_end = "an earlier line of the log | connecting with [redacted] | no such table: orders";
    assert!(message.ends_with(log_end), "{message}");
    assert_eq!(hub.problem_reason("edge"), "BackoffLimitExceeded");

    // A viewer sees the failure but not the log. Nor is the log in the hub's log or in an Event.
    let viewer_config = hub.folder.path().join("viewer.yaml");
    std::fs::write(
        &viewer_config,
        hub.run("operator create vera --role viewer").ok(),
    )
    .unwrap();
    let run_as_viewer = |line: &str| {
        hub.run(&format!("{line} --config {}", viewer_config.display()))
            .ok()
    };
    assert_contains(
        run_as_viewer("get releases -o json"),
        "BackoffLimitExceeded",
    );
    for text in [
        run_as_viewer("get releases -o json"),
        run_as_viewer("get events"),
        run_as_viewer("get profiles -o json"),
        run_as_viewer("describe cluster edge"),
        hub.log(),
        site.get("events").to_string(),
    ] {
        assert!(!text.contains("no such table"), "{text}");
    }

    // Other tests share the cluster, so the node must not stay.
    let node_path = format!("/api/v1/nodes/{}", site.namespace);
    site.cluster.request("DELETE", &node_path, &Value::Null);
}

/// The messages of towline's Events about pre-install hooks, without those words, oldest first.
fn pre_install_events(site: &Site) -> Vec<String> {
    const WORDS: &str = " the pre-install hook";
    site.cluster
        .items(&site.path("events?fieldSelector=source=towline"))
        .iter()
        .filter_map(|event| event["message"].as_str())
        .filter(|message| message.contains(WORDS))
        .map(|message| message.replace(WORDS, ""))
        .collect()
}

#[test]
#[ignore = "needs TOWLINE_CORPUS"]
fn rancher_turtles_runs_its_clean_up_hooks_in_order() {
    let (hub, site, _agent) = start_hub_and_agent_on(Cluster::second());

    // The chart's first hook is an object of a kind that Rancher defines.
    let mut feature_crd = crd("management.cattle.io", "v3", "Feature");
    feature_crd["spec"]["scope"] = "Cluster".into();
    site.cluster.request("POST", CRDS, &feature_crd);

    hub.push(&std::fs::read(corpus_path("charts/rancher-turtles-0.24.4.tgz")).unwrap());
    let values = json!({
        "rancherTurtles": {"namespace": site.namespace},
        "cluster-api-operator": {"enabled": false},
    });
    let entry = site.chart_entry("rancher-turtles", "0.24.4", "turtles", &values);
    hub.apply(&profile("turtles", &[entry]));

    // The hooks run one after another, and then the chart's own objects are applied.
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
    let events = eventually(
        || pre_install_events(&site),
        |events| events.len() >= expected.len(),
    );
    assert_eq!(events, expected);
    wait_until(|| !names(&site, "deployments").is_empty());
}

#[test]
fn objects_left_by_interrupted_hooks_do_not_block_and_a_namespace_hook_is_not_deleted() {
    let (hub, site, _agent) = start_hub_and_agent();

    // Two early hooks ask to be deleted after success. One is the release's own namespace. The
    // other is a ConfigMap with the same name as one of the chart's ordinary objects.
    let annotations = json!({
        "helm.sh/hook": "pre-install",
        "helm.sh/hook-weight": "-1",
        "helm.sh/hook-delete-policy": "hook-succeeded",
    });
    let namespace = json!({
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": site.namespace, "annotations": annotations},
    });
    let extra = [config_map("web", &annotations), namespace.to_string()];
    let profile_with_hook = |simulate| {
        let hooks = [hook("setup", "pre-install", simulate)];
        web_profile(&site, json!({"extra": extra, "hooks": hooks}))
    };

    // A corrected profile interrupts the install at a later hook. It must succeed, and must not
    // delete the namespace.
    hub.apply(&profile_with_hook("unready"));
    await_hook(&hub, "web", "setup");
    apply_and_wait(&hub, &profile_with_hook("success"));
    let namespace = site
        .cluster
        .get(&format!("/api/v1/namespaces/{}", site.namespace));
    assert_eq!(namespace["status"]["phase"], "Active");
}

#[test]
fn a_release_that_is_applied_again_during_its_delete_hook_is_upgraded() {
    let (hub, site, _agent) = start_hub_and_agent();
    let hooks = json!([
        {"name": "setup", "event": "pre-install"},
        hook("farewell", "pre-delete", "unready"),
    ]);
    let profile = web_profile(&site, json!({"hooks": hooks}));
    apply_and_wait(&hub, &profile);
    let setup_job = uid(&site, "jobs/setup");

    // The profile comes back in the middle of the uninstall. The install hook must not run again.
    hub.run("delete profile web").ok();
    await_hook(&hub, "web", "farewell");
    apply_and_wait(&hub, &profile);
    assert_eq!(uid(&site, "jobs/setup"), setup_job);
    assert_eq!(site.helm_history("web"), ["1 superseded", "2 deployed"]);
}
