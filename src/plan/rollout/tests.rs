//! Tables for a rollout's decisions. The time is an argument, so none of them waits.

use serde_json::{Value, json};
use towline_model::{
    Actor, ClusterProgress, Labels, RevisionHistory, RolloutGate, RolloutProgress,
};

use super::cluster_progress::ProgressCheck;
use super::{
    MemberCondition, PolicyStage, ProfileState, RolloutActions, RolloutClock, RolloutFleet,
    RolloutMember, RolloutPolicy,
};
use crate::tests::fixtures::{profile, rollout, selector, with_spec};

/// When the cluster of a case entered the progress that it starts with.
const START: i64 = 1_000;
const SOAK: i64 = 60;
const TIMEOUT: i64 = 600;

fn moving(since: i64, relapses: u32) -> ClusterProgress {
    ClusterProgress::Moving { since, relapses }
}

fn soaking(since: i64, relapses: u32) -> ClusterProgress {
    ClusterProgress::Soaking { since, relapses }
}

fn failed(reason: &str) -> ClusterProgress {
    ClusterProgress::Failed(reason.to_owned())
}

/// The time `now`, on a hub that has run for long.
fn clock_at(now: i64) -> RolloutClock {
    RolloutClock {
        now,
        hub_started: 0,
    }
}

/// What the hub sees of a cluster.
#[derive(Clone, Copy)]
enum Observed {
    Healthy,
    /// It is connected and healthy, but the hub last heard from it at this time.
    HealthyAsOf(i64),
    AwaitingWindow,
    Unsettled,
    Broken,
    Unassigned,
    /// It disconnected at `START`.
    Silent,
    /// It is healthy, but paused.
    Exempt,
}

fn member(name: &str, ring: &str, observed: Observed, now: i64) -> RolloutMember {
    let condition = match observed {
        Observed::Healthy | Observed::HealthyAsOf(_) | Observed::Exempt => MemberCondition::Healthy,
        Observed::Unsettled => MemberCondition::Unsettled("unsettled".to_owned()),
        Observed::AwaitingWindow => MemberCondition::AwaitingWindow("closed".to_owned()),
        Observed::Broken => MemberCondition::Broken("broken".to_owned()),
        Observed::Unassigned => MemberCondition::Unassigned("unassigned".to_owned()),
        Observed::Silent => MemberCondition::Unsettled("silent".to_owned()),
    };
    let last_heard = match observed {
        Observed::HealthyAsOf(time) => time,
        Observed::Silent => START,
        _ => now,
    };
    RolloutMember {
        name: name.parse().unwrap(),
        labels: Labels::from([("ring".to_owned(), ring.to_owned())]),
        revision: Some(1),
        connected: !matches!(observed, Observed::Silent),
        is_offline: false,
        window_opens: 0,
        last_heard: Some(last_heard),
        receipt_made: None,
        is_exempt: matches!(observed, Observed::Exempt),
        condition,
    }
}

/// The surroundings in which one cluster's progress is judged.
struct StageSetup {
    stage: PolicyStage,
    is_canary: bool,
    hub_started: i64,
}

impl StageSetup {
    /// A stage with a soak and a timeout. It is no canary, and the hub has run for long.
    fn new() -> Self {
        Self {
            stage: PolicyStage {
                soak_seconds: SOAK,
                timeout_seconds: Some(TIMEOUT),
                ..PolicyStage::default()
            },
            is_canary: false,
            hub_started: 0,
        }
    }

    /// The progress that follows `current`, `elapsed` seconds after `START`.
    fn next(&self, current: &ClusterProgress, observed: Observed, elapsed: i64) -> ClusterProgress {
        let now = START + elapsed;
        let check = ProgressCheck {
            member: &member("c", "any", observed, now),
            stage: &self.stage,
            is_canary: self.is_canary,
            clock: RolloutClock {
                now,
                hub_started: self.hub_started,
            },
        };
        check.next(current)
    }
}

#[test]
fn a_healthy_cluster_starts_its_soak_or_is_done_without_one() {
    let mut setup = StageSetup::new();
    let next = setup.next(&moving(START, 2), Observed::Healthy, 5);
    assert_eq!(next, soaking(START + 5, 2));

    setup.stage.soak_seconds = 0;
    let next = setup.next(&moving(START, 2), Observed::Healthy, 5);
    assert_eq!(next, ClusterProgress::Done);
}

#[test]
fn a_soak_ends_only_when_the_agent_is_heard_after_it() {
    let still_soaking = soaking(START, 0);
    for (case, heard_after, expected) in [
        ("heard within the soak", SOAK - 1, &still_soaking),
        ("heard in its last second", SOAK, &still_soaking),
        ("heard after it", SOAK + 1, &ClusterProgress::Done),
    ] {
        let observed = Observed::HealthyAsOf(START + heard_after);
        let next = StageSetup::new().next(&still_soaking, observed, 10 * SOAK);
        assert_eq!(next, *expected, "{case}");
    }
}

