//! Creates a hook's objects in the place of earlier ones, and deletes them as their policies say.
//!
//! No policy deletes a CRD, as in Helm, or a Namespace, which would take with it much that no hook
//! made. `storage` has the rules for claims and volumes.

use serde_json::Value;
use towline_model::DeletionPropagation;

use super::outcome::HookOutcome;
use super::schedule::{DeletePolicy, HookEvent, ScheduledHook};
use super::storage::{
    ReasonToStay, deletion_rank, find_bound_claim, mounts_claim, prepare_deletion,
};
use crate::release::error::{Error, Result};
use crate::release::helm::marks::{has_keep_policy, is_hook, owning_release};
use crate::release::helm::{ChartObject, Record};
use crate::release::kubernetes::metadata::is_being_deleted;
use crate::release::kubernetes::{ApiTarget, LiveObject};
use crate::release::objects::Applier;

/// An object that a hook has created, and that its delete policy may delete.
pub struct CreatedObject<'a> {
    pub hook: &'a ScheduledHook,
    pub object: &'a ChartObject,
    /// This has only the object's metadata, from just after it was written.
    pub live: LiveObject,
}

/// Creates and deletes the objects of one operation's hooks.
pub struct HookObjects<'a> {
    pub applier: &'a Applier<'a>,
    /// The revision that the hooks are from.
    pub record: &'a Record,
    /// All hooks of the operation, in their order.
    pub hooks: &'a [ScheduledHook],
}

