//! Keeps the assignment and its charts in the cluster. An assignment takes effect only once it is stored.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use towline_link::wire;
use towline_model::{Assignment, ChartRef, ReleaseKey, Stamp};

use super::blobs::Blob;
use super::stock::{Delivery, HEAD, Head, Hold, StoredAssignment};
use super::{Agent, notice, persist};
use crate::release::{Error, Ledger, Result, calls_for_upgrade};

/// What the keeper knows to be stored, whatever has become of the Secrets since.
#[derive(Default)]
pub struct Kept {
    /// `None` if no assignment is stored whole.
    head: Option<Head>,
    /// The counter of the newest assignment that this site is known to have had.
    highest_counter: u64,
}

async fn load(agent: &Agent, blob: Blob) -> Result<Option<Assignment>> {
    Ok(agent
        .blobs
        .read_whole(blob)
        .await?
        .and_then(|bytes| wire::decode_assignment(&bytes).ok()))
}

/// Copies the assignment from the memory of the agent that this one replaces, when the leader starts over.
///
/// The leader starts over because the assignment's Secret was deleted, damaged or replaced by an older copy. That can
/// happen again before the Secret is read back, and the holds and the versions to roll back to would then be lost.
pub async fn inherit(agent: &Agent, predecessor: &Agent) {
    *agent.kept.lock().await = std::mem::take(&mut *predecessor.kept.lock().await);
    agent.stock.send_replace(predecessor.stock.borrow().clone());
}

/// An assignment that is older than what the ledgers and the last status speak of is not acted on.
pub async fn restore(agent: &Agent) -> Result<()> {
    // An assignment that came from `inherit` is more reliable than the Secret.
    if agent.kept.lock().await.head.is_some() {
        return Ok(());
    }
    let store = &agent.site.store;
    let head = Head::read(store).await?.1;
    let last_status = notice::read_last(store).await.or_else(|error| {
        if error.is_unusable() {
            Ok(None)
        } else {
            Err(error)
        }
    })?;
    let reported_counter = last_status
        .as_ref()
        .map_or(0, |status| status.assignment.counter);
    let stored_counter = head.as_ref().map_or(0, |head| head.stamp.counter);
    let highest_counter = Ledger::highest_generation(store)
        .await?
        .max(reported_counter)
        .max(stored_counter);

    let mut stock = StoredAssignment::default();
    let mut kept = Kept {
        head: None,
        highest_counter,
    };
    match head.filter(|head| head.stamp.counter == highest_counter) {
        Some(head) => {
            stock.holds = head.holds.clone();
            if let Some(previous) = head.previous {
                stock.previous = load(agent, previous).await?.unwrap_or_default().into();
            }
            if let Some(assignment) = load(agent, head.assignment).await? {
                stock.assignment = assignment.into();
                kept.head = Some(head);
            }
        }
        None => {
            let held = last_status
                .into_iter()
                .flat_map(|status| status.releases)
                .filter(|(_, status)| status.held);
            stock.holds = held
                .map(|(key, _)| Hold {
                    key,
                    rolled_back: false,
                })
                .collect();
        }
    }
    if kept.head.is_none() && highest_counter > 0 {
        let message = format!(
            "the assignment in the Secret {}/{HEAD} is lost, damaged or out of date; \
             releases stay as they are until the hub or a bundle brings it again",
            agent.site.seat.home
        );
        agent.site.note_trouble("AssignmentLost", &message);
    }
    *agent.kept.lock().await = kept;
    agent.stock.send_replace(Arc::new(stock));
    Ok(())
}

/// Writes the assignment again from memory if its Secrets are no longer what was stored. Whether the head had changed.
pub async fn mend(agent: &Agent) -> Result<bool> {
    let mut kept = agent.kept.lock().await;
    let Some(known) = kept.head.clone() else {
        return Ok(false);
    };
    let (stored, found) = Head::read(&agent.site.store).await?;
    // A write of a newer one has landed without an answer, and is being repeated.
    if found
        .as_ref()
        .is_some_and(|found| found.stamp.counter > known.stamp.counter)
    {
        return Ok(false);
    }
    let stock = agent.stock.borrow().clone();
    let mut head = known.clone();
    let mut is_intact = found.as_ref() == Some(&known) && stored.is_labelled();
    for (blob, assignment) in [
        (Some(&mut head.assignment), &stock.assignment),
        (head.previous.as_mut(), &stock.previous),
    ] {
        if let Some(blob) = blob
            && agent.blobs.read_whole(*blob).await?.is_none()
        {
            *blob = agent
                .blobs
                .write(&wire::encode_assignment(assignment))
                .await?;
            is_intact = false;
        }
    }
    if !is_intact {
        head.write(&agent.site.store, stored).await?;
        kept.head = Some(head);
        agent.site.report_rebuilt(HEAD);
    }
    Ok(found.is_none_or(|found| found.stamp != known.stamp))
}

