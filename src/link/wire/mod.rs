//! The generated protocol types, and their conversion to and from `model`.
//! Whatever arrives is checked and bounded here, so nothing further in has to.

macro_rules! mirror_enum {
    ($type:ident <=> v1::$wire:ident { $($variant:ident),* }, unspecified => $fallback:ident) => {
        impl From<$type> for v1::$wire {
            fn from(value: $type) -> Self {
                match value {
                    $($type::$variant => Self::$variant,)*
                }
            }
        }

        impl From<v1::$wire> for $type {
            fn from(value: v1::$wire) -> Self {
                match value {
                    $(v1::$wire::$variant => Self::$variant,)*
                    v1::$wire::Unspecified => Self::$fallback,
                }
            }
        }
    };
}

mod assignment;
mod census;
mod options;
mod status;

pub use assignment::{decode_assignment, encode_assignment};
pub use census::{bounded_census, digest_of_census};
pub use status::{bounded_apis, digest_of_apis};
use towline_model::text::one_line;
use towline_model::{Invalid, ReleaseKey, Stamp};

#[allow(clippy::large_enum_variant, reason = "generated code")]
pub mod v1 {
    tonic::include_proto!("towline.v1");
}

pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Small enough that a heartbeat never waits long behind one on a slow link.
pub const PART_BYTES: usize = 32 << 10;

/// Of the diff of one release.
pub const MAX_DIFF_BYTES: usize = 1 << 20;
/// In seconds.
pub const SKEW_WORTH_A_WARNING: u64 = 120;

/// How long either end of the link bears silence.
pub fn silence_limit(heartbeat: std::time::Duration) -> std::time::Duration {
    heartbeat * 5 / 2
}

macro_rules! opaque_debug {
    ($($message:ident),*) => {$(
        impl std::fmt::Debug for v1::$message {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($message)).finish_non_exhaustive()
            }
        }
    )*};
}

opaque_debug!(
    EnrolRequest,
    AssignedRelease,
    AssignmentPart,
    Ticket,
    ManifestFile,
    Profile,
    CreateTokenResponse,
    Workload,
    SignBundleResponse,
    BackupResponse,
    Preview,
    FetchPreviewResponse
);

impl From<&ReleaseKey> for v1::ReleaseKey {
    fn from(key: &ReleaseKey) -> Self {
        Self {
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
        }
    }
}

fn release_key(key: Option<v1::ReleaseKey>) -> Result<ReleaseKey, Invalid> {
    let key = key.unwrap_or_default();
    ReleaseKey::parse(&key.namespace, &key.name)
}

impl From<&Stamp> for v1::Stamp {
    fn from(stamp: &Stamp) -> Self {
        Self {
            counter: stamp.counter,
            id: stamp.id.clone(),
        }
    }
}

fn stamp(stamp: Option<v1::Stamp>) -> Result<Stamp, Invalid> {
    let v1::Stamp { counter, id } = stamp.unwrap_or_default();
    // Leaves room to count on above it, in a database's signed integers.
    if counter > 1 << 53 {
        return Err(Invalid(format!(
            "the assignment counter {counter} is out of range"
        )));
    }
    Ok(Stamp {
        counter,
        id: one_line(&id, 64),
    })
}
