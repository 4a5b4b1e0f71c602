//! Waits for kinds that the cluster does not serve yet, whoever is to bring them.

use std::time::Duration;

use tokio::time::Instant;

use super::object::Object;
use super::prepare::Definitions;
use super::session::in_parallel;
use super::waves::Ground;
use super::{Error, ObjectRef, Result, Session, Target};
use crate::{chart, health};

/// For the CRDs of `crds/`.
const DEFINITION_PATIENCE: Duration = Duration::from_secs(60);
/// A CRD takes a moment to reach discovery, and that is not worth telling.
const QUIET_TIME: Duration = Duration::from_secs(1);

/// Looks often at first, and then every two seconds.
async fn pause(started: Instant) {
    tokio::time::sleep((started.elapsed() / 4).clamp(Duration::from_millis(50), Duration::from_secs(2))).await;
}

impl Session<'_> {
    /// Whether they brought the cluster any new API. If so, it is in discovery by the time this returns.
    pub(super) async fn apply_definitions(&self, Definitions { objects, cluster }: Definitions) -> Result<bool> {
        let apply = async |object: &Object| {
            let target = self.require_served(object.name()).await?;
            self.write(object, &target, self.as_given(object, &target), super::api::Write::Apply).await
        };
        // Whatever else the folder holds may be of a kind that it defines.
        let (definitions, others): (Vec<_>, Vec<_>) = objects.iter().partition(|object| object.name().is_crd());
        for stage in [definitions, others] {
            in_parallel(stage.into_iter().map(&apply).collect()).await?;
        }
        // An API server too old for aggregated discovery lists nothing at all.
        let lacking = |cluster: &chart::Cluster| {
            let mut awaited = objects.iter().flat_map(|object| &object.defines);
            awaited.find(|api| !cluster.api_versions.is_empty() && !cluster.api_versions.contains(api)).cloned()
        };
        if lacking(&cluster).is_none() {
            return Ok(false);
        }
        let started = Instant::now();
        while let Some(api) = lacking(&*self.site.discovery.capabilities(Instant::now()).await?) {
            if started.elapsed() > DEFINITION_PATIENCE {
                return Err(Error::new(
                    format!("the cluster does not serve {api}"),
                    "its CRD was applied, and its names may clash with another's",
                ));
            }
            pause(started).await;
        }
        Ok(true)
    }

    /// Refuses a kind of Kubernetes' own that this version lacks, since no wait would bring it.
    pub(super) async fn check_served(&self, object: &ObjectRef) -> Result<()> {
        if !health::is_built_in(object.group()) || self.find(object).await?.is_some() {
            return Ok(());
        }
        let action = format!(
            "cannot apply {object}, since the cluster does not serve {} in {}",
            object.kind, object.api_version
        );
        Err(Error::new(action, "the chart may be for another version of Kubernetes"))
    }

    pub(super) async fn require_served(&self, object: &ObjectRef) -> Result<Target> {
        loop {
            if let Some(target) = self.find(object).await? {
                return Ok(target);
            }
            Box::pin(self.await_any_kind(&[object])).await?;
        }
    }

    /// An operator may take any time to bring its CRD, so this is off the clock unless the release is atomic.
    pub(super) async fn await_any_kind(&self, objects: &[&ObjectRef]) -> Result<()> {
        let Some(first) = objects.first() else { return Ok(()) };
        for object in objects {
            self.check_served(object).await?;
            self.apply_own_definition(object).await?;
        }
        let reason = format!(
            "{first} needs the kind {} in {}, which the cluster does not serve yet",
            first.kind, first.api_version
        );
        let (started, deadline, mut is_told) = (Instant::now(), self.deadline(), false);
        loop {
            let now = Instant::now();
            for object in objects {
                if self.site.discovery.find(object, now).await?.is_some() {
                    if !self.options.atomic {
                        self.excuse(started.elapsed());
                    }
                    self.step(format!("applying {object}"));
                    return Ok(());
                }
            }
            if self.options.atomic && now > deadline {
                return Err(Error::new(reason, format!("its CRD did not appear {}", self.timed_out())));
            }
            if !is_told && started.elapsed() > QUIET_TIME {
                self.stalled(format!("waiting for a CRD: {reason}"));
                self.event("Waiting", &reason);
                is_told = true;
            }
            pause(started).await;
        }
    }

    /// If the chart has the CRD in a later wave or hook, it goes ahead of its turn.
    async fn apply_own_definition(&self, object: &ObjectRef) -> Result<()> {
        let api = format!("{}/{}", object.api_version, object.kind);
        let definition = self.definitions().iter().find(|definition| definition.defines.contains(&api)).cloned();
        let Some(definition) = definition else { return Ok(()) };
        let Some(target) = self.find(definition.name()).await? else { return Ok(()) };
        Box::pin(self.apply(&definition, &target, &Ground::default())).await.map(drop)
    }
}
