//! Gives the messages that hold tokens or values a `Debug` that prints none of their fields.
//!
//! `build.rs` derives no `Debug` for its `SECRET_MESSAGES`. Add one of those to the list here when
//! the compiler asks for its `Debug`, as it does if another message contains it.

use std::fmt;

use super::v1;

/// Implements `Debug` for each of these messages, so that it prints only `Name { .. }`.
macro_rules! debug_without_fields {
    ($($message:ident),* $(,)?) => {$(
        impl fmt::Debug for v1::$message {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($message)).finish_non_exhaustive()
            }
        }
    )*};
}

debug_without_fields!(
    AssignedRelease,
    AssignmentPart,
    BackupResponse,
    CreateTokenResponse,
    DeltaStep,
    EnrolRequest,
    FetchPreviewResponse,
    ImageReply,
    ManifestFile,
    Preview,
    Profile,
    SignBundleResponse,
    Ticket,
    Workload,
);
