//! Tests of the order in which objects are applied and deleted: sync waves, kinds whose CRD comes
//! late, and custom resources that must be deleted before their controller.

use std::sync::Once;

use super::*;

/// The API group of the Operator Lifecycle Manager (OLM).
const OLM: &str = "operators.coreos.com";

/// Creates OLM's CRDs, once for all tests. OLM itself does not run.
fn install_olm_crds(cluster: &Cluster) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        cluster.request("POST", CRDS, &crd(OLM, "v1alpha1", "Subscription"));
        cluster.request("POST", CRDS, &crd(OLM, "v1", "OperatorGroup"));
    });
}

/// Gives a Subscription the status that OLM sets once it has installed the operator.
fn resolve_subscription(cluster: &Cluster, namespace: &str, name: &str) {
    let path = format!("/apis/{OLM}/v1alpha1/namespaces/{namespace}/subscriptions/{name}");
    let change = json!({"status": {"state": "AtLatestKnown", "conditions": []}});
    cluster.request("PATCH", &path, &change);
}

#[test]
fn a_kind_that_an_olm_subscription_will_define_is_waited_for_past_the_timeout() {
    let (hub, site, agent) = start_hub_and_agent();
    install_olm_crds(site.cluster);
    let group = api_group(&site);

    // The release has a Subscription, and an object whose kind does not exist yet. It waits.
    let subscription = json!({
        "apiVersion": format!("{OLM}/v1alpha1"),
        "kind": "Subscription",
        "metadata": {"name": "op"},
    });
    let gadget = custom_resource(&site, "Gadget", json!({"name": "one"}));
    let profile = web_profile(&site, json!({"extra": [gadget, subscription.to_string()]}));
    hub.apply(&with_options(profile, &json!({"timeout": "1s"})));
    let status = hub.await_message(
        "web",
        &format!("Gadget one needs the kind Gadget in {group}/v1"),
    );
    assert_eq!(status["state"], "Applying");
    assert_eq!(status["health"], "Progressing");

    // The test does OLM's work, and the same attempt then finishes.
    resolve_subscription(site.cluster, &site.namespace, "op");
    site.cluster
        .request("POST", CRDS, &crd(&group, "v1", "Gadget"));
    hub.wait("profile/web", "healthy");
    assert_no_attempt_failed(&agent);
}

#[test]
fn each_wave_waits_for_the_health_of_the_one_before() {
    let (hub, site, _agent) = start_hub_and_agent();
    let config_map_in_wave =
        |name, wave: &str| config_map(name, &json!({"argocd.argoproj.io/sync-wave": wave}));

    // The Deployment is in wave 0. While it is not ready, wave 1 is not applied.
    let extra = [
        config_map_in_wave("late", "1"),
        config_map_in_wave("early", "-1"),
    ];
    hub.apply(&web_profile(
        &site,
        json!({"simulate": "unready", "extra": extra}),
    ));
    let waiting = format!(
        "waiting for Deployment {}/web of wave 0: 0 of 1 replicas are ready",
        site.namespace
    );
    hub.await_message("web", &waiting);
    assert!(exists(&site, "configmaps/early"));
    assert!(!exists(&site, "configmaps/late"));

    site.cluster
        .simulate_pods(&site.namespace, "app=web", "ready");
    hub.wait("profile/web", "healthy");
    assert!(exists(&site, "configmaps/late"));
}

#[test]
fn a_crd_is_applied_before_its_resource_even_if_either_is_a_hook() {
    let (hub, site, agent) = start_hub_and_agent();
    let hook_at = |event| json!({"helm.sh/hook": event});

    // Each case is a kind, the annotations of its CRD, and those of its one object.
    let cases = [
        ("Early", hook_at("pre-install"), json!({})),
        ("Late", hook_at("post-install"), json!({})),
        ("Needed", json!({}), hook_at("pre-install")),
    ];
    let mut extra = Vec::new();
    for (kind, crd_annotations, object_annotations) in cases {
        let mut definition = crd(&api_group(&site), "v1", kind);
        definition["metadata"]["annotations"] = crd_annotations;
        extra.push(definition.to_string());
        let metadata = json!({"name": "one", "annotations": object_annotations});
        extra.push(custom_resource(&site, kind, metadata));
    }

    apply_and_wait(&hub, &web_profile(&site, json!({"extra": extra})));
    assert_no_attempt_failed(&agent);
}

#[test]
fn a_custom_resource_is_deleted_before_any_deployment_and_its_finalizer_is_named() {
    let (hub, site, _agent) = start_hub_and_agent();
    let metadata = json!({"name": "one", "finalizers": ["example.com/drain"]});
    let extra = [
        crd(&api_group(&site), "v1", "Widget").to_string(),
        custom_resource(&site, "Widget", metadata),
    ];
    let entries = [
        site.chart_entry("app", "1.0.0", "base", &json!({})),
        site.chart_entry("app", "1.0.0", "web", &json!({"extra": extra})),
    ];
    apply_and_wait(&hub, &profile("both", &entries));

    // Either Deployment could be the Widget's controller, so both stay while its finalizer does.
    hub.run("delete profile both").ok();
    let waiting = format!(
        "Widget {}/one to go, held by the finalizer example.com/drain",
        site.namespace
    );
    hub.await_message("web", &waiting);
    hub.await_message("base", "which goes first");
    assert_eq!(names(&site, "deployments"), ["base", "web"]);

    // Once the finalizer is removed, both releases are uninstalled.
    let widget_path = custom_resource_path(&site, "widgets/one");
    site.cluster.request(
        "PATCH",
        &widget_path,
        &json!({"metadata": {"finalizers": null}}),
    );
    hub.wait("profile/both", "deleted");
    assert_eq!(names(&site, "deployments"), Vec::<String>::new());
}

#[test]
#[ignore = "needs TOWLINE_CORPUS"]
fn the_virtualization_operator_chart_installs_in_one_revision() {
    let (hub, site, _agent) = start_hub_and_agent();
    install_olm_crds(site.cluster);
    hub.push(&std::fs::read(corpus_path("charts/virtualization-operator-0.2.3.tgz")).unwrap());

    // The release first waits for its Subscription.
    let entry = site.chart_entry("virtualization-operator", "0.2.3", "virt", &json!({}));
    hub.apply(&profile("virt", &[entry]));
    hub.await_message(
        "virt",
        "waiting for Subscription openshift-cnv/kubevirt-hyperconverged of wave 1: \
         OLM has not reported",
    );

    // It then waits for the kind that the operator defines.
    resolve_subscription(site.cluster, "openshift-cnv", "kubevirt-hyperconverged");
    let status = hub.await_message("virt", "needs the kind HyperConverged");
    assert_eq!(status["health"], "Progressing");

    // With that kind it becomes healthy, and can be uninstalled.
    site.cluster.request(
        "POST",
        CRDS,
        &crd("hco.kubevirt.io", "v1beta1", "HyperConverged"),
    );
    hub.wait("profile/virt", "healthy");
    assert_eq!(site.helm_history("virt"), ["1 deployed"]);
    delete_and_wait(&hub, "virt");
}
