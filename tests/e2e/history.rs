//! Hubs that lose their history, and versions that differ. Nothing is removed or downgraded by accident.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use towline_link::wire::{decode_assignment, encode_assignment};
use towline_model::Digest;

use crate::support::*;

fn running(hub: &Hub) -> (Site, Daemon) {
    let site = Site::of(hub);
    let agent = site.start(&hub.url());
    hub.apply(&site.app("web", "1.0.0", &json!({})));
    hub.wait("profile/web", "healthy");
    (site, agent)
}

#[test]
fn an_empty_hub_removes_nothing_and_takes_over_with_no_new_revision() {
    let old = Hub::start(&[]);
    let (mut site, agent) = running(&old);
    let address = old.address;
    drop(old);
    let hub = Hub::start_at(address, &[]);
    agent.await_log("it is another hub");
    agent.stop();

    site.token = hub.token("--label env=fv");
    let _agent = site.start(&hub.url());
    hub.wait("cluster/edge", "connected");
    hub.await_release("web", |status| {
        status["state"] == "Orphaned" && status["health"] == "Healthy"
    });
    assert_contains(hub.run("resume cluster edge").ok(), "/web: is left running");
    hub.await_cluster("edge", |status| {
        status["reportedAssignment"] == status["assignment"]
    });
    hub.await_release("web", |status| {
        status["state"] == "Orphaned" && status["health"] == "Healthy"
    });

    hub.push(&app("1.0.0"));
    hub.apply(&site.app("web", "1.0.0", &json!({})));
    hub.wait("profile/web", "healthy");
    assert_eq!(site.history("web"), ["1 deployed"]);
}

#[test]
fn a_hub_put_back_from_an_old_copy_holds_the_cluster_until_it_is_resumed() {
    let mut hub = Hub::start(&[]);
    let (site, agent) = running(&hub);
    let database = hub.folder.path().join("hub.db");
    hub.process.take().unwrap().stop();
    let backup = fs::read(&database).unwrap();
    hub.restart();
    hub.push(&app("2.0.0"));
    hub.apply(&site.app("web", "2.0.0", &json!({})));
    hub.wait("profile/web", "healthy");
    agent.stop();
    hub.process.take().unwrap().stop();

    fs::write(&database, backup).unwrap();
    hub.restart();
    // Its counter overtakes the agent's, so only the ids can tell.
    for replicas in 2..6 {
        hub.apply(&site.app("web", "1.0.0", &json!({"replicas": replicas})));
    }
    let agent = site.start(&hub.url());
    assert_contains(
        &hub.await_cluster("edge", |status| status["held"] == true)["warnings"],
        "never issued",
    );
    hub.await_state("web", "Blocked");
    assert_contains(
        hub.run("resume cluster --all --dry-run").ok(),
        "goes from app 2.0.0 to app 1.0.0",
    );
    hub.await_release("web", |status| status["health"] == "Healthy");
    assert!(!agent.log().contains("stored assignment"));

    hub.run("resume cluster edge").ok();
    hub.wait("profile/web", "healthy");
    assert_eq!(site.get("configmaps/web")["data"]["version"], "1.0.0");
}

#[test]
fn deleting_a_cluster_revokes_its_agent_and_a_new_token_brings_it_back() {
    let hub = Hub::start(&[]);
    let (mut site, agent) = running(&hub);
    hub.run("delete cluster edge").ok();
    agent.await_log("the hub no longer accepts this identity");
    assert!(hub.items("clusters").is_empty() && site.get("deployments/web").is_object());
    agent.stop();

    site.token = hub.token("--label env=fv");
    let _agent = site.start(&hub.url());
    hub.wait("profile/web", "healthy");
    assert_eq!(site.history("web"), ["1 deployed"]);
}

#[test]
fn a_broken_file_or_an_unreachable_repository_changes_nothing_at_the_site() {
    let hub = Hub::start(&[]);
    let (site, _agent) = running(&hub);
    let assignment = || hub.get("cluster edge")["status"]["assignment"].clone();
    let before = assignment();
    let mut broken = site.app("web", "1.0.0", &json!({}));
    broken["spec"]["clusterSelectr"] = broken["spec"]["clusterSelector"].take();
    hub.run_with("apply -f -", broken.to_string().as_bytes())
        .fails(1, "did you mean `clusterSelector`?");
    hub.apply(&site.app("web", "2.0.0", &json!({})));
    let status = hub.await_release("web", |status| status["state"] == "Failed");
    assert_contains(&status["message"], "cannot reach the repository");
    assert_eq!(
        (
            &status["health"],
            &status["installed"]["version"],
            assignment()
        ),
        (&json!("Healthy"), &json!("1.0.0"), before)
    );
}

