//! Reads the status that the agent has published, for a person at the site.

use towline_model::{Health, ReleaseState, join_hook_log};

use super::connection::LocalAgent;
use super::error::LocalError;
use crate::site_status::{self, LinkState, SiteStatus};

/// A site as its own agent sees it, or last saw it.
pub struct LocalStatus {
    /// Whether the agent that published the status still leads.
    pub is_running: bool,
    /// The status, without the releases that were removed. Each release's message includes its log.
    pub published: SiteStatus,
}

impl LocalAgent {
    /// Reads the status without waiting. It fails if no agent has ever published one.
    pub async fn status(&self) -> Result<LocalStatus, LocalError> {
        let read = site_status::read(&self.api, &self.namespace).await?;
        let Some((mut published, is_running)) = read else {
            return Err(LocalError::NoAgent(self.namespace.clone()));
        };

        let releases = &mut published.releases;
        releases.retain(|(_, status)| status.state != ReleaseState::Removed);
        for (_, status) in releases {
            status.message = join_hook_log(&status.message, &status.log);
        }

        if !is_running {
            mark_as_stale(&mut published);
        }
        Ok(LocalStatus {
            is_running,
            published,
        })
    }
}

/// Takes back what only a running agent can vouch for: the link, and each release's health.
fn mark_as_stale(published: &mut SiteStatus) {
    published.link = LinkState {
        hub: published.link.hub.clone(),
        offline: published.link.offline,
        problem: "no agent is running".to_owned(),
        ..LinkState::default()
    };
    for (_, status) in &mut published.releases {
        status.message = format!("no agent is running; it was last {}", status.health);
        status.health = Health::Unknown;
    }
}
