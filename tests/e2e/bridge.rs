//! `bridge`, on management clusters of its own. Cluster API's kinds are defined there, and its controllers do not run.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::*;

fn start(hub: &Hub, management: &Cluster) -> Daemon {
    let config = hub.folder.path().join("bridge.yaml");
    if !config.exists() {
        std::fs::write(
            &config,
            hub.run("operator create bridge --role operator").ok(),
        )
        .unwrap();
    }
    Daemon::start(
        towline(["bridge", "--kubeconfig"])
            .arg(&management.kubeconfig)
            .env("TOWLINE_CONFIG", config),
    )
}

fn capi_cluster(version: &str, namespace: &str, name: &str) -> Value {
    let infrastructure =
        json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "BoxCluster", "name": name});
    json!({
        "apiVersion": format!("cluster.x-k8s.io/{version}"),
        "kind": "Cluster",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"clusterNetwork": {"pods": {"cidrBlocks": ["10.7.0.0/16"]}}, "infrastructureRef": infrastructure},
    })
}

fn get(management: &Cluster, what: &str) -> Value {
    serde_json::from_str(
        &management
            .kubectl(&format!("get {what} -o json"), "")
            .stdout,
    )
    .unwrap_or_default()
}

/// Waits until its status, wherever that is written, is about its present spec and has this reason. Gives the message.
#[track_caller]
fn await_reason(management: &Cluster, what: &str, reason: &str) -> String {
    let look = || {
        let object = get(management, what);
        let noted = object["metadata"]["annotations"]["towline.dev/status"]
            .as_str()
            .map(|text| serde_json::from_str::<Value>(text).unwrap());
        (
            noted.unwrap_or(object["status"].clone())["conditions"][0].clone(),
            object["metadata"]["generation"].clone(),
        )
    };
    let (condition, _) = eventually(look, |(condition, generation)| {
        condition["reason"] == reason && condition["observedGeneration"] == *generation
    });
    condition["message"].as_str().unwrap().to_owned()
}

#[test]
fn a_management_cluster_drives_the_fleet() {
    let (management, _rig) = Cluster::own();
    let mut hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let _agent = site.start(&hub.url());
    // It takes up each kind as that appears.
    let bridge = start(&hub, management);
    management
        .kubectl(
            "apply -f -",
            run(&mut towline(["bridge", "--print-crds"]), b"").ok(),
        )
        .ok();
    management.define("cluster.x-k8s.io/v1beta2", "Cluster");
    management.define("infrastructure.cluster.x-k8s.io/v1beta2", "BoxCluster");
    management.define("addons.cluster.x-k8s.io/v1beta2", "ClusterResourceSet");
    ["shops", "others"].iter().for_each(|name| {
        _ = management
            .kubectl(&format!("create namespace {name}"), "")
            .ok()
    });
    hub.wait("cluster/edge", "connected");

    let profile = copies_profiles_with_what_they_refer_to(management, &hub, &site);
    passes_labels_both_ways(management, &hub);
    has_the_agent_installed(management, &hub);
    drop(bridge);
    let sent = || {
        hub.items("audit")
            .iter()
            .filter(|entry| entry.to_string().contains("cluster/edge configured"))
            .count()
    };
    let before = sent();
    let _bridge = start(&hub, management);
    tells_clusters_apart_and_revokes_them(management, &hub);
    assert_eq!(sent(), before, "a restart changes no cluster");
    withdraws_through_a_finalizer(management, &mut hub, &profile);
}

