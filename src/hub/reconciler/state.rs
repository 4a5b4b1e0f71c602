//! The handles and the cache that all changes share. The other files add methods to
//! [`Reconciler`].

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::fleet::Fleet;
use super::workers::Workers;
use crate::availability::Availability;
use crate::clock::Clock;
use crate::counters::Counters;
use crate::links::Connectivity;
use crate::peers::Peers;
use crate::store::{self, RowsVersion, Store, Tx};

/// The entry point to planning. The module's documentation says how to use it.
pub struct Reconciler {
    pub(super) store: Store,
    pub(super) connectivity: Arc<Connectivity>,
    pub(super) availability: Arc<Availability>,
    pub(super) counters: Arc<Counters>,
    pub(super) peers: Arc<Peers>,
    pub(super) workers: Workers,
    pub(super) clock: Clock,
    cached_fleet: Mutex<Option<CachedFleet>>,
}

#[derive(Clone)]
struct CachedFleet {
    /// The value of [`Tx::planning_inputs_version`] at which the fleet was read.
    inputs_version: u64,
    /// The version of the rows that it was read from.
    rows_version: RowsVersion,
    fleet: Arc<Fleet>,
}

impl Reconciler {
    pub fn new(
        store: Store,
        connectivity: Arc<Connectivity>,
        availability: Arc<Availability>,
        counters: Arc<Counters>,
        peers: Arc<Peers>,
        clock: Clock,
    ) -> Self {
        Self {
            store,
            connectivity,
            availability,
            counters,
            peers,
            workers: Workers::default(),
            clock,
            cached_fleet: Mutex::default(),
        }
    }

    fn lock_cache(&self) -> MutexGuard<'_, Option<CachedFleet>> {
        self.cached_fleet
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the fleet as `tx` sees it. It is read again only when some of it has changed.
    pub async fn fleet(&self, tx: &mut Tx) -> store::Result<Arc<Fleet>> {
        let cached = self.lock_cache().clone();
        if let Some(cached) = &cached
            && tx.planning_inputs_version() == Some(cached.inputs_version)
        {
            return Ok(cached.fleet.clone());
        }

        // Most changes to the inputs are to Secrets and other documents, which are no part of it.
        let rows_version = Fleet::rows_version(tx).await?;
        let fleet = match cached {
            Some(cached) if cached.rows_version.is_same_as(&rows_version) => cached.fleet,
            _ => Arc::new(Fleet::read(tx).await?),
        };
        // A transaction that has changed the inputs has no version, since it may never commit.
        if let Some(inputs_version) = tx.planning_inputs_version() {
            *self.lock_cache() = Some(CachedFleet {
                inputs_version,
                rows_version,
                fleet: fleet.clone(),
            });
        }
        Ok(fleet)
    }

    /// Returns the fleet as it was last read, for a caller that cannot wait for the database.
    pub fn last_fleet(&self) -> Option<Arc<Fleet>> {
        Some(self.lock_cache().as_ref()?.fleet.clone())
    }
}
