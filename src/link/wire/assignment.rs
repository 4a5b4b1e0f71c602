//! Assignments, as they travel and as agents store them.

use bytes::Bytes;
use prost::Message;
use towline_model::{
    Assignment, ChartRef, Classification, Invalid, MAX_CHART_BYTES, Namespace, Patch, Reference,
    Release, Removal, Rule, Script, SecretName, Sensitive, SourceKind, Values,
};

use super::options::convert;
use super::{release_key, stamp, v1};

pub fn encode_assignment(assignment: &Assignment) -> Bytes {
    let release = |release: &Release| v1::AssignedRelease {
        key: Some((&release.key).into()),
        profile: release.profile.to_string(),
        generation: release.generation,
        chart: Some(v1::ChartRef {
            name: release.chart.name.clone(),
            version: release.chart.version.clone(),
            digest: release.chart.digest.to_string(),
            size: release.chart.size,
        }),
        values_yaml: release.values.expose().clone(),
        options: Some((&release.options).into()),
        independent: release.independent,
        requires: release.requires.iter().cloned().collect(),
        site_values: release
            .site_values
            .iter()
            .cloned()
            .map(
                |Reference {
                     namespace,
                     name,
                     optional,
                     ..
                 }| v1::SiteSecret {
                    namespace,
                    name,
                    optional,
                },
            )
            .collect(),
        patches: release
            .patches
            .expose()
            .iter()
            .cloned()
            .map(|Patch { patch, target }| v1::Patch {
                patch,
                target: target.map(Into::into),
            })
            .collect(),
        from_secrets: release.secrets.is_some(),
        secrets: release
            .secrets
            .iter()
            .flat_map(Sensitive::expose)
            .cloned()
            .collect(),
    };
    let removal = |removal: &Removal| v1::Removal {
        key: Some((&removal.key).into()),
        profile: removal.profile.to_string(),
        generation: removal.generation,
        options: Some((&removal.options).into()),
        independent: removal.independent,
        requires: removal.requires.iter().cloned().collect(),
    };
    let message = v1::Assignment {
        stamp: Some((&assignment.stamp).into()),
        releases: assignment.releases.iter().map(release).collect(),
        removals: assignment.removals.iter().map(removal).collect(),
        rules: assignment.rules.iter().map(Into::into).collect(),
        rules_generation: assignment.rules_generation,
        reserved_objects: assignment.reserved_objects.clone(),
        undone_items: assignment.undone_items.iter().cloned().collect(),
        classifications: assignment
            .classifications
            .iter()
            .cloned()
            .map(
                |Classification {
                     name,
                     selectors,
                     aggregate,
                 }| v1::Classification {
                    name,
                    selectors: convert(selectors),
                    aggregate,
                },
            )
            .collect(),
    };
    message.encode_to_vec().into()
}

pub fn decode_assignment(bytes: &[u8]) -> Result<Assignment, Invalid> {
    let message = v1::Assignment::decode(bytes).map_err(|error| Invalid(error.to_string()))?;
    let release = |release: v1::AssignedRelease| {
        let chart = release.chart.unwrap_or_default();
        if chart.size > MAX_CHART_BYTES as u64 {
            return Err(Invalid(format!(
                "the chart {} is over the size limit",
                chart.name
            )));
        }
        Ok(Release {
            key: release_key(release.key)?,
            profile: release.profile.try_into()?,
            generation: release.generation,
            chart: ChartRef {
                digest: chart.digest.parse()?,
                name: chart.name,
                version: chart.version,
                size: chart.size,
            },
            values: Values::new(release.values_yaml),
            options: release.options.map(Into::into).unwrap_or_default(),
            independent: release.independent,
            requires: release.requires.into_iter().collect(),
            site_values: release
                .site_values
                .into_iter()
                .map(site_secret)
                .collect::<Result<_, _>>()?,
            patches: Sensitive::new(
                release
                    .patches
                    .into_iter()
                    .map(|v1::Patch { patch, target }| Patch {
                        patch,
                        target: target.map(Into::into),
                    })
                    .collect(),
            ),
            secrets: release
                .from_secrets
                .then(|| Sensitive::new(release.secrets)),
        })
    };
    let removal = |removal: v1::Removal| {
        Ok(Removal {
            key: release_key(removal.key)?,
            profile: removal.profile.try_into()?,
            generation: removal.generation,
            options: removal.options.map(Into::into).unwrap_or_default(),
            independent: removal.independent,
            requires: removal.requires.into_iter().collect(),
        })
    };
    Ok(Assignment {
        stamp: stamp(message.stamp)?,
        releases: message
            .releases
            .into_iter()
            .map(release)
            .collect::<Result<_, Invalid>>()?,
        removals: message
            .removals
            .into_iter()
            .map(removal)
            .collect::<Result<_, Invalid>>()?,
        rules: message
            .rules
            .into_iter()
            .map(TryInto::try_into)
            .collect::<Result<_, _>>()?,
        rules_generation: message.rules_generation,
        reserved_objects: message.reserved_objects,
        undone_items: message.undone_items.into_iter().collect(),
        classifications: message
            .classifications
            .into_iter()
            .map(
                |v1::Classification {
                     name,
                     selectors,
                     aggregate,
                 }| Classification {
                    name,
                    selectors: convert(selectors),
                    aggregate,
                },
            )
            .collect(),
    })
}

fn site_secret(
    v1::SiteSecret {
        namespace,
        name,
        optional,
    }: v1::SiteSecret,
) -> Result<Reference, Invalid> {
    namespace
        .parse::<Namespace>()
        .and(name.parse::<SecretName>())?;
    Ok(Reference {
        kind: SourceKind::SiteSecret,
        namespace,
        name,
        optional,
    })
}

impl From<&Rule> for v1::Rule {
    fn from(rule: &Rule) -> Self {
        let script = match rule.script.clone() {
            Script::Lua(text) => v1::rule::Script::Lua(text),
            Script::Cel(text) => v1::rule::Script::Cel(text),
        };
        Self {
            name: rule.name.to_string(),
            group: rule.group.clone(),
            kind: rule.kind.clone(),
            script: Some(script),
        }
    }
}

impl TryFrom<v1::Rule> for Rule {
    type Error = Invalid;

    fn try_from(rule: v1::Rule) -> Result<Self, Invalid> {
        let script = match rule.script {
            Some(v1::rule::Script::Lua(text)) => Script::Lua(text),
            Some(v1::rule::Script::Cel(text)) => Script::Cel(text),
            // A language that only a later version knows must not make the whole assignment unreadable.
            None => Script::Lua(
                "error('its language is not supported; upgrade the agent', 0)".to_owned(),
            ),
        };
        Ok(Self {
            name: rule.name.try_into()?,
            group: rule.group,
            kind: rule.kind,
            script,
        })
    }
}
