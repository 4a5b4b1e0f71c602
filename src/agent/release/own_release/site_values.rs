//! Keeps the values that someone at the site gave the agent's release, such as the hub's address.
//!
//! They lie beneath the profile's values, which know nothing of the site. They are read from the
//! last revision that a person deployed, and stored, since that record is pruned in time.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use towline_model::{Release, ReleaseOptions, ValuesReuse};
use towline_render::yaml;

use crate::release::error::{Error, Result};
use crate::release::helm::{History, ReleaseRecords, Revision, RevisionStatus, decide, values};
use crate::release::kubernetes::{ApiServer, SecretMetadata, StateKind, StateStore};

const SECRET_NAME: &str = "towline.site-values";

#[derive(Serialize, Deserialize)]
struct SiteValues {
    /// The UID of the Helm record that the values were read from.
    #[serde(rename = "record")]
    record_uid: Option<String>,
    values: Value,
}

/// Deletes the stored values, for an agent that is installed anew.
pub async fn forget_site_values(store: &StateStore) -> Result<()> {
    store.delete_named(SECRET_NAME).await
}

/// Returns what to deploy when a profile asks for `release`, and that is the agent's own.
pub async fn with_own_site_values(
    api: &ApiServer,
    store: &StateStore,
    release: &Release,
) -> Result<Release> {
    let profile_values = values::of(release)?;
    let records = ReleaseRecords::new(api, &release.key);
    let site_values = load_site_values(&records, store).await?;
    let values = yaml::merge_layers(&[&site_values, &profile_values]);
    Ok(Release {
        content: values::replaced_in(release, values),
        options: ReleaseOptions {
            atomic: true,
            reuse: ValuesReuse::Nothing,
            // The upgrade has a wait of its own, which a node that is off does not fail.
            wait: false,
            // These would end the pods that have to roll it back.
            restart_pods: false,
            recreate: false,
            ..release.options.clone()
        },
        ..release.clone()
    })
}

/// Returns the site's values, and stores them first if a person has given new ones.
async fn load_site_values(records: &ReleaseRecords, store: &StateStore) -> Result<Value> {
    let history = records.history().await?;
    let revisions = history.revisions();
    let Some(running_index) = decide::running_index(&revisions) else {
        return Err(Error::new(
            "cannot upgrade the agent, since its release has no Helm record",
            "install it with `helm install` or `towline site install`",
        ));
    };
    let last_manual_index = (decide::current_install_start(&revisions)..=running_index)
        .rfind(|&index| !revisions[index].is_by_towline && has_run(&revisions[index]));

    let (mut secret, stored) = store.read_unless_damaged::<SiteValues>(SECRET_NAME).await?;
    if let Some(stored) = &stored {
        let stored_index = history
            .records
            .iter()
            .position(|record| record.uid == stored.record_uid);
        // If not, a person has given values since, or an older copy of the Secret was put back. A
        // record that is gone is `None`, and so counts as older than all others.
        if stored_index >= last_manual_index {
            return Ok(stored.values.clone());
        }
    }

    let source_index = last_manual_index.unwrap_or(running_index);
    let site_values = read_site_values(records, &history, source_index, stored.as_ref()).await?;
    store
        .write(StateKind::SiteValues, &mut secret, &site_values)
        .await?;
    Ok(site_values.values)
}

/// Reads the site's values from the record at `source_index`. `stored` is what they were before.
async fn read_site_values(
    records: &ReleaseRecords,
    history: &History,
    source_index: usize,
    stored: Option<&SiteValues>,
) -> Result<SiteValues> {
    let source = &history.records[source_index];
    let mut values = records.read(source).await?.values().clone();
    if let Some(stored) = stored
        && let Some(given) = values.as_object()
        && let Some(earlier) = last_accounted_for(&history.records[..source_index], stored)
    {
        let earlier = records.read(earlier).await?;
        values = without_repeated(given, earlier.values(), &stored.values).into();
    }
    Ok(SiteValues {
        record_uid: source.uid.clone(),
        values,
    })
}

/// Returns the last record that holds no site values but the `stored` ones. That is one which
/// towline deployed, or the one from which they were read.
fn last_accounted_for<'a>(
    records: &'a [SecretMetadata],
    stored: &SiteValues,
) -> Option<&'a SecretMetadata> {
    records.iter().rfind(|record| {
        let revision = Revision::of(record);
        (revision.is_by_towline && has_run(&revision)) || record.uid == stored.record_uid
    })
}

fn has_run(revision: &Revision) -> bool {
    matches!(
        revision.status,
        RevisionStatus::Deployed | RevisionStatus::Superseded
    )
}

/// Returns the site's values after a person has upgraded with `given`.
///
/// `helm upgrade --reuse-values` copies the profile's values into a person's record, which does not
/// make them the site's. So where `given` only repeats what was `running`, the site's value stays
/// as it was `before`.
fn without_repeated(
    given: &Map<String, Value>,
    running: &Value,
    before: &Value,
) -> Map<String, Value> {
    let mut site_values = Map::new();
    for (key, value) in given {
        match (value, running.get(key)) {
            (Value::Object(given), Some(running @ Value::Object(_))) => {
                let nested = without_repeated(given, running, &before[key]);
                if !nested.is_empty() {
                    site_values.insert(key.clone(), nested.into());
                }
            }
            (_, Some(running)) if values::are_equal(value, running) => {
                if let Some(before) = before.get(key) {
                    site_values.insert(key.clone(), before.clone());
                }
            }
            _ => {
                site_values.insert(key.clone(), value.clone());
            }
        }
    }
    site_values
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_that_only_repeats_what_ran_is_not_the_sites() {
        let before = json!({"hub": {"url": "b"}});
        let running = json!({
            "hub": {"url": "a"},
            "image": {"tag": "2"},
            "log": {"level": "debug"},
            "proxy": "other",
        });
        let given = json!({
            "hub": {"url": "a"},
            "image": {"tag": "2", "registry": "r"},
            "log": {"level": "debug"},
            "proxy": "p",
        });
        let site_values = without_repeated(given.as_object().unwrap(), &running, &before);
        assert_eq!(
            Value::from(site_values),
            json!({"hub": {"url": "b"}, "image": {"registry": "r"}, "proxy": "p"})
        );
    }
}
