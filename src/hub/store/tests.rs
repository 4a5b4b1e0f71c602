//! Tests of the store as a whole. Each runs on SQLite and on a real PostgreSQL.

#[path = "../../../tests/rig/postgres.rs"]
mod postgres;

use std::collections::BTreeSet;
use std::ops::Range;

use postgres::Postgres;
use tempfile::TempDir;
use towline_model::{
    Assignment, CatalogEntry, Census, ChartRef, ClusterName, Digest, Labels, Plan, Release,
    ReleaseContent, ReleaseKey, Report, Secret, SecretRef, Sensitive, Stamp, Values,
};
use towline_plan::SharedStatuses;

use super::connection::{Pools, args};
use super::schema::all_tables;
use super::schema::migrate::{MIGRATIONS, Migration, migrate, read_format};
use super::{
    ApplySet, Cluster, ClusterPlan, Damage, DataKey, DatabaseLocation, Error, Event, FORMAT,
    Result, Store,
};

/// Declares a test on each database for each of the named functions, which take a new database.
macro_rules! test_on_both_databases {
    ($($name:ident,)*) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $name() {
                let folder = super::TempDir::new().unwrap();
                super::$name(&super::DatabaseLocation::Sqlite(folder.path().join("hub.db"))).await;
            })*
        }

        mod postgresql {
            $(#[tokio::test]
            async fn $name() {
                let server = super::Postgres::start();
                super::$name(&server.url().parse().unwrap()).await;
            })*
        }
    };
}

mod batches;

test_on_both_databases! {
    a_row_that_cannot_be_read_is_an_error_and_not_an_empty_list,
    a_later_format_is_used_until_it_says_that_it_cannot_be,
    an_archive_is_read_from_any_offset,
    events_are_bounded_and_repeats_are_counted,
    clusters_come_back_as_they_were_committed,
    garbage_collection_keeps_what_is_in_use,
    the_schema_lists_every_table_and_column,
    writes_keep_every_checksum,
    commits_without_checksums_are_not_damage,
}

const DATA_KEY: [u8; 32] = [1; 32];
const OTHER_DATA_KEY: [u8; 32] = [2; 32];
const SECONDS_PER_DAY: i64 = 86_400;

async fn open_without_loading(location: &DatabaseLocation, key: &[u8]) -> Result<Store> {
    Store::open(location, DataKey::new(key).unwrap(), None).await
}

/// Opens the store as a hub that has just started would.
async fn open(location: &DatabaseLocation) -> Store {
    let store = open_without_loading(location, &DATA_KEY).await.unwrap();
    store.load_cache().await.unwrap();
    store
}

/// Changes the database without the store's knowledge.
async fn execute_directly(store: &Store, sql: &str) {
    let mut db = store.pools.begin_write().await.unwrap();
    db.execute_script(sql).await.unwrap();
    db.commit().await.unwrap();
}

fn secret(name: &str) -> Secret {
    Secret {
        id: SecretRef {
            namespace: "a".parse().unwrap(),
            name: name.parse().unwrap(),
        },
        labels: [].into(),
        annotations: [].into(),
        type_: "Opaque".into(),
        data: Sensitive::default(),
    }
}

/// Returns a catalog entry for an archive. Archives of different lengths get different versions.
fn fetched_chart(archive: &[u8]) -> CatalogEntry {
    CatalogEntry {
        repository: "https://charts.example.com".parse().unwrap(),
        chart: ChartRef {
            name: "web".into(),
            version: archive.len().to_string(),
            digest: Digest::of(archive),
            size: archive.len() as u64,
        },
        pushed: false,
    }
}

fn pushed_chart(archive: &[u8]) -> CatalogEntry {
    CatalogEntry {
        pushed: true,
        ..fetched_chart(archive)
    }
}

fn release_key(name: &str) -> ReleaseKey {
    ReleaseKey::parse("ns", name).unwrap()
}

fn plan_with_values(values: &str) -> Plan {
    let release = Release::new(
        release_key("web"),
        "p".parse().unwrap(),
        ReleaseContent::chart(fetched_chart(b"used").chart, Values::new(values.to_owned())),
    );
    Plan {
        assignment: Assignment {
            releases: vec![release],
            ..Assignment::default()
        },
        ..Plan::default()
    }
}

fn complete_report(releases: &[&str], message: &str) -> Report {
    let status = serde_json::json!({
        "profile": "p",
        "generation": 1,
        "state": "Applied",
        "health": "Healthy",
        "message": message,
        "findings": [],
    });
    let statuses = releases.iter().map(|name| {
        let status = serde_json::from_value(status.clone()).unwrap();
        (release_key(name), status)
    });
    Report {
        is_complete: true,
        releases: statuses.collect(),
        ..Report::default()
    }
}

