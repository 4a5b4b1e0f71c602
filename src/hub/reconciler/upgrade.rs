//! Makes the database ready for planning when the hub starts.
//!
//! A database of an earlier format does not record who may use each fetched chart, or which
//! deferred removals were accepted. That is filled in once, and no release changes by it.

use std::collections::BTreeSet;
use std::sync::Arc;

use towline_artifacts::source;
use towline_model::{CatalogEntry, ChartRef, ChartRequest, WithholdReason, carrier};

use super::change::Change;
use super::guard::Confirmation;
use super::inputs;
use super::state::Reconciler;
use crate::error::{PlanningError, Result};
use crate::store::{self, Tx};

/// The setting that exists once the upgrade has been done.
const UPGRADE_DONE_SETTING: &str = "upgrades/audiences-and-removals";

impl Reconciler {
    /// Upgrades stored data, and adds the carrier chart. Call it before serving.
    pub async fn prepare_database(self: &Arc<Self>) -> Result<()> {
        upgrade_once(self).await?;
        add_carrier_chart(self).await
    }
}

/// Stores the [`carrier`] chart of plain objects, unless the catalog has it.
async fn add_carrier_chart(reconciler: &Arc<Reconciler>) -> Result<()> {
    let mut change = reconciler.begin().await?;
    let request = carrier::catalog_request();
    let catalog = inputs::catalog(&mut change.tx).await?;
    if catalog.exact_match(&request).is_some() {
        return Ok(());
    }

    let download = source::carrier_chart()
        .await
        .map_err(|error| PlanningError::CarrierChart(error.to_string()))?;
    let entry = CatalogEntry {
        repository: request.repository,
        chart: download.chart,
        pushed: true,
    };
    change.tx.save_chart(&entry, &download.archive).await?;
    change.commit().await
}

async fn upgrade_once(reconciler: &Arc<Reconciler>) -> Result<()> {
    let mut change = reconciler.begin().await?;
    if change.tx.setting(UPGRADE_DONE_SETTING).await?.is_some() {
        return Ok(());
    }
    record_chart_audiences(&mut change.tx).await?;
    keep_releases_of_lost_profiles(&mut change).await?;
    change.tx.set_setting(UPGRADE_DONE_SETTING, "done").await?;
    change.commit().await?;

    // If this fails, the guard only asks once more, which is no reason not to start.
    if let Err(error) = accept_deferred_removals(reconciler).await {
        tracing::warn!(
            "cannot look at the removals that rollouts and pauses have put off: {error}"
        );
    }
    Ok(())
}

/// Withholds the removal of releases whose profile has been lost. The earlier format has no
/// checksums to show such damage. But if a plan still follows a profile that is gone, no command
/// deleted that profile, since the command would have planned again.
async fn keep_releases_of_lost_profiles(change: &mut Change) -> Result<()> {
    let profiles = change.tx.profiles().await?;
    let stored_names: BTreeSet<_> = profiles.into_iter().map(|profile| profile.name).collect();

    let mut rows = change.tx.rows();
    rows.retain(|row| {
        let mut placements = row.plan.shared.outline.placements.iter();
        placements.any(|(name, placement)| placement.matched && !stored_names.contains(name))
    });
    change.guard.terms.withhold = Some(WithholdReason::LostProfile);
    change.replan_rows(rows).await
}

/// Gives each fetched chart that a revision uses the catalog entry that fetching it now would give.
async fn record_chart_audiences(tx: &mut Tx) -> store::Result<()> {
    let states = inputs::profile_states(tx).await?;
    let pins: Vec<_> = states
        .iter()
        .flat_map(|state| &state.history.revisions)
        .flat_map(|revision| &revision.content)
        .flat_map(|content| &content.pins)
        .collect();
    for entry in entries_with_audiences(&tx.charts().await?, &pins) {
        // The archive is stored already, under its digest.
        tx.save_chart(&entry, &[]).await?;
    }
    Ok(())
}

