//! Expands a profile's `helmCharts` for one cluster.

use serde::Deserialize;
use serde_json::Value;
use towline_model::{
    ChartAction, ChartEntry, ChartRequest, DataReference, DocumentId, HelmChart, Invalid,
    Namespace, ProfileFeature, ReferenceKind, ReleaseKey, ReleaseOptions, SecretName, Sensitive,
    SignatureVerification, Values, checks_for_feature, is_template, manifest,
};
use towline_render::yaml;

use super::error::{ErrorDetail, ExpandError, SelectedByName};
use super::output::{ExpandedContent, ExpandedEntry, ExpandedRelease, Expansion};
use super::patches::ProfilePatches;
use super::references::{SourceOrder, SourceText};
use super::scope::ExpansionScope;

/// A text of this size or more is not taken for a signer's public key.
const MAX_SIGNER_KEY_BYTES: usize = 4_096;

impl ExpansionScope<'_> {
    /// Expands every entry of `helmCharts`. If `patches` is an error, every release has that error.
    pub fn expand_charts(&mut self, patches: &Result<ProfilePatches, ExpandError>) -> Expansion {
        let profile = self.profile();
        let mut expansion = Expansion::default();

        for (index, entry) in profile.spec.helm_charts.iter().enumerate() {
            self.may_hold_secret = patches
                .as_ref()
                .is_ok_and(|patches| patches.may_hold_secret);

            let chart = match self.render_entry(index, entry, &expansion) {
                Ok(chart) => chart,
                Err(error) => {
                    // A missing template resource is the likelier cause, so that error comes first.
                    let error = patches.as_ref().err().cloned().unwrap_or(error);
                    self.add_failed_entry(entry, error, &mut expansion);
                    continue;
                }
            };

            if chart.helm_chart_action == ChartAction::Uninstall {
                let options = profile.apply_to_options(chart.options.to_release_options());
                expansion.uninstalls.push((chart.release_key(), options));
                continue;
            }

            // An earlier entry without a name holds back every chart after it.
            let release = match (&expansion.unnamed_entry_error, patches) {
                (Some(error), _) | (None, Err(error)) => Err(error.clone()),
                (None, Ok(patches)) => self.expand_release(entry, &chart, patches),
            };
            expansion.entries.push(ExpandedEntry {
                key: chart.release_key(),
                chart: chart.request(None).name,
                version: chart.chart_version.clone(),
                release,
            });
        }
        expansion
    }

    /// Renders the entry's fields, and checks that no entry in `earlier` is for the same release.
    fn render_entry(
        &mut self,
        index: usize,
        entry: &ChartEntry,
        earlier: &Expansion,
    ) -> Result<HelmChart, ExpandError> {
        let chart = match entry {
            ChartEntry::Plain(chart) => HelmChart::clone(chart),
            ChartEntry::Templated(fields) => self.render_fields(index, fields.expose().clone())?,
        };
        let key = chart.release_key();
        if earlier.lists(&key) {
            return Err(ExpandError::DuplicateRelease { index, key });
        }
        Ok(chart)
    }

    /// Records an entry that could not be rendered, under its release's key if that can be found.
    fn add_failed_entry(
        &mut self,
        entry: &ChartEntry,
        error: ExpandError,
        expansion: &mut Expansion,
    ) {
        match self.render_release_key(entry) {
            Some(key) if !expansion.lists(&key) => expansion.entries.push(ExpandedEntry {
                key,
                chart: String::new(),
                version: String::new(),
                release: Err(error),
            }),
            _ => {
                expansion.unnamed_entry_error.get_or_insert(error);
            }
        }
    }

    /// Renders only the release's namespace and name, for an entry whose other fields may be wrong.
    fn render_release_key(&mut self, entry: &ChartEntry) -> Option<ReleaseKey> {
        let ChartEntry::Templated(fields) = entry else {
            return None;
        };
        let mut render_field = |field: &str| {
            let template = fields.expose()[field].as_str()?;
            self.render(field, template).ok()
        };
        let namespace = render_field("releaseNamespace");
        let name = render_field("releaseName");

        let key = ReleaseKey::parse(namespace?.text.trim(), name?.text.trim()).ok()?;
        (!key.is_resources()).then_some(key)
    }

    /// Renders the templates in an entry's fields, and decodes the result. `values` and
    /// `valuesFrom` pass through as they are written, because [`Self::merge_values`] renders them.
    fn render_fields(&mut self, index: usize, mut fields: Value) -> Result<HelmChart, ExpandError> {
        let [values, values_from] =
            ChartEntry::VALUES_FIELDS.map(|name| fields.as_object_mut()?.remove(name));
        let has_login = !fields["registryCredentialsConfig"]["credentials"].is_null();

        let mut holds_secret = false;
        for (name, field) in fields.as_object_mut().into_iter().flatten() {
            let selects_secret = match name.as_str() {
                "registryCredentialsConfig" | "signatureVerification" => true,
                // The repository's URL decides where its login is sent.
                "repositoryURL" => has_login,
                _ => false,
            };
            let path = format!("helmCharts[{index}].{name}");
            holds_secret |= self.render_in_place(&path, field, selects_secret)?;
        }

        let chart =
            manifest::decode_chart(&fields).map_err(|error| ExpandError::InvalidChartEntry {
                index,
                detail: ErrorDetail::new(error, holds_secret, "a field is not valid"),
            })?;
        Ok(HelmChart {
            values: values
                .and_then(|values| Values::deserialize(values).ok())
                .unwrap_or_default(),
            values_from: values_from
                .and_then(|sources| Vec::deserialize(sources).ok())
                .unwrap_or_default(),
            ..chart
        })
    }

    /// Replaces each template within `field` by its output, and returns whether a Secret went into
    /// any. If the field `selects_secret`, it must not depend on an unapproved name.
    fn render_in_place(
        &mut self,
        path: &str,
        field: &mut Value,
        selects_secret: bool,
    ) -> Result<bool, ExpandError> {
        match field {
            Value::String(template) if is_template(template) => {
                let rendered = self.render(path, template)?;
                if selects_secret && self.depends_on_chosen_name(template, &rendered.text) {
                    return Err(self.unapproved_name(SelectedByName::SecretUse {
                        path: path.to_owned(),
                    }));
                }
                // A YAML block scalar ends in a line break, which no name can hold.
                *template = rendered.text.trim().to_owned();
                Ok(rendered.holds_secret)
            }
            Value::Object(children) => {
                let mut holds_secret = false;
                for (name, child) in children {
                    let child_path = format!("{path}.{name}");
                    holds_secret |= self.render_in_place(&child_path, child, selects_secret)?;
                }
                Ok(holds_secret)
            }
            _ => Ok(false),
        }
    }

    /// Expands the release of one entry. `chart` is that entry with its fields rendered.
    fn expand_release(
        &mut self,
        entry: &ChartEntry,
        chart: &HelmChart,
        patches: &ProfilePatches,
    ) -> Result<ExpandedRelease, ExpandError> {
        let profile = self.profile();
        if chart.registry_credentials_config.credentials.is_some() {
            self.check_secrets_allowed()?;
        }

        let (site_sources, hub_sources): (Vec<_>, Vec<_>) = chart
            .values_from
            .iter()
            .partition(|source| source.kind == ReferenceKind::SiteSecret);
        let values = self.merge_values(chart, hub_sources)?;
        let site_values = site_sources
            .into_iter()
            .map(|source| self.render_site_secret(source, chart))
            .collect::<Result<_, _>>()?;
        let request = ChartRequest {
            signer: self.read_signer_key(chart)?,
            ..chart.request(profile.name.namespace().as_ref())
        };

        let patch_texts = patches.patches.iter().map(|patch| &patch.patch);
        let secrets = self.secrets_in(patch_texts.chain([&values]));
        Ok(ExpandedRelease {
            content: ExpandedContent::Chart {
                request: Box::new(request),
                is_request_static: entry.as_plain().is_some()
                    && chart.signature_verification.is_none(),
                values: Values::new(values),
                site_values,
            },
            patches: Sensitive::new(patches.patches.clone()),
            secrets,
            options: ReleaseOptions {
                checks_before: checks_for_feature(
                    ProfileFeature::Helm,
                    &profile.spec.pre_deploy_checks,
                ),
                ..profile.apply_to_options(chart.options.to_release_options())
            },
        })
    }

    /// Lays the values of `sources` over the chart's inline values. If there are only inline
    /// values, they keep their text.
    fn merge_values(
        &mut self,
        chart: &HelmChart,
        sources: Vec<&DataReference>,
    ) -> Result<String, ExpandError> {
        let origin = format!("the values of {}", chart.release_key());
        let written = chart.values.expose();

        // The sources are asked for even if the inline values fail, so that the hub reads them all
        // in one round.
        let inline = self.render(&origin, written);
        let overlays = self.read_sources(sources, SourceOrder::PlainFirst);
        let inline = inline?;
        let overlays = overlays?;
        let stays_as_written = overlays.is_empty() && !has_json_that_helm_refuses(&inline.text);
        if stays_as_written && !is_template(written) {
            return Ok(inline.text);
        }

        let inline = SourceText {
            origin,
            text: inline.text,
            is_in_secret: false,
            holds_secret: inline.holds_secret,
        };
        let mut layers = vec![self.parse_values(&inline)?];
        if stays_as_written {
            return Ok(inline.text);
        }
        for overlay in &overlays {
            layers.push(self.parse_values(overlay)?);
        }
        let layers: Vec<&Value> = layers.iter().collect();
        Ok(yaml::to_flow(&yaml::merge_layers(&layers).into()))
    }

    /// Parses one layer of values, and notes its contents as secret if it is a Secret's.
    fn parse_values(&mut self, source: &SourceText) -> Result<Value, ExpandError> {
        let parsed = yaml::parse_mapping(&source.text, &mut yaml::Budget::default());
        let map = parsed.map_err(|error| {
            let summary = format!("line {}: it is not one YAML map", error.line);
            ExpandError::InvalidYaml {
                origin: source.origin.clone(),
                detail: ErrorDetail::new(error, source.holds_secret, &summary),
            }
        })?;

        let values = Value::from(map);
        if source.is_in_secret {
            self.secret_texts.add_scalars(&values);
        }
        Ok(values)
    }

    /// Renders the name of a Secret that the agent reads at the site. Its namespace defaults to the
    /// release's.
    fn render_site_secret(
        &mut self,
        source: &DataReference,
        chart: &HelmChart,
    ) -> Result<DataReference, ExpandError> {
        let what = "the name of a SiteSecret";
        let name = self.render(what, &source.name)?;
        let namespace = self.render(what, &source.namespace)?;

        let holds_secret = name.holds_secret || namespace.holds_secret;
        let invalid = |error: Invalid| {
            let detail = ErrorDetail::new(error, holds_secret, "it is not valid");
            ExpandError::InvalidSiteSecretName(detail)
        };
        let name: SecretName = name.text.trim().parse().map_err(invalid)?;
        let namespace: Namespace = match namespace.text.trim() {
            "" => chart.release_namespace.clone(),
            text => text.parse().map_err(invalid)?,
        };
        Ok(DataReference {
            name: name.to_string(),
            namespace: namespace.to_string(),
            ..source.clone()
        })
    }

    /// Reads the cosign public key, in PEM, that must have signed the chart. `None` if the entry
    /// asks for no signature.
    fn read_signer_key(&mut self, chart: &HelmChart) -> Result<Option<String>, ExpandError> {
        let Some(SignatureVerification::PublicKey { secret_ref }) = &chart.signature_verification
        else {
            return Ok(None);
        };
        let id = DocumentId::new(
            "",
            "Secret",
            secret_ref.namespace.as_str(),
            secret_ref.name.as_str(),
        );
        let is_optional = false;
        let secret = self.resolve_reference(&id, is_optional)?.document;

        let key = secret
            .and_then(|secret| secret.data().remove("cosign.pub"))
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .filter(|text| is_public_key(text))
            .ok_or_else(|| ExpandError::MissingSignerKey {
                secret: secret_ref.to_string(),
            })?;
        Ok(Some(key.trim().to_owned()))
    }
}

/// Whether `text` looks like a public key in PEM and nothing else. The key becomes part of a chart
/// request, which is not secret.
fn is_public_key(text: &str) -> bool {
    text.trim_start().starts_with("-----BEGIN PUBLIC KEY-----")
        && !text.contains("PRIVATE")
        && text.len() < MAX_SIGNER_KEY_BYTES
}

/// Returns whether values have JSON's surrogate pairs or control characters where Helm's reader,
/// and so the renderer's, stops at them. Such values are written anew.
fn has_json_that_helm_refuses(values: &str) -> bool {
    let is_control = |character| matches!(character, '\u{7F}'..='\u{9F}' | '\u{FFFE}' | '\u{FFFF}');
    // Nearly all values are spared the parsing.
    let is_suspect =
        values.contains(r"\ud") || values.contains(r"\uD") || values.contains(is_control);
    is_suspect && yaml::parse_first(values.as_bytes(), &mut yaml::Budget::default()).is_err()
}
