//! Tests that a value from a Secret appears in no status, event, log or diff, however the chart
//! has transformed it.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

const OLD_PASSWORD: &str = "Tr0ub4dor&it's-old";
const NEW_PASSWORD: &str = "c0rrectHorse<new>";

/// This template writes the secret value `db.password` in many encodings, beside the public values
/// `greeting` and `port`. Three more values make it fail:
///
/// - `label` adds an object that the API server refuses, quoting the encoded password.
/// - `fails` stops the render with the encoded password in its message.
/// - `strict` stops the render unless the password starts like [`NEW_PASSWORD`].
const ENCODING_TEMPLATE: &str = r#"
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
{{- if and .Values.strict (not (hasPrefix "c0rrect" .Values.db.password)) }}
{{- fail "not a password" }}
{{- end }}
"#;

/// A recognisable fragment of each encoding that [`ENCODING_TEMPLATE`] makes of a password.
fn encoded_fragments(password: &str) -> Vec<String> {
    let letters: Vec<_> = password[..5].chars().map(String::from).collect();
    let base64 = BASE64_STANDARD.encode(format!("user:{password}"));
    let base32 = data_encoding::BASE32.encode(password.as_bytes());
    let sha256 = towline_model::Digest::of(password.as_bytes()).hex();
    vec![
        password[..9].to_owned(),
        password[..9].to_uppercase(),
        letters.join(" "),
        // The first eight characters mostly encode `user:`.
        base64[8..20].to_owned(),
        base32[..12].to_owned(),
        base32[..12].to_lowercase(),
        sha256[..12].to_owned(),
    ]
}

#[track_caller]
fn assert_has_no_password(text: &str) {
    for password in [OLD_PASSWORD, NEW_PASSWORD] {
        for fragment in encoded_fragments(password) {
            assert!(!text.contains(&fragment), "{fragment} is in {text}");
        }
    }
}

/// A profile for the chart `web` that takes more values from the Secret `login`. `kind` is `Secret`
/// for one at the hub, and `SiteSecret` for one in the cluster.
fn profile_with_login(site: &Site, kind: &str, values: Value) -> Value {
    let mut entry = site.chart_entry("web", "1.0.0", "web", &values);
    entry["valuesFrom"] = json!([{"kind": kind, "name": "login"}]);
    profile("web", &[entry])
}

fn login_secret(password: &str) -> Value {
    referenced_object("Secret", "login", json!({"db": {"password": password}}))
}

/// Runs `towline diff`, which must find a difference, and returns its output.
#[track_caller]
fn diff(hub: &Hub, manifests: &Value) -> String {
    hub.run_with_input("diff -f -", manifests.to_string().as_bytes())
        .fails(1, "")
        .stdout
}

#[test]
fn a_diff_masks_every_encoding_of_the_old_and_new_secret_and_shows_other_values() {
    let (hub, site, _agent) = start_hub_and_agent();
    push_template(&hub, &site, "web", "1.0.0", ENCODING_TEMPLATE);
    let profile_with = |values| profile_with_login(&site, "Secret", values);
    hub.apply(&login_secret(OLD_PASSWORD));
    apply_and_wait(
        &hub,
        &profile_with(json!({"greeting": "hello", "port": 80})),
    );

    // The password and the public values change together. Only the public ones are shown.
    let changed = profile_with(json!({"greeting": "goodbye", "port": 81}));
    let output = diff(&hub, &json!([changed, login_secret(NEW_PASSWORD)]));
    assert_has_no_password(&output);
    for part in [
        "public: aGVsbG8=",
        "public: Z29vZGJ5ZQ==",
        "port: 80",
        "port: 81",
        "[redacted] (after)",
    ] {
        assert_contains(&output, part);
    }

    // To learn what depends on a secret, the agent renders again with a decoy in its place. With
    // `strict` the chart refuses the decoy, so the diff shows only words that the chart was given.
    let strict = profile_with(json!({"greeting": "hello", "port": 81, "strict": true}));
    let output = diff(&hub, &json!([strict, login_secret(NEW_PASSWORD)]));
    assert_has_no_password(&output);
    assert_contains(&output, "port: 81");

    // The diff of an uninstall is masked too.
    assert_has_no_password(&diff(&hub, &profile("web", &[])));
}

