//! Argo CD's health scripts, on their own test cases.

use serde_json::Value;

use crate::support::*;

#[test]
fn argo_cds_scripts_give_the_expected_status() {
    let mut cases = 0;
    let mut statuses = 0;
    let mut messages = 0;
    for script in glob::glob(corpus("**/health.lua").to_str().unwrap())
        .unwrap()
        .map(Result::unwrap)
    {
        let tests = std::fs::read_to_string(script.with_file_name("health_test.yaml")).unwrap();
        let tests = towline_render::yaml::parse_mapping(&tests, &mut Default::default()).unwrap();
        for test in tests["tests"].as_array().unwrap() {
            // As Go reads a key, in any case.
            let path = test
                .as_object()
                .unwrap()
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case("inputPath"))
                .unwrap()
                .1
                .as_str()
                .unwrap();
            let object = script.parent().unwrap().join(path);
            let expected = &test["healthStatus"];
            let outcome = run(
                towline(["health", "-o", "json", "--lua"]).args([&script, &object]),
                b"",
            );
            let verdict: Value = serde_json::from_str(&outcome.stdout).unwrap_or_default();
            let is_right = verdict["health"] == expected["status"];
            let says_the_same =
                is_right && verdict["message"] == expected["message"].as_str().unwrap_or_default();
            if !says_the_same {
                println!(
                    "{}: expected {expected}, got {verdict} {}",
                    object.display(),
                    outcome.stderr
                );
            }
            cases = cases + 1;
            statuses = statuses + u32::from(is_right);
            messages = messages + u32::from(says_the_same);
        }
    }
    println!(
        "of {cases} cases, {statuses} have the expected status and {messages} the message too"
    );
    assert!(cases > 0 && statuses * 1000 >= cases * 995);
}
