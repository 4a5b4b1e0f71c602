//! The lists other than of clusters and releases. Each comes from one consistent view of the database.

use std::collections::BTreeMap;
use std::sync::Arc;

use prost::Message;
use tonic::Status;
use towline_link::wire::v1::{
    self, ListEventsRequest, ListEventsResponse, ListHealthRulesResponse, ListProfilesRequest,
    ListProfilesResponse, ListSecretsResponse,
};
use towline_model::{Digest, HealthRule, Profile, ProfileName, Secret, Selector};
use towline_plan::{ChartResolution, ProfileCounts};

use super::rows::admits;
use super::watch::{Items, Pass};
use crate::Hub;
use crate::change::event;
use crate::observed::Observed;
use crate::store::{self, Row};

/// Each with the first failure that any cluster shows.
fn tally(
    hub: &Hub,
    rows: Vec<Arc<Row>>,
    profiles: &[(Profile, i64)],
) -> BTreeMap<ProfileName, (ProfileCounts, Option<String>)> {
    let mut tallies = BTreeMap::from_iter(
        profiles
            .iter()
            .map(|(profile, _)| (profile.name.clone(), (ProfileCounts::default(), None))),
    );
    for row in rows {
        let Observed { row, view, .. } =
            Observed::narrowed(hub, row, |name| tallies.contains_key(name));
        for (name, (counts, failure)) in &mut tallies {
            let Some(standing) = row
                .placement
                .shape
                .outline
                .standings
                .get(name)
                .filter(|standing| standing.matched)
            else {
                continue;
            };
            counts.add(name, standing, &view);
            if counts.failed > 0 && failure.is_none() {
                let failed = view
                    .releases
                    .iter()
                    .find(|release| release.profile == *name && release.has_failed());
                *failure = failed.map(|failed| format!("{}: {}", row.cluster.name, failed.message));
            }
        }
    }
    tallies
}

/// With what it last sent.
pub struct Profiles(pub ListProfilesRequest, pub BTreeMap<ProfileName, Digest>);

impl Pass for Profiles {
    type Item = ListProfilesResponse;

    async fn next(&mut self, hub: &Arc<Hub>) -> Result<Items<Self::Item>, Status> {
        let selector: Selector = self.0.selector.parse().map_err(crate::invalid)?;
        let mut tx = hub.store.read().await?;
        let fleet = hub.fleet(&mut tx).await?;
        let mut profiles = tx.dated_profiles().await?;
        profiles.retain(|(profile, _)| {
            admits(&self.0.name, profile.name.as_str()) && selector.matches(&profile.labels)
        });
        let clusters = self
            .0
            .cluster_selector
            .parse::<Selector>()
            .map_err(crate::invalid)?;
        let mut rows = tx.rows();
        rows.retain(|row| {
            !profiles.is_empty()
                && (clusters.is_empty() || clusters.matches(&row.cluster.all_labels()))
                && (!self.0.connected_only || hub.contact(&row.cluster).connected)
        });
        let mut tallies = tally(hub, rows, &profiles);
        let mut listed = Vec::new();
        let mut sent = std::mem::take(&mut self.1);
        for (profile, created) in profiles {
            let (
                ProfileCounts {
                    matched,
                    applied,
                    healthy,
                    failed,
                    degraded,
                    unreachable,
                },
                failure,
            ) = tallies.remove(&profile.name).unwrap_or_default();
            let unavailable = profile.plain_requests().find_map(|request| {
                match fleet.planner.catalog.resolve(&request) {
                    ChartResolution::Failed(error) => Some(error),
                    _ => None,
                }
            });
            let history = fleet
                .planner
                .courses()
                .find(|course| course.profile.name == profile.name)
                .map(|course| &course.history);
            let progress = history.and_then(|history| history.progress.as_ref());
            let (halted, gate) = progress
                .map(|progress| {
                    (
                        progress.halted.clone(),
                        progress.gate.as_ref().map(ToString::to_string),
                    )
                })
                .unwrap_or_default();
            let item = v1::Profile {
                name: profile.name.to_string(),
                spec_json: serde_json::to_string(&profile.spec).map_err(store::Error::from)?,
                labels: profile.labels,
                annotations: profile.annotations,
                created,
                matched,
                applied,
                healthy,
                failed,
                degraded,
                unreachable,
                message: unavailable
                    .or(halted)
                    .or(failure)
                    .or(gate)
                    .unwrap_or_default(),
                revision: history.map_or(0, |history| history.target),
                rolling: progress.is_some(),
            };
            let digest = Digest::of(&item.encode_to_vec());
            if sent.remove(&profile.name) != Some(digest) {
                listed.push(ListProfilesResponse {
                    profile: Some(item),
                    deleted: String::new(),
                });
            }
            self.1.insert(profile.name, digest);
        }
        listed.extend(sent.into_keys().map(|name| ListProfilesResponse {
            profile: None,
            deleted: name.to_string(),
        }));
        Ok(Box::new(listed.into_iter()))
    }
}

