//! Tests that towline installs and upgrades what Helm 3 does, where a server-side apply alone would
//! not. The objects are in `tests/charts/lenient`, and the real Helm 3 says how they must end up.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::Path;

use super::*;

const CHART: &str = "tests/charts/lenient";

/// The CRD of a kind whose size cannot shrink. `extra` is the name of one more field in its spec.
fn widget_crd(site: &Site, extra: &str) -> Value {
    let size =
        json!({"type": "integer", "x-kubernetes-validations": [{"rule": "self >= oldSelf"}]});
    let spec = json!({"type": "object", "properties": {
        "size": size,
        "items": {"type": "array", "items": {"type": "string"}},
        "budget": {"type": "object", "properties": {"minimum": {"type": "integer"}}},
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        extra: {"type": "string"},
    }});
    let mut crd = crd(&api_group(site), "v1", "Widget");
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": spec}});
    crd
}

fn create_widget_crd(site: &Site) {
    let crd = widget_crd(site, "unused");
    site.cluster.request("POST", CRDS, &crd);
    let get_widgets = format!("get widgets.{}", api_group(site));
    eventually_succeeds(|| site.cluster.kubectl(&get_widgets, ""));
}

/// One copy of the test chart, as the release `web` in a namespace of its own.
struct Installation<'a> {
    site: &'a Site,
    name: &'static str,
}

impl Installation<'_> {
    fn namespace(&self) -> String {
        format!("{}-{}", self.site.namespace, self.name)
    }

    /// Installs or upgrades with Helm 3, whose field manager is the name that it is run by.
    fn deploy_with_helm(&self, manager: &str, next: bool) {
        let mut helm = self.site.cluster.command("helm3", &self.namespace());
        let values = format!("--set=next={next},group={}", api_group(self.site));
        helm.arg0(manager)
            .args(["upgrade", "--install", "--create-namespace", self.name])
            .args([CHART, &values]);
        run(&mut helm, b"").ok();
    }

    fn profile(&self, next: bool) -> Value {
        let values = json!({"next": next, "group": api_group(self.site)});
        let mut entry = self
            .site
            .chart_entry("lenient", "1.0.0", self.name, &values);
        entry["releaseNamespace"] = self.namespace().into();
        profile(self.name, &[entry])
    }

    fn kubectl(&self, arguments: &[&str]) -> String {
        let mut kubectl = self.site.cluster.command("kubectl", &self.namespace());
        run(kubectl.args(arguments), b"").ok()
    }

    /// Does what people and controllers do between two upgrades.
    fn edit(&self) {
        self.kubectl(&[
            "set",
            "env",
            "deployment/dropped",
            "-c=app",
            "EDITED=2",
            "ADDED=1",
        ]);
        let volume = json!({"spec": {"template": {"spec": {"volumes": [{"name": "added"}]}}}});
        self.kubectl(&["patch", "deployment/volumes", "-p", &volume.to_string()]);
        let widget = format!("widgets.{}/grown", api_group(self.site));
        for (object, change) in [
            (
                "configmap/settings",
                json!({"data": {"edited": "2", "added": "1"}}),
            ),
            (
                "service/selector",
                json!({"spec": {"selector": {"hash": "1"}}}),
            ),
            (&widget, json!({"spec": {"size": 5}})),
        ] {
            self.kubectl(&["patch", object, "--type=merge", "-p", &change.to_string()]);
        }
    }

    /// Returns the `spec` or `data` of each object, without the addresses that were allocated.
    fn objects(&self) -> BTreeMap<String, Value> {
        let kinds = format!("deploy,ds,svc,cm,widgets.{}", api_group(self.site));
        let selector = "--selector=app.kubernetes.io/managed-by=Helm";
        let list = self.kubectl(&["get", &kinds, selector, "--output=json"]);
        let list: Value = serde_json::from_str(&list).unwrap();

        let mut objects = BTreeMap::new();
        for object in list["items"].as_array().unwrap() {
            let mut content = object.get("spec").unwrap_or(&object["data"]).clone();
            let fields = content.as_object_mut().unwrap();
            fields.retain(|key, _| !key.starts_with("clusterIP"));
            if let Some(node_port) = content.pointer_mut("/ports/0/nodePort") {
                *node_port = "allocated".into();
            }
            objects.insert(name_of(object), content);
        }
        objects
    }

    #[track_caller]
    fn assert_has(&self, expected: &BTreeMap<String, Value>) {
        let objects = self.objects();
        assert!(objects.keys().eq(expected.keys()), "{objects:#?}");
        for (name, object) in objects {
            assert_eq!(object, expected[&name], "{name}, {}", self.name);
        }
    }
}

