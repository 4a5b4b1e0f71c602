//! The hub's database as a whole, and its keys, are lost, damaged or put back.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use super::storage::*;
use super::*;

fn keys_alone(from: &Path, names: &[&str]) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("keys")).unwrap();
    for name in names {
        fs::copy(
            from.join("keys").join(name),
            folder.path().join("keys").join(name),
        )
        .unwrap();
    }
    folder
}

#[test]
fn a_lost_or_damaged_database_file_is_refused_at_every_start() {
    let mut hub = hub(&[]);
    hub.run("cluster create far --offline").ok();
    let sound = snapshot(&mut hub);
    let whole = fs::read(sound.path().join("hub.db")).unwrap();
    let mut torn = whole.clone();
    torn[whole.len() / 4..whole.len() / 2].fill(0x55);
    let without_tables = sound.path().join("other.db");
    fs::write(&without_tables, "").unwrap();
    sqlite(
        &without_tables,
        "CREATE TABLE other (a TEXT); DROP TABLE other",
    );
    for (content, words) in [
        (None, "hub.db is missing"),
        (Some(Vec::new()), "hub.db is empty"),
        (Some(fs::read(&without_tables).unwrap()), "hub.db is empty"),
        (
            Some(whole[..whole.len() / 2].to_vec()),
            "hub.db, is damaged",
        ),
        (Some(torn), "hub.db, is damaged"),
        (Some(noise(8_192)), "hub.db, is damaged"),
    ] {
        let folder = copy_of(sound.path());
        let database = folder.path().join("hub.db");
        content
            .map_or_else(
                || fs::remove_file(&database),
                |content| fs::write(&database, content),
            )
            .unwrap();
        assert_contains(refusal(folder.path(), &[]), words);
        at_hub(folder.path(), "admin-config").fails(1, words);
        assert_contains(refusal(folder.path(), &[]), words);
    }

    // A copy of the keys is enough to tell, and an admin can start afresh with them.
    let folder = keys_alone(sound.path(), &["ca.pem", "data.key", "in-use"]);
    assert_contains(refusal(folder.path(), &[]), "towline hub accept-loss");
    at_hub(folder.path(), "accept-loss").ok();
    assert!(
        Hub::start_in(folder, own_address(), &[])
            .items("clusters")
            .is_empty()
    );
}

#[test]
fn a_first_start_is_no_loss() {
    let keys = TempDir::new().unwrap();
    at_hub(keys.path(), "init-keys").ok();
    // As a first start leaves it when it is killed before and after it has made the file.
    for files in [&[][..], &["first-start"], &["first-start", "hub.db"]] {
        let folder = copy_of(keys.path());
        for name in files {
            fs::write(folder.path().join(name), "").unwrap();
        }
        let hub = Hub::start_in(folder, own_address(), &[]);
        assert!(
            hub.items("clusters").is_empty() && !hub.folder.path().join("first-start").exists()
        );
    }
}

#[test]
fn a_running_hub_stops_when_its_file_is_taken_away() {
    let mut first = hub(&[]);
    let older = snapshot(&mut first);
    let older_database = older.path().join("hub.db");
    first.run("cluster create far --offline").ok();
    let newer = snapshot(&mut first);
    fs::remove_file(newer.path().join("admin.yaml")).unwrap();
    for fate in ["deleted", "replaced", "cut to nothing", "overwritten"] {
        let mut hub = Hub::start_in(copy_of(newer.path()), own_address(), &[]);
        hub.run("label cluster far kept=yes").ok();
        let database = hub.folder.path().join("hub.db");
        if fate == "overwritten" {
            // Another program's checkpoint is no harm. It also leaves the log no pages to lay over the older file.
            sqlite_checkpoint(&database);
            hub.run("label cluster far kept=yes").ok();
            sqlite_checkpoint(&database);
        }
        match fate {
            "deleted" => fs::remove_file(&database).unwrap(),
            "replaced" => {
                fs::rename(copy_of(older.path()).path().join("hub.db"), &database).unwrap()
            }
            "cut to nothing" => fs::write(&database, "").unwrap(),
            _ => _ = fs::copy(&older_database, &database).unwrap(),
        }
        assert_ne!(
            hub.run("label cluster far lost=yes").code,
            Some(0),
            "{fate}"
        );
        let mut process = hub.process.take().unwrap();
        assert_eq!(process.await_exit(), Some(1), "{fate}");
        assert_contains(process.log(), &format!("hub.db was {fate}"));
        if ["deleted", "replaced"].contains(&fate) {
            for name in ["hub.db-wal", "hub.db-shm"] {
                _ = fs::remove_file(hub.folder.path().join(name));
            }
            fs::rename(hub.folder.path().join("hub.db.rescued"), &database).unwrap();
            hub.restart();
            assert_eq!(hub.get("cluster far")["metadata"]["labels"]["kept"], "yes");
        }
    }
}