/// Commits a cluster `cN` for each of `numbers`. Each gets a plan with these `values`, and a status
/// for each of `releases`.
async fn commit_clusters(store: &Store, numbers: Range<u64>, values: &str, releases: &[&str]) {
    let mut tx = store.write().await.unwrap();
    let mut parts = Vec::new();
    let mut dictionaries = super::Dictionaries::default();
    let (shape, particulars) = towline_plan::incremental::Shape::from_whole_plan(
        plan_with_values(values),
        |key, payload| {
            parts
                .push_mut(store.pack_part(&mut dictionaries, key, &payload))
                .id
        },
    );
    let shape = store.new_shape(shape).unwrap();
    tx.save_parts(&parts, 0).await.unwrap();
    tx.save_shapes(&[&shape]).await.unwrap();
    let report = complete_report(releases, values);

    for number in numbers {
        let name: ClusterName = format!("c{number}").parse().unwrap();
        let cluster_plan = ClusterPlan {
            shared: shape.shared.clone(),
            particulars: particulars.clone(),
            is_outdated: false,
            stamp: Stamp {
                counter: 1,
                id: values.to_owned(),
            },
            generations: vec![number],
            rules_generation: 0,
        };
        tx.save_cluster(Cluster::new(name.clone(), Labels::new(), 0));
        tx.save_cluster_plan(&tx.row(&name).unwrap(), cluster_plan);
        tx.save_statuses(&name, &report, 0);
    }
    tx.commit().await.unwrap();
}

/// Everything about one cluster, in a form that can be compared.
#[derive(Debug, PartialEq)]
struct ClusterContent {
    cluster: Cluster,
    assignment: Assignment,
    statuses: SharedStatuses,
}

async fn read_clusters(store: &Store) -> Vec<ClusterContent> {
    let mut tx = store.read().await.unwrap();
    let mut clusters = Vec::new();
    for row in tx.rows() {
        clusters.push(ClusterContent {
            cluster: Cluster::clone(&row.cluster),
            assignment: tx.assignment(&row).await.unwrap(),
            statuses: SharedStatuses::clone(&row.statuses),
        });
    }
    clusters
}

async fn a_row_that_cannot_be_read_is_an_error_and_not_an_empty_list(location: &DatabaseLocation) {
    let mut tx = open(location).await.write().await.unwrap();
    tx.save_object(&secret("ab")).await.unwrap();
    tx.save_object(&secret("a-c")).await.unwrap();
    tx.commit().await.unwrap();

    // The order is that of the bytes, which PostgreSQL's usual collations would not give.
    let mut tx = open(location).await.read().await.unwrap();
    let secrets = tx.objects::<Secret>().await.unwrap();
    assert_eq!(secrets, [secret("a-c"), secret("ab")]);
    drop(tx);

    let with_other_key = open_without_loading(location, &OTHER_DATA_KEY)
        .await
        .unwrap();
    let result = with_other_key
        .read()
        .await
        .unwrap()
        .objects::<Secret>()
        .await;
    assert!(matches!(result, Err(Error::Damaged(_))));
}

async fn a_later_format_is_used_until_it_says_that_it_cannot_be(location: &DatabaseLocation) {
    let running = open(location).await;
    let our_format = FORMAT as i64;

    // A later release adds columns, and says that hubs of our format can still work.
    let mut migrations = MIGRATIONS.to_vec();
    migrations.push(Migration {
        sql: "ALTER TABLE settings ADD COLUMN note TEXT NOT NULL DEFAULT ''; \
              ALTER TABLE clusters ADD COLUMN more BIGINT NOT NULL DEFAULT 0",
        usable_from: our_format,
    });
    let later_hub = Pools::connect(location).await.unwrap();
    migrate(&later_hub, location, &migrations).await.unwrap();

    let restarted = open(location).await;
    for store in [&running, &restarted] {
        let mut tx = store.write().await.unwrap();
        tx.set_setting("a", "b").await.unwrap();
        tx.save_cluster(Cluster::new("edge".parse().unwrap(), Labels::new(), 0));
        tx.commit().await.unwrap();
    }

    // SQLite's file was copied before it was migrated.
    if let DatabaseLocation::Sqlite(path) = location {
        let copy_path = path.with_extension(format!("db.format-{FORMAT}"));
        let copy = Pools::connect(&DatabaseLocation::Sqlite(copy_path))
            .await
            .unwrap();
        let mut db = copy.begin_read().await.unwrap();
        assert_eq!(read_format(&mut db, FORMAT).await.unwrap(), FORMAT);
    }

    // The release after that one says that hubs of our format can no longer work.
    migrations.push(Migration {
        sql: "CREATE TABLE later (a TEXT)",
        usable_from: our_format + 1,
    });
    migrate(&running.pools, location, &migrations)
        .await
        .unwrap();
    let result = open_without_loading(location, &DATA_KEY).await;
    assert!(matches!(result, Err(Error::FormatTooNew(format)) if format == our_format + 2));
}

