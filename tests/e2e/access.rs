//! Who may do what: tokens, agents, operators and strangers.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status, Streaming};
use towline_link::net::Credentials;
use towline_link::trust::{Authority, JoinToken, PeerRole, PrivateKey};
use towline_link::wire::v1::agent_service_client::AgentServiceClient;
use towline_link::wire::v1::enrolment_service_client::EnrolmentServiceClient;
use towline_link::wire::v1::{self, sync_request, sync_response};
use towline_model::Digest;

use crate::support::*;

fn new_key() -> PrivateKey {
    PrivateKey::generate().unwrap()
}

#[test]
fn each_bad_token_gives_one_clear_message_at_the_site_and_at_the_hub() {
    let hub = Hub::start(&[]);
    let other_hub = Hub::start(&[]);
    let expired = hub.token("--ttl 1s");
    let spent = hub.token("");
    let revoked = hub.token("");
    hub.enrol(&spent, "taken", &new_key()).unwrap();
    hub.run(&format!("token revoke {revoked}")).ok();
    eventually(
        || hub.run("token list").ok(),
        |list| list.contains("expired"),
    );
    let mut wrong: Vec<_> = hub.token("").split('.').map(str::to_owned).collect();
    wrong[2] = "0".repeat(32);

    for (token, name, message, at_hub) in [
        (
            wrong.join("."),
            "edge",
            "is not one that this hub made",
            true,
        ),
        (spent, "edge", "is spent", true),
        (expired, "edge", "expired at", true),
        (revoked, "edge", "was revoked", true),
        (
            hub.token("--cluster elsewhere"),
            "edge",
            "is for the cluster elsewhere",
            true,
        ),
        (
            hub.token(""),
            "taken",
            "already in use by another site",
            true,
        ),
        (
            other_hub.token(""),
            "edge",
            "was not made by this hub",
            false,
        ),
        (
            "tl1.cut-short".to_owned(),
            "edge",
            "the join token is not valid",
            false,
        ),
    ] {
        let mut agent = Site::new(Cluster::first(), name, token.clone()).start(&hub.url());
        assert_eq!(agent.await_exit(), Some(1), "{message}");
        assert_eq!(
            agent.log().matches(message).count(),
            1,
            "{message}: {}",
            agent.log()
        );
        assert!(!agent.log().contains(&token) && !hub.log().contains(&token));
        assert_eq!(
            hub.run("get events").ok().contains(message),
            at_hub,
            "{message}"
        );
    }
    assert_eq!(hub.items("clusters").len(), 1);
}

#[test]
fn a_repeated_enrolment_spends_no_use_and_only_a_token_for_the_name_replaces_a_site() {
    let hub = Hub::start(&[]);
    let token = hub.token("--label env=fv --uses 2");
    let key = new_key();
    let renew = |credentials| {
        block_on(EnrolmentServiceClient::new(hub.dial(credentials)).renew(v1::RenewRequest {}))
            .map(drop)
            .map_err(|status| status.code())
    };
    hub.enrol(&token, "edge", &key).unwrap();
    let first = hub.enrol(&token, "edge", &key).unwrap();
    assert_eq!(
        hub.enrol(&token, "edge", &new_key()).err().unwrap().code(),
        Code::AlreadyExists
    );
    assert_eq!(
        (
            hub.items("tokens")[0]["status"]["used"].clone(),
            renew(&first)
        ),
        (json!(1), Ok(()))
    );

    let second = hub
        .enrol(
            &hub.token("--cluster edge --label ring=1"),
            "edge",
            &new_key(),
        )
        .unwrap();
    assert_eq!(
        (renew(&first), renew(&second)),
        (Err(Code::PermissionDenied), Ok(()))
    );
    assert_eq!(
        hub.get("cluster edge")["metadata"]["labels"],
        json!({"env": "fv", "ring": "1", "sveltos-agent": "present"})
    );
    assert_eq!(
        hub.enrol(&token, "back-door", &key).err().unwrap().code(),
        Code::PermissionDenied
    );
}

/// Calls any method with an empty message, and says how it ended.
fn call(hub: &Hub, credentials: &Credentials, path: &str) -> Code {
    let mut client = tonic::client::Grpc::new(hub.dial(credentials));
    let ended: Result<Option<()>, Status> = block_on(async {
        client
            .ready()
            .await
            .map_err(|error| Status::unavailable(error.to_string()))?;
        let request = tonic::Request::new(futures::stream::iter([()]));
        client
            .streaming(
                request,
                path.parse().unwrap(),
                tonic_prost::ProstCodec::<(), ()>::default(),
            )
            .await?
            .into_inner()
            .message()
            .await
    });
    ended.map_or_else(|status| status.code(), |_| Code::Ok)
}

fn admin_config(hub: &Hub) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(hub.config()).unwrap()).unwrap()
}

