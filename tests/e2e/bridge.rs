//! `towline bridge`, which copies a management cluster's objects to the hub and statuses back.
//!
//! Each test has a management cluster of its own. Cluster API's kinds are defined there, but its
//! controllers do not run, so the tests do their work where it matters.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::*;

/// A management cluster. Where a method takes `object`, that is kubectl's way to name one, such as
/// `-n shops cluster edge`.
struct Management(&'static Cluster);

impl Management {
    /// Starts a bridge to `hub`. Each one uses the same operator, which the first creates.
    fn start_bridge(&self, hub: &Hub) -> Daemon {
        let config = hub.file("bridge.yaml");
        if !config.exists() {
            hub.create_operator("bridge", "operator");
        }
        let mut command = towline(["bridge", "--kubeconfig"]);
        command
            .arg(&self.0.kubeconfig)
            .env("TOWLINE_CONFIG", config);
        Daemon::start(&mut command)
    }

    /// Runs a kubectl command that must succeed, and returns its output.
    #[track_caller]
    fn kubectl(&self, line: &str) -> String {
        self.0.kubectl(line, "").ok()
    }

    #[track_caller]
    fn apply(&self, manifest: impl ToString) {
        self.0.kubectl("apply -f -", manifest).ok();
    }

    #[track_caller]
    fn apply_in_shops(&self, manifest: &Value) {
        self.0.kubectl("apply -n shops -f -", manifest).ok();
    }

    /// Returns the object, or null if there is none.
    fn get(&self, object: &str) -> Value {
        let outcome = self.0.kubectl(&format!("get {object} -o json"), "");
        serde_json::from_str(&outcome.stdout).unwrap_or_default()
    }

    /// Waits until the bridge's condition on the object is about its current spec and has `reason`.
    /// It returns the condition's message.
    #[track_caller]
    fn await_reason(&self, object: &str, reason: &str) -> String {
        let read_condition_and_generation = || {
            let object = self.get(object);
            let condition = bridge_status(&object)["conditions"][0].clone();
            (condition, object["metadata"]["generation"].clone())
        };
        let (condition, _) =
            eventually(read_condition_and_generation, |(condition, generation)| {
                condition["reason"] == reason && condition["observedGeneration"] == *generation
            });
        condition["message"].as_str().unwrap().to_owned()
    }
}

/// Returns the status that the bridge wrote. On other projects' kinds it is in an annotation.
fn bridge_status(object: &Value) -> Value {
    match object["metadata"]["annotations"]["towline.dev/status"].as_str() {
        Some(annotation) => serde_json::from_str(annotation).unwrap(),
        None => object["status"].clone(),
    }
}

/// Returns a Cluster of Cluster API, whose infrastructure is a BoxCluster of the same name.
fn capi_cluster(version: &str, namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": format!("cluster.x-k8s.io/{version}"),
        "kind": "Cluster",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "clusterNetwork": {"pods": {"cidrBlocks": ["10.7.0.0/16"]}},
            "infrastructureRef": {
                "apiGroup": "infrastructure.cluster.x-k8s.io",
                "kind": "BoxCluster",
                "name": name,
            },
        },
    })
}

/// Returns a Cluster in `shops` that asks the bridge to install an agent. It has Cluster API's
/// finalizer, so it stays in deletion as a real one would for a while.
fn capi_cluster_asking_for_an_agent(name: &str) -> Value {
    let mut cluster = capi_cluster("v1beta2", "shops", name);
    cluster["metadata"]["labels"] = json!({"towline.dev/agent": "install"});
    cluster["metadata"]["finalizers"] = json!(["cluster.cluster.x-k8s.io"]);
    cluster
}

/// Returns the value of `key` in a Secret's data.
fn decoded(secret: &Value, key: &str) -> String {
    let encoded = secret["data"][key].as_str().unwrap();
    String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
}

