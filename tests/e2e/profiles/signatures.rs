//! Tests of `signatureVerification`, with charts that the real cosign signs in a real registry.

use std::path::Path;
use std::process::Command;

use super::*;

/// Runs `helm` or `cosign` in `folder`, which is also its home. `line` is split at spaces.
#[track_caller]
fn run_tool(folder: &Path, program: &str, line: &str) {
    let mut command = Command::new(program);
    command
        .args(line.split(' '))
        .current_dir(folder)
        .env("HOME", folder)
        .env("COSIGN_PASSWORD", "")
        // Any request that is not for loopback goes to a closed port.
        .env("HTTPS_PROXY", format!("http://{}", unique_address()))
        .env("NO_PROXY", "127.0.0.0/8");
    run(&mut command, b"").ok();
}

/// With the first two of these flags, cosign calls no service on the internet.
const SIGN_FLAGS: &str =
    "--use-signing-config=false --tlog-upload=false --allow-http-registry --yes";

struct SignatureCase {
    version: &'static str,
    /// The key and the format with which cosign signs, or `None` for an unsigned chart.
    signing_flags: Option<&'static str>,
    /// A part of the hub's refusal, or `None` if the chart must be accepted.
    refusal: Option<&'static str>,
}

/// The profile trusts the key `ours`. cosign has an old and a new format of signature.
const CASES: [SignatureCase; 5] = [
    SignatureCase {
        version: "1.0.0",
        signing_flags: Some("--key ours.key --new-bundle-format=false"),
        refusal: None,
    },
    SignatureCase {
        version: "2.0.0",
        signing_flags: Some("--key ours.key --new-bundle-format=true"),
        refusal: None,
    },
    SignatureCase {
        version: "3.0.0",
        signing_flags: Some("--key theirs.key --new-bundle-format=false"),
        refusal: Some("no cosign signature on it is by the key"),
    },
    SignatureCase {
        version: "4.0.0",
        signing_flags: Some("--key theirs.key --new-bundle-format=true"),
        refusal: Some("no cosign signature on it is by the key"),
    },
    SignatureCase {
        version: "5.0.0",
        signing_flags: None,
        refusal: Some("it has no cosign signature"),
    },
];

#[test]
fn only_a_chart_that_the_key_has_signed_is_assigned() {
    let hub = Hub::start(&[]);
    let registry = Registry::start_plain(unique_address());
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path();

    // cosign makes two key pairs, and the hub gets the public key of one.
    run_tool(
        folder,
        "cosign",
        "generate-key-pair --output-key-prefix ours",
    );
    run_tool(
        folder,
        "cosign",
        "generate-key-pair --output-key-prefix theirs",
    );
    let public_key = std::fs::read_to_string(folder.join("ours.pub")).unwrap();
    hub.apply(&secret("key", &json!({"cosign.pub": public_key})));
    hub.run("cluster create edge --offline --label env=fv").ok();

    for SignatureCase {
        version,
        signing_flags,
        refusal,
    } in CASES
    {
        // The chart is pushed to the registry, and perhaps signed there.
        std::fs::write(folder.join("chart.tgz"), app_chart(version)).unwrap();
        run_tool(
            folder,
            "helm",
            &format!("push chart.tgz {} --plain-http", registry.url()),
        );
        if let Some(flags) = signing_flags {
            let reference = format!("{}/charts/app:{version}", registry.address);
            run_tool(
                folder,
                "cosign",
                &format!("sign {SIGN_FLAGS} {flags} {reference}"),
            );
        }

        // The hub also gets a copy that was never verified, which it must not use.
        let push = format!("chart push - --repository {}", registry.url());
        hub.run_with_input(&push, &app_chart(version)).ok();

        let verification = json!({
            "registryCredentialsConfig": {"plainHTTP": true},
            "signatureVerification": {"provider": "PublicKey", "secretRef": {"name": "key"}},
        });
        hub.apply(&with_chart_fields(
            profile_for_chart("web", &registry.url(), "app", version),
            verification,
        ));
        let release = eventually(
            || hub.get("release web"),
            |release| {
                !release["status"]["message"]
                    .to_string()
                    .contains("is fetching")
            },
        );

        // The release has the digest of a chart only if that chart was accepted.
        if let Some(refusal) = refusal {
            assert_contains(&release["status"]["message"], refusal);
            assert_eq!(release["spec"]["digest"], "", "{release}");
        } else {
            assert_ne!(release["spec"]["digest"], "", "{release}");
        }
    }
}

