//! Where the hub gets charts: HTTP repositories, OCI registries and `chart push`.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use towline_model::Digest;

use crate::support::*;

/// With one cluster, so that there are releases to look at.
fn hub(flags: &[&str]) -> Hub {
    let hub = Hub::start(flags);
    hub.enrol_new("edge");
    hub
}

#[track_caller]
fn await_assigned(hub: &Hub, release: &str, archive: &[u8]) {
    eventually(
        || hub.get(&format!("release {release}")),
        |release| release["spec"]["digest"] == Digest::of(archive).to_string(),
    );
}

/// Waits for the reason, and checks that it stands wherever an operator would look.
#[track_caller]
fn await_failure(hub: &Hub, release: &str, reason: &str) {
    hub.await_release(release, |status| {
        status["state"] == "Failed" && status["message"].as_str().unwrap().contains(reason)
    });
    for line in [
        "get charts",
        "get profiles",
        "get events",
        &format!("describe profile {release}"),
    ] {
        assert_contains(hub.run(line).ok(), reason);
    }
}

fn with_access(mut profile: Value, access: &Value) -> Value {
    profile["spec"]["helmCharts"][0]["registryCredentialsConfig"] = access.clone();
    profile
}

#[test]
fn a_missing_version_is_reported_and_found_once_it_is_published() {
    let hub = hub(&[]);
    let repository = Repository::start();
    repository.publish(&app("1.0.0"));
    hub.apply(&wanting("web", &repository.url(), "app", "v1.0.0"));
    await_assigned(&hub, "web", &app("1.0.0"));

    repository.publish(&app("1.1.0"));
    hub.apply(&wanting("web", &repository.url(), "app", "1.1.0"));
    await_assigned(&hub, "web", &app("1.1.0"));
    assert_eq!(
        hub.count_events("ChartUnavailable"),
        0,
        "the miss was answered from the old index"
    );

    hub.apply(&json!([
        wanting("web", &repository.url(), "app", "1.2.0"),
        wanting("typo", &repository.url(), "apq", "1.0.0")
    ]));
    await_failure(&hub, "web", "no such version; its newest are 1.1.0, 1.0.0");
    await_failure(&hub, "typo", "no such chart");
    repository.publish(&app("1.2.0"));
    await_assigned(&hub, "web", &app("1.2.0"));
    let listed = &hub.items("charts app")[2];
    assert_eq!(
        listed["spec"],
        json!({"version": "1.2.0", "source": repository.url()})
    );
    assert_eq!(
        (
            &listed["status"]["valid"],
            listed["status"]["digest"].as_str()
        ),
        (&json!(true), Some(&*Digest::of(&app("1.2.0")).to_string()))
    );
}

#[test]
fn a_range_follows_the_repository_forwards_and_never_back() {
    let hub = hub(&["--chart-refresh=1s"]);
    let repository = Repository::start();
    ["1.0.0", "1.2.0", "1.3.0-rc.1", "2.0.0"]
        .iter()
        .for_each(|version| repository.publish(&app(version)));
    hub.apply(&wanting("web", &repository.url(), "app", "^1"));
    await_assigned(&hub, "web", &app("1.2.0"));
    repository.publish(&app("1.10.0"));
    await_assigned(&hub, "web", &app("1.10.0"));

    repository.content().entries.clear();
    repository.publish(&app("1.0.0"));
    eventually(
        || hub.run("get events").ok(),
        |events| events.contains("app 1.0.0 from"),
    );
    repository.content().authorization = Some("nobody has this".to_owned());
    eventually(
        || hub.run("get charts").ok(),
        |charts| charts.contains("needs credentials"),
    );
    assert_eq!(hub.get("release web")["spec"]["version"], "1.10.0");
    assert_eq!(repository.hits("/app-1.10.0.tgz"), 1);
}

