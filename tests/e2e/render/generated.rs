//! Seeded comparisons on generated data.

use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};
use serde_json::{Value, json};

use super::oracle::compare;
use super::{cases, generator};

const WORDS: &[&str] = &[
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
/// Digits next to letters would give go-yaml's order of keys a cycle, and Helm's output no fixed order.
const KEYS: &[&str] = &[
    "a", "b", "B", "a1", "a2", "a10", "a01", "a_b", "a-b", "aB", "1", "9", "10", "_x", "é", "y",
    "on", "", "a b", "a: b", "k.io/n",
];

fn pick<'a>(pool: &[&'a str], generator: &mut impl Rng) -> &'a str {
    pool.choose(generator).unwrap()
}

fn joined(pool: &[&str], most: usize, generator: &mut impl Rng) -> String {
    (0..generator.random_range(1..=most))
        .map(|_| pick(pool, generator))
        .collect()
}

fn number(generator: &mut impl Rng) -> f64 {
    let digits = generator.random_range(1..18);
    let mantissa = generator.random_range(-10i64.pow(digits)..10i64.pow(digits));
    format!(
        "{mantissa}e{}",
        if generator.random() {
            0
        } else {
            generator.random_range(-20..10)
        }
    )
    .parse()
    .unwrap()
}

fn data(depth: usize, generator: &mut impl Rng) -> Value {
    let length = generator.random_range(0..4);
    match generator.random_range(0..if depth == 0 { 6 } else { 10 }) {
        0 => json!([null, true, false])[length % 3].clone(),
        1 => number(generator).into(),
        2 | 3 => joined(WORDS, 2, generator).into(),
        4 => joined(WORDS, 12, generator).into(),
        5 => joined(
            &[
                "lorem ",
                "ipsum dolor ",
                "é ",
                " ",
                "x",
                pick(WORDS, generator),
            ],
            60,
            generator,
        )
        .into(),
        6 | 7 => (0..length).map(|_| data(depth - 1, generator)).collect(),
        _ => (0..2 * length)
            .map(|_| (pick(KEYS, generator), data(depth - 1, generator)))
            .collect(),
    }
}

/// As a literal of Go's, which a JSON string is.
fn quoted(text: &str) -> String {
    json!(text).to_string()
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
    compare(
        &numbers.map(|number| format!("{{{{ {number} }}}} {{{{ toJson {number} }}}}")),
        "",
        1,
    );
}

#[test]
fn data_is_written_as_helm_writes_it() {
    let mut generator = generator();
    let all: Vec<_> = (0..cases(1000)).map(|_| data(3, &mut generator)).collect();
    let functions = [
        "toYaml",
        "toYamlPretty",
        "toJson",
        "toPrettyJson",
        "toRawJson",
        "toToml",
        "print",
        "toYaml | fromYaml | toJson",
    ];
    let snippets = (0..all.len()).flat_map(|at| {
        functions.map(|function| format!("{{{{ index .Values.all {at} | {function} }}}}"))
    });
    let values = json!({"all": all})
        .to_string()
        .replace('\u{2028}', "\\u2028");
    compare(&Vec::from_iter(snippets), &values, 3);
}

