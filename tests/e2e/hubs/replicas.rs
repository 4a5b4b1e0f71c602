//! Several hubs on one real PostgreSQL.

use super::*;

fn pair() -> (Postgres, Hub, Hub) {
    let postgres = Postgres::start();
    let first = hub(&["--database-url", &postgres.url()]);
    let second = first.replica();
    (postgres, first, second)
}

#[test]
fn an_operator_and_an_agent_may_use_different_replicas() {
    let (postgres, first, second) = pair();
    let site = Site::of(&first);
    let agent = site.start(&second.url());
    converge(&first, &site.app("web", "1.0.0", &json!({})));
    let diff = first.run_with(
        "diff -f -",
        site.app("web", "1.0.0", &json!({"replicas": 7}))
            .to_string()
            .as_bytes(),
    );
    assert_contains(diff.fails(1, "").stdout, "+  replicas: 7");
    for round in 0..10 {
        first.run(&format!("label cluster edge round={round}")).ok();
        assert_eq!(
            second.get("cluster edge")["metadata"]["labels"]["round"],
            round.to_string()
        );
    }

    let clone = site.clone_to(Cluster::second());
    clone.start(&first.url()).await_log("is taken for a clone");
    first.run("delete cluster edge").ok();
    agent.await_log("the hub no longer accepts this identity");
    assert!(second.items("clusters").is_empty() && !second.folder.path().join("hub.db").exists());

    let stranger = tempfile::tempdir().unwrap();
    let address = own_address().to_string();
    let start = |folder: &std::path::Path, url: &str| {
        run(
            towline(["hub", "--listen", &address, "--data-dir"])
                .arg(folder)
                .env("TOWLINE_DATABASE_URL", url),
            b"",
        )
    };
    start(stranger.path(), &postgres.url()).fails(1, "lacks its keys; copy keys/");
    assert!(
        !start(stranger.path(), "mysql://me:hunter2@127.0.0.1/db")
            .fails(2, "must be of the form")
            .stderr
            .contains("hunter2")
    );
    let Hub {
        folder, process, ..
    } = second;
    drop(process);
    start(folder.path(), "").fails(1, "belongs to a hub on PostgreSQL");
}

#[test]
fn a_rollout_keeps_its_limit_through_the_death_of_a_replica_and_of_the_database() {
    let (mut postgres, mut first, second) = pair();
    let mut crowd = Crowd::default();
    let token = first.token("--label env=fv --uses 12");
    let urls = [first.url(), second.url()];
    (0..12).for_each(|index| {
        crowd.add(
            &[urls[index % 2].clone(), urls[1 - index % 2].clone()],
            Some(&token),
            |_, _| None,
        )
    });
    crowd.await_connected();
    converge(&first, &web(1));
    crowd.tally.is_slow.store(true, Relaxed);
    let stages = json!([{"name": "all", "maxUpdate": 2}]);
    first.apply(&json!([web(2), {"apiVersion": "towline.dev/v1", "kind": "Rollout", "metadata": {"name": "web"}, "spec": {"profile": "web", "stages": stages}}]));

    let updating = || {
        let updating = Vec::from_iter(
            crowd
                .members
                .iter()
                .filter(|member| member.is_progressing()),
        );
        assert!(updating.len() <= 2, "{} update at once", updating.len());
        updating
    };
    for done in 0..12 {
        eventually(|| updating().len(), |count| *count == 2.min(12 - done));
        match done {
            3 => {
                first.run("label cluster site-5 said=before-the-kill").ok();
                first.process = None;
            }
            6 => {
                second
                    .run("label cluster site-6 said=before-the-crash")
                    .ok();
                postgres.stop();
                eventually(|| second.metric("database_up"), |up| *up == 0);
                assert_contains(second.scrape("/readyz"), "503");
                postgres.restart();
            }
            _ => {}
        }
        updating()[0].become_healthy();
    }
    second.wait("profile/web", "healthy");
    assert_contains(second.run("rollout status web").ok(), "12/12");
    assert_eq!(names(&second, "clusters -l said"), ["site-5", "site-6"]);
}

