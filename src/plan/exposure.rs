//! Finds the profiles in which labels that follow from a site's own word decide who gets a Secret.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::{
    ChartEntry, Classifier, DEFAULT_LABELS, DocumentId, PolicyRef, Profile, ProfileName, Relation,
    Selector, is_template,
};

/// A Secret that a site can get by what it says of itself.
#[derive(Debug, PartialEq, Eq)]
pub struct SecretExposure {
    pub profile: ProfileName,
    /// The profile that names the Secret: the same one, or one that it depends on.
    pub holder: ProfileName,
    /// As the profile writes it.
    pub secret: String,
    /// The keys of the labels that decide.
    pub labels: BTreeSet<String>,
    /// The labels are in the Secret's name, and not in the profile's selector.
    pub is_by_name: bool,
}

/// At most one of each sort for a profile.
pub fn exposures(profiles: &[&Profile], classifiers: &[Classifier]) -> Vec<SecretExposure> {
    let set_by_classifiers = classifiers
        .iter()
        .flat_map(|classifier| &classifier.spec.classifier_labels);
    let site_keys = BTreeSet::from_iter(
        set_by_classifiers
            .map(|label| label.key.as_str())
            .chain(DEFAULT_LABELS),
    );
    let by_name = BTreeMap::from_iter(profiles.iter().map(|profile| (&profile.name, *profile)));
    let mut found = Vec::new();
    for profile in profiles {
        let labels = deciding_keys(&profile.spec.cluster_selector, &site_keys);
        if !labels.is_empty()
            && let Some((holder, secret)) = first_secret(profile, &by_name)
        {
            found.push(SecretExposure {
                profile: profile.name.clone(),
                holder,
                secret: secret.name,
                labels,
                is_by_name: false,
            });
        }
        for secret in delivered_secrets(profile) {
            let is_read =
                |key: &&&str| reads_label(&secret.name, key) || reads_label(&secret.namespace, key);
            let labels =
                BTreeSet::from_iter(site_keys.iter().filter(is_read).map(ToString::to_string));
            if !labels.is_empty() {
                let name = &profile.name;
                found.push(SecretExposure {
                    profile: name.clone(),
                    holder: name.clone(),
                    secret: secret.name,
                    labels,
                    is_by_name: true,
                });
                break;
            }
        }
    }
    found
}

/// Empty if the selector also needs a label that only an operator can give. One that it needs to be absent is no hurdle.
fn deciding_keys(selector: &Selector, site_keys: &BTreeSet<&str>) -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    let equalities = selector.match_labels.keys().map(|key| (key, Relation::In));
    let expressions = selector
        .match_expressions
        .iter()
        .map(|requirement| (&requirement.key, requirement.operator));
    for (key, relation) in equalities.chain(expressions) {
        if site_keys.contains(key.as_str()) {
            keys.insert(key.clone());
        } else if matches!(relation, Relation::In | Relation::Exists) {
            return BTreeSet::new();
        }
    }
    keys
}

/// Prerequisites come whatever their own selectors say, so their Secrets count too.
fn first_secret(
    profile: &Profile,
    by_name: &BTreeMap<&ProfileName, &Profile>,
) -> Option<(ProfileName, DocumentId)> {
    let mut due = vec![profile];
    let mut seen = BTreeSet::new();
    while let Some(profile) = due.pop() {
        if let Some(secret) = delivered_secrets(profile).into_iter().next() {
            return Some((profile.name.clone(), secret));
        }
        for name in profile
            .prerequisites()
            .filter(|name| seen.insert(name.clone()))
        {
            due.extend(by_name.get(&name).copied());
        }
    }
    None
}

/// The Secrets whose data can reach a cluster. A repository's login and a signer's key stay at the hub.
fn delivered_secrets(profile: &Profile) -> Vec<DocumentId> {
    let spec = &profile.spec;
    let values = spec.helm_charts.iter().flat_map(ChartEntry::values_from);
    let sources = values
        .chain(spec.policy_refs.iter().map(PolicyRef::reference))
        .chain(spec.patches_from.clone());
    let resources = spec
        .template_resource_refs
        .iter()
        .map(|reference| reference.id());
    sources
        .map(|source| source.id())
        .chain(resources)
        .filter(DocumentId::is_secret)
        .collect()
}

/// Whether `template` has the key as a field, as in `.labels.KEY`, or as a quoted text, as in `index .labels "KEY"`.
fn reads_label(template: &str, key: &str) -> bool {
    if !is_template(template) || !template.contains("labels") {
        return false;
    }
    let is_quoted =
        template.contains(&format!("\"{key}\"")) || template.contains(&format!("`{key}`"));
    let field = format!(".{key}");
    let ends_there = |(start, _): (usize, &str)| {
        !template[start + field.len()..]
            .starts_with(|next: char| next.is_alphanumeric() || next == '_' || next == '.')
    };
    is_quoted || template.match_indices(&field).any(ends_there)
}
