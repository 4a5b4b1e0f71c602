//! Runs the hooks of one event, one at a time, as Helm does.

use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;
use towline_model::DeletionPropagation;
use towline_model::health::{self, Condition};

use super::pod_failure::{PodDiagnosis, diagnose_pod, pod_selector};
use super::schedule::{DeletePolicy, HookEvent, ScheduledHook};
use crate::release::error::{Error, Result};
use crate::release::helm::{ChartObject, Record};
use crate::release::kubernetes::metadata::{is_being_deleted, uid};
use crate::release::kubernetes::{ApiTarget, LiveObject, ObjectRef};
use crate::release::monitor::Monitor;
use crate::release::objects::{Applier, resolve_when_served};

/// Runs the hooks of one release.
pub struct HookRunner<'a> {
    pub applier: &'a Applier<'a>,
    pub monitor: &'a Monitor,
}

/// An object that a hook has created, and that its delete policy may delete.
struct CreatedObject<'a> {
    hook: &'a ScheduledHook,
    live: LiveObject,
}

/// How a hook's Job or Pod ended.
enum HookOutcome {
    Succeeded,
    Failed {
        cause: String,
        /// Kubernetes' one word for it, such as `BackoffLimitExceeded`.
        reason: Option<String>,
    },
}

impl HookOutcome {
    fn failed(cause: &str) -> Self {
        Self::Failed {
            cause: cause.to_owned(),
            reason: None,
        }
    }

    /// Reads the status of a Job or a Pod. Returns `None` while it runs.
    fn of(object: &ObjectRef, live: &Value) -> Option<Self> {
        if object.is_job() {
            if let Some(condition) = Condition::find_true(live, "Failed") {
                return Some(Self::Failed {
                    cause: condition.explanation(),
                    reason: condition.failure_reason().map(str::to_owned),
                });
            }
            return Condition::find_true(live, "Complete").map(|_| Self::Succeeded);
        }
        match live["status"]["phase"].as_str() {
            Some("Succeeded") => Some(Self::Succeeded),
            Some("Failed") => Some(Self::failed("its phase is Failed")),
            _ => None,
        }
    }
}

/// Whether a hook has to wait for this object to end. Any other kind is done once it exists.
fn runs_to_completion(object: &ObjectRef) -> bool {
    object.is_job() || object.is_pod()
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
        let mut succeeded = Vec::new();
        let mut result = Ok(());
        for hook in hooks {
            if hook.event != event {
                continue;
            }
            let started_at = Timestamp::now();
            let mut created = Vec::new();
            result = Box::pin(self.run_one(hook, &mut created)).await;
            record.set_hook_result(hook.index, started_at, &result);
            if result.is_err() {
                // The hook's own failure is the one to report.
                _ = self
                    .delete_by_policy(&created, DeletePolicy::OnFailure)
                    .await;
                break;
            }
            succeeded.extend(created);
        }

        let cleanup = self
            .delete_by_policy(&succeeded, DeletePolicy::OnSuccess)
            .await;
        result.map_err(|error| error.context(&format!("{event} hook")))?;
        cleanup
    }

    /// Runs one hook. What it creates is added to `created`, even if the hook then fails.
    async fn run_one<'h>(
        &self,
        hook: &'h ScheduledHook,
        created: &mut Vec<CreatedObject<'h>>,
    ) -> Result<()> {
        let reporter = self.applier.reporter;
        for object in &hook.objects {
            let reference = object.reference();
            let title = format!("the {} hook {reference}", hook.event);
            reporter.step(&format!("running {title}"));

            let target = resolve_when_served(self.applier, reference).await?;
            let json = self.create(hook, object, &target).await?;
            // No policy deletes data.
            if !reference.holds_data() {
                let target = target.clone();
                let live = LiveObject { target, json };
                created.push(CreatedObject { hook, live });
            }

            if runs_to_completion(reference) {
                reporter.event("HookStarted", &format!("started {title}"));
                self.wait_for_success(object, &target, &title).await?;
            }
            reporter.event("HookSucceeded", &format!("ran {title}"));
        }
        Ok(())
    }

    /// Creates a hook's object, in the place of any earlier one. Returns its metadata.
    async fn create(
        &self,
        hook: &ScheduledHook,
        object: &ChartObject,
        target: &ApiTarget,
    ) -> Result<Value> {
        let applier = self.applier;
        let reference = object.reference();
        if !reference.holds_data()
            && let Some(earlier) = applier.cluster.profile_api.get(target).await?
        {
            // Whatever the policy says, a Job that has ended or that differs must not answer for
            // this run.
            let has_ended =
                runs_to_completion(reference) && HookOutcome::of(reference, &earlier).is_some();
            let may_reuse = !has_ended
                && !is_being_deleted(&earlier)
                && !hook.has_delete_policy(DeletePolicy::BeforeCreation);
            if may_reuse {
                match applier.apply_as_rendered(object, target).await {
                    Err(error) if !error.immutable_fields().is_empty() => {}
                    result => return result,
                }
            }
            applier
                .deleter
                .delete_and_wait(target, &earlier, DeletionPropagation::Background)
                .await?;
        }
        applier.apply_as_rendered(object, target).await
    }

    /// Waits for a Job or a Pod to end. If it does not succeed, the error says what its pod did.
    async fn wait_for_success(
        &self,
        object: &ChartObject,
        target: &ApiTarget,
        title: &str,
    ) -> Result<()> {
        let Applier {
            cluster,
            reporter,
            deadline,
            ..
        } = self.applier;
        let last_state = watch::Sender::new(Value::Null);
        let outcome_of = |live: Option<&Value>| match live {
            Some(live) => {
                last_state.send_replace(live.clone());
                HookOutcome::of(object.reference(), live)
            }
            None if object.entry.is_expiring_job => Some(HookOutcome::failed(
                "it was deleted before its end was seen",
            )),
            None => Some(HookOutcome::failed("it was deleted before it finished")),
        };

        let give_up_at = deadline.for_wait_from(Instant::now());
        let states = last_state.subscribe();
        let mut earlier_diagnosis = None;
        let outcome = tokio::select! {
            outcome = cluster.profile_api.watch_until(target, give_up_at, outcome_of) => outcome,
            never = self.report_stuck_pods(target, states, title, &mut earlier_diagnosis) => never,
        };
        let (cause, reason) = match outcome {
            Some(HookOutcome::Succeeded) => return Ok(()),
            Some(HookOutcome::Failed { cause, reason }) => (cause, reason),
            None => (
                format!("it did not finish {}", deadline.within_timeout()),
                None,
            ),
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

    /// Deletes those of the objects whose hook has `policy`, newest first.
    async fn delete_by_policy(
        &self,
        created: &[CreatedObject<'_>],
        policy: DeletePolicy,
    ) -> Result<()> {
        let deleter = &self.applier.deleter;
        for CreatedObject { hook, live } in created.iter().rev() {
            if hook.has_delete_policy(policy) {
                deleter
                    .delete_and_wait(&live.target, &live.json, DeletionPropagation::Background)
                    .await?;
            }
        }
        Ok(())
    }
}
