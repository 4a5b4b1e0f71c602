//! A request that can be sent more than once, as redirects, logins and retries need.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::stream::BoxStream;
use reqwest::Method;
use reqwest::header::{HeaderMap, HeaderValue};
use url::Url;

use super::error::HttpError;

const DEFAULT_RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);

/// It has no `Debug`, so that its URL and its login cannot be logged.
#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    /// This header does not follow a redirect to another origin.
    pub authorization: Option<HeaderValue>,
    pub body: RequestBody,
    /// How long the server may take to begin its answer. While a body is streamed, each piece that
    /// the server takes starts this time anew.
    pub response_timeout: Duration,
}

/// What a request sends.
#[derive(Clone)]
pub enum RequestBody {
    Empty,
    Bytes(Bytes),
    /// It holds a credential, so a redirect to another origin is not followed.
    Secret(Bytes),
    /// A failure may leave part of it with the server, so only the caller can decide on a retry.
    Streamed(StreamedBody),
}

/// Content that arrives in pieces.
pub type ByteStream = BoxStream<'static, io::Result<Bytes>>;

/// A body that is never whole in memory.
#[derive(Clone)]
pub struct StreamedBody {
    pub size: u64,
    /// Returns the content from its start. It is called for each attempt.
    pub open: Arc<dyn Fn() -> ByteStream + Send + Sync>,
}

impl Request {
    /// Makes a request with no body and no login.
    pub fn new(method: Method, url: Url) -> Self {
        Self {
            method,
            url,
            headers: HeaderMap::new(),
            authorization: None,
            body: RequestBody::Empty,
            response_timeout: DEFAULT_RESPONSE_TIMEOUT,
        }
    }

    /// Makes a GET request with no login.
    pub fn get(url: Url) -> Self {
        Self::new(Method::GET, url)
    }
}

/// Returns the `Authorization` header for a user name and a password.
pub fn basic_authorization(username: &str, password: &str) -> Result<HeaderValue, HttpError> {
    let encoded = BASE64_STANDARD.encode(format!("{username}:{password}"));
    sensitive_header(&format!("Basic {encoded}"))
}

/// Returns the `Authorization` header for a token.
pub fn bearer_authorization(token: &str) -> Result<HeaderValue, HttpError> {
    sensitive_header(&format!("Bearer {token}"))
}

fn sensitive_header(text: &str) -> Result<HeaderValue, HttpError> {
    let mut value = HeaderValue::from_str(text).map_err(|_| HttpError::InvalidToken)?;
    value.set_sensitive(true);
    Ok(value)
}
