//! Tests of reading, writing and deleting many rows at once.

use std::collections::BTreeSet;

use tempfile::TempDir;
use towline_model::{ClusterName, Labels, Secret, Sensitive, Stamp};

use super::{Postgres, execute_directly, open, secret};
use crate::store::connection::{MAX_LOG_BYTES, args};
use crate::store::schema::all_tables;
use crate::store::{Cluster, DatabaseLocation, Difference, Store, StoredObject};

test_on_both_databases! {
    batches_of_any_size_keep_their_rows_and_checksums,
    a_comparison_gives_way_to_later_writes,
    a_transaction_sees_the_objects_that_it_has_yet_to_write,
    a_replica_finds_deletions_among_new_clusters,
    each_cluster_keeps_its_own_last_stamps,
}

fn secret_with(name: &str, password: &[u8]) -> Secret {
    Secret {
        data: Sensitive::new([("password".to_owned(), password.to_vec())].into()),
        ..secret(name)
    }
}

/// Saves Secrets as an `apply` does, and returns how each differed.
async fn save(store: &Store, secrets: &[Secret]) -> Vec<Difference> {
    let secrets: Vec<_> = secrets.iter().collect();
    let mut reader = store.read().await.unwrap();
    let comparison = reader.compare_objects(&secrets).await.unwrap();
    drop(reader);

    let mut tx = store.write().await.unwrap();
    let differences = tx.save_compared_objects(&secrets, &comparison).await;
    tx.commit().await.unwrap();
    differences.unwrap()
}

async fn stored_secrets(store: &Store) -> Vec<Secret> {
    store.read().await.unwrap().objects().await.unwrap()
}

async fn verify_checksums(store: &Store) {
    let mut tx = store.read().await.unwrap();
    for table in all_tables().filter(|table| table.has_checksum()) {
        tx.verify_table(table).await.unwrap();
    }
}

async fn batches_of_any_size_keep_their_rows_and_checksums(location: &DatabaseLocation) {
    let store = open(location).await;
    // These lie around each size of a statement. The last needs two statements of arrays.
    for count in [1, 7, 8, 33, 256, 293, 10_001] {
        let secrets: Vec<_> = (0..count)
            .map(|number| secret(&format!("s{number:05}")))
            .collect();
        assert_eq!(save(&store, &secrets).await, vec![Difference::New; count]);
        let ids: Vec<_> = secrets.iter().map(StoredObject::id).collect();

        let mut tx = store.write().await.unwrap();
        let found = tx.objects_by_id::<Secret>(&ids).await.unwrap();
        assert!(found.iter().flatten().eq(&secrets), "{count}");
        let deleted = tx.delete_objects::<Secret>(&ids).await.unwrap();
        assert_eq!(deleted, ids.iter().cloned().collect(), "{count}");
        tx.add_audit_entries(1, "ada", "delete", &ids)
            .await
            .unwrap();
        tx.commit().await.unwrap();

        let mut tx = store.read().await.unwrap();
        let entries = tx.audit_entries("", 0, i64::MAX).await.unwrap();
        let newest = &entries[entries.len() - count..];
        assert!(newest.iter().map(|entry| &entry.subject).eq(&ids));
        assert_eq!(newest[count - 1].sequence, entries.len() as i64);
    }
    assert_eq!(stored_secrets(&store).await, []);

    // Together these are too large for one statement of arrays, and for SQLite's log to keep.
    let large: Vec<_> = (10..40)
        .map(|number| secret_with(&format!("s{number}"), &[200; 80_000]))
        .collect();
    save(&store, &large).await;
    if let DatabaseLocation::Sqlite(path) = location {
        store.check_sqlite_file().await.unwrap();
        let log = std::fs::metadata(path.with_extension("db-wal")).unwrap();
        assert!(log.len() <= MAX_LOG_BYTES);
    }
    assert!(stored_secrets(&store).await == large);
    verify_checksums(&store).await;
}

