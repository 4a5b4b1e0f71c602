//! Gives each release a worker of its own, so that one that is slow or failing delays no other.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::board::Opening;
use super::{Agent, worker};
use crate::model::{Assignment, CAPABILITIES, ProfileName, Release, ReleaseKey, Removal};
use crate::release::Redactor;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Order {
    Deploy(Release),
    Remove(Removal),
    /// The entry needs something that this agent cannot do. Doing the rest of it could do harm.
    Refuse {
        profile: ProfileName,
        generation: u64,
        lacking: Vec<String>,
    },
    /// It is not in the assignment, and absence is not deletion.
    Leave,
}

impl Order {
    pub fn generation(&self) -> u64 {
        match self {
            Self::Deploy(Release { generation, .. })
            | Self::Remove(Removal { generation, .. })
            | Self::Refuse { generation, .. } => *generation,
            Self::Leave => 0,
        }
    }

    pub fn profile(&self) -> Option<&ProfileName> {
        match self {
            Self::Deploy(Release { profile, .. })
            | Self::Remove(Removal { profile, .. })
            | Self::Refuse { profile, .. } => Some(profile),
            Self::Leave => None,
        }
    }

    fn or_refusal(self) -> Self {
        let (Self::Deploy(Release { requires, profile, generation, .. })
        | Self::Remove(Removal { requires, profile, generation, .. })) = &self
        else {
            return self;
        };
        let lacking: Vec<_> = requires.iter().filter(|name| !CAPABILITIES.contains(&name.as_str())).cloned().collect();
        if lacking.is_empty() {
            self
        } else {
            Self::Refuse { profile: profile.clone(), generation: *generation, lacking }
        }
    }
}

/// `known` are the releases that may be in the cluster.
fn orders(assignment: &Assignment, known: impl Iterator<Item = ReleaseKey>) -> BTreeMap<ReleaseKey, Order> {
    let removals = assignment.removals.iter().map(|removal| (removal.key.clone(), Order::Remove(removal.clone())));
    let releases = assignment.releases.iter().map(|release| (release.key.clone(), Order::Deploy(release.clone())));
    known
        .map(|key| (key, Order::Leave))
        .chain(removals)
        .chain(releases)
        .map(|(key, order)| (key, order.or_refusal()))
        .collect()
}

struct Worker {
    order: Order,
    task: AbortOnDropHandle<()>,
}

pub struct Workers {
    agent: Arc<Agent>,
    assignments: watch::Receiver<Arc<Assignment>>,
    /// Releases that had a ledger at the start.
    found: Vec<ReleaseKey>,
    workers: BTreeMap<ReleaseKey, Worker>,
}

impl Workers {
    pub fn new(agent: Arc<Agent>, found: Vec<ReleaseKey>) -> Self {
        Self { assignments: agent.assignment.subscribe(), agent, found, workers: BTreeMap::new() }
    }

    pub async fn run(mut self) {
        while self.assignments.changed().await.is_ok() {
            self.follow_assignment();
        }
    }

    /// A new order interrupts the old one wherever it stands.
    pub fn follow_assignment(&mut self) {
        let assignment = self.assignments.borrow_and_update().clone();
        self.workers.retain(|_, worker| !(worker.order == Order::Leave && worker.task.is_finished()));
        let mut orders = orders(&assignment, self.found.drain(..).chain(self.workers.keys().cloned()));
        orders.retain(|key, order| self.workers.get(key).is_none_or(|worker| worker.order != *order));
        let opening = |(key, order): (&ReleaseKey, &Order)| {
            let redactor = if let Order::Deploy(release) = order { Some(Redactor::for_release(release)) } else { None };
            Opening { key: key.clone(), profile: order.profile().cloned(), generation: order.generation(), redactor }
        };
        self.agent.site.monitor.set_rules(&assignment.rules);
        self.agent.board.open(&assignment.stamp, orders.iter().map(opening).collect());
        for (key, order) in orders {
            let previous = self.workers.remove(&key).map(|worker| worker.task);
            previous.iter().for_each(AbortOnDropHandle::abort);
            let work = worker::run(self.agent.clone(), key.clone(), order.clone());
            let task = tokio::spawn(async move {
                // An abort takes effect at the task's next await, and two must never write at once.
                if let Some(previous) = previous {
                    _ = previous.await;
                }
                work.await;
            });
            self.workers.insert(key, Worker { order, task: AbortOnDropHandle::new(task) });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{HELM_RELEASE, ReleaseOptions};

    #[test]
    fn only_an_explicit_removal_that_is_understood_removes() {
        let key = |name| ReleaseKey::parse("ns", name).unwrap();
        let removal = |name, capability: &str| Removal {
            key: key(name),
            profile: "p".parse().unwrap(),
            generation: 1,
            options: ReleaseOptions::default(),
            independent: false,
            requires: [capability.to_owned()].into(),
        };
        let assignment = Assignment {
            removals: vec![removal("a", HELM_RELEASE), removal("b", "teleport")],
            ..Assignment::default()
        };
        let orders = orders(&assignment, ["a", "b", "c"].map(key).into_iter());
        assert!(matches!(orders[&key("a")], Order::Remove(_)));
        assert!(matches!(&orders[&key("b")], Order::Refuse { lacking, .. } if lacking == &["teleport"]));
        assert_eq!(orders[&key("c")], Order::Leave);
    }
}
