//! Judges whether one word names an image. Addresses, paths, taints and passwords can be spelt the same way.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::LazyLock;

use regex::Regex;

use super::key::Hint;
use super::{Certainty, Found, Place, Wording};
use crate::images::name::normalised;

static VERSION: LazyLock<Regex> = LazyLock::new(|| {
    let numbered = r"v?\d+(\.\d+)*([-_.].*)?|[A-Za-z][A-Za-z_-]*[-.]?v?\d+(\.\d+|-\d+)+.*";
    let named = r"(latest|stable|main|master|edge|nightly|alpine|slim|nonroot)(-.*)?|(sha-|git-)?[0-9a-f]{7,40}";
    Regex::new(&format!("^({numbered}|{named})$")).unwrap()
});
/// Few passwords look like this.
static PLAIN_VERSION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(v?\d+(\.\d+)+([-_.].*)?|v?\d{1,3}(-[a-z]+)?|latest|stable|alpine)$").unwrap()
});

/// Labels that the host names of registries have, besides those that say `registry` or `docker`.
const REGISTRY_LABELS: &[&str] = &[
    "quay",
    "ghcr",
    "gcr",
    "ecr",
    "mcr",
    "icr",
    "nvcr",
    "lscr",
    "ocir",
    "cgr",
    "cr",
    "reg",
    "oci",
    "xpkg",
    "azurecr",
    "jfrog",
    "harbor",
    "artifactory",
    "nexus",
    "images",
];
/// Their paths are source code.
const CODE_HOSTS: &[&str] = &[
    "github.com",
    "gitlab.com",
    "bitbucket.org",
    "golang.org",
    "gopkg.in",
];
const FILE_ENDINGS: &[&str] = &[
    "png", "jpg", "jpeg", "gif", "svg", "ico", "webp", "iso", "img", "qcow2", "tar", "gz", "yaml",
    "yml", "json",
];
/// A name with no slash can only be one of Docker's official images. These are the ones that charts commonly use.
const OFFICIAL: &str = "alpine amazonlinux bash busybox caddy cassandra centos debian docker eclipse-temurin \
    elasticsearch fedora fluentd golang haproxy httpd influxdb mariadb memcached mongo mysql nats nginx node openjdk \
    perl php postgres python rabbitmq redis registry ruby telegraf traefik ubuntu zookeeper";
/// What a setting says when it names no image. Istio's injector replaces `auto`.
const SETTINGS: &[&str] = &[
    "auto", "true", "false", "yes", "no", "on", "off", "none", "null", "nil", "default", "enabled",
    "disabled", "image", "string", "scratch", "always", "never", "latest",
];

/// What kind of field holds a word.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    #[default]
    Other,
    /// A container's `image`, in a pod template that is itself inside a text.
    EmbeddedContainer,
    /// An object's own field `image`, outside a container.
    Image,
    /// A container's `image`, or that of a volume.
    Container,
}

/// A word, with what its surroundings say of it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Candidate {
    pub text: String,
    pub hint: Hint,
    pub field: Field,
    /// It is the value of a field, a flag or a variable, and not one word among others.
    pub has_key: bool,
    pub is_secret: bool,
    /// It is joined with a version, or with a part from further up.
    pub is_inferred: bool,
    /// It is the less probable of two ways to read its fields.
    pub is_second_reading: bool,
}

/// The parts of a word that may be a name.
pub struct Spelling<'a> {
    pub host: Option<&'a str>,
    pub path: &'a str,
    pub tag: Option<&'a str>,
    pub has_digest: bool,
}

impl<'a> Spelling<'a> {
    pub fn of(text: &'a str) -> Self {
        let name = text.split_once('@').map_or(text, |(name, _)| name);
        let (host, rest) = match name.split_once('/') {
            Some((host, rest)) if is_host(host) => (Some(host), rest),
            _ => (None, name),
        };
        let (path, tag) = rest
            .split_once(':')
            .map_or((rest, None), |(path, tag)| (path, Some(tag)));
        Self {
            host,
            path,
            tag,
            has_digest: name.len() < text.len(),
        }
    }

