//! Profiles side by side, pruning, values and failures.

use super::*;

#[test]
fn one_stuck_release_delays_only_what_comes_after_it_in_its_profile() {
    let (hub, site, _agent) = fleet();
    let stuck = |name: &str| {
        site.entry(
            "app",
            "1.0.0",
            name,
            &json!({"hooks": [{"name": name, "event": "pre-install", "simulate": "unready"}]}),
        )
    };
    let plain = |name| site.entry("app", "1.0.0", name, &json!({}));
    let mut parallel = profile("parallel", &[stuck("slow-too"), plain("beside")]);
    parallel["spec"]["continueOnError"] = true.into();
    hub.apply(&json!([
        profile("ordered", &[stuck("slow"), plain("behind")]),
        parallel,
        profile("other", &[plain("other")])
    ]));

    hub.wait("profile/other", "healthy");
    hub.await_state("beside", "Applied");
    await_hook(&hub, "slow", "slow");
    assert_contains(
        hub.await_state("behind", "Pending"),
        &format!("waiting for {}/slow", site.namespace),
    );
    assert!(site.get("configmaps/behind").is_null());
    finish_hook(&site, "slow");
    hub.wait("profile/ordered", "healthy");
}

#[test]
fn a_killed_agent_finishes_its_operation() {
    let (hub, site, agent) = fleet();
    hub.apply(&site.app("web", "1.0.0", &json!({})));
    hub.wait("profile/web", "healthy");
    let hook = |simulate| json!([{"name": "wait", "event": "post-upgrade", "simulate": simulate}]);
    hub.apply(&site.app(
        "web",
        "1.0.0",
        &json!({"hooks": hook("unready"), "extra": [config_map("brief", &json!({}))]}),
    ));
    await_hook(&hub, "web", "wait");
    drop(agent);
    assert_eq!(site.history("web"), ["1 deployed", "2 pending-upgrade"]);

    // Only the unfinished revision ever had this object.
    hub.apply(&site.app("web", "1.0.0", &json!({"hooks": hook("success")})));
    let _agent = site.start(&hub.url());
    hub.wait("profile/web", "healthy");
    assert_eq!(site.history("web"), ["1 superseded", "2 deployed"]);
    assert!(site.get("configmaps/brief").is_null());
}

#[test]
fn pruning_and_uninstalling_keep_data() {
    let (hub, site, _agent) = fleet();
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": site.namespace}});
    let role = |namespace| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": site.namespace, "namespace": namespace}});
    let role_path = format!(
        "/apis/rbac.authorization.k8s.io/v1/clusterroles/{}",
        site.namespace
    );
    let kept = config_map("kept", &json!({"helm.sh/resource-policy": "keep"}));
    let extra = [
        claim("data"),
        namespace.to_string(),
        role("a").to_string(),
        kept,
        config_map("dropped", &json!({})),
    ];
    hub.apply(&site.app("web", "1.0.0", &json!({"extra": extra})));
    hub.wait("profile/web", "applied");
    let password = site.get("secrets/web")["data"].clone();
    let role_uid = site.cluster.get(&role_path)["metadata"]["uid"].clone();

    hub.apply(&site.app(
        "web",
        "1.0.0",
        &json!({"extra": [namespace.to_string(), role("b").to_string()]}),
    ));
    hub.wait("profile/web", "healthy");
    assert_contains(
        hub.await_state("web", "Applied"),
        "kept 2 objects: PersistentVolumeClaim",
    );
    assert!(site.get("configmaps/dropped").is_null());
    assert_eq!(
        site.cluster.get(&role_path)["metadata"]["uid"],
        role_uid,
        "a new spelling of one object is no reason to prune it"
    );
    assert_eq!(
        site.get("secrets/web")["data"],
        password,
        "`lookup` finds the generated password"
    );

    hub.run("delete profile web").ok();
    hub.wait("profile/web", "deleted");
    assert!(
        site.cluster.get(&role_path).is_null()
            && site.cluster.names(&site.path("secrets")).is_empty()
    );
    for path in [
        site.path("configmaps/kept"),
        site.path("persistentvolumeclaims/data"),
        format!("/api/v1/namespaces/{}", site.namespace),
    ] {
        let object = site.cluster.get(&path);
        assert!(
            object.is_object() && object["metadata"]["deletionTimestamp"].is_null(),
            "{path}"
        );
    }
}

