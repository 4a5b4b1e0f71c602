//! The name of an image, as container runtimes read it.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

use super::digest::ContentDigest;

/// The registry of a name that has none.
pub(super) const DOCKER_HUB: &str = "docker.io";
const MAX_REPOSITORY_BYTES: usize = 255;

/// Matches a name and its tag, without the digest.
static NAME_AND_TAG: LazyLock<Regex> = LazyLock::new(|| {
    let label = "[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?";
    let host = format!(r"(?:{label}(?:\.{label})*|\[[0-9a-fA-F:]+\])(?::[0-9]+)?");
    let folder = "[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*";
    let tag = "[a-zA-Z0-9_][a-zA-Z0-9_.-]{0,127}";
    let name = format!("(?:{host}/)?{folder}(?:/{folder})*");
    Regex::new(&format!("^(?<name>{name})(?::(?<tag>{tag}))?$")).unwrap()
});

/// A full name, such as `docker.io/library/nginx:1.27`. It has a tag, a digest or both.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reference {
    /// The host, with its port if it has one.
    pub registry: String,
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<ContentDigest>,
}

impl Reference {
    /// Parses a name, and adds the registry, the folder and the tag that a runtime would assume.
    pub fn parse(text: &str) -> Option<Self> {
        let (name_and_tag, digest) = match text.split_once('@') {
            Some((name_and_tag, digest)) => (name_and_tag, Some(digest.parse().ok()?)),
            None => (text, None),
        };
        let parts = NAME_AND_TAG.captures(name_and_tag)?;
        let tag = match parts.name("tag") {
            Some(tag) => Some(tag.as_str().to_owned()),
            None if digest.is_none() => Some("latest".to_owned()),
            None => None,
        };

        let name = &parts["name"];
        let (registry, path) = match name.split_once('/') {
            Some(("index.docker.io", path)) => (DOCKER_HUB, path),
            Some((host, path)) if host == "localhost" || host.contains(['.', ':']) => (host, path),
            _ => (DOCKER_HUB, name),
        };
        let repository = if registry == DOCKER_HUB && !path.contains('/') {
            format!("library/{path}")
        } else {
            path.to_owned()
        };
        if repository.len() > MAX_REPOSITORY_BYTES {
            return None;
        }
        Some(Self {
            registry: registry.to_owned(),
            repository,
            tag,
            digest,
        })
    }

    /// Returns the registry and the repository, such as `docker.io/library/nginx`.
    pub fn full_repository(&self) -> String {
        format!("{}/{}", self.registry, self.repository)
    }

    /// Returns what to ask the registry for. A digest takes precedence over a tag.
    pub fn digest_or_tag(&self) -> String {
        match &self.digest {
            Some(digest) => digest.to_string(),
            None => self.tag.clone().unwrap_or_default(),
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.repository)?;
        if let Some(tag) = &self.tag {
            write!(f, ":{tag}")?;
        }
        if let Some(digest) = &self.digest {
            write!(f, "@{digest}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn normalised(name: &str) -> Option<String> {
        Reference::parse(name).map(|reference| reference.to_string())
    }

    #[test]
    fn names_are_completed_as_a_runtime_does() {
        for (name, expected) in [
            ("nginx", "docker.io/library/nginx:latest"),
            ("team/app:V1_a", "docker.io/team/app:V1_a"),
            ("index.docker.io/nginx:1", "docker.io/library/nginx:1"),
            ("a.example:5000", "docker.io/library/a.example:5000"),
            ("localhost/a__b--c", "localhost/a__b--c:latest"),
            ("host:5000/a/b", "host:5000/a/b:latest"),
            ("[fd00::1]:5000/app:1", "[fd00::1]:5000/app:1"),
            ("[::1]/app", "[::1]/app:latest"),
        ] {
            assert_eq!(normalised(name).as_deref(), Some(expected), "{name}");
        }
        for pinned in [
            format!("a.example/b@sha256:{}", "a".repeat(64)),
            format!("a.example/b:1@sha512:{}", "a".repeat(128)),
        ] {
            assert_eq!(normalised(&pinned), Some(pinned));
        }
    }

    #[test]
    fn malformed_names_are_refused() {
        let too_long = "a".repeat(256);
        let unknown_digest = format!("a@md5:{}", "a".repeat(32));
        for name in [
            "",
            ":1",
            "App",
            "a//b",
            "a.example/../b",
            "a:b:c",
            "a@sha256:abc",
            "https://a.example/b",
            &too_long,
            &unknown_digest,
        ] {
            assert_eq!(normalised(name), None, "{name}");
        }
    }
}
