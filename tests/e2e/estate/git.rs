//! A folder is the truth: pruning, waiting for most, alerts, and the example pipeline.

use std::process::Command;

use tempfile::TempDir;

use super::*;

fn fleet(count: usize) -> (Hub, Crowd) {
    let hub = Hub::start(&[]);
    hub.push(&app("1.0.0"));
    let crowd = Crowd::of(&hub, &[hub.url()], count);
    (hub, crowd)
}

fn named(name: &str) -> Value {
    wanting(name, REPOSITORY, "app", "1.0.0")
}

#[test]
fn pruning_withdraws_what_left_its_set_and_nothing_else() {
    let (hub, _crowd) = fleet(3);
    let folder = TempDir::new().unwrap();
    let apply = |flags: &str, objects: &[&Value]| {
        hub.run_with(
            &format!("apply -f - {flags}"),
            json!(objects).to_string().as_bytes(),
        )
    };
    let profiles = || {
        Vec::from_iter(
            hub.items("profiles")
                .iter()
                .map(|item| item["metadata"]["name"].as_str().unwrap().to_owned()),
        )
    };
    let [kept, dropped, moved, by_hand] = ["kept", "dropped", "moved", "by-hand"].map(named);
    let entry = |name| json!({"apiVersion": "towline.dev/v1", "kind": "Cluster", "metadata": {"name": name, "labels": {"ring": "a"}}});
    apply(
        "--prune --set git",
        &[
            &kept,
            &dropped,
            &moved,
            &source("Secret", "login", "a: b"),
            &entry("site-0"),
            &entry("planned"),
        ],
    )
    .ok();
    apply("--set other", &[&moved]).ok();
    hub.apply(&by_hand);
    hub.wait("profile/dropped", "healthy");

    apply("--prune", &[&kept]).fails(2, "--set");
    hub.run(&format!(
        "apply -f {} --prune --set git --yes",
        folder.path().display()
    ))
    .fails(1, "no .yaml");
    hub.run_with("apply -f - --prune --set git --yes", b"# nothing\n")
        .fails(1, "no manifests found");
    for flags in ["--yes", "--dry-run"] {
        apply(
            &format!("--prune --set git --max-removals 2 {flags}"),
            &[&kept],
        )
        .fails(1, "uninstall 3 releases from 3 clusters");
    }
    assert_contains(
        apply("--prune --set git --dry-run", &[&kept]).ok(),
        "profile/dropped pruned (dry run)",
    );
    let diff = hub.run_with(
        "diff -f - --prune --set git --max-clusters 0",
        kept.to_string().as_bytes(),
    );
    assert_contains(
        diff.fails(1, "stays enrolled").stdout,
        "3 clusters (site-0, site-1, site-2) would lose ns/dropped",
    );
    assert_eq!(profiles(), ["by-hand", "dropped", "kept", "moved"]);

    assert_eq!(
        apply("--prune --set git --max-removals 3", &[&kept]).ok(),
        "profile/kept unchanged\nprofile/dropped pruned\nsecret/default/login pruned\ncluster/planned pruned\ncluster/site-0 pruned\n"
    );
    hub.wait("profile/dropped", "deleted");
    let site = hub.get("cluster site-0");
    assert_eq!(
        (
            &site["status"]["connected"],
            &site["metadata"]["labels"]["ring"]
        ),
        (&json!(true), &Value::Null)
    );
    assert_eq!(
        (
            hub.items("clusters").len(),
            hub.get("set git")["spec"]["members"].take()
        ),
        (3, json!(["profile/kept"]))
    );

    hub.run("delete profile kept").ok();
    hub.apply(&kept);
    apply("--prune --set git", &[&dropped]).ok();
    hub.run("delete set other").ok();
    assert_eq!(profiles(), ["by-hand", "dropped", "kept"]);

    hub.run("cluster create ship --offline").ok();
    apply("--set git", &[&entry("ship"), &entry("waiting")]).ok();
    let key = towline_link::trust::PrivateKey::generate().unwrap();
    hub.enrol(&hub.token("--approval manual"), "waiting", &key)
        .map(drop)
        .unwrap_err();
    apply("--prune --set git", &[&dropped]).ok();
    hub.run("get cluster ship").ok();
    hub.run("cluster approve waiting").ok();
}

#[test]
fn waiting_can_leave_out_the_sites_that_are_dark_or_broken() {
    let (hub, crowd) = fleet(5);
    hub.run("label cluster site-0 ring=canary").ok();
    crowd.stop(4);
    hub.await_cluster("site-4", |status| status["connected"] == false);
    hub.apply(&named("web"));
    hub.run("wait profile/web --for=healthy --connected-only")
        .ok();
    crowd.members[3].degrade("web", "it crashes");
    hub.await_cluster("site-3", |status| status["health"] == "Degraded");
    for (line, complaint) in [
        (
            "profile/web --for=healthy",
            Some("of 5 clusters, 4 applied, 3 healthy"),
        ),
        ("profile/web --for=healthy -l ring=canary", None),
        (
            "profile/web --for=healthy -l ring=none",
            Some("no cluster matches its selector and ring"),
        ),
        ("profile/web --for=healthy --min 60%", None),
        ("profile/web --for=healthy --min 60.1%", Some("3 healthy")),
        ("profile/web --for=healthy --min 75% --connected-only", None),
        (
            "profile/web --for=applied --min 5 --connected-only",
            Some("of 4 clusters"),
        ),
        (
            "clusters --for=connected",
            Some("4 of 5 clusters connected"),
        ),
        ("clusters --for=connected --min 4", None),
    ] {
        let outcome = hub.run(&format!("wait {line} --timeout 0"));
        if let Some(complaint) = complaint {
            drop(outcome.fails(1, complaint))
        } else {
            drop(outcome.ok())
        }
    }
    hub.run("wait profile/web --for=healthy --min 0%")
        .fails(2, "above 0%");
    hub.run("delete profile web").ok();
    hub.run("wait profile/web --for=deleted --connected-only")
        .ok();
    hub.run("wait profile/web --for=deleted --timeout 0")
        .fails(1, "site-4");
}