#[test]
fn a_soak_may_start_again_three_times_unless_something_breaks() {
    let relapsed = |problem| failed(&format!("it did not stay healthy: {problem}"));
    let now = START + 10;
    for (case, relapses, observed, expected) in [
        ("first relapse", 0, Observed::Unsettled, moving(now, 1)),
        ("third relapse", 2, Observed::Unsettled, moving(now, 3)),
        ("fourth", 3, Observed::Unsettled, relapsed("unsettled")),
        ("a disconnect", 0, Observed::Silent, moving(now, 1)),
        ("a broken release", 0, Observed::Broken, relapsed("broken")),
    ] {
        let next = StageSetup::new().next(&soaking(START, relapses), observed, now - START);
        assert_eq!(next, expected, "{case}");
    }
}

#[test]
fn a_cluster_fails_when_it_is_not_healthy_after_the_timeout() {
    let timed_out = |problem| failed(&format!("not healthy within 10m: {problem}"));
    let late = TIMEOUT + 1;
    for (case, observed, elapsed, expected) in [
        ("broken in time", Observed::Broken, 1, moving(START, 0)),
        ("not assigned", Observed::Unassigned, 1, moving(START, 0)),
        ("last second", Observed::Broken, TIMEOUT, moving(START, 0)),
        ("still broken", Observed::Broken, late, timed_out("broken")),
        ("still silent", Observed::Silent, late, timed_out("silent")),
        ("healthy", Observed::Healthy, late, soaking(START + late, 0)),
    ] {
        let next = StageSetup::new().next(&moving(START, 0), observed, elapsed);
        assert_eq!(next, expected, "{case}");
    }
}

#[test]
fn without_a_timeout_only_an_unassigned_cluster_gives_up_its_slot() {
    let mut setup = StageSetup::new();
    setup.stage.timeout_seconds = None;
    for (case, observed, expected) in [
        ("broken", Observed::Broken, moving(START, 0)),
        ("silent", Observed::Silent, moving(START, 0)),
        ("unassigned", Observed::Unassigned, failed("unassigned")),
    ] {
        let next = setup.next(&moving(START, 0), observed, 100 * TIMEOUT);
        assert_eq!(next, expected, "{case}");
    }
}

#[test]
fn a_cluster_that_is_done_is_judged_again_if_it_breaks_or_is_a_silent_canary() {
    let done = ClusterProgress::Done;
    let relapsed = failed("it did not stay healthy: broken");
    let restarted = moving(START + 5, 0);
    for (case, is_canary, observed, expected) in [
        ("a silent canary", true, Observed::Silent, &restarted),
        ("an unsettled canary", true, Observed::Unsettled, &done),
        ("silent in a later stage", false, Observed::Silent, &done),
        (
            "broken in a later stage",
            false,
            Observed::Broken,
            &relapsed,
        ),
    ] {
        let mut setup = StageSetup::new();
        setup.is_canary = is_canary;
        assert_eq!(setup.next(&done, observed, 5), *expected, "{case}");
    }
}

#[test]
fn silence_counts_against_no_cluster_for_thirty_seconds_after_a_hub_restart() {
    let downtime = 5_000;
    let mut setup = StageSetup::new();
    setup.hub_started = START + downtime;

    for (case, observed, uptime, has_failed) in [
        ("silent at once", Observed::Silent, 0, false),
        ("silent in the last second", Observed::Silent, 29, false),
        ("silent for longer", Observed::Silent, 30, true),
        ("connected and broken", Observed::Broken, 0, true),
    ] {
        let next = setup.next(&moving(START, 0), observed, downtime + uptime);
        let is_failed = matches!(next, ClusterProgress::Failed(_));
        assert_eq!(is_failed, has_failed, "{case}");
    }
}

/// A profile whose first revision has reached every cluster, and whose second has just begun.
fn begin_rollout(profile_fields: &Value, mut rollout_spec: Value) -> ProfileState {
    let profile = with_spec(profile("p", &[]), profile_fields);
    rollout_spec["profile"] = "p".into();
    let mut state = ProfileState {
        policy: RolloutPolicy::of(&profile, &[rollout(&rollout_spec)]),
        history: RevisionHistory::new(profile.name.clone()),
        profile,
    };
    let content = state.current_content(&[]);
    state
        .history
        .start_revision(content.clone(), String::new(), Actor::hub(0));
    state.history.complete_rollout(String::new(), 0);
    state
        .history
        .start_revision(content, String::new(), Actor::hub(START));
    state
}

