//! What the name of a field, a flag or a variable says of its value.

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hint {
    #[default]
    None,
    /// Images are the subject, as in `RELATED_IMAGE_PROXY` or a field under `images`.
    Mentioned,
    /// The value is called an image, as in `--engine-image`.
    Named,
}

/// The part of an image's name that a value would be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Registry,
    /// A registry too, if it is spelt like one.
    Prefix,
    Repository,
    Image,
    Name,
    Tag,
    Version,
    Digest,
}

#[derive(Debug, Default)]
pub struct Key {
    pub hint: Hint,
    pub role: Option<Role>,
    /// The words that say which image is meant: `proxy` for both `proxyImage` and `PROXY_IMAGE_TAG`.
    pub stem: Vec<String>,
    /// The value is a password or the like.
    pub is_credential: bool,
    /// The value stands in for another, as that of Kustomize's `newName` does.
    pub is_replacement: bool,
}

const FILLERS: &[&str] = &[
    "image",
    "images",
    "img",
    "container",
    "docker",
    "default",
    "base",
    "global",
    "new",
];
const CREDENTIALS: &[&str] = &[
    "password",
    "passwd",
    "pass",
    "pwd",
    "passphrase",
    "token",
    "secret",
    "secrets",
    "auth",
    "credential",
    "credentials",
    "apikey",
    "login",
];

impl Key {
    pub fn of(text: &str) -> Self {
        // A script that happens to be valid YAML has whole commands for keys.
        if text.len() > 300 || text.contains(char::is_whitespace) {
            return Self::default();
        }
        let owned = words(text);
        let words = Vec::from_iter(owned.iter().map(String::as_str));
        let (role, stem) = role_of(&words);
        let is_list = words.last().is_some_and(|last| last.ends_with("images"));
        let hint = if role == Some(Role::Image) || is_list {
            Hint::Named
        } else if words.iter().any(|word| is_image(word) || *word == "images") {
            Hint::Mentioned
        } else {
            Hint::None
        };
        let is_credential = words.last().is_some_and(|last| CREDENTIALS.contains(last))
            && !words.starts_with(&["related", "image"]);
        let stem = stem
            .iter()
            .filter(|word| !FILLERS.contains(word))
            .map(ToString::to_string)
            .collect();
        Self {
            hint,
            role,
            stem,
            is_credential,
            is_replacement: words.starts_with(&["new"]),
        }
    }
}

fn is_image(word: &str) -> bool {
    word.ends_with("image") || word == "img"
}

/// Also gives the words before those that name the role.
fn role_of<'a>(words: &'a [&'a str]) -> (Option<Role>, &'a [&'a str]) {
    let (role, stem) = match words {
        [
            stem @ ..,
            "image",
            "name" | "ref" | "reference" | "url" | "uri" | "spec" | "override",
        ] => (Role::Image, stem),
        [stem @ .., last] if is_image(last) => (Role::Image, stem),
        [stem @ .., "registry" | "hub"]
        | [
            stem @ ..,
            "registry",
            "url" | "host" | "name" | "prefix" | "server" | "address",
        ]
        | [stem @ .., "image", "prefix"] => (Role::Registry, stem),
        [stem @ .., "repository" | "repo"]
        | [stem @ .., "repository" | "repo", "name" | "url"]
        | [stem @ .., "image", "path"] => (Role::Repository, stem),
        [stem @ .., "base" | "prefix"] => (Role::Prefix, stem),
        [stem @ .., "name"] => (Role::Name, stem),
        [stem @ .., "tag"] => (Role::Tag, stem),
        [stem @ .., "version"] => (Role::Version, stem),
        [stem @ .., "digest" | "sha" | "sha256"] => (Role::Digest, stem),
        _ => return (None, words),
    };
    (Some(role), stem)
}

/// Splits at punctuation and before capitals, and gives lower case. `CSIImage` is `csi` and `image`.
fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    for part in text
        .split(|character: char| !character.is_ascii_alphanumeric())
        .filter(|part| !part.is_empty())
    {
        let bytes = part.as_bytes();
        let mut start = 0;
        for at in 1..bytes.len() {
            let ends_acronym = bytes.get(at + 1).is_some_and(u8::is_ascii_lowercase);
            if bytes[at].is_ascii_uppercase()
                && (bytes[at - 1].is_ascii_lowercase() || ends_acronym)
            {
                words.push(part[start..at].to_ascii_lowercase());
                start = at;
            }
        }
        words.push(part[start..].to_ascii_lowercase());
    }
    words
}