#[test]
fn every_method_admits_only_its_own_role() {
    let hub = Hub::start(&[]);
    let authority = hub.token("").parse::<JoinToken>().unwrap().authority;
    let config = admin_config(&hub);
    let key = serde_json::from_value(config["key"].clone()).unwrap();
    let operator = Credentials::new(
        authority,
        Some((config["certificate"].as_str().unwrap(), &key)),
    )
    .unwrap();
    let agent = hub.enrol_new("edge");
    let stranger = Credentials::new(authority, None).unwrap();

    let mut walked = 0;
    for (service, file, insider, outsider) in [
        ("Admin", "admin", &operator, &agent),
        ("Agent", "agent", &agent, &operator),
    ] {
        let proto = fs::read_to_string(format!("proto/towline/v1/{file}.proto")).unwrap();
        for method in proto
            .lines()
            .filter_map(|line| Some(line.trim().strip_prefix("rpc ")?.split_once('(')?.0))
        {
            let path = format!("/towline.v1.{service}Service/{method}");
            assert_eq!(
                [outsider, &stranger].map(|caller| call(&hub, caller, &path)),
                [Code::PermissionDenied, Code::Unauthenticated],
                "{path}"
            );
            assert!(
                matches!(
                    call(&hub, insider, &path),
                    Code::Ok | Code::InvalidArgument | Code::NotFound
                ),
                "{path}"
            );
            walked += 1;
        }
    }
    assert!(walked > 10);

    // Even with a key that the hub knows, a certificate from another CA gets no further than TLS.
    let forger = Authority::from_pem(&Authority::generate_pem().unwrap()).unwrap();
    let forged = forger
        .certify(
            PeerRole::Operator,
            "admin",
            &key.public().unwrap(),
            PATIENCE,
        )
        .unwrap();
    let mut forged_config = config.clone();
    forged_config["certificate"] = forged.into();
    fs::write(hub.config(), forged_config.to_string()).unwrap();
    hub.run("get clusters").fails(1, "error: ");
}

/// An agent that the test plays itself.
struct Puppet {
    client: AgentServiceClient<tonic::transport::Channel>,
    outbox: mpsc::Sender<v1::SyncRequest>,
    inbound: Streaming<v1::SyncResponse>,
    session: String,
}

impl Puppet {
    fn connect(hub: &Hub, credentials: &Credentials) -> Self {
        let mut client = AgentServiceClient::new(hub.dial(credentials));
        let (outbox, outbound) = mpsc::channel(1);
        outbox
            .try_send(v1::SyncRequest {
                message: Some(sync_request::Message::Hello(v1::Hello::default())),
            })
            .unwrap();
        let mut inbound = block_on(client.sync(ReceiverStream::new(outbound)))
            .unwrap()
            .into_inner();
        let Some(sync_response::Message::Welcome(welcome)) =
            block_on(inbound.message()).unwrap().unwrap().message
        else {
            panic!("no welcome")
        };
        Self {
            client,
            outbox,
            inbound,
            session: welcome.session,
        }
    }

    fn report(&self, releases: impl Iterator<Item = String>, message: &str) {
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
        let report = v1::Report {
            releases: releases.map(status).collect(),
            ..Default::default()
        };
        block_on(self.outbox.send(v1::SyncRequest {
            message: Some(sync_request::Message::Report(report)),
        }))
        .unwrap();
    }

    fn fetch(&mut self, session: &str, archive: &[u8]) -> Code {
        let request = v1::FetchChartRequest {
            session: session.to_owned(),
            digest: Digest::of(archive).to_string(),
            offset: 0,
        };
        block_on(self.client.fetch_chart(request)).map_or_else(|status| status.code(), |_| Code::Ok)
    }
}

#[test]
fn an_agent_fetches_only_its_own_charts_and_its_reports_are_bounded() {
    let hub = Hub::start(&[]);
    let own = app("1.0.0");
    let other = app("2.0.0");
    hub.push(&own);
    hub.push(&other);
    hub.apply(&wanting("web", REPOSITORY, "app", "1.0.0"));
    hub.enrol_new("bystander");
    let mut agent = Puppet::connect(&hub, &hub.enrol_new("edge"));
    let session = agent.session.clone();
    assert_eq!(
        [
            agent.fetch(&session, &own),
            agent.fetch(&session, &other),
            agent.fetch("a clone's guess", &own)
        ],
        [Code::Ok, Code::PermissionDenied, Code::PermissionDenied]
    );

    // A message of a kind that a later version may add, then text meant for a terminal.
    block_on(agent.outbox.send(v1::SyncRequest { message: None })).unwrap();
    agent.report(
        ["web".to_owned()].into_iter(),
        &"\x1b[2Jboo ".repeat(100_000),
    );
    let message = hub.await_state("web", "Failed");
    assert!(
        message.len() <= 2_000 && !message.contains('\x1b'),
        "{message}"
    );
    assert_eq!(
        hub.get("release web --cluster bystander")["status"]["state"],
        "Pending"
    );

    agent.report((0..5_000).map(|index| format!("r{index}")), "");
    let ended = std::iter::repeat_with(|| block_on(agent.inbound.message()))
        .find(|message| !matches!(message, Ok(Some(_))));
    assert_eq!(ended.unwrap().unwrap_err().code(), Code::ResourceExhausted);
}

