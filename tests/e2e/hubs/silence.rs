//! A hub notices a silent site, and takes neither a slow link nor its own stall for one.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use towline_link::wire::v1::{Heartbeat, sync_request};

use super::{hub_with_chart, web_in_round};
use crate::support::*;

#[test]
fn by_default_a_silent_site_shows_within_half_a_minute_and_an_idle_one_stays() {
    let hub = Hub::start(&[]);
    let idle = SimulatedFleet::start(&hub, &[hub.url()], 1);
    let mut silent = RawLink::enrol(&hub, "silent");

    assert_eq!(silent.await_error().message(), "no heartbeat for 28s");

    assert_eq!(hub.get("cluster silent")["status"]["connected"], false);
    assert_eq!(hub.get("cluster site-0")["status"]["connected"], true);
    assert_eq!(idle.connections_made(), 1);
}

#[test]
fn a_link_lasts_while_one_message_takes_longer_than_the_limit_on_silence() {
    let hub = hub_with_chart(&["--heartbeat=1s"]);
    let link = SlowLink::to(hub.address, Duration::from_millis(100), 4_000);
    let fleet = SimulatedFleet::start(&hub, &[link.url()], 1);

    // Each of these messages takes four seconds or more, and the heartbeats wait behind it.
    let noise = |bytes| BASE64_STANDARD.encode(random_bytes(bytes));
    let mut profile = web_in_round(1);
    profile["spec"]["helmCharts"][0]["values"] = format!("noise: {}", noise(16_000)).into();
    hub.apply_until_healthy(&profile);
    fleet.agents[0].degrade("web", &noise(6_000));
    hub.await_release("web", |status| status["health"] == "Degraded");

    assert_eq!(fleet.connections_made(), 1);
}

#[test]
fn a_hub_that_was_stalled_keeps_the_sites_whose_heartbeats_it_has_not_read() {
    let hub = Hub::start(&["--heartbeat=1s"]);
    let names = ["a", "b", "c", "silent"];
    let credentials = names.map(|name| hub.enrol_new(name));
    let [a, b, c, mut silent] = credentials.map(|site| RawLink::connect(&hub, &site));
    let send_heartbeats_for_a_second = || {
        for link in [&a, &b, &c] {
            link.send(sync_request::Message::Heartbeat(Heartbeat::default()));
        }
        std::thread::sleep(Duration::from_secs(1));
    };

    let process = hub.process.as_ref().unwrap();
    process.signal(Signal::STOP);
    for _ in 0..4 {
        send_heartbeats_for_a_second();
    }
    process.signal(Signal::CONT);
    send_heartbeats_for_a_second();

    assert_contains(silent.await_error().message(), "no heartbeat");
    assert_eq!(hub.metric("links"), 3);
}
