//! Who may do what at the hub: holders of join tokens, agents, operators and strangers.
//! `operators` tests the roles of operators.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};
use tonic::{Code, Status};
use towline_link::net::HubCredentials;
use towline_link::trust::{Authority, JoinToken, PeerRole, PrivateKey};
use towline_link::wire::v1::enrolment_service_client::EnrolmentServiceClient;
use towline_link::wire::v1::{self, sync_request};
use towline_model::Digest;

use crate::support::*;

/// Returns the gRPC status code that a call ended with.
fn code_of<T>(result: Result<T, Status>) -> Code {
    result.map_or_else(|status| status.code(), |_| Code::Ok)
}

fn read_admin_config(hub: &Hub) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(hub.config()).unwrap()).unwrap()
}

/// An attempt to enrol that must fail.
struct BadEnrolment {
    token: String,
    cluster_name: &'static str,
    message: &'static str,
    /// Whether the hub gets the request, and so records an event.
    reaches_hub: bool,
}

#[test]
fn each_bad_token_gives_one_clear_message_at_the_site_and_at_the_hub() {
    let hub = Hub::start(&[]);
    let other_hub = Hub::start(&[]);
    let expired = hub.create_token("--ttl 1s");
    let spent = hub.create_token("");
    let revoked = hub.create_token("");
    hub.enrol_with_new_key(&spent, "taken").unwrap();
    hub.run(&format!("token revoke {revoked}")).ok();
    eventually_contains(|| hub.run("token list").ok(), "expired");

    // The third part of a token is its secret.
    let mut parts: Vec<_> = hub.create_token("").split('.').map(str::to_owned).collect();
    parts[2] = "0".repeat(32);
    let wrong_secret = parts.join(".");

    let refused_by_hub = |token, message| BadEnrolment {
        token,
        cluster_name: "edge",
        message,
        reaches_hub: true,
    };
    let refused_by_agent = |token, message| BadEnrolment {
        reaches_hub: false,
        ..refused_by_hub(token, message)
    };
    let for_another_name = hub.create_token("--cluster elsewhere");
    let cases = [
        refused_by_hub(wrong_secret, "is not one that this hub made"),
        refused_by_hub(spent, "is spent"),
        refused_by_hub(expired, "expired at"),
        refused_by_hub(revoked, "was revoked"),
        refused_by_hub(for_another_name, "is for the cluster elsewhere"),
        BadEnrolment {
            cluster_name: "taken",
            ..refused_by_hub(hub.create_token(""), "already in use by another site")
        },
        refused_by_agent(other_hub.create_token(""), "was not made by this hub"),
        refused_by_agent("tl1.cut-short".to_owned(), "the join token is not valid"),
    ];

    // The agent says the message once and exits. Neither side logs the token.
    for case in cases {
        let message = case.message;
        let site = Site::new(Cluster::first(), case.cluster_name, case.token.clone());
        let mut agent = site.start_agent(&hub.url());
        assert_eq!(agent.await_exit(), Some(1), "{message}");
        let log = agent.log();
        assert_eq!(log.matches(message).count(), 1, "{message}: {log}");
        assert_not_contains(log, &case.token);
        assert_not_contains(hub.log(), &case.token);
        let events = hub.run("get events").ok();
        assert_eq!(events.contains(message), case.reaches_hub, "{message}");
    }
    assert_eq!(hub.items("clusters").len(), 1);
}