#[test]
fn a_crd_and_its_resource_install_together() {
    let (hub, site, agent) = fleet();
    let group = group(&site);
    let crd = |kind| crd(&group, "v1", kind).to_string();
    let resource = |kind| json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": {"name": "one"}});
    let template = format!(
        "{}\n---\n{}\n{{{{ if .Capabilities.APIVersions.Has \"{group}/v1/Gadget\" }}}}\n---\n{}\n{{{{ end }}}}",
        resource("Widget"),
        crd("Widget"),
        resource("Gadget")
    );
    hub.push(&chart(
        "operator",
        "1.0.0",
        &[
            ("crds/gadget.yaml", crd("Gadget").as_bytes()),
            ("templates/all.yaml", template.as_bytes()),
        ],
    ));
    hub.apply(&profile(
        "op",
        &[site.entry("operator", "1.0.0", "op", &json!({}))],
    ));
    hub.wait("profile/op", "healthy");
    assert!(!agent.log().contains("WARN"), "it took more than one try");

    let path = |plural| {
        format!(
            "/apis/{group}/v1/namespaces/{}/{plural}/one",
            site.namespace
        )
    };
    let unready = json!({"status": {"conditions": [{"type": "Ready", "status": "False", "reason": "NoQuorum"}]}});
    site.cluster.request("PATCH", &path("gadgets"), &unready);
    assert_contains(
        &hub.await_release("op", |status| status["health"] == "Progressing")["message"],
        "/one: NoQuorum",
    );

    // The CRD that uninstalling keeps is no obstacle to a release of another name.
    hub.apply(&profile(
        "op",
        &[site.entry("operator", "1.0.0", "renamed", &json!({}))],
    ));
    hub.wait("profile/op", "healthy");
    assert_eq!(
        site.cluster.get(&path("widgets"))["metadata"]["annotations"]["meta.helm.sh/release-name"],
        "renamed"
    );
}

