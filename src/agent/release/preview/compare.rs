//! Compares what a release would become with its deployed revision.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::patch::apply_patches;
use towline_model::{Release, ReleaseOptions};
use towline_render::chart::RenderedChart;

use super::diff::MaskedDiff;
use super::public_lines::PublicLines;
use crate::release::attempt::Reporter;
use crate::release::error::Result;
use crate::release::helm::{ChartObject, NextRevision, ReleaseRecords};
use crate::release::kubernetes::{ClusterAccess, StateStore};
use crate::release::operations::{Candidate, Operation, TakeoverCheck, read_base};
use crate::release::render::{
    ChartRenderer, RenderSource, may_have_read_secrets, render_revision, render_with_decoys,
};
use crate::release::state::Ledger;

/// A release in the stored assignment, from which the deployed revision may have been rendered.
pub struct EarlierRelease<'a> {
    pub release: &'a Release,
    /// This is `None` if its chart or its SiteSecrets are not available.
    pub source: Option<RenderSource<'a>>,
}

/// Previews changes to one release.
pub struct Previewer<'a> {
    pub cluster: ClusterAccess<'a>,
    pub options: &'a ReleaseOptions,
    pub reporter: &'a Reporter<'a>,
    pub records: &'a ReleaseRecords,
    pub store: &'a StateStore,
    pub renderer: ChartRenderer<'a>,
    pub takeover: TakeoverCheck<'a>,
    /// The ids of objects that would not be deleted, since they pass to another profile.
    pub spared_ids: &'a BTreeSet<String>,
}

/// A release that one side of the diff is or may be rendered from.
struct DiffInput<'a> {
    release: &'a Release,
    source: Option<&'a RenderSource<'a>>,
}

/// One object before and after the change. At least one of the two exists.
#[derive(Default)]
struct ObjectChange<'a> {
    old: Option<&'a ChartObject>,
    new: Option<&'a ChartObject>,
}

