//! Undos, the history, and a folder that still has an undone revision.

use serde_json::json;

use super::{Shops, web};
use crate::support::*;

#[test]
fn racing_undos_go_back_once_and_the_history_says_who_did_what() {
    let shops = Shops::start();
    let hub = &shops.hub;
    for version in ["1.0.0", "2.0.0"] {
        hub.apply(&web(version));
    }
    let alice = hub.create_operator("alice", "operator");
    let mut apply_as_alice = hub.command("apply -f -");
    apply_as_alice.env("TOWLINE_CONFIG", alice);
    run(&mut apply_as_alice, web("3.0.0").to_string().as_bytes()).ok();

    let answers: Vec<_> = std::thread::scope(|scope| {
        let racers = [(); 4].map(|()| scope.spawn(|| hub.run("rollout undo web").ok()));
        racers.map(|racer| racer.join().unwrap()).into()
    });
    let repeats = answers.iter().filter(|one| one.contains("already undone"));
    assert_eq!(repeats.count(), 3, "{answers:?}");
    assert_eq!(shops.versions(), ["2.0.0"; 3]);

    let history = hub.run("rollout history web -o json").json();
    let undone = &history["items"][2];
    assert_eq!(
        undone["cause"],
        "the profile changed: ns/web 2.0.0 -> 3.0.0"
    );
    assert_eq!(undone["author"], "alice");
    assert_eq!(undone["outcome"], "Undone");
    assert_eq!(undone["ending"], "admin went back to revision 2");

    hub.run("rollout undo web --to-revision 7")
        .fails(1, "still kept are 1");
    for _ in 0..2 {
        hub.run("rollout undo web --to-revision 1").ok();
    }
    assert_eq!(shops.versions(), ["1.0.0"; 3]);
}

#[test]
fn a_folder_with_an_undone_revision_delivers_everything_else() {
    let shops = Shops::start();
    let hub = &shops.hub;
    let apply_folder = |other_version: &str| {
        let other = profile_for_chart("other", REPOSITORY, "app", other_version);
        let folder = json!([web("2.0.0"), other]).to_string();
        hub.run_with_input("apply --set git --prune -f -", folder.as_bytes())
    };
    hub.apply(&web("1.0.0"));
    apply_folder("1.0.0").ok();
    hub.run("rollout undo web").ok();

    for version in ["2.0.0", "3.0.0"] {
        let applied = apply_folder(version).succeeds_saying("towline rollout retry web");
        assert_contains(&applied.stdout, "profile/web skipped");
        assert_contains(&applied.stdout, "profile/other configured");
        assert_eq!(shops.versions(), ["1.0.0"; 3]);
    }

    hub.run("rollout retry web").ok();
    assert_contains(apply_folder("3.0.0").ok(), "profile/web unchanged");
    assert_eq!(shops.versions(), ["2.0.0"; 3]);
}
