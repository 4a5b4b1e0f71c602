//! Tests of reading YAML. Writing is compared with a real Helm in `tests/e2e/render`.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn read(text: &str) -> Result<Value, Error> {
    parse_mapping(text, &mut Budget::default()).map(Value::Object)
}

fn problem_in(text: &str) -> String {
    read(text).unwrap_err().problem
}

#[test]
fn scalars_take_the_types_that_helm_gives_them() {
    for (text, expected) in [
        ("no", json!(false)),
        ("On", json!(true)),
        ("'no'", json!("no")),
        ("!!str 12", json!("12")),
        ("~", json!(null)),
        ("0755", json!(493)),
        ("0o17", json!(15)),
        ("0x1F", json!(31)),
        ("-1_000", json!(-1000)),
        ("1e3", json!(1000)),
        ("08", json!(8)),
        (".5", json!(0.5)),
        ("1.2.3", json!("1.2.3")),
        ("1:30", json!("1:30")),
        ("2001-01-01", json!("2001-01-01")),
        ("+inf", json!("+inf")),
        ("1e999", json!("1e999")),
        ("9007199254740993", json!(9_007_199_254_740_993_u64)),
        ("|\n  text", json!("text\n")),
    ] {
        assert_eq!(
            read(&format!("key: {text}\n")),
            Ok(json!({"key": expected})),
            "{text}"
        );
    }
}

#[test]
fn keys_aliases_and_merges_resolve() {
    let text = "\
base: &base {a: 1, b: 2}
on: x
repeated: 1
repeated: 2
derived: {b: 3, <<: *base}";
    let expected = json!({
        "base": {"a": 1, "b": 2},
        "true": "x",
        "repeated": 2,
        "derived": {"a": 1, "b": 2},
    });
    assert_eq!(read(text), Ok(expected));
}

#[test]
fn json_may_have_tabs_and_surrogate_pairs() {
    let text = "\t{\n\t\"a\": \"\\ud83d\\ude00 \\\\ud83d \\u00e9\\u00e9\\/\"\n}\t";
    assert_eq!(read(text), Ok(json!({"a": "😀 \\ud83d éé/"})));
}

#[test]
fn surrogate_pairs_are_read_in_any_document_but_not_where_helm_refuses_them() {
    for (case, text, expected) in [
        ("after a marker", "---\n{\"a\": \"\\ud83d\\ude00\"}", "😀"),
        ("after a comment", "# b\n{\"a\": \"\\uD83D\\uDE00\"}", "😀"),
        ("within YAML", "b: [c:]\na: \"\\ud83d\\ude00\\'\"", "😀'"),
        ("half of a pair", "{\"a\": \"\\ud83d.\"}", "\u{FFFD}."),
        ("in a block", "b: \"\\ud83d\"\na: |\n \\ud83d", "\\ud83d"),
        (
            "raw in JSON",
            "{\"a\": \"\u{7F} \u{85} \"}",
            "\u{7F} \u{85} ",
        ),
    ] {
        assert_eq!(read(text).unwrap()["a"], expected, "{case}");
    }

    let list = br#"["\ud83d\ude00"]"#;
    let documents = parse(str::from_utf8(list).unwrap(), &mut Budget::default()).unwrap();
    assert_eq!(documents[0].to_json(), Ok(json!(["😀"])));
    assert!(parse_first(list, &mut Budget::default()).is_err());
}

#[test]
fn json_objects_in_a_row_are_documents_with_their_own_lines() {
    let documents = parse("{\"a\":\n1}\n{\"a\": 2}{\"a\": 3}", &mut Budget::default()).unwrap();
    assert_eq!(documents.len(), 3);
    assert_eq!(documents[1].line, 3);
}

#[test]
fn flow_text_reads_back_unchanged() {
    let value = json!({
        "on": ["no", "0755", 1.5, null],
        "odd": "a\u{85} b\u{2028}\u{7F}\0\t<é😀>: #\n",
    });
    assert_eq!(read(&to_flow(&value)), Ok(value));
}

/// Returns `length` anchored values. Each but the first is a list that has `copies` aliases of the
/// one before it.
fn alias_chain(first: &str, length: usize, copies: usize) -> String {
    let mut text = format!("a0: &a0 {first}\n");
    for number in 1..length {
        let aliases = vec![format!("*a{}", number - 1); copies].join(", ");
        text += &format!("a{number}: &a{number} [{aliases}]\n");
    }
    text
}

