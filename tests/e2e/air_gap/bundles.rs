//! Tests of the round trip of bundles and receipts, and of the keys that protect them.

use std::process::Command;

use super::*;

#[test]
fn a_site_that_never_connects_installs_upgrades_and_uninstalls() {
    let gap = AirGap::start();
    let AirGap { hub, site, .. } = &gap;
    let settings = json!({"password": "hunter2hunter2"});

    // The first bundle has the chart. It is not encrypted, since the hub lacks the site's key.
    hub.apply(&web_with(site, json!({"settings": settings})));
    let first = gap.create_bundle("first", "");
    assert_eq!(first["encrypted"], false);
    assert_eq!(first["releases"][0]["chartIncluded"], true);

    // A dry run stores nothing, an import installs, and a second import changes nothing.
    let preview = gap.at_site("bundle import ./first --dry-run").ok();
    assert_contains(preview, "is installed as app 1.0.0");
    assert!(site.chunks().is_empty());
    assert_contains(
        gap.at_site("bundle import ./first --wait").ok(),
        "cluster/edge is healthy",
    );
    gap.at_site("bundle import ./first --wait").ok();
    assert_eq!(site.helm_history("web"), ["1 deployed"]);
    assert_contains(hub.run("get clusters").ok(), "offline, behind");

    // A receipt gives the hub the site's key and its status. It holds no values.
    let fingerprint = site.await_status(Value::is_object)["keyFingerprint"].take();
    assert_contains(gap.return_receipt(), fingerprint.as_str().unwrap());
    assert_contains(
        gap.at_hub("bundle acknowledge ./receipt").ok(),
        "acknowledged already",
    );
    assert!(!file_contains(&gap.path("receipt"), "hunter2"));
    let status = hub.get("cluster edge")["status"].take();
    assert_eq!(status["offline"], true);
    assert_eq!(status["behind"], false);
    assert_eq!(status["connected"], false);
    assert_contains(hub.await_state("web", "Applied"), "ago said Healthy");

    // The bundle of an upgrade is encrypted, and leaves out the chart unless `--full` is given.
    hub.apply(&web_with(
        site,
        json!({"replicas": 2, "settings": settings}),
    ));
    assert_eq!(hub.get("cluster edge")["status"]["behind"], true);
    let second = gap.create_bundle("second", "");
    assert_eq!(second["encrypted"], true);
    assert_eq!(second["releases"][0]["chartIncluded"], false);
    assert!(file_contains(&gap.path("first"), "hunter2"));
    assert!(!file_contains(&gap.path("second"), "hunter2"));
    let full = gap.create_bundle("full", "--full");
    assert_eq!(full["releases"][0]["chartIncluded"], true);
    gap.at_site("bundle import ./second --wait").ok();
    assert_eq!(site.get("deployments/web")["spec"]["replicas"], 2);

    // A third bundle uninstalls the release, and its receipt completes the profile's deletion.
    gap.copy("receipt", "stale");
    hub.run("delete profile web").ok();
    gap.create_bundle("third", "");
    assert_contains(
        gap.at_site("bundle import ./third --dry-run").ok(),
        "is uninstalled",
    );
    gap.at_site("bundle import ./third --wait").ok();
    assert!(!exists(site, "deployments/web"));
    gap.return_receipt();
    hub.wait("profile/web", "deleted");

    // The first receipt is refused from then on.
    gap.at_hub("bundle acknowledge ./stale")
        .fails(1, "older than what the hub has heard");
}

