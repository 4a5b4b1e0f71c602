//! Hubs that share a database. Each says that it runs, follows the others' commits, and asks its own agents for them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::Instant;
use towline_link::wire::v1::TunnelCall;
use towline_model::ClusterName;

use super::links::PROBE_PATIENCE;
use super::scribe::LinkEvent;
use super::{Hub, now, previews};
use crate::store::{self, Presence, Row};

const BEAT: Duration = Duration::from_secs(2);
/// With SQLite it only bounds how old `lastSeen` can be after a kill.
const LONE_BEAT: Duration = Duration::from_secs(30);
const HANG: Duration = Duration::from_secs(180);
const DEAD_AFTER_SECONDS: i64 = 15;
const MAX_LEAD_SECONDS: i64 = 600;
const LOOK_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
enum Errand {
    Probe {
        cluster: ClusterName,
        session: String,
    },
    Preview {
        cluster: ClusterName,
        base64: String,
    },
    Tunnel {
        cluster: ClusterName,
        base64: String,
    },
}

type Answer = Result<String, String>;

impl Hub {
    pub(super) fn is_running(&self, replica: &str) -> bool {
        self.settings.database.is_some()
            && self
                .store
                .mirror
                .replicas()
                .get(replica)
                .is_some_and(|seen| {
                    // A time far ahead is a damaged row, which must not keep a dead hub's clusters connected for good.
                    (-MAX_LEAD_SECONDS..=DEAD_AFTER_SECONDS).contains(&now().saturating_sub(*seen))
                })
    }

    /// If another hub that runs has the cluster's link.
    fn elsewhere(&self, cluster: &ClusterName) -> Option<Presence> {
        self.store
            .mirror
            .row(cluster)?
            .cluster
            .link
            .clone()
            .filter(|link| link.replica != self.replica && self.is_running(&link.replica))
    }

