//! Where the hub gets charts: HTTP repositories, OCI registries and `chart push`.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use towline_model::Digest;
use towline_render::version::{self, VersionRange};

use crate::support::*;

/// Starts a hub with one enrolled cluster, so that profiles have releases to look at.
fn hub_with_one_cluster(flags: &[&str]) -> Hub {
    let hub = Hub::start(flags);
    hub.enrol_new("edge");
    hub
}

/// Waits until the hub has assigned exactly this chart archive to the release.
#[track_caller]
fn await_assigned(hub: &Hub, release: &str, archive: &[u8]) {
    let digest = Digest::of(archive).to_string();
    eventually(
        || hub.get(&format!("release {release}")),
        |release| release["spec"]["digest"] == digest,
    );
}

/// Waits until the release fails for `reason`, and checks that the reason is shown wherever an
/// operator would look.
#[track_caller]
fn await_fetch_failure(hub: &Hub, release: &str, reason: &str) {
    hub.await_failure(release, reason);
    let describe = format!("describe profile {release}");
    for line in ["get charts", "get profiles", "get events", &describe] {
        assert_contains(hub.run(line).ok(), reason);
    }
}

/// Makes the profile's chart trust the CA in the Secret `ca`, and use the Secret `login`.
fn with_ca_and_login(mut profile: Value) -> Value {
    profile["spec"]["helmCharts"][0]["registryCredentialsConfig"] =
        json!({"ca": {"name": "ca"}, "credentials": {"name": "login"}});
    profile
}

fn login_secret(password: &str) -> Value {
    secret("login", &json!({"username": "robot", "password": password}))
}

#[test]
fn a_missing_version_is_reported_and_found_once_it_is_published() {
    let hub = hub_with_one_cluster(&[]);
    let repository = Repository::start();
    let url = repository.url();
    repository.publish(&app_chart("1.0.0"));
    hub.apply(&profile_for_chart("web", &url, "app", "v1.0.0"));
    await_assigned(&hub, "web", &app_chart("1.0.0"));

    // A version that is newer than the hub's copy of the index is found without a failure first.
    repository.publish(&app_chart("1.1.0"));
    hub.apply(&profile_for_chart("web", &url, "app", "1.1.0"));
    await_assigned(&hub, "web", &app_chart("1.1.0"));
    assert_eq!(
        hub.count_events("ChartUnavailable"),
        0,
        "the miss was answered from the old index"
    );

    // A missing version and a missing chart each get their own reason.
    hub.apply(&json!([
        profile_for_chart("web", &url, "app", "1.2.0"),
        profile_for_chart("typo", &url, "apq", "1.0.0"),
    ]));
    await_fetch_failure(&hub, "web", "no such version; its newest are 1.1.0, 1.0.0");
    await_fetch_failure(&hub, "typo", "no such chart");

    // The hub keeps trying, so publishing the version is enough.
    repository.publish(&app_chart("1.2.0"));
    await_assigned(&hub, "web", &app_chart("1.2.0"));
    let listed = &hub.items("charts app")[2];
    assert_eq!(listed["spec"], json!({"version": "1.2.0", "source": url}));
    assert_eq!(listed["status"]["valid"], true);
    let digest = Digest::of(&app_chart("1.2.0"));
    assert_eq!(listed["status"]["digest"], digest.to_string());
}

#[test]
fn a_version_range_follows_new_versions_and_never_downgrades() {
    let hub = hub_with_one_cluster(&["--chart-refresh=1s"]);
    let repository = Repository::start();
    for version in ["1.0.0", "1.2.0", "1.3.0-rc.1", "2.0.0"] {
        repository.publish(&app_chart(version));
    }

    // The range takes the newest version that is not a pre-release, and follows a newer one.
    hub.apply(&profile_for_chart("web", &repository.url(), "app", "^1"));
    await_assigned(&hub, "web", &app_chart("1.2.0"));
    repository.publish(&app_chart("1.10.0"));
    await_assigned(&hub, "web", &app_chart("1.10.0"));

    // The index loses its newer versions, and then refuses the hub. The release stays as it is.
    repository.content().entries.clear();
    repository.publish(&app_chart("1.0.0"));
    eventually_contains(|| hub.run("get events").ok(), "app 1.0.0 from");
    repository.content().authorization = Some("nobody has this".to_owned());
    eventually_contains(|| hub.run("get charts").ok(), "needs credentials");
    assert_eq!(hub.get("release web")["spec"]["version"], "1.10.0");
    assert_eq!(repository.request_count("/app-1.10.0.tgz"), 1);
}

