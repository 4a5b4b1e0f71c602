//! The images that travel with a release, from the hub's store to a site's.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::text::one_line;
use crate::{Digest, Invalid, ReleaseKey};

const MAX_PLATFORM_BYTES: usize = 60;

/// Identifies a manifest, a configuration, a layer or a delta.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BlobRef {
    pub digest: Digest,
    pub size: u64,
}

impl BlobRef {
    /// Describes a blob with this content.
    pub fn of(content: &[u8]) -> Self {
        Self {
            digest: Digest::of(content),
            size: content.len() as u64,
        }
    }
}

/// An image's name, and the manifests that it stands for in one revision of a profile.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PinnedImage {
    /// The normalised name, such as `docker.io/library/nginx:1.27`.
    pub name: String,
    /// The image's own manifest or index comes first. Those of the carried platforms follow.
    pub manifests: Vec<BlobRef>,
    /// Whether a container or an operator names it. Otherwise it is a guess.
    #[serde(rename = "declared")]
    pub is_declared: bool,
}

impl PinnedImage {
    /// Whether pods ask for the image by its digest, and so must be served its own manifest.
    pub fn is_named_by_digest(&self) -> bool {
        self.name.contains('@')
    }

    /// Whether uncompressed layers will do at a site. For a name with a digest they do only if the
    /// site `pulls_twins`.
    pub fn takes_unpacked(&self, pulls_twins: bool) -> bool {
        pulls_twins || !self.is_named_by_digest()
    }
}

/// The images of one generation of a release.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleaseImages {
    #[serde(flatten)]
    pub key: ReleaseKey,
    pub generation: u64,
    pub images: Vec<PinnedImage>,
}

/// Says how to make one layer from another. A delta is between their uncompressed forms.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LayerDelta {
    /// The digest by which the new image's manifest names the layer.
    pub layer: Digest,
    /// What applying the delta gives.
    pub unpacked: BlobRef,
    /// The digest by which the old image's manifest names the layer to start from.
    pub base: Digest,
    /// The digest of that layer once it is uncompressed.
    pub unpacked_base: Digest,
    pub delta: BlobRef,
}

/// What a site's image store has, and what it can use.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StoreHoldings {
    /// The platforms of the site's nodes.
    pub platforms: Vec<Platform>,
    /// Whether an image that is named by its digest can run from uncompressed layers there.
    pub pulls_twins: bool,
    /// The manifests whose layers are all there, in either form.
    pub manifests: Vec<Digest>,
    /// The configurations and layers, by the digests of the forms in which they are stored.
    pub blobs: Vec<Digest>,
}

impl StoreHoldings {
    /// Returns a digest that tells these holdings from those of another receipt.
    pub fn digest(&self) -> Digest {
        let manifests: String = self.manifests.iter().map(Digest::to_string).collect();
        Digest::of(manifests.as_bytes())
    }
}

/// How many bytes of a release's images have arrived.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ImageProgress {
    pub done_bytes: u64,
    pub total_bytes: u64,
}

impl ImageProgress {
    pub fn left_bytes(self) -> u64 {
        self.total_bytes.saturating_sub(self.done_bytes)
    }
}

/// An operating system and a processor, written as `linux/amd64` or `linux/arm/v7`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Platform {
    pub os: String,
    pub architecture: String,
    /// It is empty if there is none.
    pub variant: String,
}

impl Platform {
    /// Makes a platform, with the architecture's name as images have it.
    pub fn new(os: &str, architecture: &str, variant: &str) -> Self {
        let architecture = match architecture {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        Self {
            os: os.to_owned(),
            architecture: architecture.to_owned(),
            variant: variant.to_owned(),
        }
    }

    /// Returns the platform that this program runs on.
    pub fn own() -> Self {
        Self::new("linux", std::env::consts::ARCH, "")
    }

    /// Whether a node of this platform may choose an image that was built for `offered`. Nodes do
    /// not report their variant, so one that names none takes all.
    pub fn accepts(&self, offered: &Self) -> bool {
        let variants = [&self.variant, &offered.variant];
        self.os == offered.os
            && self.architecture == offered.architecture
            && (self.variant == offered.variant || variants.iter().any(|one| one.is_empty()))
    }

    /// Whether any of `wanted` accepts this platform. An empty list wants all.
    pub fn is_among(&self, wanted: &[Self]) -> bool {
        wanted.is_empty() || wanted.iter().any(|platform| platform.accepts(self))
    }
}

impl FromStr for Platform {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_word = |part: &&str| {
            let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'.');
            !part.is_empty() && part.bytes().all(is_allowed)
        };
        let parts: Vec<&str> = text.split('/').collect();
        let is_well_formed = text.len() <= MAX_PLATFORM_BYTES && parts.iter().all(is_word);
        match parts[..] {
            [os, architecture] if is_well_formed => Ok(Self::new(os, architecture, "")),
            [os, architecture, variant] if is_well_formed => {
                Ok(Self::new(os, architecture, variant))
            }
            _ => Err(Invalid(format!(
                "{:?} is not a platform, such as linux/amd64 or linux/arm/v7",
                one_line(text, MAX_PLATFORM_BYTES)
            ))),
        }
    }
}

impl TryFrom<String> for Platform {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<Platform> for String {
    fn from(platform: Platform) -> Self {
        platform.to_string()
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.os, self.architecture)?;
        if !self.variant.is_empty() {
            write!(f, "/{}", self.variant)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_takes_every_variant_unless_it_names_one() {
        for (node, offered, expected) in [
            ("linux/amd64", "linux/amd64", true),
            ("linux/x86_64", "linux/amd64", true),
            ("linux/amd64", "windows/amd64", false),
            ("linux/arm64", "linux/arm64/v8", true),
            ("linux/arm64/v8", "linux/arm64", true),
            ("linux/arm", "linux/arm/v6", true),
            ("linux/arm/v7", "linux/arm/v6", false),
            ("linux/arm", "linux/arm64", false),
        ] {
            let platform: Platform = node.parse().unwrap();
            let accepts = platform.accepts(&offered.parse().unwrap());
            assert_eq!(accepts, expected, "{node} and {offered}");
        }
        for text in ["", "amd64", "linux/", "Linux/amd64", "a/b/c/d", "a/b,c/d"] {
            assert!(text.parse::<Platform>().is_err(), "{text}");
        }
    }
}