    pub fn is_pinned(&self) -> bool {
        self.tag.is_some() || self.has_digest
    }

    pub fn has_slash(&self) -> bool {
        self.host.is_some() || self.path.contains('/')
    }

    /// Its registry, or its account on Docker Hub.
    fn origin(&self) -> Option<&'a str> {
        self.host
            .or(self.path.split_once('/').map(|(account, _)| account))
    }

    fn is_something_else(&self) -> bool {
        let ending = self.path.rsplit_once('.').map(|(_, ending)| ending);
        let is_file =
            !self.is_pinned() && ending.is_some_and(|ending| FILE_ENDINGS.contains(&ending));
        let is_address = !self.has_slash() && ending.is_some() && self.tag.is_some_and(is_port);
        is_file
            || is_address
            || !self
                .path
                .contains(|character: char| character.is_ascii_alphabetic())
            || ["sha256", "sha512", "sha1", "md5"].contains(&self.path)
            || self
                .host
                .is_some_and(|host| CODE_HOSTS.contains(&host) || !is_dialable(host))
            || self
                .tag
                .is_some_and(|tag| tag.parse::<Ipv4Addr>().is_ok() && !self.has_slash())
    }
}

/// As a container runtime tells a registry from an account on Docker Hub.
pub fn is_host(text: &str) -> bool {
    text.contains(['.', ':']) || text == "localhost"
}

fn without_port(host: &str) -> &str {
    host.split_once(':').map_or(host, |(name, _)| name)
}

/// Rules out the likes of `1.2/app`.
fn is_dialable(host: &str) -> bool {
    let name = without_port(host);
    let last_label = name.rsplit('.').next().unwrap_or_default();
    name.parse::<Ipv4Addr>().is_ok()
        || last_label.starts_with(|character: char| character.is_ascii_alphabetic())
}

fn is_called_registry(host: &str) -> bool {
    let is_telling = |label: &str| {
        label.contains("registry") || label.contains("docker") || REGISTRY_LABELS.contains(&label)
    };
    without_port(host).split(['.', '-']).any(is_telling)
}

/// Only the site can resolve such a name.
fn is_inside_cluster(host: &str) -> bool {
    [".svc", ".cluster.local"]
        .iter()
        .any(|end| without_port(host).ends_with(end))
}

/// Lower numbers are more often versions.
fn is_port(tag: &str) -> bool {
    tag.parse::<u16>().is_ok_and(|number| number >= 53)
}

impl Candidate {
    /// Whether it is worth keeping until all objects have been seen.
    pub fn could_be_image(&self) -> bool {
        self.hint == Hint::Named || self.text.contains([':', '/'])
    }

    pub fn origin(&self) -> Option<&str> {
        Spelling::of(self.written()).origin()
    }

    /// The name itself, without a transport before it or a tag that is still a placeholder.
    fn written(&self) -> &str {
        let mut text = self.text.as_str();
        for transport in ["docker://", "docker-pullable://"] {
            text = text.strip_prefix(transport).unwrap_or(text);
        }
        // Charts and other artifacts have this scheme too.
        if self.hint == Hint::Named {
            text = text.strip_prefix("oci://").unwrap_or(text);
        }
        // `label:registry/path:tag`, as a properties file may have it.
        if let Some((label, rest)) = text.split_once(':')
            && !label.contains('/')
            && rest.starts_with(|character: char| character.is_ascii_alphabetic())
            && rest
                .split_once('/')
                .is_some_and(|(_, path)| path.contains(':'))
        {
            text = rest;
        }
        match text.rsplit_once(':') {
            Some((name, tag)) if tag.contains(['$', '%']) && !tag.contains('/') => name,
            _ => text,
        }
    }

