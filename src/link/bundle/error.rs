//! The reasons for refusing a bundle or a receipt.

/// Why a bundle or a receipt is not accepted. Each message calls the file "it", and the caller puts
/// the file's name before that.
#[derive(Debug, thiserror::Error)]
pub enum BundleError {
    /// The file is something else altogether. The text says what was expected.
    #[error("it is not a towline {0}")]
    Unrecognised(&'static str),

    #[error("it has format {0}, which a newer towline wrote; use that version")]
    TooNew(u64),

    #[error("it is cut short: it has {0} bytes; copy it again")]
    Truncated(u64),

    /// The file is not as it was signed. The text says where it differs.
    #[error("it is damaged, or was changed: {0}; copy it again")]
    Damaged(String),

    /// The signature is valid, but not by the key that the site trusts or a successor of it.
    #[error("its signature is by another hub's key, or by one that has since been replaced")]
    Untrusted,

    #[error("it was made for the cluster {made_for}, and this is {here}")]
    OtherCluster { made_for: String, here: String },

    /// The fields are the counters of the two assignments.
    #[error(
        "it is older than what the site has: it holds assignment {offered}, \
         and the site has {stored}"
    )]
    Older { offered: u64, stored: u64 },

    /// The bundle does not descend from the site's assignment, which has this counter.
    #[error(
        "the hub that made it does not know the site's assignment {0}, so it has lost history; \
         take it a receipt"
    )]
    UnknownLineage(u64),

    /// The bundle was made on the assumption that the site has this chart or image, and it has not.
    #[error("it leaves out {0}, which the site lacks; make it again with --full")]
    MissingAtSite(String),

    #[error(transparent)]
    Io(#[from] std::io::Error),
}
