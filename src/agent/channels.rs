//! Helpers for the `watch` channels through which the agent's tasks share values.

use futures::{Stream, stream};
use tokio::sync::watch;

/// Stores `value` in the channel, and wakes the receivers only if it differs from the last one.
pub fn send_if_changed<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|current| replace_if_changed(current, value));
}

/// Stores `value` in `current`, and returns whether that changed it.
pub fn replace_if_changed<T: PartialEq>(current: &mut T, value: T) -> bool {
    let is_changed = *current != value;
    *current = value;
    is_changed
}

/// Returns a stream that yields once at the start, and then whenever the value changes.
pub fn changes_of<T: Send + Sync>(
    mut receiver: watch::Receiver<T>,
) -> impl Stream<Item = ()> + Send {
    receiver.mark_changed();
    stream::unfold(receiver, |mut receiver| async move {
        receiver.changed().await.ok()?;
        Some(((), receiver))
    })
}
