//! Gives each release and each plain object on a cluster to exactly one profile.
//!
//! The lowest tier wins. Among equal tiers the profile that has it keeps it, and otherwise the
//! first by name wins.

use std::collections::BTreeMap;

use towline_model::{PlainObjects, Plan, ProfileName, ReleaseKey};

use super::claim::Claim;

/// The profile that has won a release or an object.
#[derive(Clone)]
pub(super) struct Owner {
    pub profile: ProfileName,
    pub tier: u32,
}

/// The owner of everything that any claim bids for.
pub(super) struct Owners {
    releases: BTreeMap<ReleaseKey, Owner>,
    /// The key is the object's id.
    objects: BTreeMap<String, Owner>,
}

impl Owners {
    pub fn settle(claims: &[Claim], previous: &Plan) -> Self {
        let mut releases = Contest::new();
        let mut objects = Contest::new();
        for release in &previous.assignment.releases {
            let holder = &release.profile;
            releases.holders.insert(release.key.clone(), holder);
            for id in release.content.object_ids().cloned() {
                objects.holders.insert(id, holder);
            }
        }
        // A profile that has won a release holds it even while it cannot be assigned.
        for waiting in previous.waiting.iter().filter(|waiting| waiting.is_owner) {
            let holder = &waiting.profile;
            releases.holders.insert(waiting.key.clone(), holder);
        }

        for claim in claims {
            for key in claim.release_keys(previous) {
                releases.bid(key.clone(), claim);
            }
            for id in claim.object_ids(previous) {
                objects.bid(id, claim);
            }
        }
        Self {
            releases: releases.winners,
            objects: objects.winners,
        }
    }

    /// `None` if no claim bids for the release.
    pub fn of_release(&self, key: &ReleaseKey) -> Option<&Owner> {
        self.releases.get(key)
    }

    /// Whether any claim bids for the release.
    pub fn is_claimed(&self, key: &ReleaseKey) -> bool {
        self.releases.contains_key(key)
    }

    pub fn owns_release(&self, profile: &ProfileName, key: &ReleaseKey) -> bool {
        self.of_release(key)
            .is_some_and(|owner| owner.profile == *profile)
    }

    /// The owner of the object `id`, if that is another profile than `profile`.
    pub fn rival_for_object(&self, profile: &ProfileName, id: &str) -> Option<&Owner> {
        self.objects
            .get(id)
            .filter(|owner| owner.profile != *profile)
    }

    /// Leaves out those of `objects` that another profile than `profile` has won.
    pub fn uncontested(&self, profile: &ProfileName, objects: &PlainObjects) -> PlainObjects {
        objects.filtered(|id, _| self.rival_for_object(profile, id).is_none())
    }
}

/// The bids for one sort of thing, named by `K`.
struct Contest<'a, K> {
    /// Who had each thing in the previous plan.
    holders: BTreeMap<K, &'a ProfileName>,
    /// The best bid so far for each thing.
    winners: BTreeMap<K, Owner>,
}

impl<K: Ord> Contest<'_, K> {
    fn new() -> Self {
        Self {
            holders: BTreeMap::new(),
            winners: BTreeMap::new(),
        }
    }

    fn bid(&mut self, key: K, claim: &Claim) {
        let bidder = Owner {
            profile: claim.profile.clone(),
            tier: claim.tier,
        };
        let wins = self
            .winners
            .get(&key)
            .is_none_or(|best| self.precedence(&key, &bidder) < self.precedence(&key, best));
        if wins {
            self.winners.insert(key, bidder);
        }
    }

    /// A sort key for a bid. The lowest wins.
    fn precedence<'o>(&self, key: &K, bidder: &'o Owner) -> (u32, bool, &'o ProfileName) {
        let is_newcomer = self.holders.get(key) != Some(&&bidder.profile);
        (bidder.tier, is_newcomer, &bidder.profile)
    }
}
