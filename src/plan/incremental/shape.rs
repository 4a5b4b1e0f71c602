//! The stored form of a plan: a shape that clusters share, and each cluster's own particulars.

use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use towline_model::{
    Digest, DigestHasher, Invalid, Labels, Namespace, Plan, ProfileName, ReleaseKey, ReleasePayload,
};

use crate::assign::renew_checked_states;
use crate::expand::{Expansion, NameOrigin};

const PART_ID_BYTES: usize = 16;
/// The rest of a part's id is its size.
const PART_DIGEST_BYTES: usize = 12;

/// Names the payload of one release by its content.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PartId([u8; PART_ID_BYTES]);

impl PartId {
    /// `digest` must follow from the [`payload_digest`], and `size` is that of the payload's JSON.
    pub fn new(digest: Digest, size: usize) -> Self {
        let size = u32::try_from(size).unwrap_or(u32::MAX);
        let mut bytes = [0; PART_ID_BYTES];
        bytes[..PART_DIGEST_BYTES].copy_from_slice(&digest.as_bytes()[..PART_DIGEST_BYTES]);
        bytes[PART_DIGEST_BYTES..].copy_from_slice(&size.to_be_bytes());
        Self(bytes)
    }

    /// The size of the payload's JSON in bytes.
    pub fn size(self) -> usize {
        let [.., a, b, c, d] = self.0;
        u32::from_be_bytes([a, b, c, d]) as usize
    }
}

impl fmt::Display for PartId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_URL_SAFE_NO_PAD.encode(self.0))
    }
}

impl From<PartId> for String {
    fn from(id: PartId) -> Self {
        BASE64_URL_SAFE_NO_PAD.encode(id.0)
    }
}

impl TryFrom<String> for PartId {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).unwrap_or_default();
        let id = bytes.try_into().map(Self);
        id.map_err(|_| Invalid("a part's id is malformed".to_owned()))
    }
}

/// Returns the digest of a payload's JSON. The release's key goes into it, so that what is true of
/// one release's parts never depends on another's.
pub fn payload_digest(key: &ReleaseKey, json: &[u8]) -> Digest {
    let mut hasher = DigestHasher::default();
    hasher.update(key.to_string().as_bytes());
    hasher.update(json);
    hasher.finish()
}

/// A short digest, which stands for a document's name or for a cluster's labels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint(u64);

impl Fingerprint {
    pub fn of_labels(labels: &Labels) -> Self {
        let mut hasher = DigestHasher::default();
        for text in labels.iter().flat_map(|(key, value)| [key, value]) {
            hasher.update(text.as_bytes());
            hasher.update(b"\0");
        }
        hasher.finish().into()
    }
}

impl From<Digest> for Fingerprint {
    fn from(digest: Digest) -> Self {
        let [a, b, c, d, e, f, g, h, ..] = *digest.as_bytes();
        Self(u64::from_be_bytes([a, b, c, d, e, f, g, h]))
    }
}

/// What every expansion depends on, whatever its templates read.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ExpansionKey {
    pub profile: ProfileName,
    /// The revision's [digest of its inputs](towline_model::Revision::inputs_digest).
    pub sources: Digest,
    pub namespace: Namespace,
    pub name_origin: NameOrigin,
}

/// Where a cluster's [`Particulars`] have what one expansion gave, and what it read.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct ExpansionLinks {
    /// An index for each release that could be expanded, in their order.
    pub parts: Vec<usize>,
    pub documents: Vec<usize>,
    pub reads_labels: bool,
}

/// An expansion that a plan was made from.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StoredExpansion {
    pub key: ExpansionKey,
    /// The expansion without its payloads.
    pub outline: Arc<Expansion>,
    pub links: ExpansionLinks,
}

/// A plan without anything that is a cluster's own. The default is that of a cluster which has not
/// been planned.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Shape {
    /// The plan without its payloads. Its stamp and generations mean nothing.
    pub plan: Arc<Plan>,
    /// For each release, the index of its part in a cluster's [`Particulars`].
    pub(super) release_parts: Vec<usize>,
    pub(super) expansions: Vec<StoredExpansion>,
}

/// What one cluster puts into its [`Shape`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Particulars {
    /// The parts of its releases and expansions, each once.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<PartId>,
    /// The documents that its expansions asked for, whether or not those existed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub documents: Vec<Fingerprint>,
    /// Its labels as its expansions saw them, if any could read them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) labels: Option<Fingerprint>,
}

impl Shape {
    /// Splits a plan that holds its payloads, as earlier formats stored it. It records no
    /// expansion, so all are rendered when the cluster is next planned.
    pub fn from_whole_plan(
        mut plan: Plan,
        mut store: impl FnMut(&ReleaseKey, ReleasePayload) -> PartId,
    ) -> (Self, Particulars) {
        renew_checked_states(&mut plan.assignment.releases);
        let mut particulars = Particulars::default();
        for release in &mut plan.assignment.releases {
            let payload = release.take_payload();
            particulars.parts.push(store(&release.key, payload));
        }
        let shape = Self {
            plan: Arc::new(plan),
            release_parts: (0..particulars.parts.len()).collect(),
            expansions: Vec::new(),
        };
        (shape, particulars)
    }

    /// Returns the profiles whose expansions for one cluster have asked for `document`.
    pub fn profiles_reading<'a>(
        &'a self,
        document: Fingerprint,
        particulars: &'a Particulars,
    ) -> impl Iterator<Item = &'a ProfileName> {
        let has_read = move |expansion: &&StoredExpansion| {
            let mut indexes = expansion.links.documents.iter();
            indexes.any(|index| particulars.documents[*index] == document)
        };
        let expansions = self.expansions.iter().filter(has_read);
        expansions.map(|expansion| &expansion.key.profile)
    }

    /// Returns the part of each release in one cluster's assignment.
    pub fn release_parts(&self, particulars: &Particulars) -> Vec<PartId> {
        let indexes = self.release_parts.iter();
        indexes.map(|index| particulars.parts[*index]).collect()
    }

    /// Returns the plan with one of `payloads` in each release.
    pub fn plan_with(&self, payloads: impl IntoIterator<Item = ReleasePayload>) -> Plan {
        let mut plan = Plan::clone(&self.plan);
        for (release, payload) in plan.assignment.releases.iter_mut().zip(payloads) {
            release.put_payload(payload);
        }
        plan
    }

    /// Returns the plan with a stand-in for each payload. Two such plans differ exactly where the
    /// whole ones do.
    pub fn plan_for_comparing(&self, particulars: &Particulars) -> Plan {
        let releases = self.plan.assignment.releases.iter();
        let stand_ins = releases
            .zip(self.release_parts(particulars))
            .map(|(release, part)| {
                super::run::stand_in(&part.to_string(), release.content.object_ids())
            });
        self.plan_with(stand_ins)
    }
}
