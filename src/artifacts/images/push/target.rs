//! The address of the site's registry, and the repository that each image gets there.

use std::str::FromStr;

use oci_client::Reference;
use oci_client::client::ClientProtocol;
use towline_model::Image;

use crate::images::name::{InvalidImageName, parse_reference};

/// The registry to push to. It is written as `[http[s]://]HOST[:PORT][/PREFIX]`.
#[derive(Debug, Clone)]
pub struct TargetRegistry {
    host: String,
    /// What goes before each repository's path. It is empty, or ends with a slash.
    prefix: String,
    pub(super) protocol: ClientProtocol,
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
        let protocol = match scheme {
            "http" => ClientProtocol::Http,
            "https" | "oci" => ClientProtocol::Https,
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
            protocol,
        })
    }
}

impl TargetRegistry {
    /// Returns the repository that `image` goes to. It leaves out the original registry, because
    /// containerd asks a mirror for the path alone. The tag is only a placeholder.
    pub(super) fn repository_of(&self, image: &Image) -> Result<Reference, InvalidImageName> {
        let original = parse_reference(&image.name)?;
        let path = format!("{}{}", self.prefix, original.repository());
        Ok(Reference::with_tag(
            self.host.clone(),
            path,
            "latest".to_owned(),
        ))
    }
}
