//! `options.dependencyUpdate`: fetches the subcharts that a chart was published without.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use towline_model::text::one_line;
use towline_model::{ChartRequest, MAX_CHART_BYTES, Repository, RepositoryAccess, is_chart_word};
use towline_render::chart::{self, Dependency};

use super::access::host_of;
use super::{Error, Fetch, Secrets, Sources, on_chart};

const MAX_DEPENDENCIES: usize = 64;

impl Sources {
    pub(super) async fn complete(
        &self,
        archive: Vec<u8>,
        parent: &Fetch<'_>,
    ) -> Result<Vec<u8>, Error> {
        let archive = Bytes::from(archive);
        let shared = archive.clone();
        let missing = on_chart(move || chart::missing_dependencies(&shared)).await?;
        if missing.is_empty() {
            return Ok(archive.into());
        }
        if missing.len() > MAX_DEPENDENCIES {
            return Err(Error(format!(
                "it lacks more dependencies than the limit of {MAX_DEPENDENCIES}"
            )));
        }
        let mut subcharts = BTreeMap::new();
        for dependency in &missing {
            let named = |error| {
                Error(format!(
                    "its dependency {} {}: {error}",
                    one_line(&dependency.name, 80),
                    one_line(&dependency.version, 80)
                ))
            };
            let (version, subchart) = self
                .download_dependency(dependency, parent)
                .await
                .map_err(named)?;
            subcharts.insert(
                format!("{}-{}.tgz", dependency.name, version.replace('/', "")),
                subchart,
            );
            if subcharts.values().map(Vec::len).sum::<usize>() > MAX_CHART_BYTES {
                return Err(Error(format!(
                    "its dependencies are larger than the limit of {} MiB",
                    MAX_CHART_BYTES >> 20
                )));
            }
        }
        on_chart(move || chart::with_subcharts(&archive, subcharts)).await
    }

    async fn download_dependency(
        &self,
        dependency: &Dependency,
        parent: &Fetch<'_>,
    ) -> Result<(String, Vec<u8>), Error> {
        let repository: Repository = dependency
            .repository
            .parse()
            .map_err(|error| Error(format!("its repository: {error}")))?;
        let name = &dependency.name;
        if !is_chart_word(name) {
            return Err(Error("that is not a chart name".to_owned()));
        }
        // The chart says where its dependencies are, and must not be able to send the credentials there.
        let origin = |repository: &Repository| {
            (
                repository.as_str().starts_with("http://"),
                host_of(repository.as_str()).to_owned(),
            )
        };
        let is_trusted = parent.request.access.to_any_host
            || origin(&repository) == origin(&parent.request.repository);
        let (access, secrets) = match is_trusted {
            true => (parent.request.access.clone(), parent.secrets.clone()),
            false => (RepositoryAccess::default(), Secrets::default()),
        };
        let version = if dependency.version.is_empty() {
            "*".to_owned()
        } else {
            dependency.version.clone()
        };
        let request = &ChartRequest {
            repository,
            name: name.clone(),
            version,
            access,
            fetches_dependencies: false,
            signer: None,
        };
        let fetch = Fetch {
            request,
            secrets,
            held: BTreeSet::new(),
            siblings: BTreeSet::new(),
            asked: parent.asked,
        };
        self.download(&fetch)
            .await?
            .ok_or_else(|| Error("it was not downloaded".to_owned()))
    }
}
