//! Public charts, as listed in the corpus's `CASES.tsv` and `CASES-random.tsv`.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use x509_parser::prelude::{FromDer, X509Certificate};

use super::certificates::{is_signed_by, summary};
use super::{assert_same, helms, ours};
use crate::support::corpus;

/// Gives each case's name, and a function that renders it with Helm or with towline.
fn each_case(list: &str, check: impl Fn(&str, &dyn Fn(bool) -> String)) {
    let rows = fs::read_to_string(corpus("charts").join(list)).unwrap();
    assert!(rows.lines().count() > 1);
    for row in rows.lines().skip(1) {
        let [name, archive, values] = Vec::from_iter(row.split('\t'))[..] else {
            panic!("{row}")
        };
        let archive = corpus("charts").join(archive);
        let file = corpus("charts").join(values);
        let arguments = [
            "-n",
            "demo",
            "--kube-version",
            "1.34.3",
            "--include-crds",
            "-f",
            file.to_str().unwrap(),
        ];
        let arguments = &arguments[..if values == "-" { 5 } else { 7 }];
        check(name, &|by_helm| {
            if by_helm {
                helms(&archive, arguments)
            } else {
                ours(&archive, arguments)
            }
            .ok()
        });
    }
}

#[test]
#[ignore = "needs TOWLINE_CORPUS"]
fn every_fixed_case_is_helms_byte_for_byte() {
    each_case("CASES.tsv", |name, render| {
        assert_same(&render(false), &render(true), name)
    });
}

/// What each certificate says, having checked it against its issuer if that was printed too.
fn certificates(printed: &str) -> Vec<String> {
    let encoded = Regex::new("LS0tLS1CRUdJTiBDRVJUSUZJQ0FUR[A-Za-z0-9+/=]+").unwrap();
    let blocks = Vec::from_iter(
        encoded
            .find_iter(printed)
            .map(|found| pem::parse(BASE64_STANDARD.decode(found.as_str()).unwrap()).unwrap()),
    );
    let all = Vec::from_iter(
        blocks
            .iter()
            .map(|block| X509Certificate::from_der(block.contents()).unwrap().1),
    );
    for certificate in &all {
        let issuers = Vec::from_iter(
            all.iter()
                .filter(|issuer| issuer.subject() == certificate.issuer()),
        );
        assert!(
            issuers.is_empty()
                || issuers
                    .iter()
                    .any(|issuer| is_signed_by(certificate, issuer)),
            "{}",
            certificate.subject()
        );
    }
    all.iter().map(summary).collect()
}

#[test]
#[ignore = "needs TOWLINE_CORPUS"]
fn every_random_case_differs_from_helm_only_where_helm_differs_from_itself() {
    each_case("CASES-random.tsv", |name, render| {
        let ours = render(false);
        let first = render(true);
        assert_eq!(certificates(&ours), certificates(&first), "{name}");
        let ours = Vec::from_iter(ours.split('\n'));
        let first = Vec::from_iter(first.split('\n'));
        assert_eq!(ours.len(), first.len(), "{name}");
        let mut unexplained = Vec::from_iter((0..ours.len()).filter(|at| ours[*at] != first[*at]));
        // Some of Helm's output varies only now and then, with the order of a map.
        for _ in 0..150 {
            if unexplained.is_empty() {
                return;
            }
            let again = render(true);
            let again = Vec::from_iter(again.split('\n'));
            let label = |line: &str| line.split_once(':').map(|(label, _)| label.to_owned());
            unexplained.retain(|at| {
                again[*at] != ours[*at]
                    && (again[*at] == first[*at] || label(ours[*at]) != label(first[*at]))
            });
        }
        panic!(
            "{name}: {:#?}",
            Vec::from_iter(unexplained.iter().map(|at| (ours[*at], first[*at])))
        );
    });
}
