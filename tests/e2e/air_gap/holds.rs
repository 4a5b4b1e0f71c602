//! Tests of `towline site rollback`, `hold` and `resume`, with which a technician at a site stops
//! the agent from changing a release.

use super::*;

#[test]
fn a_rollback_at_the_site_survives_restarts_and_bundles_until_it_is_resumed() {
    let mut gap = AirGap::start();
    gap.hub.push(&app_chart("2.0.0"));
    gap.hub.push(&app_chart("3.0.0"));

    // A first version cannot be rolled back, and a misspelt release cannot be held.
    gap.apply_and_import(&web_at(&gap.site, "1.0.0"));
    gap.at_site("site rollback web")
        .fails(1, "no earlier version");
    gap.at_site("site hold wbe").fails(1, "has no release wbe");

    // Version 2 never becomes healthy, and the import suggests a rollback.
    gap.hub.apply(
        &gap.site
            .app_profile("web", "2.0.0", &json!({"simulate": "unready"})),
    );
    gap.create_bundle("bad", "");
    gap.at_site("bundle import ./bad --wait --timeout 3s")
        .fails(1, "`towline site rollback` backs out");
    eventually(
        || gap.site.helm_history("web"),
        |history| *history == ["1 superseded", "2 deployed"],
    );

    // The rollback restores version 1 and holds the release. A receipt tells the hub.
    gap.at_site("site rollback web").ok();
    assert_eq!(gap.web_version(), "1.0.0");
    gap.return_receipt();
    let status = gap.hub.await_release("web", |status| {
        status["held"] == true && status["state"] == "Blocked"
    });
    assert_contains(&status["message"], "rolled back at the site to app 1.0.0");
    assert_contains(gap.hub.run("get clusters").ok(), "is held at the site");

    // Neither a restart nor a bundle with version 3 ends the hold.
    gap.restart_agent();
    gap.apply_and_import(&web_at(&gap.site, "3.0.0"));
    let notice = format!(
        "leaving aside what is held at the site: {}/web",
        gap.site.namespace
    );
    assert_contains(gap.at_site("bundle import ./bundle --wait").ok(), &notice);
    assert_eq!(gap.web_version(), "1.0.0");

    // Resuming upgrades the release to the version that is assigned now.
    gap.at_site("site resume web").ok();
    eventually(|| gap.web_version(), |version| version == "3.0.0");
    gap.at_site("site resume web").fails(1, "is not held");
}

#[test]
fn a_held_release_is_neither_repaired_nor_removed_and_the_hub_is_told() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let _agent = site.start_agent(&hub.url());
    hub.apply(&with_drift_repair(web_at(&site, "1.0.0")));
    hub.wait("profile/web", "healthy");

    site.run(&format!("site hold web -n {}", site.namespace))
        .ok();
    assert_contains(hub.await_state("web", "Blocked"), "held at the site");

    // The agent neither restores a deleted object nor follows the order to uninstall.
    delete(&site, "configmaps/web");
    hub.run("delete profile web").ok();
    hub.await_cluster("edge", |status| status["behind"] == false);
    assert_contains(hub.await_state("web", "Blocked"), "held at the site");
    assert!(!exists(&site, "configmaps/web"));
    assert!(exists(&site, "deployments/web"));

    // It uninstalls the release once the hold ends.
    site.run("site resume web").ok();
    hub.wait("profile/web", "deleted");
    assert!(!exists(&site, "deployments/web"));
}