#[test]
fn an_error_names_the_limit_that_was_passed() {
    const TOO_LARGE: &str = "aliases expand past the limit";
    const TOO_DEEP: &str = "limit of 128 levels";

    let long_copies = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(20));
    for (case, text, expected) in [
        (
            "aliases that double",
            alias_chain("[x, x]", 30, 2),
            TOO_LARGE,
        ),
        ("copies of a long string", long_copies, TOO_LARGE),
        ("aliases that nest", alias_chain("x", 200, 1), TOO_DEEP),
        ("brackets that nest", "[".repeat(200_000), TOO_DEEP),
        (
            "an alias within its anchor",
            "a: &a [*a]".to_owned(),
            "no anchor",
        ),
    ] {
        let problem = problem_in(&text);
        assert!(problem.contains(expected), "{case}: {problem}");
    }
}

#[test]
fn input_that_panics_the_parser_is_a_syntax_error() {
    for text in ["a: [!b, c]", "a: \"b\\"] {
        assert!(read(text).is_err(), "{text}");
    }
}

#[test]
fn an_escaped_apostrophe_is_read_as_helm_reads_it() {
    // The anchor rules out the quick reader.
    let text = r#"{é: &x "it\'s \\\'\"\'", b: 'c\', d: e\'f, g: "\'"}"#;
    assert_eq!(
        read(text),
        Ok(json!({"é": r#"it's \'"'"#, "b": r"c\", "d": r"e\'f", "g": "'"}))
    );
    assert!(problem_in(r#"a: "\' \q""#).contains("unknown escape"));
}

#[test]
fn a_word_in_brackets_may_end_in_a_colon() {
    let text = "k: &x { two é\nb:, c: [d:], e:}";
    assert_eq!(
        read(text),
        Ok(json!({"k": {"two é b:": null, "c": ["d:"], "e:": null}}))
    );
    assert!(problem_in("k: [a:[b]]").contains("unexpected ':'"));
    // A text that has the placeholder for such a colon already cannot be rewritten.
    assert!(read("k: &x [\u{10FFFF}, a:]").is_err());
}

#[test]
fn a_replaced_value_need_not_fit_json() {
    assert_eq!(read("k:\n- ~:\nk: .inf\nk: two"), Ok(json!({"k": "two"})));
    assert_eq!(read("k: two\nk:\n- ~:").unwrap_err().line, 3);
    assert!(problem_in("k: [.inf, !!int x]\nk: two").contains("tag"));
}

/// Matches a random run of YAML's indicators and a few other fragments.
const RANDOM_TOKENS: &str = r#"([\[\]{}:,&*!|>'"%@#\\?<\n\t -]|a|1|é|---|\\u[d0][8c0]00){0,40}"#;

proptest! {
    #[test]
    fn no_input_panics(text in RANDOM_TOKENS) {
        if let Err(error) = read(&text) {
            prop_assert!(error.line >= 1);
        }
    }
}

/// Generates text that is nearly valid YAML, which reaches further into a parser than random text.
fn nearly_yaml() -> impl Strategy<Value = String> {
    const LINE: &str = concat!(
        // Indentation and dashes.
        r#"( {0,4})(- ){0,2}"#,
        // Keys.
        r#"((a|b c|"d"|'e'|1) ?: ?){0,2}"#,
        // Parts of values, and stray indicators.
        r#"(x|x y|é|\|[-+2]{0,2}|>[-+1]?|"|'|"q\\?|\\"|''|"#,
        r#"\[|\]|\{|\}|, ?|[a-c]: |:|-|---| #c|#|\t| |\?){0,3}"#,
    );
    let lines = proptest::collection::vec(LINE, 1..7);
    (lines, any::<bool>()).prop_map(|(lines, ends_in_line_break)| {
        lines.join("\n") + if ends_in_line_break { "\n" } else { "" }
    })
}

/// Runs at least 10,000 cases, or more if `PROPTEST_CASES` asks for more.
fn many_cases() -> ProptestConfig {
    ProptestConfig::with_cases(ProptestConfig::default().cases.max(10_000))
}

proptest! {
    #![proptest_config(many_cases())]

    #[test]
    fn what_the_quick_reader_accepts_it_reads_as_libyaml_does(text in nearly_yaml()) {
        prop_assert_eq!(documents::check_characters(&text), Ok(documents::Characters::Ordinary));
        if let Some(documents) = quick::parse(&text, &mut Budget::default()) {
            let expected = libyaml::parse(&text, &mut Budget::default(), usize::MAX);
            prop_assert_eq!(Ok(documents), expected);
        }
    }
}
