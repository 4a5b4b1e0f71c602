//! Why the leader refuses a request from someone at the site.

use towline_link::bundle;
use towline_link::bundle::ReceiptSigningError;
use towline_model::{Invalid, ReleaseKey};

use crate::release;

/// The text of each variant is shown to whoever ran the command.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error(transparent)]
    Images(#[from] crate::images::ImageImportError),
    #[error("its list of images cannot be read")]
    UnreadableImageList,
    #[error("the agent is too old for this; upgrade it")]
    UnknownRequest,
    #[error("the answer does not fit a Secret")]
    AnswerTooLarge,
    #[error(transparent)]
    Cluster(#[from] release::Error),

    #[error("the agent has no release {0}; `towline status` lists them")]
    UnknownRelease(ReleaseKey),
    #[error("the release {0} is not held")]
    NotHeld(ReleaseKey),
    #[error(
        "the agent has no earlier version of {0}; \
         to be rid of it, use `towline site hold` and then `helm uninstall`"
    )]
    NoPreviousVersion(ReleaseKey),

    #[error("the agent has no bundle key: give it --bundle-key, or let it connect to its hub once")]
    NoBundleKey,
    #[error(transparent)]
    InvalidBundle(#[from] bundle::BundleError),
    #[error("its assignment is too large")]
    AssignmentTooLarge,
    #[error("it is encrypted for another key than this site's; take the hub a receipt")]
    WrongRecipient,
    #[error(transparent)]
    InvalidAssignment(#[from] Invalid),
    #[error("it is older than what the site has")]
    OutdatedBundle,

    #[error("the site has no key yet, since its agent has not enrolled")]
    NoSigningKey,
    #[error(transparent)]
    Signing(ReceiptSigningError),
}
