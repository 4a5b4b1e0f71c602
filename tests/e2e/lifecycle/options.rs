//! Tests of each of the `options` of a profile's chart, and of the annotation `delete-data`.

use super::*;

/// An ordinary Job called `seed`, which is not a hook.
fn seed_job(simulate: &str) -> String {
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "seed"},
        "spec": {
            "backoffLimit": 0,
            "template": {
                "metadata": {"annotations": {"simulate": simulate}},
                "spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]},
            },
        },
    })
    .to_string()
}

#[test]
fn wait_delays_the_post_hooks_and_a_changed_profile_interrupts_the_waiting() {
    let (hub, site, _agent) = start_hub_and_agent();
    let apply = |simulate_deployment: &str, options: Value| {
        let values = json!({
            "simulate": simulate_deployment,
            "extra": [seed_job("unready")],
            "hooks": [{"name": "after", "event": "post-install"}],
        });
        hub.apply(&with_options(web_profile(&site, values), &options));
    };

    // An unready Deployment fails the install after a short timeout, and a long one keeps waiting.
    apply("unready", json!({"wait": true, "timeout": "1s"}));
    assert_contains(
        hub.await_state("web", "Failed"),
        "/web did not become healthy within the timeout of 1 s: 0 of 1 replicas are ready",
    );
    apply("unready", json!({"wait": true, "timeout": "1h"}));
    let status = hub.await_message("web", "waiting for Deployment");
    assert_eq!(status["state"], "Applying");

    // A corrected profile does not wait for that hour. It waits for the Job, before the hook.
    apply(
        "fine",
        json!({"wait": true, "waitForJobs": true, "timeout": "1h"}),
    );
    hub.await_message("web", "waiting for Job");
    assert!(!exists(&site, "jobs/after"));

    // The Job fails, and the next attempt creates it again.
    let first_job = uid(&site, "jobs/seed");
    site.cluster
        .simulate_pods(&site.namespace, "job-name=seed", "fail");
    hub.await_message("web", "/seed has failed: BackoffLimitExceeded");
    let second_job = await_recreated(&site, "jobs/seed", &first_job);

    // When that one succeeds, the hook runs.
    let its_pods = format!("controller-uid={}", second_job.as_str().unwrap());
    site.cluster
        .simulate_pods(&site.namespace, &its_pods, "success");
    hub.wait("profile/web", "healthy");
    assert!(exists(&site, "jobs/after"));
    assert_eq!(site.helm_history("web"), ["1 deployed"]);
}

#[test]
fn atomic_undoes_a_failure_and_its_retries_add_no_revisions() {
    let (hub, site, _agent) = start_hub_and_agent();
    let apply_atomic = |values| {
        hub.apply(&with_options(
            web_profile(&site, values),
            &json!({"atomic": true}),
        ));
    };

    // A failed install is uninstalled, along with its Helm record.
    apply_atomic(json!({"hooks": [hook("check", "post-install", "fail")]}));
    hub.await_message(
        "web",
        "the install failed, and was uninstalled: post-install hook",
    );
    eventually(
        || (site.get("deployments/web"), names(&site, "secrets")),
        |(deployment, secrets)| deployment.is_null() && secrets.is_empty(),
    );

    // Revision 1 has rollback hooks. An upgrade from it fails, and is rolled back.
    let rollback_hooks = [
        hook("before", "pre-rollback", "success"),
        hook("after", "post-rollback", "success"),
    ];
    apply_atomic(json!({"hooks": rollback_hooks}));
    hub.wait("profile/web", "healthy");
    apply_atomic(json!({
        "replicas": 2,
        "extra": [config_map("brief", &json!({}))],
        "hooks": [hook("check", "post-upgrade", "fail")],
    }));
    hub.await_message(
        "web",
        "the upgrade failed, and was rolled back to revision 1",
    );

    // After a second attempt has been rolled back too, there are still only three revisions.
    let first_rollback_job = uid(&site, "jobs/after");
    await_recreated(&site, "jobs/after", &first_rollback_job);
    eventually(
        || {
            (
                site.helm_history("web"),
                web_replicas(&site),
                site.get("configmaps/brief"),
            )
        },
        |(history, replicas, added_object)| {
            *history == ["1 superseded", "2 failed", "3 deployed"]
                && replicas == 1
                && added_object.is_null()
        },
    );
    assert!(exists(&site, "jobs/before"));

    // A good upgrade then succeeds.
    apply_atomic(json!({"replicas": 3}));
    hub.wait("profile/web", "healthy");
    assert_eq!(web_replicas(&site), 3);
}

