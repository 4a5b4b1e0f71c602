//! The state of one expansion: what one profile's templates and references can reach on one
//! cluster, and which of it is secret.

use std::collections::BTreeSet;

use serde_json::Value;
use towline_model::{Document, DocumentId, Profile, RevisionContent, Sensitive};
use towline_render::template::ProfileTemplates;

use super::error::{ExpandError, SelectedByName};
use super::inputs::{HubDocuments, NameOrigin, TargetCluster};
use super::provenance::OtherNames;
use super::reads::Reads;
use super::secret_texts::SecretTexts;
use super::template_data::template_data;

/// The state of expanding one revision for one cluster. The sibling files add the steps.
pub(super) struct ExpansionScope<'a> {
    pub templates: &'a mut ProfileTemplates,
    pub cluster: &'a TargetCluster,
    documents: &'a mut HubDocuments,
    content: &'a RevisionContent,
    /// The objects that the profile names without a template. The revision holds a copy of each.
    shared_inputs: BTreeSet<DocumentId>,
    /// What has been read so far, of the cluster and of the hub.
    pub reads: Reads,

    /// What templates see as `.`. It is null until [`Self::load_template_data`] has run.
    pub template_data: Value,
    /// Every text of every Secret that has been read.
    pub secret_texts: SecretTexts,
    /// Whether `templateResourceRefs` has put a Secret within reach of every template.
    pub templates_see_secrets: bool,
    /// The identifiers of the `templateResourceRefs` that the cluster's unapproved name selected.
    pub resources_selected_by_name: BTreeSet<String>,
    /// Made from `template_data` when it is first needed, and reset when that changes.
    pub other_names: Option<OtherNames>,
    /// Whether a Secret may have gone into the release that is being expanded.
    pub may_hold_secret: bool,
}

impl<'a> ExpansionScope<'a> {
    pub fn new(
        templates: &'a mut ProfileTemplates,
        documents: &'a mut HubDocuments,
        content: &'a RevisionContent,
        cluster: &'a TargetCluster,
    ) -> Self {
        Self {
            templates,
            cluster,
            documents,
            content,
            shared_inputs: content.profile.shared_inputs(),
            reads: Reads::default(),
            template_data: Value::Null,
            secret_texts: SecretTexts::default(),
            templates_see_secrets: false,
            resources_selected_by_name: BTreeSet::new(),
            other_names: None,
            may_hold_secret: false,
        }
    }

    /// The profile, as the revision holds it.
    pub fn profile(&self) -> &'a Profile {
        &self.content.profile
    }

    /// Looks up an object. A shared input comes from the revision, so that a change to it is rolled
    /// out in stages. Any other object is as it now stands at the hub, unless the revision keeps an
    /// earlier version.
    pub fn document(&mut self, id: &DocumentId) -> Option<Document> {
        if !self.shared_inputs.contains(id) {
            // A kept object counts as read too, since the hub stages a change by who reads it.
            self.reads.documents.insert(id.clone());
            let current = self.documents.get_or_request(id);
            return self.content.kept_input(id).cloned().unwrap_or(current);
        }
        self.content
            .documents
            .iter()
            .find(|document| document.id == *id)
            .cloned()
    }

    /// Fills in `template_data`, unless that was done before.
    pub fn load_template_data(&mut self) {
        if !self.template_data.is_null() {
            return;
        }
        // The manifest counts as read only once a template reaches into it.
        let manifest = self
            .documents
            .get_or_request(&DocumentId::of_cluster(&self.cluster.name))
            .map(|document| document.object.expose().clone())
            .unwrap_or_default();
        self.template_data = template_data(self.cluster, manifest);
    }

    /// Ends the expansion, and returns all that it depends on.
    pub fn into_reads(mut self) -> Reads {
        // A message about a name that the site chose quotes that name.
        self.reads.identity |= match self.cluster.name_origin {
            NameOrigin::Approved => false,
            NameOrigin::Chosen => !self.template_data.is_null(),
            NameOrigin::ChosenAndSelects => true,
        };
        self.reads
    }

    /// Refuses every Secret to a profile that applies only because of a name that the site chose.
    pub fn check_secrets_allowed(&self) -> Result<(), ExpandError> {
        if self.cluster.name_origin == NameOrigin::ChosenAndSelects {
            return Err(self.unapproved_name(SelectedByName::Profile));
        }
        Ok(())
    }

    /// The error for something that the cluster's unapproved name must not decide.
    pub fn unapproved_name(&self, selects: SelectedByName) -> ExpandError {
        ExpandError::UnapprovedName {
            cluster: self.cluster.name.clone(),
            selects,
        }
    }

    /// The secret texts that occur in `outputs`, or `None` if no Secret went into the release. The
    /// rest of a Secret is left out, because the cluster must not see it.
    pub fn secrets_in<'t>(
        &self,
        outputs: impl Iterator<Item = &'t String> + Clone,
    ) -> Option<Sensitive<Vec<String>>> {
        self.may_hold_secret
            .then(|| Sensitive::new(self.secret_texts.occurring_in(outputs)))
    }
}
