//! Named operators: what each role may call and see, and the audit log.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use prost::Message;
use serde_json::json;
use tonic::Code;
use tonic::transport::Channel;
use towline_link::net::HubCredentials;
use towline_link::trust::{
    Authority, Fingerprint, OperatorConfig, PeerRole, PrivateKey, certificate_from_pem,
};

use crate::support::*;

/// A group of gRPC methods, and the only callers who may use them.
struct Permission {
    callers: &'static [&'static str],
    methods: &'static [&'static str],
}

/// Every method in `proto/` must be listed here.
const PERMISSIONS: &[Permission] = &[
    Permission {
        callers: &["nobody", "agent", "viewer", "operator", "admin", "replica"],
        methods: &["Enrol", "Relay"],
    },
    Permission {
        callers: &["replica"],
        methods: &["Expand"],
    },
    Permission {
        callers: &["agent"],
        methods: &[
            "Renew",
            "Sync",
            "FetchChart",
            "TransferImages",
            "WatchImageRules",
            "FetchPreview",
            "AnswerPreview",
            "CarryTunnel",
        ],
    },
    Permission {
        callers: &["viewer", "operator", "admin"],
        methods: &[
            "ListClusters",
            "ListProfiles",
            "ListReleases",
            "ListCharts",
            "ListSecrets",
            "ListHealthRules",
            "ListObjects",
            "ListEvents",
            "ListAudit",
            "ListApplicants",
            "ListCensuses",
            "GetRollout",
            "GetBundleKey",
            "ListPushedImages",
            "Tunnel",
            "WatchCall",
        ],
    },
    Permission {
        callers: &["operator", "admin"],
        methods: &[
            "Apply",
            "Diff",
            "Delete",
            "LabelCluster",
            "PreviewLabels",
            "ConfirmRemovals",
            "UnblockRelease",
            "CreateCluster",
            "ResetCluster",
            "PauseClusters",
            "ResumeClusters",
            "PinProfile",
            "JudgeApplicants",
            "SteerRollout",
            "CreateToken",
            "ListTokens",
            "RevokeToken",
            "PushChart",
            "PullChart",
            "PushImageBlob",
            "PushImage",
            "DeletePushedImage",
            "PullImages",
            "ListWorkloads",
            "SignBundle",
            "AcknowledgeReceipt",
        ],
    },
    Permission {
        callers: &["admin"],
        methods: &[
            "CreateOperator",
            "ListOperators",
            "RevokeOperator",
            "Backup",
            "ManageAuthorities",
        ],
    },
];

/// Runs a command as the operator whose config is at `config`. `line` is split at spaces.
fn run_as(config: &Path, line: &str, input: &str) -> Outcome {
    let mut command = towline(line.split(' '));
    run(command.env("TOWLINE_CONFIG", config), input.as_bytes())
}

