//! Tests of fetching charts from registries that page, limit, redirect and label in their own ways.

use std::time::Instant;

use aws_lc_rs::digest::{SHA512, digest};

use super::logins::basic;
use super::*;

/// Starts a front that answers for the list of tags itself.
fn tags_front(registry: &Registry, list: fn(&Call) -> Reply) -> Front {
    let registry = registry.address;
    Front::start(move |call| {
        if call.is("GET", "/tags/list") {
            list(call)
        } else {
            call.forward(registry)
        }
    })
}

fn page(tags: &[&str]) -> Reply {
    Reply::json(&json!({"tags": tags}))
}

fn with_link(page: Reply, target: &str) -> Reply {
    page.with("link", format!(r#"<{target}>; rel="next""#))
}

#[test]
fn a_range_sees_every_page_of_tags() {
    const NEWEST: &str = "1.1.0_b.7";
    let hub = hub_with_one_cluster();
    let registry = registry_with_charts(&["1.0.0", "1.1.0+b.7"]);

    let opaque_cursor = tags_front(&registry, |call| {
        let host = call.header("host");
        match call.target.split_once("last=").map(|(_, cursor)| cursor) {
            None => with_link(page(&["1.0.0"]), "list?last=a%2Fb+c=="),
            Some("a%2Fb+c==") => with_link(page(&[]), &format!("http://{host}{}x", call.target)),
            Some("a%2Fb+c==x") => page(&[NEWEST]),
            Some(_) => Reply::error(405, "UNSUPPORTED"),
        }
    });
    let one_page = tags_front(&registry, |call| match &*call.parameter("last") {
        "" => page(&[NEWEST, "1.0.0"]),
        _ => Reply::error(405, "UNSUPPORTED"),
    });
    let no_links = tags_front(&registry, |call| match &*call.parameter("last") {
        "" => page(&["1.0.0"]),
        "1.0.0" => page(&[NEWEST]),
        _ => Reply::json(&json!({"tags": null})),
    });
    let wrong_path = tags_front(&registry, |call| match &*call.parameter("last") {
        _ if call.path().starts_with("/repository") => Reply::new(400),
        "" => with_link(page(&["1.0.0"]), "/repository/a/v2/app/tags/list?last=1"),
        _ => page(&[NEWEST]),
    });
    let no_page_size = tags_front(&registry, |call| match &*call.parameter("n") {
        "" => page(&["1.0.0", NEWEST]),
        _ => Reply::error(400, "PAGINATION_NUMBER_INVALID"),
    });
    let in_a_loop = tags_front(&registry, |_| with_link(page(&["1.0.0", NEWEST]), "?a=b"));
    let cases = [
        ("opaque-cursor", opaque_cursor),
        ("one-page", one_page),
        ("no-links", no_links),
        (
            "no-paging",
            tags_front(&registry, |_| page(&["1.0.0", NEWEST])),
        ),
        ("wrong-path", wrong_path),
        ("no-page-size", no_page_size),
        ("in-a-loop", in_a_loop),
    ];

    let profiles = cases
        .iter()
        .map(|(name, front)| oci_profile(name, front.address, "1.x"));
    hub.apply(&profiles.collect());
    for (name, _) in &cases {
        assert_fetched(&hub, name, "1.1.0+b.7");
    }
}

/// Starts a front that changes the registry's replies for manifests.
fn manifest_front(registry: &Registry, change: fn(&Call, Reply) -> Reply) -> Front {
    let registry = registry.address;
    Front::start(move |call| {
        let reply = call.forward(registry);
        if call.is("GET", "/manifests/") {
            change(call, reply)
        } else {
            reply
        }
    })
}

fn sha512(bytes: &[u8]) -> String {
    format!("sha512:{}", hex::encode(digest(&SHA512, bytes)))
}

#[test]
fn odd_replies_are_read_and_wrong_ones_are_refused() {
    let hub = hub_with_one_cluster();
    let registry = registry_with_charts(&["1.0.0"]);
    let address = registry.address;

    let unlabelled = manifest_front(&registry, |_, reply| {
        let text = String::from_utf8_lossy(&reply.body).replace(
            &format!(r#""mediaType": "{MANIFEST_TYPE}""#),
            r#""a": "\ud83d\ude00\ud83d""#,
        );
        assert_contains(&text, "ud83d");
        Reply::new(200)
            .with("content-type", "text/plain; charset=utf-8")
            .with_body(text)
    });
    let faulty = manifest_front(&registry, |call, reply| match call.repeats {
        0 => Reply::new(502),
        1 => Reply::new(503)
            .with("date", "Wed, 21 Oct 2015 07:28:00 GMT")
            .with("retry-after", "Wed, 21 Oct 2015 07:28:01 GMT"),
        _ => reply,
    });
    let with_sha512 = Front::start(move |call| {
        let archive = chart("app", "1.0.0", &[]);
        if call.path().ends_with(&sha512(&archive)) {
            return Reply::new(200).with_body(archive);
        }
        let text = String::from_utf8(call.forward(address).body).unwrap();
        let text = text.replace(&Digest::of(&archive).to_string(), &sha512(&archive));
        Reply::new(200)
            .with("docker-content-digest", sha512(text.as_bytes()))
            .with_body(text)
    });
    let ipv6 = Front::start_at("[::1]:0".parse().unwrap(), None, move |call| {
        call.forward(address)
    });
    for (name, front) in [
        ("unlabelled", unlabelled),
        ("faulty", faulty),
        ("sha512", with_sha512),
        ("ipv6", ipv6),
    ] {
        hub.apply(&oci_profile(name, front.address, "1.0.0"));
        assert_fetched(&hub, name, "1.0.0");
    }

    // The hub waits as long as a rate limit asks, and reports no failure.
    let limited = manifest_front(&registry, |call, reply| match call.repeats {
        0 => Reply::error(429, "TOOMANYREQUESTS").with("retry-after", "2"),
        _ => reply,
    });
    let started = Instant::now();
    hub.apply(&oci_profile("limited", limited.address, "1.0.0"));
    assert_fetched(&hub, "limited", "1.0.0");
    assert!(started.elapsed().as_secs() >= 2);
    assert_eq!(hub.count_events("ChartUnavailable"), 0);

    let exhausted = manifest_front(&registry, |_, _| {
        Reply::new(429).with("retry-after", "21600")
    });
    let changed = manifest_front(&registry, |_, reply| {
        let longer = [&reply.body, &b" "[..]].concat();
        reply.with_body(longer)
    });
    let huge = manifest_front(&registry, |_, reply| reply.with_body(vec![b' '; 5 << 20]));
    let circular = manifest_front(&registry, |call, _| {
        Reply::new(302).with("location", call.path())
    });
    for (name, front, reason) in [
        (
            "exhausted",
            exhausted,
            "429 Too Many Requests; try again in 6h",
        ),
        ("changed", changed, "sent content with the digest"),
        ("huge", huge, "larger than the limit of 4 MiB"),
        ("circular", circular, "redirected more than 10 times"),
    ] {
        hub.apply(&oci_profile(name, front.address, "1.0.0"));
        hub.await_failure(name, reason);
    }
}

#[test]
fn a_redirect_to_storage_carries_no_login_and_its_signature_is_not_shown() {
    let hub = hub_with_one_cluster();
    let registry = registry_with_charts(&["1.0.0", "2.0.0"]);
    let address = registry.address;

    // The storage is on another port of the front's own host. It refuses the second version.
    let front_address = unique_address();
    let refused = Digest::of(&chart("app", "2.0.0", &[])).hex();
    let storage = Front::start_at(SocketAddr::new(front_address.ip(), 0), None, move |call| {
        if call.path().ends_with(&refused) {
            return Reply::new(403).with_body(call.target.clone());
        }
        call.forward(address)
    });
    let storage_address = storage.address;
    let _front = Front::start_at(front_address, None, move |call| {
        if call.header("authorization") != basic("robot:hunter2") {
            Reply::new(401).with("www-authenticate", "Basic")
        } else if call.is("GET", "/blobs/") {
            let url = format!("http://{storage_address}{}?signature=s3cret", call.path());
            Reply::new(307).with("location", url)
        } else {
            call.forward(address)
        }
    });

    let access = json!({"credentials": {"name": "login"}});
    hub.apply(&json!([
        secret(
            "login",
            &json!({"username": "robot", "password": "hunter2"})
        ),
        with_access(oci_profile("served", front_address, "1.0.0"), &access),
        with_access(oci_profile("refused", front_address, "2.0.0"), &access),
    ]));
    assert_fetched(&hub, "served", "1.0.0");
    hub.await_failure("refused", "answered 403 Forbidden");
    for call in storage.calls("GET", "/") {
        assert_eq!(call.header("authorization"), "");
    }
    assert_never_shown(&hub, "s3cret");
}

#[test]
fn a_chart_is_found_under_an_index() {
    let hub = hub_with_one_cluster();
    let registry = registry_with_charts(&[]);
    let push_index = |tag, entries: &[&Value]| registry.push_index_of("charts/app", tag, entries);
    let layer = registry.push_layer("charts/app", b"layer");
    let image = registry.push_platform("charts/app", "amd64", &[layer], &json!({}));
    let [one, two] = ["1.0.0", "2.0.0"].map(|version| registry.push_chart(None, "app", version));
    let [alpha, beta] = ["alpha", "beta"].map(|name| registry.push_chart(None, name, "2.0.0"));

    push_index(Some("1.0.0"), &[&image, &push_index(None, &[&one])]);
    push_index(Some("2.0.0"), &[&alpha, &one, &two, &beta]);
    push_index(Some("3.0.0"), &[&alpha, &beta]);
    push_index(Some("4.0.0"), &[&image]);
    hub.apply(&json!([
        oci_profile("nested", registry.address, "1.0.0"),
        oci_profile("among-others", registry.address, "2.0.0"),
        oci_profile("ambiguous", registry.address, "3.0.0"),
        oci_profile("only-an-image", registry.address, "4.0.0"),
    ]));
    assert_fetched(&hub, "nested", "1.0.0");
    assert_fetched(&hub, "among-others", "2.0.0");
    hub.await_failure("ambiguous", "that tag has several charts");
    hub.await_failure("only-an-image", "not a Helm chart");
}
