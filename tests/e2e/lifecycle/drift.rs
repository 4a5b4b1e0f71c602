//! Changes in the cluster that no profile asked for.

use super::*;

fn edit_image(site: &Site, image: &str) {
    let containers =
        json!([{"name": "app", "image": image, "resources": {"requests": {"cpu": "1"}}}]);
    site.cluster.request(
        "PATCH",
        &site.path("deployments/web"),
        &json!({"spec": {"template": {"spec": {"containers": containers}}}}),
    );
}

fn image(site: &Site) -> Value {
    site.get("deployments/web")["spec"]["template"]["spec"]["containers"][0]["image"].clone()
}

fn scale(site: &Site, replicas: u32) {
    site.cluster.request(
        "PATCH",
        &site.path("deployments/web/scale"),
        &json!({"spec": {"replicas": replicas}}),
    );
}

/// Deletes an object and waits until it is back. The agent has by then judged whatever changed before.
fn await_round(site: &Site) {
    site.cluster
        .request("DELETE", &site.path("configmaps/web"), &Value::Null);
    eventually(|| site.get("configmaps/web"), Value::is_object);
}

#[test]
fn edits_and_deletions_are_repaired_with_no_new_revision() {
    let (hub, site, _agent) = fleet();
    let login = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"user": "admin"}});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}});
    converge(
        &hub,
        &detecting(site.app(
            "web",
            "1.0.0",
            &json!({"extra": [login.to_string(), service.to_string()]}),
        )),
    );
    for (resource, field, change) in [
        (
            "secrets/web",
            "/data",
            json!({"data": {"password": "eA=="}}),
        ),
        ("secrets/login", "/data", json!({"data": {"user": "eA=="}})),
        (
            "configmaps/web",
            "/data",
            json!({"data": {"version": null}}),
        ),
        (
            "configmaps/web",
            "/metadata/labels",
            json!({"metadata": {"labels": null}}),
        ),
        (
            "services/web",
            "/spec/selector",
            json!({"spec": {"selector": {"narrower": "yes"}}}),
        ),
        ("secrets/web", "/data", Value::Null),
    ] {
        let field = || site.get(resource).pointer(field).cloned();
        let before = field();
        site.cluster.request(
            if change.is_null() { "DELETE" } else { "PATCH" },
            &site.path(resource),
            &change,
        );
        eventually(field, |now| *now == before);
    }
    scale(&site, 3);
    edit_image(&site, "other");
    eventually(|| image(&site), |image| image == "app:1.0.0");
    assert_eq!(site.get("deployments/web")["spec"]["replicas"], 3);
    hub.wait("profile/web", "healthy");
    assert_eq!(site.history("web"), ["1 deployed"]);
    eventually(
        || events(&site),
        |events| events.contains(&"DriftRepaired".to_owned()),
    );

    // An upgrade leaves the autoscaler's number too, until the chart has another of its own.
    for (values, replicas) in [
        (json!({"settings": {"a": 1}}), 3),
        (json!({"replicas": 2}), 2),
    ] {
        converge(&hub, &detecting(site.app("web", "1.0.0", &values)));
        assert_eq!(site.get("deployments/web")["spec"]["replicas"], replicas);
    }
}

#[test]
fn a_release_that_helm_changes_or_removes_comes_back_with_its_password() {
    let (hub, site, _agent) = fleet();
    let hooks = json!([{"name": "setup", "event": "pre-install"}, {"name": "back", "event": "post-rollback"}]);
    converge(
        &hub,
        &detecting(site.app("web", "1.0.0", &json!({"hooks": hooks}))),
    );
    let password = site.get("secrets/web")["data"].clone();
    let setup = uid(&site, "jobs/setup");

    site.helm("helm", "upgrade web tests/charts/app --set settings.a=b --set-json extra=[\"{apiVersion:\\u0020v1,kind:\\u0020ConfigMap,metadata:\\u0020{name:\\u0020added}}\"]");
    eventually(
        || site.history("web"),
        |history| *history == ["2 superseded", "3 deployed"],
    );
    assert_eq!(
        site.get("configmaps/web")["data"],
        json!({"version": "1.0.0"})
    );
    assert!(site.get("configmaps/added").is_null() && site.get("jobs/back").is_object());

    site.helm("helm", "uninstall web");
    hub.await_release("web", |status| {
        status["installed"]["revision"] == 1 && status["health"] == "Healthy"
    });
    assert_eq!(
        (site.get("secrets/web")["data"].clone(), site.history("web")),
        (password, vec!["1 deployed".to_owned()])
    );
    assert_ne!(uid(&site, "jobs/setup"), setup);
}