#[test]
fn a_repeated_enrolment_spends_no_use_and_only_a_token_for_the_name_replaces_a_site() {
    let hub = Hub::start(&[]);
    let token = hub.create_token("--label env=fv --uses 2");
    let key = PrivateKey::generate().unwrap();
    let renew = |credentials| {
        let mut client = EnrolmentServiceClient::new(hub.dial(credentials));
        code_of(block_on(client.renew(v1::RenewRequest {})))
    };

    // An agent that missed the answer may enrol again with its key. Another key may not.
    hub.enrol(&token, "edge", &key).unwrap();
    let original = hub.enrol(&token, "edge", &key).unwrap();
    let with_other_key = hub.enrol_with_new_key(&token, "edge");
    assert_eq!(code_of(with_other_key), Code::AlreadyExists);
    assert_eq!(hub.items("tokens")[0]["status"]["used"], 1);
    assert_eq!(renew(&original), Code::Ok);

    // A token for that name replaces the site, and adds its labels to those of the cluster.
    let token_for_edge = hub.create_token("--cluster edge --label ring=1");
    let replacement = hub.enrol_with_new_key(&token_for_edge, "edge").unwrap();
    assert_eq!(renew(&original), Code::PermissionDenied);
    assert_eq!(renew(&replacement), Code::Ok);
    assert_eq!(
        hub.get("cluster edge")["metadata"]["labels"],
        json!({"env": "fv", "ring": "1", "sveltos-agent": "present"})
    );

    // The replaced key cannot come back under another name.
    let under_other_name = hub.enrol(&token, "back-door", &key);
    assert_eq!(code_of(under_other_name), Code::PermissionDenied);
}

/// Calls any method with an empty message, and waits for the first message of its answer.
fn call(hub: &Hub, credentials: &HubCredentials, path: &str) -> Code {
    let mut client = tonic::client::Grpc::new(hub.dial(credentials));
    code_of(block_on(async {
        let ready = client.ready().await;
        ready.map_err(|error| Status::unavailable(error.to_string()))?;
        let request = tonic::Request::new(futures::stream::iter([()]));
        let codec = tonic_prost::ProstCodec::<(), ()>::default();
        let response = client.streaming(request, path.parse().unwrap(), codec);
        response.await?.into_inner().message().await
    }))
}

/// Returns the gRPC path of each method of `Admin` or `Agent`, from the service's `.proto` file.
fn method_paths(service: &str) -> Vec<String> {
    let file = format!("proto/towline/v1/{}.proto", service.to_lowercase());
    fs::read_to_string(file)
        .unwrap()
        .lines()
        .filter_map(|line| line.trim().strip_prefix("rpc ")?.split_once('('))
        .map(|(method, _)| format!("/towline.v1.{service}Service/{method}"))
        .collect()
}

#[test]
fn the_admin_service_admits_only_operators_and_the_agent_service_only_agents() {
    let hub = Hub::start(&[]);
    let authority = hub.create_token("").parse::<JoinToken>().unwrap().authority;
    let mut config = read_admin_config(&hub);
    let key = serde_json::from_value(config["key"].clone()).unwrap();
    let certificate = config["certificate"].as_str().unwrap();
    let operator = HubCredentials::new(authority, Some((certificate, &key))).unwrap();
    let agent = hub.enrol_new("edge");
    let stranger = HubCredentials::new(authority, None).unwrap();

    let mut methods_tried = 0;
    for (service, right_role, wrong_role) in
        [("Admin", &operator, &agent), ("Agent", &agent, &operator)]
    {
        for path in method_paths(service) {
            let code_for = |caller| call(&hub, caller, &path);
            assert_eq!(code_for(wrong_role), Code::PermissionDenied, "{path}");
            assert_eq!(code_for(&stranger), Code::Unauthenticated, "{path}");
            // The right caller gets as far as the check of its empty message.
            let admitted = [Code::Ok, Code::InvalidArgument, Code::NotFound];
            assert!(admitted.contains(&code_for(right_role)), "{path}");
            methods_tried += 1;
        }
    }
    assert!(methods_tried > 10);

    // Even with a key that the hub knows, a certificate from another CA gets no further than TLS.
    let other_ca = Authority::from_pem(&Authority::generate_pem().unwrap()).unwrap();
    let public_key = key.public().unwrap();
    let forged = other_ca.certify(PeerRole::Operator, "admin", &public_key, WAIT_TIMEOUT);
    config["certificate"] = forged.unwrap().into();
    fs::write(hub.config(), config.to_string()).unwrap();
    hub.run("get clusters").fails(1, "error: ");
}

