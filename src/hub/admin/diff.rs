//! `diff` and dry runs. The change is made in a transaction that is never committed, and plans are compared as they
//! will be when every rollout has ended.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future, stream};
use prost::Message;
use tonic::Status;
use towline_artifacts::source::Download;
use towline_link::wire;
use towline_link::wire::v1::{
    AppliedObject, DiffRequest, DiffResponse, Preview, ReleaseChange, SetChoice,
};
use towline_model::manifest::Manifests;
use towline_model::{
    Assignment, CatalogEntry, ChartLookup, ClusterName, Digest, Document, PREVIEW, Plan, Profile,
};
use towline_plan::{ChangeEffect, ChartResolution, Horizon, PlanDifference, PlanOutline};

use super::manifests;
use crate::change::{Change, Confirmation, catalog};
use crate::planning::{BATCH, Planning};
use crate::store::{Cluster, Tx};
use crate::{Hub, fetcher, remote};

const PARALLEL_CLUSTERS: usize = 8;
const FETCH_PATIENCE: Duration = Duration::from_secs(60);

pub fn describe(
    PlanDifference {
        key,
        profile,
        effect,
        from,
        to,
        obstacle,
        removed_objects,
    }: PlanDifference,
) -> ReleaseChange {
    let effect = format!("{effect:?}").to_lowercase();
    ReleaseChange {
        key: Some((&key).into()),
        profile: profile.to_string(),
        effect,
        from,
        to,
        note: obstacle,
        removed_objects,
        ..ReleaseChange::default()
    }
}

/// Changes that differ in nothing but their cluster.
#[derive(Default)]
struct Groups(BTreeMap<(String, Digest), ReleaseChange>);

impl Groups {
    fn add(&mut self, cluster: &ClusterName, change: ReleaseChange) {
        let order = format!("{} {:?}", change.profile, change.key);
        self.0
            .entry((order, Digest::of(&change.encode_to_vec())))
            .or_insert(change)
            .clusters
            .push(cluster.to_string());
    }

    fn sorted(self) -> Vec<ReleaseChange> {
        let mut changes = Vec::from_iter(self.0);
        changes
            .iter_mut()
            .for_each(|(_, change)| change.clusters.sort());
        changes.sort_by_key(|((order, _), change)| (order.clone(), change.clusters[0].clone()));
        changes.into_iter().map(|(_, change)| change).collect()
    }
}

/// Visits each cluster, or `only` that one, with its plan as it will be.
async fn each_outlook(
    change: &mut Change,
    only: Option<&ClusterName>,
    mut visit: impl FnMut(&Cluster, &Arc<Plan>),
) -> Result<(), Status> {
    let mut planning = Planning::new(
        &change.hub.fleet(&mut change.tx).await?,
        Horizon::Eventually,
    );
    let rows = only.map_or_else(
        || change.tx.rows(),
        |name| Vec::from_iter(change.tx.row(name)),
    );
    for batch in rows.chunks(BATCH) {
        batch
            .iter()
            .zip(planning.plan(&mut change.tx, batch).await?)
            .for_each(|(row, outcome)| visit(&row.cluster, &outcome.plan));
    }
    Ok(())
}

/// Clusters that are alike have one plan between them, and what follows from it is worked out once.
struct Recent<T>(VecDeque<(Arc<Plan>, Arc<T>)>);

impl<T> Recent<T> {
    fn get(&mut self, plan: &Arc<Plan>, make: impl FnOnce() -> T) -> Arc<T> {
        let known = self
            .0
            .iter()
            .find(|(known, _)| Arc::ptr_eq(known, plan))
            .map(|(_, made)| made.clone());
        known.unwrap_or_else(|| {
            self.0.truncate(BATCH);
            self.0.push_front((plan.clone(), Arc::new(make())));
            self.0[0].1.clone()
        })
    }
}

pub struct Before {
    /// The one cluster that the change concerns, or `None` for all.
    only: Option<ClusterName>,
    outlines: BTreeMap<ClusterName, Arc<PlanOutline>>,
    after: Recent<PlanOutline>,
}

impl Before {
    pub async fn load(change: &mut Change, only: Option<ClusterName>) -> Result<Self, Status> {
        let mut outlines = BTreeMap::new();
        let mut recent = Recent(VecDeque::new());
        each_outlook(change, only.as_ref(), |cluster, plan| {
            _ = outlines.insert(
                cluster.name.clone(),
                recent.get(plan, || PlanOutline::of(plan)),
            )
        })
        .await?;
        Ok(Self {
            only,
            outlines,
            after: Recent(VecDeque::new()),
        })
    }

