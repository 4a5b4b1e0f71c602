//! The ways in which a command at a site can fail.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use towline_artifacts::OutputError;
use towline_link::bundle;
use towline_link::client::BoxError;
use towline_model::{Invalid, Namespace, ReleaseName};
use towline_render::chart;

use crate::release;

/// Why the agent could not be found, asked or installed, or did not get its releases ready.
#[derive(Debug, thiserror::Error)]
pub enum LocalError {
    /// No client for the API server could be made.
    #[error(transparent)]
    Kubeconfig(BoxError),
    /// A call to the API server failed, or a step of an install did.
    #[error(transparent)]
    Cluster(Box<release::Error>),
    #[error("several namespaces have an agent; choose one with --agent-namespace")]
    SeveralAgents,
    #[error(
        "no agent is running in the namespace {0}; install agent-chart, or pass --agent-namespace"
    )]
    NoAgent(Namespace),
    /// A request could not be written, or the agent did not answer it in time.
    #[error(transparent)]
    NoAnswer(BoxError),
    /// The agent refused a request. The text is the agent's own.
    #[error("{0}")]
    Refused(String),

    /// It holds `NAME` or `NAMESPACE/NAME`, as it was asked for.
    #[error("the agent has no release {0}; `towline status` lists them")]
    NoSuchRelease(String),
    #[error("several namespaces have a release {0}; choose one with -n")]
    AmbiguousRelease(ReleaseName),
    #[error("a release keeps failing; {0}")]
    ReleaseKeepsFailing(UnreadyReleases),
    #[error("timed out after {timeout:?}; {unready}")]
    ReleasesTimedOut {
        timeout: Duration,
        unready: UnreadyReleases,
    },

    #[error(transparent)]
    InvalidChart(#[from] chart::Error),
    #[error(transparent)]
    InvalidName(#[from] Invalid),
    #[error(transparent)]
    InvalidReceipt(bundle::BundleError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Output(#[from] OutputError),
}

impl From<release::Error> for LocalError {
    fn from(error: release::Error) -> Self {
        Self::Cluster(Box::new(error))
    }
}

/// The reason why each release is not ready, by the release's key. It is displayed with advice.
#[derive(Debug, Default)]
pub struct UnreadyReleases(pub(super) BTreeMap<String, String>);

impl fmt::Display for UnreadyReleases {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the agent goes on trying, and `towline site rollback` backs out:")?;
        for (key, reason) in &self.0 {
            write!(f, "\n  {key}: {reason}")?;
        }
        Ok(())
    }
}
