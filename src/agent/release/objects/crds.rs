//! Waits for kinds that the cluster does not serve yet, whoever is to bring them.

use std::time::Duration;

use tokio::time::Instant;
use towline_model::health;
use towline_render::chart;

use super::api::Write;
use super::object::{Object, apis_defined, is_being_deleted};
use super::prepare::Definitions;
use super::session::in_parallel;
use super::waves::Ground;
use super::{Error, ObjectRef, Result, Session, Target};

/// For the CRDs of `crds/`.
const DEFINITION_PATIENCE: Duration = Duration::from_secs(60);
/// A CRD takes a moment to reach discovery, and that is not worth telling.
const QUIET_TIME: Duration = Duration::from_secs(1);

/// Looks often at first, and then every two seconds.
async fn pause(started: Instant) {
    tokio::time::sleep(
        (started.elapsed() / 4).clamp(Duration::from_millis(50), Duration::from_secs(2)),
    )
    .await;
}

impl Session<'_> {
    /// Whether they brought the cluster any new API. If so, it is in discovery by the time this returns.
    pub(super) async fn apply_definitions(
        &self,
        Definitions { objects, cluster }: Definitions,
    ) -> Result<bool> {
        // Whatever else the folder holds may be of a kind that it defines.
        let (definitions, others): (Vec<_>, Vec<_>) =
            objects.iter().partition(|object| object.name().is_crd());
        let mut awaited = Vec::new();
        for stage in [definitions, others] {
            let installs = stage
                .into_iter()
                .map(|object| self.install_definition(object, &cluster))
                .collect();
            awaited.extend(in_parallel(installs).await?.into_iter().flatten());
        }
        // An API server too old for aggregated discovery lists nothing at all.
        let lacking = |cluster: &chart::Cluster| {
            awaited
                .iter()
                .find(|api| !cluster.api_versions.is_empty() && !cluster.api_versions.contains(api))
                .cloned()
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

    /// Gives the APIs that the cluster is then to serve. An object that exists stays as it is unless `upgradeCRDs` is
    /// set, since an older schema would drop fields from every stored resource.
    async fn install_definition(
        &self,
        object: &Object,
        cluster: &chart::Cluster,
    ) -> Result<Vec<String>> {
        let target = self.require_served(object.name()).await?;
        if self.options.upgrade_crds {
            self.write(
                object,
                &target,
                self.as_given(object, &target),
                Write::Apply,
            )
            .await?;
            return Ok(object.defines.clone());
        }
        let mut live = self.site.api.get_metadata(&target).await?;
        if let Some(going) = live.take_if(|live| is_being_deleted(live)) {
            self.await_gone(&target, &going).await?;
        }
        if live.is_none() {
            // Unlike an apply, this cannot overwrite what another release has made meanwhile.
            match self
                .api
                .create(&target, &self.as_given(object, &target))
                .await
            {
                Ok(_) => return Ok(object.defines.clone()),
                Err(error) if error.is_conflict() => {}
                Err(error) => return Err(error),
            }
        }
        if object
            .defines
            .iter()
            .all(|api| cluster.api_versions.contains(api))
        {
            return Ok(Vec::new());
        }
        Ok(apis_defined(
            &self.site.api.get(&target).await?.unwrap_or_default(),
        ))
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
        Err(Error::new(
            action,
            "the chart may be for another version of Kubernetes",
        ))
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
        let Some(first) = objects.first() else {
            return Ok(());
        };
        for object in objects {
            self.check_served(object).await?;
            self.apply_own_definition(object).await?;
        }
        let reason = format!(
            "{first} needs the kind {} in {}, which the cluster does not serve yet",
            first.kind, first.api_version
        );
        let started = Instant::now();
        let deadline = self.deadline();
        let mut is_told = false;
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
                return Err(Error::new(
                    reason,
                    format!("its CRD did not appear {}", self.timed_out()),
                ));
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
        let definition = self
            .definitions()
            .iter()
            .find(|definition| definition.defines.contains(&api))
            .cloned();
        let Some(definition) = definition else {
            return Ok(());
        };
        let Some(target) = self.find(definition.name()).await? else {
            return Ok(());
        };
        Box::pin(self.apply(&definition, &target, &Ground::default()))
            .await
            .map(drop)
    }
}
