//! Runs Argo CD's Lua health scripts in towline, on the test cases that come with them.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::*;

/// One entry of a `health_test.yaml`.
struct HealthCase {
    object: PathBuf,
    /// The `status` and `message` that Argo CD gives the object.
    expected: Value,
}

fn cases_of(script: &Path) -> Vec<HealthCase> {
    let text = std::fs::read_to_string(script.with_file_name("health_test.yaml")).unwrap();
    let document = towline_render::yaml::parse_mapping(&text, &mut Default::default()).unwrap();
    let mut cases = Vec::new();
    for test in document["tests"].as_array().unwrap() {
        // Go matches keys in any letter case, and some of the files rely on that.
        let mut fields = test.as_object().unwrap().iter();
        let input_path = fields.find(|(key, _)| key.eq_ignore_ascii_case("inputPath"));
        let (_, input_path) = input_path.unwrap();
        cases.push(HealthCase {
            object: script.parent().unwrap().join(input_path.as_str().unwrap()),
            expected: test["healthStatus"].clone(),
        });
    }
    cases
}

#[test]
fn the_scripts_of_argo_cd_give_the_expected_status() {
    let mut total = 0;
    let mut right_statuses = 0;
    let mut right_messages = 0;
    for script in glob::glob(corpus_path("**/health.lua").to_str().unwrap()).unwrap() {
        let script = script.unwrap();
        for HealthCase { object, expected } in cases_of(&script) {
            let mut command = towline(["health", "-o", "json", "--lua"]);
            let outcome = run(command.args([&script, &object]), b"");
            let actual: Value = serde_json::from_str(&outcome.stdout).unwrap_or_default();

            let has_status = actual["health"] == expected["status"];
            let has_message = actual["message"] == expected["message"].as_str().unwrap_or_default();
            total += 1;
            if has_status {
                right_statuses += 1;
            }
            if has_status && has_message {
                right_messages += 1;
            } else {
                let object = object.display();
                println!(
                    "{object}: expected {expected}, got {actual} {}",
                    outcome.stderr
                );
            }
        }
    }

    println!(
        "of {total} cases, {right_statuses} have the expected status \
         and {right_messages} the message too"
    );
    assert!(total > 0);
    assert!(
        right_statuses * 1000 >= total * 995,
        "under 99.5% are right"
    );
}