/// Starting a control plane is slow, so the steps share one. Each is a function below, and relies
/// on what the earlier ones have left.
#[test]
fn a_management_cluster_drives_the_fleet() {
    let (cluster, _control_plane) = Cluster::start_private();
    let management = Management(cluster);
    let mut hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let _agent = site.start_agent(&hub.url());

    // The bridge starts before any CRD exists, so it must notice each kind when that appears.
    let bridge = management.start_bridge(&hub);
    management.apply(run(&mut towline(["bridge", "--print-crds"]), b"").ok());
    cluster.create_crd("cluster.x-k8s.io/v1beta2", "Cluster");
    cluster.create_crd("infrastructure.cluster.x-k8s.io/v1beta2", "BoxCluster");
    cluster.create_crd("addons.cluster.x-k8s.io/v1beta2", "ClusterResourceSet");
    management.kubectl("create namespace shops");
    management.kubectl("create namespace others");
    hub.wait("cluster/edge", "connected");

    let web = web_profile(&site);
    a_profile_is_copied_with_what_it_refers_to(&management, &site, &web);
    changes_to_referenced_objects_are_copied(&management, &hub, &site);
    cluster_api_credentials_are_never_copied(&management);
    health_rules_and_rollouts_are_copied(&management, &hub);
    a_registry_is_copied_with_its_secret(&management, &hub);
    labels_pass_both_ways(&management, &hub);
    a_cluster_with_a_taken_name_is_refused(&management, &hub);
    a_labelled_cluster_gets_an_agent(&management, &hub);

    // A restarted bridge sends no change for a cluster that has not changed.
    drop(bridge);
    let changes_to_edge = || {
        hub.items("audit")
            .iter()
            .filter(|entry| entry.to_string().contains("cluster/edge configured"))
            .count()
    };
    let changes_before = changes_to_edge();
    let _bridge = management.start_bridge(&hub);
    a_cluster_entry_waits_for_its_name_and_is_deleted_at_the_hub(&management, &hub);
    deleting_a_cluster_that_never_enrolled_revokes_its_token(&management, &hub);
    a_cluster_without_a_finalizer_is_deleted_at_the_hub_unless_it_is_paused(&management, &hub);
    assert_eq!(changes_to_edge(), changes_before);

    a_finalizer_keeps_a_profile_until_the_hub_has_deleted_it(&management, &mut hub, &web);
    an_undone_revision_and_a_large_removal_need_an_operator(&management, &hub);
}

/// Returns a profile whose values come from the Cluster, its BoxCluster, a Secret and a ConfigMap.
fn web_profile(site: &Site) -> Value {
    let mut entry = site.chart_entry("app", "1.0.0", "web", &json!({}));
    entry["values"] = concat!(
        r#"settings: {pods: "{{ index .Cluster.spec.clusterNetwork.pods.cidrBlocks 0 }}", "#,
        r#"rack: "{{ .InfrastructureProvider.spec.rack }}"}"#,
    )
    .into();
    entry["valuesFrom"] = json!([
        {"kind": "Secret", "name": "{{ .Cluster.metadata.name }}-login"},
        {"kind": "ConfigMap", "name": "shared", "optional": true},
    ]);
    profile("web", &[entry])
}

fn a_profile_is_copied_with_what_it_refers_to(management: &Management, site: &Site, web: &Value) {
    let box_cluster = json!({
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2",
        "kind": "BoxCluster",
        "metadata": {"name": "edge"},
        "spec": {"rack": "r7"},
    });
    let typo = json!({"metadata": {"name": "typo"}, "spec": {"helmChart": []}});
    for object in [
        &capi_cluster("v1beta2", "shops", "edge"),
        &box_cluster,
        &referenced_object("Secret", "edge-login", "settings: {password: first}"),
        &referenced_object("Secret", "unrelated", "a: b"),
        &referenced_object("ConfigMap", "shared", "settings: {colour: red}"),
        &merged(web, &typo),
        web,
    ] {
        management.apply_in_shops(object);
    }

    // The profile with a typo is refused in its status, which does not hold up the other one.
    let message = management.await_reason("clusterprofile typo", "Refused");
    assert_contains(message, "did you mean `helmCharts`?");
    management.kubectl("wait clusterprofile/web --for=condition=Ready --timeout=150s");
    assert_eq!(site.setting("web", "pods"), "10.7.0.0/16");
    assert_eq!(site.setting("web", "rack"), "r7");
    assert_eq!(site.setting("web", "password"), "first");
    assert_eq!(site.setting("web", "colour"), "red");

    // kubectl's table shows the hub's counts.
    let table = management.kubectl("get clusterprofile web");
    assert_contains(
        table.split_whitespace().collect::<Vec<_>>().join(" "),
        "READY REASON MATCHED HEALTHY FAILED UNREACHABLE AGE web True Healthy 1 1 0 0",
    );
}

