//! Finds out what in a render came from a Secret, however the chart encoded it.
//!
//! The chart is rendered once more, with a decoy in the place of each secret value. A word that
//! both renders have cannot depend on a secret, and every other word is masked. If the chart
//! refuses the decoys, only the words of its own files and of the other values are known to be
//! public.

use serde_json::Value;
use towline_model::{PlainObjects, Release, ReleaseKey, Sensitive, ValuesReuse};
use towline_render::chart::{self, Chart, RenderRequest, RenderedChart};
use towline_render::yaml;

use super::source::{RenderSource, RenderableChart};
use super::templates::ChartRenderer;
use crate::release::concurrency::run_blocking_on_compressed;
use crate::release::error::Result;
use crate::release::helm::{NextRevision, ReleaseRecords, Revision, values};
use crate::release::masking::{
    MIN_WHOLE_WORD_BYTES, Masks, PublicWords, WordOrigin, decoy, for_each_word,
};

/// What a chart makes of a release without knowing its secrets.
pub struct DecoyRender {
    pub outcome: std::result::Result<RenderedChart, chart::Error>,
    /// The decoys that stood in for the release's secrets.
    pub decoys: Vec<String>,
    /// The values that the chart was given, or the plain objects, as YAML.
    values: String,
}

impl DecoyRender {
    /// Adds all that the chart was given to `public`. None of it is secret.
    pub fn add_inputs_to(&self, public: &mut PublicWords, source: &RenderSource<'_>) {
        public.add(&self.values);
        if let Ok(chart) = source.load_recorded_chart() {
            public.add_chart_files(&chart);
        }
    }
}

/// Whether a Secret may have gone into a render of `release` that `renderer` has made.
pub fn may_have_read_secrets(renderer: &ChartRenderer<'_>, release: &Release) -> bool {
    release.has_secrets()
        || renderer.has_looked_up_secret()
        || !masks_of_reused_values(renderer).is_empty()
}

/// Values that an upgrade reuses may be from a Secret that the profile no longer names. Only the
/// masks of the last revision can still tell.
fn masks_of_reused_values(renderer: &ChartRenderer<'_>) -> Masks {
    if renderer.options.reuse == ValuesReuse::Nothing {
        return Masks::default();
    }
    renderer.reporter.redactor().masks().for_storage()
}

/// Renders the release with a decoy in the place of each secret.
pub async fn render_with_decoys(
    renderer: &ChartRenderer<'_>,
    release: &Release,
    source: &RenderSource<'_>,
    next: &NextRevision,
) -> Result<DecoyRender> {
    let secrets = secrets_of(release, renderer.key);
    match source {
        RenderSource::Chart(chart) => {
            render_chart_with_decoys(renderer, release, chart, next, &secrets).await
        }
        RenderSource::Objects(objects) => {
            Ok(source.run_blocking(|| render_objects_with_decoys(objects, &secrets)))
        }
    }
}

/// The decoys go into the chart's values and into its lookups.
async fn render_chart_with_decoys(
    renderer: &ChartRenderer<'_>,
    release: &Release,
    chart: &RenderableChart<'_>,
    next: &NextRevision,
    secrets: &[&str],
) -> Result<DecoyRender> {
    let real_values = values::to_render(chart.values, next.base.as_ref(), renderer.options.reuse)?;
    let mut values = values::parse(&real_values)?;
    if !release.content.site_values().is_empty() {
        replace_keys_unknown_to_chart(&mut values, secrets, &chart.archive);
    }
    decoy::replace_secret_values(&mut values, secrets, &masks_of_reused_values(renderer));
    let values = yaml::to_flow(&values);

    let inputs = renderer
        .inputs(next, renderer.cluster.discovery_since)
        .await?;
    let request = RenderRequest {
        inputs: &inputs,
        archive: &chart.archive,
        values: &values,
    };
    let outcome = renderer
        .render_with_decoy_lookups(chart.renderer, request)
        .await;
    Ok(DecoyRender {
        outcome,
        decoys: secrets.iter().copied().map(decoy::decoy_for).collect(),
        values,
    })
}

fn render_objects_with_decoys(objects: &PlainObjects, secrets: &[&str]) -> DecoyRender {
    let mut by_id = objects.by_id().clone();
    for text in by_id.values_mut() {
        decoy::replace_secrets_in_text(text, secrets, &Masks::default());
    }
    let objects = objects.with_objects(by_id);
    DecoyRender {
        outcome: objects.to_manifest(),
        decoys: secrets.iter().copied().map(decoy::decoy_for).collect(),
        values: yaml::to_flow(&objects.carrier_values()),
    }
}

