//! Where everything is in a bundle, and how its tar entries are framed.
//!
//! Each header and each padding has exactly one valid form, which follows from the entry's path and
//! size. The signature covers those two, and so it vouches for every byte of the file.

use std::io;

use towline_model::Digest;

/// The path of the manifest, which is the first entry.
pub(super) const MANIFEST_PATH: &str = "towline/bundle.json";
/// The path of the manifest's signature, which is the second entry.
pub(super) const SIGNATURE_PATH: &str = "towline/signature.json";
/// The path of the encoded assignment, which is the third entry.
pub const ASSIGNMENT_PATH: &str = "towline/assignment";
/// The path of a key to the assignment, encrypted with the bundle's passphrase if it has one.
pub const LOCKED_KEY_PATH: &str = "towline/key.age";
/// The path of the list of images that the bundle may lack, if there are any.
pub const GAPS_PATH: &str = "towline/gaps.json";

/// The path of the list that tells a site's image store which release needs which image.
pub const IMAGES_PATH: &str = "towline/images.json";

/// The limit on the manifest, and on its signature.
pub const MAX_MANIFEST_BYTES: usize = 16 << 20;

/// The size of a tar block. A header is one block, and contents are padded to whole blocks.
pub(super) const BLOCK_BYTES: u64 = 512;
/// The two zero blocks that end a tar archive.
pub(super) const END_OF_ARCHIVE: [u8; 2 * BLOCK_BYTES as usize] = [0; _];

/// The path of the chart archive with this digest.
pub fn chart_path(digest: Digest) -> String {
    format!("towline/charts/{}.tgz", digest.hex())
}

/// The path of an image's manifest or layer, as in an OCI image layout.
pub fn blob_path(digest: Digest) -> String {
    format!("blobs/sha256/{}", digest.hex())
}

/// The path of the delta with this digest, from which a site makes a layer.
pub fn delta_path(digest: Digest) -> String {
    format!("towline/deltas/{}", digest.hex())
}

/// The only valid header for an entry with this path and size.
pub(super) fn tar_header(path: &str, size: u64) -> io::Result<[u8; BLOCK_BYTES as usize]> {
    let mut header = tar::Header::new_ustar();
    header.set_path(path)?;
    header.set_size(size);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_entry_type(tar::EntryType::Regular);
    header.set_cksum();
    Ok(*header.as_bytes())
}

/// The zeros that follow `size` bytes of content, up to the end of the block.
pub(super) fn tar_padding(size: u64) -> &'static [u8] {
    let length = (BLOCK_BYTES - size % BLOCK_BYTES) % BLOCK_BYTES;
    &END_OF_ARCHIVE[..length as usize]
}
