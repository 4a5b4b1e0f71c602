//! The Registry manifest, which says which images the hub may fetch, for which clusters, and how.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::image_prefix::{ImagePrefix, RegistryMirror};
use crate::{LabelSelector, Labels, RepositoryAccess, RuleName, SecretRef};

/// The most Registries that a hub stores.
pub const MAX_REGISTRIES: usize = 1_000;

/// A Registry manifest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registry {
    pub name: RuleName,
    pub labels: Labels,
    pub annotations: BTreeMap<String, String>,
    pub spec: RegistrySpec,
}

sparse_struct! {
    /// A Registry's `spec`.
    pub struct RegistrySpec {
        /// A registry's host, and perhaps a path. It covers whole segments of a name only.
        pub prefix: String,
        /// What replaces the prefix when an image is fetched. It may be empty.
        pub mirror: String,
        /// An empty selector selects every cluster.
        pub cluster_selector: LabelSelector,
        /// The Secret with a user name and password, or with a Docker configuration.
        pub credentials: Option<SecretRef>,
        /// The key of that Secret that holds the Docker configuration, if it is not a usual one.
        pub key: Option<String>,
        /// The Secret with the CA certificate to trust, under `ca.crt`.
        pub ca: Option<SecretRef>,
        /// Accepts any certificate from the server.
        #[serde(rename = "insecureSkipTLSVerify")]
        pub insecure_skip_tls_verify: bool,
        /// Talks to the registry without TLS.
        #[serde(rename = "plainHTTP")]
        pub plain_http: bool,
    }
}

/// Where to fetch one image from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ImageSource {
    /// The image's full name at that place, with no scheme.
    pub name: String,
    pub is_plain_http: bool,
}

impl RegistrySpec {
    /// Returns the Secrets that this refers to.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretRef> {
        self.credentials.iter().chain(&self.ca)
    }
}

impl Registry {
    /// Returns whether the prefix covers `image`, which is a normalised name such as
    /// `docker.io/library/nginx:1.27`.
    pub fn covers(&self, image: &str) -> bool {
        self.after_prefix(image).is_some()
    }

    /// Returns where to fetch `image` from, or `None` if the prefix does not cover it. It is also
    /// `None` if the prefix is the image's whole repository and the mirror is a bare host, since
    /// that leaves no repository to ask for.
    pub fn source_of(&self, image: &str) -> Option<ImageSource> {
        let rest = self.after_prefix(image)?;
        if self.spec.mirror.is_empty() {
            return Some(ImageSource {
                name: image.to_owned(),
                is_plain_http: self.spec.plain_http,
            });
        }

        let mirror: RegistryMirror = self.spec.mirror.parse().ok()?;
        Some(ImageSource {
            name: mirror.prefix.join(rest)?,
            is_plain_http: mirror.is_plain_http.unwrap_or(self.spec.plain_http),
        })
    }

    /// Returns how to log in to the place that images are fetched from, and how to trust it.
    pub fn access(&self) -> RepositoryAccess {
        let spec = &self.spec;
        let mirror = spec.mirror.parse::<RegistryMirror>().ok();
        let is_mirror_plain_http = mirror.and_then(|mirror| mirror.is_plain_http);
        RepositoryAccess {
            credentials: spec.credentials.clone(),
            key: spec.key.clone(),
            ca: spec.ca.clone(),
            insecure_skip_tls_verify: spec.insecure_skip_tls_verify,
            plain_http: is_mirror_plain_http.unwrap_or(spec.plain_http),
            sends_credentials_to_any_host: false,
        }
    }

    fn after_prefix<'a>(&self, image: &'a str) -> Option<&'a str> {
        let prefix: ImagePrefix = self.spec.prefix.parse().ok()?;
        prefix.strip_from(image)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn registry(prefix: &str, mirror: &str) -> Registry {
        Registry {
            name: "ours".parse().unwrap(),
            labels: Labels::new(),
            annotations: BTreeMap::new(),
            spec: RegistrySpec {
                prefix: prefix.to_owned(),
                mirror: mirror.to_owned(),
                ..RegistrySpec::default()
            },
        }
    }

    #[test]
    fn a_prefix_covers_whole_segments_only() {
        for (prefix, image, is_covered) in [
            ("r.example/team", "r.example/team/app:1", true),
            ("r.example/team/", "r.example/team/app:1", true),
            ("r.example/team", "r.example/team:1", true),
            ("r.example/team/", "r.example/team@sha256:00", true),
            ("r.example/team", "r.example/team-b/app:1", false),
            ("r.example/team/app", "r.example/team:1", false),
            ("r.example", "r.example/a:1", true),
            ("r.example", "r.example:5000/a:1", false),
            ("r.example", "r.example.evil/a:1", false),
            ("r.example:5000", "r.example:50001/a:1", false),
            ("R.Example", "r.EXAMPLE/a:1", true),
            ("index.docker.io/library", "docker.io/library/a:1", true),
            ("[fd00::1]:5000/", "[fd00::1]:5000/a:1", true),
            ("", "r.example/a:1", false),
            ("r.example", "", false),
        ] {
            let registry = registry(prefix, "");
            assert_eq!(registry.covers(image), is_covered, "{prefix} {image}");
            assert_eq!(registry.source_of(image).is_some(), is_covered);
        }
    }

    #[test]
    fn a_mirror_replaces_the_prefix() {
        for (prefix, mirror, expected) in [
            ("r.io", "", Some("https://r.io/a/b:1")),
            ("r.io", "m.io", Some("https://m.io/a/b:1")),
            ("r.io/", "https://M.io/c", Some("https://m.io/c/a/b:1")),
            ("r.io/a", "http://m.io:50/", Some("http://m.io:50/b:1")),
            ("r.io/a/b/", "m.io/c/", Some("https://m.io/c:1")),
            ("r.io/a/b", "m.io", None),
            // Without a port, `cache/a/b:1` would name an image at Docker Hub.
            ("r.io", "http://cache", Some("http://cache:80/a/b:1")),
        ] {
            let source = registry(prefix, mirror).source_of("r.io/a/b:1");
            let url = source.map(|source| {
                let scheme = if source.is_plain_http {
                    "http"
                } else {
                    "https"
                };
                format!("{scheme}://{}", source.name)
            });
            assert_eq!(url.as_deref(), expected, "{prefix} {mirror}");
        }
    }

    #[test]
    fn plain_http_applies_where_no_scheme_is_written() {
        for mirror in ["", "m.io"] {
            let mut registry = registry("r.io", mirror);
            registry.spec.plain_http = true;
            assert!(registry.source_of("r.io/a:1").unwrap().is_plain_http);
            assert!(registry.access().plain_http);
        }
        assert!(registry("r.io", "http://m.io").access().plain_http);
    }
}
