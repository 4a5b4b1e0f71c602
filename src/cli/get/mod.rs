//! `get`.

use serde_json::{Value, json};
use towline_link::wire::v1::{
    ListChartsRequest, ListHealthRulesRequest, ListObjectsRequest, ListOperatorsRequest,
    ListReleasesRequest, ListSecretsRequest, ListTokensRequest,
};
use towline_model::{Namespace, Selector, text};

use super::client::{Client, HubAddress, items};
use super::kinds::{self, Kind};
use super::output::{print, say, table};
use super::rows::{Cell, Row};
use super::{Usage, usage};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Wide,
    Json,
    Yaml,
}

#[derive(Default, clap::Args)]
pub struct Args {
    /// clusters, profiles, releases, charts, secrets, configmaps, resources, healthrules, classifiers, rollouts, tokens,
    /// sets, operators, events or audit, and perhaps a name
    #[arg(value_name = "KIND [NAME]", required = true)]
    words: Vec<String>,
    /// A label selector, as in kubectl; releases go by their cluster's labels
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Only this cluster's releases or events
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Only this profile's releases
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Only the releases that are not both applied and healthy, orphans aside
    #[arg(long)]
    problems: bool,
    /// The Helm releases at each site that towline does not own
    #[arg(long, conflicts_with_all = ["problems", "profile"])]
    unmanaged: bool,
    /// Only the events after the one with this sequence, to go on where a stream ended
    #[arg(long, value_name = "SEQUENCE", value_parser = clap::value_parser!(i64).range(0..))]
    after: Option<i64>,
    /// Only those of this namespace
    #[arg(short, long)]
    namespace: Option<Namespace>,
    #[arg(short, long)]
    output: Option<Format>,
    /// Go on printing whatever changes
    #[arg(short, long)]
    watch: bool,
}

impl Args {
    pub fn all(kind: Kind, output: Option<Format>) -> Self {
        Self {
            words: vec![kind.name()],
            output,
            ..Self::default()
        }
    }
}

pub struct Query {
    pub kind: Kind,
    pub name: String,
    pub selector: String,
    pub cluster: String,
    pub profile: String,
    pub unsettled: bool,
    pub unmanaged: bool,
    pub after: i64,
    namespace: Option<Namespace>,
}

impl Query {
    fn new(args: &Args) -> anyhow::Result<Self> {
        let (kind, mut names) = kinds::split(&args.words, &Kind::ALL)?;
        if names.len() > 1 {
            return usage("give at most one name");
        }
        let filter = |flag: &str, value: &Option<String>, kinds: &[Kind]| match value {
            Some(_) if !kinds.contains(&kind) => {
                usage(format!("{flag} does not apply to {}s", kind.name()))
            }
            _ => Ok(value.clone().unwrap_or_default()),
        };
        let selector = filter(
            "--selector",
            &args.selector,
            &[Kind::Cluster, Kind::Profile, Kind::Release],
        )?;
        selector
            .parse::<Selector>()
            .map_err(|error| Usage(format!("--selector: {error}")))?;
        let cluster = filter("--cluster", &args.cluster, &[Kind::Release, Kind::Event])?;
        let profile = filter("--profile", &args.profile, &[Kind::Release])?;
        let name = kinds::profile_name(
            &names.pop().unwrap_or_default(),
            args.namespace.as_ref().filter(|_| kind == Kind::Profile),
        );
        // Events have no names of their own, so a name there is a cluster's.
        let (name, cluster) = if kind == Kind::Event && cluster.is_empty() {
            (String::new(), name)
        } else {
            (name, cluster)
        };
        filter(
            "--problems",
            &args.problems.then(String::new),
            &[Kind::Release],
        )?;
        filter(
            "--unmanaged",
            &args.unmanaged.then(String::new),
            &[Kind::Release],
        )?;
        filter(
            "--after",
            &args.after.map(|_| String::new()),
            &[Kind::Event],
        )?;
        Ok(Self {
            kind,
            name,
            selector,
            cluster,
            profile,
            unmanaged: args.unmanaged,
            after: args.after.unwrap_or(0),
            unsettled: args.problems,
            namespace: args.namespace.clone(),
        })
    }

    pub fn admits(&self, row: &Row) -> bool {
        self.namespace
            .as_ref()
            .is_none_or(|namespace| row.json["metadata"]["namespace"] == namespace.as_str())
    }

