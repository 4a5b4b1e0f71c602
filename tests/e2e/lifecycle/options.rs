//! Each of a chart's `options`, and the annotation that lets data go.

use super::*;

#[test]
fn wait_holds_back_the_post_hooks_and_a_correction_takes_over_at_once() {
    let (hub, site, _agent) = fleet();
    let job = |simulate| {
        let pod = json!({"metadata": {"annotations": {"simulate": simulate}}, "spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}});
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "seed"}, "spec": {"backoffLimit": 0, "template": pod}}).to_string()
    };
    let order = |pods: &str, seed, options: Value| {
        hub.apply(&web(
            &site,
            &json!({"simulate": pods, "extra": [job(seed)], "hooks": [{"name": "after", "event": "post-install"}]}),
            &options,
        ))
    };
    order("unready", "unready", json!({"wait": true, "timeout": "1s"}));
    assert_contains(
        hub.await_state("web", "Failed"),
        "/web did not become healthy within the timeout of 1 s: 0 of 1 replicas are ready",
    );
    order("unready", "unready", json!({"wait": true, "timeout": "1h"}));
    assert_eq!(
        hub.await_words("web", "waiting for Deployment")["state"],
        "Applying"
    );

    order(
        "fine",
        "unready",
        json!({"wait": true, "waitForJobs": true, "timeout": "1h"}),
    );
    hub.await_words("web", "waiting for Job");
    assert!(site.get("jobs/after").is_null());
    let first = uid(&site, "jobs/seed");
    site.cluster
        .simulate(&site.namespace, "job-name=seed", "fail");
    hub.await_words("web", "/seed has failed: BackoffLimitExceeded");
    let second = eventually(
        || uid(&site, "jobs/seed"),
        |uid| uid.is_string() && *uid != first,
    );
    site.cluster.simulate(
        &site.namespace,
        &format!("controller-uid={}", second.as_str().unwrap()),
        "success",
    );
    hub.wait("profile/web", "healthy");
    assert!(site.get("jobs/after").is_object());
    assert_eq!(site.history("web"), ["1 deployed"]);
}

#[test]
fn atomic_undoes_a_failure_and_retries_in_the_same_revisions() {
    let (hub, site, _agent) = fleet();
    let order = |values: Value| hub.apply(&web(&site, &values, &json!({"atomic": true})));
    let hook = |name, event, simulate| json!({"name": name, "event": event, "simulate": simulate});
    order(json!({"hooks": [hook("check", "post-install", "fail")]}));
    hub.await_words(
        "web",
        "the install failed, and was uninstalled: post-install hook",
    );
    eventually(
        || {
            (
                site.get("deployments/web"),
                site.cluster.names(&site.path("secrets")),
            )
        },
        |(deployment, secrets)| deployment.is_null() && secrets.is_empty(),
    );

    let good = json!({"hooks": [hook("before", "pre-rollback", "success"), hook("after", "post-rollback", "success")]});
    order(good.clone());
    hub.wait("profile/web", "healthy");
    order(
        json!({"replicas": 2, "extra": [config_map("brief", &json!({}))], "hooks": [hook("check", "post-upgrade", "fail")]}),
    );
    hub.await_words(
        "web",
        "the upgrade failed, and was rolled back to revision 1",
    );
    let first = uid(&site, "jobs/after");
    eventually(
        || uid(&site, "jobs/after"),
        |uid| uid.is_string() && *uid != first,
    );
    let state = || {
        (
            site.history("web"),
            site.get("deployments/web")["spec"]["replicas"].clone(),
            site.get("configmaps/brief"),
        )
    };
    eventually(state, |(history, replicas, brief)| {
        *history == ["1 superseded", "2 failed", "3 deployed"] && replicas == 1 && brief.is_null()
    });
    assert!(site.get("jobs/before").is_object());

    order(json!({"replicas": 3}));
    hub.wait("profile/web", "healthy");
    assert_eq!(site.get("deployments/web")["spec"]["replicas"], 3);
}

#[test]
fn an_upgrade_reuses_values_only_when_told_to() {
    let (hub, site, _agent) = fleet();
    let template = b"{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {all: '{{ range $k, $v := .Values }}{{ $k }}={{ $v }} {{ end }}'}}";
    for (round, upgrade, expected) in [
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
    ] {
        let version = format!("{round}.0.0");
        hub.push(&chart(
            "all",
            &version,
            &[
                ("templates/a.yaml", template),
                ("values.yaml", format!("default: {round}").as_bytes()),
            ],
        ));
        let mut entry = site.entry("all", &version, "web", &json!({format!("given{round}"): 1}));
        entry["options"] = json!({"upgradeOptions": upgrade});
        converge(&hub, &profile("web", &[entry]));
        assert_eq!(site.get("configmaps/web")["data"]["all"], expected);
    }
}