    /// `None` if no answer comes in time.
    async fn ask(
        &self,
        replica: &str,
        errand: &Errand,
        patience: Duration,
    ) -> store::Result<Option<Answer>> {
        let id = self.store.send_errand(replica, errand, now()).await?;
        let deadline = Instant::now() + patience;
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            let is_last = Instant::now() > deadline;
            match self.store.take_answer(&id, is_last).await? {
                None if !is_last => {}
                answer => return Ok(answer),
            }
        }
    }

    /// Whether the cluster has a link to another hub, and answers on it.
    pub(super) async fn answers_elsewhere(&self, cluster: &ClusterName) -> store::Result<bool> {
        if self.settings.database.is_some() {
            self.store.read().await?;
        }
        let seen = |link: &Presence| self.store.mirror.replicas().get(&link.replica).copied();
        let Some(link) = self.elsewhere(cluster) else {
            return Ok(false);
        };
        // When a hub dies all its agents come at once, and its silence answers for them all.
        let before = seen(&link);
        let deadline = Instant::now() + PROBE_PATIENCE;
        while seen(&link) == before {
            if Instant::now() > deadline || self.elsewhere(cluster).is_none() {
                return Ok(false);
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
        let _turn = self.errands.acquire().await;
        let Some(Presence { replica, session }) = self.elsewhere(cluster) else {
            return Ok(false);
        };
        Ok(matches!(
            self.ask(
                &replica,
                &Errand::Probe {
                    cluster: cluster.clone(),
                    session
                },
                PROBE_PATIENCE + BEAT
            )
            .await?,
            Some(Ok(_))
        ))
    }

    /// The diff, or why there is none, from whichever hub the agent is connected to.
    pub(super) async fn preview(&self, cluster: &ClusterName, preview: Vec<u8>) -> Answer {
        if let Some(link) = self.links.get(cluster) {
            return self.previews.ask(cluster, &link, preview.into()).await;
        }
        let errand = Errand::Preview {
            cluster: cluster.clone(),
            base64: BASE64_STANDARD.encode(preview),
        };
        self.pass_on(cluster, &errand, previews::PATIENCE + BEAT)
            .await
    }

    pub(super) async fn call_for_tunnel(
        &self,
        cluster: &ClusterName,
        call: TunnelCall,
    ) -> Result<(), String> {
        if let Some(link) = self.links.get(cluster) {
            return link.call_for_tunnel(call);
        }
        let errand = Errand::Tunnel {
            cluster: cluster.clone(),
            base64: BASE64_STANDARD.encode(call.encode_to_vec()),
        };
        self.pass_on(cluster, &errand, 5 * BEAT).await.map(drop)
    }

    async fn pass_on(&self, cluster: &ClusterName, errand: &Errand, patience: Duration) -> Answer {
        let link = self
            .elsewhere(cluster)
            .ok_or("the agent disconnected before it answered")?;
        let answer = self
            .ask(&link.replica, errand, patience)
            .await
            .map_err(|error| error.to_string())?;
        answer.ok_or("the hub that the agent is connected to did not answer")?
    }
}

async fn carry_out(hub: Arc<Hub>, id: String, errand: Errand) {
    let (Errand::Probe { cluster, .. }
    | Errand::Preview { cluster, .. }
    | Errand::Tunnel { cluster, .. }) = &errand;
    let answer: Answer = match (hub.links.get(cluster), &errand) {
        (Some(link), Errand::Probe { session, .. })
            if link.session == *session && link.answers().await =>
        {
            Ok(String::new())
        }
        (Some(link), Errand::Preview { base64, .. }) => {
            hub.previews
                .ask(
                    cluster,
                    &link,
                    BASE64_STANDARD.decode(base64).unwrap_or_default().into(),
                )
                .await
        }
        (Some(link), Errand::Tunnel { base64, .. }) => {
            let call = TunnelCall::decode(&*BASE64_STANDARD.decode(base64).unwrap_or_default());
            call.map_err(|error| error.to_string())
                .and_then(|call| link.call_for_tunnel(call))
                .map(|()| String::new())
        }
        _ => Err("the agent does not answer".to_owned()),
    };
    // Whoever asked gives up by itself.
    _ = hub.store.answer_errand(&id, &answer).await;
}

pub async fn beat(hub: Arc<Hub>) {
    let mut last = Instant::now();
    loop {
        let interval = if hub.settings.database.is_some() || !hub.outage.borrow().is_empty() {
            BEAT
        } else {
            LONE_BEAT
        };
        tokio::time::sleep(interval).await;
        let outage = hub
            .store
            .mark_alive(&hub.replica, &hub.peer_url, now())
            .await
            .err()
            .map(|error| error.to_string())
            .unwrap_or_default();
        let before = hub.outage.send_replace(outage.clone());
        if !outage.is_empty() && outage != before {
            tracing::error!("{outage}");
        }
        // What it knows of other hubs is stale, which no rollout must take for their clusters' silence.
        if !outage.is_empty() || !before.is_empty() || last.elapsed() > 3 * interval {
            hub.started.store(now(), Relaxed);
        }
        last = Instant::now();
    }
}

/// A database that was put back may name links to this hub that have ended. Gives whether none is left.
async fn end_stale_links(hub: &Hub) -> bool {
    let end = |row: Arc<Row>| {
        let name = &row.cluster.name;
        let link = row
            .cluster
            .link
            .as_ref()
            .filter(|link| link.replica == hub.replica)?;
        let gone = LinkEvent::Gone {
            last_heard: row.cluster.last_seen.unwrap_or(0),
            cause: "the hub's database was put back".to_owned(),
        };
        let key = row.cluster.key.filter(|_| {
            hub.links
                .get(name)
                .is_none_or(|own| own.session != link.session)
        })?;
        Some(hub.scribe.store(name, key, &link.session, gone))
    };
    let ending = Vec::from_iter(hub.store.mirror.rows().into_iter().filter_map(end));
    futures::future::join_all(ending)
        .await
        .iter()
        .all(Result::is_ok)
}

/// Returns if a call to PostgreSQL neither succeeds nor fails, as when its machine vanishes. All others queue behind it,
/// and the driver has no way to end it.
pub async fn await_hang(hub: &Hub) -> anyhow::Error {
    while hub.settings.database.is_none()
        || tokio::time::timeout(HANG, hub.store.write()).await.is_ok()
    {
        tokio::time::sleep(HANG / 6).await;
    }
    anyhow::anyhow!(
        "a call to the database has had no answer for {HANG:?}; start the hub again, for new connections"
    )
}

pub async fn follow(hub: Arc<Hub>) {
    let (Some(mut signals), mut errands) = (hub.store.signals(), JoinSet::new()) else {
        return std::future::pending().await;
    };
    let mut rewinds = hub.store.mirror.news().rewinds;
    loop {
        signals.next().await;
        let seen = hub.store.mirror.news().rewinds;
        if seen != rewinds && end_stale_links(&hub).await {
            rewinds = seen;
        }
        while errands.try_join_next().is_some() {}
        // `beat` reports an outage.
        if hub.store.read().await.is_ok() {
            for (id, errand) in hub
                .store
                .take_errands(&hub.replica)
                .await
                .unwrap_or_default()
            {
                errands.spawn(carry_out(hub.clone(), id, errand));
            }
        }
    }
}
