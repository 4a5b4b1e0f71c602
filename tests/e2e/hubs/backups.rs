//! Backups, and hubs that are killed or run out of disk.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tempfile::TempDir;

use super::*;

const PASSPHRASE: &str = "correct horse battery";

fn restore(backup: &Path, folder: &Path, flags: &[&str], passphrase: &str) -> Outcome {
    run(
        towline(["restore"])
            .arg(backup)
            .arg("--data-dir")
            .arg(folder)
            .args(flags)
            .env("TOWLINE_PASSPHRASE", passphrase),
        b"",
    )
}

#[test]
fn a_fleet_moves_from_sqlite_to_postgresql_and_back_without_a_change() {
    let mut hub = hub(&[]);
    let postgres = Postgres::start();
    let files = TempDir::new().unwrap();
    let site = Site::of(&hub);
    let backup = files.path().join("backup");
    let old_config = files.path().join("admin.yaml");
    let agent = site.start(&hub.url());
    converge(&hub, &site.app("web", "1.0.0", &json!({})));
    fs::copy(hub.config(), &old_config).unwrap();
    let url = postgres.url();
    for flags in [&["--database-url", &url][..], &[]] {
        hub.run_with(
            &format!("backup -o {} --passphrase-file -", backup.display()),
            PASSPHRASE.as_bytes(),
        )
        .ok();
        let address = hub.address;
        let folder = TempDir::new().unwrap();
        drop(hub);
        restore(&backup, folder.path(), flags, "").fails(1, "it is encrypted");
        restore(&backup, folder.path(), flags, "another passphrase")
            .fails(1, "the passphrase is wrong");
        restore(&backup, folder.path(), flags, PASSPHRASE).ok();
        restore(&backup, folder.path(), flags, PASSPHRASE).fails(1, "is not empty");
        storage::at_hub(folder.path(), &format!("confirm --all {}", flags.join(" "))).ok();
        hub = Hub::start_in(folder, address, flags);
        hub.wait("profile/web", "healthy");
    }
    restore(
        &backup,
        &files.path().join("again"),
        &["--database-url", &url],
        PASSPHRASE,
    )
    .fails(1, "has a hub already");
    assert_contains(
        hub.run(&format!("--config {} get clusters", old_config.display()))
            .ok(),
        "edge",
    );
    assert_eq!(
        (
            site.history("web").len(),
            hub.count_events("Held"),
            hub.metric("assignments_sent_total")
        ),
        (1, 0, 0)
    );
    converge(&hub, &site.app("web", "1.0.0", &json!({"replicas": 2})));
    agent.stop();
}

#[test]
fn a_backup_that_fails_says_whether_the_hub_or_the_disk_refused() {
    let hub = hub(&[]);
    let files = TempDir::new().unwrap();
    let [viewer, backup] =
        ["viewer.yaml", "backup"].map(|name| files.path().join(name).display().to_string());
    fs::write(&viewer, hub.run("operator create ann --role viewer").ok()).unwrap();
    let refused = hub.run(&format!("--config {viewer} backup -o {backup}"));
    assert!(
        !refused.stderr.contains("cannot write"),
        "{}",
        refused.stderr
    );
    refused.fails(1, "viewer");
    hub.run(&format!("backup -o {backup}/missing"))
        .fails(1, "cannot write");
    assert!(!Path::new(&backup).exists());
}

#[test]
fn a_backup_that_is_damaged_restores_nothing() {
    let hub = hub(&[]);
    let files = TempDir::new().unwrap();
    let backup = files.path().join("backup");
    let folder = files.path().join("hub");
    hub.run(&format!("backup -o {}", backup.display()))
        .fails(0, "is not encrypted");
    let whole = fs::read(&backup).unwrap();
    let flipped = |at: usize| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat();
    for bytes in [
        whole[..whole.len() / 2].to_vec(),
        whole[..whole.len() - 1].to_vec(),
        flipped(whole.len() / 2),
        flipped(whole.len() - 6),
        b"text".to_vec(),
        Vec::new(),
    ] {
        fs::write(&backup, bytes).unwrap();
        restore(&backup, &folder, &[], "").fails(1, "cannot restore");
        assert!(fs::read_dir(&folder).map_or(true, |mut entries| entries.next().is_none()));
    }
}

