//! The web page that `towline ui` serves, in headless Chromium. With `TOWLINE_SCREENSHOTS=DIR`, the
//! tests also save pictures of the pages there.

use std::io::Write;
use std::net::TcpStream;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

/// A site could send this as a message. The page must show it as text.
const HTML_MESSAGE: &str = "<img src=x onerror=alert(1)><script>document.title='taken'</script>";

/// Starts `towline ui`, and returns it with the URL that it prints. The URL's path is a secret.
fn start_ui(hub: &Hub) -> (Daemon, String) {
    let ui = Daemon::start(&mut hub.command("ui"));
    ui.await_log("Ctrl-C");
    let url = ui.log().lines().next().unwrap().to_owned();
    (ui, url)
}

fn save_screenshot_if_asked(browser: &Browser, name: &str) {
    if let Some(folder) = std::env::var_os("TOWLINE_SCREENSHOTS") {
        browser.save_screenshot(&Path::new(&folder).join(name).with_extension("png"));
    }
}

/// Returns a Cluster in one of seven regions, which has no agent.
fn shop_manifest(index: usize) -> Value {
    let labels = json!({"region": format!("region-{}", index % 7)});
    labelled_cluster(&format!("shop-{index:05}"), &labels)
}

/// Returns the Cluster of a simulated agent, in one of three regions. The first six are canaries.
fn site_manifest(index: usize) -> Value {
    let region = ["north", "south", "west"][index % 3];
    let ring = if index < 6 { "canary" } else { "main" };
    let labels = json!({"region": region, "ring": ring});
    labelled_cluster(&format!("site-{index}"), &labels)
}

#[test]
fn only_a_caller_with_the_secret_and_a_local_host_name_is_answered() {
    let hub = Hub::start(&[]);
    let (ui, url) = start_ui(&hub);
    let (address, secret_path) = url.trim_start_matches("http://").split_once('/').unwrap();
    let request = |method: &str, path: &str, host: &str| {
        let mut socket = TcpStream::connect(address).unwrap();
        let headers = format!("Host: {host}\r\nConnection: close\r\n");
        write!(socket, "{method} /{path} HTTP/1.1\r\n{headers}\r\n").unwrap();
        std::io::read_to_string(socket).unwrap()
    };

    let wrong_secret = format!("{}/page.js", "0".repeat(32));
    let unknown_cluster = format!("{secret_path}clusters/none");
    let malformed = format!("{secret_path}profiles/%00?l=%ff(");
    for (method, path, host, status) in [
        // A local name works with any port, since the port may be forwarded.
        ("GET", secret_path, address, 200),
        ("GET", secret_path, "localhost:9000", 200),
        // Any other name could come from DNS rebinding.
        ("GET", secret_path, "rebound.invalid", 403),
        ("GET", secret_path, "127.0.0.1.rebound.invalid", 403),
        // Even static files need the secret.
        ("GET", "", address, 403),
        ("GET", &wrong_secret, address, 403),
        // The page is read-only, and has only what exists.
        ("POST", secret_path, address, 405),
        ("GET", &unknown_cluster, address, 404),
        ("GET", &malformed, address, 404),
    ] {
        let response = request(method, path, host);
        assert!(
            response.starts_with(&format!("HTTP/1.1 {status}")),
            "{method} {path} {host}"
        );
    }

    assert_contains(
        request("GET", secret_path, address),
        "content-security-policy: default-src 'none'",
    );
    hub.run("ui --listen 0.0.0.0:0").fails(2, "loopback only");
    ui.stop();
}

#[test]
fn the_page_updates_live_works_by_keyboard_and_escapes_html() {
    // The fleet has 120 healthy clusters with three profiles each.
    let mut hub = Hub::start(&["--enrolment-rate=1000"]);
    hub.push(&app_chart("1.0.0"));
    let fleet = SimulatedFleet::start(&hub, &[hub.url()], 120);
    let profile_names = ["till", "ingress", "metrics"];
    let profiles = profile_names.map(|name| profile_for_chart(name, REPOSITORY, "app", "1.0.0"));
    hub.apply(&(0..120).map(site_manifest).chain(profiles).collect());
    for name in profile_names {
        hub.wait(&format!("profile/{name}"), "healthy");
    }
    let (ui, url) = start_ui(&hub);
    let browser = Browser::start();
    browser.open(&format!("{url}?by=region"));
    browser.await_text("120 ✓ Healthy");

    // The page shows the changes without a reload, which would lose this variable.
    browser.evaluate("window.isSamePage = true");
    start_rollout_that_waits_for_approval(&hub);
    degrade_14_clusters_and_disconnect_3(&fleet);
    for words in [
        "14 × Degraded",
        "3 ? Unknown",
        "13 clusters × ImagePullBackOff",
        "spreading, on 6",
        "104 of 120 13 0 3",
    ] {
        browser.await_text(words);
    }
    assert_eq!(browser.evaluate("window.isSamePage"), true);
    save_screenshot_if_asked(&browser, "fleet");

    open_a_cluster_by_keyboard(&browser, &fleet);
    save_screenshot_if_asked(&browser, "cluster");

    // No page turns the message of site-1 into elements.
    for (page, words) in [
        ("clusters/site-1", HTML_MESSAGE),
        ("profiles/metrics", HTML_MESSAGE),
        ("events", HTML_MESSAGE),
        ("clusters?is=Degraded", HTML_MESSAGE),
        ("profiles/till", "AwaitingApproval"),
    ] {
        browser.open(&format!("{url}{page}"));
        browser.await_text(words);
        let injected =
            browser.evaluate("document.querySelectorAll('main img, main script').length");
        assert_eq!(injected, 0);
        save_screenshot_if_asked(&browser, &page.replace(['/', '?'], "-"));
    }

    // The profile's page follows the rollout to all but the three disconnected clusters.
    hub.run("rollout approve till").ok();
    browser.await_text("111 of 114");
    assert_eq!(browser.take_console_messages(), json!([]));

    // The page says when the hub is gone, recovers by itself, and says when `towline ui` is gone.
    browser.open(&url);
    hub.kill();
    browser.await_text("The hub cannot be reached");
    hub.restart();
    hub.run("delete cluster site-30").ok();
    browser.await_text("119 clusters");
    ui.stop();
    browser.await_text("towline ui has ended");
}

