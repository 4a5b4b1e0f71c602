//! What the spelling of one word says about whether it names an image. Addresses, paths, taints and
//! passwords can all look like `a/b:c`.

use std::net::Ipv4Addr;
use std::sync::LazyLock;

use regex::Regex;

/// No image's name is longer than this.
const MAX_WORD_BYTES: usize = 512;
/// A number below this is more often a version than a port. It is the port of DNS.
const LOWEST_LIKELY_PORT: u16 = 53;

/// Matches the tags that images commonly have.
static VERSION_TAG: LazyLock<Regex> = LazyLock::new(|| {
    let alternatives = [
        // 1, v1.2 or 1.2.3-alpine
        r"v?\d+(\.\d+)*([-_.].*)?",
        // release-1.2 or RELEASE.2024-01-01
        r"[A-Za-z][A-Za-z_-]*[-.]?v?\d+(\.\d+|-\d+)+.*",
        // A channel or a variant.
        r"(latest|stable|main|master|edge|nightly|alpine|slim|nonroot)(-.*)?",
        // A commit's hash.
        r"(sha-|git-)?[0-9a-f]{7,40}",
    ];
    Regex::new(&format!("^({})$", alternatives.join("|"))).unwrap()
});

/// Matches only those version tags that few passwords would look like.
static UNMISTAKABLE_VERSION_TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(v?\d+(\.\d+)+([-_.].*)?|v?\d{1,3}(-[a-z]+)?|latest|stable|alpine)$").unwrap()
});

/// The labels in registries' host names, besides those that contain `registry` or `docker`.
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
/// The hosts whose paths name source code, and not images.
const SOURCE_CODE_HOSTS: &[&str] = &[
    "github.com",
    "gitlab.com",
    "bitbucket.org",
    "golang.org",
    "gopkg.in",
];
/// The extensions of pictures, disk images and other files that a key may call an image.
const FILE_EXTENSIONS: &[&str] = &[
    "png", "jpg", "jpeg", "gif", "svg", "ico", "webp", "iso", "img", "qcow2", "tar", "gz", "yaml",
    "yml", "json",
];
const HASH_ALGORITHMS: &[&str] = &["sha256", "sha512", "sha1", "md5"];
/// A name without a slash can only be one of Docker's official images. These are the ones that
/// charts commonly use, separated by spaces.
const OFFICIAL_IMAGES: &str = "alpine amazonlinux bash busybox caddy cassandra centos debian \
    docker eclipse-temurin elasticsearch fedora fluentd golang haproxy httpd influxdb mariadb \
    memcached mongo mysql nats nginx node openjdk perl php postgres python rabbitmq redis registry \
    ruby telegraf traefik ubuntu zookeeper";
/// The values that a setting has when it names no image. Istio's injector replaces `auto`.
const SETTING_VALUES: &[&str] = &[
    "auto", "true", "false", "yes", "no", "on", "off", "none", "null", "nil", "default", "enabled",
    "disabled", "image", "string", "scratch", "always", "never", "latest",
];

/// Returns whether a character can be part of a word. The characters of placeholders count too, so
/// that the end of `$REGISTRY/app:1` is not taken for a whole name.
pub fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || "._/:@+-$%*{}".contains(character)
}

/// Returns whether a text is a single word that is short enough to be an image's name.
pub fn is_word(text: &str) -> bool {
    let rest = without_ipv6_host(text);
    !text.is_empty() && text.len() <= MAX_WORD_BYTES && rest.chars().all(is_word_character)
}

/// Removes the address from the start of a name such as `[fd00::1]:5000/app:1`.
pub fn without_ipv6_host(text: &str) -> &str {
    static IPV6_HOST: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^\[[0-9a-fA-F]*:[0-9a-fA-F:]+\](:[0-9]+)?/").unwrap());

    if !text.starts_with('[') {
        return text;
    }
    IPV6_HOST
        .find(text)
        .map_or(text, |host| &text[host.end()..])
}

/// Returns whether the first segment of a name is a registry, and not an account on Docker Hub.
/// This is the rule that container runtimes use.
pub fn is_host(segment: &str) -> bool {
    segment.contains(['.', ':']) || segment == "localhost"
}

/// A word, split as if it were `host/path:tag@digest`. Nothing in it has been validated.
pub struct Spelling<'a> {
    /// The registry, with its port if it has one.
    pub host: Option<&'a str>,
    pub path: &'a str,
    pub tag: Option<&'a str>,
    pub has_digest: bool,
}

