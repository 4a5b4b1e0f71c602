//! Gives each release a worker of its own, so that one that is slow or failing delays no other.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use towline_model::{CAPABILITIES, ProfileName, Release, ReleaseKey, Removal};

use super::board::Opening;
use super::stock::StoredAssignment;
use super::{Agent, worker};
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
    /// Someone at the site has taken it over.
    Hold {
        profile: Option<ProfileName>,
        generation: u64,
    },
    /// It is not in the assignment, and absence is not deletion.
    Leave,
}

impl Order {
    pub fn generation(&self) -> u64 {
        match self {
            Self::Deploy(Release { generation, .. })
            | Self::Remove(Removal { generation, .. })
            | Self::Refuse { generation, .. }
            | Self::Hold { generation, .. } => *generation,
            Self::Leave => 0,
        }
    }

    pub fn profile(&self) -> Option<&ProfileName> {
        match self {
            Self::Deploy(Release { profile, .. })
            | Self::Remove(Removal { profile, .. })
            | Self::Refuse { profile, .. } => Some(profile),
            Self::Hold { profile, .. } => profile.as_ref(),
            Self::Leave => None,
        }
    }

    /// What takes its place, still answering for its generation, and what to say of that.
    fn held(&self, previous: Option<&Release>) -> (Self, String) {
        const WAY_BACK: &str = "`towline site resume` there ends that";
        let profile = self.profile().cloned();
        let generation = self.generation();
        match previous {
            Some(old) => (
                Self::Deploy(Release {
                    generation,
                    profile: profile.unwrap_or(old.profile.clone()),
                    ..old.alone()
                }),
                format!(
                    "rolled back at the site to {} {}, and held; {WAY_BACK}",
                    old.chart.name, old.chart.version
                ),
            ),
            None => (
                Self::Hold {
                    profile,
                    generation,
                },
                format!("held at the site; {WAY_BACK}"),
            ),
        }
    }

    fn or_refusal(self) -> Self {
        let (Self::Deploy(Release {
            requires,
            profile,
            generation,
            ..
        })
        | Self::Remove(Removal {
            requires,
            profile,
            generation,
            ..
        })) = &self
        else {
            return self;
        };
        let lacking: Vec<_> = requires
            .iter()
            .filter(|name| !CAPABILITIES.contains(&name.as_str()))
            .cloned()
            .collect();
        if lacking.is_empty() {
            self
        } else {
            Self::Refuse {
                profile: profile.clone(),
                generation: *generation,
                lacking,
            }
        }
    }
}

/// With what to say of a hold. `known` are the releases that may be in the cluster.
fn orders(
    stock: &StoredAssignment,
    known: impl Iterator<Item = ReleaseKey>,
) -> BTreeMap<ReleaseKey, (Order, Option<String>)> {
    let StoredAssignment {
        assignment,
        previous,
        holds,
    } = stock;
    let removals = assignment
        .removals
        .iter()
        .map(|removal| (removal.key.clone(), Order::Remove(removal.clone())));
    let releases = assignment
        .releases
        .iter()
        .map(|release| (release.key.clone(), Order::Deploy(release.clone())));
    let decide = |(key, order): (ReleaseKey, Order)| {
        let held = stock
            .hold(&key)
            .map(|hold| order.held(previous.release(&key).filter(|_| hold.rolled_back)));
        let (order, note) = held.map_or((order, None), |(order, note)| (order, Some(note)));
        (key, (order.or_refusal(), note))
    };
    let others = known
        .chain(holds.iter().map(|hold| hold.key.clone()))
        .map(|key| (key, Order::Leave));
    others.chain(removals).chain(releases).map(decide).collect()
}

struct Worker {
    order: (Order, Option<String>),
    task: AbortOnDropHandle<()>,
}

pub struct Workers {
    agent: Arc<Agent>,
    stocks: watch::Receiver<Arc<StoredAssignment>>,
    /// Releases that had a ledger at the start.
    found: Vec<ReleaseKey>,
    workers: BTreeMap<ReleaseKey, Worker>,
}

impl Workers {
    pub fn new(agent: Arc<Agent>, found: Vec<ReleaseKey>) -> Self {
        Self {
            stocks: agent.stock.subscribe(),
            agent,
            found,
            workers: BTreeMap::new(),
        }
    }

    pub async fn run(mut self) {
        while self.stocks.changed().await.is_ok() {
            self.follow_assignment();
        }
    }

    /// A new order interrupts the old one wherever it stands.
    pub fn follow_assignment(&mut self) {
        let stock = self.stocks.borrow_and_update().clone();
        let assignment = &stock.assignment;
        self.workers
            .retain(|_, worker| !(worker.order.0 == Order::Leave && worker.task.is_finished()));
        let mut orders = orders(
            &stock,
            self.found.drain(..).chain(self.workers.keys().cloned()),
        );
        orders.retain(|key, order| {
            self.workers
                .get(key)
                .is_none_or(|worker| worker.order != *order)
        });
        let opening = |(key, (order, hold)): (&ReleaseKey, &(Order, Option<String>))| {
            let redactor = if let Order::Deploy(release) = order {
                Some(Redactor::for_release(release))
            } else {
                None
            };
            Opening {
                key: key.clone(),
                profile: order.profile().cloned(),
                generation: order.generation(),
                hold: hold.clone(),
                redactor,
            }
        };
        self.agent.site.monitor.set_rules(&assignment.rules);
        self.agent
            .board
            .open(&assignment.stamp, orders.iter().map(opening).collect());
        for (key, order) in orders {
            let previous = self.workers.remove(&key).map(|worker| worker.task);
            previous.iter().for_each(AbortOnDropHandle::abort);
            let work = worker::run(self.agent.clone(), key.clone(), order.0.clone());
            let task = tokio::spawn(async move {
                // An abort takes effect at the task's next await, and two must never write at once.
                if let Some(previous) = previous {
                    _ = previous.await;
                }
                work.await;
            });
            self.workers.insert(
                key,
                Worker {
                    order,
                    task: AbortOnDropHandle::new(task),
                },
            );
        }
        self.agent.followed.send_replace(stock);
    }
}

#[cfg(test)]
mod tests {
    use towline_model::{Assignment, HELM_RELEASE, ReleaseOptions};

    use super::*;
    use crate::stock::Hold;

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
        let removals = vec![
            removal("a", HELM_RELEASE),
            removal("b", "teleport"),
            removal("d", HELM_RELEASE),
        ];
        let stock = StoredAssignment {
            assignment: Assignment {
                removals,
                ..Assignment::default()
            }
            .into(),
            holds: vec![Hold {
                key: key("d"),
                rolled_back: false,
            }],
            ..StoredAssignment::default()
        };
        let orders = orders(&stock, ["a", "b", "c"].map(key).into_iter());
        assert!(matches!(orders[&key("a")].0, Order::Remove(_)));
        assert!(
            matches!(&orders[&key("b")].0, Order::Refuse { lacking, .. } if lacking == &["teleport"])
        );
        assert_eq!(orders[&key("c")].0, Order::Leave);
        assert!(matches!(
            orders[&key("d")],
            (Order::Hold { generation: 1, .. }, Some(_))
        ));
    }
}
