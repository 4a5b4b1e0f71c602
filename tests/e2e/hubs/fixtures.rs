//! What every release has stored still opens. Each folder of `tests/fixtures` is one fleet's files, and is never changed.
//! For a new format, `TOWLINE_NEW_FIXTURE=NAME` adds a folder from the present build.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::*;

/// The fixture's site, whose namespaces are the same in every run.
fn site(name: &str, cluster: &'static Cluster, token: String) -> Site {
    Site {
        namespace: format!("{name}-apps"),
        state_namespace: format!("{name}-state"),
        ..Site::new(cluster, "edge", token)
    }
}

fn version(site: &Site, replicas: u32) -> Value {
    let entry = site.entry("app", "1.0.0", "web", &json!({"replicas": replicas}));
    profile(
        "web",
        &[with(
            &entry,
            &json!({"valuesFrom": [{"kind": "Secret", "name": "login"}]}),
        )],
    )
}

/// The hub is one change ahead of the site, and the bundle carries that change.
fn make(folder: &Path, name: &str) {
    let mut hub = hub(&[]);
    let file = |name: &str| folder.join(name).display().to_string();
    let site = site(name, Cluster::second(), hub.token("--label env=fv"));
    let agent = site.start(&hub.url());
    fs::create_dir(folder).unwrap();
    hub.apply(&source(
        "Secret",
        "login",
        "settings: {password: from-the-fixture}",
    ));
    converge(&hub, &version(&site, 1));
    site.run(&format!("bundle receipt -o {}", file("receipt.json")))
        .ok();
    agent.stop();
    let export = |secret: &Value| json!({"metadata": {"name": secret["metadata"]["name"], "namespace": secret["metadata"]["namespace"], "labels": secret["metadata"]["labels"]}, "type": secret["type"], "data": secret["data"]});
    let secrets = [
        site.state_path(),
        site.path("secrets?labelSelector=owner=helm"),
    ]
    .map(|path| site.cluster.items(&path))
    .concat();
    fs::write(
        file("secrets.json"),
        format!("{:#}\n", Value::from_iter(secrets.iter().map(export))),
    )
    .unwrap();
    hub.apply(&version(&site, 2));
    hub.run(&format!(
        "bundle create --cluster edge -o {}",
        file("bundle.tar")
    ))
    .ok();
    hub.run(&format!("backup -o {}", file("backup"))).ok();
    hub.process.take().unwrap().stop();
    run(
        Command::new("tar")
            .args([
                "-czf",
                &file("data-dir.tgz"),
                "--owner=0",
                "--group=0",
                "--numeric-owner",
                "keys",
                "hub.db",
            ])
            .current_dir(&hub.folder),
        b"",
    )
    .ok();
}

fn open(folder: &Path) {
    let (name, file) = (
        folder.file_name().unwrap().to_str().unwrap(),
        |name: &str| folder.join(name).display().to_string(),
    );
    let [unpacked, restored] = [(); 2].map(|()| TempDir::new().unwrap());
    run(
        Command::new("tar")
            .args(["-xzf", &file("data-dir.tgz")])
            .current_dir(&unpacked),
        b"",
    )
    .ok();
    run(
        towline(["restore", &file("backup"), "--data-dir"]).arg(restored.path()),
        b"",
    )
    .ok();
    let [hub, restored] =
        [unpacked, restored].map(|folder| Hub::start_in(folder, own_address(), &[]));
    for hub in [&hub, &restored] {
        assert_eq!(
            (
                names(hub, "secrets"),
                hub.get("profile web")["status"]["revision"].take()
            ),
            (vec!["login".to_owned()], json!(2))
        );
        assert_eq!(hub.get("release web")["status"]["installed"]["revision"], 1);
    }
    storage::at_hub(restored.folder.path(), "confirm --all").ok();
    restored
        .run(&format!("bundle acknowledge {}", file("receipt.json")))
        .ok();

    let site = site(name, Cluster::first(), String::new());
    for secret in
        serde_json::from_slice::<Vec<Value>>(&fs::read(file("secrets.json")).unwrap()).unwrap()
    {
        let namespace = secret["metadata"]["namespace"].as_str().unwrap();
        _ = site.cluster.try_request(
            "POST",
            "/api/v1/namespaces",
            &json!({"metadata": {"name": namespace}}),
        );
        site.cluster.request(
            "POST",
            &format!("/api/v1/namespaces/{namespace}/secrets"),
            &secret,
        );
    }
    let cut_off = site.start(&format!("https://{}", own_address()));
    cut_off.await_log("the agent has started");
    site.run(&format!("bundle import {} --wait", file("bundle.tar")))
        .ok();
    assert_eq!(
        (site.history("web"), site.setting("web", "password")),
        (
            vec!["1 superseded".to_owned(), "2 deployed".to_owned()],
            "from-the-fixture".to_owned()
        )
    );
    cut_off.stop();
    let _agent = site.start(&hub.url());
    hub.wait("profile/web", "healthy");
    converge(&hub, &version(&site, 3));
    assert_eq!(hub.count_events("Held"), 0);
}

#[test]
fn every_stored_format_still_opens() {
    let root = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    if let Ok(name) = std::env::var("TOWLINE_NEW_FIXTURE") {
        make(&root.join(&name), &name);
    }
    assert!(
        root.join(format!("format-{}", towline_hub::store::FORMAT))
            .exists(),
        "the database's present format has no fixture"
    );
    fs::read_dir(root)
        .unwrap()
        .for_each(|entry| open(&entry.unwrap().path()));
}

#[test]
fn a_profile_that_was_lost_before_there_were_checksums_is_not_uninstalled() {
    let folder = TempDir::new().unwrap();
    let archive = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/format-1/data-dir.tgz"
    );
    run(
        Command::new("tar")
            .args(["-xzf", archive])
            .current_dir(&folder),
        b"",
    )
    .ok();
    storage::sqlite(&folder.path().join("hub.db"), "DELETE FROM profiles");
    let hub = Hub::start_in(folder, own_address(), &[]);
    hub.apply(&profile("unrelated", &[]));
    assert_contains(
        &hub.get("release web")["status"]["message"],
        "the hub's database has lost the profile",
    );
}
