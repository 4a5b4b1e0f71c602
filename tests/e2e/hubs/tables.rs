//! Every table of the hub is emptied, damaged and put back from an older copy, with the hub stopped and running.

use std::fs;
use std::path::Path;

use tempfile::TempDir;
use towline_link::trust::PrivateKey;
use towline_link::wire::v1::{ApiList, Census, SyncRequest, sync_request};

use super::storage::*;
use super::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Expected {
    /// The hub does no work, and names the table.
    Refused,
    /// The hub says that it has rebuilt the table, and goes on as before.
    Rebuilt,
    /// The hub goes on as before.
    Harmless,
    /// The hub goes on as before, and serves no such chart.
    ChartRefused,
}

use Expected::*;

const TABLES: [(&str, Expected); 28] = [
    ("applicants", Rebuilt),
    ("archives", Harmless),
    ("audit", Rebuilt),
    ("censuses", Rebuilt),
    ("chart_parts", ChartRefused),
    ("charts", Refused),
    ("checksums", Refused),
    ("clusters", Refused),
    ("commits", Harmless),
    ("errands", Harmless),
    ("events", Rebuilt),
    ("formats", Refused),
    ("inventories", Rebuilt),
    ("issued_assignments", Harmless),
    ("keys", Refused),
    ("lookups", Rebuilt),
    ("objects", Refused),
    ("operators", Refused),
    ("placements", Refused),
    ("profiles", Refused),
    ("replicas", Harmless),
    ("revoked_keys", Refused),
    ("row_digests", Rebuilt),
    ("settings", Refused),
    ("shapes", Refused),
    ("statuses", Rebuilt),
    ("tokens", Refused),
    ("unconfirmed", Refused),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Harm {
    Emptied,
    Damaged,
    Older,
}

/// One hub's directory at two times, between which every table that has rows has changed.
struct History {
    older: TempDir,
    newer: TempDir,
    /// The config of an operator who was revoked in between, and the address that it names.
    revoked_config: String,
    address: String,
}

/// Adds a row to every table that an operator or a site can fill, and takes the fleet to `version`.
fn work(hub: &Hub, round: &str, version: &str) {
    hub.push(&app(version));
    hub.apply(&web_at(version));
    let is_installed =
        |releases: &Vec<Value>| releases[0]["status"]["installed"]["version"] == version;
    eventually(|| hub.items("releases --cluster site-0"), is_installed);
    hub.enrol_new("replaced");
    hub.run("delete cluster replaced").ok();
    hub.run("bundle key --rotate").ok();
    let applying = hub.enrol(
        &hub.token("--approval manual"),
        &format!("waits-{round}"),
        &PrivateKey::generate().unwrap(),
    );
    assert!(applying.is_err());
    let mut unreachable = wanting(round, REPOSITORY, round, "1.0.0");
    unreachable["spec"]["clusterSelector"]["matchLabels"]["env"] = "none".into();
    hub.apply(&unreachable);

    let name = format!("bare-{round}");
    let (outbox, _inbound) = bare_link(hub, &name);
    let apis = ApiList {
        api_versions: vec!["v1".to_owned()],
    };
    for message in [
        sync_request::Message::ApiList(apis),
        sync_request::Message::Census(Census::default()),
    ] {
        outbox
            .blocking_send(SyncRequest {
                message: Some(message),
            })
            .unwrap();
    }
    let stored = format!(
        "SELECT cluster FROM censuses JOIN inventories USING (cluster) WHERE cluster = '{name}'
         AND EXISTS (SELECT 1 FROM lookups WHERE request LIKE '%\"{round}\"%')"
    );
    eventually(
        || sqlite(&hub.folder.path().join("hub.db"), &stored),
        |rows| !rows.is_empty(),
    );
}

fn history() -> History {
    let first = Hub::start(&[]);
    let tokens = [(); 2].map(|()| token_id(&first.token("")));
    let mut hub = Hub::start_in(back_up_and_restore(&first, || {}), own_address(), &[]);
    let crowd = Crowd::of(&hub, &[hub.url()], 1);
    let revoked_config = hub.run("operator create eve --role admin").ok();
    work(&hub, "first", "1.0.0");
    let older = snapshot(&mut hub);
    hub.run("operator revoke eve").ok();
    at_hub(hub.folder.path(), &format!("confirm token/{}", tokens[0])).ok();
    work(&hub, "second", "2.0.0");
    drop(crowd);
    let newer = snapshot(&mut hub);
    // Each hub that starts on a copy writes one for its own address.
    fs::remove_file(newer.path().join("admin.yaml")).unwrap();
    History {
        older,
        newer,
        revoked_config,
        address: hub.address.to_string(),
    }
}

fn inflict(harm: Harm, table: &str, folder: &Path, history: &History) {
    let database = folder.join("hub.db");
    let statements = match harm {
        Harm::Emptied => format!("DELETE FROM {table}"),
        Harm::Damaged => {
            let column = sqlite(
                &database,
                &format!("SELECT name FROM pragma_table_info('{table}')"),
            )
            .pop()
            .unwrap();
            format!(
                "UPDATE {table} SET {column} = CASE typeof({column})
                 WHEN 'integer' THEN {column} + 1000 WHEN 'text' THEN {column} || '0' ELSE X'00' END"
            )
        }
        Harm::Older => {
            let older = copy_of(history.older.path());
            let older_database = older.path().join("hub.db");
            let statements = format!(
                "ATTACH '{}' AS older; BEGIN IMMEDIATE; DELETE FROM {table}; INSERT INTO {table} SELECT * FROM older.{table}; COMMIT",
                older_database.display()
            );
            sqlite(&database, &statements);
            return;
        }
    };
    sqlite(&database, &statements);
}

/// Planning everything again neither changes nor removes the release, and no older report or revoked config is back.
fn assert_as_before(hub: &Hub, history: &History) {
    hub.push(&app("0.1.0"));
    let release = hub.items("releases --cluster site-0").remove(0);
    assert_eq!(release["spec"]["version"], "2.0.0", "{release}");
    assert_ne!(release["status"]["state"], "Removing", "{release}");
    assert_ne!(
        release["status"]["installed"]["version"], "1.0.0",
        "{release}"
    );
    let config = history
        .revoked_config
        .replace(&history.address, &hub.address.to_string());
    list_clusters_as(hub, &config).fails(1, "was revoked");
}

fn check(table: &str, expected: Expected, harm: Harm, is_running: bool, history: &History) {
    println!("{table}: {harm:?}, running: {is_running}");
    let folder = copy_of(history.newer.path());
    let named = format!("table {table}");
    if !is_running {
        inflict(harm, table, folder.path(), history);
        if expected == Refused {
            return assert_contains(refusal(folder.path(), &[]), &named);
        }
    }
    let hub = Hub::start_in(folder, own_address(), &[]);
    // A backup begins with an inspection, which saves waiting for the next one.
    let back_up = || {
        hub.run(&format!(
            "backup -o {}",
            hub.folder.path().join("backup").display()
        ))
    };
    if is_running {
        inflict(harm, table, hub.folder.path(), history);
        if ["profiles", "objects", "charts"].contains(&table) {
            // Plans are made from these, so not even the moments before an inspection may use them.
            let push = format!("chart push - --repository {REPOSITORY}");
            hub.run_with(&push, &app("0.1.0")).fails(1, &named);
        }
        if expected == Refused {
            eventually(back_up, |outcome| {
                outcome.code == Some(1) && outcome.stderr.contains(&named)
            });
            return;
        }
        if expected != ChartRefused {
            eventually(back_up, |outcome| outcome.code == Some(0));
        }
    }
    match expected {
        Rebuilt => assert_contains(hub.log(), &format!("TableRebuilt: the {named} ")),
        ChartRefused => {
            hub.run("images --cluster site-0").fails(1, &named);
            back_up().fails(1, &named);
        }
        _ => assert!(!hub.log().contains("TableRebuilt")),
    }
    assert_as_before(&hub, history);
}

#[test]
fn every_table_is_rebuilt_or_refused_by_name() {
    let history = history();
    let database = history.newer.path().join("hub.db");
    let present = sqlite(
        &database,
        "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name",
    );
    assert_eq!(
        present,
        TABLES.map(|(table, _)| table),
        "each table needs a row in this test"
    );

    let mut cases = Vec::new();
    for (table, expected) in TABLES {
        for harm in [Harm::Emptied, Harm::Damaged, Harm::Older] {
            // Both copies have the same formats.
            let expected = if (table, harm) == ("formats", Harm::Older) {
                Harmless
            } else {
                expected
            };
            cases.extend([false, true].map(|is_running| (table, expected, harm, is_running)));
        }
    }
    // Most of a case's time is spent waiting for a process.
    let queue = std::sync::Mutex::new(cases);
    let next = || queue.lock().unwrap().pop();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while let Some((table, expected, harm, is_running)) = next() {
                    check(table, expected, harm, is_running, &history);
                }
            });
        }
    });
    for (table, _) in TABLES {
        let folder = copy_of(history.newer.path());
        sqlite(
            &folder.path().join("hub.db"),
            &format!("DROP TABLE {table}"),
        );
        assert_contains(
            refusal(folder.path(), &[]),
            &format!("the table {table} is missing"),
        );
    }
}