#[test]
fn an_upgrade_reuses_values_only_when_told_to() {
    const LIST_ALL_VALUES: &[u8] = b"{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, \
        data: {all: '{{ range $k, $v := .Values }}{{ $k }}={{ $v }} {{ end }}'}}";
    let (hub, site, _agent) = start_hub_and_agent();

    // In round N the chart has the value `default: N`, and the profile gives `givenN: 1`. Each case
    // is the round, its `upgradeOptions`, and the values that the template must see.
    let cases = [
        (1, json!({}), "default=1 given1=1 "),
        (
            2,
            json!({"reuseValues": true}),
            "default=1 given1=1 given2=1 ",
        ),
        (
            3,
            json!({"resetThenReuseValues": true}),
            "default=3 given1=1 given2=1 given3=1 ",
        ),
        (
            4,
            json!({"resetValues": true, "reuseValues": true}),
            "default=4 given4=1 ",
        ),
    ];
    for (round, upgrade_options, expected) in cases {
        let version = format!("{round}.0.0");
        let defaults = format!("default: {round}");
        let files = [
            ("templates/a.yaml", LIST_ALL_VALUES),
            ("values.yaml", defaults.as_bytes()),
        ];
        hub.push(&chart("all", &version, &files));

        let mut entry =
            site.chart_entry("all", &version, "web", &json!({format!("given{round}"): 1}));
        entry["options"] = json!({"upgradeOptions": upgrade_options});
        apply_and_wait(&hub, &profile("web", &[entry]));
        assert_eq!(data(&site, "configmaps/web")["all"], expected);
    }
}

#[test]
fn the_helm_record_has_labels_notes_and_a_description_and_can_be_kept_after_an_uninstall() {
    let (hub, site, _agent) = start_hub_and_agent();
    let subchart = chart("inner", "1.0.0", &[("templates/NOTES.txt", b"inner notes")]);
    hub.push(&chart(
        "outer",
        "1.0.0",
        &[
            ("charts/inner.tgz", &subchart),
            ("templates/NOTES.txt", b"outer notes"),
        ],
    ));
    let apply_with_options = |options: Value| {
        let mut entry = site.chart_entry("outer", "1.0.0", "web", &json!({}));
        entry["options"] = options;
        hub.apply(&profile("web", &[entry]));
    };

    // The real Helm shows what the options put in the record.
    apply_with_options(json!({
        "labels": {"team": "tills"},
        "description": "for the tills",
        "upgradeOptions": {"subNotes": true},
        "uninstallOptions": {"keepHistory": true},
    }));
    hub.wait("profile/web", "healthy");
    assert_contains(
        site.helm("helm", "list --selector team=tills"),
        "outer-1.0.0",
    );
    assert_contains(site.helm("helm", "history web"), "for the tills");
    assert_contains(
        site.helm("helm", "get notes web"),
        "inner notes\nouter notes",
    );

    // `keepHistory` leaves the record after an uninstall.
    delete_and_wait(&hub, "web");
    assert_eq!(site.helm_history("web"), ["1 uninstalled"]);

    // Installing over that record needs `replace`, which is on by default.
    apply_with_options(json!({"installOptions": {"replace": false}}));
    assert_contains(
        hub.await_state("web", "Failed"),
        "set installOptions.replace",
    );
    apply_with_options(json!({}));
    hub.wait("profile/web", "healthy");
    assert_eq!(site.helm_history("web"), ["1 uninstalled", "2 deployed"]);
}