fn changes_to_referenced_objects_are_copied(management: &Management, hub: &Hub, site: &Site) {
    let login = referenced_object("Secret", "edge-login", "settings: {password: second}");
    management.apply_in_shops(&login);
    management.kubectl("delete -n shops configmap shared");
    eventually_eq(
        || ["password", "colour"].map(|key| site.setting("web", key)),
        ["second", ""],
    );

    // The hub has neither the deleted ConfigMap nor the Secret that no profile refers to.
    assert_eq!(hub.items("secrets").len(), 1);
    assert_eq!(hub.items("configmaps").len(), 0);
}

fn cluster_api_credentials_are_never_copied(management: &Management) {
    // One Secret is recognised by its type, and the other by its name.
    let mut ca = secret("edge-ca", &json!({"tls.key": "a"}));
    ca["type"] = "cluster.x-k8s.io/secret".into();
    management.apply_in_shops(&ca);
    management.apply_in_shops(&secret("edge-kubeconfig", &json!({"value": "a: b"})));

    for name in ["edge-ca", "edge-kubeconfig"] {
        let reference = json!({"identifier": "K", "resource": {"kind": "Secret", "name": name}});
        management.apply_in_shops(&json!({
            "apiVersion": "config.projectsveltos.io/v1beta1",
            "kind": "Profile",
            "metadata": {"name": "thief"},
            "spec": {"templateResourceRefs": [reference]},
        }));
        let message = management.await_reason("-n shops profile thief", "Refused");
        assert_contains(message, "the hub is never given");
    }
}

fn health_rules_and_rollouts_are_copied(management: &Management, hub: &Hub) {
    let health_rule = json!({"group": "example.com", "kind": "Till", "cel": "true"});
    let rollout = json!({
        "profile": "none",
        "stages": [{"name": "all", "maxUpdate": "10%"}],
        "maxFailures": 1,
    });
    for (kind, spec) in [("HealthRule", health_rule), ("Rollout", rollout)] {
        management.apply_in_shops(&towline_manifest(kind, "own", &spec));
        management.await_reason(&format!("{kind} own"), "Stored");
        assert_eq!(hub.get(&format!("{kind} own"))["spec"], spec);
    }
}

fn a_registry_is_copied_with_its_secret(management: &Management, hub: &Hub) {
    management.kubectl("-n shops create secret generic images --from-literal=username=shop");
    let spec = json!({
        "prefix": "registry.example.com/team/",
        "credentials": {"name": "images", "namespace": "shops"},
        "plainHTTP": true,
    });
    management.apply(towline_manifest("Registry", "own", &spec));
    management.await_reason("registries own", "Stored");
    assert_eq!(hub.get("registry own")["spec"], spec);
    let secrets = || hub.run("get secrets -n shops").ok();
    assert_contains(secrets(), "images");

    management.kubectl("delete registries own");
    eventually(secrets, |listing| !listing.contains("images"));
    assert!(hub.items("registries").is_empty());
}

