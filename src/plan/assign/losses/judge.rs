//! What a plan takes away from a cluster, and which of that may go.
//!
//! A loss is judged once, by the change that causes it, even if a rollout or a pause puts it off. The verdict is kept in
//! the profile's [`Standing`], so a later change is neither asked about that loss again nor able to carry out one that
//! was withheld. An *item* is a chart's release, named by its key, or one object of `policyRefs`, named by its id.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::{KeepReason, Plan, ProfileName, ProfilePlacement, Release, ReleaseKey};

use super::claims::{Claim, Mode};
use super::{ClusterToPlan, ProfileState};

/// What the change that is being planned may take away. By default it may take anything that was not withheld before.
#[derive(Debug, Clone, Default)]
pub struct RemovalTerms {
    /// The change is an undo, which takes away only what the undone revisions introduced.
    pub is_undo: bool,
    /// With a reason, every new loss is withheld.
    pub withhold: Option<KeepReason>,
    pub reopened: Reopened,
    /// Releases that the site is known to run without an assignment. A revision that lists one does not introduce it.
    pub preexisting: BTreeSet<ReleaseKey>,
}

/// The profiles whose withheld losses are to be judged again.
#[derive(Debug, Clone, Default)]
pub struct Reopened {
    pub all: bool,
    pub profiles: BTreeSet<ProfileName>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum LossExtent {
    Release,
    /// The objects of a source of plain manifests, named here, that has come out empty.
    EmptySource(String),
    /// Some objects of plain manifests, as when an upgrade drops them from a chart.
    Objects,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LossVerdict {
    /// This change causes it.
    New,
    /// An earlier change caused it, and its time has come.
    AcceptedEarlier,
    /// This change would cause it, and may not.
    Withheld(KeepReason),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Loss {
    pub profile: ProfileName,
    pub key: ReleaseKey,
    pub extent: LossExtent,
    /// Empty for a chart.
    pub objects: Vec<String>,
    /// It waits for the cluster's turn in a rollout, or for the end of its pause.
    pub is_deferred: bool,
    pub verdict: LossVerdict,
}

impl Loss {
    /// Whether it counts towards the limits on uninstalls.
    pub fn is_uninstall(&self) -> bool {
        self.extent != LossExtent::Objects
    }

    /// Whether it takes away all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        self.key == other.key
            && other
                .objects
                .iter()
                .all(|object| self.objects.contains(object))
    }

    fn items(&self) -> Vec<String> {
        if self.key.is_resources() {
            self.objects.clone()
        } else {
            vec![self.key.to_string()]
        }
    }

    /// The part of it that concerns `items`.
    fn part(&self, items: Vec<String>, verdict: LossVerdict) -> Self {
        let mut part = Self {
            verdict,
            ..self.clone()
        };
        if self.key.is_resources() {
            if self.extent == LossExtent::Release && items.len() < self.objects.len() {
                part.extent = LossExtent::Objects;
            }
            part.objects = items;
        }
        part
    }
}

fn items_of(release: &Release) -> Vec<String> {
    if release.key.is_resources() {
        release.resources().into_keys().collect()
    } else {
        vec![release.key.to_string()]
    }
}

/// With the objects that are reserved, since those run too.
fn assigned_items(plan: &Plan) -> BTreeSet<String> {
    let assignment = &plan.assignment;
    assignment
        .releases
        .iter()
        .flat_map(items_of)
        .chain(assignment.reserved_objects.iter().cloned())
        .collect()
}

/// What `after` takes away that `before` did not. An object that passes to another profile is not lost.
pub(super) fn between(before: &Plan, after: &Plan, is_deferred: bool) -> Vec<Loss> {
    let loss = |profile: &ProfileName, key: &ReleaseKey, extent, objects| Loss {
        profile: profile.clone(),
        key: key.clone(),
        extent,
        objects,
        is_deferred,
        verdict: LossVerdict::New,
    };
    let ordered_before = BTreeSet::from_iter(
        before
            .assignment
            .removals
            .iter()
            .map(|removal| &removal.key),
    );
    let mut losses = Vec::new();
    for removal in &after.assignment.removals {
        if !removal.key.is_resources() && !ordered_before.contains(&removal.key) {
            losses.push(loss(
                &removal.profile,
                &removal.key,
                LossExtent::Release,
                Vec::new(),
            ));
        }
    }

    let mut remaining = None;
    for old in before
        .assignment
        .releases
        .iter()
        .filter(|release| release.key.is_resources())
    {
        let extent = match after.assignment.release(&old.key) {
            Some(new) if new.values == old.values => continue,
            Some(new) => emptied_source(before, after, new)
                .map_or(LossExtent::Objects, LossExtent::EmptySource),
            None if after
                .assignment
                .removals
                .iter()
                .any(|removal| removal.key == old.key) =>
            {
                LossExtent::Release
            }
            // Its profile has left it running.
            None => continue,
        };
        let remaining = remaining.get_or_insert_with(|| assigned_items(after));
        let mut objects = items_of(old);
        objects.retain(|object| !remaining.contains(object));
        if !objects.is_empty() {
            losses.push(loss(&old.profile, &old.key, extent, objects));
        }
    }
    losses
}

/// A source that was empty before is no cause of a loss, unless there is no other left.
fn emptied_source(before: &Plan, after: &Plan, release: &Release) -> Option<String> {
    let empty_now = &after.standings.get(&release.profile)?.empty_sources;
    let was_empty = |source: &String| {
        before
            .standings
            .get(&release.profile)
            .is_some_and(|standing| standing.empty_sources.contains(source))
    };
    let newly_empty = empty_now.iter().find(|source| !was_empty(source));
    newly_empty
        .or_else(|| empty_now.first().filter(|_| release.resources().is_empty()))
        .cloned()
}

/// The verdicts on one cluster's losses.
#[derive(Default)]
pub(super) struct Judgement {
    /// Those that the hub has to count or report.
    pub losses: Vec<Loss>,
    /// These two are by item.
    withheld: BTreeMap<String, (ProfileName, KeepReason)>,
    accepted: BTreeMap<String, ProfileName>,
    /// Those that go now, because the revision that brought them is undone.
    undone_items: BTreeSet<String>,
}

impl Judgement {
    /// `final_claims` are the claims as they will be when every rollout and pause has ended.
    pub fn new(
        subject: &ClusterToPlan,
        losses: &[Loss],
        final_claims: &[Claim],
        courses: &BTreeMap<ProfileName, ProfileState>,
    ) -> Self {
        let mut judgement = Self {
            withheld: still_withheld(subject, losses, final_claims),
            ..Self::default()
        };
        for loss in losses {
            judgement.judge(subject, loss, courses.get(&loss.profile));
        }
        judgement
    }

    fn judge(&mut self, subject: &ClusterToPlan, loss: &Loss, course: Option<&ProfileState>) {
        let previous = &subject.previous;
        let standing = previous.standings.get(&loss.profile);
        let was_assigned = previous
            .assignment
            .release(&loss.key)
            .map(items_of)
            .unwrap_or_default();
        let was_assigned = BTreeSet::from_iter(was_assigned);
        let mut parts = BTreeMap::<LossVerdict, Vec<String>>::new();
        for item in loss.items() {
            if self.withheld.contains_key(&item) {
                continue;
            }
            // A cluster that joins in the middle of a rollout gets the old revision first, and has nothing to lose by it.
            let is_passing = loss.is_deferred
                && !was_assigned.contains(&item)
                && !subject.orphans.contains(&loss.key);
            let introduced_by = standing.and_then(|standing| standing.introduced.get(&item));
            let is_undone = introduced_by
                .zip(course)
                .is_some_and(|(number, course)| *number > course.history.target);
            let verdict = if is_passing
                || standing.is_some_and(|standing| standing.accepted.contains(&item))
            {
                LossVerdict::AcceptedEarlier
            } else if subject.terms.is_undo && !is_undone {
                LossVerdict::Withheld(KeepReason::Undo)
            } else {
                subject
                    .terms
                    .withhold
                    .map_or(LossVerdict::New, LossVerdict::Withheld)
            };
            if let LossVerdict::Withheld(reason) = verdict {
                self.withheld
                    .insert(item.clone(), (loss.profile.clone(), reason));
            } else if loss.is_deferred {
                self.accepted.insert(item.clone(), loss.profile.clone());
            } else if is_undone {
                self.undone_items.insert(item.clone());
            }
            if verdict != LossVerdict::AcceptedEarlier || !loss.is_deferred {
                parts.entry(verdict).or_default().push(item);
            }
        }
        self.losses.extend(
            parts
                .into_iter()
                .map(|(verdict, items)| loss.part(items, verdict)),
        );
    }

    pub fn withheld_items(&self) -> BTreeSet<String> {
        self.withheld.keys().cloned().collect()
    }

    /// Writes the verdicts that a later plan needs into `plan`.
    pub fn record(&self, plan: &mut Plan) {
        for (name, standing) in &mut plan.standings {
            let accepted = self.accepted.iter().filter(|(_, profile)| *profile == name);
            standing.accepted = accepted.map(|(item, _)| item.clone()).collect();
            let withheld = self
                .withheld
                .iter()
                .filter(|(_, (profile, _))| profile == name);
            standing.withheld = withheld
                .map(|(item, (_, reason))| (item.clone(), *reason))
                .collect();
        }
        self.record_undone_items(plan);
    }

    /// A release stays on the list as long as its removal. An object stays until it is assigned again, since its site may be
    /// away for many assignments.
    /// The list changes only together with the releases or removals, so the assignment has a new stamp already.
    fn record_undone_items(&self, plan: &mut Plan) {
        plan.assignment
            .undone_items
            .extend(self.undone_items.iter().cloned());
        if plan.assignment.undone_items.is_empty() {
            return;
        }
        let assigned = assigned_items(plan);
        let assignment = &mut plan.assignment;
        let has_plain_objects = assignment
            .releases
            .iter()
            .any(|release| release.key.is_resources())
            || assignment
                .removals
                .iter()
                .any(|removal| removal.key.is_resources());
        let removals = BTreeSet::from_iter(
            assignment
                .removals
                .iter()
                .map(|removal| removal.key.to_string()),
        );
        // An object's id has a space after its kind, and a release's key has none.
        let is_loose_object =
            |item: &String| item.contains(' ') && has_plain_objects && !assigned.contains(item);
        assignment
            .undone_items
            .retain(|item| removals.contains(item) || is_loose_object(item));
    }
}

/// An item stays withheld until a profile lists it again, an operator reopens the question, or its own profile is
/// withdrawn from the cluster.
fn still_withheld(
    subject: &ClusterToPlan,
    losses: &[Loss],
    final_claims: &[Claim],
) -> BTreeMap<String, (ProfileName, KeepReason)> {
    let mut withheld = BTreeMap::new();
    if subject
        .previous
        .standings
        .values()
        .all(|standing| standing.withheld.is_empty())
    {
        return withheld;
    }
    let mut candidates = assigned_items(&subject.previous);
    candidates.extend(losses.iter().flat_map(Loss::items));
    for claim in final_claims
        .iter()
        .filter(|claim| claim.mode == Mode::Follows)
    {
        for entry in &claim.expansion.entries {
            candidates.remove(&entry.key.to_string());
            for object in entry.draft.iter().flat_map(|draft| draft.objects.keys()) {
                candidates.remove(object);
            }
        }
    }
    let reopened = &subject.terms.reopened;
    for (name, standing) in &subject.previous.standings {
        let will_match = final_claims
            .iter()
            .any(|claim| claim.name == *name && claim.standing.matched);
        if reopened.all || reopened.profiles.contains(name) || (standing.matched && !will_match) {
            continue;
        }
        for (item, reason) in standing
            .withheld
            .iter()
            .filter(|(item, _)| candidates.contains(*item))
        {
            withheld.insert(item.clone(), (name.clone(), *reason));
        }
    }
    withheld
}

/// Notes which revision brought each item that did not run before, for as long as an undo can go back past it.
///
/// Nothing is noted when a profile first comes to a cluster, since the hub may not know yet what the site runs. Gives
/// the releases for which there is a new note.
pub(super) fn record_introductions(
    subject: &ClusterToPlan,
    courses: &BTreeMap<ProfileName, ProfileState>,
    plan: &mut Plan,
) -> BTreeSet<ReleaseKey> {
    let previous = &subject.previous;
    let mut newly_noted = BTreeSet::new();
    let mut ran_before = None;
    for standing in plan.standings.values_mut() {
        standing.introduced.clear();
    }
    for release in &plan.assignment.releases {
        let Some(oldest) = courses
            .get(&release.profile)
            .and_then(|course| course.history.oldest_restorable())
        else {
            continue;
        };
        let Some(ProfilePlacement {
            revision: had,
            introduced: noted,
            ..
        }) = previous.standings.get(&release.profile)
        else {
            continue;
        };
        let Some(standing) = plan.standings.get_mut(&release.profile) else {
            continue;
        };
        let is_unchanged = previous
            .assignment
            .release(&release.key)
            .is_some_and(|old| old.values == release.values);
        if is_unchanged && noted.is_empty() {
            continue;
        }
        let is_still_installed = previous
            .assignment
            .removals
            .iter()
            .any(|removal| removal.key == release.key)
            && !subject.removed.contains(&release.key);
        let may_be_new = had.is_some()
            && !is_still_installed
            && !subject.terms.preexisting.contains(&release.key);
        for item in items_of(release) {
            let number = match noted.get(&item) {
                Some(number) => Some(*number),
                None if is_unchanged || !may_be_new => None,
                None if ran_before
                    .get_or_insert_with(|| assigned_items(previous))
                    .contains(&item) =>
                {
                    None
                }
                None => standing.revision,
            };
            if let Some(number) = number.filter(|number| *number > oldest) {
                if !noted.contains_key(&item) {
                    newly_noted.insert(release.key.clone());
                }
                standing.introduced.insert(item, number);
            }
        }
    }
    newly_noted
}