#[test]
fn printf_follows_go() {
    let mut generator = generator();
    let modifiers = [
        "", "", "", "+", "-", "#", " ", "0", "1", "8", "12", ".", ".0", ".2", ".9", "*", ".*",
        "[1]", "[2]", "[9]", "[",
    ];
    let verbs = Vec::from_iter(
        "vvvsdqxXtTbcoOUeEfFgG%!é"
            .split("")
            .filter(|verb| !verb.is_empty()),
    );
    let fixed = [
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
    let snippet = |_| {
        let pattern: String = (0..generator.random_range(1..3))
            .map(|_| {
                format!(
                    "%{}{}|",
                    joined(&modifiers, 3, &mut generator),
                    pick(&verbs, &mut generator)
                )
            })
            .collect();
        let argument = |_| {
            if generator.random_ratio(1, 4) {
                format!("{:e}", number(&mut generator))
            } else {
                pick(&fixed, &mut generator).to_owned()
            }
        };
        let arguments = Vec::from_iter((0..pattern.matches(['|', '*']).count()).map(argument));
        format!(
            "{{{{ printf {} {} }}}}",
            quoted(&pattern),
            arguments.join(" ")
        )
    };
    compare(&Vec::from_iter((0..cases(4000)).map(snippet)), "", 3);
}

#[test]
fn maps_merge_as_in_sprig() {
    let mut generator = generator();
    let snippet = |_| {
        let [target, source] = [(); 2].map(|()| {
            quoted(&super::merging::values(3, &["a", "b", "c"], &mut generator).to_string())
        });
        let function = pick(&["merge", "mergeOverwrite"], &mut generator);
        format!("{{{{ {function} (fromJson {target}) (fromJson {source}) | toJson }}}}")
    };
    compare(&Vec::from_iter((0..cases(1000)).map(snippet)), "", 3);
}

#[test]
fn text_is_recased_wrapped_and_matched_as_in_sprig() {
    let mut generator = generator();
    let pieces = [
        "a", "bc", "A", "HTTP", "Go", "2", "40", "_", "-", " ", ".", "+", "é", "É", "世", "ǅ",
    ];
    let syntax = [
        "a", "b", "é", ".", "*", "+", "?", "|", "(a)", "(?:b|)", "[a-c]", "[^a]", r"\d", r"\W",
        r"\b", "^", "$", "{2}", "{", "[", "]", "-", "\\",
    ];
    let functions = [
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
    let snippets = |_| {
        let text = quoted(&joined(&pieces, 7, &mut generator));
        let pattern = quoted(&joined(&syntax, 4, &mut generator));
        let calls = [
            format!("regexReplaceAll {pattern} {text} `<$1>`"),
            format!(
                "regexSplit {pattern} {text} {} | toJson",
                generator.random_range(-1..4)
            ),
        ];
        functions
            .map(|function| format!("{function} {text}"))
            .into_iter()
            .chain(calls)
            .map(|call| format!("{{{{ {call} }}}}"))
    };
    compare(
        &Vec::from_iter((0..cases(400)).flat_map(snippets)),
        "",
        cases(20),
    );
}

#[test]
fn yaml_is_read_as_helm_reads_it() {
    let mut generator = generator();
    let pieces = [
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
    let snippet = |_| {
        let text = quoted(&format!("k: {}", joined(&pieces, 9, &mut generator)));
        format!(
            "{{{{ $read := fromYaml {text} }}}}{{{{ if $read.Error }}}}refused{{{{ else }}}}{{{{ toJson $read }}}}{{{{ end }}}}"
        )
    };
    compare(&Vec::from_iter((0..cases(4000)).map(snippet)), "", 3);
}

#[test]
fn a_block_that_ends_the_text_keeps_what_helm_keeps() {
    let mut snippets = Vec::new();
    // The anchor rules out the quick reader.
    for start in ["k: ", "k: &a "] {
        for header in ["|", "|+", "|-", ">", ">+", "|2", "|2+"] {
            for body in ["", "\n", "  a\n", "  a \n", "  a\n\n", "  a\n   \n"] {
                let texts = ["", " ", "  ", "   ", "  b"]
                    .map(|end| quoted(&format!("{start}{header}\n{body}{end}")));
                snippets
                    .extend(texts.map(|text| format!("{{{{ (fromYaml {text}).k | toJson }}}}")));
            }
        }
    }
    compare(&snippets, "", 1);
}

#[test]
fn actions_are_parsed_as_go_parses_them() {
    let mut generator = generator();
    let tokens = [
        " ", " ", " ", "1", "-", ".", ".Values", ".a", "$", "$v", ":=", "=", "|", "(", ")",
        "print", "list", "and", "`s`", "nil", ",", "\n",
    ];
    let snippet = |_| {
        let action = joined(&tokens, 6, &mut generator);
        // Helm's `.` and `$` hold more than the snippet's, so they are replaced.
        format!(
            "{{{{ $v := 1 }}}}{{{{ $ = dict `a` 2 }}}}{{{{ with $ }}}}{{{{{action}}}}} {{{{ end }}}}"
        )
    };
    compare(
        &Vec::from_iter((0..cases(6000)).map(snippet)),
        "",
        cases(40),
    );
}
