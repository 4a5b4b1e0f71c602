//! Tests of drift, which is any change in the cluster that no profile asked for.

use super::*;

/// Replaces the container of the Deployment `web`. The new one also has a CPU request, which the
/// chart says nothing about.
fn set_image(site: &Site, image: &str) {
    let container = json!({"name": "app", "image": image, "resources": {"requests": {"cpu": "1"}}});
    let change = json!({"spec": {"template": {"spec": {"containers": [container]}}}});
    patch(site, "deployments/web", &change);
}

fn current_image(site: &Site) -> Value {
    site.get("deployments/web")["spec"]["template"]["spec"]["containers"][0]["image"].clone()
}

/// Scales the Deployment `web` through its subresource, as an autoscaler does.
fn scale(site: &Site, replicas: u32) {
    patch(
        site,
        "deployments/web/scale",
        &json!({"spec": {"replicas": replicas}}),
    );
}

/// Deletes the ConfigMap `web` and waits until it is back. By then the agent has also checked
/// whatever changed earlier.
fn await_drift_check(site: &Site) {
    delete(site, "configmaps/web");
    wait_until(|| exists(site, "configmaps/web"));
}

#[test]
fn edits_and_deletions_are_repaired_with_no_new_revision() {
    let (hub, site, _agent) = start_hub_and_agent();
    let login = secret("login", &json!({"user": "admin"}));
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "web"},
        "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]},
    });
    let values = json!({"extra": [login.to_string(), service.to_string()]});
    apply_and_wait(&hub, &with_drift_repair(web_profile(&site, values)));

    // Each case is an object, the field that must be restored, and a patch. `None` deletes the
    // object.
    let cases = [
        (
            "secrets/web",
            "/data",
            Some(json!({"data": {"password": "eA=="}})),
        ),
        (
            "secrets/login",
            "/data",
            Some(json!({"data": {"user": "eA=="}})),
        ),
        (
            "configmaps/web",
            "/data",
            Some(json!({"data": {"version": null}})),
        ),
        (
            "configmaps/web",
            "/metadata/labels",
            Some(json!({"metadata": {"labels": null}})),
        ),
        (
            "services/web",
            "/spec/selector",
            Some(json!({"spec": {"selector": {"narrower": "yes"}}})),
        ),
        ("secrets/web", "/data", None),
    ];
    for (resource, pointer, change) in cases {
        let read_field = || site.get(resource).pointer(pointer).cloned();
        let before = read_field();
        match change {
            Some(change) => patch(&site, resource, &change),
            None => delete(&site, resource),
        }
        eventually(read_field, |now| *now == before);
    }

    // An edited image is repaired, while an autoscaler's number of replicas stays.
    scale(&site, 3);
    set_image(&site, "other");
    eventually(|| current_image(&site), |image| image == "app:1.0.0");
    assert_eq!(web_replicas(&site), 3);
    hub.wait("profile/web", "healthy");
    assert_eq!(site.helm_history("web"), ["1 deployed"]);
    wait_until(|| has_event(&site, "DriftRepaired"));

    // An upgrade leaves the autoscaler's number too, unless it changes the chart's own number.
    for (values, replicas) in [
        (json!({"settings": {"a": 1}}), 3),
        (json!({"replicas": 2}), 2),
    ] {
        apply_and_wait(&hub, &with_drift_repair(web_profile(&site, values)));
        assert_eq!(web_replicas(&site), replicas);
    }
}

