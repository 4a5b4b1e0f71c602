//! The round trip of bundles and receipts.

use super::*;

#[test]
fn a_site_that_never_connects_installs_upgrades_and_uninstalls() {
    let gap = Gap::open();
    let Gap { hub, site, .. } = &gap;
    let values = json!({"settings": {"password": "hunter2hunter2"}});
    hub.apply(&site.app("web", "1.0.0", &values));
    let first = gap.create("first", "");
    assert_eq!(
        (&first["encrypted"], &first["releases"][0]["chartIncluded"]),
        (&json!(false), &json!(true))
    );
    assert_contains(
        gap.at_site("bundle import ./first --dry-run").ok(),
        "is installed as app 1.0.0",
    );
    assert!(site.chunks().is_empty());
    assert_contains(
        gap.at_site("bundle import ./first --wait").ok(),
        "cluster/edge is healthy",
    );
    gap.at_site("bundle import ./first --wait").ok();
    assert_eq!(site.history("web"), ["1 deployed"]);
    assert_contains(hub.run("get clusters").ok(), "offline, behind");

    let fingerprint = site.await_status(Value::is_object)["keyFingerprint"].take();
    assert_contains(gap.report_back(), fingerprint.as_str().unwrap());
    assert_contains(
        gap.at_hub("bundle acknowledge ./receipt").ok(),
        "acknowledged already",
    );
    assert!(!holds(&gap.path("receipt"), "hunter2"));
    let status = hub.get("cluster edge")["status"].take();
    assert_eq!(
        [&status["offline"], &status["behind"], &status["connected"]],
        [true, false, false]
    );
    assert_contains(hub.await_state("web", "Applied"), "ago said Healthy");

    // The site has the chart, and the hub has the site's key.
    hub.apply(&site.app(
        "web",
        "1.0.0",
        &json!({"replicas": 2, "settings": values["settings"]}),
    ));
    assert_eq!(hub.get("cluster edge")["status"]["behind"], true);
    let second = gap.create("second", "");
    assert_eq!(
        (
            &second["encrypted"],
            &second["releases"][0]["chartIncluded"]
        ),
        (&json!(true), &json!(false))
    );
    assert!(holds(&gap.path("first"), "hunter2") && !holds(&gap.path("second"), "hunter2"));
    assert_eq!(
        gap.create("full", "--full")["releases"][0]["chartIncluded"],
        true
    );
    gap.at_site("bundle import ./second --wait").ok();
    assert_eq!(site.get("deployments/web")["spec"]["replicas"], 2);

    std::fs::copy(gap.path("receipt"), gap.path("stale")).unwrap();
    hub.run("delete profile web").ok();
    gap.create("third", "");
    assert_contains(
        gap.at_site("bundle import ./third --dry-run").ok(),
        "is uninstalled",
    );
    gap.at_site("bundle import ./third --wait").ok();
    assert!(site.get("deployments/web").is_null());
    gap.report_back();
    hub.wait("profile/web", "deleted");
    gap.at_hub("bundle acknowledge ./stale")
        .fails(1, "older than what the hub has heard");
}

#[test]
fn values_from_a_secret_need_a_passphrase_until_the_hub_has_the_sites_key() {
    let gap = Gap::open();
    let mut secret = secret(
        "till",
        &json!({"values": "settings: {password: hunter2hunter2}"}),
    );
    secret["type"] = "addons.projectsveltos.io/cluster-profile".into();
    let mut profile = gap.site.app("web", "1.0.0", &json!({}));
    profile["spec"]["helmCharts"][0]["valuesFrom"] = json!([{"kind": "Secret", "name": "till"}]);
    gap.hub.apply(&secret);
    gap.hub.apply(&profile);
    gap.at_hub("bundle create --cluster edge -o ./bundle")
        .fails(1, "pass --passphrase-file");
    assert!(
        !std::fs::exists(gap.path("bundle")).unwrap()
            && !std::fs::exists(gap.path("bundle.partial")).unwrap()
    );

    for (name, text) in [
        ("right", "correct horse battery\r\n"),
        ("wrong", "incorrect horse\n"),
        ("short", "horse"),
    ] {
        std::fs::write(gap.path(name), text).unwrap();
    }
    gap.at_hub("bundle create --cluster edge -o ./bundle --passphrase-file ./short")
        .fails(1, "at least 12");
    gap.create("bundle", "--passphrase-file ./right");
    assert!(!holds(&gap.path("bundle"), "hunter2"));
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

    gap.report_back();
    assert_eq!(gap.create("later", "")["encrypted"], true);
    gap.at_site("bundle import ./later").ok();
}