#[test]
fn a_repository_that_is_down_or_hangs_delays_no_other_and_is_tried_again() {
    let hub = hub(&[]);
    let address = own_address();
    let hanging = std::net::TcpListener::bind(own_address()).unwrap();
    hub.apply(&wanting(
        "stuck",
        &format!("http://{}", hanging.local_addr().unwrap()),
        "app",
        "1.0.0",
    ));
    hub.apply(&wanting(
        "web",
        &format!("http://{address}"),
        "app",
        "1.0.0",
    ));
    await_failure(
        &hub,
        "web",
        &format!(
            "chart app 1.0.0 from http://{address}: cannot reach the repository: Connection refused"
        ),
    );
    let repository = Repository::start_at(address);
    repository.publish(&app("1.0.0"));
    await_assigned(&hub, "web", &app("1.0.0"));
    assert_eq!(hub.get("release stuck")["spec"]["digest"], "");
}

#[test]
fn a_download_that_is_not_what_the_index_promised_is_refused() {
    let hub = hub(&[]);
    let repository = Repository::start();
    repository.publish(&app("1.0.0"));
    {
        let mut content = repository.content();
        content
            .files
            .insert("/app-1.0.0.tgz".to_owned(), app("6.6.6").into());
        content.files.insert("/login".to_owned(), "<html>".into());
        let undigested = "  - {version: 2.0.0, urls: [app-1.0.0.tgz]}\n  - {version: 3.0.0, urls: [login]}\n  - {version: 4.0.0, urls: [lost]}\n";
        content.entries.get_mut("app").unwrap().push_str(undigested);
    }
    for (version, reason) in [
        ("1.0.0", "and the repository lists sha256:"),
        ("2.0.0", "holds app 6.6.6"),
        ("3.0.0", "not a gzip archive"),
        ("4.0.0", "404 Not Found"),
    ] {
        hub.apply(&wanting("web", &repository.url(), "app", version));
        await_failure(&hub, "web", reason);
        assert_eq!(hub.get("chart app")["status"]["valid"], false);
    }
}

#[test]
fn one_reading_of_a_100_mb_index_serves_every_profile() {
    let hub = hub(&[]);
    let repository = Repository::start();
    let entry = format!(
        "  - {{version: 1.0.0, urls: [x.tgz], description: {}}}\n",
        "words ".repeat(400)
    )
    .repeat(100);
    repository.content().padding = (0..(100_000_000 / entry.len() + 1))
        .map(|index| format!("  filler{index}:\n{entry}"))
        .collect();
    let names = ["a", "b", "c", "d", "e", "f"];
    names
        .iter()
        .for_each(|name| repository.publish(&chart(name, "1.0.0", &[])));
    hub.apply(
        &names
            .map(|name| wanting(name, &repository.url(), name, "1.x"))
            .into_iter()
            .collect(),
    );
    names
        .iter()
        .for_each(|name| await_assigned(&hub, name, &chart(name, "1.0.0", &[])));
    assert_eq!(repository.hits("/index.yaml"), 1);
}

#[test]
fn a_private_repository_needs_its_ca_and_its_credentials_go_nowhere_else() {
    let hub = hub(&[]);
    let repository = Repository::start();
    let mirror = Repository::start();
    let (front, ca) = Proxy::terminating_for(repository.address);
    repository.content().authorization =
        Some(format!("Basic {}", BASE64_STANDARD.encode("robot:hunter2")));
    repository.publish_under(&format!("{}/", mirror.url()), &app("1.0.0"));
    mirror.publish(&app("1.0.0"));
    let web = wanting("web", &front.url(), "app", "1.0.0");

    hub.apply(&web);
    await_failure(&hub, "web", "registryCredentialsConfig.ca");
    hub.apply(&with_access(
        web,
        &json!({"ca": {"name": "ca"}, "credentials": {"name": "login"}}),
    ));
    await_failure(&hub, "web", "the Secret default/ca is not at the hub");
    hub.apply(&json!([
        secret("ca", &json!({"ca.crt": ca})),
        secret(
            "login",
            &json!({"username": "robot", "password": "hunter2\n"})
        )
    ]));
    await_assigned(&hub, "web", &app("1.0.0"));
    assert_eq!(
        mirror.content().requests,
        [("/app-1.0.0.tgz".to_owned(), false)]
    );
    assert!(!hub.run("get secrets -o yaml").ok().contains("hunter2"));

    repository.publish_under(&format!("{}/", mirror.url()), &app("2.0.0"));
    mirror.publish(&app("2.0.0"));
    let mut trusting = with_access(
        wanting("web", &front.url(), "app", "2.0.0"),
        &json!({"ca": {"name": "ca"}, "credentials": {"name": "login"}}),
    );
    trusting["spec"]["helmCharts"][0]["options"] = json!({"passCredentialsAll": true});
    hub.apply(&trusting);
    await_assigned(&hub, "web", &app("2.0.0"));
    assert_eq!(
        mirror.content().requests[1..],
        [("/app-2.0.0.tgz".to_owned(), true)]
    );
}

