//! Says which objects `get` is to list, and fetches them as rows.

use towline_link::client::{ClientError, HubClient, collect};
use towline_link::wire::v1::{
    ListChartsRequest, ListHealthRulesRequest, ListObjectsRequest, ListOperatorsRequest,
    ListReleasesRequest, ListSecretsRequest, ListTokensRequest,
};
use towline_model::Namespace;
use towline_model::text::counted;

use super::rows::{Row, unmanaged_release_row};
use crate::cli::input::kinds::ObjectKind;
use crate::cli::output::warn;

/// A kind of object, and the filters on it. As in the protocol, an empty text matches everything.
pub struct ListQuery {
    pub kind: ObjectKind,
    /// The object's name. For the audit log, it is the name of an operator.
    pub name: String,
    /// A label selector that is known to be valid.
    pub selector: String,
    pub cluster: String,
    pub profile: String,
    /// Whether to list only the releases that are not both applied and healthy.
    pub only_problems: bool,
    /// Whether to list the Helm releases that towline does not own, in place of its own.
    pub unmanaged: bool,
    /// Only the events with a higher sequence are listed.
    pub after_sequence: i64,
    /// The hub does not filter by namespace, so [`Self::matches_namespace`] does.
    pub namespace: Option<Namespace>,
}

impl ListQuery {
    /// Returns a query for every object of `kind`.
    pub fn all(kind: ObjectKind) -> Self {
        Self {
            kind,
            name: String::new(),
            selector: String::new(),
            cluster: String::new(),
            profile: String::new(),
            only_problems: false,
            unmanaged: false,
            after_sequence: 0,
            namespace: None,
        }
    }

    /// Returns whether the query asks for an object by name, so that finding none is an error. An
    /// operator may well have no audit entries, and a release no problems.
    pub fn names_an_object(&self) -> bool {
        !self.name.is_empty() && self.kind != ObjectKind::Audit && !self.only_problems
    }

    pub fn matches_namespace(&self, row: &Row) -> bool {
        match &self.namespace {
            Some(namespace) => row.json["metadata"]["namespace"] == namespace.as_str(),
            None => true,
        }
    }

    /// Returns the request for the releases that the query selects.
    pub fn releases_request(&self) -> ListReleasesRequest {
        ListReleasesRequest {
            name: self.name.clone(),
            selector: self.selector.clone(),
            cluster: self.cluster.clone(),
            profile: self.profile.clone(),
            unsettled: self.only_problems,
            ..ListReleasesRequest::default()
        }
    }

    /// Asks the hub once, and returns a row for each object that matches.
    pub async fn fetch(&self, client: &mut HubClient) -> Result<Vec<Row>, ClientError> {
        let name = self.name.clone();
        let mut rows = match self.kind {
            ObjectKind::Cluster => into_rows(
                client
                    .list_clusters_with_applicants(&name, &self.selector)
                    .await?,
            ),
            ObjectKind::Profile => into_rows(client.list_profiles(&name, &self.selector).await?),
            ObjectKind::Release if self.unmanaged => self.fetch_unmanaged(client).await?,
            ObjectKind::Release => into_rows(client.list_releases(self.releases_request()).await?),
            ObjectKind::Event => into_rows(
                client
                    .list_events(&self.cluster, self.after_sequence, 0)
                    .await?,
            ),
            ObjectKind::Audit => into_rows(client.list_audit(&name).await?),
            ObjectKind::Chart => {
                let listing = client.admin().list_charts(ListChartsRequest { name });
                into_rows(collect(listing, |item| item.chart).await?)
            }
            ObjectKind::Secret => {
                let listing = client.admin().list_secrets(ListSecretsRequest { name });
                into_rows(collect(listing, Some).await?)
            }
            ObjectKind::HealthRule => {
                let request = ListHealthRulesRequest { name };
                into_rows(collect(client.admin().list_health_rules(request), Some).await?)
            }
            ObjectKind::Operator => {
                let listing = client.admin().list_operators(ListOperatorsRequest {});
                let mut operators = collect(listing, |item| item.operator).await?;
                operators.retain(|operator| self.matches_name(&operator.name));
                into_rows(operators)
            }
            ObjectKind::Token => {
                let listing = client.admin().list_tokens(ListTokensRequest {});
                let mut tokens = collect(listing, |item| item.token).await?;
                tokens.retain(|token| self.matches_name(&token.id));
                into_rows(tokens)
            }
            ObjectKind::ConfigMap
            | ObjectKind::Classifier
            | ObjectKind::Rollout
            | ObjectKind::Window
            | ObjectKind::Registry
            | ObjectKind::Set => fetch_objects(client, self.kind.api_name(), name).await?,
            // The hub takes an empty kind for the objects that have no kind of their own here.
            ObjectKind::Resource => fetch_objects(client, "", name).await?,
        };
        rows.retain(|row| self.matches_namespace(row));
        Ok(rows)
    }

    fn matches_name(&self, name: &str) -> bool {
        self.name.is_empty() || self.name == name
    }

    /// Lists the unmanaged releases in each cluster's census, and warns of what may be missing.
    async fn fetch_unmanaged(&self, client: &mut HubClient) -> Result<Vec<Row>, ClientError> {
        let censuses = client.list_censuses(&self.cluster, &self.selector).await?;
        let clusters = client.list_clusters(&self.cluster, &self.selector).await?;
        if clusters.len() > censuses.len() {
            let without_census = counted(clusters.len() - censuses.len(), "cluster");
            warn(format!(
                "no list of releases has come from {without_census}"
            ));
        }

        let mut rows = Vec::new();
        for (cluster, census) in censuses {
            for gap in census.gaps.iter().filter(|gap| **gap != census.nodes_gap) {
                warn(format!("{cluster}: {gap}"));
            }
            for release in census.unmanaged {
                let name = release.key.as_ref().map_or("", |key| &key.name);
                if self.matches_name(name) {
                    rows.push(unmanaged_release_row(&cluster, release));
                }
            }
        }
        Ok(rows)
    }
}

async fn fetch_objects(
    client: &mut HubClient,
    kind: &str,
    name: String,
) -> Result<Vec<Row>, ClientError> {
    let request = ListObjectsRequest {
        kind: kind.to_owned(),
        name,
    };
    let objects = collect(client.admin().list_objects(request), Some).await?;
    Ok(into_rows(objects))
}

fn into_rows(objects: Vec<impl Into<Row>>) -> Vec<Row> {
    objects.into_iter().map(Into::into).collect()
}
