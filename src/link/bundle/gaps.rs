//! What a bundle that was made with its images may lack. It is a part like any other, so the signature covers it.

use serde::{Deserialize, Serialize};

use super::{Bundle, Error};

pub const GAPS_PATH: &str = "towline/gaps.json";

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ImageGaps {
    /// The images that were found, and left out on request.
    pub excluded: Vec<String>,
    /// A sentence for each thing that could not be checked.
    pub doubts: Vec<String>,
}

impl Bundle {
    pub fn gaps(&self) -> Result<ImageGaps, Error> {
        let Some(bytes) = self.read(GAPS_PATH)? else {
            return Ok(ImageGaps::default());
        };
        serde_json::from_slice(&bytes)
            .map_err(|_| Error::Damaged(format!("{GAPS_PATH} cannot be read")))
    }
}
