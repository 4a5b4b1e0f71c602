//! Decodes what operators write. A field is either honoured or refused by name, never ignored.

mod chart;
mod checks;
mod documents;
mod fields;
mod findings;
mod metadata;
mod objects;
mod options;
mod pasted;
mod profile;
mod references;
mod rollout;
mod rule;
mod secret;
mod surprises;

use std::collections::BTreeMap;
use std::fmt;

pub use chart::MAX_VALUES_BYTES;
use fields::{Field, Fields};
use findings::Diagnostics;
pub use objects::{Object, dependency_cycle};
use towline_render::yaml;

use crate::text::{counted, one_line};
use crate::{
    CLASSIFIER_API_VERSION, HelmChart, Invalid, ObjectId, PROFILE_API_VERSION, Patch, ProfileName,
    TEMPLATE_RESOURCE, TOWLINE_API_VERSION,
};

pub const MAX_FILE_BYTES: usize = 8 << 20;
/// All the files of one `apply`.
pub const MAX_TOTAL_BYTES: usize = 32 << 20;
const MAX_PROBLEMS_SHOWN: usize = 20;

pub struct File {
    pub name: String,
    pub bytes: Vec<u8>,
}

/// Something wrong, or worth a warning, at one place in a file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    pub file: String,
    pub line: usize,
    pub field: String,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: ", self.file, self.line)?;
        if !self.field.is_empty() {
            write!(f, "{}: ", self.field)?;
        }
        f.write_str(&self.message)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", list(.0))]
    Problems(Vec<Problem>),
    #[error("{0} is larger than the limit of {limit} MiB for one file", limit = MAX_FILE_BYTES >> 20)]
    FileTooLarge(String),
    #[error("the files together are larger than the limit of {} MiB", MAX_TOTAL_BYTES >> 20)]
    TooLarge,
    #[error("no manifests found in {0}")]
    Empty(String),
}

fn list(problems: &[Problem]) -> String {
    let mut lines: Vec<_> = problems
        .iter()
        .take(MAX_PROBLEMS_SHOWN)
        .map(Problem::to_string)
        .collect();
    if problems.len() > lines.len() {
        lines.push(format!("and {} more", problems.len() - lines.len()));
    }
    lines.join("\n")
}

