//! What each profile wants on a cluster, and who gets what two of them want.

use std::collections::BTreeMap;
use std::rc::Rc;

use towline_model::{
    DEFAULT_TIER, Plan, ProfileName, ProfilePlacement, Release, ReleaseKey, RevisionContent,
};

use crate::expand::Expansion;

pub const DRY_RUN: &str = "syncMode is DryRun";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Mode {
    Follows,
    /// Its first revision has not reached the cluster.
    Awaits,
    /// Nothing of it changes, for this reason, and what would is shown.
    Frozen(&'static str),
    /// `OneTime`, and done.
    Once,
    /// It is withdrawn, and cannot go yet for this reason.
    Kept(String),
}

pub struct Claim<'a> {
    pub name: ProfileName,
    pub tier: u32,
    /// From the profile as it stands and not from a revision, so that no undo gives a tenant the agent's rights back.
    pub service_account: String,
    pub mode: Mode,
    pub content: Option<&'a RevisionContent>,
    /// Whether `content` is the profile's newest.
    pub is_target: bool,
    pub expansion: Rc<Expansion>,
    /// The entries that are from a revision still to come.
    pub reserved: Vec<ReleaseKey>,
    pub standing: ProfilePlacement,
}

/// Of a profile that is no longer for the cluster, and still has releases assigned there.
pub fn withdrawn_standing(name: &ProfileName, previous: &Plan) -> ProfilePlacement {
    let before = previous.standings.get(name).cloned().unwrap_or_default();
    ProfilePlacement {
        matched: false,
        revision: None,
        behind: String::new(),
        ..before
    }
}

impl Claim<'_> {
    pub fn kept(name: &ProfileName, previous: &Plan, reason: &str) -> Self {
        Self {
            name: name.clone(),
            tier: DEFAULT_TIER,
            service_account: String::new(),
            mode: Mode::Kept(reason.to_owned()),
            content: None,
            is_target: false,
            expansion: Rc::default(),
            reserved: Vec::new(),
            standing: withdrawn_standing(name, previous),
        }
    }

    pub fn is_active(&self) -> bool {
        matches!(self.mode, Mode::Follows | Mode::Awaits)
    }

    /// Whether it asks for this object of `policyRefs`, and is free to take it.
    pub fn lists_object(&self, id: &str) -> bool {
        let mut drafts = self.expansion.entries.iter().flat_map(|entry| &entry.draft);
        self.mode == Mode::Follows && drafts.any(|draft| draft.objects.contains_key(id))
    }

    pub fn running<'p>(&self, previous: &'p Plan) -> impl Iterator<Item = &'p Release> {
        previous
            .assignment
            .releases
            .iter()
            .filter(|release| release.profile == self.name)
    }

    /// Those that it lists, then those that it keeps without listing them.
    pub fn keys<'k>(&'k self, previous: &'k Plan) -> Vec<&'k ReleaseKey> {
        let listed = self
            .expansion
            .entries
            .iter()
            .filter(|_| self.is_active())
            .map(|entry| &entry.key);
        let keeps = |key: &&ReleaseKey| {
            self.mode != Mode::Follows || (self.expansion.unnamed.is_some() && !key.is_resources())
        };
        let mut keys = Vec::from_iter(listed);
        let kept = Vec::from_iter(
            self.running(previous)
                .map(|release| &release.key)
                .filter(keeps)
                .filter(|key| !keys.contains(key)),
        );
        keys.extend(kept);
        keys
    }

    /// Of its `policyRefs`.
    fn objects(&self, previous: &Plan) -> Vec<String> {
        let entry = self
            .expansion
            .entries
            .iter()
            .find(|entry| entry.key.is_resources());
        match entry.map(|entry| &entry.draft) {
            Some(Ok(draft)) if self.mode == Mode::Follows => {
                draft.objects.keys().cloned().collect()
            }
            None if self.mode == Mode::Follows => Vec::new(),
            _ => self
                .running(previous)
                .flat_map(|release| release.resources().into_keys())
                .collect(),
        }
    }
}

/// Each with its profile's tier.
pub struct Owners {
    pub releases: BTreeMap<ReleaseKey, (ProfileName, u32)>,
    pub objects: BTreeMap<String, (ProfileName, u32)>,
}

/// The lowest tier wins. Among equals the holder stays, and then it goes by name.
fn award<K: Ord>(
    bids: impl Iterator<Item = (K, (ProfileName, u32))>,
    holders: &BTreeMap<K, &ProfileName>,
) -> BTreeMap<K, (ProfileName, u32)> {
    let mut owners = BTreeMap::<K, (ProfileName, u32)>::new();
    for (key, bid) in bids {
        let rank = |(name, tier): &(ProfileName, u32)| {
            (*tier, holders.get(&key) != Some(&name), name.clone())
        };
        if owners.get(&key).is_none_or(|best| rank(&bid) < rank(best)) {
            owners.insert(key, bid);
        }
    }
    owners
}

impl Owners {
    pub fn settle(claims: &[Claim], previous: &Plan) -> Self {
        let assigned = previous
            .assignment
            .releases
            .iter()
            .map(|release| (release.key.clone(), &release.profile));
        let promised = previous
            .waiting
            .iter()
            .filter(|waiting| waiting.owner)
            .map(|waiting| (waiting.key.clone(), &waiting.profile));
        let applied = previous.assignment.releases.iter().flat_map(|release| {
            release
                .resources()
                .into_keys()
                .map(|id| (id, &release.profile))
        });
        let bid = |claim: &Claim| (claim.name.clone(), claim.tier);
        let releases = claims.iter().flat_map(|claim| {
            claim
                .keys(previous)
                .into_iter()
                .map(|key| (key.clone(), bid(claim)))
        });
        let objects = claims.iter().flat_map(|claim| {
            claim
                .objects(previous)
                .into_iter()
                .map(|id| (id, bid(claim)))
        });
        Self {
            releases: award(releases, &assigned.chain(promised).collect()),
            objects: award(objects, &applied.collect()),
        }
    }

    pub fn has(&self, profile: &ProfileName, key: &ReleaseKey) -> bool {
        self.releases
            .get(key)
            .is_some_and(|(owner, _)| owner == profile)
    }
}
