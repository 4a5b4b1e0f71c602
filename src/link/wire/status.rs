//! Converts what an agent tells its hub: reports on releases, facts, and journal entries.
//!
//! The hub does not trust a site, so decoding cuts each text to one bounded line. A state or a
//! health that only a later version knows reads as the most cautious one that this version has.

use towline_model::text::one_line;
use towline_model::{
    ClusterFacts, Digest, Health, InstalledRevision, Invalid, JournalEntry, MAX_CLASSIFIERS,
    MAX_JOURNAL_MESSAGE_BYTES, MAX_STATUS_MESSAGE_BYTES, MAX_UNHEALTHY_OBJECT_BYTES,
    MAX_UNHEALTHY_OBJECTS, ReleaseKey, ReleaseState, ReleaseStatus, Report, UnhealthyObject,
    split_hook_log,
};

use super::convert::map_variants;
use super::identifiers::{decode_release_key, decode_stamp};
use super::v1;

const MAX_KUBERNETES_VERSION_BYTES: usize = 64;
/// Kubernetes' limit on the name of an object.
const MAX_CLASSIFIER_NAME_BYTES: usize = 253;
/// The limit on the name of an installed chart, and on its version.
const MAX_CHART_FIELD_BYTES: usize = 256;
const MAX_JOURNAL_REASON_BYTES: usize = 32;
const MAX_API_VERSION_BYTES: usize = 400;
const MAX_API_VERSIONS: usize = 20_000;

map_variants!(
    ReleaseState,
    v1::State,
    [
        Pending, Applying, Applied, Failed, Blocked, Removing, Removed, Orphaned
    ],
    ReleaseState::Pending
);

map_variants!(
    Health,
    v1::Health,
    [Healthy, Suspended, Progressing, Missing, Degraded, Unknown],
    Health::Unknown
);

impl From<&Report> for v1::Report {
    fn from(report: &Report) -> Self {
        let statuses = report.releases.iter();
        Self {
            stamp: Some((&report.stamp).into()),
            complete: report.is_complete,
            facts: Some(encode_facts(&report.facts)),
            releases: statuses
                .map(|(key, status)| encode_status(key, status))
                .collect(),
            gone: report.gone.iter().map(Into::into).collect(),
        }
    }
}

impl TryFrom<v1::Report> for Report {
    type Error = Invalid;

    fn try_from(report: v1::Report) -> Result<Self, Invalid> {
        let statuses = report.releases.into_iter().map(decode_status);
        let gone_keys = report.gone.into_iter().map(Some).map(decode_release_key);
        Ok(Self {
            stamp: decode_stamp(report.stamp)?,
            is_complete: report.complete,
            facts: decode_facts(report.facts.unwrap_or_default()),
            releases: statuses.collect::<Result<_, _>>()?,
            gone: gone_keys.collect::<Result<_, _>>()?,
        })
    }
}

fn encode_facts(facts: &ClusterFacts) -> v1::Facts {
    v1::Facts {
        kubernetes_version: facts.kubernetes_version.clone(),
        matches: facts.matches.clone(),
        problems: facts.problems.clone(),
    }
}

fn decode_facts(facts: v1::Facts) -> ClusterFacts {
    let classifier = |name: &str| one_line(name, MAX_CLASSIFIER_NAME_BYTES);
    let matches = facts.matches.into_iter().take(MAX_CLASSIFIERS);
    let problems = facts.problems.into_iter().take(MAX_CLASSIFIERS);
    ClusterFacts {
        kubernetes_version: one_line(&facts.kubernetes_version, MAX_KUBERNETES_VERSION_BYTES),
        matches: matches
            .map(|(name, is_match)| (classifier(&name), is_match))
            .collect(),
        problems: problems
            .map(|(name, problem)| {
                (
                    classifier(&name),
                    one_line(&problem, MAX_UNHEALTHY_OBJECT_BYTES),
                )
            })
            .collect(),
    }
}

fn encode_status(key: &ReleaseKey, status: &ReleaseStatus) -> v1::ReleaseStatus {
    v1::ReleaseStatus {
        key: Some(key.into()),
        profile: status.profile.to_string(),
        generation: status.generation,
        state: v1::State::from(status.state).into(),
        health: v1::Health::from(status.health).into(),
        message: status.message.clone(),
        log: status.log.clone(),
        reason: status.reason.clone().unwrap_or_default(),
        findings: status.unhealthy_objects.iter().map(Into::into).collect(),
        installed: status.installed.as_ref().map(Into::into),
        drifted: status.drifted,
        held: status.held,
        window: status.window.as_ref().map(Into::into),
        images: status.images.map(Into::into),
    }
}

