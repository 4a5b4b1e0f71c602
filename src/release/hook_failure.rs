//! What a hook's pods can say about why it does not finish.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, LogParams};
use serde_json::Value;
use tokio::sync::watch;

use super::api::call;
use super::{Session, Target};
use crate::health;

const LOG_LINES: i64 = 20;
/// Leaves room in a status for the rest of the message.
const LOG_BYTES_SHOWN: usize = 1_200;
const LOG_BYTES_READ: i64 = 256 << 10;

fn selector(target: &Target, live: &Value) -> Option<crate::model::Selector> {
    health::pod_selector(&target.resource.group, &target.resource.kind, live)
}

impl Session<'_> {
    /// Says, for as long as it is polled, if the pod of the hook in `seen` is stuck. It notes what a crashing pod logs,
    /// because a Job that gives up on restarts deletes that pod.
    pub(super) async fn tell_of_trouble<T>(
        &self,
        target: &Target,
        mut seen: watch::Receiver<Value>,
        title: &str,
        noted: &mut Option<String>,
    ) -> T {
        let (mut changes, mut known) = (self.site.monitor.subscribe(), None);
        let pods = self.site.monitor.pods(target.namespace.as_deref().unwrap_or_default());
        loop {
            let trouble = {
                let live = seen.borrow_and_update();
                selector(target, &live).map_or_else(|| health::pod_trouble(&live), |selector| pods.trouble(&selector))
            };
            if trouble != known {
                match &trouble {
                    Some(trouble) => {
                        let live = seen.borrow().clone();
                        *noted = self.last_words(target, &live).await.or(noted.take());
                        self.waiting(&format!("running {title}"), &trouble.message);
                    }
                    None => self.step(format!("running {title}")),
                }
                known = trouble;
            }
            tokio::select! {
                _ = changes.changed() => {}
                Ok(()) = seen.changed() => {}
            }
        }
    }

    /// How its newest pod ended or why it is stuck, and the end of its log. Each part starts with a semicolon.
    pub(super) async fn last_words(&self, target: &Target, live: &Value) -> Option<String> {
        let pods = Target::of::<Pod>(target.namespace.as_deref(), "");
        let pod = match selector(target, live) {
            Some(selector) => {
                let mut list =
                    self.site.api.list(&pods, &ListParams::default().labels(&selector.to_string())).await.ok()?;
                let created = |pod: &&mut Value| pod["metadata"]["creationTimestamp"].as_str().map(str::to_owned);
                list.get_mut("items")?.as_array_mut()?.iter_mut().max_by_key(created)?.take()
            }
            None => live.clone(),
        };
        let failed = health::failed_container(&pod);
        let trouble = health::pod_trouble(&pod).map(|trouble| trouble.message);
        let how = trouble.or_else(|| failed.as_ref().map(|(name, end)| format!("container {name}: {end}")));
        let container = failed.map(|(name, _)| name).or(pod["spec"]["containers"][0]["name"].as_str());
        let params = LogParams {
            container: container.map(str::to_owned),
            tail_lines: Some(LOG_LINES),
            limit_bytes: Some(LOG_BYTES_READ),
            ..LogParams::default()
        };
        let request = pods.request().logs(pod["metadata"]["name"].as_str()?, &params).ok()?;
        let log = call(String::new, self.site.api.client.send(request.map(Into::into)))
            .await
            .ok()
            .filter(|response| response.status().is_success());
        let log = match log {
            Some(response) => call(String::new, response.into_body().collect_bytes()).await.unwrap_or_default(),
            None => Default::default(),
        };
        // Masked line by line before it is cut, so that a cut cannot leave part of a secret.
        let lines = Vec::from_iter(
            String::from_utf8_lossy(&log)
                .lines()
                .map(|line| self.redactor().clean(line))
                .filter(|line| !line.is_empty()),
        );
        let log = lines.join(" | ");
        let end = (!log.is_empty()).then(|| {
            format!("its log ends: {}", &log[log.ceil_char_boundary(log.len().saturating_sub(LOG_BYTES_SHOWN))..])
        });
        [how, end].into_iter().flatten().map(|part| format!("; {part}")).reduce(|how, end| how + &end)
    }
}
