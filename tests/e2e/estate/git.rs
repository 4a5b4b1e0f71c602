//! Tests of what a pipeline needs in order to deploy from a Git repository: pruning, waiting for
//! most of a fleet, and a stream of events for alerts. The last test runs `examples/pipeline`.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::*;

/// Starts a hub that has the test chart, and simulated agents called `site-0`, `site-1` and so on.
fn start_hub_and_crowd(sites: usize) -> (Hub, SimulatedFleet) {
    let hub = Hub::start(&[]);
    hub.push(&app_chart("1.0.0"));
    let crowd = SimulatedFleet::start(&hub, &[hub.url()], sites);
    (hub, crowd)
}

fn profile_names(hub: &Hub) -> Vec<String> {
    hub.items("profiles")
        .iter()
        .map(|profile| profile["metadata"]["name"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn pruning_deletes_what_has_left_its_set_and_nothing_else() {
    let (hub, _crowd) = start_hub_and_crowd(3);
    let empty_folder = TempDir::new().unwrap();
    let apply = |flags: &str, objects: &[&Value]| try_apply(&hub, flags, &json!(objects));
    let cluster = |name| cluster_manifest(name, json!({"labels": {"ring": "a"}}));
    let [kept, dropped, moved, by_hand] = ["kept", "dropped", "moved", "by-hand"].map(app_profile);

    // The set `git` gets three profiles, a Secret, an enrolled cluster and a planned one. One
    // profile then moves to another set, and a fourth is applied in no set.
    let login = referenced_object("Secret", "login", "a: b");
    apply(
        "--prune --set git",
        &[
            &kept,
            &dropped,
            &moved,
            &login,
            &cluster("site-0"),
            &cluster("planned"),
        ],
    )
    .ok();
    apply("--set other", &[&moved]).ok();
    hub.apply(&by_hand);
    hub.wait("profile/dropped", "healthy");

    // Pruning needs a set, and refuses an empty input.
    apply("--prune", &[&kept]).fails(2, "--set");
    let folder = empty_folder.path().display();
    hub.run(&format!("apply -f {folder} --prune --set git --yes"))
        .fails(1, "no .yaml");
    hub.run_with_input("apply -f - --prune --set git --yes", b"# nothing\n")
        .fails(1, "no manifests found");

    // `--max-removals` applies even with `--yes`, and in a dry run.
    for flag in ["--yes", "--dry-run"] {
        apply(
            &format!("--prune --set git --max-removals 2 {flag}"),
            &[&kept],
        )
        .fails(1, "uninstall 3 releases from 3 clusters");
    }

    // A dry run and a diff show what would be pruned. Nothing has been deleted so far.
    let dry_run = apply("--prune --set git --dry-run", &[&kept]).ok();
    assert_contains(dry_run, "profile/dropped pruned (dry run)");
    let diff = hub
        .run_with_input(
            "diff -f - --prune --set git --max-clusters 0",
            kept.to_string().as_bytes(),
        )
        .fails(1, "stays enrolled");
    assert_contains(
        diff.stdout,
        "3 clusters (site-0, site-1, site-2) would lose ns/dropped",
    );
    assert_eq!(profile_names(&hub), ["by-hand", "dropped", "kept", "moved"]);

    // The real run prunes the rest of the set.
    assert_eq!(
        apply("--prune --set git --max-removals 3", &[&kept]).ok(),
        "profile/kept unchanged\n\
         profile/dropped pruned\n\
         secret/default/login pruned\n\
         cluster/planned pruned\n\
         cluster/site-0 pruned\n"
    );
    hub.wait("profile/dropped", "deleted");

    // The enrolled cluster has lost only its manifest's label, while the planned one is gone.
    let enrolled = hub.get("cluster site-0");
    assert_eq!(enrolled["status"]["connected"], true);
    assert_eq!(enrolled["metadata"]["labels"]["ring"], Value::Null);
    assert_eq!(hub.items("clusters").len(), 3);
    assert_eq!(
        hub.get("set git")["spec"]["members"],
        json!(["profile/kept"])
    );

    // A profile that is deleted and then applied by hand has left its set, and is not pruned.
    // Deleting a set deletes its members.
    hub.run("delete profile kept").ok();
    hub.apply(&kept);
    apply("--prune --set git", &[&dropped]).ok();
    hub.run("delete set other").ok();
    assert_eq!(profile_names(&hub), ["by-hand", "dropped", "kept"]);

    // Pruning also keeps an offline cluster, and one whose site waits for approval.
    hub.run("cluster create ship --offline").ok();
    apply("--set git", &[&cluster("ship"), &cluster("waiting")]).ok();
    let enrolment = hub.enrol(
        &hub.create_token("--approval manual"),
        "waiting",
        &new_key(),
    );
    assert!(enrolment.is_err());
    apply("--prune --set git", &[&dropped]).ok();
    hub.run("get cluster ship").ok();
    hub.run("cluster approve waiting").ok();
}

#[test]
fn wait_can_leave_out_sites_that_are_disconnected_or_unhealthy() {
    // Of five sites, three are healthy, `site-3` is degraded, and `site-4` is disconnected.
    let (hub, crowd) = start_hub_and_crowd(5);
    hub.run("label cluster site-0 ring=canary").ok();
    crowd.stop(4);
    hub.await_cluster("site-4", |status| status["connected"] == false);
    hub.apply(&app_profile("web"));
    hub.run("wait profile/web --for=healthy --connected-only")
        .ok();
    crowd.agents[3].degrade("web", "it crashes");
    hub.await_cluster("site-3", |status| status["health"] == "Degraded");

    // Each case is the arguments of `wait`, and a part of its error. `None` means that it succeeds.
    for (arguments, error) in [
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
        let outcome = hub.run(&format!("wait {arguments} --timeout 0"));
        if let Some(error) = error {
            outcome.fails(1, error);
        } else {
            outcome.ok();
        }
    }
    hub.run("wait profile/web --for=healthy --min 0%")
        .fails(2, "above 0%");

    // Waiting for a deletion can leave out the disconnected site too.
    hub.run("delete profile web").ok();
    hub.run("wait profile/web --for=deleted --connected-only")
        .ok();
    hub.run("wait profile/web --for=deleted --timeout 0")
        .fails(1, "site-4");
}

/// A running `towline get events -w` for the cluster `site-0`.
struct EventWatch(Daemon);

impl EventWatch {
    fn start_after(hub: &Hub, sequence: &Value) -> Self {
        let mut command = towline(["get", "events", "site-0", "-w", "-o", "json"]);
        command
            .args(["--after", &sequence.to_string()])
            .env("TOWLINE_CONFIG", hub.config());
        Self(Daemon::start(&mut command))
    }

    /// The events that it has printed. Its other output, such as warnings, is skipped.
    fn events(&self) -> Vec<Value> {
        self.0
            .log()
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect()
    }

    /// Waits until it has printed events with exactly these reasons, and returns the last event.
    #[track_caller]
    fn await_reasons(&self, expected: &[&str]) -> Value {
        let mut events = eventually(|| self.events(), |events| reasons(events) == expected);
        events.pop().unwrap()
    }
}

fn reasons(events: &[Value]) -> Vec<&str> {
    events
        .iter()
        .map(|event| event["spec"]["reason"].as_str().unwrap())
        .collect()
}

/// The sequence number of the hub's newest event.
fn last_sequence(hub: &Hub) -> Value {
    hub.items("events").last().unwrap()["status"]["sequence"].clone()
}

#[test]
fn the_event_stream_has_each_change_once_across_restarts_and_reports_lost_events() {
    let (mut hub, crowd) = start_hub_and_crowd(2);
    hub.apply(&app_profile("web"));
    hub.wait("profile/web", "healthy");

    // A watch gets one event when a release becomes degraded.
    let watch = EventWatch::start_after(&hub, &last_sequence(&hub));
    crowd.agents[0].degrade("web", "ImagePullBackOff");
    let expected = json!({
        "cluster": "site-0",
        "release": "ns/web",
        "type": "Warning",
        "reason": "Degraded",
        "message": "release ns/web of profile web is Degraded: Deployment ns/web: ImagePullBackOff",
    });
    assert_eq!(watch.await_reasons(&["Degraded"])["spec"], expected);

    // It carries on after the hub restarts, and repeats nothing.
    hub.restart();
    let last_seen = watch.await_reasons(&["Degraded", "Connected"]);
    drop(watch);

    // A new watch catches up on what happened while none ran.
    crowd.agents[0].become_healthy();
    hub.wait("profile/web", "healthy");
    crowd.stop(0);
    EventWatch::start_after(&hub, &last_seen["status"]["sequence"])
        .await_reasons(&["Healthy", "Disconnected"]);

    // A sequence number that the hub has never reached is reported as a loss.
    assert_eq!(
        hub.items("events --after 999999")[0]["spec"]["reason"],
        "EventsLost"
    );

    // A hub is restored from a backup that lacks the last event.
    let backup = hub.folder.path().join("backup").display().to_string();
    let restored_folder = TempDir::new().unwrap();
    hub.run(&format!("backup -o {backup}")).ok();
    hub.enrol_new("forgotten");
    let lost_sequence = last_sequence(&hub);
    hub.run(&format!(
        "restore {backup} --data-dir {}",
        restored_folder.path().display()
    ))
    .ok();
    let restored_hub = Hub::start_in(restored_folder, unique_address(), &[]);

    // It then has more new events than were lost. A reader is told of the loss, and gets them all.
    restored_hub.enrol_new("first");
    restored_hub.enrol_new("second");
    let events = restored_hub.items(&format!("events --after {lost_sequence}"));
    assert_eq!(
        reasons(&events)[..3],
        ["EventsLost", "Enrolled", "Enrolled"]
    );
}

/// Runs `deploy check` or `deploy apply` in a copy of `examples/pipeline`.
fn run_deploy_script(hub: &Hub, pipeline: &Path, step: &str, max_removals: u32) -> Outcome {
    let towline_folder = Path::new(env!("CARGO_BIN_EXE_towline")).parent().unwrap();
    let path = format!(
        "{}:{}",
        towline_folder.display(),
        std::env::var("PATH").unwrap()
    );
    let mut command = Command::new(pipeline.join("deploy"));
    command
        .arg(step)
        .env("PATH", path)
        .env("TOWLINE_CONFIG", hub.config())
        .env("MAX_REMOVALS", max_removals.to_string())
        // A simulated agent cannot render objects, so the diff asks no cluster for them.
        .env("MAX_CLUSTERS", "0");
    run(&mut command, b"")
}

#[test]
fn the_example_pipeline_checks_applies_prunes_and_waits() {
    let hub = Hub::start(&[]);
    let pipeline = TempDir::new().unwrap();
    let fleet_folder = pipeline.path().join("fleet");
    hub.run("chart push examples/charts/hello --repository https://charts.example.com")
        .ok();
    let _crowd = SimulatedFleet::start(&hub, &[hub.url()], 3);
    run(
        Command::new("cp")
            .args(["-r", "examples/pipeline/."])
            .arg(pipeline.path()),
        b"",
    )
    .ok();
    // The example's Rollout needs a canary, and soaks for longer than a test should take.
    hub.run("label cluster site-0 ring=canary").ok();
    let rollout_path = fleet_folder.join("rollout.yaml");
    let rollout = std::fs::read_to_string(&rollout_path).unwrap();
    std::fs::write(&rollout_path, rollout.replace("soak: 5m", "soak: 1s")).unwrap();
    let deploy = |step, max_removals| run_deploy_script(&hub, pipeline.path(), step, max_removals);

    // `check` changes nothing.
    assert_contains(deploy("check", 0).ok(), "profile/hello would be created");
    assert!(hub.items("profiles").is_empty());

    // `apply` waits for health, but not for a profile that selects no cluster.
    let mut unmatched = app_profile("later");
    unmatched["spec"]["clusterSelector"]["matchLabels"]["env"] = "none".into();
    std::fs::write(fleet_folder.join("later.json"), unmatched.to_string()).unwrap();
    let output = deploy("apply", 0).ok();
    assert_contains(&output, "profile/hello is healthy");
    assert_contains(&output, "profile/later has no connected cluster");

    // Deleting a file uninstalls its three releases, if the limit allows that many.
    std::fs::remove_file(fleet_folder.join("hello.yaml")).unwrap();
    deploy("check", 2).fails(1, "--max-removals is 2");
    assert_contains(deploy("apply", 3).ok(), "profile/hello is deleted");

    // An invalid file is named, with its line.
    std::fs::write(fleet_folder.join("broken.yaml"), "kind: ClusterProfile").unwrap();
    deploy("apply", 3).fails(1, "broken.yaml:1");
}