impl Previewer<'_> {
    /// Returns the diff from the deployed revision to the `coming` release. Without one, it is the
    /// diff of an uninstall.
    pub async fn preview(
        &self,
        coming: Option<(&Release, RenderSource<'_>)>,
        earlier: &[EarlierRelease<'_>],
    ) -> Result<String> {
        let inputs = diff_inputs(coming.as_ref(), earlier);
        let history = self.records.history().await?;
        let mut diff = String::new();
        if let Some(input) = inputs.first() {
            let ledger =
                Ledger::load(self.store, self.records.key(), &input.release.profile).await?;
            self.reporter.add_stored_masks(ledger.masks.as_ref());
            if coming.is_some()
                && let Some(controller) =
                    Box::pin(self.takeover.other_controller(&ledger, &history)).await?
            {
                diff += &format!("# {controller} manages this release, so it would be Blocked\n");
            }
        }

        let (base, base_objects) =
            read_base(self.records, self.reporter, history.running_record()).await?;
        let last_number = history.latest_revision().map_or(0, |latest| latest.number);
        let next = NextRevision::dry_run(last_number, base, base_objects);
        let wanted = match &coming {
            Some((release, source)) => self.render_wanted(release, source, &next).await?,
            None => Vec::new(),
        };
        let public = self.public_lines(&inputs, &next, &wanted).await?;

        let redactor = self.reporter.redactor();
        let masked = MaskedDiff {
            redactor: &redactor,
            public: public.as_ref(),
        };
        let deletes_data = coming.is_none() && self.options.delete_data;
        for change in pair_objects(&next.base_objects, &wanted) {
            let Some(object) = change.old.or(change.new) else {
                continue;
            };
            let title = masked.title(object.reference());
            let is_kept = object.entry.has_keep_policy
                || (object.reference().holds_data() && !deletes_data)
                || self.spared_ids.contains(&object.reference().id());
            if change.new.is_none() && is_kept {
                diff += &format!("# {title} leaves the release, and is kept\n");
            } else {
                let old = change.old.map(ChartObject::to_json).unwrap_or_default();
                let new = change.new.map(ChartObject::to_json).unwrap_or_default();
                diff += &masked.diff(&title, &old, &new);
            }
        }
        Ok(diff)
    }

    /// Returns the objects that deploying `release` would write, without its hooks.
    async fn render_wanted(
        &self,
        release: &Release,
        source: &RenderSource<'_>,
        next: &NextRevision,
    ) -> Result<Vec<ChartObject>> {
        let since = self.cluster.discovery_since;
        let rendered = render_revision(&self.renderer, release, source, next, since).await?;
        let operation = Operation::for_render(next);
        let key = self.records.key();
        let candidate =
            Candidate::new(rendered.record, operation, key, self.options, self.reporter)?;

        let mut wanted = Vec::new();
        for crd in rendered.crds.objects {
            if self.options.upgrade_crds || self.cluster.find_live(crd.reference()).await?.is_none()
            {
                wanted.push(crd);
            }
        }
        wanted.extend(candidate.objects);
        Ok(wanted)
    }

    /// Works out what may be shown of both sides. Returns `None` if no Secret went into either.
    async fn public_lines(
        &self,
        inputs: &[DiffInput<'_>],
        next: &NextRevision,
        wanted: &[ChartObject],
    ) -> Result<Option<PublicLines>> {
        let has_masks = !self.reporter.redactor().masks().is_empty();
        let has_read_secrets = inputs
            .iter()
            .any(|input| may_have_read_secrets(&self.renderer, input.release));
        if !has_masks && !has_read_secrets {
            return Ok(None);
        }

        let mut public = PublicLines::default();
        for input in inputs {
            public.add_names(input.release);
            if let Some(source) = input.source {
                Box::pin(self.add_decoy_render(&mut public, input.release, source, next)).await?;
            }
        }
        // The files of `crds/` are not templates, so no secret can get into them.
        let crds: Vec<_> = wanted
            .iter()
            .filter(|object| !object.is_owned)
            .cloned()
            .collect();
        public.add_objects(&crds, self.reporter.redactor().clone());
        // Nobody knows where the values of a person's revision came from, but its chart's own text
        // is no secret.
        if let Some(base) = &next.base
            && !base.revision().is_by_towline
        {
            public.words.add(&base.chart_text());
        }
        Ok(Some(public))
    }

    async fn add_decoy_render(
        &self,
        public: &mut PublicLines,
        release: &Release,
        source: &RenderSource<'_>,
        next: &NextRevision,
    ) -> Result<()> {
        let mut render = render_with_decoys(&self.renderer, release, source, next).await?;
        let mut redactor = self.reporter.redactor().clone();
        for decoy in &render.decoys {
            redactor.add_secret(decoy);
        }
        source.run_blocking(|| {
            if let Ok(rendered) = &mut render.outcome
                && let Some(objects) = self.patch_and_parse(rendered, release)
            {
                public.add_objects(&objects, redactor);
            } else {
                render.add_inputs_to(&mut public.words, source);
            }
        });
        Ok(())
    }

    fn patch_and_parse(
        &self,
        rendered: &mut RenderedChart,
        release: &Release,
    ) -> Option<Vec<ChartObject>> {
        let namespace = &self.records.key().namespace;
        // A diff shows no hooks.
        let skips_hooks = true;
        apply_patches(
            rendered,
            release.patches.expose(),
            namespace.as_str(),
            skips_hooks,
        )
        .ok()?;
        ChartObject::parse_all(&rendered.manifest, namespace).ok()
    }
}

/// Lists the coming release, if there is one, and then the earlier ones.
fn diff_inputs<'a>(
    coming: Option<&'a (&Release, RenderSource<'_>)>,
    earlier: &'a [EarlierRelease<'_>],
) -> Vec<DiffInput<'a>> {
    let mut inputs = Vec::new();
    if let Some((release, source)) = coming {
        let source = Some(source);
        inputs.push(DiffInput { release, source });
    }
    for stored in earlier {
        inputs.push(DiffInput {
            release: stored.release,
            source: stored.source.as_ref(),
        });
    }
    inputs
}

/// Pairs the objects that have the same id, and sorts the pairs by it.
fn pair_objects<'a>(old: &'a [ChartObject], new: &'a [ChartObject]) -> Vec<ObjectChange<'a>> {
    let mut changes = BTreeMap::<_, ObjectChange>::new();
    for object in old {
        changes.entry(object.reference().id()).or_default().old = Some(object);
    }
    for object in new {
        changes.entry(object.reference().id()).or_default().new = Some(object);
    }
    changes.into_values().collect()
}
