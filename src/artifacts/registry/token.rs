//! Gets a token from a registry's token service.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Method, StatusCode};
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::credentials::Credentials;
use super::error::{Error, Refusal};
use crate::http::{HttpClient, Request, RequestBody, Response, bearer_authorization};

const MAX_REPLY_BYTES: usize = 1 << 20;
/// Docker's specification gives a token this long if the reply does not say.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(60);
const MAX_LIFETIME: Duration = Duration::from_secs(24 * 3_600);

/// A token, as the value of `Authorization`.
pub(super) struct Token {
    pub header: HeaderValue,
    pub lifetime: Duration,
}

/// What to ask of a token service.
pub(super) struct TokenRequest<'a> {
    pub realm: Url,
    pub service: Option<&'a str>,
    pub scopes: Vec<String>,
    /// With `None`, the token is an anonymous one.
    pub credentials: Option<&'a Credentials>,
}

impl TokenRequest<'_> {
    /// Asks for the token. Many services know only Docker's GET or only OAuth's POST, so the other
    /// is tried if the one that suits the credentials fails.
    pub async fn send(&self, http: &HttpClient) -> Result<Token, Error> {
        let Some(credentials) = self.credentials else {
            return self.read_reply(http.send(&self.as_get()?).await?).await;
        };

        let mut response;
        if credentials.identity_token.is_some() {
            response = http.send(&self.as_post(credentials)).await?;
            // These are the statuses with which containerd has seen services refuse a POST.
            if matches!(response.status.as_u16(), 400 | 401 | 404 | 405) {
                response = http.send(&self.as_get()?).await?;
            }
        } else {
            response = http.send(&self.as_get()?).await?;
            if matches!(response.status.as_u16(), 404 | 405) {
                response = http.send(&self.as_post(credentials)).await?;
            }
        }
        self.read_reply(response).await
    }

    fn as_get(&self) -> Result<Request, Error> {
        let mut request = Request::get(self.realm.clone());
        if let Some(service) = self.service {
            request
                .url
                .query_pairs_mut()
                .append_pair("service", service);
        }
        for scope in &self.scopes {
            request.url.query_pairs_mut().append_pair("scope", scope);
        }
        if let Some(credentials) = self.credentials {
            request.authorization = credentials.basic_authorization()?;
        }
        Ok(request)
    }

    fn as_post(&self, credentials: &Credentials) -> Request {
        let mut form = form_urlencoded::Serializer::new(String::new());
        match &credentials.identity_token {
            Some(token) => form
                .append_pair("grant_type", "refresh_token")
                .append_pair("refresh_token", token),
            None => form
                .append_pair("grant_type", "password")
                .append_pair("username", &credentials.username)
                .append_pair("password", &credentials.password),
        };
        form.append_pair("client_id", "towline")
            .append_pair("service", self.service.unwrap_or_default())
            .append_pair("scope", &self.scopes.join(" "));

        let mut request = Request::new(Method::POST, self.realm.clone());
        let form_type = HeaderValue::from_static("application/x-www-form-urlencoded");
        request.headers.insert(CONTENT_TYPE, form_type);
        request.body = RequestBody::Secret(form.finish().into());
        request
    }

    async fn read_reply(&self, mut response: Response) -> Result<Token, Error> {
        match response.status {
            status if status.is_success() => {
                parse_reply(&response.read_document(MAX_REPLY_BYTES).await?).ok_or(Error::NoToken)
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN if self.credentials.is_some() => {
                Err(Error::LoginRefused)
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Error::LoginRequired),
            _ => Err(Error::TokenRefused(Refusal::read(response).await)),
        }
    }
}

fn parse_reply(json: &[u8]) -> Option<Token> {
    let reply: Value = serde_json::from_slice(json).ok()?;
    let token = ["access_token", "token"]
        .into_iter()
        .filter_map(|field| reply[field].as_str())
        .find(|token| !token.is_empty())?;
    let lifetime = match reply["expires_in"].as_u64() {
        Some(seconds) if seconds > 0 => Duration::from_secs(seconds).min(MAX_LIFETIME),
        _ => DEFAULT_LIFETIME,
    };
    Some(Token {
        header: bearer_authorization(token).ok()?,
        lifetime,
    })
}

/// Joins the actions of the scopes, such as `repository:app:pull`, that name the same resource.
pub(super) fn merge_scopes<'a>(scopes: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut actions_by_resource: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    let mut merged = Vec::new();
    for scope in scopes {
        match scope.rsplit_once(':') {
            Some((resource, actions)) => {
                let known_actions = actions_by_resource.entry(resource).or_default();
                known_actions.extend(actions.split(','));
            }
            // ECR Public has the scope `aws`.
            None => merged.push(scope.clone()),
        }
    }
    for (resource, actions) in actions_by_resource {
        merged.push(format!("{resource}:{}", Vec::from_iter(actions).join(",")));
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_found_under_either_name() {
        for (reply, expected_seconds) in [
            (r#"{"token": "t", "expires_in": 300}"#, Some(300)),
            (r#"{"access_token": "t", "expires_in": "300"}"#, Some(60)),
            (r#"{"access_token": "", "token": "t"}"#, Some(60)),
            (
                r#"{"token": "t", "expires_in": 18446744073709551615}"#,
                Some(86_400),
            ),
            (r#"{"token": "a\nb"}"#, None),
            (r#"{"token": null}"#, None),
            ("<html>", None),
        ] {
            let token = parse_reply(reply.as_bytes());
            let seconds = token.as_ref().map(|token| token.lifetime.as_secs());
            assert_eq!(seconds, expected_seconds, "{reply}");
            assert!(token.is_none_or(|token| token.header == "Bearer t"));
        }
    }

    #[test]
    fn each_resource_is_asked_for_once() {
        let scopes = [
            "repository:a:push,pull",
            "aws",
            "repository:a:pull",
            "repository:b:pull",
        ];
        assert_eq!(
            merge_scopes(scopes.map(str::to_owned).iter()),
            ["aws", "repository:a:pull,push", "repository:b:pull"]
        );
    }
}