impl HookObjects<'_> {
    /// Creates a hook's object, in the place of any earlier one, and returns its metadata. Returns
    /// `None` if what is there now must never be deleted by the hook's policy.
    pub async fn create(
        &self,
        hook: &ScheduledHook,
        object: &ChartObject,
        target: &ApiTarget,
    ) -> Result<Option<Value>> {
        let applier = self.applier;
        let reference = object.reference();
        if reference.is_crd() || reference.is_namespace() {
            applier.apply_as_rendered(object, target).await?;
            return Ok(None);
        }
        let Some(json) = applier.cluster.profile_api.get(target).await? else {
            return applier.apply_as_rendered(object, target).await.map(Some);
        };
        let earlier = LiveObject {
            target: target.clone(),
            json,
        };
        // This is not even written to, or the next run would take it for a hook's.
        if self.is_others_data(object, &earlier) {
            report_kept(applier, target, &ReasonToStay::NotFromHook);
            return Ok(None);
        }

        // Whatever the policy says, a Job that has ended or that differs must not answer for this
        // run.
        let has_ended = HookOutcome::of(reference, &earlier.json).is_some();
        let wants_new = hook.has_delete_policy(DeletePolicy::BeforeCreation)
            && !self.is_for_workloads(hook, object)?;
        if !has_ended && !wants_new && !is_being_deleted(&earlier.json) {
            match applier.apply_as_rendered(object, target).await {
                Err(error) if cannot_be_changed(object, &error) => {}
                result => return result.map(Some),
            }
        }

        if reference.is_volume() && !has_keep_policy(&earlier.json) {
            Box::pin(self.delete_claim_of(hook, &earlier)).await?;
        }
        let Some(reason) = Box::pin(self.delete_earlier(hook, object, &earlier)).await? else {
            return applier.apply_as_rendered(object, target).await.map(Some);
        };
        report_kept(applier, target, &reason);
        match applier.apply_as_rendered(object, target).await {
            Err(error) if !cannot_be_changed(object, &error) => Err(error),
            _ => Ok(None),
        }
    }

    /// Deletes what an earlier run has left of a hook's object, or returns why it has to stay.
    async fn delete_earlier(
        &self,
        hook: &ScheduledHook,
        object: &ChartObject,
        earlier: &LiveObject,
    ) -> Result<Option<ReasonToStay>> {
        let is_going = is_being_deleted(&earlier.json);
        let is_bound = earlier.json["status"]["phase"] == "Bound";
        if is_bound && !is_going && self.is_for_workloads(hook, object)? {
            return Ok(Some(ReasonToStay::HasDataOfWorkloads));
        }

        let hook_objects = self.hooks.iter().flat_map(|hook| &hook.objects);
        let earlier_hooks: Vec<_> = hook_objects.map(ChartObject::reference).collect();
        let reason = prepare_deletion(&self.applier.cluster, earlier, &earlier_hooks).await?;
        if reason.is_some() && !is_going {
            return Ok(reason);
        }
        delete_and_wait(self.applier, earlier).await?;
        Ok(None)
    }

    /// Deletes the claim that holds `volume`, if a later hook of the event would replace it anyway.
    /// The new claim could not bind to the old volume.
    async fn delete_claim_of(&self, current: &ScheduledHook, volume: &LiveObject) -> Result<()> {
        let Some(claim) = find_bound_claim(&self.applier.cluster, &volume.target).await? else {
            return Ok(());
        };
        let later_hooks = self
            .hooks
            .iter()
            .filter(|hook| hook.event == current.event)
            .skip_while(|hook| hook.index != current.index)
            .filter(|hook| hook.has_delete_policy(DeletePolicy::BeforeCreation));
        for hook in later_hooks {
            for object in &hook.objects {
                let reference = object.reference();
                let is_the_claim = reference.is_claim()
                    && reference.name == claim.target.name
                    && claim.target.namespace.as_ref() == Some(&reference.namespace);
                if is_the_claim && !self.is_others_data(object, &claim) {
                    self.delete_earlier(hook, object, &claim).await?;
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Whether `live` is a claim or a volume that has the name of the hook's `object` and that no
    /// hook made, such as an ordinary object of an earlier revision.
    fn is_others_data(&self, object: &ChartObject, live: &LiveObject) -> bool {
        if !object.reference().holds_data() || is_being_deleted(&live.json) {
            return false;
        }
        // The items of a hook that is a list have no annotation to tell them by.
        let is_list_item = !is_hook(&object.to_json()) && owning_release(&live.json).is_none();
        !is_hook(&live.json) && !is_list_item && !self.applier.options.delete_data
    }

    /// Whether `object` is a claim that an install hook makes for the chart's ordinary objects,
    /// with no word about deleting it. Its data must outlive a retry, and an uninstall too.
    fn is_for_workloads(&self, hook: &ScheduledHook, object: &ChartObject) -> Result<bool> {
        let claim = object.reference();
        let is_install = matches!(hook.event, HookEvent::PreInstall | HookEvent::PostInstall);
        if !claim.is_claim()
            || !is_install
            || hook.names_delete_policy()
            || self.applier.options.delete_data
        {
            return Ok(false);
        }
        let namespace = &self.applier.key.namespace;
        let may_mount = |document: &str| document.contains("claimName");
        let objects = ChartObject::parse_matching(self.record.manifest(), namespace, may_mount)?;
        Ok(objects.iter().any(|user| {
            user.reference().namespace == claim.namespace
                && mounts_claim(&user.to_json(), &claim.name)
        }))
    }
}

/// Deletes those of the objects whose hook has `policy`. The newest go first, except that claims
/// and volumes go last.
pub async fn delete_by_policy(
    applier: &Applier<'_>,
    created: &[CreatedObject<'_>],
    policy: DeletePolicy,
) -> Result<()> {
    let mut doomed: Vec<_> = created
        .iter()
        .rev()
        .filter(|created| created.hook.has_delete_policy(policy))
        .collect();
    doomed.sort_by_key(|created| deletion_rank(created.object.reference()));

    for created in doomed {
        // It is read again, since a later hook may have put another object in its place.
        let target = created.live.target.clone();
        let Some(json) = applier.cluster.profile_api.get_metadata(&target).await? else {
            continue;
        };
        let live = LiveObject { target, json };
        // A claim that a Job has put there is not the hook's scratch space.
        if created.object.reference().holds_data() && live.uid() != created.live.uid() {
            continue;
        }
        match Box::pin(prepare_deletion(&applier.cluster, &live, &[])).await? {
            Some(reason) => report_kept(applier, &live.target, &reason),
            None => delete_and_wait(applier, &live).await?,
        }
    }
    Ok(())
}

/// Whether `refusal` says that the live object cannot become `object`. Growing a claim is forbidden
/// if its class does not allow that.
fn cannot_be_changed(object: &ChartObject, refusal: &Error) -> bool {
    !refusal.immutable_fields().is_empty()
        || (object.reference().is_claim() && refusal.is_forbidden())
}

async fn delete_and_wait(applier: &Applier<'_>, live: &LiveObject) -> Result<()> {
    let deleter = &applier.deleter;
    deleter
        .delete_and_wait(&live.target, &live.json, DeletionPropagation::Background)
        .await
}

fn report_kept(applier: &Applier<'_>, target: &ApiTarget, reason: &ReasonToStay) {
    let message = format!("kept {target} despite its hook's delete policy, since {reason}");
    applier.reporter.event("Kept", &message);
}
