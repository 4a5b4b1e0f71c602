//! Makes text from an untrusted source, such as a chart or a cluster, safe to quote in a message.

/// Returns `text` as one line of at most `limit` bytes. Each run of white space and control
/// characters becomes one space, and text that is cut short ends in `...`.
pub fn one_line(text: &str, limit: usize) -> String {
    const ELLIPSIS: &str = "...";

    let words = text
        .split(|character: char| character.is_control() || character.is_whitespace())
        .filter(|word| !word.is_empty());
    let mut line = String::new();
    for word in words {
        if !line.is_empty() {
            line.push(' ');
        }
        line.push_str(word);
        if line.len() > limit {
            let end = line.floor_char_boundary(limit.saturating_sub(ELLIPSIS.len()));
            line.truncate(end);
            line.push_str(ELLIPSIS);
            break;
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn white_space_and_control_characters_become_one_space() {
        assert_eq!(one_line("a\n\tb \x1b[31mc", 100), "a b [31mc");
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(one_line("ééééé", 8), "éé...");
    }
}
