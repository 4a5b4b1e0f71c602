//! The HTML document around every page: its head, its header with the search form, and its alerts.

use maud::{DOCTYPE, Markup, html};

use super::context::{CLUSTER_LIST_PATH, EVENTS_PATH, OVERVIEW_PATH, PageContext};
use super::widgets::untrusted_text;

/// The path and the name of each page that the header links to.
const NAVIGATION: [(&str, &str); 3] = [
    (OVERVIEW_PATH, "Fleet"),
    (CLUSTER_LIST_PATH, "Clusters"),
    (EVENTS_PATH, "Events"),
];

/// The content of one page.
pub struct Page {
    title: String,
    body: Markup,
}

impl Page {
    /// Makes a page. The title is for the browser's tab, so `body` needs a heading of its own.
    pub fn new(title: &str, body: Markup) -> Self {
        Self {
            title: title.to_owned(),
            body,
        }
    }

    /// Makes a page that only says why the requested one cannot be shown.
    pub fn notice(title: &str, explanation: &str) -> Self {
        let body = html! {
            h1 { (title) }
            p { (untrusted_text(explanation)) }
        };
        Self::new(title, body)
    }
}

/// Renders the whole document for the page at `path`. `page.js` refreshes only its `main` element,
/// so everything that can change belongs in there.
pub fn document(context: &PageContext, path: &str, page: &Page) -> Markup {
    let root = &context.root;
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (page.title) " · towline" }
                link rel="stylesheet" href={ (root) "page.css" };
                link rel="icon" href={ (root) "icon.svg" };
                script type="module" src={ (root) "page.js" } {}
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                header {
                    a.brand href=(root) { img src={ (root) "icon.svg" } alt=""; "towline" }
                    (navigation(context, path))
                    (search_form(context, path))
                    span #live role="status" {}
                }
                main #main tabindex="-1" {
                    (alerts(context))
                    (page.body)
                }
            }
        }
    }
}

fn navigation(context: &PageContext, current_path: &str) -> Markup {
    let filter = context.filter.persistent();
    html! {
        nav aria-label="Pages" {
            @for (path, name) in NAVIGATION {
                @let current = (path == current_path).then_some("page");
                a href=(context.url(path, &filter)) aria-current=[current] { (name) }
            }
        }
    }
}

/// Renders the form whose fields are parameters of the filter. From the list of clusters it leads
/// to that list, and from any other page to the overview.
fn search_form(context: &PageContext, current_path: &str) -> Markup {
    let filter = &context.filter;
    let target_path = match current_path {
        CLUSTER_LIST_PATH => CLUSTER_LIST_PATH,
        _ => OVERVIEW_PATH,
    };
    html! {
        form role="search" action={ (context.root) (target_path) } {
            label {
                "Labels "
                input #selector name="l" value=(filter.selector)
                    placeholder="env=prod, ring in (a,b)" aria-keyshortcuts="/" spellcheck="false";
            }
            label {
                "Name "
                input.short name="name" value=(filter.name_part) spellcheck="false";
            }
            @if !filter.group_by.is_empty() {
                input type="hidden" name="by" value=(filter.group_by);
            }
            button { "Filter" }
        }
    }
}

/// Renders the alerts. Their container is always there, so that a screen reader announces an alert
/// that a refresh adds to it.
fn alerts(context: &PageContext) -> Markup {
    html! {
        div role="alert" {
            @if !context.fleet.problem.is_empty() {
                p.alert {
                    "The hub cannot be reached, so this may be out of date: "
                    (untrusted_text(&context.fleet.problem))
                }
            }
            @if let Err(error) = context.filter.parse_selector() {
                p.alert { "The label filter is wrong: " (untrusted_text(&error.to_string())) }
            }
        }
    }
}
