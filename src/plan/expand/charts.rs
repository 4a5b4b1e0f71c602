//! A profile's `helmCharts`, for one cluster.

use serde::Deserialize;
use serde_json::Value;
use towline_model::{
    ChartAction, ChartEntry, ChartRequest, DocumentId, Feature, HelmChart, Namespace, Reference,
    ReleaseKey, ReleaseOptions, SecretName, Sensitive, SourceKind, Values, Verification, checks_of,
    is_template, manifest,
};
use towline_render::yaml;

use super::scope::{Outcome, Patching, Rendered, Scope, Text, fault, unless_secret};
use super::{Entry, ExpandedRelease, Expansion};

impl Scope<'_> {
    pub(super) fn charts(&mut self, patching: &Patching) -> Expansion {
        let profile = self.profile();
        let mut expansion = Expansion::default();
        for (index, entry) in profile.spec.helm_charts.iter().enumerate() {
            self.is_tainted = patching.as_ref().is_ok_and(|(_, is_tainted)| *is_tainted);
            let named = self.chart(index, entry).and_then(|chart| {
                match expansion
                    .entries
                    .iter()
                    .any(|other| other.key == chart.key())
                {
                    true => Err(format!(
                        "helmCharts[{index}] names the release {} a second time",
                        chart.key()
                    )),
                    false => Ok(chart),
                }
            });
            match named {
                // A missing resource is the likelier cause.
                Err(reason) => {
                    let reason = patching.clone().err().unwrap_or(reason);
                    match self
                        .key(entry)
                        .filter(|key| expansion.entries.iter().all(|other| other.key != *key))
                    {
                        Some(key) => expansion.entries.push(Entry {
                            key,
                            chart: String::new(),
                            version: String::new(),
                            draft: Err(reason),
                        }),
                        None => _ = expansion.unnamed.get_or_insert(reason),
                    }
                }
                Ok(chart) if chart.helm_chart_action == ChartAction::Uninstall => {
                    expansion
                        .uninstalls
                        .push((chart.key(), profile.complete(chart.options.with_defaults())));
                }
                Ok(chart) => expansion.entries.push(Entry {
                    key: chart.key(),
                    chart: chart.request(None).name,
                    version: chart.chart_version.clone(),
                    draft: expansion.unnamed.clone().map_or_else(
                        || self.draft(&chart, entry.plain().is_some(), patching),
                        Err,
                    ),
                }),
            }
        }
        expansion
    }

    fn chart(&mut self, index: usize, entry: &ChartEntry) -> Outcome<HelmChart> {
        let mut fields = match entry {
            ChartEntry::Plain(chart) => return Ok(HelmChart::clone(chart)),
            ChartEntry::Templated(fields) => fields.expose().clone(),
        };
        let [values, values_from] =
            ChartEntry::VALUES_FIELDS.map(|name| fields.as_object_mut()?.remove(name));
        let what = format!("helmCharts[{index}]");
        let has_login = !fields["registryCredentialsConfig"]["credentials"].is_null();
        let mut holds_secret = false;
        for (name, field) in fields.as_object_mut().into_iter().flatten() {
            // The repository's URL decides where its login is sent.
            let selects_secret = ["registryCredentialsConfig", "signatureVerification"]
                .contains(&name.as_str())
                || (has_login && name == "repositoryURL");
            holds_secret |= self.fill_in(&format!("{what}.{name}"), field, selects_secret)?;
        }
        let chart = manifest::decode_chart(&fields).map_err(|error| {
            let cause = unless_secret(holds_secret, error, "a field is not valid");
            fault(&format!("cannot use {what} as it renders"), cause)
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

    /// Of an entry whose other fields may be at fault.
    fn key(&mut self, entry: &ChartEntry) -> Option<ReleaseKey> {
        let ChartEntry::Templated(fields) = entry else {
            return None;
        };
        let [namespace, name] = ["releaseNamespace", "releaseName"]
            .map(|field| self.render(field, fields.expose()[field].as_str()?).ok());
        ReleaseKey::parse(namespace?.text.trim(), name?.text.trim())
            .ok()
            .filter(|key| !key.is_resources())
    }

    /// Whether a Secret went into `value`.
    fn fill_in(&mut self, path: &str, value: &mut Value, selects_secret: bool) -> Outcome<bool> {
        match value {
            Value::String(template) if is_template(template) => {
                let Rendered { text, holds_secret } = self.render(path, template)?;
                if selects_secret && self.depends_on_chosen_name(template, &text) {
                    return Err(self.unapproved_name(&format!("the use of a Secret in {path}")));
                }
                // A block scalar leaves a line break that no name can hold.
                text.trim().clone_into(template);
                Ok(holds_secret)
            }
            Value::Object(fields) => {
                let mut holds_secret = false;
                for (name, field) in fields {
                    holds_secret |=
                        self.fill_in(&format!("{path}.{name}"), field, selects_secret)?;
                }
                Ok(holds_secret)
            }
            _ => Ok(false),
        }
    }

    fn draft(
        &mut self,
        chart: &HelmChart,
        is_plain: bool,
        patching: &Patching,
    ) -> Outcome<ExpandedRelease> {
        let profile = self.profile();
        let (patches, _) = patching.clone()?;
        let (at_site, at_hub): (Vec<_>, Vec<_>) = chart
            .values_from
            .iter()
            .partition(|source| source.kind == SourceKind::SiteSecret);
        if chart.registry_credentials_config.credentials.is_some() {
            self.check_secrets_allowed()?;
        }
        let values = self.values(chart, &at_hub)?;
        let site_values = at_site
            .into_iter()
            .map(|source| self.site_secret(source, chart))
            .collect::<Outcome<_>>()?;
        Ok(ExpandedRelease {
            request: ChartRequest {
                signer: self.signer(chart)?,
                ..chart.request(profile.name.namespace().as_ref())
            },
            secrets: self.secrets_in(patches.iter().map(|patch| &patch.patch).chain([&values])),
            values: Values::new(values),
            is_plain: is_plain && chart.signature_verification.is_none(),
            objects: Default::default(),
            empty_sources: Default::default(),
            site_values,
            patches: Sensitive::new(patches),
            options: ReleaseOptions {
                checks_before: checks_of(Feature::Helm, &profile.spec.pre_deploy_checks),
                ..profile.complete(chart.options.with_defaults())
            },
        })
    }

    /// Values from one place keep their text.
    fn values(&mut self, chart: &HelmChart, sources: &[&Reference]) -> Outcome<String> {
        let origin = format!("the values of {}", chart.key());
        let written = chart.values.expose();
        let inline = self.render(&origin, written);
        let others = self.all_texts(sources, false);
        let Rendered {
            text: inline,
            holds_secret,
        } = inline?;
        let others = others?;
        if others.is_empty() && !is_template(written) {
            return Ok(inline);
        }
        let mut layers = Vec::new();
        for Text {
            origin,
            text,
            is_secret,
            holds_secret,
        } in [&Text {
            origin,
            text: inline.clone(),
            is_secret: false,
            holds_secret,
        }]
        .into_iter()
        .chain(&others)
        {
            let parsed = yaml::parse_mapping(text, &mut yaml::Budget::default());
            let unreadable = |error: yaml::Error| {
                let general = format!("line {}: it is not one YAML map", error.line);
                fault(
                    &format!("cannot read {origin}"),
                    unless_secret(*holds_secret, error, &general),
                )
            };
            let layer = parsed.map_err(unreadable)?.into();
            if *is_secret {
                self.learn(&layer);
            }
            layers.push(layer);
        }
        Ok(if others.is_empty() {
            inline
        } else {
            yaml::to_flow(&yaml::layered(&Vec::from_iter(&layers)).into())
        })
    }

    fn site_secret(&mut self, source: &Reference, chart: &HelmChart) -> Outcome<Reference> {
        const WHAT: &str = "the name of a SiteSecret";
        let name = self.render(WHAT, &source.name)?;
        let namespace = self.render(WHAT, &source.namespace)?;
        let holds_secret = name.holds_secret || namespace.holds_secret;
        let name = name.text.trim().parse::<SecretName>();
        let namespace = match namespace.text.trim() {
            "" => Ok(chart.release_namespace.clone()),
            text => text.parse::<Namespace>(),
        };
        let (name, namespace) = name
            .and_then(|name| Ok((name, namespace?)))
            .map_err(|error| {
                fault(
                    &format!("cannot use {WHAT}"),
                    unless_secret(holds_secret, error, "it is not valid"),
                )
            })?;
        Ok(Reference {
            name: name.to_string(),
            namespace: namespace.to_string(),
            ..source.clone()
        })
    }

    fn signer(&mut self, chart: &HelmChart) -> Outcome<Option<String>> {
        let Some(Verification::PublicKey { secret_ref }) = &chart.signature_verification else {
            return Ok(None);
        };
        let id = DocumentId::new(
            "",
            "Secret",
            secret_ref.namespace.as_str(),
            secret_ref.name.as_str(),
        );
        let secret = self.require(&id, false)?.document;
        let key =
            secret.and_then(|secret| String::from_utf8(secret.data().remove("cosign.pub")?).ok());
        let key = key.filter(|key| {
            key.trim_start().starts_with("-----BEGIN PUBLIC KEY-----")
                && !key.contains("PRIVATE")
                && key.len() < 4_096
        });
        key.map(|key| Some(key.trim().to_owned())).ok_or_else(|| {
            format!("the Secret {secret_ref} has no PEM public key under cosign.pub")
        })
    }
}
