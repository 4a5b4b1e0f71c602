//! Runs the hooks of one event, one at a time, as Helm does.

use jiff::Timestamp;
use serde_json::Value;
use towline_model::health::Condition;
use towline_model::{Digest, Propagation};
use towline_render::chart::{self, Hook};

use super::api::Write;
use super::ledger::HookObject;
use super::object::{Object, is_being_deleted, is_hook};
use super::record::Record;
use super::{Error, Ledger, ObjectRef, Result, Session, Target};

const BEFORE_CREATION: &str = "before-hook-creation";
const SUCCEEDED: &str = "hook-succeeded";
const FAILED: &str = "hook-failed";

/// A hook that is to run at one event.
pub(super) struct Due {
    /// Among the record's hooks.
    index: usize,
    event: String,
    hook: Hook,
    pub objects: Vec<Object>,
}

impl Due {
    fn has_policy(&self, policy: &str) -> bool {
        match &self.hook.delete_policies[..] {
            [] => policy == BEFORE_CREATION,
            listed => listed.iter().any(|listed| listed == policy),
        }
    }
}

/// An object that a hook made.
struct Made<'a> {
    due: &'a Due,
    object: &'a Object,
    target: Target,
    live: Value,
}

/// Any other kind is done once it exists.
fn runs(object: &ObjectRef) -> bool {
    object.is_job() || object.is("", "Pod")
}

/// How a Job or Pod ended; `None` while it runs.
fn outcome(object: &ObjectRef, live: &Value) -> Option<std::result::Result<(), String>> {
    if object.is_job() {
        let failed =
            Condition::holding(live, "Failed").map(|condition| Err(condition.explanation()));
        return failed.or_else(|| Condition::holding(live, "Complete").map(|_| Ok(())));
    }
    match live["status"]["phase"].as_str() {
        Some("Succeeded") => Some(Ok(())),
        Some("Failed") => Some(Err("its phase is Failed".to_owned())),
        _ => None,
    }
}

impl Ledger {
    /// Notes what these hooks may leave behind if the attempt goes no further.
    pub(super) fn expect_hooks(&mut self, hooks: &[Due]) {
        for (due, object) in hooks
            .iter()
            .flat_map(|due| due.objects.iter().map(move |object| (due, object.name())))
        {
            self.hook_objects.retain(|known| known.object != *object);
            let transient = due.has_policy(SUCCEEDED) && !object.holds_data();
            self.hook_objects
                .extend((transient || object.is_webhook()).then(|| HookObject {
                    object: object.clone(),
                    transient,
                }));
        }
    }
}

