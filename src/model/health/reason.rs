//! Picks out the Kubernetes reasons that say more to an operator than `Degraded` does.

/// Returns the first word of `text` that names a failure, such as `ImagePullBackOff`.
///
/// `text` is what a controller or a HealthRule's script wrote. Neither has a fixed set of reasons,
/// and a script can give one only in its message.
pub(super) fn failure_reason_in(text: &str) -> Option<&str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .find(|word| names_a_failure(word))
}

fn names_a_failure(word: &str) -> bool {
    const WHOLE_WORDS: [&str; 4] = ["OOMKilled", "InvalidImageName", "Unschedulable", "Evicted"];
    const ENDINGS: [&str; 3] = ["BackOff", "Error", "Exceeded"];

    let has_ending = ENDINGS
        .iter()
        .filter_map(|ending| word.strip_suffix(ending))
        .any(|start| start.ends_with(char::is_lowercase));
    let has_err_prefix = word
        .strip_prefix("Err")
        .is_some_and(|rest| rest.starts_with(char::is_uppercase));
    WHOLE_WORDS.contains(&word) || has_ending || has_err_prefix
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_word_that_names_a_failure_is_a_reason() {
        for (case, text, expected) in [
            ("an ending", "RunContainerError", Some("RunContainerError")),
            ("a prefix", "ErrImageNeverPull", Some("ErrImageNeverPull")),
            ("in a sentence", "pod a: Evicted, twice", Some("Evicted")),
            ("an ending alone", "Error", None),
            ("another reason", "Reconciling", None),
        ] {
            assert_eq!(failure_reason_in(text), expected, "{case}");
        }
    }
}
