//! A profile with Sveltos's service account labels has that account's rights, and no others.

use super::*;

fn of_tenant(site: &Site, profile: &Value) -> Value {
    let labels = json!({
        "projectsveltos.io/serviceaccount-name": "team", "projectsveltos.io/serviceaccount-namespace": site.namespace,
    });
    with(profile, &json!({"metadata": {"labels": labels}}))
}

#[test]
fn a_tenant_installs_reads_and_deletes_only_what_its_account_may() {
    let (hub, site, _agent) = fleet();
    let namespace = &site.namespace;
    site.cluster.request(
        "POST",
        "/api/v1/namespaces",
        &json!({"metadata": {"name": namespace}}),
    );
    let web = |values: &Value| of_tenant(&site, &site.app("web", "1.0.0", values));
    let refusal = format!("User \"system:serviceaccount:{namespace}:team\" cannot");

    // One that could do nothing can still be withdrawn.
    hub.apply(&web(&json!({})));
    assert_contains(hub.await_state("web", "Failed"), &refusal);
    withdraw(&hub, "web");

    site.cluster
        .kubectl(
            &format!("create rolebinding team -n {namespace} --clusterrole admin --serviceaccount {namespace}:team"),
            "",
        )
        .ok();
    converge(&hub, &web(&json!({})));
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": namespace}});
    hub.apply(&web(&json!({"extra": [role.to_string()]})));
    hub.await_words("web", &format!("{refusal} get resource \"clusterroles\""));

    let prying = format!(
        "{{{{ lookup \"v1\" \"Secret\" \"{}\" \"towline.identity\" | toJson | fail }}}}",
        site.state_namespace
    );
    hub.apply(&of_tenant(
        &site,
        &single(&hub, &site, "prying", "1.0.0", &prying),
    ));
    hub.await_words("prying", &format!("{refusal} get resource \"secrets\""));
    let mut borrowing = of_tenant(&site, &site.app("borrowing", "1.0.0", &json!({})));
    borrowing["spec"]["helmCharts"][0]["valuesFrom"] = json!([{"kind": "SiteSecret", "namespace": site.state_namespace, "name": "towline.identity"}]);
    hub.apply(&borrowing);
    hub.await_words("borrowing", &format!("{refusal} get resource \"secrets\""));

    let plain = with(
        &serde_json::from_str(&config_map("plain", &json!({}))).unwrap(),
        &json!({"metadata": {"namespace": namespace}}),
    );
    let references = json!({"spec": {"policyRefs": [{"kind": "ConfigMap", "name": "manifests"}]}});
    hub.apply(&source("ConfigMap", "manifests", plain));
    converge(
        &hub,
        &of_tenant(&site, &with(&profile("plain", &[]), &references)),
    );
    assert!(site.get("configmaps/plain").is_object());

    withdraw(&hub, "web");
    assert!(site.get("deployments/web").is_null());

    // The account's rights go with the namespace, and so does all that it had.
    converge(&hub, &web(&json!({})));
    site.cluster
        .kubectl(&format!("delete namespace {namespace}"), "")
        .ok();
    withdraw(&hub, "web");
}