/// Returns the catalog entries to add for the charts that revisions have pinned.
///
/// A chart that any profile asks for with a login may be private. A profile with no login then
/// keeps the version that its revision has, and gets another only if the repository gives it out.
fn entries_with_audiences(
    stored: &[CatalogEntry],
    pins: &[&(ChartRequest, ChartRef)],
) -> Vec<CatalogEntry> {
    let possibly_private: BTreeSet<_> = pins
        .iter()
        .filter(|(request, _)| request.access.credentials.is_some())
        .map(|(request, _)| (&request.repository, &request.name))
        .collect();

    let mut entries = Vec::new();
    for (request, chart) in pins {
        let was_fetched = stored.iter().any(|old| {
            !old.has_known_audience()
                && old.repository == request.base_catalog_key()
                && old.chart == *chart
        });
        let is_entitled = request.access.credentials.is_some()
            || !possibly_private.contains(&(&request.repository, &request.name));
        let entry = CatalogEntry {
            repository: request.catalog_key(),
            chart: chart.clone(),
            pushed: false,
        };
        if was_fetched && is_entitled && !entries.contains(&entry) {
            entries.push(entry);
        }
    }
    entries
}

/// Accepts the removals that rollouts and pauses have deferred. They were ordered under the earlier
/// rules, and must not be charged to whichever change comes next.
async fn accept_deferred_removals(reconciler: &Arc<Reconciler>) -> Result<()> {
    let mut change = reconciler.begin().await?;
    change.guard.confirmation = Some(Confirmation::GIVEN);
    let mut rows = change.tx.rows();
    rows.retain(|row| {
        let mut placements = row.plan.shared.outline.placements.values();
        row.cluster.attributes.paused
            || placements.any(|placement| !placement.behind_reason.is_empty())
    });
    if rows.is_empty() {
        return Ok(());
    }
    change.replan_rows(rows).await?;
    change.commit().await
}

#[cfg(test)]
mod tests {
    use towline_model::{Digest, Repository, SecretRef};
    use towline_plan::{Catalog, ChartResolution};

    use super::*;

    fn request(name: &str, login_namespace: Option<&str>) -> ChartRequest {
        let mut request = ChartRequest {
            repository: Repository::unchecked("https://charts.example.com"),
            name: name.to_owned(),
            ..carrier::catalog_request()
        };
        request.access.credentials = login_namespace.map(|namespace| SecretRef {
            namespace: namespace.parse().unwrap(),
            name: "login".parse().unwrap(),
        });
        request
    }

    fn chart(name: &str) -> ChartRef {
        ChartRef {
            name: name.to_owned(),
            version: "1.0.0".to_owned(),
            digest: Digest::of(name.as_bytes()),
            size: 1,
        }
    }

    fn entry_without_audience(name: &str) -> CatalogEntry {
        CatalogEntry {
            repository: request(name, None).repository,
            chart: chart(name),
            pushed: false,
        }
    }

    #[test]
    fn a_chart_of_an_earlier_hub_goes_on_serving_only_those_that_had_a_right_to_it() {
        let mut entries = Vec::from(["private", "public", "unused"].map(entry_without_audience));
        let pins = [
            &(request("private", Some("a")), chart("private")),
            &(request("private", None), chart("private")),
            &(request("public", None), chart("public")),
        ];
        entries.extend(entries_with_audiences(&entries, &pins));
        let catalog = Catalog::new(entries, Vec::new());

        for (case, name, login, is_served) in [
            ("the login that used it", "private", Some("a"), true),
            ("another login", "private", Some("b"), false),
            ("no login", "private", None, false),
            ("a public chart", "public", None, true),
            ("a public chart with a login", "public", Some("b"), true),
            ("a chart that nothing pins", "unused", None, false),
        ] {
            let expected = if is_served {
                ChartResolution::Ready(chart(name))
            } else {
                ChartResolution::Fetching
            };
            assert_eq!(catalog.resolve(&request(name, login)), expected, "{case}");
        }
    }
}
