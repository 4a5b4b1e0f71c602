//! What changes and diffs cost a site that pays for each byte on its link.

use std::fs;

use serde_json::{Value, json};
use towline_link::wire::{AssignmentUpdate, decode_assignment};
use towline_model::Digest;

use crate::support::*;

/// The most that one changed line may cost, in both directions together.
const LINE_BYTES: usize = 8_000;
/// The most that a new connection may cost, with its handshake and the reports of 22 releases.
const CONNECTION_BYTES: usize = 16_000;

const NOTE_TEMPLATE: &[u8] = b"\
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }} }
data: {edit: {{ .Values.edit | quote }}, version: {{ .Chart.Version }} }";

/// A chart with one ConfigMap, and a file of `padding_bytes` that does not compress.
fn note_chart(version: &str, padding_bytes: usize) -> Vec<u8> {
    let padding = random_bytes(padding_bytes);
    let files = [("templates/a.yaml", NOTE_TEMPLATE), ("padding", &padding)];
    chart("note", version, &files)
}

/// Returns YAML of about this size, which compresses only by half.
fn noise(kilobytes: usize) -> String {
    let line = |number: usize| format!("k{number}: x{}\n", Digest::of(&number.to_be_bytes()).hex());
    (0..kilobytes * 14).map(line).collect()
}

/// A profile with one release of that chart. The line with `edit` is in the middle of its values.
fn note_profile(site: &Site, name: &str, kilobytes: usize, edit: u32) -> Value {
    let mut entry = site.chart_entry("note", "1.0.0", name, &json!({}));
    let values = noise(kilobytes).replacen("\nk70:", &format!("\nedit: {edit}\nk70:"), 1);
    entry["values"] = values.into();
    profile(name, &[entry])
}

/// The profile `plain`, and 200 kB of manifests for it.
fn plain_profile(site: &Site, edit: u32) -> Value {
    let manifest = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "plain", "namespace": site.namespace},
        "data": {"a": noise(100), "edit": edit.to_string(), "z": noise(100).to_uppercase()},
    });
    let references = json!({"spec": {"policyRefs": [{"kind": "ConfigMap", "name": "plain"}]}});
    json!([
        merged(&profile("plain", &[]), &references),
        referenced_object("ConfigMap", "plain", manifest),
    ])
}

fn health_rule(edit: u32) -> Value {
    let script = format!(
        "--[[\n{}]]\nreturn {{status = 'Healthy', message = '{edit}'}}",
        noise(30)
    );
    let spec = json!({"group": "example.com", "kind": "Widget", "lua": script});
    towline_manifest("HealthRule", "widgets", &spec)
}

/// Returns how many bytes `link` carries during `work`.
fn cost(link: &TcpProxy, work: impl FnOnce()) -> usize {
    let before = link.bytes_both_ways();
    work();
    link.bytes_both_ways() - before
}

#[track_caller]
fn assert_costs_at_most(limit: usize, case: &str, link: &TcpProxy, work: impl FnOnce()) {
    let bytes = cost(link, work);
    println!("{case}: {bytes} bytes");
    assert!(bytes <= limit, "{case} cost {bytes} bytes");
}

#[test]
fn one_changed_line_among_twenty_profiles_costs_a_few_kilobytes() {
    // On a shared cluster, the releases and CRDs of other tests would be reported too.
    let (cluster, _control_plane) = Cluster::start_private();
    let mut hub = Hub::start(&[]);
    let site = Site::new(cluster, "edge", hub.create_token("--label env=fv"));
    let link = TcpProxy::to(hub.address);
    let small = |name: &str, edit| note_profile(&site, name, 6, edit);
    let await_edit = |hub: &Hub, name: &str, edit: u32| {
        hub.wait(&format!("profile/{name}"), "healthy");
        let config_map = site.get(&format!("configmaps/{name}"));
        assert_eq!(config_map["data"]["edit"], edit.to_string());
    };
    let names: Vec<_> = (0..20).map(|number| format!("p{number}")).collect();
    let await_all = |hub: &Hub| {
        eventually_eq(|| hub.items("releases").len(), names.len() + 2);
        eventually(
            || hub.items("releases"),
            |all| {
                all.iter()
                    .all(|release| release["status"]["state"] == "Applied")
            },
        );
    };

    // The first assignment has over 550 kB, and travels compressed.
    hub.push(&note_chart("1.0.0", 0));
    hub.apply(&names.iter().map(|name| small(name, 0)).collect());
    hub.apply(&json!([
        note_profile(&site, "large", 200, 0),
        health_rule(0)
    ]));
    hub.apply(&plain_profile(&site, 0));
    let agent = site.start_agent(&link.url());
    await_all(&hub);
    assert!(link.bytes_down() < 400_000, "{}", link.bytes_down());

    for (name, manifests) in [
        ("p1", small("p1", 1)),
        ("large", note_profile(&site, "large", 200, 1)),
        ("plain", plain_profile(&site, 1)),
    ] {
        assert_costs_at_most(LINE_BYTES, name, &link, || {
            hub.apply(&manifests);
            await_edit(&hub, name, 1);
        });
    }
    assert_costs_at_most(LINE_BYTES, "a HealthRule", &link, || {
        hub.apply(&health_rule(1));
        hub.wait("profile/p1", "healthy");
    });

    // Neither end needs to remember anything of an earlier connection.
    let limit = LINE_BYTES + CONNECTION_BYTES;
    assert_costs_at_most(limit, "a restart of the hub", &link, || {
        hub.stop();
        hub.restart();
        hub.apply(&small("p2", 2));
        await_edit(&hub, "p2", 2);
    });
    agent.stop();
    for edit in 3..=5 {
        hub.apply(&small("p3", edit));
        hub.apply(&plain_profile(&site, edit));
    }
    let mut restarted = None;
    assert_costs_at_most(limit, "missed changes", &link, || {
        restarted = Some(site.start_agent(&link.url()));
        await_edit(&hub, "p3", 5);
        await_edit(&hub, "plain", 5);
        await_all(&hub);
    });

    // Every update has fitted, and a release that it kept was not upgraded.
    assert_not_contains(restarted.unwrap().log(), "does not fit");
    assert_eq!(site.helm_history("p4"), ["1 deployed"]);
}

