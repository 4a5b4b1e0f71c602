//! Tests of charts that rely on how Helm 3 reads manifests, runs hooks and waits.

use std::time::{Duration, Instant};

use super::*;

/// The names of the ConfigMaps in a namespace, without the one that Kubernetes adds.
fn config_maps_in(site: &Site, namespace: &str) -> Vec<String> {
    let path = format!("/api/v1/namespaces/{namespace}/configmaps");
    let mut names = site.cluster.names(&path);
    names.retain(|name| name != "kube-root-ca.crt");
    names
}

fn hook_job(name: &str, event: &str, simulate: &str) -> Value {
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "annotations": {"helm.sh/hook": event}},
        "spec": {
            "backoffLimit": 0,
            "template": {
                "metadata": {"annotations": {"simulate": simulate}},
                "spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]},
            },
        },
    })
}

const ODD_DOCUMENTS: &str = r#"
# Only a comment.
---
apiVersion: v1
kind: ConfigMapList
items: [{metadata: {name: in-typed-list}}]
---
apiVersion: v1
kind: ConfigMap
items: [{apiVersion: v1, kind: ConfigMap, metadata: {name: in-unnamed-list}}]
---
{apiVersion: /v1, kind: ConfigMap, metadata: {name: empty-group}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: before-stray-text}}
{apiVersion: v1, kind: ConfigMap, metadata: {name: stray-text}}
"#;

#[test]
fn odd_documents_and_hook_annotations_give_the_objects_that_helm_3_makes() {
    let (hub, site, agent) = start_hub_and_agent();
    let annotated = [
        ("unknown-event", json!({"helm.sh/hook": "crd-install"})),
        ("no-event", json!({"helm.sh/hook": ""})),
        (
            "odd-case",
            json!({"helm.sh/hook": " Pre-Install , test-success"}),
        ),
        (
            "odd-weight",
            json!({"helm.sh/hook": "pre-install", "helm.sh/hook-weight": "x"}),
        ),
        (
            "no-hook",
            json!({"helm.sh/hook-delete-policy": "hook-succeeded"}),
        ),
        (
            "twice",
            json!({"helm.sh/hook": "pre-install", "helm.sh/hook-delete-policy": " Hook-Succeeded"}),
        ),
        ("twice", json!({"helm.sh/hook": "pre-install"})),
    ];
    let mut template = ODD_DOCUMENTS.to_owned();
    for (name, annotations) in annotated {
        template += &format!("---\n{}\n", config_map(name, &annotations));
    }
    apply_and_wait(&hub, &push_template(&hub, &site, "odd", "1.0.0", &template));

    let archive = hub.file("odd.tgz");
    let files = [("templates/all.yaml", template.as_bytes())];
    std::fs::write(&archive, chart("odd", "1.0.0", &files)).unwrap();
    let by_helm = format!("{}-by-helm", site.namespace);
    let mut helm = site.cluster.command("helm3", &by_helm);
    run(
        helm.args(["install", "odd", "--create-namespace"])
            .arg(archive),
        b"",
    )
    .ok();
    let made = config_maps_in(&site, &site.namespace);
    assert_eq!(made, config_maps_in(&site, &by_helm));
    assert_eq!(made.len(), 7, "{made:?}");

    // A hook becomes an ordinary object. A ClusterRole is there twice, under two namespaces.
    let role_in = |namespace: &str| {
        let mut role = cluster_role(&site.namespace);
        role["metadata"]["namespace"] = namespace.into();
        role["metadata"]["labels"] = json!({"from": namespace});
        role.to_string()
    };
    let template = [
        config_map("odd-case", &json!({})),
        role_in("a"),
        role_in("b"),
    ]
    .join("\n---\n");
    apply_and_wait(&hub, &push_template(&hub, &site, "odd", "2.0.0", &template));
    let role_path = format!(
        "/apis/rbac.authorization.k8s.io/v1/clusterroles/{}",
        site.namespace
    );
    assert_eq!(
        site.cluster.get(&role_path)["metadata"]["labels"]["from"],
        "b"
    );
    delete_and_wait(&hub, "odd");
    assert_eq!(config_maps_in(&site, &site.namespace), ["odd-weight"]);
    assert_no_attempt_failed(&agent);
}

#[test]
fn each_hook_gets_the_whole_timeout_and_a_stray_weight_makes_no_wave() {
    let (hub, site, _agent) = start_hub_and_agent();
    let timeout = Duration::from_secs(6);
    let hooks = [
        hook("first", "pre-install", "unready"),
        hook("second", "post-install", "unready"),
    ];
    let weighted = config_map("weighted", &json!({"helm.sh/hook-weight": "5"}));
    let values = json!({"hooks": hooks, "extra": [weighted], "simulate": "unready"});
    let options = json!({"timeout": format!("{}s", timeout.as_secs())});
    hub.apply(&with_options(web_profile(&site, values), &options));

    // The first hook uses up a third of the timeout. On a busy machine it may take several attempts
    // to end in time.
    let mut first_job = Value::Null;
    let mut started_at = Instant::now();
    let mut before_second = started_at;
    wait_until(|| {
        let now = Instant::now();
        if exists(&site, "jobs/second") {
            return true;
        }
        before_second = now;
        let job = uid(&site, "jobs/first");
        if job != first_job {
            first_job = job;
            started_at = now;
        } else if now - started_at > timeout / 3 {
            site.cluster
                .try_simulate_pods(&site.namespace, "job-name=first", "success");
        }
        false
    });

    // The second hook, which never ends, still gets all of it.
    hub.await_failure(
        "web",
        "second failed: it did not finish within the timeout of 6 s",
    );
    assert!(before_second.elapsed() >= timeout);

    // The ConfigMap has not waited for the Deployment, which is not ready.
    assert!(exists(&site, "configmaps/weighted"));
}

