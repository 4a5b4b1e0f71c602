//! Decides what each release's worker has to do, from the stored assignment. There is no I/O here.

use std::collections::BTreeMap;

use towline_model::{AGENT_CAPABILITIES, ProfileName, Release, ReleaseKey, Removal};

use crate::state::StoredAssignment;

const HOW_TO_RESUME: &str = "`towline site resume` there ends that";

/// What a worker has to do with its release.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Order {
    Deploy(Release),
    Remove(Removal),
    /// Change nothing. The assignment needs something that this agent cannot do, and doing the
    /// rest of it could do harm.
    Refuse {
        profile: ProfileName,
        generation: u64,
        missing_capabilities: Vec<String>,
    },
    /// Change nothing, since someone at the site has taken the release over.
    Hold {
        /// `None` if the release is not in the assignment.
        profile: Option<ProfileName>,
        generation: u64,
    },
    /// Change nothing. The release is not in the assignment, and absence is not deletion.
    Orphan,
}

/// An order, with what the status says about the hold that it results from.
#[derive(Debug, PartialEq, Eq)]
pub struct PlannedOrder {
    pub order: Order,
    /// `None` if the release is not held.
    pub hold_message: Option<String>,
}

impl Order {
    /// Returns the generation that the worker's status answers for.
    pub fn generation(&self) -> u64 {
        match self {
            Self::Deploy(release) => release.generation,
            Self::Remove(removal) => removal.generation,
            Self::Refuse { generation, .. } | Self::Hold { generation, .. } => *generation,
            Self::Orphan => 0,
        }
    }

    /// Returns the profile that the assignment names for the release, if it names one.
    pub fn profile(&self) -> Option<&ProfileName> {
        match self {
            Self::Deploy(release) => Some(&release.profile),
            Self::Remove(removal) => Some(&removal.profile),
            Self::Refuse { profile, .. } => Some(profile),
            Self::Hold { profile, .. } => profile.as_ref(),
            Self::Orphan => None,
        }
    }

    /// Returns the release, if the order is to deploy one.
    pub fn release(&self) -> Option<&Release> {
        match self {
            Self::Deploy(release) => Some(release),
            _ => None,
        }
    }

    /// Turns the order into a refusal if it requires a capability that this agent lacks.
    fn refuse_if_unsupported(self) -> Self {
        let (required, profile) = match &self {
            Self::Deploy(release) => (&release.requires, &release.profile),
            Self::Remove(removal) => (&removal.requires, &removal.profile),
            _ => return self,
        };
        let missing_capabilities: Vec<_> = required
            .iter()
            .filter(|name| !AGENT_CAPABILITIES.contains(&name.as_str()))
            .cloned()
            .collect();
        if missing_capabilities.is_empty() {
            return self;
        }
        Self::Refuse {
            profile: profile.clone(),
            generation: self.generation(),
            missing_capabilities,
        }
    }
}

/// Returns the order for each release that is assigned, removed or held, and for each of `known`,
/// which are the releases that may be in the cluster.
pub fn plan_orders(
    stored: &StoredAssignment,
    known: impl Iterator<Item = ReleaseKey>,
) -> BTreeMap<ReleaseKey, PlannedOrder> {
    // For each release, a later insertion replaces an earlier one.
    let mut orders = BTreeMap::new();
    let held = stored.holds.iter().map(|hold| hold.key.clone());
    for key in known.chain(held) {
        orders.insert(key, Order::Orphan);
    }
    for removal in &stored.assignment.removals {
        orders.insert(removal.key.clone(), Order::Remove(removal.clone()));
    }
    for release in &stored.assignment.releases {
        orders.insert(release.key.clone(), Order::Deploy(release.clone()));
    }

    let mut planned_orders = BTreeMap::new();
    for (key, order) in orders {
        let mut planned = apply_hold(stored, &key, order);
        planned.order = planned.order.refuse_if_unsupported();
        planned_orders.insert(key, planned);
    }
    planned_orders
}

/// Replaces the hub's order if the release is held. The new order answers for the same generation.
fn apply_hold(stored: &StoredAssignment, key: &ReleaseKey, order: Order) -> PlannedOrder {
    let Some(hold) = stored.hold(key) else {
        return PlannedOrder {
            order,
            hold_message: None,
        };
    };

    let profile = order.profile().cloned();
    let generation = order.generation();
    if hold.rolled_back
        && let Some(previous) = stored.previous.release(key)
    {
        let release = Release {
            generation,
            profile: profile.unwrap_or_else(|| previous.profile.clone()),
            ..previous.without_prerequisites()
        };
        let chart = previous.content.encoded_chart();
        let message = format!(
            "rolled back at the site to {} {}, and held; {HOW_TO_RESUME}",
            chart.name, chart.version
        );
        PlannedOrder {
            order: Order::Deploy(release),
            hold_message: Some(message),
        }
    } else {
        PlannedOrder {
            order: Order::Hold {
                profile,
                generation,
            },
            hold_message: Some(format!("held at the site; {HOW_TO_RESUME}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use towline_model::{Assignment, HELM_RELEASE_CAPABILITY, ReleaseOptions};

    use super::*;
    use crate::state::Hold;

    fn key(name: &str) -> ReleaseKey {
        ReleaseKey::parse("ns", name).unwrap()
    }

    fn removal(name: &str, required_capability: &str) -> Removal {
        Removal {
            key: key(name),
            profile: "p".parse().unwrap(),
            generation: 1,
            options: ReleaseOptions::default(),
            independent: false,
            requires: [required_capability.to_owned()].into(),
        }
    }

    #[test]
    fn only_an_explicit_removal_that_is_understood_removes() {
        let assignment = Assignment {
            removals: vec![
                removal("removed", HELM_RELEASE_CAPABILITY),
                removal("unsupported", "teleport"),
                removal("held", HELM_RELEASE_CAPABILITY),
            ],
            ..Assignment::default()
        };
        let stored = StoredAssignment {
            assignment: assignment.into(),
            holds: vec![Hold {
                key: key("held"),
                rolled_back: false,
            }],
            ..StoredAssignment::default()
        };
        let known = ["removed", "unsupported", "absent"].map(key);

        let orders = plan_orders(&stored, known.into_iter());

        let refusal = Order::Refuse {
            profile: "p".parse().unwrap(),
            generation: 1,
            missing_capabilities: vec!["teleport".to_owned()],
        };
        let hold = Order::Hold {
            profile: "p".parse().ok(),
            generation: 1,
        };
        for (name, expected) in [
            (
                "removed",
                Order::Remove(removal("removed", HELM_RELEASE_CAPABILITY)),
            ),
            ("unsupported", refusal),
            ("absent", Order::Orphan),
            ("held", hold),
        ] {
            let planned = &orders[&key(name)];
            assert_eq!(planned.order, expected, "{name}");
            assert_eq!(planned.hold_message.is_some(), name == "held", "{name}");
        }
    }
}
