//! Helpers for writing ASN.1 in the DER and PEM encodings, and the object identifiers that keys and
//! certificates use.

use yasna::models::ObjectIdentifier;
use yasna::{DERWriter, DERWriterSeq, Tag};

use crate::template::Text;

/// An object identifier, as its numbers.
pub type Oid = &'static [u64];

/// The object identifiers, under names close to those in their RFCs.
pub mod oid {
    use super::Oid;

    // These name the algorithms of keys.
    pub const RSA_ENCRYPTION: Oid = &[1, 2, 840, 113549, 1, 1, 1];
    pub const EC_PUBLIC_KEY: Oid = &[1, 2, 840, 10045, 2, 1];
    pub const ED25519: Oid = &[1, 3, 101, 112];

    // These name elliptic curves.
    pub const P256: Oid = &[1, 2, 840, 10045, 3, 1, 7];
    pub const P384: Oid = &[1, 3, 132, 0, 34];

    // These name the algorithms of signatures.
    pub const SHA256_WITH_RSA: Oid = &[1, 2, 840, 113549, 1, 1, 11];
    pub const ECDSA_WITH_SHA256: Oid = &[1, 2, 840, 10045, 4, 3, 2];
    pub const ECDSA_WITH_SHA384: Oid = &[1, 2, 840, 10045, 4, 3, 3];

    // This names an attribute of a certificate's subject.
    pub const COMMON_NAME: Oid = &[2, 5, 4, 3];

    // These name the extensions of a certificate.
    pub const SUBJECT_KEY_IDENTIFIER: Oid = &[2, 5, 29, 14];
    pub const KEY_USAGE: Oid = &[2, 5, 29, 15];
    pub const SUBJECT_ALT_NAME: Oid = &[2, 5, 29, 17];
    pub const BASIC_CONSTRAINTS: Oid = &[2, 5, 29, 19];
    pub const AUTHORITY_KEY_IDENTIFIER: Oid = &[2, 5, 29, 35];
    pub const EXTENDED_KEY_USAGE: Oid = &[2, 5, 29, 37];

    // These name extended key usages.
    pub const SERVER_AUTH: Oid = &[1, 3, 6, 1, 5, 5, 7, 3, 1];
    pub const CLIENT_AUTH: Oid = &[1, 3, 6, 1, 5, 5, 7, 3, 2];
}

/// Returns the DER of a `SEQUENCE` whose members `write_members` writes.
pub fn sequence(write_members: impl FnOnce(&mut DERWriterSeq)) -> Vec<u8> {
    yasna::construct_der(|writer| writer.write_sequence(write_members))
}

/// Writes an `OBJECT IDENTIFIER`.
pub fn write_oid(writer: DERWriter, oid: Oid) {
    writer.write_oid(&ObjectIdentifier::from_slice(oid));
}

/// Writes a `BIT STRING` of whole bytes.
pub fn write_bit_string(writer: DERWriter, bytes: &[u8]) {
    writer.write_bitvec_bytes(bytes, 8 * bytes.len());
}

/// Writes `content` as a primitive value that has the given tag.
pub fn write_primitive(writer: DERWriter, tag: Tag, content: &[u8]) {
    writer.write_tagged_implicit(tag, |writer| writer.write_bytes(content));
}

/// Wraps DER in a PEM block, with Go's line endings.
pub fn to_pem(label: &str, der: Vec<u8>) -> Text {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, der), config).into()
}
