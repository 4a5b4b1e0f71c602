//! Tests of `policyRefs`, with which a profile applies plain manifests. The hub shows those of one
//! profile as the release `<profile>.resources`.

use super::*;

/// A profile that applies the manifests in the hub's ConfigMap of the same name.
fn manifests_profile(name: &str) -> Value {
    with_spec(
        profile(name, &[]),
        json!({"policyRefs": [{"kind": "ConfigMap", "name": name}]}),
    )
}

/// The key `value` of a ConfigMap at the site, or null if there is no such ConfigMap.
fn config_map_value(site: &Site, name: &str) -> Value {
    site.get(&format!("configmaps/{name}"))["data"]["value"].take()
}

#[test]
fn plain_manifests_are_applied_checked_for_health_repaired_and_pruned() {
    const LITERAL_TEXT: &str = "<no value> {{ .ClusterName }}";
    let (hub, site, _agent) = start_hub_and_agent();

    // The manifests are a ConfigMap whose text looks like a template, a pod that never becomes
    // ready, and a ClusterRole.
    let kept = config_map(&site, "kept", LITERAL_TEXT);
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": "pod",
            "namespace": site.namespace,
            "labels": {"a": "b"},
            "annotations": {"simulate": "unready"},
        },
        "spec": {"containers": [{"name": "a", "image": "a"}]},
    });
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": site.namespace},
    });
    let role_path = format!(
        "/apis/rbac.authorization.k8s.io/v1/clusterroles/{}",
        site.namespace
    );
    let manifests = referenced_object(
        "ConfigMap",
        "plain",
        format!("{kept}\n---\n{pod}\n---\n{role}"),
    );
    let fields = json!({"syncMode": "ContinuousWithDriftDetection", "extraLabels": {"team": "a"}});
    hub.apply(&json!([
        with_spec(manifests_profile("plain"), fields),
        manifests
    ]));

    // The status names the unready pod. The text is applied as it is, and the label is added.
    hub.await_release("plain.resources", |status| {
        status["state"] == "Applied"
            && status["objects"][0]["object"] == format!("Pod {}/pod", site.namespace)
    });
    assert_eq!(config_map_value(&site, "kept"), LITERAL_TEXT);
    assert_eq!(
        site.cluster.get(&role_path)["metadata"]["labels"]["team"],
        "a"
    );

    // An edit is repaired.
    let edit = json!({"data": {"value": "edited"}});
    site.cluster
        .request("PATCH", &site.path("configmaps/kept"), &edit);
    eventually(
        || config_map_value(&site, "kept"),
        |value| value == LITERAL_TEXT,
    );

    // The source becomes a template with only the ConfigMap, so the other objects are pruned.
    let template = config_map(&site, "kept", "{{ .ClusterName }}");
    hub.apply(&as_template(referenced_object(
        "ConfigMap",
        "plain",
        template,
    )));
    hub.wait("profile/plain", "healthy");
    assert_eq!(config_map_value(&site, "kept"), "edge");
    assert_eq!(site.cluster.get(&role_path), Value::Null);

    // Deleting the profile deletes what is left.
    hub.run("delete profile plain").ok();
    hub.wait("profile/plain", "deleted");
    assert!(config_map_value(&site, "kept").is_null());
}

#[test]
fn an_object_passes_between_profiles_without_being_deleted() {
    let (hub, site, agent) = start_hub_and_agent();
    create(&site, "configmaps", &config_map(&site, "both", "by hand"));
    let original_uid = uid(&site, "configmaps/both");

    // Two profiles list that ConfigMap, each with its own name as the value. The first takes it
    // over, and the second is blocked.
    let sources = ["first", "second"]
        .map(|name| referenced_object("ConfigMap", name, config_map(&site, "both", name)));
    hub.apply(&json!([sources, manifests_profile("first")]));
    hub.wait("profile/first", "healthy");
    hub.apply(&manifests_profile("second"));
    assert_contains(
        hub.await_state("second.resources", "Blocked"),
        "profile first also lists the ConfigMap",
    );

    // With a lower tier, the second profile wins.
    hub.apply(&with_spec(manifests_profile("second"), json!({"tier": 5})));
    hub.wait("profile/second", "healthy");
    assert_eq!(config_map_value(&site, "both"), "second");

    // Deleting it gives the same object back to the first, even after the agent has restarted.
    agent.stop();
    let agent = site.start_agent(&hub.url());
    hub.run("delete profile second").ok();
    hub.wait("profile/second", "deleted");
    hub.wait("profile/first", "healthy");
    assert_eq!(config_map_value(&site, "both"), "first");
    assert_eq!(uid(&site, "configmaps/both"), original_uid);
    assert_eq!(hub.items("releases").len(), 1);
    agent.stop();
}

#[test]
fn a_remote_url_is_polled_and_its_failure_changes_nothing() {
    let (hub, site, _agent) = start_hub_and_agent();
    let server = Repository::start();
    server.content().authorization = Some("Bearer letmein".into());

    // The hub logs in with the token, and finds no file yet.
    let remote_url = json!({
        "url": format!("{}/all.yaml", server.url()),
        "interval": "1s",
        "secretRef": {"name": "token"},
    });
    let fields = json!({"policyRefs": [{"remoteURL": remote_url, "force": true}]});
    let token = secret("token", &json!({"token": "letmein"}));
    hub.apply(&json!([with_spec(profile("remote", &[]), fields), token]));
    hub.await_message("remote.resources", "the server answered 404");

    // Each version of the file is applied. The ConfigMap is immutable, so that needs `force`.
    for text in ["one", "two"] {
        let mut manifest = config_map(&site, "remote", text);
        manifest["immutable"] = true.into();
        server
            .content()
            .files
            .insert("/all.yaml".into(), manifest.to_string().into());
        eventually(|| config_map_value(&site, "remote"), |value| value == text);
    }

    // When the file disappears, the hub reports that, and the profile stays healthy.
    let earlier_failures = hub.count_events("SourceUnavailable");
    server.content().files.clear();
    eventually(
        || hub.count_events("SourceUnavailable"),
        |count| *count > earlier_failures,
    );
    hub.wait("profile/remote", "healthy");
}
