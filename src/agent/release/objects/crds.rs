//! Installs a chart's `crds/` folder, and waits for kinds that the cluster does not serve yet,
//! whoever is to bring them.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use towline_model::health;
use towline_render::chart;

use super::apply::{Applier, ApplyOptions};
use super::desired;
use crate::release::concurrency::{in_parallel, lock};
use crate::release::error::{Error, Result};
use crate::release::helm::{ChartObject, apis_defined_by};
use crate::release::kubernetes::metadata::is_being_deleted;
use crate::release::kubernetes::{ApiTarget, ClusterAccess, Discovery, ObjectRef};

/// How long the CRDs of `crds/` may take to appear in discovery.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(60);
/// A CRD always takes a moment to reach discovery, and a wait this short is not worth reporting.
const UNREPORTED_WAIT: Duration = Duration::from_secs(1);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// The objects of a chart's `crds/` folders that are to be installed.
pub struct CrdsFolder {
    pub objects: Vec<ChartObject>,
    /// What the cluster served when the chart was rendered.
    pub capabilities: Arc<chart::ClusterCapabilities>,
}

/// Installs the folder's objects. Returns whether they brought the cluster any new API, which is
/// then in discovery by the time this returns.
pub async fn install_crds_folder(applier: &Applier<'_>, folder: CrdsFolder) -> Result<bool> {
    // Whatever else the folder holds may be of a kind that it defines.
    let (crds, others): (Vec<_>, Vec<_>) = folder
        .objects
        .iter()
        .partition(|object| object.reference().is_crd());
    let mut expected_apis = Vec::new();
    for objects in [crds, others] {
        let installs = objects
            .into_iter()
            .map(|object| install_from_folder(applier, object, &folder.capabilities))
            .collect();
        expected_apis.extend(in_parallel(installs).await?.into_iter().flatten());
    }

    if first_missing_api(&expected_apis, &folder.capabilities).is_none() {
        return Ok(false);
    }
    wait_for_apis(applier.cluster.discovery, &expected_apis).await?;
    Ok(true)
}

/// Installs one object, and returns the APIs that the cluster is then to serve.
///
/// An object that exists stays as it is unless `upgradeCRDs` is set, since an older schema would
/// drop fields from every stored resource.
async fn install_from_folder(
    applier: &Applier<'_>,
    object: &ChartObject,
    capabilities: &chart::ClusterCapabilities,
) -> Result<Vec<String>> {
    let cluster = &applier.cluster;
    let target = resolve_when_served(applier, object.reference()).await?;
    if applier.options.upgrade_crds {
        applier.apply_as_rendered(object, &target).await?;
        return Ok(object.defined_apis.clone());
    }

    let exists = match cluster.agent_api.get_metadata(&target).await? {
        Some(live) if is_being_deleted(&live) => {
            applier.deleter.wait_until_gone(&target, &live).await?;
            false
        }
        Some(_) => true,
        None => false,
    };
    if !exists {
        // Unlike an apply, a create cannot overwrite what another release has made meanwhile.
        let wanted = desired::as_rendered(object, &target, applier.key);
        match cluster.profile_api.create(&target, &wanted).await {
            Ok(_) => return Ok(object.defined_apis.clone()),
            Err(error) if error.is_conflict() => {}
            Err(error) => return Err(error),
        }
    }

    // The live CRD may serve other versions than the chart's, and only its own will appear.
    let is_served = |api| capabilities.api_versions.contains(api);
    if object.defined_apis.iter().all(is_served) {
        return Ok(Vec::new());
    }
    let live = cluster.agent_api.get(&target).await?;
    Ok(apis_defined_by(&live.unwrap_or_default()))
}

async fn wait_for_apis(discovery: &Discovery, apis: &[String]) -> Result<()> {
    let started_at = Instant::now();
    loop {
        let capabilities = discovery.capabilities(Instant::now()).await?;
        let Some(missing) = first_missing_api(apis, &capabilities) else {
            return Ok(());
        };
        if started_at.elapsed() > DISCOVERY_TIMEOUT {
            return Err(Error::new(
                format!("the cluster does not serve {missing}"),
                "its CRD was applied, and its names may clash with another's",
            ));
        }
        sleep(poll_interval(started_at.elapsed())).await;
    }
}

fn first_missing_api<'a>(
    apis: &'a [String],
    capabilities: &chart::ClusterCapabilities,
) -> Option<&'a String> {
    apis.iter()
        .find(|api| !capabilities.api_versions.contains(api))
}

