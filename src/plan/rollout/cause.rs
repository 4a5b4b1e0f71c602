//! Tells an operator how a revision differs from the one before. Every role may read that, so it
//! names fields and objects, and no value other than a chart's name and version.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;
use towline_model::text::{list_at_most, one_line};
use towline_model::{ChartEntry, HelmChart, Profile, RevisionContent, Targeting};

use super::revisions::changed_pins;

/// How many changes a cause names.
const MAX_CHANGES_NAMED: usize = 8;
const MAX_CAUSE_BYTES: usize = 1_500;

/// What differs between two revisions besides their content.
pub(super) struct OtherChanges<'a> {
    /// The old and the new targeting, if those differ.
    pub targeting: Option<(Targeting, Targeting)>,
    /// The names of the changed objects that templates lead to.
    pub inputs: &'a BTreeSet<String>,
}

pub(super) fn describe_cause(
    old: Option<&RevisionContent>,
    new: &RevisionContent,
    others: &OtherChanges,
) -> String {
    let Some(old) = old else {
        return "the profile was created".to_owned();
    };

    let mut of_profile = profile_changes(&old.profile, &new.profile);
    if let Some((old, new)) = &others.targeting {
        of_profile.extend(changed_fields(old, new));
    }
    let mut causes = Vec::new();
    if !of_profile.is_empty() {
        let changes = list_at_most(of_profile.iter(), MAX_CHANGES_NAMED);
        causes.push(format!("the profile changed: {changes}"));
    }

    let mut inputs = others.inputs.clone();
    for input in old.documents.iter().chain(&new.documents) {
        if !old.documents.contains(input) || !new.documents.contains(input) {
            inputs.insert(input.id.to_string());
        }
    }
    if !inputs.is_empty() {
        let names = list_at_most(inputs.iter(), MAX_CHANGES_NAMED);
        causes.push(format!("the {names} changed"));
    }

    for (request, chart) in changed_pins(old, &new.pins).take(MAX_CHANGES_NAMED) {
        let (name, version) = (&request.name, &chart.version);
        let old_chart = old.pinned_chart(request);
        if old_chart.is_some_and(|old_chart| old_chart.version == *version) {
            causes.push(format!("the chart {name} {version} has other content"));
        } else {
            causes.push(format!("{name} {} is now {version}", request.version));
        }
    }
    one_line(&causes.join("; "), MAX_CAUSE_BYTES)
}

fn profile_changes(old: &Profile, new: &Profile) -> Vec<String> {
    let mut changes = chart_changes(old, new);
    let mut fields = changed_fields(&old.spec, &new.spec);
    if !changes.is_empty() {
        fields.retain(|field| field != "helmCharts");
    }
    changes.extend(fields);
    changes.extend(changed_fields(&old.annotations, &new.annotations));
    changes
}

/// Describes the changes to `helmCharts`, unless an entry has templates in more than its values.
fn chart_changes(old: &Profile, new: &Profile) -> Vec<String> {
    let (Some(old_charts), Some(new_charts)) = (plain_charts(old), plain_charts(new)) else {
        return Vec::new();
    };

    let mut changes = Vec::new();
    for new in &new_charts {
        let name = release_name(new);
        let version = &new.chart_version;
        let Some(old) = old_charts.iter().find(|old| release_name(old) == name) else {
            changes.push(format!("{name} added ({} {version})", new.chart_name));
            continue;
        };
        let mut fields = changed_fields(old, new);
        if old.chart_version != *version {
            fields.retain(|field| field != "chartVersion");
            changes.push(format!("{name} {} -> {version}", old.chart_version));
        }
        changes.extend(fields.iter().map(|field| format!("{field} of {name}")));
    }
    for name in old_charts.into_iter().map(release_name) {
        if new_charts.iter().all(|new| release_name(new) != name) {
            changes.push(format!("{name} removed"));
        }
    }
    changes
}

fn plain_charts(profile: &Profile) -> Option<Vec<&HelmChart>> {
    let entries = profile.spec.helm_charts.iter();
    entries.map(ChartEntry::as_plain).collect()
}

fn release_name(chart: &HelmChart) -> String {
    format!("{}/{}", chart.release_namespace, chart.release_name)
}

/// Returns the names of the top-level fields in which two values differ, as manifests spell them.
fn changed_fields<T: Serialize>(old: &T, new: &T) -> Vec<String> {
    let (Ok(Value::Object(old)), Ok(Value::Object(new))) =
        (serde_json::to_value(old), serde_json::to_value(new))
    else {
        return Vec::new();
    };
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let changed = names
        .into_iter()
        .filter(|name| old.get(*name) != new.get(*name));
    changed.cloned().collect()
}
