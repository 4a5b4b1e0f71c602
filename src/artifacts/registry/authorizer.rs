//! Answers a registry's challenges, and keeps the resulting header for later requests.
//!
//! The credentials answer only challenges from the registry's own origin. If it redirects to
//! another host that challenges too, that one gets an anonymous token.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use reqwest::StatusCode;
use reqwest::header::{HeaderValue, WWW_AUTHENTICATE};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;
use url::{Origin, Url};

use super::challenge::{self, Challenge, TokenService};
use super::client::resolve_url;
use super::credentials::Credentials;
use super::error::Error;
use super::token::{TokenRequest, merge_scopes};
use crate::http::{HttpClient, Request, Response, bearer_authorization, may_share_login};

/// Logs in for one set of scopes.
pub(super) struct Authorizer {
    http: HttpClient,
    /// The registry's `/v2/`.
    api_root: Url,
    credentials: Option<Credentials>,
    scopes: Vec<String>,
    /// The lock is held while a token is fetched, so that parallel requests share the new one.
    grants: Mutex<HashMap<Origin, Grant>>,
    challenges_at_root: OnceCell<Vec<Challenge>>,
    has_got_token: AtomicBool,
}

/// What one origin is sent as `Authorization`.
struct Grant {
    header: HeaderValue,
    /// When and where to get the next token. It is `None` for a header that does not expire.
    renewal: Option<(Instant, TokenService)>,
}

impl Authorizer {
    pub fn new(
        http: HttpClient,
        api_root: Url,
        credentials: Option<Credentials>,
        scopes: Vec<String>,
    ) -> Self {
        Self {
            http,
            api_root,
            credentials,
            scopes,
            grants: Mutex::default(),
            challenges_at_root: OnceCell::new(),
            has_got_token: AtomicBool::new(false),
        }
    }

    /// Returns an authorizer that asks for one more scope, and has not logged in yet.
    pub fn with_scope(&self, scope: String) -> Self {
        let mut scopes = self.scopes.clone();
        scopes.push(scope);
        let credentials = self.credentials.clone();
        Self::new(
            self.http.clone(),
            self.api_root.clone(),
            credentials,
            scopes,
        )
    }

    pub fn has_got_token(&self) -> bool {
        self.has_got_token.load(Relaxed)
    }

    /// Returns whether `url` is at the registry itself.
    pub fn is_own(&self, url: &Url) -> bool {
        may_share_login(&self.api_root, url)
    }

    /// Returns the credentials, if they may be used to answer a challenge from `url`.
    pub fn credentials_for(&self, url: &Url) -> Option<&Credentials> {
        self.credentials.as_ref().filter(|_| self.is_own(url))
    }

    /// Returns the header for a request to `url`. It first renews a token that is about to expire.
    pub async fn header_for(&self, url: &Url) -> Result<Option<HeaderValue>, Error> {
        let mut grants = self.grants.lock().await;
        let Some(grant) = grants.get_mut(&self.grant_key(url)) else {
            return Ok(None);
        };
        if let Some((due, service)) = &grant.renewal
            && *due <= Instant::now()
        {
            *grant = self.fetch_token(url, service).await?;
        }
        Ok(Some(grant.header.clone()))
    }

    /// Logs in as `response` asks, and returns whether the request is worth repeating. `sent` is
    /// the header that the URL which answered was sent.
    pub async fn answer(
        &self,
        response: &Response,
        sent: Option<&HeaderValue>,
    ) -> Result<bool, Error> {
        let challenges = self.challenges_for(response, sent.is_some()).await?;
        if challenges.is_empty() {
            return Ok(false);
        }

        let key = self.grant_key(&response.url);
        let mut grants = self.grants.lock().await;
        let was_renewed_meanwhile = grants
            .get(&key)
            .is_some_and(|grant| Some(&grant.header) != sent);
        if was_renewed_meanwhile {
            return Ok(true);
        }
        let Some(grant) = self.log_in(&response.url, &challenges).await? else {
            return Ok(false);
        };
        // A token service may give out the same token again, and mean that it is valid again.
        let is_worth_repeating = grant.renewal.is_some() || Some(&grant.header) != sent;
        grants.insert(key, grant);
        Ok(is_worth_repeating)
    }