#[test]
fn in_continuous_mode_drift_is_reported_and_left() {
    let (hub, site, agent) = fleet();
    converge(&hub, &site.app("web", "1.0.0", &json!({})));
    scale(&site, 2);
    agent.stop();
    edit_image(&site, "other");
    let _agent = site.start(&hub.url());
    let expected = format!(
        "drifted: Deployment {}/web differs in spec.template.spec.containers[0].image",
        site.namespace
    );
    hub.await_release("web", |status| {
        status["message"] == expected && status["drifted"] == true && status["health"] == "Healthy"
    });
    assert_eq!(image(&site), "other");
    edit_image(&site, "app:1.0.0");
    hub.await_release("web", |status| {
        status["message"] == "" && status["drifted"] == false
    });

    site.cluster
        .request("DELETE", &site.path("configmaps/web"), &Value::Null);
    assert_eq!(
        hub.await_words("web", "/web was deleted")["health"],
        "Missing"
    );
    site.helm(
        "helm",
        "upgrade web tests/charts/app --force-conflicts --set settings.a=b",
    );
    hub.await_words(
        "web",
        "drifted: Helm was used on it, and revision 2 is deployed",
    );
    assert_eq!(site.get("configmaps/web")["data"]["a"], "string b");

    converge(&hub, &detecting(site.app("web", "1.0.0", &json!({}))));
    assert!(site.get("configmaps/web")["data"]["a"].is_null());
}

#[test]
fn excluded_fields_and_objects_are_left_alone() {
    let (hub, site, _agent) = fleet();
    let profile = |round: u32| {
        let ignored = config_map(
            "ignored",
            &json!({"projectsveltos.io/driftDetectionIgnore": "ok"}),
        );
        let mut profile = detecting(site.app(
            "web",
            "1.0.0",
            &json!({"extra": [ignored], "settings": {"round": round}}),
        ));
        profile["spec"]["driftExclusions"] = json!([
            {"paths": ["/spec/replicas"], "target": {"kind": "Deployment", "name": "w.b"}},
            {"paths": ["/spec/template/spec/containers/0/image"], "target": {"name": "another"}},
        ]);
        profile
    };
    converge(&hub, &profile(1));
    site.cluster.request(
        "PATCH",
        &site.path("deployments/web"),
        &json!({"spec": {"replicas": 2}}),
    );
    site.cluster
        .request("DELETE", &site.path("configmaps/ignored"), &Value::Null);
    edit_image(&site, "other");
    eventually(|| image(&site), |image| image == "app:1.0.0");
    await_round(&site);
    assert!(site.get("configmaps/ignored").is_null());
    converge(&hub, &profile(2));
    assert_eq!(site.get("deployments/web")["spec"]["replicas"], 2);
}

#[test]
fn at_rest_and_across_a_restart_the_agent_writes_nothing() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let gate = Gate::before(Cluster::first());
    let start = || Daemon::start(&mut site.command_with(&hub.url(), gate.kubeconfig.path()));
    let agent = start();
    converge(&hub, &detecting(site.app("web", "1.0.0", &json!({}))));
    eventually(
        || (events(&site), site.chunks().len()),
        |(events, chunks)| *events == ["Installing", "Installed"] && *chunks == 2,
    );
    gate.take_writes();
    scale(&site, 2);
    site.cluster.simulate(&site.namespace, "app=web", "unready");
    hub.await_release("web", |status| status["health"] != "Healthy");
    agent.stop();
    let _agent = start();
    await_round(&site);
    eventually(|| events(&site), |events| events.len() == 3);
    let writes = gate.take_writes();
    assert!(
        writes.len() == 2
            && writes[0].contains("/configmaps/web?")
            && writes[1].contains("/events"),
        "{writes:#?}"
    );
}

