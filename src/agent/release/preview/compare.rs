//! What a change would do to a release's objects, as a diff from its deployed revision. It writes nothing.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::patch::apply_patches;
use towline_model::{DocumentId, Release};

use super::diff::{Masking, PublicLines};
use super::object::Object;
use super::prepare::Place;
use super::record::{compute, revision};
use super::{Ledger, Result, Session, Source, decide};

/// An entry of the stored assignment from which the deployed revision may be.
pub struct Earlier<'a> {
    pub release: &'a Release,
    /// `None` if its chart or its SiteSecrets are not to be had.
    pub source: Option<Source<'a>>,
}

impl Session<'_> {
    /// Without a release to come, it is uninstalled.
    pub async fn preview(
        &self,
        coming: Option<(&Release, Source<'_>)>,
        earlier: &[Earlier<'_>],
    ) -> Result<String> {
        Box::pin(self.compare(coming, earlier))
            .await
            .map_err(|error| self.conclude(error))
    }

    async fn compare(
        &self,
        coming: Option<(&Release, Source<'_>)>,
        earlier: &[Earlier<'_>],
    ) -> Result<String> {
        let history = self.history().await?;
        let mut diff = String::new();
        if let Some(release) = coming
            .as_ref()
            .map(|(release, _)| *release)
            .or(earlier.first().map(|one| one.release))
        {
            let ledger = Ledger::load(&self.site.store, self.key, &release.profile).await?;
            self.recall_masks(&ledger);
            if coming.is_some()
                && let Some(manager) = Box::pin(self.other_manager(&ledger, &history)).await?
            {
                diff += &format!("# {manager} manages this release, so it would be Blocked\n");
            }
        }
        let revisions = Vec::from_iter(history.records.iter().map(revision));
        let base = match decide::base(&revisions) {
            Some(at) => Some(self.records.read(&history.records[at]).await?),
            None => None,
        };
        let running = base
            .as_ref()
            .map_or(Ok(Vec::new()), |base| base.objects(self.key))?;
        if let Some(base) = &base {
            self.learn_secrets(base, &running);
        }
        let place = Place::after(
            revisions.last().map_or(0, |last| last.number),
            base,
            running,
        );

        let mut wanted = Vec::new();
        if let Some((release, source)) = &coming {
            let (candidate, definitions) = self.render(release, source, &place, self.since).await?;
            for definition in definitions
                .objects
                .into_iter()
                .filter(|_| place.base.is_none() || self.options.upgrade_crds)
            {
                if self.options.upgrade_crds || self.find_live(definition.name()).await?.is_none() {
                    wanted.push(definition);
                }
            }
            wanted.extend(candidate.objects);
        }
        let public = self
            .public_lines(coming.as_ref(), earlier, &place, &wanted)
            .await?;
        let redactor = self.redactor();
        let masking = Masking {
            redactor: &redactor,
            public: public.as_ref(),
        };
        let [old, new] = [&place.running, &wanted].map(|objects| {
            BTreeMap::from_iter(objects.iter().map(|object| (title(object), object)))
        });
        for title in BTreeSet::from_iter(old.keys().chain(new.keys())) {
            let sides = [old.get(title), new.get(title)];
            let name = sides
                .iter()
                .flatten()
                .next()
                .map_or("", |object| object.name().name.as_str());
            let shown_title = masking.title(title, name);
            let stays = |object: &&Object| {
                object.entry.keep
                    || (object.name().holds_data()
                        && !(coming.is_none() && self.options.delete_data))
            };
            if sides[1].is_none() && (sides[0].is_some_and(stays) || self.spared.contains(title)) {
                diff += &format!("# {shown_title} leaves the release, and is kept\n");
            } else {
                diff += &masking.diff(
                    &shown_title,
                    sides.map(|side| side.map(|object| object.value()).unwrap_or_default()),
                );
            }
        }
        Ok(diff)
    }

    /// What may be shown of both sides. `None` if no Secret went into either.
    async fn public_lines(
        &self,
        coming: Option<&(&Release, Source<'_>)>,
        earlier: &[Earlier<'_>],
        place: &Place,
        wanted: &[Object],
    ) -> Result<Option<PublicLines>> {
        let coming = coming.map(|(release, source)| (*release, Some(source)));
        let entries = Vec::from_iter(
            coming
                .into_iter()
                .chain(earlier.iter().map(|one| (one.release, one.source.as_ref()))),
        );
        let had_secrets = !self.redactor().masks().is_empty();
        if !had_secrets
            && !entries
                .iter()
                .any(|(release, _)| self.has_read_secrets(release))
        {
            return Ok(None);
        }
        let mut public = PublicLines::default();
        for (release, source) in entries {
            public.add_names(release);
            let Some(source) = source else { continue };
            let mut decoy = Box::pin(self.render_decoy(release, source, place)).await?;
            let mut redactor = self.redactor().clone();
            decoy
                .decoys
                .iter()
                .for_each(|text| redactor.add(text, true));
            compute(8 * source.archive.len(), || {
                let objects = decoy.outcome.as_mut().ok().and_then(|rendered| {
                    let namespace = &self.key.namespace;
                    apply_patches(rendered, release.patches.expose(), namespace.as_str(), true)
                        .ok()?;
                    Object::all(&rendered.manifest, namespace, |_| true).ok()
                });
                match objects {
                    Some(objects) => public.add_objects(&objects, redactor),
                    None => public.words.add_inputs(source.archive, &decoy),
                }
            });
        }
        // The files of `crds/` are no templates.
        let definitions = Vec::from_iter(wanted.iter().filter(|object| !object.is_owned).cloned());
        public.add_objects(&definitions, self.redactor().clone());
        // Nobody knows where the values of a person's revision came from, but its chart's own text is no secret.
        if let Some(base) = place
            .base
            .as_ref()
            .filter(|base| !revision(base.stored()).ours)
        {
            public.words.add(&base.chart_text());
        }
        Ok(Some(public))
    }
}

fn title(object: &Object) -> String {
    let name = object.name();
    DocumentId::new(name.group(), &name.kind, &name.namespace, &name.name).to_string()
}
