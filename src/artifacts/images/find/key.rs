//! What a key says about its value. A key is the name of a field, a flag or a variable.

/// A longer key is not a name, but a piece of a script.
const MAX_KEY_BYTES: usize = 300;

/// The words of a key that do not say which image is meant.
const FILLER_WORDS: &[&str] = &[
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
/// A key that ends in one of these words holds a credential.
const CREDENTIAL_WORDS: &[&str] = &[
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

/// How strongly a key suggests that its value is an image, from least to most.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyHint {
    #[default]
    None,
    /// The key is about images, as `RELATED_IMAGE_PROXY` and the fields under `images` are.
    MentionsImages,
    /// The key calls its value an image, as `--engine-image` does.
    NamesImage,
}

/// The part of an image's name that a key's value would be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PartKind {
    Registry,
    /// A `base` or a `prefix`, which counts as a registry if it is spelt like one.
    Prefix,
    Repository,
    /// An `image`, which is the whole name or its end.
    Image,
    /// A `name`, which is the image's name, its end, or nothing to do with it.
    Name,
    Tag,
    /// A `version`, which may be used as the tag.
    Version,
    Digest,
}

/// What can be told from one key.
#[derive(Debug, Default)]
pub struct KeyMeaning {
    pub hint: KeyHint,
    /// The part of a name that the value would be, if the key names one.
    pub part: Option<PartKind>,
    /// The words that say which image is meant. Both `proxyImage` and `PROXY_IMAGE_TAG` have the
    /// stem `proxy`, and `image` and `tag` have an empty one.
    pub stem: Vec<String>,
    /// Whether the value is a password or the like.
    pub is_credential: bool,
    /// Whether the value replaces another, as that of Kustomize's `newName` does.
    pub is_replacement: bool,
}

impl KeyMeaning {
    pub fn of(key: &str) -> Self {
        // A script that happens to be valid YAML has whole commands for keys.
        if key.len() > MAX_KEY_BYTES || key.contains(char::is_whitespace) {
            return Self::default();
        }

        let owned_words = lowercase_words(key);
        let words: Vec<&str> = owned_words.iter().map(String::as_str).collect();
        let (part, leading_words) = match named_part(&words) {
            Some((part, leading_words)) => (Some(part), leading_words),
            None => (None, words.as_slice()),
        };
        let stem = leading_words
            .iter()
            .filter(|word| !FILLER_WORDS.contains(word))
            .map(ToString::to_string)
            .collect();
        Self {
            hint: hint_of(&words, part),
            part,
            stem,
            is_credential: is_credential(&words),
            is_replacement: words.starts_with(&["new"]),
        }
    }
}

fn hint_of(words: &[&str], part: Option<PartKind>) -> KeyHint {
    let is_list_of_images = words.last().is_some_and(|last| last.ends_with("images"));
    if part == Some(PartKind::Image) || is_list_of_images {
        KeyHint::NamesImage
    } else if words
        .iter()
        .any(|word| means_image(word) || *word == "images")
    {
        KeyHint::MentionsImages
    } else {
        KeyHint::None
    }
}

fn is_credential(words: &[&str]) -> bool {
    // In `RELATED_IMAGE_AUTH`, the last word names a component.
    let is_related_image = words.starts_with(&["related", "image"]);
    !is_related_image
        && words
            .last()
            .is_some_and(|last| CREDENTIAL_WORDS.contains(last))
}

fn means_image(word: &str) -> bool {
    word.ends_with("image") || word == "img"
}

/// Returns the part of a name that a key's last words stand for, and the words before those.
fn named_part<'a>(words: &'a [&'a str]) -> Option<(PartKind, &'a [&'a str])> {
    if let [leading @ .., second_last, last] = words
        && let Some(part) = part_named_by_two_words(second_last, last)
    {
        return Some((part, leading));
    }
    let (last, leading) = words.split_last()?;
    Some((part_named_by_one_word(last)?, leading))
}

fn part_named_by_two_words(first: &str, second: &str) -> Option<PartKind> {
    match (first, second) {
        ("image", "name" | "ref" | "reference" | "url" | "uri" | "spec" | "override") => {
            Some(PartKind::Image)
        }
        ("registry", "url" | "host" | "name" | "prefix" | "server" | "address")
        | ("image", "prefix") => Some(PartKind::Registry),
        ("repository" | "repo", "name" | "url") | ("image", "path") => Some(PartKind::Repository),
        _ => None,
    }
}

fn part_named_by_one_word(word: &str) -> Option<PartKind> {
    match word {
        _ if means_image(word) => Some(PartKind::Image),
        "registry" | "hub" => Some(PartKind::Registry),
        "repository" | "repo" => Some(PartKind::Repository),
        "base" | "prefix" => Some(PartKind::Prefix),
        "name" => Some(PartKind::Name),
        "tag" => Some(PartKind::Tag),
        "version" => Some(PartKind::Version),
        "digest" | "sha" | "sha256" => Some(PartKind::Digest),
        _ => None,
    }
}

/// Splits a key at punctuation and before capitals. `CSIImage` gives `csi` and `image`.
fn lowercase_words(key: &str) -> Vec<String> {
    let mut words = Vec::new();
    for run in key.split(|c: char| !c.is_ascii_alphanumeric()) {
        if run.is_empty() {
            continue;
        }
        let mut word_start = 0;
        for index in 1..run.len() {
            if starts_camel_case_word(run.as_bytes(), index) {
                words.push(run[word_start..index].to_ascii_lowercase());
                word_start = index;
            }
        }
        words.push(run[word_start..].to_ascii_lowercase());
    }
    words
}

/// A capital starts a word if it follows a small letter. After an acronym, it starts one if a small
/// letter follows it.
fn starts_camel_case_word(bytes: &[u8], index: usize) -> bool {
    let follows_lowercase = bytes[index - 1].is_ascii_lowercase();
    let precedes_lowercase = bytes.get(index + 1).is_some_and(u8::is_ascii_lowercase);
    bytes[index].is_ascii_uppercase() && (follows_lowercase || precedes_lowercase)
}
