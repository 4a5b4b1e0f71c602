//! Tests in which the Secrets that hold the agent's state are deleted, corrupted or replaced with
//! older copies. The agent must then report no false status, and downgrade nothing.
//!
//! The label `towline.dev/state` gives the kind of each such Secret: `identity`, `assignment`,
//! `chunk`, `ledger`, `record` or `status`.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use towline_model::Digest;

use super::*;

/// Something that goes wrong with a Secret.
#[derive(Clone, Copy)]
enum Damage {
    Delete,
    /// Its content is replaced with bytes that cannot be parsed.
    Corrupt,
    /// It is restored from a copy that the test took earlier.
    Restore,
}

impl Damage {
    const ALL: [Self; 3] = [Self::Delete, Self::Corrupt, Self::Restore];

    /// `copy` names the Secret. If that no longer exists, only `Restore` has an effect.
    fn apply_to(self, site: &Site, copy: &Value) {
        let path = secret_path(copy);
        match self {
            Self::Delete => {
                _ = site.cluster.try_request("DELETE", &path, &Value::Null);
            }
            Self::Corrupt => {
                let change = json!({"data": {"state": BASE64_STANDARD.encode("rot")}});
                _ = site.cluster.try_request("PATCH", &path, &change);
            }
            Self::Restore => restore_secret(site, copy),
        }
    }
}

/// Replaces or creates the Secret. It tries again if the agent does the same at that moment.
fn restore_secret(site: &Site, copy: &Value) {
    let path = secret_path(copy);
    let (collection, _name) = path.rsplit_once('/').unwrap();
    let secret = json!({
        "metadata": {"name": copy["metadata"]["name"], "labels": copy["metadata"]["labels"]},
        "type": copy["type"],
        "data": copy["data"],
    });
    wait_until(|| {
        site.cluster.try_request("PUT", &path, &secret).is_ok()
            || site
                .cluster
                .try_request("POST", collection, &secret)
                .is_ok()
    });
}

fn secret_path(secret: &Value) -> String {
    let namespace = secret["metadata"]["namespace"].as_str().unwrap();
    let name = secret["metadata"]["name"].as_str().unwrap();
    format!("/api/v1/namespaces/{namespace}/secrets/{name}")
}

fn state_secrets(site: &Site) -> Vec<Value> {
    site.cluster.items(&site.state_path())
}

fn state_kind(secret: &Value) -> &str {
    secret["metadata"]["labels"]["towline.dev/state"]
        .as_str()
        .unwrap_or_default()
}

fn first_of_kind<'a>(secrets: &'a [Value], kind: &str) -> &'a Value {
    secrets
        .iter()
        .find(|secret| state_kind(secret) == kind)
        .unwrap()
}

/// The present content of each of the agent's Secrets of this kind.
fn stored_contents(site: &Site, kind: &str) -> Vec<Value> {
    state_secrets(site)
        .iter()
        .filter(|secret| state_kind(secret) == kind)
        .map(|secret| secret["data"]["state"].clone())
        .collect()
}

/// The content of the Secret that gives the stamp and the digest of the agent's assignment.
fn stored_assignment(site: &Site) -> Value {
    serde_json::from_slice(&site.read_state("towline.assignment")).unwrap()
}

/// Installs version 1.0.0 and upgrades to 2.0.0, with drift repair on. Returns the agent's Secrets
/// as they were before the upgrade.
fn install_and_upgrade(hub: &Hub, site: &Site) -> Vec<Value> {
    hub.push(&app_chart("2.0.0"));
    apply_and_wait(
        hub,
        &with_drift_repair(site.app_profile("web", "1.0.0", &json!({}))),
    );
    site.await_status(|status| status["releases"][0]["health"] == "Healthy");
    let old_secrets = state_secrets(site);

    apply_and_wait(
        hub,
        &with_drift_repair(site.app_profile("web", "2.0.0", &json!({}))),
    );
    site.await_status(|status| status["releases"][0]["installed"]["version"] == "2.0.0");
    old_secrets
}

#[track_caller]
fn assert_version_2_is_deployed_as_revision_2(site: &Site) {
    assert_eq!(site.setting("web", "version"), "2.0.0");
    assert_eq!(site.helm_history("web").last().unwrap(), "2 deployed");
}

