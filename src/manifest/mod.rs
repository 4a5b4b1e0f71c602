//! Decodes what operators write. A field is either honoured or refused by name, never ignored.

mod chart;
mod fields;
mod metadata;
mod options;
mod profile;
mod rule;
mod secret;
mod surprises;

use std::collections::BTreeMap;
use std::fmt;

use crate::model::text::{counted, one_line};
use crate::model::{
    HealthRule, PROFILE_API_VERSION, Profile, ProfileName, RuleName, Secret, SecretRef, TOWLINE_API_VERSION,
};
use crate::yaml;
use fields::{Field, Fields, Findings};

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
    let mut lines: Vec<_> = problems.iter().take(MAX_PROBLEMS_SHOWN).map(Problem::to_string).collect();
    if problems.len() > lines.len() {
        lines.push(format!("and {} more", problems.len() - lines.len()));
    }
    lines.join("\n")
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum ObjectId {
    Profile(ProfileName),
    Secret(SecretRef),
    Rule(RuleName),
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Profile(name) => write!(f, "profile/{name}"),
            Self::Secret(id) => write!(f, "secret/{id}"),
            Self::Rule(name) => write!(f, "healthrule/{name}"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Object {
    Profile(Profile),
    Secret(Secret),
    Rule(HealthRule),
}

impl Object {
    pub fn id(&self) -> ObjectId {
        match self {
            Self::Profile(profile) => ObjectId::Profile(profile.name.clone()),
            Self::Secret(secret) => ObjectId::Secret(secret.id.clone()),
            Self::Rule(manifest) => ObjectId::Rule(manifest.rule.name.clone()),
        }
    }
}

#[derive(Debug)]
pub struct Manifests {
    pub objects: Vec<Object>,
    pub warnings: Vec<Problem>,
    /// The profiles that do not mention `helmCharts`, as one does whose file was cut short.
    pub chartless: Vec<ProfileName>,
}

/// Decodes all of `files`, or says all that is wrong with them.
pub fn decode(files: &[File]) -> Result<Manifests, Error> {
    let (mut places, mut chartless) = (BTreeMap::new(), Vec::new());
    let (objects, warnings) = each_object(files, |kind, document, mut fields| {
        let object = match kind {
            Kind::Profile => profile::decode(&mut fields).map(Object::Profile),
            Kind::Secret => secret::decode(&mut fields).map(Object::Secret),
            Kind::Rule => rule::decode(&mut fields).map(Object::Rule),
        };
        // Exports carry it, and it is the hub's to compute.
        fields.take("status");
        fields.finish();
        let object = object?;
        if let Object::Profile(profile) = &object
            && document.lacks(&["spec", "helmCharts"])
        {
            chartless.push(profile.name.clone());
        }
        if let Some(place) = places.insert(object.id(), document.place()) {
            document.refuse::<()>(format!("{} is also defined at {place}; keep one of the two", object.id()));
        }
        Some(object)
    })?;
    Ok(Manifests { objects, warnings, chartless })
}

/// Reads only what the objects are called, which is all that deleting them needs.
pub fn identify(files: &[File]) -> Result<Vec<ObjectId>, Error> {
    let found = each_object(files, |kind, _, mut fields| {
        let mut metadata = fields.require("metadata")?.map()?;
        match kind {
            Kind::Profile => metadata::plain_name(&mut metadata).map(ObjectId::Profile),
            Kind::Secret => secret::id(&mut metadata).map(ObjectId::Secret),
            Kind::Rule => metadata::plain_name(&mut metadata).map(ObjectId::Rule),
        }
    });
    Ok(found?.0)
}

#[derive(Clone, Copy)]
enum Kind {
    Profile,
    Secret,
    Rule,
}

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
    let (mut objects, mut problems, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    for file in files {
        let findings = Findings::new(&file.name);
        match yaml::decode(&file.bytes).and_then(|text| yaml::parse(&text, &mut findings.budget.borrow_mut())) {
            Ok(documents) => {
                for document in documents.iter().filter(|document| !document.is_null()) {
                    visit(&Field::root(document, &findings), &mut |kind, field, fields| {
                        objects.extend(read(kind, field, fields))
                    });
                }
            }
            Err(error) => findings.refuse(error.line, "", error.problem),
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
        Some(kind) => matches!(kind, "List" | "ClusterProfileList" | "SecretList" | "HealthRuleList"),
        None => document.has("items"),
    };
    if is_list {
        fields.ignore(&["apiVersion", "kind", "metadata"]);
        fields.take("items").iter().flat_map(Field::list).for_each(|item| _ = visit(&item, found));
        fields.finish();
        return Some(());
    }
    let kind_field = fields.require("kind")?;
    let (kind, api_version) = match kind_field.text()? {
        "ClusterProfile" => (Kind::Profile, PROFILE_API_VERSION),
        "Secret" => (Kind::Secret, "v1"),
        "HealthRule" => (Kind::Rule, TOWLINE_API_VERSION),
        other => {
            let later = ["Profile", "ConfigMap", "Cluster", "Classifier", "Rollout"].contains(&other);
            let verdict = if later { "is not supported yet" } else { "is not a kind that the hub stores" };
            return kind_field
                .refuse(format!("{:?} {verdict}; use ClusterProfile, HealthRule or Secret", one_line(other, 80)));
        }
    };
    let version_field = fields.require("apiVersion")?;
    if version_field.text()? != api_version {
        return version_field.refuse(format!("this version is not supported; use {api_version}"));
    }
    found(kind, document, fields);
    Some(())
}

#[cfg(test)]
mod tests;
