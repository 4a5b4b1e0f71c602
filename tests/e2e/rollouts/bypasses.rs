//! The edits that could go round the canary.

use serde_json::{Value, json};

use super::{Shops, canary_then_approval, web};
use crate::support::*;

fn apply_as_set(hub: &Hub, manifests: &Value) -> Outcome {
    let line = "apply --set git --prune --yes -f -";
    hub.run_with_input(line, manifests.to_string().as_bytes())
}

#[test]
fn an_input_that_a_label_chooses_is_staged_and_can_be_undone() {
    let shops = Shops::start();
    let hub = &shops.hub;
    let prices =
        |price: &str| referenced_object("Secret", "prices-kiosk", format!("price: {price}"));
    let mut profile = web("1.0.0");
    profile["spec"]["helmCharts"][0]["valuesFrom"] =
        json!([{"kind": "Secret", "name": "prices-{{ .Cluster.metadata.labels.kind }}"}]);
    hub.apply(&json!([prices("old"), profile]));
    hub.apply(&canary_then_approval("web"));
    let generations = || shops.of_web("/metadata/generation");
    let await_canary_price = |price: &str| {
        let assignment = || String::from_utf8_lossy(&shops.fleet.site_0_assignment()).into_owned();
        eventually_contains(assignment, price);
    };
    let before = generations();

    hub.apply(&prices("newer"));
    shops.await_phase("web", "AwaitingApproval");
    await_canary_price("newer");
    assert_eq!(generations()[1..], before[1..]);
    let history = hub.run("rollout history web").ok();
    assert_contains(&history, "the Secret default/prices-kiosk changed");
    assert_not_contains(&history, "newer");

    // The folder still has the new prices after the undo, and they stay out until a retry.
    hub.run("rollout undo web").ok();
    await_canary_price("old");
    hub.try_apply(&json!([prices("newer"), profile]))
        .fails(1, "towline rollout retry web");
    hub.run("rollout retry web").ok();
    await_canary_price("newer");
    assert_eq!(generations()[1..], before[1..]);

    // Deleting the input is staged too, so the others show no missing reference.
    hub.run("delete secret prices-kiosk").ok();
    assert_eq!(
        shops.of_web("/status/state"),
        ["Blocked", "Applied", "Applied"]
    );
}

#[test]
fn a_mistyped_canary_waits_and_says_so() {
    let shops = Shops::start();
    shops.hub.apply(&web("1.0.0"));
    let mut mistyped = canary_then_approval("web");
    mistyped["spec"]["stages"][0]["clusterSelector"]["matchLabels"]["ring"] = "canery".into();
    shops.hub.apply(&json!([mistyped, web("2.0.0")]));

    let status = shops.hub.run("rollout status web").fails(1, "");
    assert_contains(status.stdout, "the stage canary matches no cluster");
    assert_eq!(shops.versions(), ["1.0.0"; 3]);
    shops.hub.apply(&canary_then_approval("web"));
    assert_eq!(shops.versions(), ["2.0.0", "1.0.0", "1.0.0"]);
}

#[test]
fn a_rename_is_refused_without_a_rollout_and_staged_with_one() {
    let shops = Shops::start();
    let hub = &shops.hub;
    apply_as_set(hub, &web("1.0.0")).ok();
    apply_as_set(hub, &json!([web("1.0.0"), canary_then_approval("web")])).ok();
    hub.wait("profile/web", "healthy");
    let mut renamed = web("2.0.0");
    renamed["metadata"]["name"] = "shop".into();

    apply_as_set(hub, &renamed).fails(1, "move ns/web from profile/web to profile/shop on 3");
    // The same goes for a release that leaves by the old profile's own rollout.
    hub.try_apply(&json!([profile("web", &[]), renamed]))
        .fails(1, "apply a Rollout for profile/shop");
    assert_eq!(hub.names("profiles"), ["web"]);

    apply_as_set(hub, &json!([renamed, canary_then_approval("shop")])).ok();
    shops.await_phase("shop", "AwaitingApproval");
    let installed = || shops.of_web("/status/installed/version");
    eventually_eq(installed, ["2.0.0", "1.0.0", "1.0.0"]);
}

#[test]
fn a_rollout_that_is_pruned_in_mid_flight_spreads_nothing() {
    let shops = Shops::start();
    let hub = &shops.hub;
    hub.apply(&web("1.0.0"));
    apply_as_set(hub, &json!([web("2.0.0"), canary_then_approval("web")])).ok();
    apply_as_set(hub, &web("2.0.0")).ok();

    let status = shops.await_phase("web", "AwaitingApproval");
    assert_contains(&status["message"], "rollout/web no longer governs");
    assert_eq!(shops.versions(), ["2.0.0", "1.0.0", "1.0.0"]);
    hub.run("rollout approve web").ok();
    assert_eq!(shops.versions(), ["2.0.0"; 3]);
}

#[test]
fn a_classifier_that_would_change_a_staged_profile_everywhere_needs_a_confirmation() {
    let shops = Shops::start();
    let classifier = |size: &str| {
        json!({
            "apiVersion": "lib.projectsveltos.io/v1beta1",
            "kind": "Classifier",
            "metadata": {"name": "size"},
            "spec": {
                "classifierLabels": [{"key": "size", "value": size}],
                "kubernetesVersionConstraints": [{"comparison": "GreaterThan", "version": "1.0.0"}],
            },
        })
    };
    let mut profile = web("1.0.0");
    profile["spec"]["helmCharts"][0]["values"] = "size: {{ .Cluster.metadata.labels.size }}".into();
    shops.hub.apply(&json!([classifier("small"), profile]));
    shops.hub.apply(&canary_then_approval("web"));

    let refused = shops.hub.try_apply(&classifier("large"));
    refused.fails(1, "profile/web or others with stages on 3 clusters at once");
    apply_as_set(&shops.hub, &classifier("large")).ok();
}
