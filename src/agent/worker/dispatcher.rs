//! Follows the stored assignment, and starts a new worker for each release whose order has changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::watch;
use towline_model::ReleaseKey;

use super::context::WorkerContext;
use super::order::{Order, PlannedOrder, plan_orders};
use super::reconcile::ReleaseWorker;
use crate::release::Redactor;
use crate::state::StoredAssignment;
use crate::status::NewOrder;
use crate::supervisor::Supervisor;

/// The task that hands out orders.
pub struct Dispatcher<'a> {
    supervisor: &'a Supervisor,
    context: Arc<WorkerContext>,
    stored: watch::Receiver<Arc<StoredAssignment>>,
    /// Receives each assignment once the workers have their orders from it.
    dispatched: &'a watch::Sender<Arc<StoredAssignment>>,
    /// The order that each release's worker has.
    orders: BTreeMap<ReleaseKey, PlannedOrder>,
}

impl<'a> Dispatcher<'a> {
    /// Starts the workers for the assignment that is in effect, and for the releases that have a
    /// ledger in the cluster.
    pub fn start(
        supervisor: &'a Supervisor,
        context: Arc<WorkerContext>,
        dispatched: &'a watch::Sender<Arc<StoredAssignment>>,
        releases_with_ledgers: Vec<ReleaseKey>,
    ) -> Self {
        let mut dispatcher = Self {
            supervisor,
            stored: context.stored.clone(),
            context,
            dispatched,
            orders: BTreeMap::new(),
        };
        dispatcher.dispatch(releases_with_ledgers);
        dispatcher
    }

    /// Runs until it is cancelled.
    pub async fn run(mut self) {
        while self.stored.changed().await.is_ok() {
            self.dispatch(Vec::new());
        }
    }

    /// Gives out the orders that have changed. A new order interrupts the old one wherever it
    /// stands.
    fn dispatch(&mut self, releases_with_ledgers: Vec<ReleaseKey>) {
        let stored = self.stored.borrow_and_update().clone();
        self.forget_finished_orphans();
        let known = releases_with_ledgers
            .into_iter()
            .chain(self.orders.keys().cloned());
        let mut changed = plan_orders(&stored, known);
        changed.retain(|key, planned| self.orders.get(key) != Some(planned));

        let assignment = &stored.assignment;
        self.context.site.monitor.set_rules(&assignment.rules);
        self.context.wanted_objects.clear();
        let rows = changed.iter().map(|(key, order)| new_row(key, order));
        let statuses = &self.context.statuses;
        statuses.start_assignment(&assignment.stamp, rows.collect());

        for (key, planned) in changed {
            let worker = ReleaseWorker {
                context: self.context.clone(),
                key: key.clone(),
                order: planned.order.clone(),
            };
            self.supervisor.start_worker(&key, worker);
            self.orders.insert(key, planned);
        }
        self.dispatched.send_replace(stored);
    }

    /// Forgets the releases that have left the assignment, once their workers are done with them.
    fn forget_finished_orphans(&mut self) {
        self.orders.retain(|key, planned| {
            planned.order != Order::Orphan || !self.supervisor.remove_finished_worker(key)
        });
    }
}

fn new_row(key: &ReleaseKey, planned: &PlannedOrder) -> NewOrder {
    let order = &planned.order;
    NewOrder {
        key: key.clone(),
        profile: order.profile().cloned(),
        generation: order.generation(),
        hold_message: planned.hold_message.clone(),
        redactor: order.release().map(Redactor::for_release),
    }
}