#[test]
fn a_release_comes_back_only_once_helm_has_finished_uninstalling_it() {
    for program in ["helm", "helm3"] {
        let (hub, site, _agent) = fleet();
        let hooks = json!([{"name": "slow", "event": "post-delete", "simulate": "unready"}]);
        converge(
            &hub,
            &detecting(site.app("web", "1.0.0", &json!({"hooks": hooks}))),
        );
        let password = site.get("secrets/web")["data"].clone();
        std::thread::scope(|scope| {
            scope.spawn(|| site.helm(program, "uninstall web"));
            // The hook holds Helm after it has deleted the objects, and before it deletes its records.
            eventually(|| site.get("jobs/slow"), Value::is_object);
            assert_contains(
                hub.await_state("web", "Blocked"),
                "a Helm command is at work on revision 1 (uninstalling)",
            );
            assert!(site.get("secrets/web").is_null());
            finish_hook(&site, "slow");
        });
        hub.await_release("web", |status| {
            status["state"] == "Applied" && status["health"] == "Healthy"
        });
        assert_eq!(site.history("web"), ["1 deployed"]);
        assert_eq!(site.get("secrets/web")["data"], password);
        assert!(!events(&site).contains(&"Failed".to_owned()));
    }
}

const CONFLICTING: &str = r#"
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {ports: [{name: http, port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      volumes: [{name: settings, configMap: {name: settings}}]
      containers:
        - name: app
          image: app:1
          env: [{name: MODE, valueFrom: {secretKeyRef: {name: settings, key: mode}}}]
          livenessProbe: {httpGet: {port: 80}}
"#;

#[test]
fn edits_that_no_apply_can_merge_are_reported_and_then_repaired() {
    let (hub, site, _agent) = fleet();
    let profile = single(&hub, &site, "web", "1.0.0", CONFLICTING);
    converge(&hub, &profile);
    let specs = || {
        [
            site.get("services/web")["spec"].take(),
            site.get("deployments/web")["spec"].take(),
        ]
    };
    scale(&site, 2);
    let before = specs();
    let container = json!({"name": "app", "image": "other:2", "env": [{"name": "MODE", "value": "manual"}], "livenessProbe": {"tcpSocket": {"port": 80}}});
    let pod = json!({"volumes": [{"name": "settings", "emptyDir": {}}], "containers": [container]});
    let edit = json!({"spec": {"strategy": {"type": "RollingUpdate"}, "template": {"spec": pod}}});
    site.cluster
        .request("PATCH", &site.path("deployments/web"), &edit);
    site.cluster.request(
        "PATCH",
        &site.path("services/web"),
        &json!({"spec": {"ports": [{"name": "http", "port": 81}]}}),
    );
    hub.await_words("web", "/web differs in spec.ports[0].port");
    assert_eq!(
        hub.await_words("web", "/web differs in spec.strategy")["drifted"],
        true
    );

    hub.apply(&detecting(profile));
    eventually(specs, |now| *now == before);
    hub.await_release("web", |status| {
        status["drifted"] == false && status["health"] == "Healthy"
    });
    assert_eq!(site.history("web"), ["1 deployed"]);
}

#[test]
fn an_object_whose_dry_run_is_refused_is_not_shown_as_fine() {
    let (hub, site, _agent) = fleet();
    let profile = site.app("web", "1.0.0", &json!({}));
    converge(&hub, &profile);
    let policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic";
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["configmaps"]});
    let matching = json!({"resourceRules": [rule], "namespaceSelector": {"matchLabels": {"name": site.namespace}}});
    let validation =
        json!({"expression": "!request.dryRun", "message": "no rehearsals", "reason": "Forbidden"});
    let metadata = json!({"name": site.namespace});
    let policy = json!({"metadata": metadata, "spec": {"matchConstraints": matching, "validations": [validation]}});
    site.cluster
        .request("POST", &format!("{policies}ies"), &policy);
    let binding = json!({"metadata": metadata, "spec": {"policyName": site.namespace, "validationActions": ["Deny"]}});
    site.cluster
        .request("POST", &format!("{policies}ybindings"), &binding);
    let edit = json!({"data": {"version": "edited"}});
    eventually(
        || {
            site.cluster
                .try_request("PATCH", &site.path("configmaps/web?dryRun=All"), &edit)
                .is_err()
        },
        |refused| *refused,
    );

    site.cluster
        .request("PATCH", &site.path("configmaps/web"), &edit);
    let status = hub.await_words(
        "web",
        "could not be checked, and seems to differ in data.version",
    );
    assert_contains(&status["message"], "no rehearsals");
    assert_eq!(status["drifted"], true);
    hub.apply(&detecting(profile));
    eventually(
        || site.setting("web", "version"),
        |version| version == "1.0.0",
    );
    hub.await_release("web", |status| {
        status["drifted"] == false && status["state"] == "Applied"
    });
}
