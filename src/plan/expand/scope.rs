//! What one profile's templates and references can reach on one cluster, and which of it is secret.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};
use towline_model::patch::Patches;
use towline_model::text::one_line;
use towline_model::{
    Document, DocumentId, MAX_MESSAGE_BYTES, ObjectFilter, PROFILE_SECRET_TYPE, Patch, Profile,
    Reference, RevisionContent, Sensitive, TEMPLATE, TEMPLATE_DATA, TOWLINE_API_VERSION,
    TemplateResourceRef, is_template, manifest,
};
use towline_render::template::ProfileTemplates;
use towline_render::yaml;

use super::provenance::{self, OtherNames};
use super::{Documents, NameOrigin, TargetCluster};

const MAX_RENDERED_BYTES: usize = 4 << 20;
const MAX_TITLE_BYTES: usize = 400;

pub type Outcome<T> = Result<T, String>;

/// One value of a ConfigMap or Secret, rendered if it is a template.
pub struct Text {
    pub origin: String,
    pub text: String,
    /// It is a Secret's own text.
    pub is_secret: bool,
    /// It is a Secret's own text, or a template has put something of a Secret into it.
    pub holds_secret: bool,
}

/// What a template gave.
pub struct Rendered {
    pub text: String,
    pub holds_secret: bool,
}

/// The object that a reference leads to on this cluster.
pub struct Found {
    /// `None` for an optional one that is not at the hub.
    pub document: Option<Document>,
    /// What messages call it. That is the reference as it is written, if a Secret went into its name.
    pub title: String,
    /// A name that the site chose has selected it.
    is_selected_by_name: bool,
}

/// The texts of one ConfigMap or Secret, by key.
pub struct Source {
    pub title: String,
    pub texts: Vec<Text>,
    is_templated: bool,
}

/// Where a template's own text is from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TemplateOrigin {
    /// The profile, or a source that any name would have found.
    Common,
    /// A source that the site has selected by choosing its name.
    SelectedByName,
    Secret,
}

/// The profile's patches, and whether a Secret went into them.
pub type Patching = Outcome<(Vec<Patch>, bool)>;

pub struct Scope<'a> {
    templates: &'a mut ProfileTemplates,
    documents: &'a mut Documents,
    content: &'a RevisionContent,
    place: &'a TargetCluster,
    shared: BTreeSet<DocumentId>,
    /// Null until the first template needs it.
    data: Value,
    /// Every text of every Secret that has been read.
    secrets: BTreeSet<String>,
    templates_see_secrets: bool,
    /// The identifiers of the `templateResourceRefs` that a name which the site chose has selected.
    selected_by_name: BTreeSet<String>,
    /// Made from `data` when it is first needed.
    other_names: Option<OtherNames>,
    /// A Secret may have gone into what is being made.
    pub is_tainted: bool,
    pub is_personal: bool,
}

impl<'a> Scope<'a> {
    pub fn new(
        templates: &'a mut ProfileTemplates,
        documents: &'a mut Documents,
        content: &'a RevisionContent,
        place: &'a TargetCluster,
    ) -> Self {
        Self {
            templates,
            documents,
            content,
            place,
            shared: content.profile.shared_inputs(),
            data: Value::Null,
            secrets: BTreeSet::new(),
            templates_see_secrets: false,
            selected_by_name: BTreeSet::new(),
            other_names: None,
            is_tainted: false,
            is_personal: false,
        }
    }

