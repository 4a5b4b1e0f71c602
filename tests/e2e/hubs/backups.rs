//! Backups and restores, and hubs that are killed or run out of disk.

use std::fs;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::storage::*;
use super::{hub_with_chart, web_in_round};
use crate::support::*;

const PASSPHRASE: &str = "correct horse battery";

#[test]
fn a_fleet_moves_from_sqlite_to_postgresql_and_back_without_a_change() {
    let mut hub = hub_with_chart(&[]);
    let postgres = Postgres::start();
    let site = Site::for_hub(&hub);
    let agent = site.start_agent(&hub.url());
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({})));
    let files = TempDir::new().unwrap();
    let backup = files.path().join("backup");
    let original_config = files.path().join("admin.yaml");
    fs::copy(hub.config(), &original_config).unwrap();

    // Each move is an encrypted backup, and a restore for a new hub at the same address.
    let on_postgres = ["--database-url", &postgres.url()];
    let on_sqlite = [];
    for flags in [&on_postgres[..], &on_sqlite] {
        let line = format!("backup -o {} --passphrase-file -", backup.display());
        hub.run_with_input(&line, PASSPHRASE.as_bytes()).ok();
        let address = hub.address;
        drop(hub);

        // A restore needs the right passphrase, and does not overwrite an earlier one.
        let folder = TempDir::new().unwrap();
        let restore_with = |passphrase| restore(&backup, folder.path(), flags, passphrase);
        restore_with("").fails(1, "it is encrypted");
        restore_with("another passphrase").fails(1, "the passphrase is wrong");
        restore_with(PASSPHRASE).ok();
        restore_with(PASSPHRASE).fails(1, "is not empty");

        run_on_data_dir(folder.path(), &format!("confirm --all {}", flags.join(" "))).ok();
        hub = Hub::start_in(folder, address, flags);
        hub.wait("profile/web", "healthy");
    }

    // A restore does not overwrite a PostgreSQL database either.
    let new_folder = files.path().join("again");
    restore(&backup, &new_folder, &on_postgres, PASSPHRASE).fails(1, "has a hub already");

    // The first admin's config still works, the site has noticed nothing, and changes reach it.
    let list = format!("--config {} get clusters", original_config.display());
    assert_contains(hub.run(&list).ok(), "edge");
    assert_eq!(site.helm_history("web").len(), 1);
    assert_eq!(hub.count_events("Held"), 0);
    assert_eq!(hub.metric("assignments_sent_total"), 0);
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({"replicas": 2})));
    agent.stop();
}

#[test]
fn a_backup_that_fails_says_whether_the_hub_or_the_disk_refused() {
    let hub = hub_with_chart(&[]);
    let files = TempDir::new().unwrap();
    let backup = files.path().join("backup");

    // The hub refuses a viewer.
    let viewer = hub.create_operator("ann", "viewer");
    let line = format!(
        "--config {} backup -o {}",
        viewer.display(),
        backup.display()
    );
    assert_not_contains(hub.run(&line).fails(1, "viewer").stderr, "cannot write");

    // The disk refuses a folder that does not exist. Neither attempt leaves a file.
    back_up(&hub, &backup.join("missing")).fails(1, "cannot write");
    assert!(!backup.exists());
}

#[test]
fn a_damaged_backup_restores_nothing() {
    let hub = hub_with_chart(&[]);
    let files = TempDir::new().unwrap();
    let backup = files.path().join("backup");
    let folder = files.path().join("hub");
    back_up(&hub, &backup).succeeds_saying("is not encrypted");

    let intact = fs::read(&backup).unwrap();
    let length = intact.len();
    let with_byte_flipped = |offset: usize| {
        let mut bytes = intact.clone();
        bytes[offset] = !bytes[offset];
        bytes
    };
    for damaged in [
        intact[..length / 2].to_vec(),
        intact[..length - 1].to_vec(),
        with_byte_flipped(length / 2),
        // This byte is in gzip's checksum, so all of the data is read before the error shows.
        with_byte_flipped(length - 6),
        b"text".to_vec(),
        Vec::new(),
    ] {
        fs::write(&backup, damaged).unwrap();
        restore(&backup, &folder, &[], "").fails(1, "cannot restore");
        let files_left = fs::read_dir(&folder).map_or(0, Iterator::count);
        assert_eq!(files_left, 0);
    }
}

