//! Tests of a `remoteURL` with a query, and of JSON as Python and Java write it.

use super::*;

/// This is U+1F680 as JSON may escape it.
const ROCKET: &str = r"\ud83d\ude80";

fn url_profile(name: &str, url: &str) -> Value {
    let mut profile = profile(name, &[]);
    profile["spec"]["policyRefs"] = json!([{"remoteURL": {"url": url, "template": true}}]);
    profile
}

#[test]
fn the_query_of_a_remote_url_is_sent_as_written_and_never_shown() {
    const QUERY: &str = "?sig=s3cret%2F+a==&ref=main";
    let hub = hub_with_one_cluster();
    let storage = Front::start(|_| Reply::json(&referenced_object("ConfigMap", "remote", "text")));
    let storage_url = format!("http://{}/all.yaml", storage.address);
    let server = Front::start(move |call| match call.target.strip_suffix(QUERY) {
        Some("/good") => Reply::new(302).with("location", &storage_url),
        Some("/not-yaml") => Reply::new(200).with_body("a: ["),
        Some("/bad-template") => Reply::new(200).with_body("{{ fail \"on purpose\" }}"),
        _ => Reply::new(403).with_body(call.target.clone()),
    });
    let url = |name: &str| format!("http://{}/{name}{QUERY}", server.address);

    let names = ["good", "not-yaml", "bad-template", "refused"];
    let unreachable = url_profile("down", &format!("http://{}/a{QUERY}", unique_address()));
    let profiles = names.map(|name| url_profile(name, &url(name)));
    hub.apply(&json!(profiles));
    hub.apply(&unreachable);

    // The server that is redirected to does not learn the query from a `Referer`.
    let calls = eventually(|| storage.calls("GET", "/"), |calls| !calls.is_empty());
    assert_not_contains(format!("{calls:?}"), "s3cret");

    // Each failure names the URL without its query.
    hub.await_message("not-yaml.resources", "/not-yaml?[query ");
    hub.await_message("bad-template.resources", "on purpose");
    hub.await_message("refused.resources", "]: the server answered 403");
    hub.await_message("down.resources", "Connection refused");
    assert_never_shown(&hub, "s3cret");
    assert_not_contains(hub.run("get audit -o json").ok(), "s3cret");

    // Only those who may apply the profile can read it back whole.
    assert_contains(hub.run("get profile good -o json").ok(), QUERY);
    let viewer = hub.create_operator("viewer", "viewer");
    for line in [
        "get profiles -o json",
        "describe profile refused",
        "describe cluster edge",
    ] {
        let output = run(hub.command(line).env("TOWLINE_CONFIG", &viewer), b"").ok();
        assert_not_contains(output, "s3cret");
    }

    for (url, reason) in [
        (
            "https://u:s3cret@a.invalid/b?c",
            "name a Secret in secretRef",
        ),
        ("https://a.invalid/b?s3cret#c", "cannot have a fragment"),
        ("ftp://a.invalid/b?s3cret", "is not supported"),
    ] {
        let refusal = hub.try_apply(&url_profile("invalid", url)).fails(1, reason);
        assert_not_contains(refusal.stderr, "s3cret");
    }
}

#[test]
fn surrogate_pairs_reach_the_site_from_an_index_a_manifest_values_and_a_patch() {
    let (hub, site, _agent) = start_hub_and_agent();
    let config_map = |name: &str, text: &str| {
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name, "namespace": site.namespace},
            "data": {"text": text},
        })
    };
    let escaped = |value: &Value| value.to_string().replace('🚀', ROCKET);

    let template = config_map("chart", "{{ .Values.text }}").to_string();
    let archive = chart("app", "1.0.0", &[("templates/a.yaml", template.as_bytes())]);
    let entry = json!({"version": "1.0.0", "description": "🚀", "urls": ["app.tgz"]});
    let index = escaped(&json!({"apiVersion": "v1", "entries": {"app": [entry]}}));
    let objects = format!("---\n{}\n", escaped(&config_map("plain", "🚀")));
    let server = Front::start(move |call| match call.path() {
        "/index.yaml" => Reply::new(200).with_body(index.clone()),
        "/app.tgz" => Reply::new(200).with_body(archive.clone()),
        _ => Reply::new(200).with_body(objects.clone()),
    });

    let url = format!("http://{}", server.address);
    let mut entry = site.chart_entry("app", "1.0.0", "web", &json!({}));
    entry["repositoryURL"] = url.clone().into();
    entry["values"] = escaped(&json!({"text": "🚀"})).into();
    let patch = escaped(&json!([{"op": "add", "path": "/data/patched", "value": "🚀"}]));
    let mut web = profile("web", &[entry]);
    web["metadata"]["annotations"] = json!({"note": "🚀"});
    web["spec"]["policyRefs"] = json!([{"remoteURL": {"url": format!("{url}/all.json")}}]);
    web["spec"]["patches"] = json!([{"patch": patch, "target": {"kind": "ConfigMap"}}]);

    let file = format!("# A comment\n---\n{}", escaped(&web));
    hub.run_with_input("apply -f -", file.as_bytes()).ok();
    hub.wait("profile/web", "healthy");
    assert_eq!(
        hub.get("profile web")["metadata"]["annotations"]["note"],
        "🚀"
    );
    for resource in ["configmaps/chart", "configmaps/plain"] {
        assert_eq!(
            site.get(resource)["data"],
            json!({"text": "🚀", "patched": "🚀"})
        );
    }
}