    pub fn profile(&self) -> &'a Profile {
        &self.content.profile
    }

    /// A shared input is the revision's, and any other is as it stands now.
    pub fn document(&mut self, id: &DocumentId) -> Option<Document> {
        if self.shared.contains(id) {
            return self
                .content
                .documents
                .iter()
                .find(|document| document.id == *id)
                .cloned();
        }
        let found = self.documents.known.get(id).cloned();
        self.documents
            .unread
            .extend(found.is_none().then(|| id.clone()));
        found.flatten()
    }

    fn data(&mut self) -> &mut Value {
        if self.data.is_null() {
            let entry = self.document(&DocumentId::of_cluster(&self.place.name));
            self.data = template_data(
                self.place,
                entry
                    .map(|document| document.object.expose().clone())
                    .unwrap_or_default(),
            );
            self.is_personal = true;
        }
        &mut self.data
    }

    /// For a text that goes to the cluster.
    pub fn render(&mut self, what: &str, template: &str) -> Outcome<Rendered> {
        self.render_from(TemplateOrigin::Common, what, template)
    }

    fn render_from(
        &mut self,
        origin: TemplateOrigin,
        what: &str,
        template: &str,
    ) -> Outcome<Rendered> {
        let is_secret = origin == TemplateOrigin::Secret;
        if !is_template(template) {
            return Ok(Rendered {
                text: template.to_owned(),
                holds_secret: is_secret,
            });
        }
        self.data();
        self.is_tainted |= self.templates_see_secrets;
        let result = self.templates.render(template, &self.data);
        let mut with_decoys = None;
        if self.templates_see_secrets {
            with_decoys = Some(
                self.templates
                    .render(template, &provenance::with_decoy_secrets(&self.data)),
            );
        }
        let text = result.map_err(|error| {
            let cause = match &with_decoys {
                _ if is_secret => provenance::mask_error(&error, None),
                Some(decoy) => provenance::mask_error(&error, decoy.as_ref().err()),
                None => error.to_string(),
            };
            fault(&format!("cannot render {what}"), cause)
        })?;
        if text.len() > MAX_RENDERED_BYTES {
            return Err(format!(
                "{what} renders to more than the limit of {} MiB",
                MAX_RENDERED_BYTES >> 20
            ));
        }

        let public = with_decoys.map(Result::unwrap_or_default);
        if let Some(public) = &public {
            self.learn_derived(&text, &format!("{public}{template}"));
        }
        // All of a Secret's own text is secret, whatever the decoys give.
        let public = if is_secret {
            ""
        } else {
            public.as_deref().unwrap_or(&text)
        };
        let holds_secret = is_secret || public != text;
        if holds_secret && self.place.naming != NameOrigin::Approved {
            let secret_words = provenance::secret_words(&text, public);
            let is_selected = !secret_words.is_empty()
                && (origin == TemplateOrigin::SelectedByName
                    || self.name_may_select(template, &secret_words));
            if is_selected {
                return Err(self.unapproved_name(&format!("what {what} takes from a Secret")));
            }
        }
        Ok(Rendered { text, holds_secret })
    }

    fn other_names(&mut self) -> (&OtherNames, &mut ProfileTemplates) {
        let make = || OtherNames::new(self.place.name.as_str(), &self.data, &self.selected_by_name);
        (self.other_names.get_or_insert_with(make), self.templates)
    }

    fn name_may_select(&mut self, template: &str, secret_words: &BTreeSet<String>) -> bool {
        let (other_names, templates) = self.other_names();
        other_names.miss_any(templates, template, secret_words)
            || (provenance::has_branches(template)
                && other_names.is_examined_by(templates, template))
    }

    /// Whether `template`, which gave `output`, might give something else had the site chosen another name.
    pub fn depends_on_chosen_name(&mut self, template: &str, output: &str) -> bool {
        if self.place.naming == NameOrigin::Approved || !is_template(template) {
            return false;
        }
        let (other_names, templates) = self.other_names();
        other_names.change_output(templates, template, output)
            || other_names.is_examined_by(templates, template)
    }

    /// Refuses any Secret to a profile that is for the cluster only by a name that the site chose.
    pub fn check_secrets_allowed(&self) -> Outcome<()> {
        if self.place.naming == NameOrigin::ChosenAndSelects {
            return Err(
                self.unapproved_name("this profile, through clusterRefs, and with it a Secret")
            );
        }
        Ok(())
    }

    /// It is the same whether or not the Secret exists.
    pub fn unapproved_name(&self, selected: &str) -> String {
        let name = &self.place.name;
        format!(
            "the site chose the name {name} itself, and that name selects {selected}; \
             check that it is the right site, and run `towline cluster approve {name}`"
        )
    }

    /// A template can turn a Secret into anything. What is not in `public`, which decoys gave, is secret too.
    fn learn_derived(&mut self, rendered: &str, public: &str) {
        let known = std::mem::take(&mut self.secrets);
        for document in yaml::parse(rendered, &mut yaml::Budget::default()).unwrap_or_default() {
            self.learn(&document.to_json().unwrap_or_default());
        }
        let lines = std::mem::replace(&mut self.secrets, known).into_iter();
        self.secrets
            .extend(lines.filter(|text| !text.lines().all(|line| public.contains(line.trim()))));
    }

    /// A Profile reaches only its own namespace.
    pub fn require(&mut self, written: &DocumentId, is_optional: bool) -> Outcome<Found> {
        if written.is_secret() {
            self.check_secrets_allowed()?;
        }
        let what = format!("the name of a {}", written.kind);
        let own_namespace = self.profile().name.namespace().map(|own| own.to_string());
        let namespace_template = own_namespace.as_ref().unwrap_or(&written.namespace);
        let name = self.render(&what, &written.name)?;
        let namespace = self.render(&what, namespace_template)?;
        let is_selected_by_name = self.depends_on_chosen_name(&written.name, &name.text)
            || self.depends_on_chosen_name(namespace_template, &namespace.text);
        if is_selected_by_name && written.is_secret() {
            return Err(self.unapproved_name("a Secret"));
        }

        let mut id = DocumentId::new("", &written.kind, namespace.text.trim(), name.text.trim());
        if id.namespace.is_empty() {
            id.namespace = self.place.namespace.to_string();
        }
        let shown = if name.holds_secret || namespace.holds_secret {
            written
        } else {
            &id
        };
        let title = one_line(&format!("the {shown}"), MAX_TITLE_BYTES);
        let document = self.document(&id);
        if document.is_none() && !is_optional {
            return Err(fault(
                "a reference is missing",
                format!("{title} is not at the hub; apply it"),
            ));
        }
        Ok(Found {
            document,
            title,
            is_selected_by_name,
        })
    }

    pub fn read_resources(&mut self) -> Outcome<()> {
        // All are asked for before any is missed, so that the hub reads them in one round.
        let references = &self.profile().spec.template_resource_refs;
        let found = Vec::from_iter(
            references
                .iter()
                .map(|reference| self.require(&reference.id(), reference.optional)),
        );
        self.other_names = None;
        for (reference, found) in references.iter().zip(found) {
            let found = found?;
            let Some(document) = found.document else {
                continue;
            };
            for bytes in document.data().values().filter(|_| document.id.is_secret()) {
                let text = String::from_utf8_lossy(bytes).into_owned();
                self.learn(
                    &yaml::parse_mapping(&text, &mut yaml::Budget::default())
                        .unwrap_or_default()
                        .into(),
                );
                self.secrets
                    .extend([BASE64_STANDARD.encode(bytes), text.trim().to_owned()]);
                self.templates_see_secrets = true;
            }
            if found.is_selected_by_name {
                self.selected_by_name.insert(reference.identifier.clone());
            }
            self.data()["MgmtResources"][&reference.identifier] =
                narrowed(document.object.expose(), reference);
        }
        Ok(())
    }

    pub fn source(&mut self, reference: &Reference) -> Outcome<Source> {
        let Found {
            document,
            title,
            is_selected_by_name,
        } = self.require(&reference.id(), reference.optional)?;
        let Some(document) = document else {
            return Ok(Source {
                title,
                texts: Vec::new(),
                is_templated: false,
            });
        };
        let is_secret = document.id.is_secret();
        let is_templated = document.annotation(TEMPLATE).is_some();
        if is_secret && document.object.expose()["type"] != PROFILE_SECRET_TYPE {
            return Err(format!(
                "{title} needs the type {PROFILE_SECRET_TYPE}, which lets its data go to clusters"
            ));
        }
        self.is_tainted |= is_secret;
        let template_origin = match (is_secret, is_selected_by_name) {
            (true, _) => TemplateOrigin::Secret,
            (false, true) => TemplateOrigin::SelectedByName,
            (false, false) => TemplateOrigin::Common,
        };
        let mut texts = Vec::new();
        for (key, bytes) in document.data() {
            let origin = format!("{} in {title}", one_line(key, 253));
            let text =
                String::from_utf8(bytes).map_err(|_| format!("{origin} is not UTF-8 text"))?;
            let Rendered { text, holds_secret } = if !is_templated {
                Rendered {
                    text,
                    holds_secret: is_secret,
                }
            } else if is_secret && self.templates.parse(&text).is_err() {
                // A parser quotes what it cannot read.
                return Err(format!(
                    "cannot render {origin}: it is not a valid template"
                ));
            } else {
                self.render_from(template_origin, &origin, &text)?
            };
            texts.push(Text {
                origin,
                text,
                is_secret,
                holds_secret,
            });
        }
        Ok(Source {
            title,
            texts,
            is_templated,
        })
    }

    /// Sveltos takes all sources of one sort before any of the other.
    pub fn all_texts(
        &mut self,
        references: &[&Reference],
        templated_first: bool,
    ) -> Outcome<Vec<Text>> {
        let read = Vec::from_iter(references.iter().map(|reference| self.source(reference)));
        let mut sources = read.into_iter().collect::<Outcome<Vec<_>>>()?;
        sources.sort_by_key(|source| source.is_templated != templated_first);
        Ok(sources
            .into_iter()
            .flat_map(|source| source.texts)
            .collect())
    }

    pub fn patches(&mut self) -> Patching {
        let spec = &self.profile().spec;
        self.is_tainted = false;
        let mut patches = Vec::new();
        let mut any_holds_secret = false;
        for Patch { patch, target } in spec.patches.expose() {
            let rendered = self.render("a patch", patch)?;
            any_holds_secret |= rendered.holds_secret;
            patches.push(Patch {
                patch: rendered.text,
                target: target.clone(),
            });
        }
        for Text {
            origin,
            text,
            is_secret,
            holds_secret,
        } in self.all_texts(&Vec::from_iter(&spec.patches_from), true)?
        {
            any_holds_secret |= holds_secret;
            let patch = manifest::decode_patch(&text).map_err(|error| {
                let cause =
                    unless_secret(holds_secret, error, "it is not a `patch` with its `target`");
                fault(&format!("cannot use {origin}"), cause)
            })?;
            for document in yaml::parse(&patch.patch, &mut yaml::Budget::default())
                .into_iter()
                .flatten()
                .filter(|_| is_secret)
            {
                self.learn_object(&document.to_json().unwrap_or_default());
            }
            patches.push(patch);
        }
        for (field, extra) in [
            ("labels", &spec.extra_labels),
            ("annotations", &spec.extra_annotations),
        ] {
            let patch = yaml::to_flow(&json!({"metadata": {field: extra}}));
            patches.extend((!extra.is_empty()).then(|| Patch {
                patch,
                target: Some(ObjectFilter::default()),
            }));
        }
        Patches::parse(&patches).map_err(|error| {
            let general =
                "it is neither an object to merge nor a list of operations, or it has no target";
            fault(
                "cannot use a patch",
                unless_secret(any_holds_secret, error, general),
            )
        })?;
        Ok((patches, self.is_tainted))
    }

    pub fn learn(&mut self, value: &Value) {
        match value {
            Value::String(text) => _ = self.secrets.insert(text.clone()),
            Value::Number(number) => _ = self.secrets.insert(number.to_string()),
            Value::Array(items) => items.iter().for_each(|item| self.learn(item)),
            Value::Object(entries) => entries.values().for_each(|entry| self.learn(entry)),
            Value::Null | Value::Bool(_) => {}
        }
    }

    /// What it is called is no secret.
    pub fn learn_object(&mut self, object: &Value) {
        let Some(fields) = object.as_object() else {
            return self.learn(object);
        };
        let is_name = |field: &str| ["apiVersion", "kind", "metadata"].contains(&field);
        fields
            .iter()
            .filter(|(field, _)| !is_name(field))
            .for_each(|(_, value)| self.learn(value));
        self.learn(&object["metadata"]["annotations"]);
    }

    /// Only those that went into `made`: the rest of a Secret is not the cluster's to see.
    pub fn secrets_in<'t>(
        &self,
        made: impl Iterator<Item = &'t String> + Clone,
    ) -> Option<Sensitive<Vec<String>>> {
        let occurs = |secret: &&String| {
            let quoted = yaml::to_flow(&secret.as_str().into());
            let has_all_lines =
                |text: &String| secret.lines().all(|line| text.contains(line.trim()));
            !secret.trim().is_empty()
                && made
                    .clone()
                    .any(|text| text.contains(&quoted[1..quoted.len() - 1]) || has_all_lines(text))
        };
        self.is_tainted
            .then(|| Sensitive::new(self.secrets.iter().filter(occurs).cloned().collect()))
    }
}

