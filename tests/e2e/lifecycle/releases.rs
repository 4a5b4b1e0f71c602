//! Tests of the basics of a release: profiles side by side, pruning, values and failures.

use super::*;

const CLUSTER_ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";

#[test]
fn a_stuck_release_delays_only_the_later_releases_of_its_profile() {
    let (hub, site, _agent) = start_hub_and_agent();
    let stuck = |name| {
        let values = json!({"hooks": [hook(name, "pre-install", "unready")]});
        site.chart_entry("app", "1.0.0", name, &values)
    };
    let plain = |name| site.chart_entry("app", "1.0.0", name, &json!({}));

    let ordered = profile("ordered", &[stuck("slow"), plain("behind")]);
    let mut parallel = profile("parallel", &[stuck("slow-too"), plain("beside")]);
    parallel["spec"]["continueOnError"] = true.into();
    let other = profile("other", &[plain("other")]);
    hub.apply(&json!([ordered, parallel, other]));

    // Another profile is not delayed, nor is a later release under `continueOnError`.
    hub.wait("profile/other", "healthy");
    hub.await_state("beside", "Applied");

    // Without that field, the later release waits until the stuck one has finished.
    await_hook(&hub, "slow", "slow");
    let waiting = format!("waiting for {}/slow", site.namespace);
    assert_contains(hub.await_state("behind", "Pending"), &waiting);
    assert!(!exists(&site, "configmaps/behind"));
    finish_hook(&site, "slow");
    hub.wait("profile/ordered", "healthy");
}

#[test]
fn an_agent_that_is_killed_during_an_upgrade_finishes_that_revision_after_a_restart() {
    let (hub, site, agent) = start_hub_and_agent();
    apply_and_wait(&hub, &web_profile(&site, json!({})));

    // The agent is killed during an upgrade that has added the ConfigMap `brief`.
    let values = json!({
        "hooks": [hook("wait", "post-upgrade", "unready")],
        "extra": [config_map("brief", &json!({}))],
    });
    hub.apply(&web_profile(&site, values));
    await_hook(&hub, "web", "wait");
    drop(agent);
    assert_eq!(
        site.helm_history("web"),
        ["1 deployed", "2 pending-upgrade"]
    );

    // The profile drops that ConfigMap. It must be pruned, though no finished revision ever had it.
    let values = json!({"hooks": [hook("wait", "post-upgrade", "success")]});
    hub.apply(&web_profile(&site, values));
    let _agent = site.start_agent(&hub.url());
    hub.wait("profile/web", "healthy");
    assert_eq!(site.helm_history("web"), ["1 superseded", "2 deployed"]);
    assert!(!exists(&site, "configmaps/brief"));
}

#[test]
fn pruning_and_uninstalling_keep_data() {
    let (hub, site, _agent) = start_hub_and_agent();
    let namespace = namespace_manifest(&site.namespace);
    // Kubernetes ignores the namespace of a ClusterRole, so these are all one object.
    let role_with_namespace = |namespace: &str| {
        let mut role = cluster_role(&site.namespace);
        role["metadata"]["namespace"] = namespace.into();
        role.to_string()
    };
    let role_path = format!("{CLUSTER_ROLES}/{}", site.namespace);

    let extra = [
        volume_claim("data"),
        namespace.clone(),
        role_with_namespace("a"),
        config_map("kept", &json!({"helm.sh/resource-policy": "keep"})),
        config_map("dropped", &json!({})),
    ];
    hub.apply(&web_profile(&site, json!({"extra": extra})));
    hub.wait("profile/web", "applied");
    let password = data(&site, "secrets/web");
    let role_uid = site.cluster.get(&role_path)["metadata"]["uid"].take();

    // An upgrade drops the claim and both ConfigMaps. Only the ordinary ConfigMap is pruned.
    let extra = [namespace, role_with_namespace("b")];
    apply_and_wait(&hub, &web_profile(&site, json!({"extra": extra})));
    assert_contains(
        hub.await_state("web", "Applied"),
        "kept 2 objects: PersistentVolumeClaim",
    );
    assert!(!exists(&site, "configmaps/dropped"));
    assert_eq!(
        site.cluster.get(&role_path)["metadata"]["uid"],
        role_uid,
        "a new spelling of one object is no reason to prune it"
    );
    assert_eq!(
        data(&site, "secrets/web"),
        password,
        "`lookup` finds the generated password"
    );

    // An uninstall leaves the two kept objects, and the namespace.
    delete_and_wait(&hub, "web");
    assert!(site.cluster.get(&role_path).is_null());
    assert!(names(&site, "secrets").is_empty());
    for path in [
        site.path("configmaps/kept"),
        site.path("persistentvolumeclaims/data"),
        format!("/api/v1/namespaces/{}", site.namespace),
    ] {
        assert!(is_alive(&site.cluster.get(&path)), "{path}");
    }
}

