//! What copying from a web page or a chat leaves in a file. It explains errors that are otherwise baffling.

/// The first such line, and what to do about it.
pub fn trace(text: &str) -> Option<(usize, &'static str)> {
    text.lines().zip(1..).find_map(|(line, number)| {
        let is_indented_oddly = line.trim_start_matches([' ', '-']).starts_with('\u{A0}');
        let advice = match line {
            _ if line.starts_with("```") => "this line is Markdown's code fence; remove it, and the one that closes it",
            _ if is_indented_oddly || line.contains(":\u{A0}") => {
                "this line has a no-break space (U+00A0), which YAML takes for a letter; replace each with a plain space"
            }
            _ => return None,
        };
        Some((number, advice))
    })
}