async fn an_archive_is_read_from_any_offset(location: &DatabaseLocation) {
    let store = open(location).await;
    let archive: Vec<u8> = (0..600_000).map(|index| (index % 251) as u8).collect();
    let mut tx = store.write().await.unwrap();
    tx.save_chart(&pushed_chart(&archive), &archive)
        .await
        .unwrap();
    tx.commit().await.unwrap();

    for (case, expected_range) in [
        ("the whole first part", 0..262_144),
        ("the last byte of a part", 262_143..262_144),
        ("the short last part", 524_288..600_000),
        ("the end of the archive", 600_000..600_000),
    ] {
        let offset = expected_range.start as u64;
        let bytes = store
            .chart_bytes(Digest::of(&archive), offset)
            .await
            .unwrap();
        assert_eq!(bytes, archive[expected_range], "{case}");
    }
}

async fn events_are_bounded_and_repeats_are_counted(location: &DatabaseLocation) {
    let event = |cluster: &str, message: &str| Event::new(1, cluster, false, "Test", message);
    let store = open(location).await;

    let mut tx = store.write().await.unwrap();
    tx.add_event(event("", "about the hub"));
    for number in 0..10_199 {
        tx.add_event(event("a", &number.to_string()));
    }
    tx.add_event(event("a", "5000"));
    tx.commit().await.unwrap();

    let mut tx = store.read().await.unwrap();
    let events = tx.events("", 0, i64::MAX).await.unwrap();
    let (_, oldest) = events.first().unwrap();
    let (_, newest) = events.last().unwrap();
    assert_eq!(events.len(), 10_001);
    assert_eq!(oldest.message, "about the hub");
    assert_eq!(newest.message, "5000");
    assert_eq!(newest.count, 2);
}

async fn clusters_come_back_as_they_were_committed(location: &DatabaseLocation) {
    let store = open(location).await;
    let replica = open(location).await;
    commit_clusters(&store, 0..300, "first", &["a", "b"]).await;
    assert_eq!(read_clusters(&replica).await.len(), 300);
    commit_clusters(&store, 100..200, "second", &["b", "c"]).await;

    let mut committed = store.write().await.unwrap();
    committed
        .delete_clusters(&["c1".parse().unwrap()])
        .await
        .unwrap();
    committed.commit().await.unwrap();

    let mut abandoned = store.write().await.unwrap();
    abandoned
        .delete_clusters(&["c2".parse().unwrap()])
        .await
        .unwrap();
    drop(abandoned);

    // The deleted cluster comes back, and must not regain its old statuses.
    commit_clusters(&store, 1..2, "third", &[]).await;

    // By name, the clusters begin with c0, c1, c10 and c100.
    let expected = read_clusters(&store).await;
    let c1 = &expected[1];
    let c100 = &expected[3];
    assert_eq!(expected.len(), 300);
    assert_eq!(c1.statuses.len(), 0);
    assert_eq!(
        c100.assignment.releases[0].content.encoded_values(),
        "second"
    );

    assert_eq!(read_clusters(&open(location).await).await, expected);
    assert_eq!(read_clusters(&replica).await, expected);
}

async fn garbage_collection_keeps_what_is_in_use(location: &DatabaseLocation) {
    let store = open(location).await;
    let later = jiff::Timestamp::now().as_second() + 100;
    commit_clusters(&store, 0..2, "first", &["a"]).await;
    commit_clusters(&store, 0..2, "second", &["b"]).await;
    let expected = read_clusters(&store).await;

    let mut tx = store.write().await.unwrap();
    tx.save_chart(&fetched_chart(b"used"), b"used")
        .await
        .unwrap();
    tx.save_chart(&pushed_chart(b"pushed"), b"pushed")
        .await
        .unwrap();
    tx.save_chart(&fetched_chart(b"old"), b"old").await.unwrap();

    let needed = BTreeSet::from([Digest::of(b"used")]);
    let deleted_with_long_retention = tx.collect_garbage(&needed, later, 1_000).await.unwrap();
    let deleted_with_short_retention = tx.collect_garbage(&needed, later, 10).await.unwrap();
    assert_eq!(deleted_with_long_retention, 0);
    assert_eq!(deleted_with_short_retention, 1);

    for (select, count) in [
        ("SELECT COUNT(*) FROM shapes", 1),
        ("SELECT COUNT(*) FROM charts", 2),
        ("SELECT COUNT(*) FROM chart_parts", 2),
    ] {
        assert_eq!(
            tx.db.fetch_int(select, args![]).await.unwrap(),
            count,
            "{select}"
        );
    }
    tx.commit().await.unwrap();

    for (case, cutoff, count) in [("still young", 0, 2), ("old and unused", 1, 1)] {
        store.delete_unused_parts(cutoff).await.unwrap();
        let mut tx = store.read().await.unwrap();
        for select in [
            "SELECT COUNT(*) FROM parts",
            "SELECT COUNT(*) FROM dictionaries",
        ] {
            let found = tx.db.fetch_int(select, args![]).await;
            assert_eq!(found.unwrap(), count, "{case}: {select}");
        }
    }
    assert_eq!(read_clusters(&open(location).await).await, expected);
}

