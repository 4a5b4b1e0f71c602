//! Tests of values that come from ConfigMaps and Secrets at the hub, from templates, and from
//! Secrets at the site. The last test is about the clusters that a namespaced Profile selects.

use towline_link::trust::PrivateKey;

use super::*;

#[test]
fn values_follow_their_sources_and_a_missing_source_uninstalls_nothing() {
    let (hub, site, agent) = start_hub_and_agent();
    let apply_sources = |colour: &str, password: &str| {
        let shared = referenced_object(
            "ConfigMap",
            "shared",
            format!("settings: {{colour: {colour}}}"),
        );
        let login = referenced_object(
            "Secret",
            "edge-login",
            json!({"settings": {"password": password}}),
        );
        hub.apply(&json!([shared, login]));
    };

    // A cluster's name can select a Secret only once an operator has approved that name.
    hub.wait("cluster/edge", "connected");
    hub.run("cluster approve edge").ok();

    // The release is blocked until its sources exist.
    let values_from = json!([
        {"kind": "ConfigMap", "name": "shared"},
        {"kind": "Secret", "name": "{{ .Cluster.metadata.name }}-login"},
    ]);
    hub.apply(&with_chart_fields(
        web_profile(&site),
        json!({"valuesFrom": values_from}),
    ));
    assert_contains(
        hub.await_state("web", "Blocked"),
        "the ConfigMap default/shared is not at the hub; apply it",
    );

    // Creating the sources installs it, and changing them upgrades it.
    apply_sources("red", "first-password");
    hub.wait("profile/web", "healthy");
    apply_sources("blue", "second-password");
    hub.wait("profile/web", "healthy");
    assert_eq!(site.setting("web", "colour"), "blue");
    assert_eq!(site.setting("web", "password"), "second-password");

    // Neither a deleted Secret nor one that fails the render touches the running release.
    hub.run("delete secret edge-login").ok();
    hub.await_state("web", "Blocked");
    hub.apply(&referenced_object(
        "Secret",
        "edge-login",
        "fail: third-password",
    ));
    assert_contains(hub.await_state("web", "Failed"), "cannot use [redacted]");
    assert_eq!(site.helm_history("web"), ["1 superseded", "2 deployed"]);

    // None of the three passwords is in a log or an event.
    for text in [hub.log(), agent.log(), hub.run("get events").ok()] {
        assert!(!text.contains("-password"), "{text}");
    }

    // What `get` prints of the ConfigMap can be applied again.
    assert_eq!(
        hub.apply(&hub.get("configmaps")),
        "configmap/default/shared unchanged\n"
    );
}

fn cluster_manifest(name: &str, labels: Value, variables: Value) -> Value {
    json!({
        "apiVersion": "towline.dev/v1",
        "kind": "Cluster",
        "metadata": {"name": name, "labels": labels},
        "spec": {"variables": variables},
    })
}

#[test]
fn templates_use_a_declared_clusters_labels_and_variables_and_an_error_blocks_only_that_cluster() {
    let hub = Hub::start(&[]);
    let site = Site {
        token: hub.create_token("--cluster edge"),
        ..Site::for_hub(&hub)
    };

    // Two clusters are declared before they enrol. The cluster `bare` lacks the variable `till`.
    let edge = cluster_manifest(
        "edge",
        json!({"env": "fv", "ring": "canary", "old": "x"}),
        json!({"till": "10.0.17.5", "version": "1.0.0"}),
    );
    let bare = cluster_manifest(
        "bare",
        json!({"env": "fv", "ring": "rest"}),
        json!({"version": "1.0.0"}),
    );

    // The release's name, version and values are all templates. The values also read a Secret.
    let values = "settings: {till: '{{ .Cluster.spec.variables.till }}', \
                  user: '{{ (getResource `login`).data.user | b64dec }}'}";
    let templated_fields = json!({
        "releaseName": "{{ .Cluster.metadata.labels.ring }}",
        "chartVersion": "{{ .Cluster.spec.variables.version }}",
        "values": values,
    });
    let mut web = with_chart_fields(web_profile(&site), templated_fields);
    web["spec"]["templateResourceRefs"] = json!([{
        "identifier": "login",
        "resource": {"apiVersion": "v1", "kind": "Secret", "name": "login"},
    }]);
    let login = secret("login", &json!({"user": "robot"}));
    hub.apply(&json!([edge, bare, login, web]));

    // The release installs on `edge`, and is blocked on `bare`.
    let _agent = site.start_agent(&hub.url());
    hub.await_state("canary", "Applied");
    assert_eq!(site.setting("canary", "till"), "10.0.17.5");
    assert_eq!(site.setting("canary", "user"), "robot");
    assert_contains(
        hub.await_state("rest", "Blocked"),
        "no entry for key \"till\"",
    );

    // What `get` prints of the cluster can be applied again.
    assert_eq!(
        hub.apply(&hub.get("cluster edge")),
        "cluster/edge unchanged\n"
    );

    // A new manifest drops the labels and variables of the old one, but keeps a label that was set
    // by hand. The templates then fail, and the release keeps running.
    hub.run("label cluster edge byhand=yes").ok();
    hub.apply(&cluster_manifest("edge", json!({"env": "fv"}), json!({})));
    assert_contains(
        hub.await_state("canary", "Blocked"),
        "cannot render helmCharts[0].",
    );
    let labels = hub.get("cluster edge")["metadata"]["labels"].take();
    assert!(labels["old"].is_null(), "{labels}");
    assert_eq!(labels["byhand"], "yes");
    assert_eq!(site.helm_history("canary"), ["1 deployed"]);

    // A token that was not made for a declared cluster cannot enrol under its name.
    let enrolment = hub.enrol(
        &hub.create_token(""),
        "bare",
        &PrivateKey::generate().unwrap(),
    );
    assert!(enrolment.is_err());
}

