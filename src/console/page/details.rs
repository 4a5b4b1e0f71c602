//! The two sections that a cluster's page and a profile's page both have: the facts and the tree.

use maud::{Markup, html};
use towline_model::Labels;

use super::condition::Condition;
use super::context::PageContext;
use super::widgets::{age, cluster_link, label_links, number, profile_link, untrusted_text};
use crate::display;
use crate::facts::{self, Facts};
use crate::tree::{Branch, BranchSubject};

/// A fact whose value is longer than this gets a line to itself.
const MAX_NARROW_FACT_BYTES: usize = 40;
const MAX_CHILDREN_SHOWN: usize = 100;
const MAX_CLUSTER_LINKS: usize = 30;

/// Renders facts, without the name, which is the page's heading, and without the empty ones. Unless
/// `linked_labels` is empty, they are shown as links in place of the labels' text.
pub fn facts_section(context: &PageContext, facts: &Facts, linked_labels: &Labels) -> Markup {
    let shown = facts
        .iter()
        .filter(|(heading, value)| *heading != facts::NAME && value != display::NONE);
    html! {
        section {
            dl {
                @for (heading, value) in shown {
                    @let is_labels = *heading == facts::LABELS;
                    div.wide[is_labels || value.len() > MAX_NARROW_FACT_BYTES] {
                        dt { (heading) }
                        dd {
                            @if is_labels && !linked_labels.is_empty() {
                                (label_links(context, linked_labels))
                            } @else {
                                (untrusted_text(value))
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Renders everything below a tree's root.
pub fn tree_section(context: &PageContext, title: &str, root: &Branch) -> Markup {
    html! {
        section.tree {
            h2 { (title) }
            @if root.children.is_empty() { p.quiet { "There is nothing here yet." } }
            @for child in &root.children { (render_branch(context, child)) }
        }
    }
}

/// Renders a branch, which can be unfolded if there is anything below it. It starts unfolded if it
/// needs attention. `page.js` recognises it by `data-name`, to keep it as the reader has set it.
fn render_branch(context: &PageContext, branch: &Branch) -> Markup {
    let lists_clusters = matches!(branch.subject, BranchSubject::Clusters(_));
    if branch.children.is_empty() && !lists_clusters {
        return html! { .line { (branch_line(branch)) } };
    }

    let hidden_count = branch.children.len().saturating_sub(MAX_CHILDREN_SHOWN);
    html! {
        details open[!branch.needs_no_attention()] data-name=(branch.name) {
            summary.line { (branch_line(branch)) }
            .below {
                @for child in branch.children.iter().take(MAX_CHILDREN_SHOWN) {
                    (render_branch(context, child))
                }
                @if hidden_count > 0 { p.quiet { "And " (number(hidden_count)) " more." } }
                (subject_links(context, &branch.subject))
            }
        }
    }
}

fn branch_line(branch: &Branch) -> Markup {
    let message = if branch.needs_no_attention() {
        branch.summary()
    } else {
        branch.message.clone()
    };
    html! {
        span.what { (untrusted_text(&branch.name)) }
        (Condition::from(branch.health).badge_with_text(&branch.reason))
        span.quiet { (age(branch.since)) }
        span.text { (untrusted_text(&message)) }
    }
}

/// Renders links to the pages of whatever a branch stands for, if that has any.
fn subject_links(context: &PageContext, subject: &BranchSubject) -> Markup {
    match subject {
        BranchSubject::Profile(name) => html! {
            p.links { "On all clusters: " (profile_link(context, name)) }
        },
        BranchSubject::Clusters(names) => html! {
            p.links {
                @for name in names.iter().take(MAX_CLUSTER_LINKS) {
                    (cluster_link(context, name)) " "
                }
                @if names.len() > MAX_CLUSTER_LINKS {
                    span.quiet { "and " (number(names.len() - MAX_CLUSTER_LINKS)) " more" }
                }
            }
        },
        BranchSubject::Node | BranchSubject::Release | BranchSubject::Other => Markup::default(),
    }
}
