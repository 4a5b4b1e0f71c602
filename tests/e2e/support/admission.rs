//! A validating webhook, which stands for a policy engine on every version of Kubernetes.

use axum::body::Bytes;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::environment::RUNTIME;
use super::{Cluster, Site, TcpProxy, block_on, unique_address};

const CONFIGURATIONS: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

/// A policy for the namespace of a site's releases. It is lifted when this is dropped.
pub struct AdmissionPolicy {
    cluster: &'static Cluster,
    name: String,
    _tls: TcpProxy,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl AdmissionPolicy {
    /// Of the requests that `rules` match, denies those that `is_denied` picks. It is given the
    /// `request` of an AdmissionReview. The API server takes a moment to start enforcing this.
    pub fn deny(
        site: &Site,
        rules: &Value,
        is_denied: impl Fn(&Value) -> bool + Clone + Send + Sync + 'static,
        message: &'static str,
    ) -> Self {
        let answer = async move |body: Bytes| {
            let mut review: Value = serde_json::from_slice(&body).unwrap();
            let request = review["request"].take();
            review["response"] = json!({
                "uid": request["uid"],
                "allowed": !is_denied(&request),
                "status": {"code": 403, "message": message},
            });
            ([("content-type", "application/json")], review.to_string())
        };
        let address = unique_address();
        let listener = block_on(tokio::net::TcpListener::bind(address)).unwrap();
        let router = axum::Router::new().fallback(answer);
        let server = RUNTIME.spawn(axum::serve(listener, router).into_future());
        let (tls, authority) = TcpProxy::terminating_for(address);

        let name = format!("{}-policy", site.namespace);
        let namespace_labels = json!({"kubernetes.io/metadata.name": site.namespace});
        let configuration = json!({
            "metadata": {"name": name},
            "webhooks": [{
                "name": "policy.towline.invalid",
                "clientConfig": {"url": tls.url(), "caBundle": BASE64_STANDARD.encode(authority)},
                "rules": rules,
                "namespaceSelector": {"matchLabels": namespace_labels},
                "sideEffects": "None",
                "admissionReviewVersions": ["v1"],
            }],
        });
        site.cluster.request("POST", CONFIGURATIONS, &configuration);
        Self {
            cluster: site.cluster,
            name,
            _tls: tls,
            _server: AbortOnDropHandle::new(server),
        }
    }
}

impl Drop for AdmissionPolicy {
    fn drop(&mut self) {
        let path = format!("{CONFIGURATIONS}/{}", self.name);
        _ = self.cluster.try_request("DELETE", &path, &Value::Null);
    }
}
