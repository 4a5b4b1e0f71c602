//! Tests of objects that are renamed, or move to another release, while they hold something unique.

use super::*;

const KEPT_WITH_DATA: &str = "towline.dev/kept-with-data";

fn service(name: &str, spec: &Value) -> String {
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name},
        "spec": {"type": "NodePort", "ports": [{"port": 80}]},
    });
    merged(&service, &json!({"spec": spec})).to_string()
}

/// The spec that asks for the node port which a Service has been given. Tests share a cluster, so
/// they cannot choose their ports.
fn node_port_of(site: &Site, name: &str) -> Value {
    let live = site.get(&format!("services/{name}"));
    json!({"ports": [{"port": 80, "nodePort": live["spec"]["ports"][0]["nodePort"]}]})
}

fn with_objects(site: &Site, release: &str, objects: &[String]) -> Value {
    site.app_profile(release, "1.0.0", &json!({"extra": objects}))
}

/// Applies the profiles as one change.
fn apply_together(hub: &Hub, profiles: &[&Value]) {
    let documents: Vec<_> = profiles.iter().map(ToString::to_string).collect();
    let input = documents.join("\n---\n");
    hub.run_with_input("apply -f -", input.as_bytes()).ok();
}

/// Creates a quota, and waits until it counts exactly `hard` as used.
fn fill_quota(site: &Site, hard: Value) {
    let quota = json!({"metadata": {"name": "full"}, "spec": {"hard": hard}});
    create(site, "resourcequotas", &quota);
    let used = || site.get("resourcequotas/full")["status"]["used"].clone();
    eventually_eq(used, hard);
}

fn owner_of(site: &Site, resource: &str) -> Value {
    site.get(resource)["metadata"]["annotations"]["meta.helm.sh/release-name"].clone()
}

#[test]
fn a_renamed_object_takes_over_ports_addresses_defaults_and_a_place_in_a_quota() {
    let (hub, site, agent) = start_hub_and_agent();
    let balancer = json!({
        "type": "LoadBalancer",
        "externalTrafficPolicy": "Local",
        "externalIPs": ["192.0.2.7"],
    });
    // The default priority is the same as having none, so other tests' pods do not notice it.
    let priority = |suffix: &str| {
        json!({
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": format!("{}-{suffix}", site.namespace)},
            "value": 0,
            "globalDefault": true,
        })
        .to_string()
    };
    let old = [
        service("port", &json!({})),
        service("address", &json!({})),
        service("balancer", &balancer),
        service("left", &json!({})),
        service("right", &json!({})),
        config_map("counted", &json!({})),
        priority("old"),
    ];
    apply_and_wait(&hub, &with_objects(&site, "web", &old));

    // The quota is full with the chart's two ConfigMaps, and the one that every namespace gets.
    fill_quota(&site, json!({"configmaps": "3"}));

    let address = json!({"clusterIP": site.get("services/address")["spec"]["clusterIP"]});
    let health_port = &site.get("services/balancer")["spec"]["healthCheckNodePort"];
    let same_balancer = merged(&balancer, &json!({"healthCheckNodePort": health_port}));
    let right_port = node_port_of(&site, "right");
    let new = [
        service("new-port", &node_port_of(&site, "port")),
        service("new-address", &address),
        service("new-balancer", &same_balancer),
        service("left", &right_port),
        service("right", &node_port_of(&site, "left")),
        config_map("new-counted", &json!({})),
        priority("new"),
    ];
    apply_and_wait(&hub, &with_objects(&site, "web", &new));
    assert_eq!(
        names(&site, "services"),
        ["left", "new-address", "new-balancer", "new-port", "right"]
    );
    assert_eq!(node_port_of(&site, "left"), right_port);
    assert!(exists(&site, "configmaps/new-counted"));
    assert_no_attempt_failed(&agent);
    delete_and_wait(&hub, "web");
}

