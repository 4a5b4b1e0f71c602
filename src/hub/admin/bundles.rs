//! The hub's part in a bundle: it says what a site is to run, and signs that together with what the command line adds.

use std::collections::BTreeSet;
use std::sync::Arc;

use tonic::Status;
use towline_link::bundle::{
    self, ASSIGNMENT_PATH, BundleContents, BundleManifest, BundlePart, MAX_MANIFEST_BYTES,
};
use towline_link::trust::{self, Recipient};
use towline_link::wire::{self, v1};
use towline_model::{Assignment, Digest, Operator, OperatorRole, Plan, Profile};
use towline_plan::{Catalog, ChartResolution, Horizon};

use super::{find_cluster, not_found};
use crate::change::{Change, catalog};
use crate::planning::{BATCH, Planning};
use crate::store::{self, Cluster, Row, Tx};
use crate::{Hub, reports};

const MAX_LINEAGE: i64 = 10_000;

pub async fn key(
    hub: &Arc<Hub>,
    by: &Operator,
    rotate: bool,
) -> Result<v1::GetBundleKeyResponse, Status> {
    if !rotate {
        return Ok(v1::GetBundleKeyResponse {
            key: hub.store.read().await?.signer().await?.key().to_string(),
        });
    }
    super::roles::require(by, OperatorRole::Admin)?;
    let mut change = Change::begin(hub).await?;
    let mut signer = change.tx.signer().await?;
    signer.rotate();
    change.tx.save_signer(&signer).await?;
    change.note(
        "",
        "KeyRotated",
        &format!("bundles are now signed by {}", signer.key()),
    );
    change
        .commit_as(by, "bundle key --rotate", &signer.key().to_string())
        .await?;
    hub.refresh_keys().await?;
    Ok(v1::GetBundleKeyResponse {
        key: signer.key().to_string(),
    })
}

fn workload(plan: &Plan, profiles: &[&Profile], catalog: &Catalog) -> v1::Workload {
    let mut requests = profiles
        .iter()
        .flat_map(|profile| profile.plain_requests())
        .chain(plan.requests.iter().map(|(_, request)| request.clone()));
    v1::Workload {
        assignment: wire::encode_assignment(&plan.assignment),
        fetching: requests.any(|request| catalog.resolve(&request) == ChartResolution::Fetching),
        unassigned: plan
            .waiting
            .iter()
            .map(|waiting| {
                format!(
                    "{} of profile {}: {}",
                    waiting.key, waiting.profile, waiting.reason
                )
            })
            .collect(),
        images: profiles
            .iter()
            .flat_map(|profile| profile.extra_images())
            .map(str::to_owned)
            .collect(),
        ..v1::Workload::default()
    }
}

async fn at_site(
    tx: &mut Tx,
    cluster: &Cluster,
    workload: v1::Workload,
) -> store::Result<v1::Workload> {
    let inventory = tx.inventory(&cluster.name).await?;
    Ok(v1::Workload {
        kubernetes_version: cluster.agent.kubernetes_version.clone(),
        api_versions: inventory.api_versions,
        holdings_json: serde_json::to_string(&inventory.holdings)?,
        ..workload
    })
}

pub async fn workloads(
    hub: &Hub,
    request: v1::ListWorkloadsRequest,
) -> Result<Vec<v1::Workload>, Status> {
    let mut tx = hub.store.read().await?;
    let profiles = tx.profiles().await?;
    let catalog = catalog(&mut tx).await?;
    if request.profile.is_empty() {
        let row = find_cluster(&tx, &request.cluster)?;
        let cluster = &row.cluster;
        let plan = Plan {
            assignment: tx.assignment(&row).await?,
            ..row.placement.shape.outline.clone()
        };
        let selecting = Vec::from_iter(
            profiles
                .iter()
                .filter(|profile| plan.standings.contains_key(&profile.name)),
        );
        return Ok(vec![
            at_site(&mut tx, cluster, workload(&plan, &selecting, &catalog)).await?,
        ]);
    }
    let profile = profiles
        .iter()
        .find(|profile| profile.name.as_str() == request.profile);
    let profile = profile.ok_or_else(|| not_found("profile", &request.profile))?;
    let fleet = hub.fleet(&mut tx).await?;
    let is_for = |row: &Arc<Row>| {
        row.placement
            .shape
            .outline
            .standings
            .get(&profile.name)
            .is_some_and(|standing| standing.matched)
    };
    let mut rows = Vec::from_iter(
        tx.rows()
            .into_iter()
            .filter(is_for)
            .map(|row| Arc::new(Row::new(row.cluster.clone()))),
    );
    if rows.is_empty() {
        rows.push(Arc::new(Row::new(Arc::new(Cluster::new(
            "any-cluster".parse().map_err(crate::invalid)?,
            profile.spec.cluster_selector.match_labels.clone(),
            0,
        )))));
    }
    let mut planning = Planning::new(&fleet, Horizon::Only(profile.name.clone()));
    let mut distinct = Vec::new();
    let mut seen = BTreeSet::new();
    for batch in rows.chunks(BATCH) {
        for (row, outcome) in batch.iter().zip(planning.plan(&mut tx, batch).await?) {
            let cluster = &row.cluster;
            let plan = &outcome.plan;
            let workload = v1::Workload {
                holdings_json: String::new(),
                ..at_site(&mut tx, cluster, workload(plan, &[profile], &catalog)).await?
            };
            if seen.insert((
                workload.kubernetes_version.clone(),
                wire::digest_of_apis(&workload.api_versions),
                Digest::of(&workload.assignment),
            )) {
                distinct.push(workload);
            }
        }
    }
    Ok(distinct)
}

