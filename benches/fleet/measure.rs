//! The measurements that have a target. Each prints its figures as soon as it has them.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use crate::baseline::{BareFigures, Traffic};
use crate::common::median;
use crate::manifests::{self, PROFILES, cluster_name};
use crate::real_hub::{FleetShape, HubWithFleet, format_shares};
use crate::support::{Hub, run};
use crate::timing::{seconds_for, wait_until};

/// The profile that is edited.
pub const EDITED_PROFILE: usize = 1;
/// The site that is changed alone. It is not `site-0`, whose traffic the baseline repeats.
const EDITED_SITE: usize = 1;
/// The site that the other command labels.
const LABELLED_SITE: usize = 2;
/// A short command is timed this often, and the median is reported.
const SHORT_ROUNDS: usize = 5;
const OTHER_COMMAND_INTERVAL: Duration = Duration::from_millis(250);
/// The hub gives free memory back within 30 s of its last commit.
const REST: Duration = Duration::from_secs(32);

/// All that was measured for one size of fleet.
pub struct Figures {
    pub shape: FleetShape,
    pub hub: HubFigures,
    pub bare: BareFigures,
}

pub struct HubFigures {
    pub first_plan: Cost,
    pub same_folder: Cost,
    /// The cost of a change to one cluster's Secret, to its variables, and to one of its labels.
    pub one_cluster: [(&'static str, Cost); 3],
    pub profile_change: Cost,
    /// The most by which one change to a profile has grown the database.
    pub profile_change_bytes: f64,
    pub idle_command_seconds: f64,
    pub slowest_command_during_first_plan: f64,
    pub slowest_command_during_change: f64,
    pub mebibytes_at_rest: f64,
}

/// What one change costs the hub.
#[derive(Clone, Copy)]
pub struct Cost {
    /// The time until the command returned.
    pub command_seconds: f64,
    /// The time until the change had reached its sites.
    pub seconds: f64,
    /// This counts all replicas and their workers, but not PostgreSQL.
    pub cpu_seconds: f64,
    pub plans: u64,
    pub expansions: u64,
}

impl Cost {
    /// Measures `change`, which returns how many seconds its command took.
    fn of(hub: &HubWithFleet, change: impl FnOnce() -> f64) -> Self {
        let plans_before = hub.metric("plans_total");
        let expansions_before = hub.metric("expansions_total");
        let cpu_before = hub.cpu_seconds();
        let started = Instant::now();
        let command_seconds = change();
        Self {
            command_seconds,
            seconds: started.elapsed().as_secs_f64(),
            cpu_seconds: hub.cpu_seconds() - cpu_before,
            plans: hub.metric("plans_total") - plans_before,
            expansions: hub.metric("expansions_total") - expansions_before,
        }
    }

    /// Returns the median of the times, and the highest of the counts.
    fn typical(costs: &[Self]) -> Self {
        let highest = |count: fn(&Self) -> u64| costs.iter().map(count).max().unwrap();
        Self {
            command_seconds: median(costs.iter().map(|cost| cost.command_seconds)),
            seconds: median(costs.iter().map(|cost| cost.seconds)),
            cpu_seconds: median(costs.iter().map(|cost| cost.cpu_seconds)),
            plans: highest(|cost| cost.plans),
            expansions: highest(|cost| cost.expansions),
        }
    }

    fn print(self, subject: &str) -> Self {
        println!(
            "  {subject}: {:.3} s for the command, {:.3} s in all, {:.3} s of CPU; \
             {} plans, {} expansions",
            self.command_seconds, self.seconds, self.cpu_seconds, self.plans, self.expansions
        );
        self
    }
}

/// Declares the fleet, applies the profiles, and makes changes. Also returns what `site-0` was sent
/// for the `rounds` changes to a profile.
pub fn measure_hub(hub: &mut HubWithFleet, rounds: usize) -> (HubFigures, Traffic) {
    let root = tempfile::tempdir().unwrap();
    let folders = manifests::write_fleet(root.path(), hub.shape.clusters);
    Cost::of(hub, || apply_each(hub.first(), &folders)).print("declaring the fleet");

    let profiles = manifests::write_profiles(&folders[0]);
    let (first_plan, slowest_command_during_first_plan) = measure_first_plan(hub, &profiles);
    let same_folder = Cost::of(hub, || apply_each(hub.first(), &folders)).print("the same again");
    let one_cluster = measure_changes_to_one_cluster(hub);
    let profile_changes = measure_profile_changes(hub, rounds);

    let idle_rounds = (0..SHORT_ROUNDS).map(|round| time_other_command(hub.first(), "idle", round));
    let idle_command_seconds = median(idle_rounds);
    let edit = hub.next_edit();
    let slowest_command_during_change = slowest_command_during(hub.first(), "change", || {
        hub.edit_profile(EDITED_PROFILE, edit);
    });
    println!(
        "  another command: {idle_command_seconds:.3} s when idle, and at most \
         {slowest_command_during_change:.3} s during a change"
    );

    let figures = HubFigures {
        first_plan,
        same_folder,
        one_cluster,
        profile_change: profile_changes.cost,
        profile_change_bytes: profile_changes.most_bytes,
        idle_command_seconds,
        slowest_command_during_first_plan,
        slowest_command_during_change,
        mebibytes_at_rest: measure_rest(hub),
    };
    (figures, profile_changes.traffic)
}

fn apply_path(hub: &Hub, path: &Path) {
    run(hub.command("apply -f").arg(path), b"").ok();
}

/// Applies one folder after the other, and returns how many seconds that took.
fn apply_each(hub: &Hub, folders: &[PathBuf]) -> f64 {
    seconds_for(|| {
        for folder in folders {
            apply_path(hub, folder);
        }
    })
}

/// Returns the cost of the first plan, and the seconds of the slowest other command meanwhile.
fn measure_first_plan(hub: &HubWithFleet, profiles: &Path) -> (Cost, f64) {
    let mut slowest_command = 0.0;
    let cost = Cost::of(hub, || {
        let mut command_seconds = 0.0;
        slowest_command = slowest_command_during(hub.first(), "first", || {
            let apply = || apply_path(hub.first(), profiles);
            command_seconds = hub.change_every_site(PROFILES - 1, apply);
        });
        command_seconds
    });
    cost.print("the first plan");
    println!(
        "    another command took at most {slowest_command:.3} s; the database has {:.0} MiB",
        hub.database_bytes() / f64::from(1 << 20)
    );
    if hub.shape.replicas > 1 {
        let expansions = format_shares(&hub.metric_by_replica("expansions_total"));
        let links = format_shares(&hub.metric_by_replica("links"));
        println!("    by replica: expansions {expansions}; links {links}");
    }
    (cost, slowest_command)
}

/// Times a write that has nothing to do with what else is going on. It sets a label to a value that
/// is made of `occasion` and `round`.
fn time_other_command(hub: &Hub, occasion: &str, round: usize) -> f64 {
    let site = cluster_name(LABELLED_SITE);
    let line = format!("label cluster {site} visit={occasion}-{round}");
    seconds_for(|| hub.run(&line).ok())
}

/// Repeats the other command while `work` runs, and returns the seconds that the slowest took.
fn slowest_command_during(hub: &Hub, occasion: &str, work: impl FnOnce()) -> f64 {
    thread::scope(|scope| {
        let (working, work_ended) = mpsc::channel::<()>();
        let commands = scope.spawn(move || {
            let mut slowest: f64 = 0.0;
            for round in 0.. {
                slowest = slowest.max(time_other_command(hub, occasion, round));
                let waited = work_ended.recv_timeout(OTHER_COMMAND_INTERVAL);
                if waited != Err(RecvTimeoutError::Timeout) {
                    break;
                }
            }
            slowest
        });
        work();
        drop(working);
        commands.join().unwrap()
    })
}

fn measure_changes_to_one_cluster(hub: &HubWithFleet) -> [(&'static str, Cost); 3] {
    let first = hub.first();
    let site = cluster_name(EDITED_SITE);
    [
        measure_one_cluster(hub, "Secret", |edit| {
            first.apply(&manifests::secret(EDITED_SITE, edit))
        }),
        measure_one_cluster(hub, "variables", |edit| {
            first.apply(&manifests::cluster(EDITED_SITE, edit))
        }),
        measure_one_cluster(hub, "label", |edit| {
            let line = format!("label cluster {site} ring=ring-{edit}");
            first.run(&line).ok()
        }),
    ]
}

/// Measures `command` until its site has a new assignment. The command gets the number of the edit.
fn measure_one_cluster(
    hub: &HubWithFleet,
    subject: &'static str,
    command: impl Fn(usize) -> String,
) -> (&'static str, Cost) {
    let measure_edit = |edit| {
        let assignments_before = hub.agents.assignments_received();
        Cost::of(hub, || {
            let command_seconds = seconds_for(|| command(edit));
            wait_until(|| hub.agents.assignments_received() > assignments_before);
            command_seconds
        })
    };
    let costs: Vec<_> = (1..=SHORT_ROUNDS).map(measure_edit).collect();
    let cost = Cost::typical(&costs).print(&format!("one cluster's {subject}"));
    (subject, cost)
}

struct ProfileChanges {
    cost: Cost,
    most_bytes: f64,
    traffic: Traffic,
}

fn measure_profile_changes(hub: &mut HubWithFleet, rounds: usize) -> ProfileChanges {
    let mut traffic = Traffic {
        assignment: hub.agents.site_0_assignment(),
        updates: Vec::new(),
    };
    let mut costs = Vec::new();
    let mut most_bytes: f64 = 0.0;
    for _ in 0..rounds {
        let edit = hub.next_edit();
        let bytes_before = hub.database_bytes();
        costs.push(Cost::of(hub, || hub.edit_profile(EDITED_PROFILE, edit)));
        most_bytes = most_bytes.max(hub.database_bytes() - bytes_before);
        traffic.updates.push(hub.agents.site_0_last_update());
    }

    let cost = Cost::typical(&costs).print("one profile");
    let kibibytes = most_bytes / 1024.0 / hub.shape.clusters as f64;
    println!("    the database grows by at most {kibibytes:.1} KiB for each cluster");
    ProfileChanges {
        cost,
        most_bytes,
        traffic,
    }
}

/// Lets the hub rest, and returns the MiB that it then has for its clusters.
fn measure_rest(hub: &HubWithFleet) -> f64 {
    let busy_mebibytes = hub.mebibytes_for_clusters();
    let cpu_before = hub.cpu_seconds();
    thread::sleep(REST);
    let percent = 100.0 * (hub.cpu_seconds() - cpu_before) / REST.as_secs_f64();

    let mebibytes = hub.mebibytes_for_clusters();
    println!(
        "  at rest: {percent:.1}% of a core, and {mebibytes:.0} MiB more than an empty hub \
         ({busy_mebibytes:.0} MiB just after the changes)"
    );
    println!(
        "    the peak of one replica was {:.0} MiB; the simulated agents have {:.0} MiB",
        hub.peak_mebibytes(),
        hub.agents.mebibytes()
    );
    mebibytes
}
