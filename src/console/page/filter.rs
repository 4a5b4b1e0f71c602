//! The filter in a URL's query, which chooses the clusters that a page shows.

use towline_link::wire::v1;
use towline_model::{Invalid, LabelSelector};
use url::form_urlencoded;

use super::condition::Condition;
use super::problems::problem_id;

/// The parameters of a URL's query. A field is empty if the query does not have it, and then
/// excludes no cluster.
#[derive(Clone, Default)]
pub struct Filter {
    /// A label selector, in the parameter `l`.
    pub selector: String,
    /// Text that a cluster's name must contain, in the parameter `name`.
    pub name_part: String,
    /// The label by whose values the health map is laid out, in the parameter `by`.
    pub group_by: String,
    /// The name of the [`Condition`] that a cluster must be in, in the parameter `is`.
    pub condition: String,
    /// The [`problem_id`] that a cluster must have, in the parameter `trouble`.
    pub problem_id: String,
    /// The name at which a page of the list starts, in the parameter `from`.
    pub first_name: String,
}

impl Filter {
    /// Parses a query, and ignores the parameters that it does not know.
    pub fn from_query(query: &str) -> Self {
        let mut filter = Self::default();
        for (parameter, value) in form_urlencoded::parse(query.as_bytes()) {
            let field = match parameter.as_ref() {
                "l" => &mut filter.selector,
                "name" => &mut filter.name_part,
                "by" => &mut filter.group_by,
                "is" => &mut filter.condition,
                "trouble" => &mut filter.problem_id,
                "from" => &mut filter.first_name,
                _ => continue,
            };
            *field = value.trim().to_owned();
        }
        filter
    }

    /// Formats the fields that are set as a query, without the question mark.
    pub fn to_query(&self) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        for (parameter, value) in [
            ("l", &self.selector),
            ("name", &self.name_part),
            ("by", &self.group_by),
            ("is", &self.condition),
            ("trouble", &self.problem_id),
            ("from", &self.first_name),
        ] {
            if !value.is_empty() {
                query.append_pair(parameter, value);
            }
        }
        query.finish()
    }

    /// Returns only the fields that links carry from one page to the next.
    pub fn persistent(&self) -> Self {
        Self {
            selector: self.selector.clone(),
            name_part: self.name_part.clone(),
            group_by: self.group_by.clone(),
            ..Self::default()
        }
    }

    /// Returns whether anything was typed into the search form.
    pub fn has_search(&self) -> bool {
        !self.selector.is_empty() || !self.name_part.is_empty()
    }

    pub fn parse_selector(&self) -> Result<LabelSelector, Invalid> {
        self.selector.parse()
    }

    /// Returns the clusters that pass this filter. If its selector is invalid, none does.
    pub fn select<'a>(
        &self,
        clusters: impl Iterator<Item = &'a v1::Cluster>,
    ) -> Vec<&'a v1::Cluster> {
        let Ok(selector) = self.parse_selector() else {
            return Vec::new();
        };
        let name_part = self.name_part.to_lowercase();
        clusters
            .filter(|cluster| cluster.name.contains(&name_part))
            .filter(|cluster| selector.matches(&cluster.labels))
            .filter(|cluster| self.matches_condition(cluster) && self.matches_problem(cluster))
            .collect()
    }

    fn matches_condition(&self, cluster: &v1::Cluster) -> bool {
        self.condition.is_empty() || Condition::of(cluster).name() == self.condition
    }

    fn matches_problem(&self, cluster: &v1::Cluster) -> bool {
        self.problem_id.is_empty() || problem_id(cluster).is_some_and(|id| id == self.problem_id)
    }
}
