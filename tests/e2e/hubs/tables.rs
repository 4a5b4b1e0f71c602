//! Every table of the hub's database is emptied, corrupted and put back from an older copy, both
//! while the hub is stopped and while it runs. A new table needs a row in [`TABLES`].

use std::fs;
use std::path::Path;
use std::sync::Mutex;

use serde_json::json;
use tempfile::TempDir;
use towline_link::wire::decode_assignment;
use towline_link::wire::v1::{ApiList, Census, sync_request};

use super::storage::*;
use super::{hub_with_chart, web_at_version, web_in_round};
use crate::support::*;

/// How the hub must react to damage in a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Reaction {
    /// The hub does no work, and names the table.
    Refused,
    /// The hub says that it has rebuilt the table, and goes on as before.
    Rebuilt,
    /// The hub goes on as before.
    Harmless,
    /// The hub goes on as before, but refuses to serve the damaged charts.
    ChartRefused,
}

use Reaction::*;

const TABLES: [(&str, Reaction); 30] = [
    ("applicants", Rebuilt),
    ("archives", Harmless),
    ("audit", Rebuilt),
    ("censuses", Rebuilt),
    ("chart_parts", ChartRefused),
    ("charts", Refused),
    ("checksums", Refused),
    ("clusters", Refused),
    ("commits", Harmless),
    ("dictionaries", Refused),
    ("errands", Harmless),
    ("events", Rebuilt),
    ("formats", Refused),
    ("inventories", Rebuilt),
    ("issued_assignments", Harmless),
    ("keys", Refused),
    ("lookups", Rebuilt),
    ("objects", Refused),
    ("operators", Refused),
    ("parts", Refused),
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
enum Damage {
    /// All rows are deleted.
    Emptied,
    /// The last column of every row is changed.
    Corrupted,
    /// The rows are replaced with those of the older snapshot.
    Outdated,
}

#[derive(Debug)]
struct DamageCase {
    table: &'static str,
    damage: Damage,
    /// Whether the damage is done while the hub runs, or before it starts.
    while_running: bool,
    expected: Reaction,
}

/// One hub's data directory at two times, between which every table that has rows has changed.
struct Snapshots {
    older: TempDir,
    newer: TempDir,
    /// The config of an operator who was revoked in between.
    revoked_config: String,
    /// The hub's address in that config.
    address: String,
}

impl Snapshots {
    fn make() -> Self {
        // The hub begins as a restored one with two tokens, so that `unconfirmed` has rows.
        let original = Hub::start(&[]);
        let token_to_confirm = token_id(&original.create_token(""));
        original.create_token("");
        let mut hub = Hub::start_in(back_up_and_restore(&original, || {}), unique_address(), &[]);

        let fleet = SimulatedFleet::start(&hub, &[hub.url()], 1);
        let revoked_config = hub.run("operator create eve --role admin").ok();
        change_every_table(&hub, "first", "1.0.0");
        let older = snapshot(&mut hub);

        hub.run("operator revoke eve").ok();
        let confirm = format!("confirm token/{token_to_confirm}");
        run_on_data_dir(hub.folder.path(), &confirm).ok();
        change_every_table(&hub, "second", "2.0.0");
        drop(fleet);
        let newer = snapshot(&mut hub);

        // Each hub that starts on a copy then writes a config for its own address.
        fs::remove_file(newer.path().join("admin.yaml")).unwrap();
        Self {
            older,
            newer,
            revoked_config,
            address: hub.address.to_string(),
        }
    }
}

/// Adds a row to every table that an operator or a site can fill, and takes the release `web` to
/// `version`. The new rows are named after `round`.
fn change_every_table(hub: &Hub, round: &str, version: &str) {
    hub.push(&app_chart(version));
    let mut web = web_at_version(version);
    web["spec"]["helmCharts"][0]["values"] = format!("round: {round}").into();
    hub.apply(&web);
    eventually(
        || hub.items("releases --cluster site-0"),
        |releases| releases[0]["status"]["installed"]["version"] == version,
    );

    // These add a revoked key, a bundle key and an applicant.
    hub.enrol_new("replaced");
    hub.run("delete cluster replaced").ok();
    hub.run("bundle key --rotate").ok();
    let token = hub.create_token("--approval manual");
    let application = hub.enrol_with_new_key(&token, &format!("waits-{round}"));
    assert!(application.is_err());

    // A chart that cannot be fetched adds a lookup.
    let mut unavailable = profile_for_chart(round, REPOSITORY, round, "1.0.0");
    unavailable["spec"]["clusterSelector"]["matchLabels"]["env"] = "none".into();
    hub.apply(&unavailable);

    // An agent's list of APIs adds an inventory, and its census adds a census.
    let name = format!("bare-{round}");
    let link = RawLink::enrol(hub, &name);
    link.send(sync_request::Message::ApiList(ApiList {
        api_versions: vec!["v1".to_owned()],
    }));
    link.send(sync_request::Message::Census(Census::default()));

    // The hub writes those last three rows in the background.
    let query = format!(
        "SELECT cluster FROM censuses JOIN inventories USING (cluster) WHERE cluster = '{name}'
         AND EXISTS (SELECT 1 FROM lookups WHERE request LIKE '%\"{round}\"%')"
    );
    eventually(
        || run_sql(&hub.file("hub.db"), &query),
        |rows| !rows.is_empty(),
    );
}

impl DamageCase {
    fn all() -> Vec<Self> {
        let mut cases = Vec::new();
        for (table, reaction) in TABLES {
            for damage in [Damage::Emptied, Damage::Corrupted, Damage::Outdated] {
                // Both snapshots have the same formats, so that table cannot be outdated.
                let changes_nothing = table == "formats" && damage == Damage::Outdated;
                let expected = if changes_nothing { Harmless } else { reaction };
                for while_running in [false, true] {
                    cases.push(Self {
                        table,
                        damage,
                        while_running,
                        expected,
                    });
                }
            }
        }
        cases
    }

    fn damage_table(&self, database: &Path, snapshots: &Snapshots) {
        let table = self.table;
        match self.damage {
            Damage::Emptied => {
                run_sql(database, &format!("DELETE FROM {table}"));
            }
            Damage::Corrupted => {
                let list_columns = format!("SELECT name FROM pragma_table_info('{table}')");
                let column = run_sql(database, &list_columns).pop().unwrap();
                let statement = format!(
                    "UPDATE {table} SET {column} = CASE typeof({column})
                     WHEN 'integer' THEN {column} + 1000
                     WHEN 'text' THEN {column} || '0'
                     ELSE X'00' END"
                );
                run_sql(database, &statement);
            }
            Damage::Outdated => {
                let older = copy_of(snapshots.older.path());
                let statements = format!(
                    "ATTACH '{}' AS older;
                     BEGIN IMMEDIATE;
                     DELETE FROM {table};
                     INSERT INTO {table} SELECT * FROM older.{table};
                     COMMIT",
                    older.path().join("hub.db").display()
                );
                run_sql(database, &statements);
            }
        }
    }

    /// Damages a copy of the newer snapshot, and checks the hub's reaction.
    fn check(&self, snapshots: &Snapshots) {
        println!("{self:?}");
        let folder = copy_of(snapshots.newer.path());
        let database = folder.path().join("hub.db");
        let backup = folder.path().join("backup");
        let table_words = format!("table {}", self.table);

        if !self.while_running {
            self.damage_table(&database, snapshots);
            if self.expected == Refused {
                assert_start_is_refused(folder.path(), &[], &table_words);
                return;
            }
        }
        let hub = Hub::start_in(folder, unique_address(), &[]);
        if self.while_running {
            self.damage_table(&database, snapshots);
            if ["profiles", "objects", "charts"].contains(&self.table) {
                // Plans are made from these tables, so the hub may not use them even in the moments
                // before its next inspection. A push makes it plan.
                hub.try_push(&app_chart("0.1.0")).fails(1, &table_words);
            }
            // A backup begins with an inspection, which saves waiting for the periodic one.
            match self.expected {
                Refused => {
                    eventually(
                        || back_up(&hub, &backup),
                        |outcome| outcome.code == Some(1) && outcome.stderr.contains(&table_words),
                    );
                    return;
                }
                Rebuilt | Harmless => {
                    eventually_succeeds(|| back_up(&hub, &backup));
                }
                ChartRefused => {}
            }
        }

        match self.expected {
            Rebuilt => assert_contains(hub.log(), &format!("TableRebuilt: the {table_words} ")),
            Harmless => assert_not_contains(hub.log(), "TableRebuilt"),
            ChartRefused => {
                hub.run("images --cluster site-0").fails(1, &table_words);
                back_up(&hub, &backup).fails(1, &table_words);
            }
            Refused => unreachable!("the refusal was checked above"),
        }
        assert_nothing_is_rolled_back(&hub, snapshots);
    }
}

/// Makes the hub plan everything again, which must neither change nor remove the release. Neither
/// the older report nor the revoked operator may be back.
fn assert_nothing_is_rolled_back(hub: &Hub, snapshots: &Snapshots) {
    hub.push(&app_chart("0.1.0"));
    let release = hub.items("releases --cluster site-0").remove(0);
    let status = &release["status"];
    assert_eq!(release["spec"]["version"], "2.0.0", "{release}");
    assert_ne!(status["state"], "Removing", "{release}");
    assert_ne!(status["installed"]["version"], "1.0.0", "{release}");

    let config = snapshots
        .revoked_config
        .replace(&snapshots.address, &hub.address.to_string());
    list_clusters_as(hub, &config).fails(1, "was revoked");
}

#[test]
fn every_damaged_table_is_rebuilt_or_refused_by_name() {
    const THREADS: usize = 3;
    let snapshots = Snapshots::make();
    let list_tables = "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name";
    assert_eq!(
        run_sql(&snapshots.newer.path().join("hub.db"), list_tables),
        TABLES.map(|(table, _)| table),
        "each table needs a row in this test"
    );

    // Most of a case's time is spent waiting for a process, so several run at once.
    let cases = Mutex::new(DamageCase::all());
    let next_case = || cases.lock().unwrap().pop();
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                while let Some(case) = next_case() {
                    case.check(&snapshots);
                }
            });
        }
    });

    // A table that is missing altogether is always refused.
    for (table, _) in TABLES {
        let folder = copy_of(snapshots.newer.path());
        let database = folder.path().join("hub.db");
        run_sql(&database, &format!("DROP TABLE {table}"));
        let message = format!("the table {table} is missing");
        assert_start_is_refused(folder.path(), &[], &message);
    }
}