#[test]
fn the_record_takes_labels_notes_and_a_description_and_may_outlive_the_release() {
    let (hub, site, _agent) = fleet();
    let inner = chart("inner", "1.0.0", &[("templates/NOTES.txt", b"inner notes")]);
    hub.push(&chart(
        "outer",
        "1.0.0",
        &[
            ("charts/inner.tgz", &inner),
            ("templates/NOTES.txt", b"outer notes"),
        ],
    ));
    let order = |options: Value| {
        let mut entry = site.entry("outer", "1.0.0", "web", &json!({}));
        entry["options"] = options;
        hub.apply(&profile("web", &[entry]));
    };
    order(
        json!({"labels": {"team": "tills"}, "description": "for the tills", "upgradeOptions": {"subNotes": true}, "uninstallOptions": {"keepHistory": true}}),
    );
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
    withdraw(&hub, "web");
    assert_eq!(site.history("web"), ["1 uninstalled"]);

    order(json!({"installOptions": {"replace": false}}));
    assert_contains(
        hub.await_state("web", "Failed"),
        "set installOptions.replace",
    );
    order(json!({}));
    hub.wait("profile/web", "healthy");
    assert_eq!(site.history("web"), ["1 uninstalled", "2 deployed"]);
}

#[test]
fn hooks_can_be_turned_off_for_each_operation_and_tests_turned_on() {
    let (hub, site, _agent) = fleet();
    let values = |round: u32, test| {
        let hooks = ["install", "upgrade", "delete"]
            .map(|event| json!({"name": event, "event": format!("pre-{event}")}));
        json!({"settings": {"round": round}, "hooks": [hooks[0], hooks[1], hooks[2], {"name": "test", "event": "test", "simulate": test}]})
    };
    let jobs = || site.cluster.names(&site.path("jobs"));
    converge(
        &hub,
        &web(
            &site,
            &values(1, "fail"),
            &json!({"installOptions": {"disableHooks": true}}),
        ),
    );
    converge(
        &hub,
        &web(
            &site,
            &values(2, "fail"),
            &json!({"upgradeOptions": {"disableHooks": true}}),
        ),
    );
    assert_eq!(jobs(), [""; 0]);
    let options = json!({"runTests": true, "installOptions": {"disableHooks": true}, "uninstallOptions": {"disableHooks": true, "deletionPropagation": "orphan"}});
    hub.apply(&web(&site, &values(3, "fail"), &options));
    assert_contains(hub.await_state("web", "Failed"), "test hook: Job");
    converge(&hub, &web(&site, &values(3, "success"), &options));
    withdraw(&hub, "web");
    assert_eq!(jobs(), ["test", "upgrade"]);
    assert!(site.get("deployments/web").is_null());
    assert_eq!(
        site.cluster
            .items(&format!(
                "/apis/apps/v1/namespaces/{}/replicasets",
                site.namespace
            ))
            .len(),
        1
    );
}

#[test]
fn an_upgrade_can_take_replace_restart_and_clean_up() {
    let (hub, site, _agent) = fleet();
    site.cluster.request(
        "POST",
        "/api/v1/namespaces",
        &json!({"metadata": {"name": site.namespace}}),
    );
    for name in ["web", "later"] {
        site.cluster.request(
            "POST",
            &site.path("configmaps"),
            &json!({"metadata": {"name": name}, "data": {"mine": "yes"}}),
        );
    }
    converge(
        &hub,
        &web(
            &site,
            &json!({}),
            &json!({"installOptions": {"takeOwnership": true}}),
        ),
    );
    assert_eq!(
        site.get("configmaps/web")["data"],
        json!({"mine": "yes", "version": "1.0.0"})
    );
    let later = config_map("later", &json!({}));
    let pods = site.cluster.names(&site.path("pods"));
    hub.apply(&web(
        &site,
        &json!({"extra": [later]}),
        &json!({"installOptions": {"takeOwnership": true}}),
    ));
    hub.await_words("web", "cannot take over ConfigMap");

    converge(
        &hub,
        &web(
            &site,
            &json!({"extra": [later]}),
            &json!({"upgradeOptions": {"takeOwnership": true, "force": true, "recreate": true}}),
        ),
    );
    assert_eq!(
        site.get("configmaps/web")["data"],
        json!({"version": "1.0.0"})
    );
    assert!(!site.cluster.names(&site.path("pods")).contains(&pods[0]));

    let values = json!({"extra": [later, config_map("brief", &json!({}))], "hooks": [{"name": "check", "event": "post-upgrade", "simulate": "fail"}]});
    hub.apply(&web(
        &site,
        &values,
        &json!({"upgradeOptions": {"cleanupOnFail": true}}),
    ));
    hub.await_words("web", "the upgrade failed, and was cleaned up");
    eventually(|| site.get("configmaps/brief"), Value::is_null);
    assert!(site.get("configmaps/later").is_object());
}

