//! Completes, once, what a hub stored before it recorded who fetched each chart and which removals were accepted.
//! No release changes by this.

use std::collections::BTreeSet;
use std::sync::Arc;

use tonic::Status;
use towline_model::{CatalogEntry, ChartRef, ChartRequest, KeepReason};

use super::{Change, Confirmation};
use crate::store::{self, Tx};
use crate::{Hub, fleet};

/// The setting that says that this has been done.
const DONE: &str = "upgrades/audiences-and-removals";

pub async fn run(hub: &Arc<Hub>) -> Result<(), Status> {
    let mut change = Change::begin(hub).await?;
    if change.tx.setting(DONE).await?.is_some() {
        return Ok(());
    }
    record_audiences(&mut change.tx).await?;
    keep_releases_of_lost_profiles(&mut change).await?;
    change.tx.set_setting(DONE, "done").await?;
    change.commit().await?;
    // Without this the guard only asks once more, so it is no reason not to start.
    if let Err(status) = accept_deferred_removals(hub).await {
        tracing::warn!(
            "cannot look at the removals that rollouts and pauses have put off: {}",
            status.message()
        );
    }
    Ok(())
}

/// The earlier format has no checksums. A profile that is gone, though a plan still follows it, was not deleted by a
/// command, since that would have planned again.
async fn keep_releases_of_lost_profiles(change: &mut Change) -> Result<(), Status> {
    let stored = BTreeSet::from_iter(
        change
            .tx
            .profiles()
            .await?
            .into_iter()
            .map(|profile| profile.name),
    );
    let mut rows = change.tx.rows();
    rows.retain(|row| {
        let standings = &row.placement.shape.outline.standings;
        standings
            .iter()
            .any(|(name, standing)| standing.matched && !stored.contains(name))
    });
    change.guard.terms.withhold = Some(KeepReason::LostProfile);
    change.replan_rows(rows).await
}

/// Puts each fetched chart that a revision uses on the shelf where it would be had it been fetched now.
async fn record_audiences(tx: &mut Tx) -> store::Result<()> {
    let courses = fleet::courses(tx).await?;
    let contents = courses
        .iter()
        .flat_map(|course| &course.history.revisions)
        .flat_map(|revision| &revision.content);
    let pins = Vec::from_iter(contents.flat_map(|content| &content.pins));
    for entry in shelved(&tx.charts().await?, &pins) {
        // The archive is stored already, under its digest.
        tx.save_chart(&entry, &[]).await?;
    }
    Ok(())
}

/// A chart that any profile asks for with a login may be private. A profile with no login then keeps the version that
/// its revision has, and gets any other only if the repository gives it out.
fn shelved(stored: &[CatalogEntry], pins: &[&(ChartRequest, ChartRef)]) -> Vec<CatalogEntry> {
    let with_login = pins
        .iter()
        .map(|(request, _)| request)
        .filter(|request| request.access.credentials.is_some());
    let may_be_private =
        BTreeSet::from_iter(with_login.map(|request| (&request.repository, &request.name)));
    let mut entries = Vec::new();
    for (request, chart) in pins {
        let is_known =
            |old: &CatalogEntry| !old.has_known_audience() && old.repository == request.source();
        let was_fetched = stored
            .iter()
            .any(|old| is_known(old) && old.chart == *chart);
        let has_right = request.access.credentials.is_some()
            || !may_be_private.contains(&(&request.repository, &request.name));
        let entry = CatalogEntry {
            repository: request.shelf(),
            chart: chart.clone(),
            pushed: false,
        };
        if was_fetched && has_right && !entries.contains(&entry) {
            entries.push(entry);
        }
    }
    entries
}

/// They were ordered under the earlier rules, and must not be charged to whichever change comes next.
async fn accept_deferred_removals(hub: &Arc<Hub>) -> Result<(), Status> {
    let mut change = Change::begin_with(hub, Confirmation::with_yes(true)).await?;
    let mut rows = change.tx.rows();
    rows.retain(|row| {
        row.placement
            .shape
            .outline
            .standings
            .values()
            .any(|standing| !standing.behind.is_empty())
            || row.cluster.entry.paused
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
            ..ChartRequest::for_resources()
        };
        let login = |namespace: &str| SecretRef {
            namespace: namespace.parse().unwrap(),
            name: "login".parse().unwrap(),
        };
        request.access.credentials = login_namespace.map(login);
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

    #[test]
    fn a_chart_of_an_earlier_hub_goes_on_serving_only_those_that_had_a_right_to_it() {
        let old_entry = |name| CatalogEntry {
            repository: request(name, None).repository,
            chart: chart(name),
            pushed: false,
        };
        let mut entries = Vec::from(["private", "public", "unused"].map(old_entry));
        let pins = [("private", Some("a")), ("private", None), ("public", None)]
            .map(|(name, login)| (request(name, login), chart(name)));
        entries.extend(shelved(&entries, &Vec::from_iter(&pins)));
        let catalog = Catalog::new(entries, Vec::new());
        for (name, login, is_served) in [
            ("private", Some("a"), true),
            ("private", Some("b"), false),
            ("private", None, false),
            ("public", None, true),
            ("public", Some("b"), true),
            ("unused", None, false),
        ] {
            let expected = if is_served {
                ChartResolution::Ready(chart(name))
            } else {
                ChartResolution::Fetching
            };
            assert_eq!(
                catalog.resolve(&request(name, login)),
                expected,
                "{name} with {login:?}"
            );
        }
    }
}
