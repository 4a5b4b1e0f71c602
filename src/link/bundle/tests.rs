use std::io::Write;

use towline_model::Stamp;

use super::*;
use crate::trust::Signer;

fn stamp(counter: u64, id: &str) -> Stamp {
    Stamp {
        counter,
        id: id.to_owned(),
    }
}

fn bundle(signer: &Signer, format: u64) -> Vec<u8> {
    let assignment = b"orders".as_slice();
    let chart = [7; 600].as_slice();
    let manifest = BundleManifest {
        lineage: Vec::new(),
        format,
        cluster: "ship".parse().unwrap(),
        stamp: stamp(5, "a"),
        created: jiff::Timestamp::UNIX_EPOCH,
        releases: Vec::new(),
        assignment: BundlePart::of(ASSIGNMENT_PATH, assignment),
        encrypted: false,
        recipient: None,
        cargo: BundleContents {
            parts: vec![BundlePart::of("chart", chart)],
            ..BundleContents::default()
        },
    };
    let (bytes, signature) = manifest.sign(signer).unwrap();
    let mut writer = BundleWriter::start_bundle(Vec::new(), &bytes, &signature).unwrap();
    writer.add(ASSIGNMENT_PATH, assignment).unwrap();
    writer.add("chart", chart).unwrap();
    writer.finish().unwrap()
}

fn open(bytes: &[u8]) -> Result<Bundle, Error> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    Bundle::open(file).and_then(|bundle| bundle.verify(drop).map(|()| bundle))
}

#[test]
fn no_byte_can_change_go_or_be_added() {
    let mut signer = Signer::generate();
    signer.rotate();
    let whole = bundle(&signer, FORMAT);
    assert_eq!(
        open(&whole)
            .unwrap()
            .read(ASSIGNMENT_PATH)
            .unwrap()
            .unwrap(),
        b"orders"
    );
    assert_eq!(
        tar::Archive::new(&whole[..])
            .entries()
            .unwrap()
            .map(Result::unwrap)
            .count(),
        4
    );
    for at in 0..whole.len() {
        assert!(
            matches!(open(&whole[..at]), Err(Error::Truncated(_))),
            "cut at {at}"
        );
        // The second changes the case of a letter.
        for flip in [0x01, 0x20] {
            let mut changed = whole.clone();
            changed[at] ^= flip;
            assert!(
                matches!(open(&changed), Err(Error::Damaged(_) | Error::Foreign(_))),
                "changed at {at}"
            );
        }
    }
    assert!(matches!(
        open(&[&whole[..], &[0]].concat()),
        Err(Error::Damaged(_))
    ));
    assert!(matches!(
        open(&bundle(&signer, FORMAT + 1)),
        Err(Error::TooNew(2))
    ));
}

#[test]
fn a_part_that_was_taken_out_is_named() {
    let whole = bundle(&Signer::generate(), FORMAT);
    let mut archive = tar::Archive::new(&whole[..]);
    // Without its first part, it is not known to be a bundle.
    for entry in archive.entries().unwrap().skip(1).map(Result::unwrap) {
        let start = entry.raw_header_position() as usize;
        let end = (entry.raw_file_position() + entry.size().next_multiple_of(512)) as usize;
        // GNU tar fills up what it writes with zeros.
        for filling in [0, end - start, 10_240] {
            let error = open(&[&whole[..start], &whole[end..], &vec![0; filling]].concat())
                .err()
                .unwrap()
                .to_string();
            assert!(
                error.contains(&format!("{} is missing", entry.path().unwrap().display())),
                "{error}"
            );
        }
    }
}

#[test]
fn a_receipt_that_is_cut_short_or_changed_is_refused() {
    let whole = include_str!("../../../tests/fixtures/format-1/receipt.json")
        .trim_end()
        .as_bytes();
    Receipt::open(whole).unwrap();
    for at in 0..whole.len() {
        let error = Receipt::open(&whole[..at]).err().unwrap();
        assert!(
            error.to_string().contains("cut short"),
            "cut at {at}: {error}"
        );
    }
    // Each of these costs a check of the signature, so the middle is only sampled.
    for at in (0..whole.len()).filter(|at| *at < 40 || at + 300 > whole.len() || at % 50 == 0) {
        let mut changed = whole.to_vec();
        changed[at] ^= 1;
        assert!(
            matches!(
                Receipt::open(&changed),
                Err(Error::Damaged(_) | Error::Foreign(_))
            ),
            "changed at {at}"
        );
    }
}

#[test]
fn a_site_takes_only_its_own_hubs_newer_bundles() {
    let signer = Signer::generate();
    let signed = open(&bundle(&signer, FORMAT)).unwrap().signed;
    for (key, cluster, stored, refusal) in [
        (signer.key(), "ship", Stamp::default(), ""),
        (signer.key(), "ship", stamp(5, "a"), ""),
        (
            Signer::generate().key(),
            "ship",
            stamp(4, "z"),
            "another hub",
        ),
        (
            signer.key(),
            "shop",
            stamp(4, "z"),
            "made for the cluster ship",
        ),
        (signer.key(), "ship", stamp(6, "z"), "older"),
        (signer.key(), "ship", stamp(5, "z"), "lost history"),
    ] {
        let error = signed
            .check_site(key, &cluster.parse().unwrap(), &stored)
            .err()
            .map(|error| error.to_string())
            .unwrap_or_default();
        assert!(
            error.contains(refusal) && error.is_empty() == refusal.is_empty(),
            "{error}"
        );
    }
}
