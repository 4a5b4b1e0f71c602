//! Runs the hooks of one event, one at a time, as Helm does.

use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;
use towline_model::health;

use super::lifetime::{CreatedObject, HookObjects, delete_by_policy};
use super::outcome::{HookOutcome, runs_to_completion};
use super::pod_failure::{PodDiagnosis, diagnose_pod, pod_selector};
use super::schedule::{DeletePolicy, HookEvent, ScheduledHook};
use crate::release::error::{Error, Result};
use crate::release::helm::Record;
use crate::release::kubernetes::metadata::uid;
use crate::release::kubernetes::{ApiTarget, LiveObject};
use crate::release::monitor::Monitor;
use crate::release::objects::{Applier, resolve_when_served};

/// Runs the hooks of one release.
pub struct HookRunner<'a> {
    pub applier: &'a Applier<'a>,
    pub monitor: &'a Monitor,
}

/// Why the watch on a hook's Job or Pod is over.
enum WatchEnd {
    Ended(HookOutcome),
    Deleted,
}

impl HookRunner<'_> {
    /// Runs those of `hooks` that are for `event`, and stops at the first that fails. It notes each
    /// result in `record`, and follows the hooks' delete policies.
    pub async fn run(
        &self,
        record: &mut Record,
        hooks: &[ScheduledHook],
        event: HookEvent,
    ) -> Result<()> {
        let applier = self.applier;
        let mut succeeded = Vec::new();
        let mut result = Ok(());
        for hook in hooks {
            if hook.event != event {
                continue;
            }
            let started_at = Timestamp::now();
            let mut created = Vec::new();
            let objects = HookObjects {
                applier,
                record,
                hooks,
            };
            result = Box::pin(self.run_one(&objects, hook, &mut created)).await;
            record.set_hook_result(hook.index, started_at, &result);
            if result.is_err() {
                // The hook's own failure is the one to report.
                _ = delete_by_policy(applier, &created, DeletePolicy::OnFailure).await;
                break;
            }
            succeeded.extend(created);
        }

        let cleanup = delete_by_policy(applier, &succeeded, DeletePolicy::OnSuccess).await;
        result.map_err(|error| error.context(&format!("{event} hook")))?;
        cleanup
    }

    /// Runs one hook. What it creates is added to `created`, even if the hook then fails.
    async fn run_one<'h>(
        &self,
        objects: &HookObjects<'_>,
        hook: &'h ScheduledHook,
        created: &mut Vec<CreatedObject<'h>>,
    ) -> Result<()> {
        let reporter = self.applier.reporter;
        // A hook that is a list is created whole before any wait, since its Job may need the rest.
        for object in &hook.objects {
            let reference = object.reference();
            let title = hook.title(object);
            reporter.step(&format!("running {title}"));

            let target = resolve_when_served(self.applier, reference).await?;
            if let Some(json) = Box::pin(objects.create(hook, object, &target)).await? {
                let live = LiveObject { target, json };
                created.push(CreatedObject { hook, object, live });
            }
            if runs_to_completion(reference) {
                reporter.event("HookStarted", &format!("started {title}"));
            } else {
                reporter.event("HookSucceeded", &format!("ran {title}"));
            }
        }

        for started in created.iter() {
            if runs_to_completion(started.object.reference()) {
                let title = hook.title(started.object);
                reporter.step(&format!("running {title}"));
                self.wait_for_success(started, &title).await?;
                reporter.event("HookSucceeded", &format!("ran {title}"));
            }
        }
        Ok(())
    }

    /// Waits for a Job or a Pod to end. If it does not succeed, the error says what its pod did.
    async fn wait_for_success(&self, started: &CreatedObject<'_>, title: &str) -> Result<()> {
        let target = &started.live.target;
        let Applier {
            cluster,
            reporter,
            deadline,
            ..
        } = self.applier;
        let last_state = watch::Sender::new(Value::Null);
        let end_of = |live: Option<&Value>| {
            let Some(live) = live else {
                return Some(WatchEnd::Deleted);
            };
            last_state.send_replace(live.clone());
            HookOutcome::of(started.object.reference(), live).map(WatchEnd::Ended)
        };

        let give_up_at = deadline.for_wait_from(Instant::now());
        let states = last_state.subscribe();
        let mut earlier_diagnosis = None;
        let end = tokio::select! {
            end = cluster.profile_api.watch_until(target, give_up_at, end_of) => end,
            never = self.report_stuck_pods(target, states, title, &mut earlier_diagnosis) => never,
        };
        let outcome = match end {
            Some(WatchEnd::Ended(outcome)) => outcome,
            Some(WatchEnd::Deleted) => self.outcome_of_deleted(started).await,
            None => {
                HookOutcome::failed(&format!("it did not finish {}", deadline.within_timeout()))
            }
        };
        let HookOutcome::Failed { cause, reason } = outcome else {
            return Ok(());
        };

        let live = last_state.borrow().clone();
        let diagnosis = diagnose_pod(cluster.profile_api, reporter, target, &live).await;
        let diagnosis = diagnosis.or(earlier_diagnosis).unwrap_or_default();
        let error = Error::new(format!("{target} failed"), diagnosis.append_to(cause));
        Err(error
            .with_log(diagnosis.log)
            .with_reason(reason.or(diagnosis.reason)))
    }

    /// Reports whenever the pod of the hook in `states` gets stuck or recovers. It never returns.
    ///
    /// It keeps the latest diagnosis of a crashing pod in `diagnosis`, because a Job that gives up
    /// on restarts deletes that pod, and its log with it.
    async fn report_stuck_pods<Never>(
        &self,
        target: &ApiTarget,
        mut states: watch::Receiver<Value>,
        title: &str,
        diagnosis: &mut Option<PodDiagnosis>,
    ) -> Never {
        let api = self.applier.cluster.profile_api;
        let reporter = self.applier.reporter;
        let step = format!("running {title}");
        let mut changes = self.monitor.subscribe();
        let pods = self
            .monitor
            .watch_pods(target.namespace.as_deref().unwrap_or_default());
        let mut reported_trouble = None;
        loop {
            let trouble = {
                let live = states.borrow_and_update();
                match pod_selector(target, &live) {
                    Some(selector) => pods
                        .worst_trouble(&selector)
                        .or_else(|| pods.refusal_of(uid(&live))),
                    None => health::pod_problem(&live),
                }
            };
            if trouble != reported_trouble {
                if let Some(trouble) = &trouble {
                    let live = states.borrow().clone();
                    if let Some(latest) = diagnose_pod(api, reporter, target, &live).await {
                        *diagnosis = Some(latest);
                    } else if pods.refusal_of(uid(&live)).is_some() {
                        *diagnosis = Some(PodDiagnosis::without_pod(&trouble.message));
                    }
                    reporter.step_with_cause(&step, &trouble.message);
                } else {
                    reporter.step(&step);
                }
                reported_trouble = trouble;
            }
            tokio::select! {
                _ = changes.changed() => {}
                Ok(()) = states.changed() => {}
            }
        }
    }

    /// Says how a Job or a Pod ended that was deleted before its end was seen, as by a short TTL.
    async fn outcome_of_deleted(&self, started: &CreatedObject<'_>) -> HookOutcome {
        let CreatedObject { hook, object, live } = started;
        let api = self.applier.cluster.profile_api;
        let last_state = api.state_at_deletion(&live.target, &live.json).await;
        if let Some(last_state) = &last_state
            && let Some(outcome) = HookOutcome::of(object.reference(), last_state)
        {
            return outcome;
        }
        match (hook.event, last_state) {
            // A hook that cleans up by label deletes itself too, and Helm 3 takes that for success.
            (HookEvent::PreDelete | HookEvent::PostDelete, _) => HookOutcome::Succeeded,
            (_, Some(_)) => HookOutcome::failed("it was deleted before it finished"),
            (_, None) => HookOutcome::failed("it was deleted before its end was seen"),
        }
    }
}