fn copies_profiles_with_what_they_refer_to(management: &Cluster, hub: &Hub, site: &Site) -> Value {
    let apply = |object: &Value| management.kubectl("apply -n shops -f -", object).ok();
    let values = r#"settings: {pods: "{{ index .Cluster.spec.clusterNetwork.pods.cidrBlocks 0 }}", rack: "{{ .InfrastructureProvider.spec.rack }}"}"#;
    let sources = json!([{"kind": "Secret", "name": "{{ .Cluster.metadata.name }}-login"}, {"kind": "ConfigMap", "name": "shared", "optional": true}]);
    let profile = profile(
        "web",
        &[with(
            &site.entry("app", "1.0.0", "web", &json!({})),
            &json!({"values": values, "valuesFrom": sources}),
        )],
    );
    for object in [
        &capi_cluster("v1beta2", "shops", "edge"),
        &json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2", "kind": "BoxCluster", "metadata": {"name": "edge"}, "spec": {"rack": "r7"}}),
        &source("Secret", "edge-login", "settings: {password: first}"),
        &source("Secret", "unrelated", "a: b"),
        &source("ConfigMap", "shared", "settings: {colour: red}"),
        &with(
            &profile,
            &json!({"metadata": {"name": "typo"}, "spec": {"helmChart": []}}),
        ),
        &profile,
    ] {
        apply(object);
    }
    assert_contains(
        await_reason(management, "clusterprofile typo", "Refused"),
        "did you mean `helmCharts`?",
    );
    management
        .kubectl(
            "wait clusterprofile/web --for=condition=Ready --timeout=150s",
            "",
        )
        .ok();
    assert_eq!(
        ["pods", "rack", "password", "colour"].map(|key| site.setting("web", key)),
        ["10.7.0.0/16", "r7", "first", "red"]
    );
    let table = management.kubectl("get clusterprofile web", "").ok();
    assert_contains(
        table.split_whitespace().collect::<Vec<_>>().join(" "),
        "READY REASON MATCHED HEALTHY FAILED UNREACHABLE AGE web True Healthy 1 1 0 0",
    );

    apply(&source(
        "Secret",
        "edge-login",
        "settings: {password: second}",
    ));
    management
        .kubectl("delete -n shops configmap shared", "")
        .ok();
    eventually(
        || ["password", "colour"].map(|key| site.setting("web", key)),
        |settings| settings == &["second", ""],
    );
    assert_eq!(
        (hub.items("secrets").len(), hub.items("configmaps").len()),
        (1, 0)
    );

    apply(&with(
        &secret("edge-ca", &json!({"tls.key": "a"})),
        &json!({"type": "cluster.x-k8s.io/secret"}),
    ));
    apply(&secret("edge-kubeconfig", &json!({"value": "a: b"})));
    for name in ["edge-ca", "edge-kubeconfig"] {
        let thief = json!({"templateResourceRefs": [{"identifier": "K", "resource": {"kind": "Secret", "name": name}}]});
        apply(
            &json!({"apiVersion": profile["apiVersion"], "kind": "Profile", "metadata": {"name": "thief"}, "spec": thief}),
        );
        assert_contains(
            await_reason(management, "-n shops profile thief", "Refused"),
            "the hub is never given",
        );
    }

    for (kind, spec) in [
        (
            "HealthRule",
            json!({"group": "example.com", "kind": "Till", "cel": "true"}),
        ),
        (
            "Rollout",
            json!({"profile": "none", "stages": [{"name": "all", "maxUpdate": "10%"}], "maxFailures": 1}),
        ),
    ] {
        apply(
            &json!({"apiVersion": "towline.dev/v1", "kind": kind, "metadata": {"name": "own"}, "spec": spec}),
        );
        await_reason(management, &format!("{kind} own"), "Stored");
        assert_eq!(hub.get(&format!("{kind} own"))["spec"], spec);
    }
    profile
}

fn passes_labels_both_ways(management: &Cluster, hub: &Hub) {
    let await_label = |key: &str, value: Value| {
        eventually(
            || get(management, "-n shops cluster edge")["metadata"]["labels"][key].take(),
            |seen| *seen == value,
        );
        eventually(
            || hub.get("cluster edge")["metadata"]["labels"][key].take(),
            |seen| *seen == value,
        );
    };
    await_label("sveltos-agent", "present".into());
    let spec = json!({"classifierLabels": [{"key": "modern", "value": "yes"}], "kubernetesVersionConstraints": [{"version": "1.20.0", "comparison": "GreaterThan"}]});
    let classifier = json!({"apiVersion": "lib.projectsveltos.io/v1beta1", "kind": "Classifier", "metadata": {"name": "modern"}, "spec": spec});
    management.kubectl("apply -f -", classifier).ok();
    management
        .kubectl("label -n shops cluster edge ring=canary", "")
        .ok();
    await_label("modern", "yes".into());
    await_label("ring", "canary".into());
    // The bridge has nobody to ask, so the label takes this release along when it goes.
    let for_canaries = json!({"spec": {"clusterSelector": {"matchLabels": {"ring": "canary"}}}});
    hub.apply(&with(
        &wanting("ringed", REPOSITORY, "app", "1.0.0"),
        &for_canaries,
    ));
    assert_eq!(hub.get("profile ringed")["status"]["matched"], 1);
    management.kubectl("delete classifier modern", "").ok();
    management
        .kubectl("label -n shops cluster edge ring-", "")
        .ok();
    await_label("modern", Value::Null);
    await_label("ring", Value::Null);
    eventually(|| hub.items("releases --profile ringed"), Vec::is_empty);
    hub.run("delete profile ringed").ok();

    let twin = with(
        &capi_cluster("v1beta2", "others", "edge"),
        &json!({"metadata": {"labels": {"stolen": "yes", "towline.dev/agent": "install"}}}),
    );
    management.kubectl("apply -f -", twin).ok();
    assert_contains(
        await_reason(management, "-n others cluster edge", "NameConflict"),
        "shops/edge",
    );
    eventually(
        || management.kubectl("get events -n others", "").ok(),
        |events| events.contains("NameConflict"),
    );
    let kept = hub.get("cluster edge")["metadata"].take();
    assert_eq!(
        (&kept["namespace"], &kept["labels"]["stolen"]),
        (&json!("shops"), &Value::Null)
    );
}

