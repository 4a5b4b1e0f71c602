//! Generated keys and certificates: Helm's Go can use ours, we can use its, and they say the same.

use x509_parser::prelude::{FromDer, X509Certificate};

use super::{folder, helms, ours};

/// With `.Values.ca` and `.Values.key`, from the other program, it signs with that CA and for that key.
const TEMPLATE: &str = r#"
{{- $ca := genCAWithKey "Shop CA" 3650 (genPrivateKey .Values.kind) }}
{{- if eq .Values.kind "ecdsa" }}{{ $ca = genCA "Shop_CA é" 36500 }}{{ end }}
{{- $own := list $ca (genSignedCert "till" (list "10.0.0.1" "::1") (list "till.shop" "*.shop") 30 $ca) (genSelfSignedCert "" nil (list "a") 1) }}
{{- with .Values.ca }}{{ $given := buildCustomCert (b64enc .Cert) (b64enc .Key) }}
{{- $own = concat $own (list $given (genSignedCertWithKey "b" nil nil 1 $given $.Values.key) (genSelfSignedCertWithKey "c" nil nil 1 $given.Key)) }}{{ end }}
# {{ dict "all" $own "ca" (genCAWithKey "d" 1 $ca.Key) "key" (genPrivateKey "ecdsa") | toJson }}"#;

pub fn is_signed_by(certificate: &X509Certificate, issuer: &X509Certificate) -> bool {
    certificate.issuer().as_raw() == issuer.subject().as_raw()
        && certificate
            .verify_signature(Some(issuer.public_key()))
            .is_ok()
}

/// All that does not depend on the key or the moment.
pub fn summary(certificate: &X509Certificate) -> String {
    let is_key_id = |oid: String| ["2.5.29.14", "2.5.29.35"].contains(&oid.as_str());
    let extensions = certificate.extensions().iter().map(|extension| {
        (
            extension.oid.to_string(),
            extension.critical,
            if is_key_id(extension.oid.to_string()) {
                extension.value.len().to_string()
            } else {
                hex::encode(extension.value)
            },
        )
    });
    let days = (certificate.validity.not_after.timestamp()
        - certificate.validity.not_before.timestamp()
        + 60)
        / 86_400;
    let algorithms = (
        &certificate.signature_algorithm.algorithm,
        &certificate.public_key().algorithm.algorithm,
        certificate.public_key().raw.len(),
    );
    format!(
        "{:?} {:?} {days} {algorithms:?} {:?}",
        certificate.subject().as_raw(),
        certificate.issuer().as_raw(),
        Vec::from_iter(extensions)
    )
}

fn checked(printed: &str) -> (serde_json::Value, Vec<String>) {
    let made: serde_json::Value =
        serde_json::from_str(printed.trim().rsplit_once("\n# ").unwrap().1).unwrap();
    let blocks = |field: &str| {
        Vec::from_iter(
            made["all"]
                .as_array()
                .unwrap()
                .iter()
                .map(|each| pem::parse(each[field].as_str().unwrap()).unwrap()),
        )
    };
    let encoded = blocks("Cert");
    let keys = blocks("Key");
    let certificates = Vec::from_iter(
        encoded
            .iter()
            .map(|block| X509Certificate::from_der(block.contents()).unwrap().1),
    );
    for certificate in &certificates {
        assert!(
            certificates
                .iter()
                .any(|issuer| is_signed_by(certificate, issuer)),
            "{}",
            certificate.subject()
        );
    }
    let summaries = certificates
        .iter()
        .zip(keys)
        .map(|(certificate, key)| format!("{} {}", summary(certificate), key.tag()))
        .collect();
    (made, summaries)
}

#[test]
fn each_program_signs_with_the_others_keys_and_the_certificates_agree() {
    let chart = folder([("templates/a.yaml", TEMPLATE)]);
    for kind in ["ecdsa", "ed25519"] {
        let first = [ours, helms].map(|program| {
            checked(&program(chart.path(), &["--set", &format!("kind={kind}")]).ok()).0
        });
        let given = |from: usize| {
            serde_json::json!({"kind": kind, "ca": first[from]["ca"], "key": first[from]["key"]})
                .to_string()
        };
        let ours = ours(chart.path(), &["--set-json", &given(1)]).ok();
        let helms = helms(chart.path(), &["--set-json", &given(0)]).ok();
        assert_eq!(checked(&ours).1, checked(&helms).1);
    }
}

#[test]
fn large_and_old_kinds_of_key_are_read_by_go() {
    let made = folder([(
        "templates/a.yaml",
        r#"# {{ dict "rsa" (genPrivateKey "rsa") "dsa" (genPrivateKey "dsa") | toJson }}"#,
    )]);
    let keys = ours(made.path(), &[]).ok();
    let reading = r#"{{ $ca := genCAWithKey "a" 1 .Values.rsa }}{{ $_ := buildCustomCert (b64enc $ca.Cert) (b64enc .Values.dsa) }}# {{ eq $ca.Key .Values.rsa }} {{ gt (len $ca.Key) 3000 }}"#;
    let read = helms(
        folder([("templates/a.yaml", reading)]).path(),
        &["--set-json", keys.rsplit_once("\n# ").unwrap().1],
    )
    .ok();
    assert!(read.ends_with("# true true\n"), "{read}");
}

#[test]
fn a_name_that_a_certificate_cannot_hold_is_refused() {
    for (call, cause) in [
        (r#"genCAWithKey "\xff" 1"#, "not UTF-8"),
        (r#"genSelfSignedCertWithKey "a\xc3" nil nil 1"#, "not UTF-8"),
        (
            r#"genSelfSignedCertWithKey "a" nil (list "é") 1"#,
            "not a string of ASCII",
        ),
    ] {
        let chart = folder([(
            "templates/a.yaml",
            format!(r#"{{{{ $_ := {call} (genPrivateKey "ecdsa") }}}}"#),
        )]);
        let ours = ours(chart.path(), &[]);
        let helms = helms(chart.path(), &[]);
        assert!(
            ours.code == Some(1) && ours.stderr.contains(cause),
            "{call}: {}",
            ours.stderr
        );
        assert!(
            helms.stderr.contains("error creating certificate"),
            "{call}: {}",
            helms.stderr
        );
    }
}
