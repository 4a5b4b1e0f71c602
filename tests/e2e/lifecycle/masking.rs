//! What came from a Secret is in no status, event, log or diff, whatever the chart makes of it.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

const OLD: &str = "Tr0ub4dor&it's-old";
const NEW: &str = "c0rrectHorse<new>";

const ENCODINGS: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: web}
data:
  public: {{ .Values.greeting | b64enc }}
  json: {{ toJson .Values.db | quote }}
  base64: {{ printf "user:%s" .Values.db.password | b64enc }}
  base32: {{ b32enc .Values.db.password }}
  upper: {{ upper .Values.db.password | quote }}
  spaced: {{ splitList "" .Values.db.password | join " " | quote }}
  {{ sha256sum .Values.db.password }}: key
  file: |
    port: {{ .Values.port }}
    {{ toYaml .Values.db }}
{{- with .Values.label }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ b32enc $.Values.db.password | lower | trunc 16 }}
  labels: {too-long: {{ printf "user:%s" $.Values.db.password | b64enc | repeat 4 | quote }}}
{{- end }}
{{- if .Values.fails }}{{ fail (printf "cannot use %s" (b32enc .Values.db.password)) }}{{ end }}
{{- if and .Values.strict (not (hasPrefix "c0rrect" .Values.db.password)) }}{{ fail "not a password" }}{{ end }}
"#;

/// Parts of what `ENCODINGS` makes of a password.
fn forms(password: &str) -> Vec<String> {
    let base32 = data_encoding::BASE32.encode(password.as_bytes());
    let digest = towline_model::Digest::of(password.as_bytes()).hex();
    vec![
        password[..9].to_owned(),
        password[..9].to_uppercase(),
        Vec::from_iter(password[..5].chars().map(String::from)).join(" "),
        BASE64_STANDARD.encode(format!("user:{password}"))[8..20].to_owned(),
        base32[..12].to_owned(),
        base32[..12].to_lowercase(),
        digest[..12].to_owned(),
    ]
}

#[track_caller]
fn assert_hidden(text: &str) {
    for form in [OLD, NEW].into_iter().flat_map(forms) {
        assert!(!text.contains(&form), "{form} is in {text}");
    }
}

fn with_values(site: &Site, kind: &str, values: &Value) -> Value {
    let source = json!({"valuesFrom": [{"kind": kind, "name": "login"}]});
    profile(
        "web",
        &[with(&site.entry("web", "1.0.0", "web", values), &source)],
    )
}

fn login(password: &str) -> Value {
    source("Secret", "login", json!({"db": {"password": password}}))
}

fn diff(hub: &Hub, manifests: &Value) -> String {
    hub.run_with("diff -f -", manifests.to_string().as_bytes())
        .fails(1, "")
        .stdout
}

#[test]
fn neither_side_of_a_diff_has_a_secret_in_any_form_and_both_have_the_rest() {
    let (hub, site, _agent) = fleet();
    single(&hub, &site, "web", "1.0.0", ENCODINGS);
    hub.apply(&login(OLD));
    converge(
        &hub,
        &with_values(&site, "Secret", &json!({"greeting": "hello", "port": 80})),
    );
    let changed = with_values(&site, "Secret", &json!({"greeting": "goodbye", "port": 81}));
    let shown = diff(&hub, &json!([changed, login(NEW)]));
    assert_hidden(&shown);
    for part in [
        "public: aGVsbG8=",
        "public: Z29vZGJ5ZQ==",
        "port: 80",
        "port: 81",
        "[redacted] (after)",
    ] {
        assert_contains(&shown, part);
    }
    // This chart refuses the decoy, so only words that it was given are shown.
    let strict = with_values(
        &site,
        "Secret",
        &json!({"greeting": "hello", "port": 81, "strict": true}),
    );
    let shown = diff(&hub, &json!([strict, login(NEW)]));
    assert_hidden(&shown);
    assert_contains(&shown, "port: 81");
    assert_hidden(&diff(&hub, &profile("web", &[])));
}

