//! Stores what agents say, and draws the conclusions: holds, finished removals, wrong clocks and clones.

use std::sync::Arc;

use tonic::Status;
use towline_link::trust::{Peer, Recipient};
use towline_link::wire::v1::{Heartbeat, Hello};
use towline_link::wire::{self, SKEW_WORTH_A_WARNING};
use towline_model::text::{age, one_line};
use towline_model::{
    Census, ClusterFacts, ClusterName, Digest, JournalEntry, MAX_JOURNAL_ENTRIES,
    MAX_MESSAGE_BYTES, MAX_RELEASES_PER_CLUSTER, ReleaseState, Report,
};

use super::change::{Change, event};
use super::{Hub, alerts, guard, now};
use crate::store::{self, AgentFacts, CloneSighting, Cluster, Row};

/// Of one message from an agent.
pub const MAX_BYTES: usize = 16 << 20;
/// A full cluster, with room for removals and orphans.
const MAX_STATUSES: usize = 4 * MAX_RELEASES_PER_CLUSTER;
const CLONE_WARNING_SECONDS: i64 = 600;

/// What one agent has said and the hub has not stored yet.
pub struct Account {
    pub facts: AgentFacts,
    pub report: Report,
    /// What it said as it connected.
    sequence: u64,
    journal: Vec<JournalEntry>,
    recipient: Option<String>,
    pub api_versions: Option<Vec<String>>,
    pub census: Option<Census>,
}

impl Account {
    pub fn from_hello(hello: Hello) -> Result<Self, Status> {
        let facts = AgentFacts {
            version: one_line(&hello.version, 64),
            capabilities: hello
                .capabilities
                .iter()
                .take(64)
                .map(|name| one_line(name, 64))
                .collect(),
            instance: one_line(&hello.instance, 253),
            kubernetes_version: one_line(&hello.kubernetes_version, 64),

            ..AgentFacts::default()
        };
        let journal = hello
            .journal
            .iter()
            .take(MAX_JOURNAL_ENTRIES)
            .map(Into::into)
            .collect();
        let report = Report {
            complete: true,
            ..Report::default()
        };
        let recipient = Some(hello.recipient).filter(|key| !key.is_empty());
        let mut account = Self {
            facts,
            report,
            sequence: hello.sequence,
            journal,
            recipient,
            api_versions: None,
            census: None,
        };
        account.observe_clock(hello.time);
        account.merge(
            hello
                .report
                .unwrap_or_default()
                .try_into()
                .map_err(crate::invalid)?,
        )?;
        Ok(account)
    }

    pub fn merge(&mut self, report: Report) -> Result<(), Status> {
        let own = &mut self.report;
        if report.complete {
            *own = Report {
                complete: true,
                ..Report::default()
            };
        }
        report
            .gone
            .iter()
            .for_each(|key| _ = own.releases.remove(key));
        own.gone
            .extend(report.gone.into_iter().filter(|_| !own.complete));
        own.releases.extend(report.releases);
        own.stamp = report.stamp;
        own.facts = report.facts;
        check_count(own.releases.len().max(own.gone.len()))
    }

    /// Leaves only what later words add to.
    pub fn take(&mut self) -> Self {
        let report = Report {
            stamp: self.report.stamp.clone(),
            facts: self.report.facts.clone(),
            ..Report::default()
        };
        let rest = Self {
            facts: self.facts.clone(),
            report,
            sequence: self.sequence,
            journal: Vec::new(),
            recipient: None,
            api_versions: None,
            census: None,
        };
        std::mem::replace(self, rest)
    }

    /// Whether that changed anything.
    pub fn observe(&mut self, heartbeat: &Heartbeat) -> bool {
        let before = std::mem::replace(
            &mut self.facts.outage,
            one_line(&heartbeat.outage, MAX_MESSAGE_BYTES),
        );
        self.observe_clock(heartbeat.time) || before != self.facts.outage
    }

    /// Whether that changed the skew. Delays on the way must not make it flutter.
    fn observe_clock(&mut self, site_time: i64) -> bool {
        let measured = site_time.saturating_sub(now());
        let skew = if measured.unsigned_abs() < SKEW_WORTH_A_WARNING {
            0
        } else {
            measured
        };
        let changed = skew.abs_diff(self.facts.skew_seconds) >= SKEW_WORTH_A_WARNING;
        if changed {
            self.facts.skew_seconds = skew;
        }
        changed
    }
}

