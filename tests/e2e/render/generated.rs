//! Compares towline with Helm on random data, formats and syntax. A failing test prints its seed.
//!
//! Most inputs are made by joining a few random entries of a pool, and the pools are at the end of
//! this file. An entry that is listed more than once is that much more likely.

use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};
use serde_json::{Value, json};

use super::case_count;
use super::merging::random_values;
use super::oracle::compare_with_helm;
use crate::support::seeded_rng;

fn pick<'a>(pool: &[&'a str], rng: &mut impl Rng) -> &'a str {
    pool.choose(rng).unwrap()
}

/// Joins between one and `max_entries` random entries of `pool`.
fn random_text(pool: &[&str], max_entries: usize, rng: &mut impl Rng) -> String {
    let count = rng.random_range(1..=max_entries);
    (0..count).map(|_| pick(pool, rng)).collect()
}

/// Returns a number of up to 17 digits. Half of them have no exponent.
fn random_number(rng: &mut impl Rng) -> f64 {
    let bound = 10i64.pow(rng.random_range(1..18));
    let mantissa = rng.random_range(-bound..bound);
    let exponent = if rng.random() {
        0
    } else {
        rng.random_range(-20..10)
    };
    format!("{mantissa}e{exponent}").parse().unwrap()
}

/// Returns a scalar, or if `depth` allows it a list or a map.
fn random_data(depth: usize, rng: &mut impl Rng) -> Value {
    let length = rng.random_range(0..4);
    let kinds = if depth == 0 { 6 } else { 10 };
    match rng.random_range(0..kinds) {
        0 => json!([null, true, false])[length % 3].clone(),
        1 => random_number(rng).into(),
        2 | 3 => random_text(SCALAR_PIECES, 2, rng).into(),
        4 => random_text(SCALAR_PIECES, 12, rng).into(),
        5 => {
            // This text is long enough for YAML to fold it.
            let piece = pick(SCALAR_PIECES, rng);
            let prose = ["lorem ", "ipsum dolor ", "é ", " ", "x", piece];
            random_text(&prose, 60, rng).into()
        }
        6 | 7 => (0..length).map(|_| random_data(depth - 1, rng)).collect(),
        _ => (0..2 * length)
            .map(|_| (pick(MAP_KEYS, rng), random_data(depth - 1, rng)))
            .collect(),
    }
}

/// Quotes text for a template. A JSON string is also a valid string literal in Go.
fn go_literal(text: &str) -> String {
    json!(text).to_string()
}

/// Returns `{{ PIPELINE }}`.
fn action(pipeline: &str) -> String {
    format!("{{{{ {pipeline} }}}}")
}

#[test]
fn a_float_between_two_shortest_forms_takes_the_even_one() {
    let numbers = [
        "124690802636759.625",
        "124690802636759.875",
        "1125899906842624.25",
        "0.1",
        "5e-324",
    ];
    let snippets = numbers.map(|number| format!("{{{{ {number} }}}} {{{{ toJson {number} }}}}"));
    compare_with_helm(&snippets, "", 1);
}

#[test]
fn data_is_written_as_helm_writes_it() {
    let mut rng = seeded_rng();
    let all: Vec<_> = (0..case_count(1000))
        .map(|_| random_data(3, &mut rng))
        .collect();

    let mut snippets = Vec::new();
    for index in 0..all.len() {
        for encoder in ENCODERS {
            snippets.push(action(&format!("index .Values.all {index} | {encoder}")));
        }
    }
    // The values are read as YAML, in which a bare U+2028 would be a line break.
    let values = json!({"all": all})
        .to_string()
        .replace('\u{2028}', "\\u2028");
    compare_with_helm(&snippets, &values, 3);
}

/// Returns a call of `printf` with one or two directives, each of which is followed by a `|`.
fn random_printf(rng: &mut impl Rng) -> String {
    let mut format = String::new();
    for _ in 0..rng.random_range(1..3) {
        let modifiers = random_text(PRINTF_MODIFIERS, 3, rng);
        let verb = pick(PRINTF_VERBS, rng);
        format.push_str(&format!("%{modifiers}{verb}|"));
    }

    // Each directive takes an argument, and so does each `*`.
    let mut arguments = Vec::new();
    for _ in format.matches(['|', '*']) {
        arguments.push(if rng.random_ratio(1, 4) {
            format!("{:e}", random_number(rng))
        } else {
            pick(PRINTF_ARGUMENTS, rng).to_owned()
        });
    }
    let arguments = arguments.join(" ");
    action(&format!("printf {} {arguments}", go_literal(&format)))
}

