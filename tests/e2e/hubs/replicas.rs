//! Several hubs on one real PostgreSQL.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::storage::*;
use super::{hub_with_chart, web_in_round};
use crate::support::*;

fn two_replicas() -> (Postgres, Hub, Hub) {
    let postgres = Postgres::start();
    let first = hub_with_chart(&["--database-url", &postgres.url()]);
    let second = first.replica();
    (postgres, first, second)
}

#[test]
fn an_operator_and_an_agent_may_use_different_replicas() {
    let (postgres, first, mut second) = two_replicas();
    let site = Site::for_hub(&first);
    let agent = site.start_agent(&second.url());
    first.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({})));

    // A diff needs a preview from the other replica's agent. It exits with 1 if anything differs.
    let changed = site.app_profile("web", "1.0.0", &json!({"replicas": 7}));
    let diff = first.run_with_input("diff -f -", changed.to_string().as_bytes());
    assert_contains(diff.fails(1, "").stdout, "+  replicas: 7");

    // What one replica has acknowledged, the other shows at once.
    for round in 0..10 {
        first.run(&format!("label cluster edge round={round}")).ok();
        let cluster = second.get("cluster edge");
        assert_eq!(cluster["metadata"]["labels"]["round"], round.to_string());
    }

    // A new admin config names the replica whose directory it came from, not the last to start.
    let line = format!("admin-config --database-url {}", postgres.url());
    let config = run_on_data_dir(first.folder.path(), &line).ok();
    assert_contains(&config, &first.url());
    assert_not_contains(&config, &second.url());

    // A clone is noticed across replicas, and so is a revocation.
    let clone = site.clone_to(Cluster::second());
    clone
        .start_agent(&first.url())
        .await_log("is taken for a clone");
    first.run("delete cluster edge").ok();
    agent.await_log("the hub no longer accepts this identity");
    assert!(second.items("clusters").is_empty());
    assert!(!second.file("hub.db").exists());

    // A hub does not start without the keys, or with a wrong URL, whose password it does not show.
    let start =
        |folder: &Path, url: &str| run(hub_command(folder).env("TOWLINE_DATABASE_URL", url), b"");
    let without_keys = tempfile::tempdir().unwrap();
    start(without_keys.path(), &postgres.url()).fails(1, "lacks its keys; copy keys/");
    let refused = start(without_keys.path(), "mysql://me:hunter2@127.0.0.1/db");
    assert_not_contains(refused.fails(2, "must be of the form").stderr, "hunter2");

    // A replica that is started without its URL does not fall back on an empty SQLite database.
    second.kill();
    start(second.folder.path(), "").fails(1, "belongs to a hub on PostgreSQL");
}

#[test]
fn a_rollout_keeps_its_limit_through_the_death_of_a_replica_and_of_the_database() {
    const CLUSTERS: usize = 12;
    const MAX_UPDATE: usize = 2;
    let (mut postgres, mut first, second) = two_replicas();

    // Every agent knows both replicas, and half of them try each one first.
    let mut fleet = SimulatedFleet::default();
    let token = first.create_token(&format!("--label env=fv --uses {CLUSTERS}"));
    let mut urls = [first.url(), second.url()];
    for _ in 0..CLUSTERS {
        fleet.add_with_token(&urls, &token);
        urls.reverse();
    }
    fleet.await_connected();
    first.apply_until_healthy(&web_in_round(1));

    // A rollout begins, in which each cluster keeps updating until the test lets it finish.
    fleet.stay_progressing();
    let spec = json!({"profile": "web", "stages": [{"name": "all", "maxUpdate": MAX_UPDATE}]});
    let rollout = towline_manifest("Rollout", "web", &spec);
    first.apply(&json!([web_in_round(2), rollout]));

    // Every look at the fleet checks the limit.
    let updating_agents = || {
        let agents = fleet.agents.iter();
        let updating: Vec<_> = agents.filter(|agent| agent.is_progressing()).collect();
        let count = updating.len();
        assert!(count <= MAX_UPDATE, "{count} update at once");
        updating
    };
    for done in 0..CLUSTERS {
        eventually_eq(|| updating_agents().len(), MAX_UPDATE.min(CLUSTERS - done));
        if done == 3 {
            first.run("label cluster site-5 said=before-the-kill").ok();
            first.kill();
        }
        if done == 6 {
            let label = "label cluster site-6 said=before-the-crash";
            second.run(label).ok();
            postgres.stop();
            eventually_eq(|| second.metric("database_up"), 0);
            assert_contains(second.scrape("/readyz"), "503");
            postgres.restart();
        }
        updating_agents()[0].become_healthy();
    }

    // The rollout ends, and the labels that were set just before each failure are still there.
    second.wait("profile/web", "healthy");
    assert_contains(second.run("rollout status web").ok(), "12/12");
    assert_eq!(second.names("clusters -l said"), ["site-5", "site-6"]);
}