#[test]
fn hooks_that_are_lists_or_are_deleted_early_end_as_in_helm_3() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let proxy = ApiProxy::in_front_of(site.cluster);
    let mut command = site.agent_command_with_kubeconfig(&hub.url(), proxy.kubeconfig.path());
    let agent = Daemon::start(&mut command);

    let mut quick = hook_job("quick", "pre-install", "unready");
    quick["spec"]["ttlSecondsAfterFinished"] = 0.into();
    let list = json!({
        "apiVersion": "v1",
        "kind": "List",
        "metadata": {"annotations": {"helm.sh/hook": "post-install"}},
        "items": [
            hook_job("listed", "post-install", "unready"),
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "needed"}},
        ],
    });
    let extra =
        [quick, list, hook_job("sweep", "pre-delete", "unready")].map(|hook| hook.to_string());

    // A Job's TTL deletes it before the agent gets its first look.
    proxy.hold_requests(Some("metadata.name%3Dquick"));
    hub.apply(&web_profile(&site, json!({"extra": extra})));
    finish_hook(&site, "quick");
    wait_until(|| !exists(&site, "jobs/quick"));
    proxy.hold_requests(None);

    // The Job of a list does not hold back the rest of that list.
    wait_until(|| exists(&site, "configmaps/needed"));
    finish_hook(&site, "listed");
    hub.wait("profile/web", "healthy");

    // A delete hook removes its own Job.
    hub.run("delete profile web").ok();
    wait_until(|| exists(&site, "jobs/sweep"));
    delete(&site, "jobs/sweep?propagationPolicy=Background");
    hub.wait("profile/web", "deleted");
    assert_no_attempt_failed(&agent);
}

#[test]
fn wait_passes_the_workloads_that_helm_3_passes() {
    let (hub, site, _agent) = start_hub_and_agent();
    let unready = |kind: &str, name: &str, mut spec: Value| {
        spec["selector"] = json!({"matchLabels": {"app": name}});
        spec["template"] = json!({
            "metadata": {"labels": {"app": name}, "annotations": {"simulate": "unready"}},
            "spec": {"containers": [{"name": "a", "image": "a"}]},
        });
        let metadata = json!({"name": name});
        json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec})
            .to_string()
    };
    let deploy = |name: &str, template: String, options: Value| {
        let profile = push_template(&hub, &site, name, "1.0.0", &template);
        hub.apply(&with_options(profile, &options));
    };
    let patient = json!({"atomic": true, "timeout": "1h"});

    // A set that is updated on deletion is not waited for. Of four pods, three are enough.
    let on_delete = json!({"serviceName": "sealed", "updateStrategy": {"type": "OnDelete"}});
    deploy(
        "sealed",
        unready("StatefulSet", "sealed", on_delete),
        patient.clone(),
    );
    deploy(
        "most",
        unready("Deployment", "most", json!({"replicas": 4})),
        patient,
    );
    let pods = eventually(
        || names(&site, "pods?labelSelector=app=most"),
        |pods| pods.len() == 4,
    );
    for pod in &pods[..3] {
        let change = json!({"metadata": {"annotations": {"simulate": "ready"}}});
        patch(&site, &format!("pods/{pod}"), &change);
    }

    // A Deployment that may lack its only pod passes at the timeout, unless the release is atomic.
    let lax = json!({"strategy": {"rollingUpdate": {"maxUnavailable": 1}}});
    let waiting = json!({"wait": true, "timeout": "2s"});
    deploy("lax", unready("Deployment", "lax", lax.clone()), waiting);
    let atomic = json!({"atomic": true, "timeout": "2s"});
    deploy("guarded", unready("Deployment", "guarded", lax), atomic);

    for name in ["sealed", "most", "lax"] {
        let status = hub.await_release(name, |status| status["state"] == "Applied");
        assert_eq!(status["health"], "Progressing", "{name}");
    }
    hub.await_failure("guarded", "did not become healthy");
}

#[test]
fn a_release_whose_helm_install_failed_late_is_upgraded() {
    let (hub, site, _agent) = start_hub_and_agent();
    let mut helm = site.cluster.command("helm3", &site.namespace);
    let line = "install web tests/charts/app --create-namespace --wait --timeout 1s \
        --set simulate=unready";
    run(helm.args(line.split(' ')), b"").fails(1, "INSTALLATION FAILED");

    let hooks = [
        hook("setup", "pre-install", "success"),
        hook("migrate", "pre-upgrade", "success"),
    ];
    apply_and_wait(&hub, &web_profile(&site, json!({"hooks": hooks})));
    assert_eq!(names(&site, "jobs"), ["migrate"]);
    assert_eq!(site.helm_history("web").last().unwrap(), "2 deployed");
}