impl Session<'_> {
    /// In the order in which they run within each event.
    pub(super) fn hooks_due(&self, record: &Record, events: &[String]) -> Result<Vec<Due>> {
        let mut all = Vec::new();
        for (index, hook) in record.hooks().into_iter().enumerate() {
            for event in events.iter().filter(|event| hook.events.contains(event)) {
                let objects = self.hook_objects(
                    &hook,
                    &format!("{} {} {event} {index}", self.key, record.number()),
                )?;
                self.learn_secrets(record, &objects);
                all.push(Due {
                    index,
                    event: event.clone(),
                    hook: hook.clone(),
                    objects,
                });
            }
        }
        // The sort is stable, so Helm's order of kinds settles ties.
        all.sort_by(|left, right| {
            (left.hook.weight, &left.hook.name).cmp(&(right.hook.weight, &right.hook.name))
        });
        Ok(all)
    }

    /// A `generateName` is completed from `occasion`, so that retries replace the object instead of adding more.
    fn hook_objects(&self, hook: &Hook, occasion: &str) -> Result<Vec<Object>> {
        let mut objects = Vec::new();
        let visit = |mut value: Value| {
            if let (None, Some(prefix)) = (
                value["metadata"]["name"].as_str(),
                value["metadata"]["generateName"].as_str(),
            ) {
                let suffix = Digest::of(format!("{occasion} {}", objects.len()).as_bytes()).hex();
                value["metadata"]["name"] =
                    [&prefix[..prefix.floor_char_boundary(58)], &suffix[..5]]
                        .concat()
                        .into();
            }
            Object::new(&value, &self.key.namespace).map(|object| objects.push(object.unowned()))
        };
        chart::each_object(&hook.document.framed().concat(), |_| true, visit)?;
        Ok(objects)
    }

    pub(super) async fn run_hooks(
        &self,
        record: &mut Record,
        hooks: &[Due],
        event: &str,
    ) -> Result<()> {
        let mut succeeded = Vec::new();
        let mut result = Ok(());
        for due in hooks.iter().filter(|due| due.event == event) {
            let started = Timestamp::now();
            let mut made = Vec::new();
            result = Box::pin(self.run_hook(due, &mut made))
                .await
                .map_err(|error| error.within(&format!("{event} hook")));
            record.note_hook_run(due.index, started, result.is_ok());
            if result.is_err() {
                // The hook's own failure is the one to report.
                _ = self.clean_up(&made, FAILED).await;
                break;
            }
            succeeded.extend(made);
        }
        let cleaned = self.clean_up(&succeeded, SUCCEEDED).await;
        result.and(cleaned)
    }

    async fn run_hook<'a>(&self, due: &'a Due, made: &mut Vec<Made<'a>>) -> Result<()> {
        for object in &due.objects {
            let name = object.name();
            let title = format!("the {} hook {}", due.event, object.name());
            self.step(format!("running {title}"));
            let target = self.require_served(name).await?;
            let live = self.start(due, object, &target).await?;
            made.push(Made {
                due,
                object,
                target: target.clone(),
                live,
            });
            if runs(name) {
                self.event("HookStarted", format!("started {title}"));
                self.await_hook(object, &target, &title).await?;
            }
            self.event("HookSucceeded", format!("ran {title}"));
        }
        Ok(())
    }

    async fn await_hook(&self, object: &Object, target: &Target, title: &str) -> Result<()> {
        let seen = tokio::sync::watch::Sender::new(Value::Null);
        let mut noted = None;
        let decide = |live: Option<&Value>| match live {
            Some(live) => {
                seen.send_replace(live.clone());
                outcome(object.name(), live)
            }
            None if object.entry.expires => {
                Some(Err("it was deleted before its end was seen".to_owned()))
            }
            None => Some(Err("it was deleted before it finished".to_owned())),
        };
        let ended = tokio::select! {
            ended = self.api.wait(target, self.deadline(), decide) => ended,
            never = self.tell_of_trouble(target, seen.subscribe(), title, &mut noted) => never,
        };
        let Err(reason) =
            ended.unwrap_or_else(|| Err(format!("it did not finish {}", self.timed_out())))
        else {
            return Ok(());
        };
        let live = seen.borrow().clone();
        let words = self
            .last_words(target, &live)
            .await
            .or(noted)
            .unwrap_or_default();
        Err(Error {
            log: words.log,
            ..Error::new(format!("{target} failed"), reason + &words.summary)
        })
    }

    /// Gives the new object's metadata.
    async fn start(&self, due: &Due, object: &Object, target: &Target) -> Result<Value> {
        let apply = || self.write(object, target, self.as_given(object, target), Write::Apply);
        let leftover = if object.name().holds_data() {
            None
        } else {
            self.api.get(target).await?
        };
        if let Some(leftover) = leftover {
            // Whatever the policy says, a Job that has ended or that differs must not answer for this run.
            let has_ended = runs(object.name()) && outcome(object.name(), &leftover).is_some();
            if !has_ended && !is_being_deleted(&leftover) && !due.has_policy(BEFORE_CREATION) {
                match apply().await {
                    Err(error) if !error.immutable.is_empty() => {}
                    other => return other,
                }
            }
            self.delete_and_wait(target, &leftover, Propagation::Background)
                .await?;
        }
        apply().await
    }

    async fn clean_up(&self, made: &[Made<'_>], policy: &str) -> Result<()> {
        for made in made
            .iter()
            .rev()
            .filter(|made| made.due.has_policy(policy) && !made.object.name().holds_data())
        {
            self.delete_and_wait(&made.target, &made.live, Propagation::Background)
                .await?;
        }
        Ok(())
    }

    /// Deletes what the hooks of attempts that were cut short have left.
    pub(super) async fn sweep_hook_objects(
        &self,
        ledger: &Ledger,
        goes: fn(&HookObject) -> bool,
    ) -> Result<()> {
        for leftover in &ledger.hook_objects {
            if goes(leftover)
                && let Some((target, live)) = self.find_live(&leftover.object).await?
                && is_hook(&live)
            {
                self.api
                    .delete(&target, &live, Propagation::Background)
                    .await?;
            }
        }
        Ok(())
    }
}
