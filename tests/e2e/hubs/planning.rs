//! What a change makes the hub plan, and what a long or a bad plan leaves alone. These tests count
//! work and do not time it, which `scripts/bench fleet` does.

use std::fs;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::storage::run_sql;
use super::{declare_shops, hub_with_chart, slow_profile, start_apply};
use crate::support::*;

const SITES: usize = 10;

fn templated_profile(name: &str, values: &str) -> Value {
    let mut profile = profile_for_chart(name, REPOSITORY, "app", "1.0.0");
    profile["spec"]["helmCharts"][0]["values"] = values.into();
    profile
}

fn site(number: usize, store: &str) -> Value {
    let spec = json!({"variables": {"store": store}});
    let mut manifest = towline_manifest("Cluster", &format!("site-{number}"), &spec);
    manifest["metadata"]["labels"] = json!({"env": "fv"});
    manifest
}

fn login(number: usize, password: &str) -> Value {
    let values = format!("password: {password}");
    referenced_object("Secret", &format!("site-{number}-login"), values)
}

/// Returns the sites with their Secrets, and four profiles that each read something else.
fn folder() -> Value {
    let mut with_login = templated_profile("login", "");
    with_login["spec"]["helmCharts"][0]["valuesFrom"] =
        json!([{"kind": "Secret", "name": "{{ .ClusterName }}-login"}]);
    let mut manifests = vec![
        with_login,
        templated_profile("plain", "same: everywhere"),
        templated_profile("store", "store: {{ .Cluster.spec.variables.store }}"),
        templated_profile(
            "ring",
            r#"ring: ring-{{ index .Cluster.metadata.labels "ring" }}"#,
        ),
    ];
    for number in 0..SITES {
        manifests.push(site(number, "first"));
        manifests.push(login(number, "first-password"));
    }
    json!(manifests)
}

/// The number of clusters that were planned, and the number of profiles rendered for them.
#[derive(Debug, PartialEq)]
struct Work {
    plans: u64,
    expansions: u64,
}

const fn work(plans: u64, expansions: u64) -> Work {
    Work { plans, expansions }
}

fn work_of<T>(hub: &Hub, change: impl FnOnce() -> T) -> Work {
    let plans_before = hub.metric("plans_total");
    let expansions_before = hub.metric("expansions_total");
    change();
    Work {
        plans: hub.metric("plans_total") - plans_before,
        expansions: hub.metric("expansions_total") - expansions_before,
    }
}

#[track_caller]
fn await_at_site_0(fleet: &SimulatedFleet, text: &str) {
    let assignment = || String::from_utf8_lossy(&fleet.site_0_assignment()).into_owned();
    eventually_contains(assignment, text);
}

fn a_change_renders_only_what_read_it(mut hub: Hub) {
    let fleet = SimulatedFleet::start(&hub, &[hub.url()], SITES);
    hub.apply(&folder());
    await_at_site_0(&fleet, "first-password");

    // What each plan has read is stored with it.
    hub.restart();
    assert_eq!(work_of(&hub, || hub.apply(&folder())), work(0, 0));

    let new_login = || hub.apply(&login(0, "second-password"));
    assert_eq!(work_of(&hub, new_login), work(1, 1));
    await_at_site_0(&fleet, "second-password");

    // A template that reads labels depends on the manifest too, whose `templateData` can add some.
    let new_variable = || hub.apply(&site(0, "second-store"));
    assert_eq!(work_of(&hub, new_variable), work(1, 2));
    await_at_site_0(&fleet, "second-store");

    let new_label = || hub.run("label cluster site-0 ring=canary").ok();
    assert_eq!(work_of(&hub, new_label), work(1, 1));
    await_at_site_0(&fleet, "ring-canary");

    let unread_secret = || hub.apply(&login(SITES, "nobody-reads-this"));
    assert_eq!(work_of(&hub, unread_secret), work(0, 0));

    // A profile that reads nothing of a cluster is rendered once for all of them.
    let sites = SITES as u64;
    let plain = || hub.apply(&templated_profile("plain", "same: still"));
    assert_eq!(work_of(&hub, plain), work(sites, 1));
    let named = || hub.apply(&templated_profile("plain", "own: of-{{ .ClusterName }}"));
    assert_eq!(work_of(&hub, named), work(sites, sites));
    await_at_site_0(&fleet, "of-site-0");

    // A Secret that is missing was read too, so its return is noticed.
    hub.run("delete secret site-0-login").ok();
    let message = &hub.get("release login --cluster site-0")["status"]["message"];
    assert_contains(message, "site-0-login");
    let returned_login = || hub.apply(&login(0, "third-password"));
    assert_eq!(work_of(&hub, returned_login), work(1, 1));
    await_at_site_0(&fleet, "third-password");
}

