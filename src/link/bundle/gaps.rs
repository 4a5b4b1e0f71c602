//! The list of images that a bundle may lack, although it was made with images. The list is a part
//! like any other, so the signature covers it.

use serde::{Deserialize, Serialize};

use super::error::BundleError;
use super::layout::GAPS_PATH;
use super::reader::Bundle;

/// Why a bundle may not have every image that its releases need.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ImageGaps {
    /// The images that were found, and were left out on request.
    pub excluded: Vec<String>,
    /// One sentence for each thing that could not be checked for images.
    pub doubts: Vec<String>,
}

impl Bundle {
    /// Reads the bundle's gaps. A bundle without that part has none.
    pub fn gaps(&self) -> Result<ImageGaps, BundleError> {
        let Some(bytes) = self.read(GAPS_PATH)? else {
            return Ok(ImageGaps::default());
        };
        serde_json::from_slice(&bytes)
            .map_err(|_| BundleError::Damaged(format!("{GAPS_PATH} cannot be read")))
    }
}