    fn differences(&mut self, cluster: &Cluster, plan: &Arc<Plan>) -> Vec<PlanDifference> {
        let before = self
            .outlines
            .remove(&cluster.name)
            .unwrap_or_else(|| Arc::new(PlanOutline::of(&Plan::default())));
        before.differences(&self.after.get(plan, || PlanOutline::of(plan)), plan)
    }

    pub async fn changes(mut self, change: &mut Change) -> Result<Vec<ReleaseChange>, Status> {
        let mut groups = Groups::default();
        let only = self.only.take();
        each_outlook(change, only.as_ref(), |cluster, plan| {
            self.differences(cluster, plan)
                .into_iter()
                .for_each(|one| groups.add(&cluster.name, describe(one)))
        })
        .await?;
        Ok(groups.sorted())
    }
}

/// What the change needs and the hub lacks. It is held in memory, so that a diff leaves no trace.
#[derive(Default)]
struct Fetched {
    charts: Vec<(ChartLookup, Option<Download>)>,
    documents: Vec<Document>,
}

impl Fetched {
    async fn gather(
        hub: &Arc<Hub>,
        manifests: &Manifests,
        set: Option<&SetChoice>,
    ) -> Result<Self, Status> {
        let mut change = Change::begin_with(hub, Confirmation::with_yes(true)).await?;
        manifests::save_all(&mut change, manifests, set, &mut Vec::new()).await?;
        change.replan_all().await?;
        let mut requests = BTreeSet::new();
        each_outlook(&mut change, None, |_, plan| {
            requests.extend(plan.requests.iter().map(|(_, request)| request.clone()))
        })
        .await?;
        let tx = &mut change.tx;
        let mut fetches = Vec::new();
        let mut urls = Vec::new();
        let catalog = catalog(tx).await?;
        requests.extend(fetcher::open_requests(tx, &catalog).await?);
        for request in requests
            .iter()
            .filter(|request| catalog.resolve(request) == ChartResolution::Fetching)
        {
            let siblings = requests
                .iter()
                .filter(|other| other.repository == request.repository)
                .map(|other| other.name.clone());
            fetches.push(
                fetcher::prepare(tx, &catalog, request, siblings.collect(), Instant::now()).await?,
            );
        }
        for url in Vec::from_iter(tx.profiles().await?.iter().flat_map(Profile::remote_urls)) {
            if tx.document(&url.id()).await?.is_none() {
                urls.push((tx.secret(url.secret_ref.as_ref()).await?, url));
            }
        }
        drop(change);
        let mut fetched = Self::default();
        for fetch in fetches {
            let request = fetch.request.clone();
            let Ok(result) = tokio::time::timeout(FETCH_PATIENCE, hub.sources.fetch(fetch)).await
            else {
                continue;
            };
            fetched.charts.push((
                ChartLookup {
                    request,
                    error: result.as_ref().err().map(ToString::to_string),
                },
                result.ok().flatten(),
            ));
        }
        let texts = urls.into_iter().map(|(secret, url)| async move {
            url.document(remote::fetch(hub, &url, secret).await)
        });
        fetched.documents = future::join_all(Vec::from_iter(texts)).await;
        Ok(fetched)
    }

    async fn add_to(&self, tx: &mut Tx) -> crate::store::Result<()> {
        for (lookup, download) in &self.charts {
            tx.save_lookup(lookup).await?;
            if let Some(Download { chart, archive }) = download {
                tx.save_chart(
                    &CatalogEntry {
                        repository: lookup.request.shelf(),
                        chart: chart.clone(),
                        pushed: false,
                    },
                    archive,
                )
                .await?;
            }
        }
        for document in &self.documents {
            tx.put(document).await?;
        }
        Ok(())
    }

    async fn archive(&self, hub: &Arc<Hub>, digest: Digest) -> Result<Bytes, Status> {
        match self
            .charts
            .iter()
            .flat_map(|(_, download)| download)
            .find(|download| download.chart.digest == digest)
        {
            Some(download) => Ok(Bytes::copy_from_slice(&download.archive)),
            None => Ok(hub
                .clone()
                .chart_parts(digest, 0)
                .try_collect::<Vec<_>>()
                .await?
                .concat()
                .into()),
        }
    }
}

/// One cluster's changes, each with the order that its agent is to try.
struct Questions {
    cluster: ClusterName,
    changes: Vec<(ReleaseChange, Assignment)>,
}