#[test]
fn printf_formats_as_in_go() {
    let mut rng = seeded_rng();
    let snippets: Vec<_> = (0..case_count(4000))
        .map(|_| random_printf(&mut rng))
        .collect();
    compare_with_helm(&snippets, "", 3);
}

#[test]
fn maps_merge_as_in_sprig() {
    const KEYS: &[&str] = &["a", "b", "c"];
    let mut rng = seeded_rng();
    let mut snippets = Vec::new();
    for _ in 0..case_count(1000) {
        let target = go_literal(&random_values(3, KEYS, &mut rng).to_string());
        let source = go_literal(&random_values(3, KEYS, &mut rng).to_string());
        let function = pick(&["merge", "mergeOverwrite"], &mut rng);
        let pipeline = format!("{function} (fromJson {target}) (fromJson {source}) | toJson");
        snippets.push(action(&pipeline));
    }
    compare_with_helm(&snippets, "", 3);
}

#[test]
fn text_is_recased_wrapped_and_matched_as_in_sprig() {
    let mut rng = seeded_rng();
    let mut snippets = Vec::new();
    for _ in 0..case_count(400) {
        let text = go_literal(&random_text(IDENTIFIER_PIECES, 7, &mut rng));
        let regex = go_literal(&random_text(REGEX_PIECES, 4, &mut rng));
        let max_parts = rng.random_range(-1..4);
        for function in TEXT_FUNCTIONS {
            snippets.push(action(&format!("{function} {text}")));
        }
        snippets.push(action(&format!("regexReplaceAll {regex} {text} `<$1>`")));
        snippets.push(action(&format!(
            "regexSplit {regex} {text} {max_parts} | toJson"
        )));
    }
    compare_with_helm(&snippets, "", case_count(20));
}

#[test]
fn yaml_is_read_as_helm_reads_it() {
    // The two parsers word their errors differently, so a refusal is printed as one word.
    const PRINT: &str = "{{ if $read.Error }}refused{{ else }}{{ toJson $read }}{{ end }}";
    let mut rng = seeded_rng();
    let mut snippets = Vec::new();
    for _ in 0..case_count(4000) {
        let yaml = go_literal(&format!("k: {}", random_text(YAML_PIECES, 9, &mut rng)));
        snippets.push(action(&format!("$read := fromYaml {yaml}")) + PRINT);
    }
    compare_with_helm(&snippets, "", 3);
}

#[test]
fn a_block_scalar_at_the_end_of_the_input_keeps_the_same_white_space_as_in_helm() {
    let mut snippets = Vec::new();
    // With an anchor the fast YAML reader gives up, so the general one is tested too.
    for start in ["k: ", "k: &a "] {
        for header in ["|", "|+", "|-", ">", ">+", "|2", "|2+"] {
            for body in ["", "\n", "  a\n", "  a \n", "  a\n\n", "  a\n   \n"] {
                for last_line in ["", " ", "  ", "   ", "  b"] {
                    let yaml = go_literal(&format!("{start}{header}\n{body}{last_line}"));
                    snippets.push(action(&format!("(fromYaml {yaml}).k | toJson")));
                }
            }
        }
    }
    compare_with_helm(&snippets, "", 1);
}

#[test]
fn actions_are_parsed_as_go_parses_them() {
    // In Helm, `.` and `$` hold more than they do in the oracle's own render, so both are replaced.
    const SET_UP: &str = "{{ $v := 1 }}{{ $ = dict `a` 2 }}{{ with $ }}";
    let mut rng = seeded_rng();
    let mut snippets = Vec::new();
    for _ in 0..case_count(6000) {
        let tokens = random_text(ACTION_TOKENS, 6, &mut rng);
        snippets.push([SET_UP, "{{", &tokens, "}} {{ end }}"].concat());
    }
    compare_with_helm(&snippets, "", case_count(40));
}