#[test]
fn a_crd_and_its_resource_install_together() {
    let (hub, site, agent) = start_hub_and_agent();
    let group = api_group(&site);

    // The CRD of Widget is a template, and comes after its object. The CRD of Gadget is in `crds/`,
    // and a Gadget is rendered only if `.Capabilities` already shows that kind.
    let template = [
        custom_resource(&site, "Widget", json!({"name": "one"})),
        "---".to_owned(),
        crd(&group, "v1", "Widget").to_string(),
        format!(r#"{{{{ if .Capabilities.APIVersions.Has "{group}/v1/Gadget" }}}}"#),
        "---".to_owned(),
        custom_resource(&site, "Gadget", json!({"name": "one"})),
        "{{ end }}".to_owned(),
    ]
    .join("\n");
    let gadget_crd = crd(&group, "v1", "Gadget").to_string();
    let files = [
        ("crds/gadget.yaml", gadget_crd.as_bytes()),
        ("templates/all.yaml", template.as_bytes()),
    ];
    hub.push(&chart("operator", "1.0.0", &files));
    let profile_with_release = |release| {
        profile(
            "op",
            &[site.chart_entry("operator", "1.0.0", release, &json!({}))],
        )
    };
    apply_and_wait(&hub, &profile_with_release("op"));
    assert_no_attempt_failed(&agent);

    // The Gadget exists, and its Ready condition counts towards the release's health.
    let unready = json!({
        "status": {"conditions": [{"type": "Ready", "status": "False", "reason": "NoQuorum"}]},
    });
    site.cluster.request(
        "PATCH",
        &custom_resource_path(&site, "gadgets/one"),
        &unready,
    );
    let status = hub.await_release("op", |status| status["health"] == "Progressing");
    assert_contains(&status["message"], "/one: NoQuorum");
    let gadget = custom_resource_path(&site, "gadgets/one");
    site.cluster
        .request("PATCH", &gadget, &json!({"status": null}));

    // A release of another name takes over the CRD and the resources.
    apply_and_wait(&hub, &profile_with_release("renamed"));
    let widget = site
        .cluster
        .get(&custom_resource_path(&site, "widgets/one"));
    assert_eq!(
        widget["metadata"]["annotations"]["meta.helm.sh/release-name"],
        "renamed"
    );
}

#[test]
fn values_have_the_types_that_helm_gives_them_and_only_a_real_change_upgrades() {
    let (hub, site, _agent) = start_hub_and_agent();
    let apply_values = |yaml: &str| {
        let mut profile = web_profile(&site, json!({}));
        profile["spec"]["helmCharts"][0]["values"] = yaml.into();
        hub.apply(&profile);
        hub.wait("profile/web", "applied");
    };

    // The chart writes each setting as its Go type and its value.
    let values = "settings: {quoted: \"no\", bare: no, mode: \"0755\", octal: 0755, \
                  digits: \"9007199254740993\", big: 1000000}\n";
    apply_values(values);
    let expected = json!({
        "version": "1.0.0",
        "quoted": "string no",
        "bare": "bool false",
        "mode": "string 0755",
        "octal": "float64 493",
        "digits": "string 9007199254740993",
        "big": "float64 1e+06",
    });
    assert_eq!(data(&site, "configmaps/web"), expected);

    // `.Capabilities` has the cluster's real version, and lacks the removed API `batch/v1beta1`.
    let version = hub.get("cluster edge")["status"]["kubernetesVersion"].take();
    assert_eq!(
        site.get("configmaps/web")["metadata"]["annotations"]["capabilities"],
        format!("{} false", version.as_str().unwrap())
    );

    // Adding a comment makes no revision, while removing the values does.
    apply_values(&format!("# only a comment\n{values}"));
    assert_eq!(site.helm_history("web"), ["1 deployed"]);
    apply_values("");
    assert_eq!(site.helm_history("web").len(), 2);
    assert_eq!(data(&site, "configmaps/web"), json!({"version": "1.0.0"}));
}

#[test]
fn yaml_pitfalls_in_values_get_a_warning_that_does_not_show_the_value() {
    let hub = Hub::start(&[]);
    let mut profile = profile_for_chart("web", REPOSITORY, "app", "1.0.0");
    profile["spec"]["helmCharts"][0]["values"] = "pin: 7654321\non: 1".into();

    for command in ["validate -f -", "apply -f -"] {
        let outcome = hub.run_with_input(command, profile.to_string().as_bytes());
        let warnings = outcome
            .succeeds_saying("the key `on` is read as `true`")
            .stderr;
        assert_contains(&warnings, "`pin` is a million or more");
        assert!(!warnings.contains("7654321"), "{warnings}");
    }
}

#[test]
fn switching_to_another_chart_is_one_upgrade_even_if_its_files_do_not_fit_the_helm_record() {
    let (hub, site, _agent) = start_hub_and_agent();
    apply_and_wait(&hub, &web_profile(&site, json!({})));

    // The new chart has a file of 1 MiB, which is too much for the Secret that holds a record.
    let large_file = random_bytes(1 << 20);
    let template = config_map("web", &json!({}));
    let files = [
        ("files/noise", large_file.as_slice()),
        ("templates/a.yaml", template.as_bytes()),
    ];
    hub.push(&chart("heavy", "1.0.0", &files));
    apply_and_wait(
        &hub,
        &profile(
            "web",
            &[site.chart_entry("heavy", "1.0.0", "web", &json!({}))],
        ),
    );
    assert_eq!(site.helm_history("web"), ["1 superseded", "2 deployed"]);
    assert!(!exists(&site, "deployments/web"));

    // The Events show one install, one upgrade and one uninstall.
    delete_and_wait(&hub, "web");
    let expected = [
        "Installing",
        "Installed",
        "Upgrading",
        "Deleted",
        "Upgraded",
        "Uninstalling",
        "Deleted",
        "Uninstalled",
    ];
    eventually(|| event_reasons(&site), |reasons| *reasons == expected);
}

#[test]
fn a_failed_upgrade_leaves_the_release_running_and_shows_no_values() {
    const PASSWORD: &str = "c0rrect-Horse_staple";
    let (hub, site, agent) = start_hub_and_agent();
    let good_profile = web_profile(&site, json!({"settings": {"password": PASSWORD}}));
    apply_and_wait(&hub, &good_profile);

    // The render fails with the password in its message. The release stays as it was.
    hub.apply(&web_profile(&site, json!({"fail": PASSWORD})));
    let status = hub.await_release("web", |status| status["state"] == "Failed");
    assert_contains(&status["message"], "app/templates/app.yaml:");
    assert_contains(&status["message"], "cannot use [redacted]");
    assert_eq!(status["health"], "Healthy");
    assert_eq!(site.helm_history("web"), ["1 deployed"]);

    // The API server refuses the password as a number of replicas.
    hub.apply(&web_profile(&site, json!({"replicas": PASSWORD})));
    let refusal = format!("cannot apply Deployment {}/web", site.namespace);
    assert_contains(hub.await_state("web", "Failed"), &refusal);

    // The password is in no output, in no log, and in none of the hub's files.
    for text in [
        hub.run("get releases -o json").ok(),
        hub.run("get events").ok(),
        hub.run("describe cluster edge").ok(),
        hub.run("describe profile web").ok(),
        hub.log(),
        agent.log(),
        site.helm("helm", "history web"),
    ] {
        assert!(!text.contains(PASSWORD), "{text}");
    }
    for entry in std::fs::read_dir(hub.folder.path()).unwrap() {
        // Reading fails for a folder.
        if let Ok(content) = std::fs::read(entry.unwrap().path()) {
            let text = String::from_utf8_lossy(&content);
            assert!(
                !text.contains(PASSWORD),
                "the hub stores values in the clear"
            );
        }
    }

    // Going back to the good values leaves no failed revision in the history.
    apply_and_wait(&hub, &good_profile);
    assert_eq!(site.helm_history("web"), ["1 superseded", "2 deployed"]);
}

#[test]
fn an_object_that_no_release_owns_is_neither_taken_over_nor_deleted() {
    let (hub, site, _agent) = start_hub_and_agent();
    create_namespace(&site);
    let made_by_hand = json!({"metadata": {"name": "web"}, "data": {"mine": "yes"}});
    create(&site, "configmaps", &made_by_hand);

    // The chart has a ConfigMap of the same name, so nothing is installed.
    hub.apply(&web_profile(&site, json!({})));
    assert_contains(
        hub.await_state("web", "Failed"),
        "since it exists and no Helm release owns it",
    );
    assert!(!exists(&site, "deployments/web"));

    delete_and_wait(&hub, "web");
    assert_eq!(data(&site, "configmaps/web"), json!({"mine": "yes"}));
}

#[test]
fn an_aggregated_role_is_taken_over_from_its_controller_and_its_rules_are_not_drift() {
    let (hub, site, _agent) = start_hub_and_agent();
    let aggregate_path = format!("{CLUSTER_ROLES}/{}", site.namespace);

    // If the aggregation controller writes to a role that has just been deleted, it leaves an empty
    // role that nobody owns. The test creates one like it.
    let mut aggregate = cluster_role(&site.namespace);
    aggregate["rules"] = json!([]);
    let as_controller = format!("{CLUSTER_ROLES}?fieldManager=clusterrole-aggregation-controller");
    site.cluster.request("POST", &as_controller, &aggregate);

    // The release takes that role over, and the controller fills in its rules from another role.
    let labels = json!({"part-of": site.namespace});
    aggregate["aggregationRule"] = json!({"clusterRoleSelectors": [{"matchLabels": labels}]});
    let mut part = cluster_role(&unique_name("part"));
    part["metadata"]["labels"] = labels;
    part["rules"] = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    let extra = [aggregate.to_string(), part.to_string()];
    apply_and_wait(&hub, &web_profile(&site, json!({"extra": extra})));
    eventually(
        || site.cluster.get(&aggregate_path)["rules"].take(),
        |rules| *rules == part["rules"],
    );

    // When the test causes real drift, that is all that is reported.
    delete(&site, "configmaps/web");
    let status = hub.await_message("web", "drifted: ");
    let message = status["message"].as_str().unwrap();
    let only_drift = format!("drifted: ConfigMap {}/web was deleted", site.namespace);
    assert!(message.ends_with(&only_drift), "{message}");

    delete_and_wait(&hub, "web");
    assert!(site.cluster.get(&aggregate_path).is_null());
}

#[test]
fn a_volume_that_is_bound_to_a_kept_claim_does_not_block_an_uninstall() {
    let (hub, site, _agent) = start_hub_and_agent();
    let volume = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": site.namespace},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Gi"},
            "hostPath": {"path": "/data"},
            "claimRef": {"namespace": site.namespace, "name": "data"},
        },
    });
    let extra = [volume.to_string(), volume_claim("data")];
    apply_and_wait(&hub, &web_profile(&site, json!({"extra": extra})));

    delete_and_wait(&hub, "web");
    assert_eq!(
        site.get("persistentvolumeclaims/data")["status"]["phase"],
        "Bound"
    );
}

