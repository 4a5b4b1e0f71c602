//! What a client can show to a registry or to a chart repository.

use reqwest::header::HeaderValue;

use crate::http::{HttpError, basic_authorization};

/// With this user name, Docker and its helpers say that the password is an identity token.
const IDENTITY_TOKEN_USER: &str = "<token>";

/// It has no `Debug`, so that it cannot be logged. Any part may be missing.
#[derive(Clone, Default)]
pub struct Credentials {
    pub username: String,
    pub password: String,
    /// An OAuth refresh token, as `az acr login` stores. A token service exchanges it for a token.
    pub identity_token: Option<String>,
    /// A token that the registry takes as it is.
    pub registry_token: Option<String>,
}

impl Credentials {
    /// Makes credentials of a user name and a password, or of `<token>` and an identity token.
    pub fn new(username: String, secret: String) -> Self {
        let mut credentials = Self::default();
        if username == IDENTITY_TOKEN_USER {
            credentials.identity_token = Some(secret);
        } else {
            credentials.username = username;
            credentials.password = secret;
        }
        credentials
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.has_basic_login() && self.registry_token.is_none()
    }

    fn has_basic_login(&self) -> bool {
        !self.username.is_empty() || !self.password.is_empty() || self.identity_token.is_some()
    }

    /// Returns the header for basic authentication, or `None` if there is only a registry token. An
    /// identity token stands in for a missing password.
    pub fn basic_authorization(&self) -> Result<Option<HeaderValue>, HttpError> {
        let header = match &self.identity_token {
            Some(token) if self.username.is_empty() => {
                basic_authorization(IDENTITY_TOKEN_USER, token)?
            }
            Some(token) if self.password.is_empty() => basic_authorization(&self.username, token)?,
            _ if self.has_basic_login() => basic_authorization(&self.username, &self.password)?,
            _ => return Ok(None),
        };
        Ok(Some(header))
    }
}