async fn the_schema_lists_every_table_and_column(location: &DatabaseLocation) {
    let mut tx = open(location).await.read().await.unwrap();
    let select = if tx.db.is_postgres() {
        "SELECT table_name::text, column_name::text FROM information_schema.columns \
         WHERE table_schema = 'public'"
    } else {
        "SELECT tables.name, columns.name \
         FROM sqlite_master tables, pragma_table_info(tables.name) columns \
         WHERE tables.type = 'table'"
    };
    let rows: Vec<(String, String)> = tx.db.fetch_all(select, args![]).await.unwrap();
    let in_database: BTreeSet<_> = rows.into_iter().collect();

    let mut listed = BTreeSet::new();
    for table in all_tables() {
        for column in table.column_names() {
            listed.insert((table.name.to_owned(), column.to_owned()));
        }
    }
    assert_eq!(in_database, listed);
}

async fn writes_keep_every_checksum(location: &DatabaseLocation) {
    let store = open(location).await;
    commit_clusters(&store, 0..300, "first", &["a", "b"]).await;
    commit_clusters(&store, 100..200, "second", &["b", "c"]).await;
    let much_later = jiff::Timestamp::now().as_second() + 500 * SECONDS_PER_DAY;
    let cluster: ClusterName = "c1".parse().unwrap();
    let set = ApplySet {
        name: "git".to_owned(),
        members: BTreeSet::new(),
    };

    // The first round inserts rows, the second replaces them, and the third also deletes them.
    for round in 0..3 {
        let mut tx = store.write().await.unwrap();
        tx.save_object(&set).await.unwrap();
        tx.save_chart(&fetched_chart(b"old"), b"old").await.unwrap();
        tx.save_census(&cluster, &Census::default()).await.unwrap();
        tx.add_audit_entry(round, "ada", "apply", "").await.unwrap();
        tx.add_event(Event::new(round, "c1", false, "Test", "the same"));
        if round == 2 {
            assert!(tx.delete_object::<ApplySet>("git").await.unwrap());
            tx.delete_clusters(std::slice::from_ref(&cluster))
                .await
                .unwrap();
            let deleted_archives = tx
                .collect_garbage(&BTreeSet::new(), much_later, 10)
                .await
                .unwrap();
            assert_eq!(deleted_archives, 1);
        }
        tx.commit().await.unwrap();

        let mut tx = store.read().await.unwrap();
        assert!(tx.checksums().await.unwrap().sums.is_some());
        for table in all_tables().filter(|table| table.has_checksum()) {
            tx.verify_table(table).await.unwrap();
        }
    }
}

#[track_caller]
fn assert_settings_damaged<T>(result: Result<T>) {
    let Err(Error::Damaged(Damage::Table { table, .. })) = result else {
        panic!("expected a damaged table");
    };
    assert_eq!(table, "settings");
}

async fn commits_without_checksums_are_not_damage(location: &DatabaseLocation) {
    let store = open(location).await;
    let mut tx = store.write().await.unwrap();
    tx.set_setting("urls", "new").await.unwrap();
    tx.commit().await.unwrap();

    // A hub of format 1 logs its commits, but keeps no checksums.
    let commit_of_format_1 = "UPDATE settings SET value = 'old'; \
        INSERT INTO commits SELECT MAX(version) + 1, 'old', 0 FROM commits";
    execute_directly(&store, commit_of_format_1).await;
    // The first inspection computes the checksums again, and the second verifies them.
    for _ in 0..2 {
        let mut tx = store.write().await.unwrap();
        assert_eq!(tx.setting("urls").await.unwrap().unwrap(), "old");
        tx.commit().await.unwrap();
        store.inspect().await.unwrap();
    }

    // The same kind of change without a commit in the log is damage.
    execute_directly(&store, "UPDATE settings SET value = 'damaged'").await;
    assert_settings_damaged(store.read().await.unwrap().setting("urls").await);
    assert_settings_damaged(store.inspect().await);
    assert_settings_damaged(store.write().await);

    // The store works again once the row is put right.
    execute_directly(&store, "UPDATE settings SET value = 'old'").await;
    store.inspect().await.unwrap();
    store.write().await.unwrap().commit().await.unwrap();
}
