//! The template functions that make keys and certificates. Their output is random, so these tests
//! check that each program can use the other's keys, and that the certificates say the same.

use serde_json::{Value, json};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::{Helm, Towline, chart_folder};

/// Prints JSON with certificates of every kind in `all`, and a `ca` and a `key` for the other
/// program. If it is given such a `ca` and `key` as values, it also signs with them.
const TEMPLATE: &str = r#"
{{- $ca := genCAWithKey "Shop CA" 3650 (genPrivateKey .Values.kind) }}
{{- if eq .Values.kind "ecdsa" }}{{ $ca = genCA "Shop_CA é" 36500 }}{{ end }}
{{- $signed := genSignedCert "till" (list "10.0.0.1" "::1") (list "till.shop" "*.shop") 30 $ca }}
{{- $all := list $ca $signed (genSelfSignedCert "" nil (list "a") 1) }}
{{- with .Values.ca }}
  {{- $given := buildCustomCert (b64enc .Cert) (b64enc .Key) }}
  {{- $signedByGiven := genSignedCertWithKey "b" nil nil 1 $given $.Values.key }}
  {{- $withGivenKey := genSelfSignedCertWithKey "c" nil nil 1 $given.Key }}
  {{- $all = concat $all (list $given $signedByGiven $withGivenKey) }}
{{- end }}
# {{ dict "all" $all "ca" (genCAWithKey "d" 1 $ca.Key) "key" (genPrivateKey "ecdsa") | toJson }}"#;

/// The OIDs of the subject's and the authority's key identifier, which depend on the keys.
const KEY_IDENTIFIERS: [&str; 2] = ["2.5.29.14", "2.5.29.35"];

/// Whether `certificate` names `issuer` and has a valid signature from its key.
pub fn is_signed_by(certificate: &X509Certificate, issuer: &X509Certificate) -> bool {
    let signature = || certificate.verify_signature(Some(issuer.public_key()));
    certificate.issuer().as_raw() == issuer.subject().as_raw() && signature().is_ok()
}

/// Describes everything in a certificate that depends neither on its key nor on when it was made.
pub fn summary(certificate: &X509Certificate) -> String {
    let mut extensions = Vec::new();
    for extension in certificate.extensions() {
        let oid = extension.oid.to_string();
        let value = if KEY_IDENTIFIERS.contains(&oid.as_str()) {
            format!("{} bytes", extension.value.len())
        } else {
            hex::encode(extension.value)
        };
        extensions.push(format!("{oid} critical={} {value}", extension.critical));
    }

    // The extra minute allows for the time between computing the start and the end.
    let validity = &certificate.validity;
    let seconds = validity.not_after.timestamp() - validity.not_before.timestamp();
    let days = (seconds + 60) / 86_400;

    let subject = certificate.subject().as_raw();
    let issuer = certificate.issuer().as_raw();
    let signature_algorithm = &certificate.signature_algorithm.algorithm;
    let key_algorithm = &certificate.public_key().algorithm.algorithm;
    let key_length = certificate.public_key().raw.len();
    format!(
        "{subject:?} {issuer:?} {days} days, {signature_algorithm:?} {key_algorithm:?} \
         {key_length} bytes, {extensions:?}"
    )
}

/// Returns the JSON that a template has printed as its last comment.
fn last_comment(output: &str) -> &str {
    output.trim().rsplit_once("\n# ").unwrap().1
}

/// What [`TEMPLATE`] has printed.
struct Generated {
    json: Value,
    /// For each entry of `all`, the summary of its certificate and the PEM type of its key.
    summaries: Vec<String>,
}

impl Generated {
    /// Parses the output, and asserts that each certificate is signed by one of those in it.
    fn verified(output: &str) -> Self {
        let json: Value = serde_json::from_str(last_comment(output)).unwrap();
        let pem_blocks = |field: &str| -> Vec<_> {
            let pairs = json["all"].as_array().unwrap().iter();
            pairs
                .map(|pair| pem::parse(pair[field].as_str().unwrap()).unwrap())
                .collect()
        };
        let certificate_blocks = pem_blocks("Cert");
        let certificates: Vec<_> = certificate_blocks
            .iter()
            .map(|block| X509Certificate::from_der(block.contents()).unwrap().1)
            .collect();

        let mut summaries = Vec::new();
        for (certificate, key) in certificates.iter().zip(pem_blocks("Key")) {
            let is_issuer = |issuer| is_signed_by(certificate, issuer);
            assert!(
                certificates.iter().any(is_issuer),
                "{}",
                certificate.subject()
            );
            summaries.push(format!("{} {}", summary(certificate), key.tag()));
        }
        Self { json, summaries }
    }

    /// Returns the values that make [`TEMPLATE`] sign with this output's CA and key.
    fn as_values(&self, kind: &str) -> String {
        json!({"kind": kind, "ca": self.json["ca"], "key": self.json["key"]}).to_string()
    }
}

#[test]
fn each_program_signs_with_the_others_keys_and_the_certificates_agree() {
    let chart = chart_folder([("templates/a.yaml", TEMPLATE)]);
    for kind in ["ecdsa", "ed25519"] {
        let set_kind = ["--set", &format!("kind={kind}")];
        let our_keys = Generated::verified(&Towline.render(&chart, &set_kind).ok());
        let helms_keys = Generated::verified(&Helm.render(&chart, &set_kind).ok());

        let ours = Towline.render(&chart, &["--set-json", &helms_keys.as_values(kind)]);
        let helms = Helm.render(&chart, &["--set-json", &our_keys.as_values(kind)]);
        assert_eq!(
            Generated::verified(&ours.ok()).summaries,
            Generated::verified(&helms.ok()).summaries
        );
    }
}

#[test]
fn helm_can_read_our_rsa_and_dsa_keys() {
    let generate =
        r#"# {{ dict "rsa" (genPrivateKey "rsa") "dsa" (genPrivateKey "dsa") | toJson }}"#;
    let chart = chart_folder([("templates/a.yaml", generate)]);
    let keys = Towline.render(&chart, &[]).ok();

    // Helm parses both keys. It writes the RSA key back unchanged, and that has 4,096 bits.
    let read = concat!(
        r#"{{ $ca := genCAWithKey "a" 1 .Values.rsa }}"#,
        "{{ $_ := buildCustomCert (b64enc $ca.Cert) (b64enc .Values.dsa) }}",
        "# {{ eq $ca.Key .Values.rsa }} {{ gt (len $ca.Key) 3000 }}",
    );
    let chart = chart_folder([("templates/a.yaml", read)]);
    let output = Helm
        .render(&chart, &["--set-json", last_comment(&keys)])
        .ok();
    assert!(output.ends_with("# true true\n"), "{output}");
}

#[test]
fn a_name_that_a_certificate_cannot_hold_is_refused() {
    // Each case is a call that lacks only its key, and part of towline's message.
    for (call, cause) in [
        (r#"genCAWithKey "\xff" 1"#, "not UTF-8"),
        (r#"genSelfSignedCertWithKey "a\xc3" nil nil 1"#, "not UTF-8"),
        (
            r#"genSelfSignedCertWithKey "a" nil (list "é") 1"#,
            "not a string of ASCII",
        ),
    ] {
        let template = format!(r#"{{{{ $_ := {call} (genPrivateKey "ecdsa") }}}}"#);
        let chart = chart_folder([("templates/a.yaml", template)]);
        Towline.render(&chart, &[]).fails(1, cause);
        let helms = Helm.render(&chart, &[]).stderr;
        assert!(
            helms.contains("error creating certificate"),
            "{call}: {helms}"
        );
    }
}