#[test]
fn a_dump_that_is_put_back_under_running_hubs_downgrades_nothing() {
    let (postgres, first, second) = two_replicas();
    let fleet = SimulatedFleet::start(&first, &[second.url()], 2);
    first.apply_until_healthy(&web_in_round(1));
    let dump = postgres.dump();
    first.apply_until_healthy(&web_in_round(2));
    let stamps_before = fleet.stamps();

    // After the dump is loaded, four changes take the hub's counters past those of the agents.
    postgres.load_dump(&dump);
    for round in 3..7 {
        eventually_succeeds(|| first.try_apply(&web_in_round(round)));
    }

    // Both clusters are held, and get nothing until they are resumed.
    for name in ["site-0", "site-1"] {
        first.await_cluster(name, |status| status["held"] == true);
    }
    assert_eq!(fleet.stamps(), stamps_before);
    first.run("resume cluster --all").ok();
    second.wait("profile/web", "healthy");
}

#[test]
fn a_cluster_that_is_connected_only_in_a_loaded_dump_shows_as_disconnected() {
    let (postgres, first, second) = two_replicas();
    let fleet = SimulatedFleet::start(&first, &[second.url()], 1);
    first.run("label cluster site-0 era=old").ok();
    let dump = postgres.dump();

    // The agent leaves after the dump was made. The label shows which state the hub is serving.
    drop(fleet);
    first.await_disconnected("site-0");
    first.run("label cluster site-0 era=new").ok();

    postgres.load_dump(&dump);
    let expected = ["era=old", "database was put back", "no, last seen"];
    eventually(
        || first.run("describe cluster site-0").stdout,
        |description| expected.iter().all(|part| description.contains(part)),
    );
}

#[test]
fn running_hubs_recover_when_a_backup_is_restored_into_their_emptied_database() {
    let (postgres, first, second) = two_replicas();
    let _fleet = SimulatedFleet::start(&first, &[second.url()], 2);
    first.apply_until_healthy(&web_in_round(1));
    let files = tempfile::tempdir().unwrap();
    let backup = files.path().join("backup");
    back_up(&first, &backup).ok();
    postgres.sql("postgres", "DROP DATABASE towline WITH (FORCE)");
    postgres.sql("postgres", "CREATE DATABASE towline");

    // A restore that fails leaves empty tables, which both hubs notice.
    let url = postgres.url();
    let flags = ["--database-url", &url];
    let data_dir = files.path().join("restored");
    let truncated = files.path().join("backup.cut");
    let bytes = fs::read(&backup).unwrap();
    fs::write(&truncated, &bytes[..bytes.len() - 20]).unwrap();
    restore(&truncated, &data_dir, &flags, "").fails(1, "cut short");
    first.await_log("the hub's database is empty");
    second.await_log("the hub's database is empty");

    // After a good restore and a confirmation, both hubs work again without a restart.
    restore(&backup, &data_dir, &flags, "").ok();
    run_on_data_dir(&data_dir, &format!("confirm --all --database-url {url}")).ok();
    for hub in [&first, &second] {
        let count_clusters = || hub.run("get clusters").stdout.matches("site-").count();
        eventually_eq(count_clusters, 2);
    }
    first.apply_until_healthy(&web_in_round(2));
}