#[test]
fn a_change_renders_only_what_read_it_on_sqlite() {
    a_change_renders_only_what_read_it(hub_with_chart(&[]));
}

#[test]
fn a_change_renders_only_what_read_it_on_postgresql() {
    let postgres = Postgres::start();
    a_change_renders_only_what_read_it(hub_with_chart(&["--database-url", &postgres.url()]));
}

#[test]
fn a_runaway_template_blocks_only_its_own_profile() {
    let hub = hub_with_chart(&[]);
    let fleet = SimulatedFleet::start(&hub, &[hub.url()], 1);
    hub.apply_until_healthy(&templated_profile("bad", "a: still-good"));

    let runaway = "a: {{ snakecase (repeat 15000000 `a-`) }}";
    let both = json!([
        templated_profile("bad", runaway),
        templated_profile("good", "b: {{ .ClusterName }}"),
    ]);
    hub.try_apply(&both)
        .succeeds_saying("the change blocks profile bad: on site-0");
    hub.wait("profile/good", "healthy");

    assert_contains(hub.await_state("bad", "Blocked"), "limit");
    await_at_site_0(&fleet, "still-good");
    assert!(hub.count_events("TemplateStopped") > 0);
    hub.await_log("profile bad is blocked");

    hub.apply_until_healthy(&templated_profile("bad", "a: mended"));
}

#[test]
fn a_long_plan_holds_up_nothing_and_ends_with_its_command() {
    let hub = hub_with_chart(&[]);
    let mut fleet = SimulatedFleet::start(&hub, &[hub.url()], 1);
    declare_shops(&hub, 5_000);
    let apply = start_apply(&hub, &slow_profile());
    eventually(|| hub.metric("expansions_total"), |count| *count > 0);

    // A label, another profile, its report and an enrolment all go through.
    hub.run("label cluster site-0 env=other").ok();
    let mut other = templated_profile("other", "own: {{ .ClusterName }}");
    other["spec"]["clusterSelector"]["matchLabels"]["env"] = "other".into();
    hub.apply_until_healthy(&other);
    fleet.add_with_token(&[hub.url()], &hub.create_token(""));
    fleet.await_connected();
    assert_eq!(hub.names("profiles"), ["other"]);

    drop(apply);
    eventually(|| workers_of(&hub), Vec::is_empty);
    assert_eq!(hub.names("profiles"), ["other"]);
}

#[test]
fn a_long_plan_finishes_under_writes_that_spoil_it() {
    let hub = hub_with_chart(&[]);
    let fleet = SimulatedFleet::start(&hub, &[hub.url()], 1);
    declare_shops(&hub, 10);
    let mut profile = slow_profile();
    let values = &mut profile["spec"]["helmCharts"][0]["values"];
    let visit = r#"visit: number-{{ index .Cluster.metadata.labels "visit" }}-end"#;
    *values = format!("{}\n{visit}", values.as_str().unwrap()).into();

    let last_visit = thread::scope(|scope| {
        let applying = scope.spawn(|| hub.apply(&profile));
        let mut visit = 0;
        while !applying.is_finished() {
            visit += 1;
            hub.run(&format!("label cluster site-0 visit={visit}")).ok();
        }
        visit
    });
    await_at_site_0(&fleet, &format!("number-{last_visit}-end"));
    assert_eq!(hub.items("releases").len(), 11);
}

/// Returns the ids of the hub's child processes that still run.
fn workers_of(hub: &Hub) -> Vec<Pid> {
    let threads = format!("/proc/{}/task", hub.process.as_ref().unwrap().id());
    let mut workers = Vec::new();
    for thread in fs::read_dir(threads).unwrap() {
        // A thread may end while this looks.
        let children = fs::read_to_string(thread.unwrap().path().join("children"));
        for id in children.unwrap_or_default().split_whitespace() {
            let command = fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default();
            if !command.is_empty() {
                workers.extend(Pid::from_raw(id.parse().unwrap()));
            }
        }
    }
    workers
}

#[track_caller]
fn assert_no_release_is_blocked(hub: &Hub, count: usize) {
    let releases = hub.items("releases");
    assert_eq!(releases.len(), count);
    for release in releases {
        assert_eq!(release["status"]["state"], "Pending", "{release}");
    }
}

