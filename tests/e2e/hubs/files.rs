//! The hub's whole database, or its keys, are lost, damaged or put back. `tables` does the same to
//! single tables.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use super::hub_with_chart;
use super::storage::*;
use crate::support::*;

/// Makes a data directory that has only these files from the folder `keys` of `original`.
fn data_dir_with_keys(original: &Path, names: &[&str]) -> TempDir {
    let folder = TempDir::new().unwrap();
    let keys = folder.path().join("keys");
    fs::create_dir(&keys).unwrap();
    for name in names {
        fs::copy(original.join("keys").join(name), keys.join(name)).unwrap();
    }
    folder
}

#[test]
fn a_lost_or_damaged_database_file_is_refused_at_every_start() {
    let mut hub = hub_with_chart(&[]);
    hub.run("cluster create far --offline").ok();
    let intact = snapshot(&mut hub);

    let bytes = fs::read(intact.path().join("hub.db")).unwrap();
    let truncated = bytes[..bytes.len() / 2].to_vec();
    let mut partly_overwritten = bytes.clone();
    partly_overwritten[bytes.len() / 4..bytes.len() / 2].fill(0x55);
    let other_database = intact.path().join("other.db");
    fs::write(&other_database, "").unwrap();
    run_sql(
        &other_database,
        "CREATE TABLE other (a TEXT); DROP TABLE other",
    );
    let without_tables = fs::read(&other_database).unwrap();

    // Each case is what `hub.db` holds, if it exists, and part of the message.
    for (content, message) in [
        (None, "hub.db is missing"),
        (Some(Vec::new()), "hub.db is empty"),
        (Some(without_tables), "hub.db is empty"),
        (Some(truncated), "hub.db, is damaged"),
        (Some(partly_overwritten), "hub.db, is damaged"),
        (Some(random_bytes(8_192)), "hub.db, is damaged"),
    ] {
        let folder = copy_of(intact.path());
        let database = folder.path().join("hub.db");
        match content {
            Some(content) => fs::write(&database, content).unwrap(),
            None => fs::remove_file(&database).unwrap(),
        }
        // Neither a start nor another command may leave files that let the next start succeed.
        assert_start_is_refused(folder.path(), &[], message);
        run_on_data_dir(folder.path(), "admin-config").fails(1, message);
        assert_start_is_refused(folder.path(), &[], message);
    }

    // The keys alone show that a database was lost, and an admin can start afresh with them.
    let folder = data_dir_with_keys(intact.path(), &["ca.pem", "data.key", "in-use"]);
    assert_start_is_refused(folder.path(), &[], "towline hub accept-loss");
    run_on_data_dir(folder.path(), "accept-loss").ok();
    let fresh = Hub::start_in(folder, unique_address(), &[]);
    assert!(fresh.items("clusters").is_empty());
}

#[test]
fn new_keys_or_an_interrupted_first_start_are_not_taken_for_a_lost_database() {
    let keys = TempDir::new().unwrap();
    run_on_data_dir(keys.path(), "init-keys").ok();

    // A first start leaves these files if it is killed before, or after, it has made the database.
    for leftovers in [&[][..], &["first-start"], &["first-start", "hub.db"]] {
        let folder = copy_of(keys.path());
        for name in leftovers {
            fs::write(folder.path().join(name), "").unwrap();
        }
        let hub = Hub::start_in(folder, unique_address(), &[]);
        assert!(hub.items("clusters").is_empty());
        assert!(!hub.file("first-start").exists());
    }
}

/// What someone does to `hub.db` while the hub has it open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum FileChange {
    Delete,
    RenameOlderOverIt,
    Truncate,
    CopyOlderIntoIt,
}