fn start_with_chart() -> (Hub, Site, Daemon) {
    let (hub, site, agent) = start_hub_and_agent();
    hub.push(&towline_render::chart::pack_folder(Path::new(CHART)).unwrap());
    create_widget_crd(&site);
    (hub, site, agent)
}

#[test]
fn objects_end_up_as_with_helm_3_whoever_installed_them() {
    let (hub, site, agent) = start_with_chart();
    let installation = |name| Installation { site: &site, name };
    let oracle = installation("oracle");
    let ours = [
        installation("own"),
        installation("helm"),
        installation("terraform"),
    ];
    oracle.deploy_with_helm("helm", false);
    ours[1].deploy_with_helm("helm", false);
    ours[2].deploy_with_helm("terraform-provider-helm_v2.17.0_x5", false);

    let installed = oracle.objects();
    for installation in &ours {
        apply_and_wait(&hub, &installation.profile(false));
        installation.assert_has(&installed);
        installation.edit();
    }

    oracle.edit();
    oracle.deploy_with_helm("helm", true);
    let upgraded = oracle.objects();
    for installation in &ours {
        apply_and_wait(&hub, &installation.profile(true));
        installation.assert_has(&upgraded);
    }
    assert_no_attempt_failed(&agent);

    // A new agent compares every object. Only the two edits that Helm 3 leaves are drift.
    agent.stop();
    let _agent = site.start_agent(&hub.url());
    for installation in &ours {
        installation.kubectl(&["delete", "service/unknown-fields"]);
        let status = hub.await_message(installation.name, "unknown-fields was deleted");
        let message = status["message"].as_str().unwrap();
        assert_contains(message, "grown differs in spec.size");
        assert_contains(message, "selector differs in spec.selector.hash");
        assert_eq!(message.matches("differs").count(), 2, "{message}");
        assert_not_contains(message, "could not be checked");
    }
}

/// Installs or upgrades the release `web` with Helm 3, and returns a profile with the same values.
fn deploy_objects_with_helm(site: &Site, objects: &[&Value]) -> Value {
    let values = values_with(objects);
    let mut helm = site.cluster.command("helm3", &site.namespace);
    helm.args(["upgrade", "--install", "--create-namespace", "web"])
        .args(["tests/charts/app", "--values=-"]);
    run(&mut helm, values.to_string().as_bytes()).ok();
    web_profile(site, values)
}

fn values_with(objects: &[&Value]) -> Value {
    let texts: Vec<_> = objects.iter().map(ToString::to_string).collect();
    json!({"extra": texts})
}

/// A workload with no pods, whose one container has the variables `names`.
fn workload(kind: &str, names: &[&str]) -> Value {
    let variables: Vec<_> = names.iter().map(|name| json!({"name": name})).collect();
    let labels = json!({"app": "idle"});
    let container = json!({"name": "app", "image": "app:1", "env": variables});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "idle"}, "spec": {
        "replicas": 0,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
    }})
}

#[test]
fn dropping_an_immutable_field_of_an_adopted_object_is_a_change() {
    let (hub, site, _agent) = start_hub_and_agent();
    let mut set = workload("StatefulSet", &["KEPT"]);
    set["spec"]["serviceName"] = "idle".into();
    let mut parallel = set.clone();
    parallel["spec"]["podManagementPolicy"] = "Parallel".into();
    deploy_objects_with_helm(&site, &[&parallel]);

    let mut profile = web_profile(&site, values_with(&[&set]));
    hub.apply(&profile);
    hub.await_failure("web", "which is immutable");

    profile["metadata"]["annotations"] = json!({"towline.dev/recreate": "true"});
    apply_and_wait(&hub, &profile);
    let policy = "get statefulset/idle --output=jsonpath={.spec.podManagementPolicy}";
    let policy = format!("{policy} --namespace={}", site.namespace);
    assert_eq!(site.cluster.kubectl(&policy, "").ok(), "OrderedReady");
}

