//! Several agents, one leader.

use std::path::Path;

use rustix::process::Signal;

use super::*;

fn start(hub: &Hub, site: &Site, kubeconfig: &Path, instance: &str, interval: &str) -> Daemon {
    let mut command = site.command_with(&hub.url(), kubeconfig);
    Daemon::start(command.args(["--instance", instance, "--lease-interval", interval]))
}

fn standby(hub: &Hub, site: &Site, instance: &str, interval: &str) -> Daemon {
    let agent = start(hub, site, &site.cluster.kubeconfig, instance, interval);
    agent.await_log("standing by");
    agent
}

#[track_caller]
fn await_leader(hub: &Hub, instance: &str) {
    hub.wait("cluster/edge", "connected");
    hub.await_cluster("edge", |status| {
        status["agent"]["instance"] == instance && status["connected"] == true
    });
}

fn gated(site: &Site) -> Value {
    site.app(
        "web",
        "1.0.0",
        &json!({"hooks": [{"name": "gate", "event": "pre-install", "simulate": "unready"}]}),
    )
}

/// Waits for the hook to be run anew, and lets that run succeed.
fn finish_second_run(site: &Site, first: &Value) {
    let uid = |job: &Value| job["metadata"]["uid"].as_str().map(str::to_owned);
    let second = eventually(
        || uid(&site.get("jobs/gate")),
        |second| second.is_some() && *second != uid(first),
    );
    site.cluster.simulate(
        &site.namespace,
        &format!("controller-uid={}", second.unwrap()),
        "success",
    );
}

#[test]
fn a_leader_that_is_told_to_stop_hands_over_at_once_and_its_work_is_finished() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    // No Lease of three hours runs out in a test.
    let first = start(&hub, &site, &site.cluster.kubeconfig, "first", "1h");
    await_leader(&hub, "first");
    let others = ["second", "third"].map(|name| standby(&hub, &site, name, "1h"));
    hub.apply(&gated(&site));
    let hook = eventually(|| site.get("jobs/gate"), Value::is_object);
    assert!(
        others
            .iter()
            .all(|agent| !agent.log().contains("connected to the hub"))
    );

    first.stop();
    finish_second_run(&site, &hook);
    hub.wait("profile/web", "healthy");
    assert_eq!(site.history("web"), ["1 deployed"]);
    assert_eq!(
        others
            .iter()
            .filter(|agent| agent.log().contains("leads as"))
            .count(),
        1
    );
    assert_eq!(
        (
            hub.count_events("Enrolled"),
            hub.count_events("CloneRefused")
        ),
        (1, 0)
    );
}

#[test]
fn a_killed_leader_resumes_under_its_name_or_is_replaced_when_its_lease_runs_out() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let first = start(&hub, &site, &site.cluster.kubeconfig, "first", "1h");
    await_leader(&hub, "first");
    drop(first);
    let first = Daemon::start(site.command(&hub.url()).arg("--instance=first"));
    first.await_log("connected to the hub");
    // With the hub's five seconds for a connection that has gone silent, that is within 20 s.
    assert_eq!(
        site.cluster.get(&site.lease_path())["spec"]["leaseDurationSeconds"],
        12
    );

    let _second = standby(&hub, &site, "second", "4s");
    drop(first);
    await_leader(&hub, "second");
    assert_eq!(
        site.cluster.get(&site.lease_path())["spec"]["leaseTransitions"],
        2
    );
}

#[test]
fn a_leader_that_is_frozen_and_thawed_starts_no_further_write() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let gate = Gate::before(Cluster::first());
    let first = start(&hub, &site, gate.kubeconfig.path(), "first", "2s");
    await_leader(&hub, "first");
    hub.apply(&gated(&site));
    let hook = eventually(|| site.get("jobs/gate"), Value::is_object);
    hub.await_release("web", |status| {
        status["message"]
            .as_str()
            .unwrap()
            .ends_with("hook Job gate")
    });

    first.signal(Signal::STOP);
    let _second = standby(&hub, &site, "second", "1h");
    finish_second_run(&site, &hook);
    await_leader(&hub, "second");
    hub.wait("profile/web", "healthy");

    // It wakes to a hook that is over, and cannot learn that it has been replaced: only its own clock can stop it.
    gate.take_writes();
    gate.withhold_lease(true);
    let before = first.log().len();
    first.signal(Signal::CONT);
    eventually(
        || first.log()[before..].to_owned(),
        |log| {
            log.contains("another agent of this cluster leads")
                && log.contains("cannot use the Lease")
        },
    );
    gate.withhold_lease(false);
    first.await_log("standing by, while second leads");
    assert_eq!(gate.take_writes(), [""; 0]);
    assert_eq!(
        (site.history("web"), hub.count_events("CloneRefused")),
        (vec!["1 deployed".to_owned()], 0)
    );
}

#[test]
fn a_leader_that_reaches_the_hub_but_not_the_api_server_makes_way() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let (proxy, kubeconfig) = site.cluster.behind_proxy();
    let first = start(&hub, &site, kubeconfig.path(), "first", "2s");
    await_leader(&hub, "first");
    proxy.hang();
    let second = standby(&hub, &site, "second", "1h");
    await_leader(&hub, "second");
    hub.apply(&site.app("web", "1.0.0", &json!({})));
    hub.wait("profile/web", "healthy");

    proxy.reset();
    first.await_log("standing by, while second leads");
    second.stop();
    await_leader(&hub, "first");
    hub.wait("profile/web", "healthy");
    assert_eq!(hub.count_events("CloneRefused"), 0);
}

#[test]
fn a_deleted_lease_stays_with_its_holder_and_a_namesake_does_not_fight_for_it() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let first = start(&hub, &site, &site.cluster.kubeconfig, "twin", "4s");
    await_leader(&hub, "twin");
    let other = standby(&hub, &site, "other", "4s");
    let lease = || site.cluster.get(&site.lease_path())["spec"].take();
    let acquired = lease()["acquireTime"].clone();
    site.cluster
        .request("DELETE", &site.lease_path(), &Value::Null);
    assert_eq!(eventually(lease, Value::is_object)["acquireTime"], acquired);
    drop(other);

    let _twin = start(&hub, &site, &site.cluster.kubeconfig, "twin", "4s");
    first.await_log("give each an --instance of its own");
    let taken = lease();
    assert_eq!(
        eventually(lease, |now| now["renewTime"] != taken["renewTime"])["leaseTransitions"],
        1
    );
}
