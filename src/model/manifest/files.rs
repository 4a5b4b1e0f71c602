//! Splits files into objects. A file may hold several YAML documents, and a document may be an
//! object, an array of objects, or a Kubernetes `List`.

use towline_render::yaml;

use super::diagnostics::{Diagnostics, Severity};
use super::error::{Error, MAX_FILE_BYTES, MAX_TOTAL_BYTES, Problem};
use super::field::Field;
use super::kinds::ManifestKind;
use super::mapping::Mapping;
use super::paste_errors;
use crate::text::counted;

/// A file of manifests, in YAML or JSON.
pub struct ManifestFile {
    /// What messages call the file.
    pub name: String,
    /// The content, in UTF-8, or in UTF-16 with a byte-order mark.
    pub bytes: Vec<u8>,
}

/// What was made of the objects in some files, none of which had a mistake.
pub struct Decoded<T> {
    pub objects: Vec<T>,
    pub warnings: Vec<Problem>,
}

/// Is called with an object's kind, the whole object, and its fields besides `apiVersion` and
/// `kind`.
type ObjectVisitor<'a> = dyn FnMut(ManifestKind, &Field, Mapping) + 'a;

/// Calls `decode` for every object in `files`, with the arguments of an [`ObjectVisitor`]. It fails
/// if any problem is recorded, or if there is no object.
pub fn decode_each<T>(
    files: &[ManifestFile],
    mut decode: impl FnMut(ManifestKind, &Field, Mapping) -> Option<T>,
) -> Result<Decoded<T>, Error> {
    check_sizes(files)?;

    let mut objects = Vec::new();
    let mut problems = Vec::new();
    let mut warnings = Vec::new();
    for file in files {
        let diagnostics = Diagnostics::new(&file.name);
        visit_file(file, &diagnostics, &mut |kind, document, fields| {
            if let Some(object) = decode(kind, document, fields) {
                objects.push(object);
            }
        });

        let file_problems = diagnostics.take_problems();
        // A paste error is the likely cause of the other problems, so it is listed before them.
        if !file_problems.is_empty()
            && let Some(paste_error) = find_paste_error(file, &diagnostics)
        {
            problems.push(paste_error);
        }
        problems.extend(file_problems);
        warnings.extend(diagnostics.take_warnings());
    }

    if !problems.is_empty() {
        return Err(Error::Problems(problems));
    }
    if objects.is_empty() {
        return Err(Error::Empty(match files {
            [file] => file.name.clone(),
            _ => counted(files.len(), "file"),
        }));
    }
    Ok(Decoded { objects, warnings })
}

fn check_sizes(files: &[ManifestFile]) -> Result<(), Error> {
    if let Some(file) = files.iter().find(|file| file.bytes.len() > MAX_FILE_BYTES) {
        return Err(Error::FileTooLarge(file.name.clone()));
    }
    let total_bytes: usize = files.iter().map(|file| file.bytes.len()).sum();
    if total_bytes > MAX_TOTAL_BYTES {
        return Err(Error::TooLarge);
    }
    Ok(())
}

fn find_paste_error(file: &ManifestFile, diagnostics: &Diagnostics) -> Option<Problem> {
    let text = yaml::decode(&file.bytes).ok()?;
    let (line, advice) = paste_errors::find_first(&text)?;
    Some(Problem {
        file: diagnostics.file().to_owned(),
        line,
        field: String::new(),
        message: advice.to_owned(),
    })
}

fn visit_file(file: &ManifestFile, diagnostics: &Diagnostics, visitor: &mut ObjectVisitor) {
    let parsed = yaml::decode(&file.bytes)
        .and_then(|text| yaml::parse(&text, &mut diagnostics.yaml_budget.borrow_mut()));
    match parsed {
        Ok(documents) => {
            for document in documents.iter().filter(|document| !document.is_null()) {
                visit_document(&Field::root(document, diagnostics), visitor);
            }
        }
        Err(error) => diagnostics.record(Severity::Error, error.line, "", error.problem),
    }
}

fn visit_document(document: &Field, visitor: &mut ObjectVisitor) {
    if document.is_list() {
        for item in document.items() {
            visit_document(&item, visitor);
        }
        return;
    }

    let Some(mut fields) = document.mapping() else {
        return;
    };
    if is_kubernetes_list(document) {
        fields.ignore(&["apiVersion", "kind", "metadata"]);
        for item in fields.items("items") {
            visit_document(&item, visitor);
        }
        fields.finish();
    } else if let Some(kind) = ManifestKind::read(document, &mut fields) {
        visitor(kind, document, fields);
    }
}

/// Returns whether the document is a `List`, or a typed list such as `SecretList`.
fn is_kubernetes_list(document: &Field) -> bool {
    let Some(kind) = document.peek_text("kind") else {
        // `get -o json` may print a list with no kind at all.
        return document.descendant(&["items"]).is_some();
    };
    kind.strip_suffix("List")
        .is_some_and(|item_kind| item_kind.is_empty() || ManifestKind::is_known(item_kind))
}