fn has_the_agent_installed(management: &'static Cluster, hub: &Hub) {
    let metadata = json!({"labels": {"towline.dev/agent": "install"}, "finalizers": ["cluster.cluster.x-k8s.io"]});
    management
        .kubectl(
            "apply -f -",
            with(
                &capi_cluster("v1beta2", "shops", "new"),
                &json!({"metadata": metadata}),
            ),
        )
        .ok();
    let set = eventually(
        || get(management, "-n shops clusterresourceset new-towline-agent"),
        Value::is_object,
    );
    let (key, value) = set["spec"]["clusterSelector"]["matchLabels"]
        .as_object()
        .unwrap()
        .iter()
        .next()
        .unwrap();
    let selected = management
        .kubectl(
            &format!(
                "get -A clusters -o name -l {key}={}",
                value.as_str().unwrap()
            ),
            "",
        )
        .ok();
    assert_eq!(selected, "cluster.cluster.x-k8s.io/new\n");
    let secret = get(
        management,
        &format!(
            "-n shops secret {}",
            set["spec"]["resources"][0]["name"].as_str().unwrap()
        ),
    );
    assert_eq!(secret["type"], "addons.cluster.x-k8s.io/resource-set");

    // As Cluster API would, though here the management cluster stands in for the new one.
    let decoded = |text: &Value| {
        String::from_utf8(BASE64_STANDARD.decode(text.as_str().unwrap()).unwrap()).unwrap()
    };
    management
        .kubectl("create -f -", decoded(&secret["data"]["agent.yaml"]))
        .ok();
    assert_contains(
        &get(management, "-n towline-system daemonset towline")["spec"],
        &hub.url(),
    );
    management
        .helm(
            "towline-system",
            &[
                "upgrade",
                "towline",
                "agent-chart",
                "--reuse-values",
                "--force-conflicts",
                "--set=log.level=debug",
            ],
        )
        .ok();
    let token = decoded(&get(management, "-n towline-system secret towline")["data"]["token"]);
    let mut impostor = Site::new(management, "other", token.clone()).start(&hub.url());
    assert_eq!(impostor.await_exit(), Some(1));
    let agent = Site::new(management, "new", token).start(&hub.url());
    await_reason(management, "-n shops cluster new", "Healthy");
    assert_eq!(
        hub.items("tokens")
            .iter()
            .filter(|token| token["spec"]["cluster"] != "")
            .count(),
        1
    );

    management
        .kubectl("delete -n shops cluster new --wait=false", "")
        .ok();
    agent.await_log("no longer accepts this identity");
}

fn tells_clusters_apart_and_revokes_them(management: &Cluster, hub: &Hub) {
    let entry = |namespace: &str| json!({"apiVersion": "towline.dev/v1", "kind": "Cluster", "metadata": {"name": "till", "namespace": namespace}});
    hub.apply(&entry("others"));
    let name = "-n shops cluster.towline.dev till";
    management.kubectl("apply -f -", entry("shops")).ok();
    assert_contains(
        await_reason(management, name, "NameConflict"),
        "others/till",
    );
    hub.run("delete cluster till").ok();
    await_reason(management, name, "NotEnrolled");
    hub.enrol(
        &hub.token("--cluster till"),
        "till",
        &towline_link::trust::PrivateKey::generate().unwrap(),
    )
    .unwrap();
    management.kubectl(&format!("delete {name}"), "").ok();
    hub.run("get cluster till").fails(1, "not found");

    let metadata = json!({"labels": {"towline.dev/agent": "install"}, "finalizers": ["cluster.cluster.x-k8s.io"]});
    management
        .kubectl(
            "apply -f -",
            with(
                &capi_cluster("v1beta2", "shops", "unborn"),
                &json!({"metadata": metadata}),
            ),
        )
        .ok();
    await_reason(
        management,
        "-n shops cluster.cluster.x-k8s.io unborn",
        "NotEnrolled",
    );
    management
        .kubectl(
            "delete -n shops cluster.cluster.x-k8s.io unborn --wait=false",
            "",
        )
        .ok();
    let token = || {
        hub.items("tokens")
            .into_iter()
            .find(|token| token["spec"]["cluster"] == "unborn")
            .unwrap()
    };
    eventually(token, |token| token["status"]["state"] == "revoked");
}

