//! Makes text from a chart safe to quote in a message.

/// One line of at most `limit` bytes, with no control characters.
pub fn one_line(text: &str, limit: usize) -> String {
    const ELLIPSIS: &str = "...";
    let mut line = String::new();
    for word in text
        .split(|c: char| c.is_control() || c.is_whitespace())
        .filter(|word| !word.is_empty())
    {
        if !line.is_empty() {
            line.push(' ');
        }
        line.push_str(word);
        if line.len() > limit {
            line.truncate(line.floor_char_boundary(limit.saturating_sub(ELLIPSIS.len())));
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
    fn foreign_text_becomes_one_bounded_line() {
        assert_eq!(one_line("a\n\tb \x1b[31mc", 100), "a b [31mc");
        assert_eq!(one_line("ééééé", 8), "éé...");
    }
}
