//! What any released version of towline has stored must still open.
//!
//! Each folder of `tests/fixtures` has the files of one hub and one site, and is never changed. For
//! a new format, `TOWLINE_NEW_FIXTURE=NAME` makes these tests add a folder from the current build.
//!
//! | File | Content |
//! | --- | --- |
//! | `data-dir.tgz`, `backup` | The hub, with revision 2 of the profile `web`. |
//! | `secrets.json`, `receipt.json` | The site, which runs revision 1. |
//! | `bundle.tar` | A bundle that takes the site to revision 2. |

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::hub_with_chart;
use super::storage::*;
use crate::support::*;

fn fixtures_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

/// One folder of `tests/fixtures`.
struct Fixture {
    name: String,
}

impl Fixture {
    fn file(&self, name: &str) -> String {
        let path = fixtures_folder().join(&self.name).join(name);
        path.display().to_string()
    }

    /// Describes the fixture's site, whose namespaces are the same in every run.
    fn site(&self, cluster: &'static Cluster, token: String) -> Site {
        Site {
            namespace: format!("{}-apps", self.name),
            state_namespace: format!("{}-state", self.name),
            ..Site::new(cluster, "edge", token)
        }
    }

    /// Writes the fixture's files with the current build.
    fn create(&self) {
        let mut hub = hub_with_chart(&[]);
        let site = self.site(Cluster::second(), hub.create_token("--label env=fv"));
        let agent = site.start_agent(&hub.url());
        fs::create_dir(fixtures_folder().join(&self.name)).unwrap();

        // The site is saved at revision 1.
        let login = "settings: {password: from-the-fixture}";
        hub.apply(&referenced_object("Secret", "login", login));
        hub.apply_until_healthy(&web_profile(&site, 1));
        let receipt = self.file("receipt.json");
        site.run(&format!("bundle receipt -o {receipt}")).ok();
        agent.stop();
        let secrets = format!("{:#}\n", export_secrets(&site));
        fs::write(self.file("secrets.json"), secrets).unwrap();

        // The hub is saved at revision 2.
        hub.apply(&web_profile(&site, 2));
        let bundle = self.file("bundle.tar");
        hub.run(&format!("bundle create --cluster edge -o {bundle}"))
            .ok();
        back_up(&hub, self.file("backup").as_ref()).ok();
        hub.stop();
        let mut tar = Command::new("tar");
        tar.args(["-czf", &self.file("data-dir.tgz")])
            .args(["--owner=0", "--group=0", "--numeric-owner"])
            .args(["keys", "hub.db"])
            .current_dir(&hub.folder);
        run(&mut tar, b"").ok();
    }

    fn unpack_data_dir(&self) -> TempDir {
        let folder = TempDir::new().unwrap();
        let mut tar = Command::new("tar");
        tar.args(["-xzf", &self.file("data-dir.tgz")])
            .current_dir(&folder);
        run(&mut tar, b"").ok();
        folder
    }

    /// Creates the saved Secrets in a cluster, and returns the site that they belong to.
    fn import_site(&self) -> Site {
        let site = self.site(Cluster::first(), String::new());
        let saved = fs::read(self.file("secrets.json")).unwrap();
        for secret in serde_json::from_slice::<Vec<Value>>(&saved).unwrap() {
            let name = secret["metadata"]["namespace"].as_str().unwrap();
            let namespace = json!({"metadata": {"name": name}});
            // An earlier Secret may have had the same namespace.
            _ = site
                .cluster
                .try_request("POST", "/api/v1/namespaces", &namespace);
            let path = format!("/api/v1/namespaces/{name}/secrets");
            site.cluster.request("POST", &path, &secret);
        }
        site
    }

