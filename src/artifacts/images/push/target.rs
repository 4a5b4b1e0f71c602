//! The address of the site's registry, and the repository that each image gets there.

use std::str::FromStr;

use towline_model::Image;

use crate::images::name::{InvalidImageName, parse_reference};
use crate::images::registry::{Registries, RegistryError};
use crate::registry::{Access, RegistryClient, Scheme};

/// The registry to push to. It is written as `[http[s]://]HOST[:PORT][/PREFIX]`.
#[derive(Debug, Clone)]
pub struct TargetRegistry {
    host: String,
    /// What goes before each repository's path. It is empty, or ends with a slash.
    prefix: String,
    scheme: Scheme,
}

/// The text is not a valid [`TargetRegistry`]. No message quotes it, since it may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum InvalidRegistryUrl {
    #[error("keep the password out of the URL, and use `docker login`")]
    HasCredentials,
    #[error("write it as https://HOST:PORT, or with /PREFIX after that")]
    Malformed,
}

impl FromStr for TargetRegistry {
    type Err = InvalidRegistryUrl;

    fn from_str(text: &str) -> Result<Self, InvalidRegistryUrl> {
        let (scheme, address) = text.split_once("://").unwrap_or(("https", text));
        if address.contains('@') {
            return Err(InvalidRegistryUrl::HasCredentials);
        }
        let scheme = match scheme {
            "http" => Scheme::Http,
            "https" | "oci" => Scheme::Https,
            _ => return Err(InvalidRegistryUrl::Malformed),
        };

        let address = address.trim_end_matches('/');
        let (host, prefix) = match address.split_once('/') {
            Some((host, path)) => (host, format!("{path}/")),
            None => (address, String::new()),
        };
        let host_is_valid = url::Url::parse(&format!("https://{host}")).is_ok();
        let prefix_is_valid = parse_reference(&format!("host.invalid/{prefix}image")).is_ok();
        if !host_is_valid || !prefix_is_valid {
            return Err(InvalidRegistryUrl::Malformed);
        }

        Ok(Self {
            host: host.to_owned(),
            prefix,
            scheme,
        })
    }
}

impl TargetRegistry {
    /// Returns the repository that `image` goes to. It leaves out the original registry, because
    /// containerd asks a mirror for the path alone.
    pub(super) fn repository_of(&self, image: &Image) -> Result<String, InvalidImageName> {
        let original = parse_reference(&image.name)?;
        Ok(format!("{}{}", self.prefix, original.repository))
    }

    /// Returns the client for one of the registry's repositories.
    pub(super) async fn open(
        &self,
        repository: &str,
        access: Access,
        registries: &mut Registries,
    ) -> Result<RegistryClient, RegistryError> {
        registries
            .open(self.scheme, &self.host, repository, access)
            .await
    }
}