/// A rollout that goes to the ring `canary`, and then to the rest with this `approval`.
fn canary_rollout(approval: &str) -> ProfileState {
    let stages = json!([
        {"name": "canary", "clusterSelector": selector("ring", "canary"), "soak": "1m"},
        {"name": "rest", "approval": approval},
    ]);
    begin_rollout(&json!({}), json!({"stages": stages}))
}

fn progress_of(state: &mut ProfileState) -> &mut RolloutProgress {
    state.history.progress.as_mut().unwrap()
}

fn set_progress(state: &mut ProfileState, cluster: &str, progress: ClusterProgress) {
    let name = cluster.parse().unwrap();
    progress_of(state).clusters.insert(name, progress);
}

/// Advances a fleet in which every cluster has the profile.
fn advance(
    state: &mut ProfileState,
    members: &[RolloutMember],
    clock: RolloutClock,
) -> RolloutActions {
    let fleet = RolloutFleet {
        members,
        has_match: &|selector| members.iter().any(|one| selector.matches(&one.labels)),
    };
    state.advance(&fleet, clock)
}

/// Advances a fleet of the cluster `canary`, as it is `observed`, and the healthy cluster `rest`.
fn advance_pair(
    state: &mut ProfileState,
    observed: Observed,
    clock: RolloutClock,
) -> RolloutActions {
    let members = [
        member("canary", "canary", observed, clock.now),
        member("rest", "rest", Observed::Healthy, clock.now),
    ];
    advance(state, &members, clock)
}

fn started(actions: &RolloutActions) -> String {
    let names: Vec<&str> = actions.started.iter().map(|name| name.as_str()).collect();
    names.join(" ")
}

fn event_reasons(actions: &RolloutActions) -> Vec<&str> {
    let events = actions.events.iter();
    events.map(|(_, reason, _)| *reason).collect()
}

#[test]
fn a_batch_is_as_large_as_the_lower_limit_allows() {
    let names = ["a", "b", "c", "d", "e"];
    let members = names.map(|name| member(name, "rest", Observed::Healthy, START));
    for (case, profile_limit, stage_limit, expected) in [
        ("zero is no limit", json!(0), json!(0), "a b c d e"),
        ("the stage's count", json!(0), json!(2), "a b"),
        ("a percentage rounds up", json!(0), json!("50%"), "a b c"),
        ("the profile's is lower", json!(1), json!(2), "a"),
        ("the stage's is lower", json!(4), json!(2), "a b"),
    ] {
        let stages = json!([{"name": "rest", "maxUpdate": stage_limit}]);
        let profile_fields = json!({"maxUpdate": profile_limit});
        let mut state = begin_rollout(&profile_fields, json!({"stages": stages}));

        let actions = advance(&mut state, &members, clock_at(START));
        assert_eq!(started(&actions), expected, "{case}");
    }
}

#[test]
fn a_slot_goes_to_the_site_whose_window_opens_first_and_to_a_ship_last() {
    let mut members = ["a-ship", "b-tonight", "c-open", "d-soon"]
        .map(|name| member(name, "rest", Observed::Healthy, START));
    members[0].connected = false;
    members[0].is_offline = true;
    members[1].window_opens = START + 9_000;
    members[3].window_opens = START + 60;
    let stages = json!([{"name": "rest", "maxUpdate": 4}]);
    let mut state = begin_rollout(&json!({}), json!({"stages": stages}));

    let actions = advance(&mut state, &members, clock_at(START));
    assert_eq!(started(&actions), "c-open d-soon b-tonight a-ship");
}

#[test]
fn the_timeout_starts_again_when_the_window_opens() {
    let setup = StageSetup::new();
    let awaiting = ClusterProgress::AwaitingWindow { relapses: 0 };
    let much_later = 100 * TIMEOUT;
    let next = setup.next(&moving(START, 0), Observed::AwaitingWindow, much_later);
    assert_eq!(next, awaiting);
    let next = setup.next(&awaiting, Observed::Unsettled, much_later);
    assert_eq!(next, moving(START + much_later, 0));
}

#[test]
fn only_a_moving_cluster_holds_a_slot() {
    for (case, progress, observed, expected) in [
        ("moving", Some(moving(START, 0)), Observed::Unsettled, ""),
        ("soaking", Some(soaking(START, 0)), Observed::Healthy, "b"),
        ("done", Some(ClusterProgress::Done), Observed::Healthy, "b"),
        ("failed", Some(failed("broken")), Observed::Broken, "b"),
        ("disconnected", None, Observed::Silent, "b"),
        ("exempt", None, Observed::Exempt, "b"),
    ] {
        let stages = json!([{"name": "rest", "maxUpdate": 1, "soak": "1m"}]);
        let mut state = begin_rollout(&json!({}), json!({"stages": stages, "maxFailures": 1}));
        if let Some(progress) = progress {
            set_progress(&mut state, "a", progress);
        }

        let members = [
            member("a", "rest", observed, START),
            member("b", "rest", Observed::Healthy, START),
        ];
        let actions = advance(&mut state, &members, clock_at(START));
        assert_eq!(started(&actions), expected, "{case}");
    }
}

