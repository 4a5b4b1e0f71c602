//! Values from the hub's objects, from templates and from the site.

use super::*;

#[test]
fn values_follow_their_sources_and_a_missing_one_removes_nothing() {
    let (hub, site, agent) = fleet();
    hub.wait("cluster/edge", "connected");
    hub.run("cluster approve edge").ok();
    let sources = json!([{"kind": "ConfigMap", "name": "shared"}, {"kind": "Secret", "name": "{{ .Cluster.metadata.name }}-login"}]);
    hub.apply(&web(&site, &json!({"valuesFrom": sources}), &json!({})));
    assert_contains(
        hub.await_state("web", "Blocked"),
        "the ConfigMap default/shared is not at the hub; apply it",
    );

    let login = |password| {
        source(
            "Secret",
            "edge-login",
            json!({"settings": {"password": password}}),
        )
    };
    hub.apply(&json!([
        source("ConfigMap", "shared", "settings: {colour: red}"),
        login("first-password")
    ]));
    hub.wait("profile/web", "healthy");
    hub.apply(&json!([
        source("ConfigMap", "shared", "settings: {colour: blue}"),
        login("second-password")
    ]));
    hub.wait("profile/web", "healthy");
    assert_eq!(
        [
            site.setting("web", "colour"),
            site.setting("web", "password")
        ],
        ["blue", "second-password"]
    );

    hub.run("delete secret edge-login").ok();
    hub.await_state("web", "Blocked");
    hub.apply(&source("Secret", "edge-login", "fail: third-password"));
    assert_contains(hub.await_state("web", "Failed"), "cannot use [redacted]");
    assert_eq!(site.history("web"), ["1 superseded", "2 deployed"]);
    assert!(
        ![hub.log(), agent.log(), hub.run("get events").ok()]
            .concat()
            .contains("-password")
    );
    assert_eq!(
        hub.apply(&hub.get("configmaps")),
        "configmap/default/shared unchanged\n"
    );
}

#[test]
fn templates_see_a_cluster_that_was_declared_before_it_enrolled_and_block_only_the_one_that_fails()
{
    let hub = Hub::start(&[]);
    let site = Site {
        token: hub.token("--cluster edge"),
        ..Site::of(&hub)
    };
    let cluster = |name, labels: Value, variables: Value| json!({"apiVersion": "towline.dev/v1", "kind": "Cluster", "metadata": {"name": name, "labels": labels}, "spec": {"variables": variables}});
    let entry = json!({
        "releaseName": "{{ .Cluster.metadata.labels.ring }}", "chartVersion": "{{ .Cluster.spec.variables.version }}",
        "values": "settings: {till: '{{ .Cluster.spec.variables.till }}', user: '{{ (getResource `login`).data.user | b64dec }}'}",
    });
    let resources = json!([{"identifier": "login", "resource": {"apiVersion": "v1", "kind": "Secret", "name": "login"}}]);
    hub.apply(&json!([
        cluster(
            "edge",
            json!({"env": "fv", "ring": "canary", "old": "x"}),
            json!({"till": "10.0.17.5", "version": "1.0.0"})
        ),
        cluster(
            "bare",
            json!({"env": "fv", "ring": "rest"}),
            json!({"version": "1.0.0"})
        ),
        secret("login", &json!({"user": "robot"})),
        web(&site, &entry, &json!({"templateResourceRefs": resources})),
    ]));
    let _agent = site.start(&hub.url());
    hub.await_state("canary", "Applied");
    assert_eq!(
        [
            site.setting("canary", "till"),
            site.setting("canary", "user")
        ],
        ["10.0.17.5", "robot"]
    );
    assert_contains(
        hub.await_state("rest", "Blocked"),
        "no entry for key \"till\"",
    );
    assert_eq!(
        hub.apply(&hub.get("cluster edge")),
        "cluster/edge unchanged\n"
    );

    hub.run("label cluster edge byhand=yes").ok();
    hub.apply(&cluster("edge", json!({"env": "fv"}), json!({})));
    assert_contains(
        hub.await_state("canary", "Blocked"),
        "cannot render helmCharts[0].",
    );
    let labels = hub.get("cluster edge")["metadata"]["labels"].take();
    assert!(
        labels["old"].is_null() && labels["byhand"] == "yes",
        "{labels}"
    );
    assert_eq!(site.history("canary"), ["1 deployed"]);
    hub.enrol(
        &hub.token(""),
        "bare",
        &towline_link::trust::PrivateKey::generate().unwrap(),
    )
    .map(drop)
    .unwrap_err();
}

#[test]
fn a_secret_at_the_site_is_followed_and_never_reaches_the_hub() {
    let (hub, site, _agent) = fleet();
    hub.apply(&web(
        &site,
        &json!({"values": "settings: {pin: default}", "valuesFrom": [{"kind": "SiteSecret", "name": "local"}]}),
        &json!({}),
    ));
    hub.await_words("web", "/local is not in the cluster");
    create(
        &site,
        "secrets",
        &secret(
            "local",
            &json!({"values.yaml": "settings: {pin: first-pin}"}),
        ),
    );
    hub.wait("profile/web", "healthy");
    assert_eq!(site.setting("web", "pin"), "first-pin");
    let edit = |text| {
        site.cluster.request(
            "PATCH",
            &site.path("secrets/local"),
            &json!({"stringData": {"values.yaml": text}}),
        )
    };
    edit("settings: {pin: second-pin}");
    eventually(|| site.setting("web", "pin"), |pin| pin == "second-pin");
    edit("fail: third-pin");
    hub.await_words("web", "cannot use [redacted]");
    assert!(
        ![hub.log(), hub.run("get events").ok()]
            .concat()
            .contains("-pin")
    );
}

#[test]
fn a_namespaced_profile_is_for_the_clusters_of_its_namespace() {
    let hub = Hub::start(&[]);
    let cluster = |name, namespace| json!({"apiVersion": "towline.dev/v1", "kind": "Cluster", "metadata": {"name": name, "namespace": namespace, "labels": {"env": "fv"}}});
    let own = with(
        &wanting("web", REPOSITORY, "app", "1.0.0"),
        &json!({"kind": "Profile", "metadata": {"namespace": "team"}}),
    );
    let named = with(
        &wanting("named", REPOSITORY, "app", "1.0.0"),
        &json!({"spec": {"clusterSelector": null, "clusterRefs": [{"kind": "SveltosCluster", "name": "theirs"}]}}),
    );
    hub.apply(&json!([
        cluster("ours", "team"),
        cluster("theirs", "default"),
        own,
        named
    ]));
    let places = Vec::from_iter(hub.items("releases").iter().map(|release| {
        format!(
            "{} {}",
            release["spec"]["cluster"], release["spec"]["profile"]
        )
    }));
    assert_eq!(places, [r#""ours" "team/web""#, r#""theirs" "named""#]);
    assert_contains(
        hub.run("describe cluster theirs").ok(),
        "it is a Profile of the namespace team, and the cluster is in default",
    );
    assert_eq!(
        hub.apply(&hub.get("profile web -n team")),
        "profile/team/web unchanged\n"
    );
    assert_eq!(
        hub.run("delete profile web -n team").ok(),
        "profile/team/web deleted\n"
    );
}
