//! Recovers the last state of an object that is gone, from the API server's recent history.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{WatchEvent, WatchParams};
use serde_json::Value;
use tokio::time::timeout;

use super::client::ApiServer;
use super::metadata::resource_version;
use super::target::ApiTarget;

/// The history is there at once, if the API server still has it.
const REPLAY_TIMEOUT: Duration = Duration::from_secs(10);

impl ApiServer {
    /// Returns the object as it was when it was deleted. `written` is an earlier state of it.
    ///
    /// Returns `None` if that cannot be found out, as when the deletion is some minutes old.
    pub(crate) async fn state_at_deletion(
        &self,
        target: &ApiTarget,
        written: &Value,
    ) -> Option<Value> {
        let params = WatchParams::default().fields(&format!("metadata.name={}", target.name));
        let since = resource_version(written).as_str()?;
        let request = target.request().watch(&params, since).ok()?;
        let replay = Box::pin(async {
            let events = self.client.request_events::<Value>(request).await.ok()?;
            let mut events = pin!(events);
            loop {
                match events.next().await?.ok()? {
                    WatchEvent::Deleted(object) => return Some(object),
                    WatchEvent::Error(_) => return None,
                    _ => {}
                }
            }
        });
        timeout(REPLAY_TIMEOUT, replay).await.ok()?
    }
}
