//! `policyRefs`.

use super::*;

fn value(site: &Site, name: &str) -> Value {
    site.get(&format!("configmaps/{name}"))["data"]["value"].take()
}

#[test]
fn plain_manifests_are_applied_judged_repaired_and_pruned() {
    let (hub, site, _agent) = fleet();
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod", "namespace": site.namespace, "labels": {"a": "b"}, "annotations": {"simulate": "unready"}},
        "spec": {"containers": [{"name": "a", "image": "a"}]},
    });
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": site.namespace}});
    let role_path = format!(
        "/apis/rbac.authorization.k8s.io/v1/clusterroles/{}",
        site.namespace
    );
    let kept = config_map(&site, "kept", "<no value> {{ .ClusterName }}");
    hub.apply(&json!([
        listing(
            "plain",
            &json!({"syncMode": "ContinuousWithDriftDetection", "extraLabels": {"team": "a"}})
        ),
        source(
            "ConfigMap",
            "plain",
            format!("{kept}\n---\n{pod}\n---\n{role}")
        ),
    ]));
    hub.await_release("plain.resources", |status| {
        status["state"] == "Applied"
            && status["objects"][0]["object"] == format!("Pod {}/pod", site.namespace)
    });
    assert_eq!(
        (
            value(&site, "kept"),
            site.cluster.get(&role_path)["metadata"]["labels"]["team"].take()
        ),
        (kept["data"]["value"].clone(), json!("a"))
    );

    site.cluster.request(
        "PATCH",
        &site.path("configmaps/kept"),
        &json!({"data": {"value": "edited"}}),
    );
    eventually(
        || value(&site, "kept"),
        |value| *value == kept["data"]["value"],
    );
    hub.apply(&templated(&source(
        "ConfigMap",
        "plain",
        config_map(&site, "kept", "{{ .ClusterName }}"),
    )));
    hub.wait("profile/plain", "healthy");
    assert_eq!(
        (value(&site, "kept"), site.cluster.get(&role_path)),
        (json!("edge"), Value::Null)
    );

    hub.run("delete profile plain").ok();
    hub.wait("profile/plain", "deleted");
    assert!(value(&site, "kept").is_null());
}

#[test]
fn an_object_passes_between_profiles_without_being_deleted() {
    let (hub, site, mut agent) = fleet();
    create(&site, "configmaps", &config_map(&site, "both", "by hand"));
    let uid = site.get("configmaps/both")["metadata"]["uid"].take();
    let sources =
        ["first", "second"].map(|name| source("ConfigMap", name, config_map(&site, "both", name)));
    hub.apply(&json!([sources, listing("first", &json!({}))]));
    hub.wait("profile/first", "healthy");
    hub.apply(&listing("second", &json!({})));
    assert_contains(
        hub.await_state("second.resources", "Blocked"),
        "profile first also lists the ConfigMap",
    );

    hub.apply(&listing("second", &json!({"tier": 5})));
    hub.wait("profile/second", "healthy");
    assert_eq!(value(&site, "both"), "second");
    agent.stop();
    agent = site.start(&hub.url());
    hub.run("delete profile second").ok();
    hub.wait("profile/second", "deleted");
    hub.wait("profile/first", "healthy");
    assert_eq!(
        (
            value(&site, "both"),
            site.get("configmaps/both")["metadata"]["uid"].take(),
            hub.items("releases").len()
        ),
        (json!("first"), uid, 1)
    );
    agent.stop();
}

#[test]
fn a_remote_url_is_followed_and_its_failure_changes_nothing() {
    let (hub, site, _agent) = fleet();
    let server = Repository::start();
    let publish = |text| {
        server.content().files.insert(
            "/all.yaml".into(),
            with(
                &config_map(&site, "remote", text),
                &json!({"immutable": true}),
            )
            .to_string()
            .into(),
        )
    };
    let remote = json!({"url": format!("{}/all.yaml", server.url()), "interval": "1s", "secretRef": {"name": "token"}});
    server.content().authorization = Some("Bearer letmein".into());
    hub.apply(&json!([
        listing(
            "remote",
            &json!({"policyRefs": [{"remoteURL": remote, "force": true}]})
        ),
        secret("token", &json!({"token": "letmein"}))
    ]));
    hub.await_words("remote.resources", "the server answered 404");
    for text in ["one", "two"] {
        publish(text);
        eventually(|| value(&site, "remote"), |value| value == text);
    }
    let failures = hub.count_events("SourceUnavailable");
    server.content().files.clear();
    eventually(
        || hub.count_events("SourceUnavailable"),
        |count| *count > failures,
    );
    hub.wait("profile/remote", "healthy");
}
