//! Hubs that lose their history, and hubs and agents of different versions. In none of these cases
//! may a release be removed or downgraded by accident.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use towline_link::wire::{decode_assignment, encode_assignment};
use towline_model::{Digest, ReleaseContent, Values};

use crate::support::*;

/// Starts the site `edge` and its agent, and waits until the release `web` is healthy there.
fn site_running_web(hub: &Hub) -> (Site, Daemon) {
    let site = Site::for_hub(hub);
    let agent = site.start_agent(&hub.url());
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({})));
    (site, agent)
}

#[test]
fn an_empty_hub_removes_nothing_and_takes_over_with_no_new_revision() {
    let old_hub = Hub::start(&[]);
    let (mut site, agent) = site_running_web(&old_hub);

    // A new hub takes the old one's address. The agent does not trust it.
    let address = old_hub.address;
    drop(old_hub);
    let hub = Hub::start_at(address, &[]);
    agent.await_log("it is another hub");
    agent.stop();

    // With a token of the new hub, the agent enrols. No profile lists its release, which keeps
    // running both before and after the cluster is resumed.
    let is_healthy_orphan =
        |status: &Value| status["state"] == "Orphaned" && status["health"] == "Healthy";
    site.token = hub.create_token("--label env=fv");
    let _agent = site.start_agent(&hub.url());
    hub.wait("cluster/edge", "connected");
    hub.await_release("web", is_healthy_orphan);
    assert_contains(hub.run("resume cluster edge").ok(), "/web: is left running");
    hub.await_cluster("edge", |status| {
        status["reportedAssignment"] == status["assignment"]
    });
    hub.await_release("web", is_healthy_orphan);

    // The same profile takes the release over without an upgrade.
    hub.push(&app_chart("1.0.0"));
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({})));
    assert_eq!(site.helm_history("web"), ["1 deployed"]);
}

#[test]
fn a_dry_run_of_resume_shows_what_other_values_would_change_on_a_held_cluster() {
    let old_hub = Hub::start(&[]);
    let (mut site, agent) = site_running_web(&old_hub);
    agent.stop();

    // A new hub has the same chart and version.
    let hub = Hub::start(&[]);
    hub.push(&app_chart("1.0.0"));
    hub.apply(&site.app_profile("web", "1.0.0", &json!({})));
    site.token = hub.create_token("--label env=fv");
    let _agent = site.start_agent(&hub.url());
    hub.await_release("web", |status| status["installed"].is_object());
    let dry_run = || hub.run("resume cluster edge --dry-run").ok();
    assert_contains(dry_run(), "no object changes");

    hub.apply(&site.app_profile("web", "1.0.0", &json!({"replicas": 7})));
    assert_contains(dry_run(), "+  replicas: 7");
    assert_eq!(hub.get("cluster edge")["status"]["held"], true);
    assert_eq!(site.helm_history("web"), ["1 deployed"]);
}

#[test]
fn a_hub_put_back_from_an_old_copy_holds_the_cluster_until_it_is_resumed() {
    let mut hub = Hub::start(&[]);
    let (site, agent) = site_running_web(&hub);

    // The database is copied, and then the site is upgraded to 2.0.0.
    let database = hub.file("hub.db");
    hub.stop();
    let old_copy = fs::read(&database).unwrap();
    hub.restart();
    hub.push(&app_chart("2.0.0"));
    hub.apply_until_healthy(&site.app_profile("web", "2.0.0", &json!({})));
    agent.stop();
    hub.stop();

    // The copy is put back. Four changes take its counter past the agent's, so that only the ids
    // of the assignments can show that history was lost.
    fs::write(&database, old_copy).unwrap();
    hub.restart();
    for replicas in 2..6 {
        hub.apply(&site.app_profile("web", "1.0.0", &json!({"replicas": replicas})));
    }

    // The hub holds the cluster and sends it nothing. A dry run shows the downgrade to come.
    let agent = site.start_agent(&hub.url());
    let status = hub.await_cluster("edge", |status| status["held"] == true);
    assert_contains(&status["warnings"], "never issued");
    hub.await_state("web", "Blocked");
    assert_contains(
        hub.run("resume cluster --all --dry-run").ok(),
        "goes from app 2.0.0 to app 1.0.0",
    );
    hub.await_release("web", |status| status["health"] == "Healthy");
    assert_not_contains(agent.log(), "stored assignment");

    // The downgrade happens only when an operator resumes the cluster.
    hub.run("resume cluster edge").ok();
    hub.wait("profile/web", "healthy");
    assert_eq!(site.get("configmaps/web")["data"]["version"], "1.0.0");
}

#[test]
fn deleting_a_cluster_revokes_its_agent_and_a_new_token_brings_it_back() {
    let hub = Hub::start(&[]);
    let (mut site, agent) = site_running_web(&hub);

    // The agent is locked out, and its release keeps running.
    hub.run("delete cluster edge").ok();
    agent.await_log("the hub no longer accepts this identity");
    assert!(hub.items("clusters").is_empty());
    assert!(site.get("deployments/web").is_object());
    agent.stop();

    // It enrols again, and the release needs no upgrade.
    site.token = hub.create_token("--label env=fv");
    let _agent = site.start_agent(&hub.url());
    hub.wait("profile/web", "healthy");
    assert_eq!(site.helm_history("web"), ["1 deployed"]);
}