#[test]
fn an_offline_site_takes_no_bundle_from_a_hub_that_has_lost_history() {
    let mut hub = hub_with_chart(&[]);
    let files = TempDir::new().unwrap();
    let path = |name: &str| files.path().join(name).display().to_string();
    let site = Site::new(Cluster::first(), "far", String::new());
    hub.run("cluster create far --offline --label env=fv").ok();
    fs::write(path("key"), hub.run("bundle key").ok()).unwrap();
    let agent = Daemon::start(
        towline(["agent", "--cluster-name=far"])
            .args(["--bundle-key", &path("key")])
            .args(["--namespace", &site.state_namespace])
            .arg("--kubeconfig")
            .arg(&site.cluster.kubeconfig),
    );
    agent.await_log("the agent has started");

    let web = |replicas: u32| site.app_profile("web", "1.0.0", &json!({"replicas": replicas}));
    let create_bundle = format!("bundle create --cluster far -o {}", path("bundle"));
    let import_bundle = format!("bundle import {} --wait", path("bundle"));
    let create_receipt = format!("bundle receipt -o {}", path("receipt"));
    let acknowledge_receipt = format!("bundle acknowledge {}", path("receipt"));
    let deliver = |hub: &Hub, profile: &Value| {
        hub.apply(profile);
        hub.run(&create_bundle).ok();
        site.run(&import_bundle)
    };

    // The site gets a bundle that the backup does not know of.
    let backup = files.path().join("backup");
    back_up(&hub, &backup).ok();
    deliver(&hub, &web(2)).ok();

    // The restored hub makes no bundle until the cluster is both resumed and confirmed, and takes
    // no receipt until it is confirmed.
    let folder = TempDir::new().unwrap();
    restore(&backup, folder.path(), &[], "").succeeds_saying("1 offline site will get no bundle");
    hub = Hub::start_in(folder, unique_address(), &[]);
    hub.run(&create_bundle).fails(1, "is held");
    hub.run("resume cluster far").ok();
    hub.run(&create_bundle).fails(1, "is not confirmed");
    site.run(&create_receipt).ok();
    hub.run(&acknowledge_receipt).fails(1, "is not confirmed");
    run_on_data_dir(hub.folder.path(), "confirm cluster/far").ok();

    // The hub now acts like one whose files were copied back, which cannot know of its loss. The
    // site refuses its bundle, even though the hub's counter has passed the site's.
    for replicas in 3..6 {
        hub.apply(&web(replicas));
    }
    deliver(&hub, &web(1)).fails(1, "it has lost history; take it a receipt");

    // A receipt tells the hub what the site has. Once the cluster is resumed, bundles work again.
    site.run(&create_receipt).ok();
    hub.run(&acknowledge_receipt).ok();
    assert_eq!(site.get("deployments/web")["spec"]["replicas"], 2);
    hub.run("resume cluster far").ok();
    deliver(&hub, &web(1)).ok();
}

/// Returns change number `index`, which adds a ConfigMap and sets the profile's round to `index`.
fn numbered_change(index: usize) -> Value {
    let name = format!("c{index:04}");
    let config_map = referenced_object("ConfigMap", &name, hex::encode(random_bytes(20_000)));
    json!([config_map, web_in_round(index)])
}

/// Returns how many numbered changes the hub has stored. It must have every acknowledged one. It
/// may have the one that was under way too, but only whole.
#[track_caller]
fn count_stored_changes(hub: &Hub, acknowledged: usize) -> usize {
    let stored = hub.items("configmaps").len();
    assert!(
        stored == acknowledged || stored == acknowledged + 1,
        "{acknowledged} changes were acknowledged, and {stored} stored"
    );
    let values = hub.get("profile web")["spec"]["helmCharts"][0]["values"].take();
    assert_eq!(values, format!("round: {}", stored - 1));
    stored
}

/// Applies numbered changes from `first` on, and kills the hub in the middle of that. It returns
/// the number of the first change that was not acknowledged.
fn kill_during_changes(hub: &mut Hub, first: usize) -> usize {
    let next = AtomicUsize::new(first);
    let mut apply = hub.command("apply -f -");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            loop {
                let change = numbered_change(next.load(Relaxed)).to_string();
                if run(&mut apply, change.as_bytes()).code != Some(0) {
                    break;
                }
                next.fetch_add(1, Relaxed);
            }
        });
        eventually(|| next.load(Relaxed), |next| *next > first + 2);
        hub.kill();
    });
    next.into_inner()
}

/// Limits the size of any file that the hub writes, which stands in for a full disk.
fn limit_file_size(hub: &Hub, bytes: Option<u64>) {
    let process = Pid::from_raw(hub.process.as_ref().unwrap().id() as i32);
    let limit = Rlimit {
        current: bytes,
        maximum: None,
    };
    prlimit(process, Resource::Fsize, limit).unwrap();
}

#[test]
fn neither_a_kill_nor_a_full_disk_loses_what_was_acknowledged() {
    let mut hub = hub_with_chart(&[]);
    let _fleet = SimulatedFleet::start(&hub, &[hub.url()], 5);

    let mut stored = 0;
    for _ in 0..3 {
        let acknowledged = kill_during_changes(&mut hub, stored);
        hub.restart();
        stored = count_stored_changes(&hub, acknowledged);
    }

    // The disk fills after a few more changes. The change that does not fit leaves no trace.
    let log_size = fs::metadata(hub.file("hub.db-wal")).unwrap().len();
    limit_file_size(&hub, Some(log_size + 200_000));
    let refusal = loop {
        let outcome = hub.try_apply(&numbered_change(stored));
        if outcome.code != Some(0) {
            break outcome;
        }
        stored += 1;
    };
    refusal.fails(1, "the hub's database failed");
    assert_eq!(count_stored_changes(&hub, stored), stored);

    // Once there is room, the same process stores that change, and it survives a kill.
    limit_file_size(&hub, None);
    hub.apply(&numbered_change(stored));
    stored += 1;
    hub.restart();
    assert_eq!(count_stored_changes(&hub, stored), stored);
    hub.wait("profile/web", "healthy");
}
