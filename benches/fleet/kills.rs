//! Kills replicas in the middle of a plan, and panics if anything is lost.

use std::collections::BTreeMap;
use std::thread;
use std::time::Instant;

use serde_json::{Value, json};
use towline_link::wire::v1;
use towline_model::Stamp;

use crate::manifests::{self, PROFILES, cluster_name};
use crate::real_hub::{HubWithFleet, client_of, format_shares, read_profile};
use crate::support::{Hub, Outcome, block_on, run};
use crate::timing::wait_until;

/// One `apply` changes both of these, so that half of it could be left behind.
const EDITED_PROFILES: [usize; 2] = [0, 1];

/// Kills the last replica while it helps the first, and then the first while it has the command.
pub fn kill_replicas_in_mid_plan(hub: &mut HubWithFleet) {
    println!("  killing a replica that helps with a plan");
    let helper = hub.replicas.len() - 1;
    kill_in_mid_plan(hub, helper);
    println!("  killing the replica that took the command");
    kill_in_mid_plan(hub, 0);
}

/// What the hub has stored of the edited profiles and of the clusters.
#[derive(PartialEq)]
struct Stored {
    /// The revision and the spec of each edited profile.
    profiles: Vec<(u64, String)>,
    /// The counter of each cluster's assignment.
    counters: BTreeMap<String, u64>,
}

impl Stored {
    fn read(replica: &Hub) -> Self {
        let mut client = client_of(replica);
        let profiles = EDITED_PROFILES.map(|index| read_profile(&mut client, index));
        let counter = |cluster: v1::Cluster| (cluster.name, cluster.assigned.unwrap().counter);
        Self {
            profiles: profiles.map(|one| (one.revision, one.spec_json)).into(),
            counters: list_clusters(replica).into_iter().map(counter).collect(),
        }
    }

    /// Returns whether each edited profile has `edit`, as the next revision after `before`.
    fn has_edit(&self, edit: usize, before: &Self) -> bool {
        let first_line = format!("\"edit: {edit}\\n");
        let mut pairs = self.profiles.iter().zip(&before.profiles);
        pairs.all(|((revision, spec), (earlier, _))| {
            *revision == earlier + 1 && spec.contains(&first_line)
        })
    }
}

fn list_clusters(replica: &Hub) -> Vec<v1::Cluster> {
    block_on(client_of(replica).list_clusters("", "")).unwrap()
}

fn kill_in_mid_plan(hub: &mut HubWithFleet, victim: usize) {
    let survivor = if victim == 0 { 1 } else { 0 };
    let before = Stored::read(&hub.replicas[survivor]);
    let edit = hub.next_edit();
    let change = json!(EDITED_PROFILES.map(|index| manifests::profile(index, edit)));

    let started = Instant::now();
    let outcome = apply_and_kill(hub, &change, victim);
    let seconds = started.elapsed().as_secs_f64();
    if outcome.code == Some(0) {
        println!("    the apply succeeded after {seconds:.1} s");
    } else {
        assert_eq!(victim, 0, "a helper's death failed the apply: {outcome:#?}");
        println!("    the apply failed with: {}", outcome.stderr.trim());
        let after = Stored::read(&hub.replicas[survivor]);
        if after == before {
            println!("    it left nothing behind, and is repeated at another replica");
        } else {
            assert!(after.has_edit(edit, &before), "a part of it was stored");
            println!("    all of it was stored, and it is repeated at another replica");
        }
        hub.replicas[survivor].apply(&change);
    }

    let survivor = &hub.replicas[survivor];
    assert!(Stored::read(survivor).has_edit(edit, &before), "it is lost");
    wait_until(|| hub.agents.connected_now() == hub.shape.connected);
    wait_until(|| has_reached_every_site(hub, survivor, &before));
    println!(
        "    after {:.1} s every cluster is planned, every linked site is healthy on the new \
         revisions, and none is held",
        started.elapsed().as_secs_f64()
    );

    hub.replicas[victim].restart();
    let links = format_shares(&hub.metric_by_replica("links"));
    println!("    links by replica: {links}");
}

/// Applies `change` at the first replica, and kills `victim` once that has done some of the work.
fn apply_and_kill(hub: &mut HubWithFleet, change: &Value, victim: usize) -> Outcome {
    let mut command = hub.first().command("apply -f -");
    let input = change.to_string();
    let victim = &mut hub.replicas[victim];
    let expansions_before = victim.metric("expansions_total");

    let applying = thread::spawn(move || run(&mut command, input.as_bytes()));
    let mut expansions = 0;
    wait_until(|| {
        expansions = victim.metric("expansions_total") - expansions_before;
        expansions > 0 || applying.is_finished()
    });
    let was_too_late = applying.is_finished();
    victim.kill();

    if was_too_late {
        println!("    NOT IN MID-PLAN: the apply had ended, with {expansions} expansions there");
    } else {
        let total = EDITED_PROFILES.len() * hub.shape.clusters;
        println!("    it was killed after {expansions} of the plan's {total} expansions");
    }
    applying.join().unwrap()
}

/// Returns whether every cluster has a newer assignment than `before`, and whether each connected
/// site runs that one in good health, both by its own word and by the hub's.
fn has_reached_every_site(hub: &HubWithFleet, replica: &Hub, before: &Stored) -> bool {
    let stamps = hub.agents.stamps().into_iter().enumerate();
    let at_sites: BTreeMap<String, Stamp> = stamps
        .map(|(number, stamp)| (cluster_name(number), stamp))
        .collect();
    let clusters = list_clusters(replica);
    assert_eq!(clusters.len(), hub.shape.clusters, "a cluster is lost");
    let held = clusters.iter().find(|cluster| cluster.held);
    assert_eq!(held.map(|cluster| &cluster.name), None, "it is held");

    let is_up_to_date = |cluster: &v1::Cluster| {
        let assigned = cluster.assigned.as_ref().unwrap();
        let runs_it = |stamp: &Stamp| {
            stamp.id == assigned.id
                && cluster.reported == cluster.assigned
                && cluster.healthy_releases as usize == PROFILES
        };
        assigned.counter > before.counters[&cluster.name]
            && at_sites.get(&cluster.name).is_none_or(runs_it)
    };
    let mut client = client_of(replica);
    let is_healthy = |index| read_profile(&mut client, index).healthy as usize == at_sites.len();
    clusters.iter().all(is_up_to_date) && EDITED_PROFILES.into_iter().all(is_healthy)
}
