//! Tests of sites that enrol with a shared token and wait for an operator's approval, as they do
//! when they all start from one disk image.

use tonic::Code;

use super::*;

/// The fingerprint of the first key that waits for approval under this name, or null.
fn applicant_fingerprint(hub: &Hub, cluster: &str) -> Value {
    hub.get(&format!("cluster {cluster}"))["status"]["awaitingApproval"][0]["keyFingerprint"]
        .clone()
}

#[test]
fn a_new_site_waits_for_approval_and_a_replacement_gets_its_labels_and_releases() {
    let hub = Hub::start(&[]);
    hub.push(&app_chart("1.0.0"));
    let shared_token = hub.create_token("--approval manual --uses 10 --label env=fv");
    let site = Site::new(Cluster::first(), "shop-17", shared_token.clone());
    hub.apply(&site.app_profile("web", "1.0.0", &json!({})));
    let start_agent =
        |site: &Site| Daemon::start(site.agent_command(&hub.url()).arg("--keep-cluster-name"));

    // The site waits. Both sides show its key's fingerprint, so that an operator can compare them.
    let agent = start_agent(&site);
    let status = site.await_status(|status| {
        status["link"]["problem"]
            .to_string()
            .contains("waits for approval")
    });
    let fingerprint = status["keyFingerprint"].as_str().unwrap();
    agent.await_log(fingerprint);
    assert_contains(
        hub.run("get clusters").ok(),
        &format!("a site with the key {fingerprint} waits for approval"),
    );
    assert_eq!(applicant_fingerprint(&hub, "shop-17"), fingerprint);

    // Until it is approved, it is not connected and gets nothing.
    hub.run("wait cluster/shop-17 --for=connected --timeout 0")
        .fails(1, "towline cluster approve shop-17");
    assert!(hub.items("releases").is_empty());
    assert!(site.chunks().is_empty());

    // Another node becomes the leader. It is given its own name, but keeps the cluster's first one.
    agent.stop();
    let mut other_node = Site {
        name: "node-2",
        namespace: String::new(),
        state_namespace: site.state_namespace.clone(),
        token: shared_token,
        ..site
    };
    let agent = start_agent(&other_node);
    agent.await_log("towline cluster approve shop-17");

    // An operator approves the site, after one typo, and it gets its release.
    hub.run("cluster approve shop-71")
        .fails(1, "did you mean \"shop-17\"?");
    assert_contains(hub.run("cluster approve shop-17").ok(), fingerprint);
    hub.wait("profile/web", "healthy");
    hub.run("label cluster shop-17 ring=canary").ok();

    // After a restart it is still the same cluster.
    agent.stop();
    let agent = start_agent(&other_node);
    agent.await_log("connected to the hub");
    assert_eq!(hub.items("clusters").len(), 1);

    // A reset revokes the old key, and prints a token for new hardware. The replacement gets the
    // cluster's release, labels and events.
    let reset_token = hub.run("cluster reset shop-17").ok().trim().to_owned();
    agent.await_log("no longer accepts this identity");
    let replacement = Site {
        namespace: site.namespace.clone(),
        ..Site::new(Cluster::second(), "shop-17", reset_token)
    };
    let _replacement_agent = replacement.start_agent(&hub.url());
    hub.wait("profile/web", "healthy");
    assert_eq!(replacement.helm_history("web"), ["1 deployed"]);
    assert_eq!(
        hub.get("cluster shop-17")["metadata"]["labels"]["ring"],
        "canary"
    );
    assert_contains(hub.run("get events shop-17").ok(), "AwaitingApproval");

    // The old site applies again. Its status shows the key that waits, and not the revoked one.
    agent.stop();
    other_node.token = hub.create_token("--approval manual");
    let _agent = start_agent(&other_node);
    let new_fingerprint = eventually(|| applicant_fingerprint(&hub, "shop-17"), Value::is_string);
    site.await_status(|status| status["keyFingerprint"] == new_fingerprint);
}

#[test]
fn approving_a_replacement_revokes_the_token_that_the_reset_printed() {
    let hub = Hub::start(&[]);
    hub.enrol_new("shop");
    let for_another = hub.create_token("--cluster other");
    let reset_token = hub.run("cluster reset shop").ok().trim().to_owned();

    // The replacement boots from the shared image, and so never uses that token.
    let shared_token = hub.create_token("--approval manual --uses 10");
    let key = new_key();
    assert!(hub.enrol(&shared_token, "shop", &key).is_err());
    hub.run("cluster approve shop").ok();

    let refusal = hub.enrol_with_new_key(&reset_token, "shop").map(drop);
    assert_contains(refusal.unwrap_err().message(), "revoked");
    hub.enrol(&shared_token, "shop", &key).unwrap();
    hub.enrol_with_new_key(&for_another, "other").unwrap();
}

