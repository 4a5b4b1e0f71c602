//! Tests of sites that lose their link to the hub, and of offline sites that never have one.
//!
//! An offline site gets its assignment in a bundle, and answers with a receipt. Both are files
//! that a technician carries. Start with `bundles.rs`, which shows that round trip. Most tests use
//! the fixture [`AirGap`].
//!
//! | Module | Subject |
//! | --- | --- |
//! | `bundles` | The round trip of bundles and receipts, and their keys. |
//! | `receipt_folders` | Acknowledging several receipts at once. |
//! | `refusals` | Bundles and receipts that are refused, and imports that are interrupted. |
//! | `holds` | Holding a release, and rolling it back, at the site. |
//! | `rollouts` | An offline site as the canary, and windows that come in a bundle. |
//! | `image_discovery`, `corpus` | Finding the images that a chart names. |
//! | `images` | Carrying images from one registry to another. |
//! | `image_delivery` | Refusing an import until its images have been delivered. |
//! | `unreliable_link` | Sites whose link to the hub is slow, breaks or is down. |

mod bundles;
mod corpus;
mod holds;
mod image_delivery;
mod image_discovery;
mod images;
mod receipt_folders;
mod refusals;
mod rollouts;
mod unreliable_link;

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

/// A hub, the offline site `edge`, and the folder that a technician carries between them.
struct AirGap {
    hub: Hub,
    site: Site,
    /// Setting this to `None` kills the agent.
    agent: Option<Daemon>,
    /// It starts with one file, `key`, which holds the public key that verifies the hub's bundles.
    folder: TempDir,
}

impl AirGap {
    fn start() -> Self {
        let hub = Hub::start(&[]);
        let site = Site::for_hub(&hub);
        hub.run("cluster create edge --offline --label env=fv").ok();
        let mut gap = Self {
            hub,
            site,
            agent: None,
            folder: TempDir::new().unwrap(),
        };
        gap.write("key", gap.hub.run("bundle key").ok());
        gap.restart_agent();
        gap
    }

    /// Kills the agent, if it runs, and starts one that has no hub to dial.
    fn restart_agent(&mut self) {
        self.restart_agent_with(|_| {});
    }

    fn restart_agent_with(&mut self, adjust: impl FnOnce(&mut Command)) {
        self.agent = None;
        let mut command = towline([
            "agent",
            "--cluster-name=edge",
            "--bundle-key",
            &self.path("key"),
        ]);
        command
            .args(["--namespace", &self.site.state_namespace, "--kubeconfig"])
            .arg(&self.site.cluster.kubeconfig);
        adjust(&mut command);
        self.agent = Some(Daemon::start(&mut command));
    }

    /// The path of a file in the carried folder.
    fn path(&self, file: &str) -> String {
        self.folder.path().join(file).display().to_string()
    }

    fn read(&self, file: &str) -> Vec<u8> {
        std::fs::read(self.path(file)).unwrap()
    }

    fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(file), content).unwrap();
    }

    fn copy(&self, from: &str, to: &str) {
        std::fs::copy(self.path(from), self.path(to)).unwrap();
    }

    /// Runs a towline command as the hub's admin. In `line`, `./` stands for the carried folder.
    fn at_hub(&self, line: &str) -> Outcome {
        self.hub.run(&line.replace("./", &self.path("")))
    }

    /// Runs a towline command at the site. In `line`, `./` stands for the carried folder.
    fn at_site(&self, line: &str) -> Outcome {
        self.site.run(&line.replace("./", &self.path("")))
    }

    /// Writes a bundle for the site to `file`, and returns the `spec` that `bundle inspect` shows.
    #[track_caller]
    fn create_bundle(&self, file: &str, flags: &str) -> Value {
        self.at_hub(format!("bundle create --cluster edge -o ./{file} {flags}").trim())
            .ok();
        let inspected = self
            .at_hub(&format!("bundle inspect ./{file} --key ./key -o json"))
            .ok();
        serde_json::from_str::<Value>(&inspected).unwrap()["spec"].take()
    }

    /// Applies the profile, carries it to the site in the file `bundle`, and waits for health.
    #[track_caller]
    fn apply_and_import(&self, profile: &Value) {
        self.hub.apply(profile);
        self.create_bundle("bundle", "");
        self.at_site("bundle import ./bundle --wait").ok();
    }

    /// Carries the file `receipt` from the site to the hub, and returns what the hub prints.
    #[track_caller]
    fn return_receipt(&self) -> String {
        self.at_site("bundle receipt -o ./receipt").ok();
        self.at_hub("bundle acknowledge ./receipt").ok()
    }

    /// The version of the test chart that runs as the release `web`.
    fn web_version(&self) -> Value {
        self.site.get("configmaps/web")["data"]["version"].take()
    }

    /// The name and data of each Secret that the agent has stored, other than its status. Tests
    /// compare these with `assert!`, since `assert_eq!` would print whole charts.
    fn agent_state(&self) -> Vec<(Value, Value)> {
        let path = format!(
            "{}?labelSelector=towline.dev/state!=status",
            self.site.state_path()
        );
        self.site
            .cluster
            .items(&path)
            .iter()
            .map(|secret| (secret["metadata"]["name"].clone(), secret["data"].clone()))
            .collect()
    }
}

/// A profile `web` that installs this version of the test chart with its default values.
fn web_at(site: &Site, version: &str) -> Value {
    site.app_profile("web", version, &json!({}))
}

/// A profile `web` that installs version 1.0.0 of the test chart with these values.
fn web_with(site: &Site, values: Value) -> Value {
    site.app_profile("web", "1.0.0", &values)
}

/// Deletes an object, such as `configmaps/web`, from the site's namespace.
#[track_caller]
fn delete(site: &Site, resource: &str) {
    site.cluster
        .request("DELETE", &site.path(resource), &Value::Null);
}

fn file_contains(path: &str, text: &str) -> bool {
    memchr::memmem::find(&std::fs::read(path).unwrap(), text.as_bytes()).is_some()
}
