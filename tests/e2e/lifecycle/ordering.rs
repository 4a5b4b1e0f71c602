//! Waves, kinds that come late, and the order of removal.

use super::*;

const OLM: &str = "operators.coreos.com";

/// OLM's CRDs, which all tests share.
fn install_olm(cluster: &Cluster) {
    static DONE: std::sync::Once = std::sync::Once::new();
    DONE.call_once(|| {
        [
            crd(OLM, "v1alpha1", "Subscription"),
            crd(OLM, "v1", "OperatorGroup"),
        ]
        .iter()
        .for_each(|crd| _ = cluster.request("POST", CRDS, crd))
    });
}

fn resolve_subscription(cluster: &Cluster, namespace: &str, name: &str) {
    let path = format!("/apis/{OLM}/v1alpha1/namespaces/{namespace}/subscriptions/{name}");
    cluster.request(
        "PATCH",
        &path,
        &json!({"status": {"state": "AtLatestKnown", "conditions": []}}),
    );
}

#[test]
fn a_kind_that_an_operator_brings_later_is_waited_for_past_the_timeout() {
    let (hub, site, agent) = fleet();
    install_olm(site.cluster);
    let subscription = json!({"apiVersion": format!("{OLM}/v1alpha1"), "kind": "Subscription", "metadata": {"name": "op"}});
    let gadget = widget(&site, &json!({"name": "one"})).replace("Widget", "Gadget");
    hub.apply(&web(
        &site,
        &json!({"extra": [gadget, subscription.to_string()]}),
        &json!({"timeout": "1s"}),
    ));
    let status = hub.await_words(
        "web",
        &format!("Gadget one needs the kind Gadget in {}/v1", group(&site)),
    );
    assert_eq!(
        (&status["state"], &status["health"]),
        (&json!("Applying"), &json!("Progressing"))
    );
    resolve_subscription(site.cluster, &site.namespace, "op");
    site.cluster
        .request("POST", CRDS, &crd(&group(&site), "v1", "Gadget"));
    hub.wait("profile/web", "healthy");
    assert!(!agent.log().contains("WARN"), "it took more than one try");
}

#[test]
fn each_wave_waits_for_the_health_of_the_one_before() {
    let (hub, site, _agent) = fleet();
    let in_wave =
        |name, wave: &str| config_map(name, &json!({"argocd.argoproj.io/sync-wave": wave}));
    hub.apply(&site.app(
        "web",
        "1.0.0",
        &json!({"simulate": "unready", "extra": [in_wave("late", "1"), in_wave("early", "-1")]}),
    ));
    hub.await_words(
        "web",
        &format!(
            "waiting for Deployment {}/web of wave 0: 0 of 1 replicas are ready",
            site.namespace
        ),
    );
    assert!(site.get("configmaps/early").is_object() && site.get("configmaps/late").is_null());
    site.cluster.simulate(&site.namespace, "app=web", "ready");
    hub.wait("profile/web", "healthy");
    assert!(site.get("configmaps/late").is_object());
}

#[test]
fn a_crd_in_a_hook_or_a_later_step_is_there_when_its_resource_needs_it() {
    let (hub, site, agent) = fleet();
    let hook = |event| json!({"helm.sh/hook": event});
    let mut extra = Vec::new();
    for (kind, definition, resource) in [
        ("Early", hook("pre-install"), json!({})),
        ("Late", hook("post-install"), json!({})),
        ("Needed", json!({}), hook("pre-install")),
    ] {
        let mut crd = crd(&group(&site), "v1", kind);
        crd["metadata"]["annotations"] = definition;
        extra.extend([
            crd.to_string(),
            widget(&site, &json!({"name": "one", "annotations": resource})).replace("Widget", kind),
        ]);
    }
    converge(&hub, &site.app("web", "1.0.0", &json!({"extra": extra})));
    assert!(!agent.log().contains("WARN"), "it took more than one try");
}

#[test]
fn a_resource_goes_before_its_operator_and_what_holds_it_is_named() {
    let (hub, site, _agent) = fleet();
    let extra = [
        crd(&group(&site), "v1", "Widget").to_string(),
        widget(
            &site,
            &json!({"name": "one", "finalizers": ["example.com/drain"]}),
        ),
    ];
    let entries = [
        site.entry("app", "1.0.0", "base", &json!({})),
        site.entry("app", "1.0.0", "web", &json!({"extra": extra})),
    ];
    converge(&hub, &profile("both", &entries));
    hub.run("delete profile both").ok();
    hub.await_words(
        "web",
        &format!(
            "Widget {}/one to go, held by the finalizer example.com/drain",
            site.namespace
        ),
    );
    hub.await_words("base", "which goes first");
    assert_eq!(
        site.cluster.names(&site.path("deployments")),
        ["base", "web"]
    );
    site.cluster.request(
        "PATCH",
        &widget_path(&site, "one"),
        &json!({"metadata": {"finalizers": null}}),
    );
    hub.wait("profile/both", "deleted");
    assert_eq!(site.cluster.names(&site.path("deployments")), [""; 0]);
}

#[test]
#[ignore = "needs TOWLINE_CORPUS"]
fn the_virtualization_operator_converges_unaided() {
    let (hub, site, _agent) = fleet();
    install_olm(site.cluster);
    hub.push(&std::fs::read(corpus("charts/virtualization-operator-0.2.3.tgz")).unwrap());
    hub.apply(&profile(
        "virt",
        &[site.entry("virtualization-operator", "0.2.3", "virt", &json!({}))],
    ));
    hub.await_words(
        "virt",
        "waiting for Subscription openshift-cnv/kubevirt-hyperconverged of wave 1: OLM has not reported",
    );
    resolve_subscription(site.cluster, "openshift-cnv", "kubevirt-hyperconverged");
    assert_eq!(
        hub.await_words("virt", "needs the kind HyperConverged")["health"],
        "Progressing"
    );
    site.cluster.request(
        "POST",
        CRDS,
        &crd("hco.kubevirt.io", "v1beta1", "HyperConverged"),
    );
    hub.wait("profile/virt", "healthy");
    assert_eq!(site.history("virt"), ["1 deployed"]);
    withdraw(&hub, "virt");
}