fn labels_pass_both_ways(management: &Management, hub: &Hub) {
    let await_label_on_both_sides = |key: &str, value: Option<&str>| {
        let label = |mut cluster: Value| cluster["metadata"]["labels"][key].take();
        let expected = json!(value);
        let in_management = || label(management.get("-n shops cluster edge"));
        eventually_eq(in_management, expected.clone());
        eventually_eq(|| label(hub.get("cluster edge")), expected);
    };

    // The hub's own label and a Classifier's reach the Cluster, and the Cluster's reach the hub.
    await_label_on_both_sides("sveltos-agent", Some("present"));
    management.apply(json!({
        "apiVersion": "lib.projectsveltos.io/v1beta1",
        "kind": "Classifier",
        "metadata": {"name": "modern"},
        "spec": {
            "classifierLabels": [{"key": "modern", "value": "yes"}],
            "kubernetesVersionConstraints": [{"version": "1.20.0", "comparison": "GreaterThan"}],
        },
    }));
    management.kubectl("label -n shops cluster edge ring=canary");
    await_label_on_both_sides("modern", Some("yes"));
    await_label_on_both_sides("ring", Some("canary"));

    // This profile depends on the label `ring`.
    let mut ringed = profile_for_chart("ringed", REPOSITORY, "app", "1.0.0");
    ringed["spec"]["clusterSelector"]["matchLabels"]["ring"] = "canary".into();
    hub.apply(&ringed);
    assert_eq!(hub.get("profile ringed")["status"]["matched"], 1);

    // Both labels go again. The bridge has nobody to ask for `--yes`, so the release goes too.
    management.kubectl("delete classifier modern");
    management.kubectl("label -n shops cluster edge ring-");
    await_label_on_both_sides("modern", None);
    await_label_on_both_sides("ring", None);
    eventually(|| hub.items("releases --profile ringed"), Vec::is_empty);
    hub.run("delete profile ringed").ok();
}

fn a_cluster_with_a_taken_name_is_refused(management: &Management, hub: &Hub) {
    let mut namesake = capi_cluster("v1beta2", "others", "edge");
    namesake["metadata"]["labels"] = json!({"stolen": "yes", "towline.dev/agent": "install"});
    management.apply(namesake);

    let message = management.await_reason("-n others cluster edge", "NameConflict");
    assert_contains(message, "shops/edge");
    eventually_contains(
        || management.kubectl("get events -n others"),
        "NameConflict",
    );
    let at_hub = hub.get("cluster edge");
    assert_eq!(at_hub["metadata"]["namespace"], "shops");
    assert_eq!(at_hub["metadata"]["labels"]["stolen"], Value::Null);
}

fn a_labelled_cluster_gets_an_agent(management: &Management, hub: &Hub) {
    // The bridge makes a ClusterResourceSet, which selects only the new cluster.
    management.apply(capi_cluster_asking_for_an_agent("new"));
    let resource_set = eventually(
        || management.get("-n shops clusterresourceset new-towline-agent"),
        Value::is_object,
    );
    let labels = &resource_set["spec"]["clusterSelector"]["matchLabels"];
    let (key, value) = labels.as_object().unwrap().iter().next().unwrap();
    let selector = format!("{key}={}", value.as_str().unwrap());
    let selected = management.kubectl(&format!("get -A clusters -o name -l {selector}"));
    assert_eq!(selected, "cluster.cluster.x-k8s.io/new\n");
    let secret_name = resource_set["spec"]["resources"][0]["name"].as_str();
    let resources = management.get(&format!("-n shops secret {}", secret_name.unwrap()));
    assert_eq!(resources["type"], "addons.cluster.x-k8s.io/resource-set");

    // Cluster API would create those objects in the new cluster, for which the management cluster
    // stands in here. They form a release that Helm can upgrade.
    let cluster = management.0;
    let objects = decoded(&resources, "agent.yaml");
    cluster.kubectl("create -f -", objects).ok();
    let daemon_set = management.get("-n towline-system daemonset towline");
    assert_contains(&daemon_set["spec"], &hub.url());
    let labels = &management.get("namespace towline-system")["metadata"]["labels"];
    assert_eq!(labels["pod-security.kubernetes.io/enforce"], "privileged");
    let upgrade = [
        "upgrade",
        "towline",
        "agent-chart",
        "--reuse-values",
        "--force-conflicts",
        "--set=log.level=debug",
    ];
    cluster.helm("towline-system", &upgrade).ok();

    // The token works only for that cluster's name, and it is the only one that the bridge made.
    let token = decoded(&management.get("-n towline-system secret towline"), "token");
    let mut impostor = Site::new(cluster, "other", token.clone()).start_agent(&hub.url());
    assert_eq!(impostor.await_exit(), Some(1));
    let agent = Site::new(cluster, "new", token).start_agent(&hub.url());
    management.await_reason("-n shops cluster new", "Healthy");
    let mut named_tokens = hub.items("tokens");
    named_tokens.retain(|token| token["spec"]["cluster"] != "");
    assert_eq!(named_tokens.len(), 1);

    // The agent is revoked as soon as the Cluster's deletion begins.
    management.kubectl("delete -n shops cluster new --wait=false");
    agent.await_log("no longer accepts this identity");
}

