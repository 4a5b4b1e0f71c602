//! Encodes and decodes assignments. The same bytes go into bundles and are stored by agents. On the
//! link they usually travel as an `update`.

use bytes::Bytes;
use prost::Message;
use towline_model::{
    AssignedRemedy, Assignment, ChartRef, Classification, DataReference, HealthRuleBody,
    HealthScript, Invalid, MAX_CHART_BYTES, Namespace, Patch, REMEDY_CAPABILITY, ReferenceKind,
    Release, ReleaseContent, Removal, SecretName, Sensitive, Values,
};

use super::convert::convert_all;
use super::identifiers::{decode_release_key, decode_stamp};
use super::v1;

/// Stands in for the script of a HealthRule in a language that only a later version knows. That
/// rule then fails, and the rest of the assignment can still be read.
const UNSUPPORTED_LANGUAGE_SCRIPT: &str =
    "error('its language is not supported; upgrade the agent', 0)";

/// Encodes an assignment as the protobuf message `Assignment`.
pub fn encode_assignment(assignment: &Assignment) -> Bytes {
    let has_windows = assignment.has_windows();
    let mut message = v1::Assignment {
        stamp: Some((&assignment.stamp).into()),
        releases: assignment.releases.iter().map(encode_release).collect(),
        removals: assignment.removals.iter().map(encode_removal).collect(),
        rules: assignment.rules.iter().map(v1::Rule::from).collect(),
        rules_generation: assignment.rules_generation,
        classifications: convert_all(assignment.classifications.clone()),
        reserved_objects: assignment.reserved_objects.clone(),
        undone_items: assignment.undone_items.iter().cloned().collect(),
        remedies: assignment.remedies.iter().map(Into::into).collect(),
        windows: has_windows.then(|| (&assignment.windows).into()),
    };
    require_remedy_capability(&mut message);
    message.encode_to_vec().into()
}

/// Makes an older agent refuse each entry that has a remedy, which it would otherwise ignore.
fn require_remedy_capability(message: &mut v1::Assignment) {
    let releases = message.releases.iter_mut();
    let removals = message.removals.iter_mut();
    let entries = releases
        .map(|release| (&release.key, &mut release.requires))
        .chain(removals.map(|removal| (&removal.key, &mut removal.requires)));
    for (key, requires) in entries {
        if message.remedies.iter().any(|remedy| remedy.key == *key) {
            requires.push(REMEDY_CAPABILITY.to_owned());
        }
    }
}

/// Decodes what [`encode_assignment`] gave, and checks its names, digests and sizes.
pub fn decode_assignment(bytes: &[u8]) -> Result<Assignment, Invalid> {
    let message = v1::Assignment::decode(bytes).map_err(|error| Invalid(error.to_string()))?;
    Ok(Assignment {
        stamp: decode_stamp(message.stamp)?,
        releases: decode_all(message.releases, decode_release)?,
        removals: decode_all(message.removals, decode_removal)?,
        rules: decode_all(message.rules, HealthRuleBody::try_from)?,
        rules_generation: message.rules_generation,
        classifications: convert_all(message.classifications),
        reserved_objects: message.reserved_objects,
        undone_items: message.undone_items.into_iter().collect(),
        remedies: decode_all(message.remedies, AssignedRemedy::try_from)?,
        windows: message.windows.unwrap_or_default().try_into()?,
    })
}

/// Decodes each item of a list, and stops at the first that is invalid.
fn decode_all<T, U>(
    items: Vec<T>,
    decode: impl Fn(T) -> Result<U, Invalid>,
) -> Result<Vec<U>, Invalid> {
    items.into_iter().map(decode).collect()
}

fn encode_release(release: &Release) -> v1::AssignedRelease {
    let secrets = match &release.secrets {
        Some(secrets) => secrets.expose().clone(),
        None => Vec::new(),
    };
    v1::AssignedRelease {
        key: Some((&release.key).into()),
        profile: release.profile.to_string(),
        generation: release.generation,
        chart: Some(encode_chart(release.content.encoded_chart())),
        values_yaml: release.content.encoded_values().into_owned(),
        options: Some((&release.options).into()),
        independent: release.independent,
        requires: release.requires.iter().cloned().collect(),
        site_values: release
            .content
            .site_values()
            .iter()
            .map(encode_site_secret)
            .collect(),
        patches: convert_all(release.patches.expose().clone()),
        // Protobuf cannot tell an empty list from none, so a flag does.
        from_secrets: release.secrets.is_some(),
        secrets,
    }
}

fn decode_release(release: v1::AssignedRelease) -> Result<Release, Invalid> {
    let secrets = Sensitive::new(release.secrets);
    let chart = decode_chart(release.chart.unwrap_or_default())?;
    let key = decode_release_key(release.key)?;
    let values = Values::new(release.values_yaml);
    let site_values = decode_all(release.site_values, decode_site_secret)?;
    Ok(Release {
        content: ReleaseContent::decode(&key, chart, values, site_values),
        key,
        profile: release.profile.try_into()?,
        generation: release.generation,
        options: release.options.map(Into::into).unwrap_or_default(),
        independent: release.independent,
        requires: release.requires.into_iter().collect(),
        patches: Sensitive::new(convert_all(release.patches)),
        secrets: release.from_secrets.then_some(secrets),
    })
}

