//! `towline get` lists the hub's objects, as a table or as documents for scripts.
//!
//! The flags become a [`ListQuery`], which fetches the objects. `rows` turns each of them into a
//! [`Row`], so a column or a JSON field is added there. `watch` prints rows as they change.

mod query;
mod rows;
mod watch;

use serde_json::json;
use towline_link::client::{HubAddress, HubClient};
use towline_model::{LabelSelector, Namespace, text};

use self::query::ListQuery;
use self::rows::ListStyle;
pub use self::rows::{Columns, ListFormat, Row, rows_to_table};
use super::exit::usage_error;
use super::input::kinds::{ObjectKind, qualified_profile_name, split_kind};
use super::output::{print, print_document, say};

#[derive(clap::Args)]
pub struct GetArgs {
    /// clusters, profiles, releases, charts, secrets, configmaps, resources, healthrules,
    /// classifiers, rollouts, windows, registries, tokens, sets, operators, events or audit, and
    /// perhaps a name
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
    /// Only the events after this sequence number, to continue an earlier listing
    #[arg(long, value_name = "SEQUENCE", value_parser = clap::value_parser!(i64).range(0..))]
    after: Option<i64>,
    /// Only the objects in this namespace
    #[arg(short, long)]
    namespace: Option<Namespace>,
    #[arg(short, long)]
    output: Option<ListFormat>,
    /// Go on printing whatever changes
    #[arg(short, long)]
    watch: bool,
}

impl GetArgs {
    fn to_query(&self) -> anyhow::Result<ListQuery> {
        let (kind, mut names) = split_kind(&self.words, &ObjectKind::ALL)?;
        if names.len() > 1 {
            return Err(usage_error("give at most one name"));
        }
        self.check_flags_apply_to(kind)?;

        let selector = self.selector.clone().unwrap_or_default();
        if let Err(error) = selector.parse::<LabelSelector>() {
            return Err(usage_error(format!("--selector: {error}")));
        }

        let mut name = names.pop().unwrap_or_default();
        let mut cluster = self.cluster.clone().unwrap_or_default();
        if kind == ObjectKind::Profile {
            name = qualified_profile_name(&name, self.namespace.as_ref());
        }
        // Events have no names of their own, so a name there is a cluster's.
        if kind == ObjectKind::Event && cluster.is_empty() {
            cluster = std::mem::take(&mut name);
        }

        Ok(ListQuery {
            kind,
            name,
            selector,
            cluster,
            profile: self.profile.clone().unwrap_or_default(),
            only_problems: self.problems,
            unmanaged: self.unmanaged,
            after_sequence: self.after.unwrap_or(0),
            namespace: self.namespace.clone(),
        })
    }

    fn check_flags_apply_to(&self, kind: ObjectKind) -> anyhow::Result<()> {
        use ObjectKind::{Cluster, Event, Profile, Release};

        let check = |flag: &str, is_given: bool, kinds: &[ObjectKind]| {
            if is_given && !kinds.contains(&kind) {
                let kind = kind.name();
                return Err(usage_error(format!("{flag} does not apply to {kind}s")));
            }
            Ok(())
        };
        let labelled_kinds = [Cluster, Profile, Release];
        check("--selector", self.selector.is_some(), &labelled_kinds)?;
        check("--cluster", self.cluster.is_some(), &[Release, Event])?;
        check("--profile", self.profile.is_some(), &[Release])?;
        check("--problems", self.problems, &[Release])?;
        check("--unmanaged", self.unmanaged, &[Release])?;
        check("--after", self.after.is_some(), &[Event])
    }
}

pub async fn run(hub: &HubAddress, args: GetArgs) -> anyhow::Result<()> {
    let query = args.to_query()?;
    let style = ListStyle::from(args.output);
    if args.watch {
        watch::run(hub, &query, style).await
    } else {
        list(hub, &query, style).await
    }
}

/// Prints every object of one kind, for commands such as `towline token list`.
pub async fn list_all(
    hub: &HubAddress,
    kind: ObjectKind,
    format: Option<ListFormat>,
) -> anyhow::Result<()> {
    list(hub, &ListQuery::all(kind), format.into()).await
}

async fn list(hub: &HubAddress, query: &ListQuery, style: ListStyle) -> anyhow::Result<()> {
    let mut client = hub.connect().await?;
    let rows = query.fetch(&mut client).await?;
    if rows.is_empty() && query.names_an_object() {
        return Err(not_found_error(&mut client, query.kind, &query.name).await);
    }

    match style {
        ListStyle::Documents(format) if rows.len() == 1 && query.names_an_object() => {
            print_document(&rows[0].json, format)
        }
        ListStyle::Documents(format) => {
            let items: Vec<_> = rows.iter().map(|row| &row.json).collect();
            let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
            print_document(&list, format)
        }
        ListStyle::Table(_) if rows.is_empty() => {
            say(nothing_found_message(query));
            Ok(())
        }
        ListStyle::Table(columns) => print(rows_to_table(&rows, columns)),
    }
}

fn nothing_found_message(query: &ListQuery) -> String {
    if query.kind == ObjectKind::Audit {
        "no entries found".to_owned()
    } else if query.only_problems {
        "no problems found".to_owned()
    } else if query.kind == ObjectKind::Registry {
        "no registries found".to_owned()
    } else {
        format!("no {}s found", query.kind.name())
    }
}

/// Returns the error for an object that does not exist, with a similar name if the hub has one.
pub async fn not_found_error(
    client: &mut HubClient,
    kind: ObjectKind,
    name: &str,
) -> anyhow::Error {
    // A whole fleet's releases are too many to fetch for a hint.
    let rows = if kind == ObjectKind::Release {
        Vec::new()
    } else {
        ListQuery::all(kind).fetch(client).await.unwrap_or_default()
    };
    let known_names = rows
        .iter()
        .filter_map(|row| row.json["metadata"]["name"].as_str());
    anyhow::Error::msg(text::not_found_message(&kind.name(), name, known_names))
}