/// This step uses towline's own Cluster kind, and not Cluster API's.
fn a_cluster_entry_waits_for_its_name_and_is_deleted_at_the_hub(
    management: &Management,
    hub: &Hub,
) {
    const TILL: &str = "-n shops cluster.towline.dev till";
    let till_in = |namespace: &str| {
        json!({
            "apiVersion": "towline.dev/v1",
            "kind": "Cluster",
            "metadata": {"name": "till", "namespace": namespace},
        })
    };

    // The hub already has a `till` from another namespace, so this one waits until that is deleted.
    hub.apply(&till_in("others"));
    management.apply(till_in("shops"));
    assert_contains(management.await_reason(TILL, "NameConflict"), "others/till");
    hub.run("delete cluster till").ok();
    management.await_reason(TILL, "NotEnrolled");

    // Deleting the object deletes the enrolled cluster at the hub.
    let token = hub.create_token("--cluster till");
    hub.enrol_with_new_key(&token, "till").unwrap();
    management.kubectl(&format!("delete {TILL}"));
    hub.run("get cluster till").fails(1, "not found");
}

fn deleting_a_cluster_that_never_enrolled_revokes_its_token(management: &Management, hub: &Hub) {
    const UNBORN: &str = "-n shops cluster.cluster.x-k8s.io unborn";
    management.apply(capi_cluster_asking_for_an_agent("unborn"));
    management.await_reason(UNBORN, "NotEnrolled");

    management.kubectl(&format!("delete {UNBORN} --wait=false"));
    let read_token = || {
        hub.items("tokens")
            .into_iter()
            .find(|token| token["spec"]["cluster"] == "unborn")
            .unwrap()
    };
    eventually(read_token, |token| token["status"]["state"] == "revoked");
}

fn a_cluster_without_a_finalizer_is_deleted_at_the_hub_unless_it_is_paused(
    management: &Management,
    hub: &Hub,
) {
    for name in ["moved", "brief"] {
        let mut cluster = capi_cluster_asking_for_an_agent(name);
        cluster["metadata"]["finalizers"] = json!([]);
        cluster["spec"]["paused"] = (name == "moved").into();
        management.apply(cluster);
        let object = format!("-n shops cluster.cluster.x-k8s.io {name}");
        management.await_reason(&object, "NotEnrolled");
        management.kubectl(&format!("delete {object}"));
    }

    let has_cluster = |name: &str| hub.names("clusters").iter().any(|known| known == name);
    eventually_eq(|| has_cluster("brief"), false);
    assert!(has_cluster("moved"));
    let tokens = hub.items("tokens");
    for (name, state) in [("brief", "revoked"), ("moved", "active")] {
        let token = tokens.iter().find(|token| token["spec"]["cluster"] == name);
        assert_eq!(token.unwrap()["status"]["state"], state);
    }
}

fn a_finalizer_keeps_a_profile_until_the_hub_has_deleted_it(
    management: &Management,
    hub: &mut Hub,
    web: &Value,
) {
    management.kubectl("delete clusterprofile typo");

    // While the hub is down, the deleted profile stays and no longer claims to be healthy.
    hub.kill();
    management.0.kubectl("delete --wait=false -f -", web).ok();
    management.await_reason("clusterprofile web", "HubUnreachable");
    let status = management.get("clusterprofile web")["status"].take();
    assert_eq!(status["healthy"], Value::Null);

    // When the hub is back, the profile goes on both sides, and so does the copy of its Secret.
    hub.restart();
    management.kubectl("wait clusterprofile/web --for=delete --timeout=150s");
    assert!(hub.items("profiles").is_empty());
    assert!(hub.items("secrets").is_empty());
    hub.wait("profile/web", "deleted");
}

