//! Everything that looks inside the text of a status message.
//!
//! Agents report a health and a message, and the protocol has no field for a reason. So these
//! functions read the text. They decide only how things are labelled and grouped for display.

use std::sync::LazyLock;

use regex::Regex;

/// Matches the reasons that Kubernetes gives for a failing pod or workload.
static KUBERNETES_REASON: LazyLock<Regex> = LazyLock::new(|| {
    let reasons = [
        r"\w+BackOff",
        r"Err[A-Z]\w+",
        r"\w+[a-z](Error|Exceeded)",
        "OOMKilled",
        "InvalidImageName",
        "Unschedulable",
        "Evicted",
    ];
    Regex::new(&format!(r"\b({})\b", reasons.join("|"))).unwrap()
});

/// Matches an age such as `5m`, or the random end of a pod's name such as `-7c5ddbdf54-x2v9k`.
static AGE_OR_POD_SUFFIX: LazyLock<Regex> = LazyLock::new(|| {
    let age = r"\b[0-9]+[smhd]\b";
    // Kubernetes makes its random names from these characters.
    let random = "[bcdfghjklmnpqrstvwxz2456789]";
    let pod_suffix = format!(r"(-{random}{{6,10}})?-{random}{{5}}\b");
    Regex::new(&format!("{age}|{pod_suffix}")).unwrap()
});

/// Returns the first word of a message that is a Kubernetes reason, such as `ImagePullBackOff`.
pub fn kubernetes_reason_in(message: &str) -> Option<&str> {
    Some(KUBERNETES_REASON.find(message)?.as_str())
}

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

/// Returns whether one of a census's gaps says that the site's nodes could not be listed.
pub fn is_gap_about_nodes(gap: &str) -> bool {
    gap.contains("nodes")
}

/// Returns whether a release's message is the agent's summary of its unhealthy objects, of which
/// `first_object` is the first.
pub fn summarises_objects(message: &str, first_object: &str) -> bool {
    message.starts_with(first_object)
}
