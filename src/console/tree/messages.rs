//! Compares status messages, so that a tree or a page does not say the same thing twice.

use std::sync::LazyLock;

use regex::Regex;

/// Matches an age such as `5m`, or the random end of a pod's name such as `-7c5ddbdf54-x2v9k`.
static AGE_OR_POD_SUFFIX: LazyLock<Regex> = LazyLock::new(|| {
    let age = r"\b[0-9]+[smhd]\b";
    // Kubernetes makes its random names from these characters.
    let random = "[bcdfghjklmnpqrstvwxz2456789]";
    let pod_suffix = format!(r"(-{random}{{6,10}})?-{random}{{5}}\b");
    Regex::new(&format!("{age}|{pod_suffix}")).unwrap()
});

/// Removes what differs between the messages of sites that have the same problem: the cluster's
/// name, ages, and the ends of pods' names. The result is for comparing, and not for showing.
pub fn without_site_details(message: &str, cluster_name: &str) -> String {
    let other_words: Vec<&str> = message
        .split(' ')
        .filter(|word| word.trim_matches(|c: char| !c.is_alphanumeric()) != cluster_name)
        .collect();
    AGE_OR_POD_SUFFIX
        .replace_all(&other_words.join(" "), "")
        .into_owned()
}

/// Returns whether a release's message is the agent's summary of its unhealthy objects, of which
/// `first_object` is the first.
pub fn summarises_objects(message: &str, first_object: &str) -> bool {
    message.starts_with(first_object)
}
