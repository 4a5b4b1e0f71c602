//! A file of manifests behind a `remoteURL`.

use reqwest::Certificate;
use towline_model::text::root_cause;
use towline_model::{RemoteUrl, Secret};

use super::{Error, Sources, http, mirror};

const MAX_BYTES: usize = 4 << 20;

impl Sources {
    /// `secret` is the one that it names, if the hub has it.
    pub async fn fetch_text(
        &self,
        remote: &RemoteUrl,
        secret: Option<Secret>,
    ) -> Result<String, Error> {
        if let (Some(id), None) = (&remote.secret_ref, &secret) {
            return Err(Error(format!(
                "the Secret {id} is not at the hub; apply it"
            )));
        }
        let field = |key: &str| {
            Some(
                String::from_utf8_lossy(secret.as_ref()?.data.expose().get(key)?)
                    .trim()
                    .to_owned(),
            )
        };
        let roots = Certificate::from_pem_bundle(field("caFile").unwrap_or_default().as_bytes());
        let roots = roots
            .map_err(|_| Error("its Secret has no PEM certificate under caFile".to_owned()))?;
        let request = http::client(roots, remote.insecure_skip_tls_verify)?
            .get(mirror::apply(&self.mirrors, &remote.url));
        let request = match (field("token"), field("username")) {
            (Some(token), _) => request.bearer_auth(token),
            (None, Some(username)) => request.basic_auth(username, field("password")),
            (None, None) => request,
        };
        let failed = |error: reqwest::Error| Error(root_cause(&error.without_url()));
        let mut response = request
            .timeout(super::READ_TIMEOUT * 2)
            .send()
            .await
            .map_err(failed)?;
        let mut bytes = Vec::new();
        if !response.status().is_success() {
            return Err(Error(format!("the server answered {}", response.status())));
        }
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_BYTES {
                return Err(Error(format!(
                    "it is larger than the limit of {} MiB",
                    MAX_BYTES >> 20
                )));
            }
        }
        towline_render::yaml::decode(&bytes)
            .map(|text| text.to_string())
            .map_err(|error| Error(error.to_string()))
    }
}
