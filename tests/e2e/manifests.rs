//! How the command line reads manifests, however they were saved, and how it reports mistakes.
//! Scripts rely on the exit codes and output that are checked here.

use std::fs;

use serde_json::json;

use crate::support::*;

/// Runs a command that needs no hub. `line` is split at spaces.
fn run_offline(line: &str, input: &[u8]) -> Outcome {
    run(&mut towline(line.split(' ')), input)
}

/// Returns the example profile `hello`, with the tests' repository in place of its own.
fn hello_example() -> String {
    fs::read_to_string("examples/hello.yaml")
        .unwrap()
        .replace("https://charts.example.com", REPOSITORY)
}

#[test]
fn the_examples_are_valid() {
    assert_eq!(
        run_offline("validate -f examples", b"").ok(),
        "profile/towline valid\n\
         healthrule/database valid\n\
         profile/hello valid\n\
         secret/default/registry-login valid\n\
         profile/till valid\n\
         cluster/shop-17 valid\n\
         configmap/default/shop-settings valid\n\
         profile/shop valid\n\
         rollout/shop valid\n"
    );
}

/// Encodes text as PowerShell's `>` does: in UTF-16, with a byte-order mark and CRLF.
fn as_saved_by_powershell(text: &str) -> Vec<u8> {
    format!("\u{FEFF}{}", text.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect()
}

#[test]
fn a_profile_is_the_same_however_it_was_saved_or_exported() {
    let hub = Hub::start(&[]);

    // The labels are strings only while they are quoted. The values end with an escape, trailing
    // spaces, a blank line and a comment, all of which an export must keep.
    let name = "  name: hello\n";
    let labels = "  labels: {a: 'no', b: '010', c: '1e3', 'y': '1_0'}\n";
    let mut text = hello_example().replace(name, &format!("{name}{labels}"));
    text.push_str("        text: \"é\\ttab\"  \n\n        # end\n");
    let created = hub.run_with_input("apply -f -", text.as_bytes()).ok();
    assert_eq!(created, "profile/hello created\n");

    let export = |what| hub.run(&format!("get {what}")).ok().into_bytes();
    for copy in [
        export("profile hello -o json"),
        export("profile/hello -o yaml"),
        export("profiles -o json"),
        export("clusterprofiles -o yaml"),
        as_saved_by_powershell(&text),
    ] {
        assert_eq!(
            hub.run_with_input("apply -f -", &copy).ok(),
            "profile/hello unchanged\n",
            "{}",
            String::from_utf8_lossy(&copy)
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

    // The folder has a valid manifest, and a subfolder has one with a typo. The text file, the
    // chart and the link back to the top must all be skipped.
    let with_typo = hello_example()
        .replace("name: hello", "name: second")
        .replace("releaseName", "releasName");
    write("a.yaml", &hello_example());
    write("notes.txt", "not a manifest");
    write("chart/Chart.yaml", "name: skipped");
    write("more/b.yml", &with_typo);
    std::os::unix::fs::symlink(folder.path(), folder.path().join("more/loop")).unwrap();
    let on_folder = |command: &str| hub.run(&format!("{command} -f {}", folder.path().display()));

    // Neither the failed apply nor the dry run stores anything.
    on_folder("apply -R").fails(
        1,
        "more/b.yml:15: spec.helmCharts[0].releasName: unknown field; did you mean `releaseName`?",
    );
    let dry_run = on_folder("apply --dry-run").ok();
    assert_eq!(dry_run, "profile/hello created (dry run)\n");
    assert!(hub.items("profiles").is_empty());
    assert_eq!(on_folder("apply").ok(), "profile/hello created\n");

    // A delete that names a missing profile deletes nothing, unless that is to be ignored.
    hub.run("delete profile hello absent")
        .fails(1, "profile \"absent\" not found");
    let deleted = on_folder("delete -R --ignore-not-found").ok();
    assert_eq!(deleted, "profile/hello deleted\n");
}

/// Returns YAML of `levels` lines, each of which expands to twice the size of the one before.
fn alias_bomb(levels: usize) -> String {
    let mut lines = vec!["a0: &a0 [x, x]".to_owned()];
    for level in 1..levels {
        let previous = level - 1;
        lines.push(format!("a{level}: &a{level} [*a{previous}, *a{previous}]"));
    }
    lines.join("\n")
}

fn profile_with_values(values: &str) -> String {
    let mut profile = profile_for_chart("web", REPOSITORY, "app", "1.0.0");
    profile["spec"]["helmCharts"][0]["values"] = values.into();
    profile.to_string()
}

#[test]
fn oversized_or_malformed_input_is_refused_with_the_reason() {
    const ALIASES: &str = "aliases expand past the limit";
    let hub = Hub::start(&[]);
    let large_bomb = alias_bomb(40) + "\n";
    // Each of these is within the limit, and together they are not.
    let small_bombs = vec![profile_with_values(&alias_bomb(15)); 5_000].join(",");

    for (input, message) in [
        ("#".repeat(33 << 20), "limit of 32 MiB"),
        ("[".repeat(200_000), "limit of 128 levels"),
        ("{\"a\":".repeat(200_000), "limit of 128 levels"),
        (profile_with_values(&large_bomb), ALIASES),
        (format!("[{small_bombs}]"), ALIASES),
        (large_bomb, ALIASES),
        (profile_with_values(&"#".repeat(2 << 20)), "limit of 1 MiB"),
        ("---\né: é\n".repeat(5_000), "the field `kind` is missing"),
        ("a: [!b, c]".to_owned(), "malformed YAML"),
        ("\u{7f}ELF\u{2}\u{1}".to_owned(), "control characters"),
        (String::new(), "no manifests found in <stdin>"),
    ] {
        let validated = run_offline("validate -f -", input.as_bytes());
        let applied = hub.run_with_input("apply -f -", input.as_bytes());
        assert_not_contains(validated.fails(1, message).stderr, "panicked");
        assert_not_contains(applied.fails(1, message).stderr, "panicked");
    }
}

#[test]
fn a_usage_error_exits_with_2_and_a_failure_with_1() {
    let mut hub = Hub::start(&[]);

    // Each case is a command and part of its message. None may print on standard output.
    let usage_errors = [
        ("get pods", "use cluster, profile, release"),
        ("get clusters -l a=b=c", "not a valid label value"),
        ("get charts --profile web", "does not apply to charts"),
        ("describe cluster/", "a name cannot be empty"),
        (
            "wait cluster/edge --for=healthy",
            "a cluster takes --for=connected",
        ),
        (
            "wait profile/web --for=healthy --timeout soon",
            "not a duration",
        ),
        ("label cluster edge env", "write key=value"),
        ("token create --uses 0", "--uses"),
        ("hub", "--data-dir"),
    ];
    let failures = [
        ("get cluster edge", "cluster \"edge\" not found"),
        ("label cluster edge env=fv", "cluster \"edge\" not found"),
        (
            "apply -f no-such-file.yaml",
            "cannot read no-such-file.yaml",
        ),
        (
            "wait cluster/edge --for=connected --timeout 0",
            "it has not enrolled",
        ),
    ];
    for (line, message) in usage_errors {
        assert_eq!(hub.run(line).fails(2, message).stdout, "", "{line}");
    }
    for (line, message) in failures {
        assert_eq!(hub.run(line).fails(1, message).stdout, "", "{line}");
    }

    // An empty list is no failure, but a hub that is down is one.
    assert_eq!(hub.get("clusters")["items"], json!([]));
    hub.kill();
    let url = hub.url();
    let message = format!("cannot connect to the hub at {url}: Connection refused");
    hub.run("get clusters").fails(1, &message);
}

#[test]
fn wait_keeps_waiting_across_a_restart_of_the_hub() {
    let mut hub = Hub::start(&[]);
    hub.apply(&profile("web", &[]));
    let mut wait = Daemon::start(&mut hub.command("wait profile/web --for=deleted"));
    wait.await_log("the profile still exists");

    hub.kill();
    wait.await_log("cannot connect");
    hub.restart();

    hub.run("delete profile/web").ok();
    assert_eq!(wait.await_exit(), Some(0));
}

#[test]
fn a_profile_that_is_cut_off_before_its_charts_removes_none() {
    let hub = Hub::start(&[]);
    let mut profile = profile_for_chart("web", REPOSITORY, "app", "1.0.0");
    hub.apply(&profile);

    // Without `helmCharts` the update is refused.
    let spec = profile["spec"].as_object_mut().unwrap();
    spec.remove("helmCharts");
    hub.try_apply(&profile).fails(1, "was the file cut short?");
    assert!(hub.get("profile web")["spec"]["helmCharts"][0].is_object());

    // An empty list says that the removal is meant.
    profile["spec"]["helmCharts"] = json!([]);
    assert_contains(hub.apply(&profile), "configured");
}

#[test]
fn an_empty_environment_variable_counts_as_unset() {
    let home = tempfile::tempdir().unwrap();
    let mut command = towline(["get", "clusters"]);
    command.env("TOWLINE_CONFIG", "").env("HOME", home.path());

    // The command looks for its config in the default place.
    run(&mut command, b"").fails(1, ".config/towline");
}

#[test]
fn a_registry_is_applied_listed_pruned_and_deleted() {
    let hub = Hub::start(&[]);
    let spec = json!({
        "prefix": "registry.example.com/team/",
        "mirror": "http://mirror.example.com:5000/team/",
        "credentials": {"name": "login"},
    });
    let ours = towline_manifest("Registry", "ours", &spec);
    let public = towline_manifest("Registry", "public", &json!({"prefix": "docker.io"}));
    let apply_set =
        |text: String| hub.run_with_input("apply -f - --set images --prune", text.as_bytes());

    let created = apply_set(format!("{ours}\n---\n{public}"));
    assert_contains(&created.stderr, "secret/default/login does not exist");
    assert_eq!(
        created.ok(),
        "registry/ours created\nregistry/public created\n"
    );
    assert_contains(hub.run("get registries").ok(), "registry.example.com/team/");

    let exported = hub.run("get registry ours -o yaml").ok();
    let pruned = apply_set(exported).ok();
    assert_eq!(pruned, "registry/ours unchanged\nregistry/public pruned\n");

    let hostless = towline_manifest("Registry", "ours", &json!({"prefix": "bitnami/"}));
    hub.try_apply(&hostless)
        .fails(1, "write docker.io/bitnami/");

    hub.run("delete registry ours").ok();
    assert!(hub.items("registries").is_empty());
}
