//! Fetches the file of manifests behind a profile's `remoteURL`.

use std::time::Duration;

use towline_model::{RemoteUrl, Secret};
use towline_render::yaml;
use url::Url;

use super::credentials::{parse_certificates, require_if_named};
use super::{Error, SourceFetcher, mirror};
use crate::http::{
    HttpClient, HttpError, Request, Trust, basic_authorization, bearer_authorization,
};

const MAX_FILE_BYTES: usize = 4 << 20;
/// The time limit for the whole request, including its retries and its body.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

impl SourceFetcher {
    /// Downloads a file as text. `secret` is the Secret that `remote` names, if the hub has it. It
    /// may hold `caFile`, and either `token` or `username` and `password`.
    pub async fn fetch_remote_url(
        &self,
        remote: &RemoteUrl,
        secret: Option<Secret>,
    ) -> Result<String, Error> {
        let secret = require_if_named(remote.secret_ref.as_ref(), secret.as_ref())?;
        let client = HttpClient::new(trust(remote, secret)?).map_err(request_failed)?;
        let request = self.remote_request(remote, secret)?;
        let bytes = tokio::time::timeout(REQUEST_TIMEOUT, download(&client, &request))
            .await
            .map_err(|_| request_failed(HttpError::TimedOut(REQUEST_TIMEOUT)))??;
        yaml::decode(&bytes).map_err(Error::RemoteNotText)
    }

    fn remote_request(
        &self,
        remote: &RemoteUrl,
        secret: Option<&Secret>,
    ) -> Result<Request, Error> {
        let url = mirror::apply(&self.mirrors, remote.url.expose());
        let mut request = Request::get(Url::parse(&url).map_err(Error::InvalidUrl)?);
        let authorization = if let Some(token) = trimmed_value(secret, "token") {
            bearer_authorization(&token)
        } else if let Some(username) = trimmed_value(secret, "username") {
            let password = trimmed_value(secret, "password").unwrap_or_default();
            basic_authorization(&username, &password)
        } else {
            return Ok(request);
        };
        request.authorization = Some(authorization.map_err(request_failed)?);
        Ok(request)
    }
}

fn trust(remote: &RemoteUrl, secret: Option<&Secret>) -> Result<Trust, Error> {
    let certificates = match trimmed_value(secret, "caFile").filter(|pem| !pem.is_empty()) {
        Some(pem) => parse_certificates(pem.as_bytes()).ok_or(Error::RemoteSecretWithoutCa)?,
        None => Vec::new(),
    };
    Ok(Trust {
        certificates,
        accepts_any_certificate: remote.insecure_skip_tls_verify,
    })
}

async fn download(client: &HttpClient, request: &Request) -> Result<Vec<u8>, Error> {
    let mut response = client.send(request).await.map_err(request_failed)?;
    if !response.status.is_success() {
        return Err(Error::RemoteStatus(response.status));
    }
    let body = response.read_to_end(MAX_FILE_BYTES).await;
    body.map_err(request_failed)
}

fn trimmed_value(secret: Option<&Secret>, key: &str) -> Option<String> {
    let bytes = secret?.data.expose().get(key)?;
    Some(String::from_utf8_lossy(bytes).trim().to_owned())
}

fn request_failed(error: HttpError) -> Error {
    match error {
        HttpError::TooLarge { limit_bytes } => Error::TooLarge { limit_bytes },
        other => Error::RemoteRequestFailed(other),
    }
}