/// `cause` must hold nothing of a Secret.
pub fn fault(action: &str, cause: impl ToString) -> String {
    one_line(
        &format!("{action}: {}", cause.to_string()),
        MAX_MESSAGE_BYTES,
    )
}

/// An error may quote the text that it is about. If a Secret went into that text, only `general` is said of it.
pub fn unless_secret(holds_secret: bool, error: impl ToString, general: &str) -> String {
    if holds_secret {
        format!("{general}; the details are [redacted], since it holds a Secret's data")
    } else {
        error.to_string()
    }
}

/// What templates know of a cluster. `entry` is the annotations and `spec` of its manifest, if it has one.
pub fn template_data(
    TargetCluster {
        name,
        namespace,
        labels,
        ..
    }: &TargetCluster,
    mut entry: Value,
) -> Value {
    let given = entry
        .get_mut("spec")
        .and_then(|spec| spec.as_object_mut()?.remove(TEMPLATE_DATA))
        .unwrap_or_default();
    let blank = json!({
        "apiVersion": TOWLINE_API_VERSION,
        "kind": "Cluster",
        "metadata": {"annotations": {}},
        "spec": {"variables": {}},
    });
    let identity = json!({"metadata": {"name": name, "namespace": namespace, "labels": labels}});
    json!({
        "Cluster": yaml::layered(&[&blank, &entry, &given["Cluster"], &identity]),
        "ClusterName": name,
        "ClusterNamespace": namespace,
        "InfrastructureProvider": yaml::layered(&[&given["InfrastructureProvider"]]),
        "KubeadmControlPlane": yaml::layered(&[&given["KubeadmControlPlane"]]),
        "MgmtResources": {},
    })
}

fn narrowed(object: &Value, reference: &TemplateResourceRef) -> Value {
    if reference.watch_fields.is_empty() {
        let fields = object.as_object().into_iter().flatten();
        return fields
            .filter(|(field, _)| !reference.ignore_status_changes || *field != "status")
            .map(|(field, value)| (field.clone(), value.clone()))
            .collect();
    }
    let only = |path: &str| {
        let found = path
            .split('.')
            .try_fold(object, |found, key| found.get(key))?;
        Some(path.rsplit('.').fold(found.clone(), |inner, key| {
            Map::from_iter([(key.to_owned(), inner)]).into()
        }))
    };
    let identity = ["apiVersion", "kind", "metadata.name", "metadata.namespace"];
    let parts = Vec::from_iter(
        identity
            .into_iter()
            .chain(reference.watch_fields.iter().map(String::as_str))
            .filter_map(only),
    );
    yaml::layered(&Vec::from_iter(&parts)).into()
}