#[test]
fn a_release_that_helm_changes_or_removes_comes_back_with_its_password() {
    let (hub, site, _agent) = start_hub_and_agent();
    let hooks = json!([
        {"name": "setup", "event": "pre-install"},
        {"name": "back", "event": "post-rollback"},
    ]);
    apply_and_wait(
        &hub,
        &with_drift_repair(web_profile(&site, json!({"hooks": hooks}))),
    );
    let password = data(&site, "secrets/web");
    let first_setup_job = uid(&site, "jobs/setup");

    // Someone upgrades with Helm, adding a setting and an object. The agent rolls that back, with
    // the rollback hook. Spaces are escaped because `Site::helm` splits its line at them.
    let added = "{apiVersion: v1,kind: ConfigMap,metadata: {name: added}}".replace(' ', r"\u0020");
    let upgrade =
        format!(r#"upgrade web tests/charts/app --set settings.a=b --set-json extra=["{added}"]"#);
    site.helm("helm", &upgrade);
    eventually(
        || site.helm_history("web"),
        |history| *history == ["2 superseded", "3 deployed"],
    );
    assert_eq!(data(&site, "configmaps/web"), json!({"version": "1.0.0"}));
    assert!(!exists(&site, "configmaps/added"));
    assert!(exists(&site, "jobs/back"));

    // Someone uninstalls with Helm. The agent installs again, with the install hook.
    site.helm("helm", "uninstall web");
    hub.await_release("web", |status| {
        status["installed"]["revision"] == 1 && status["health"] == "Healthy"
    });
    assert_eq!(data(&site, "secrets/web"), password);
    assert_eq!(site.helm_history("web"), ["1 deployed"]);
    assert_ne!(uid(&site, "jobs/setup"), first_setup_job);
}

#[test]
fn in_continuous_mode_drift_is_reported_but_not_repaired() {
    let (hub, site, agent) = start_hub_and_agent();
    apply_and_wait(&hub, &web_profile(&site, json!({})));

    // An edit made while the agent is stopped is reported once it starts. Scaling is not drift.
    scale(&site, 2);
    agent.stop();
    set_image(&site, "other");
    let _agent = site.start_agent(&hub.url());
    let expected = format!(
        "drifted: Deployment {}/web differs in spec.template.spec.containers[0].image",
        site.namespace
    );
    hub.await_release("web", |status| {
        status["message"] == expected && status["drifted"] == true && status["health"] == "Healthy"
    });
    assert_eq!(current_image(&site), "other");

    // Undoing the edit clears the report.
    set_image(&site, "app:1.0.0");
    hub.await_release("web", |status| {
        status["message"] == "" && status["drifted"] == false
    });

    // A deletion is reported.
    delete(&site, "configmaps/web");
    let status = hub.await_message("web", "/web was deleted");
    assert_eq!(status["health"], "Missing");

    // An upgrade with Helm is reported, and stays in effect.
    site.helm(
        "helm",
        "upgrade web tests/charts/app --force-conflicts --set settings.a=b",
    );
    hub.await_message(
        "web",
        "drifted: Helm was used on it, and revision 2 is deployed",
    );
    assert_eq!(data(&site, "configmaps/web")["a"], "string b");

    // Turning repairs on undoes that upgrade.
    apply_and_wait(&hub, &with_drift_repair(web_profile(&site, json!({}))));
    assert!(data(&site, "configmaps/web")["a"].is_null());
}

#[test]
fn excluded_fields_and_objects_are_not_repaired() {
    let (hub, site, _agent) = start_hub_and_agent();
    let profile_with_exclusions = |round: u32| {
        let annotations = json!({"projectsveltos.io/driftDetectionIgnore": "ok"});
        let values = json!({
            "extra": [config_map("ignored", &annotations)],
            "settings": {"round": round},
        });
        let mut profile = with_drift_repair(web_profile(&site, values));
        // A target's name is a regular expression. Only the first matches the Deployment `web`.
        profile["spec"]["driftExclusions"] = json!([
            {"paths": ["/spec/replicas"], "target": {"kind": "Deployment", "name": "w.b"}},
            {"paths": ["/spec/template/spec/containers/0/image"], "target": {"name": "another"}},
        ]);
        profile
    };
    apply_and_wait(&hub, &profile_with_exclusions(1));

    // Of three changes, only that of the image is repaired.
    patch(&site, "deployments/web", &json!({"spec": {"replicas": 2}}));
    delete(&site, "configmaps/ignored");
    set_image(&site, "other");
    eventually(|| current_image(&site), |image| image == "app:1.0.0");
    await_drift_check(&site);
    assert!(!exists(&site, "configmaps/ignored"));

    // An upgrade leaves the excluded field alone too.
    apply_and_wait(&hub, &profile_with_exclusions(2));
    assert_eq!(web_replicas(&site), 2);
}

#[test]
fn without_drift_the_agent_writes_nothing_even_across_a_restart() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let gate = ApiProxy::in_front_of(Cluster::first());
    let start_agent = || {
        Daemon::start(&mut site.agent_command_with_kubeconfig(&hub.url(), gate.kubeconfig.path()))
    };
    let agent = start_agent();

    // Writes are counted from the moment when the install has made its last one.
    apply_and_wait(&hub, &with_drift_repair(web_profile(&site, json!({}))));
    eventually(
        || (event_reasons(&site), site.chunks().len()),
        |(reasons, chunks)| *reasons == ["Installing", "Installed"] && *chunks == 2,
    );
    gate.take_writes();

    // Scaling, a change of health and a restart must cause no write.
    scale(&site, 2);
    site.cluster
        .simulate_pods(&site.namespace, "app=web", "unready");
    hub.await_release("web", |status| status["health"] != "Healthy");
    agent.stop();
    let _agent = start_agent();

    // So the only writes are the repair that the test now provokes, and its Event.
    await_drift_check(&site);
    eventually(|| event_reasons(&site), |reasons| reasons.len() == 3);
    let writes = gate.take_writes();
    assert_eq!(writes.len(), 2, "{writes:#?}");
    assert_contains(&writes[0], "/configmaps/web?");
    assert_contains(&writes[1], "/events");
}