fn check_count(releases: usize) -> Result<(), Status> {
    if releases > MAX_STATUSES {
        return Err(Status::resource_exhausted(format!(
            "the agent reports more releases than the limit of {MAX_STATUSES}"
        )));
    }
    Ok(())
}

/// The same for a link and for a receipt. `cluster` is `row`'s, with what the caller has changed. The inner error is the
/// site's fault, and success says whether the cluster has to be planned again.
pub async fn absorb(
    change: &mut Change,
    row: &Row,
    mut cluster: Cluster,
    account: &Account,
) -> store::Result<Result<bool, Status>> {
    let before = &row.cluster;
    let report = &account.report;
    // A hello and a receipt are complete, and all other reports follow a hello.
    if report.complete {
        match change.tx.require_confirmed_site(before).await {
            Err(refusal @ store::Error::Unconfirmed(..)) => return Ok(Err(refusal.into())),
            checked => checked?,
        }
    }
    let is_added = |key: &&_| !report.complete && !row.statuses.contains_key(key);
    let added = report.releases.keys().filter(is_added).count();
    let goes = |key: &&_| row.statuses.contains_key(*key) && !report.releases.contains_key(*key);
    let gone = std::collections::BTreeSet::from_iter(report.gone.iter().filter(goes)).len();
    if let Some(refusal) = check_count(row.statuses.len() + added - gone)
        .err()
        .filter(|_| added > 0)
    {
        return Ok(Err(refusal));
    }
    let name = before.name.as_str();
    let stamp = &report.stamp;
    let is_known = stamp.counter == 0 || *stamp == row.placement.stamp || *stamp == before.reported;
    cluster.held |= !is_known && !change.tx.was_issued(&before.name, stamp).await?;
    let greeted = ClusterFacts {
        kubernetes_version: account.facts.kubernetes_version.clone(),
        ..ClusterFacts::default()
    };
    cluster.entry.facts = before.entry.facts.updated(&greeted).updated(&report.facts);
    cluster.agent = AgentFacts {
        kubernetes_version: cluster.entry.facts.kubernetes_version.clone(),
        ..account.facts.clone()
    };
    cluster.reported = stamp.clone();
    cluster.sequence = account.sequence;
    cluster.last_seen = Some(now());
    update_inventory(change, &mut cluster, account).await?;
    if let Some(census) = &account.census {
        cluster.census_digest = Some(wire::digest_of_census(census));
        change.tx.save_census(&cluster.name, census).await?;
    }
    for entry in account
        .journal
        .iter()
        .filter(|entry| entry.sequence > before.sequence)
    {
        let retold = event(name, entry.warning, &entry.reason, &retell(entry));
        // A site that has just enrolled may have told it under its last key.
        if before.sequence > 0 || !change.tx.has_event(&retold).await? {
            change.tx.add_event(retold);
        }
    }
    if cluster.held && !before.held {
        change
            .warn(name, "Held", &hold_warning(&cluster.name))
            .await?;
    }
    if let Some(warning) =
        skew_warning(&cluster.agent).filter(|_| skew_warning(&before.agent).is_none())
    {
        change.warn(name, "ClockSkew", &warning).await?;
    }
    let has = |state| !cluster.held && report.releases.values().any(|status| status.state == state);
    if has(ReleaseState::Removed) {
        note_removals(change, row, report);
    }
    // A profile may ask for an orphan to be uninstalled.
    let is_due = has(ReleaseState::Removed)
        || has(ReleaseState::Orphaned)
        || cluster.entry.facts != before.entry.facts;
    change.tx.save_statuses(&before.name, report, now());
    change.tx.save_cluster(cluster);
    for event in change
        .tx
        .row(&before.name)
        .map(|after| alerts::between(row, &after))
        .unwrap_or_default()
    {
        change.alert(event);
    }
    Ok(Ok(is_due))
}