#[test]
fn a_running_agent_rebuilds_each_of_its_secrets() {
    let (hub, site, agent) = start_hub_and_agent();
    let old_secrets = install_and_upgrade(&hub, &site);
    let password = data(&site, "secrets/web");

    // Secrets of these kinds come back with exactly the content that they had.
    for kind in ["identity", "ledger", "record", "assignment"] {
        let intact = stored_contents(&site, kind);
        for damage in Damage::ALL {
            hub.wait("profile/web", "healthy");
            site.await_status(|status| status["link"]["connected"] == true);
            damage.apply_to(&site, first_of_kind(&old_secrets, kind));
            eventually(|| stored_contents(&site, kind), |now| *now == intact);
        }
    }

    // The status is written again, and shows the present version.
    for damage in Damage::ALL {
        damage.apply_to(&site, first_of_kind(&old_secrets, "status"));
        site.await_status(|status| status["releases"][0]["installed"]["version"] == "2.0.0");
    }

    // The chunks that hold the assignment and the chart come back too.
    let assignment_digest: Digest = stored_assignment(&site)["digest"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    let secrets = state_secrets(&site);
    for digest in [assignment_digest, Digest::of(&app_chart("2.0.0"))] {
        let name = format!("towline.chunk.{}.0", digest.short_hex());
        let chunk = secrets
            .iter()
            .find(|secret| secret["metadata"]["name"] == name)
            .unwrap();
        for damage in [Damage::Delete, Damage::Corrupt] {
            damage.apply_to(&site, chunk);
            eventually(
                || site.cluster.get(&secret_path(chunk))["data"].take(),
                |data| *data == chunk["data"],
            );
        }
    }
    assert_version_2_is_deployed_as_revision_2(&site);

    // With no hub, a restarted agent can reinstall the release only from what was rebuilt.
    let hub_url = hub.url();
    drop(hub);
    agent.stop();
    let _agent = site.start_agent(&hub_url);
    site.helm("helm", "uninstall web");
    eventually(|| data(&site, "secrets/web"), |data| *data == password);
    eventually(
        || site.setting("web", "version"),
        |version| version == "2.0.0",
    );
}

#[test]
fn an_assignment_that_is_damaged_again_while_the_agent_reloads_keeps_its_rollback_target() {
    let (hub, site, _agent) = start_hub_and_agent();
    let old_secrets = install_and_upgrade(&hub, &site);
    let old_assignment = first_of_kind(&old_secrets, "assignment");
    let read_assignment = || site.cluster.get(&secret_path(old_assignment))["data"].take();
    let intact = read_assignment();

    // Each loss of the Secret makes the agent rebuild it and start over. The next loss has to come
    // before the agent reads the Secret back. That moment is short, so the test tries twelve times.
    for damage in Damage::ALL.repeat(4) {
        damage.apply_to(&site, old_assignment);
        // `wait_until` pauses between tries, which would let the agent finish starting, so each
        // try reads many times.
        wait_until(|| (0..200).any(|_| read_assignment() == intact));
    }

    hub.wait("profile/web", "healthy");
    assert_eq!(read_assignment(), intact);
    assert_version_2_is_deployed_as_revision_2(&site);
}

#[test]
fn an_agent_that_starts_on_damaged_state_downgrades_nothing_and_catches_up() {
    let (hub, site, mut agent) = start_hub_and_agent();
    let old_secrets = install_and_upgrade(&hub, &site);
    let unreachable_hub = format!("https://{}", unique_address());

    // Each case is the damage, the kinds of Secret that suffer it, and the state that the release
    // must have while the agent cannot reach the hub.
    let all_but_identity = ["assignment", "chunk", "ledger", "record", "status"];
    let cases: [(Damage, &[&str], &str); 6] = [
        (
            Damage::Restore,
            &["assignment", "chunk", "status"],
            "Orphaned",
        ),
        (Damage::Restore, &all_but_identity, "Blocked"),
        (Damage::Restore, &["ledger", "record"], "Applied"),
        (Damage::Corrupt, &["ledger", "record", "status"], "Applied"),
        (Damage::Corrupt, &["assignment"], "Orphaned"),
        (
            Damage::Delete,
            &["assignment", "record", "status"],
            "Orphaned",
        ),
    ];
    for (damage, kinds, expected_state) in cases {
        agent.stop();
        hub.await_cluster("edge", |status| status["connected"] == false);
        for secret in &old_secrets {
            if kinds.contains(&state_kind(secret)) {
                damage.apply_to(&site, secret);
            }
        }

        // Without the hub, the agent leaves the release as it is.
        let disconnected_agent = site.start_agent(&unreachable_hub);
        site.await_status(|status| {
            status["agent"]["running"] == true && status["releases"][0]["state"] == expected_state
        });
        assert_version_2_is_deployed_as_revision_2(&site);
        disconnected_agent.stop();

        // With the hub, it recovers and makes no new revision.
        agent = site.start_agent(&hub.url());
        hub.await_release("web", |status| {
            status["health"] == "Healthy" && status["installed"]["version"] == "2.0.0"
        });
        assert_version_2_is_deployed_as_revision_2(&site);
    }
}

#[test]
fn a_release_whose_ledger_is_lost_is_still_uninstalled_when_its_profile_is_deleted() {
    let (hub, site, agent) = start_hub_and_agent();

    // The agent adopts one release from Helm, and installs two itself.
    site.helm(
        "helm",
        "install adopted tests/charts/app --create-namespace",
    );
    for name in ["adopted", "installed", "damaged"] {
        apply_and_wait(&hub, &site.app_profile(name, "1.0.0", &json!({})));
    }
    assert_eq!(site.helm_history("adopted"), ["1 deployed"]);

    // While the agent is stopped, one ledger is corrupted and the others are deleted.
    agent.stop();
    for secret in state_secrets(&site) {
        if state_kind(&secret) != "ledger" {
            continue;
        }
        if secret_path(&secret).ends_with("damaged") {
            Damage::Corrupt.apply_to(&site, &secret);
        } else {
            Damage::Delete.apply_to(&site, &secret);
        }
    }

    // Helm installs a fourth release, whose profile comes and goes before the agent sees it.
    site.helm("helm", "install theirs tests/charts/app");
    hub.apply(&site.app_profile("theirs", "1.0.0", &json!({})));
    hub.run("delete profile adopted installed damaged theirs")
        .ok();

    // The agent uninstalls its own three releases, and leaves the fourth.
    let _agent = site.start_agent(&hub.url());
    for name in ["adopted", "installed", "damaged", "theirs"] {
        hub.wait(&format!("profile/{name}"), "deleted");
    }
    assert_eq!(names(&site, "deployments"), ["theirs"]);
    assert_contains(
        hub.run("get events").ok(),
        "left running, since this agent did not install it",
    );
}

#[test]
fn a_cluster_that_is_restored_from_a_backup_under_a_running_agent_is_upgraded_again() {
    let (hub, site, agent) = start_hub_and_agent();
    hub.push(&app_chart("2.0.0"));
    apply_and_wait(&hub, &site.app_profile("web", "1.0.0", &json!({})));
    let agent_secrets = state_secrets(&site);
    let release_secrets = site.cluster.items(&site.path("secrets"));
    apply_and_wait(&hub, &site.app_profile("web", "2.0.0", &json!({})));

    // The first restore covers all of etcd, as far as the agent can tell. The second covers only
    // the release's namespace.
    let all_secrets = [agent_secrets, release_secrets.clone()].concat();
    for backup in [all_secrets, release_secrets] {
        // The agent is frozen meanwhile, so that it sees the whole restore at once.
        agent.signal(Signal::STOP);
        Damage::Delete.apply_to(&site, &site.get("secrets/sh.helm.release.v1.web.v2"));
        for secret in &backup {
            restore_secret(&site, secret);
        }
        patch(
            &site,
            "configmaps/web",
            &json!({"data": {"version": "1.0.0"}}),
        );
        agent.signal(Signal::CONT);

        eventually(
            || site.helm_history("web"),
            |history| *history == ["1 superseded", "2 deployed"],
        );
        hub.await_release("web", |status| {
            status["health"] == "Healthy" && status["drifted"] == false
        });
        assert_version_2_is_deployed_as_revision_2(&site);
    }

    // The agent has stored the hub's latest assignment again.
    assert_eq!(
        stored_assignment(&site)["stamp"]["counter"],
        hub.get("cluster edge")["status"]["assignment"]["counter"]
    );
}