#[test]
fn an_offline_site_takes_no_bundle_from_a_hub_that_has_lost_history() {
    let mut hub = hub(&[]);
    let files = TempDir::new().unwrap();
    let site = Site::new(Cluster::first(), "far", String::new());
    let file = |name: &str| files.path().join(name).display().to_string();
    hub.run("cluster create far --offline --label env=fv").ok();
    fs::write(file("key"), hub.run("bundle key").ok()).unwrap();
    let mut agent = towline([
        "agent",
        "--cluster-name=far",
        "--bundle-key",
        &file("key"),
        "--namespace",
        &site.state_namespace,
        "--kubeconfig",
    ]);
    let agent = Daemon::start(agent.arg(&site.cluster.kubeconfig));
    agent.await_log("the agent has started");
    let carry = |hub: &Hub, replicas: u32| {
        hub.apply(&site.app("web", "1.0.0", &json!({"replicas": replicas})));
        hub.run(&format!(
            "bundle create --cluster far -o {}",
            file("bundle")
        ))
        .ok();
        site.run(&format!("bundle import {} --wait", file("bundle")))
    };
    hub.run(&format!("backup -o {}", file("backup"))).ok();
    carry(&hub, 2).ok();

    // One that is restored knows, and one that is copied back does not.
    let folder = TempDir::new().unwrap();
    restore(file("backup").as_ref(), folder.path(), &[], "")
        .fails(0, "1 offline site will get no bundle");
    hub = Hub::start_in(folder, own_address(), &[]);
    hub.run(&format!(
        "bundle create --cluster far -o {}",
        file("bundle")
    ))
    .fails(1, "is held");
    hub.run("resume cluster far").ok();
    hub.run(&format!(
        "bundle create --cluster far -o {}",
        file("bundle")
    ))
    .fails(1, "is not confirmed");
    site.run(&format!("bundle receipt -o {}", file("receipt")))
        .ok();
    hub.run(&format!("bundle acknowledge {}", file("receipt")))
        .fails(1, "is not confirmed");
    storage::at_hub(hub.folder.path(), "confirm cluster/far").ok();
    (3..6).for_each(|replicas| {
        _ = hub.apply(&site.app("web", "1.0.0", &json!({"replicas": replicas})))
    });
    carry(&hub, 1).fails(1, "it has lost history; take it a receipt");

    site.run(&format!("bundle receipt -o {}", file("receipt")))
        .ok();
    hub.run(&format!("bundle acknowledge {}", file("receipt")))
        .ok();
    assert_eq!(site.get("deployments/web")["spec"]["replicas"], 2);
    hub.run("resume cluster far").ok();
    carry(&hub, 1).ok();
}

#[test]
fn neither_a_kill_nor_a_full_disk_loses_what_was_acknowledged() {
    let mut hub = hub(&[]);
    let _crowd = Crowd::of(&hub, &[hub.url()], 5);
    let config = hub.config();
    let apply = |index: usize| {
        let manifests = json!([
            source(
                "ConfigMap",
                &format!("c{index:04}"),
                hex::encode(noise(20_000))
            ),
            web(index)
        ]);
        run(
            towline(["apply", "-f", "-"]).env("TOWLINE_CONFIG", &config),
            manifests.to_string().as_bytes(),
        )
    };
    let check = |hub: &Hub, acknowledged: usize| {
        let stored = names(hub, "configmaps").len();
        let values = hub.get("profile web")["spec"]["helmCharts"][0]["values"].take();
        // The one that was under way may have been stored too, but only whole.
        assert!(
            (acknowledged..=acknowledged + 1).contains(&stored)
                && values == format!("round: {}", stored - 1),
            "{acknowledged} {stored} {values}"
        );
        stored
    };
    let mut stored = 0;
    for _ in 0..3 {
        let count = std::sync::atomic::AtomicUsize::new(stored);
        let first = stored;
        std::thread::scope(|scope| {
            scope.spawn(|| {
                (first..)
                    .take_while(|index| apply(*index).code == Some(0))
                    .for_each(|_| _ = count.fetch_add(1, Relaxed))
            });
            eventually(|| count.load(Relaxed), |count| *count > first + 2);
            hub.process = None;
        });
        hub.restart();
        stored = check(&hub, count.into_inner());
    }

    let process = Pid::from_raw(hub.process.as_ref().unwrap().id() as i32);
    let limit = |bytes| {
        prlimit(
            process,
            Resource::Fsize,
            Rlimit {
                current: bytes,
                maximum: None,
            },
        )
        .unwrap()
    };
    limit(Some(
        fs::metadata(hub.folder.path().join("hub.db-wal"))
            .unwrap()
            .len()
            + 200_000,
    ));
    let (acknowledged, refusal) = (stored..)
        .map(|index| (index, apply(index)))
        .find(|(_, outcome)| outcome.code != Some(0))
        .unwrap();
    refusal.fails(1, "the hub's database failed");
    assert_eq!(check(&hub, acknowledged), acknowledged);
    limit(None);
    apply(acknowledged).ok();
    hub.restart();
    assert_eq!(check(&hub, acknowledged + 1), acknowledged + 1);
    hub.wait("profile/web", "healthy");
}