#[test]
fn missing_subcharts_are_fetched_when_asked_for_and_get_no_credentials() {
    let hub = Hub::start(&[]);
    let repository = Repository::start();
    let elsewhere = Repository::start();
    let site = Site::of(&hub);
    let _agent = site.start(&hub.url());
    ["1.0.0", "1.1.0", "2.0.0"]
        .iter()
        .for_each(|version| elsewhere.publish(&app(version)));
    let requirements = format!(
        "dependencies: [{{name: app, version: ^1, repository: '{}'}}]",
        elsewhere.url()
    );
    repository.content().files.insert(
        "/umbrella.tgz".to_owned(),
        chart(
            "umbrella",
            "1.0.0",
            &[("requirements.yaml", requirements.as_bytes())],
        )
        .into(),
    );
    repository.content().entries.insert(
        "umbrella".to_owned(),
        "  - {version: 1.0.0, urls: [umbrella.tgz]}\n".to_owned(),
    );
    let mut entry = site.entry("umbrella", "1.0.0", "web", &json!({}));
    entry["repositoryURL"] = repository.url().into();
    entry["registryCredentialsConfig"] = json!({"credentials": {"name": "login"}});
    hub.apply(&json!([
        profile("web", &[entry.clone()]),
        secret(
            "login",
            &json!({"username": "robot", "password": "hunter2"})
        )
    ]));
    await_failure(&hub, "web", "options.dependencyUpdate");

    entry["options"] = json!({"dependencyUpdate": true});
    hub.apply(&profile("web", &[entry]));
    hub.wait("profile/web", "healthy");
    assert_eq!(site.get("configmaps/web")["data"]["version"], "1.1.0");
    assert_eq!(
        elsewhere.content().requests,
        ["/index.yaml", "/app-1.1.0.tgz"].map(|path| (path.to_owned(), false))
    );
}

#[test]
fn a_registry_is_read_with_whatever_credentials_are_current() {
    let hub = hub(&[]);
    let mut registry = Registry::start("first-password");
    ["1.0.0", "1.1.0+build.7", "2.0.0"]
        .iter()
        .for_each(|version| registry.push(&app(version)));
    let url = registry.url();
    let access = json!({"ca": {"name": "ca"}, "credentials": {"name": "login"}});
    let web = |version| with_access(wanting("web", &url, "app", version), &access);
    let login = secret(
        "login",
        &json!({"username": "robot", "password": "first-password"}),
    );
    hub.apply(&json!([
        web("~1"),
        secret("ca", &json!({"ca.crt": registry.ca})),
        login
    ]));
    await_assigned(&hub, "web", &app("1.1.0+build.7"));
    hub.apply(&web("1.0"));
    await_failure(
        &hub,
        "web",
        "no such version; its newest are 2.0.0, 1.1.0+build.7, 1.0.0",
    );

    registry.set_password("second-password");
    hub.apply(&web("2.0.0"));
    await_failure(&hub, "web", "refused the credentials");
    let docker_config = json!({"auths": {registry.address.to_string(): {"auth": BASE64_STANDARD.encode("robot:second-password")}}});
    hub.apply(&secret(
        "login",
        &json!({".dockerconfigjson": docker_config.to_string()}),
    ));
    await_assigned(&hub, "web", &app("2.0.0"));
    assert!(
        ![hub.log(), hub.run("get events").ok()]
            .concat()
            .contains("-password")
    );
}