#[test]
fn a_worker_that_is_killed_costs_a_plan_nothing() {
    let hub = hub_with_chart(&[]);
    declare_shops(&hub, 40);
    let mut apply = start_apply(&hub, &slow_profile());
    eventually(|| hub.metric("expansions_total"), |count| *count > 0);

    let workers = eventually(|| workers_of(&hub), |workers| !workers.is_empty());
    // The worker may have been retired since.
    _ = kill_process(workers[0], Signal::KILL);
    assert_eq!(apply.await_exit(), Some(0));
    assert_no_release_is_blocked(&hub, 40);
}

#[test]
fn a_replica_shares_a_plan_and_its_death_loses_nothing() {
    let postgres = Postgres::start();
    let first = hub_with_chart(&["--database-url", &postgres.url()]);
    let mut second = first.replica();
    declare_shops(&first, 80);

    let mut apply = start_apply(&first, &slow_profile());
    eventually(|| second.metric("expansions_total"), |count| *count > 0);
    second.kill();
    assert_eq!(apply.await_exit(), Some(0));
    first.await_log("another replica's share of a plan is taken back");
    assert_no_release_is_blocked(&first, 80);
}

/// Kills the hub's workers until it has blocked the one cluster that `profile` selects.
fn apply_with_dying_workers(hub: &Hub, profile: &Value) {
    let mut apply = start_apply(hub, profile);
    let has_ended = |log: String| log.contains("profile/web");
    while !has_ended(apply.log()) {
        for worker in workers_of(hub) {
            _ = kill_process(worker, Signal::KILL);
        }
        // A render takes many times as long as this, so none can finish in between.
        thread::sleep(Duration::from_millis(5));
        assert_not_contains(apply.log(), "error");
    }
    apply.await_log("died twice");
    assert_eq!(apply.await_exit(), Some(0));
}

#[test]
fn a_render_that_was_stopped_is_tried_again_by_an_apply_and_by_the_hub() {
    let mut hub = hub_with_chart(&[]);
    declare_shops(&hub, 1);
    let profile_in_round = |round: u32| {
        let slow_step = r#"{{ derivePassword 1 "long" "seed" "app" "site" | quote }}"#;
        let steps = (0..6).map(|step| format!("r{round}s{step}: {slow_step}\n"));
        templated_profile("web", &steps.collect::<String>())
    };

    apply_with_dying_workers(&hub, &profile_in_round(1));
    assert_contains(hub.apply(&profile_in_round(1)), "unchanged");
    assert_no_release_is_blocked(&hub, 1);

    apply_with_dying_workers(&hub, &profile_in_round(2));
    hub.restart();
    hub.await_state("web", "Pending");
}

fn count_rows(hub: &Hub, table: &str) -> usize {
    run_sql(&hub.file("hub.db"), &format!("SELECT id FROM {table}")).len()
}

#[test]
fn a_large_preview_stores_nothing() {
    let hub = hub_with_chart(&[]);
    declare_shops(&hub, 3_000);
    let profile = templated_profile("web", "own: {{ .ClusterName }}").to_string();
    let dry_run = hub.run_with_input("apply -f - --dry-run", profile.as_bytes());
    assert_contains(dry_run.ok(), "3000 clusters");
    hub.run_with_input("diff -f -", profile.as_bytes())
        .fails(1, "");
    assert_eq!(count_rows(&hub, "parts"), 0);
    assert_eq!(count_rows(&hub, "dictionaries"), 0);
}

#[test]
fn the_values_of_a_deleted_cluster_do_not_stay_as_a_dictionary() {
    let mut hub = hub_with_chart(&["--retention=1s"]);
    declare_shops(&hub, 6);
    hub.apply(&templated_profile("web", "own: {{ .ClusterName }}"));
    let database = hub.file("hub.db");

    // Each round deletes the cluster whose values are the dictionary of the others.
    for remaining in [5, 4] {
        let select = "SELECT cluster FROM placements, dictionaries WHERE instr(body, id) > 0";
        let owner = run_sql(&database, select).remove(0);
        let old = run_sql(&database, "SELECT id FROM dictionaries");
        hub.run(&format!("delete cluster {owner}")).ok();
        eventually(
            || run_sql(&database, "SELECT id FROM dictionaries"),
            |ids| ids.len() == 1 && *ids != old,
        );
        assert_eq!(count_rows(&hub, "parts"), remaining);
    }

    hub.restart();
    for name in hub.names("clusters") {
        hub.run(&format!("images --cluster {name}")).ok();
    }
}
