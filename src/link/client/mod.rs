//! An operator's connection to the hub, for the commands, the web page and the bridge.

mod fleet;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
pub use fleet::{FleetCache, follow};
use futures::TryStreamExt;
use tonic::transport::Channel;
use tonic::{Code, Response, Status, Streaming};
use towline_model::text::root_cause;
use towline_model::{Namespace, Selector, UNCONFIRMED_METADATA};
use towline_render::yaml;

use crate::net::{self, Credentials, HubUrl, Proxies, WebCa};
use crate::trust::{self, Fingerprint, OperatorConfig};
use crate::wire::v1::admin_service_client::AdminServiceClient;
use crate::wire::v1::{self, ListClustersRequest, ListProfilesRequest, ListReleasesRequest};

/// Long enough to push the largest chart over a slow line.
const CALL_TIMEOUT: Duration = Duration::from_secs(600);

/// The hub could not be asked. Asking again may work.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreachable(pub String);

/// The hub has refused a change that it would take with a confirmation.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Unconfirmed {
    message: String,
    /// What the change would do, without the advice to pass `--yes`.
    pub effect: String,
}

pub struct HubAddress {
    pub config: Option<PathBuf>,
    pub web_ca: WebCa,
    /// In place of those in the config, if there are any.
    pub urls: Vec<HubUrl>,
}

impl HubAddress {
    fn path(&self) -> PathBuf {
        self.config.clone().unwrap_or_else(|| {
            std::env::home_dir()
                .unwrap_or_default()
                .join(".config/towline/config.yaml")
        })
    }

    fn load(&self) -> anyhow::Result<(Vec<HubUrl>, Credentials)> {
        load(&self.path()).map_err(|error| {
            anyhow!("cannot use the operator config {}: {error:#}; point --config or TOWLINE_CONFIG at the hub's admin.yaml", self.path().display())
        })
    }

    pub fn urls(&self) -> anyhow::Result<Vec<HubUrl>> {
        Ok(self.load()?.0)
    }

    pub async fn connect(&self) -> anyhow::Result<Client> {
        let path = self.path();
        let (urls, credentials) = self.load()?;
        let mut failures = Vec::new();
        for url in if self.urls.is_empty() {
            urls
        } else {
            self.urls.clone()
        } {
            match net::dial(
                &url.trusting(&self.web_ca),
                &credentials,
                Proxies::ExceptLoopback,
            )
            .await
            {
                Ok(channel) => {
                    return Ok(Client(
                        AdminServiceClient::new(channel).max_decoding_message_size(128 << 20),
                    ));
                }
                Err(error) => failures.push(error.to_string()),
            }
        }
        Err(Unreachable(format!(
            "{}; check that the hub runs, and `hubs` in {}",
            failures.join("; "),
            path.display()
        ))
        .into())
    }
}

fn read_all(source: impl Read) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(1 << 20).read_to_end(&mut bytes).map(|_| bytes)
}

fn load(path: &Path) -> anyhow::Result<(Vec<HubUrl>, Credentials)> {
    // A command that reconnects loads its config again, and standard input can be read only once.
    static INPUT: LazyLock<std::io::Result<Vec<u8>>> = LazyLock::new(|| read_all(std::io::stdin()));
    let bytes = match path == Path::new("-") {
        true => INPUT.as_ref().map_err(|error| anyhow!("{error}"))?.clone(),
        false => read_all(std::fs::File::open(path)?)?,
    };
    let fields = yaml::parse_mapping(&yaml::decode(&bytes)?, &mut yaml::Budget::default())?;
    // The parser's message could quote the key.
    let config = serde_json::from_value::<OperatorConfig>(fields.into())
        .ok()
        .filter(|config| config.kind == OperatorConfig::KIND);
    let config = config
        .filter(|config| !config.hubs.is_empty())
        .context("it is not an operator config, with hubs, ca, certificate and key")?;
    if config.api_version != OperatorConfig::API_VERSION {
        bail!("its apiVersion is not {}", OperatorConfig::API_VERSION);
    }
    let urls = config
        .hubs
        .iter()
        .map(|url| url.parse().map_err(anyhow::Error::msg))
        .collect::<Result<_, _>>()?;
    let authority = Fingerprint::of(&trust::certificate_from_pem(&config.ca)?);
    Ok((
        urls,
        Credentials::new(authority, Some((&config.certificate, &config.key)))?,
    ))
}

