//! Rendering in the agent, where a chart can see a live cluster through `lookup` and
//! `.Capabilities`.

use serde_json::{Value, json};

use crate::support::*;

/// Makes a Secret whose random password is kept across upgrades, and a ConfigMap of what the chart
/// sees. It also evaluates the value `extra` as a pipeline.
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
  {{- with .Capabilities.KubeVersion }}
  version: "{{ . }} {{ .Version }} {{ .Major }} {{ .Minor }}"
  {{- end }}
  {{- $apis := list "apps/v1" "apps/v1/Deployment" "apps/v1/Scale" "v1/Pod" "extensions/v1beta1" }}
  apis: "{{ range $apis }}{{ $.Capabilities.APIVersions.Has . }} {{ end }}"
  {{- with lookup "v1" "Service" "default" "kubernetes" }}
  object: "{{ .kind }} {{ typeOf (index .spec.ports 0).port }}"
  {{- end }}
  list: "{{ range (lookup "v1" "Service" "" "").items }}
    {{- if eq .metadata.name "kubernetes" }}{{ .apiVersion }} {{ .kind }}{{ end }}
    {{- end }}"
  {{- $badName := lookup "v1" "Pod" $namespace "no such?" }}
  {{- $badKind := lookup "v1" "Nothing" "" "a" }}
  {{- $clusterScoped := lookup "v1" "Namespace" "ignored" "default" }}
  absent: "{{ $badName }} {{ $badKind }} {{ $clusterScoped.metadata.name }}"
  release: "{{ .Release.IsUpgrade }} {{ .Values.round }}"
{{ with .Values.extra }}{{ tpl (printf "{{ %s }}" .) $ }}{{ end }}"#;

fn probe_chart() -> Vec<u8> {
    let files = [
        ("templates/all.yaml", TEMPLATE.as_bytes()),
        ("templates/NOTES.txt", b"Revision {{ .Release.Revision }}"),
    ];
    chart("probe", "1.0.0", &files)
}

fn probe_profile(site: &Site, values: &Value) -> Value {
    profile(
        "probe",
        &[site.chart_entry("probe", "1.0.0", "probe", values)],
    )
}

#[test]
fn a_chart_sees_the_same_cluster_as_with_helm_and_keeps_its_password() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    hub.push(&probe_chart());
    let agent = site.start_agent(&hub.url());

    // The built-in renderer installs the chart, and then upgrades it.
    hub.apply_until_healthy(&probe_profile(&site, &json!({"round": 1})));
    let password = site.get("secrets/login")["data"].take();
    hub.apply_until_healthy(&probe_profile(&site, &json!({"round": 2})));
    let mut seen = site.get("configmaps/seen")["data"].take();
    assert_eq!(seen["release"], "true 2");
    assert_eq!(seen["object"], "Service int64");
    assert_eq!(seen["list"], "v1 Service");
    assert_contains(site.helm("helm", "get notes probe"), "Revision 2");

    // An agent that renders with the real Helm gets the same objects, apart from the round.
    agent.stop();
    let _agent = Daemon::start(
        site.agent_command(&hub.url())
            .env("PATH", std::env::var_os("PATH").unwrap())
            .arg("--helm-binary=helm"),
    );
    hub.apply_until_healthy(&probe_profile(&site, &json!({"round": 3})));
    seen["release"] = json!("true 3");
    assert_eq!(site.get("configmaps/seen")["data"], seen);
    assert_eq!(site.get("secrets/login")["data"], password);
}

#[test]
fn a_chart_that_fails_to_render_affects_no_other_and_shows_no_secret() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    hub.push(&probe_chart());
    let _agent = site.start_agent(&hub.url());
    hub.apply_until_healthy(&probe_profile(&site, &json!({})));

    let exhaust_memory = r#"repeat 20000000000 "x""#;
    let read_subresource = r#"lookup "v1" "Namespace" "" "default/status""#;
    let read_unknown_api = r#"lookup "absent.invalid/v1" "Thing" "" """#;
    let fail_with_password = concat!(
        r#"(lookup "v1" "Secret" .Release.Namespace "login").data.password"#,
        r#" | b64dec | print "is " | fail"#,
    );
    for (pipeline, message) in [
        (exhaust_memory, "the limit of 64 MiB"),
        (read_subresource, "malformed"),
        (read_unknown_api, "does not serve"),
        (fail_with_password, "is [redacted]"),
    ] {
        hub.apply(&probe_profile(&site, &json!({"extra": pipeline})));
        hub.await_failure("probe", message);
    }

    // The agent still works, and the failures have made no Helm revision.
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({})));
    assert_eq!(site.helm_history("probe"), ["1 deployed"]);

    // An agent that is told to use a missing Helm says so when it starts.
    let mut command = site.agent_command(&hub.url());
    command.arg("--helm-binary=/nonexistent");
    run(&mut command, b"").fails(1, "cannot run --helm-binary /nonexistent");
}
