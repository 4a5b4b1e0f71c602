//! Sites that are cut off, and sites that never connect.

mod autonomy;
mod bundles;
mod corpus;
mod delivery;
mod guesses;
mod holds;
mod images;
mod refusals;

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

/// The offline site `edge`, its hub, and the folder that a technician carries between them.
struct Gap {
    hub: Hub,
    site: Site,
    agent: Option<Daemon>,
    stick: TempDir,
}

impl Gap {
    fn open() -> Self {
        let hub = Hub::start(&[]);
        let site = Site::of(&hub);
        hub.run("cluster create edge --offline --label env=fv").ok();
        let mut gap = Self {
            hub,
            site,
            agent: None,
            stick: TempDir::new().unwrap(),
        };
        std::fs::write(gap.path("key"), gap.hub.run("bundle key").ok()).unwrap();
        gap.agent = Some(Daemon::start(&mut gap.agent_command()));
        gap
    }

    fn agent_command(&self) -> Command {
        let mut command = towline([
            "agent",
            "--cluster-name=edge",
            "--bundle-key",
            &self.path("key"),
        ]);
        command
            .args(["--namespace", &self.site.state_namespace, "--kubeconfig"])
            .arg(&self.site.cluster.kubeconfig);
        command
    }

    fn path(&self, name: &str) -> String {
        self.stick.path().join(name).display().to_string()
    }

    /// In these two, `./` stands for the stick.
    fn at_hub(&self, line: &str) -> Outcome {
        self.hub.run(&line.replace("./", &self.path("")))
    }

    fn at_site(&self, line: &str) -> Outcome {
        self.site.run(&line.replace("./", &self.path("")))
    }

    #[track_caller]
    fn create(&self, name: &str, flags: &str) -> Value {
        self.at_hub(format!("bundle create --cluster edge -o ./{name} {flags}").trim())
            .ok();
        serde_json::from_str::<Value>(
            &self
                .at_hub(&format!("bundle inspect ./{name} --key ./key -o json"))
                .ok(),
        )
        .unwrap()["spec"]
            .take()
    }

    /// Applies it, and takes it to the site.
    #[track_caller]
    fn deliver(&self, profile: &Value) {
        self.hub.apply(profile);
        self.create("bundle", "");
        self.at_site("bundle import ./bundle --wait").ok();
    }

    #[track_caller]
    fn report_back(&self) -> String {
        self.at_site("bundle receipt -o ./receipt").ok();
        self.at_hub("bundle acknowledge ./receipt").ok()
    }

    fn version(&self) -> Value {
        self.site.get("configmaps/web")["data"]["version"].take()
    }

    /// All that the agent has stored, other than its status.
    fn state(&self) -> Vec<(Value, Value)> {
        let selected = format!(
            "{}?labelSelector=towline.dev/state!=status",
            self.site.state_path()
        );
        self.site
            .cluster
            .items(&selected)
            .iter()
            .map(|secret| (secret["metadata"]["name"].clone(), secret["data"].clone()))
            .collect()
    }
}

fn holds(file: &str, text: &str) -> bool {
    memchr::memmem::find(&std::fs::read(file).unwrap(), text.as_bytes()).is_some()
}
