//! Turns each profile's claim into the releases that are assigned, and those that wait with a reason.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::{
    ChartRequest, Digest, Feature, MAX_RELEASES_PER_CLUSTER, MAX_VALUES_PER_CLUSTER, Plan,
    ProfileName, ProfilePlacement, Release, ReleaseKey, ReleaseOptions, ReleaseState,
    ResourceValues, RevisionContent, Values, WaitingRelease, checks_of,
};

use super::claims::{Claim, Mode, Owners};
use super::{Catalog, ChartResolution};
use crate::expand::Entry;

type Obstacle = (ReleaseState, String);

pub struct PlanBuilder<'a> {
    plan: &'a Plan,
    owners: &'a Owners,
    catalog: &'a Catalog,
    previous: BTreeMap<&'a ReleaseKey, &'a Release>,
    generation: u64,
    /// These two start with all that stays assigned, so that a newcomer never pushes out a running release.
    count: usize,
    weight: usize,
    pub releases: Vec<Release>,
    pub waiting: Vec<WaitingRelease>,
    pub standings: BTreeMap<ProfileName, ProfilePlacement>,
    pub requests: BTreeSet<(ProfileName, ChartRequest)>,
}

fn rivalry(what: &str, (owner, tier): &(ProfileName, u32)) -> Obstacle {
    let remedy = format!("remove it from one of the two, or give this one a tier below {tier}");
    (
        ReleaseState::Blocked,
        format!("profile {owner} also lists the {what}, and has it; {remedy}"),
    )
}

impl<'a> PlanBuilder<'a> {
    pub fn new(plan: &'a Plan, owners: &'a Owners, catalog: &'a Catalog, generation: u64) -> Self {
        let staying = plan
            .assignment
            .releases
            .iter()
            .filter(|release| owners.releases.contains_key(&release.key));
        let previous = BTreeMap::from_iter(staying.map(|release| (&release.key, release)));
        Self {
            plan,
            owners,
            catalog,
            count: previous.len(),
            weight: previous.values().map(|release| release.weight()).sum(),
            previous,
            generation,
            releases: Vec::new(),
            waiting: Vec::new(),
            standings: BTreeMap::new(),
            requests: BTreeSet::new(),
        }
    }

    pub fn add(&mut self, claim: &Claim) {
        let mut standing = claim.standing.clone();
        let waiting = self.waiting.len();
        match (&claim.mode, claim.content) {
            (Mode::Follows | Mode::Awaits, Some(content)) => {
                self.follow(claim, content, &mut standing);
                let is_lost = |entry: &Entry| {
                    !self.owners.has(&claim.name, &entry.key)
                        || self.lost_object(claim, entry).is_some()
                };
                standing.contested = claim.expansion.entries.iter().any(is_lost);
                standing.complete = self.waiting.len() == waiting
                    && claim.mode == Mode::Follows
                    && self.prerequisite(claim).is_none();
            }
            (Mode::Frozen(reason), Some(content)) => {
                if self.rehearse(claim, content, reason) {
                    standing.behind = (*reason).to_owned();
                }
                claim
                    .running(self.plan)
                    .for_each(|release| self.keep(claim, &release.key));
            }
            (mode, _) => {
                for release in claim
                    .running(self.plan)
                    .filter(|release| self.owners.has(&claim.name, &release.key))
                {
                    self.keep(claim, &release.key);
                    if let Mode::Kept(reason) = mode {
                        self.wait(
                            claim,
                            &named(release),
                            (
                                ReleaseState::Removing,
                                format!("it is withdrawn, and stays since {reason}"),
                            ),
                        );
                    }
                }
            }
        }
        self.standings.insert(claim.name.clone(), standing);
    }

    /// What holds back every change of the profile.
    fn prerequisite(&self, claim: &Claim) -> Option<String> {
        claim.standing.prerequisites.iter().find_map(|name| match self.standings.get(name) {
            Some(standing) if standing.matched && standing.complete => None,
            Some(standing) if standing.matched => Some(format!("waiting for profile {name}, which it depends on")),
            _ => Some(format!("waiting for profile {name}, which it depends on and which does not exist; apply it")),
        })
    }