#[test]
fn an_unrelated_fault_deletes_nothing_early_and_a_rollback_takes_the_port_back() {
    let (hub, site, _agent) = start_hub_and_agent();
    let old = service("front", &json!({}));
    apply_and_wait(&hub, &with_objects(&site, "web", &[old]));
    let port = node_port_of(&site, "front");
    let old_uid = uid(&site, "services/front");
    let renamed = service("frontend", &port);

    // The fault is in the new Service itself, in a later object, and then in a later wave.
    let bad_service = service("frontend", &merged(&port, &json!({"sessionAffinity": "x"})));
    hub.apply(&with_objects(&site, "web", &[bad_service]));
    hub.await_state("web", "Failed");
    let bad_deployment = json!({"extra": [renamed], "replicas": -1});
    hub.apply(&web_profile(&site, bad_deployment));
    hub.await_failure("web", "spec.replicas");
    let late = config_map("Bad_Name", &json!({"argocd.argoproj.io/sync-wave": "1"}));
    hub.apply(&with_objects(&site, "web", &[renamed.clone(), late]));
    hub.await_failure("web", "Bad_Name");
    assert_eq!(uid(&site, "services/front"), old_uid);

    // The upgrade fails only after the rename, so its rollback meets the same conflict in reverse.
    let pinned = service("front", &port);
    apply_and_wait(&hub, &with_objects(&site, "web", &[pinned]));
    let values = json!({"extra": [renamed], "hooks": [hook("check", "post-upgrade", "fail")]});
    let mut atomic = with_options(web_profile(&site, values), &json!({"atomic": true}));
    atomic["spec"]["maxConsecutiveFailures"] = 1.into();
    hub.apply(&atomic);
    hub.await_failure("web", "and was rolled back");
    assert_eq!(names(&site, "services"), ["front"]);
    assert_eq!(node_port_of(&site, "front"), port);

    // Cleaning up deletes the new Service, so it has to bring the old one back too.
    let cleanup = json!({"upgradeOptions": {"cleanupOnFail": true}});
    hub.apply(&with_options(atomic, &cleanup));
    hub.await_failure("web", "and was cleaned up");
    assert_eq!(names(&site, "services"), ["front"]);
}

#[test]
fn a_renamed_workload_gets_the_quota_that_its_wave_waits_for() {
    let (hub, site, _agent) = start_hub_and_agent();
    let with_worker = |name: &str| {
        let worker = json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": name, "annotations": {"argocd.argoproj.io/sync-wave": "-1"}},
            "spec": {
                "selector": {"matchLabels": {"app": name}},
                "template": {
                    "metadata": {"labels": {"app": name}},
                    "spec": {"containers": [{"name": "app", "image": "app"}]},
                },
            },
        });
        with_objects(&site, "web", &[worker.to_string()])
    };
    apply_and_wait(&hub, &with_worker("old"));
    fill_quota(&site, json!({"pods": "2"}));
    apply_and_wait(&hub, &with_worker("new"));
    assert_eq!(names(&site, "deployments"), ["new", "web"]);
}