#[test]
fn what_others_set_stays_in_objects_that_were_restored_without_their_managers() {
    let (hub, site, _agent) = start_hub_and_agent();
    let kubectl = |arguments: &[&str]| {
        let mut kubectl = site.cluster.command("kubectl", &site.namespace);
        run(kubectl.args(arguments), b"").ok()
    };
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "keys"},
        "data": {"filled": "", "ours": "YQ=="},
    });
    let deployment = workload("Deployment", &["A"]);
    let adopting = deploy_objects_with_helm(&site, &[&secret, &deployment]);
    for (object, mut change) in [
        (
            "secret/keys",
            json!({"data": {"filled": "Yg==", "ours": "Yg=="}}),
        ),
        ("deployment/idle", json!({"spec": {"replicas": 1}})),
    ] {
        change["metadata"] = json!({"managedFields": [{}]});
        kubectl(&["patch", object, "--type=merge", "-p", &change.to_string()]);
    }
    let assert_kept = || {
        assert_eq!(site.get("secrets/keys")["data"]["filled"], "Yg==");
        let replicas = "--output=jsonpath={.spec.replicas}";
        assert_eq!(kubectl(&["get", "deployment/idle", replicas]), "1");
    };

    apply_and_wait(&hub, &with_drift_repair(adopting));
    eventually_eq(
        || site.get("secrets/keys")["data"]["ours"].take(),
        json!("YQ=="),
    );
    assert_kept();

    // The first upgrade has no record of who wrote what, and the second has one of unknown writers.
    for names in [["A", "B"], ["A", "C"]] {
        let values = values_with(&[&secret, &workload("Deployment", &names)]);
        apply_and_wait(&hub, &with_drift_repair(web_profile(&site, values)));
        assert_kept();
    }
}

#[test]
fn a_rollback_undoes_changes_to_an_object_whose_managers_are_not_recorded() {
    let (hub, site, _agent) = start_hub_and_agent();
    // An apply is refused for the repeated variable, so nothing starts a record of managers.
    let mut deployment = workload("Deployment", &["A", "A"]);
    let resources = "/spec/template/spec/containers/0/resources";
    deployment["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({});
    deploy_objects_with_helm(&site, &[&deployment]);
    let namespace = &site.namespace;
    let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments/idle");
    let no_managers = json!({"metadata": {"managedFields": [{}]}});
    site.cluster.request("PATCH", &path, &no_managers);
    let installed = site.cluster.get(&path)["spec"].take();

    deployment["spec"]["replicas"] = 1.into();
    *deployment.pointer_mut(resources).unwrap() = json!({"limits": {"memory": "1Ki"}});
    let mut values = values_with(&[&deployment]);
    values["hooks"] = json!([hook("check", "post-upgrade", "fail")]);
    hub.apply(&with_options(
        web_profile(&site, values),
        &json!({"atomic": true}),
    ));
    hub.await_failure("web", "rolled back");
    eventually_eq(|| site.cluster.get(&path)["spec"].take(), installed);
}

#[test]
fn drift_is_found_and_repaired_in_an_object_that_an_apply_refuses() {
    let (hub, site, _agent) = start_with_chart();
    let ours = Installation {
        site: &site,
        name: "web",
    };
    apply_and_wait(&hub, &ours.profile(false));
    let installed = ours.objects();
    let variables = "/spec/template/spec/containers/0/env";
    let edit = |operation: Value| {
        let operations = json!([operation]).to_string();
        ours.kubectl(&[
            "patch",
            "deployment/duplicates",
            "--type=json",
            "-p",
            &operations,
        ]);
    };

    edit(json!({"op": "replace", "path": format!("{variables}/1/value"), "value": "x"}));
    hub.await_message(
        "web",
        "differs in spec.template.spec.containers[0].env[1].value",
    );

    hub.apply(&with_drift_repair(ours.profile(false)));
    eventually_eq(|| ours.objects(), installed.clone());
    let third = json!({"name": "LEVEL", "value": "x"});
    for operation in [
        json!({"op": "remove", "path": format!("{variables}/0")}),
        json!({"op": "add", "path": format!("{variables}/-"), "value": third}),
    ] {
        edit(operation);
        eventually_eq(|| ours.objects(), installed.clone());
    }
    ours.kubectl(&["delete", "deployment/duplicates"]);
    eventually_eq(|| ours.objects(), installed);
}

#[test]
fn what_a_failed_upgrade_added_to_such_an_object_is_removed() {
    let (hub, site, _agent) = start_hub_and_agent();
    let account = |extra: Value| {
        let secrets = json!([{"name": "a"}, {"name": "a"}]);
        let mut object =
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "web"}});
        object["secrets"] = secrets;
        object["imagePullSecrets"] = extra;
        object.to_string()
    };
    let pull_secrets = || site.get("serviceaccounts/web")["imagePullSecrets"].take();
    apply_and_wait(
        &hub,
        &web_profile(&site, json!({"extra": [account(json!([]))]})),
    );

    for options in [json!({}), json!({"atomic": true})] {
        let failing = json!({
            "extra": [account(json!([{"name": "added"}]))],
            "hooks": [hook("check", "post-upgrade", "fail")],
        });
        hub.apply(&with_options(web_profile(&site, failing), &options));
        hub.await_failure("web", "check");
        if options["atomic"] == true {
            eventually_eq(pull_secrets, Value::Null);
        } else {
            assert_eq!(pull_secrets(), json!([{"name": "added"}]));
        }

        let mended = json!({"extra": [account(json!([]))], "replicas": 2});
        apply_and_wait(&hub, &web_profile(&site, mended));
        assert_eq!(pull_secrets(), Value::Null);
    }
}

