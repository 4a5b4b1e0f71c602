//! The version number that bundles and receipts carry.

use serde::Deserialize;

use super::error::BundleError;

/// The format of the bundles and receipts that this version writes and reads.
pub const FORMAT: u64 = 1;

/// Checks the `format` of a JSON document before the rest is decoded, so that a later format is not
/// taken for damage. `file_kind` is "bundle" or "receipt".
pub(super) fn check_format(json: &[u8], file_kind: &'static str) -> Result<(), BundleError> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u64,
    }

    let versioned: Versioned =
        serde_json::from_slice(json).map_err(|_| BundleError::Unrecognised(file_kind))?;
    match versioned.format {
        FORMAT => Ok(()),
        0 => Err(BundleError::Damaged(
            "it has format 0, which no towline writes".to_owned(),
        )),
        later => Err(BundleError::TooNew(later)),
    }
}