#[test]
fn a_running_hub_keeps_its_keys_and_backs_up_the_right_ones() {
    let hub = hub(&[]);
    let data_key = hub.folder.path().join("keys/data.key");
    let right = fs::read(&data_key).unwrap();
    fs::write(&data_key, hex::encode([7; 32])).unwrap();
    hub.process
        .as_ref()
        .unwrap()
        .await_log("data.key is not what this hub started with");
    let restored = back_up_and_restore(&hub, || {});
    assert_eq!(
        fs::read(restored.path().join("keys/data.key")).unwrap(),
        right
    );

    fs::rename(
        hub.folder.path().join("keys"),
        hub.folder.path().join("moved"),
    )
    .unwrap();
    eventually(
        || hub.folder.path().join("keys/ca.pem").exists(),
        |exists| *exists,
    );
    eventually(
        || fs::read(&data_key).ok(),
        |found| found.as_ref() == Some(&right),
    );
    assert_contains(hub.log(), "KeyFileDamaged");
}

#[test]
fn an_emptied_postgresql_database_is_refused() {
    let postgres = Postgres::start();
    let flags = ["--database-url", &postgres.url()];
    let mut hub = hub(&flags);
    postgres.sql(
        "towline",
        "DROP SCHEMA public CASCADE; CREATE SCHEMA public",
    );
    eventually(
        || hub.run("get clusters").stderr,
        |said| said.contains("the hub's database is empty"),
    );
    hub.process = None;
    assert_contains(refusal(hub.folder.path(), &flags), "is empty, but");

    // A pod has only the keys of its Secret, which were copied before any hub used them.
    let pod = keys_alone(hub.folder.path(), &["ca.pem", "data.key"]);
    let mut later = towline(["hub", "--listen", &own_address().to_string(), "--data-dir"]);
    later.arg(pod.path()).args(flags);
    later
        .env("LD_PRELOAD", rig("libshifted_clock.so"))
        .env("CLOCK_SHIFT_SECONDS", (8 * 86_400).to_string());
    Daemon::start(&mut later).await_log("the keys are 8d old");

    at_hub(pod.path(), &format!("accept-loss {}", flags.join(" "))).ok();
    hub.restart();
    assert!(hub.items("charts").is_empty());
}

#[test]
fn a_reader_of_events_learns_of_its_gap_when_a_whole_directory_is_copied_back() {
    let mut hub = hub(&[]);
    let last_sequence =
        |hub: &Hub| hub.items("events").last().unwrap()["status"]["sequence"].clone();
    let reasons_after = |hub: &Hub, sequence: &Value| {
        let events = hub.items(&format!("events --after {sequence}"));
        Vec::from_iter(
            events
                .into_iter()
                .map(|mut event| event["spec"]["reason"].take()),
        )
    };
    hub.enrol_new("kept");
    let kept = last_sequence(&hub);
    let older = snapshot(&mut hub);
    hub.enrol_new("forgotten");
    let forgotten = last_sequence(&hub);
    assert_eq!(reasons_after(&hub, &kept), ["Enrolled"]);

    let address = hub.address;
    drop(hub);
    let hub = Hub::start_in(older, address, &[]);
    hub.enrol_new("first");
    hub.enrol_new("second");
    assert_eq!(
        reasons_after(&hub, &forgotten),
        ["EventsLost", "Enrolled", "Enrolled"]
    );
    assert_eq!(reasons_after(&hub, &kept), ["Enrolled", "Enrolled"]);
}