#[test]
fn replicas_refuse_lost_rows_and_go_on_when_they_are_back() {
    let postgres = Postgres::start();
    let sql = |statements: &str| postgres.sql("towline", statements);
    let flags = ["--database-url", &postgres.url()];
    let first = hub_with_chart(&flags);
    let second = first.replica();
    let fleet = SimulatedFleet::start(&first, &[second.url()], 2);

    // The profile reads a Secret, whose old row is kept in a table of the test's.
    let mut profile = web_in_round(1);
    profile["spec"]["helmCharts"][0]["valuesFrom"] = json!([{"kind": "Secret", "name": "login"}]);
    first.apply(&referenced_object("Secret", "login", "password: old"));
    first.apply_until_healthy(&profile);
    sql("CREATE TABLE older AS SELECT * FROM objects WHERE kind = 'Secret'");
    first.apply(&referenced_object("Secret", "login", "password: new"));
    first.wait("profile/web", "healthy");
    let assignments_before = fleet.assignments_received();

    let put_old_secret_back =
        "DELETE FROM objects WHERE kind = 'Secret'; INSERT INTO objects SELECT * FROM older";
    for (table, damage) in [
        ("profiles", "DELETE FROM profiles"),
        ("objects", put_old_secret_back),
    ] {
        // A running replica refuses to plan and is no longer ready, and a new one does not start.
        sql(&format!(
            "CREATE TABLE saved AS SELECT * FROM {table}; {damage}"
        ));
        let table_words = format!("the table {table} ");
        second.try_push(&app_chart("0.1.0")).fails(1, &table_words);
        eventually_contains(|| second.scrape("/readyz"), &table_words);
        assert_start_is_refused(copy_of(first.folder.path()).path(), &flags, &table_words);

        // Both replicas recover by themselves when the rows are back.
        sql(&format!(
            "DELETE FROM {table}; INSERT INTO {table} SELECT * FROM saved; DROP TABLE saved"
        ));
        eventually_succeeds(|| first.run("get profiles"));
        eventually_succeeds(|| second.run("get profiles"));
    }

    // Either replica may rebuild a table. No agent was sent anything in all this time.
    sql("UPDATE statuses SET body = 'rot'");
    back_up(&first, &first.file("backup")).ok();
    eventually_contains(
        || first.log() + &second.log(),
        "TableRebuilt: the table statuses",
    );
    first.wait("profile/web", "healthy");
    assert_eq!(fleet.assignments_received(), assignments_before);
}