    fn grant_key(&self, url: &Url) -> Origin {
        if self.is_own(url) {
            self.api_root.origin()
        } else {
            url.origin()
        }
    }

    /// Returns the ways of logging in that may change this response. There are none for most.
    async fn challenges_for(
        &self,
        response: &Response,
        was_logged_in: bool,
    ) -> Result<Vec<Challenge>, Error> {
        let in_response = challenges_in(response);
        let has_credentials = self.credentials_for(&response.url).is_some();
        let may_lack_login = match response.status {
            StatusCode::UNAUTHORIZED if !in_response.is_empty() => return Ok(in_response),
            StatusCode::UNAUTHORIZED => self.is_own(&response.url),
            StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => has_credentials && !was_logged_in,
            _ => false,
        };
        if !may_lack_login {
            return Ok(Vec::new());
        }

        // Docker learns how to log in from `/v2/`, so some registries challenge nowhere else. They
        // refuse or hide a private repository instead.
        let at_root = self.challenges_at_root.get_or_try_init(|| async {
            let request = Request::get(self.api_root.clone());
            let response = self.http.send(&request).await?;
            let mut challenges = challenges_in(&response);
            challenges.retain(|_| self.is_own(&response.url));
            Ok::<_, Error>(challenges)
        });
        let at_root = at_root.await?;
        if at_root.is_empty() && response.status != StatusCode::NOT_FOUND {
            return Ok(vec![Challenge::Basic]);
        }
        Ok(at_root.clone())
    }

    /// Returns `None` if there is nothing to answer any of the challenges with.
    async fn log_in(&self, url: &Url, challenges: &[Challenge]) -> Result<Option<Grant>, Error> {
        let credentials = self.credentials_for(url);
        let lasting = |header| Grant {
            header,
            renewal: None,
        };

        if let Some(token) = credentials.and_then(|found| found.registry_token.as_ref()) {
            return Ok(Some(lasting(bearer_authorization(token)?)));
        }
        for challenge in challenges {
            if let Challenge::Bearer(service) = challenge
                && !service.realm.is_empty()
            {
                return self.fetch_token(url, service).await.map(Some);
            }
        }
        match credentials {
            Some(credentials) if challenges.contains(&Challenge::Basic) => {
                Ok(credentials.basic_authorization()?.map(lasting))
            }
            _ => Ok(None),
        }
    }

    async fn fetch_token(&self, url: &Url, service: &TokenService) -> Result<Grant, Error> {
        let credentials = self.credentials_for(url);
        let realm = resolve_url(url, &service.realm).ok_or(Error::InvalidTokenService)?;
        let loses_encryption = url.scheme() == "https" && realm.scheme() == "http";
        if loses_encryption && credentials.is_some() && self.http.checks_certificates() {
            return Err(Error::UnencryptedTokenService);
        }

        let request = TokenRequest {
            realm,
            service: service.service.as_deref(),
            scopes: merge_scopes(self.scopes.iter().chain(&service.scopes)),
            credentials,
        };
        let asked_at = Instant::now();
        let token = request.send(&self.http).await?;
        self.has_got_token.store(true, Relaxed);

        // The last tenth of its life is left for a request to arrive in.
        let due = asked_at + token.lifetime.mul_f32(0.9);
        Ok(Grant {
            header: token.header,
            renewal: Some((due, service.clone())),
        })
    }
}

fn challenges_in(response: &Response) -> Vec<Challenge> {
    challenge::parse(response.all_headers(WWW_AUTHENTICATE))
}