/// Fails for a kind of Kubernetes' own that this cluster lacks, since no wait would bring it.
pub async fn refuse_missing_built_in(
    cluster: &ClusterAccess<'_>,
    object: &ObjectRef,
) -> Result<()> {
    if !health::is_built_in_group(object.group()) || cluster.resolve(object).await?.is_some() {
        return Ok(());
    }
    Err(Error::new(
        format!(
            "cannot apply {object}, since the cluster does not serve {} in {}",
            object.kind, object.api_version
        ),
        "the chart may be for another version of Kubernetes",
    ))
}

/// Finds where `object` is served, and waits for its kind if that is not served yet.
pub async fn resolve_when_served(applier: &Applier<'_>, object: &ObjectRef) -> Result<ApiTarget> {
    loop {
        if let Some(target) = applier.cluster.resolve_if_available(object).await? {
            return Ok(target);
        }
        Box::pin(wait_for_any_kind(applier, &[object])).await?;
    }
}

/// Waits until the kind of at least one of `objects` is served.
///
/// An operator may take any time to bring its CRD, and an APIService to come up. So the timeout
/// applies only if the release is atomic.
pub async fn wait_for_any_kind(applier: &Applier<'_>, objects: &[&ObjectRef]) -> Result<()> {
    let Some(first) = objects.first() else {
        return Ok(());
    };
    for object in objects {
        refuse_missing_built_in(&applier.cluster, object).await?;
        apply_pending_crd_for(applier, object).await?;
    }

    let started_at = Instant::now();
    let give_up_at = applier.deadline.for_wait_from(started_at);
    let mut reported = None;
    loop {
        let now = Instant::now();
        let mut outage = None;
        for object in objects {
            match applier.cluster.discovery.resolve(object, now).await {
                Ok(Some(_)) => {
                    applier.reporter.step(&format!("applying {object}"));
                    return Ok(());
                }
                Ok(None) => {}
                Err(error) if error.is_api_service_down() => outage = Some((object, error)),
                Err(error) => return Err(error),
            }
        }

        let (awaited, reason) = match &outage {
            Some((object, error)) => ("an APIService", format!("{object} {}", error.action)),
            None => ("a CRD", describe_missing_kind(first)),
        };
        if applier.options.atomic && now > give_up_at {
            let within_timeout = applier.deadline.within_timeout();
            let cause = match outage {
                Some((_, error)) => format!("it did not {within_timeout}: {}", error.cause),
                None => format!("its CRD did not appear {within_timeout}"),
            };
            return Err(Error::new(reason, cause));
        }
        if reported != Some(awaited) && started_at.elapsed() > UNREPORTED_WAIT {
            applier
                .reporter
                .stalled(&format!("waiting for {awaited}: {reason}"));
            applier.reporter.event("Waiting", &reason);
            reported = Some(awaited);
        }
        sleep(poll_interval(started_at.elapsed())).await;
    }
}

fn describe_missing_kind(object: &ObjectRef) -> String {
    format!(
        "{object} needs the kind {} in {}, which the cluster does not serve yet",
        object.kind, object.api_version
    )
}

/// If the chart has the CRD for `object` in a later wave or hook, applies it ahead of its turn.
async fn apply_pending_crd_for(applier: &Applier<'_>, object: &ObjectRef) -> Result<()> {
    let api = format!("{}/{}", object.api_version, object.kind);
    let crd = lock(applier.pending_crds)
        .iter()
        .find(|crd| crd.defined_apis.contains(&api))
        .cloned();
    if let Some(crd) = crd
        && let Some(target) = applier.cluster.resolve(crd.reference()).await?
    {
        Box::pin(applier.apply(&crd, &target, &ApplyOptions::default())).await?;
    }
    Ok(())
}

/// Returns how long to sleep before asking discovery again, after waiting for `waited` so far.
fn poll_interval(waited: Duration) -> Duration {
    (waited / 4).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn discovery_is_asked_often_at_first_and_then_every_two_seconds() {
        let cases = [
            ("at once", 0, 50),
            ("after a second", 1_000, 250),
            ("after a minute", 60_000, 2_000),
        ];
        for (case, waited_millis, expected_millis) in cases {
            let interval = poll_interval(Duration::from_millis(waited_millis));
            assert_eq!(interval.as_millis(), expected_millis, "{case}");
        }
    }
}
