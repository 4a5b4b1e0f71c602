//! What the leader leaves in the cluster for whoever is at the site. It is written only when it changes.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use serde::{Deserialize, Serialize};
use towline_link::trust::{BundleKey, Fingerprint};
use towline_link::wire;
use towline_model::text::one_line;
use towline_model::{
    ClusterName, Journal, JournalEntry, MAX_MESSAGE_BYTES, Namespace, ReleaseKey, ReleaseStatus,
    Stamp,
};

use super::{Agent, lease, persist};
use crate::release::{ApiServer, Result, StateKind, StateStore, call};

pub(super) const SECRET: &str = "towline.status";
/// Changes that come together go in one write.
const DELAY: Duration = Duration::from_secs(1);
/// For all messages together, so that the most releases that a site can have fit a Secret.
const MESSAGE_BUDGET: usize = 200_000;
const SEQUENCES_PER_TERM: u64 = 1_000_000;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkState {
    pub connected: bool,
    /// The agent has no hub to dial.
    pub offline: bool,
    /// The address that it uses, or used last.
    pub hub: String,
    /// When it came up or went down, by the site's clock.
    pub since: Option<Timestamp>,
    pub problem: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notice {
    pub cluster: ClusterName,
    pub version: String,
    pub instance: String,
    /// When its writer took the Lease.
    pub term: Option<Timestamp>,
    pub link: LinkState,
    pub key: Option<Fingerprint>,
    pub bundle_key: Option<BundleKey>,
    /// What to encrypt its bundles for.
    pub recipient: String,
    /// Why the newest assignment cannot be stored; empty if it can.
    pub backlog: String,
    pub assignment: Stamp,
    pub releases: Vec<(ReleaseKey, ReleaseStatus)>,
    /// Empty while the hub hears of everything anyway.
    journal: Vec<JournalEntry>,
    /// Where the next leader goes on counting, so that the count need not be stored at each step.
    sequence: u64,
}

/// Takes up the journal where the last leader left it.
pub(super) async fn restore(agent: &Agent) -> Result<()> {
    let last = match agent.site.store.read::<Notice>(SECRET).await {
        Err(error) if error.is_unusable() => None,
        other => other?.1,
    };
    if let Some(Notice {
        journal: entries,
        sequence,
        ..
    }) = last
    {
        agent
            .site
            .journal
            .send_replace(Journal { sequence, entries });
    }
    Ok(())
}

pub(super) fn compose(agent: &Agent) -> Notice {
    let keys = agent.keys.borrow();
    let link = agent.link.borrow().clone();
    let journal = agent.site.journal.borrow().clone();
    let report = agent.board.report();
    let room = (MESSAGE_BUDGET / report.releases.len().max(1)).min(MAX_MESSAGE_BYTES);
    let shorten = |(key, status): (_, ReleaseStatus)| {
        let message = one_line(&status.message, room);
        let log_room = room.saturating_sub(message.len());
        let log = status.log[status
            .log
            .ceil_char_boundary(status.log.len().saturating_sub(log_room))..]
            .to_owned();
        (
            key,
            ReleaseStatus {
                message,
                log,
                findings: Vec::new(),
                ..status
            },
        )
    };
    Notice {
        cluster: agent.name().clone(),
        version: wire::VERSION.to_owned(),
        instance: agent.site.seat.instance.clone(),
        term: agent.term,
        journal: if link.connected {
            Vec::new()
        } else {
            journal.entries
        },
        sequence: (journal.sequence / SEQUENCES_PER_TERM + 1).saturating_mul(SEQUENCES_PER_TERM),
        key: keys.fingerprint(agent.settings.token.as_ref().filter(|_| !link.connected)),
        bundle_key: keys.bundle_key,
        recipient: keys.recipient(),
        link,
        backlog: agent.backlog.borrow().clone(),
        assignment: report.stamp,
        releases: report.releases.into_iter().map(shorten).collect(),
    }
}

/// Does nothing if the last one still holds.
pub(super) async fn write(agent: &Agent) -> Result<()> {
    let mut published = agent.notice.lock().await;
    if *published != Some(compose(agent)) {
        let mut stored = agent.site.store.locate(SECRET).await?;
        let notice = compose(agent);
        agent
            .site
            .store
            .write(StateKind::Status, &mut stored, &notice)
            .await?;
        *published = Some(notice);
    }
    Ok(())
}

/// Writes it again if the Secret is no longer what was published.
pub(super) async fn mend(agent: &Agent) -> Result<()> {
    let mut published = agent.notice.lock().await;
    let (stored, found) = agent.site.store.read_undamaged::<Notice>(SECRET).await?;
    if found != *published || !stored.is_labelled() {
        *published = None;
    }
    drop(published);
    write(agent).await
}

pub(super) async fn publish(agent: &Agent) {
    let mut board = agent.board.subscribe();
    let mut objects = agent.site.monitor.subscribe();
    let mut link = agent.link.subscribe();
    let mut backlog = agent.backlog.subscribe();
    let mut keys = agent.keys.subscribe();
    let mut journal = agent.site.journal.subscribe();
    loop {
        persist(|| write(agent)).await;
        tokio::select! {
            _ = board.changed() => {}
            _ = objects.changed() => {}
            _ = link.changed() => {}
            _ = backlog.changed() => {}
            _ = keys.changed() => {}
            _ = journal.changed() => {}
        }
        tokio::time::sleep(DELAY).await;
    }
}

/// Whoever wrote it, and however long ago.
pub async fn read_last(store: &StateStore) -> Result<Option<Notice>> {
    Ok(store.read(SECRET).await?.1)
}

/// The last notice, and whether the agent that wrote it still leads.
pub async fn read(api: &ApiServer, home: &Namespace) -> Result<Option<(Notice, bool)>> {
    const POLL: Duration = Duration::from_millis(250);
    let leases = Api::<Lease>::namespaced(api.client.clone(), home.as_str());
    let store = StateStore::new(api, home);
    let look = async || {
        call(
            || format!("cannot read the Lease {home}/{}", lease::NAME),
            leases.get_opt(lease::NAME),
        )
        .await
    };
    let first = look().await?.unwrap_or_default();
    let started = tokio::time::Instant::now();
    let mut lease = first.clone();
    loop {
        let renewed = lease
            .spec
            .as_ref()
            .and_then(|spec| spec.renew_time.as_ref());
        // This machine's clock may be wrong, so a Lease that looks old gets the time to prove otherwise.
        let is_fresh = lease.spec != first.spec
            || renewed.is_some_and(|time| {
                time.0.duration_until(Timestamp::now()).unsigned_abs() < lease::duration(&lease)
            });
        let notice = read_last(&store).await?;
        let is_held = lease::holder(&lease).is_some();
        let is_current = is_held
            && is_fresh
            && notice
                .as_ref()
                .is_some_and(|notice| notice.term == lease::acquired(&lease));
        if is_current
            || !is_held
            || started.elapsed() > lease::duration(&first).min(Duration::from_secs(30))
        {
            return Ok(notice.map(|notice| (notice, is_current)));
        }
        tokio::time::sleep(POLL).await;
        lease = look().await?.unwrap_or_default();
    }
}