    fn follow(
        &mut self,
        claim: &Claim,
        content: &RevisionContent,
        standing: &mut ProfilePlacement,
    ) {
        let spec = &content.profile.spec;
        let prerequisite = self.prerequisite(claim);
        // The first chart that cannot go holds back those after it.
        let mut earlier: Option<String> = None;
        for (entry, wanted) in claim
            .expansion
            .entries
            .iter()
            .zip(self.wanted(claim, content))
        {
            let key = &entry.key;
            let is_owner = self.owners.has(&claim.name, key);
            let is_early = claim.mode == Mode::Awaits || claim.reserved.contains(key);
            let conflict = self.lost_object(claim, entry);
            let outcome = match wanted {
                _ if !is_owner => Err(rivalry(
                    &format!("release {key}"),
                    &self.owners.releases[key],
                )),
                _ if is_early => Err((ReleaseState::Pending, claim.standing.behind.clone())),
                Ok(_)
                    if let Some(conflict) =
                        conflict.clone().filter(|_| !spec.continue_on_conflict) =>
                {
                    Err(conflict)
                }
                Ok(release) => self.admit(
                    release,
                    prerequisite
                        .as_ref()
                        .or(earlier.as_ref().filter(|_| !key.is_resources())),
                ),
                Err(obstacle) => Err(obstacle),
            };
            match outcome {
                Ok(release) => {
                    if let (true, Ok(draft)) = (key.is_resources(), &entry.draft) {
                        standing.empty_sources.clone_from(&draft.empty_sources);
                    }
                    self.assign(release);
                    conflict
                        .into_iter()
                        .for_each(|conflict| self.wait(claim, entry, conflict));
                }
                Err(obstacle) => {
                    self.keep(claim, key);
                    self.wait(claim, entry, obstacle);
                    if !(if is_owner {
                        spec.continue_on_error
                    } else {
                        spec.continue_on_conflict
                    }) {
                        earlier.get_or_insert_with(|| {
                            format!("waiting for {key}, which comes earlier in the profile")
                        });
                    }
                }
            }
        }
        self.keep_unlisted(claim);
    }

    /// An entry that has no name may be any of them.
    fn keep_unlisted(&mut self, claim: &Claim) {
        let unlisted = Vec::from_iter(
            claim
                .keys(self.plan)
                .into_iter()
                .skip(claim.expansion.entries.len())
                .filter(|key| self.owners.has(&claim.name, key)),
        );
        unlisted.iter().for_each(|key| self.keep(claim, key));
        let Some(reason) = &claim.expansion.unnamed else {
            return;
        };
        let mut rows = Vec::from_iter(
            unlisted
                .iter()
                .filter_map(|key| self.previous.get(key))
                .map(|release| named(release)),
        );
        if let (true, Ok(key)) = (rows.is_empty(), ReleaseKey::parse("unknown", "unknown")) {
            rows.push(Entry {
                key,
                chart: String::new(),
                version: String::new(),
                draft: Err(String::new()),
            });
        }
        rows.iter()
            .for_each(|row| self.wait(claim, row, (ReleaseState::Blocked, reason.clone())));
    }

