//! The list of profiles, each with a count of how its clusters are doing.

use std::collections::BTreeMap;

use prost::Message;
use tokio::task::coop::consume_budget;
use towline_link::wire::v1::{self, ListProfilesRequest, ListProfilesResponse};
use towline_model::text::counted;
use towline_model::{Digest, LabelSelector, Profile, ProfileName, RevisionHistory};
use towline_plan::{ChartResolution, ProfileCounts, describe_late_failure};

use super::watch::{Items, Listing};
use crate::error::Result;
use crate::hub::Hub;
use crate::links::Connectivity;
use crate::reconciler::Fleet;
use crate::store::{self, ClusterRow, Tx};

/// The state of one `ListProfiles` call.
pub struct ProfileListing {
    request: ListProfilesRequest,
    profile_selector: LabelSelector,
    /// Only the clusters that this selects are counted.
    cluster_selector: LabelSelector,
    /// The digest of the message that was last sent for each profile.
    sent: BTreeMap<ProfileName, Digest>,
}

impl ProfileListing {
    pub fn new(request: ListProfilesRequest) -> Result<Self> {
        Ok(Self {
            profile_selector: request.selector.parse()?,
            cluster_selector: request.cluster_selector.parse()?,
            request,
            sent: BTreeMap::new(),
        })
    }

    /// Returns the requested profiles, each with the time at which it was first applied.
    async fn read_profiles(&self, tx: &mut Tx) -> store::Result<Vec<(Profile, i64)>> {
        let mut profiles = Vec::new();
        if self.request.name.is_empty() {
            profiles = tx.profiles_with_creation_times().await?;
        } else if let Ok(name) = self.request.name.parse() {
            profiles.extend(tx.profile_with_creation_time(&name).await?);
        }
        profiles.retain(|(profile, _)| self.profile_selector.matches(&profile.labels));
        Ok(profiles)
    }

    /// Adds the cluster to the tally of each profile that selects it, if the request counts it.
    fn count_cluster(
        &self,
        connectivity: &Connectivity,
        row: &ClusterRow,
        tallies: &mut BTreeMap<ProfileName, ClusterTally>,
    ) {
        if !row.cluster.is_selected_by(&self.cluster_selector) {
            return;
        }
        let snapshot = connectivity.snapshot(row);
        if self.request.connected_only && !snapshot.connected {
            return;
        }

        let summary = snapshot.summary_without_orphans(|name| tallies.contains_key(name));
        for (name, tally) in tallies {
            let placement = match snapshot.plan.placements.get(name) {
                Some(placement) if placement.matched => placement,
                _ => continue,
            };
            tally.counts.add(name, placement, &summary);

            if tally.counts.failed > 0 && tally.first_failure.is_none() {
                let mut releases = summary.releases.iter();
                let failed =
                    releases.find(|release| release.profile == name && release.has_failed());
                tally.first_failure = failed.map(|release| {
                    let message = snapshot.release_view(release).message;
                    format!("{}: {message}", row.cluster.name)
                });
            }
        }
    }
}

impl Listing for ProfileListing {
    type Item = ListProfilesResponse;

    fn is_watch(&self) -> bool {
        self.request.watch
    }

    async fn next_pass(&mut self, hub: &Hub) -> Result<Items<Self::Item>> {
        let mut tx = hub.store.read().await?;
        let fleet = hub.reconciler.fleet(&mut tx).await?;
        let profiles = self.read_profiles(&mut tx).await?;
        drop(tx);

        let mut tallies: BTreeMap<_, _> = profiles
            .iter()
            .map(|(profile, _)| (profile.name.clone(), ClusterTally::default()))
            .collect();
        if !tallies.is_empty() {
            for row in hub.store.cache.rows() {
                self.count_cluster(&hub.connectivity, &row, &mut tallies);
                consume_budget().await;
            }
        }

        let mut responses = Vec::new();
        let mut sent_earlier = std::mem::take(&mut self.sent);
        for (profile, created) in profiles {
            let name = profile.name.clone();
            let tally = tallies.remove(&name).unwrap_or_default();
            let message = profile_message(profile, created, tally, &fleet)?;
            let digest = Digest::of(&message.encode_to_vec());
            if sent_earlier.remove(&name) != Some(digest) {
                responses.push(ListProfilesResponse {
                    profile: Some(message),
                    deleted: String::new(),
                });
            }
            self.sent.insert(name, digest);
        }
        for name in sent_earlier.into_keys() {
            responses.push(ListProfilesResponse {
                profile: None,
                deleted: name.to_string(),
            });
        }
        Ok(Box::new(responses.into_iter()))
    }
}

/// How the clusters of one profile are doing.
#[derive(Default)]
struct ClusterTally {
    counts: ProfileCounts,
    /// The first failed release's message, after the name of its cluster.
    first_failure: Option<String>,
}

fn profile_message(
    profile: Profile,
    created: i64,
    tally: ClusterTally,
    fleet: &Fleet,
) -> store::Result<v1::Profile> {
    let history = fleet
        .profile_state(&profile.name)
        .map(|state| &state.history);
    let progress = history.and_then(|history| history.progress.as_ref());
    let halt_reason = progress.and_then(|progress| progress.halt_reason.clone());
    let gate = progress.and_then(|progress| progress.gate.as_ref());
    // There is room for one message, so the most basic problem goes first.
    let message = first_chart_error(&profile, fleet)
        .or(halt_reason)
        .or(tally.first_failure)
        .or(gate.map(ToString::to_string))
        .or(history.and_then(first_late_failure))
        .or(describe_pins(tally.counts));

    let counts = tally.counts;
    Ok(v1::Profile {
        name: profile.name.to_string(),
        spec_json: serde_json::to_string(&profile.spec)?,
        labels: profile.labels,
        annotations: profile.annotations,
        created,
        matched: counts.matched,
        applied: counts.applied,
        healthy: counts.healthy,
        failed: counts.failed,
        degraded: counts.degraded,
        unreachable: counts.unreachable,
        pinned: counts.pinned,
        behind: counts.behind,
        message: message.unwrap_or_default(),
        revision: history.map_or(0, |history| history.target),
        rolling: progress.is_some(),
    })
}

fn first_late_failure(history: &RevisionHistory) -> Option<String> {
    let (cluster, late) = history.failed_late_clusters().next()?;
    Some(format!("{cluster}: {}", describe_late_failure(late)))
}

fn describe_pins(counts: ProfileCounts) -> Option<String> {
    let pinned = counted(counts.pinned as usize, "cluster");
    (counts.pinned > 0).then(|| format!("pinned on {pinned}, with {} behind", counts.behind))
}

fn first_chart_error(profile: &Profile, fleet: &Fleet) -> Option<String> {
    for request in profile.static_chart_requests() {
        if let ChartResolution::Failed(error) = fleet.catalog().resolve(&request) {
            return Some(error);
        }
    }
    None
}