/// The cluster's digests spare most connections a look at it.
async fn update_inventory(
    change: &mut Change,
    cluster: &mut Cluster,
    account: &Account,
) -> store::Result<()> {
    let is_new = |key: &&String| {
        cluster.recipient_digest != Some(Digest::of(key.as_bytes()))
            && key.parse::<Recipient>().is_ok()
    };
    let recipient = account.recipient.as_ref().filter(is_new);
    if recipient.is_none() && account.api_versions.is_none() {
        return Ok(());
    }
    let mut inventory = change.tx.inventory(&cluster.name).await?;
    if let Some(key) = recipient {
        inventory.recipient = key.clone();
        cluster.recipient_digest = Some(Digest::of(key.as_bytes()));
    }
    if let Some(list) = &account.api_versions {
        inventory.api_versions = list.clone();
        cluster.apis_digest = wire::digest_of_apis(list);
    }
    change.tx.save_inventory(&cluster.name, &inventory).await
}

fn retell(entry: &JournalEntry) -> String {
    let time = jiff::Timestamp::from_second(entry.time).unwrap_or_default();
    let repeats = if entry.count > 1 {
        format!("{} times, last ", entry.count)
    } else {
        String::new()
    };
    format!(
        "while away: {} ({repeats}at {time} by the site's clock)",
        entry.message
    )
}

fn note_removals(change: &mut Change, row: &Row, news: &Report) {
    let assignment = &row.placement.shape.outline.assignment;
    for (removal, generation) in assignment.removals.iter().zip(
        row.placement
            .generations
            .iter()
            .skip(assignment.releases.len()),
    ) {
        if let Some(status) = news
            .releases
            .get(&removal.key)
            .filter(|status| status.acknowledges_removal(*generation))
        {
            let message = format!(
                "release {} of profile {}: {}",
                removal.key, removal.profile, status.message
            );
            change.note(row.cluster.name.as_str(), "Uninstalled", &message);
        }
    }
}

/// Tells the operator, and returns what to tell the clone.
pub async fn refuse_clone(
    hub: &Arc<Hub>,
    peer: &Peer,
    account: &Account,
) -> Result<Status, Status> {
    let mut change = Change::begin(hub).await?;
    let mut cluster = Cluster::clone(
        &guard::speaks_for(
            change.tx.find(&peer.name),
            &peer.name,
            peer.key.fingerprint(),
        )?
        .cluster,
    );
    let warning = clone_warning(cluster.clone.insert(CloneSighting {
        time: now(),
        instance: account.facts.instance.clone(),
    }));
    change.tx.save_cluster(cluster);
    change.warn(&peer.name, "CloneRefused", &warning).await?;
    change.commit().await?;
    Ok(Status::already_exists(format!(
        "another agent is connected as cluster {}, so this one is taken for a clone; give it a --cluster-name and a --token of its own",
        peer.name
    )))
}

pub fn warnings(cluster: &Cluster) -> Vec<String> {
    let clone = cluster
        .clone
        .as_ref()
        .filter(|sighting| now() - sighting.time < CLONE_WARNING_SECONDS);
    let outage = Some(cluster.agent.outage.clone()).filter(|outage| !outage.is_empty());
    let paused = cluster.entry.paused.then(|| {
        format!(
            "paused: it keeps its assignment until `towline resume cluster {}`",
            cluster.name
        )
    });
    let problems = cluster
        .entry
        .facts
        .problems
        .iter()
        .map(|(name, problem)| format!("classifier {name}: {problem}"));
    [
        outage,
        paused,
        cluster.held.then(|| hold_warning(&cluster.name)),
        clone.map(clone_warning),
        skew_warning(&cluster.agent),
    ]
    .into_iter()
    .flatten()
    .chain(problems)
    .collect()
}

pub fn hold_warning(cluster: &ClusterName) -> String {
    format!(
        "held: the hub may have lost history, and the site may run an assignment that it never issued; \
         check `towline resume cluster {cluster} --dry-run`, then resume it"
    )
}

fn clone_warning(sighting: &CloneSighting) -> String {
    format!(
        "a clone (instance {}) connected with this cluster's identity and was refused; enrol it under a name of its own",
        sighting.instance
    )
}

fn skew_warning(facts: &AgentFacts) -> Option<String> {
    let direction = if facts.skew_seconds > 0 {
        "ahead of"
    } else {
        "behind"
    };
    (facts.skew_seconds != 0).then(|| {
        format!(
            "clock skew: the site's clock is {} {direction} the hub's",
            age(facts.skew_seconds.unsigned_abs())
        )
    })
}