#[test]
fn a_broken_file_or_an_unreachable_repository_changes_nothing_at_the_site() {
    let hub = Hub::start(&[]);
    let (site, _agent) = site_running_web(&hub);
    let assignment = || hub.get("cluster edge")["status"]["assignment"].take();
    let assignment_before = assignment();

    // A manifest with a mistyped field is refused.
    let mut broken = site.app_profile("web", "1.0.0", &json!({}));
    broken["spec"]["clusterSelectr"] = broken["spec"]["clusterSelector"].take();
    hub.try_apply(&broken)
        .fails(1, "did you mean `clusterSelector`?");

    // The hub cannot fetch version 2.0.0, so the site keeps its assignment and runs 1.0.0.
    hub.apply(&site.app_profile("web", "2.0.0", &json!({})));
    let status = hub.await_release("web", |status| status["state"] == "Failed");
    assert_contains(&status["message"], "cannot reach the repository");
    assert_eq!(status["health"], "Healthy");
    assert_eq!(status["installed"]["version"], "1.0.0");
    assert_eq!(assignment(), assignment_before);
}

#[test]
fn digests_computed_differently_cause_no_new_revision() {
    let hub = Hub::start(&[]);
    let (site, agent) = site_running_web(&hub);
    agent.stop();

    // The ledger now looks as if an agent that hashes values in another way had written it.
    let other_digest = Digest::of(b"as another version would");
    let ledger_name = format!("towline.release.{}.web", site.namespace);
    site.edit_state(&ledger_name, |ledger| {
        ledger["applied"]["inputs"]["values"] = other_digest.to_string().into();
    });
    hub.await_disconnected("edge");

    let _agent = site.start_agent(&hub.url());
    hub.wait("profile/web", "healthy");
    assert_eq!(site.helm_history("web"), ["1 deployed"]);
}

/// Replaces the stored assignment with one that a later hub might send. Its release has new values
/// and requires the capability `time-travel`, and its encoding has an unknown field. The agent
/// stores the hub's own bytes, so it cannot tell the difference.
fn store_assignment_from_a_later_hub(site: &Site) {
    /// This is protobuf's encoding of field 127 with the value 1.
    const UNKNOWN_FIELD: [u8; 3] = [0xF8, 0x07, 0x01];
    let chunk_name = |digest: &Digest| format!("towline.chunk.{}.0", digest.short_hex());

    site.edit_state("towline.assignment", |head| {
        let old_digest = head["digest"].as_str().unwrap().parse().unwrap();
        let mut assignment = decode_assignment(&site.read_state(&chunk_name(&old_digest))).unwrap();
        let release = &mut assignment.releases[0];
        release.requires.insert("time-travel".to_owned());
        let ReleaseContent::Chart { values, .. } = &mut release.content else {
            panic!("the release should be a chart");
        };
        *values = Values::new("replicas: 9".to_owned());

        let bytes = [&encode_assignment(&assignment)[..], &UNKNOWN_FIELD].concat();
        let digest = Digest::of(&bytes);
        let labels = json!({
            "towline.dev/format": "1",
            "towline.dev/state": "chunk",
            "towline.dev/digest": digest.short_hex(),
        });
        let data = json!({"state": BASE64_STANDARD.encode(&bytes)});
        site.create_state(&chunk_name(&digest), &labels, &data);

        head["digest"] = digest.to_string().into();
        head["size"] = bytes.len().into();
    });
}

#[test]
fn an_agent_blocks_a_release_that_needs_an_unknown_capability_and_names_it() {
    let hub = Hub::start(&[]);
    let (site, agent) = site_running_web(&hub);
    agent.stop();
    store_assignment_from_a_later_hub(&site);

    let _agent = site.start_agent(&hub.url());
    let message = hub.await_state("web", "Blocked");
    assert_contains(message, "does not support time-travel");
    assert_eq!(site.get("deployments/web")["spec"]["replicas"], 1);
    assert_eq!(
        hub.get("cluster edge")["status"]["agent"]["capabilities"],
        json!([
            "helm-release",
            "preview",
            "remedy",
            "service-account",
            "window"
        ])
    );
}

#[test]
fn damaged_state_is_fetched_again_and_state_of_a_newer_format_is_refused() {
    let hub = Hub::start(&[]);
    let (site, agent) = site_running_web(&hub);
    agent.stop();
    let patch_secret = |name: &str, patch: &Value| {
        let path = format!("{}/{name}", site.state_path());
        site.cluster.request("PATCH", &path, patch);
    };

    // Every chunk is damaged, so the agent must fetch the chart again for the next upgrade.
    let damage = json!({"data": {"state": BASE64_STANDARD.encode("rot")}});
    for chunk in site.chunks() {
        patch_secret(&chunk, &damage);
    }
    hub.apply(&site.app_profile("web", "1.0.0", &json!({"replicas": 2})));
    let agent = site.start_agent(&hub.url());
    hub.wait("profile/web", "healthy");
    assert_eq!(site.helm_history("web"), ["1 superseded", "2 deployed"]);
    agent.stop();

    // An assignment in a later format is not taken for damage.
    let later_format = json!({"metadata": {"labels": {"towline.dev/format": "2"}}});
    patch_secret("towline.assignment", &later_format);
    let agent = site.start_agent(&hub.url());
    agent.await_log("it has format \"2\", and this agent reads format 1");
}

#[test]
fn a_hub_refuses_a_data_directory_that_is_in_use_or_has_lost_its_keys() {
    let mut hub = Hub::start(&[]);
    let other_hub = Hub::start(&[]);
    let folder = hub.folder.path().to_owned();
    let start_another = || {
        let mut command = towline(["hub", "--listen", &unique_address().to_string()]);
        run(command.env("TOWLINE_DATA_DIR", &folder), b"")
    };

    start_another().fails(1, "another hub is running");
    hub.kill();

    fs::copy(other_hub.file("keys/data.key"), hub.file("keys/data.key")).unwrap();
    start_another().fails(1, "belongs to another hub");

    fs::remove_file(hub.file("keys/ca.pem")).unwrap();
    start_another().fails(1, "restore it from a backup");
}
