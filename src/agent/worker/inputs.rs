//! What an operation on a release needs besides its entry in the assignment: the values that the
//! site adds, and the objects that belong to others.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::future::pending;

use futures::future::select_all;
use towline_model::{Assignment, Release, ReleaseKey};

use crate::release::{Result, Site};

/// Returns the release as it is installed here: with the values from the site's Secrets, and for
/// the agent's own release with the values that the site gave it.
pub async fn with_site_values<'a>(site: &Site, assigned: &'a Release) -> Result<Cow<'a, Release>> {
    let mut release = Cow::Borrowed(assigned);
    if !release.content.site_values().is_empty() {
        release = Cow::Owned(Box::pin(site.with_site_secrets(&release)).await?);
    }
    if site.scope.is_own_release(&release.key) {
        release = Cow::Owned(Box::pin(site.with_own_site_values(&release)).await?);
    }
    Ok(release)
}

/// Waits until `assigned`, with the values from its SiteSecrets, differs from `applied`.
///
/// Without `applied`, any change to one of those Secrets ends the wait. For a release that refers
/// to none, the wait never ends.
pub async fn wait_for_new_site_values(site: &Site, assigned: &Release, applied: Option<&Release>) {
    if assigned.content.site_values().is_empty() {
        return pending().await;
    }
    let mut waits = Vec::new();
    for reference in assigned.content.site_values() {
        waits.push(Box::pin(async move {
            let mut last_seen = None;
            loop {
                let is_first_look = last_seen.is_none();
                site.wait_for_site_secret_change(reference, &mut last_seen)
                    .await;
                let is_unchanged = match applied {
                    Some(applied) => with_site_values(site, assigned)
                        .await
                        .is_ok_and(|current| *current == *applied),
                    None => is_first_look,
                };
                if !is_unchanged {
                    return;
                }
            }
        }));
    }
    select_all(waits).await;
}

/// Returns the ids of the objects that other profiles have in their `policyRefs`, which the plain
/// manifests under `key` must not delete. For a chart, there are none.
pub fn objects_of_other_profiles(assignment: &Assignment, key: &ReleaseKey) -> BTreeSet<String> {
    let mut ids = BTreeSet::new();
    if key.is_resources() {
        for other in &assignment.releases {
            if other.key != *key {
                ids.extend(other.content.object_ids().cloned());
            }
        }
        ids.extend(assignment.reserved_objects.iter().cloned());
    }
    ids
}