#[derive(Debug)]
pub struct Manifests {
    pub objects: Vec<Object>,
    pub warnings: Vec<Problem>,
    /// The profiles that do not mention `helmCharts` or `policyRefs`, as one does whose file was cut short, with that field.
    pub lacking: Vec<(ProfileName, &'static str)>,
}

/// Decodes all of `files`, or says all that is wrong with them.
pub fn decode(files: &[File]) -> Result<Manifests, Error> {
    let mut places = BTreeMap::new();
    let mut lacking = Vec::new();
    let mut profiles = BTreeMap::new();
    let (objects, warnings) = each_object(files, |kind, document, mut fields| {
        let object = match kind {
            Kind::Profile { is_namespaced } => profile::decode(&mut fields, is_namespaced)
                .map(Box::new)
                .map(Object::Profile),
            Kind::Secret => secret::decode(&mut fields).map(Object::Secret),
            Kind::Rule => rule::decode(&mut fields).map(Object::Rule),
            Kind::ConfigMap => documents::config_map(&mut fields).map(Object::Document),
            Kind::Cluster => documents::cluster(&mut fields).map(Object::Cluster),
            Kind::Classifier => checks::classifier(&mut fields).map(Object::Classifier),
            Kind::Rollout => rollout::decode(&mut fields).map(Object::Rollout),
            Kind::Other => documents::any(document, &mut fields).map(Object::Document),
        };
        // Exports carry it, and it is the hub's to compute.
        fields.take("status");
        if kind != Kind::Other {
            fields.finish();
        }
        let object = object?;
        if let Object::Profile(profile) = &object {
            let absent = ["helmCharts", "policyRefs"]
                .into_iter()
                .filter(|list| document.at(&["spec", list]).is_none_or(yaml::Node::is_null));
            lacking.extend(absent.map(|list| (profile.name.clone(), list)));
            profiles.insert(profile.name.clone(), profile.prerequisites().collect());
            dependency_cycle(&profiles, &profile.name).map(|cycle| document.refuse::<()>(cycle));
        }
        if let Some(place) = places.insert(object.id(), document.place()) {
            document.refuse::<()>(format!(
                "{} is also defined at {place}; keep one of the two",
                object.id()
            ));
        }
        Some(object)
    })?;
    Ok(Manifests {
        objects,
        warnings,
        lacking,
    })
}

/// Reads only what the objects are called, which is all that deleting them needs.
pub fn identify(files: &[File]) -> Result<Vec<ObjectId>, Error> {
    let found = each_object(files, |kind, document, mut fields| {
        let mut metadata = fields.require("metadata")?.map()?;
        match kind {
            Kind::Profile { is_namespaced } => {
                profile::name(&mut metadata, is_namespaced).map(ObjectId::Profile)
            }
            Kind::Secret => secret::id(&mut metadata).map(ObjectId::Secret),
            Kind::Rule => metadata::plain_name(&mut metadata).map(ObjectId::Rule),
            Kind::Cluster => metadata::plain_name(&mut metadata).map(ObjectId::Cluster),
            Kind::Classifier => metadata::plain_name(&mut metadata).map(ObjectId::Classifier),
            Kind::Rollout => metadata::plain_name(&mut metadata).map(ObjectId::Rollout),
            Kind::ConfigMap | Kind::Other => {
                documents::id(document, &mut metadata).map(ObjectId::Document)
            }
        }
    });
    Ok(found?.0)
}

/// An entry of `helmCharts` whose templates have been filled in.
pub fn decode_chart(entry: &serde_json::Value) -> Result<HelmChart, Invalid> {
    decode_part(&yaml::to_flow(entry), chart::decode)
}

/// One value of a ConfigMap or Secret in `patchesFrom`.
pub fn decode_patch(text: &str) -> Result<Patch, Invalid> {
    decode_part(text, |field| field.decode(references::patch))
}

fn decode_part<T>(text: &str, read: impl FnOnce(&Field) -> Option<T>) -> Result<T, Invalid> {
    let findings = Diagnostics::new("");
    let mut problems = Vec::new();
    let documents = yaml::parse(text, &mut yaml::Budget::default())
        .map_err(|error| Invalid(error.to_string()))?;
    let [document] = &documents[..] else {
        return Err(Invalid("expected one YAML document".to_owned()));
    };
    let decoded = read(&Field::root(document, &findings));
    findings.drain_into(&mut problems, &mut Vec::new());
    let problem = problems
        .first()
        .map(|Problem { field, message, .. }| format!("{field}: {message}"));
    decoded.filter(|_| problem.is_none()).ok_or_else(|| {
        Invalid(
            problem
                .unwrap_or_default()
                .trim_start_matches(": ")
                .to_owned(),
        )
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Profile {
        is_namespaced: bool,
    },
    Secret,
    ConfigMap,
    Rule,
    Cluster,
    Classifier,
    Rollout,
    /// It is kept as it is, for templates.
    Other,
}

const KINDS: [(&str, Kind, &str); 8] = [
    (
        "ClusterProfile",
        Kind::Profile {
            is_namespaced: false,
        },
        PROFILE_API_VERSION,
    ),
    (
        "Profile",
        Kind::Profile {
            is_namespaced: true,
        },
        PROFILE_API_VERSION,
    ),
    ("Classifier", Kind::Classifier, CLASSIFIER_API_VERSION),
    ("ConfigMap", Kind::ConfigMap, "v1"),
    ("Secret", Kind::Secret, "v1"),
    ("Cluster", Kind::Cluster, TOWLINE_API_VERSION),
    ("HealthRule", Kind::Rule, TOWLINE_API_VERSION),
    ("Rollout", Kind::Rollout, TOWLINE_API_VERSION),
];

fn each_object<T>(
    files: &[File],
    mut read: impl FnMut(Kind, &Field, Fields) -> Option<T>,
) -> Result<(Vec<T>, Vec<Problem>), Error> {
    if let Some(file) = files.iter().find(|file| file.bytes.len() > MAX_FILE_BYTES) {
        return Err(Error::FileTooLarge(file.name.clone()));
    }
    if files.iter().map(|file| file.bytes.len()).sum::<usize>() > MAX_TOTAL_BYTES {
        return Err(Error::TooLarge);
    }
    let mut objects = Vec::new();
    let mut problems = Vec::new();
    let mut warnings = Vec::new();
    for file in files {
        let findings = Diagnostics::new(&file.name);
        match yaml::decode(&file.bytes)
            .and_then(|text| yaml::parse(&text, &mut findings.budget.borrow_mut()))
        {
            Ok(documents) => {
                for document in documents.iter().filter(|document| !document.is_null()) {
                    visit(
                        &Field::root(document, &findings),
                        &mut |kind, field, fields| objects.extend(read(kind, field, fields)),
                    );
                }
            }
            Err(error) => findings.refuse(error.line, "", error.problem),
        }
        if !findings.problems.borrow().is_empty()
            && let Some((line, advice)) = yaml::decode(&file.bytes)
                .ok()
                .and_then(|text| pasted::trace(&text))
        {
            problems.push(Problem {
                file: findings.file.clone(),
                line,
                field: String::new(),
                message: advice.to_owned(),
            });
        }
        findings.drain_into(&mut problems, &mut warnings);
    }
    match files {
        _ if !problems.is_empty() => Err(Error::Problems(problems)),
        [file] if objects.is_empty() => Err(Error::Empty(file.name.clone())),
        _ if objects.is_empty() => Err(Error::Empty(counted(files.len(), "file"))),
        _ => Ok((objects, warnings)),
    }
}

fn visit(document: &Field, found: &mut dyn FnMut(Kind, &Field, Fields)) -> Option<()> {
    if let Some(items) = document.as_list() {
        items.iter().for_each(|item| _ = visit(item, found));
        return Some(());
    }
    let mut fields = document.map()?;
    // `get -o json` may print a list with no kind at all.
    let is_list = match document.peek("kind") {
        Some(kind) => kind
            .strip_suffix("List")
            .is_some_and(|item| item.is_empty() || KINDS.iter().any(|(name, ..)| *name == item)),
        None => document.has("items"),
    };
    if is_list {
        fields.ignore(&["apiVersion", "kind", "metadata"]);
        fields
            .take("items")
            .iter()
            .flat_map(Field::list)
            .for_each(|item| _ = visit(&item, found));
        fields.finish();
        return Some(());
    }
    let kind_field = fields.require("kind")?;
    let version_field = fields.require("apiVersion")?;
    let name = kind_field.text()?;
    let version = version_field.text()?;
    let is_for_templates = document
        .at(&["metadata", "annotations", TEMPLATE_RESOURCE])
        .and_then(yaml::Node::text)
        == Some("true");
    let kind = match KINDS.iter().find(|(known, ..)| *known == name) {
        Some((_, kind, api_version)) if version == *api_version => *kind,
        _ if is_for_templates && !version.starts_with("towline.dev/") => Kind::Other,
        Some((.., api_version)) => {
            return version_field
                .refuse(format!("this version is not supported; use {api_version}"));
        }
        None => {
            return kind_field.refuse(format!(
                "{:?} is not a kind that the hub stores; use {}. To deploy it, put it in a ConfigMap for policyRefs; \
                 to read it in a template, annotate it with {TEMPLATE_RESOURCE}: \"true\"",
                one_line(name, 80),
                KINDS.map(|(name, ..)| name).join(", ")
            ));
        }
    };
    found(kind, document, fields);
    Some(())
}

#[cfg(test)]
mod tests;