/// Upgrades the profile `till` on the canaries. The other clusters wait for approval.
fn start_rollout_that_waits_for_approval(hub: &Hub) {
    let spec = json!({
        "profile": "till",
        "stages": [
            {"name": "canary", "clusterSelector": {"matchLabels": {"ring": "canary"}}},
            {"name": "rest", "approval": "Manual"},
        ],
    });
    hub.push(&app_chart("1.1.0"));
    hub.apply(&json!([
        towline_manifest("Rollout", "till", &spec),
        profile_for_chart("till", REPOSITORY, "app", "1.1.0"),
    ]));
    hub.run("wait profile/till --for=healthy -l ring=canary")
        .ok();
}

fn degrade_14_clusters_and_disconnect_3(fleet: &SimulatedFleet) {
    // These thirteen are all in the region `south`, and share one cause.
    let cause = "ImagePullBackOff on registry.example.com/metrics:2.4";
    for agent in fleet.agents.iter().skip(7).step_by(9) {
        agent.degrade_with_reason("metrics", cause, Some("ImagePullBackOff"));
    }
    let crash = "CrashLoopBackOff, exit code 1";
    fleet.agents[20].degrade_with_reason("ingress", crash, Some("CrashLoopBackOff"));
    for index in [30, 32, 50] {
        fleet.stop(index);
    }
}

/// Goes from the fleet's page to that of site-115. On the way, site-1 reports [`HTML_MESSAGE`].
fn open_a_cluster_by_keyboard(browser: &Browser, fleet: &SimulatedFleet) {
    // The slash puts the focus in the filter.
    browser.press(&format!("/region=south{}", Browser::ENTER));
    browser.await_text("40 clusters of 120");

    // Tab reaches the map of clusters, and an arrow key moves within it.
    let focused_label = || browser.evaluate("document.activeElement.getAttribute('aria-label')");
    let focus_next = || {
        browser.press(Browser::TAB);
        focused_label()
    };
    eventually_eq(focus_next, "Degraded: site-106");
    browser.press(Browser::RIGHT);

    // An update to the page does not move the focus.
    fleet.agents[1].degrade("metrics", HTML_MESSAGE);
    browser.await_text(HTML_MESSAGE);
    assert_eq!(focused_label(), "Degraded: site-115");

    browser.press(Browser::ENTER);
    browser.await_text("Deployment ns/metrics × ImagePullBackOff");
}

#[test]
fn ten_thousand_clusters_make_a_small_page_that_shows_the_degraded_one() {
    let hub = Hub::start(&[]);
    hub.apply(&(1..10_000).map(shop_manifest).collect());
    hub.push(&app_chart("1.0.0"));
    let fleet = SimulatedFleet::start(&hub, &[hub.url()], 1);
    hub.apply_until_healthy(&profile_for_chart("web", REPOSITORY, "app", "1.0.0"));
    fleet.agents[0].degrade("web", "it crashes");

    // The degraded cluster has its own cell on the map, although the page has few elements.
    let (_ui, url) = start_ui(&hub);
    let browser = Browser::start();
    browser.open(&format!("{url}?by=region"));
    browser.await_text("10,000 clusters");
    browser.await_text("1 × Degraded");
    let title = browser.evaluate("document.querySelector('.map .Degraded').title");
    assert_eq!(title, "Degraded: site-0");
    let elements = browser.evaluate("document.querySelectorAll('*').length");
    assert!(elements.as_u64().unwrap() < 1_000, "{elements} elements");
    save_screenshot_if_asked(&browser, "large");

    // A cell that stands for many clusters links to their place in the list.
    let link = browser.evaluate("document.querySelectorAll('.map .Unknown')[1].href");
    browser.open(link.as_str().unwrap());
    browser.await_text("21 to 120");
}

#[test]
fn clusters_that_are_deleted_while_the_fleet_is_first_read_leave_the_page() {
    let hub = Hub::start(&[]);
    let browser = Browser::start();
    hub.apply(&(0..3_020).map(shop_manifest).collect());

    // Twenty clusters are deleted while `towline ui` starts.
    let (_ui, url) = std::thread::scope(|scope| {
        scope.spawn(|| {
            for index in 0..20 {
                hub.run(&format!("delete cluster shop-{index:05}")).ok();
            }
        });
        start_ui(&hub)
    });
    browser.open(&url);
    browser.await_text("3,000 clusters");
}
