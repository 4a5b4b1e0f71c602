//! Single values as people read them, in the terminal and on the web page.

use jiff::Timestamp;
use towline_link::wire::v1;
use towline_model::text::age;
use towline_model::{Health, Labels, ReleaseState};

/// Spells out, as JSON does, whatever would steer a terminal or turn text around.
pub fn harmless(text: &str) -> String {
    let steers = |c: char| {
        (c.is_control() && !matches!(c, '\n' | '\t'))
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let mut plain = String::with_capacity(text.len());
    for c in text.chars() {
        if steers(c) {
            plain.push_str(&format!("\\u{:04x}", u32::from(c)))
        } else {
            plain.push(c)
        }
    }
    plain
}

pub fn or_none(text: String) -> String {
    if text.is_empty() {
        "<none>".to_owned()
    } else {
        text
    }
}

pub fn labels(labels: &Labels) -> String {
    or_none(
        labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect::<Vec<_>>()
            .join(","),
    )
}

/// The protocol's 0 is "never".
pub fn timestamp(seconds: i64) -> Option<Timestamp> {
    Timestamp::from_second(seconds).ok().filter(|_| seconds > 0)
}

pub fn since(seconds: i64) -> String {
    timestamp(seconds).map_or_else(
        || "never".to_owned(),
        |_| age((Timestamp::now().as_second() - seconds).max(0) as u64),
    )
}

pub fn health(health: v1::Health) -> Health {
    health.into()
}

pub fn state(release: &v1::Release) -> ReleaseState {
    release.state().into()
}

pub fn key(release: &v1::Release) -> String {
    release
        .key
        .as_ref()
        .map(|key| format!("{}/{}", key.namespace, key.name))
        .unwrap_or_default()
}

pub fn is_behind(cluster: &v1::Cluster) -> bool {
    cluster.assigned != cluster.reported
}

pub fn offline_state(cluster: &v1::Cluster) -> Option<String> {
    (cluster.offline && !cluster.connected).then(|| {
        if is_behind(cluster) {
            "offline, behind"
        } else {
            "offline"
        }
        .to_owned()
    })
}
