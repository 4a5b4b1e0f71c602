//! The agent's own Secrets are deleted, damaged and put back. No status is then false, and nothing is downgraded.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

type Harm = fn(&Site, &Value);

fn secrets_in(site: &Site, namespace: &str) -> Vec<Value> {
    site.cluster
        .items(&format!("/api/v1/namespaces/{namespace}/secrets"))
}

fn path_of(secret: &Value) -> String {
    let [namespace, name] =
        ["namespace", "name"].map(|key| secret["metadata"][key].as_str().unwrap());
    format!("/api/v1/namespaces/{namespace}/secrets/{name}")
}

fn is_kind(secret: &Value, kinds: &[&str]) -> bool {
    kinds
        .iter()
        .any(|kind| secret["metadata"]["labels"]["towline.dev/state"] == *kind)
}

fn delete(site: &Site, secret: &Value) {
    _ = site
        .cluster
        .try_request("DELETE", &path_of(secret), &Value::Null);
}

fn damage(site: &Site, secret: &Value) {
    _ = site.cluster.try_request(
        "PATCH",
        &path_of(secret),
        &json!({"data": {"state": BASE64_STANDARD.encode("rot")}}),
    );
}

fn put_back(site: &Site, secret: &Value) {
    let path = path_of(secret);
    let metadata =
        json!({"name": secret["metadata"]["name"], "labels": secret["metadata"]["labels"]});
    let copy = with(
        &json!({"type": secret["type"], "data": secret["data"]}),
        &json!({"metadata": metadata}),
    );
    let write = || {
        let replaced = site.cluster.try_request("PUT", &path, &copy);
        replaced
            .or_else(|_| {
                site.cluster
                    .try_request("POST", path.rsplit_once('/').unwrap().0, &copy)
            })
            .is_ok()
    };
    eventually(write, |has_worked| *has_worked);
}

/// Leaves version 2.0.0 running with its drift repaired, and gives the agent's Secrets as they were at 1.0.0.
fn upgraded(hub: &Hub, site: &Site) -> Vec<Value> {
    hub.push(&app("2.0.0"));
    converge(hub, &detecting(site.app("web", "1.0.0", &json!({}))));
    site.await_status(|status| status["releases"][0]["health"] == "Healthy");
    let earlier = secrets_in(site, &site.state_namespace);
    converge(hub, &detecting(site.app("web", "2.0.0", &json!({}))));
    site.await_status(|status| status["releases"][0]["installed"]["version"] == "2.0.0");
    earlier
}

#[track_caller]
fn assert_runs_as_before(site: &Site) {
    assert_eq!(
        (site.setting("web", "version"), site.history("web").pop()),
        ("2.0.0".to_owned(), Some("2 deployed".to_owned()))
    );
}

#[test]
fn a_running_agent_rebuilds_each_of_its_secrets() {
    let (hub, site, agent) = fleet();
    let earlier = upgraded(&hub, &site);
    let password = site.get("secrets/web")["data"].clone();
    let contents = |kind: &str| {
        let secrets = secrets_in(&site, &site.state_namespace)
            .into_iter()
            .filter(|secret| is_kind(secret, &[kind]));
        Vec::from_iter(secrets.map(|secret| secret["data"]["state"].clone()))
    };
    for kind in ["identity", "ledger", "record", "assignment"] {
        let whole = contents(kind);
        let older = earlier
            .iter()
            .find(|secret| is_kind(secret, &[kind]))
            .unwrap();
        for harm in [delete, damage, put_back] {
            hub.wait("profile/web", "healthy");
            site.await_status(|status| status["link"]["connected"] == true);
            harm(&site, older);
            eventually(|| contents(kind), |now| *now == whole);
        }
    }
    let status = earlier
        .iter()
        .find(|secret| is_kind(secret, &["status"]))
        .unwrap();
    for harm in [delete, damage, put_back] {
        harm(&site, status);
        site.await_status(|status| status["releases"][0]["installed"]["version"] == "2.0.0");
    }
    let head: Value = serde_json::from_slice(&site.read_state("towline.assignment")).unwrap();
    let chunks = secrets_in(&site, &site.state_namespace);
    for digest in [
        head["digest"].as_str().unwrap().parse().unwrap(),
        towline_model::Digest::of(&app("2.0.0")),
    ] {
        let name = format!("towline.chunk.{}.0", towline_model::Digest::short(&digest));
        let chunk = chunks
            .iter()
            .find(|chunk| chunk["metadata"]["name"] == name)
            .unwrap();
        for harm in [delete, damage] {
            harm(&site, chunk);
            eventually(
                || site.cluster.get(&path_of(chunk))["data"].take(),
                |data| *data == chunk["data"],
            );
        }
    }
    assert_runs_as_before(&site);

    // With no hub, all that follows comes from what was rebuilt.
    let url = hub.url();
    drop(hub);
    agent.stop();
    let _agent = site.start(&url);
    site.helm("helm", "uninstall web");
    eventually(
        || site.get("secrets/web")["data"].clone(),
        |data| *data == password,
    );
    eventually(
        || site.setting("web", "version"),
        |version| version == "2.0.0",
    );
}

