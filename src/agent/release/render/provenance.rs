//! Finds out what in a render came from a Secret, however the chart encoded it.
//!
//! The chart is rendered once more, with a decoy in place of each secret value. What both renders have cannot depend on
//! a secret, and all else is masked. If the chart refuses the decoys, only the words of its own files and of the other
//! values are known to be public.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::Value;
use towline_model::{Release, Sensitive, ValuesReuse};
use towline_render::chart::{Chart, RenderRequest, Rendered};
use towline_render::yaml;

use super::masks::each_word;
use super::prepare::Place;
use super::record::compute;
use super::redact::MASKED_AS_WORD;
use super::{Error, Ledger, Masks, Result, Session, Source, decide, decoy, record};

/// What a chart makes of a release without knowing its secrets.
pub(super) struct DecoyRender {
    pub outcome: std::result::Result<Rendered, String>,
    /// The values that it was given, as YAML.
    values: String,
    /// The decoys themselves.
    pub decoys: Vec<String>,
}

/// Words that are known not to have come from a Secret.
#[derive(Default)]
pub(super) struct PublicWords(HashSet<String>);

impl PublicWords {
    pub fn add(&mut self, text: &str) {
        each_word(text, |word| {
            if !self.0.contains(word) {
                self.0.insert(word.to_owned());
            }
        });
    }

    /// All that the chart was given, apart from the secrets.
    pub fn add_inputs(&mut self, archive: &[u8], decoy: &DecoyRender) {
        self.add(&decoy.values);
        self.add_chart(archive);
    }

    fn add_chart(&mut self, archive: &[u8]) {
        let Ok(chart) = Chart::load(archive) else {
            return;
        };
        for (path, bytes) in chart.all_files() {
            self.add(path);
            self.add(&String::from_utf8_lossy(bytes));
        }
    }

    pub fn covers(&self, text: &str) -> bool {
        let mut covers = true;
        each_word(text, |word| covers &= self.0.contains(word));
        covers
    }
}

impl Session<'_> {
    pub(super) fn recall_masks(&self, ledger: &Ledger) {
        if let Some(masks) = &ledger.masks {
            self.redactor().masks_mut().recall(masks);
        }
    }

    /// Whether a Secret may have gone into a render of `release` that has been made.
    pub(super) fn has_read_secrets(&self, release: &Release) -> bool {
        release.has_secrets()
            || self.has_looked_up_secret.load(Relaxed)
            || !self.masks_of_reused_values().is_empty()
    }

    /// Values that an upgrade takes over from the last revision may be from a Secret that the profile no longer names.
    fn masks_of_reused_values(&self) -> Masks {
        if self.options.reuse == ValuesReuse::Nothing {
            Masks::default()
        } else {
            self.redactor().masks().bounded()
        }
    }

    pub(super) async fn render_decoy(
        &self,
        release: &Release,
        source: &Source<'_>,
        place: &Place,
    ) -> Result<DecoyRender> {
        let is_public = |text: &&str| {
            [
                "true",
                "false",
                self.key.name.as_str(),
                self.key.namespace.as_str(),
            ]
            .contains(text)
        };
        let secrets = release
            .secrets
            .iter()
            .flat_map(Sensitive::expose)
            .map(String::as_str);
        let secrets = Vec::from_iter(secrets.filter(|text| !is_public(text)));
        let real = self.values_to_render(release, place)?;
        let parsed = yaml::parse_mapping(&real, &mut yaml::Budget::default());
        let mut values =
            Value::from(parsed.map_err(|error| Error::new("cannot read the values", error))?);
        if !release.site_values.is_empty() {
            let mut known = PublicWords::default();
            compute(8 * source.archive.len(), || known.add_chart(source.archive));
            decoy::replace_secret_keys(&mut values, &secrets, &|key| known.covers(key));
        }
        decoy::replace_secrets(&mut values, &secrets, &self.masks_of_reused_values());
        let values = yaml::to_flow(&values);

        let lookup = |query| async move {
            let mut found = self
                .lookup(query)
                .await
                .map_err(|error| error.to_string())?;
            decoy::replace_secret_data(&mut found);
            Ok(found)
        };
        let inputs = self.render_inputs(place, self.since).await?;
        let request = RenderRequest {
            inputs: &inputs,
            archive: source.archive,
            values: &values,
        };
        let outcome = Box::pin(source.renderer.render_as(
            &self.options.service_account,
            request,
            lookup,
        ))
        .await;
        let decoys = secrets.into_iter().map(decoy::stand_in).collect();
        Ok(DecoyRender {
            outcome: outcome.map_err(|error| error.0),
            values,
            decoys,
        })
    }

    /// Teaches the redactor what in `real` is secret.
    pub(super) async fn learn_derived_secrets(
        &self,
        release: &Release,
        source: &Source<'_>,
        place: &Place,
        real: std::result::Result<&Rendered, &Error>,
    ) -> Result<()> {
        let decoy = self.render_decoy(release, source, place).await?;
        compute(8 * source.archive.len(), || {
            let mut public = self.public_names(release);
            match &decoy.outcome {
                Ok(rendered) => rendered.texts().for_each(|text| public.add(&text)),
                Err(error) => public.add(error),
            }
            if decoy.outcome.is_err() || real.is_err() {
                public.add_inputs(source.archive, &decoy);
            }
            let mut redactor = self.redactor();
            let masks = redactor.masks_mut();
            match real {
                Ok(rendered) => rendered
                    .texts()
                    .for_each(|text| add_secret_words(masks, &text, &public)),
                Err(error) => each_word(&error.cause, |word| {
                    // The renderer's own line numbers are in no chart.
                    let is_position = word.len() < MASKED_AS_WORD
                        && word.bytes().all(|byte| byte.is_ascii_digit());
                    if !is_position && !public.0.contains(word) {
                        masks.add_word(word, false);
                    }
                }),
            }
        });
        Ok(())
    }

    /// The names that the hub shows anyway.
    pub(super) fn public_names(&self, release: &Release) -> PublicWords {
        let mut public = PublicWords::default();
        public.add(&format!(
            "{} {} {}",
            self.key, release.chart.name, release.chart.version
        ));
        release.resources().keys().for_each(|id| public.add(id));
        public
    }

    /// For a release that runs and whose masks were never stored, as after an adoption or the loss of its ledger.
    pub async fn find_masks(&self, release: &Release, source: Source<'_>) -> Result<Masks> {
        let finding = async {
            let history = self.history().await?.records;
            let revisions = Vec::from_iter(history.iter().map(record::revision));
            let Some(running) = decide::base(&revisions) else {
                return Ok(());
            };
            let record = self.records.read(&history[running]).await?;
            let real = Rendered {
                manifest: record.manifest().to_owned(),
                hooks: record.hooks(),
                ..Rendered::default()
            };
            let place = Place::after(revisions[running].number, Some(record), Vec::new());
            self.learn_derived_secrets(release, &source, &place, Ok(&real))
                .await
        };
        Box::pin(finding)
            .await
            .map_err(|error| self.conclude(error))?;
        Ok(self.redactor().masks().bounded())
    }
}

fn add_secret_words(masks: &mut Masks, manifest: &str, public: &PublicWords) {
    for document in manifest.split("\n---\n") {
        let is_secret = document
            .lines()
            .any(|line| line.trim_end() == "kind: Secret");
        each_word(document, |word| {
            if !public.0.contains(word) {
                masks.add_word(word, is_secret);
            }
        });
    }
}
