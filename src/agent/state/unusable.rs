//! Lets a reader go on without a Secret that no retry would make readable.

use crate::release::Result;

/// Treats a Secret that is damaged, or has too new a format, as absent. An error on the way to the
/// Secret is passed on.
pub fn none_if_unusable<T>(read: Result<Option<T>>) -> Result<Option<T>> {
    match read {
        Err(error) if error.is_unusable_state() => Ok(None),
        other => other,
    }
}