#[test]
fn hooks_can_be_turned_off_for_each_operation_and_tests_turned_on() {
    let (hub, site, _agent) = start_hub_and_agent();
    // A new `round` causes an upgrade.
    let profile_with_hooks = |round: u32, simulate_test, options: &Value| {
        let values = json!({
            "settings": {"round": round},
            "hooks": [
                {"name": "install", "event": "pre-install"},
                {"name": "upgrade", "event": "pre-upgrade"},
                {"name": "delete", "event": "pre-delete"},
                hook("test", "test", simulate_test),
            ],
        });
        with_options(web_profile(&site, values), options)
    };

    // An install and an upgrade run no hooks when told not to, and no tests by default.
    let no_install_hooks = json!({"installOptions": {"disableHooks": true}});
    apply_and_wait(&hub, &profile_with_hooks(1, "fail", &no_install_hooks));
    let no_upgrade_hooks = json!({"upgradeOptions": {"disableHooks": true}});
    apply_and_wait(&hub, &profile_with_hooks(2, "fail", &no_upgrade_hooks));
    assert_eq!(names(&site, "jobs"), Vec::<String>::new());

    // With `runTests`, an upgrade succeeds only if its test does.
    let options = json!({
        "runTests": true,
        "installOptions": {"disableHooks": true},
        "uninstallOptions": {"disableHooks": true, "deletionPropagation": "orphan"},
    });
    hub.apply(&profile_with_hooks(3, "fail", &options));
    assert_contains(hub.await_state("web", "Failed"), "test hook: Job");
    apply_and_wait(&hub, &profile_with_hooks(3, "success", &options));

    // The uninstall runs no hook, and orphans the Deployment's ReplicaSet.
    delete_and_wait(&hub, "web");
    assert_eq!(names(&site, "jobs"), ["test", "upgrade"]);
    assert!(!exists(&site, "deployments/web"));
    let replica_sets = format!("/apis/apps/v1/namespaces/{}/replicasets", site.namespace);
    assert_eq!(site.cluster.items(&replica_sets).len(), 1);
}

#[test]
fn an_upgrade_follows_take_ownership_force_recreate_and_cleanup_on_fail() {
    let (hub, site, _agent) = start_hub_and_agent();
    create_namespace(&site);
    for name in ["web", "later"] {
        let made_by_hand = json!({"metadata": {"name": name}, "data": {"mine": "yes"}});
        create(&site, "configmaps", &made_by_hand);
    }

    // The install takes over the ConfigMap `web`, and keeps the key that it had.
    let take_on_install = json!({"installOptions": {"takeOwnership": true}});
    apply_and_wait(
        &hub,
        &with_options(web_profile(&site, json!({})), &take_on_install),
    );
    assert_eq!(
        data(&site, "configmaps/web"),
        json!({"mine": "yes", "version": "1.0.0"})
    );

    // That option does not let an upgrade take over the ConfigMap `later`.
    let later = config_map("later", &json!({}));
    let profile_with_later = web_profile(&site, json!({"extra": [later]}));
    let old_pods = names(&site, "pods");
    hub.apply(&with_options(profile_with_later.clone(), &take_on_install));
    hub.await_message("web", "cannot take over ConfigMap");

    // The upgrade's own option does. `force` drops the foreign key, and `recreate` the old pod.
    let options =
        json!({"upgradeOptions": {"takeOwnership": true, "force": true, "recreate": true}});
    apply_and_wait(&hub, &with_options(profile_with_later, &options));
    assert_eq!(data(&site, "configmaps/web"), json!({"version": "1.0.0"}));
    assert!(!names(&site, "pods").contains(&old_pods[0]));

    // `cleanupOnFail` deletes only the objects that the failed upgrade has added.
    let values = json!({
        "extra": [later, config_map("brief", &json!({}))],
        "hooks": [hook("check", "post-upgrade", "fail")],
    });
    let options = json!({"upgradeOptions": {"cleanupOnFail": true}});
    hub.apply(&with_options(web_profile(&site, values), &options));
    hub.await_message("web", "the upgrade failed, and was cleaned up");
    wait_until(|| !exists(&site, "configmaps/brief"));
    assert!(exists(&site, "configmaps/later"));
}

