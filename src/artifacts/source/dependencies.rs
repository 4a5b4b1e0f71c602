//! Fetches the subcharts that a chart was published without, for `options.dependencyUpdate`.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use towline_model::text::one_line;
use towline_model::{
    ChartRequest, MAX_CHART_BYTES, Repository, RepositoryAccess, is_chart_name_segment,
};
use towline_render::chart::{self, Dependency};

use super::archive::{PublishedArchive, run_blocking};
use super::{ChartFetch, Error, RepositorySecrets, SourceFetcher};
use crate::registry::host_of;

const MAX_DEPENDENCIES: usize = 64;
/// How much of a dependency's name or version an error quotes.
const MAX_QUOTED_BYTES: usize = 80;

impl SourceFetcher {
    /// Returns the archive with its missing subcharts added. One that lacks none is unchanged.
    pub(super) async fn add_missing_dependencies(
        &self,
        archive: Vec<u8>,
        parent: &ChartFetch<'_>,
    ) -> Result<Vec<u8>, Error> {
        let archive = Bytes::from(archive);
        let shared_archive = archive.clone();
        let missing = run_blocking(move || chart::missing_dependencies(&shared_archive)).await?;
        if missing.is_empty() {
            return Ok(archive.into());
        }
        if missing.len() > MAX_DEPENDENCIES {
            return Err(Error::TooManyDependencies {
                limit: MAX_DEPENDENCIES,
            });
        }

        let mut subcharts = BTreeMap::new();
        for dependency in &missing {
            let subchart = self
                .download_dependency(dependency, parent)
                .await
                .map_err(|cause| in_dependency(dependency, cause))?;
            // The version is the repository's text, and must not add a folder to the file's name.
            let version = subchart.version.replace('/', "");
            subcharts.insert(format!("{}-{version}.tgz", dependency.name), subchart.bytes);

            let total_bytes: usize = subcharts.values().map(Vec::len).sum();
            if total_bytes > MAX_CHART_BYTES {
                return Err(Error::DependenciesTooLarge);
            }
        }
        run_blocking(move || chart::with_subcharts(&archive, subcharts)).await
    }

    async fn download_dependency(
        &self,
        dependency: &Dependency,
        parent: &ChartFetch<'_>,
    ) -> Result<PublishedArchive, Error> {
        let repository: Repository = dependency
            .repository
            .parse()
            .map_err(Error::InvalidDependencyRepository)?;
        if !is_chart_name_segment(&dependency.name) {
            return Err(Error::InvalidDependencyName);
        }

        let mut access = RepositoryAccess::default();
        let mut secrets = RepositorySecrets::default();
        if may_receive_credentials(&repository, parent.request) {
            access = parent.request.access.clone();
            secrets = parent.secrets.clone();
        }
        let version = match dependency.version.as_str() {
            "" => "*",
            version => version,
        };

        let request = ChartRequest {
            repository,
            name: dependency.name.clone(),
            version: version.to_owned(),
            access,
            fetches_dependencies: false,
            signer: None,
        };
        let fetch = ChartFetch {
            request: &request,
            secrets,
            stored_versions: BTreeSet::new(),
            wanted_from_repository: BTreeSet::new(),
            requested_at: parent.requested_at,
        };
        let download = self.download(&fetch).await?;
        download.ok_or(Error::DependencyNotDownloaded)
    }
}

fn in_dependency(dependency: &Dependency, cause: Error) -> Error {
    Error::InDependency {
        name: one_line(&dependency.name, MAX_QUOTED_BYTES),
        version: one_line(&dependency.version, MAX_QUOTED_BYTES),
        cause: Box::new(cause),
    }
}

/// Returns whether the parent chart's credentials may go to a dependency's repository. The chart
/// says where its dependencies are, so it must not be able to send the credentials elsewhere.
fn may_receive_credentials(repository: &Repository, parent: &ChartRequest) -> bool {
    let url = repository.as_str();
    let parent_url = parent.repository.as_str();
    let is_same_host = host_of(url) == host_of(parent_url);
    let is_same_security = url.starts_with("http://") == parent_url.starts_with("http://");
    parent.access.sends_credentials_to_any_host || (is_same_host && is_same_security)
}