#[test]
fn applicants_for_one_name_are_told_apart_by_key_and_their_number_is_limited() {
    let postgres = Postgres::start();
    check_competing_applicants(&Hub::start(&["--max-waiting=3"]));

    let database = format!("--database-url={}", postgres.url());
    check_competing_applicants(&Hub::start(&[&database, "--max-waiting=3"]));
}

/// The hub must let at most three applicants wait.
fn check_competing_applicants(hub: &Hub) {
    const WAITING: Code = Code::FailedPrecondition;

    // A simulated agent is already connected as `site-0`.
    let _crowd = SimulatedFleet::start(hub, &[hub.url()], 1);
    let token = hub.create_token("--approval manual --uses 2 --label env=image --label new=yes");
    let enrol = |name, key: &PrivateKey| match hub.enrol(&token, name, key) {
        Ok(_) => Code::Ok,
        Err(status) => status.code(),
    };
    let fingerprint = |key: &PrivateKey| key.public().unwrap().fingerprint();
    let first_for_a = new_key();
    let second_for_a = new_key();
    let for_site_0 = new_key();
    let for_b = new_key();

    // Three applicants fill the queue. One of them may ask again, but a fourth is refused.
    assert_eq!(enrol("a", &first_for_a), WAITING);
    assert_eq!(enrol("a", &second_for_a), WAITING);
    assert_eq!(enrol("site-0", &for_site_0), WAITING);
    assert_eq!(enrol("a", &first_for_a), WAITING);
    assert_eq!(enrol("b", &for_b), Code::ResourceExhausted);

    // With two applicants for `a`, the operator picks one by the start of its fingerprint, and
    // rejects the other.
    hub.run("cluster approve a")
        .fails(1, "choose one with --key");
    let prefix = &fingerprint(&second_for_a).hex()[..12];
    hub.run(&format!("cluster approve a --key {prefix}")).ok();
    hub.run("cluster reject a").ok();
    assert_eq!(enrol("a", &first_for_a), Code::PermissionDenied);
    assert_eq!(enrol("a", &second_for_a), Code::Ok);

    // The queue now has room for `b`. Replacing the connected `site-0` needs the applicant's key.
    hub.run("cluster approve site-0")
        .fails(1, "another site is connected as site-0");
    assert_eq!(enrol("b", &for_b), WAITING);
    hub.run("cluster approve site-0 b --key x")
        .fails(1, "with that key");
    let new_fingerprint = fingerprint(&for_site_0).to_string();
    hub.run(&format!("cluster approve site-0 --key {new_fingerprint}"))
        .ok();
    assert_eq!(
        hub.get("cluster site-0")["status"]["keyFingerprint"],
        new_fingerprint
    );

    // The new cluster has the token's labels, while the replaced one keeps its own.
    let labels = hub.get("cluster a")["metadata"]["labels"].take();
    assert_eq!(labels["env"], "image");
    assert_eq!(labels["new"], "yes");
    let labels = hub.get("cluster site-0")["metadata"]["labels"].take();
    assert_eq!(labels["env"], "fv");
    assert_eq!(labels["new"], Value::Null);

    // Those two approvals have used the token up. Revoking it drops its last applicant.
    hub.run("cluster approve b").fails(1, "has no uses left");
    hub.run(&format!("token revoke {token}")).ok();
    hub.run("get cluster b").fails(1, "not found");
}

#[test]
fn enrolments_with_one_token_are_rate_limited_without_affecting_other_tokens() {
    let hub = Hub::start(&["--enrolment-rate=1"]);
    let leaked_token = hub.create_token("--approval manual");

    // The second part of a token is its ID. With another ID, the hub does not know the token.
    let genuine_token = hub.create_token("");
    let id = genuine_token.split('.').nth(1).unwrap();
    let unknown_token = genuine_token.replacen(id, "000000000000", 1);

    // Repeated attempts with either token reach the limit, whose message names the flag.
    for token in [leaked_token, unknown_token] {
        let attempt = || {
            hub.enrol(&token, &unique_name("shop"), &new_key())
                .map(drop)
                .unwrap_err()
        };
        let refusal = eventually(attempt, |status| status.code() == Code::ResourceExhausted);
        assert_contains(refusal.message(), "--enrolment-rate");
    }

    // Another token still works at once.
    hub.enrol_new("honest");
}