/// The Secrets that hold the assignment.
pub async fn secret_names(agent: &Agent) -> Vec<String> {
    let head = agent.kept.lock().await.head.clone();
    let blobs = head
        .into_iter()
        .flat_map(|head| [Some(head.assignment), head.previous])
        .flatten();
    blobs
        .flat_map(Blob::chunk_names)
        .chain([HEAD.to_owned()])
        .collect()
}

pub async fn run(agent: &Agent) {
    let mut received = agent.received.subscribe();
    received.mark_changed();
    loop {
        tokio::select! {
            _ = received.changed() => {}
            () = agent.restock.notified() => continue,
            () = stock_and_rest(agent) => {}
        }
        // If the API server is away, each retry takes whatever is newest by then.
        let failures = AtomicU32::new(0);
        persist(|| async {
            let bytes = agent.received.borrow().clone();
            let Err(error) = receive(agent, &bytes).await else {
                return Ok(());
            };
            Err(get_past(agent, error, &bytes, failures.fetch_add(1, Relaxed)).await)
        })
        .await;
        agent
            .backlog
            .send_if_modified(|backlog| !std::mem::take(backlog).is_empty());
    }
}

/// Tells the hub of a failure that lasts. A release's dead webhook may block even the order that would mend or remove
/// that release, and is then taken away.
async fn get_past(agent: &Agent, error: Error, offered: &[u8], earlier_failures: u32) -> Error {
    const TOLERATED: u32 = 3;
    if earlier_failures < TOLERATED {
        return error;
    }
    let site = &agent.site;
    let blocker = agent.site.find_blocker(&error).await;
    let stored = agent.stock.borrow().assignment.clone();
    if let Some(blocker) = &blocker
        && let (Some(owner), Ok(offered)) = (blocker.owner(), wire::decode_assignment(offered))
        && let Ok(Some(ledger)) = Ledger::find(&site.store, &owner).await
        && blocker.is_of(&owner, &ledger)
        && let key = site.seat.at_hub(owner.clone())
        && (offered.removals.iter().any(|removal| removal.key == key)
            || stored
                .release(&key)
                .zip(offered.release(&key))
                .is_some_and(|(from, to)| calls_for_upgrade(from, to)))
    {
        site.clear_blocker(&owner, blocker).await;
    }
    let error = blocker
        .iter()
        .fold(error, |error, blocker| blocker.explain(error));
    let problem = format!("the agent cannot store its new assignment: {error}");
    agent
        .backlog
        .send_if_modified(|backlog| std::mem::replace(backlog, problem) != *backlog);
    error
}

async fn receive(agent: &Agent, bytes: &[u8]) -> Result<()> {
    match wire::decode_assignment(bytes) {
        _ if bytes.is_empty() => {}
        Ok(assignment) => _ = accept(agent, bytes, assignment, None).await?,
        Err(error) => {
            tracing::error!(
                "the hub sent an assignment that cannot be read, so the stored one stands: {error}"
            )
        }
    }
    Ok(())
}

/// The one way in, for the link and for bundles. Whether it is now the stored one.
pub async fn accept(
    agent: &Agent,
    bytes: &[u8],
    assignment: Assignment,
    delivery: Option<Delivery>,
) -> Result<bool> {
    let site = &agent.site;
    let mut kept = agent.kept.lock().await;
    let (stored, found) = Head::read(&site.store).await?;
    let stock = agent.stock.borrow().clone();
    let old = [found, kept.head.clone()]
        .into_iter()
        .flatten()
        .max_by_key(|head| head.stamp.counter);
    let newest = match old
        .as_ref()
        .filter(|old| old.stamp.counter >= kept.highest_counter)
    {
        Some(old) => old.stamp.clone(),
        // Its id was lost with the head.
        None if assignment.stamp.counter == kept.highest_counter => assignment.stamp.clone(),
        None => Stamp {
            counter: kept.highest_counter,
            id: String::new(),
        },
    };
    if !supersedes(&assignment.stamp, &newest) {
        tracing::warn!(
            "refused assignment {}, which is not newer than the stored {}",
            assignment.stamp.counter,
            newest.counter
        );
        if kept.head.is_none() {
            // The hub was told of no assignment. It has to learn that it is behind, and hold the cluster.
            let assignment = Arc::new(Assignment {
                stamp: newest,
                ..Assignment::default()
            });
            agent.stock.send_replace(Arc::new(StoredAssignment {
                assignment,
                ..StoredAssignment::clone(&stock)
            }));
        }
        return Ok(false);
    }
    let mut running = Vec::new();
    for release in stock.outgoing(&assignment) {
        // One that cannot be read must not hold up the others.
        let ledger = Ledger::find(&site.store, &site.seat.local(&release.key))
            .await
            .or_else(|error| {
                if error.is_unusable() {
                    Ok(None)
                } else {
                    Err(error)
                }
            })?;
        // With the site's values in it, the ledger cannot tell.
        let has_run = |ledger: Ledger| match site.seat.is_own(&release.key)
            || !release.site_values.is_empty()
        {
            true => {
                ledger.intent.is_none()
                    && ledger.applied.is_some()
                    && agent.board.subscribe().borrow().has_applied(release)
            }
            false => ledger.last_applied(release),
        };
        running.extend(ledger.is_some_and(has_run).then_some(release));
    }
    let previous = stock.previous_after(&assignment, &running);
    let head = Head {
        stamp: assignment.stamp.clone(),
        assignment: agent.blobs.write(bytes).await?,
        previous: match previous.releases.is_empty() {
            true => None,
            false => Some(
                agent
                    .blobs
                    .write(&wire::encode_assignment(&previous))
                    .await?,
            ),
        },
        holds: stock.holds.clone(),
        delivery: delivery.or(old.and_then(|old| old.delivery)),
    };
    head.write(&site.store, stored).await?;
    tracing::info!(
        releases = assignment.releases.len(),
        removals = assignment.removals.len(),
        "stored assignment {}",
        head.stamp.counter
    );
    *kept = Kept {
        head: Some(head.clone()),
        highest_counter: head.stamp.counter,
    };
    agent.stock.send_replace(Arc::new(StoredAssignment {
        assignment: assignment.into(),
        previous: previous.into(),
        holds: head.holds,
    }));
    Ok(true)
}

