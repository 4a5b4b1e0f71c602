//! Sites that are paused or pinned, and take a revision late.

use serde_json::json;

use super::{Shops, canary_then, web};
use crate::support::*;

#[test]
fn a_paused_site_that_breaks_later_is_put_back_and_the_rollout_shows_it() {
    let mut shops = Shops::start();
    shops.hub.apply(&web("1.0.0"));
    shops.hub.run("label cluster site-2 region=north").ok();
    let paused = shops.hub.run("pause cluster -l region=north").ok();
    assert_eq!(paused.trim(), "cluster/site-2 paused");
    let rollout = canary_then("web", &json!({}));
    shops.hub.apply(&json!([rollout, web("2.0.0")]));
    shops.await_phase("web", "Complete");

    // The site is still judged after a restart of the hub.
    shops.hub.restart();
    let hub = &shops.hub;
    hub.apply(&canary_then("web", &json!({"timeout": "1s"})));
    shops.fleet.stay_progressing();
    hub.run("resume cluster -l region=north").ok();
    let status = shops.await_phase("web", "Failed");
    assert_contains(
        &status["troubles"][0],
        "site-2: it took revision 2 late, failed, and was rolled back to revision 1",
    );
    assert_eq!(status["stages"][1]["failed"], 1);
    assert_eq!(shops.versions(), ["2.0.0", "2.0.0", "1.0.0"]);
    assert_eq!(hub.count_events("LateClusterFailed"), 1);
    assert_contains(hub.run("rollout history web").ok(), "where it arrived late");
}

#[test]
fn a_pinned_site_is_healthy_and_behind_until_it_is_unpinned() {
    let shops = Shops::start();
    let hub = &shops.hub;
    let other = |version| profile_for_chart("other", REPOSITORY, "app", version);
    hub.apply(&json!([web("1.0.0"), other("1.0.0")]));
    hub.run("pin cluster site-1 --profile wbe").fails(1, "web");
    hub.run("pin cluster -l kind=typo --profile web")
        .fails(1, "no cluster matches");
    hub.run("pin cluster site-1 --profile web").ok();

    hub.apply(&json!([
        canary_then("web", &json!({})),
        web("2.0.0"),
        other("2.0.0")
    ]));
    hub.wait("profile/web", "healthy");
    hub.wait("profile/other", "healthy");
    assert_eq!(shops.versions(), ["2.0.0", "1.0.0", "2.0.0"]);
    let cluster = &hub.get("cluster site-1")["status"];
    assert_eq!(cluster["health"], "Healthy");
    assert_eq!(cluster["behind"], true);
    assert_eq!(cluster["pinned"], json!(["web"]));
    assert_eq!(hub.get("profile web")["status"]["behind"], 1);
    assert_eq!(hub.get("profile other")["status"]["behind"], 0);

    shops.await_phase("web", "Complete");
    let preview = hub.run("unpin cluster --all --profile web --dry-run").ok();
    assert_contains(preview, "app 1.0.0 -> 2.0.0");
    assert_eq!(shops.versions()[1], "1.0.0");
    hub.run("unpin cluster site-1 --profile web").ok();
    assert_eq!(shops.versions(), ["2.0.0"; 3]);

    hub.run("pin cluster site-1 --profile web").ok();
    assert_contains(hub.run("rollout undo web").ok(), "paused or held: site-1");
    assert_eq!(shops.versions(), ["1.0.0", "2.0.0", "1.0.0"]);
}