#[test]
fn a_running_hub_exits_when_its_database_file_is_deleted_or_replaced() {
    let mut original = hub_with_chart(&[]);
    let older = snapshot(&mut original);
    original.run("cluster create far --offline").ok();
    let newer = snapshot(&mut original);
    // Each hub that starts on a copy then writes a config for its own address.
    fs::remove_file(newer.path().join("admin.yaml")).unwrap();

    for (change, message) in [
        (FileChange::Delete, "hub.db was deleted"),
        (FileChange::RenameOlderOverIt, "hub.db was replaced"),
        (FileChange::Truncate, "hub.db was cut to nothing"),
        (FileChange::CopyOlderIntoIt, "hub.db was overwritten"),
    ] {
        let mut hub = Hub::start_in(copy_of(newer.path()), unique_address(), &[]);
        hub.run("label cluster far kept=yes").ok();
        let database = hub.file("hub.db");
        match change {
            FileChange::Delete => fs::remove_file(&database).unwrap(),
            FileChange::RenameOlderOverIt => {
                fs::rename(copy_of(older.path()).path().join("hub.db"), &database).unwrap();
            }
            FileChange::Truncate => fs::write(&database, "").unwrap(),
            FileChange::CopyOlderIntoIt => {
                // Another program's checkpoint must do no harm. It also empties the write-ahead
                // log, whose pages would otherwise hide those of the older file.
                checkpoint_sqlite(&database);
                hub.run("label cluster far kept=yes").ok();
                checkpoint_sqlite(&database);
                fs::copy(older.path().join("hub.db"), &database).unwrap();
            }
        }

        // The hub acknowledges no further change, and says why it exits.
        let labelled = hub.run("label cluster far lost=yes");
        assert_ne!(labelled.code, Some(0), "{change:?}");
        let mut process = hub.process.take().unwrap();
        assert_eq!(process.await_exit(), Some(1), "{change:?}");
        assert_contains(process.log(), message);

        // If its open file was still intact, the hub has saved a copy that works.
        if matches!(change, FileChange::Delete | FileChange::RenameOlderOverIt) {
            remove_write_ahead_log(&hub);
            fs::rename(hub.file("hub.db.rescued"), &database).unwrap();
            hub.restart();
            assert_eq!(hub.get("cluster far")["metadata"]["labels"]["kept"], "yes");
        }
    }
}

#[test]
fn a_running_hub_backs_up_the_keys_that_it_started_with_and_rewrites_missing_ones() {
    let hub = hub_with_chart(&[]);
    let data_key = hub.file("keys/data.key");
    let original_key = fs::read(&data_key).unwrap();

    // The hub notices that the file has changed, and a backup has the key from its memory.
    fs::write(&data_key, hex::encode([7; 32])).unwrap();
    hub.await_log("data.key is not what this hub started with");
    let restored = back_up_and_restore(&hub, || {});
    let restored_key = fs::read(restored.path().join("keys/data.key")).unwrap();
    assert_eq!(restored_key, original_key);

    // When the whole folder is gone, the hub writes it again.
    fs::rename(hub.file("keys"), hub.file("moved")).unwrap();
    eventually_eq(|| hub.file("keys/ca.pem").exists(), true);
    eventually_eq(|| fs::read(&data_key).ok(), Some(original_key));
    assert_contains(hub.log(), "KeyFileDamaged");
}

#[test]
fn an_emptied_postgresql_database_is_refused() {
    const EIGHT_DAYS: i64 = 8 * 86_400;
    let postgres = Postgres::start();
    let flags = ["--database-url", &postgres.url()];
    let mut hub = hub_with_chart(&flags);

    // Both the running hub and its next start refuse to work.
    let empty_database = "DROP SCHEMA public CASCADE; CREATE SCHEMA public";
    postgres.sql("towline", empty_database);
    eventually_contains(
        || hub.run("get clusters").stderr,
        "the hub's database is empty",
    );
    hub.kill();
    assert_start_is_refused(hub.folder.path(), &flags, "is empty, but");

    // A pod has only the keys of its Secret, which were copied before any hub used them. It can
    // tell from their age that this is no first start.
    let pod = data_dir_with_keys(hub.folder.path(), &["ca.pem", "data.key"]);
    let mut command = hub_command(pod.path());
    shift_clock(command.args(flags), EIGHT_DAYS);
    Daemon::start(&mut command).await_log("the keys are 8d old");

    // Accepting the loss in one place lets any replica start.
    run_on_data_dir(pod.path(), &format!("accept-loss {}", flags.join(" "))).ok();
    hub.restart();
    assert!(hub.items("charts").is_empty());
}

fn last_event_sequence(hub: &Hub) -> Value {
    hub.items("events").last().unwrap()["status"]["sequence"].clone()
}

fn event_reasons_after(hub: &Hub, sequence: &Value) -> Vec<Value> {
    hub.items(&format!("events --after {sequence}"))
        .iter()
        .map(|event| event["spec"]["reason"].clone())
        .collect()
}

#[test]
fn a_reader_of_events_is_told_of_the_gap_when_an_older_data_directory_is_put_back() {
    // One event happens before the copy is made, and one after.
    let mut hub = hub_with_chart(&[]);
    hub.enrol_new("kept");
    let kept = last_event_sequence(&hub);
    let older = snapshot(&mut hub);
    hub.enrol_new("forgotten");
    let forgotten = last_event_sequence(&hub);
    assert_eq!(event_reasons_after(&hub, &kept), ["Enrolled"]);

    let address = hub.address;
    drop(hub);
    let hub = Hub::start_in(older, address, &[]);
    hub.enrol_new("first");
    hub.enrol_new("second");

    // Both readers get both new events. The one that saw the forgotten event also gets a warning.
    assert_eq!(
        event_reasons_after(&hub, &forgotten),
        ["EventsLost", "Enrolled", "Enrolled"]
    );
    assert_eq!(event_reasons_after(&hub, &kept), ["Enrolled", "Enrolled"]);
}