#[test]
fn a_renamed_ingress_gets_its_host_past_a_policy_that_names_no_reason() {
    let (hub, site, _agent) = start_hub_and_agent();
    let ingress = |name: &str| {
        json!({
            "apiVersion": "networking.k8s.io/v1",
            "kind": "Ingress",
            "metadata": {"name": name},
            "spec": {"rules": [{"host": "shop.example.test"}]},
        })
    };
    let with_ingress = |name| with_objects(&site, "web", &[ingress(name).to_string()]);
    apply_and_wait(&hub, &with_ingress("front"));

    // The policy gives each host to one Ingress, and bans one name.
    let cluster = site.cluster;
    let namespace = &site.namespace;
    let ingresses = format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/ingresses");
    let path = ingresses.clone();
    let is_denied = move |request: &Value| {
        let new = &request["object"];
        let existing = tokio::task::block_in_place(|| cluster.items(&path));
        let is_rival = |old: &Value| name_of(old) != name_of(new) && old["spec"] == new["spec"];
        name_of(new) == "banned" || existing.iter().any(is_rival)
    };
    let rules = json!([{
        "apiGroups": ["networking.k8s.io"],
        "apiVersions": ["v1"],
        "resources": ["ingresses"],
        "operations": ["CREATE", "UPDATE"],
    }]);
    let _policy = AdmissionPolicy::deny(&site, &rules, is_denied, "not allowed");
    let dry_run = format!("{ingresses}?dryRun=All");
    wait_until(|| {
        let outcome = cluster.try_request("POST", &dry_run, &ingress("probe"));
        outcome.is_err_and(|error| error.to_string().contains("not allowed"))
    });

    // A name that is refused for itself leaves the old Ingress alone.
    let old_uid = || cluster.get(&format!("{ingresses}/front"))["metadata"]["uid"].clone();
    let uid_before = old_uid();
    hub.apply(&with_ingress("banned"));
    hub.await_failure("web", "not allowed");
    assert_eq!(old_uid(), uid_before);

    apply_and_wait(&hub, &with_ingress("frontend"));
    assert_eq!(cluster.names(&ingresses), ["frontend"]);
}

#[test]
fn objects_move_between_releases_whichever_goes_first_and_keep_their_identity() {
    let (hub, site, agent) = start_hub_and_agent();
    let password = "{apiVersion: v1, kind: Secret, metadata: {name: password}, \
                    stringData: {password: '{{ randAlphaNum 20 }}'}}";
    // A chart whose Deployment selects by the release's name, as most do.
    let worker = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: worker}, spec: {\
                  selector: {matchLabels: {of: '{{ .Release.Name }}'}}, template: {\
                  metadata: {labels: {of: '{{ .Release.Name }}'}}, \
                  spec: {containers: [{name: app, image: app}]}}}}";
    let template = format!(
        "{{{{ range .Values.extra }}}}\n---\n{{{{ . }}}}\n{{{{ end }}}}\n\
         {{{{ if .Values.extra }}}}\n---\n{password}\n---\n{worker}\n{{{{ end }}}}"
    );
    let files = [("templates/all.yaml", template.as_bytes())];
    hub.push(&chart("parts", "1.0.0", &files));
    let release = |name: &str, objects: &[String]| {
        let values = json!({"extra": objects});
        profile(name, &[site.chart_entry("parts", "1.0.0", name, &values)])
    };
    let after = |mut profile: Value, first: &str| {
        profile["spec"]["dependsOn"] = json!([first]);
        profile
    };
    let shared = config_map("shared", &json!({}));
    let objects = [shared.clone(), service("one", &json!({}))];
    apply_and_wait(&hub, &release("one", &objects));
    let port = node_port_of(&site, "one");
    let identity = || {
        (
            uid(&site, "configmaps/shared"),
            data(&site, "secrets/password"),
        )
    };
    let original = identity();
    let objects_of = |name| [shared.clone(), service(name, &port)];
    let assert_moved_to = |name: &str| {
        hub.wait(&format!("profile/{name}"), "healthy");
        assert_eq!(identity(), original);
        assert_eq!(owner_of(&site, "configmaps/shared"), name);
        assert_eq!(owner_of(&site, "deployments/worker"), name);
        assert_eq!(names(&site, "services"), [name]);
    };

    // The old release is upgraded first.
    let two = after(release("two", &objects_of("two")), "one");
    apply_together(&hub, &[&release("one", &[]), &two]);
    assert_moved_to("two");

    // The old release is upgraded only after the new one is applied.
    let two = after(release("two", &[]), "one");
    apply_together(&hub, &[&release("one", &objects_of("one")), &two]);
    hub.wait("profile/two", "healthy");
    assert_moved_to("one");

    // The old release is uninstalled, while the new one is installed.
    let mut renamed = release("three", &objects_of("three"));
    renamed["metadata"]["name"] = "one".into();
    hub.apply(&renamed);
    hub.wait("profile/one", "healthy");
    assert_eq!(identity(), original);
    assert_eq!(owner_of(&site, "deployments/worker"), "three");
    assert_eq!(names(&site, "services"), ["three"]);
    assert_no_attempt_failed(&agent);

    // An object that its owner still wants is not taken.
    hub.apply(&release("four", &objects_of("four")));
    hub.await_failure("four", "/three owns it");
}