#[test]
fn a_site_secret_that_has_changed_since_is_in_no_diff() {
    let (hub, site, _agent) = fleet();
    single(&hub, &site, "web", "1.0.0", ENCODINGS);
    site.cluster.request(
        "POST",
        "/api/v1/namespaces",
        &json!({"metadata": {"name": site.namespace}}),
    );
    site.cluster
        .request("POST", &site.path("secrets"), &login(OLD));
    converge(
        &hub,
        &with_values(
            &site,
            "SiteSecret",
            &json!({"greeting": "hello", "port": 80}),
        ),
    );
    // The upgrade to the new password fails, so the deployed revision keeps one that is nowhere else.
    hub.apply(&with_values(
        &site,
        "SiteSecret",
        &json!({"greeting": "hello", "fails": true}),
    ));
    hub.await_words("web", "cannot use [redacted]");
    site.cluster.request(
        "PATCH",
        &site.path("secrets/login"),
        &json!({"stringData": login(NEW)["stringData"]}),
    );
    let shown = diff(
        &hub,
        &with_values(
            &site,
            "SiteSecret",
            &json!({"greeting": "hello", "port": 81}),
        ),
    );
    assert_hidden(&shown);
    assert_contains(&shown, "port: 81");
}

#[test]
fn a_key_of_a_site_secret_stays_at_the_site() {
    let (hub, site, _agent) = fleet();
    let template = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: web\n  labels: {k: {{ toJson .Values.users | quote }}}";
    single(&hub, &site, "web", "1.0.0", template);
    site.cluster.request(
        "POST",
        "/api/v1/namespaces",
        &json!({"metadata": {"name": site.namespace}}),
    );
    site.cluster.request(
        "POST",
        &site.path("secrets"),
        &source("Secret", "login", "users: {Tr0ub4dorToken: admin}"),
    );
    hub.apply(&with_values(&site, "SiteSecret", &json!({})));
    hub.await_words("web", "Invalid value");
    assert_hidden(&hub.get("release web").to_string());
}

#[test]
fn errors_hold_no_form_of_a_secret_wherever_they_go() {
    let (hub, site, agent) = fleet();
    single(&hub, &site, "web", "1.0.0", ENCODINGS);
    hub.apply(&login(OLD));
    let mut statuses = String::new();
    for (values, words) in [
        (json!({"fails": true}), "cannot use [redacted]"),
        (json!({"label": true}), "must be no more than 63"),
    ] {
        hub.apply(&with_values(
            &site,
            "Secret",
            &with(&values, &json!({"greeting": "hello"})),
        ));
        statuses += &hub.await_words("web", words).to_string();
    }
    let site_events = eventually(
        || site.get("events").to_string(),
        |events| events.contains("no more than 63"),
    );
    for text in [
        statuses,
        site_events,
        hub.run("get events").ok(),
        hub.log(),
        agent.log(),
        site.run("status").ok(),
    ] {
        assert_hidden(&text);
    }
}

#[test]
fn a_hooks_log_stays_at_the_site_when_a_site_secret_is_in_the_release() {
    let (hub, site, _agent) = fleet();
    site.cluster.request(
        "POST",
        "/api/v1/namespaces",
        &json!({"metadata": {"name": site.namespace}}),
    );
    site.cluster
        .request("POST", &site.path("secrets"), &login(OLD));
    let mut profile = site.app(
        "web",
        "1.0.0",
        &json!({"hooks": [{"name": "migrate", "event": "pre-install", "simulate": "fail"}]}),
    );
    profile["spec"]["helmCharts"][0]["valuesFrom"] =
        json!([{"kind": "SiteSecret", "name": "login"}]);
    hub.apply(&profile);
    hub.await_words(
        "web",
        "its log stays at the site, since the release uses a SiteSecret",
    );
}