#[test]
fn a_site_takes_up_a_rotated_key_and_then_refuses_the_old_one() {
    let mut gap = Gap::open();
    gap.deliver(&gap.site.app("web", "1.0.0", &json!({})));
    gap.create("old", "");
    gap.hub.run("bundle key --rotate").ok();
    let newest = gap.hub.run("bundle key --rotate").ok();
    gap.create("new", "");
    gap.at_site("bundle import ./new").ok();
    // Its flag still names the first key.
    gap.agent = None;
    gap.agent = Some(Daemon::start(&mut gap.agent_command()));
    gap.at_site("bundle import ./old")
        .fails(1, "has since been replaced");
    gap.site
        .await_status(|status| status["bundleKey"] == newest.trim());
    gap.report_back();
}

#[test]
fn a_site_changes_kind_without_reinstalling_anything() {
    let mut gap = Gap::open();
    gap.deliver(&gap.site.app("web", "1.0.0", &json!({})));
    gap.report_back();
    let retold = |hub: &Hub| {
        Vec::from_iter(
            hub.items("events")
                .into_iter()
                .filter(|event| event.to_string().contains("while away")),
        )
    };
    let told_by_receipt = retold(&gap.hub);
    assert!(!told_by_receipt.is_empty());

    gap.agent = None;
    gap.site.token = gap.hub.token("--cluster edge");
    let link = Proxy::to(gap.hub.address);
    gap.agent = Some(gap.site.start(&link.url()));
    gap.hub.wait("profile/web", "healthy");
    assert_eq!(gap.hub.get("cluster edge")["status"]["offline"], false);
    assert_eq!(gap.site.history("web"), ["1 deployed"]);
    let told = retold(&gap.hub);
    assert!(
        told_by_receipt.iter().all(|event| told.contains(event)),
        "some are told twice: {told:#?}"
    );

    link.hang();
    gap.hub.push(&app("2.0.0"));
    gap.deliver(&gap.site.app("web", "2.0.0", &json!({})));
    link.reset();
    gap.hub.wait("profile/web", "healthy");

    gap.agent = None;
    gap.agent = Some(Daemon::start(&mut gap.agent_command()));
    gap.hub
        .await_cluster("edge", |status| status["connected"] == false);
    gap.deliver(&gap.site.app("web", "2.0.0", &json!({})));
    gap.report_back();
    assert_eq!(gap.hub.get("cluster edge")["status"]["offline"], true);
    assert_eq!(gap.site.history("web"), ["1 superseded", "2 deployed"]);
}

#[test]
fn a_site_that_only_ever_had_a_token_accepts_encrypted_bundles() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let link = Proxy::to(hub.address);
    let stick = TempDir::new().unwrap();
    let _agent = site.start(&link.url());
    site.await_status(|status| status["bundleKey"].is_string());
    link.hang();
    hub.apply(&site.app(
        "web",
        "1.0.0",
        &json!({"settings": {"password": "hunter2hunter2"}}),
    ));
    let file = stick.path().join("bundle").display().to_string();
    hub.run(&format!("bundle create --cluster edge -o {file}"))
        .ok();
    assert!(!holds(&file, "hunter2"));
    site.run(&format!("bundle import {file} --wait")).ok();
}

#[test]
fn nothing_depends_on_the_sites_clock() {
    let mut gap = Gap::open();
    for (replicas, days) in [(1, 3_650), (2, -7_300)] {
        gap.agent = None;
        // The API server's own certificate would not be valid then.
        let gate = Gate::before(gap.site.cluster);
        let shifted = |arguments: &[&str]| {
            let mut command = towline(arguments);
            command
                .env("LD_PRELOAD", rig("libshifted_clock.so"))
                .env("CLOCK_SHIFT_SECONDS", (days * 86_400).to_string());
            command
                .env("TOWLINE_NAMESPACE", &gap.site.state_namespace)
                .env("TOWLINE_KUBECONFIG", gate.kubeconfig.path());
            command
        };
        let _agent = Daemon::start(&mut shifted(&[
            "agent",
            "--cluster-name=edge",
            "--bundle-key",
            &gap.path("key"),
        ]));
        gap.hub
            .apply(&gap.site.app("web", "1.0.0", &json!({"replicas": replicas})));
        gap.create("bundle", "");
        run(
            &mut shifted(&["bundle", "import", &gap.path("bundle"), "--wait"]),
            b"",
        )
        .ok();
        run(
            &mut shifted(&["bundle", "receipt", "-o", &gap.path("receipt")]),
            b"",
        )
        .ok();
        gap.at_hub("bundle acknowledge ./receipt").ok();
        assert_eq!(gap.hub.get("cluster edge")["status"]["behind"], false);
        assert_contains(gap.hub.await_state("web", "Applied"), "s ago said Healthy");
    }
}
