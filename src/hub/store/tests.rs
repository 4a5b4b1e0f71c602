//! Each test runs on SQLite and on a real PostgreSQL.

#[path = "../../../tests/rig/postgres.rs"]
mod postgres;

use postgres::Postgres;
use tempfile::TempDir;
use towline_model::*;

use super::migrate::{MIGRATIONS, Migration, migrate};
use super::*;

async fn open(location: &Location) -> Store {
    let store = Store::open(location, DataKey::new(&[1; 32]).unwrap(), None)
        .await
        .unwrap();
    store.load().await.map(|()| store).unwrap()
}

macro_rules! on_both {
    ($($name:ident)*) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $name() {
                let folder = super::TempDir::new().unwrap();
                super::$name(&super::Location::File(folder.path().join("hub.db"))).await;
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

on_both! {
    a_row_that_cannot_be_read_is_an_error_and_not_an_empty_list
    a_later_format_is_used_until_it_says_that_it_cannot_be
    an_archive_is_read_from_any_offset
    events_are_bounded_and_repeats_are_counted
    clusters_come_back_as_they_were_committed
    collecting_keeps_what_is_in_use
    every_table_and_column_is_listed
    writes_keep_every_checksum
    commits_of_the_previous_release_are_no_damage
}

async fn a_row_that_cannot_be_read_is_an_error_and_not_an_empty_list(location: &Location) {
    let secret = |name: &str| {
        let id = SecretRef {
            namespace: "a".parse().unwrap(),
            name: name.parse().unwrap(),
        };
        Secret {
            id,
            labels: [].into(),
            annotations: [].into(),
            type_: "Opaque".into(),
            data: Sensitive::default(),
        }
    };
    let mut tx = open(location).await.write().await.unwrap();
    for name in ["ab", "a-c"] {
        tx.put(&secret(name)).await.unwrap();
    }
    tx.commit().await.unwrap();
    assert_eq!(
        open(location)
            .await
            .read()
            .await
            .unwrap()
            .all::<Secret>()
            .await
            .unwrap(),
        ["a-c", "ab"].map(secret)
    );
    let stranger = Store::open(location, DataKey::new(&[2; 32]).unwrap(), None)
        .await
        .unwrap();
    assert!(matches!(
        stranger.read().await.unwrap().all::<Secret>().await,
        Err(Error::Damaged(_))
    ));
}

async fn a_later_format_is_used_until_it_says_that_it_cannot_be(location: &Location) {
    let running = open(location).await;
    let format = FORMAT as i64;
    let later = |sql, usable_from| Migration { sql, usable_from };
    let mut migrations = Vec::from_iter(
        MIGRATIONS
            .iter()
            .map(|known| later(known.sql, known.usable_from)),
    );
    migrations.push(later("ALTER TABLE settings ADD COLUMN note TEXT NOT NULL DEFAULT ''; ALTER TABLE clusters ADD COLUMN more BIGINT NOT NULL DEFAULT 0", format));
    migrate(
        &Pools::connect(location).await.unwrap(),
        location,
        &migrations,
    )
    .await
    .unwrap();
    for store in [&running, &open(location).await] {
        let mut tx = store.write().await.unwrap();
        tx.set_setting("a", "b").await.unwrap();
        tx.save_cluster(Cluster::new("edge".parse().unwrap(), Labels::new(), 0));
        tx.commit().await.unwrap();
    }
    if let Location::File(path) = location {
        let copy = Pools::connect(&Location::File(
            path.with_extension(format!("db.format-{FORMAT}")),
        ))
        .await
        .unwrap();
        assert_eq!(
            migrate::check(&mut copy.read().await.unwrap(), FORMAT)
                .await
                .unwrap(),
            FORMAT
        );
    }
    migrations.push(later("CREATE TABLE later (a TEXT)", format + 1));
    migrate(&running.pools, location, &migrations)
        .await
        .unwrap();
    assert!(
        matches!(Store::open(location, DataKey::new(&[1; 32]).unwrap(), None).await, Err(Error::TooNew(found)) if found == format + 2)
    );
}

fn chart(archive: &[u8], pushed: bool) -> CatalogEntry {
    let chart = ChartRef {
        name: "web".into(),
        version: archive.len().to_string(),
        digest: Digest::of(archive),
        size: archive.len() as u64,
    };
    CatalogEntry {
        repository: "https://charts.example.com".parse().unwrap(),
        chart,
        pushed,
    }
}

async fn an_archive_is_read_from_any_offset(location: &Location) {
    let store = open(location).await;
    let archive = Vec::from_iter((0..600_000).map(|index| (index % 251) as u8));
    let mut tx = store.write().await.unwrap();
    tx.save_chart(&chart(&archive, true), &archive)
        .await
        .unwrap();
    tx.commit().await.unwrap();
    for (offset, end) in [
        (0, 262_144),
        (262_143, 262_144),
        (524_288, 600_000),
        (600_000, 600_000),
    ] {
        assert_eq!(
            store
                .chart_bytes(Digest::of(&archive), offset as u64)
                .await
                .unwrap(),
            archive[offset..end],
            "{offset}"
        );
    }
}

async fn events_are_bounded_and_repeats_are_counted(location: &Location) {
    let store = open(location).await;
    let event = |cluster: &str, message: String| Event {
        release: String::new(),
        time: 1,
        cluster: cluster.into(),
        warning: false,
        reason: "Test".into(),
        message,
        count: 1,
    };
    let mut tx = store.write().await.unwrap();
    tx.add_event(event("", "about the hub".into()));
    (0..10_199)
        .chain([5_000])
        .for_each(|number| tx.add_event(event("a", number.to_string())));
    tx.commit().await.unwrap();
    let events = store
        .read()
        .await
        .unwrap()
        .events("", 0, i64::MAX)
        .await
        .unwrap();
    let first = &events[0].1;
    let last = &events[events.len() - 1].1;
    assert_eq!(
        (
            events.len(),
            first.message.as_str(),
            last.message.as_str(),
            last.count
        ),
        (10_001, "about the hub", "5000", 2)
    );
}

/// Each gets a plan with these values, and a status for each of `releases`.
async fn fill(store: &Store, clusters: std::ops::Range<usize>, values: &str, releases: &[&str]) {
    let mut tx = store.write().await.unwrap();
    let key = |name| ReleaseKey::parse("ns", name).unwrap();
    let release = Release::new(
        key("web"),
        "p".parse().unwrap(),
        chart(b"used", false).chart,
        Values::new(values.to_owned()),
    );
    let plan = Arc::new(Plan {
        assignment: Assignment {
            releases: vec![release],
            ..Assignment::default()
        },
        ..Plan::default()
    });
    let shape = tx
        .save_shapes(&[(&plan, Digest::of(b""))])
        .await
        .unwrap()
        .remove(0);
    let status = serde_json::json!({"profile": "p", "generation": 1, "state": "Applied", "health": "Healthy", "message": values, "findings": []});
    let statuses = releases
        .iter()
        .map(|name| (key(name), serde_json::from_value(status.clone()).unwrap()));
    let report = Report {
        complete: true,
        releases: statuses.collect(),
        ..Report::default()
    };
    for index in clusters {
        let name: ClusterName = format!("c{index}").parse().unwrap();
        tx.save_cluster(Cluster::new(name.clone(), Labels::new(), 0));
        let placement = Placement {
            shape: shape.clone(),
            stamp: Stamp {
                counter: 1,
                id: values.to_owned(),
            },
            generations: vec![index as u64],
            rules_generation: 0,
        };
        tx.save_placement(&tx.row(&name).unwrap(), placement);
        tx.save_statuses(&name, &report, 0);
    }
    tx.commit().await.unwrap();
}

async fn contents(store: &Store) -> Vec<(Cluster, Assignment, ReleaseStatuses)> {
    let mut tx = store.read().await.unwrap();
    let mut all = Vec::new();
    for row in tx.rows() {
        all.push((
            Cluster::clone(&row.cluster),
            tx.assignment(&row).await.unwrap(),
            ReleaseStatuses::clone(&row.statuses),
        ));
    }
    all
}

async fn clusters_come_back_as_they_were_committed(location: &Location) {
    let store = open(location).await;
    let replica = open(location).await;
    fill(&store, 0..300, "first", &["a", "b"]).await;
    assert_eq!(contents(&replica).await.len(), 300);
    fill(&store, 100..200, "second", &["b", "c"]).await;
    for (name, is_committed) in [("c1", true), ("c2", false)] {
        let mut tx = store.write().await.unwrap();
        tx.delete_cluster(&name.parse().unwrap()).await.unwrap();
        if is_committed {
            tx.commit().await.unwrap();
        }
    }
    fill(&store, 1..2, "third", &[]).await;
    let expected = contents(&store).await;
    assert_eq!(
        (
            expected.len(),
            expected[1].2.len(),
            expected[3].1.releases[0].values.expose().as_str()
        ),
        (300, 0, "second")
    );
    assert_eq!(contents(&open(location).await).await, expected);
    assert_eq!(contents(&replica).await, expected);
}

async fn collecting_keeps_what_is_in_use(location: &Location) {
    let store = open(location).await;
    let later = jiff::Timestamp::now().as_second() + 100;
    fill(&store, 0..2, "first", &["a"]).await;
    fill(&store, 0..2, "second", &["b"]).await;
    let expected = contents(&store).await;
    let mut tx = store.write().await.unwrap();
    for (archive, pushed) in [(&b"used"[..], false), (b"pushed", true), (b"old", false)] {
        tx.save_chart(&chart(archive, pushed), archive)
            .await
            .unwrap();
    }
    let needed = [Digest::of(b"used")].into();
    assert_eq!(
        (
            tx.collect(&needed, later, 1_000).await.unwrap(),
            tx.collect(&needed, later, 10).await.unwrap()
        ),
        (0, 1)
    );
    for (sql, count) in [
        ("SELECT COUNT(*) FROM shapes", 1),
        ("SELECT COUNT(*) FROM charts", 2),
        ("SELECT COUNT(*) FROM chart_parts", 2),
    ] {
        assert_eq!(
            tx.db.value::<i64>(sql, args![]).await.unwrap(),
            Some(count),
            "{sql}"
        );
    }
    tx.commit().await.unwrap();
    assert_eq!(contents(&open(location).await).await, expected);
}

async fn every_table_and_column_is_listed(location: &Location) {
    let mut tx = open(location).await.read().await.unwrap();
    let sql = match tx.db.is_shared() {
        true => {
            "SELECT table_name::text, column_name::text FROM information_schema.columns WHERE table_schema = 'public'"
        }
        false => {
            "SELECT tables.name, columns.name FROM sqlite_master tables, pragma_table_info(tables.name) columns WHERE tables.type = 'table'"
        }
    };
    let found = BTreeSet::<(String, String)>::from_iter(tx.db.all(sql, args![]).await.unwrap());
    let listed = tables::all().flat_map(|table| {
        table
            .column_names()
            .map(|column| (table.name.to_owned(), column.to_owned()))
    });
    assert_eq!(found, listed.collect());
}

async fn writes_keep_every_checksum(location: &Location) {
    let store = open(location).await;
    fill(&store, 0..300, "first", &["a", "b"]).await;
    fill(&store, 100..200, "second", &["b", "c"]).await;
    let later = jiff::Timestamp::now().as_second() + 500 * 86_400;
    for round in 0..3 {
        let mut tx = store.write().await.unwrap();
        tx.put(&Set {
            name: "git".to_owned(),
            members: [].into(),
        })
        .await
        .unwrap();
        tx.save_chart(&chart(b"old", false), b"old").await.unwrap();
        tx.save_census(&"c1".parse().unwrap(), &Census::default())
            .await
            .unwrap();
        tx.audit(round, "ada", "apply", "").await.unwrap();
        tx.add_event(Event::new(round, "c1", false, "Test", "the same"));
        if round == 2 {
            assert!(tx.remove::<Set>("git").await.unwrap());
            tx.delete_cluster(&"c1".parse().unwrap()).await.unwrap();
            assert_eq!(tx.collect(&[].into(), later, 10).await.unwrap(), 1);
        }
        tx.commit().await.unwrap();
        let mut tx = store.read().await.unwrap();
        assert!(tx.checksums().await.unwrap().sums.is_some());
        for table in tables::all().filter(|table| table.has_checksum()) {
            tx.verify_table(table).await.unwrap();
        }
    }
}

async fn commits_of_the_previous_release_are_no_damage(location: &Location) {
    let store = open(location).await;
    let run = async |sql: &str| {
        let mut db = store.pools.write().await.unwrap();
        db.run_script(sql.to_owned()).await.unwrap();
        db.commit().await.unwrap();
    };
    let mut tx = store.write().await.unwrap();
    tx.set_setting("urls", "new").await.unwrap();
    tx.commit().await.unwrap();
    // That release numbers its commits, and knows no checksums.
    run("UPDATE settings SET value = 'old'; INSERT INTO commits SELECT MAX(version) + 1, 'old', 0 FROM commits").await;
    for _ in 0..2 {
        let mut tx = store.write().await.unwrap();
        assert_eq!(tx.setting("urls").await.unwrap().unwrap(), "old");
        tx.commit().await.unwrap();
        store.inspect().await.unwrap();
    }

    run("UPDATE settings SET value = 'damaged'").await;
    let names_it = |error: Option<Error>| {
        matches!(
            error,
            Some(Error::Damaged(Damage::Table {
                table: "settings",
                ..
            }))
        )
    };
    assert!(names_it(
        store.read().await.unwrap().setting("urls").await.err()
    ));
    assert!(names_it(store.inspect().await.err()));
    assert!(names_it(store.write().await.err()));
    run("UPDATE settings SET value = 'old'").await;
    store.inspect().await.unwrap();
    store.write().await.unwrap().commit().await.unwrap();
}