#[test]
fn a_pushed_chart_stands_in_for_its_repository() {
    let hub = hub(&[]);
    hub.apply(&wanting("web", &format!("{REPOSITORY}/"), "app", "1.0.0"));
    await_failure(&hub, "web", "cannot reach the repository");
    hub.run(&format!(
        "chart push tests/charts/app --repository {REPOSITORY}"
    ))
    .ok();
    assert_eq!(
        hub.get("release web")["spec"]["digest"],
        Digest::of(&towline_render::chart::pack("tests/charts/app".as_ref()).unwrap()).to_string()
    );
    assert_eq!(hub.get("chart app")["status"]["pushed"], true);

    let line = format!("chart push - --repository {REPOSITORY}");
    let changed = chart("app", "1.0.0", &[]);
    assert_contains(
        hub.run_with(&line, &changed).stderr,
        "replaces other content",
    );
    await_assigned(&hub, "web", &changed);
    hub.run_with(&line, b"not a chart")
        .fails(1, "not a gzip archive");
    hub.run(&format!("chart push tests --repository {REPOSITORY}"))
        .fails(1, "no Chart.yaml");
}

#[test]
fn version_ranges_mean_what_they_mean_to_helm() {
    let versions = "0.0.0 0.0.3 0.0.4 0.2.3 0.2.9 0.3.0 1.0.0 1.2.0-rc.1 1.2.0 1.2.3-beta 1.2.3 1.2.3+b v1.2.4 1.3.0 1.9.9 2.0.0-0 2.0.0 3.1";
    let targets = "* 0 0.0 0.0.0 0.0.3 0.2 0.2.3 1 1.x 1.2 v1.2.X 1.2.3 1.2.3-alpha 1.2.0-0";
    let signs = ["", "=", ">", ">= ", "<", "<=", "~", "~>", "^", "!="];
    let mut ranges: Vec<_> = signs
        .iter()
        .flat_map(|sign| {
            targets
                .split(' ')
                .map(move |target| format!("{sign}{target}"))
        })
        .collect();
    ranges.extend(
        [
            ">=1.2 <2",
            ">=1.2.0-0, <2",
            "1.2 - 1.3",
            "0.2.3 - 1.2.3 || 3",
            "<1 || >=2.0.0-0",
            "=>1 =<1.2",
        ]
        .map(str::to_owned),
    );
    let template = "result: |\n{{- range $range := .Values.ranges }}{{ range $.Values.versions }}\n  {{ $range }};{{ . }};{{ semverCompare $range . }}{{ end }}{{ end }}";
    let values =
        json!({"ranges": ranges, "versions": versions.split(' ').collect::<Vec<_>>()}).to_string();
    let file = tempfile::Builder::new().suffix(".tgz").tempfile().unwrap();
    std::fs::write(
        &file,
        chart(
            "ranges",
            "1.0.0",
            &[
                ("templates/a.yaml", template.as_bytes()),
                ("values.yaml", values.as_bytes()),
            ],
        ),
    )
    .unwrap();

    let output = run(Command::new("helm").arg("template").arg(file.path()), b"").ok();
    let cases: Vec<Vec<_>> = output
        .lines()
        .filter(|line| line.contains(';'))
        .map(|line| line.trim().split(';').collect())
        .collect();
    let ours = |case: &[&str]| {
        case[0]
            .parse::<towline_render::version::Constraint>()
            .unwrap()
            .allows(&towline_render::version::parse(case[1]).unwrap())
    };
    let differing: Vec<_> = cases
        .iter()
        .filter(|case| ours(case).to_string() != case[2])
        .map(|case| case.join(" "))
        .collect();
    assert_eq!(
        (differing, cases.len()),
        (vec![], ranges.len() * versions.split(' ').count())
    );
}