#[test]
fn a_dump_that_is_put_back_under_running_hubs_downgrades_nothing() {
    let (postgres, first, second) = pair();
    let crowd = Crowd::of(&first, &[second.url()], 2);
    let dump = tempfile::NamedTempFile::new().unwrap();
    let url = postgres.url();
    let path = dump.path().to_str().unwrap();
    converge(&first, &web(1));
    postgres.tool("pg_dump", &["--clean", "--file", path, "-d", &url]);
    converge(&first, &web(2));
    let stamps = || {
        Vec::from_iter(
            crowd
                .members
                .iter()
                .map(|member| member.report.borrow().stamp.clone()),
        )
    };
    let before = stamps();

    postgres.tool(
        "psql",
        &[
            "--single-transaction",
            "-v",
            "ON_ERROR_STOP=1",
            "-f",
            path,
            "-d",
            &url,
        ],
    );
    // Its counters overtake the agents'.
    (3..7).for_each(|round| {
        _ = eventually(
            || {
                first
                    .run_with("apply -f -", web(round).to_string().as_bytes())
                    .code
            },
            |code| *code == Some(0),
        )
    });
    ["site-0", "site-1"]
        .iter()
        .for_each(|name| _ = first.await_cluster(name, |status| status["held"] == true));
    assert_eq!(stamps(), before);
    first.run("resume cluster --all").ok();
    second.wait("profile/web", "healthy");
}

#[test]
fn a_link_that_only_an_old_dump_knows_is_ended() {
    let (postgres, first, second) = pair();
    let crowd = Crowd::of(&first, &[second.url()], 1);
    let dump = tempfile::NamedTempFile::new().unwrap();
    let url = postgres.url();
    let path = dump.path().to_str().unwrap();
    first.run("label cluster site-0 era=old").ok();
    postgres.tool("pg_dump", &["--clean", "--file", path, "-d", &url]);
    drop(crowd);
    first.await_cluster("site-0", |status| status["connected"] == false);
    first.run("label cluster site-0 era=new").ok();
    postgres.tool(
        "psql",
        &[
            "--single-transaction",
            "-v",
            "ON_ERROR_STOP=1",
            "-f",
            path,
            "-d",
            &url,
        ],
    );
    let reasons = || first.run("describe cluster site-0").stdout;
    eventually(reasons, |text| {
        ["era=old", "database was put back", "no, last seen"]
            .iter()
            .all(|part| text.contains(part))
    });
}

#[test]
fn running_hubs_take_up_a_restore_into_their_emptied_database() {
    let (postgres, first, second) = pair();
    let _crowd = Crowd::of(&first, &[second.url()], 2);
    let folder = tempfile::TempDir::new().unwrap();
    converge(&first, &web(1));
    let [backup, keys] =
        ["backup", "restored"].map(|name| folder.path().join(name).display().to_string());
    first.run(&format!("backup -o {backup}")).ok();
    postgres.sql("postgres", "DROP DATABASE towline WITH (FORCE)");
    postgres.sql("postgres", "CREATE DATABASE towline");
    let restore = |file: &str| {
        run(
            &mut towline([
                "restore",
                file,
                "--data-dir",
                &keys,
                "--database-url",
                &postgres.url(),
            ]),
            b"",
        )
    };
    // One that fails leaves the tables empty, for the hubs to see.
    let whole = std::fs::read(&backup).unwrap();
    std::fs::write(format!("{backup}.cut"), &whole[..whole.len() - 20]).unwrap();
    restore(&format!("{backup}.cut")).fails(1, "cut short");
    [&first, &second].iter().for_each(|hub| {
        hub.process
            .as_ref()
            .unwrap()
            .await_log("the hub's database is empty")
    });
    restore(&backup).ok();
    storage::at_hub(
        keys.as_ref(),
        &format!("confirm --all --database-url {}", postgres.url()),
    )
    .ok();
    for hub in [&first, &second] {
        eventually(
            || hub.run("get clusters").stdout.matches("site-").count(),
            |count| *count == 2,
        );
    }
    converge(&first, &web(2));
}
