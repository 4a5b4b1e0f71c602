//! Looks up what was found, and decides what becomes of the bundle when a name cannot be had.

use std::collections::BTreeSet;

use super::find::{Certainty, Findings, Wording};
use super::pull::{Pulls, Resolved};
use super::registry::Failure;

pub struct Gathered {
    pub resolved: Resolved,
    /// A sentence for each guess that turned out to be no image.
    pub dismissed: Vec<String>,
    /// A sentence for each thing that may be missing.
    pub doubts: Vec<String>,
}

/// What is known of the host that a name would come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Host {
    /// Nothing shows that it is a registry of this bundle's.
    Unknown,
    /// It is a mirror, or a surer image is there.
    Needed,
    /// It has issued a token or served an image, so the login is not at fault.
    Open,
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    /// No bundle is made.
    Stop,
    /// It is no image.
    Dismiss,
    /// The bundle is made, and says that it may lack this.
    Doubt,
}

fn judge(certainty: Certainty, failure: Failure, host: Host) -> Verdict {
    match (certainty, failure, host) {
        (Certainty::Declared, ..) | (_, Failure::Broken, _) => Verdict::Stop,
        (_, Failure::Absent, _) => Verdict::Dismiss,
        (Certainty::Likely, ..) | (_, Failure::Unavailable, _) => Verdict::Stop,
        // Docker Hub answers for a repository that does not exist as it does for a private one.
        (Certainty::Possible, Failure::Denied, Host::Open)
        | (Certainty::Possible, _, Host::Unknown) => Verdict::Doubt,
        (Certainty::Possible, ..) => Verdict::Stop,
    }
}

pub async fn gather(mut pulls: Pulls, findings: &Findings) -> anyhow::Result<Gathered> {
    let mut dismissed = Vec::new();
    let mut doubts = findings.doubts();
    let mut needed_hosts = BTreeSet::new();
    // The surer ones come first, since they show which hosts are registries.
    let mut images = Vec::from_iter(&findings.images);
    images.sort_by_key(|(_, found)| std::cmp::Reverse(found.certainty));
    for (name, found) in images {
        let source = pulls.source_of(name)?;
        if found.certainty > Certainty::Possible || source.whole() != *name {
            needed_hosts.insert(source.registry().to_owned());
        }
        let Err(error) = pulls
            .add(name, found.certainty != Certainty::Declared)
            .await
        else {
            continue;
        };
        let host = if pulls.has_admitted(&source) {
            Host::Open
        } else if needed_hosts.contains(source.registry()) {
            Host::Needed
        } else {
            Host::Unknown
        };
        // Once it is not known to be an image, a text from a Secret is a secret again.
        let shown = if found.is_secret {
            "a secret text"
        } else {
            name
        };
        let place = &found.place;
        match judge(found.certainty, error.failure, host) {
            Verdict::Dismiss if found.wording == Wording::Inferred => {
                doubts.push(format!(
                    "{shown}, joined from parts in {place}, was not found"
                ));
            }
            Verdict::Dismiss => {
                dismissed.push(format!(
                    "{shown} in {place} looks like an image, but is left out: {error}"
                ));
            }
            Verdict::Doubt => {
                doubts.push(format!("{shown} in {place} may be an image, but {error}"))
            }
            Verdict::Stop if found.certainty == Certainty::Declared => {
                anyhow::bail!(
                    "cannot get the image {name}, which --exclude-image would leave out: {error}"
                );
            }
            Verdict::Stop => anyhow::bail!(
                "cannot get the image {name}, which {place} seems to name and --exclude-image would leave out: {error}"
            ),
        }
    }
    Ok(Gathered {
        resolved: pulls.finish(),
        dismissed,
        doubts,
    })
}

#[test]
fn only_a_registry_that_says_so_proves_that_a_guess_is_no_image() {
    use Certainty::{Declared, Likely, Possible};
    use Failure::{Absent, Broken, Denied, Unavailable, Unreachable};
    for (case, certainty, failure, host, verdict) in [
        (
            "a container's image is missing",
            Declared,
            Absent,
            Host::Open,
            Verdict::Stop,
        ),
        (
            "a guess is missing",
            Likely,
            Absent,
            Host::Open,
            Verdict::Dismiss,
        ),
        (
            "a weak guess is missing",
            Possible,
            Absent,
            Host::Unknown,
            Verdict::Dismiss,
        ),
        (
            "the registry is down",
            Likely,
            Unreachable,
            Host::Needed,
            Verdict::Stop,
        ),
        (
            "the repository may be private",
            Likely,
            Denied,
            Host::Open,
            Verdict::Stop,
        ),
        (
            "the registry limits the rate",
            Possible,
            Unavailable,
            Host::Unknown,
            Verdict::Stop,
        ),
        (
            "an image lacks a platform",
            Possible,
            Broken,
            Host::Unknown,
            Verdict::Stop,
        ),
        (
            "the mirror is down",
            Possible,
            Unreachable,
            Host::Needed,
            Verdict::Stop,
        ),
        (
            "the registry went down",
            Possible,
            Unreachable,
            Host::Open,
            Verdict::Stop,
        ),
        (
            "the mirror refuses the login",
            Possible,
            Denied,
            Host::Needed,
            Verdict::Stop,
        ),
        (
            "Docker Hub's way to say no",
            Possible,
            Denied,
            Host::Open,
            Verdict::Doubt,
        ),
        (
            "the host may be no registry",
            Possible,
            Unreachable,
            Host::Unknown,
            Verdict::Doubt,
        ),
    ] {
        assert_eq!(judge(certainty, failure, host), verdict, "{case}");
    }
}