#[test]
fn a_diff_masks_the_deployed_value_of_a_site_secret_that_has_since_changed() {
    let (hub, site, _agent) = start_hub_and_agent();
    push_template(&hub, &site, "web", "1.0.0", ENCODING_TEMPLATE);
    let profile_with = |values| profile_with_login(&site, "SiteSecret", values);
    create_namespace(&site);
    create(&site, "secrets", &login_secret(OLD_PASSWORD));
    apply_and_wait(
        &hub,
        &profile_with(json!({"greeting": "hello", "port": 80})),
    );

    // Upgrades are made to fail before the Secret changes. The deployed revision thus keeps a
    // password that is nowhere else.
    hub.apply(&profile_with(json!({"greeting": "hello", "fails": true})));
    hub.await_message("web", "cannot use [redacted]");
    let change = json!({"stringData": login_secret(NEW_PASSWORD)["stringData"]});
    patch(&site, "secrets/login", &change);

    let output = diff(
        &hub,
        &profile_with(json!({"greeting": "hello", "port": 81})),
    );
    assert_has_no_password(&output);
    assert_contains(&output, "port: 81");
}

#[test]
fn a_map_key_from_a_site_secret_is_masked_in_the_status() {
    // The label is invalid, so the API server quotes it in its refusal.
    const TEMPLATE: &str = "\
apiVersion: v1
kind: ConfigMap
metadata:
  name: web
  labels: {k: {{ toJson .Values.users | quote }}}";

    let (hub, site, _agent) = start_hub_and_agent();
    push_template(&hub, &site, "web", "1.0.0", TEMPLATE);

    // The key starts like `OLD_PASSWORD`, so the assertion would find it.
    create_namespace(&site);
    create(
        &site,
        "secrets",
        &referenced_object("Secret", "login", "users: {Tr0ub4dorToken: admin}"),
    );
    hub.apply(&profile_with_login(&site, "SiteSecret", json!({})));
    hub.await_message("web", "Invalid value");
    assert_has_no_password(&hub.get("release web").to_string());
}

#[test]
fn errors_are_masked_in_statuses_events_and_logs() {
    let (hub, site, agent) = start_hub_and_agent();
    push_template(&hub, &site, "web", "1.0.0", ENCODING_TEMPLATE);
    hub.apply(&login_secret(OLD_PASSWORD));

    // First the render fails, and then the API server refuses an object.
    let mut statuses = String::new();
    for (values, error) in [
        (
            json!({"fails": true, "greeting": "hello"}),
            "cannot use [redacted]",
        ),
        (
            json!({"label": true, "greeting": "hello"}),
            "must be no more than 63",
        ),
    ] {
        hub.apply(&profile_with_login(&site, "Secret", values));
        statuses += &hub.await_message("web", error).to_string();
    }
    let site_events = eventually(
        || site.get("events").to_string(),
        |events| events.contains("no more than 63"),
    );

    assert_has_no_password(&statuses);
    assert_has_no_password(&site_events);
    assert_has_no_password(&hub.run("get events").ok());
    assert_has_no_password(&hub.log());
    assert_has_no_password(&agent.log());
    assert_has_no_password(&site.run("status").ok());
}

#[test]
fn a_hook_log_is_not_sent_to_the_hub_when_the_release_uses_a_site_secret() {
    let (hub, site, _agent) = start_hub_and_agent();
    create_namespace(&site);
    create(&site, "secrets", &login_secret(OLD_PASSWORD));

    let values = json!({"hooks": [hook("migrate", "pre-install", "fail")]});
    let mut profile = web_profile(&site, values);
    profile["spec"]["helmCharts"][0]["valuesFrom"] =
        json!([{"kind": "SiteSecret", "name": "login"}]);
    hub.apply(&profile);
    hub.await_message(
        "web",
        "its log stays at the site, since the release uses a SiteSecret",
    );
}
