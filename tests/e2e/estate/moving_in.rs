//! Releases that another tool made. Helm makes them here, with the marks that each tool's source shows it to leave.

use std::process::Command;

use super::*;

/// It makes a new password at each install, and looks it up only in an upgrade.
const TEMPLATES: &str = r#"
{{- $password := randAlphaNum 16 | b64enc }}
{{- if .Release.IsUpgrade }}{{ $password = (lookup "v1" "Secret" .Release.Namespace .Release.Name).data.password }}{{ end }}
apiVersion: v1
kind: Secret
metadata: {name: {{ .Release.Name }}, labels: {{ toJson (.Values.labels | default dict) }}}
data: {password: {{ $password }}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}}
spec:
  selector: {matchLabels: {app: {{ .Release.Name }}}}
  template:
    metadata: {labels: {app: {{ .Release.Name }}}, annotations: {checksum: {{ sha256sum $password | quote }}}}
    spec: {containers: [{name: app, image: none}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-first-run, annotations: {helm.sh/hook: pre-install}}
"#;

fn till(more_metadata: &str) -> Vec<u8> {
    chart(
        "till",
        &format!("1.0.0\n{more_metadata}"),
        &[("templates/all.yaml", TEMPLATES.as_bytes())],
    )
}

#[test]
fn releases_of_other_tools_are_listed_blocked_and_taken_over_as_they_run() {
    let (cluster, _rig) = Cluster::own();
    let hub = Hub::start(&[]);
    let site = Site::new(cluster, "edge", hub.token("--label env=fv"));
    let namespace = &site.namespace;
    let names = ["fleet", "flux", "k3s", "lost", "plain"];
    hub.push(&till(""));
    for name in names {
        let archive = hub.folder.path().join("till.tgz");
        let values = hub.folder.path().join("values.json");
        std::fs::write(
            &archive,
            till(if name == "fleet" {
                "annotations: {fleet.cattle.io/bundle-id: shops-till}"
            } else {
                ""
            }),
        )
        .unwrap();
        let labels = json!({"labels": {"helm.toolkit.fluxcd.io/name": "till", "helm.toolkit.fluxcd.io/namespace": "flux-system"}});
        std::fs::write(
            &values,
            if name == "flux" { labels } else { json!({}) }.to_string(),
        )
        .unwrap();
        let mut helm: Command = cluster.command("helm", namespace);
        run(
            helm.args(["install", name, "--create-namespace"])
                .arg(archive)
                .arg("--values")
                .arg(values),
            b"",
        )
        .ok();
    }
    cluster
        .kubectl(
            &format!(
                "delete -n {namespace} secret/sh.helm.release.v1.lost.v1 configmap/lost-first-run"
            ),
            "",
        )
        .ok();
    cluster.define("helm.cattle.io/v1", "HelmChart");
    let helm_chart = json!({"metadata": {"name": "k3s"}, "spec": {"chart": "till", "targetNamespace": namespace}});
    let helm_chart = with(
        &helm_chart,
        &json!({"apiVersion": "helm.cattle.io/v1", "kind": "HelmChart"}),
    );
    cluster
        .kubectl("apply -n kube-system -f -", helm_chart)
        .ok();
    let running = || {
        let pods = eventually(
            || cluster.names(&site.path("pods")),
            |pods| pods.len() >= names.len(),
        );
        (
            pods,
            names.map(|name| site.get(&format!("secrets/{name}"))["data"].take()),
        )
    };
    let before = running();
    let _agent = site.start(&hub.url());

    let unmanaged = || {
        let line = |item: &Value| {
            format!(
                "{} {} {}",
                item["metadata"]["name"], item["spec"]["version"], item["status"]["manager"]
            )
        };
        Vec::from_iter(
            hub.items("releases --unmanaged --cluster edge")
                .iter()
                .map(|item| line(item).replace('"', "")),
        )
    };
    let owners = [
        "Fleet's bundle shops-till",
        "Flux's HelmRelease flux-system/till",
        "k3s's HelmChart kube-system/k3s",
        "",
    ];
    let listed = Vec::from_iter(
        ["fleet", "flux", "k3s", "plain"]
            .iter()
            .zip(owners)
            .map(|(name, owner)| format!("{name} 1.0.0 {owner}")),
    );
    eventually(unmanaged, |lines| *lines == listed);

    let wanted = |name: &str| profile(name, &[site.entry("till", "1.0.0", name, &json!({}))]);
    let diff = hub
        .run_with("diff -f -", wanted("k3s").to_string().as_bytes())
        .stdout;
    assert_contains(
        diff,
        "k3s's HelmChart kube-system/k3s manages this release, so it would be Blocked",
    );
    hub.apply(&names.map(wanted).into());
    for (name, owner) in names.iter().zip(&owners[..3]) {
        assert_contains(
            hub.await_state(name, "Blocked"),
            &format!("{owner} manages this release"),
        );
    }
    ["profile/lost", "profile/plain"]
        .iter()
        .for_each(|profile| hub.wait(profile, "healthy"));
    assert!(site.get("configmaps/lost-first-run").is_null());
    eventually(unmanaged, |lines| *lines == listed[..3]);
    hub.run("delete profile flux").ok();
    hub.wait("profile/flux", "deleted");

    cluster
        .kubectl(
            "annotate -n kube-system helmchart k3s helmcharts.helm.cattle.io/unmanaged=",
            "",
        )
        .ok();
    for name in ["fleet", "flux"] {
        let more = json!({"metadata": {"annotations": {"towline.dev/take-over": "true"}}, "spec": {"syncMode": "ContinuousWithDriftDetection"}});
        hub.apply(&with(&wanted(name), &more));
    }
    names
        .iter()
        .for_each(|name| hub.wait(&format!("profile/{name}"), "healthy"));
    assert_eq!(running(), before);
    assert_eq!(names.map(|name| site.history(name).len()), [1, 2, 1, 1, 1]);
    eventually(unmanaged, Vec::is_empty);

    // Fleet is late to delete its records.
    cluster
        .kubectl(
            &format!(
                "delete -n {namespace} secret/sh.helm.release.v1.fleet.v1 configmap/fleet-first-run"
            ),
            "",
        )
        .ok();
    eventually(
        || {
            cluster
                .helm(namespace, &["list", "--deployed", "--short"])
                .stdout
        },
        |list| list.contains("fleet"),
    );
    assert!(site.get("configmaps/fleet-first-run").is_null());
    assert!(
        !site
            .helm("helm", "get metadata fleet -o json")
            .contains("fleet.cattle.io")
    );

    // The way out.
    let leaving = names.map(|name| {
        with(
            &wanted(name),
            &json!({"spec": {"stopMatchingBehavior": "LeavePolicies"}}),
        )
    });
    hub.apply(&leaving.into());
    hub.run(&format!("delete profile {}", names.join(" "))).ok();
    eventually(
        || hub.items("releases"),
        |all| {
            all.iter()
                .all(|release| release["status"]["state"] == "Orphaned")
        },
    );
    site.helm(
        "helm",
        &format!(
            "upgrade lost {}",
            hub.folder.path().join("till.tgz").display()
        ),
    );
    assert_eq!(running(), before);
}