#[test]
fn a_kind_that_kubernetes_has_removed_fails_before_a_revision_is_made() {
    let (hub, site, _agent) = start_hub_and_agent();

    apply_and_wait(&hub, &web_profile(&site, json!({})));

    let removed_kind = json!({
        "apiVersion": "policy/v1beta1",
        "kind": "PodSecurityPolicy",
        "metadata": {"name": "web"},
    });
    let profile = web_profile(&site, json!({"extra": [removed_kind.to_string()]}));
    hub.apply(&with_options(profile, &json!({})));
    assert_contains(
        hub.await_state("web", "Failed"),
        "does not serve PodSecurityPolicy in policy/v1beta1",
    );
    assert_eq!(site.helm_history("web"), ["1 deployed"]);
}

#[test]
fn the_crds_folder_can_be_skipped_on_install_and_is_applied_on_upgrade_only_when_asked() {
    let (hub, site, _agent) = start_hub_and_agent();
    let group = api_group(&site);

    // The chart of each round labels its CRD with that round. Each case is the round, its options,
    // and the label that the CRD in the cluster must then have. Null means that there is no CRD.
    let cases = [
        (1, json!({"skipCRDs": true}), Value::Null),
        (
            2,
            json!({"upgradeOptions": {"upgradeCRDs": true}}),
            json!("2"),
        ),
        (3, json!({}), json!("2")),
    ];
    for (round, options, expected_label) in cases {
        let version = format!("{round}.0.0");
        let mut definition = crd(&group, "v1", "Widget");
        definition["metadata"]["labels"] = json!({"round": round.to_string()});
        let definition = definition.to_string();
        hub.push(&chart(
            "operator",
            &version,
            &[("crds/widget.yaml", definition.as_bytes())],
        ));

        let mut entry = site.chart_entry("operator", &version, "op", &json!({}));
        entry["options"] = options;
        apply_and_wait(&hub, &profile("op", &[entry]));
        let live_crd = site.cluster.get(&format!("{CRDS}/widgets.{group}"));
        assert_eq!(live_crd["metadata"]["labels"]["round"], expected_label);
    }
}

#[test]
fn delete_data_deletes_claims_crds_and_namespaces_but_not_a_namespace_that_is_in_use() {
    let (hub, site, _agent) = start_hub_and_agent();
    let keep_policy = json!({"helm.sh/resource-policy": "keep"});

    // The release has three namespaces. One is empty, one holds an object with the keep policy,
    // and its own also holds another release.
    let empty_namespace = unique_name("spare");
    let namespace_with_kept_object = unique_name("vault");
    let kept_elsewhere = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {
            "name": "kept",
            "namespace": namespace_with_kept_object,
            "annotations": keep_policy,
        },
    });
    let extra = [
        namespace_manifest(&site.namespace),
        namespace_manifest(&empty_namespace),
        namespace_manifest(&namespace_with_kept_object),
        kept_elsewhere.to_string(),
        volume_claim("data"),
        crd(&api_group(&site), "v1", "Widget").to_string(),
        config_map("kept", &keep_policy),
    ];
    let mut profile = web_profile(&site, json!({"extra": extra}));
    profile["metadata"]["annotations"] = json!({"towline.dev/delete-data": "true"});
    hub.apply(&profile);
    hub.wait("profile/web", "applied");
    apply_and_wait(&hub, &site.app_profile("neighbour", "1.0.0", &json!({})));

    // The uninstall deletes the claim, the CRD and the empty namespace.
    delete_and_wait(&hub, "web");
    for path in [
        site.path("persistentvolumeclaims/data"),
        format!("{CRDS}/widgets.{}", api_group(&site)),
        format!("/api/v1/namespaces/{empty_namespace}"),
    ] {
        assert!(site.cluster.get(&path).is_null(), "{path}");
    }

    // It leaves the object with the keep policy, and the two other namespaces.
    assert!(exists(&site, "configmaps/kept"));
    for name in [&site.namespace, &namespace_with_kept_object] {
        let namespace = site.cluster.get(&format!("/api/v1/namespaces/{name}"));
        assert_eq!(namespace["status"]["phase"], "Active");
    }
}
