//! Choosing clusters, and listing them a page at a time.

use maud::{Markup, html};
use towline_link::wire::v1;
use towline_model::{DEFAULT_LABELS, Digest, Invalid, Selector};

use super::View;
use super::parts::{self, Condition};
use crate::tree::gist;

const PAGE: usize = 100;

/// What a URL's query says. An empty field narrows nothing.
#[derive(Clone, Default)]
pub struct Filter {
    pub selector: String,
    /// A part of the name.
    pub name: String,
    /// The label by which the map is laid out.
    pub group: String,
    pub condition: String,
    /// From [`trouble_id`].
    pub trouble: String,
    /// The first name of the page.
    pub from: String,
}

/// Why it needs a look, if it does.
pub fn trouble(cluster: &v1::Cluster) -> Option<String> {
    match Condition::of(cluster) {
        Condition::Unknown if cluster.last_seen == 0 => {
            Some("The cluster has not connected yet.".to_owned())
        }
        Condition::Unknown if !cluster.connected => Some("The cluster is disconnected.".to_owned()),
        Condition::Degraded | Condition::Unknown if !cluster.problem.is_empty() => {
            Some(cluster.problem.clone())
        }
        _ => cluster.warnings.first().cloned(),
    }
}

/// The same for clusters that have the same trouble.
pub fn trouble_id(cluster: &v1::Cluster) -> Option<String> {
    Some(Digest::of(gist(&trouble(cluster)?, &cluster.name).as_bytes()).short())
}

impl Filter {
    fn fields(&mut self) -> [(&'static str, &mut String); 6] {
        let Self {
            selector,
            name,
            group,
            condition,
            trouble,
            from,
        } = self;
        [
            ("l", selector),
            ("name", name),
            ("by", group),
            ("is", condition),
            ("trouble", trouble),
            ("from", from),
        ]
    }

    pub fn from_query(query: &str) -> Self {
        let mut filter = Self::default();
        for (key, value) in url::form_urlencoded::parse(query.as_bytes()) {
            filter
                .fields()
                .into_iter()
                .filter(|(name, _)| *name == key)
                .for_each(|(_, field)| *field = value.trim().to_owned());
        }
        filter
    }

    pub(super) fn url(mut self, view: &View, page: &str) -> String {
        let set = self
            .fields()
            .into_iter()
            .filter(|(_, value)| !value.is_empty());
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(set)
            .finish();
        format!(
            "{}{page}{}{query}",
            view.root,
            if query.is_empty() { "" } else { "?" }
        )
    }

    /// Only what goes along from page to page.
    pub fn broad(&self) -> Self {
        Self {
            selector: self.selector.clone(),
            name: self.name.clone(),
            group: self.group.clone(),
            ..Self::default()
        }
    }

    pub fn parsed(&self) -> Result<Selector, Invalid> {
        self.selector.parse()
    }

    pub fn narrows(&self) -> bool {
        !self.selector.is_empty() || !self.name.is_empty()
    }
}

/// By name. A selector that is wrong chooses none.
pub fn chosen(View { fleet, filter, .. }: &View) -> Vec<&v1::Cluster> {
    let (Ok(selector), name) = (filter.parsed(), filter.name.to_lowercase()) else {
        return Vec::new();
    };
    let fits = |cluster: &&v1::Cluster| {
        cluster.name.contains(&name)
            && selector.matches(&cluster.labels)
            && (filter.condition.is_empty() || Condition::of(cluster).word() == filter.condition)
            && (filter.trouble.is_empty() || trouble_id(cluster).as_ref() == Some(&filter.trouble))
    };
    fleet
        .clusters
        .values()
        .map(|cluster| &**cluster)
        .filter(fits)
        .collect()
}

fn row(view: &View, cluster: &v1::Cluster) -> Markup {
    let condition = Condition::of(cluster);
    let mut labels = cluster.labels.clone();
    labels.retain(|key, _| !DEFAULT_LABELS.contains(&key.as_str()));
    html! {
        tr {
            td.name { (parts::link(view, "clusters", &cluster.name)) }
            td { (condition.badge(&condition.word())) }
            td.quiet { (cluster.healthy_releases) "/" (cluster.releases) }
            td.quiet { @if cluster.connected { "now" } @else { (parts::age(cluster.last_seen)) } }
            td.labels { (parts::labels(view, &labels)) }
            td.text { (parts::foreign(&trouble(cluster).unwrap_or_else(|| cluster.problem.clone()))) }
        }
    }
}

pub fn list(view: &View) -> Markup {
    let all = chosen(view);
    let filter = &view.filter;
    let start = all.partition_point(|cluster| cluster.name < filter.from);
    let end = all.len().min(start + PAGE);
    let turn = |at: usize| {
        Filter {
            from: all[at].name.clone(),
            ..filter.clone()
        }
        .url(view, "clusters")
    };
    let rows = html! { @for cluster in &all[start..end] { (row(view, cluster)) } };
    html! {
        h1 {
            (parts::clusters(all.len()))
            @if !filter.condition.is_empty() { span.quiet { " · " (filter.condition) } }
            @if !filter.trouble.is_empty() { span.quiet { " · with the same trouble" } }
        }
        section {
            (parts::table(&["Name", "Health", "Releases", "Seen", "Labels", "Trouble"], rows))
            nav.pages aria-label="Pages of the list" {
                @if start > 0 { a rel="prev" href=(turn(start.saturating_sub(PAGE))) { "← Previous" } }
                @if start < end { span.quiet { (parts::number(start + 1)) " to " (parts::number(end)) } }
                @if end < all.len() { a rel="next" href=(turn(end)) { "Next →" } }
            }
        }
    }
}
