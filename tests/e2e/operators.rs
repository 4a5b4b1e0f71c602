//! Named operators: what each role may call and see, and the audit log.

use std::collections::BTreeSet;
use std::path::PathBuf;

use prost::Message;
use serde_json::{Value, json};
use tonic::Code;
use tonic::transport::Channel;
use towline_link::net::Credentials;
use towline_link::trust::{Fingerprint, OperatorConfig, certificate_from_pem};

use crate::support::*;

fn admit(hub: &Hub, name: &str, role: &str) -> PathBuf {
    let path = hub.folder.path().join(format!("{name}.yaml"));
    std::fs::write(
        &path,
        hub.run(&format!("operator create {name} --role {role}"))
            .ok(),
    )
    .unwrap();
    path
}

fn run_as(hub: &Hub, name: &str, line: &str, input: &Value) -> Outcome {
    let config = hub.folder.path().join(format!("{name}.yaml"));
    run(
        towline(line.split(' ')).env("TOWLINE_CONFIG", config),
        input.to_string().as_bytes(),
    )
}

/// With one empty message. Gives how the call begins.
fn call(channel: &Channel, path: &str) -> Code {
    block_on(async {
        let mut client = tonic::client::Grpc::new(channel.clone());
        client.ready().await.unwrap();
        let request = tonic::Request::new(futures::stream::iter([()]));
        let answer = client
            .streaming(
                request,
                path.parse().unwrap(),
                tonic_prost::ProstCodec::<(), ()>::default(),
            )
            .await;
        answer.map_or_else(|status| status.code(), |_| Code::Ok)
    })
}

#[test]
fn every_call_is_open_to_exactly_its_callers() {
    let hub = Hub::start(&[]);
    let read = |path| {
        serde_saphyr::from_str::<OperatorConfig>(&std::fs::read_to_string(path).unwrap()).unwrap()
    };
    let authority = Fingerprint::of(&certificate_from_pem(&read(hub.config()).ca).unwrap());
    let with_role = |role: &str| {
        let config = read(admit(&hub, &format!("an-{role}"), role));
        Credentials::new(authority, Some((&config.certificate, &config.key))).unwrap()
    };
    let callers = [
        ("nobody", Credentials::new(authority, None).unwrap()),
        ("agent", hub.enrol_new("shop")),
        ("viewer", with_role("viewer")),
        ("operator", with_role("operator")),
        ("admin", with_role("admin")),
    ]
    .map(|(name, credentials)| (name, hub.dial(&credentials)));
    let expected = [
        ("nobody agent viewer operator admin", "Enrol Relay"),
        (
            "agent",
            "Renew Sync FetchChart FetchPreview AnswerPreview CarryTunnel",
        ),
        (
            "viewer operator admin",
            "ListClusters ListProfiles ListReleases ListCharts ListSecrets ListHealthRules ListObjects ListEvents ListAudit ListApplicants ListCensuses GetRollout GetBundleKey Tunnel",
        ),
        (
            "operator admin",
            "Apply Diff Delete LabelCluster PreviewLabels ConfirmRemovals CreateCluster ResetCluster PauseClusters ResumeClusters JudgeApplicants SteerRollout",
        ),
        (
            "operator admin",
            "CreateToken ListTokens RevokeToken PushChart PullChart ListWorkloads SignBundle AcknowledgeReceipt",
        ),
        (
            "admin",
            "CreateOperator ListOperators RevokeOperator Backup ManageAuthorities",
        ),
    ];
    let mut left = BTreeSet::from_iter(expected.iter().flat_map(|(_, methods)| methods.split(' ')));
    let files = prost_types::FileDescriptorSet::decode(towline_link::wire::DESCRIPTORS)
        .unwrap()
        .file;
    for service in files.iter().flat_map(|file| &file.service) {
        for method in service.method.iter().map(|method| method.name()) {
            let path = format!("/towline.v1.{}/{method}", service.name());
            let admitted = callers.iter().filter(|(_, channel)| {
                !matches!(
                    call(channel, &path),
                    Code::PermissionDenied | Code::Unauthenticated
                )
            });
            let allowed = expected
                .iter()
                .find(|(_, methods)| methods.split(' ').any(|one| one == method));
            assert_eq!(
                Some(
                    Vec::from_iter(admitted.map(|(name, _)| *name))
                        .join(" ")
                        .as_str()
                ),
                allowed.map(|(names, _)| *names),
                "{path}"
            );
            left.remove(method);
        }
    }
    assert_eq!(left, BTreeSet::new());
    run_as(&hub, "an-operator", "bundle key --rotate", &json!({})).fails(
        1,
        "this needs the role admin, and an-operator has the role operator",
    );
}