/// Returns the release's secret values, without those that say nothing.
fn secrets_of<'a>(release: &'a Release, key: &ReleaseKey) -> Vec<&'a str> {
    let public = ["true", "false", key.name.as_str(), key.namespace.as_str()];
    release
        .secrets
        .iter()
        .flat_map(Sensitive::expose)
        .map(String::as_str)
        .filter(|secret| !public.contains(secret))
        .collect()
}

/// A SiteSecret holds a whole values file, whose keys may be secret too.
fn replace_keys_unknown_to_chart(values: &mut Value, secrets: &[&str], archive: &[u8]) {
    let mut chart_words = PublicWords::default();
    run_blocking_on_compressed(archive.len(), || {
        if let Ok(chart) = Chart::load(archive) {
            chart_words.add_chart_files(&chart);
        }
    });
    decoy::replace_secret_keys(values, secrets, &|key| chart_words.covers(key));
}

/// Adds to the reporter's masks what in `real`, a render or its error, came from a secret.
pub async fn learn_masks(
    renderer: &ChartRenderer<'_>,
    release: &Release,
    source: &RenderSource<'_>,
    next: &NextRevision,
    real: &Result<RenderedChart>,
) -> Result<()> {
    let decoy = render_with_decoys(renderer, release, source, next).await?;
    source.run_blocking(|| {
        let mut public = names_shown_by_hub(release, renderer.key);
        match &decoy.outcome {
            Ok(rendered) => {
                for text in rendered.manifest_and_hooks() {
                    public.add(&text);
                }
            }
            Err(error) => public.add(&error.to_string()),
        }
        if decoy.outcome.is_err() || real.is_err() {
            decoy.add_inputs_to(&mut public, source);
        }

        let mut redactor = renderer.reporter.redactor();
        match real {
            Ok(rendered) => {
                for text in rendered.manifest_and_hooks() {
                    mask_words_of_manifest(redactor.masks_mut(), &text, &public);
                }
            }
            Err(error) => mask_words_of_error(redactor.masks_mut(), &error.cause, &public),
        }
    });
    Ok(())
}

/// Works out the masks of a release that runs and whose masks were never stored, as after an
/// adoption or the loss of its ledger.
pub async fn compute_masks(
    renderer: &ChartRenderer<'_>,
    records: &ReleaseRecords,
    release: &Release,
    source: &RenderSource<'_>,
) -> Result<Masks> {
    let history = records.history().await?;
    if let Some(running) = history.running_record() {
        let record = records.read(running).await?;
        let real = Ok(RenderedChart {
            manifest: record.manifest().to_owned(),
            hooks: record.hooks(),
            ..RenderedChart::default()
        });
        let next = NextRevision::dry_run(Revision::of(running).number, Some(record), Vec::new());
        learn_masks(renderer, release, source, &next, &real).await?;
    }
    Ok(renderer.reporter.redactor().masks().for_storage())
}

fn names_shown_by_hub(release: &Release, key: &ReleaseKey) -> PublicWords {
    let mut public = PublicWords::default();
    public.add(&key.to_string());
    public.add_chart_name(release);
    for object_id in release.content.object_ids() {
        public.add(object_id);
    }
    public
}

fn mask_words_of_manifest(masks: &mut Masks, manifest: &str, public: &PublicWords) {
    for document in manifest.split("\n---\n") {
        let origin = if document
            .lines()
            .any(|line| line.trim_end() == "kind: Secret")
        {
            WordOrigin::SecretObject
        } else {
            WordOrigin::Elsewhere
        };
        for_each_word(document, |word| {
            if !public.contains(word) {
                masks.add_word(word, origin);
            }
        });
    }
}

fn mask_words_of_error(masks: &mut Masks, message: &str, public: &PublicWords) {
    for_each_word(message, |word| {
        // The renderer's own line and column numbers are in no chart.
        let is_position =
            word.len() < MIN_WHOLE_WORD_BYTES && word.bytes().all(|byte| byte.is_ascii_digit());
        if !is_position && !public.contains(word) {
            masks.add_word(word, WordOrigin::Elsewhere);
        }
    });
}
