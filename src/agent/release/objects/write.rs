//! Writes one object, so that whatever Helm 3 can create or change gets through.
//!
//! A server-side apply is tried first, since it knows each kind's schema and who owns each field.
//! But it refuses much that Helm 3's plain creates and patches do not:
//!
//! - a list with two items of one key, such as a variable or a port that is named twice, or with an
//!   item that has no key. Kubernetes 1.25 also refuses such a list in the live object;
//! - unknown fields, and nulls in custom resources;
//! - a change that conflicts with a default, such as the strategy `Recreate`;
//! - an object that is too large together with its `managedFields`;
//! - the kinds of an aggregated API server that does not implement it.
//!
//! Fields are left out where that is enough. After any other refusal, this merges the object itself
//! and sends what Helm 3 would.

use serde_json::{Value, json};
use towline_model::{DriftExclusion, ReleaseKey};

use super::additions::{AddedBy, keep_additions};
use super::blanks::copy_filled_fields;
use super::desired;
use super::dropped::{drops_anything, remove_dropped};
use super::merge::{Merge, OthersItems};
use super::nulls::remove_nulls_of_absent_keys;
use super::refused_fields::RefusedFields;
use crate::release::error::{Error, Result};
use crate::release::helm::ChartObject;
use crate::release::json;
use crate::release::kubernetes::metadata::resource_version;
use crate::release::kubernetes::{ApiServer, ApiTarget, PatchMode, WriteMode, managed_fields};

/// How often an apply is repeated with fewer fields. The API server names only some at a time.
const MAX_APPLY_ROUNDS: usize = 20;
/// How often a patch is made anew because the object has changed since it was read.
const MAX_CONFLICT_RETRIES: usize = 8;

/// Why an object is written.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Purpose {
    #[default]
    Deploy,
    Repair,
    /// Nothing changes, and the answer is the whole object as a repair would leave it.
    Compare,
}

/// One write of one object.
#[derive(Clone, Copy)]
pub struct ObjectWrite<'a> {
    pub api: &'a ApiServer,
    pub key: &'a ReleaseKey,
    pub object: &'a ChartObject,
    pub target: &'a ApiTarget,
    /// The object as the running revision has it.
    pub previous: Option<&'a ChartObject>,
    /// The object as a failed revision since then has it.
    pub attempted: Option<&'a ChartObject>,
    pub exclusions: &'a [DriftExclusion],
    /// Whether fields that the cluster does not know are refused, and not left out.
    pub is_strict: bool,
    pub purpose: Purpose,
}

/// The result of a write.
pub struct Written {
    /// The object, or only its metadata.
    pub answer: Value,
    /// The paths of the fields that were left out, since the cluster does not know them.
    pub unknown_fields: Vec<String>,
    /// Whether edits were left in place that count as drift.
    pub is_partial: bool,
    /// Whether an apply got through, and not a create or a patch.
    pub is_applied_server_side: bool,
}

impl Written {
    /// Describes a write that left nothing out.
    pub fn whole(answer: Value) -> Self {
        Self {
            answer,
            unknown_fields: Vec::new(),
            is_partial: false,
            is_applied_server_side: false,
        }
    }
}

/// Which of the chart's fields a patch sets.
#[derive(Clone, Copy)]
enum PatchScope<'a> {
    AllFields,
    /// All fields, in place of whatever the live object has around these invalid ones.
    ResolvingConflicts(&'a [String], OthersItems),
    /// Only those that the chart has changed, which is how Helm 3 patches a custom resource.
    ChangedFields,
}