/// A StatefulSet with a volume, and the Secret that opens it.
fn database(name: &str, secret_name: &str) -> [String; 2] {
    let container = json!({
        "name": "db",
        "image": "db",
        "envFrom": [{"secretRef": {"name": secret_name}}],
    });
    let claim: Value = serde_json::from_str(&volume_claim("data")).unwrap();
    let set = json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name}},
                "spec": {"containers": [container]},
            },
            "volumeClaimTemplates": [claim],
        },
    });
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": secret_name},
        "stringData": {"password": secret_name},
    });
    [set.to_string(), secret.to_string()]
}

#[test]
fn a_volume_keeps_its_password_when_its_workload_goes_early_or_is_taken() {
    let (hub, site, _agent) = start_hub_and_agent();
    let release = |name, set, secret| with_objects(&site, name, &database(set, secret));
    apply_and_wait(&hub, &release("web", "old", "first"));
    fill_quota(&site, json!({"count/statefulsets.apps": "1"}));
    apply_and_wait(&hub, &release("web", "new", "second"));
    assert_eq!(names(&site, "statefulsets"), ["new"]);
    assert!(exists(&site, "secrets/first"));

    // Another release takes the StatefulSet before the old one drops the Secret.
    let mut web = with_objects(&site, "web", &[]);
    web["spec"]["dependsOn"] = json!(["taker"]);
    apply_together(&hub, &[&web, &release("taker", "new", "third")]);
    hub.wait("profile/web", "healthy");
    assert!(exists(&site, "secrets/second"));

    // A password is not given up even for a place in a quota.
    let secret_count = names(&site, "secrets").len();
    delete(&site, "resourcequotas/full");
    fill_quota(&site, json!({"secrets": secret_count.to_string()}));
    let room_for_a_record = json!({"secrets": (secret_count + 1).to_string()});
    let change = json!({"spec": {"hard": room_for_a_record}});
    patch(&site, "resourcequotas/full", &change);
    let hard = || site.get("resourcequotas/full")["status"]["hard"].clone();
    eventually_eq(hard, room_for_a_record);
    hub.apply(&release("taker", "newest", "fourth"));
    let label = || site.get("secrets/third")["metadata"]["labels"][KEPT_WITH_DATA].clone();
    eventually_eq(label, "true");
}

#[test]
fn an_object_that_was_left_for_a_release_goes_with_it_unless_its_owner_wants_it_back() {
    let (hub, site, _agent) = start_hub_and_agent();
    let objects = ["dropped", "wanted"].map(|name| config_map(name, &json!({})));
    apply_and_wait(&hub, &with_objects(&site, "web", &objects));
    let original = uid(&site, "configmaps/wanted");

    let values = json!({"extra": objects, "hooks": [hook("check", "pre-install", "fail")]});
    let taker = site.app_profile("taker", "1.0.0", &values);
    apply_together(&hub, &[&with_objects(&site, "web", &[]), &taker]);
    hub.wait("profile/web", "healthy");
    hub.await_failure("taker", "pre-install hook");
    assert!(exists(&site, "configmaps/dropped"));

    apply_and_wait(&hub, &with_objects(&site, "web", &objects[1..]));
    delete_and_wait(&hub, "taker");
    assert!(!exists(&site, "configmaps/dropped"));
    assert_eq!(uid(&site, "configmaps/wanted"), original);
}