#[test]
fn an_agent_that_never_reads_delays_no_other() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let _deaf = Puppet::connect(
        &hub,
        &hub.enrol(&hub.token("--label env=deaf"), "deaf", &new_key())
            .unwrap(),
    );
    let entries: Vec<_> = (0..7)
        .map(|index| {
            site.entry(
                "app",
                "1.0.0",
                &format!("r{index}"),
                &json!({"a": "x".repeat(1_000_000)}),
            )
        })
        .collect();
    let mut heavy = profile("heavy", &entries);
    heavy["spec"]["clusterSelector"]["matchLabels"]["env"] = "deaf".into();
    hub.apply(&heavy);
    let _agent = site.start(&hub.url());
    hub.apply(&site.app("web", "1.0.0", &json!({})));
    hub.wait("profile/web", "healthy");
}

#[test]
fn removing_from_more_than_ten_clusters_needs_yes() {
    let hub = Hub::start(&[]);
    hub.push(&app("1.0.0"));
    (0..11).for_each(|index| _ = hub.enrol_new(&format!("shop-{index}")));
    let web = wanting("web", REPOSITORY, "app", "1.0.0");
    hub.apply(&web);
    let removing = || {
        hub.items("releases")
            .iter()
            .filter(|release| release["status"]["state"] == "Removing")
            .count()
    };

    let mut narrowed = web.clone();
    narrowed["spec"]["clusterSelector"]["matchLabels"]["env"] = "typo".into();
    for changed in [&narrowed, &profile("web", &[])] {
        hub.run_with("apply -f -", changed.to_string().as_bytes())
            .fails(
                1,
                "from 11 clusters, so nothing was changed; repeat it with --yes",
            );
    }
    assert_contains(
        hub.run_with("apply -f - --dry-run", narrowed.to_string().as_bytes())
            .stderr,
        "would uninstall releases from 11 clusters",
    );
    hub.run("delete profile web").fails(1, "from 11 clusters");
    assert_eq!(
        (removing(), &hub.get("profile web")["status"]["matched"]),
        (0, &json!(11))
    );

    hub.run("delete profile web --yes").ok();
    assert_eq!(removing(), 11);
    hub.apply(&web);
    hub.run("label cluster shop-0 env- --yes").ok();
    hub.run_with("delete -f -", web.to_string().as_bytes()).ok();
    assert_eq!(removing(), 11);
}

#[test]
fn admin_configs_are_private_and_can_be_replaced_beside_a_running_hub() {
    let mut hub = Hub::start(&[]);
    for file in [
        "admin.yaml",
        "hub.db",
        "hub.db-wal",
        "keys/ca.pem",
        "keys/data.key",
    ] {
        assert_eq!(
            fs::metadata(hub.folder.path().join(file))
                .unwrap()
                .permissions()
                .mode()
                & 0o077,
            0,
            "{file}"
        );
    }
    let line = format!(
        "hub admin-config --data-dir {}",
        hub.folder.path().display()
    );
    let second = hub.run(&line).ok();
    hub.run_with("get clusters --config -", second.as_bytes())
        .ok();
    hub.run("get clusters").ok();

    let third = hub.run(&format!("{line} --revoke-others")).ok();
    hub.run("get clusters").fails(1, "was revoked");
    hub.run_with("get clusters --config -", second.as_bytes())
        .fails(1, "was revoked");
    hub.run_with("get clusters --config -", third.as_bytes())
        .ok();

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
    let config = admin_config(&hub);
    let folder = tempfile::tempdir().unwrap();
    for name in ["ca", "certificate", "key"] {
        fs::write(folder.path().join(name), config[name].as_str().unwrap()).unwrap();
    }
    let grpcurl = |flags: &[&str], verb: &str| {
        run(
            Command::new("grpcurl")
                .current_dir(&folder)
                .arg("-cacert=ca")
                .args(flags)
                .arg(hub.address.to_string())
                .arg(verb),
            b"",
        )
    };
    let services = grpcurl(&[], "list").ok();
    ["Admin", "Agent", "Enrolment"]
        .iter()
        .for_each(|name| assert_contains(&services, &format!("towline.v1.{name}Service")));
    assert_contains(grpcurl(&[], "grpc.health.v1.Health/Check").ok(), "SERVING");
    assert_contains(
        grpcurl(
            &["-cert=certificate", "-key=key"],
            "towline.v1.AdminService/ListClusters",
        )
        .ok(),
        "\"name\": \"edge\"",
    );
    assert_contains(
        grpcurl(&[], "towline.v1.AdminService/ListClusters").stderr,
        "Unauthenticated",
    );
}
