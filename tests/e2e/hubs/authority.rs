//! A new CA, with no site enrolling again.

use towline_link::trust::PrivateKey;
use towline_link::wire::v1::EnrolRequest;
use towline_link::wire::v1::enrolment_service_client::EnrolmentServiceClient;

use super::*;

#[test]
fn sites_follow_a_rotated_ca_and_the_old_one_can_then_be_retired() {
    let mut hub = hub(&[]);
    let site = Site::of(&hub);
    let old_token = hub.token("--label env=fv --uses 9");
    let agent = site.start(&hub.url());
    converge(&hub, &site.app("web", "1.0.0", &json!({})));
    agent.stop();
    let mut crowd = Crowd::of(&hub, &[hub.url()], 1);
    hub.run("operator create early --role viewer").ok();
    for _ in 0..2 {
        hub.run("ca rotate").ok();
    }
    crowd.add(&[hub.url()], Some(&old_token), |_, _| None);
    let waiting = |hub: &Hub| {
        Vec::from_iter(hub.run("ca status").ok().lines().skip(1).map(|line| {
            line.split_whitespace()
                .skip(1)
                .collect::<Vec<_>>()
                .join(" ")
        }))
    };
    eventually(
        || waiting(&hub),
        |lines| lines == &["earlier 1 edge", "earlier 0", "current 2"],
    );

    hub.run("ca retire")
        .fails(1, "this operator config is from an earlier CA");
    let old_config = hub.folder.path().join("old.yaml");
    let new_config = run(
        towline(["hub", "admin-config", "--data-dir"]).arg(hub.folder.path()),
        b"",
    )
    .ok();
    std::fs::rename(hub.config(), &old_config)
        .and_then(|()| std::fs::write(hub.config(), new_config))
        .unwrap();
    hub.run("ca retire").fails(1, "that would lock out 1 site");
    let agent = site.start(&hub.url());
    eventually(|| waiting(&hub), |lines| lines[2] == "current 3");
    let new_token = hub.token("");
    hub.run("ca retire").ok();
    let active = Vec::from_iter(
        hub.items("tokens")
            .into_iter()
            .filter(|token| token["status"]["state"] == "active"),
    );
    assert_eq!(active.len(), 1);
    assert_contains(new_token, active[0]["metadata"]["name"].as_str().unwrap());
    assert_eq!(
        Vec::from_iter(
            hub.items("operators")
                .iter()
                .map(|one| &one["metadata"]["name"])
        ),
        ["admin"]
    );
    hub.run(&format!("--config {} get clusters", old_config.display()))
        .fails(1, "not from the CA that we trust");
    // An agent would not even send it, since it checks the hub against the token.
    let mut enrolment = EnrolmentServiceClient::new(hub.dial(&hub.enrol_new("fresh")));
    let signing_request = PrivateKey::generate()
        .unwrap()
        .signing_request()
        .unwrap()
        .into();
    let refused = block_on(enrolment.enrol(EnrolRequest {
        token: old_token,
        cluster_name: "late".to_owned(),
        signing_request,
    }));
    assert_contains(
        refused.unwrap_err().message(),
        "from a CA that has been retired",
    );
    hub.run("delete cluster fresh").ok();

    agent.stop();
    // The hub replaces an admin.yaml that has ended with its CA.
    std::fs::rename(&old_config, hub.config()).unwrap();
    hub.restart();
    eventually(|| hub.run("get clusters").code, |code| *code == Some(0));
    let _agent = site.start(&hub.url());
    converge(&hub, &site.app("web", "1.0.0", &json!({"replicas": 2})));
    assert_eq!(
        (hub.count_events("Enrolled"), waiting(&hub)),
        (4, vec!["current 3".to_owned()])
    );
}
