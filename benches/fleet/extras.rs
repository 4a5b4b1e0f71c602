//! The slower measurements, which `--extras` adds for a single hub.

use std::time::{Duration, Instant};

use crate::measure::EDITED_PROFILE;
use crate::real_hub::HubWithFleet;
use crate::support::{RawLink, ReportFlood};
use crate::timing::{TIMEOUT, seconds_for, wait_until};

/// Prints them all. A change to a profile has taken `change_seconds` so far.
pub fn print_all(hub: &mut HubWithFleet, change_seconds: f64) {
    print_list_times(hub);
    print_time_to_notice_silence(hub);
    print_cost_of_flood(hub, change_seconds);
    print_recovery_from_kill(hub);
}

fn print_list_times(hub: &HubWithFleet) {
    let time_list = |what| seconds_for(|| hub.first().run(&format!("get {what}")).ok());
    let times = ["clusters", "profiles", "releases --profile profile-3"]
        .map(|what| format!("{what} {:.2} s", time_list(what)));
    println!("  get: {}", times.join(", "));
}

fn print_time_to_notice_silence(hub: &HubWithFleet) {
    let _silent = RawLink::enrol(hub.first(), "silent");
    let seconds = seconds_for(|| {
        while hub.first().get("cluster silent")["status"]["connected"] == true {
            std::thread::sleep(Duration::from_millis(500));
        }
    });
    println!("  a silent agent shows as disconnected after {seconds:.0} s");
}

/// Prints how much one flooding agent slows a change that usually takes `usual_seconds`.
fn print_cost_of_flood(hub: &mut HubWithFleet, usual_seconds: f64) {
    let mebibytes_before = hub.mebibytes_for_clusters();
    let flood = ReportFlood::start(hub.first(), "flood");
    wait_until(|| flood.sent() > 200);

    let edit = hub.next_edit();
    let slowdown = seconds_for(|| hub.edit_profile(EDITED_PROFILE, edit)) / usual_seconds;
    let growth = hub.mebibytes_for_clusters() - mebibytes_before;
    println!(
        "  with an agent that floods and never reads: \
         a change takes {slowdown:.2}x as long, and the hub {growth:+.0} MiB"
    );
}

/// Kills the hub, and prints how the fleet comes back while an operator keeps working.
fn print_recovery_from_kill(hub: &mut HubWithFleet) {
    let started = Instant::now();
    let connections_before = hub.agents.connections_made();
    let assignments_before = hub.agents.assignments_received();
    hub.replicas[0].restart();
    let startup_seconds = started.elapsed().as_secs_f64();

    let reconnected = || hub.agents.connections_made() - connections_before;
    let mut slowest_command = 0.0;
    let mut peak_rate = 0.0;
    let mut last_sampled_at = Instant::now();
    let mut last_count = 0;
    while reconnected() < hub.shape.connected {
        assert!(started.elapsed() < TIMEOUT, "gave up waiting");
        let command = seconds_for(|| hub.first().run("label cluster site-1 visit=back").ok());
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
    let sent_again = hub.agents.assignments_received() - assignments_before;
    println!(
        "  after a kill: up in {startup_seconds:.1} s, all back in {seconds:.1} s \
         at up to {peak_rate:.0} a second, {sent_again} assignments sent again, \
         slowest command {slowest_command:.2} s"
    );
}
