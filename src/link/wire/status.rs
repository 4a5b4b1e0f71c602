//! Reports. A value that only a later version knows reads as the most cautious one that we do.

use towline_model::text::one_line;
use towline_model::{
    ClusterFacts, Digest, Health, InstalledRevision, Invalid, JournalEntry, MAX_CLASSIFIERS,
    MAX_FINDING_BYTES, MAX_FINDINGS, MAX_JOURNAL_MESSAGE_BYTES, MAX_MESSAGE_BYTES, ReleaseKey,
    ReleaseState, ReleaseStatus, Report, UnhealthyObject, split_log,
};

use super::{release_key, stamp, v1};

mirror_enum!(ReleaseState <=> v1::State { Pending, Applying, Applied, Failed, Blocked, Removing, Removed, Orphaned }, unspecified => Pending);
mirror_enum!(Health <=> v1::Health { Healthy, Suspended, Progressing, Missing, Degraded, Unknown }, unspecified => Unknown);

impl From<&UnhealthyObject> for v1::Finding {
    fn from(finding: &UnhealthyObject) -> Self {
        Self {
            object: finding.object.clone(),
            health: v1::Health::from(finding.health).into(),
            message: finding.message.clone(),
            since: finding.since,
        }
    }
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

impl From<&Report> for v1::Report {
    fn from(report: &Report) -> Self {
        let status = |(key, status): (&ReleaseKey, &ReleaseStatus)| v1::ReleaseStatus {
            key: Some(key.into()),
            profile: status.profile.to_string(),
            generation: status.generation,
            state: v1::State::from(status.state).into(),
            health: v1::Health::from(status.health).into(),
            message: status.message.clone(),
            findings: status.findings.iter().map(Into::into).collect(),
            installed: status.installed.as_ref().map(Into::into),
            drifted: status.drifted,
            held: status.held,
            log: status.log.clone(),
        };
        let ClusterFacts {
            kubernetes_version,
            matches,
            problems,
        } = report.facts.clone();
        Self {
            stamp: Some((&report.stamp).into()),
            complete: report.complete,
            releases: report.releases.iter().map(status).collect(),
            gone: report.gone.iter().map(Into::into).collect(),
            facts: Some(v1::Facts {
                kubernetes_version,
                matches,
                problems,
            }),
        }
    }
}

impl TryFrom<v1::Report> for Report {
    type Error = Invalid;

    fn try_from(report: v1::Report) -> Result<Self, Invalid> {
        Ok(Self {
            stamp: stamp(report.stamp)?,
            complete: report.complete,
            facts: facts(report.facts.unwrap_or_default()),
            releases: report
                .releases
                .into_iter()
                .map(status)
                .collect::<Result<_, _>>()?,
            gone: report
                .gone
                .into_iter()
                .map(Some)
                .map(release_key)
                .collect::<Result<_, _>>()?,
        })
    }
}

fn facts(
    v1::Facts {
        kubernetes_version,
        matches,
        problems,
    }: v1::Facts,
) -> ClusterFacts {
    let problem = |(name, problem): (String, String)| {
        (one_line(&name, 253), one_line(&problem, MAX_FINDING_BYTES))
    };
    ClusterFacts {
        kubernetes_version: one_line(&kubernetes_version, 64),
        matches: matches
            .into_iter()
            .take(MAX_CLASSIFIERS)
            .map(|(name, matches)| (one_line(&name, 253), matches))
            .collect(),
        problems: problems
            .into_iter()
            .take(MAX_CLASSIFIERS)
            .map(problem)
            .collect(),
    }
}

fn status(status: v1::ReleaseStatus) -> Result<(ReleaseKey, ReleaseStatus), Invalid> {
    let finding = |finding: &v1::Finding| UnhealthyObject {
        object: one_line(&finding.object, MAX_FINDING_BYTES),
        health: finding.health().into(),
        message: one_line(&finding.message, MAX_FINDING_BYTES),
        since: 0,
    };
    let installed = |installed: &v1::Installed| InstalledRevision {
        chart: one_line(&installed.chart, 256),
        version: one_line(&installed.version, 256),
        revision: installed.revision,
    };
    let (message, log_in_message) = split_log(&status.message);
    let checked = ReleaseStatus {
        profile: status.profile.parse()?,
        generation: status.generation,
        state: status.state().into(),
        health: status.health().into(),
        message: one_line(message, MAX_MESSAGE_BYTES),
        log: one_line(
            if status.log.is_empty() {
                log_in_message
            } else {
                &status.log
            },
            MAX_MESSAGE_BYTES,
        ),
        findings: status
            .findings
            .iter()
            .take(MAX_FINDINGS)
            .map(finding)
            .collect(),
        installed: status.installed.as_ref().map(installed),
        drifted: status.drifted,
        held: status.held,
        past: Default::default(),
    };
    Ok((release_key(status.key)?, checked))
}

impl From<&JournalEntry> for v1::JournalEntry {
    fn from(entry: &JournalEntry) -> Self {
        let JournalEntry {
            sequence,
            time,
            warning,
            reason,
            message,
            count,
        } = entry.clone();
        Self {
            sequence,
            time,
            warning,
            reason,
            message,
            count,
        }
    }
}

impl From<&v1::JournalEntry> for JournalEntry {
    fn from(entry: &v1::JournalEntry) -> Self {
        let v1::JournalEntry {
            sequence,
            time,
            warning,
            count,
            ..
        } = *entry;
        let reason = one_line(&entry.reason, 32);
        let message = one_line(split_log(&entry.message).0, MAX_JOURNAL_MESSAGE_BYTES);
        Self {
            sequence,
            time,
            warning,
            reason,
            message,
            count,
        }
    }
}

pub fn bounded_apis(api_versions: Vec<String>) -> Vec<String> {
    api_versions
        .into_iter()
        .filter(|name| name.len() <= 400)
        .take(20_000)
        .collect()
}

pub fn digest_of_apis(api_versions: &[String]) -> String {
    let mut sorted = api_versions.to_vec();
    sorted.sort();
    Digest::of(sorted.join(" ").as_bytes()).to_string()
}

#[test]
fn a_log_within_a_message_is_kept_apart_from_it() {
    let key = Some(v1::ReleaseKey {
        namespace: "shop".to_owned(),
        name: "web".to_owned(),
    });
    let message = "the hook failed; its log ends: a password".to_owned();
    let (_, read) = status(v1::ReleaseStatus {
        key,
        profile: "web".to_owned(),
        message,
        ..Default::default()
    })
    .unwrap();
    assert_eq!(
        (read.message.as_str(), read.log.as_str()),
        ("the hook failed", "a password")
    );
}
