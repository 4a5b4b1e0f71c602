//! Tests of servers whose self-signed certificate is given as the CA.

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;

use super::*;

/// Starts a front that is a registry, a chart repository and a file server at once. Returns it with
/// its self-signed certificate, which is marked as a CA unless `change` undoes that.
fn self_signed_front(registry: &Registry, change: fn(&mut CertificateParams)) -> (Front, String) {
    let address = unique_address();
    let mut params = CertificateParams::new([address.ip().to_string()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    change(&mut params);
    let key = KeyPair::generate().unwrap();
    let certificate = params.self_signed(&key).unwrap();
    let tls = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], key.into())
        .unwrap();

    let registry = registry.address;
    let front = Front::start_at(address, Some(tls), move |call| match call.path() {
        "/index.yaml" => Reply::json(&json!({
            "apiVersion": "v1",
            "entries": {"app": [{"version": "1.0.0", "urls": ["app.tgz"]}]},
        })),
        "/app.tgz" => Reply::new(200).with_body(chart("app", "1.0.0", &[])),
        "/all.yaml" => Reply::json(&referenced_object("ConfigMap", "remote", "text")),
        _ => call.forward(registry),
    });
    (front, certificate.pem())
}

/// Applies the profiles `NAME-oci`, `NAME-http` and `NAME-url`, which all trust `ca`.
fn apply_profiles(hub: &Hub, name: &str, front: &Front, ca: &str) {
    let address = front.address;
    let chart_profile = |suffix: &str, url: String| {
        let profile = profile_for_chart(&format!("{name}-{suffix}"), &url, "app", "1.0.0");
        with_access(profile, &json!({"ca": {"name": name}}))
    };
    let remote = json!({"url": format!("https://{address}/all.yaml"), "secretRef": {"name": name}});
    let mut url_profile = profile(&format!("{name}-url"), &[]);
    url_profile["spec"]["policyRefs"] = json!([{"remoteURL": remote}]);
    hub.apply(&json!([
        secret(name, &json!({"ca.crt": ca, "caFile": ca})),
        chart_profile("oci", format!("oci://{address}/charts")),
        chart_profile("http", format!("https://{address}")),
        url_profile,
    ]));
}

#[test]
fn a_self_signed_certificate_is_trusted_only_for_its_name_and_its_time() {
    let hub = hub_with_one_cluster();
    let registry = registry_with_charts(&["1.0.0"]);

    let as_ca = self_signed_front(&registry, |_| {});
    let no_ca = self_signed_front(&registry, |params| params.is_ca = IsCa::ExplicitNoCa);
    for (name, (front, ca)) in [("ca", &as_ca), ("no-ca", &no_ca)] {
        apply_profiles(&hub, name, front, ca);
        assert_fetched(&hub, &format!("{name}-oci"), "1.0.0");
        assert_fetched(&hub, &format!("{name}-http"), "1.0.0");
        eventually(
            || front.calls("GET", "/all.yaml"),
            |calls| !calls.is_empty(),
        );
    }

    let expired = self_signed_front(&registry, |params| {
        params.not_after = date_time_ymd(2001, 1, 1)
    });
    let misnamed = self_signed_front(&registry, |params| {
        params.subject_alt_names = CertificateParams::new(["a.invalid".to_owned()])
            .unwrap()
            .subject_alt_names;
    });
    let (stranger, _) = self_signed_front(&registry, |_| {});
    for (name, front, ca, reason) in [
        ("expired", &expired.0, &expired.1, "certificate expired"),
        ("misnamed", &misnamed.0, &misnamed.1, "not valid for name"),
        ("stranger", &stranger, &as_ca.1, "invalid peer certificate"),
    ] {
        apply_profiles(&hub, name, front, ca);
        hub.await_failure(&format!("{name}-oci"), reason);
        hub.await_failure(&format!("{name}-http"), reason);
        hub.await_message(&format!("{name}-url.resources"), reason);
        assert!(front.calls("GET", "/").is_empty(), "{name}");
    }
}
