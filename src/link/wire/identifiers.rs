//! Converts release keys and stamps, which many messages contain.

use towline_model::text::one_line;
use towline_model::{Invalid, ReleaseKey, Stamp};

use super::v1;

/// The highest assignment counter that is accepted. It leaves room to go on counting in a
/// database's signed integers.
const MAX_COUNTER: u64 = 1 << 53;
const MAX_STAMP_ID_BYTES: usize = 64;

impl From<&ReleaseKey> for v1::ReleaseKey {
    fn from(key: &ReleaseKey) -> Self {
        Self {
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
        }
    }
}

/// A key that is absent is invalid.
pub(super) fn decode_release_key(key: Option<v1::ReleaseKey>) -> Result<ReleaseKey, Invalid> {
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

/// A stamp that is absent reads as the default, which stands for no assignment.
pub fn decode_stamp(stamp: Option<v1::Stamp>) -> Result<Stamp, Invalid> {
    let v1::Stamp { counter, id } = stamp.unwrap_or_default();
    if counter > MAX_COUNTER {
        return Err(Invalid(format!(
            "the assignment counter {counter} is out of range"
        )));
    }
    Ok(Stamp {
        counter,
        id: one_line(&id, MAX_STAMP_ID_BYTES),
    })
}
