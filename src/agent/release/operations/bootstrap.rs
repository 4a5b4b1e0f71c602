//! Installs the agent's own chart from the command line, for a site that has no Helm.

use towline_model::Release;

use super::deploy::Deployer;
use super::survey::{SurveyOutcome, Surveyor};
use crate::release::error::{Error, Result};
use crate::release::own_release::forget_site_values;
use crate::release::render::RenderSource;
use crate::release::state::Ledger;

/// Installs the agent as `helm install` would, unless it is installed. Returns whether it did.
///
/// It leaves no ledger of its own, since no profile has asked for the release.
pub async fn bootstrap(
    surveyor: &Surveyor<'_>,
    deployer: &Deployer<'_>,
    release: &Release,
    source: RenderSource<'_>,
) -> Result<bool> {
    let Surveyor {
        records,
        store,
        reporter,
        ..
    } = *surveyor;
    let history = records.history().await?;
    let is_missing = history.running_record().is_none();
    let mut ledger = Ledger::load(store, records.key(), &release.profile).await?;

    if is_missing {
        // What an earlier agent left is about a release that is gone.
        forget_site_values(store).await?;
        ledger.applied = None;
        ledger.atomic_rollback = None;

        let redact = |error| reporter.finish_error(error);
        let survey = surveyor
            .survey(&mut ledger, release)
            .await
            .map_err(redact)?;
        if let SurveyOutcome::HelmRunning(reason) = survey {
            return Err(Error::new("cannot install", reason));
        }
        Box::pin(deployer.deploy(&mut ledger, release, history, source))
            .await
            .map_err(redact)?;
    }
    if ledger.profile == release.profile {
        ledger.delete(store).await?;
    }
    Ok(is_missing)
}