#[test]
fn a_damaged_chart_is_repaired_from_its_repository_or_by_a_push() {
    // Version 1.0.0 is pushed, and version 2.0.0 comes from a repository.
    let repository = Repository::start();
    repository.publish(&app_chart("2.0.0"));
    let mut hub = hub_with_chart(&[&format!("--chart-mirror={REPOSITORY}={}", repository.url())]);
    let _fleet = SimulatedFleet::start(&hub, &[hub.url()], 1);
    hub.apply_until_healthy(&web_at_version(">=1.0.0"));
    hub.await_release("web", |status| status["installed"]["version"] == "2.0.0");

    // All charts are damaged. The hub repairs two: its built-in one, and the repository's.
    hub.kill();
    run_sql(&hub.file("hub.db"), "UPDATE chart_parts SET data = X'00'");
    hub.restart();
    eventually_eq(|| hub.count_events("ChartRepaired"), 2);
    hub.run("images --cluster site-0").ok();

    // What reads the pushed chart fails until that is pushed again.
    let backup = hub.file("backup");
    hub.apply_until_healthy(&web_at_version("1.0.0"));
    hub.run("images --cluster site-0").fails(1, "push it again");
    back_up(&hub, &backup).fails(1, "push it again");
    hub.push(&app_chart("1.0.0"));
    back_up(&hub, &backup).ok();
    hub.run("images --cluster site-0").ok();
}

