//! What one change has read, rendered and made so far. It outlasts the change's transactions, so
//! that no attempt repeats the work of an earlier one.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use towline_model::{ClusterName, Digest, ReleaseKey, ReleasePayload};
use towline_plan::expand::{Reads, TargetCluster};
use towline_plan::incremental::{
    ExpansionKey, Fingerprint, FreshExpansion, PartId, Shape, Workbench,
};

use super::documents::{DocumentView, Version};
use crate::error::Result;
use crate::store::{Dictionaries, NewPart, NewShape, SharedPlan, Store};

/// Once the parts in memory have this size, a plan that holds no lock stores them. It bounds both
/// the plan's memory and how long each of its transactions holds the lock.
const MAX_UNSTORED_BYTES: usize = 2 << 20;
/// About what storing a part costs besides its bytes.
const PART_OVERHEAD_BYTES: usize = 1_000;

/// A shape that the planner has made. Only a failure of the system's encryption gives an error.
pub(super) type MadeShape = Result<Arc<NewShape>>;

/// A fresh expansion, with the inputs that it was rendered from.
struct Rendered {
    expansion: FreshExpansion,
    /// The version of each of the expansion's documents.
    versions: Vec<Version>,
    labels: Option<Fingerprint>,
}

/// The fresh expansions with one key. A change can need a cluster's with different inputs, such as
/// with its old labels and with its new ones.
#[derive(Default)]
struct RenderedForKey {
    for_all: Vec<Rendered>,
    by_cluster: HashMap<ClusterName, Vec<Rendered>>,
}

pub(super) struct Bench {
    pub store: Store,
    pub documents: DocumentView,
    rendered: HashMap<ExpansionKey, RenderedForKey>,
    /// The parts that may not be in the database yet.
    unstored_parts: HashMap<PartId, NewPart>,
    dictionaries: Dictionaries,
    unstored_bytes: usize,
    /// Whether the change will never be committed. Its parts then stay in memory.
    pub is_preview: bool,
    made_shapes: HashMap<Digest, Arc<NewShape>>,
    /// These two hold what the planner needs for the cluster at hand.
    shape_at_hand: Option<(Digest, Arc<Shape>)>,
    payloads_at_hand: HashMap<PartId, ReleasePayload>,
}