/// Its `after` moves on.
pub struct Events(pub ListEventsRequest);

impl Pass for Events {
    type Item = ListEventsResponse;

    async fn next(&mut self, hub: &Arc<Hub>) -> Result<Items<Self::Item>, Status> {
        let mut tx = hub.store.read().await?;
        let ListEventsRequest {
            cluster,
            after,
            limit,
            ..
        } = &mut self.0;
        let span = tx.event_span().await?;
        let mut events = Vec::new();
        if *after != 0 && !span.contains(after) {
            let cause = if *after > *span.end() {
                "the hub's database was put back"
            } else {
                "the hub has dropped some, or was restored"
            };
            let lost = event(
                "",
                true,
                "EventsLost",
                &format!("events after {after} may be missing, since {cause}"),
            );
            *after = if *after > *span.end() { 0 } else { *after };
            events.push((*after, lost));
        }
        let limit = Some(std::mem::take(limit))
            .filter(|limit| *limit > 0)
            .map_or(i64::MAX, Into::into);
        events.extend(
            tx.events(&cluster.replace('\0', " "), *after, limit)
                .await?,
        );
        *after = *span.end();
        let item = |(
            sequence,
            store::Event {
                time,
                cluster,
                warning,
                reason,
                message,
                count,
                release,
            },
        )| {
            let event = v1::Event {
                time,
                cluster,
                warning,
                reason,
                message,
                count: count as u64,
                sequence,
                release,
            };
            ListEventsResponse { event: Some(event) }
        };
        Ok(Box::new(events.into_iter().map(item)))
    }
}

pub async fn secrets(hub: &Hub, name: &str) -> Result<Vec<ListSecretsResponse>, Status> {
    let secrets = hub
        .store
        .read()
        .await?
        .all::<Secret>()
        .await?
        .into_iter()
        .filter(|secret| admits(name, secret.id.name.as_str()));
    Ok(secrets
        .map(|secret| ListSecretsResponse {
            secret: Some(v1::SecretName {
                namespace: secret.id.namespace.to_string(),
                name: secret.id.name.to_string(),
            }),
            keys: secret.data.expose().keys().cloned().collect(),
            r#type: secret.type_,
        })
        .collect())
}

pub async fn rules(hub: &Hub, name: &str) -> Result<Vec<ListHealthRulesResponse>, Status> {
    let rules = hub
        .store
        .read()
        .await?
        .all::<HealthRule>()
        .await?
        .into_iter()
        .filter(|manifest| admits(name, manifest.rule.name.as_str()));
    let item = |HealthRule {
                    labels,
                    annotations,
                    rule,
                }| ListHealthRulesResponse {
        rule: Some((&rule).into()),
        labels,
        annotations,
    };
    Ok(rules.map(item).collect())
}