#[test]
fn a_site_that_an_update_does_not_fit_gets_a_whole_one_even_over_a_link_that_keeps_breaking() {
    let hub = Hub::start(&[]);
    let link = TcpProxy::to(hub.address);
    hub.push(&app_chart("1.0.0"));
    let with_values = |name: &str, values: &str| {
        let mut profile = profile_for_chart(name, REPOSITORY, "app", "1.0.0");
        profile["spec"]["helmCharts"][0]["values"] = values.into();
        profile
    };
    let large_values = noise(300);
    let fleet = SimulatedFleet::start(&hub, &[link.url()], 1);
    let last_update = || AssignmentUpdate::decode(fleet.site_0_last_update()).unwrap();
    hub.apply_until_healthy(&with_values("large", &large_values));
    hub.apply_until_healthy(&with_values("small", "edit: 1"));
    assert!(!last_update().is_whole());

    // The site has lost a release, and no connection can carry all of the assignment.
    let report = &fleet.agents[0].report;
    report.send_modify(|report| _ = report.releases.pop_first());
    link.close_after(120_000);
    link.reset();
    hub.apply_until_healthy(&with_values("small", "edit: 2"));
    assert!(last_update().is_whole());
    let assignment = decode_assignment(&fleet.site_0_assignment()).unwrap();
    let values = assignment.releases[0].content.encoded_values();
    assert!(values.contains(large_values.lines().last().unwrap()));

    // After that, updates build on it again.
    hub.apply_until_healthy(&with_values("small", "edit: 3"));
    assert!(fleet.site_0_last_update().len() < 500);
}

#[test]
fn a_previewed_chart_crosses_the_link_once_and_the_site_keeps_only_the_newest() {
    const CHART_BYTES: usize = 3 << 20;
    // The operator uses another replica than the agent, so each preview is forwarded.
    let postgres = Postgres::start();
    let hub = Hub::start(&["--database-url", &postgres.url()]);
    let replica = hub.replica();
    let site = Site::for_hub(&hub);
    let link = TcpProxy::to(replica.address);
    let at_version = |version: &str| {
        let entry = site.chart_entry("note", version, "note", &json!({"edit": 1}));
        profile("note", &[entry])
    };
    let diff = |version: &str| {
        let manifest = at_version(version).to_string();
        let outcome = hub.run_with_input("diff -f -", manifest.as_bytes());
        assert_contains(
            outcome.fails(1, "").stdout,
            &format!(r#"+  version: "{version}""#),
        );
    };
    let sends_chart = |work: &dyn Fn()| cost(&link, work) > CHART_BYTES;
    hub.push(&note_chart("1.0.0", 0));
    for version in ["2.0.0", "3.0.0", "4.0.0"] {
        hub.push(&note_chart(version, CHART_BYTES));
    }
    let agent = site.start_agent(&link.url());
    hub.apply_until_healthy(&at_version("1.0.0"));

    assert!(sends_chart(&|| diff("2.0.0")));
    assert!(!sends_chart(&|| diff("2.0.0")));

    // The chart outlasts a restart, and the clean-up after another assignment.
    agent.stop();
    let _agent = site.start_agent(&link.url());
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({})));
    assert!(!sends_chart(&|| diff("2.0.0")));

    // Only two such charts fit the limit. Each takes seven chunks, and the rest takes three.
    diff("3.0.0");
    diff("4.0.0");
    eventually_eq(|| site.chunks().len(), 2 * 7 + 3);

    // The upgrade uses the chart that its diff has left.
    assert!(!sends_chart(
        &|| hub.apply_until_healthy(&at_version("4.0.0"))
    ));
    assert_eq!(site.get("configmaps/note")["data"]["version"], "4.0.0");
}

#[test]
#[ignore = "needs TOWLINE_CORPUS"]
fn a_diff_of_a_kyverno_upgrade_costs_its_chart_once_and_its_text_compressed() {
    let (cluster, _control_plane) = Cluster::start_private();
    let hub = Hub::start(&[]);
    let site = Site::new(cluster, "edge", hub.create_token("--label env=fv"));
    let link = TcpProxy::to(hub.address);
    let [old, new] = ["3.2.8", "3.3.9"].map(|version| {
        hub.push(&fs::read(corpus_path(&format!("charts/kyverno-{version}.tgz"))).unwrap());
        let entry = site.chart_entry("kyverno", version, "kyverno", &json!({}));
        profile("kyverno", &[entry])
    });
    let _agent = site.start_agent(&link.url());
    hub.apply_until_healthy(&old);

    for (case, limit) in [("the first diff", 500_000), ("the second", 150_000)] {
        assert_costs_at_most(limit, case, &link, || {
            let outcome = hub.run_with_input("diff -f -", new.to_string().as_bytes());
            assert_contains(outcome.fails(1, "").stdout, "+++ CustomResourceDefinition");
        });
    }
}
