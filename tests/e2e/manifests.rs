//! Files as people save them, mistakes as people make them, and the shapes that scripts rely on.

use std::fs;

use serde_json::json;

use crate::support::*;

fn offline(line: &str, input: &[u8]) -> Outcome {
    run(&mut towline(line.split(' ')), input)
}

fn example() -> String {
    fs::read_to_string("examples/hello.yaml")
        .unwrap()
        .replace("https://charts.example.com", REPOSITORY)
}

#[test]
fn the_examples_are_valid() {
    assert_eq!(
        offline("validate -f examples", b"").ok(),
        "profile/towline valid\nhealthrule/database valid\nprofile/hello valid\nsecret/default/registry-login valid\nprofile/till valid\n\
         cluster/shop-17 valid\nconfigmap/default/shop-settings valid\nprofile/shop valid\nrollout/shop valid\n"
    );
}

#[test]
fn a_profile_is_the_same_however_it_was_saved_or_exported() {
    let hub = Hub::start(&[]);
    let text = example().replace(
        "  name: hello\n",
        "  name: hello\n  labels: {a: 'no', b: '010', c: '1e3', 'y': '1_0'}\n",
    ) + "        text: \"é\\ttab\"  \n\n        # end\n";
    assert_eq!(
        hub.run_with("apply -f -", text.as_bytes()).ok(),
        "profile/hello created\n"
    );
    let powershell = format!("\u{FEFF}{}", text.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let exports = [
        "profile hello -o json",
        "profile/hello -o yaml",
        "profiles -o json",
        "clusterprofiles -o yaml",
    ];
    for bytes in exports
        .map(|what| hub.run(&format!("get {what}")).ok().into_bytes())
        .into_iter()
        .chain([powershell])
    {
        assert_eq!(
            hub.run_with("apply -f -", &bytes).ok(),
            "profile/hello unchanged\n",
            "{}",
            String::from_utf8_lossy(&bytes)
        );
    }
}

#[test]
fn a_folder_is_applied_whole_or_not_at_all() {
    let hub = Hub::start(&[]);
    let folder = tempfile::tempdir().unwrap();
    let write = |path: &str, text: &str| {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    };
    write("a.yaml", &example());
    write("notes.txt", "not a manifest");
    write("chart/Chart.yaml", "name: skipped");
    write(
        "more/b.yml",
        &example()
            .replace("name: hello", "name: second")
            .replace("releaseName", "releasName"),
    );
    std::os::unix::fs::symlink(folder.path(), folder.path().join("more/loop")).unwrap();
    let apply =
        |flags: &str| hub.run(format!("apply -f {} {flags}", folder.path().display()).trim());

    apply("-R").fails(
        1,
        "more/b.yml:15: spec.helmCharts[0].releasName: unknown field; did you mean `releaseName`?",
    );
    assert_eq!(apply("--dry-run").ok(), "profile/hello created (dry run)\n");
    assert!(hub.items("profiles").is_empty());
    assert_eq!(apply("").ok(), "profile/hello created\n");
    hub.run("delete profile hello absent")
        .fails(1, "profile \"absent\" not found");
    assert_eq!(
        hub.run(&format!(
            "delete -R --ignore-not-found -f {}",
            folder.path().display()
        ))
        .ok(),
        "profile/hello deleted\n"
    );
}

#[test]
fn input_past_a_limit_is_refused_with_that_limit() {
    let hub = Hub::start(&[]);
    let bomb = (1..40).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| {
        format!("{text}a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)
    });
    let in_values = |values: &str| {
        let mut profile = wanting("web", REPOSITORY, "app", "1.0.0");
        profile["spec"]["helmCharts"][0]["values"] = values.into();
        profile.to_string()
    };
    for (input, message) in [
        ("#".repeat(9 << 20), "limit of 8 MiB"),
        ("[".repeat(200_000), "limit of 128 levels"),
        ("{\"a\":".repeat(200_000), "limit of 128 levels"),
        (in_values(&bomb), "aliases expand past the limit"),
        (
            format!(
                "[{}]",
                vec![in_values(&bomb.lines().take(15).collect::<Vec<_>>().join("\n")); 5_000]
                    .join(",")
            ),
            "aliases expand past the limit",
        ),
        (bomb, "aliases expand past the limit"),
        (in_values(&"#".repeat(2 << 20)), "limit of 1 MiB"),
        ("---\né: é\n".repeat(5_000), "the field `kind` is missing"),
        ("a: [!b, c]".to_owned(), "malformed YAML"),
        ("\u{7f}ELF\u{2}\u{1}".to_owned(), "control characters"),
        (String::new(), "no manifests found in <stdin>"),
    ] {
        for outcome in [
            offline("validate -f -", input.as_bytes()),
            hub.run_with("apply -f -", input.as_bytes()),
        ] {
            assert!(!outcome.fails(1, message).stderr.contains("panicked"));
        }
    }
}

#[test]
fn a_wrong_call_exits_with_2_and_a_failure_with_1() {
    let mut hub = Hub::start(&[]);
    for (line, code, message) in [
        ("get pods", 2, "use cluster, profile, release"),
        ("get clusters -l a=b=c", 2, "not a valid label value"),
        ("get charts --profile web", 2, "does not apply to charts"),
        ("describe cluster/", 2, "a name cannot be empty"),
        (
            "wait cluster/edge --for=healthy",
            2,
            "a cluster takes --for=connected",
        ),
        (
            "wait profile/web --for=healthy --timeout soon",
            2,
            "not a duration",
        ),
        ("label cluster edge env", 2, "write key=value"),
        ("token create --uses 0", 2, "--uses"),
        ("hub", 2, "--data-dir"),
        ("get cluster edge", 1, "cluster \"edge\" not found"),
        ("label cluster edge env=fv", 1, "cluster \"edge\" not found"),
        (
            "apply -f no-such-file.yaml",
            1,
            "cannot read no-such-file.yaml",
        ),
        (
            "wait cluster/edge --for=connected --timeout 0",
            1,
            "it has not enrolled",
        ),
    ] {
        assert_eq!(hub.run(line).fails(code, message).stdout, "", "{line}");
    }
    assert_eq!(hub.get("clusters")["items"], json!([]));
    hub.process = None;
    hub.run("get clusters").fails(
        1,
        &format!(
            "cannot connect to the hub at {}: Connection refused",
            hub.url()
        ),
    );
}

#[test]
fn wait_outlasts_a_restart_of_the_hub() {
    let mut hub = Hub::start(&[]);
    hub.apply(&profile("web", &[]));
    let mut waiter = Daemon::start(
        towline(["wait", "profile/web", "--for=deleted"]).env("TOWLINE_CONFIG", hub.config()),
    );
    waiter.await_log("the profile still exists");
    hub.process = None;
    waiter.await_log("cannot connect");
    hub.restart();
    hub.run("delete profile/web").ok();
    assert_eq!(waiter.await_exit(), Some(0));
}

#[test]
fn a_file_that_ends_before_its_charts_removes_none() {
    let hub = Hub::start(&[]);
    let mut profile = wanting("web", REPOSITORY, "app", "1.0.0");
    hub.apply(&profile);
    profile["spec"]
        .as_object_mut()
        .unwrap()
        .remove("helmCharts");
    hub.run_with("apply -f -", profile.to_string().as_bytes())
        .fails(1, "was the file cut short?");
    assert!(hub.get("profile web")["spec"]["helmCharts"][0].is_object());
    profile["spec"]["helmCharts"] = json!([]);
    assert_contains(hub.apply(&profile), "configured");
}

#[test]
fn an_empty_variable_counts_as_unset() {
    let home = tempfile::tempdir().unwrap();
    run(
        towline(["get", "clusters"])
            .env("TOWLINE_CONFIG", "")
            .env("HOME", home.path()),
        b"",
    )
    .fails(1, ".config/towline");
}