/// Gives what goes into the bundle, and the site's key if that is one that opens it.
fn seal(
    plan: &Plan,
    cluster: &Cluster,
    site_key: String,
    one_time_key: &str,
) -> Result<(Option<Vec<u8>>, Option<String>), Status> {
    let site_key = Some(site_key).filter(|key| !key.is_empty());
    let keys = site_key
        .as_deref()
        .into_iter()
        .chain(Some(one_time_key).filter(|key| !key.is_empty()));
    let recipients = keys
        .map(str::parse)
        .collect::<Result<Vec<Recipient>, _>>()
        .map_err(crate::invalid)?;
    let secret = plan
        .assignment
        .releases
        .iter()
        .filter(|release| release.secrets.is_some());
    let secret = Vec::from_iter(secret.map(|release| release.key.to_string()));
    if recipients.is_empty() && !secret.is_empty() {
        return Err(Status::failed_precondition(format!(
            "the values of {} come from Secrets, and the hub does not have the key of {} yet; \
             pass --passphrase-file, or acknowledge a receipt from the site first",
            secret.join(", "),
            cluster.name
        )));
    }
    let sealed = (!recipients.is_empty())
        .then(|| trust::encrypt(&recipients, &wire::encode_assignment(&plan.assignment)));
    Ok((
        sealed
            .transpose()
            .map_err(|error| Status::internal(error.to_string()))?,
        site_key,
    ))
}

pub async fn sign(
    hub: &Arc<Hub>,
    by: &Operator,
    request: v1::SignBundleRequest,
) -> Result<v1::SignBundleResponse, Status> {
    let cargo: BundleContents = serde_json::from_str(&request.cargo_json).map_err(|error| {
        Status::invalid_argument(format!("cannot read the list of contents: {error}"))
    })?;
    let mut change = Change::begin(hub).await?;
    let row = find_cluster(&change.tx, &request.cluster)?;
    let cluster = &row.cluster;
    if cluster.held {
        return Err(Status::failed_precondition(format!(
            "the cluster {} is {}",
            cluster.name,
            reports::hold_warning(&cluster.name)
        )));
    }
    let plan = Plan {
        assignment: change.tx.assignment(&row).await?,
        ..Plan::default()
    };
    let Assignment { stamp, .. } = &plan.assignment;
    if request.stamp != Some(stamp.into()) {
        return Err(Status::aborted(
            "the cluster's assignment changed while the bundle was being made; run this again",
        ));
    }
    let site_key = change.tx.inventory(&cluster.name).await?.recipient;
    let (sealed, recipient) = seal(&plan, cluster, site_key, &request.one_time_key)?;
    let encrypted = sealed.is_some();
    let assignment = sealed.map_or_else(|| wire::encode_assignment(&plan.assignment), Into::into);
    let manifest = BundleManifest {
        format: bundle::FORMAT,
        cluster: cluster.name.clone(),
        stamp: stamp.clone(),
        lineage: change.tx.lineage(cluster, MAX_LINEAGE).await?,
        created: jiff::Timestamp::from_second(crate::now()).unwrap_or_default(),
        releases: bundle::listings(&plan.assignment),
        assignment: BundlePart::of(ASSIGNMENT_PATH, &assignment),
        encrypted,
        recipient,
        cargo,
    };
    let (manifest, signature) = manifest
        .sign(&change.tx.signer().await?)
        .map_err(store::Error::from)?;
    if manifest.len() > MAX_MANIFEST_BYTES {
        return Err(Status::out_of_range(format!(
            "the list of contents is over the limit of {} MiB",
            MAX_MANIFEST_BYTES >> 20
        )));
    }
    change.note(
        cluster.name.as_str(),
        "Bundled",
        &format!("assignment {} was signed for a bundle", stamp.counter),
    );
    change
        .commit_as(
            by,
            "bundle create",
            &format!("cluster/{} at assignment {}", cluster.name, stamp.counter),
        )
        .await?;
    Ok(v1::SignBundleResponse {
        manifest: manifest.into(),
        signature: signature.into(),
        assignment,
    })
}