async fn a_comparison_gives_way_to_later_writes(location: &DatabaseLocation) {
    use Difference::{Changed, New, Same};
    let store = open(location).await;
    let replica = open(location).await;
    let cases = [
        // A name, its password at the comparison and then at the save, and the outcome.
        ("a-created-meanwhile", None, Some("ours"), Same),
        ("b-deleted-meanwhile", Some("ours"), None, New),
        ("c-edited-meanwhile", Some("ours"), Some("theirs"), Changed),
        ("d-taken-meanwhile", None, Some("theirs"), Changed),
        ("e-new", None, None, New),
        ("f-same", Some("ours"), Some("ours"), Same),
        ("g-changed", Some("old"), Some("old"), Changed),
    ];
    let ours = cases.map(|(name, ..)| secret_with(name, b"ours"));
    let ours_by_reference: Vec<_> = ours.iter().collect();
    for (name, before, ..) in cases {
        if let Some(password) = before {
            save(&store, &[secret_with(name, password.as_bytes())]).await;
        }
    }
    let mut reader = store.read().await.unwrap();
    let comparison = reader.compare_objects(&ours_by_reference).await.unwrap();
    drop(reader);

    let mut other = replica.write().await.unwrap();
    for (name, before, after, _) in cases {
        match after {
            _ if after == before => {}
            Some(password) => {
                let theirs = secret_with(name, password.as_bytes());
                other.save_object(&theirs).await.unwrap();
            }
            None => {
                let id = secret(name).id();
                assert!(other.delete_object::<Secret>(&id).await.unwrap());
            }
        }
    }
    other.commit().await.unwrap();

    // The first attempt is dropped, as that of a command which has to run again.
    for is_committed in [false, true] {
        let mut tx = store.write().await.unwrap();
        let differences = tx.save_compared_objects(&ours_by_reference, &comparison);
        assert_eq!(differences.await.unwrap(), cases.map(|case| case.3));
        assert_eq!(tx.changed_documents().len(), 5);
        if is_committed {
            tx.commit().await.unwrap();
        }
    }
    assert_eq!(stored_secrets(&replica).await, ours);
    verify_checksums(&store).await;

    // A hub of format 1 deletes a row, and leaves the checksums and the row's digest as they were.
    let mut reader = store.read().await.unwrap();
    let comparison = reader.compare_objects(&ours_by_reference).await.unwrap();
    drop(reader);
    let commit_of_format_1 = "DELETE FROM objects WHERE id = 'a/e-new'; \
        INSERT INTO commits SELECT MAX(version) + 1, 'old', 0 FROM commits";
    execute_directly(&store, commit_of_format_1).await;
    let mut tx = store.write().await.unwrap();
    let differences = tx.save_compared_objects(&ours_by_reference, &comparison);
    let expected = [Same, Same, Same, Same, New, Same, Same];
    assert_eq!(differences.await.unwrap(), expected);
}

async fn a_transaction_sees_the_objects_that_it_has_yet_to_write(location: &DatabaseLocation) {
    let store = open(location).await;
    save(&store, &[secret("stored")]).await;
    let [kept, deleted, replaced] = ["kept", "deleted", "replaced"].map(secret);
    // Of two objects with one id, the later wins.
    let overridden = secret_with("kept", b"overridden");
    let batch = [&overridden, &kept, &deleted, &replaced];

    let mut tx = store.write().await.unwrap();
    let comparison = tx.compare_objects(&batch).await.unwrap();
    tx.save_compared_objects(&batch, &comparison).await.unwrap();
    assert!(tx.delete_object::<Secret>("a/deleted").await.unwrap());
    let replacement = secret_with("replaced", b"later");
    tx.save_object(&replacement).await.unwrap();

    let ids = ["a/kept", "a/deleted", "a/stored", "a/kept", "a/\0"].map(String::from);
    let found = tx.objects_by_id::<Secret>(&ids).await.unwrap();
    let stored = secret("stored");
    let expected = [Some(&kept), None, Some(&stored), Some(&kept), None];
    assert!(found.iter().map(Option::as_ref).eq(expected));

    let all = [kept, replacement, stored];
    assert_eq!(tx.objects::<Secret>().await.unwrap(), all);
    tx.commit().await.unwrap();
    assert_eq!(stored_secrets(&store).await, all);
    verify_checksums(&store).await;
}

fn cluster_name(number: usize) -> ClusterName {
    format!("c{number:04}").parse().unwrap()
}

async fn a_replica_finds_deletions_among_new_clusters(location: &DatabaseLocation) {
    let store = open(location).await;
    let replica = open(location).await;
    let mut tx = store.write().await.unwrap();
    for number in 0..4_100 {
        tx.save_cluster(Cluster::new(cluster_name(number), Labels::new(), 0));
    }
    tx.commit().await.unwrap();
    assert_eq!(replica.read().await.unwrap().rows().len(), 4_100);

    // The new cluster makes up for a deleted one in the count of its range.
    let mut tx = store.write().await.unwrap();
    tx.save_cluster(Cluster::new("c0100-b".parse().unwrap(), Labels::new(), 0));
    let deleted = [0, 4_099].map(cluster_name);
    tx.delete_clusters(&deleted).await.unwrap();
    tx.commit().await.unwrap();

    let tx = replica.read().await.unwrap();
    assert_eq!(tx.rows().len(), 4_099);
    assert!(deleted.iter().all(|name| tx.row(name).is_none()));
    for (after, next) in [("", "c0001"), ("c0100", "c0100-b"), ("c0100-", "c0100-b")] {
        let rows = replica.cache.rows_after(after, 2);
        assert_eq!(rows[0].cluster.name.as_str(), next, "{after}");
    }
}

async fn each_cluster_keeps_its_own_last_stamps(location: &DatabaseLocation) {
    let store = open(location).await;
    let stamp = |counter| Stamp {
        counter,
        id: "id".to_owned(),
    };
    let mut tx = store.write().await.unwrap();
    for number in 0..12 {
        let name = cluster_name(number);
        for counter in 1..=20 {
            tx.mark_issued(&name, &stamp(counter));
        }
        tx.save_cluster(Cluster {
            reported: stamp(100 + number as u64),
            ..Cluster::new(name, Labels::new(), 0)
        });
    }
    tx.commit().await.unwrap();

    let mut tx = store.write().await.unwrap();
    tx.collect_garbage(&BTreeSet::new(), 0, 10).await.unwrap();
    let select = "SELECT MIN(counter) FROM issued_assignments GROUP BY cluster ORDER BY cluster";
    let oldest: Vec<(i64,)> = tx.db.fetch_all(select, args![]).await.unwrap();
    let expected = [1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11];
    assert_eq!(oldest, expected.map(|counter| (counter,)));
}