#[test]
fn a_release_comes_back_only_once_helm_has_finished_uninstalling_it() {
    for program in ["helm", "helm3"] {
        let (hub, site, _agent) = start_hub_and_agent();
        let values = json!({"hooks": [hook("slow", "post-delete", "unready")]});
        apply_and_wait(&hub, &with_drift_repair(web_profile(&site, values)));
        let password = data(&site, "secrets/web");

        // The hook stops Helm after it has deleted the objects, and before it deletes its records.
        // The agent must repair nothing meanwhile.
        std::thread::scope(|scope| {
            scope.spawn(|| site.helm(program, "uninstall web"));
            wait_until(|| exists(&site, "jobs/slow"));
            assert_contains(
                hub.await_state("web", "Blocked"),
                "a Helm command is at work on revision 1 (uninstalling)",
            );
            assert!(!exists(&site, "secrets/web"));
            finish_hook(&site, "slow");
        });

        // Once Helm is done, the agent installs the release again at the first attempt.
        hub.await_release("web", |status| {
            status["state"] == "Applied" && status["health"] == "Healthy"
        });
        assert_eq!(site.helm_history("web"), ["1 deployed"]);
        assert_eq!(data(&site, "secrets/web"), password);
        assert!(!has_event(&site, "Failed"));
    }
}

/// These objects have fields with mutually exclusive alternatives, such as a volume's source. If
/// someone picks another alternative, merging the chart's version back in gives an invalid object.
const EXCLUSIVE_FIELDS: &str = r#"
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
    let (hub, site, _agent) = start_hub_and_agent();
    let profile = push_template(&hub, &site, "web", "1.0.0", EXCLUSIVE_FIELDS);
    apply_and_wait(&hub, &profile);
    let read_specs =
        || ["services/web", "deployments/web"].map(|resource| site.get(resource)["spec"].take());
    scale(&site, 2);
    let before = read_specs();

    // The test picks another alternative for each such field, and both objects are reported.
    let pod = json!({
        "volumes": [{"name": "settings", "emptyDir": {}}],
        "containers": [{
            "name": "app",
            "image": "other:2",
            "env": [{"name": "MODE", "value": "manual"}],
            "livenessProbe": {"tcpSocket": {"port": 80}},
        }],
    });
    let edit = json!({"spec": {"strategy": {"type": "RollingUpdate"}, "template": {"spec": pod}}});
    patch(&site, "deployments/web", &edit);
    patch(
        &site,
        "services/web",
        &json!({"spec": {"ports": [{"name": "http", "port": 81}]}}),
    );
    hub.await_message("web", "/web differs in spec.ports[0].port");
    let status = hub.await_message("web", "/web differs in spec.strategy");
    assert_eq!(status["drifted"], true);

    // A repair restores both specs exactly, and keeps the number of replicas.
    hub.apply(&with_drift_repair(profile));
    eventually(read_specs, |now| *now == before);
    hub.await_release("web", |status| {
        status["drifted"] == false && status["health"] == "Healthy"
    });
    assert_eq!(site.helm_history("web"), ["1 deployed"]);
}

#[test]
fn an_edit_is_reported_and_repaired_even_if_the_api_server_refuses_dry_runs() {
    let (hub, site, _agent) = start_hub_and_agent();
    let profile = web_profile(&site, json!({}));
    apply_and_wait(&hub, &profile);

    // A policy refuses dry runs on ConfigMaps, which the agent uses to confirm drift.
    let config_map_updates = json!([{
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["UPDATE"],
        "resources": ["configmaps"],
    }]);
    let is_dry_run = |request: &Value| request["dryRun"] == true;
    let _policy = AdmissionPolicy::deny(&site, &config_map_updates, is_dry_run, "no rehearsals");
    let edit = json!({"data": {"version": "edited"}});
    let dry_run = site.path("configmaps/web?dryRun=All");
    wait_until(|| site.cluster.try_request("PATCH", &dry_run, &edit).is_err());

    // The edit counts as drift, and the message says why it could not be confirmed.
    patch(&site, "configmaps/web", &edit);
    let status = hub.await_message(
        "web",
        "could not be checked, and seems to differ in data.version",
    );
    assert_contains(&status["message"], "no rehearsals");
    assert_eq!(status["drifted"], true);

    // With repairs on, the edit is undone.
    hub.apply(&with_drift_repair(profile));
    eventually(
        || site.setting("web", "version"),
        |version| version == "1.0.0",
    );
    hub.await_release("web", |status| {
        status["drifted"] == false && status["state"] == "Applied"
    });
}
