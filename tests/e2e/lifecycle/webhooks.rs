//! Admission that stands in a release's way. Each rule here covers only its own test's namespaces, and each Service is
//! absent or has no endpoints, so the API server dials nothing.

use super::*;

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

fn configuration(site: &Site, resource: &str, operations: &[&str]) -> Value {
    let namespaces = json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": [site.namespace, site.state_namespace]}]});
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": site.namespace},
        "webhooks": [{
            "name": format!("check.{}", group(site)), "admissionReviewVersions": ["v1"], "sideEffects": "None", "namespaceSelector": namespaces,
            "clientConfig": {"service": {"namespace": site.namespace, "name": "backend"}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": [resource], "operations": operations}],
        }],
    })
}

fn path(site: &Site) -> String {
    format!(
        "{ADMISSION}/validatingwebhookconfigurations/{}",
        site.namespace
    )
}

/// The API server takes a moment to heed a new rule.
fn await_refusal(site: &Site, resource: &str) {
    let probe = json!({"metadata": {"name": "probe"}});
    eventually(
        || {
            site.cluster
                .try_request(
                    "POST",
                    &site.path(&format!("{resource}?dryRun=All")),
                    &probe,
                )
                .is_err()
        },
        |refused| *refused,
    );
}

#[test]
fn anothers_dead_webhook_is_named_and_left_and_the_release_recovers_without_it() {
    for resource in ["configmaps", "secrets"] {
        let (hub, site, _agent) = fleet();
        converge(&hub, &site.app("web", "1.0.0", &json!({})));
        site.cluster.request(
            "POST",
            &format!("{ADMISSION}/validatingwebhookconfigurations"),
            &configuration(&site, resource, &["CREATE", "UPDATE"]),
        );
        await_refusal(&site, resource);
        hub.apply(&site.app("web", "1.0.0", &json!({"settings": {"a": 1}})));
        let namespace = &site.namespace;
        let status = hub.await_words(
            "web",
            &format!(
                "ValidatingWebhookConfiguration {namespace} calls Service {namespace}/backend, which does not exist"
            ),
        );
        assert_contains(
            &status["message"],
            &format!("kubectl delete validatingwebhookconfiguration {namespace}"),
        );
        site.cluster.request("DELETE", &path(&site), &Value::Null);
        hub.wait("profile/web", "healthy");
        assert_eq!(site.history("web"), ["1 superseded", "2 deployed"]);
    }
}

#[test]
fn a_releases_own_dead_webhook_does_not_keep_it_from_being_mended_or_removed() {
    let (hub, site, _agent) = fleet();
    let stuck = json!({"name": "check", "event": "post-install", "simulate": "unready"});
    let broken = |resource| {
        site.app(
            "web",
            "1.0.0",
            &json!({"extra": [configuration(&site, resource, &["*"]).to_string()], "hooks": [stuck]}),
        )
    };
    // This one blocks even the storing of the order to remove it.
    hub.apply(&broken("secrets"));
    await_hook(&hub, "web", "check");
    await_refusal(&site, "secrets");
    withdraw(&hub, "web");
    assert!(site.cluster.get(&path(&site)).is_null() && site.get("deployments/web").is_null());

    hub.apply(&broken("configmaps"));
    await_hook(&hub, "web", "check");
    await_refusal(&site, "configmaps");
    converge(
        &hub,
        &site.app("web", "1.0.0", &json!({"settings": {"a": 1}})),
    );
    assert!(site.cluster.get(&path(&site)).is_null());
}

#[test]
fn an_upgrade_that_a_policy_rejects_is_never_cured_by_uninstalling() {
    let (hub, site, _agent) = fleet();
    let options = json!({"installOptions": {"recoverAfterConsecutiveFailures": 1}});
    converge(&hub, &web(&site, &json!({}), &options));
    let name = json!({"name": site.namespace});
    let rules = &configuration(&site, "configmaps", &["CREATE", "UPDATE"])["webhooks"][0];
    let constraints =
        json!({"resourceRules": rules["rules"], "namespaceSelector": rules["namespaceSelector"]});
    let policy = json!({"metadata": name, "spec": {"matchConstraints": constraints, "validations": [{"expression": "false", "message": "frozen"}]}});
    site.cluster.request(
        "POST",
        &format!("{ADMISSION}/validatingadmissionpolicies"),
        &policy,
    );
    let bindings = format!("{ADMISSION}/validatingadmissionpolicybindings");
    site.cluster.request(
        "POST",
        &bindings,
        &json!({"metadata": name, "spec": {"policyName": site.namespace, "validationActions": ["Deny"]}}),
    );
    await_refusal(&site, "configmaps");

    let running = uid(&site, "deployments/web");
    hub.apply(&web(&site, &json!({"settings": {"a": 1}}), &options));
    let failures = || {
        site.cluster
            .items(&site.path("events?fieldSelector=source=towline,reason=Failed"))
    };
    assert_eq!(
        eventually(failures, |events| events
            .iter()
            .any(|event| event["count"].as_u64() >= Some(3)))
        .len(),
        1
    );
    assert_eq!(hub.await_words("web", "frozen")["health"], "Healthy");
    site.cluster.request(
        "DELETE",
        &format!("{bindings}/{}", site.namespace),
        &Value::Null,
    );
    hub.wait("profile/web", "healthy");
    assert_eq!(
        (uid(&site, "deployments/web"), site.history("web").len()),
        (running, 2)
    );
}