impl ObjectWrite<'_> {
    /// Makes the object agree with the chart. `live` is the object or its metadata, if it was read.
    pub async fn send(&self, live: Option<&Value>) -> Result<Written> {
        let mut written = self.send_json(|| self.wanted(live)).await?;
        // Only an upgrade keeps additions that count as drift.
        if let Some(live) = live
            && self.purpose == Purpose::Deploy
            && managed_fields::entries_of_others(live).next().is_some()
        {
            let without_edits = self.wanted_over(live, AddedBy::KnownControllers);
            written.is_partial |= without_edits != self.wanted(Some(live));
        }
        Ok(written)
    }

    /// Creates the object anew, with what others had filled in in its `deleted` predecessor.
    pub async fn send_in_place_of(&self, deleted: &Value) -> Result<Written> {
        self.send_json(|| self.replacement(deleted)).await
    }

    /// Whether the chart has dropped any field of the object since an earlier revision.
    pub fn drops_fields(&self) -> bool {
        self.earlier_versions()
            .filter(|earlier| !earlier.has_same_content(self.object))
            .any(|earlier| {
                let earlier = self.rendered(earlier);
                drops_anything(&earlier, &self.rendered(self.object), self.is_built_in())
            })
    }

    /// Removes the dropped fields from `live`, which is the whole object. The chart's other changes
    /// go in the same patch, so that a workload's pods are replaced only once.
    ///
    /// Returns `false` if the patch is invalid in a way that the write which follows will either
    /// mend or report.
    pub async fn remove_dropped_fields(&self, live: &Value) -> Result<bool> {
        let scope = if self.is_built_in() {
            PatchScope::AllFields
        } else {
            PatchScope::ChangedFields
        };
        match self.patch(live, scope).await {
            Ok(_) => Ok(true),
            // An apply would not meet an immutable field that another manager keeps in place.
            Err(error) if error.is_invalid() && error.immutable_fields().is_empty() => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Returns what is to be sent, given what others have done to the `live` object.
    pub fn wanted(&self, live: Option<&Value>) -> Value {
        match (live, self.purpose) {
            (None, _) => self.rendered(self.object),
            (Some(live), Purpose::Deploy) => self.wanted_over(live, AddedBy::Anyone),
            (Some(live), _) => self.wanted_over(live, AddedBy::KnownControllers),
        }
    }

    fn wanted_over(&self, live: &Value, added_by: AddedBy) -> Value {
        let mut wanted = self.rendered(self.object);
        let previous = self.previous_json();
        let attempted = self.attempted_json();
        desired::preserve_others_changes(&mut wanted, live, &previous, &attempted, self.exclusions);
        keep_additions(&mut wanted, &previous, live, added_by);
        if self.object.may_have_nulls() {
            remove_nulls_of_absent_keys(
                &mut wanted,
                &self.without_dropped(live),
                self.is_built_in(),
            );
        }
        wanted
    }

    /// Returns what is to take the place of the whole `live` object.
    pub fn replacement(&self, live: &Value) -> Value {
        let mut wanted = self.rendered(self.object);
        let earlier = [&self.previous_json(), &self.attempted_json()];
        copy_filled_fields(&mut wanted, &earlier, live);
        wanted
    }

    /// Returns `live` as a patch would leave it, before the API server adds its defaults.
    pub fn merged_with(&self, live: &Value) -> Value {
        self.merge(live, PatchScope::AllFields)
    }

    /// Sends what `wanted` builds. It is built anew for each call, so that it takes no memory while
    /// the API server works.
    async fn send_json(&self, wanted: impl Fn() -> Value) -> Result<Written> {
        let mut refused = RefusedFields::default();
        let mut written = match self.apply(&wanted, &mut refused).await {
            Ok(answer) => Written {
                is_applied_server_side: true,
                ..Written::whole(answer)
            },
            Err(error) if self.must_fail(&error) => return Err(error),
            Err(refusal) => Box::pin(self.send_client_side(&wanted, refusal)).await?,
        };
        written.unknown_fields = refused.unknown;
        Ok(written)
    }

    /// Whether no other way of sending the object is tried after this error.
    fn must_fail(&self, error: &Error) -> bool {
        !error.is_lasting_refusal() || (self.is_strict && !error.undeclared_fields().is_empty())
    }

    /// Makes a server-side apply, and repeats it without the fields that it adds to `refused`.
    async fn apply(
        &self,
        wanted: impl Fn() -> Value,
        refused: &mut RefusedFields,
    ) -> Result<Value> {
        let mode = match self.purpose {
            Purpose::Deploy | Purpose::Repair => WriteMode::Apply,
            Purpose::Compare => WriteMode::DryRun,
        };
        let mut rounds_left = MAX_APPLY_ROUNDS;
        loop {
            let json = refused.remove_from(wanted());
            let refusal = match self.api.write(self.target, json, mode).await {
                Ok(answer) => return Ok(answer),
                Err(refusal) => refusal,
            };
            rounds_left -= 1;
            if rounds_left == 0 || self.must_fail(&refusal) {
                return Err(refusal);
            }
            let sent = refused.remove_from(wanted());
            if !refused.learn(&refusal, sent) {
                return Err(refusal);
            }
        }
    }

    /// Creates or patches the object, after a server-side apply was answered with `refusal`.
    async fn send_client_side(
        &self,
        wanted: impl Fn() -> Value,
        refusal: Error,
    ) -> Result<Written> {
        let live = self.api.get(self.target).await?;
        // Helm 3 sends nothing if there is nothing to change, so no webhook or policy can object.
        if let Some(live) = &live
            && self.merged_with(live) == *live
        {
            return Ok(Written::whole(live.clone()));
        }
        if refusal.unreachable_webhook().is_some() {
            return self.skip_if_unchanged(live).ok_or(refusal);
        }

        let result = match &live {
            Some(live) => self.patch_as_far_as_possible(live).await,
            None if self.purpose == Purpose::Compare => return Err(refusal),
            None => {
                let created = self.api.create(self.target, &wanted()).await;
                created.map(Written::whole)
            }
        };
        // A patch that cannot be decoded is quoted with the whole object, and so with its secrets.
        result.map_err(|error| {
            if error.is_undecodable_patch() {
                refusal
            } else {
                error
            }
        })
    }

    /// Tries ever more careful patches. If all are refused, the error is the first one's.
    async fn patch_as_far_as_possible(&self, live: &Value) -> Result<Written> {
        let refusal = match self.patch(live, PatchScope::AllFields).await {
            Ok(answer) => return Ok(Written::whole(answer)),
            Err(error) if error.is_lasting_refusal() => error,
            Err(error) => return Err(error),
        };

        if !refusal.invalid_fields().is_empty() && refusal.immutable_fields().is_empty() {
            for others_items in [OthersItems::Stay, OthersItems::MayGo] {
                let scope = PatchScope::ResolvingConflicts(refusal.invalid_fields(), others_items);
                if let Ok(answer) = self.patch(live, scope).await {
                    return Ok(Written::whole(answer));
                }
            }
        }
        if self.may_leave_edits()
            && let Ok(answer) = self.patch(live, PatchScope::ChangedFields).await
        {
            return Ok(Written {
                is_partial: true,
                ..Written::whole(answer)
            });
        }
        Err(refusal)
    }

    /// Counts a custom resource as written if the chart has not changed it.
    fn skip_if_unchanged(&self, live: Option<Value>) -> Option<Written> {
        let live = live?;
        let is_unchanged =
            self.may_leave_edits() && self.merge(&live, PatchScope::ChangedFields) == live;
        is_unchanged.then(|| Written {
            is_partial: true,
            ..Written::whole(live)
        })
    }

    /// Whether it is enough to make the chart's own changes. A custom resource's controller may
    /// have made an edit that cannot be undone, such as growing a disk.
    fn may_leave_edits(&self) -> bool {
        // The changes are told from the running revision, so a failed one must add no others.
        let has_no_third_version = match (self.previous, self.attempted) {
            (Some(previous), Some(attempted)) => {
                attempted.has_same_content(previous) || attempted.has_same_content(self.object)
            }
            (previous, _) => previous.is_some(),
        };
        self.purpose == Purpose::Deploy && !self.is_built_in() && has_no_third_version
    }

    /// Patches the object, which was last seen as `live`. Sends nothing if nothing would change.
    async fn patch(&self, live: &Value, scope: PatchScope<'_>) -> Result<Value> {
        let mode = PatchMode {
            is_dry_run: self.purpose == Purpose::Compare,
            is_strict: self.is_strict,
        };
        let mut live = live.clone();
        let mut retries_left = MAX_CONFLICT_RETRIES;
        loop {
            let Some(mut patch) = json::merge_patch(&live, &self.merge(&live, scope)) else {
                return Ok(live);
            };
            // A merge patch replaces lists whole, so it holds only for the version that was read.
            patch["metadata"]["resourceVersion"] = resource_version(&live).clone();
            match self.api.patch(self.target, &patch, mode).await {
                Err(conflict) if conflict.is_conflict() && retries_left > 0 => {
                    retries_left -= 1;
                    live = self.api.get(self.target).await?.ok_or(conflict)?;
                }
                result => return result,
            }
        }
    }

    /// Changes who owns the fields of an object, given its `metadata`, and returns the new
    /// metadata. `change` gives the new `managedFields`, or `None` to leave them.
    pub async fn change_owners(
        &self,
        mut metadata: Value,
        change: fn(&Value) -> Option<Vec<Value>>,
    ) -> Result<Value> {
        let mut retries_left = MAX_CONFLICT_RETRIES;
        while let Some(entries) = change(&metadata) {
            let patch = json!({"metadata": {
                "managedFields": entries,
                "resourceVersion": resource_version(&metadata),
            }});
            match self.api.merge(self.target, &patch).await {
                Err(conflict) if conflict.is_conflict() && retries_left > 0 => {
                    retries_left -= 1;
                    metadata = self.api.get_metadata(self.target).await?.ok_or(conflict)?;
                }
                result => return result,
            }
        }
        Ok(metadata)
    }

    /// Makes the applied fields Helm's alone. Helm 4 would otherwise report a conflict with the
    /// patches that were sent under its own name.
    pub async fn drop_other_helm_managers(&self, answer: Value) -> Result<Value> {
        self.change_owners(answer, managed_fields::without_other_helm_entries)
            .await
    }

    fn merge(&self, live: &Value, scope: PatchScope<'_>) -> Value {
        let wanted = self.wanted(Some(live));
        let remaining = self.without_dropped(live);
        let merge = Merge::new(self.is_built_in());
        match scope {
            PatchScope::AllFields => merge.all_fields(&remaining, &wanted),
            PatchScope::ResolvingConflicts(fields, others_items) => merge
                .resolving(fields, others_items)
                .all_fields(&remaining, &wanted),
            PatchScope::ChangedFields => {
                merge.changed_fields(&remaining, &self.previous_json(), &wanted)
            }
        }
    }

    /// Returns `live` without the fields that the chart has dropped.
    fn without_dropped(&self, live: &Value) -> Value {
        // Unlike what is wanted, this lacks only what the chart itself lacks.
        let complete = self.replacement(live);
        let mut remaining = live.clone();
        for earlier in self.earlier_versions() {
            let mut earlier = self.rendered(earlier);
            desired::disown_others_fields(&mut earlier, live, self.exclusions);
            remove_dropped(&mut remaining, &earlier, &complete, self.is_built_in());
        }
        remaining
    }

    fn earlier_versions(&self) -> impl Iterator<Item = &ChartObject> {
        self.previous.into_iter().chain(self.attempted)
    }

    fn previous_json(&self) -> Value {
        self.previous
            .map_or(Value::Null, |previous| self.rendered(previous))
    }

    fn attempted_json(&self) -> Value {
        self.attempted
            .map_or(Value::Null, |attempted| self.rendered(attempted))
    }

    fn rendered(&self, object: &ChartObject) -> Value {
        desired::as_rendered(object, self.target, self.key)
    }

    fn is_built_in(&self) -> bool {
        !self.target.is_custom_resource()
    }
}