#[test]
fn values_reach_templates_as_from_helm_and_only_a_real_change_upgrades() {
    let (hub, site, _agent) = fleet();
    let with_values = |text: &str| {
        let mut profile = site.app("web", "1.0.0", &json!({}));
        profile["spec"]["helmCharts"][0]["values"] = text.into();
        hub.apply(&profile);
        hub.wait("profile/web", "applied");
    };
    let values = "settings: {quoted: \"no\", bare: no, mode: \"0755\", octal: 0755, digits: \"9007199254740993\", big: 1000000}\n";
    with_values(values);
    let expected = json!({"version": "1.0.0", "quoted": "string no", "bare": "bool false", "mode": "string 0755",
        "octal": "float64 493", "digits": "string 9007199254740993", "big": "float64 1e+06"});
    assert_eq!(site.get("configmaps/web")["data"], expected);
    let version = hub.get("cluster edge")["status"]["kubernetesVersion"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(
        site.get("configmaps/web")["metadata"]["annotations"]["capabilities"],
        format!("{version} false")
    );

    with_values(&format!("# only a comment\n{values}"));
    assert_eq!(site.history("web"), ["1 deployed"]);
    with_values("");
    assert_eq!(
        (
            site.history("web").len(),
            &site.get("configmaps/web")["data"]
        ),
        (2, &json!({"version": "1.0.0"}))
    );
}

#[test]
fn what_would_surprise_in_values_is_warned_about_without_showing_them() {
    let hub = Hub::start(&[]);
    let mut profile = wanting("web", REPOSITORY, "app", "1.0.0");
    profile["spec"]["helmCharts"][0]["values"] = "pin: 7654321\non: 1".into();
    for command in ["validate -f -", "apply -f -"] {
        let warnings = hub
            .run_with(command, profile.to_string().as_bytes())
            .fails(0, "the key `on` is read as `true`")
            .stderr;
        assert!(
            warnings.contains("`pin` is a million or more") && !warnings.contains("7654321"),
            "{warnings}"
        );
    }
}

#[test]
fn another_chart_upgrades_once_and_a_record_drops_files_that_do_not_fit() {
    let (hub, site, _agent) = fleet();
    converge(&hub, &site.app("web", "1.0.0", &json!({})));
    hub.push(&chart(
        "heavy",
        "1.0.0",
        &[
            ("files/noise", &noise(1 << 20)),
            ("templates/a.yaml", config_map("web", &json!({})).as_bytes()),
        ],
    ));
    converge(
        &hub,
        &profile("web", &[site.entry("heavy", "1.0.0", "web", &json!({}))]),
    );
    assert_eq!(site.history("web"), ["1 superseded", "2 deployed"]);
    assert!(site.get("deployments/web").is_null());
    withdraw(&hub, "web");
    let steps = [
        "Installing",
        "Installed",
        "Upgrading",
        "Deleted",
        "Upgraded",
        "Uninstalling",
        "Deleted",
        "Uninstalled",
    ];
    eventually(|| events(&site), |events| *events == steps);
}

#[test]
fn a_failed_upgrade_leaves_the_release_running_and_shows_no_values() {
    const PASSWORD: &str = "c0rrect-Horse_staple";
    let (hub, site, agent) = fleet();
    let good = json!({"settings": {"password": PASSWORD}});
    hub.apply(&site.app("web", "1.0.0", &good));
    hub.wait("profile/web", "healthy");

    hub.apply(&site.app("web", "1.0.0", &json!({"fail": PASSWORD})));
    let status = hub.await_release("web", |status| status["state"] == "Failed");
    assert_contains(&status["message"], "app/templates/app.yaml:");
    assert_contains(&status["message"], "cannot use [redacted]");
    assert_eq!(
        (&status["health"], site.history("web")),
        (&json!("Healthy"), vec!["1 deployed".to_owned()])
    );

    hub.apply(&site.app("web", "1.0.0", &json!({"replicas": PASSWORD})));
    let message = hub.await_state("web", "Failed");
    assert_contains(
        &message,
        &format!("cannot apply Deployment {}/web", site.namespace),
    );
    let shown = [
        "get releases -o json",
        "get events",
        "describe cluster edge",
        "describe profile web",
    ]
    .map(|line| hub.run(line).ok());
    for text in shown.into_iter().chain([
        hub.log(),
        agent.log(),
        site.cluster.helm(&site.namespace, &["history", "web"]).ok(),
    ]) {
        assert!(!text.contains(PASSWORD), "{text}");
    }
    for file in std::fs::read_dir(hub.folder.path())
        .unwrap()
        .filter_map(|entry| std::fs::read(entry.unwrap().path()).ok())
    {
        assert!(
            !String::from_utf8_lossy(&file).contains(PASSWORD),
            "the hub stores values in the clear"
        );
    }

    hub.apply(&site.app("web", "1.0.0", &good));
    hub.wait("profile/web", "healthy");
    assert_eq!(site.history("web"), ["1 superseded", "2 deployed"]);
}

#[test]
fn objects_of_others_are_neither_taken_nor_deleted() {
    let (hub, site, _agent) = fleet();
    site.cluster.request(
        "POST",
        "/api/v1/namespaces",
        &json!({"metadata": {"name": site.namespace}}),
    );
    site.cluster.request(
        "POST",
        &site.path("configmaps"),
        &json!({"metadata": {"name": "web"}, "data": {"mine": "yes"}}),
    );
    hub.apply(&site.app("web", "1.0.0", &json!({})));
    assert_contains(
        hub.await_state("web", "Failed"),
        "since it exists and no Helm release owns it",
    );
    assert!(site.get("deployments/web").is_null());
    hub.run("delete profile web").ok();
    hub.wait("profile/web", "deleted");
    assert_eq!(site.get("configmaps/web")["data"], json!({"mine": "yes"}));
}

#[test]
fn an_aggregated_role_is_left_to_its_controller_and_taken_back_from_it() {
    let (hub, site, _agent) = fleet();
    let path = format!(
        "/apis/rbac.authorization.k8s.io/v1/clusterroles/{}",
        site.namespace
    );
    let role = |name: &str| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": []});
    // What the controller leaves when it writes to one that has just been deleted.
    let mut aggregate = role(&site.namespace);
    let mut part = role(&unique("part"));
    site.cluster.request(
        "POST",
        "/apis/rbac.authorization.k8s.io/v1/clusterroles?fieldManager=clusterrole-aggregation-controller",
        &aggregate,
    );
    aggregate["aggregationRule"] =
        json!({"clusterRoleSelectors": [{"matchLabels": {"part-of": site.namespace}}]});
    part["metadata"]["labels"] = json!({"part-of": site.namespace});
    part["rules"] = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    converge(
        &hub,
        &site.app(
            "web",
            "1.0.0",
            &json!({"extra": [aggregate.to_string(), part.to_string()]}),
        ),
    );
    eventually(
        || site.cluster.get(&path)["rules"].clone(),
        |rules| *rules == part["rules"],
    );
    site.cluster
        .request("DELETE", &site.path("configmaps/web"), &Value::Null);
    assert!(
        hub.await_words("web", "drifted: ")["message"]
            .as_str()
            .unwrap()
            .ends_with(&format!(
                "drifted: ConfigMap {}/web was deleted",
                site.namespace
            ))
    );
    withdraw(&hub, "web");
    assert!(site.cluster.get(&path).is_null());
}

#[test]
fn a_volume_that_a_kept_claim_holds_does_not_block_an_uninstall() {
    let (hub, site, _agent) = fleet();
    let spec = json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}, "claimRef": {"namespace": site.namespace, "name": "data"}});
    let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": site.namespace}, "spec": spec});
    converge(
        &hub,
        &site.app(
            "web",
            "1.0.0",
            &json!({"extra": [volume.to_string(), claim("data")]}),
        ),
    );
    withdraw(&hub, "web");
    assert_eq!(
        site.get("persistentvolumeclaims/data")["status"]["phase"],
        "Bound"
    );
}

