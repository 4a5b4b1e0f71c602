//! One image for every site, and boxes that are replaced.

use tonic::Code;
use towline_link::trust::PrivateKey;

use super::*;

#[test]
fn a_site_from_an_image_waits_for_approval_and_its_replacement_gets_everything() {
    let hub = Hub::start(&[]);
    hub.push(&app("1.0.0"));
    let token = hub.token("--approval manual --uses 10 --label env=fv");
    let site = Site::new(Cluster::first(), "shop-17", token.clone());
    hub.apply(&site.app("web", "1.0.0", &json!({})));
    let agent = Daemon::start(site.command(&hub.url()).arg("--keep-cluster-name"));
    let status = site.await_status(|status| {
        status["link"]["problem"]
            .to_string()
            .contains("waits for approval")
    });
    let key = status["keyFingerprint"].as_str().unwrap();
    agent.await_log(key);
    assert_contains(
        hub.run("get clusters").ok(),
        &format!("a site with the key {key} waits for approval"),
    );
    assert_eq!(
        hub.get("cluster shop-17")["status"]["awaitingApproval"][0]["keyFingerprint"],
        key
    );
    hub.run("wait cluster/shop-17 --for=connected --timeout 0")
        .fails(1, "towline cluster approve shop-17");
    assert!(hub.items("releases").is_empty() && site.chunks().is_empty());

    // Another node leads, and would call the cluster by its own name.
    agent.stop();
    let mut other_node = Site {
        name: "node-2",
        namespace: String::new(),
        state_namespace: site.state_namespace.clone(),
        token,
        ..site
    };
    let start = |site: &Site| Daemon::start(site.command(&hub.url()).arg("--keep-cluster-name"));
    let agent = start(&other_node);
    agent.await_log("towline cluster approve shop-17");
    hub.run("cluster approve shop-71")
        .fails(1, "did you mean \"shop-17\"?");
    assert_contains(hub.run("cluster approve shop-17").ok(), key);
    hub.wait("profile/web", "healthy");
    hub.run("label cluster shop-17 ring=canary").ok();
    agent.stop();
    let agent = start(&other_node);
    agent.await_log("connected to the hub");
    assert_eq!(hub.items("clusters").len(), 1);

    let token = hub.run("cluster reset shop-17").ok().trim().to_owned();
    agent.await_log("no longer accepts this identity");
    let replacement = Site {
        namespace: site.namespace.clone(),
        ..Site::new(Cluster::second(), "shop-17", token)
    };
    let _agent = replacement.start(&hub.url());
    hub.wait("profile/web", "healthy");
    assert_eq!(replacement.history("web"), ["1 deployed"]);
    assert_eq!(
        hub.get("cluster shop-17")["metadata"]["labels"]["ring"],
        "canary"
    );
    assert_contains(hub.run("get events shop-17").ok(), "AwaitingApproval");

    // The old box asks again, and shows the key that waits, not the one that was revoked.
    agent.stop();
    other_node.token = hub.token("--approval manual");
    let _agent = start(&other_node);
    let waiting =
        || hub.get("cluster shop-17")["status"]["awaitingApproval"][0]["keyFingerprint"].clone();
    let new_key = eventually(waiting, Value::is_string);
    site.await_status(|status| status["keyFingerprint"] == new_key);
}

#[test]
fn rivals_for_a_name_are_told_apart_by_key_and_the_queue_is_bounded() {
    let postgres = Postgres::start();
    for database in [None, Some(format!("--database-url={}", postgres.url()))] {
        let hub = Hub::start(&Vec::from_iter(
            database.as_deref().into_iter().chain(["--max-waiting=3"]),
        ));
        let _crowd = Crowd::of(&hub, &[hub.url()], 1);
        let token = hub.token("--approval manual --uses 2 --label env=image --label new=yes");
        let keys = [(); 5].map(|()| PrivateKey::generate().unwrap());
        let code = |name, index: usize| {
            hub.enrol(&token, name, &keys[index])
                .map_or_else(|status| status.code(), |_| Code::Ok)
        };
        let print = |index: usize| keys[index].public().unwrap().fingerprint();
        assert_eq!(
            [code("a", 0), code("a", 1), code("site-0", 2), code("a", 0)],
            [Code::FailedPrecondition; 4]
        );
        assert_eq!(code("b", 3), Code::ResourceExhausted);

        hub.run("cluster approve a")
            .fails(1, "choose one with --key");
        hub.run(&format!(
            "cluster approve a --key {}",
            &print(1).hex()[..12]
        ))
        .ok();
        hub.run("cluster reject a").ok();
        assert_eq!(
            [code("a", 0), code("a", 1)],
            [Code::PermissionDenied, Code::Ok]
        );

        hub.run("cluster approve site-0")
            .fails(1, "another site is connected as site-0");
        assert_eq!(code("b", 3), Code::FailedPrecondition);
        hub.run("cluster approve site-0 b --key x")
            .fails(1, "with that key");
        hub.run(&format!("cluster approve site-0 --key {}", print(2)))
            .ok();
        assert_eq!(
            hub.get("cluster site-0")["status"]["keyFingerprint"],
            print(2).to_string()
        );
        let labels = |name: &str| {
            ["env", "new"]
                .map(|key| hub.get(&format!("cluster {name}"))["metadata"]["labels"][key].take())
        };
        assert_eq!(
            json!([labels("a"), labels("site-0")]),
            json!([["image", "yes"], ["fv", null]])
        );
        hub.run("cluster approve b").fails(1, "has no uses left");
        hub.run(&format!("token revoke {token}")).ok();
        hub.run("get cluster b").fails(1, "not found");
    }
}

#[test]
fn a_flood_of_enrolments_is_turned_away_and_holds_up_no_other_token() {
    let hub = Hub::start(&["--enrolment-rate=1"]);
    let leaked = hub.token("--approval manual");
    let stranger = hub.token("");
    let stranger = stranger.replacen(stranger.split('.').nth(1).unwrap(), "000000000000", 1);
    for token in [leaked, stranger] {
        let attempt = || {
            hub.enrol(&token, &unique("shop"), &PrivateKey::generate().unwrap())
                .map(drop)
                .unwrap_err()
        };
        assert_contains(
            eventually(attempt, |status| status.code() == Code::ResourceExhausted).message(),
            "--enrolment-rate",
        );
    }
    hub.enrol_new("honest");
}