#[test]
fn a_repository_that_is_down_or_hangs_delays_no_other_and_is_tried_again() {
    let hub = hub_with_one_cluster(&[]);

    // One repository accepts connections and never answers. The other is not running yet.
    let hanging = std::net::TcpListener::bind(unique_address()).unwrap();
    let hanging_url = format!("http://{}", hanging.local_addr().unwrap());
    let address = unique_address();
    let url = format!("http://{address}");
    hub.apply(&profile_for_chart("stuck", &hanging_url, "app", "1.0.0"));
    hub.apply(&profile_for_chart("web", &url, "app", "1.0.0"));
    let reason =
        format!("chart app 1.0.0 from {url}: cannot reach the repository: Connection refused");
    await_fetch_failure(&hub, "web", &reason);

    // Once it runs, its chart arrives while the first one still hangs.
    let repository = Repository::start_at(address);
    repository.publish(&app_chart("1.0.0"));
    await_assigned(&hub, "web", &app_chart("1.0.0"));
    assert_eq!(hub.get("release stuck")["spec"]["digest"], "");
}

#[test]
fn a_download_that_does_not_match_the_index_is_refused() {
    let hub = hub_with_one_cluster(&[]);
    let repository = Repository::start();
    repository.publish(&app_chart("1.0.0"));

    // The archive is swapped for another. Three more versions, which have no digest, point to that
    // archive, to a web page and to nothing.
    let mut content = repository.content();
    content.files.extend([
        ("/app-1.0.0.tgz".to_owned(), app_chart("6.6.6").into()),
        ("/login".to_owned(), "<html>".into()),
    ]);
    let versions = content.entries.get_mut("app").unwrap();
    versions.push_str("  - {version: 2.0.0, urls: [app-1.0.0.tgz]}\n");
    versions.push_str("  - {version: 3.0.0, urls: [login]}\n");
    versions.push_str("  - {version: 4.0.0, urls: [lost]}\n");
    drop(content);

    for (version, reason) in [
        ("1.0.0", "and the repository lists sha256:"),
        ("2.0.0", "holds app 6.6.6"),
        ("3.0.0", "not a gzip archive"),
        ("4.0.0", "404 Not Found"),
    ] {
        hub.apply(&profile_for_chart("web", &repository.url(), "app", version));
        await_fetch_failure(&hub, "web", reason);
        assert_eq!(hub.get("chart app")["status"]["valid"], false);
    }
}

/// Returns index entries of more than `bytes` in all, for charts that nobody asks for.
fn filler_entries(bytes: usize) -> String {
    let description = "words ".repeat(400);
    let version = format!("  - {{version: 1.0.0, urls: [x.tgz], description: {description}}}\n");
    let versions = version.repeat(100);
    (0..=bytes / versions.len())
        .map(|index| format!("  filler{index}:\n{versions}"))
        .collect()
}

#[test]
fn one_download_of_a_100_mb_index_serves_every_profile() {
    let hub = hub_with_one_cluster(&[]);
    let repository = Repository::start();
    repository.content().padding = filler_entries(100_000_000);
    let names = ["a", "b", "c", "d", "e", "f"];
    for name in names {
        repository.publish(&chart(name, "1.0.0", &[]));
    }

    let profiles = names.map(|name| profile_for_chart(name, &repository.url(), name, "1.x"));
    hub.apply(&json!(profiles));
    for name in names {
        await_assigned(&hub, name, &chart(name, "1.0.0", &[]));
    }
    assert_eq!(repository.request_count("/index.yaml"), 1);
}

