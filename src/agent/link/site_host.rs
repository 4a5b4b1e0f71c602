//! Connects the link to the real agent: its keys, its statuses and its stored assignment.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use tokio::sync::watch;
use towline_link::net::HubUrl;
use towline_link::trust::{JoinToken, PrivateKey};
use towline_link::wire::v1::Hello;
use towline_link::wire::{self, AssignmentUpdate};
use towline_model::{
    AGENT_CAPABILITIES, Assignment, ClusterName, Digest, Invalid, Report, Stamp, TUNNEL_CAPABILITY,
};

use super::error::{ConnectionEnd, LinkError};
use super::host::{LinkHost, OpenConnection};
use super::services::LinkServices;
use crate::channels::{changes_of, replace_if_changed};
use crate::leadership::Fence;
use crate::release::Site;
use crate::settings::AgentSettings;
use crate::state::{AssignmentStore, ChartStore, HubSource, KeyStore, SiteIdentity};
use crate::status::{Conditions, LinkState, StatusTable};

/// How long a hello waits for the version of Kubernetes. The link is how the hub learns that the
/// API server is down, so it must come up without it.
const VERSION_TIMEOUT: Duration = Duration::from_secs(3);

/// What the link needs of the leader.
pub struct SiteHost<'a> {
    pub settings: &'a AgentSettings,
    pub cluster: &'a ClusterName,
    pub site: &'a Site,
    pub keys: &'a KeyStore,
    pub statuses: &'a StatusTable,
    pub assignments: &'a AssignmentStore,
    pub charts: &'a ChartStore,
    pub conditions: &'a Conditions,
    pub fence: &'a Fence,
    /// Receives each assignment from the hub, encoded, for the task that stores it.
    pub received: &'a watch::Sender<Bytes>,
    pub services: LinkServices<'a>,
}

impl SiteHost<'_> {
    /// Tells the rest of the agent that the link to `url` is up, or with `None` that it is down.
    fn announce_link(&self, url: &HubUrl, source: Option<HubSource>) {
        let connected = source.is_some();
        self.charts.set_source(source);
        self.site.lacks_link.send_replace(!connected);
        self.conditions.link.send_replace(LinkState {
            connected,
            hub: url.to_string(),
            since: Some(jiff::Timestamp::now()),
            ..LinkState::default()
        });
    }
}

/// Announces that the link is down when it is dropped, however the connection ends.
struct LinkDownOnDrop<'a> {
    host: &'a SiteHost<'a>,
    url: &'a HubUrl,
}

impl Drop for LinkDownOnDrop<'_> {
    fn drop(&mut self) {
        self.host.announce_link(self.url, None);
    }
}

impl LinkHost for SiteHost<'_> {
    fn cluster(&self) -> &ClusterName {
        self.cluster
    }

    fn token(&self) -> Option<&JoinToken> {
        self.settings.token.as_ref()
    }

    fn identity(&self) -> Option<SiteIdentity> {
        self.keys.current().identity
    }

    async fn enrolment_key(&self, token: &JoinToken) -> Result<PrivateKey, LinkError> {
        Ok(self.keys.enrolment_key(self.cluster, token).await?)
    }

    async fn save_identity(&self, identity: &SiteIdentity) -> Result<(), LinkError> {
        Ok(self.keys.save_identity(identity).await?)
    }

    async fn hello(&self) -> Hello {
        let version = tokio::time::timeout(VERSION_TIMEOUT, self.site.api.version()).await;
        let mut capabilities: Vec<_> = AGENT_CAPABILITIES.iter().map(ToString::to_string).collect();
        if self.settings.allow_tunnel {
            capabilities.push(TUNNEL_CAPABILITY.to_owned());
        }

        let sequence = self.site.next_sequence();
        let journal = self.site.journal.borrow();
        Hello {
            instance: self.site.scope.instance.clone(),
            kubernetes_version: version.ok().and_then(Result::ok).unwrap_or_default(),
            recipient: self.keys.current().recipient(),
            sequence,
            journal: journal.entries.iter().map(Into::into).collect(),
            capabilities,
            ..Hello::default()
        }
    }

    fn report(&self) -> Report {
        self.statuses.report()
    }

    fn report_changes(&self) -> impl Stream<Item = ()> + Send {
        stream::select(
            changes_of(self.statuses.subscribe()),
            changes_of(self.site.monitor.subscribe()),
        )
    }

    fn receive_assignment(&self, assignment: Bytes) {
        self.received.send_replace(assignment);
    }

    fn receive_update(&self, update: &AssignmentUpdate) -> Result<(), Invalid> {
        let base = if update.is_whole() {
            None
        } else {
            self.assignment(&update.base)
        };
        let assignment = update.rebuild(&base.unwrap_or_default())?;
        self.receive_assignment(wire::encode_assignment(&assignment));
        Ok(())
    }

    fn scripts_digest(&self) -> Digest {
        wire::digest_of_scripts(&self.assignments.current().assignment)
    }

    fn assignment(&self, stamp: &Stamp) -> Option<Arc<Assignment>> {
        let stored = self.assignments.current().assignment.clone();
        if stored.stamp == *stamp {
            return Some(stored);
        }
        // The hub builds on what it has sent last, which may still wait to be stored.
        let received = wire::decode_assignment(&self.received.borrow()).ok()?;
        (received.stamp == *stamp).then(|| received.into())
    }

    async fn while_connected(&self, link: OpenConnection<'_>) -> ConnectionEnd {
        let url = link.url;
        let _on_drop = LinkDownOnDrop { host: self, url };
        let source = HubSource {
            client: link.client.clone(),
            session: link.welcome.session.clone(),
        };
        self.conditions.clock.note_hub_time(link.welcome.time);
        self.announce_link(url, Some(source));
        self.services.run(&link).await
    }

    fn note_link_problem(&self, problem: String) {
        let link = &self.conditions.link;
        link.send_if_modified(|link| replace_if_changed(&mut link.problem, problem));
    }

    fn can_work_without_hub(&self) -> bool {
        !self.statuses.is_empty() || self.settings.bundle_key.is_some()
    }

    fn is_sure_to_lead(&self) -> bool {
        self.fence.is_open()
    }

    fn outages(&self) -> impl Stream<Item = Option<String>> + Send {
        let changes = stream::select(
            changes_of(self.conditions.api_outage.subscribe()),
            changes_of(self.conditions.storage_problem.subscribe()),
        );
        changes.map(|()| self.conditions.outage())
    }

    fn trim_journal(&self, sequence: u64) -> u64 {
        self.site.journal.send_if_modified(|journal| {
            let count_before = journal.entries.len();
            journal.forget_through(sequence);
            journal.entries.len() != count_before
        });
        self.site.journal.borrow().sequence
    }
}