/// Pieces of strings that an encoder may have to quote, escape or fold.
const SCALAR_PIECES: &[&str] = &[
    "",
    " ",
    "  ",
    "\n",
    "\n\n",
    "\t",
    "\r",
    "a",
    "Z",
    "word ",
    "some longer words ",
    "y",
    "no",
    "null",
    "~",
    "1",
    "10",
    "0",
    "007",
    "1.0",
    "1e3",
    "0x1F",
    "1_0",
    "1:30",
    ".",
    "-",
    "- ",
    "?",
    ":",
    ": ",
    "#",
    " #",
    "'",
    "\"",
    "\\",
    "---",
    "...",
    "*",
    "&",
    "!",
    "|",
    ">",
    "%",
    "@",
    "`",
    ",",
    "[",
    "{",
    "<<",
    "=",
    "_",
    "é",
    "世",
    "😀",
    "\u{A0}",
    "\u{1B}",
    "\u{2028}",
    "2001-01-01",
    "T01:02:03Z",
];

/// Keys that test quoting and sorting. None has a digit before a letter, since that would give
/// go-yaml's order of keys a cycle, and Helm's output would have no fixed order.
const MAP_KEYS: &[&str] = &[
    "a", "b", "B", "a1", "a2", "a10", "a01", "a_b", "a-b", "aB", "1", "9", "10", "_x", "é", "y",
    "on", "", "a b", "a: b", "k.io/n",
];

const ENCODERS: &[&str] = &[
    "toYaml",
    "toYamlPretty",
    "toJson",
    "toPrettyJson",
    "toRawJson",
    "toToml",
    "print",
    "toYaml | fromYaml | toJson",
];

/// Flags, widths, precisions and argument indices, some of which are malformed.
const PRINTF_MODIFIERS: &[&str] = &[
    "", "", "", "+", "-", "#", " ", "0", "1", "8", "12", ".", ".0", ".2", ".9", "*", ".*", "[1]",
    "[2]", "[9]", "[",
];

const PRINTF_VERBS: &[&str] = &[
    "v", "v", "v", "s", "d", "q", "x", "X", "t", "T", "b", "c", "o", "O", "U", "e", "E", "f", "F",
    "g", "G", "%", "!", "é",
];

const PRINTF_ARGUMENTS: &[&str] = &[
    "nil",
    "true",
    "0",
    "7",
    "-42",
    "233",
    "(int64 1234567)",
    "(index `a` 0)",
    "0.0",
    "2.5",
    "1e6",
    "1+2i",
    "(float64 `inf`)",
    "(float64 `nan`)",
    "``",
    "`text`",
    r#""é😀\n\xff`""#,
    "(list 1 `a` nil 2.5)",
    "(dict `k` (list) `b` true)",
    "(splitList `,` `a,b`)",
];

/// Pieces of names in which the functions that change case must find the words.
const IDENTIFIER_PIECES: &[&str] = &[
    "a", "bc", "A", "HTTP", "Go", "2", "40", "_", "-", " ", ".", "+", "é", "É", "世", "ǅ",
];

const REGEX_PIECES: &[&str] = &[
    "a", "b", "é", ".", "*", "+", "?", "|", "(a)", "(?:b|)", "[a-c]", "[^a]", r"\d", r"\W", r"\b",
    "^", "$", "{2}", "{", "[", "]", "-", "\\",
];

/// Calls that lack only their last argument, which is the text.
const TEXT_FUNCTIONS: &[&str] = &[
    "camelcase",
    "snakecase",
    "kebabcase",
    "title",
    "untitle",
    "swapcase",
    "initials",
    "nospace",
    "wrap 4",
    "wrapWith 3 `|`",
    "abbrevboth 6 8",
];

const YAML_PIECES: &[&str] = &[
    "\n",
    "\n",
    "\n ",
    "\n  ",
    "\n    ",
    "\nk: ",
    "\n  m: ",
    "\n- ",
    "- ",
    "a: ",
    "b:",
    "text",
    "two words",
    " ",
    "1",
    "0o7",
    "1e3",
    "yes",
    "~",
    "'it''s'",
    "\"q\\n\"",
    "\"",
    "'",
    "|",
    "|-",
    ">",
    ">+",
    "|2",
    "[",
    "]",
    "{",
    "}",
    ", ",
    "[x, y]",
    "{p: q}",
    " # note",
    ":",
    "\n---\n",
    "&n ",
    "é",
];

const ACTION_TOKENS: &[&str] = &[
    " ", " ", " ", "1", "-", ".", ".Values", ".a", "$", "$v", ":=", "=", "|", "(", ")", "print",
    "list", "and", "`s`", "nil", ",", "\n",
];