fn withdraws_through_a_finalizer(management: &Cluster, hub: &mut Hub, web: &Value) {
    management.kubectl("delete clusterprofile typo", "").ok();
    hub.process = None;
    management.kubectl("delete --wait=false -f -", web).ok();
    await_reason(management, "clusterprofile web", "HubUnreachable");
    assert_eq!(
        get(management, "clusterprofile web")["status"]["healthy"],
        Value::Null
    );
    hub.restart();
    management
        .kubectl("wait clusterprofile/web --for=delete --timeout=150s", "")
        .ok();
    assert!(hub.items("profiles").is_empty() && hub.items("secrets").is_empty());
    hub.wait("profile/web", "deleted");

    hub.run("label cluster edge env-").ok();
    let _crowd = Crowd::of(hub, &[hub.url()], 11);
    management
        .kubectl("apply -f -", wanting("wide", REPOSITORY, "app", "1.0.0"))
        .ok();
    await_reason(management, "clusterprofile wide", "Healthy");
    let second = json!({"spec": {"helmCharts": [with(&wanting("wide", REPOSITORY, "app", "1.0.0")["spec"]["helmCharts"][0], &json!({"values": "a: b"}))]}});
    management
        .kubectl(
            "apply -f -",
            with(&wanting("wide", REPOSITORY, "app", "1.0.0"), &second),
        )
        .ok();
    await_reason(management, "clusterprofile wide", "Healthy");
    hub.run("rollout undo wide").ok();
    assert_contains(
        await_reason(management, "clusterprofile wide", "Refused"),
        "which was undone",
    );
    management
        .kubectl("delete clusterprofile wide --wait=false", "")
        .ok();
    assert_contains(
        await_reason(management, "clusterprofile wide", "ConfirmRemoval"),
        "from 11 clusters",
    );
    assert_eq!(hub.items("profiles").len(), 1);
    management
        .kubectl(
            "annotate clusterprofile wide towline.dev/confirm-removal=true",
            "",
        )
        .ok();
    hub.wait("profile/wide", "deleted");
    eventually(|| get(management, "clusterprofile wide"), Value::is_null);
}

#[test]
#[ignore = "needs TOWLINE_CORPUS"]
fn with_sveltoss_own_crds_a_label_and_a_profile_put_kyverno_in_the_workload_cluster() {
    let repository = Repository::start();
    repository.publish_under(
        "https://kyverno.github.io/kyverno/",
        &std::fs::read(corpus("charts/kyverno-3.2.5.tgz")).unwrap(),
    );
    let hub = Hub::start(&[
        "--chart-mirror",
        &format!("https://kyverno.github.io/kyverno/={}/", repository.url()),
    ]);
    let (management, _rig) = Cluster::own();
    let (workload, _other_rig) = Cluster::own();
    let mut tar = std::process::Command::new("tar");
    tar.arg("-xzf")
        .arg(corpus("charts/projectsveltos-1.13.0.tgz"))
        .current_dir(hub.folder.path());
    run(&mut tar, b"").ok();
    for kind in ["clusterprofile", "profile", "classifier"] {
        management
            .kubectl(
                &format!(
                    "create -f {}/projectsveltos/crds/{kind}-crd.yaml",
                    hub.folder.path().display()
                ),
                "",
            )
            .ok();
    }
    management.define("cluster.x-k8s.io/v1beta1", "Cluster");
    let _bridge = start(&hub, management);
    let _agent = Site::new(workload, "shop", hub.token("--cluster shop")).start(&hub.url());

    management
        .kubectl("apply -f -", capi_cluster("v1beta1", "default", "shop"))
        .ok();
    management.kubectl("label cluster shop env=fv", "").ok();
    management
        .kubectl(
            &format!(
                "apply -f {}",
                corpus("profiles/first/kyverno.yaml").display()
            ),
            "",
        )
        .ok();
    await_reason(management, "clusterprofile kyverno", "Healthy");
    assert_eq!(
        workload
            .names("/apis/apps/v1/namespaces/kyverno/deployments")
            .len(),
        4
    );
    eventually(
        || get(management, "cluster shop")["metadata"]["labels"]["sveltos-agent"].take(),
        |label| label == "present",
    );
    management.kubectl("delete clusterprofile kyverno", "").ok();
    hub.run("get profile kyverno").fails(1, "not found");
}