impl Bench {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            documents: DocumentView::default(),
            rendered: HashMap::new(),
            unstored_parts: HashMap::new(),
            unstored_bytes: 0,
            is_preview: false,
            dictionaries: Dictionaries::default(),
            made_shapes: HashMap::new(),
            shape_at_hand: None,
            payloads_at_hand: HashMap::new(),
        }
    }

    /// Keeps an expansion. `versions` are those of its documents, as they were rendered.
    pub fn add_expansion(
        &mut self,
        key: &ExpansionKey,
        cluster: &TargetCluster,
        expansion: FreshExpansion,
        reads: &Reads,
        versions: Vec<Version>,
    ) {
        let for_key = self.rendered.entry(key.clone()).or_default();
        let list = if reads.is_shared() {
            &mut for_key.for_all
        } else {
            for_key.by_cluster.entry(cluster.name.clone()).or_default()
        };
        list.reserve_exact(1);
        list.push(Rendered {
            expansion,
            versions,
            labels: reads
                .labels
                .then(|| Fingerprint::of_labels(&cluster.labels)),
        });
    }

    /// Keeps a payload that a worker has packed. `family` names those that resemble it.
    pub fn add_packed_payload(
        &mut self,
        family: String,
        digest: Digest,
        packed: Bytes,
    ) -> Result<PartId> {
        let dictionaries = &mut self.dictionaries;
        let part = self.store.new_part(dictionaries, family, digest, packed)?;
        Ok(self.add_part(part))
    }

    fn add_part(&mut self, part: NewPart) -> PartId {
        let id = part.id;
        let bytes = part.stored_bytes() + PART_OVERHEAD_BYTES;
        if self.unstored_parts.insert(id, part).is_none() {
            self.unstored_bytes += bytes;
        }
        id
    }

    /// Returns a part unless it has been stored.
    pub fn unstored_part(&self, id: PartId) -> Option<NewPart> {
        self.unstored_parts.get(&id).cloned()
    }

    /// Stores the parts in a transaction of their own, if there are many. The caller must not hold
    /// the write lock.
    pub async fn store_parts_if_many(&mut self, now: i64) -> Result<()> {
        if self.is_preview || self.unstored_bytes < MAX_UNSTORED_BYTES {
            return Ok(());
        }
        let mut parts: Vec<_> = self.unstored_parts.drain().map(|(_, part)| part).collect();
        parts.sort_by_key(|part| part.id);
        self.unstored_bytes = 0;

        let mut tx = self.store.write().await?;
        tx.save_parts(&parts, now).await?;
        Ok(tx.commit().await?)
    }

    /// Returns a shape that is committed, or that this change has made.
    pub async fn read_shape(&self, shared: &SharedPlan) -> Result<Arc<Shape>> {
        Ok(match self.made_shapes.get(&shared.digest) {
            Some(made) => self.store.reopen_shape(made)?,
            None => self.store.shape(shared).await?,
        })
    }

    /// Returns payloads that are committed or that this change has made, in the order of `ids`.
    pub async fn read_payloads(&self, ids: &[PartId]) -> Result<Vec<ReleasePayload>> {
        let mut stored_ids = ids.to_vec();
        stored_ids.retain(|id| !self.unstored_parts.contains_key(id));
        let mut stored = self.store.packed_parts(&stored_ids).await?.into_iter();

        let mut payloads = Vec::new();
        for id in ids {
            let payload = match self.unstored_parts.get(id) {
                Some(part) => part.payload()?,
                None => ReleasePayload::unpack(&stored.next().unwrap_or_default())?,
            };
            payloads.push(payload);
        }
        Ok(payloads)
    }

    /// Puts a shape within the planner's reach, in place of the one before.
    pub async fn bring_shape(&mut self, shared: &SharedPlan) -> Result<()> {
        let shape = self.read_shape(shared).await?;
        self.shape_at_hand = Some((shared.digest, shape));
        Ok(())
    }

    /// Puts payloads within the planner's reach, until [`Self::put_payloads_away`].
    pub async fn bring_payloads(&mut self, ids: Vec<PartId>) -> Result<()> {
        let payloads = self.read_payloads(&ids).await?;
        self.payloads_at_hand.extend(ids.into_iter().zip(payloads));
        Ok(())
    }

    pub fn put_payloads_away(&mut self) {
        self.payloads_at_hand.clear();
    }

    fn is_current(&self, rendered: &Rendered, cluster: &TargetCluster) -> bool {
        let mut documents = rendered.expansion.documents.iter().zip(&rendered.versions);
        documents.all(|(document, version)| self.documents.version(*document) == Some(*version))
            && rendered
                .labels
                .is_none_or(|labels| labels == Fingerprint::of_labels(&cluster.labels))
    }
}

impl Workbench for Bench {
    type ShapeRef = MadeShape;

    fn shape(&self, digest: Digest) -> Option<Arc<Shape>> {
        let (known, shape) = self.shape_at_hand.as_ref()?;
        (*known == digest).then(|| shape.clone())
    }

    fn has_changed(&self, document: Fingerprint) -> bool {
        self.documents.has_changed(document)
    }

    fn expansion(&self, key: &ExpansionKey, cluster: &TargetCluster) -> Option<&FreshExpansion> {
        let for_key = self.rendered.get(key)?;
        let own = for_key.by_cluster.get(&cluster.name).into_iter().flatten();
        let mut candidates = own.chain(&for_key.for_all);
        let current = candidates.find(|rendered| self.is_current(rendered, cluster))?;
        Some(&current.expansion)
    }

    fn payload(&self, part: PartId) -> Option<ReleasePayload> {
        self.payloads_at_hand.get(&part).cloned()
    }

    fn add_payload(&mut self, key: &ReleaseKey, payload: ReleasePayload) -> PartId {
        let part = self.store.pack_part(&mut self.dictionaries, key, &payload);
        self.add_part(part)
    }

    fn add_shape(&mut self, shape: Shape) -> MadeShape {
        let new = self.store.new_shape(shape)?;
        let known = self.made_shapes.entry(new.shared.digest);
        Ok(known.or_insert_with(|| Arc::new(new)).clone())
    }
}
