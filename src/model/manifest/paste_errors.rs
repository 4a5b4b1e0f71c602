//! Finds what copying from a web page or a chat leaves in a file. Such leftovers cause YAML errors
//! that are baffling without this explanation.

const NO_BREAK_SPACE: char = '\u{A0}';

/// Returns the number of the first line that has such a leftover, and advice on what to do.
pub fn find_first(text: &str) -> Option<(usize, &'static str)> {
    text.lines()
        .zip(1..)
        .find_map(|(line, number)| Some((number, advice_for(line)?)))
}

fn advice_for(line: &str) -> Option<&'static str> {
    if line.starts_with("```") {
        return Some("this line is Markdown's code fence; remove it, and the one that closes it");
    }

    // A no-break space does harm only where YAML needs a space: in indentation, and after a colon.
    let is_in_indentation = line
        .trim_start_matches([' ', '-'])
        .starts_with(NO_BREAK_SPACE);
    let is_after_colon = line.contains(":\u{A0}");
    if is_in_indentation || is_after_colon {
        return Some(
            "this line has a no-break space (U+00A0), which YAML takes for a letter; \
             replace each with a plain space",
        );
    }
    None
}
