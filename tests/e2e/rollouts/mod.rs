//! Tests of how a change spreads over a fleet, and of when it may reach a site.
//!
//! | Module | Subject |
//! | --- | --- |
//! | `stages` | Stages, soaks and failures, on two real control planes. |
//! | `bypasses` | The edits that could go round the canary. |
//! | `undo` | Undos, the history, and a folder that still has an undone revision. |
//! | `away` | Sites that are paused or pinned, and take a revision late. |
//! | `windows` | Windows, with a real agent. |
//!
//! The three in the middle are about the hub's decisions, and use [`Shops`].

mod away;
mod bypasses;
mod stages;
mod undo;
mod windows;

use serde_json::{Value, json};

use crate::support::*;

/// A hub with three simulated agents. `site-0` is the canary, and all are kiosks.
struct Shops {
    hub: Hub,
    fleet: SimulatedFleet,
}

impl Shops {
    fn start() -> Self {
        let hub = Hub::start(&[]);
        for version in ["1.0.0", "2.0.0", "3.0.0"] {
            hub.push(&app_chart(version));
        }
        let fleet = SimulatedFleet::start(&hub, &[hub.url()], 3);
        hub.apply(&json!([
            labelled_cluster("site-0", &json!({"kind": "kiosk", "ring": "canary"})),
            labelled_cluster("site-1", &json!({"kind": "kiosk"})),
            labelled_cluster("site-2", &json!({"kind": "kiosk"})),
        ]));
        Self { hub, fleet }
    }

    /// Returns one field of each site's release `web`.
    fn of_web(&self, pointer: &str) -> Vec<Value> {
        let mut releases = self.hub.items("releases");
        releases.retain(|release| release["metadata"]["name"] == "web");
        let fields = releases.iter().map(|release| release.pointer(pointer));
        fields.map(|field| field.unwrap().clone()).collect()
    }

    fn versions(&self) -> Vec<Value> {
        self.of_web("/spec/version")
    }

    /// Waits until the rollout of `profile` has `phase`, and returns its status.
    #[track_caller]
    fn await_phase(&self, profile: &str, phase: &str) -> Value {
        let command = format!("rollout status {profile} -o json");
        eventually(
            || self.hub.run(&command).json(),
            |status| status["phase"] == phase,
        )
    }
}

fn web(version: &str) -> Value {
    profile_for_chart("web", REPOSITORY, "app", version)
}

/// A Rollout for `profile` that goes to the canary, and then to a stage with these fields.
fn canary_then(profile: &str, rest: &Value) -> Value {
    let canary = json!({"name": "canary", "clusterSelector": {"matchLabels": {"ring": "canary"}}});
    let stages = [canary, merged(&json!({"name": "rest"}), rest)];
    let spec = json!({"profile": profile, "stages": stages, "onFailure": "Rollback"});
    towline_manifest("Rollout", profile, &spec)
}

fn canary_then_approval(profile: &str) -> Value {
    canary_then(profile, &json!({"approval": "Manual"}))
}
