//! Tests that a profile with Sveltos's service account labels has that account's rights, and no
//! others.

use super::*;

/// Makes the profile act as the service account `team` of the site's namespace.
fn as_tenant(site: &Site, mut profile: Value) -> Value {
    profile["metadata"]["labels"] = json!({
        "projectsveltos.io/serviceaccount-name": "team",
        "projectsveltos.io/serviceaccount-namespace": site.namespace,
    });
    profile
}

#[test]
fn a_tenant_installs_reads_and_deletes_only_what_its_account_may() {
    let (hub, site, _agent) = start_hub_and_agent();
    let namespace = &site.namespace;
    create_namespace(&site);
    let tenant_web = |values| as_tenant(&site, web_profile(&site, values));
    let refusal = format!("User \"system:serviceaccount:{namespace}:team\" cannot");

    // An account with no rights installs nothing, and its profile can still be deleted.
    hub.apply(&tenant_web(json!({})));
    assert_contains(hub.await_state("web", "Failed"), &refusal);
    delete_and_wait(&hub, "web");

    // As the namespace's admin it installs the chart, but no cluster-scoped object.
    let grant = format!(
        "create rolebinding team -n {namespace} --clusterrole admin \
         --serviceaccount {namespace}:team"
    );
    site.cluster.kubectl(&grant, "").ok();
    apply_and_wait(&hub, &tenant_web(json!({})));
    hub.apply(&tenant_web(
        json!({"extra": [cluster_role(namespace).to_string()]}),
    ));
    hub.await_message("web", &format!("{refusal} get resource \"clusterroles\""));

    // It cannot read the agent's identity through `lookup`.
    let secrets_refusal = format!("{refusal} get resource \"secrets\"");
    let template = r#"{{ lookup "v1" "Secret" "NAMESPACE" "towline.identity" | toJson | fail }}"#
        .replace("NAMESPACE", &site.state_namespace);
    hub.apply(&as_tenant(
        &site,
        push_template(&hub, &site, "prying", "1.0.0", &template),
    ));
    hub.await_message("prying", &secrets_refusal);

    // Nor can it read the identity through `valuesFrom`.
    let mut borrowing = as_tenant(&site, site.app_profile("borrowing", "1.0.0", &json!({})));
    borrowing["spec"]["helmCharts"][0]["valuesFrom"] = json!([{
        "kind": "SiteSecret",
        "namespace": site.state_namespace,
        "name": "towline.identity",
    }]);
    hub.apply(&borrowing);
    hub.await_message("borrowing", &secrets_refusal);

    // It can apply plain manifests in its namespace.
    let mut manifest: Value = serde_json::from_str(&config_map("plain", &json!({}))).unwrap();
    manifest["metadata"]["namespace"] = json!(namespace);
    hub.apply(&referenced_object("ConfigMap", "manifests", manifest));
    let mut plain = profile("plain", &[]);
    plain["spec"]["policyRefs"] = json!([{"kind": "ConfigMap", "name": "manifests"}]);
    apply_and_wait(&hub, &as_tenant(&site, plain));
    assert!(exists(&site, "configmaps/plain"));

    // It cannot keep another release's object from being deleted by listing it.
    let role = cluster_role(&format!("{namespace}-admins")).to_string();
    let roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
    let admins = site.app_profile("admins", "1.0.0", &json!({"extra": [role]}));
    apply_and_wait(&hub, &admins);
    hub.apply(&tenant_web(json!({"extra": [role]})));
    hub.await_message("web", &format!("{namespace}-admins"));
    delete_and_wait(&hub, "admins");
    let role_path = format!("{roles}/{namespace}-admins");
    assert!(site.cluster.get(&role_path).is_null());

    // It can uninstall its release.
    delete_and_wait(&hub, "web");
    assert!(!exists(&site, "deployments/web"));

    // Deleting the namespace takes away the account's rights, but also all of the release's
    // objects. The removal must then still finish.
    apply_and_wait(&hub, &tenant_web(json!({})));
    site.cluster
        .kubectl(&format!("delete namespace {namespace}"), "")
        .ok();
    delete_and_wait(&hub, "web");
}
