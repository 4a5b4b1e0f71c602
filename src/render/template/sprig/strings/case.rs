//! The functions that change the case of letters. `camelcase`, `snakecase` and `kebabcase` copy the
//! Go library `huandu/xstrings`, with its oddities.

use bstr::ByteVec;

use crate::golang::letters::{self, chars, is_upper, to_lower, to_title, to_upper};
use crate::template::{Function, Text, functions};

/// The functions of this module.
pub static FUNCTIONS: &[Function] = functions! {
    "upper"(text: &Text) => chars(text).map(to_upper).collect::<String>(),
    "lower"(text: &Text) => chars(text).map(to_lower).collect::<String>(),
    "title"(text: &Text) => map_first_letters(text, separates_title_words, to_title),
    "untitle"(text: &Text) => map_first_letters(text, char::is_whitespace, to_lower),
    "swapcase"(text: &Text) => swap_case(text),
    "camelcase"(text: &Text) => pascal_case(text),
    "snakecase"(text: &Text) => lower_case_words(text, '_'),
    "kebabcase"(text: &Text) => lower_case_words(text, '-'),
};

/// Returns whether `strings.Title` starts a new word after `rune`.
fn separates_title_words(rune: char) -> bool {
    if rune.is_ascii() {
        !rune.is_ascii_alphanumeric() && rune != '_'
    } else {
        rune.is_whitespace()
    }
}

/// Applies `change` to the first rune of the text, and to each rune that follows a separator.
fn map_first_letters(
    text: &[u8],
    is_separator: fn(char) -> bool,
    change: fn(char) -> char,
) -> String {
    let mut out = String::with_capacity(text.len());
    let mut starts_word = true;
    for rune in chars(text) {
        out.push(if starts_word { change(rune) } else { rune });
        starts_word = is_separator(rune);
    }
    out
}

fn swap_case(text: &[u8]) -> String {
    let mut out = String::with_capacity(text.len());
    let mut starts_word = true;
    for rune in chars(text) {
        let swapped = if is_upper(rune) || letters::is_title(rune) {
            to_lower(rune)
        } else if !letters::is_lower(rune) {
            rune
        } else if starts_word {
            to_title(rune)
        } else {
            to_upper(rune)
        };
        out.push(swapped);
        starts_word = rune.is_whitespace();
    }
    out
}

/// Returns whether `rune` is one of those that join the words of an identifier.
fn is_connector(rune: char) -> bool {
    rune == '-' || rune == '_' || rune.is_whitespace()
}

/// Turns `http_server` and `HTTP_SERVER` into `HttpServer`. It drops one connector before each word
/// but the first, and of the capitals that a word starts with it keeps only the first.
fn pascal_case(text: &[u8]) -> String {
    let runes: Vec<char> = chars(text).collect();
    let leading_count = runes.iter().take_while(|rune| is_connector(**rune)).count();
    let (leading_connectors, rest) = runes.split_at(leading_count);

    let mut out: String = leading_connectors.iter().collect();
    // If the text is all connectors, the Go library repeats the last one.
    if rest.is_empty()
        && let Some(last) = leading_connectors.last()
    {
        out.push(*last);
    }

    let mut is_in_leading_capitals = false;
    for (index, &rune) in rest.iter().enumerate() {
        let starts_word = index == 0 || is_connector(rest[index - 1]);
        is_in_leading_capitals = is_upper(rune) && (starts_word || is_in_leading_capitals);

        if is_connector(rune) {
            let precedes_word = rest.get(index + 1).is_some_and(|next| !is_connector(*next));
            if !precedes_word {
                out.push(rune);
            }
        } else if starts_word {
            out.push(to_upper(rune));
        } else if is_in_leading_capitals {
            out.push(to_lower(rune));
        } else {
            out.push(rune);
        }
    }
    out
}