/// Reports each of `releases` as failed with `message`.
fn report_failed(link: &RawLink, releases: impl IntoIterator<Item = String>, message: &str) {
    let status = |name| v1::ReleaseStatus {
        key: Some(v1::ReleaseKey {
            namespace: "ns".to_owned(),
            name,
        }),
        profile: "web".to_owned(),
        generation: 1,
        state: v1::State::Failed.into(),
        message: message.to_owned(),
        ..Default::default()
    };
    link.send(sync_request::Message::Report(v1::Report {
        releases: releases.into_iter().map(status).collect(),
        ..Default::default()
    }));
}

fn fetch_chart(link: &RawLink, session: &str, archive: &[u8]) -> Code {
    let request = v1::FetchChartRequest {
        session: session.to_owned(),
        digest: Digest::of(archive).to_string(),
        offset: 0,
    };
    code_of(block_on(link.client.clone().fetch_chart(request)))
}

#[test]
fn an_agent_fetches_only_its_own_charts_and_its_reports_are_bounded() {
    let hub = Hub::start(&[]);
    let assigned = app_chart("1.0.0");
    let unassigned = app_chart("2.0.0");
    hub.push(&assigned);
    hub.push(&unassigned);
    hub.apply(&profile_for_chart("web", REPOSITORY, "app", "1.0.0"));
    hub.enrol_new("bystander");
    let mut link = RawLink::enrol(&hub, "edge");

    // The hub serves only an assigned chart, and only to the holder of the link's session id.
    let fetch = |session, archive| fetch_chart(&link, session, archive);
    assert_eq!(fetch(&link.session, &assigned), Code::Ok);
    assert_eq!(fetch(&link.session, &unassigned), Code::PermissionDenied);
    assert_eq!(fetch("a clone's guess", &assigned), Code::PermissionDenied);

    // A kind of message that a later version may add is decoded as `None`, and must be ignored.
    block_on(link.outbound.send(v1::SyncRequest { message: None })).unwrap();

    // A long message is cut, and loses its terminal escapes. It affects no other cluster.
    report_failed(&link, ["web".to_owned()], &"\x1b[2Jboo ".repeat(100_000));
    let message = hub.await_state("web", "Failed");
    assert!(message.len() <= 2_000, "{message}");
    assert_not_contains(message, "\x1b");
    let at_bystander = hub.get("release web --cluster bystander");
    assert_eq!(at_bystander["status"]["state"], "Pending");

    // A report of too many releases ends the link.
    report_failed(&link, (0..5_000).map(|index| format!("r{index}")), "");
    assert_eq!(link.await_error().code(), Code::ResourceExhausted);
}

#[test]
fn an_agent_that_never_reads_delays_no_other() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);

    // One agent is sent 7 MB, which is more than its connection buffers, and reads none of it.
    let credentials = hub.enrol_with_new_key(&hub.create_token("--label env=deaf"), "deaf");
    let _unread_link = RawLink::connect(&hub, &credentials.unwrap());
    let values = json!({"a": "x".repeat(1_000_000)});
    let entries: Vec<_> = (0..7)
        .map(|index| site.chart_entry("app", "1.0.0", &format!("r{index}"), &values))
        .collect();
    let mut large = profile("heavy", &entries);
    large["spec"]["clusterSelector"]["matchLabels"]["env"] = "deaf".into();
    hub.apply(&large);

    // Another agent still gets its release.
    let _agent = site.start_agent(&hub.url());
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({})));
}

