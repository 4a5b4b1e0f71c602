//! `ui`, in headless Chromium. With `TOWLINE_SCREENSHOTS=DIR` the pages are also saved there.

use std::io::Write;
use std::net::TcpStream;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

fn serve(hub: &Hub) -> (Daemon, String) {
    let ui = Daemon::start(towline(["ui"]).env("TOWLINE_CONFIG", hub.config()));
    ui.await_log("Ctrl-C");
    let url = ui.log().lines().next().unwrap().to_owned();
    (ui, url)
}

fn photograph(browser: &Browser, name: &str) {
    std::env::var_os("TOWLINE_SCREENSHOTS").inspect(|folder| {
        browser.save_screenshot(&Path::new(folder).join(name).with_extension("png"))
    });
}

fn shop(index: usize) -> Value {
    let labels = json!({"region": format!("region-{}", index % 7)});
    json!({"apiVersion": "towline.dev/v1", "kind": "Cluster", "metadata": {"name": format!("shop-{index:05}"), "labels": labels}})
}

#[test]
fn only_a_caller_with_the_secret_and_a_local_host_name_is_answered() {
    let hub = Hub::start(&[]);
    let (ui, url) = serve(&hub);
    let (address, path) = url.trim_start_matches("http://").split_once('/').unwrap();
    let ask = |method: &str, path: &str, host: &str| {
        let mut socket = TcpStream::connect(address).unwrap();
        write!(
            socket,
            "{method} /{path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n"
        )
        .unwrap();
        std::io::read_to_string(socket).unwrap()
    };
    for (method, path, host, status) in [
        ("GET", path, address, 200),
        ("GET", path, "localhost:9000", 200),
        ("GET", path, "rebound.invalid", 403),
        ("GET", path, "127.0.0.1.rebound.invalid", 403),
        ("GET", "", address, 403),
        ("GET", &format!("{}/page.js", "0".repeat(32)), address, 403),
        ("POST", path, address, 405),
        ("GET", &format!("{path}clusters/none"), address, 404),
        ("GET", &format!("{path}profiles/%00?l=%ff("), address, 404),
    ] {
        assert!(
            ask(method, path, host).starts_with(&format!("HTTP/1.1 {status}")),
            "{method} {path} {host}"
        );
    }
    assert_contains(
        ask("GET", path, address),
        "content-security-policy: default-src 'none'",
    );
    hub.run("ui --listen 0.0.0.0:0").fails(2, "loopback only");
    ui.stop();
}