#[test]
fn an_unknown_field_fails_unless_validation_is_off_and_a_retired_kind_always() {
    let (hub, site, _agent) = fleet();
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"typo": 1, "ports": [{"port": 80, "other": 2}]}});
    let values = json!({"extra": [service.to_string()]});
    hub.apply(&web(&site, &values, &json!({})));
    assert_contains(
        hub.await_state("web", "Failed"),
        "field not declared in schema",
    );
    converge(
        &hub,
        &web(&site, &values, &json!({"disableOpenAPIValidation": true})),
    );
    assert_eq!(site.get("services/web")["spec"]["ports"][0]["port"], 80);

    let retired = json!({"apiVersion": "policy/v1beta1", "kind": "PodSecurityPolicy", "metadata": {"name": "web"}});
    hub.apply(&web(
        &site,
        &json!({"extra": [retired.to_string()]}),
        &json!({}),
    ));
    assert_contains(
        hub.await_state("web", "Failed"),
        "does not serve PodSecurityPolicy in policy/v1beta1",
    );
    assert_eq!(site.history("web"), ["1 deployed"]);
}

#[test]
fn the_crds_folder_is_applied_on_install_and_on_upgrade_only_when_asked() {
    let (hub, site, _agent) = fleet();
    for (round, options, expected) in [
        (1, json!({"skipCRDs": true}), Value::Null),
        (
            2,
            json!({"upgradeOptions": {"upgradeCRDs": true}}),
            json!("2"),
        ),
        (3, json!({}), json!("2")),
    ] {
        let mut definition = crd(&group(&site), "v1", "Widget");
        let version = format!("{round}.0.0");
        definition["metadata"]["labels"] = json!({"round": round.to_string()});
        hub.push(&chart(
            "operator",
            &version,
            &[("crds/widget.yaml", definition.to_string().as_bytes())],
        ));
        let mut entry = site.entry("operator", &version, "op", &json!({}));
        entry["options"] = options;
        converge(&hub, &profile("op", &[entry]));
        assert_eq!(
            site.cluster
                .get(&format!("{CRDS}/widgets.{}", group(&site)))["metadata"]["labels"]["round"],
            expected
        );
    }
}

#[test]
fn delete_data_lets_data_go_but_not_a_namespace_that_is_in_use() {
    let (hub, site, _agent) = fleet();
    let namespace = |name: &str| {
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}).to_string()
    };
    let spare = unique("spare");
    let vault = unique("vault");
    let treasure = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kept", "namespace": vault, "annotations": {"helm.sh/resource-policy": "keep"}}});
    let extra = [
        namespace(&site.namespace),
        namespace(&spare),
        namespace(&vault),
        treasure.to_string(),
        claim("data"),
        crd(&group(&site), "v1", "Widget").to_string(),
        config_map("kept", &json!({"helm.sh/resource-policy": "keep"})),
    ];
    let mut profile = site.app("web", "1.0.0", &json!({"extra": extra}));
    profile["metadata"]["annotations"] = json!({"towline.dev/delete-data": "true"});
    hub.apply(&profile);
    hub.wait("profile/web", "applied");
    converge(&hub, &site.app("neighbour", "1.0.0", &json!({})));
    withdraw(&hub, "web");
    for path in [
        site.path("persistentvolumeclaims/data"),
        format!("{CRDS}/widgets.{}", group(&site)),
        format!("/api/v1/namespaces/{spare}"),
    ] {
        assert!(site.cluster.get(&path).is_null(), "{path}");
    }
    assert!(site.get("configmaps/kept").is_object());
    for name in [&site.namespace, &vault] {
        assert_eq!(
            site.cluster.get(&format!("/api/v1/namespaces/{name}"))["status"]["phase"],
            "Active"
        );
    }
}