#[test]
fn the_next_stage_starts_only_after_a_canary_that_is_done_and_connected() {
    for (case, progress, observed, expected) in [
        ("moving", moving(START, 0), Observed::Unsettled, ""),
        ("soaking", soaking(START, 0), Observed::Healthy, ""),
        (
            "done but silent",
            ClusterProgress::Done,
            Observed::Silent,
            "",
        ),
        ("done", ClusterProgress::Done, Observed::Healthy, "rest"),
    ] {
        let mut state = canary_rollout("Automatic");
        set_progress(&mut state, "canary", progress);

        let actions = advance_pair(&mut state, observed, clock_at(START + 1));
        assert_eq!(started(&actions), expected, "{case}");
    }
}

#[test]
fn a_quiet_cluster_is_probed_once_its_soak_is_over() {
    for (case, elapsed, is_probed) in [("during", SOAK, false), ("after", SOAK + 1, true)] {
        let mut state = canary_rollout("Automatic");
        set_progress(&mut state, "canary", soaking(START, 0));

        let observed = Observed::HealthyAsOf(START);
        let actions = advance_pair(&mut state, observed, clock_at(START + elapsed));
        assert_eq!(actions.to_probe.len(), usize::from(is_probed), "{case}");
        assert_eq!(started(&actions), "", "{case}");
    }
}

#[test]
fn an_absent_canary_is_waited_for_and_then_needs_an_operator() {
    let unproven = Some(RolloutGate::Unproven("canary".to_owned()));
    let restart = START + 5_000;
    for (case, hub_started, now, expected_gate) in [
        ("just disconnected", 0, START + 29, &None),
        ("long gone", 0, START + 30, &unproven),
        ("the hub just restarted", restart, restart + 29, &None),
        ("not back after a restart", restart, restart + 30, &unproven),
    ] {
        let mut state = canary_rollout("Automatic");
        let clock = RolloutClock { now, hub_started };

        let actions = advance_pair(&mut state, Observed::Silent, clock);
        assert_eq!(started(&actions), "", "{case}");
        assert_eq!(progress_of(&mut state).gate, *expected_gate, "{case}");
    }
}

#[test]
fn a_manual_stage_announces_its_gate_once_and_starts_when_approved() {
    let mut state = canary_rollout("Manual");
    set_progress(&mut state, "canary", ClusterProgress::Done);
    let clock = clock_at(START);

    for (step, expected_events) in [("at first", &["RolloutWaits"][..]), ("later", &[])] {
        let actions = advance_pair(&mut state, Observed::Healthy, clock);
        assert_eq!(started(&actions), "", "{step}");
        assert_eq!(event_reasons(&actions), expected_events, "{step}");
    }

    assert_eq!(state.approve().unwrap(), "rest");
    let actions = advance_pair(&mut state, Observed::Healthy, clock);
    assert_eq!(started(&actions), "rest");
    assert!(state.approve().is_err());
}

#[test]
fn an_approval_in_advance_does_not_start_a_stage_sooner() {
    let mut state = canary_rollout("Manual");
    assert_eq!(state.approve().unwrap(), "rest");

    for (step, now, expected) in [
        ("the canary starts", START, "canary"),
        ("the canary soaks", START + 1, ""),
        ("the soak is over", START + SOAK + 2, "rest"),
    ] {
        let actions = advance_pair(&mut state, Observed::Healthy, clock_at(now));
        assert_eq!(started(&actions), expected, "{step}");
    }
}

#[test]
fn a_rollout_halts_when_more_clusters_fail_than_it_allows() {
    for (case, max_failures, on_failure, has_halted, must_undo) in [
        ("within the allowance", json!(1), "Rollback", false, false),
        ("over it", json!(0), "Pause", true, false),
        (
            "a percentage rounds down",
            json!("49%"),
            "Pause",
            true,
            false,
        ),
        ("over it, with a rollback", json!(0), "Rollback", true, true),
    ] {
        let spec = json!({
            "stages": [{"name": "all"}],
            "maxFailures": max_failures,
            "onFailure": on_failure,
        });
        let mut state = begin_rollout(&json!({}), spec);
        set_progress(&mut state, "canary", failed("broken"));

        let actions = advance_pair(&mut state, Observed::Broken, clock_at(START));
        assert_eq!(actions.has_halted, has_halted, "{case}");
        assert_eq!(actions.must_undo, must_undo, "{case}");
        assert_eq!(actions.started.is_empty(), has_halted, "{case}");
    }
}