    pub async fn rows(&self, client: &mut Client) -> anyhow::Result<Vec<Row>> {
        fn rows(items: Vec<impl Into<Row>>) -> Vec<Row> {
            items.into_iter().map(Into::into).collect()
        }
        let name = self.name.clone();
        let selector = self.selector.clone();
        let cluster = self.cluster.clone();
        let profile = self.profile.clone();
        let mut all = match self.kind {
            kind @ (Kind::ConfigMap
            | Kind::Classifier
            | Kind::Rollout
            | Kind::Set
            | Kind::Resource) => {
                let kind = if kind == Kind::Resource {
                    String::new()
                } else {
                    format!("{kind:?}")
                };
                rows(
                    items(
                        client.0.list_objects(ListObjectsRequest { kind, name }),
                        Some,
                    )
                    .await?,
                )
            }
            Kind::Cluster => rows(client.sites(&name, &selector).await?),
            Kind::Release if self.unmanaged => {
                unmanaged(client, &name, &cluster, &selector).await?
            }
            Kind::Profile => rows(client.profiles(&name, &selector).await?),
            Kind::Release => rows(
                client
                    .releases(ListReleasesRequest {
                        name,
                        selector,
                        cluster,
                        profile,
                        unsettled: self.unsettled,
                        ..ListReleasesRequest::default()
                    })
                    .await?,
            ),
            Kind::Chart => rows(
                items(client.0.list_charts(ListChartsRequest { name }), |item| {
                    item.chart
                })
                .await?,
            ),
            Kind::Secret => {
                rows(items(client.0.list_secrets(ListSecretsRequest { name }), Some).await?)
            }
            Kind::HealthRule => rows(
                items(
                    client.0.list_health_rules(ListHealthRulesRequest { name }),
                    Some,
                )
                .await?,
            ),
            Kind::Event => rows(client.events(&cluster, self.after, 0).await?),
            Kind::Audit => rows(client.audit(&name).await?),
            Kind::Operator => {
                let operators = items(client.0.list_operators(ListOperatorsRequest {}), |item| {
                    item.operator
                })
                .await?;
                rows(
                    operators
                        .into_iter()
                        .filter(|operator| name.is_empty() || operator.name == name)
                        .collect(),
                )
            }
            Kind::Token => {
                let tokens = items(client.0.list_tokens(ListTokensRequest {}), |item| {
                    item.token
                })
                .await?;
                rows(
                    tokens
                        .into_iter()
                        .filter(|token| name.is_empty() || token.id == name)
                        .collect(),
                )
            }
        };
        all.retain(|row| self.admits(row));
        Ok(all)
    }
}

async fn unmanaged(
    client: &mut Client,
    name: &str,
    cluster: &str,
    selector: &str,
) -> anyhow::Result<Vec<Row>> {
    let censuses = client.censuses(cluster, selector).await?;
    let mut rows = Vec::new();
    let silent = client
        .clusters(cluster, selector)
        .await?
        .len()
        .saturating_sub(censuses.len());
    if silent > 0 {
        say(format!(
            "warning: no list of releases has come from {}",
            text::counted(silent, "cluster")
        ));
    }
    for (cluster, mut census) in censuses {
        census
            .gaps
            .iter()
            .filter(|gap| !gap.contains("nodes"))
            .for_each(|gap| say(format!("warning: {cluster}: {gap}")));
        census.unmanaged.retain(|release| {
            name.is_empty() || release.key.as_ref().is_some_and(|key| key.name == name)
        });
        rows.extend(
            census
                .unmanaged
                .into_iter()
                .map(|release| Row::from((cluster.as_str(), release))),
        );
    }
    Ok(rows)
}

pub async fn run(hub: &HubAddress, args: Args) -> anyhow::Result<()> {
    let query = Query::new(&args)?;
    let mut client = hub.connect().await?;
    if args.watch {
        return super::watch::run(hub, client, &query, args.output).await;
    }
    let rows = query.rows(&mut client).await?;
    // In the audit log a name is an operator's, who may have any number of entries.
    let is_named = !query.name.is_empty() && query.kind != Kind::Audit && !query.unsettled;
    match (args.output, &rows[..]) {
        (_, []) if is_named => Err(not_found(&mut client, query.kind, &query.name).await),
        (Some(format @ (Format::Json | Format::Yaml)), [row]) if is_named => {
            print_document(&row.json, format)
        }
        (Some(format @ (Format::Json | Format::Yaml)), _) => print_document(
            &json!({"apiVersion": "v1", "kind": "List", "items": rows.iter().map(|row| &row.json).collect::<Vec<_>>()}),
            format,
        ),
        (_, []) => {
            say(match query.kind {
                Kind::Audit => "no entries found".to_owned(),
                _ if query.unsettled => "no problems found".to_owned(),
                kind => format!("no {}s found", kind.name()),
            });
            Ok(())
        }
        (format, _) => print(tabulate(&rows, format)),
    }
}

pub async fn not_found(client: &mut Client, kind: Kind, name: &str) -> anyhow::Error {
    // A whole fleet's releases are too many to fetch for a hint.
    let all = Query::new(&Args::all(kind, None))
        .ok()
        .filter(|_| kind != Kind::Release);
    let rows = if let Some(all) = all {
        all.rows(client).await.unwrap_or_default()
    } else {
        Vec::new()
    };
    anyhow::Error::msg(text::not_found(
        &kind.name(),
        name,
        rows.iter()
            .filter_map(|row| row.json["metadata"]["name"].as_str()),
    ))
}

pub fn print_document(document: &Value, format: Format) -> anyhow::Result<()> {
    match format {
        Format::Yaml => print(
            serde_saphyr::to_string(document)?
                .strip_suffix('\n')
                .unwrap_or_default(),
        ),
        _ => print(format_args!("{document:#}")),
    }
}

pub fn tabulate(rows: &[Row], format: Option<Format>) -> String {
    let columns = |row: &Row, text: fn(&Cell) -> String| {
        row.cells
            .iter()
            .filter(|cell| !cell.wide || format == Some(Format::Wide))
            .map(text)
            .collect()
    };
    let heading = rows
        .first()
        .map(|row| columns(row, |cell| cell.heading.to_owned()));
    table(
        heading.into_iter().chain(
            rows.iter()
                .map(|row| columns(row, |cell| cell.text.clone())),
        ),
    )
}