    fn assert_every_file_opens(&self) {
        // The data directory and the backup each give a hub with the same content.
        let restored = TempDir::new().unwrap();
        restore(self.file("backup").as_ref(), restored.path(), &[], "").ok();
        let hub = Hub::start_in(self.unpack_data_dir(), unique_address(), &[]);
        let restored_hub = Hub::start_in(restored, unique_address(), &[]);
        for hub in [&hub, &restored_hub] {
            assert_eq!(hub.names("secrets"), ["login"]);
            assert_eq!(hub.get("profile web")["status"]["revision"], 2);
            assert_eq!(hub.get("release web")["status"]["installed"]["revision"], 1);
        }

        // A hub accepts the receipt.
        run_on_data_dir(restored_hub.folder.path(), "confirm --all").ok();
        let acknowledge = format!("bundle acknowledge {}", self.file("receipt.json"));
        restored_hub.run(&acknowledge).ok();

        // An agent that reaches no hub takes up the site's state, and upgrades from the bundle.
        let site = self.import_site();
        let offline_agent = site.start_agent(&format!("https://{}", unique_address()));
        offline_agent.await_log("the agent has started");
        let import = format!("bundle import {} --wait", self.file("bundle.tar"));
        site.run(&import).ok();
        assert_eq!(site.helm_history("web"), ["1 superseded", "2 deployed"]);
        assert_eq!(site.setting("web", "password"), "from-the-fixture");
        offline_agent.stop();

        // A hub plans each cluster again after it has migrated one of these formats.
        if ["format-1", "format-2"].contains(&self.name.as_str()) {
            eventually(|| hub.metric("plans_total"), |count| *count > 0);
        }

        // Hub and site still know each other, and the migration has changed no assignment.
        let _agent = site.start_agent(&hub.url());
        hub.wait("profile/web", "healthy");
        assert_eq!(hub.get("cluster edge")["status"]["behind"], false);
        assert_eq!(hub.metric("assignments_sent_total"), 0);
        assert_eq!(site.helm_history("web"), ["1 superseded", "2 deployed"]);

        // The next change goes through.
        hub.apply_until_healthy(&web_profile(&site, 3));
        assert_eq!(hub.count_events("Held"), 0);
    }
}

fn web_profile(site: &Site, replicas: u32) -> Value {
    let mut entry = site.chart_entry("app", "1.0.0", "web", &json!({"replicas": replicas}));
    entry["valuesFrom"] = json!([{"kind": "Secret", "name": "login"}]);
    profile("web", &[entry])
}

/// Returns the agent's Secrets and Helm's records, without the fields that an API server sets.
fn export_secrets(site: &Site) -> Value {
    let mut secrets = site.cluster.items(&site.state_path());
    let helm_records = site.path("secrets?labelSelector=owner=helm");
    secrets.extend(site.cluster.items(&helm_records));

    let export = |secret: &Value| {
        let metadata = &secret["metadata"];
        json!({
            "metadata": {
                "name": metadata["name"],
                "namespace": metadata["namespace"],
                "labels": metadata["labels"],
            },
            "type": secret["type"],
            "data": secret["data"],
        })
    };
    secrets.iter().map(export).collect()
}

#[test]
fn every_stored_format_still_opens() {
    if let Ok(name) = std::env::var("TOWLINE_NEW_FIXTURE") {
        Fixture { name }.create();
    }
    let current = format!("format-{}", towline_hub::store::FORMAT);
    assert!(
        fixtures_folder().join(current).exists(),
        "the database's present format has no fixture"
    );

    for entry in fs::read_dir(fixtures_folder()).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        Fixture { name }.assert_every_file_opens();
    }
}

#[test]
fn a_profile_that_was_lost_before_there_were_checksums_is_not_uninstalled() {
    // Format 1 has no checksums, so the hub cannot notice the loss when it starts.
    let fixture = Fixture {
        name: "format-1".to_owned(),
    };
    let folder = fixture.unpack_data_dir();
    run_sql(&folder.path().join("hub.db"), "DELETE FROM profiles");
    let hub = Hub::start_in(folder, unique_address(), &[]);

    // Any new profile makes the hub plan every cluster again.
    hub.apply(&profile("unrelated", &[]));
    assert_contains(
        &hub.get("release web")["status"]["message"],
        "the hub's database has lost the profile",
    );
}
