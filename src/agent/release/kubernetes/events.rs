//! Kubernetes Events, for whoever looks at the site. They are written in the background, and no step waits for one.

use std::collections::HashMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use serde_json::json;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;
use towline_model::text::one_line;
use towline_model::{Journal, Namespace, ReleaseKey, TOWLINE_API_VERSION};

use super::{ApiServer, Result, Target, optional};

/// Past this, new events are dropped.
const MAX_QUEUED: usize = 2_048;
const MAX_REMEMBERED: usize = 512;
const MAX_MESSAGE_BYTES: usize = 1_024;
/// With warnings, these go into the journal too.
const OUTCOMES: [&str; 7] = [
    "Installed",
    "Upgraded",
    "RolledBack",
    "Uninstalled",
    "Adopted",
    "DriftRepaired",
    "Recreated",
];

#[derive(Clone, PartialEq, Eq, Hash)]
struct Happening {
    namespace: String,
    release: String,
    is_warning: bool,
    reason: &'static str,
    message: String,
}

pub(super) struct Events {
    queue: mpsc::Sender<Happening>,
    journal: watch::Sender<Journal>,
    _writer: AbortOnDropHandle<()>,
}

impl Events {
    pub fn start(
        api: &ApiServer,
        home: &Namespace,
        instance: &str,
        journal: watch::Sender<Journal>,
    ) -> Self {
        let (queue, mut queued) = mpsc::channel(MAX_QUEUED);
        let mut writer = Writer {
            api: api.clone(),
            home: home.to_string(),
            instance: instance.to_owned(),
            written: HashMap::new(),
        };
        let writing = async move {
            while let Some(happening) = queued.recv().await {
                if let Err(error) = writer.write(happening).await {
                    tracing::debug!("{error}");
                }
            }
        };
        Self {
            queue,
            journal,
            _writer: AbortOnDropHandle::new(tokio::spawn(writing)),
        }
    }

    pub fn send(&self, key: &ReleaseKey, is_warning: bool, reason: &'static str, message: String) {
        if is_warning || OUTCOMES.contains(&reason) {
            self.journal.send_modify(|journal| {
                journal.add(
                    Timestamp::now().as_second(),
                    is_warning,
                    reason,
                    &format!("{key}: {message}"),
                )
            });
        }
        let namespace = key.namespace.to_string();
        let release = key.name.to_string();
        let message = one_line(&message, MAX_MESSAGE_BYTES);
        _ = self.queue.try_send(Happening {
            namespace,
            release,
            is_warning,
            reason,
            message,
        });
    }
}

struct Writer {
    api: ApiServer,
    home: String,
    instance: String,
    /// A repeat raises the count of the first, so that endless retries do not fill etcd.
    written: HashMap<Happening, (Target, u32)>,
}

impl Writer {
    async fn write(&mut self, happening: Happening) -> Result<()> {
        let now = Timestamp::now();
        let time = now.strftime("%FT%TZ").to_string();
        if let Some((target, count)) = self.written.get_mut(&happening) {
            *count = count.saturating_add(1);
            if optional(
                self.api
                    .merge(target, &json!({"count": count, "lastTimestamp": time}))
                    .await,
            )?
            .is_some()
            {
                return Ok(());
            }
        }
        let name = format!("{}.{:x}", happening.release, now.as_nanosecond());
        let create = async |namespace: &str| {
            let event = json!({
                "metadata": {"name": name},
                "involvedObject": {"apiVersion": TOWLINE_API_VERSION, "kind": "Release", "namespace": namespace, "name": happening.release},
                "type": if happening.is_warning { "Warning" } else { "Normal" },
                "reason": happening.reason, "message": happening.message,
                "count": 1, "firstTimestamp": time, "lastTimestamp": time,
                "source": {"component": "towline"}, "reportingComponent": "towline", "reportingInstance": self.instance,
            });
            let target = Target::of::<Event>(Some(namespace), &name);
            self.api.create(&target, &event).await.map(|_| target)
        };
        // The release's namespace may not exist yet, or any more.
        let target = match create(&happening.namespace).await {
            Ok(target) => target,
            Err(_) => create(&self.home).await?,
        };
        if self.written.len() >= MAX_REMEMBERED {
            self.written.clear();
        }
        self.written.insert(happening, (target, 1));
        Ok(())
    }
}