/// `None` ends it.
pub async fn set_hold(agent: &Agent, key: &ReleaseKey, hold: Option<Hold>) -> Result<()> {
    let mut kept = agent.kept.lock().await;
    let (stored, found) = Head::read(&agent.site.store).await?;
    let newest = [found, kept.head.clone()]
        .into_iter()
        .flatten()
        .max_by_key(|head| head.stamp.counter);
    let mut head = newest
        .ok_or_else(|| Error::new(format!("cannot hold {key}"), "the site has no assignment"))?;
    head.holds.retain(|hold| hold.key != *key);
    head.holds.extend(hold);
    head.write(&agent.site.store, stored).await?;
    if let Some(known) = &mut kept.head {
        known.holds = head.holds.clone();
    }
    agent.stock.send_modify(|stock| {
        *stock = Arc::new(StoredAssignment {
            holds: head.holds,
            ..StoredAssignment::clone(stock)
        })
    });
    Ok(())
}

/// The same one again is accepted, since the write that stored it may never have been confirmed.
fn supersedes(offered: &Stamp, stored: &Stamp) -> bool {
    offered.counter > stored.counter || offered == stored
}

/// Drops what nothing refers to, and stores every assigned chart, also those whose turn has not come.
async fn stock_and_rest(agent: &Agent) {
    let collect = || async {
        let kept = agent.kept.lock().await;
        let stock = agent.stock.borrow().clone();
        let charts = stock.releases().map(|release| release.chart.digest);
        match Head::read(&agent.site.store).await?.1 {
            Some(head) if kept.head.as_ref() == Some(&head) => {
                agent.blobs.keep_only(charts.chain(head.blobs())).await
            }
            None if kept.highest_counter == 0 => agent.blobs.keep_only(charts).await,
            // While the assignment is lost, its charts are kept for when it comes again.
            _ => Ok(()),
        }
    };
    persist(collect).await;
    let assignment = agent.stock.borrow().assignment.clone();
    let charts: BTreeMap<_, _> = assignment
        .releases
        .iter()
        .map(|release| (release.chart.digest, &release.chart))
        .collect();
    let chunks_of = |chart: &ChartRef| Blob::from(chart).chunk_names();
    let mut chunks = agent.site.monitor.watch_state(
        &agent.site.seat.home,
        charts.values().flat_map(|chart| chunks_of(chart)),
    );
    // The watch starts first, so that it also sees what happens to one chart while the next is being stored.
    chunks.changed().await;
    for chart in charts.values() {
        persist(|| agent.charts.store(&agent.blobs, chart)).await;
    }
    loop {
        let changed = chunks.changed().await;
        for chart in charts
            .values()
            .filter(|chart| chunks_of(chart).any(|name| changed.contains(&name)))
        {
            // Reading checks the digest, and fetches whatever is lost or damaged.
            persist(|| agent.charts.get(&agent.blobs, chart)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn assignments_only_move_forward() {
        let stamp = |counter, id: &str| Stamp {
            counter,
            id: id.to_owned(),
        };
        for (offered, accepted) in [
            (stamp(6, "b"), true),
            (stamp(5, "a"), true),
            (stamp(5, "b"), false),
            (stamp(4, "a"), false),
        ] {
            assert_eq!(
                supersedes(&offered, &stamp(5, "a")),
                accepted,
                "{offered:?}"
            );
        }
    }
}