#[test]
fn an_assignment_that_is_harmed_again_while_the_agent_starts_over_keeps_its_rollback_target() {
    let (hub, site, _agent) = fleet();
    let earlier = upgraded(&hub, &site);
    let head = earlier
        .iter()
        .find(|secret| is_kind(secret, &["assignment"]))
        .unwrap();
    let stored = || site.cluster.get(&path_of(head))["data"].take();
    let whole = stored();
    // Each loss of the Secret makes the agent start over. The next loss has to come before the agent reads the Secret
    // back. That moment is short, so the test aims at it twelve times.
    for harm in [delete, damage, put_back].repeat(4) {
        harm(&site, head);
        // `eventually` pauses between tries, which would let the agent finish starting, so each try reads many times.
        eventually(
            || (0..200).any(|_| stored() == whole),
            |is_rebuilt| *is_rebuilt,
        );
    }
    hub.wait("profile/web", "healthy");
    assert_eq!(stored(), whole);
    assert_runs_as_before(&site);
}

#[test]
fn an_agent_that_starts_on_harmed_state_downgrades_nothing_and_catches_up() {
    let (hub, site, mut agent) = fleet();
    let earlier = upgraded(&hub, &site);
    let nowhere = format!("https://{}", own_address());
    let everything = ["assignment", "chunk", "ledger", "record", "status"];
    let cases: [(Harm, &[&str], &str); 6] = [
        (put_back, &["assignment", "chunk", "status"], "Orphaned"),
        (put_back, &everything, "Blocked"),
        (put_back, &["ledger", "record"], "Applied"),
        (damage, &["ledger", "record", "status"], "Applied"),
        (damage, &["assignment"], "Orphaned"),
        (delete, &["assignment", "record", "status"], "Orphaned"),
    ];
    for (harm, kinds, state) in cases {
        agent.stop();
        hub.await_cluster("edge", |status| status["connected"] == false);
        earlier
            .iter()
            .filter(|secret| is_kind(secret, kinds))
            .for_each(|secret| harm(&site, secret));
        let alone = site.start(&nowhere);
        site.await_status(|status| {
            status["agent"]["running"] == true && status["releases"][0]["state"] == state
        });
        assert_runs_as_before(&site);
        alone.stop();

        agent = site.start(&hub.url());
        hub.await_release("web", |status| {
            status["health"] == "Healthy" && status["installed"]["version"] == "2.0.0"
        });
        assert_runs_as_before(&site);
    }
}

#[test]
fn a_release_whose_ledger_is_lost_is_still_uninstalled_when_it_is_withdrawn() {
    let (hub, site, agent) = fleet();
    site.helm(
        "helm",
        "install adopted tests/charts/app --create-namespace",
    );
    for name in ["adopted", "installed", "damaged"] {
        converge(&hub, &site.app(name, "1.0.0", &json!({})));
    }
    assert_eq!(site.history("adopted"), ["1 deployed"]);
    agent.stop();
    for ledger in secrets_in(&site, &site.state_namespace)
        .iter()
        .filter(|secret| is_kind(secret, &["ledger"]))
    {
        let harm = if path_of(ledger).ends_with("damaged") {
            damage
        } else {
            delete
        };
        harm(&site, ledger);
    }
    site.helm("helm", "install theirs tests/charts/app");
    hub.apply(&site.app("theirs", "1.0.0", &json!({})));
    hub.run("delete profile adopted installed damaged theirs")
        .ok();

    let _agent = site.start(&hub.url());
    for name in ["adopted", "installed", "damaged", "theirs"] {
        hub.wait(&format!("profile/{name}"), "deleted");
    }
    assert_eq!(site.cluster.names(&site.path("deployments")), ["theirs"]);
    assert_contains(
        hub.run("get events").ok(),
        "left running, since this agent did not install it",
    );
}

#[test]
fn a_cluster_that_is_put_back_under_a_running_agent_is_upgraded_again() {
    let (hub, site, agent) = fleet();
    hub.push(&app("2.0.0"));
    converge(&hub, &site.app("web", "1.0.0", &json!({})));
    let snapshot =
        [&site.state_namespace, &site.namespace].map(|namespace| secrets_in(&site, namespace));
    converge(&hub, &site.app("web", "2.0.0", &json!({})));

    // First all of etcd as far as the agent can tell, then the release's namespace alone.
    for restored in [&snapshot[..], &snapshot[1..]] {
        agent.signal(rustix::process::Signal::STOP);
        delete(&site, &site.get("secrets/sh.helm.release.v1.web.v2"));
        restored
            .iter()
            .flatten()
            .for_each(|secret| put_back(&site, secret));
        site.cluster.request(
            "PATCH",
            &site.path("configmaps/web"),
            &json!({"data": {"version": "1.0.0"}}),
        );
        agent.signal(rustix::process::Signal::CONT);
        eventually(
            || site.history("web"),
            |history| *history == ["1 superseded", "2 deployed"],
        );
        hub.await_release("web", |status| {
            status["health"] == "Healthy" && status["drifted"] == false
        });
        assert_runs_as_before(&site);
    }
    let head: Value = serde_json::from_slice(&site.read_state("towline.assignment")).unwrap();
    assert_eq!(
        head["stamp"]["counter"],
        hub.get("cluster edge")["status"]["assignment"]["counter"]
    );
}
