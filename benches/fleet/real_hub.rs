//! The measurements of the real hub.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::common::{CpuSeconds, anonymous_mebibytes, median};
use crate::support::*;
use crate::timing::{ROUNDS, TIMEOUT, connect_fleet, seconds_for, wait_until};

/// Every cluster runs this many profiles.
pub const PROFILES: usize = 20;

/// A hub whose simulated agents are all connected and healthy.
pub struct HubWithFleet {
    hub: Hub,
    pub fleet: SimulatedFleet,
    pub enrolment_seconds: f64,
    /// The hub's memory before any cluster enrolled.
    empty_mebibytes: f64,
    /// How many changes have been made. Each change puts its number into the values.
    round: usize,
}

/// Returns profile number `index`, with values of a typical size. `site` is one of those values.
fn numbered_profile(index: usize, round: usize, site: &str) -> Value {
    let values = json!({
        "replicas": 2,
        "settings": {
            "round": round,
            "site": site,
            "endpoint": "https://telemetry.example.com/v1",
            "limits": {"cpu": "500m", "memory": "256Mi"},
        },
    });
    let mut profile = profile_for_chart(&format!("profile-{index}"), REPOSITORY, "app", "1.0.0");
    profile["spec"]["helmCharts"][0]["values"] = format!("{values:#}").into();
    profile
}

fn pid(hub: &Hub) -> u32 {
    hub.process.as_ref().unwrap().id()
}

fn healthy_clusters(hub: &Hub, profile: usize) -> usize {
    let profile = hub.get(&format!("profile profile-{profile}"));
    profile["status"]["healthy"].as_u64().unwrap() as usize
}

impl HubWithFleet {
    /// Starts a hub, applies the profiles, and enrols the fleet. If `is_templated`, the second
    /// profile has different values for each cluster.
    pub fn start(clusters: usize, is_templated: bool, postgres: Option<&Postgres>) -> Self {
        let url = postgres.map(Postgres::url);
        let mut flags = vec!["--enrolment-rate=1000"];
        if let Some(url) = &url {
            flags.extend(["--database-url", url]);
        }
        let hub = Hub::start(&flags);
        hub.push(&app_chart("1.0.0"));
        let mut profiles: Vec<_> = (0..PROFILES)
            .map(|index| numbered_profile(index, 0, "any"))
            .collect();
        if is_templated {
            profiles[1] = numbered_profile(1, 0, "{{ .ClusterName }}");
        }
        hub.apply(&json!(profiles));
        let empty_mebibytes = anonymous_mebibytes(pid(&hub));

        let token = hub.create_token(&format!("--label env=fv --uses {clusters}"));
        let urls = [hub.url()];
        let started = Instant::now();
        let fleet = connect_fleet(clusters, |fleet| fleet.add_with_token(&urls, &token));
        wait_until(|| healthy_clusters(&hub, PROFILES - 1) == clusters);
        Self {
            enrolment_seconds: started.elapsed().as_secs_f64(),
            hub,
            fleet,
            empty_mebibytes,
            round: 0,
        }
    }

    fn clusters(&self) -> usize {
        self.fleet.agents.len()
    }

    /// Returns the hub's anonymous memory.
    pub fn mebibytes(&self) -> f64 {
        anonymous_mebibytes(pid(&self.hub))
    }

    /// Returns how much the hub's memory has grown since it had no clusters.
    pub fn mebibytes_for_clusters(&self) -> f64 {
        self.mebibytes() - self.empty_mebibytes
    }

    /// Returns the processor time that the hub has used so far.
    pub fn cpu_seconds(&self) -> f64 {
        CpuSeconds::of(pid(&self.hub)).own
    }

    /// Changes the first profile, and returns the time from the start of `towline apply` until
    /// `towline get` shows every cluster as healthy with that change.
    fn time_one_change(&mut self) -> f64 {
        self.round += 1;
        let expected_assignments = self.fleet.assignments_received() + self.clusters();
        seconds_for(|| {
            self.hub.apply(&numbered_profile(0, self.round, "any"));
            wait_until(|| self.fleet.assignments_received() >= expected_assignments);
            wait_until(|| healthy_clusters(&self.hub, 0) == self.clusters());
        })
    }

