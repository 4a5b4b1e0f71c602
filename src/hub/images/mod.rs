//! Finds the images of releases, keeps them in the blob store, and hands them to sites.
//!
//! Nothing happens until a site or `bundle create` asks, so a fleet that uses no image store costs
//! nothing. Start at `transfer`, which answers one such caller. It gets the list from `release`,
//! which renders the release, asks `rules` where each image may come from, and has `fetch` bring it
//! into the `blob_store`. `deltas` makes the deltas, and `collect` deletes what nothing uses.
//!
//! Many sites want the same at once, so each step's result is kept in `shared`.

mod blob_store;
mod collect;
mod deltas;
mod fetch;
mod release;
mod rules;
mod shared;
mod transfer;

use std::sync::Arc;

use tokio::sync::{Mutex, RwLock, Semaphore};

pub use self::blob_store::{BlobLocation, BlobStore, InvalidBlobLocation};
use self::fetch::FetchJob;
pub use self::fetch::{MAX_MANIFESTS, check_layer};
use self::release::FindJob;
use self::rules::ImageRules;
use self::shared::SharedJobs;
pub use self::transfer::TransferCaller;
use crate::content::Archives;
use crate::counters::Counters;
use crate::reconciler::Reconciler;
use crate::store::Store;

const MAX_RENDERS_AT_ONCE: usize = 2;

/// The hub's part in getting images to sites.
pub struct Images {
    pub blobs: BlobStore,
    store: Store,
    reconciler: Arc<Reconciler>,
    archives: Arc<Archives>,
    counters: Arc<Counters>,
    rules: Mutex<Option<Arc<ImageRules>>>,
    finds: SharedJobs<FindJob>,
    render_slots: Semaphore,
    fetches: SharedJobs<FetchJob>,
    deltas: deltas::DeltaQueue,
    /// Whoever stores blobs that the database does not name yet holds this for reading, so that
    /// they are not collected meanwhile.
    collection: RwLock<()>,
}

impl Images {
    pub fn new(
        blobs: BlobStore,
        store: Store,
        reconciler: Arc<Reconciler>,
        archives: Arc<Archives>,
        counters: Arc<Counters>,
    ) -> Self {
        Self {
            blobs,
            store,
            reconciler,
            archives,
            counters,
            rules: Mutex::default(),
            finds: SharedJobs::default(),
            render_slots: Semaphore::new(MAX_RENDERS_AT_ONCE),
            fetches: SharedJobs::default(),
            deltas: deltas::DeltaQueue::default(),
            collection: RwLock::default(),
        }
    }
}
