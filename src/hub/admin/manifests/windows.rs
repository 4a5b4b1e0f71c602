//! Refuses Windows that never open, where that depends on the date or on other Windows.

use towline_model::{
    AssignedWindow, Calendar, LabelSelector, MAX_WINDOWS, Window, WindowAction, WindowTimes,
    wait_among,
};

use super::prepare::PreparedManifests;
use crate::error::{ManifestError, Result};
use crate::reconciler::Change;

/// Checks the Windows that an `apply` has just made or `changed`. One that it leaves as it was is
/// not judged again, so a folder does not stop being applied when a date passes.
pub async fn check_windows(
    change: &mut Change,
    manifests: &PreparedManifests,
    changed: &[&Window],
) -> Result<()> {
    if changed.is_empty() {
        return Ok(());
    }
    let all = change.tx.objects::<Window>().await?;
    if all.len() > MAX_WINDOWS {
        return Err(ManifestError::TooManyWindows.into());
    }

    let now = change.now();
    let refuse = |culprit: &Window, window: &Window, cause: String| {
        let location = manifests.window_locations.get(&culprit.name);
        ManifestError::WindowNeverOpens {
            location: location.cloned().unwrap_or_default(),
            window: window.name.to_string(),
            cause,
        }
    };
    for window in all
        .iter()
        .filter(|one| one.spec.action == WindowAction::Allow)
    {
        let assigned = window.in_zone("");
        let is_changed = changed.contains(&window);
        if Calendar::of(&assigned)?.is_over(now) {
            if is_changed {
                let cause = format!("it ended on {}", window.spec.to);
                return Err(refuse(window, window, cause).into());
            }
            continue;
        }

        let freezes: Vec<_> = all.iter().filter(|one| recurs_over(one, window)).collect();
        let mut involved = freezes.iter().chain([&window]);
        if let Some(culprit) = involved.find(|one| changed.contains(one))
            && is_always_denied(&assigned, &freezes, now)
        {
            let names: Vec<_> = freezes.iter().map(|one| one.name.as_str()).collect();
            let cause = format!("it is denied each time by {}", names.join(", "));
            return Err(refuse(culprit, window, cause).into());
        }
    }
    Ok(())
}

/// Whether `freeze` is a recurring one that holds wherever `window` does.
fn recurs_over(freeze: &Window, window: &Window) -> bool {
    let covers = |outer: &LabelSelector, inner: &LabelSelector| outer.is_empty() || outer == inner;
    let (freeze, window) = (&freeze.spec, &window.spec);
    freeze.action == WindowAction::Deny
        && freeze.subject == window.subject
        && matches!(freeze.times(), WindowTimes::Recurring { .. })
        && covers(&freeze.cluster_selector, &window.cluster_selector)
        && covers(&freeze.profile_selector, &window.profile_selector)
}

/// Freezes that never end are meant to stop everything until they are deleted, and are no mistake.
fn is_always_denied(window: &AssignedWindow, freezes: &[&Window], now: i64) -> bool {
    let never_allows = |windows: &[&AssignedWindow]| {
        wait_among(windows, now).is_some_and(|wait| wait.window.opens.is_none())
    };
    let freezes: Vec<_> = freezes.iter().map(|freeze| freeze.in_zone("")).collect();
    let mut windows: Vec<_> = freezes.iter().collect();
    if windows.is_empty() || never_allows(&windows) {
        return false;
    }
    windows.push(window);
    never_allows(&windows)
}
