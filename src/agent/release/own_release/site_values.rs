//! The values that the site gave the agent's release. They lie beneath the profile's, which know nothing of the site.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use towline_model::{Release, ReleaseOptions, Values, ValuesReuse};
use towline_render::yaml;

use crate::release::decide::Status;
use crate::release::record::{Records, revision};
use crate::release::{Error, Result, Site, StateKind, StateStore, Stored, decide, values};

const SECRET: &str = "towline.site-values";

#[derive(Serialize, Deserialize)]
struct SiteValues {
    /// The UID of the record that they were read from.
    record: Option<String>,
    values: Value,
}

pub async fn forget(store: &StateStore) -> Result<()> {
    store.delete_named(SECRET).await
}

/// `helm upgrade --reuse-values` copies the profile's values into a person's record, which does not make them the site's.
/// So where `given` only repeats what was `running`, the site's value stays as it was `before`.
fn revised(given: &Map<String, Value>, running: &Value, before: &Value) -> Map<String, Value> {
    let own = |(key, value): (&String, &Value)| {
        let value = match (value, running.get(key)) {
            (Value::Object(given), Some(running @ Value::Object(_))) => {
                Some(revised(given, running, &before[key]))
                    .filter(|left| !left.is_empty())?
                    .into()
            }
            (_, Some(running)) if values::same(value, running) => before.get(key)?.clone(),
            _ => value.clone(),
        };
        Some((key.clone(), value))
    };
    given.iter().filter_map(own).collect()
}

fn has_run(stored: &Stored) -> bool {
    matches!(
        revision(stored).status,
        Status::Deployed | Status::Superseded
    )
}

impl Site {
    /// What to deploy when a profile asks for `release`, and that is the agent's own.
    pub async fn as_own(&self, release: &Release) -> Result<Release> {
        let records = Records::new(&self.api, &release.key.namespace);
        let wanted = values::of(release)?;
        let history = records.history(&release.key).await?;
        let Some(running) = decide::base(&Vec::from_iter(history.iter().map(revision))) else {
            return Err(Error::new(
                "cannot upgrade the agent, since its release has no Helm record",
                "install it with `helm install` or `towline site install`",
            ));
        };
        let (mut stored, kept) = self.store.read_undamaged::<SiteValues>(SECRET).await?;
        let uninstalled_at = history
            .iter()
            .rposition(|stored| revision(stored).status == Status::Uninstalled);
        let is_persons = |stored: &Stored| !revision(stored).ours && has_run(stored);
        let given_at = history[..=running]
            .iter()
            .rposition(is_persons)
            .filter(|at| Some(*at) > uninstalled_at);
        let read_at = kept
            .as_ref()
            .and_then(|kept| history.iter().position(|stored| stored.uid == kept.record));
        let site = match kept {
            // Otherwise a person has given values since, or an older copy of the Secret was put back.
            Some(kept) if read_at >= given_at => kept,
            kept => {
                let source = given_at.unwrap_or(running);
                let mut values = records.read(&history[source]).await?.values().clone();
                let is_known = |earlier: &&Stored| {
                    (revision(earlier).ours && has_run(earlier))
                        || kept.as_ref().is_some_and(|kept| kept.record == earlier.uid)
                };
                if let (Some(kept), Some(given), Some(earlier)) = (
                    &kept,
                    values.as_object(),
                    history[..source].iter().rfind(is_known),
                ) {
                    values =
                        revised(given, records.read(earlier).await?.values(), &kept.values).into();
                }
                let site = SiteValues {
                    record: history[source].uid.clone(),
                    values,
                };
                self.store
                    .write(StateKind::SiteValues, &mut stored, &site)
                    .await?;
                site
            }
        };
        Ok(Release {
            values: Values::new(yaml::to_flow(
                &yaml::layered(&[&site.values, &wanted]).into(),
            )),
            options: ReleaseOptions {
                atomic: true,
                reuse: ValuesReuse::Nothing,
                // The trial has a wait of its own, which a node that is off does not fail.
                wait: false,
                // These would end the pods that have to roll it back.
                restart_pods: false,
                recreate: false,
                ..release.options.clone()
            },
            ..release.clone()
        })
    }
}

#[test]
fn a_value_that_only_repeats_what_ran_is_not_the_sites() {
    use serde_json::json;
    let given = json!({"hub": {"url": "a"}, "image": {"tag": "2", "registry": "r"}, "log": {"level": "debug"}, "proxy": "p"});
    let running = json!({"hub": {"url": "a"}, "image": {"tag": "2"}, "log": {"level": "debug"}, "proxy": "other"});
    assert_eq!(
        Value::from(revised(
            given.as_object().unwrap(),
            &running,
            &json!({"hub": {"url": "b"}})
        )),
        json!({"hub": {"url": "b"}, "image": {"registry": "r"}, "proxy": "p"})
    );
}
