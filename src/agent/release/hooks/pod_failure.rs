//! Finds out from a pod's status and log why it has failed or is stuck.

use bytes::Bytes;
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use serde_json::Value;
use towline_model::{LabelSelector, health};

use crate::release::attempt::Reporter;
use crate::release::kubernetes::{ApiServer, ApiTarget, call_api};

const LOG_LINES: i64 = 20;
const MAX_LOG_BYTES_READ: i64 = 256 << 10;
/// This leaves room in a status for the rest of the message.
const MAX_LOG_BYTES_SHOWN: usize = 1_200;

/// What is known about a pod that has failed or is stuck.
#[derive(Default)]
pub struct PodDiagnosis {
    /// Clauses that say how it ended or why it is stuck. They are not redacted yet.
    findings: Vec<String>,
    /// The end of its log as one line, which is redacted. This is `None` if there is none to show.
    pub log: Option<Box<str>>,
    /// Kubernetes' one word for why it is stuck, such as `ImagePullBackOff`.
    pub reason: Option<String>,
}

impl PodDiagnosis {
    /// Makes the diagnosis of a workload that has no pod, for this reason.
    pub fn without_pod(finding: &str) -> Self {
        Self {
            findings: vec![finding.to_owned()],
            ..Self::default()
        }
    }

    /// Returns `sentence`, followed by each finding after a semicolon.
    pub fn append_to(&self, mut sentence: String) -> String {
        for finding in &self.findings {
            sentence.push_str("; ");
            sentence.push_str(finding);
        }
        sentence
    }
}

/// Returns the selector of a workload's pods, or `None` if `live` has none, as a Pod does not.
pub fn pod_selector(target: &ApiTarget, live: &Value) -> Option<LabelSelector> {
    health::pod_selector(&target.resource.group, &target.resource.kind, live)
}

/// Diagnoses `live` if it is a Pod, and otherwise its newest pod. Returns `None` if there is
/// nothing to say, or if the pod cannot be read.
pub async fn diagnose_pod(
    api: &ApiServer,
    reporter: &Reporter<'_>,
    target: &ApiTarget,
    live: &Value,
) -> Option<PodDiagnosis> {
    let pods = ApiTarget::collection::<Pod>(target.namespace.as_deref());
    let pod = match pod_selector(target, live) {
        Some(selector) => newest(api.list_selected(&pods, &selector).await.ok()?)?,
        None => live.clone(),
    };

    let mut diagnosis = PodDiagnosis::default();
    let failed_container = health::failed_container(&pod);
    if let Some(problem) = health::pod_problem(&pod) {
        diagnosis.findings.push(problem.message);
        diagnosis.reason = problem.reason;
    } else if let Some((name, termination)) = &failed_container {
        diagnosis
            .findings
            .push(format!("container {name}: {termination}"));
    }

    // A program can print its secrets in any form, so no masking is sure to find them.
    if reporter.redactor().masks().has_site_data {
        let note = "its log stays at the site, since the release uses a SiteSecret";
        diagnosis.findings.push(note.to_owned());
        return Some(diagnosis);
    }

    let container = match failed_container {
        Some((name, _)) => Some(name),
        None => pod["spec"]["containers"][0]["name"].as_str(),
    };
    if let Some(log) = read_log(api, &pods, pod["metadata"]["name"].as_str()?, container).await {
        diagnosis.log = redacted_end(&String::from_utf8_lossy(&log), reporter);
    }
    let is_empty = diagnosis.findings.is_empty() && diagnosis.log.is_none();
    (!is_empty).then_some(diagnosis)
}

fn newest(pods: Vec<Value>) -> Option<Value> {
    pods.into_iter().max_by_key(|pod| {
        pod["metadata"]["creationTimestamp"]
            .as_str()
            .map(str::to_owned)
    })
}

/// Reads the last lines of a container's log as bytes, since a log need not be UTF-8.
async fn read_log(
    api: &ApiServer,
    pods: &ApiTarget,
    pod_name: &str,
    container: Option<&str>,
) -> Option<Bytes> {
    let params = LogParams {
        container: container.map(str::to_owned),
        tail_lines: Some(LOG_LINES),
        limit_bytes: Some(MAX_LOG_BYTES_READ),
        ..LogParams::default()
    };
    let request = pods.request().logs(pod_name, &params).ok()?;
    // The errors are never shown, so they need no text.
    let response = call_api(String::new, api.client.send(request.map(Into::into)))
        .await
        .ok()?;
    if !response.status().is_success() {
        return None;
    }
    call_api(String::new, response.into_body().collect_bytes())
        .await
        .ok()
}

fn redacted_end(log: &str, reporter: &Reporter<'_>) -> Option<Box<str>> {
    // Each line is redacted before the log is cut, so that the cut cannot leave part of a secret.
    let lines: Vec<_> = log
        .lines()
        .map(|line| reporter.redactor().redact(line))
        .filter(|line| !line.is_empty())
        .collect();
    if lines.is_empty() {
        return None;
    }
    let log = lines.join(" | ");
    let start = log.ceil_char_boundary(log.len().saturating_sub(MAX_LOG_BYTES_SHOWN));
    Some(log[start..].into())
}
