//! The revisions of a profile. Each change to what a profile installs makes a new revision, which
//! is what a rollout spreads and what an undo goes back to.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{ChartRef, ChartRequest, Digest, Document, DocumentId, Profile, Targeting, is_default};

/// A snapshot of everything that a profile installs and that is the same for every cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RevisionContent {
    /// The profile, without the fields that choose its clusters or pace its rollout.
    pub profile: Profile,
    /// The objects of [`Profile::shared_inputs`], as they were when the revision was made.
    pub documents: Vec<Document>,
    /// The chart that each request first resolved to. A range stays at that chart for the life of
    /// the revision.
    pub pins: Vec<(ChartRequest, ChartRef)>,
    /// The objects that a template or a cluster's namespace leads to are read as they stand at the
    /// hub. When one that several clusters read changes, the revisions so far keep its old version
    /// here, by the text of its id. `None` is one that did not exist.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kept_inputs: BTreeMap<String, Option<Document>>,
}

impl RevisionContent {
    /// Returns the chart that `request` is pinned to, or `None` if it has not resolved yet.
    pub fn pinned_chart(&self, request: &ChartRequest) -> Option<&ChartRef> {
        let (_, chart) = self.pins.iter().find(|(pinned, _)| pinned == request)?;
        Some(chart)
    }

    /// Returns the version of an object that the revision keeps, if it keeps one.
    pub fn kept_input(&self, id: &DocumentId) -> Option<&Option<Document>> {
        self.kept_inputs.get(&id.to_string())
    }

    /// Returns the digest of the profile and the documents, without the pins and the kept inputs.
    pub fn sources_digest(&self) -> Digest {
        let sources = serde_json::json!([self.profile, self.documents]);
        Digest::of(sources.to_string().as_bytes())
    }
}

/// What became of a revision.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RevisionOutcome {
    /// Its rollout is under way.
    Started,
    /// Its rollout has finished, and it became the revision for every cluster.
    Completed,
    /// A newer revision came before its rollout had finished.
    Superseded,
    /// It was rolled back, by an operator or by its rollout.
    Undone,
}

/// One entry in a profile's history.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// Counts up from 1 within the profile.
    pub number: u64,
    /// When the revision was made, in Unix seconds.
    pub created: i64,
    /// What changed, as a message for operators.
    pub cause: String,
    #[serde(rename = "fate")]
    pub outcome: RevisionOutcome,
    /// The digest of the content's sources. It outlasts the content.
    #[serde(rename = "sources")]
    pub sources_digest: Digest,
    /// Whether the revision was undone, so that applying the same sources again starts no rollout.
    pub barred: bool,
    /// It is `None` once no cluster has the revision and no undo can reach it.
    pub content: Option<RevisionContent>,
    /// The digest of the sources together with the kept inputs. `None` if there are none of those.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kept_inputs_digest: Option<Digest>,
    /// The targeting that the revision had, once a later revision has another. `None` means that
    /// of the profile as it stands.
    #[serde(default, skip_serializing_if = "is_default")]
    pub targeting: Option<Targeting>,
    /// Who made the revision. It is empty if an earlier hub did not record that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub author: String,
    /// When the revision got its outcome, in Unix seconds. `None` while its rollout is under way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended: Option<i64>,
    /// How it got that outcome, as a message for operators.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ending: String,
}

/// Who does something to a profile's revisions, and when.
#[derive(Debug, Clone, Copy)]
pub struct Actor<'a> {
    /// An operator's name, or [`Self::HUB`].
    pub name: &'a str,
    /// The time in Unix seconds.
    pub now: i64,
}

impl Actor<'_> {
    /// The name of the hub itself. No operator's name has a space.
    pub const HUB: &'static str = "the hub";

    pub fn hub(now: i64) -> Self {
        Self {
            name: Self::HUB,
            now,
        }
    }
}

impl Revision {
    /// Returns a digest of all that the revision gives to templates. Two revisions with the same
    /// one expand alike.
    pub fn inputs_digest(&self) -> Digest {
        self.kept_inputs_digest.unwrap_or(self.sources_digest)
    }

    /// Edits the kept inputs, if the revision still has its content.
    pub fn edit_kept_inputs(&mut self, edit: impl FnOnce(&mut BTreeMap<String, Option<Document>>)) {
        let Some(content) = &mut self.content else {
            return;
        };
        edit(&mut content.kept_inputs);
        self.kept_inputs_digest = (!content.kept_inputs.is_empty()).then(|| {
            let inputs = serde_json::json!([self.sources_digest, content.kept_inputs]);
            Digest::of(inputs.to_string().as_bytes())
        });
    }

    /// Records how the revision has ended, at `now`.
    pub fn end(&mut self, outcome: RevisionOutcome, ending: String, now: i64) {
        self.outcome = outcome;
        self.ended = Some(now);
        self.ending = ending;
    }

    /// Returns whether an undo can go back to this revision.
    pub fn is_restorable(&self) -> bool {
        self.outcome == RevisionOutcome::Completed && self.content.is_some()
    }
}
