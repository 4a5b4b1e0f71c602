//! The branch for one release on one cluster.

use towline_link::wire::v1;
use towline_model::{Health, ReleaseState};

use super::branch::{Branch, BranchSubject};
use super::messages::summarises_objects;
use crate::display;

/// Makes a release's branch, whose children are its unhealthy objects.
pub fn release_branch(release: &v1::Release) -> Branch {
    let mut name = format!("release/{}", display::release_key(release));
    if !release.version.is_empty() {
        name = format!("{name} {}", release.version);
    }
    let health = display::health(release.health());
    let mut branch = Branch::leaf(name, health, release.since, release.message.clone());
    branch.subject = BranchSubject::Release;
    branch.children = release.findings.iter().map(object_branch).collect();
    if let Some(finding) = release.findings.iter().find(|one| !one.reason.is_empty()) {
        branch.set_failure_reason(&finding.reason);
    }

    // The reported health is that of the objects. It says all only once the release is applied.
    let state = display::release_state(release);
    match state {
        _ if health == Health::Unknown => branch.reason = "Unknown".to_owned(),
        ReleaseState::Applied if release.drifted && health == Health::Healthy => {
            branch.reason = "Drifted".to_owned();
        }
        ReleaseState::Applied => {}
        ReleaseState::Orphaned => branch.reason = state.to_string(),
        ReleaseState::Failed | ReleaseState::Blocked => {
            branch.health = Health::Degraded;
            branch.reason = state.to_string();
        }
        _ => {
            branch.health = Health::Progressing;
            branch.reason = state.to_string();
        }
    }
    branch
}

/// Returns whether a release's message says only what its branch's children say. The message of a
/// release that has drifted also says what drifted.
pub fn message_repeats_children(release: &v1::Release) -> bool {
    let Some(first) = release.findings.first() else {
        return false;
    };
    summarises_objects(&release.message, &first.object) && !release.drifted
}

fn object_branch(finding: &v1::Finding) -> Branch {
    let mut branch = Branch::leaf(
        finding.object.clone(),
        display::health(finding.health()),
        finding.since,
        finding.message.clone(),
    );
    branch.set_failure_reason(&finding.reason);
    branch
}
