//! An offline site as the canary, and windows that come in a bundle.

use serde_json::{Value, json};
use towline_link::bundle::{ASSIGNMENT_PATH, Bundle};
use towline_link::wire::decode_assignment;

use super::{AirGap, web_at};
use crate::support::*;

#[test]
fn a_ship_is_the_canary_and_its_receipt_opens_the_next_stage() {
    let gap = AirGap::start();
    let hub = &gap.hub;
    hub.push(&app_chart("2.0.0"));
    let mut second = labelled_cluster("second", &json!({"env": "fv"}));
    second["spec"] = json!({"offline": true});
    hub.apply(&json!([second, web_at(&gap.site, "1.0.0")]));
    assert_eq!(hub.get("cluster second")["status"]["offline"], true);
    hub.run("label cluster edge ring=canary").ok();
    let canary = json!({
        "name": "canary",
        "clusterSelector": {"matchLabels": {"ring": "canary"}},
        "timeout": "6w",
    });
    let spec = json!({"profile": "web", "stages": [canary]});
    hub.apply(&towline_manifest("Rollout", "web", &spec));
    let versions = || -> Vec<Value> {
        let releases = hub.items("releases").into_iter();
        releases.map(|one| one["spec"]["version"].clone()).collect()
    };

    gap.apply_and_import(&web_at(&gap.site, "2.0.0"));
    assert_eq!(gap.web_version(), "2.0.0");
    assert_eq!(versions(), ["2.0.0", "1.0.0"]);
    gap.return_receipt();
    eventually_eq(versions, ["2.0.0", "2.0.0"]);
}

#[test]
fn a_bundle_brings_its_window_and_a_clock_from_before_the_bundle_is_named() {
    let mut gap = AirGap::start();
    gap.hub.push(&app_chart("2.0.0"));
    gap.apply_and_import(&web_at(&gap.site, "1.0.0"));
    let upgrade = web_at(&gap.site, "2.0.0");
    gap.hub.apply(&json!([daily_window(6, "UTC"), upgrade]));
    gap.create_bundle("bundle", "");

    // An agent that does not know windows refuses this release, by its capability.
    let bundle = Bundle::open(std::fs::File::open(gap.path("bundle")).unwrap()).unwrap();
    let assignment = decode_assignment(&bundle.read(ASSIGNMENT_PATH).unwrap().unwrap());
    assert!(assignment.unwrap().releases[0].requires.contains("window"));

    gap.restart_agent_with(|command| _ = shift_clock(command, -3 * 3_600));
    gap.at_site("bundle import ./bundle").ok();
    let status = gap
        .site
        .await_status(|status| status.to_string().contains("window night"));
    assert_contains(status, "the site's clock is at least");
    gap.return_receipt();
    assert_eq!(
        gap.hub.items("releases")[0]["status"]["window"]["name"],
        "night"
    );
    assert_eq!(gap.web_version(), "1.0.0");

    gap.restart_agent_with(|command| _ = shift_clock(command, 7 * 3_600));
    eventually_eq(|| gap.web_version(), "2.0.0");
}
