//! Tests that towline takes over releases that Fleet, Flux, k3s or plain Helm has installed.
//!
//! Those tools do not run here. Helm installs each release, with the labels, annotations or objects
//! that the tool's source code shows it to leave.

use std::path::PathBuf;

use super::*;

/// The chart `till` makes a new password in each install, and keeps it only in an upgrade. A new
/// password would restart its pod. Its one hook shows whether an install has run.
const TILL_TEMPLATE: &str = r#"
{{- $password := randAlphaNum 16 | b64enc }}
{{- if .Release.IsUpgrade }}
{{- $password = (lookup "v1" "Secret" .Release.Namespace .Release.Name).data.password }}
{{- end }}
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
    metadata:
      labels: {app: {{ .Release.Name }}}
      annotations: {checksum: {{ sha256sum $password | quote }}}
    spec: {containers: [{name: app, image: none}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-first-run, annotations: {helm.sh/hook: pre-install}}
"#;

/// Three releases are named after the tool that manages them. Helm alone has installed the other
/// two, and the Helm record of `lost` has been deleted.
const RELEASES: [&str; 5] = ["fleet", "flux", "k3s", "lost", "plain"];

/// Each release that another tool manages, and how towline describes its manager.
const MANAGERS: [(&str, &str); 3] = [
    ("fleet", "Fleet's bundle shops-till"),
    ("flux", "Flux's HelmRelease flux-system/till"),
    ("k3s", "k3s's HelmChart kube-system/k3s"),
];

/// `extra_metadata` is a line of YAML for `Chart.yaml`, where it follows the version.
fn till_chart(extra_metadata: &str) -> Vec<u8> {
    let version = format!("1.0.0\n{extra_metadata}");
    chart(
        "till",
        &version,
        &[("templates/all.yaml", TILL_TEMPLATE.as_bytes())],
    )
}

fn till_profile(site: &Site, release: &str) -> Value {
    profile(
        release,
        &[site.chart_entry("till", "1.0.0", release, &json!({}))],
    )
}

/// The file from which Helm reads the chart.
fn archive_path(hub: &Hub) -> PathBuf {
    hub.folder.path().join("till.tgz")
}

fn helm_install(hub: &Hub, site: &Site, release: &str, archive: &[u8], values: &Value) {
    let values_path = hub.folder.path().join("values.json");
    std::fs::write(archive_path(hub), archive).unwrap();
    std::fs::write(&values_path, values.to_string()).unwrap();

    let mut helm = site.cluster.command("helm", &site.namespace);
    helm.args(["install", release, "--create-namespace"])
        .arg(archive_path(hub))
        .arg("--values")
        .arg(values_path);
    run(&mut helm, b"").ok();
}

/// Deletes Helm's record of the first revision, and the object that its install hook has left.
fn delete_helm_record_and_hook(site: &Site, release: &str) {
    let command = format!(
        "delete -n {} secret/sh.helm.release.v1.{release}.v1 configmap/{release}-first-run",
        site.namespace
    );
    site.cluster.kubectl(&command, "").ok();
}

/// Installs all of [`RELEASES`] as their tools would.
fn install_existing_releases(hub: &Hub, site: &Site) {
    // Fleet annotates the chart.
    let fleet_chart = till_chart("annotations: {fleet.cattle.io/bundle-id: shops-till}");
    helm_install(hub, site, "fleet", &fleet_chart, &json!({}));

    // Flux labels the objects.
    let flux_labels = json!({
        "helm.toolkit.fluxcd.io/name": "till",
        "helm.toolkit.fluxcd.io/namespace": "flux-system",
    });
    helm_install(
        hub,
        site,
        "flux",
        &till_chart(""),
        &json!({"labels": flux_labels}),
    );

    for release in ["k3s", "lost", "plain"] {
        helm_install(hub, site, release, &till_chart(""), &json!({}));
    }
    delete_helm_record_and_hook(site, "lost");

    // k3s leaves the release unmarked, but has a HelmChart object for it.
    site.cluster.create_crd("helm.cattle.io/v1", "HelmChart");
    let helm_chart = json!({
        "apiVersion": "helm.cattle.io/v1",
        "kind": "HelmChart",
        "metadata": {"name": "k3s"},
        "spec": {"chart": "till", "targetNamespace": site.namespace},
    });
    site.cluster
        .kubectl("apply -n kube-system -f -", helm_chart)
        .ok();
}

/// The things that a takeover must not change.
#[derive(Debug, PartialEq)]
struct Workloads {
    pod_names: Vec<String>,
    passwords: [Value; RELEASES.len()],
}

impl Workloads {
    fn read(site: &Site) -> Self {
        Self {
            pod_names: eventually(
                || site.cluster.names(&site.path("pods")),
                |pods| pods.len() >= RELEASES.len(),
            ),
            passwords: RELEASES.map(|name| site.get(&format!("secrets/{name}"))["data"].take()),
        }
    }
}

/// The name, the version and the manager of each release that towline does not manage.
fn unmanaged_releases(hub: &Hub) -> Vec<Value> {
    hub.items("releases --unmanaged --cluster edge")
        .iter()
        .map(|release| {
            json!([
                release["metadata"]["name"],
                release["spec"]["version"],
                release["status"]["manager"],
            ])
        })
        .collect()
}

#[test]
fn releases_of_other_tools_are_listed_blocked_and_then_taken_over_without_a_restart() {
    let (cluster, _control_plane) = Cluster::start_private();
    let hub = Hub::start(&[]);
    let site = Site::new(cluster, "edge", hub.create_token("--label env=fv"));
    hub.push(&till_chart(""));
    install_existing_releases(&hub, &site);
    let workloads = Workloads::read(&site);

    // The agent lists each release that has a Helm record, with its manager.
    let _agent = site.start_agent(&hub.url());
    let managed_by_others = MANAGERS.map(|(release, manager)| json!([release, "1.0.0", manager]));
    let mut all_listed = managed_by_others.to_vec();
    all_listed.push(json!(["plain", "1.0.0", ""]));
    eventually(|| unmanaged_releases(&hub), |listed| *listed == all_listed);

    // A profile for a release of another tool is blocked, as a diff predicts.
    let k3s_profile = till_profile(&site, "k3s").to_string();
    assert_contains(
        hub.run_with_input("diff -f -", k3s_profile.as_bytes())
            .stdout,
        "k3s's HelmChart kube-system/k3s manages this release, so it would be Blocked",
    );
    hub.apply(&json!(RELEASES.map(|release| till_profile(&site, release))));
    for (release, manager) in MANAGERS {
        let message = hub.await_state(release, "Blocked");
        assert_contains(message, &format!("{manager} manages this release"));
    }

    // The two other releases are adopted at once. Even the one with no record runs no install hook.
    hub.wait("profile/lost", "healthy");
    hub.wait("profile/plain", "healthy");
    assert!(!exists(&site, "configmaps/lost-first-run"));
    eventually(
        || unmanaged_releases(&hub),
        |listed| *listed == managed_by_others,
    );

    // A blocked profile can be deleted, which must leave its release running.
    hub.run("delete profile flux").ok();
    hub.wait("profile/flux", "deleted");

    // k3s is told to let go of its release, and the other two are taken over by an annotation.
    let let_go = "annotate -n kube-system helmchart k3s helmcharts.helm.cattle.io/unmanaged=";
    cluster.kubectl(let_go, "").ok();
    for release in ["fleet", "flux"] {
        let mut profile = till_profile(&site, release);
        profile["metadata"]["annotations"] = json!({"towline.dev/take-over": "true"});
        profile["spec"]["syncMode"] = "ContinuousWithDriftDetection".into();
        hub.apply(&profile);
    }
    for release in RELEASES {
        hub.wait(&format!("profile/{release}"), "healthy");
    }

    // No pod or password has changed. Only `flux` was upgraded, since its values differed.
    assert_eq!(Workloads::read(&site), workloads);
    assert_eq!(
        RELEASES.map(|release| site.helm_history(release).len()),
        [1, 2, 1, 1, 1]
    );
    eventually(|| unmanaged_releases(&hub), Vec::is_empty);

    // Fleet deletes its Helm record only now. The agent writes one without Fleet's annotation, and
    // runs no install hook.
    delete_helm_record_and_hook(&site, "fleet");
    eventually(
        || {
            cluster
                .helm(&site.namespace, &["list", "--deployed", "--short"])
                .stdout
        },
        |deployed| deployed.contains("fleet"),
    );
    assert!(!exists(&site, "configmaps/fleet-first-run"));
    let metadata = site.helm("helm", "get metadata fleet -o json");
    assert!(!metadata.contains("fleet.cattle.io"));

    // To stop using towline, an operator sets `LeavePolicies` and deletes the profiles.
    let leaving = RELEASES.map(|release| {
        let mut profile = till_profile(&site, release);
        profile["spec"]["stopMatchingBehavior"] = "LeavePolicies".into();
        profile
    });
    hub.apply(&json!(leaving));
    hub.run(&format!("delete profile {}", RELEASES.join(" ")))
        .ok();
    eventually(
        || hub.items("releases"),
        |releases| {
            releases
                .iter()
                .all(|release| release["status"]["state"] == "Orphaned")
        },
    );

    // Helm can upgrade from the record that the agent wrote, and still nothing has restarted.
    site.helm(
        "helm",
        &format!("upgrade lost {}", archive_path(&hub).display()),
    );
    assert_eq!(Workloads::read(&site), workloads);
}