#[test]
fn the_stream_of_events_has_each_change_once_through_restarts() {
    let (mut hub, crowd) = fleet(2);
    hub.apply(&named("web"));
    hub.wait("profile/web", "healthy");
    let follow = |hub: &Hub, after: &Value| {
        Daemon::start(
            towline([
                "get",
                "events",
                "site-0",
                "-w",
                "-o",
                "json",
                "--after",
                &after.to_string(),
            ])
            .env("TOWLINE_CONFIG", hub.config()),
        )
    };
    let events = |stream: &Daemon| {
        Vec::from_iter(
            stream
                .log()
                .lines()
                .filter_map(|line| serde_json::from_str::<Value>(line).ok()),
        )
    };
    let await_reasons = |stream: &Daemon, expected: &[&str]| {
        eventually(
            || events(stream),
            |events| {
                events
                    .iter()
                    .map(|event| &event["spec"]["reason"])
                    .eq(expected)
            },
        )
        .pop()
        .unwrap()
    };
    let stream = follow(
        &hub,
        &hub.items("events").last().unwrap()["status"]["sequence"],
    );
    crowd.members[0].degrade("web", "ImagePullBackOff");
    assert_eq!(
        await_reasons(&stream, &["Degraded"])["spec"],
        json!({"cluster": "site-0", "release": "ns/web", "type": "Warning", "reason": "Degraded",
               "message": "release ns/web of profile web is Degraded: Deployment ns/web: ImagePullBackOff"})
    );
    hub.restart();
    let last = await_reasons(&stream, &["Degraded", "Connected"]);
    drop(stream);

    crowd.members[0].become_healthy();
    hub.wait("profile/web", "healthy");
    crowd.stop(0);
    await_reasons(
        &follow(&hub, &last["status"]["sequence"]),
        &["Healthy", "Disconnected"],
    );
    assert_eq!(
        hub.items("events --after 999999")[0]["spec"]["reason"],
        "EventsLost"
    );

    // The restored hub has more to tell than the lost one had.
    let backup = hub.folder.path().join("backup");
    let restored = TempDir::new().unwrap();
    hub.run(&format!("backup -o {}", backup.display())).ok();
    hub.enrol_new("forgotten");
    let last = hub.items("events").last().unwrap()["status"]["sequence"].clone();
    hub.run(&format!(
        "restore {} --data-dir {}",
        backup.display(),
        restored.path().display()
    ))
    .ok();
    let hub = Hub::start_in(restored, own_address(), &[]);
    ["first", "second"]
        .into_iter()
        .for_each(|name| _ = hub.enrol_new(name));
    let reasons = Vec::from_iter(
        hub.items(&format!("events --after {last}"))
            .into_iter()
            .map(|mut event| event["spec"]["reason"].take()),
    );
    assert_eq!(reasons[..3], ["EventsLost", "Enrolled", "Enrolled"]);
}

#[test]
fn the_example_pipeline_checks_applies_prunes_and_waits() {
    let hub = Hub::start(&[]);
    let work = TempDir::new().unwrap();
    hub.run("chart push examples/charts/hello --repository https://charts.example.com")
        .ok();
    let _crowd = Crowd::of(&hub, &[hub.url()], 3);
    run(
        Command::new("cp")
            .args(["-r", "examples/pipeline/."])
            .arg(work.path()),
        b"",
    )
    .ok();
    let binaries = std::path::Path::new(env!("CARGO_BIN_EXE_towline"))
        .parent()
        .unwrap();
    let deploy = |step: &str, limit: &str| {
        let mut command = Command::new(work.path().join("deploy"));
        command
            .arg(step)
            .env("TOWLINE_CONFIG", hub.config())
            .env("MAX_REMOVALS", limit);
        run(
            command
                .env(
                    "PATH",
                    format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()),
                )
                .env("MAX_CLUSTERS", "0"),
            b"",
        )
    };
    assert_contains(deploy("check", "0").ok(), "profile/hello would be created");
    assert!(hub.items("profiles").is_empty());
    let unmatched = with(
        &named("later"),
        &json!({"spec": {"clusterSelector": {"matchLabels": {"env": "none"}}}}),
    );
    std::fs::write(work.path().join("fleet/later.json"), unmatched.to_string()).unwrap();
    let applied = deploy("apply", "0").ok();
    assert_contains(&applied, "profile/hello is healthy");
    assert_contains(&applied, "profile/later has no connected cluster");

    std::fs::remove_file(work.path().join("fleet/hello.yaml")).unwrap();
    deploy("check", "2").fails(1, "--max-removals is 2");
    assert_contains(deploy("apply", "3").ok(), "profile/hello is deleted");
    std::fs::write(
        work.path().join("fleet/broken.yaml"),
        "kind: ClusterProfile",
    )
    .unwrap();
    deploy("apply", "3").fails(1, "broken.yaml:1");
}