fn encode_removal(removal: &Removal) -> v1::Removal {
    v1::Removal {
        key: Some((&removal.key).into()),
        profile: removal.profile.to_string(),
        generation: removal.generation,
        options: Some((&removal.options).into()),
        independent: removal.independent,
        requires: removal.requires.iter().cloned().collect(),
    }
}

fn decode_removal(removal: v1::Removal) -> Result<Removal, Invalid> {
    Ok(Removal {
        key: decode_release_key(removal.key)?,
        profile: removal.profile.try_into()?,
        generation: removal.generation,
        options: removal.options.map(Into::into).unwrap_or_default(),
        independent: removal.independent,
        requires: removal.requires.into_iter().collect(),
    })
}

fn encode_chart(chart: &ChartRef) -> v1::ChartRef {
    v1::ChartRef {
        name: chart.name.clone(),
        version: chart.version.clone(),
        digest: chart.digest.to_string(),
        size: chart.size,
    }
}

fn decode_chart(chart: v1::ChartRef) -> Result<ChartRef, Invalid> {
    if chart.size > MAX_CHART_BYTES as u64 {
        let name = chart.name;
        return Err(Invalid(format!("the chart {name} is over the size limit")));
    }
    Ok(ChartRef {
        name: chart.name,
        version: chart.version,
        digest: chart.digest.parse()?,
        size: chart.size,
    })
}

fn encode_site_secret(reference: &DataReference) -> v1::SiteSecret {
    v1::SiteSecret {
        namespace: reference.namespace.clone(),
        name: reference.name.clone(),
        optional: reference.optional,
    }
}

fn decode_site_secret(secret: v1::SiteSecret) -> Result<DataReference, Invalid> {
    // A reference holds plain strings, so the names are parsed only to check them.
    secret.namespace.parse::<Namespace>()?;
    secret.name.parse::<SecretName>()?;
    Ok(DataReference {
        kind: ReferenceKind::SiteSecret,
        namespace: secret.namespace,
        name: secret.name,
        optional: secret.optional,
    })
}

impl From<Patch> for v1::Patch {
    fn from(patch: Patch) -> Self {
        Self {
            patch: patch.patch,
            target: patch.target.map(Into::into),
        }
    }
}

impl From<v1::Patch> for Patch {
    fn from(patch: v1::Patch) -> Self {
        Self {
            patch: patch.patch,
            target: patch.target.map(Into::into),
        }
    }
}

impl From<Classification> for v1::Classification {
    fn from(classification: Classification) -> Self {
        Self {
            name: classification.name,
            selectors: convert_all(classification.selectors),
            aggregate: classification.aggregate,
        }
    }
}

impl From<v1::Classification> for Classification {
    fn from(classification: v1::Classification) -> Self {
        Self {
            name: classification.name,
            selectors: convert_all(classification.selectors),
            aggregate: classification.aggregate,
        }
    }
}

impl From<&HealthRuleBody> for v1::Rule {
    fn from(rule: &HealthRuleBody) -> Self {
        let script = match rule.script.clone() {
            HealthScript::Lua(text) => v1::rule::Script::Lua(text),
            HealthScript::Cel(text) => v1::rule::Script::Cel(text),
        };
        Self {
            name: rule.name.to_string(),
            group: rule.group.clone(),
            kind: rule.kind.clone(),
            script: Some(script),
        }
    }
}

impl TryFrom<v1::Rule> for HealthRuleBody {
    type Error = Invalid;

    fn try_from(rule: v1::Rule) -> Result<Self, Invalid> {
        let script = match rule.script {
            Some(v1::rule::Script::Lua(text)) => HealthScript::Lua(text),
            Some(v1::rule::Script::Cel(text)) => HealthScript::Cel(text),
            None => HealthScript::Lua(UNSUPPORTED_LANGUAGE_SCRIPT.to_owned()),
        };
        Ok(Self {
            name: rule.name.try_into()?,
            group: rule.group,
            kind: rule.kind,
            script,
        })
    }
}

#[cfg(test)]
mod tests {
    use towline_model::{Digest, ObjectsById, PlainObjects, ReleaseKey};

    use super::*;

    #[test]
    fn plain_objects_are_sent_as_the_carrier_chart_and_its_values() {
        let carrier = ChartRef {
            name: "resources".to_owned(),
            version: "1.0.0".to_owned(),
            digest: Digest::of(b"an archive that another build packed"),
            size: 7,
        };
        let by_id = ObjectsById::from([("Pod ns/a".to_owned(), r#"{"kind":"Pod"}"#.to_owned())]);
        let content = ReleaseContent::Objects(PlainObjects::new(by_id, carrier.clone()));
        let profile = "p".parse().unwrap();
        let release = Release::new(ReleaseKey::for_resources(&profile), profile, content);

        let message = encode_release(&release);
        assert_eq!(message.chart, Some(encode_chart(&carrier)));
        assert_eq!(
            message.values_yaml,
            r#"{"objects":{"Pod ns/a":"{\"kind\":\"Pod\"}"}}"#
        );
        assert_eq!(decode_release(message), Ok(release));
    }
}