    /// Shows what would change. Whether anything would.
    fn rehearse(&mut self, claim: &Claim, content: &RevisionContent, reason: &str) -> bool {
        let entries = &claim.expansion.entries;
        let before = self.waiting.len();
        for (entry, wanted) in entries.iter().zip(self.wanted(claim, content)) {
            let running = self.plan.assignment.release(&entry.key);
            let outlook = match (wanted, running) {
                (Err((state, why)), _) => (state, format!("{reason}; {why}")),
                (Ok(wanted), Some(running)) if wanted == *running => continue,
                (Ok(_), Some(running)) if running.profile != claim.name => (
                    ReleaseState::Pending,
                    format!("{reason}; profile {} has this release", running.profile),
                ),
                (Ok(_), Some(_)) => (
                    ReleaseState::Pending,
                    format!("{reason}; the release would be changed"),
                ),
                (Ok(_), None) => (
                    ReleaseState::Pending,
                    format!("{reason}; the release would be installed"),
                ),
            };
            self.wait(claim, entry, outlook);
        }
        let standing = self.plan.standings.get(&claim.name);
        let is_dropped = |release: &&Release| {
            let is_withheld =
                standing.is_some_and(|standing| standing.withheld_note(&release.key).is_some());
            !is_withheld && entries.iter().all(|entry| entry.key != release.key)
        };
        for dropped in claim.running(self.plan).filter(is_dropped) {
            self.wait(
                claim,
                &named(dropped),
                (
                    ReleaseState::Pending,
                    format!("{reason}; the release would be uninstalled"),
                ),
            );
        }
        self.waiting.len() > before
    }

    /// Each entry as a release, if nothing of its own is in the way.
    fn wanted(
        &mut self,
        claim: &Claim,
        content: &RevisionContent,
    ) -> Vec<Result<Release, Obstacle>> {
        let mut all = Vec::from_iter(
            claim
                .expansion
                .entries
                .iter()
                .map(|entry| self.release(claim, content, entry)),
        );
        for feature in [Feature::Helm, Feature::Resources] {
            let checks = checks_of(feature, &content.profile.spec.validate_healths);
            let belongs = |entry: &Entry| {
                entry.key.is_resources() == (feature == Feature::Resources)
                    && !claim.reserved.contains(&entry.key)
            };
            let mut own = Vec::from_iter(
                all.iter_mut()
                    .zip(&claim.expansion.entries)
                    .filter(|(_, entry)| !checks.is_empty() && belongs(entry))
                    .map(|(release, _)| release),
            );
            // The last release answers for them, and does so again when any before it changes.
            let inputs = own
                .iter()
                .flat_map(|release| release.as_ref().ok())
                .map(|release| (&release.chart, &release.values, &release.patches));
            let state = Digest::of(
                serde_json::json!(Vec::from_iter(inputs))
                    .to_string()
                    .as_bytes(),
            )
            .short();
            if let Some(Ok(last)) = own.last_mut() {
                last.options.checks_after = checks;
                last.options.checked_state = state;
            }
        }
        all
    }

    fn release(
        &mut self,
        claim: &Claim,
        content: &RevisionContent,
        entry: &Entry,
    ) -> Result<Release, Obstacle> {
        let draft = entry
            .draft
            .as_ref()
            .map_err(|reason| (ReleaseState::Blocked, reason.clone()))?;
        let request = &draft.request;
        let is_resources = entry.key.is_resources();
        let is_followed = if claim.is_target {
            !draft.is_plain
        } else {
            content.pin(request).is_none()
        };
        if is_followed && !is_resources {
            self.requests.insert((claim.name.clone(), request.clone()));
        }
        let chart = match content
            .pin(request)
            .cloned()
            .map_or_else(|| self.catalog.resolve(request), ChartResolution::Ready)
        {
            ChartResolution::Ready(chart) => chart,
            ChartResolution::Fetching => {
                return Err((
                    ReleaseState::Pending,
                    format!("the hub is fetching the chart from {}", request.repository),
                ));
            }
            ChartResolution::Failed(error) => return Err((ReleaseState::Failed, error)),
        };
        let values = if is_resources {
            self.own_objects(claim, draft.objects.clone())
        } else {
            draft.values.clone()
        };
        let options = ReleaseOptions {
            after: self.all_prerequisites(claim),
            service_account: claim.service_account.clone(),
            ..draft.options.clone()
        };
        Ok(Release {
            generation: self
                .previous
                .get(&entry.key)
                .map_or(0, |release| release.generation),
            site_values: draft.site_values.clone(),
            patches: draft.patches.clone(),
            secrets: draft.secrets.clone(),
            requires: options.required_capabilities(),
            options,
            independent: content.profile.spec.continue_on_error || is_resources,
            ..Release::new(entry.key.clone(), claim.name.clone(), chart, values)
        })
    }

