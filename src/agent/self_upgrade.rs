//! A pod that a self-upgrade has made is not ready until it has shown that it could do the job. Until then Kubernetes keeps
//! the old pod, which rolls the upgrade back if that takes too long.

use std::time::Duration;

use anyhow::{Context, ensure};

use super::stock::Head;
use super::vitals::Vitals;
use super::{Complaints, Settings, identity, link, notice};
use crate::release::{self, ApiServer, StateStore};

const INTERVAL: Duration = Duration::from_secs(2);

/// Returns when there is no trial, or it is passed.
pub async fn stand(settings: &Settings, api: &ApiServer, vitals: &Vitals) {
    let Some(own) = &settings.seat.own_release else {
        return;
    };
    let store = StateStore::new(api, &settings.seat.home);
    let mut complaints = Complaints::default();
    loop {
        let verdict = async {
            if release::is_on_trial(api, own).await? {
                prove(settings, &store).await
            } else {
                Ok(())
            }
        };
        let objection = verdict
            .await
            .err()
            .map(|error| format!("this agent cannot take over yet: {error:#}"));
        vitals.trial.send_replace(objection.clone());
        let Some(objection) = objection else { return };
        complaints.add(objection);
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn prove(settings: &Settings, store: &StateStore) -> anyhow::Result<()> {
    Head::read(store).await?;
    let keys = identity::read(store).await?;
    let last = notice::read_last(store)
        .await?
        .context("the last agent left no status")?;
    ensure!(
        settings.keeps_name || last.cluster == settings.cluster_name,
        "its cluster name is not the site's; leave clusterName out of the profile"
    );
    ensure!(
        settings.bundle_key.is_none()
            || [keys.installed_bundle_key, keys.bundle_key].contains(&settings.bundle_key),
        "its bundle key is not the site's; leave bundleKey out of the profile"
    );
    if settings.hubs.is_empty() {
        ensure!(
            last.link.offline,
            "it has no hub to dial, and the last agent had one"
        );
        return Ok(());
    }
    let identity = keys.identity.context("the site has not enrolled")?;
    let mut failures = Vec::new();
    for url in &settings.hubs {
        // The one call that proves the identity and does not disturb the leader's link.
        match link::renew(url, &identity).await {
            Ok(_) => return Ok(()),
            Err(failure) => failures.push(failure.to_string()),
        }
    }
    anyhow::bail!(failures.join("; "))
}