#[test]
fn replicas_refuse_lost_rows_and_go_on_when_they_are_back() {
    let postgres = Postgres::start();
    let flags = ["--database-url", &postgres.url()];
    let first = hub(&flags);
    let second = first.replica();
    let crowd = Crowd::of(&first, &[second.url()], 2);
    let mut profile = web(1);
    profile["spec"]["helmCharts"][0]["valuesFrom"] = json!([{"kind": "Secret", "name": "login"}]);
    first.apply(&source("Secret", "login", "password: old"));
    converge(&first, &profile);
    postgres.sql(
        "towline",
        "CREATE TABLE older AS SELECT * FROM objects WHERE kind = 'Secret'",
    );
    first.apply(&source("Secret", "login", "password: new"));
    first.wait("profile/web", "healthy");
    let assignments = crowd.tally.assignments.load(Relaxed);

    let older_secret =
        "DELETE FROM objects WHERE kind = 'Secret'; INSERT INTO objects SELECT * FROM older";
    for (table, harm) in [
        ("profiles", "DELETE FROM profiles"),
        ("objects", older_secret),
    ] {
        postgres.sql(
            "towline",
            &format!("CREATE TABLE saved AS SELECT * FROM {table}; {harm}"),
        );
        let named = format!("the table {table} ");
        second
            .run_with(
                &format!("chart push - --repository {REPOSITORY}"),
                &app("0.1.0"),
            )
            .fails(1, &named);
        eventually(
            || second.scrape("/readyz"),
            |answer| answer.contains(&named),
        );
        assert_contains(refusal(copy_of(first.folder.path()).path(), &flags), &named);
        postgres.sql(
            "towline",
            &format!(
                "DELETE FROM {table}; INSERT INTO {table} SELECT * FROM saved; DROP TABLE saved"
            ),
        );
        for hub in [&first, &second] {
            eventually(|| hub.run("get profiles").code, |code| *code == Some(0));
        }
    }

    postgres.sql("towline", "UPDATE statuses SET body = 'rot'");
    first
        .run(&format!(
            "backup -o {}",
            first.folder.path().join("backup").display()
        ))
        .ok();
    eventually(
        || first.log() + &second.log(),
        |log| log.contains("TableRebuilt: the table statuses"),
    );
    first.wait("profile/web", "healthy");
    assert_eq!(crowd.tally.assignments.load(Relaxed), assignments);
}