    /// Direct or not, since one in between may have no release to wait for.
    fn all_prerequisites(&self, claim: &Claim) -> Vec<String> {
        let mut found = BTreeSet::new();
        let mut due = Vec::from_iter(&claim.standing.prerequisites);
        while let Some(name) = due.pop() {
            if found.insert(name.to_string()) {
                due.extend(
                    self.standings
                        .get(name)
                        .into_iter()
                        .flat_map(|standing| &standing.prerequisites),
                );
            }
        }
        found.into_iter().collect()
    }

    fn own_objects(&self, claim: &Claim, mut objects: BTreeMap<String, String>) -> Values {
        objects.retain(|id, _| {
            self.owners
                .objects
                .get(id)
                .is_none_or(|(owner, _)| *owner == claim.name)
        });
        Values::new(serde_json::json!(ResourceValues { objects }).to_string())
    }

    fn lost_object(&self, claim: &Claim, entry: &Entry) -> Option<Obstacle> {
        let mut ids = entry.draft.as_ref().ok()?.objects.keys();
        ids.find_map(|id| {
            self.owners
                .objects
                .get(id)
                .filter(|(owner, _)| *owner != claim.name)
                .map(|owner| rivalry(id, owner))
        })
    }

    fn admit(&mut self, release: Release, hindrance: Option<&String>) -> Result<Release, Obstacle> {
        let previous = self.previous.get(&release.key).copied();
        if let Some(hindrance) = hindrance.filter(|_| previous != Some(&release)) {
            return Err((ReleaseState::Pending, hindrance.clone()));
        }
        let count = self.count + usize::from(previous.is_none());
        let weight = self.weight - previous.map_or(0, Release::weight) + release.weight();
        if count > MAX_RELEASES_PER_CLUSTER {
            return Err((
                ReleaseState::Failed,
                format!("the cluster is at its limit of {MAX_RELEASES_PER_CLUSTER} releases"),
            ));
        }
        if weight > MAX_VALUES_PER_CLUSTER {
            return Err((
                ReleaseState::Failed,
                format!(
                    "the cluster's values would pass their limit of {} MiB in all",
                    MAX_VALUES_PER_CLUSTER >> 20
                ),
            ));
        }
        self.count = count;
        self.weight = weight;
        Ok(release)
    }

    /// The version that is assigned stays, if the release is this profile's, without the objects that another has won.
    fn keep(&mut self, claim: &Claim, key: &ReleaseKey) {
        if let Some(running) = self
            .previous
            .get(key)
            .filter(|_| self.owners.has(&claim.name, key))
        {
            let values = if key.is_resources() {
                self.own_objects(claim, running.resources())
            } else {
                running.values.clone()
            };
            let mut kept = Release {
                profile: claim.name.clone(),
                values,
                ..Release::clone(running)
            };
            if running.profile != claim.name {
                // They were another profile's, and could lead back to this one.
                kept.options.after.clear();
            }
            self.assign(kept);
        }
    }

    fn assign(&mut self, mut release: Release) {
        if self.previous.get(&release.key) != Some(&&release) {
            release.generation = self.generation;
        }
        self.releases.push(release);
    }

    fn wait(&mut self, claim: &Claim, entry: &Entry, (state, reason): Obstacle) {
        let Entry {
            key,
            chart,
            version,
            ..
        } = entry;
        let owner = self.owners.has(&claim.name, key);
        let profile = claim.name.clone();
        self.waiting.push(WaitingRelease {
            key: key.clone(),
            profile,
            chart: chart.clone(),
            version: version.clone(),
            state,
            reason,
            owner,
        });
    }
}

/// Stands for a release that no entry lists.
fn named(release: &Release) -> Entry {
    Entry {
        key: release.key.clone(),
        chart: release.chart.name.clone(),
        version: release.chart.version.clone(),
        draft: Err(String::new()),
    }
}