#[test]
fn digests_computed_differently_cause_no_new_revision() {
    let hub = Hub::start(&[]);
    let (site, agent) = running(&hub);
    agent.stop();
    let ledger = format!("towline.release.{}.web", site.namespace);
    site.edit_state(&ledger, |ledger| {
        ledger["applied"]["inputs"]["values"] =
            Digest::of(b"as another version would").to_string().into()
    });
    hub.await_cluster("edge", |status| status["connected"] == false);
    let _agent = site.start(&hub.url());
    hub.wait("profile/web", "healthy");
    assert_eq!(site.history("web"), ["1 deployed"]);
}

#[test]
fn an_agent_refuses_by_name_what_only_a_later_version_can_do() {
    let hub = Hub::start(&[]);
    let (site, agent) = running(&hub);
    agent.stop();
    // The stored assignment is the hub's own bytes, so this is what a later hub would have sent.
    site.edit_state("towline.assignment", |head| {
        let chunk = |digest: &Digest| format!("towline.chunk.{}.0", digest.short());
        let mut assignment =
            decode_assignment(&site.read_state(&chunk(&head["digest"].as_str().unwrap().parse().unwrap()))).unwrap();
        assignment.releases[0].requires.insert("time-travel".to_owned());
        assignment.releases[0].values = towline_model::Values::new("replicas: 9".to_owned());
        let unknown_field = [0xF8, 0x07, 0x01];
        let bytes = [&encode_assignment(&assignment)[..], &unknown_field].concat();
        let digest = Digest::of(&bytes);
        let labels =
            json!({"towline.dev/format": "1", "towline.dev/state": "chunk", "towline.dev/digest": digest.short()});
        site.create_state(&chunk(&digest), &labels, &json!({"state": BASE64_STANDARD.encode(&bytes)}));
        head["digest"] = digest.to_string().into();
head["size"] = bytes.len().into();
    });
    let _agent = site.start(&hub.url());
    assert_contains(
        hub.await_state("web", "Blocked"),
        "does not support time-travel",
    );
    assert_eq!(site.get("deployments/web")["spec"]["replicas"], 1);
    assert_eq!(
        hub.get("cluster edge")["status"]["agent"]["capabilities"],
        json!(["helm-release", "preview", "service-account"])
    );
}

#[test]
fn damaged_state_is_fetched_again_and_newer_state_is_left_alone() {
    let hub = Hub::start(&[]);
    let (site, agent) = running(&hub);
    agent.stop();
    let patch = |name: &str, patch: Value| {
        site.cluster
            .request("PATCH", &format!("{}/{name}", site.state_path()), &patch)
    };
    for chunk in site.chunks() {
        patch(
            &chunk,
            json!({"data": {"state": BASE64_STANDARD.encode("rot")}}),
        );
    }
    hub.apply(&site.app("web", "1.0.0", &json!({"replicas": 2})));
    let agent = site.start(&hub.url());
    hub.wait("profile/web", "healthy");
    assert_eq!(site.history("web"), ["1 superseded", "2 deployed"]);
    agent.stop();

    patch(
        "towline.assignment",
        json!({"metadata": {"labels": {"towline.dev/format": "2"}}}),
    );
    site.start(&hub.url())
        .await_log("it has format \"2\", and this agent reads format 1");
}

#[test]
fn a_hub_refuses_a_data_directory_that_is_in_use_or_has_lost_its_keys() {
    let mut hub = Hub::start(&[]);
    let other = Hub::start(&[]);
    let folder = hub.folder.path().to_owned();
    let start = || {
        run(
            towline(["hub", "--listen", &own_address().to_string()])
                .env("TOWLINE_DATA_DIR", &folder),
            b"",
        )
    };
    start().fails(1, "another hub is running");
    hub.process = None;
    fs::copy(
        other.folder.path().join("keys/data.key"),
        folder.join("keys/data.key"),
    )
    .unwrap();
    start().fails(1, "belongs to another hub");
    fs::remove_file(folder.join("keys/ca.pem")).unwrap();
    start().fails(1, "restore it from a backup");
}