#[test]
fn the_page_follows_the_fleet_works_by_keyboard_and_keeps_text_as_text() {
    const HOSTILE: &str = "<img src=x onerror=alert(1)><script>document.title='taken'</script>";
    let mut hub = Hub::start(&["--enrolment-rate=1000"]);
    hub.push(&app("1.0.0"));
    let crowd = Crowd::of(&hub, &[hub.url()], 120);
    let entry = |index: usize| {
        let labels = json!({"region": (["north", "south", "west"][index % 3]), "ring": if index < 6 { "canary" } else { "main" }});
        json!({"apiVersion": "towline.dev/v1", "kind": "Cluster", "metadata": {"name": format!("site-{index}"), "labels": labels}})
    };
    let stages = json!([{"name": "canary", "clusterSelector": {"matchLabels": {"ring": "canary"}}}, {"name": "rest", "approval": "Manual"}]);
    let rollout = json!({"apiVersion": "towline.dev/v1", "kind": "Rollout", "metadata": {"name": "till"}, "spec": {"profile": "till", "stages": stages}});
    let profiles =
        ["till", "ingress", "metrics"].map(|name| wanting(name, REPOSITORY, "app", "1.0.0"));
    hub.apply(&(0..120).map(entry).chain(profiles).collect());
    ["till", "ingress", "metrics"]
        .iter()
        .for_each(|name| hub.wait(&format!("profile/{name}"), "healthy"));
    let (ui, url) = serve(&hub);
    let browser = Browser::start();
    browser.open(&format!("{url}?by=region"));
    browser.await_text("120 ✓ Healthy");
    browser.evaluate("window.isSamePage = true");

    hub.push(&app("1.1.0"));
    hub.apply(&json!([
        rollout,
        wanting("till", REPOSITORY, "app", "1.1.0")
    ]));
    hub.run("wait profile/till --for=healthy -l ring=canary")
        .ok();
    for member in crowd.members.iter().skip(7).step_by(9) {
        member.degrade(
            "metrics",
            "ImagePullBackOff on registry.example.com/metrics:2.4",
        );
    }
    crowd.members[20].degrade("ingress", "CrashLoopBackOff, exit code 1");
    [30, 32, 50].into_iter().for_each(|index| crowd.stop(index));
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
    photograph(&browser, "fleet");

    browser.press(&format!("/region=south{}", Browser::ENTER));
    browser.await_text("40 clusters of 120");
    let focused = || browser.evaluate("document.activeElement.getAttribute('aria-label')");
    eventually(
        || (browser.press(Browser::TAB), focused()),
        |(_, label)| label == "Degraded: site-106",
    );
    browser.press(Browser::RIGHT);
    crowd.members[1].degrade("metrics", HOSTILE);
    browser.await_text(HOSTILE);
    assert_eq!(focused(), "Degraded: site-115");
    browser.press(Browser::ENTER);
    browser.await_text("Deployment ns/metrics × ImagePullBackOff");
    photograph(&browser, "cluster");

    for (page, words) in [
        ("clusters/site-1", HOSTILE),
        ("profiles/metrics", HOSTILE),
        ("events", HOSTILE),
        ("clusters?is=Degraded", HOSTILE),
        ("profiles/till", "AwaitingApproval"),
    ] {
        browser.open(&format!("{url}{page}"));
        browser.await_text(words);
        assert_eq!(
            browser.evaluate("document.querySelectorAll('main img, main script').length"),
            0
        );
        photograph(&browser, &page.replace(['/', '?'], "-"));
    }
    hub.run("rollout approve till").ok();
    browser.await_text("111 of 114");
    assert_eq!(browser.complaints(), json!([]));

    browser.open(&url);
    hub.process = None;
    browser.await_text("The hub cannot be reached");
    hub.restart();
    hub.run("delete cluster site-30").ok();
    browser.await_text("119 clusters");
    ui.stop();
    browser.await_text("towline ui has ended");
}

#[test]
fn ten_thousand_clusters_make_a_small_page_on_which_one_in_trouble_shows() {
    let hub = Hub::start(&[]);
    hub.apply(&(1..10_000).map(shop).collect::<Value>());
    hub.push(&app("1.0.0"));
    let crowd = Crowd::of(&hub, &[hub.url()], 1);
    hub.apply(&wanting("web", REPOSITORY, "app", "1.0.0"));
    hub.wait("profile/web", "healthy");
    crowd.members[0].degrade("web", "it crashes");
    let (_ui, url) = serve(&hub);
    let browser = Browser::start();
    browser.open(&format!("{url}?by=region"));
    ["10,000 clusters", "1 × Degraded"]
        .iter()
        .for_each(|words| browser.await_text(words));
    assert_eq!(
        browser.evaluate("document.querySelector('.map .Degraded').title"),
        "Degraded: site-0"
    );
    assert!(
        browser
            .evaluate("document.querySelectorAll('*').length")
            .as_u64()
            .unwrap()
            < 1_000
    );
    photograph(&browser, "large");
    browser.open(
        browser
            .evaluate("document.querySelectorAll('.map .Unknown')[1].href")
            .as_str()
            .unwrap(),
    );
    browser.await_text("21 to 120");
}

#[test]
fn clusters_that_are_deleted_while_the_fleet_is_first_read_leave_the_page() {
    let hub = Hub::start(&[]);
    let browser = Browser::start();
    hub.apply(&(0..3_020).map(shop).collect::<Value>());
    let (_ui, url) = std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..20).for_each(|index| _ = hub.run(&format!("delete cluster shop-{index:05}")).ok())
        });
        serve(&hub)
    });
    browser.open(&url);
    browser.await_text("3,000 clusters");
}