#[test]
fn a_chart_that_exceeds_a_limit_changes_nothing_and_does_not_affect_other_releases() {
    let (hub, site, _agent) = start_hub_and_agent();

    // One chart uses too much memory, one renders too much, and one tries to read a file.
    let greedy = b"{{ $all := list }}{{ range until 200 }}\
                   {{ $all = append $all (repeat 100000000 \"x\") }}{{ end }}";
    let bulky = format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: bulky}}\ndata: {{noise: '{}'}}",
        hex::encode(random_bytes(900 << 10))
    );
    let schema = br#"{"$ref": "file:///nonexistent.json"}"#;
    hub.push(&chart("greedy", "1.0.0", &[("templates/a.yaml", greedy)]));
    hub.push(&chart(
        "bulky",
        "1.0.0",
        &[("templates/a.yaml", bulky.as_bytes())],
    ));
    hub.push(&chart("nosy", "1.0.0", &[("values.schema.json", schema)]));

    // Each fails with its reason, before even its namespace is created.
    for (name, reason) in [
        ("greedy", "the limit of 64 MiB"),
        ("bulky", "a Secret has room for"),
        ("nosy", "a chart may not read files"),
    ] {
        hub.apply(&profile(
            "bad",
            &[site.chart_entry(name, "1.0.0", name, &json!({}))],
        ));
        assert_contains(hub.await_state(name, "Failed"), reason);
    }
    let namespace = site
        .cluster
        .get(&format!("/api/v1/namespaces/{}", site.namespace));
    assert!(namespace.is_null(), "a refusal came after a change");

    // The agent still installs a good chart.
    apply_and_wait(&hub, &web_profile(&site, json!({})));
}
