//! Tells an APIService that is down from any other failure of discovery.
//!
//! An APIService hands one API version to a server of its own, such as metrics-server. While that
//! server is down, requests for the version hang or are refused, and the client repeats a refused
//! one for a minute. So discovery looks at the APIService instead of waiting for that.

use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use serde_json::Value;
use tokio::time::timeout;
use towline_model::health::{self, Condition};

use super::client::ApiServer;
use super::target::ApiTarget;
use crate::release::error::{Error, Result};

/// Discovery mostly answers within this time, and then the APIService is not read.
const USUAL_ANSWER_TIME: Duration = Duration::from_millis(250);
/// Kubernetes gives an APIService this long to answer its own check of availability.
const MAX_ANSWER_TIME: Duration = Duration::from_secs(5);

/// What answers the requests for an API version.
#[derive(Debug, PartialEq, Eq)]
enum Backend {
    /// The API server itself does, as for a CRD.
    ApiServer,
    /// Another server does, which Kubernetes has found unavailable for this reason.
    Unavailable(String),
    /// Another server does, or the agent may not know what does.
    Other,
}

impl Backend {
    fn of(api_service: &Value) -> Self {
        if api_service["spec"]["service"].is_null() {
            return Self::ApiServer;
        }
        let is_available = Condition::find_true(api_service, "Available").is_some();
        match Condition::find(api_service, "Available") {
            Some(condition) if !is_available => Self::Unavailable(condition.explanation()),
            _ => Self::Other,
        }
    }
}

/// Returns the name of the APIService for an API version, such as `v1beta1.metrics.k8s.io`.
pub(super) fn api_service_name(api_version: &str) -> String {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    format!("{version}.{group}")
}

/// Awaits `request`, which is the discovery of `api_version`. If an APIService is why that fails or
/// hangs, this soon returns an error for which `is_api_service_down` holds.
pub(super) async fn unless_api_service_is_down<T>(
    api: &ApiServer,
    api_version: &str,
    request: impl Future<Output = Result<T>>,
) -> Result<T> {
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    if health::is_built_in_group(group) {
        return request.await;
    }

    let mut request = pin!(request.fuse());
    let mut failure = match timeout(USUAL_ANSWER_TIME, &mut request).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(error)) => Some(error),
        Err(_) => None,
    };
    let name = api_service_name(api_version);
    let mut finding_backend = pin!(find_backend(api, &name));
    let backend = loop {
        tokio::select! {
            backend = &mut finding_backend => break backend?,
            outcome = &mut request => match outcome {
                Ok(answer) => return Ok(answer),
                Err(error) => failure = Some(error),
            },
        }
    };

    let outcome = async {
        match failure {
            Some(error) => Err(error),
            None => request.await,
        }
    };
    let cause = match backend {
        // To pass over a CRD's version would make charts drop their objects of its kinds.
        Backend::ApiServer => return outcome.await,
        Backend::Unavailable(reason) => reason,
        Backend::Other => match timeout(MAX_ANSWER_TIME, outcome).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) if !error.is_api_refusal() => return Err(error),
            Ok(Err(refusal)) => refusal.cause,
            Err(_) => format!("it did not answer within {} s", MAX_ANSWER_TIME.as_secs()),
        },
    };
    let action = format!("cannot use {api_version} until the APIService {name} works again");
    Err(Error::api_service_down(action, cause))
}

async fn find_backend(api: &ApiServer, name: &str) -> Result<Backend> {
    match api.get(&ApiTarget::object::<APIService>(None, name)).await {
        Ok(api_service) => Ok(Backend::of(&api_service.unwrap_or_default())),
        // An agent that is confined to some namespaces may not read APIServices.
        Err(error) if error.is_forbidden() => Ok(Backend::Other),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use kube::client::Body;
    use kube::core::Status;
    use serde_json::json;
    use tokio::time::{Instant, sleep};

    use super::*;

    /// Returns a client that gets `body` for every request, with the status in its field `code`.
    fn api_that_answers(body: Value) -> ApiServer {
        let service = tower::service_fn(move |_: http::Request<Body>| {
            let response = http::Response::builder()
                .status(body["code"].as_u64().unwrap_or(200) as u16)
                .body(Body::from(body.to_string().into_bytes()));
            async { Ok::<_, Infallible>(response.unwrap()) }
        });
        ApiServer {
            client: kube::Client::new(service, "default"),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_version_with_a_server_of_its_own_is_given_up() {
        let with_server = |available| {
            let condition = json!({"type": "Available", "status": available});
            json!({"spec": {"service": {}}, "status": {"conditions": [condition]}})
        };
        let (up, down) = (with_server("True"), with_server("False"));
        let local = json!({"spec": {}});
        let hidden = json!({"kind": "Status", "status": "Failure", "code": 403});
        let status = Status::failure("it broke", "InternalError").with_code(500);
        let refused = Err(Error::kube("asking", &kube::Error::Api(status.boxed())));
        let cut_off = Err(Error::new("asking", "cannot reach the API server"));

        // Discovery answers after some seconds. The last two columns are what comes of it and when.
        let cases = [
            ("a quick answer", &down, 0, Ok(()), "served", 0),
            ("known to be down", &down, 60, Ok(()), "down", 0),
            ("slow", &up, 3, Ok(()), "served", 3),
            ("it hangs", &up, 60, Ok(()), "down", 5),
            ("it refuses", &up, 0, refused.clone(), "down", 0),
            ("a confined agent", &hidden, 60, Ok(()), "down", 5),
            ("no connection", &hidden, 0, cut_off, "failed", 0),
            ("a slow CRD", &local, 30, Ok(()), "served", 30),
            ("a CRD that fails", &local, 0, refused, "failed", 0),
        ];
        for (case, api_service, delay, answer, expected, expected_seconds) in cases {
            let api = api_that_answers(api_service.clone());
            let request = async {
                sleep(Duration::from_secs(delay)).await;
                answer
            };
            let start = Instant::now();
            let outcome = match unless_api_service_is_down(&api, "a.example/v1", request).await {
                Ok(()) => "served",
                Err(error) if error.is_api_service_down() => "down",
                Err(_) => "failed",
            };
            let seconds = start.elapsed().as_secs();
            assert_eq!((outcome, seconds), (expected, expected_seconds), "{case}");
        }
    }
}