/// The classes of runes by which `snakecase` finds the words of an identifier.
#[derive(Clone, Copy, PartialEq)]
enum RuneClass {
    Connector,
    Punctuation,
    UpperCase,
    /// Any letter that is neither upper case nor a CJK ideograph.
    LowerCase,
    Number,
    Other,
}

impl RuneClass {
    fn of(rune: char) -> Self {
        let is_ideograph = matches!(
            rune,
            '\u{3400}'..='\u{4D85}' | '\u{4E00}'..='\u{9FCC}' | '\u{20000}'..='\u{2B81D}'
        );
        match rune {
            _ if is_connector(rune) => Self::Connector,
            _ if letters::is_punctuation(rune) => Self::Punctuation,
            _ if is_upper(rune) => Self::UpperCase,
            _ if letters::is_letter(rune) && !is_ideograph => Self::LowerCase,
            _ if rune.is_numeric() => Self::Number,
            _ => Self::Other,
        }
    }

    /// Returns whether a word of this class stands between other words already.
    fn is_separator(self) -> bool {
        matches!(self, Self::Connector | Self::Punctuation)
    }

    /// Counts the runes of this class at the start of `runes`.
    fn count_leading(self, runes: &[char]) -> usize {
        let belongs = |rune: &&char| match self {
            // A run of punctuation takes in `-` and `_`, although they cannot start one.
            Self::Punctuation => letters::is_punctuation(**rune),
            _ => Self::of(**rune) == self,
        };
        runes.iter().take_while(belongs).count()
    }
}

/// A word of an identifier, or a run of separators.
struct Word {
    /// The class of its first rune.
    class: RuneClass,
    rune_count: usize,
}

/// Splits `HTTPServer2` into `HTTP`, `Server` and `2`.
fn split_words(mut runes: &[char]) -> Vec<Word> {
    let mut words = Vec::new();
    while let Some(&first) = runes.first() {
        let class = RuneClass::of(first);
        let mut rune_count = class.count_leading(runes);
        if class == RuneClass::UpperCase {
            let lower_case_count = RuneClass::LowerCase.count_leading(&runes[rune_count..]);
            if rune_count == 1 {
                rune_count += lower_case_count;
            } else if lower_case_count > 0 {
                // The last capital starts the next word.
                rune_count -= 1;
            }
        }
        words.push(Word { class, rune_count });
        runes = &runes[rune_count..];
    }
    words
}

/// Writes the words of `text` in lower case, with `connector` between them.
///
/// A number that lower-case letters follow starts a word that holds both, as in `http_2xx`. Any
/// other number joins the word before it, as in `http2`.
fn lower_case_words(text: &[u8], connector: char) -> Vec<u8> {
    let words = split_words(&chars(text).collect::<Vec<_>>());
    let mut runes = letters::runes(text);
    let mut out = Vec::new();

    let mut follows_separator = true;
    let mut is_in_number_word = false;
    for (index, word) in words.iter().enumerate() {
        let next_class = words.get(index + 1).map(|next| next.class);
        let is_number = word.class == RuneClass::Number;
        let is_separated = follows_separator || word.class.is_separator();
        let joins_previous_word =
            is_number && !is_separated && next_class != Some(RuneClass::LowerCase);
        let continues_number_word =
            is_in_number_word && (is_number || word.class == RuneClass::LowerCase);

        if !is_separated && !joins_previous_word && !continues_number_word {
            out.push_char(connector);
        }
        for (rune, bytes) in runes.by_ref().take(word.rune_count) {
            match word.class {
                RuneClass::Connector => out.push_char(connector),
                RuneClass::UpperCase if is_upper(rune) => out.push_char(to_lower(rune)),
                // Copying the bytes keeps invalid UTF-8 as it is.
                _ => out.extend_from_slice(bytes),
            }
        }

        follows_separator = word.class.is_separator();
        is_in_number_word = continues_number_word || (is_number && !joins_previous_word);
    }
    out
}
