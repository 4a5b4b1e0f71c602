//! Runs the hooks of one event, one at a time, as Helm does.

use jiff::Timestamp;
use serde_json::Value;

use super::object::expires;
use super::record::Record;
use super::session::Session;
use super::{Error, ObjectRef, Result, Target};
use crate::chart::Hook;
use crate::health::Condition;

const BEFORE_CREATION: &str = "before-hook-creation";
const SUCCEEDED: &str = "hook-succeeded";
const FAILED: &str = "hook-failed";

/// An object that a hook made.
struct Made<'a> {
    hook: &'a Hook,
    reference: ObjectRef,
    target: Target,
    live: Value,
}

fn has_policy(hook: &Hook, policy: &str) -> bool {
    if hook.delete_policies.is_empty() {
        policy == BEFORE_CREATION
    } else {
        hook.delete_policies.iter().any(|listed| listed == policy)
    }
}

/// How a Job or Pod ended; `None` while it runs. Any other kind is done once it exists.
fn outcome(reference: &ObjectRef, live: &Value) -> Option<std::result::Result<(), String>> {
    if reference.is("batch", "Job") {
        let failed = Condition::holding(live, "Failed").map(|condition| Err(condition.explanation()));
        return failed.or_else(|| Condition::holding(live, "Complete").map(|_| Ok(())));
    }
    match live["status"]["phase"].as_str() {
        _ if !reference.is("", "Pod") => Some(Ok(())),
        Some("Succeeded") => Some(Ok(())),
        Some("Failed") => Some(Err("a container exited with an error".to_owned())),
        _ => None,
    }
}

impl Session<'_> {
    pub async fn run_hooks(&self, record: &mut Record, event: &str) -> Result<()> {
        if self.options.disable_hooks {
            return Ok(());
        }
        let all = record.hooks();
        let mut due: Vec<_> =
            all.iter().enumerate().filter(|(_, hook)| hook.events.iter().any(|listed| listed == event)).collect();
        // The sort is stable, so Helm's order of kinds settles ties.
        due.sort_by_key(|(_, hook)| (hook.weight, &hook.name));
        let (mut succeeded, mut result) = (Vec::new(), Ok(()));
        for (index, hook) in due {
            let (started, mut made) = (Timestamp::now(), Vec::new());
            (self.progress)(format!("running the {event} hook {} {}", hook.kind, hook.name));
            result = self.run_hook(hook, &mut made).await.map_err(|error| error.within(&format!("{event} hook")));
            record.note_hook_run(index, started, result.is_ok());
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

    async fn run_hook<'a>(&self, hook: &'a Hook, made: &mut Vec<Made<'a>>) -> Result<()> {
        let objects =
            hook.objects().map_err(|error| Error::new(format!("cannot read {}", hook.document.path), error))?;
        for object in objects {
            let self_deleting = expires(&object);
            let started = self.start(hook, object).await?;
            let (reference, target) = (started.reference.clone(), started.target.clone());
            let at_once = outcome(&reference, &started.live);
            made.push(started);
            let decide = |live: Option<&Value>| match live {
                Some(live) => outcome(&reference, live),
                None if self_deleting => Some(Ok(())),
                None => Some(Err("it was deleted before it finished".to_owned())),
            };
            let ended = match at_once {
                Some(ended) => Some(ended),
                None => self.api.wait(&target, self.options.timeout(), decide).await,
            };
            let late = || Err(format!("it did not finish within the timeout of {} s", self.options.timeout_seconds));
            ended.unwrap_or_else(late).map_err(|cause| Error::new(format!("{target} failed"), cause))?;
        }
        Ok(())
    }

    async fn start<'a>(&self, hook: &'a Hook, object: Value) -> Result<Made<'a>> {
        if let (None, Some(prefix)) = (object["metadata"]["name"].as_str(), object["metadata"]["generateName"].as_str())
        {
            let mut named = object.clone();
            named["metadata"]["name"] = prefix.into();
            let reference = ObjectRef::of(&named, &self.key.namespace)?;
            let mut target = self.require_served(&reference).await?;
            let live = self.api.create(&target, &object).await?;
            target.name = live["metadata"]["name"].as_str().unwrap_or_default().to_owned();
            return Ok(Made { hook, reference, target, live });
        }
        let reference = ObjectRef::of(&object, &self.key.namespace)?;
        let target = self.require_served(&reference).await?;
        if let Some(leftover) = self.api.get(&target).await?.filter(|_| !reference.holds_data()) {
            // A failed Job that stayed would fail every retry, whatever the policy says.
            let is_in_the_way = matches!(outcome(&reference, &leftover), Some(Err(_)))
                || !leftover["metadata"]["deletionTimestamp"].is_null();
            if is_in_the_way || has_policy(hook, BEFORE_CREATION) {
                self.delete_and_wait(&target, &leftover).await?;
            }
        }
        let (target, live) = self.put(&reference, object).await?;
        Ok(Made { hook, reference, target, live })
    }

    async fn clean_up(&self, made: &[Made<'_>], policy: &str) -> Result<()> {
        for made in made.iter().rev().filter(|made| has_policy(made.hook, policy) && !made.reference.is_crd()) {
            self.delete_and_wait(&made.target, &made.live).await?;
        }
        Ok(())
    }

    async fn delete_and_wait(&self, target: &Target, live: &Value) -> Result<()> {
        self.api.delete(target, live).await?;
        self.api.wait_until_gone(target, live, self.options.timeout()).await
    }
}
