//! Writes Kubernetes Events about releases, for whoever looks at the site. They are written in the
//! background, so no step waits for one.

use std::collections::HashMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use serde_json::json;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;
use towline_model::text::one_line;
use towline_model::{Journal, Namespace, ReleaseKey, TOWLINE_API_VERSION};

use super::client::ApiServer;
use super::target::ApiTarget;
use crate::release::error::{Result, none_if_not_found};
use crate::supervisor::BackgroundTasks;

/// While this many events wait to be written, new ones are dropped.
const MAX_QUEUED: usize = 2_048;
/// Past this many written events, the writer forgets which it has written.
const MAX_REMEMBERED: usize = 512;
const MAX_MESSAGE_BYTES: usize = 1_024;
/// Events with these reasons go into the site's journal too, as all warnings do.
const JOURNAL_REASONS: [&str; 7] = [
    "Installed",
    "Upgraded",
    "RolledBack",
    "Uninstalled",
    "Adopted",
    "DriftRepaired",
    "Recreated",
];

/// The `type` of a Kubernetes Event.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum EventType {
    Normal,
    Warning,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct ReleaseEvent {
    namespace: String,
    release: String,
    event_type: EventType,
    reason: &'static str,
    message: String,
}

/// Queues Events for a background task, which ends when the recorder is dropped.
pub struct EventRecorder {
    queue: mpsc::Sender<ReleaseEvent>,
    journal: watch::Sender<Journal>,
    _writer: AbortOnDropHandle<()>,
}

impl EventRecorder {
    /// Starts the background task. The Events name `instance` as their reporter.
    pub fn start(
        api: &ApiServer,
        agent_namespace: &Namespace,
        instance: &str,
        journal: watch::Sender<Journal>,
        background: &BackgroundTasks,
    ) -> Self {
        let (queue, queued) = mpsc::channel(MAX_QUEUED);
        let writer = EventWriter {
            api: api.clone(),
            agent_namespace: agent_namespace.to_string(),
            instance: instance.to_owned(),
            written: HashMap::new(),
        };
        Self {
            queue,
            journal,
            _writer: background.spawn("writer of Events", writer.run(queued)),
        }
    }

    /// Records an Event on a release. The caller must have redacted `message`.
    pub fn record(
        &self,
        key: &ReleaseKey,
        event_type: EventType,
        reason: &'static str,
        message: &str,
    ) {
        let is_warning = event_type == EventType::Warning;
        if is_warning || JOURNAL_REASONS.contains(&reason) {
            let line = format!("{key}: {message}");
            self.journal.send_modify(|journal| {
                journal.add(Timestamp::now().as_second(), is_warning, reason, &line);
            });
        }
        _ = self.queue.try_send(ReleaseEvent {
            namespace: key.namespace.to_string(),
            release: key.name.to_string(),
            event_type,
            reason,
            message: one_line(message, MAX_MESSAGE_BYTES),
        });
    }
}

struct EventWriter {
    api: ApiServer,
    agent_namespace: String,
    instance: String,
    /// A repeated event raises the count of the first, so that endless retries do not fill etcd.
    written: HashMap<ReleaseEvent, WrittenEvent>,
}

struct WrittenEvent {
    target: ApiTarget,
    count: u32,
}

impl EventWriter {
    async fn run(mut self, mut queued: mpsc::Receiver<ReleaseEvent>) {
        while let Some(event) = queued.recv().await {
            if let Err(error) = self.write(event, Timestamp::now()).await {
                tracing::debug!("{error}");
            }
        }
    }

    async fn write(&mut self, event: ReleaseEvent, now: Timestamp) -> Result<()> {
        if let Some(written) = self.written.get_mut(&event) {
            written.count = written.count.saturating_add(1);
            let patch = json!({"count": written.count, "lastTimestamp": format_time(now)});
            let patched = none_if_not_found(self.api.merge(&written.target, &patch).await)?;
            if patched.is_some() {
                return Ok(());
            }
        }

        let target = match self.create(&event, &event.namespace, now).await {
            Ok(target) => target,
            // The release's namespace may not exist yet, or any more.
            Err(_) => self.create(&event, &self.agent_namespace, now).await?,
        };
        if self.written.len() >= MAX_REMEMBERED {
            self.written.clear();
        }
        self.written
            .insert(event, WrittenEvent { target, count: 1 });
        Ok(())
    }

    async fn create(
        &self,
        event: &ReleaseEvent,
        namespace: &str,
        now: Timestamp,
    ) -> Result<ApiTarget> {
        let name = format!("{}.{:x}", event.release, now.as_nanosecond());
        let event_type = match event.event_type {
            EventType::Normal => "Normal",
            EventType::Warning => "Warning",
        };
        let object = json!({
            "metadata": {"name": name},
            "involvedObject": {
                "apiVersion": TOWLINE_API_VERSION,
                "kind": "Release",
                "namespace": namespace,
                "name": event.release,
            },
            "type": event_type,
            "reason": event.reason,
            "message": event.message,
            "count": 1,
            "firstTimestamp": format_time(now),
            "lastTimestamp": format_time(now),
            "source": {"component": "towline"},
            "reportingComponent": "towline",
            "reportingInstance": self.instance,
        });
        let target = ApiTarget::object::<Event>(Some(namespace), &name);
        self.api.create(&target, &object).await?;
        Ok(target)
    }
}

fn format_time(time: Timestamp) -> String {
    time.strftime("%FT%TZ").to_string()
}
