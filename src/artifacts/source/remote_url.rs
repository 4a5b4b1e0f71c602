//! Fetches the file of manifests behind a profile's `remoteURL`.

use std::time::Duration;

use reqwest::{Certificate, RequestBuilder};
use towline_model::text::root_cause;
use towline_model::{RemoteUrl, Secret};
use towline_render::yaml;

use super::client::http_client;
use super::credentials::require_if_named;
use super::{Error, SourceFetcher, mirror};

const MAX_FILE_BYTES: usize = 4 << 20;
/// The time limit for the whole request, including its body.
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
        let request = self.remote_request(remote, secret)?;
        let mut response = request.send().await.map_err(request_failed)?;
        if !response.status().is_success() {
            return Err(Error::RemoteStatus(response.status()));
        }

        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(request_failed)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_FILE_BYTES {
                return Err(Error::TooLarge {
                    limit_bytes: MAX_FILE_BYTES,
                });
            }
        }
        yaml::decode(&bytes).map_err(Error::RemoteNotText)
    }

    fn remote_request(
        &self,
        remote: &RemoteUrl,
        secret: Option<&Secret>,
    ) -> Result<RequestBuilder, Error> {
        let ca_file = trimmed_value(secret, "caFile").unwrap_or_default();
        let roots = Certificate::from_pem_bundle(ca_file.as_bytes())
            .map_err(|_| Error::RemoteSecretWithoutCa)?;
        let client = http_client(roots, remote.insecure_skip_tls_verify)?;

        let url = mirror::apply(&self.mirrors, &remote.url);
        let mut request = client.get(url).timeout(REQUEST_TIMEOUT);
        if let Some(token) = trimmed_value(secret, "token") {
            request = request.bearer_auth(token);
        } else if let Some(username) = trimmed_value(secret, "username") {
            request = request.basic_auth(username, trimmed_value(secret, "password"));
        }
        Ok(request)
    }
}

fn trimmed_value(secret: Option<&Secret>, key: &str) -> Option<String> {
    let bytes = secret?.data.expose().get(key)?;
    Some(String::from_utf8_lossy(bytes).trim().to_owned())
}

/// Describes a failed request without its URL, which may hold a credential.
fn request_failed(error: reqwest::Error) -> Error {
    Error::RemoteRequestFailed(root_cause(&error.without_url()))
}
