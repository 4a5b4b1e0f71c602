//! A technician backs out of a bundle.

use super::*;

#[test]
fn a_rollback_outlasts_restarts_and_bundles_until_it_is_resumed() {
    let mut gap = Gap::open();
    for version in ["2.0.0", "3.0.0"] {
        gap.hub.push(&app(version));
    }
    gap.deliver(&gap.site.app("web", "1.0.0", &json!({})));
    gap.at_site("site rollback web")
        .fails(1, "no earlier version");
    gap.at_site("site hold wbe").fails(1, "has no release wbe");
    gap.hub.apply(
        &gap.site
            .app("web", "2.0.0", &json!({"simulate": "unready"})),
    );
    gap.create("bad", "");
    gap.at_site("bundle import ./bad --wait --timeout 3s")
        .fails(1, "`towline site rollback` backs out");
    eventually(
        || gap.site.history("web"),
        |history| history == &["1 superseded", "2 deployed"],
    );

    gap.at_site("site rollback web").ok();
    assert_eq!(gap.version(), "1.0.0");
    gap.report_back();
    let status = gap.hub.await_release("web", |status| {
        status["held"] == true && status["state"] == "Blocked"
    });
    assert_contains(&status["message"], "rolled back at the site to app 1.0.0");
    assert_contains(gap.hub.run("get clusters").ok(), "is held at the site");

    gap.agent = None;
    gap.agent = Some(Daemon::start(&mut gap.agent_command()));
    gap.deliver(&gap.site.app("web", "3.0.0", &json!({})));
    let held = format!(
        "leaving aside what is held at the site: {}/web",
        gap.site.namespace
    );
    assert_contains(gap.at_site("bundle import ./bundle --wait").ok(), &held);
    assert_eq!(gap.version(), "1.0.0");
    gap.at_site("site resume web").ok();
    eventually(|| gap.version(), |version| version == "3.0.0");
    gap.at_site("site resume web").fails(1, "is not held");
}

#[test]
fn a_held_release_is_neither_repaired_nor_removed_and_the_hub_is_told() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let _agent = site.start(&hub.url());
    let mut web = site.app("web", "1.0.0", &json!({}));
    web["spec"]["syncMode"] = "ContinuousWithDriftDetection".into();
    hub.apply(&web);
    hub.wait("profile/web", "healthy");
    site.run(&format!("site hold web -n {}", site.namespace))
        .ok();
    assert_contains(hub.await_state("web", "Blocked"), "held at the site");

    site.cluster
        .request("DELETE", &site.path("configmaps/web"), &Value::Null);
    hub.run("delete profile web").ok();
    hub.await_cluster("edge", |status| status["behind"] == false);
    assert_contains(hub.await_state("web", "Blocked"), "held at the site");
    assert!(site.get("configmaps/web").is_null() && site.get("deployments/web").is_object());
    site.run("site resume web").ok();
    hub.wait("profile/web", "deleted");
    assert!(site.get("deployments/web").is_null());
}
