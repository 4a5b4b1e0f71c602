//! Tests of leader election among the agents of one cluster.
//!
//! A Lease lasts for three lease intervals. An interval of `1h` thus means that it cannot expire
//! during a test.

use std::path::Path;

use rustix::process::Signal;

use super::*;

fn start_agent(hub: &Hub, site: &Site, instance: &str, lease_interval: &str) -> Daemon {
    start_agent_with(
        hub,
        site,
        &site.cluster.kubeconfig,
        instance,
        lease_interval,
    )
}

fn start_agent_with(
    hub: &Hub,
    site: &Site,
    kubeconfig: &Path,
    instance: &str,
    lease_interval: &str,
) -> Daemon {
    let mut command = site.agent_command_with_kubeconfig(&hub.url(), kubeconfig);
    Daemon::start(command.args(["--instance", instance, "--lease-interval", lease_interval]))
}

/// Starts an agent, and waits until it has seen that another one leads.
fn start_standby(hub: &Hub, site: &Site, instance: &str, lease_interval: &str) -> Daemon {
    let agent = start_agent(hub, site, instance, lease_interval);
    agent.await_log("standing by");
    agent
}

/// Waits until the hub is connected to the agent with this instance name.
#[track_caller]
fn await_leader(hub: &Hub, instance: &str) {
    hub.wait("cluster/edge", "connected");
    hub.await_cluster("edge", |status| {
        status["agent"]["instance"] == instance && status["connected"] == true
    });
}

fn lease_spec(site: &Site) -> Value {
    site.cluster.get(&site.lease_path())["spec"].take()
}

fn hook_uid(site: &Site) -> Value {
    site.get("jobs/gate")["metadata"]["uid"].take()
}

/// Starts an install whose hook, `gate`, does not end by itself. Returns the UID of the hook's Job.
fn start_install_that_waits_in_a_hook(hub: &Hub, site: &Site) -> Value {
    let hook = json!({"name": "gate", "event": "pre-install", "simulate": "unready"});
    hub.apply(&site.app_profile("web", "1.0.0", &json!({"hooks": [hook]})));
    eventually(|| hook_uid(site), Value::is_string)
}

/// Waits until a new leader has started the hook again, and lets that run succeed.
fn finish_restarted_hook(site: &Site, first_uid: &Value) {
    let second_uid = eventually(|| hook_uid(site), |uid| uid.is_string() && uid != first_uid);
    let its_pods = format!("controller-uid={}", second_uid.as_str().unwrap());
    site.cluster
        .simulate_pods(&site.namespace, &its_pods, "success");
}

#[test]
fn a_leader_that_is_told_to_stop_hands_over_at_once_and_its_work_is_finished() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let first = start_agent(&hub, &site, "first", "1h");
    await_leader(&hub, "first");
    let standbys = ["second", "third"].map(|name| start_standby(&hub, &site, name, "1h"));
    let count_standbys_that_logged = |text| {
        standbys
            .iter()
            .filter(|agent| agent.log().contains(text))
            .count()
    };

    // The leader starts an install. The standbys do not even connect to the hub.
    let first_hook = start_install_that_waits_in_a_hook(&hub, &site);
    assert_eq!(count_standbys_that_logged("connected to the hub"), 0);

    // The leader stops. Exactly one standby takes over, and finishes the same revision.
    first.stop();
    finish_restarted_hook(&site, &first_hook);
    hub.wait("profile/web", "healthy");
    assert_eq!(site.helm_history("web"), ["1 deployed"]);
    assert_eq!(count_standbys_that_logged("leads as"), 1);

    // To the hub it is the same cluster, and not a new one or a clone.
    assert_eq!(hub.count_events("Enrolled"), 1);
    assert_eq!(hub.count_events("CloneRefused"), 0);
}