    /// Makes [`ROUNDS`] changes, and returns their median time.
    pub fn median_change_seconds(&mut self) -> f64 {
        median((0..ROUNDS).map(|_| self.time_one_change()))
    }

    /// Prints what the hub uses at rest, for as long as it takes to notice a silent agent.
    pub fn print_cost_at_rest(&self) {
        let _silent = RawLink::enrol(&self.hub, "silent");
        let started = Instant::now();
        let cpu_before = self.cpu_seconds();
        while self.hub.get("cluster silent")["status"]["connected"] == true {
            std::thread::sleep(Duration::from_secs(1));
        }

        let seconds = started.elapsed().as_secs_f64();
        let percent = 100.0 * (self.cpu_seconds() - cpu_before) / seconds;
        let kibibytes = 1024.0 * self.mebibytes_for_clusters() / self.clusters() as f64;
        println!(
            "  at rest: {kibibytes:.0} KiB for each cluster, {percent:.1}% of a core; \
             a silent agent shows as disconnected after {seconds:.0} s"
        );
    }

    /// Prints how long an operator's everyday commands take.
    pub fn print_command_times(&self) {
        let time_command = |line: &str| seconds_for(|| self.hub.run(line).ok());
        let plans_before = self.hub.metric("plans_total");
        let label_seconds = time_command("label cluster site-1 ring=canary");
        let planned = self.hub.metric("plans_total") - plans_before;
        println!("  label: {label_seconds:.3} s, and {planned} planned");

        let times = ["clusters", "profiles", "releases --profile profile-3"]
            .map(|what| format!("{what} {:.2} s", time_command(&format!("get {what}"))));
        // On PostgreSQL there is no such file.
        let database = std::fs::metadata(self.hub.file("hub.db"));
        let mebibytes = database.map_or(0, |file| file.len() >> 20);
        println!("  get: {}; hub.db has {mebibytes} MiB", times.join(", "));
    }

    /// Prints how much one flooding agent slows a change that usually takes `usual_seconds`.
    pub fn print_cost_of_flood(&mut self, usual_seconds: f64) {
        let mebibytes_before = self.mebibytes();
        let flood = ReportFlood::start(&self.hub, "flood");
        wait_until(|| flood.sent() > 200);

        let slowdown = self.median_change_seconds() / usual_seconds;
        let growth = self.mebibytes() - mebibytes_before;
        println!(
            "  with an agent that floods and never reads: \
             a change takes {slowdown:.2}x as long, and the hub {growth:+.0} MiB"
        );
    }

    /// Kills the hub, and prints how the fleet comes back while an operator keeps working.
    pub fn print_recovery_from_kill(&mut self) {
        let started = Instant::now();
        let connections_before = self.fleet.connections_made();
        let assignments_before = self.fleet.assignments_received();
        self.hub.restart();
        let startup_seconds = started.elapsed().as_secs_f64();

        let reconnected = || self.fleet.connections_made() - connections_before;
        let mut slowest_command = 0.0;
        let mut peak_rate = 0.0;
        let mut last_sampled_at = Instant::now();
        let mut last_count = 0;
        while reconnected() < self.clusters() {
            assert!(started.elapsed() < TIMEOUT, "gave up waiting");
            let command = seconds_for(|| self.hub.run("label cluster site-1 ring=rest").ok());
            slowest_command = f64::max(slowest_command, command);
            std::thread::sleep(Duration::from_millis(500));

            let now = Instant::now();
            let count = reconnected();
            let rate = (count - last_count) as f64 / (now - last_sampled_at).as_secs_f64();
            peak_rate = f64::max(peak_rate, rate);
            last_sampled_at = now;
            last_count = count;
        }

        let seconds = started.elapsed().as_secs_f64();
        let sent_again = self.fleet.assignments_received() - assignments_before;
        println!(
            "  after a kill: up in {startup_seconds:.1} s, all back in {seconds:.1} s \
             at up to {peak_rate:.0} a second, {sent_again} assignments sent again, \
             slowest command {slowest_command:.2} s"
        );
    }
}