#[test]
fn a_chart_under_an_index_is_accepted_if_either_of_them_is_signed() {
    let hub = Hub::start(&[]);
    let registry = Registry::start_plain(unique_address());
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path();
    run_tool(folder, "cosign", "generate-key-pair");
    let public_key = std::fs::read_to_string(folder.join("cosign.pub")).unwrap();
    hub.apply(&secret("key", &json!({"cosign.pub": public_key})));
    hub.run("cluster create edge --offline --label env=fv").ok();

    for (version, signed) in [("1.0.0", "index"), ("2.0.0", "chart"), ("3.0.0", "nothing")] {
        let chart = registry.push_chart(None, "app", version);
        let index = registry.push_index_of("charts/app", Some(version), &[&chart]);
        if let Some(digest) = json!({"index": index, "chart": chart})[signed]["digest"].as_str() {
            let reference = format!("{}/charts/app@{digest}", registry.address);
            let line = format!("sign {SIGN_FLAGS} --key cosign.key {reference}");
            run_tool(folder, "cosign", &line);
        }

        let verification = json!({
            "registryCredentialsConfig": {"plainHTTP": true},
            "signatureVerification": {"provider": "PublicKey", "secretRef": {"name": "key"}},
        });
        let profile = profile_for_chart(signed, &registry.url(), "app", version);
        hub.apply(&with_chart_fields(profile, verification));
    }

    for name in ["index", "chart"] {
        eventually(
            || hub.get(&format!("release {name}")),
            |release| release["spec"]["digest"] != "",
        );
    }
    hub.await_failure("nothing", "it has no cosign signature");
}

#[test]
fn a_signature_is_found_among_many_referrers_and_an_outage_is_not_taken_for_its_absence() {
    let hub = Hub::start(&[]);
    let registry = Registry::start_plain(unique_address());
    let address = registry.address;
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path();
    run_tool(folder, "cosign", "generate-key-pair");
    let public_key = std::fs::read_to_string(folder.join("cosign.pub")).unwrap();
    hub.apply(&secret("key", &json!({"cosign.pub": public_key})));
    hub.run("cluster create edge --offline --label env=fv").ok();

    // Distribution lacks the referrers API, so cosign lists its signature under the fallback tag.
    let chart = registry.push_chart(Some("1.0.0"), "app", "1.0.0");
    let line = format!("sign {SIGN_FLAGS} --key cosign.key {address}/charts/app:1.0.0");
    run_tool(folder, "cosign", &line);
    let fallback_tag = chart["digest"].as_str().unwrap().replace(':', "-");
    let signatures = registry.fetch(&format!("charts/app/manifests/{fallback_tag}"));
    let signatures = signatures.unwrap();

    // Each front hides that tag, and has the API in its place.
    let front_with = |referrers: Box<dyn Fn(&Call) -> Reply + Send + Sync>| {
        Front::start(move |call| {
            if call.is("GET", "/referrers/") {
                referrers(call)
            } else if call.is("GET", "/manifests/sha256-") {
                Reply::error(404, "MANIFEST_UNKNOWN")
            } else {
                call.forward(address)
            }
        })
    };
    let report = merged(&chart, &json!({"artifactType": "application/sarif+json"}));
    let attestation = merged(
        &chart,
        &json!({
            "artifactType": "application/vnd.dev.sigstore.bundle.v0.3+json",
            "annotations": {"dev.sigstore.bundle.predicateType": "https://spdx.dev/Document"},
        }),
    );
    let first_page = json!({"manifests": ([vec![report; 60], vec![attestation; 60]].concat())});
    let crowded = front_with(Box::new(move |call| match &*call.parameter("page") {
        "" => Reply::json(&first_page).with("link", r#"<?page=2>; rel="next""#),
        _ => Reply::new(200).with_body(signatures.clone()),
    }));
    let busy = front_with(Box::new(|_| Reply::new(429).with("retry-after", "3600")));

    for (name, front) in [("crowded", &crowded), ("busy", &busy)] {
        let verification = json!({
            "registryCredentialsConfig": {"plainHTTP": true},
            "signatureVerification": {"provider": "PublicKey", "secretRef": {"name": "key"}},
        });
        let url = format!("oci://{}/charts", front.address);
        let profile = profile_for_chart(name, &url, "app", "1.0.0");
        hub.apply(&with_chart_fields(profile, verification));
    }
    eventually(
        || hub.get("release crowded"),
        |release| release["spec"]["digest"] != "",
    );
    hub.await_failure("busy", "429 Too Many Requests");
}