#[test]
fn a_chart_past_a_limit_fails_alone() {
    let (hub, site, _agent) = fleet();
    let greedy = b"{{ $all := list }}{{ range until 200 }}{{ $all = append $all (repeat 100000000 \"x\") }}{{ end }}";
    let bulky = format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: bulky}}\ndata: {{noise: '{}'}}",
        hex::encode(noise(900 << 10))
    );
    hub.push(&chart("greedy", "1.0.0", &[("templates/a.yaml", greedy)]));
    hub.push(&chart(
        "bulky",
        "1.0.0",
        &[("templates/a.yaml", bulky.as_bytes())],
    ));
    hub.push(&chart(
        "nosy",
        "1.0.0",
        &[(
            "values.schema.json",
            br#"{"$ref": "file:///nonexistent.json"}"#,
        )],
    ));
    for (name, reason) in [
        ("greedy", "the limit of 64 MiB"),
        ("bulky", "a Secret has room for"),
        ("nosy", "a chart may not read files"),
    ] {
        hub.apply(&profile(
            "bad",
            &[site.entry(name, "1.0.0", name, &json!({}))],
        ));
        assert_contains(hub.await_state(name, "Failed"), reason);
    }
    assert!(
        site.cluster
            .get(&format!("/api/v1/namespaces/{}", site.namespace))
            .is_null(),
        "a refusal came after a change"
    );
    hub.apply(&site.app("web", "1.0.0", &json!({})));
    hub.wait("profile/web", "healthy");
}