fn read_config(path: &Path) -> OperatorConfig {
    serde_saphyr::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

/// Issues a certificate from the hub's key files, as another replica would.
fn replica_credentials(hub: &Hub) -> HubCredentials {
    let pem = std::fs::read_to_string(hub.file("keys/ca.pem")).unwrap();
    let authority = Authority::from_pem(&pem).unwrap();
    let key = PrivateKey::generate().unwrap();
    let lifetime = Duration::from_secs(3_600);
    let certificate = authority
        .certify(PeerRole::Replica, "other", &key.public().unwrap(), lifetime)
        .unwrap();
    HubCredentials::new(authority.fingerprint(), Some((&certificate, &key))).unwrap()
}

/// Starts a call with one empty message, and says whether it gets past the check of its caller.
fn is_admitted(channel: &Channel, path: &str) -> bool {
    let answer = block_on(async {
        let mut client = tonic::client::Grpc::new(channel.clone());
        client.ready().await.unwrap();
        let request = tonic::Request::new(futures::stream::iter([()]));
        let codec = tonic_prost::ProstCodec::<(), ()>::default();
        let response = client.streaming(request, path.parse().unwrap(), codec);
        response.await.map(drop)
    });
    let code = answer.err().map(|status| status.code());
    !matches!(code, Some(Code::PermissionDenied | Code::Unauthenticated))
}

/// Returns what `operator` has done, as lines of `ACTION: SUBJECT`.
fn audit_lines(hub: &Hub, operator: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for entry in hub.items(&format!("audit {operator}")) {
        let action = entry["spec"]["action"].as_str().unwrap();
        let subject = entry["spec"]["subject"].as_str().unwrap();
        lines.push(format!("{action}: {subject}"));
    }
    lines
}

#[test]
fn every_grpc_method_admits_exactly_the_listed_callers() {
    let hub = Hub::start(&[]);
    let ca = certificate_from_pem(&read_config(&hub.config()).ca).unwrap();
    let authority = Fingerprint::of(&ca);
    let operator_with_role = |role: &str| {
        let config = read_config(&hub.create_operator(&format!("an-{role}"), role));
        HubCredentials::new(authority, Some((&config.certificate, &config.key))).unwrap()
    };
    let credentials = [
        ("nobody", HubCredentials::new(authority, None).unwrap()),
        ("agent", hub.enrol_new("shop")),
        ("viewer", operator_with_role("viewer")),
        ("operator", operator_with_role("operator")),
        ("admin", operator_with_role("admin")),
        ("replica", replica_credentials(&hub)),
    ];
    let callers = credentials.map(|(name, credentials)| (name, hub.dial(&credentials)));

    // Each kind of caller tries every method that the protocol defines.
    let listed_methods = PERMISSIONS.iter().flat_map(|group| group.methods);
    let mut untried: BTreeSet<&str> = listed_methods.copied().collect();
    let protocol = prost_types::FileDescriptorSet::decode(towline_link::wire::DESCRIPTORS).unwrap();
    for service in protocol.file.iter().flat_map(|file| &file.service) {
        for method in service.method.iter().map(|method| method.name()) {
            let path = format!("/towline.v1.{}/{method}", service.name());
            let admitted: Vec<_> = callers
                .iter()
                .filter(|(_, channel)| is_admitted(channel, &path))
                .map(|(name, _)| *name)
                .collect();
            let permission = PERMISSIONS
                .iter()
                .find(|group| group.methods.contains(&method))
                .unwrap_or_else(|| panic!("{path} is not in PERMISSIONS"));
            assert_eq!(admitted, permission.callers, "{path}");
            untried.remove(method);
        }
    }
    assert_eq!(untried, BTreeSet::new());

    // A viewer may read the bundle key, but rotating it through the same method needs an admin.
    run_as(&hub.file("an-operator.yaml"), "bundle key --rotate", "").fails(
        1,
        "this needs the role admin, and an-operator has the role operator",
    );
}

#[test]
fn a_viewer_sees_no_values_and_what_it_sees_cannot_be_applied() {
    let hub = Hub::start(&[]);
    let viewer = hub.create_operator("vera", "viewer");

    // The word `s3same` goes into every field that can hold a secret.
    let mut profile = profile_for_chart("web", REPOSITORY, "app", "1.0.0");
    profile["spec"]["helmCharts"][0]["values"] = "password: s3same".into();
    profile["metadata"]["annotations"] = json!({"copy": "s3same"});
    let mut cluster = labelled_cluster("shop", &json!({"env": "fv"}));
    cluster["spec"] = json!({"variables": {"pin": "s3same"}});
    hub.apply(&json!([
        profile,
        cluster,
        referenced_object("ConfigMap", "settings", "password: s3same"),
        referenced_object("Secret", "login", "password: s3same"),
    ]));

    // An admin sees the word. The viewer's copy lacks it, and applying that copy is refused.
    for what in ["profile web", "cluster shop", "configmap settings"] {
        assert_contains(hub.get(what), "s3same");
        let redacted = run_as(&viewer, &format!("get {what} -o json"), "").ok();
        assert_not_contains(&redacted, "s3same");
        let applied = hub.run_with_input("apply -f -", redacted.as_bytes());
        assert_eq!(applied.code, Some(1), "{redacted}");
    }

    // No other command shows the word to the viewer, who can change nothing.
    for line in [
        "get secrets -o json",
        "get releases -o json",
        "get audit",
        "describe profile web",
        "describe cluster shop",
        "rollout history web -o json",
    ] {
        let output = run_as(&viewer, line, "").ok();
        assert!(!output.contains("s3same"), "{line}");
    }
    run_as(&viewer, "delete profile web", "").fails(
        1,
        "this needs the role operator, and vera has the role viewer",
    );
}

#[test]
fn the_audit_log_says_who_changed_what_and_a_revoked_operator_is_refused() {
    let postgres = Postgres::start();
    let on_postgres = ["--database-url", &postgres.url()];
    for flags in [&[][..], &on_postgres] {
        let hub = Hub::start(flags);
        let otto = hub.create_operator("otto", "operator");

        // A name cannot be used twice, a role must exist, and an admin cannot revoke itself.
        hub.run("operator create otto --role admin")
            .fails(1, "the operator otto exists");
        hub.run("operator create eve --role root")
            .fails(2, "use admin, operator or viewer");
        hub.run("operator revoke admin")
            .fails(1, "revoke it as another admin");

        // Only changes are logged: not the dry run, the repeated apply, or the failed delete.
        let profile = profile_for_chart("web", REPOSITORY, "app", "1.0.0").to_string();
        for line in [
            "apply -f - --dry-run",
            "apply -f -",
            "apply -f -",
            "cluster create shop --offline",
            "label cluster shop ring=canary old-",
            "pause cluster shop",
            "delete profile web",
        ] {
            run_as(&otto, line, &profile).ok();
        }
        run_as(&otto, "delete profile web", "").fails(1, "not found");
        assert_eq!(
            audit_lines(&hub, "otto"),
            [
                "apply: profile/web created",
                "cluster create: cluster/shop",
                "label: cluster/shop ring=canary old-",
                "pause: cluster/shop",
                "delete: profile/web",
            ]
        );

        // Revoking takes effect at once, and is logged under the admin's name.
        assert_eq!(hub.get("operator otto")["spec"]["role"], "operator");
        hub.run("operator revoke otto").ok();
        run_as(&otto, "get clusters", "").fails(1, "was revoked");
        assert_eq!(
            audit_lines(&hub, "admin"),
            [
                "operator create: operator/otto as operator",
                "operator revoke: operator/otto",
            ]
        );
    }
}
