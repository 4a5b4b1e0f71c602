//! Finds the profiles in which derived labels decide which clusters get a Secret.
//!
//! Derived labels follow from what a site says about itself. A site that lies can give itself any
//! of them, and so obtain the Secret. The hub warns operators of that.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::{
    BUILT_IN_LABEL_KEYS, ChartEntry, Classifier, DocumentId, LabelSelector, PolicyRef, Profile,
    ProfileName, SelectorOperator, is_template,
};

/// A Secret that a site can get by what it says about itself.
#[derive(Debug, PartialEq, Eq)]
pub struct SecretExposure {
    /// The profile in which derived labels decide.
    pub profile: ProfileName,
    /// The profile that names the Secret. It is `profile`, or one of its prerequisites.
    pub holder: ProfileName,
    /// The Secret's name as the profile writes it, which may be a template.
    pub secret: String,
    /// The keys of the derived labels that decide.
    pub labels: BTreeSet<String>,
    /// Whether the labels are read in the Secret's name. Otherwise the profile's selector has them.
    pub is_by_name: bool,
}

/// Finds the exposures in `profiles`. For each profile it gives at most one through the selector,
/// and one through a Secret's name.
pub fn secret_exposures(profiles: &[&Profile], classifiers: &[Classifier]) -> Vec<SecretExposure> {
    let derived_keys: BTreeSet<&str> = classifiers
        .iter()
        .flat_map(|classifier| &classifier.spec.classifier_labels)
        .map(|label| label.key.as_str())
        .chain(BUILT_IN_LABEL_KEYS)
        .collect();
    let profiles_by_name = profiles
        .iter()
        .map(|profile| (&profile.name, *profile))
        .collect();

    let mut exposures = Vec::new();
    for profile in profiles {
        if let Some(exposure) = exposure_by_selector(profile, &derived_keys, &profiles_by_name) {
            exposures.push(exposure);
        }
        if let Some(exposure) = exposure_by_name(profile, &derived_keys) {
            exposures.push(exposure);
        }
    }
    exposures
}

/// Finds a Secret that a site gets by making the profile's selector match.
fn exposure_by_selector(
    profile: &Profile,
    derived_keys: &BTreeSet<&str>,
    profiles_by_name: &BTreeMap<&ProfileName, &Profile>,
) -> Option<SecretExposure> {
    let labels = deciding_keys(&profile.spec.cluster_selector, derived_keys)?;
    let (holder, secret) = first_secret(profile, profiles_by_name)?;
    Some(SecretExposure {
        profile: profile.name.clone(),
        holder,
        secret: secret.name,
        labels,
        is_by_name: false,
    })
}

/// Finds a Secret whose name or namespace is a template that reads a derived label.
fn exposure_by_name(profile: &Profile, derived_keys: &BTreeSet<&str>) -> Option<SecretExposure> {
    for secret in delivered_secrets(profile) {
        let labels: BTreeSet<String> = derived_keys
            .iter()
            .filter(|key| reads_label(&secret.name, key) || reads_label(&secret.namespace, key))
            .map(ToString::to_string)
            .collect();
        if !labels.is_empty() {
            return Some(SecretExposure {
                profile: profile.name.clone(),
                holder: profile.name.clone(),
                secret: secret.name,
                labels,
                is_by_name: true,
            });
        }
    }
    None
}

/// The derived labels in `selector`. `None` if it has none, or if it also needs a label that only
/// an operator can give. An operator's label that must be absent is no protection.
fn deciding_keys(
    selector: &LabelSelector,
    derived_keys: &BTreeSet<&str>,
) -> Option<BTreeSet<String>> {
    let equalities = selector
        .match_labels
        .keys()
        .map(|key| (key, SelectorOperator::In));
    let expressions = selector
        .match_expressions
        .iter()
        .map(|requirement| (&requirement.key, requirement.operator));

    let mut keys = BTreeSet::new();
    for (key, relation) in equalities.chain(expressions) {
        if derived_keys.contains(key.as_str()) {
            keys.insert(key.clone());
        } else if matches!(relation, SelectorOperator::In | SelectorOperator::Exists) {
            return None;
        }
    }
    (!keys.is_empty()).then_some(keys)
}

/// Finds a Secret that comes with `profile`, and the profile that names it. Prerequisites come
/// whatever their own selectors say, so their Secrets count too.
fn first_secret(
    profile: &Profile,
    profiles_by_name: &BTreeMap<&ProfileName, &Profile>,
) -> Option<(ProfileName, DocumentId)> {
    let mut stack = vec![profile];
    let mut seen = BTreeSet::new();
    while let Some(profile) = stack.pop() {
        if let Some(secret) = delivered_secrets(profile).into_iter().next() {
            return Some((profile.name.clone(), secret));
        }
        for name in profile.prerequisites() {
            if seen.insert(name.clone())
                && let Some(prerequisite) = profiles_by_name.get(&name)
            {
                stack.push(prerequisite);
            }
        }
    }
    None
}

/// The Secrets whose data can reach a cluster. A repository's login and a signer's key are not
/// among them, since they stay at the hub.
fn delivered_secrets(profile: &Profile) -> Vec<DocumentId> {
    let spec = &profile.spec;
    let sources = spec
        .helm_charts
        .iter()
        .flat_map(ChartEntry::values_from)
        .chain(spec.policy_refs.iter().map(PolicyRef::reference))
        .chain(spec.patches_from.clone())
        .map(|source| source.id());
    let template_resources = spec
        .template_resource_refs
        .iter()
        .map(|reference| reference.id());
    sources
        .chain(template_resources)
        .filter(DocumentId::is_secret)
        .collect()
}

/// Whether `template` seems to read the label `key`: as a field, as in `.labels.KEY`, or as a
/// quoted string, as in `index .labels "KEY"`.
fn reads_label(template: &str, key: &str) -> bool {
    if !is_template(template) || !template.contains("labels") {
        return false;
    }
    if template.contains(&format!("\"{key}\"")) || template.contains(&format!("`{key}`")) {
        return true;
    }

    let field = format!(".{key}");
    let continues_field = |next: char| next.is_alphanumeric() || next == '_' || next == '.';
    template.match_indices(&field).any(|(start, _)| {
        let rest = &template[start + field.len()..];
        !rest.starts_with(continues_field)
    })
}