fn decode_status(status: v1::ReleaseStatus) -> Result<(ReleaseKey, ReleaseStatus), Invalid> {
    // An older agent appends a failed hook's log to the message. Not every role may see a log, so
    // the two are kept apart.
    let (message, log_in_message) = split_hook_log(&status.message);
    let log = if status.log.is_empty() {
        log_in_message
    } else {
        &status.log
    };

    let findings = status.findings.iter().take(MAX_UNHEALTHY_OBJECTS);
    let decoded = ReleaseStatus {
        profile: status.profile.parse()?,
        generation: status.generation,
        window: status.window.as_ref().map(Into::into),
        images: status.images.map(Into::into),
        state: status.state().into(),
        health: status.health().into(),
        message: one_line(message, MAX_STATUS_MESSAGE_BYTES),
        log: one_line(log, MAX_STATUS_MESSAGE_BYTES),
        reason: decode_reason(&status.reason),
        unhealthy_objects: findings.map(decode_finding).collect(),
        installed: status.installed.as_ref().map(decode_installed),
        drifted: status.drifted,
        held: status.held,
        // The hub keeps the history itself.
        history: Default::default(),
    };
    Ok((decode_release_key(status.key)?, decoded))
}

impl From<&UnhealthyObject> for v1::Finding {
    fn from(finding: &UnhealthyObject) -> Self {
        Self {
            object: finding.object.clone(),
            health: v1::Health::from(finding.health).into(),
            message: finding.message.clone(),
            reason: finding.reason.clone().unwrap_or_default(),
            since: finding.since,
        }
    }
}

fn decode_finding(finding: &v1::Finding) -> UnhealthyObject {
    UnhealthyObject {
        object: one_line(&finding.object, MAX_UNHEALTHY_OBJECT_BYTES),
        health: finding.health().into(),
        message: one_line(&finding.message, MAX_UNHEALTHY_OBJECT_BYTES),
        reason: decode_reason(&finding.reason),
        // The hub sets this by its own clock.
        since: 0,
    }
}

fn decode_reason(reason: &str) -> Option<String> {
    (!reason.is_empty()).then(|| one_line(reason, MAX_UNHEALTHY_OBJECT_BYTES))
}

impl From<&InstalledRevision> for v1::Installed {
    fn from(installed: &InstalledRevision) -> Self {
        Self {
            chart: installed.chart.clone(),
            version: installed.version.clone(),
            revision: installed.revision,
        }
    }
}

fn decode_installed(installed: &v1::Installed) -> InstalledRevision {
    InstalledRevision {
        chart: one_line(&installed.chart, MAX_CHART_FIELD_BYTES),
        version: one_line(&installed.version, MAX_CHART_FIELD_BYTES),
        revision: installed.revision,
    }
}

impl From<&JournalEntry> for v1::JournalEntry {
    fn from(entry: &JournalEntry) -> Self {
        Self {
            sequence: entry.sequence,
            time: entry.time,
            warning: entry.warning,
            reason: entry.reason.clone(),
            message: entry.message.clone(),
            count: entry.count,
        }
    }
}

impl From<&v1::JournalEntry> for JournalEntry {
    fn from(entry: &v1::JournalEntry) -> Self {
        // An older agent may have appended a hook's log, which not every role may see.
        let (message, _log) = split_hook_log(&entry.message);
        Self {
            sequence: entry.sequence,
            time: entry.time,
            warning: entry.warning,
            reason: one_line(&entry.reason, MAX_JOURNAL_REASON_BYTES),
            message: one_line(message, MAX_JOURNAL_MESSAGE_BYTES),
            count: entry.count,
        }
    }
}

/// Cuts the list of a cluster's API versions down to what the hub stores.
pub fn bounded_api_versions(api_versions: Vec<String>) -> Vec<String> {
    api_versions
        .into_iter()
        .filter(|name| name.len() <= MAX_API_VERSION_BYTES)
        .take(MAX_API_VERSIONS)
        .collect()
}

/// A digest by which hub and agent can tell whether they have the same API versions, in any order.
pub fn digest_of_api_versions(api_versions: &[String]) -> String {
    let mut sorted = api_versions.to_vec();
    sorted.sort();
    Digest::of(sorted.join(" ").as_bytes()).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_within_a_message_is_kept_apart_from_it() {
        let from_older_agent = v1::ReleaseStatus {
            key: Some(v1::ReleaseKey {
                namespace: "shop".to_owned(),
                name: "web".to_owned(),
            }),
            profile: "web".to_owned(),
            message: "the hook failed; its log ends: a password".to_owned(),
            ..Default::default()
        };

        let (_, status) = decode_status(from_older_agent).unwrap();
        assert_eq!(status.message, "the hook failed");
        assert_eq!(status.log, "a password");
    }
}