#[test]
fn values_from_a_secret_need_a_passphrase_until_the_hub_has_the_sites_key() {
    let gap = AirGap::start();
    let mut secret = secret(
        "till",
        &json!({"values": "settings: {password: hunter2hunter2}"}),
    );
    secret["type"] = "addons.projectsveltos.io/cluster-profile".into();
    let mut profile = web_at(&gap.site, "1.0.0");
    profile["spec"]["helmCharts"][0]["valuesFrom"] = json!([{"kind": "Secret", "name": "till"}]);
    gap.hub.apply(&secret);
    gap.hub.apply(&profile);

    // With no passphrase, the bundle is refused and no file is left.
    gap.at_hub("bundle create --cluster edge -o ./bundle")
        .fails(1, "pass --passphrase-file");
    assert!(!std::fs::exists(gap.path("bundle")).unwrap());
    assert!(!std::fs::exists(gap.path("bundle.partial")).unwrap());

    // A passphrase that is long enough encrypts the values.
    gap.write("right", "correct horse battery\r\n");
    gap.write("wrong", "incorrect horse\n");
    gap.write("short", "horse");
    gap.at_hub("bundle create --cluster edge -o ./bundle --passphrase-file ./short")
        .fails(1, "at least 12");
    gap.create_bundle("bundle", "--passphrase-file ./right");
    assert!(!file_contains(&gap.path("bundle"), "hunter2"));

    // The import needs that same passphrase.
    gap.at_site("bundle import ./bundle")
        .fails(1, "needs its passphrase");
    gap.at_site("bundle import ./bundle --passphrase-file ./wrong")
        .fails(1, "the passphrase is wrong");
    gap.at_site("bundle import ./bundle --passphrase-file ./right --wait")
        .ok();
    assert_eq!(
        gap.site.get("configmaps/web")["data"]["password"],
        "string hunter2hunter2"
    );

    // After a receipt, bundles are encrypted to the site's key and need no passphrase.
    gap.return_receipt();
    assert_eq!(gap.create_bundle("later", "")["encrypted"], true);
    gap.at_site("bundle import ./later").ok();
}

#[test]
fn a_site_accepts_a_rotated_bundle_key_and_then_refuses_the_old_one() {
    let mut gap = AirGap::start();
    gap.apply_and_import(&web_at(&gap.site, "1.0.0"));
    gap.create_bundle("old", "");

    // The site accepts a bundle that is two rotations ahead of the key that it knows.
    gap.hub.run("bundle key --rotate").ok();
    let newest_key = gap.hub.run("bundle key --rotate").ok();
    gap.create_bundle("new", "");
    gap.at_site("bundle import ./new").ok();

    // It keeps the newest key after a restart, though `--bundle-key` still names the first.
    gap.restart_agent();
    gap.at_site("bundle import ./old")
        .fails(1, "has since been replaced");
    gap.site
        .await_status(|status| status["bundleKey"] == newest_key.trim());
    gap.return_receipt();
}

/// The hub's events about things that a site did while it had no link.
fn events_while_away(hub: &Hub) -> Vec<Value> {
    let mut events = hub.items("events");
    events.retain(|event| event.to_string().contains("while away"));
    events
}

#[test]
fn a_site_goes_from_offline_to_connected_and_back_without_reinstalling_anything() {
    let mut gap = AirGap::start();
    gap.apply_and_import(&web_at(&gap.site, "1.0.0"));
    gap.return_receipt();
    let events_from_receipt = events_while_away(&gap.hub);
    assert!(!events_from_receipt.is_empty());

    // The site connects. It makes no new revision, and does not report those events again.
    gap.agent = None;
    gap.site.token = gap.hub.create_token("--cluster edge");
    let link = TcpProxy::to(gap.hub.address);
    gap.agent = Some(gap.site.start_agent(&link.url()));
    gap.hub.wait("profile/web", "healthy");
    assert_eq!(gap.hub.get("cluster edge")["status"]["offline"], false);
    assert_eq!(gap.site.helm_history("web"), ["1 deployed"]);
    let events = events_while_away(&gap.hub);
    // A repeated event would have a higher count, and so would no longer be equal.
    assert!(
        events_from_receipt
            .iter()
            .all(|event| events.contains(event)),
        "some are told twice: {events:#?}"
    );

    // While the link is down, a bundle upgrades the release. The hub agrees once the link is back.
    link.hang();
    gap.hub.push(&app_chart("2.0.0"));
    gap.apply_and_import(&web_at(&gap.site, "2.0.0"));
    link.reset();
    gap.hub.wait("profile/web", "healthy");

    // The site goes offline again, and has had only that one upgrade.
    gap.restart_agent();
    gap.hub
        .await_cluster("edge", |status| status["connected"] == false);
    gap.apply_and_import(&web_at(&gap.site, "2.0.0"));
    gap.return_receipt();
    assert_eq!(gap.hub.get("cluster edge")["status"]["offline"], true);
    assert_eq!(gap.site.helm_history("web"), ["1 superseded", "2 deployed"]);
}

