//! Renders the public charts that the corpus lists in `CASES.tsv` and `CASES-random.tsv`. The
//! charts of the second list print random data, such as passwords and certificates.

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use x509_parser::prelude::{FromDer, X509Certificate};

use super::certificates::{is_signed_by, summary};
use super::{Helm, Renderer, Towline, assert_same_text};
use crate::support::CorpusCase;

/// Some of Helm's output varies only now and then, with the order of a map, so it gets many tries.
const MAX_HELM_RERUNS: usize = 150;

impl CorpusCase {
    fn render(&self, renderer: Renderer) -> String {
        let mut arguments = vec!["-n", "demo", "--kube-version", "1.34.3", "--include-crds"];
        if let Some(file) = &self.values_file {
            arguments.extend(["-f", file.to_str().unwrap()]);
        }
        renderer.render(&self.archive, &arguments).ok()
    }
}

#[test]
#[ignore = "needs TOWLINE_CORPUS"]
fn every_deterministic_case_matches_helm_byte_for_byte() {
    for case in CorpusCase::read_list("CASES.tsv") {
        assert_same_text(&case.render(Towline), &case.render(Helm), &case.name);
    }
}

/// Returns a summary of each certificate that `output` has in base64. If its issuer is there too,
/// its signature is checked.
fn certificate_summaries(output: &str) -> Vec<String> {
    // This is how `-----BEGIN CERTIFICATE` starts in base64.
    let encoded_pem = Regex::new("LS0tLS1CRUdJTiBDRVJUSUZJQ0FUR[A-Za-z0-9+/=]+").unwrap();
    let blocks: Vec<_> = encoded_pem
        .find_iter(output)
        .map(|found| pem::parse(BASE64_STANDARD.decode(found.as_str()).unwrap()).unwrap())
        .collect();
    let certificates: Vec<_> = blocks
        .iter()
        .map(|block| X509Certificate::from_der(block.contents()).unwrap().1)
        .collect();

    for certificate in &certificates {
        let issuers: Vec<_> = certificates
            .iter()
            .filter(|issuer| issuer.subject() == certificate.issuer())
            .collect();
        let is_signed = issuers
            .iter()
            .any(|issuer| is_signed_by(certificate, issuer));
        assert!(issuers.is_empty() || is_signed, "{}", certificate.subject());
    }
    certificates.iter().map(summary).collect()
}

/// Whether another run of Helm explains why towline's line differs from that of Helm's first run.
/// It does if it prints towline's line, or if Helm's line varies and towline's has the same key.
fn rerun_explains(ours: &str, first_run: &str, rerun: &str) -> bool {
    fn key(line: &str) -> Option<&str> {
        line.split_once(':').map(|(key, _)| key)
    }
    rerun == ours || (rerun != first_run && key(ours) == key(first_run))
}

#[test]
#[ignore = "needs TOWLINE_CORPUS"]
fn every_random_case_differs_from_helm_only_where_helm_differs_from_itself() {
    for case in CorpusCase::read_list("CASES-random.tsv") {
        let name = &case.name;
        let ours = case.render(Towline);
        let helms = case.render(Helm);
        let our_certificates = certificate_summaries(&ours);
        assert_eq!(our_certificates, certificate_summaries(&helms), "{name}");

        let ours: Vec<_> = ours.split('\n').collect();
        let helms: Vec<_> = helms.split('\n').collect();
        assert_eq!(ours.len(), helms.len(), "{name}");
        let mut unexplained: Vec<_> = (0..ours.len())
            .filter(|&line| ours[line] != helms[line])
            .collect();
        for _ in 0..MAX_HELM_RERUNS {
            if unexplained.is_empty() {
                break;
            }
            let rerun = case.render(Helm);
            let rerun: Vec<_> = rerun.split('\n').collect();
            unexplained.retain(|&line| !rerun_explains(ours[line], helms[line], rerun[line]));
        }

        let differing: Vec<_> = unexplained
            .into_iter()
            .map(|line| (ours[line], helms[line]))
            .collect();
        assert!(differing.is_empty(), "{name}: {differing:#?}");
    }
}
