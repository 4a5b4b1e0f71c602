//! The files that carry an assignment to a site, and its status back. `docs/bundle-format.md` describes them.

#[path = "reader.rs"]
mod archive;
mod gaps;
mod manifest;
mod receipt;

pub use archive::{Bundle, BundleWriter, read_part};
pub use gaps::{GAPS_PATH, ImageGaps};
pub use manifest::*;
pub use receipt::{MAX_RECEIPT_BYTES, Receipt};

/// Why a bundle or a receipt is not accepted.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a towline {0}")]
    Foreign(&'static str),
    #[error("it has format {0}, which a newer towline wrote; use that version")]
    TooNew(u64),
    #[error("it is cut short: it has {0} bytes; copy it again")]
    Truncated(u64),
    #[error("it is damaged, or was changed: {0}; copy it again")]
    Damaged(String),
    #[error("its signature is by another hub's key, or by one that has since been replaced")]
    Untrusted,
    #[error("it was made for the cluster {made_for}, and this is {here}")]
    OtherCluster { made_for: String, here: String },
    #[error(
        "it is older than what the site has: it holds assignment {offered}, and the site has {stored}"
    )]
    Older { offered: u64, stored: u64 },
    #[error(
        "the hub that made it does not know the site's assignment {0}, so it has lost history; take it a receipt"
    )]
    Forked(u64),
    #[error("it leaves out {0}, which the site lacks; make it again with --full")]
    Lacking(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// Reads what only has to say which version it is, so that a later one is not taken for damage.
fn check_format(json: &[u8], what: &'static str) -> Result<(), Error> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        format: u64,
    }
    match serde_json::from_slice::<Versioned>(json)
        .map_err(|_| Error::Foreign(what))?
        .format
    {
        FORMAT => Ok(()),
        0 => Err(Error::Damaged(
            "it has format 0, which no towline writes".to_owned(),
        )),
        other => Err(Error::TooNew(other)),
    }
}

#[cfg(test)]
mod tests;
