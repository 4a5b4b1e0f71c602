//! What a hook's pods can say about why it does not finish.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, LogParams};
use serde_json::Value;
use tokio::sync::watch;
use towline_model::health;

use super::api::call;
use super::{Session, Target};

const LOG_LINES: i64 = 20;
/// Leaves room in a status for the rest of the message.
const LOG_BYTES_SHOWN: usize = 1_200;
const LOG_BYTES_READ: i64 = 256 << 10;

fn selector(target: &Target, live: &Value) -> Option<towline_model::Selector> {
    health::pod_selector(&target.resource.group, &target.resource.kind, live)
}

/// What is known of a pod that has failed or is stuck.
#[derive(Default)]
pub(super) struct LastWords {
    /// How it ended or why it is stuck. Each part starts with a semicolon.
    pub summary: String,
    pub log: Option<Box<str>>,
}

impl Session<'_> {
    /// Says, for as long as it is polled, if the pod of the hook in `seen` is stuck. It notes what a crashing pod logs,
    /// because a Job that gives up on restarts deletes that pod.
    pub(super) async fn tell_of_trouble<T>(
        &self,
        target: &Target,
        mut seen: watch::Receiver<Value>,
        title: &str,
        noted: &mut Option<LastWords>,
    ) -> T {
        let mut changes = self.site.monitor.subscribe();
        let mut known = None;
        let pods = self
            .site
            .monitor
            .pods(target.namespace.as_deref().unwrap_or_default());
        loop {
            let trouble = {
                let live = seen.borrow_and_update();
                selector(target, &live).map_or_else(
                    || health::pod_trouble(&live),
                    |selector| pods.trouble(&selector),
                )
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

    /// Of its newest pod.
    pub(super) async fn last_words(&self, target: &Target, live: &Value) -> Option<LastWords> {
        let pods = Target::of::<Pod>(target.namespace.as_deref(), "");
        let pod = match selector(target, live) {
            Some(selector) => {
                let mut list = self
                    .api
                    .list(&pods, &ListParams::default().labels(&selector.to_string()))
                    .await
                    .ok()?;
                let created = |pod: &&mut Value| {
                    pod["metadata"]["creationTimestamp"]
                        .as_str()
                        .map(str::to_owned)
                };
                list.get_mut("items")?
                    .as_array_mut()?
                    .iter_mut()
                    .max_by_key(created)?
                    .take()
            }
            None => live.clone(),
        };
        let failed = health::failed_container(&pod);
        let trouble = health::pod_trouble(&pod).map(|trouble| trouble.message);
        let how = trouble.or_else(|| {
            failed
                .as_ref()
                .map(|(name, end)| format!("container {name}: {end}"))
        });
        let summary = how.map(|how| format!("; {how}")).unwrap_or_default();
        // A program can print its secrets in any form, so no masking is sure to find them.
        if self.redactor().masks().has_site_data {
            let summary = format!(
                "{summary}; its log stays at the site, since the release uses a SiteSecret"
            );
            return Some(LastWords { summary, log: None });
        }
        let container = failed
            .map(|(name, _)| name)
            .or(pod["spec"]["containers"][0]["name"].as_str());
        let params = LogParams {
            container: container.map(str::to_owned),
            tail_lines: Some(LOG_LINES),
            limit_bytes: Some(LOG_BYTES_READ),
            ..LogParams::default()
        };
        let request = pods
            .request()
            .logs(pod["metadata"]["name"].as_str()?, &params)
            .ok()?;
        let log = call(String::new, self.api.client.send(request.map(Into::into)))
            .await
            .ok()
            .filter(|response| response.status().is_success());
        let log = match log {
            Some(response) => call(String::new, response.into_body().collect_bytes())
                .await
                .unwrap_or_default(),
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
        let end = &log[log.ceil_char_boundary(log.len().saturating_sub(LOG_BYTES_SHOWN))..];
        let log = Some(Box::<str>::from(end)).filter(|end| !end.is_empty());
        (log.is_some() || !summary.is_empty()).then_some(LastWords { summary, log })
    }
}