#[test]
fn a_private_repository_needs_its_ca_and_its_credentials_go_nowhere_else() {
    // The index is behind a private CA and a login, and points to archives on another host.
    let hub = hub_with_one_cluster(&[]);
    let repository = Repository::start();
    let other_host = Repository::start();
    let (tls_proxy, ca) = TcpProxy::terminating_for(repository.address);
    let login = BASE64_STANDARD.encode("robot:hunter2");
    repository.content().authorization = Some(format!("Basic {login}"));
    let publish = |version| {
        repository.publish_under(&format!("{}/", other_host.url()), &app_chart(version));
        other_host.publish(&app_chart(version));
    };
    publish("1.0.0");

    // Each failure says what to add next.
    let web = profile_for_chart("web", &tls_proxy.url(), "app", "1.0.0");
    hub.apply(&web);
    await_fetch_failure(&hub, "web", "registryCredentialsConfig.ca");
    hub.apply(&with_ca_and_login(web));
    await_fetch_failure(&hub, "web", "the Secret default/ca is not at the hub");

    // With the Secrets the chart arrives, even though the password ends in a line break. The other
    // host gets no credentials.
    let ca_secret = secret("ca", &json!({"ca.crt": ca}));
    hub.apply(&json!([ca_secret, login_secret("hunter2\n")]));
    await_assigned(&hub, "web", &app_chart("1.0.0"));
    assert_eq!(
        other_host.content().requests,
        [("/app-1.0.0.tgz".to_owned(), false)]
    );
    assert_not_contains(hub.run("get secrets -o yaml").ok(), "hunter2");

    // With `passCredentialsAll`, the other host gets them too.
    publish("2.0.0");
    let mut web = with_ca_and_login(profile_for_chart("web", &tls_proxy.url(), "app", "2.0.0"));
    web["spec"]["helmCharts"][0]["options"] = json!({"passCredentialsAll": true});
    hub.apply(&web);
    await_assigned(&hub, "web", &app_chart("2.0.0"));
    assert_eq!(
        other_host.content().requests[1..],
        [("/app-2.0.0.tgz".to_owned(), true)]
    );
}

#[test]
fn missing_subcharts_are_fetched_with_dependency_update_and_without_credentials() {
    let hub = Hub::start(&[]);
    let repository = Repository::start();
    let subchart_repository = Repository::start();
    let site = Site::for_hub(&hub);
    let _agent = site.start_agent(&hub.url());

    // The chart `umbrella` depends on `app` from another repository, and does not include it.
    for version in ["1.0.0", "1.1.0", "2.0.0"] {
        subchart_repository.publish(&app_chart(version));
    }
    let requirements = format!(
        "dependencies: [{{name: app, version: ^1, repository: '{}'}}]",
        subchart_repository.url()
    );
    let files = [("requirements.yaml", requirements.as_bytes())];
    let umbrella = chart("umbrella", "1.0.0", &files).into();
    let versions = "  - {version: 1.0.0, urls: [umbrella.tgz]}\n".to_owned();
    let mut content = repository.content();
    content.files.insert("/umbrella.tgz".to_owned(), umbrella);
    content.entries.insert("umbrella".to_owned(), versions);
    drop(content);

    // The failure names the option that is needed.
    let mut entry = site.chart_entry("umbrella", "1.0.0", "web", &json!({}));
    entry["repositoryURL"] = repository.url().into();
    entry["registryCredentialsConfig"] = json!({"credentials": {"name": "login"}});
    let web = profile("web", &[entry.clone()]);
    hub.apply(&json!([web, login_secret("hunter2")]));
    await_fetch_failure(&hub, "web", "options.dependencyUpdate");

    // With it, the hub fetches the newest subchart in the range, and sends no credentials for it.
    entry["options"] = json!({"dependencyUpdate": true});
    hub.apply_until_healthy(&profile("web", &[entry]));
    assert_eq!(site.get("configmaps/web")["data"]["version"], "1.1.0");
    assert_eq!(
        subchart_repository.content().requests,
        ["/index.yaml", "/app-1.1.0.tgz"].map(|path| (path.to_owned(), false))
    );
}

#[test]
fn an_oci_registry_is_read_with_the_current_credentials() {
    let hub = hub_with_one_cluster(&[]);
    let mut registry = Registry::start_with_login("first-password");
    for version in ["1.0.0", "1.1.0+build.7", "2.0.0"] {
        registry.push(&app_chart(version));
    }
    let url = registry.url();
    let web_at = |version| with_ca_and_login(profile_for_chart("web", &url, "app", version));

    // A range is resolved against the registry's tags, and `1.0` is not taken for a range.
    hub.apply(&json!([
        web_at("~1"),
        secret("ca", &json!({"ca.crt": registry.ca})),
        login_secret("first-password"),
    ]));
    await_assigned(&hub, "web", &app_chart("1.1.0+build.7"));
    hub.apply(&web_at("1.0"));
    let reason = "no such version; its newest are 2.0.0, 1.1.0+build.7, 1.0.0";
    await_fetch_failure(&hub, "web", reason);

    // After the password changes, fetching fails until the Secret has it, now as a Docker config.
    registry.set_password("second-password");
    hub.apply(&web_at("2.0.0"));
    await_fetch_failure(&hub, "web", "refused the credentials");
    let auth = BASE64_STANDARD.encode("robot:second-password");
    let docker_config = json!({"auths": {registry.address.to_string(): {"auth": auth}}});
    let data = json!({".dockerconfigjson": docker_config.to_string()});
    hub.apply(&secret("login", &data));
    await_assigned(&hub, "web", &app_chart("2.0.0"));

    // Neither password has leaked.
    assert_not_contains(hub.log(), "-password");
    assert_not_contains(hub.run("get events").ok(), "-password");
}

