//! Tests of admission webhooks and policies that block a release.
//!
//! Each rule covers only its own test's namespaces. Each webhook's Service is absent or has no
//! endpoints, so the API server dials nothing.

use super::*;

/// Matches the namespace of the site's releases, and that of the agent's state.
fn namespace_selector(site: &Site) -> Value {
    json!({
        "matchExpressions": [{
            "key": "kubernetes.io/metadata.name",
            "operator": "In",
            "values": [site.namespace, site.state_namespace],
        }],
    })
}

/// Matches these operations on a collection of the core API group, such as `secrets`.
fn admission_rules(collection: &str, operations: &[&str]) -> Value {
    json!([{
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "resources": [collection],
        "operations": operations,
    }])
}

/// A webhook whose Service does not exist, so that every request that it matches is refused.
fn dead_webhook(site: &Site, collection: &str, operations: &[&str]) -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": site.namespace},
        "webhooks": [{
            "name": format!("check.{}", api_group(site)),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "namespaceSelector": namespace_selector(site),
            "clientConfig": {"service": {"namespace": site.namespace, "name": "backend"}},
            "rules": admission_rules(collection, operations),
        }],
    })
}

fn webhook_path(site: &Site) -> String {
    format!(
        "{ADMISSION}/validatingwebhookconfigurations/{}",
        site.namespace
    )
}

/// Waits until the API server enforces a new rule, which takes a moment.
fn await_creation_refused(site: &Site, collection: &str) {
    let dry_run = site.path(&format!("{collection}?dryRun=All"));
    let probe = json!({"metadata": {"name": "probe"}});
    wait_until(|| site.cluster.try_request("POST", &dry_run, &probe).is_err());
}

#[test]
fn a_dead_webhook_of_someone_else_is_named_and_the_release_recovers_once_it_is_deleted() {
    // A webhook on Secrets also keeps the agent from storing its own state.
    for collection in ["configmaps", "secrets"] {
        let (hub, site, _agent) = start_hub_and_agent();
        let namespace = &site.namespace;
        apply_and_wait(&hub, &web_profile(&site, json!({})));

        let webhooks = format!("{ADMISSION}/validatingwebhookconfigurations");
        let webhook = dead_webhook(&site, collection, &["CREATE", "UPDATE"]);
        site.cluster.request("POST", &webhooks, &webhook);
        await_creation_refused(&site, collection);

        // An upgrade fails. Its message names the webhook, and the command that deletes it.
        hub.apply(&web_profile(&site, json!({"settings": {"a": 1}})));
        let cause = format!(
            "ValidatingWebhookConfiguration {namespace} calls Service {namespace}/backend, \
             which does not exist"
        );
        let remedy = format!("kubectl delete validatingwebhookconfiguration {namespace}");
        assert_contains(&hub.await_message("web", &cause)["message"], &remedy);

        // The agent has left the webhook in place, or this deletion would fail.
        site.cluster
            .request("DELETE", &webhook_path(&site), &Value::Null);
        hub.wait("profile/web", "healthy");
        assert_eq!(site.helm_history("web"), ["1 superseded", "2 deployed"]);

        // The same webhook comes back, and this time it is deleted from the hub.
        site.cluster.request("POST", &webhooks, &webhook);
        await_creation_refused(&site, collection);
        hub.apply(&web_profile(&site, json!({"settings": {"a": 2}})));
        follow_advice(&hub, "web", &format!(" --delete-webhook {namespace}"));
        hub.wait("profile/web", "healthy");
        assert!(site.cluster.get(&webhook_path(&site)).is_null());
    }
}

#[test]
fn a_dead_webhook_of_the_release_itself_blocks_neither_its_removal_nor_its_correction() {
    let (hub, site, _agent) = start_hub_and_agent();
    let start_install_with_dead_webhook = |collection| {
        let values = json!({
            "extra": [dead_webhook(&site, collection, &["*"]).to_string()],
            "hooks": [hook("check", "post-install", "unready")],
        });
        hub.apply(&web_profile(&site, values));
        await_hook(&hub, "web", "check");
        await_creation_refused(&site, collection);
    };

    // The release is removed, though its webhook keeps the agent even from storing that order.
    start_install_with_dead_webhook("secrets");
    delete_and_wait(&hub, "web");
    assert!(site.cluster.get(&webhook_path(&site)).is_null());
    assert!(!exists(&site, "deployments/web"));

    // A corrected profile changes a ConfigMap that the webhook blocks, and drops the webhook.
    start_install_with_dead_webhook("configmaps");
    apply_and_wait(&hub, &web_profile(&site, json!({"settings": {"a": 1}})));
    assert!(site.cluster.get(&webhook_path(&site)).is_null());
}

#[test]
fn an_upgrade_that_a_policy_rejects_is_retried_without_ever_uninstalling() {
    let (hub, site, _agent) = start_hub_and_agent();
    // This option allows an uninstall after failures, but only of an install that never succeeded.
    let options = json!({"installOptions": {"recoverAfterConsecutiveFailures": 1}});
    apply_and_wait(&hub, &with_options(web_profile(&site, json!({})), &options));

    // A policy now refuses every write to a ConfigMap.
    let config_map_writes = admission_rules("configmaps", &["CREATE", "UPDATE"]);
    let policy = AdmissionPolicy::deny(&site, &config_map_writes, |_| true, "frozen");
    await_creation_refused(&site, "configmaps");

    // The upgrade fails three times, all counted in one Event, and the release stays healthy.
    let deployment = uid(&site, "deployments/web");
    hub.apply(&with_options(
        web_profile(&site, json!({"settings": {"a": 1}})),
        &options,
    ));
    let failure_events = site.path("events?fieldSelector=source=towline,reason=Failed");
    let failures = eventually(
        || site.cluster.items(&failure_events),
        |events| {
            events
                .iter()
                .any(|event| event["count"].as_u64() >= Some(3))
        },
    );
    assert_eq!(failures.len(), 1);
    assert_eq!(hub.await_message("web", "frozen")["health"], "Healthy");

    // Without the policy, the upgrade succeeds on the same Deployment.
    drop(policy);
    hub.wait("profile/web", "healthy");
    assert_eq!(uid(&site, "deployments/web"), deployment);
    assert_eq!(site.helm_history("web").len(), 2);
}
