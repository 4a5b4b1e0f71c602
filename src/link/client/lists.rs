//! Reads whole lists from the hub, a page at a time where they grow with the fleet.
//!
//! As in the protocol, an empty name or selector matches everything.

use std::collections::BTreeMap;

use towline_model::{LabelSelector, Namespace};

use super::calls::{HubClient, call, collect};
use super::error::ClientError;
use crate::wire::v1;

/// How many items are asked for in one call.
const PAGE_SIZE: u32 = 2_000;

/// A cluster, and the sites that wait for approval to take its name.
pub struct ClusterWithApplicants {
    /// If only applicants have the name, this is a placeholder made from the first of them.
    pub cluster: v1::Cluster,
    pub applicants: Vec<v1::Applicant>,
}

impl From<v1::Cluster> for ClusterWithApplicants {
    fn from(cluster: v1::Cluster) -> Self {
        Self {
            cluster,
            applicants: Vec::new(),
        }
    }
}

/// The name of a cluster, and its census.
pub type ClusterCensus = (String, v1::Census);

impl HubClient {
    /// Lists the clusters that have enrolled or were registered, by name.
    pub async fn list_clusters(
        &mut self,
        name: &str,
        selector: &str,
    ) -> Result<Vec<v1::Cluster>, ClientError> {
        let mut clusters: Vec<v1::Cluster> = Vec::new();
        loop {
            let last_name = clusters.last().map(|last| last.name.clone());
            let request = v1::ListClustersRequest {
                name: name.into(),
                selector: selector.into(),
                limit: PAGE_SIZE,
                after: last_name.unwrap_or_default(),
                watch: false,
            };
            let page = collect(self.admin().list_clusters(request), |item| item.cluster).await?;

            let is_last_page = page.len() < PAGE_SIZE as usize;
            clusters.extend(page);
            if is_last_page {
                return Ok(clusters);
            }
        }
    }

    /// Lists the clusters, and also the names that only applicants have so far. Each applicant
    /// adds a warning to its cluster.
    pub async fn list_clusters_with_applicants(
        &mut self,
        name: &str,
        selector: &str,
    ) -> Result<Vec<ClusterWithApplicants>, ClientError> {
        let mut sites = BTreeMap::<String, ClusterWithApplicants>::new();
        for cluster in self.list_clusters(name, selector).await? {
            sites.insert(cluster.name.clone(), cluster.into());
        }

        // The hub does not filter applicants by label.
        let selector: LabelSelector = selector.parse().map_err(ClientError::InvalidSelector)?;
        for applicant in self.list_applicants(name).await? {
            if !sites.contains_key(&applicant.name) && selector.matches(&applicant.labels) {
                let placeholder = placeholder_cluster(&applicant);
                sites.insert(applicant.name.clone(), placeholder.into());
            }
            if let Some(site) = sites.get_mut(&applicant.name) {
                site.cluster.warnings.push(format!(
                    "a site with the key {} waits for approval",
                    applicant.key_fingerprint
                ));
                site.applicants.push(applicant);
            }
        }
        Ok(sites.into_values().collect())
    }

    /// Lists the sites that wait for approval.
    pub async fn list_applicants(&mut self, name: &str) -> Result<Vec<v1::Applicant>, ClientError> {
        let request = v1::ListApplicantsRequest { name: name.into() };
        collect(self.admin().list_applicants(request), |item| item.applicant).await
    }

    /// Lists profiles. `selector` applies to their own labels.
    pub async fn list_profiles(
        &mut self,
        name: &str,
        selector: &str,
    ) -> Result<Vec<v1::Profile>, ClientError> {
        let request = v1::ListProfilesRequest {
            name: name.into(),
            selector: selector.into(),
            ..Default::default()
        };
        collect(self.admin().list_profiles(request), |item| item.profile).await
    }

    /// Returns the stages of a profile's current rollout, and the list of its revisions.
    pub async fn rollout(&mut self, profile: &str) -> Result<v1::GetRolloutResponse, ClientError> {
        let request = v1::GetRolloutRequest {
            profile: profile.into(),
        };
        call(self.admin().get_rollout(request)).await
    }

    /// Lists all releases that match `request`, or only the first page if it has a `limit`.
    pub async fn list_releases(
        &mut self,
        request: v1::ListReleasesRequest,
    ) -> Result<Vec<v1::Release>, ClientError> {
        let wants_one_page = request.limit > 0;
        let limit = if wants_one_page {
            request.limit
        } else {
            PAGE_SIZE
        };

        let mut releases: Vec<v1::Release> = Vec::new();
        loop {
            let last_cluster = releases.last().map(|last| last.cluster.clone());
            let request = v1::ListReleasesRequest {
                limit,
                after: last_cluster.unwrap_or_default(),
                ..request.clone()
            };
            let page = collect(self.admin().list_releases(request), |item| item.release).await?;

            let is_last_page = page.len() < limit as usize;
            releases.extend(page);
            if is_last_page || wants_one_page {
                return Ok(releases);
            }
        }
    }

    /// Lists the newest `limit` events whose sequence is above `after`. A `limit` of 0 means all.
    pub async fn list_events(
        &mut self,
        cluster: &str,
        after: i64,
        limit: u32,
    ) -> Result<Vec<v1::Event>, ClientError> {
        let request = v1::ListEventsRequest {
            cluster: cluster.into(),
            watch: false,
            after,
            limit,
        };
        collect(self.admin().list_events(request), |item| item.event).await
    }

    /// Lists the census of each cluster that has sent one.
    pub async fn list_censuses(
        &mut self,
        cluster: &str,
        selector: &str,
    ) -> Result<Vec<ClusterCensus>, ClientError> {
        let request = v1::ListCensusesRequest {
            cluster: cluster.into(),
            selector: selector.into(),
        };
        collect(self.admin().list_censuses(request), |item| {
            Some((item.cluster, item.census?))
        })
        .await
    }

    /// Lists the audit log, oldest entry first.
    pub async fn list_audit(&mut self, operator: &str) -> Result<Vec<v1::AuditEntry>, ClientError> {
        let mut entries: Vec<v1::AuditEntry> = Vec::new();
        loop {
            let request = v1::ListAuditRequest {
                operator: operator.into(),
                after: entries.last().map_or(0, |last| last.sequence),
                watch: false,
            };
            let page = collect(self.admin().list_audit(request), |item| item.entry).await?;
            if page.is_empty() {
                return Ok(entries);
            }
            entries.extend(page);
        }
    }
}

/// Returns the cluster that `applicant` would become if it were approved.
fn placeholder_cluster(applicant: &v1::Applicant) -> v1::Cluster {
    v1::Cluster {
        name: applicant.name.clone(),
        namespace: Namespace::default().to_string(),
        labels: applicant.labels.clone(),
        created: applicant.created,
        name_unapproved: true,
        key_fingerprint: applicant.key_fingerprint.clone(),
        ..Default::default()
    }
}
