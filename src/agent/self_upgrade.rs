//! Checks that a pod which a self-upgrade has made could do the agent's job, before it turns ready.
//! Until then Kubernetes keeps the old pod, which rolls the upgrade back if that takes too long.

use std::time::Duration;

use towline_link::net::HubUrl;

use crate::link;
use crate::release::{self, ApiServer, StateStore};
use crate::retry::WarningLog;
use crate::settings::AgentSettings;
use crate::state::head::AssignmentHead;
use crate::state::{Keyring, SiteIdentity};
use crate::status::site_status;
use crate::telemetry::Readiness;

const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Why the new agent cannot take over from the old one.
#[derive(Debug, thiserror::Error)]
enum TakeoverError {
    #[error(transparent)]
    Cluster(#[from] release::Error),
    #[error("the last agent left no status")]
    NoStatus,
    #[error("its cluster name is not the site's; leave clusterName out of the profile")]
    WrongClusterName,
    #[error("its bundle key is not the site's; leave bundleKey out of the profile")]
    WrongBundleKey,
    #[error("it has no hub to dial, and the last agent had one")]
    NoHub,
    #[error("the site has not enrolled")]
    NotEnrolled,
    /// Holds what went wrong at each of the hub's addresses.
    #[error("{}", .0.join("; "))]
    HubUnreachable(Vec<String>),
}

/// Keeps the agent unready for as long as it is an upgrade that could not take over. Returns once
/// it could, or at once if no upgrade is under way.
pub async fn check(settings: &AgentSettings, api: &ApiServer, readiness: &Readiness) {
    let Some(own_release) = &settings.scope.own_release else {
        return;
    };
    let store = StateStore::new(api, &settings.scope.agent_namespace);
    let check_once = async || {
        if release::is_on_trial(api, own_release).await? {
            check_takeover(settings, &store).await
        } else {
            Ok(())
        }
    };

    let mut warnings = WarningLog::default();
    while let Err(error) = check_once().await {
        let reason = format!("this agent cannot take over yet: {error}");
        readiness.set_unproven(Some(reason.clone()));
        warnings.warn(reason);
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
    readiness.set_unproven(None);
}

/// Checks that this agent can read the stored state, agrees with it, and reaches the hub.
async fn check_takeover(settings: &AgentSettings, store: &StateStore) -> Result<(), TakeoverError> {
    AssignmentHead::read(store).await?;
    let keys = Keyring::read(store).await?;
    let last_status = site_status::read_last(store)
        .await?
        .ok_or(TakeoverError::NoStatus)?;

    if !settings.keep_cluster_name && last_status.cluster != settings.cluster_name {
        return Err(TakeoverError::WrongClusterName);
    }
    let known_bundle_keys = [keys.installed_bundle_key, keys.bundle_key];
    if settings.bundle_key.is_some() && !known_bundle_keys.contains(&settings.bundle_key) {
        return Err(TakeoverError::WrongBundleKey);
    }

    if !settings.hubs.is_empty() {
        let identity = keys.identity.ok_or(TakeoverError::NotEnrolled)?;
        check_hub(&settings.hubs, &identity).await
    } else if last_status.link.offline {
        Ok(())
    } else {
        Err(TakeoverError::NoHub)
    }
}

async fn check_hub(hubs: &[HubUrl], identity: &SiteIdentity) -> Result<(), TakeoverError> {
    let mut failures = Vec::new();
    for url in hubs {
        // Renewing is the one call that proves the identity and does not disturb the leader's link.
        match link::renew_certificate(url, identity).await {
            Ok(_) => return Ok(()),
            Err(failure) => failures.push(failure.to_string()),
        }
    }
    Err(TakeoverError::HubUnreachable(failures))
}
