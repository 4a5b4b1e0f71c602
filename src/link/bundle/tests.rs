//! Damages bundles and receipts in every way, and checks that each is refused for the right reason.

use std::io::Write;

use towline_model::Stamp;

use super::*;
use crate::trust::BundleSigner;

const ASSIGNMENT: &[u8] = b"orders";
/// It takes more than one tar block, and does not fill the last.
const CHART: &[u8] = &[7; 600];
const RECEIPT: &str = include_str!("../../../tests/fixtures/format-1/receipt.json");

fn stamp(counter: u64, id: &str) -> Stamp {
    Stamp {
        counter,
        id: id.to_owned(),
    }
}

/// A bundle for the cluster `ship`, with the stamp 5 `a`, an empty lineage and one chart.
fn bundle_bytes(signer: &BundleSigner, format: u64) -> Vec<u8> {
    let manifest = BundleManifest {
        format,
        cluster: "ship".parse().unwrap(),
        stamp: stamp(5, "a"),
        lineage: Vec::new(),
        created: jiff::Timestamp::UNIX_EPOCH,
        releases: Vec::new(),
        assignment: BundlePart::of(ASSIGNMENT_PATH, ASSIGNMENT),
        encrypted: false,
        recipient: None,
        contents: BundleContents {
            parts: vec![BundlePart::of("chart", CHART)],
            ..BundleContents::default()
        },
    };
    let (manifest_bytes, signature) = manifest.sign(signer).unwrap();

    let mut writer = BundleWriter::start_bundle(Vec::new(), &manifest_bytes, &signature).unwrap();
    writer.add(ASSIGNMENT_PATH, ASSIGNMENT).unwrap();
    writer.add("chart", CHART).unwrap();
    writer.finish().unwrap()
}

/// A valid bundle whose signature has an endorsement in it, so that every field is there.
fn bundle_of_rotated_key() -> Vec<u8> {
    let mut signer = BundleSigner::generate();
    signer.rotate();
    bundle_bytes(&signer, FORMAT)
}

fn open_and_verify(bytes: &[u8]) -> Result<Bundle, BundleError> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    let bundle = Bundle::open(file)?;
    bundle.verify(|_| {})?;
    Ok(bundle)
}

#[test]
fn a_bundle_is_a_tar_archive_whose_parts_can_be_read() {
    let whole = bundle_of_rotated_key();

    let bundle = open_and_verify(&whole).unwrap();
    assert_eq!(bundle.read(ASSIGNMENT_PATH).unwrap().unwrap(), ASSIGNMENT);

    let mut archive = tar::Archive::new(&whole[..]);
    assert_eq!(archive.entries().unwrap().map(Result::unwrap).count(), 4);
}

#[test]
fn no_byte_of_a_bundle_can_change_go_or_be_added() {
    const LOWEST_BIT: u8 = 0x01;
    const LETTER_CASE_BIT: u8 = 0x20;
    let whole = bundle_of_rotated_key();

    for offset in 0..whole.len() {
        let result = open_and_verify(&whole[..offset]);
        let is_truncated = matches!(result, Err(BundleError::Truncated(_)));
        assert!(is_truncated, "cut at {offset}");

        for bit in [LOWEST_BIT, LETTER_CASE_BIT] {
            let mut changed = whole.clone();
            changed[offset] ^= bit;
            let result = open_and_verify(&changed);
            let is_refused = matches!(
                result,
                Err(BundleError::Damaged(_) | BundleError::Unrecognised(_))
            );
            assert!(is_refused, "changed at {offset}");
        }
    }

    let extended = [&whole[..], &[0]].concat();
    assert!(matches!(
        open_and_verify(&extended),
        Err(BundleError::Damaged(_))
    ));
}

#[test]
fn a_later_format_is_not_taken_for_damage() {
    let later = bundle_bytes(&BundleSigner::generate(), FORMAT + 1);
    assert!(matches!(
        open_and_verify(&later),
        Err(BundleError::TooNew(2))
    ));
}

#[test]
fn a_part_that_was_taken_out_is_named() {
    const GNU_TAR_RECORD_BYTES: usize = 10_240;
    let whole = bundle_bytes(&BundleSigner::generate(), FORMAT);
    let mut archive = tar::Archive::new(&whole[..]);

    // Without its first entry, the file would not be known for a bundle.
    for entry in archive.entries().unwrap().skip(1).map(Result::unwrap) {
        let start = entry.raw_header_position() as usize;
        let end = (entry.raw_file_position() + entry.size().next_multiple_of(512)) as usize;
        let expected = format!("{} is missing", entry.path().unwrap().display());

        // GNU tar pads what it writes with zeros, so the file may not get shorter.
        for zeros in [0, end - start, GNU_TAR_RECORD_BYTES] {
            let without_entry = [&whole[..start], &whole[end..], &vec![0; zeros]].concat();
            let message = open_and_verify(&without_entry).err().unwrap().to_string();
            assert!(message.contains(&expected), "{message}");
        }
    }
}

#[test]
fn a_site_takes_only_its_own_hubs_newer_bundles() {
    let signer = BundleSigner::generate();
    let bundle = open_and_verify(&bundle_bytes(&signer, FORMAT)).unwrap();
    let own_key = signer.key();
    let other_key = BundleSigner::generate().key();

    for (case, trusted, cluster, stored, expected_refusal) in [
        ("a new site", own_key, "ship", Stamp::default(), None),
        ("the same again", own_key, "ship", stamp(5, "a"), None),
        (
            "a site of another hub",
            other_key,
            "ship",
            stamp(4, "z"),
            Some("another hub"),
        ),
        (
            "another site",
            own_key,
            "shop",
            stamp(4, "z"),
            Some("made for the cluster ship"),
        ),
        (
            "a site with a later assignment",
            own_key,
            "ship",
            stamp(6, "z"),
            Some("older"),
        ),
        (
            "a site with the same counter and another id",
            own_key,
            "ship",
            stamp(5, "z"),
            Some("lost history"),
        ),
        (
            "a site whose assignment is not in the lineage",
            own_key,
            "ship",
            stamp(4, "z"),
            Some("lost history"),
        ),
    ] {
        let cluster = cluster.parse().unwrap();
        let result = bundle.signed.check_site(trusted, &cluster, &stored);
        match expected_refusal {
            None => result.expect(case),
            Some(expected) => {
                let message = result.expect_err(case).to_string();
                assert!(message.contains(expected), "{case}: {message}");
            }
        }
    }
}

#[test]
fn a_receipt_that_is_cut_short_is_refused() {
    let whole = RECEIPT.trim_end().as_bytes();
    Receipt::open(whole).unwrap();

    for offset in 0..whole.len() {
        let message = Receipt::open(&whole[..offset]).unwrap_err().to_string();
        assert!(message.contains("cut short"), "cut at {offset}: {message}");
    }
}

#[test]
fn a_receipt_that_is_changed_is_refused() {
    let whole = RECEIPT.trim_end().as_bytes();
    // Each change costs a check of the signature. All of the format, the key and the signature are
    // tried, but only a sample of the signed text between them.
    let is_tried =
        |offset: &usize| *offset < 40 || offset + 300 > whole.len() || offset.is_multiple_of(50);

    for offset in (0..whole.len()).filter(is_tried) {
        let mut changed = whole.to_vec();
        changed[offset] ^= 1;
        let result = Receipt::open(&changed);
        let is_refused = matches!(
            result,
            Err(BundleError::Damaged(_) | BundleError::Unrecognised(_))
        );
        assert!(is_refused, "changed at {offset}");
    }
}