#[test]
fn a_site_that_enrolled_with_a_token_accepts_encrypted_bundles() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let link = TcpProxy::to(hub.address);
    let folder = TempDir::new().unwrap();

    // The agent learns the bundle key over the link, which then goes down.
    let _agent = site.start_agent(&link.url());
    site.await_status(|status| status["bundleKey"].is_string());
    link.hang();

    hub.apply(&web_with(
        &site,
        json!({"settings": {"password": "hunter2hunter2"}}),
    ));
    let bundle = folder.path().join("bundle").display().to_string();
    hub.run(&format!("bundle create --cluster edge -o {bundle}"))
        .ok();
    assert!(!file_contains(&bundle, "hunter2"));
    site.run(&format!("bundle import {bundle} --wait")).ok();
}

/// A towline command at the site, whose clock is `days` ahead. It reaches the API server through
/// `proxy` over plain HTTP, since the server's certificate is not valid at the shifted time.
fn with_shifted_clock(site: &Site, proxy: &ApiProxy, days: i64, arguments: &[&str]) -> Command {
    const SECONDS_PER_DAY: i64 = 86_400;
    let mut command = towline(arguments);
    command
        .env("LD_PRELOAD", rig_path("libshifted_clock.so"))
        .env("CLOCK_SHIFT_SECONDS", (days * SECONDS_PER_DAY).to_string())
        .env("TOWLINE_NAMESPACE", &site.state_namespace)
        .env("TOWLINE_KUBECONFIG", proxy.kubeconfig.path());
    command
}

#[test]
fn bundles_and_receipts_work_when_the_sites_clock_is_years_off() {
    let mut gap = AirGap::start();
    let key = gap.path("key");
    let bundle = gap.path("bundle");
    let receipt = gap.path("receipt");

    // The site's clock is first ten years ahead, and then twenty years behind.
    for (replicas, days) in [(1, 3_650), (2, -7_300)] {
        gap.agent = None;
        let proxy = ApiProxy::in_front_of(gap.site.cluster);
        let shifted = |arguments: &[&str]| with_shifted_clock(&gap.site, &proxy, days, arguments);
        let _agent = Daemon::start(&mut shifted(&[
            "agent",
            "--cluster-name=edge",
            "--bundle-key",
            &key,
        ]));

        gap.hub
            .apply(&web_with(&gap.site, json!({"replicas": replicas})));
        gap.create_bundle("bundle", "");
        run(&mut shifted(&["bundle", "import", &bundle, "--wait"]), b"").ok();
        run(&mut shifted(&["bundle", "receipt", "-o", &receipt]), b"").ok();

        // The hub accepts the receipt, and gives its age in seconds, by the hub's own clock.
        gap.at_hub("bundle acknowledge ./receipt").ok();
        assert_eq!(gap.hub.get("cluster edge")["status"]["behind"], false);
        assert_contains(gap.hub.await_state("web", "Applied"), "s ago said Healthy");
    }
}

#[test]
fn a_bundle_carries_the_remedy_for_a_removal_that_is_stuck() {
    let gap = AirGap::start();
    let hook = json!({"name": "farewell", "event": "pre-delete", "simulate": "fail"});
    gap.apply_and_import(&web_with(&gap.site, json!({"hooks": [hook]})));
    gap.hub.run("delete profile web").ok();
    gap.create_bundle("removal", "");
    gap.at_site("bundle import ./removal").ok();

    // The receipt brings the advice to the hub, and the next bundle takes the remedy back.
    let command = format!(
        "unblock {}/web --cluster edge --skip-hooks",
        gap.site.namespace
    );
    gap.site
        .await_status(|status| status.to_string().contains(&command));
    gap.return_receipt();
    gap.hub.await_message("web", &command);
    gap.hub.run(&command).ok();
    gap.create_bundle("remedy", "");
    gap.at_site("bundle import ./remedy --wait").ok();
    eventually_eq(|| exists(&gap.site, "deployments/web"), false);
}