#[test]
fn values_follow_a_secret_at_the_site_which_never_reaches_the_hub() {
    let (hub, site, _agent) = start_hub_and_agent();
    let edit_secret = |values: &str| {
        let change = json!({"stringData": {"values.yaml": values}});
        site.cluster
            .request("PATCH", &site.path("secrets/local"), &change);
    };

    // The release waits for the Secret, whose values then override the profile's.
    let fields = json!({
        "values": "settings: {pin: default}",
        "valuesFrom": [{"kind": "SiteSecret", "name": "local"}],
    });
    hub.apply(&with_chart_fields(web_profile(&site), fields));
    hub.await_message("web", "/local is not in the cluster");
    let local = secret(
        "local",
        &json!({"values.yaml": "settings: {pin: first-pin}"}),
    );
    create(&site, "secrets", &local);
    hub.wait("profile/web", "healthy");
    assert_eq!(site.setting("web", "pin"), "first-pin");

    // Editing the Secret upgrades the release.
    edit_secret("settings: {pin: second-pin}");
    eventually(|| site.setting("web", "pin"), |pin| pin == "second-pin");

    // Even an error that quotes the Secret takes none of its values to the hub.
    edit_secret("fail: third-pin");
    hub.await_message("web", "cannot use [redacted]");
    for text in [hub.log(), hub.run("get events").ok()] {
        assert!(!text.contains("-pin"), "{text}");
    }
}

#[test]
fn a_namespaced_profile_selects_only_the_clusters_of_its_namespace() {
    let hub = Hub::start(&[]);
    let cluster_in = |namespace, name| {
        json!({
            "apiVersion": "towline.dev/v1",
            "kind": "Cluster",
            "metadata": {"name": name, "namespace": namespace, "labels": {"env": "fv"}},
        })
    };

    // The Profile's selector matches both clusters. A ClusterProfile refers to one by its name.
    let mut namespaced = profile_for_chart("web", REPOSITORY, "app", "1.0.0");
    namespaced["kind"] = "Profile".into();
    namespaced["metadata"]["namespace"] = "team".into();
    let mut by_name = profile_for_chart("named", REPOSITORY, "app", "1.0.0");
    by_name["spec"]["clusterSelector"] = Value::Null;
    by_name["spec"]["clusterRefs"] = json!([{"kind": "SveltosCluster", "name": "theirs"}]);
    let ours = cluster_in("team", "ours");
    let theirs = cluster_in("default", "theirs");
    hub.apply(&json!([ours, theirs, namespaced, by_name]));

    // Each cluster gets one release, and `describe` says why the Profile does not apply.
    let clusters_and_profiles: Vec<_> = hub
        .items("releases")
        .iter()
        .map(|release| json!([release["spec"]["cluster"], release["spec"]["profile"]]))
        .collect();
    assert_eq!(
        clusters_and_profiles,
        [json!(["ours", "team/web"]), json!(["theirs", "named"])]
    );
    assert_contains(
        hub.run("describe cluster theirs").ok(),
        "it is a Profile of the namespace team, and the cluster is in default",
    );

    // Commands find the Profile with `-n`.
    assert_eq!(
        hub.apply(&hub.get("profile web -n team")),
        "profile/team/web unchanged\n"
    );
    assert_eq!(
        hub.run("delete profile web -n team").ok(),
        "profile/team/web deleted\n"
    );
}
