use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn read(text: &str) -> Result<Value, Error> {
    parse_mapping(text, &mut Budget::default()).map(Value::Object)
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
    let text =
        "base: &base {a: 1, b: 2}\non: x\nrepeated: 1\nrepeated: 2\nderived: {b: 3, <<: *base}";
    assert_eq!(
        read(text),
        Ok(
            json!({"base": {"a": 1, "b": 2}, "true": "x", "repeated": 2, "derived": {"a": 1, "b": 2}})
        )
    );
}

#[test]
fn json_is_read_whatever_wrote_it() {
    assert_eq!(
        read("\t{\n\t\"a\": \"\\ud83d\\ude00 \\\\ud83d \\u00e9\\u00e9\\/\"\n}\t"),
        Ok(json!({"a": "😀 \\ud83d éé/"}))
    );
    let documents = parse("{\"a\":\n1}\n{\"a\": 2}{\"a\": 3}", &mut Budget::default()).unwrap();
    assert_eq!(documents.len(), 3);
    assert_eq!(documents[1].line, 3);
}

#[test]
fn limits_are_named() {
    let bomb = (1..30).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| {
        format!("{text}a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)
    });
    let deep_aliases = (1..200).fold("a0: &a0 x\n".to_owned(), |text, n| {
        format!("{text}a{n}: &a{n} [*a{}]\n", n - 1)
    });
    let long_copies = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(20));
    for (text, limit) in [
        (bomb, "aliases expand past the limit"),
        (long_copies, "aliases expand past the limit"),
        (deep_aliases, "limit of 128 levels"),
        ("[".repeat(200_000), "limit of 128 levels"),
        ("a: &a [*a]".to_owned(), "no anchor"),
    ] {
        let error = read(&text).unwrap_err();
        assert!(error.problem.contains(limit), "{error}");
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
    assert!(
        read(r#"a: "\' \q""#)
            .unwrap_err()
            .problem
            .contains("unknown escape")
    );
}

#[test]
fn a_word_in_brackets_may_end_in_a_colon() {
    let text = "k: &x { two é\nb:, c: [d:], e:}";
    assert_eq!(
        read(text),
        Ok(json!({"k": {"two é b:": null, "c": ["d:"], "e:": null}}))
    );
    assert!(
        read("k: [a:[b]]")
            .unwrap_err()
            .problem
            .contains("unexpected ':'")
    );
    assert!(read("k: &x [\u{10FFFF}, a:]").is_err());
}

#[test]
fn a_replaced_value_need_not_fit_json() {
    assert_eq!(read("k:\n- ~:\nk: .inf\nk: two"), Ok(json!({"k": "two"})));
    assert_eq!(read("k: two\nk:\n- ~:").unwrap_err().line, 3);
    assert!(
        read("k: [.inf, !!int x]\nk: two")
            .unwrap_err()
            .problem
            .contains("tag")
    );
}

#[test]
fn every_common_encoding_gives_the_same_text() {
    let text = "name: café 😀\r\n";
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(unit).collect::<Vec<_>>()
    };
    for source in [text.to_owned(), format!("\u{FEFF}{text}")] {
        for bytes in [
            source.clone().into_bytes(),
            utf16(&source, u16::to_le_bytes),
            utf16(&source, u16::to_be_bytes),
        ] {
            assert_eq!(decode(&bytes).as_deref(), Ok(text));
        }
    }
    assert_eq!(decode(b"a: 1\nb: caf\xE9\n").unwrap_err().line, 2);
}

proptest! {
    #[test]
    fn no_input_panics(text in r#"([\[\]{}:,&*!|>'"%@#\\?<\n\t -]|a|1|é|---|\\u[d0][8c0]00){0,40}"#) {
        if let Err(error) = read(&text) {
            prop_assert!(error.line >= 1);
        }
    }
}

/// Near misses of sound YAML reach further into a parser than random text does.
fn yaml_like() -> impl Strategy<Value = String> {
    let line = r#"( {0,4})(- ){0,2}((a|b c|"d"|'e'|1) ?: ?){0,2}(x|x y|é|\|[-+2]{0,2}|>[-+1]?|"|'|"q\\?|\\"|''|\[|\]|\{|\}|, ?|[a-c]: |:|-|---| #c|#|\t| |\?){0,3}"#;
    (proptest::collection::vec(line, 1..7), any::<bool>())
        .prop_map(|(lines, ends)| lines.join("\n") + if ends { "\n" } else { "" })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: ProptestConfig::default().cases.max(10_000), ..ProptestConfig::default() })]

    #[test]
    fn what_the_quick_reader_accepts_it_reads_as_libyaml_does(text in yaml_like()) {
        if let Ok(Some(quick)) = documents::parse_quickly(&text, &mut Budget::default()) {
            prop_assert_eq!(Ok(quick), documents::parse_fully(&text, &mut Budget::default(), usize::MAX));
        }
    }
}