pub fn explain(status: Status) -> anyhow::Error {
    if let Some(effect) = status
        .metadata()
        .get_bin(UNCONFIRMED_METADATA)
        .and_then(|value| value.to_bytes().ok())
    {
        let effect = String::from_utf8_lossy(&effect).into_owned();
        return Unconfirmed {
            message: status.message().to_owned(),
            effect,
        }
        .into();
    }
    match (status.code(), std::error::Error::source(&status)) {
        (_, Some(cause)) => Unreachable(format!(
            "the connection to the hub broke: {}",
            root_cause(cause)
        ))
        .into(),
        (Code::Unavailable, _) => Unreachable(status.message().to_owned()).into(),
        (Code::Unimplemented, _) => anyhow!("the hub is too old for this command; upgrade it"),
        _ => anyhow!("{}", status.message()),
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, Status>>) -> anyhow::Result<T> {
    let late = |_| {
        Unreachable(format!(
            "the hub did not answer within {} s",
            CALL_TIMEOUT.as_secs()
        ))
    };
    tokio::time::timeout(CALL_TIMEOUT, call)
        .await
        .map_err(late)?
        .map_err(explain)
}

pub async fn answer<T>(
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> anyhow::Result<T> {
    Ok(in_time(call).await?.into_inner())
}

/// The whole list or an error, never a part of it.
pub async fn items<M, T>(
    call: impl Future<Output = Result<Response<Streaming<M>>, Status>>,
    item: fn(M) -> Option<T>,
) -> anyhow::Result<Vec<T>> {
    let messages: Vec<M> = in_time(async { call.await?.into_inner().try_collect().await }).await?;
    Ok(messages.into_iter().filter_map(item).collect())
}

const PAGE: u32 = 2_000;

pub struct Site {
    pub cluster: v1::Cluster,
    /// Those that ask for its name.
    pub applicants: Vec<v1::Applicant>,
}

#[derive(Clone)]
pub struct Client(pub AdminServiceClient<Channel>);

impl Client {
    pub async fn clusters(
        &mut self,
        name: &str,
        selector: &str,
    ) -> anyhow::Result<Vec<v1::Cluster>> {
        let mut all: Vec<v1::Cluster> = Vec::new();
        loop {
            let after = all.last().map(|last| last.name.clone()).unwrap_or_default();
            let request = ListClustersRequest {
                name: name.into(),
                selector: selector.into(),
                limit: PAGE,
                after,
                watch: false,
            };
            let page = items(self.0.list_clusters(request), |item| item.cluster).await?;
            let is_last = page.len() < PAGE as usize;
            all.extend(page);
            if is_last {
                return Ok(all);
            }
        }
    }

    /// Clusters, and the names that only waiting sites have.
    pub async fn sites(&mut self, name: &str, selector: &str) -> anyhow::Result<Vec<Site>> {
        let clusters = self.clusters(name, selector).await?;
        let selector = selector.parse::<Selector>()?;
        let mut sites = BTreeMap::from_iter(clusters.into_iter().map(|cluster| {
            (
                cluster.name.clone(),
                Site {
                    cluster,
                    applicants: Vec::new(),
                },
            )
        }));
        for applicant in self.applicants(name).await? {
            if !sites.contains_key(&applicant.name) && selector.matches(&applicant.labels) {
                let cluster = v1::Cluster {
                    name: applicant.name.clone(),
                    namespace: Namespace::default().to_string(),
                    labels: applicant.labels.clone(),
                    created: applicant.created,
                    name_unapproved: true,
                    key_fingerprint: applicant.key_fingerprint.clone(),
                    ..Default::default()
                };
                sites.insert(
                    applicant.name.clone(),
                    Site {
                        cluster,
                        applicants: Vec::new(),
                    },
                );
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

    pub async fn profiles(
        &mut self,
        name: &str,
        selector: &str,
    ) -> anyhow::Result<Vec<v1::Profile>> {
        items(
            self.0.list_profiles(ListProfilesRequest {
                name: name.into(),
                selector: selector.into(),
                ..Default::default()
            }),
            |item| item.profile,
        )
        .await
    }

    /// The newest `limit`, or all for 0.
    pub async fn events(
        &mut self,
        cluster: &str,
        after: i64,
        limit: u32,
    ) -> anyhow::Result<Vec<v1::Event>> {
        let request = v1::ListEventsRequest {
            cluster: cluster.into(),
            watch: false,
            after,
            limit,
        };
        items(self.0.list_events(request), |item| item.event).await
    }

    pub async fn applicants(&mut self, name: &str) -> anyhow::Result<Vec<v1::Applicant>> {
        items(
            self.0
                .list_applicants(v1::ListApplicantsRequest { name: name.into() }),
            |item| item.applicant,
        )
        .await
    }

    /// Each with its cluster's name.
    pub async fn censuses(
        &mut self,
        cluster: &str,
        selector: &str,
    ) -> anyhow::Result<Vec<(String, v1::Census)>> {
        let request = v1::ListCensusesRequest {
            cluster: cluster.into(),
            selector: selector.into(),
        };
        items(self.0.list_censuses(request), |item| {
            Some((item.cluster, item.census?))
        })
        .await
    }

    pub async fn audit(&mut self, operator: &str) -> anyhow::Result<Vec<v1::AuditEntry>> {
        let mut all: Vec<v1::AuditEntry> = Vec::new();
        loop {
            let request = v1::ListAuditRequest {
                operator: operator.into(),
                after: all.last().map_or(0, |last| last.sequence),
                watch: false,
            };
            match items(self.0.list_audit(request), |item| item.entry).await? {
                page if page.is_empty() => return Ok(all),
                page => all.extend(page),
            }
        }
    }

    /// With a `limit`, only the first page.
    pub async fn releases(
        &mut self,
        request: ListReleasesRequest,
    ) -> anyhow::Result<Vec<v1::Release>> {
        let mut all = Vec::<v1::Release>::new();
        let limit = if request.limit == 0 {
            PAGE
        } else {
            request.limit
        };
        loop {
            let after = all
                .last()
                .map(|last| last.cluster.clone())
                .unwrap_or_default();
            let page = items(
                self.0.list_releases(ListReleasesRequest {
                    limit,
                    after,
                    ..request.clone()
                }),
                |item| item.release,
            )
            .await?;
            let is_last = page.len() < limit as usize || request.limit > 0;
            all.extend(page);
            if is_last {
                return Ok(all);
            }
        }
    }
}