#[test]
fn removing_from_more_than_ten_clusters_needs_yes() {
    let hub = Hub::start(&[]);
    hub.push(&app_chart("1.0.0"));
    for index in 0..11 {
        hub.enrol_new(&format!("shop-{index}"));
    }
    let web = profile_for_chart("web", REPOSITORY, "app", "1.0.0");
    hub.apply(&web);
    let count_removing = || {
        hub.items("releases")
            .iter()
            .filter(|release| release["status"]["state"] == "Removing")
            .count()
    };

    // A mistyped selector, an empty list of charts and a delete are all refused. A dry run warns.
    let mut mistyped = web.clone();
    mistyped["spec"]["clusterSelector"]["matchLabels"]["env"] = "typo".into();
    let refusal = "from 11 clusters, so nothing was changed; repeat it with --yes";
    hub.try_apply(&mistyped).fails(1, refusal);
    hub.try_apply(&profile("web", &[])).fails(1, refusal);
    let dry_run = hub.run_with_input("apply -f - --dry-run", mistyped.to_string().as_bytes());
    assert_contains(dry_run.stderr, "would uninstall releases from 11 clusters");
    hub.run("delete profile web").fails(1, "from 11 clusters");
    assert_eq!(count_removing(), 0);
    assert_eq!(hub.get("profile web")["status"]["matched"], 11);

    // `--yes` lets it through.
    hub.run("delete profile web --yes").ok();
    assert_eq!(count_removing(), 11);

    // Once the profile is on only ten clusters, deleting it needs no `--yes`.
    hub.apply(&web);
    hub.run("label cluster shop-0 env- --yes").ok();
    hub.run_with_input("delete -f -", web.to_string().as_bytes())
        .ok();
    assert_eq!(count_removing(), 11);
}

#[test]
fn the_hubs_files_are_private_and_admin_configs_can_be_replaced_while_it_runs() {
    let mut hub = Hub::start(&[]);
    for file in [
        "admin.yaml",
        "hub.db",
        "hub.db-wal",
        "keys/ca.pem",
        "keys/data.key",
    ] {
        let mode = fs::metadata(hub.file(file)).unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{file} is open to other users");
    }

    // A second admin config works beside the first.
    let list_with = |config: &str| hub.run_with_input("get clusters --config -", config.as_bytes());
    let data_dir = hub.folder.path().display();
    let make_config = format!("hub admin-config --data-dir {data_dir}");
    let second = hub.run(&make_config).ok();
    list_with(&second).ok();
    hub.run("get clusters").ok();

    // With `--revoke-others`, only the new one works.
    let third = hub.run(&format!("{make_config} --revoke-others")).ok();
    hub.run("get clusters").fails(1, "was revoked");
    list_with(&second).fails(1, "was revoked");
    list_with(&third).ok();

    // A hub that starts without an `admin.yaml` writes a new one.
    fs::remove_file(hub.config()).unwrap();
    hub.run("get clusters")
        .fails(1, "point --config or TOWLINE_CONFIG at");
    hub.restart();
    hub.run("get clusters").ok();
}

#[test]
fn grpcurl_finds_and_calls_the_services() {
    let hub = Hub::start(&[]);
    hub.enrol_new("edge");
    let config = read_admin_config(&hub);
    let folder = tempfile::tempdir().unwrap();
    for name in ["ca", "certificate", "key"] {
        fs::write(folder.path().join(name), config[name].as_str().unwrap()).unwrap();
    }
    let grpcurl = |flags: &[&str], verb_or_method: &str| {
        let mut command = Command::new("grpcurl");
        command
            .current_dir(&folder)
            .arg("-cacert=ca")
            .args(flags)
            .arg(hub.address.to_string())
            .arg(verb_or_method);
        run(&mut command, b"")
    };

    // Reflection and the health check need no client certificate.
    let services = grpcurl(&[], "list").ok();
    for name in ["Admin", "Agent", "Enrolment"] {
        assert_contains(&services, &format!("towline.v1.{name}Service"));
    }
    assert_contains(grpcurl(&[], "grpc.health.v1.Health/Check").ok(), "SERVING");

    // The Admin service needs one.
    let list_clusters = "towline.v1.AdminService/ListClusters";
    let clusters = grpcurl(&["-cert=certificate", "-key=key"], list_clusters).ok();
    assert_contains(clusters, "\"name\": \"edge\"");
    assert_contains(grpcurl(&[], list_clusters).stderr, "Unauthenticated");
}