#[test]
fn a_viewer_sees_no_values_and_what_it_sees_cannot_be_applied() {
    let hub = Hub::start(&[]);
    let none = json!({});
    admit(&hub, "vera", "viewer");
    let mut profile = wanting("web", REPOSITORY, "app", "1.0.0");
    profile["spec"]["helmCharts"][0]["values"] = "password: s3same".into();
    profile["metadata"]["annotations"] = json!({"copy": "s3same"});
    let cluster = json!({"apiVersion": "towline.dev/v1", "kind": "Cluster", "metadata": {"name": "shop", "labels": {"env": "fv"}}, "spec": {"variables": {"pin": "s3same"}}});
    hub.apply(&json!([
        profile,
        cluster,
        source("ConfigMap", "settings", "password: s3same"),
        source("Secret", "login", "password: s3same")
    ]));
    for what in ["profile web", "cluster shop", "configmap settings"] {
        assert_contains(hub.get(what), "s3same");
        let seen = run_as(&hub, "vera", &format!("get {what} -o json"), &none).ok();
        assert!(!seen.contains("s3same"), "{seen}");
        assert_eq!(
            hub.run_with("apply -f -", seen.as_bytes()).code,
            Some(1),
            "{seen}"
        );
    }
    for line in [
        "get secrets -o json",
        "get releases -o json",
        "get audit",
        "describe profile web",
        "describe cluster shop",
        "rollout history web -o json",
    ] {
        assert!(
            !run_as(&hub, "vera", line, &none).ok().contains("s3same"),
            "{line}"
        );
    }
    run_as(&hub, "vera", "delete profile web", &none).fails(
        1,
        "this needs the role operator, and vera has the role viewer",
    );
}

#[test]
fn the_audit_log_says_who_changed_what_and_a_revoked_operator_is_out() {
    let postgres = Postgres::start();
    for flags in [
        Vec::new(),
        vec![format!("--database-url={}", postgres.url())],
    ] {
        let hub = Hub::start(&Vec::from_iter(flags.iter().map(String::as_str)));
        let profile = wanting("web", REPOSITORY, "app", "1.0.0");
        admit(&hub, "otto", "operator");
        hub.run("operator create otto --role admin")
            .fails(1, "the operator otto exists");
        hub.run("operator create eve --role root")
            .fails(2, "use admin, operator or viewer");
        hub.run("operator revoke admin")
            .fails(1, "revoke it as another admin");
        for line in [
            "apply -f - --dry-run",
            "apply -f -",
            "apply -f -",
            "cluster create shop --offline",
            "label cluster shop ring=canary old-",
            "pause cluster shop",
            "delete profile web",
        ] {
            run_as(&hub, "otto", line, &profile).ok();
        }
        run_as(&hub, "otto", "delete profile web", &profile).fails(1, "not found");
        let entries = |what| {
            Vec::from_iter(hub.items(what).iter().map(|entry| {
                format!("{}: {}", entry["spec"]["action"], entry["spec"]["subject"])
                    .replace('"', "")
            }))
        };
        assert_eq!(
            entries("audit otto"),
            [
                "apply: profile/web created",
                "cluster create: cluster/shop",
                "label: cluster/shop ring=canary old-",
                "pause: cluster/shop",
                "delete: profile/web"
            ]
        );
        assert_eq!(hub.get("operator otto")["spec"]["role"], "operator");
        hub.run("operator revoke otto").ok();
        run_as(&hub, "otto", "get clusters", &profile).fails(1, "was revoked");
        assert_eq!(
            entries("audit admin"),
            [
                "operator create: operator/otto as operator",
                "operator revoke: operator/otto"
            ]
        );
    }
}
