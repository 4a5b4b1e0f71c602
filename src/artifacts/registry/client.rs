//! Sends requests to one repository of a registry, and logs in when it is asked to.

use std::sync::Arc;

use reqwest::StatusCode;
use url::Url;

use super::authorizer::Authorizer;
use super::credentials::Credentials;
use super::error::{Error, Refusal};
use super::reference::DOCKER_HUB;
use crate::http::{HttpClient, Request, Response, may_share_login};

const DOCKER_HUB_API_HOST: &str = "registry-1.docker.io";
/// After the first login, a token may have expired on the way, or a redirect may lead to a host
/// that wants one of its own.
const MAX_LOGINS_PER_REQUEST: usize = 3;

/// How to reach a registry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    Http,
    Https,
}

/// What a client asks permission for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Access {
    Pull,
    /// This includes pulling.
    Push,
}

/// A client for one repository. Its clones share their connections and their tokens.
#[derive(Clone)]
pub struct RegistryClient {
    http: HttpClient,
    pub(super) authorizer: Arc<Authorizer>,
    pub(super) access: Access,
    /// The registry's `/v2/`.
    api_root: Url,
    repository: String,
}

impl RegistryClient {
    /// Makes a client for `repository` at `host`, which may have a port. It sends nothing yet.
    pub fn new(
        http: HttpClient,
        scheme: Scheme,
        host: &str,
        repository: &str,
        access: Access,
        credentials: Option<Credentials>,
    ) -> Result<Self, Error> {
        let api_root = api_root(scheme, host)?;
        let scope = match access {
            Access::Pull => format!("repository:{repository}:pull"),
            Access::Push => format!("repository:{repository}:pull,push"),
        };
        let authorizer = Authorizer::new(http.clone(), api_root.clone(), credentials, vec![scope]);
        Ok(Self {
            http,
            authorizer: Arc::new(authorizer),
            access,
            api_root,
            repository: repository.to_owned(),
        })
    }

    /// Returns the repository's path in the registry.
    pub fn repository(&self) -> &str {
        &self.repository
    }

    /// Returns whether a token service has accepted the credentials, or the lack of them.
    pub fn has_got_token(&self) -> bool {
        self.authorizer.has_got_token()
    }

    /// Returns the URL of something in the repository, such as `["tags", "list"]`.
    pub(super) fn url(&self, path: &[&str]) -> Url {
        let mut url = self.api_root.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments
                .pop_if_empty()
                .extend(self.repository.split('/'))
                .extend(path);
        }
        url
    }

    /// Sends a request, and fails unless it succeeds.
    pub(super) async fn send(&self, mut request: Request) -> Result<Response, Error> {
        let mut logins = 0;
        loop {
            request.authorization = self.authorizer.header_for(&request.url).await?;
            let response = self.http.send(&request).await?;
            if response.status.is_success() {
                return Ok(response);
            }

            let kept_login = may_share_login(&request.url, &response.url);
            let sent = request.authorization.as_ref().filter(|_| kept_login);
            if logins == MAX_LOGINS_PER_REQUEST || !self.authorizer.answer(&response, sent).await? {
                return Err(self.error_from(response).await);
            }
            logins += 1;
            if !kept_login {
                request.url = response.url;
            }
        }
    }

    async fn error_from(&self, response: Response) -> Error {
        let is_denied = match response.status {
            StatusCode::UNAUTHORIZED => true,
            // From a host that stores blobs, this is about a signed URL and not about the login.
            StatusCode::FORBIDDEN => self.authorizer.is_own(&response.url),
            _ => false,
        };
        if !is_denied {
            Error::Refused(Refusal::read(response).await)
        } else if self.authorizer.credentials_for(&response.url).is_some() {
            Error::LoginRefused
        } else {
            Error::LoginRequired
        }
    }
}

/// Fails unless a server answers at `host` with this scheme. Any status will do.
pub async fn answers_at(http: &HttpClient, scheme: Scheme, host: &str) -> Result<(), Error> {
    http.send_once(&Request::get(api_root(scheme, host)?))
        .await?;
    Ok(())
}

fn api_root(scheme: Scheme, host: &str) -> Result<Url, Error> {
    let scheme = match scheme {
        Scheme::Http => "http",
        Scheme::Https => "https",
    };
    let host = match host {
        DOCKER_HUB | "index.docker.io" => DOCKER_HUB_API_HOST,
        host => host,
    };
    Url::parse(&format!("{scheme}://{host}/v2/")).map_err(|_| Error::InvalidAddress)
}

/// Resolves a URL that the response from `base` names. Returns `None` unless it is an HTTP URL.
///
/// A registry behind a proxy that ends TLS may take itself for a plain HTTP server, and write its
/// own address with `http://`. That is put right.
pub(super) fn resolve_url(base: &Url, reference: &str) -> Option<Url> {
    let mut url = base.join(reference).ok()?;
    if base.scheme() == "https" && url.scheme() == "http" {
        let mut with_tls = url.clone();
        with_tls.set_scheme("https").ok()?;
        if with_tls.origin() == base.origin() {
            url = with_tls;
        }
    }
    matches!(url.scheme(), "http" | "https").then_some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_become_the_urls_of_their_apis() {
        for (host, expected) in [
            ("docker.io", Some("https://registry-1.docker.io/v2/")),
            ("index.docker.io", Some("https://registry-1.docker.io/v2/")),
            ("[fd00::1]:5000", Some("https://[fd00::1]:5000/v2/")),
            ("a.example:99999", None),
        ] {
            let url = api_root(Scheme::Https, host).ok();
            assert_eq!(url.as_ref().map(Url::as_str), expected, "{host}");
        }
    }

    #[test]
    fn a_url_in_a_response_is_resolved_with_its_query_unchanged() {
        let base = "https://a.example:5000/v2/app/blobs/uploads/"
            .parse()
            .unwrap();
        for (reference, expected) in [
            (
                "/u?s=a%2Fb+c==",
                Some("https://a.example:5000/u?s=a%2Fb+c=="),
            ),
            ("id", Some("https://a.example:5000/v2/app/blobs/uploads/id")),
            ("//b.example/u", Some("https://b.example/u")),
            ("http://a.example:5000/u", Some("https://a.example:5000/u")),
            ("http://b.example/u", Some("http://b.example/u")),
            ("file:///u", None),
        ] {
            let url = resolve_url(&base, reference);
            assert_eq!(url.as_ref().map(Url::as_str), expected, "{reference}");
        }
    }
}
