//! Formats single values for people to read, in the terminal and on the web page.

use jiff::Timestamp;
use towline_link::wire::v1;
use towline_model::text::format_age;
use towline_model::{Health, Labels, ReleaseState};

/// What is shown in place of an empty value, as kubectl does.
pub(crate) const NONE: &str = "<none>";

/// Escapes, as JSON does, the characters that could control a terminal or reverse the direction of
/// text. Use it on any text that comes from a cluster or a chart. It does not escape HTML.
pub fn escape_control_characters(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if needs_escaping(character) {
            escaped.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

fn needs_escaping(character: char) -> bool {
    match character {
        '\n' | '\t' => false,
        // These are Unicode's bidirectional embeddings, overrides and isolates.
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => true,
        _ => character.is_control(),
    }
}

/// Returns the text, or `<none>` if it is empty.
pub fn or_none(text: String) -> String {
    if text.is_empty() {
        NONE.to_owned()
    } else {
        text
    }
}

/// Formats labels as `a=1,b=2`, or as `<none>`.
pub fn labels(labels: &Labels) -> String {
    let pairs: Vec<String> = labels
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    or_none(pairs.join(","))
}

/// Converts one of the protocol's times. The protocol uses 0 for "never", which gives `None`.
pub fn timestamp(unix_seconds: i64) -> Option<Timestamp> {
    if unix_seconds <= 0 {
        return None;
    }
    Timestamp::from_second(unix_seconds).ok()
}

/// Formats how long ago one of the protocol's times was, such as `12m`, or as `never`.
pub fn since(unix_seconds: i64) -> String {
    if timestamp(unix_seconds).is_none() {
        return "never".to_owned();
    }
    // The hub's clock may be ahead of this machine's.
    let elapsed_seconds = (Timestamp::now().as_second() - unix_seconds).max(0);
    format_age(elapsed_seconds as u64)
}

/// Converts the protocol's health to the model's, which can be displayed.
pub fn health(health: v1::Health) -> Health {
    health.into()
}

/// Returns a release's state as the model's type, which can be displayed.
pub fn release_state(release: &v1::Release) -> ReleaseState {
    release.state().into()
}

/// Formats a release's key as `NAMESPACE/NAME`.
pub fn release_key(release: &v1::Release) -> String {
    match &release.key {
        Some(key) => format!("{}/{}", key.namespace, key.name),
        None => String::new(),
    }
}

/// Returns whether the site has yet to report the assignment that the hub has for it.
pub fn is_behind(cluster: &v1::Cluster) -> bool {
    cluster.assigned != cluster.reported
}

/// Returns whether the site is served by bundles, and is not connected now.
pub(crate) fn is_offline(cluster: &v1::Cluster) -> bool {
    cluster.offline && !cluster.connected
}

/// Describes a site that is served by bundles. Returns `None` for any other.
pub fn offline_state(cluster: &v1::Cluster) -> Option<String> {
    if !is_offline(cluster) {
        None
    } else if is_behind(cluster) {
        Some("offline, behind".to_owned())
    } else {
        Some("offline".to_owned())
    }
}