    /// Gives the normalised name. `origins` are the registries and accounts that the release is known to use.
    pub fn judge(&self, origins: &BTreeSet<&str>) -> Option<(String, Found)> {
        let written = self.written();
        let spelling = Spelling::of(written);
        let is_known = spelling
            .origin()
            .is_some_and(|origin| origins.contains(origin));
        let is_at_registry = spelling
            .host
            .is_some_and(|host| is_known || is_called_registry(host));
        let is_declared = written == self.text
            && match self.field {
                Field::Container => written != "auto",
                Field::Image => spelling.is_pinned() && spelling.has_slash(),
                Field::Other | Field::EmbeddedContainer => false,
            };
        let certainty = if is_declared {
            Certainty::Declared
        } else if !written.is_ascii() || spelling.is_something_else() {
            return None;
        } else if self.is_second_reading || spelling.host.is_some_and(is_inside_cluster) {
            self.guess(&spelling, is_known, is_at_registry)?
                .min(Certainty::Possible)
        } else {
            self.guess(&spelling, is_known, is_at_registry)?
        };
        let is_container = matches!(self.field, Field::Container | Field::EmbeddedContainer)
            && written == self.text;
        let wording = if !spelling.is_pinned() && !is_container {
            Wording::Untagged
        } else if self.is_inferred && !self.is_second_reading {
            Wording::Inferred
        } else {
            Wording::Written
        };
        let is_plain = is_declared || is_container || self.is_plain(&spelling, is_at_registry);
        let found = Found {
            certainty,
            wording,
            place: Place::default(),
            is_plain,
            is_secret: self.is_secret,
        };
        Some((normalised(written).ok()?, found))
    }

    fn guess(
        &self,
        spelling: &Spelling,
        is_known: bool,
        is_at_registry: bool,
    ) -> Option<Certainty> {
        if spelling.has_digest {
            return Some(Certainty::Likely);
        }
        let Some(tag) = spelling.tag else {
            return self.guess_without_tag(spelling, is_at_registry);
        };
        if self.hint == Hint::Named || is_at_registry {
            return Some(Certainty::Likely);
        }
        let is_mentioned = self.hint == Hint::Mentioned;
        let is_version = VERSION.is_match(tag) && !is_port(tag);
        let (is_likely, is_possible) = match spelling.host {
            Some(host) => (
                is_version && (is_mentioned || host.contains(':')),
                is_version || is_mentioned,
            ),
            None if spelling.has_slash() => (
                is_version && (is_mentioned || is_known),
                is_version || (!is_port(tag) && (is_mentioned || is_known)),
            ),
            // A single word with a colon is far more often an address, a label or a login.
            None => {
                let is_release = is_version
                    && (tag.contains('.') || tag == "latest")
                    && !spelling.path.contains('.');
                let is_official =
                    is_version && OFFICIAL.split(' ').any(|name| name == spelling.path);
                let is_possible =
                    is_official || (is_release && self.has_key) || (is_mentioned && !is_port(tag));
                (is_release && is_mentioned, is_possible)
            }
        };
        if is_likely {
            Some(Certainty::Likely)
        } else {
            is_possible.then_some(Certainty::Possible)
        }
    }

    fn guess_without_tag(&self, spelling: &Spelling, is_at_registry: bool) -> Option<Certainty> {
        if SETTINGS.contains(&spelling.path) {
            return None;
        }
        let is_registry_path =
            spelling.host.is_some_and(is_called_registry) && spelling.path.contains('/');
        match self.hint {
            Hint::Named if is_at_registry || self.field == Field::EmbeddedContainer => {
                Some(Certainty::Likely)
            }
            Hint::Named => Some(Certainty::Possible),
            Hint::Mentioned if is_at_registry => Some(Certainty::Possible),
            _ => is_registry_path.then_some(Certainty::Possible),
        }
    }

    /// It takes a digest, or two of these: a key that calls it an image, a registry, and a version.
    fn is_plain(&self, spelling: &Spelling, is_at_registry: bool) -> bool {
        let is_called_image =
            self.hint == Hint::Named || (self.hint == Hint::Mentioned && spelling.has_slash());
        let has_host = is_at_registry || (is_called_image && spelling.host.is_some());
        let has_version = spelling.tag.is_some_and(|tag| PLAIN_VERSION.is_match(tag));
        let signs = [is_called_image, has_host, has_version]
            .into_iter()
            .filter(|sign| *sign)
            .count();
        !self.is_second_reading && (spelling.has_digest || signs >= 2)
    }
}