#[test]
fn a_pushed_chart_is_used_in_place_of_its_repository() {
    let hub = hub_with_one_cluster(&[]);
    hub.apply(&profile_for_chart(
        "web",
        &format!("{REPOSITORY}/"),
        "app",
        "1.0.0",
    ));
    await_fetch_failure(&hub, "web", "cannot reach the repository");

    // Pushing the chart's folder assigns it at once, although the profile's URL ends in a slash.
    let push_folder = |path| hub.run(&format!("chart push {path} --repository {REPOSITORY}"));
    push_folder("tests/charts/app").ok();
    let packed = towline_render::chart::pack_folder("tests/charts/app".as_ref()).unwrap();
    let digest = Digest::of(&packed).to_string();
    assert_eq!(hub.get("release web")["spec"]["digest"], digest);
    assert_eq!(hub.get("chart app")["status"]["pushed"], true);

    // Other content under the same version replaces it, with a warning.
    let changed = chart("app", "1.0.0", &[]);
    assert_contains(hub.try_push(&changed).stderr, "replaces other content");
    await_assigned(&hub, "web", &changed);

    // What is not a chart is refused.
    hub.try_push(b"not a chart").fails(1, "not a gzip archive");
    push_folder("tests").fails(1, "no Chart.yaml");
}

/// Returns every operator with every form of version, and some compound ranges.
fn sample_ranges() -> Vec<String> {
    let operators = ["", "=", ">", ">= ", "<", "<=", "~", "~>", "^", "!="];
    let operands = "* 0 0.0 0.0.0 0.0.3 0.2 0.2.3 1 1.x 1.2 v1.2.X 1.2.3 1.2.3-alpha 1.2.0-0";
    let compound = [
        ">=1.2 <2",
        ">=1.2.0-0, <2",
        "1.2 - 1.3",
        "0.2.3 - 1.2.3 || 3",
        "<1 || >=2.0.0-0",
        "=>1 =<1.2",
    ];

    let mut ranges = Vec::new();
    for operator in operators {
        for operand in operands.split(' ') {
            ranges.push(format!("{operator}{operand}"));
        }
    }
    ranges.extend(compound.map(str::to_owned));
    ranges
}

#[test]
fn version_ranges_match_the_same_versions_as_in_helm() {
    let ranges = sample_ranges();
    let versions: Vec<_> = "0.0.0 0.0.3 0.0.4 0.2.3 0.2.9 0.3.0 1.0.0 1.2.0-rc.1 1.2.0 1.2.3-beta \
                            1.2.3 1.2.3+b v1.2.4 1.3.0 1.9.9 2.0.0-0 2.0.0 3.1"
        .split(' ')
        .collect();

    // Helm prints a line of `RANGE;VERSION;MATCHES` for each pair.
    let template = "result: |
{{- range $range := .Values.ranges }}{{ range $.Values.versions }}
  {{ $range }};{{ . }};{{ semverCompare $range . }}{{ end }}{{ end }}";
    let values = json!({"ranges": ranges, "versions": versions}).to_string();
    let files = [
        ("templates/a.yaml", template.as_bytes()),
        ("values.yaml", values.as_bytes()),
    ];
    let file = tempfile::Builder::new().suffix(".tgz").tempfile().unwrap();
    std::fs::write(&file, chart("ranges", "1.0.0", &files)).unwrap();
    let output = run(Command::new("helm").arg("template").arg(file.path()), b"").ok();

    let lines: Vec<_> = output.lines().filter(|line| line.contains(';')).collect();
    let mut differing = Vec::new();
    for line in &lines {
        let (range, rest) = line.trim().split_once(';').unwrap();
        let (candidate, matches_in_helm) = rest.split_once(';').unwrap();
        let range: VersionRange = range.parse().unwrap();
        let matches = range.allows(&version::parse(candidate).unwrap());
        if matches.to_string() != matches_in_helm {
            differing.push(line);
        }
    }
    assert!(differing.is_empty(), "{differing:#?}");
    assert_eq!(lines.len(), ranges.len() * versions.len());
}