impl<'a> Spelling<'a> {
    pub fn of(word: &'a str) -> Self {
        let name = word.split_once('@').map_or(word, |(name, _digest)| name);
        let (host, path_and_tag) = match name.split_once('/') {
            Some((host, rest)) if is_host(host) => (Some(host), rest),
            _ => (None, name),
        };
        let (path, tag) = match path_and_tag.split_once(':') {
            Some((path, tag)) => (path, Some(tag)),
            None => (path_and_tag, None),
        };
        Self {
            host,
            path,
            tag,
            has_digest: word.contains('@'),
        }
    }

    pub fn has_tag_or_digest(&self) -> bool {
        self.tag.is_some() || self.has_digest
    }

    pub fn has_slash(&self) -> bool {
        self.host.is_some() || self.path.contains('/')
    }

    /// Returns the registry, or else the account on Docker Hub.
    pub fn origin(&self) -> Option<&'a str> {
        let account = self.path.split_once('/').map(|(account, _)| account);
        self.host.or(account)
    }

    /// Returns whether the host's name suggests a registry, as `quay.io` and `registry.k8s.io` do.
    pub fn has_registry_like_host(&self) -> bool {
        let Some(host) = self.host_without_port() else {
            return false;
        };
        host.split(['.', '-']).any(|label| {
            label.contains("registry")
                || label.contains("docker")
                || REGISTRY_LABELS.contains(&label)
        })
    }

    /// Returns whether the host is a Kubernetes Service, which only the site can resolve.
    pub fn has_in_cluster_host(&self) -> bool {
        self.host_without_port()
            .is_some_and(|host| host.ends_with(".svc") || host.ends_with(".cluster.local"))
    }

    /// Returns whether the tag could be the port in `host:port`.
    pub fn has_port_like_tag(&self) -> bool {
        let number = self.tag.and_then(|tag| tag.parse::<u16>().ok());
        number.is_some_and(|number| number >= LOWEST_LIKELY_PORT)
    }

    /// Returns whether the tag looks like a version, and not like a port.
    pub fn has_version_tag(&self) -> bool {
        self.tag.is_some_and(|tag| VERSION_TAG.is_match(tag)) && !self.has_port_like_tag()
    }

    /// Returns whether the tag is a version that could hardly be the password in `user:password`.
    pub fn has_unmistakable_version_tag(&self) -> bool {
        self.tag
            .is_some_and(|tag| UNMISTAKABLE_VERSION_TAG.is_match(tag))
    }

    /// Returns whether the path is that of a well-known official image, such as `nginx`.
    pub fn is_official_image(&self) -> bool {
        OFFICIAL_IMAGES.split(' ').any(|name| name == self.path)
    }

    /// Returns whether the path is a word such as `true` or `none`.
    pub fn is_setting_value(&self) -> bool {
        SETTING_VALUES.contains(&self.path)
    }

    /// Returns whether the word is recognisably something other than an image, whatever its key.
    pub fn is_something_else(&self) -> bool {
        let has_letters = self.path.contains(|c: char| c.is_ascii_alphabetic());
        !has_letters
            || self.is_file_name()
            || self.is_network_address()
            || HASH_ALGORITHMS.contains(&self.path)
            || self
                .host
                .is_some_and(|host| SOURCE_CODE_HOSTS.contains(&host))
            || self.has_impossible_host()
    }

    fn is_file_name(&self) -> bool {
        let Some((_, extension)) = self.path.rsplit_once('.') else {
            return false;
        };
        !self.has_tag_or_digest() && FILE_EXTENSIONS.contains(&extension)
    }

    /// Recognises `db.example.com:5432` and `name:10.0.0.1`.
    fn is_network_address(&self) -> bool {
        let is_host_and_port = self.path.contains('.') && self.has_port_like_tag();
        let ends_in_ip_address = self.tag.is_some_and(|tag| tag.parse::<Ipv4Addr>().is_ok());
        !self.has_slash() && (is_host_and_port || ends_in_ip_address)
    }

    /// Recognises `1.2/app`, whose host is neither an IP address nor a DNS name.
    fn has_impossible_host(&self) -> bool {
        let Some(host) = self.host_without_port() else {
            return false;
        };
        let last_label = host.rsplit('.').next().unwrap_or_default();
        let is_dns_name = last_label.starts_with(|c: char| c.is_ascii_alphabetic());
        let is_address = host.starts_with('[') || host.parse::<Ipv4Addr>().is_ok();
        !is_dns_name && !is_address
    }

    fn host_without_port(&self) -> Option<&'a str> {
        self.host?.split(':').next()
    }
}
