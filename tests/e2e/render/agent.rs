//! Rendering in the agent, where a chart sees a live cluster.

use serde_json::{Value, json};

use crate::support::*;

const TEMPLATE: &str = r#"
{{- $namespace := .Release.Namespace }}
{{- $stored := lookup "v1" "Secret" $namespace "login" }}
apiVersion: v1
kind: Secret
metadata: {name: login}
data: {password: {{ dig "data" "password" (randAlphaNum 20 | b64enc) $stored }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: seen}
data:
  version: "{{ with .Capabilities.KubeVersion }}{{ . }} {{ .Version }} {{ .Major }} {{ .Minor }}{{ end }}"
  apis: "{{ range list "apps/v1" "apps/v1/Deployment" "apps/v1/Scale" "v1/Pod" "extensions/v1beta1" }}{{ $.Capabilities.APIVersions.Has . }} {{ end }}"
  {{- with lookup "v1" "Service" "default" "kubernetes" }}
  object: "{{ .kind }} {{ typeOf (index .spec.ports 0).port }}"
  {{- end }}
  list: "{{ range (lookup "v1" "Service" "" "").items }}{{ if eq .metadata.name "kubernetes" }}{{ .apiVersion }} {{ .kind }}{{ end }}{{ end }}"
  absent: "{{ lookup "v1" "Pod" $namespace "no such?" }} {{ lookup "v1" "Nothing" "" "a" }} {{ (lookup "v1" "Namespace" "ignored" "default").metadata.name }}"
  release: "{{ .Release.IsUpgrade }} {{ .Values.round }}"
{{ with .Values.extra }}{{ tpl (printf "{{ %s }}" .) $ }}{{ end }}"#;

fn deploy(hub: &Hub, site: &Site, values: &Value) {
    hub.apply(&profile(
        "seer",
        &[site.entry("seer", "1.0.0", "seer", values)],
    ));
}

fn seer() -> Vec<u8> {
    chart(
        "seer",
        "1.0.0",
        &[
            ("templates/all.yaml", TEMPLATE.as_bytes()),
            ("templates/NOTES.txt", b"Revision {{ .Release.Revision }}"),
        ],
    )
}

#[test]
fn a_chart_sees_the_same_cluster_as_with_helm_and_keeps_its_password() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    hub.push(&seer());
    let agent = site.start(&hub.url());
    deploy(&hub, &site, &json!({"round": 1}));
    hub.wait("profile/seer", "healthy");
    let password = site.get("secrets/login")["data"].clone();
    deploy(&hub, &site, &json!({"round": 2}));
    hub.wait("profile/seer", "healthy");
    let mut seen = site.get("configmaps/seen")["data"].clone();
    assert_eq!(
        (&seen["release"], &seen["object"], &seen["list"]),
        (
            &json!("true 2"),
            &json!("Service int64"),
            &json!("v1 Service")
        )
    );
    assert_contains(
        site.cluster
            .helm(&site.namespace, &["get", "notes", "seer"])
            .ok(),
        "Revision 2",
    );

    agent.stop();
    let mut command = site.command(&hub.url());
    let _agent = Daemon::start(
        command
            .env("PATH", std::env::var_os("PATH").unwrap())
            .arg("--helm-binary=helm"),
    );
    deploy(&hub, &site, &json!({"round": 3}));
    hub.wait("profile/seer", "healthy");
    seen["release"] = json!("true 3");
    assert_eq!(site.get("configmaps/seen")["data"], seen);
    assert_eq!(site.get("secrets/login")["data"], password);
}

#[test]
fn a_hostile_chart_fails_alone_and_shows_no_secret() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    hub.push(&seer());
    let _agent = site.start(&hub.url());
    deploy(&hub, &site, &json!({}));
    hub.wait("profile/seer", "healthy");
    for (extra, words) in [
        (r#"repeat 20000000000 "x""#, "the limit of 64 MiB"),
        (
            r#"lookup "v1" "Namespace" "" "default/status""#,
            "malformed",
        ),
        (
            r#"lookup "absent.invalid/v1" "Thing" "" """#,
            "does not serve",
        ),
        (
            r#"(lookup "v1" "Secret" .Release.Namespace "login").data.password | b64dec | print "is " | fail"#,
            "is [redacted]",
        ),
    ] {
        deploy(&hub, &site, &json!({"extra": extra}));
        hub.await_release("seer", |status| {
            status["state"] == "Failed" && status["message"].as_str().unwrap().contains(words)
        });
    }
    hub.apply(&site.app("web", "1.0.0", &json!({})));
    hub.wait("profile/web", "healthy");
    assert_eq!(site.history("seer"), ["1 deployed"]);
    run(
        site.command(&hub.url()).arg("--helm-binary=/nonexistent"),
        b"",
    )
    .fails(1, "cannot run --helm-binary /nonexistent");
}
