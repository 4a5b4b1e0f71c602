//! Replacing the hub's CA, without any site having to enrol again.

use std::fs;

use serde_json::json;
use towline_link::trust::PrivateKey;
use towline_link::wire::v1::EnrolRequest;
use towline_link::wire::v1::enrolment_service_client::EnrolmentServiceClient;

use super::hub_with_chart;
use super::storage::run_on_data_dir;
use crate::support::*;

/// Returns a line for each CA, oldest first, such as `earlier 1 edge`. It has the CA's state, how
/// many sites use it, and the names of those that have yet to move on.
fn sites_by_ca(hub: &Hub) -> Vec<String> {
    let table = hub.run("ca status").ok();
    let without_first_column = |row: &str| {
        let cells: Vec<_> = row.split_whitespace().skip(1).collect();
        cells.join(" ")
    };
    table.lines().skip(1).map(without_first_column).collect()
}

/// Sends `token` to the hub over a connection that trusts the current CA. A real agent would never
/// send a token from another CA, since it first checks the hub against the token.
fn send_token_unchecked(hub: &Hub, token: String) -> tonic::Status {
    let mut client = EnrolmentServiceClient::new(hub.dial(&hub.enrol_new("fresh")));
    let key = PrivateKey::generate().unwrap();
    let request = EnrolRequest {
        token,
        cluster_name: "late".to_owned(),
        signing_request: key.signing_request().unwrap().into(),
    };
    let refusal = block_on(client.enrol(request)).unwrap_err();
    hub.run("delete cluster fresh").ok();
    refusal
}

#[test]
fn sites_follow_a_rotated_ca_and_the_old_one_can_then_be_retired() {
    // Under the first CA there is a token, a site that is switched off, a connected site and a
    // second operator.
    let mut hub = hub_with_chart(&[]);
    let site = Site::for_hub(&hub);
    let old_token = hub.create_token("--label env=fv --uses 9");
    let agent = site.start_agent(&hub.url());
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({})));
    agent.stop();
    let mut fleet = SimulatedFleet::start(&hub, &[hub.url()], 1);
    hub.run("operator create early --role viewer").ok();

    // After two rotations, the connected site has followed and the old token still enrols one more.
    hub.run("ca rotate").ok();
    hub.run("ca rotate").ok();
    fleet.add_with_token(&[hub.url()], &old_token);
    eventually_eq(
        || sites_by_ca(&hub),
        ["earlier 1 edge", "earlier 0", "current 2"],
    );

    // Retiring is refused while it would lock out the admin, or a site.
    hub.run("ca retire")
        .fails(1, "this operator config is from an earlier CA");
    let old_config = hub.file("old.yaml");
    let new_config = run_on_data_dir(hub.folder.path(), "admin-config").ok();
    fs::rename(hub.config(), &old_config).unwrap();
    fs::write(hub.config(), new_config).unwrap();
    hub.run("ca retire").fails(1, "that would lock out 1 site");

    // The last site comes back and follows, after which the old CAs can go.
    let agent = site.start_agent(&hub.url());
    eventually(|| sites_by_ca(&hub), |lines| lines[2] == "current 3");
    let new_token = hub.create_token("");
    hub.run("ca retire").ok();

    // The tokens and operator configs of the old CAs have gone with them.
    let mut active_tokens = hub.items("tokens");
    active_tokens.retain(|token| token["status"]["state"] == "active");
    assert_eq!(active_tokens.len(), 1);
    assert_contains(new_token, &name_of(&active_tokens[0]));
    assert_eq!(hub.names("operators"), ["admin"]);
    hub.run(&format!("--config {} get clusters", old_config.display()))
        .fails(1, "not from the CA that we trust");
    let refusal = send_token_unchecked(&hub, old_token);
    assert_contains(refusal.message(), "from a CA that has been retired");

    // A hub that starts with an `admin.yaml` from a retired CA replaces it.
    agent.stop();
    fs::rename(&old_config, hub.config()).unwrap();
    hub.restart();
    eventually_succeeds(|| hub.run("get clusters"));

    // The site still works, and each of the four clusters has enrolled only once.
    let _agent = site.start_agent(&hub.url());
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({"replicas": 2})));
    assert_eq!(hub.count_events("Enrolled"), 4);
    assert_eq!(sites_by_ca(&hub), ["current 3"]);
}
