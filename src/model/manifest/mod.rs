//! Decodes the manifests that operators write. Every field is either honoured or refused by name,
//! and none is silently ignored.
//!
//! Start with [`decode`]. The `files` module splits the input into objects and finds the kind of
//! each, and `kinds/` has a decoder for each kind. The decoders read YAML through `Field` and
//! `Mapping`, which record each mistake with its file, line and path. One run therefore reports
//! all the mistakes.
//!
//! To add a field, add it to its type in `spec/`, and read it in that type's decoder in `kinds/`.

mod diagnostics;
mod error;
mod field;
mod files;
mod kinds;
mod mapping;
mod object;
mod paste_errors;

use std::collections::BTreeMap;

use diagnostics::Diagnostics;
pub use error::{Error, MAX_FILE_BYTES, MAX_TOTAL_BYTES, Problem};
use field::Field;
pub use files::ManifestFile;
use kinds::profile;
pub use kinds::profile::MAX_VALUES_BYTES;
pub use object::{ManifestObject, dependency_cycle};
use towline_render::yaml;

use crate::{HelmChart, Invalid, ObjectId, Patch, ProfileName, RuleName};

/// The result of decoding the files of one `apply`.
#[derive(Debug)]
pub struct Manifests {
    /// The objects, in the order in which they were written.
    pub objects: Vec<ManifestObject>,
    pub warnings: Vec<Problem>,
    /// Each profile that does not mention `helmCharts` or `policyRefs`, with the name of that
    /// field. A file that was cut short looks like this, so the hub does not take it for an order
    /// to uninstall without a confirmation.
    pub omitted_lists: Vec<(ProfileName, &'static str)>,
    /// Where each Window is defined, as `FILE:LINE`. The hub needs it for the checks that depend on
    /// the date, or on the Windows that it has.
    pub window_locations: BTreeMap<RuleName, String>,
}

/// Decodes all of `files`, or reports everything that is wrong with them.
pub fn decode(files: &[ManifestFile]) -> Result<Manifests, Error> {
    let mut locations = BTreeMap::new();
    let mut prerequisites = BTreeMap::new();
    let mut omitted_lists = Vec::new();
    let mut window_locations = BTreeMap::new();

    let decoded = files::decode_each(files, |kind, document, fields| {
        let object = kind.decode(document, fields)?;

        if let ManifestObject::Profile(profile) = &object {
            for list in ["helmCharts", "policyRefs"] {
                let written = document.descendant(&["spec", list]);
                if written.is_none_or(yaml::Node::is_null) {
                    omitted_lists.push((profile.name.clone(), list));
                }
            }

            prerequisites.insert(profile.name.clone(), profile.prerequisites().collect());
            if let Some(cycle) = dependency_cycle(&prerequisites, &profile.name) {
                document.report(cycle);
            }
        }

        if let ManifestObject::Window(window) = &object {
            window_locations.insert(window.name.clone(), document.location());
        }

        let id = object.id();
        if let Some(earlier) = locations.insert(id.clone(), document.location()) {
            document.report(format!(
                "{id} is also defined at {earlier}; keep one of the two"
            ));
        }
        Some(object)
    })?;

    Ok(Manifests {
        objects: decoded.objects,
        warnings: decoded.warnings,
        omitted_lists,
        window_locations,
    })
}

/// Reads only the kinds and names of the objects, which is all that deleting them needs.
pub fn identify(files: &[ManifestFile]) -> Result<Vec<ObjectId>, Error> {
    let decoded = files::decode_each(files, |kind, document, fields| {
        kind.identify(document, fields)
    })?;
    Ok(decoded.objects)
}

/// Decodes an entry of `helmCharts` whose templates have been rendered for a cluster.
pub fn decode_chart(entry: &serde_json::Value) -> Result<HelmChart, Invalid> {
    decode_fragment(&yaml::to_flow(entry), profile::decode_chart)
}

/// Decodes one value of a ConfigMap or Secret that `patchesFrom` names.
pub fn decode_patch(text: &str) -> Result<Patch, Invalid> {
    decode_fragment(text, |field| field.decode_mapping(profile::decode_patch))
}

/// Decodes YAML that comes from no file. The error is the first problem, without a line number.
fn decode_fragment<T>(text: &str, decode: impl FnOnce(&Field) -> Option<T>) -> Result<T, Invalid> {
    let documents = yaml::parse(text, &mut yaml::Budget::default())
        .map_err(|error| Invalid(error.to_string()))?;
    let [document] = &documents[..] else {
        return Err(Invalid("expected one YAML document".to_owned()));
    };

    let diagnostics = Diagnostics::new("");
    let decoded = decode(&Field::root(document, &diagnostics));
    match diagnostics.take_problems().first() {
        Some(problem) => Err(Invalid(problem.without_location())),
        None => decoded.ok_or_else(|| Invalid(String::new())),
    }
}

#[cfg(test)]
mod tests;