/// Also gives the changes that no agent can be asked about.
async fn rehearse(
    hub: &Arc<Hub>,
    manifests: &Manifests,
    set: Option<&SetChoice>,
    fetched: &Fetched,
    max_clusters: usize,
    warnings: &mut Vec<String>,
) -> Result<(Vec<AppliedObject>, Groups, Vec<Questions>), Status> {
    let mut change = Change::begin_with(hub, Confirmation::with_yes(true)).await?;
    let mut before = Before::load(&mut change, None).await?;
    let objects = manifests::save_all(&mut change, manifests, set, warnings).await?;
    fetched.add_to(&mut change.tx).await?;
    change.replan_all().await?;
    let mut groups = Groups::default();
    let mut questions = Vec::new();
    let sort = |cluster: &Cluster, plan: &Arc<Plan>| {
        let silence = match hub.contact(cluster).connected.then_some(()) {
            None => Some("no objects are shown, since the cluster is not connected"),
            Some(_)
                if cluster
                    .agent
                    .capabilities
                    .iter()
                    .all(|name| name != PREVIEW) =>
            {
                Some("no objects are shown, since the agent is too old")
            }
            Some(_) => (questions.len() >= max_clusters)
                .then_some("no objects are shown, since --max-clusters have been asked"),
        };
        let mut changes = Vec::new();
        for difference in before.differences(cluster, plan) {
            let order = Assignment {
                releases: Vec::from_iter(plan.assignment.release(&difference.key).cloned()),
                removals: plan
                    .assignment
                    .removals
                    .iter()
                    .filter(|removal| removal.key == difference.key)
                    .cloned()
                    .collect(),
                ..Assignment::default()
            };
            let is_void = !difference.obstacle.is_empty()
                || difference.effect == ChangeEffect::Leave
                || order == Assignment::default();
            match (describe(difference), silence) {
                (change, _) if is_void => groups.add(&cluster.name, change),
                (change, Some(note)) => groups.add(
                    &cluster.name,
                    ReleaseChange {
                        note: note.to_owned(),
                        ..change
                    },
                ),
                (change, None) => changes.push((change, order)),
            }
        }
        questions.extend((!changes.is_empty()).then(|| Questions {
            cluster: cluster.name.clone(),
            changes,
        }));
    };
    each_outlook(&mut change, None, sort).await?;
    Ok((objects, groups, questions))
}

async fn ask(
    hub: &Arc<Hub>,
    fetched: &Fetched,
    Questions { cluster, changes }: Questions,
) -> Result<(ClusterName, Vec<ReleaseChange>), Status> {
    let placement = hub
        .store
        .mirror
        .row(&cluster)
        .map(|row| row.placement.clone())
        .unwrap_or_default();
    let mut answered = Vec::new();
    let assigned = &placement.shape.outline.assignment;
    for (mut change, order) in changes {
        let lacking = order
            .releases
            .iter()
            .map(|release| release.chart.digest)
            .find(|digest| {
                assigned
                    .releases
                    .iter()
                    .all(|release| release.chart.digest != *digest)
            });
        let archive = if let Some(digest) = lacking {
            fetched.archive(hub, digest).await?
        } else {
            Bytes::new()
        };
        match hub
            .preview(
                &cluster,
                Preview {
                    assignment: wire::encode_assignment(&order),
                    archive,
                }
                .encode_to_vec(),
            )
            .await
        {
            Ok(diff) if diff.is_empty() => change.note = "no object changes".to_owned(),
            Ok(diff) => change.diff = diff,
            Err(error) => change.note = error,
        }
        answered.push(change);
    }
    Ok((cluster, answered))
}

pub async fn diff(hub: &Arc<Hub>, request: DiffRequest) -> Result<DiffResponse, Status> {
    let (manifests, mut warnings) = manifests::decode(request.files).await?;
    let fetched = Fetched::gather(hub, &manifests, request.set.as_ref()).await?;
    let (objects, mut groups, questions) = rehearse(
        hub,
        &manifests,
        request.set.as_ref(),
        &fetched,
        request.max_clusters as usize,
        &mut warnings,
    )
    .await?;
    let asking = Vec::from_iter(
        questions
            .into_iter()
            .map(|questions| ask(hub, &fetched, questions)),
    );
    let mut answers = stream::iter(asking).buffer_unordered(PARALLEL_CLUSTERS);
    while let Some((cluster, changes)) = answers.try_next().await? {
        changes
            .into_iter()
            .for_each(|change| groups.add(&cluster, change));
    }
    Ok(DiffResponse {
        objects,
        warnings,
        changes: groups.sorted(),
    })
}
