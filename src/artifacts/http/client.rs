//! Sends requests, follows their redirects and repeats those that fail for a moment.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use reqwest::header::{AUTHORIZATION, CONTENT_LENGTH, LOCATION};
use reqwest::{Method, StatusCode, redirect};
use tokio::sync::Notify;
use towline_link::net::proxy_for;
use towline_model::text::root_cause;
use url::Url;

use super::error::HttpError;
use super::request::{Request, RequestBody};
use super::response::Response;
use super::retry::{RetrySchedule, is_transient};
use super::tls::Trust;

const USER_AGENT: &str = concat!("towline/", env!("CARGO_PKG_VERSION"));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REDIRECTS: usize = 10;

/// Its clones share their connections.
#[derive(Clone)]
pub struct HttpClient {
    client: reqwest::Client,
    checks_certificates: bool,
}

impl HttpClient {
    /// Makes a client that uses the proxies which the environment names.
    pub fn new(trust: Trust) -> Result<Self, HttpError> {
        let checks_certificates = !trust.accepts_any_certificate;
        let tls = trust
            .into_client_config()
            .map_err(|error| HttpError::TlsSetup(error.to_string()))?;
        let builder = reqwest::Client::builder()
            .user_agent(USER_AGENT)
            .connect_timeout(CONNECT_TIMEOUT)
            .proxy(reqwest::Proxy::custom(proxy_for))
            .redirect(redirect::Policy::none())
            .tls_backend_preconfigured(tls);
        let client = builder
            .build()
            .map_err(|error| HttpError::TlsSetup(root_cause(&error)))?;
        Ok(Self {
            client,
            checks_certificates,
        })
    }

    /// Returns whether TLS proves to this client whom it talks to.
    pub fn checks_certificates(&self) -> bool {
        self.checks_certificates
    }

    /// Sends a request, and repeats it while the server is busy or drops the connection. The
    /// response may have any status.
    pub async fn send(&self, request: &Request) -> Result<Response, HttpError> {
        if matches!(request.body, RequestBody::Streamed(_)) {
            return self.send_once(request).await;
        }

        let mut schedule = RetrySchedule::default();
        loop {
            let result = self.send_once(request).await;
            let delay = match &result {
                Ok(response) if is_transient(response.status) => {
                    schedule.next_delay(response.retry_after())
                }
                Err(HttpError::Interrupted(_)) => schedule.next_delay(None),
                _ => None,
            };
            let Some(delay) = delay else {
                return result;
            };
            drop(result);
            tokio::time::sleep(delay).await;
        }
    }

    /// Sends a request and follows its redirects, with no retry.
    pub async fn send_once(&self, request: &Request) -> Result<Response, HttpError> {
        let mut url = request.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.exchange(request, url).await?;
            let Some(target) = redirect_target(&request.method, &response)? else {
                return Ok(response);
            };
            let is_secret = matches!(request.body, RequestBody::Secret(_));
            if is_secret && !may_share_login(&request.url, &target) {
                return Ok(response);
            }
            url = target;
        }
        Err(HttpError::TooManyRedirects {
            limit: MAX_REDIRECTS,
        })
    }

    /// Sends `request` to `url`, which is its own or one that it was redirected to.
    async fn exchange(&self, request: &Request, url: Url) -> Result<Response, HttpError> {
        let keeps_login = may_share_login(&request.url, &url);
        let mut builder = self
            .client
            .request(request.method.clone(), url)
            .headers(request.headers.clone());
        if keeps_login && let Some(authorization) = &request.authorization {
            builder = builder.header(AUTHORIZATION, authorization.clone());
        }

        let piece_taken = Arc::new(Notify::new());
        builder = match &request.body {
            // Google's front ends refuse a POST that does not state its length.
            RequestBody::Empty if request.method == Method::POST => {
                builder.header(CONTENT_LENGTH, 0)
            }
            RequestBody::Empty => builder,
            RequestBody::Bytes(bytes) | RequestBody::Secret(bytes) => builder.body(bytes.clone()),
            RequestBody::Streamed(body) => {
                let notifier = piece_taken.clone();
                let pieces = (body.open)().inspect(move |_| notifier.notify_one());
                builder
                    .header(CONTENT_LENGTH, body.size)
                    .body(reqwest::Body::wrap_stream(pieces))
            }
        };

        let mut sending = pin!(builder.send());
        loop {
            tokio::select! {
                response = &mut sending => return Ok(Response::new(response?)),
                () = piece_taken.notified() => {}
                () = tokio::time::sleep(request.response_timeout) => {
                    return Err(HttpError::TimedOut(request.response_timeout));
                }
            }
        }
    }
}

/// Returns where a response redirects to. The method is always kept, since a PUT that turned into
/// a GET would seem to have succeeded.
fn redirect_target(method: &Method, response: &Response) -> Result<Option<Url>, HttpError> {
    let is_redirect = match response.status {
        StatusCode::MOVED_PERMANENTLY
        | StatusCode::FOUND
        | StatusCode::TEMPORARY_REDIRECT
        | StatusCode::PERMANENT_REDIRECT => true,
        StatusCode::SEE_OTHER => method.is_safe(),
        _ => false,
    };
    let Some(location) = response.header(LOCATION).filter(|_| is_redirect) else {
        return Ok(None);
    };
    match response.url.join(location) {
        Ok(target) if matches!(target.scheme(), "http" | "https") => Ok(Some(target)),
        _ => Err(HttpError::InvalidRedirect),
    }
}

/// Returns whether a login for `owner` may be sent to `url`. That needs the same origin, or else
/// the same host with a change from HTTP to HTTPS on their usual ports.
pub fn may_share_login(owner: &Url, url: &Url) -> bool {
    let is_upgrade = owner.scheme() == "http"
        && url.scheme() == "https"
        && owner.host() == url.host()
        && owner.port().is_none()
        && url.port().is_none();
    is_upgrade || owner.origin() == url.origin()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_stays_with_its_origin() {
        for (owner, url, expected) in [
            ("https://a.example/v2/", "https://A.example:443/b?c", true),
            ("http://a.example/", "https://a.example/", true),
            ("http://[::1]:5000/", "http://[0::1]:5000/b", true),
            ("https://a.example/", "http://a.example/", false),
            ("https://a.example/", "https://a.example:8443/", false),
            ("http://a.example:81/", "https://a.example/", false),
            ("https://a.example/", "https://cdn.a.example/", false),
        ] {
            let actual = may_share_login(&owner.parse().unwrap(), &url.parse().unwrap());
            assert_eq!(actual, expected, "from {owner} to {url}");
        }
    }
}