#[test]
fn an_unknown_field_is_named_and_is_set_once_its_crd_has_it() {
    let (hub, site, _agent) = start_hub_and_agent();
    create_widget_crd(&site);
    let widget = json!({
        "apiVersion": format!("{}/v1", api_group(&site)),
        "kind": "Widget",
        "metadata": {"name": "one"},
        "spec": {"size": 1, "colour": "red"},
    });
    apply_and_wait(
        &hub,
        &web_profile(&site, json!({"extra": [widget.to_string()]})),
    );
    hub.await_message("web", "since the cluster does not know it: spec.colour");

    let crd = widget_crd(&site, "colour");
    let crd_path = format!("{CRDS}/{}", name_of(&crd));
    site.cluster.request("PATCH", &crd_path, &crd);
    let path = custom_resource_path(&site, "widgets/one");
    eventually_eq(
        || site.cluster.get(&path)["spec"].take(),
        widget["spec"].clone(),
    );
    hub.await_release("web", |status| {
        status["drifted"] == false && !status["message"].to_string().contains("colour")
    });
}

#[test]
fn what_a_rollout_controller_adds_to_a_selector_is_not_drift() {
    let (hub, site, _agent) = start_with_chart();
    let ours = Installation {
        site: &site,
        name: "web",
    };
    apply_and_wait(&hub, &with_drift_repair(ours.profile(false)));
    let change = json!({"spec": {"type": "ClusterIP", "selector": {"hash": "1"}}}).to_string();
    let manager = "--field-manager=rollouts-controller";
    ours.kubectl(&["patch", "service/selector", manager, "-p", &change]);

    let repaired = eventually(
        || ours.objects()["selector"].clone(),
        |spec| spec["type"] == "NodePort",
    );
    assert_eq!(repaired["selector"], json!({"app": "web", "hash": "1"}));
}

#[test]
fn an_unknown_field_in_a_plain_manifest_is_refused_and_changes_nothing() {
    let (hub, site, _agent) = start_hub_and_agent();
    create_namespace(&site);
    let manifests = |field: &str| {
        let account = json!({
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {"name": "web", "namespace": site.namespace},
            field: false,
        });
        let source = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "objects", "namespace": "default"},
            "data": {"all.yaml": account.to_string()},
        });
        let mut profile = profile("plain", &[]);
        profile["spec"]["policyRefs"] =
            json!([{"kind": "ConfigMap", "name": "objects", "namespace": "default"}]);
        json!([source, profile])
    };
    hub.apply(&manifests("automountServiceAccountToken"));
    hub.wait("profile/plain", "healthy");

    hub.apply(&manifests("automountServiceAcountToken"));
    eventually_contains(
        || hub.get("releases").to_string(),
        "field not declared in schema",
    );
    assert_eq!(
        site.get("serviceaccounts/web")["automountServiceAccountToken"],
        false
    );
}

#[test]
fn helm_4_can_upgrade_an_object_that_towline_had_to_patch() {
    let (hub, site, _agent) = start_hub_and_agent();
    apply_and_wait(
        &hub,
        &web_profile(&site, json!({"settings": {"a": "1", "b": "1"}})),
    );
    apply_and_wait(&hub, &web_profile(&site, json!({"settings": {"a": "2"}})));

    site.helm(
        "helm",
        "upgrade web tests/charts/app --set-string settings.a=3",
    );
    assert_eq!(site.setting("web", "a"), "3");
}