#[test]
fn accepting_the_loss_of_tables_uninstalls_nothing() {
    let mut hub = hub_with_chart(&[]);
    let fleet = SimulatedFleet::start(&hub, &[hub.url()], 1);
    hub.apply_until_healthy(&web_in_round(1));
    hub.stop();
    run_on_data_dir(hub.folder.path(), "accept-loss").fails(1, "is sound");

    // The profiles are lost, and the hub's refusal names the command that gets it going again.
    let drop_tables = "DROP TABLE profiles; DROP TABLE events; DROP TABLE commits";
    run_sql(&hub.file("hub.db"), drop_tables);
    for table in ["parts", "dictionaries", "shapes"] {
        let garble = format!("UPDATE {table} SET sealed = X'00'");
        run_sql(&hub.file("hub.db"), &garble);
    }
    assert_start_is_refused(hub.folder.path(), &[], "towline hub accept-loss");
    run_on_data_dir(hub.folder.path(), "accept-loss").ok();
    run_on_data_dir(hub.folder.path(), "confirm --all").ok();
    hub.restart();
    hub.await_cluster("site-0", |status| {
        status["connected"] == true && status["held"] == true
    });

    // Even after the cluster is resumed, its assignment has no removal.
    let assignments_before = fleet.assignments_received();
    hub.run("resume cluster --all").ok();
    eventually(
        || fleet.assignments_received(),
        |count| *count > assignments_before,
    );
    let assignment = decode_assignment(&fleet.site_0_assignment()).unwrap();
    assert!(assignment.removals.is_empty());
    hub.apply_until_healthy(&web_in_round(1));

    // The same values have been stored anew, and not left to the garbled rows.
    hub.restart();
    hub.run("images --cluster site-0").ok();
}