#[test]
fn a_damaged_chart_is_mended_by_a_push_or_from_its_repository() {
    let repository = Repository::start();
    repository.publish(&app("2.0.0"));
    let mut hub = hub(&[&format!("--chart-mirror={REPOSITORY}={}", repository.url())]);
    let _crowd = Crowd::of(&hub, &[hub.url()], 1);
    converge(&hub, &web_at(">=1.0.0"));
    hub.await_release("web", |status| status["installed"]["version"] == "2.0.0");
    hub.process = None;
    sqlite(
        &hub.folder.path().join("hub.db"),
        "UPDATE chart_parts SET data = X'00'",
    );
    hub.restart();
    // The hub's own chart, and the one that the repository has.
    eventually(|| hub.count_events("ChartRepaired"), |count| *count == 2);
    hub.run("images --cluster site-0").ok();

    converge(&hub, &web_at("1.0.0"));
    hub.run("images --cluster site-0").fails(1, "push it again");
    let back_up = format!("backup -o {}", hub.folder.path().join("backup").display());
    hub.run(&back_up).fails(1, "push it again");
    hub.push(&app("1.0.0"));
    hub.run(&back_up).ok();
    hub.run("images --cluster site-0").ok();
}

#[test]
fn a_loss_that_is_accepted_removes_nothing() {
    let mut hub = hub(&[]);
    let crowd = Crowd::of(&hub, &[hub.url()], 1);
    converge(&hub, &web(1));
    hub.process.take().unwrap().stop();
    at_hub(hub.folder.path(), "accept-loss").fails(1, "is sound");
    sqlite(
        &hub.folder.path().join("hub.db"),
        "DROP TABLE profiles; DROP TABLE events; DROP TABLE commits",
    );
    assert_contains(refusal(hub.folder.path(), &[]), "towline hub accept-loss");

    at_hub(hub.folder.path(), "accept-loss").ok();
    at_hub(hub.folder.path(), "confirm --all").ok();
    hub.restart();
    hub.await_cluster("site-0", |status| {
        status["connected"] == true && status["held"] == true
    });
    let before = crowd.tally.assignments.load(Relaxed);
    hub.run("resume cluster --all").ok();
    eventually(
        || crowd.tally.assignments.load(Relaxed),
        |count| *count > before,
    );
    let assignment =
        towline_link::wire::decode_assignment(&crowd.tally.first_assignment.lock().unwrap())
            .unwrap();
    assert!(assignment.removals.is_empty());
    converge(&hub, &web(1));
}