fn an_undone_revision_and_a_large_removal_need_an_operator(management: &Management, hub: &Hub) {
    const WIDE: &str = "clusterprofile wide";

    // The profile runs on eleven simulated clusters, which is one more than the guard allows.
    hub.run("label cluster edge env-").ok();
    let _fleet = SimulatedFleet::start(hub, &[hub.url()], 11);
    let mut wide = profile_for_chart("wide", REPOSITORY, "app", "1.0.0");
    management.apply(&wide);
    management.await_reason(WIDE, "Healthy");

    // An operator undoes a change at the hub, and the bridge does not get to make it again.
    wide["spec"]["helmCharts"][0]["values"] = "a: b".into();
    management.apply(&wide);
    management.await_reason(WIDE, "Healthy");
    hub.run("rollout undo wide").ok();
    assert_contains(management.await_reason(WIDE, "Refused"), "which was undone");

    // Deleting the profile waits until an annotation confirms the removal.
    management.kubectl("delete clusterprofile wide --wait=false");
    let message = management.await_reason(WIDE, "ConfirmRemoval");
    assert_contains(message, "from 11 clusters");
    assert_eq!(hub.items("profiles").len(), 1);
    management.kubectl("annotate clusterprofile wide towline.dev/confirm-removal=true");
    hub.wait("profile/wide", "deleted");
    eventually(|| management.get(WIDE), Value::is_null);
}

#[test]
#[ignore = "needs TOWLINE_CORPUS"]
fn with_the_crds_of_sveltos_a_label_and_a_profile_install_kyverno_in_the_workload_cluster() {
    const UPSTREAM: &str = "https://kyverno.github.io/kyverno/";
    let repository = Repository::start();
    let kyverno = std::fs::read(corpus_path("charts/kyverno-3.2.5.tgz")).unwrap();
    repository.publish_under(UPSTREAM, &kyverno);
    let mirror = format!("{UPSTREAM}={}/", repository.url());
    let hub = Hub::start(&["--chart-mirror", &mirror]);
    let (cluster, _control_plane) = Cluster::start_private();
    let management = Management(cluster);
    let (workload, _workload_control_plane) = Cluster::start_private();

    // The CRDs come from Sveltos's own chart, and Cluster API has an older version.
    let mut unpack = Command::new("tar");
    unpack
        .arg("-xzf")
        .arg(corpus_path("charts/projectsveltos-1.13.0.tgz"))
        .current_dir(&hub.folder);
    run(&mut unpack, b"").ok();
    for kind in ["clusterprofile", "profile", "classifier"] {
        let crd = hub.file(&format!("projectsveltos/crds/{kind}-crd.yaml"));
        management.kubectl(&format!("create -f {}", crd.display()));
    }
    cluster.create_crd("cluster.x-k8s.io/v1beta1", "Cluster");
    let _bridge = management.start_bridge(&hub);
    let _agent =
        Site::new(workload, "shop", hub.create_token("--cluster shop")).start_agent(&hub.url());

    // A label and a public profile are all that it takes.
    management.apply(capi_cluster("v1beta1", "default", "shop"));
    management.kubectl("label cluster shop env=fv");
    let manifest = corpus_path("profiles/first/kyverno.yaml");
    management.kubectl(&format!("apply -f {}", manifest.display()));
    management.await_reason("clusterprofile kyverno", "Healthy");
    let deployments = workload.names("/apis/apps/v1/namespaces/kyverno/deployments");
    assert_eq!(deployments.len(), 4);
    eventually_eq(
        || management.get("cluster shop")["metadata"]["labels"]["sveltos-agent"].take(),
        "present",
    );

    management.kubectl("delete clusterprofile kyverno");
    hub.run("get profile kyverno").fails(1, "not found");
}