#[test]
fn a_killed_leader_resumes_under_its_name_or_is_replaced_when_its_lease_expires() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let first = start_agent(&hub, &site, "first", "1h");
    await_leader(&hub, "first");

    // An agent with the name of the killed leader does not wait for the Lease to expire.
    drop(first);
    let first = Daemon::start(site.agent_command(&hub.url()).arg("--instance=first"));
    first.await_log("connected to the hub");

    // This one has the default interval. Adding the five seconds that the hub gives a silent
    // connection, a takeover then needs less than 20 s.
    assert_eq!(lease_spec(&site)["leaseDurationSeconds"], 12);

    // When it is killed and does not come back, a standby takes over.
    let _second = start_standby(&hub, &site, "second", "4s");
    drop(first);
    await_leader(&hub, "second");
    assert_eq!(lease_spec(&site)["leaseTransitions"], 2);
}

#[test]
fn a_leader_that_is_frozen_until_it_has_been_replaced_makes_no_further_write() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let gate = ApiProxy::in_front_of(Cluster::first());
    let first = start_agent_with(&hub, &site, gate.kubeconfig.path(), "first", "2s");
    await_leader(&hub, "first");
    let first_hook = start_install_that_waits_in_a_hook(&hub, &site);
    hub.await_release("web", |status| {
        status["message"]
            .as_str()
            .unwrap()
            .ends_with("hook Job gate")
    });

    // The leader is frozen in the middle of the install, and a standby finishes it.
    first.signal(Signal::STOP);
    let _second = start_standby(&hub, &site, "second", "1h");
    finish_restarted_hook(&site, &first_hook);
    await_leader(&hub, "second");
    hub.wait("profile/web", "healthy");

    // The old leader wakes to find its hook finished. It cannot read the Lease, so only its own
    // clock can tell it to stop.
    gate.take_writes();
    gate.set_lease_requests_hang(true);
    let log_length = first.log().len();
    first.signal(Signal::CONT);
    eventually(
        || first.log()[log_length..].to_owned(),
        |new_log| {
            new_log.contains("another agent of this cluster leads")
                && new_log.contains("cannot use the Lease")
        },
    );

    // Once it can read the Lease it stands by, and it has written nothing since it woke.
    gate.set_lease_requests_hang(false);
    first.await_log("standing by, while second leads");
    assert_eq!(gate.take_writes(), Vec::<String>::new());
    assert_eq!(site.helm_history("web"), ["1 deployed"]);
    assert_eq!(hub.count_events("CloneRefused"), 0);
}

#[test]
fn a_leader_that_reaches_the_hub_but_not_the_api_server_is_replaced() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let (api_proxy, kubeconfig) = site.cluster.behind_proxy();
    let first = start_agent_with(&hub, &site, kubeconfig.path(), "first", "2s");
    await_leader(&hub, "first");

    // The leader loses the API server. A standby takes over, and installs a release.
    api_proxy.hang();
    let second = start_standby(&hub, &site, "second", "1h");
    await_leader(&hub, "second");
    hub.apply(&site.app_profile("web", "1.0.0", &json!({})));
    hub.wait("profile/web", "healthy");

    // With the API server back, the old leader stands by until the new one stops.
    api_proxy.reset();
    first.await_log("standing by, while second leads");
    second.stop();
    await_leader(&hub, "first");
    hub.wait("profile/web", "healthy");
    assert_eq!(hub.count_events("CloneRefused"), 0);
}

#[test]
fn a_deleted_lease_stays_with_its_holder_and_two_agents_with_one_name_do_not_fight_over_it() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let first = start_agent(&hub, &site, "twin", "4s");
    await_leader(&hub, "twin");

    // When the Lease is deleted, the leader recreates it as it was. The standby does not take it.
    let standby = start_standby(&hub, &site, "other", "4s");
    let acquire_time = lease_spec(&site)["acquireTime"].take();
    site.cluster
        .request("DELETE", &site.lease_path(), &Value::Null);
    let recreated = eventually(|| lease_spec(&site), Value::is_object);
    assert_eq!(recreated["acquireTime"], acquire_time);
    drop(standby);

    // A second agent with the leader's name takes the Lease. The first logs a warning, and does not
    // take it back.
    let _twin = start_agent(&hub, &site, "twin", "4s");
    first.await_log("give each an --instance of its own");
    let taken = lease_spec(&site);
    let renewed = eventually(
        || lease_spec(&site),
        |now| now["renewTime"] != taken["renewTime"],
    );
    assert_eq!(renewed["leaseTransitions"], 1);
}
