//! The read-only web page of `towline ui`.
//!
//! Start with `server`, which checks each request and passes it to one of the pages: `overview`,
//! `cluster_list`, `cluster`, `profile` or `events`. A page is a function from a `context` to HTML,
//! which `layout` wraps. All HTML is made on the server. `page.js` only fetches the page again to
//! keep it current, and adds keyboard shortcuts.
//!
//! Text from a cluster or a chart is untrusted. maud escapes everything that is put into `html!`,
//! so never use its `PreEscaped`. Pass free text through `widgets::untrusted_text` as well, which
//! also keeps it from reordering the text around it.

mod cluster;
mod cluster_list;
mod condition;
mod context;
mod details;
mod events;
mod filter;
mod health_map;
mod layout;
mod overview;
mod problems;
mod profile;
mod server;
mod widgets;

pub use server::serve;
