//! Fuzz tests. Whatever a template holds, the engine must give a text or an error, and never panic.

use proptest::prelude::*;
use proptest::sample::select;

use super::{Param, Result, Templates, json, limits};

/// The tokens that random sources are made of, with spaces between them.
const TOKENS: &str = "{{ }} {{- -}} ( ) | . .a .b $ $v := = , /* */ \" ` ' \\ if else end with \
                      range define template block break nil 1 0x .5 e - + i index print";

/// Matches short texts whose parts mean something in a `printf` format, a regular expression, a
/// date layout, a URL or YAML.
const TRICKY_TEXT: &str = concat!(
    r#"([%$\\{}\[\]()*+?|^.,:=@/#<>"' \n_-]|[0-9]{1,20}|[adpxsQPZTE]"#,
    r"|é|😀|\x00|2006|Jan|MST|Z07|//|: |\[:|\\p|\\x){0,10}",
);

const TRICKY_INTEGERS: &[i64] = &[
    i64::MIN,
    -70_000_000_000,
    -1,
    0,
    1,
    2,
    7,
    70_000_000_000,
    i64::MAX,
];

/// Operands that are neither string literals nor integers.
const OTHER_OPERANDS: &[&str] = &[
    "nil",
    ".a",
    ".a.b",
    "1e308",
    "-1e-320",
    "(list)",
    "now",
    "(float64 `nan`)",
    "(b64dec `/8M=`)",
];

/// The functions whose names start with these are too slow to call thousands of times.
const SLOW_FUNCTION_PREFIXES: [&str; 4] = ["gen", "bcrypt", "htpasswd", "derive"];

/// Parses and runs `source`, and ignores its output or error. This fails only if the engine panics,
/// or overruns a limit without noticing.
fn parse_and_run(source: Vec<u8>) -> Result<()> {
    limits::confine(move || {
        let mut templates = Templates::new(Vec::new());
        let data = json::read(br#"{"a": {"b": [1, null]}, "c": "text"}"#).unwrap();
        if templates.add("fuzz", source.into()).is_ok() {
            _ = templates.render("fuzz", data);
        }
    })
}

/// Generates an action of random tokens, spaces and bytes.
fn random_action() -> impl Strategy<Value = Vec<u8>> {
    let tokens: Vec<_> = TOKENS.split(' ').collect();
    let piece = prop_oneof![
        10 => select(tokens).prop_map(|token| token.as_bytes().to_vec()),
        6 => Just(b" ".to_vec()),
        1 => any::<u8>().prop_map(|byte| vec![byte]),
    ];
    proptest::collection::vec(piece, 0..24)
        .prop_map(|pieces| [b"{{", &pieces.concat()[..], b"}}"].concat())
}

/// Generates the source of the arguments for one parameter.
fn random_argument(param: Param) -> BoxedStrategy<String> {
    let text = TRICKY_TEXT.prop_map(|text| serde_json::json!(text).to_string());
    let integer = select(TRICKY_INTEGERS).prop_map(|number| number.to_string());
    let other = select(OTHER_OPERANDS).prop_map(str::to_owned);
    match param {
        Param::Text => text.boxed(),
        Param::Int | Param::Int64 => integer.boxed(),
        Param::Variadic(element) => proptest::collection::vec(random_argument(*element), 0..4)
            .prop_map(|arguments| arguments.join(" "))
            .boxed(),
        _ => prop_oneof![text, integer, other].boxed(),
    }
}

fn is_slow(function_name: &str) -> bool {
    SLOW_FUNCTION_PREFIXES
        .iter()
        .any(|prefix| function_name.starts_with(prefix))
}

/// Generates an action that calls one function with the right number of arguments.
fn random_call() -> impl Strategy<Value = String> {
    let templates = Templates::new(Vec::new());
    let mut signatures: Vec<_> = templates.signatures().collect();
    signatures.retain(|(name, _)| !is_slow(name));
    // A seed must give the same cases each time, whatever the order of the hash map.
    signatures.sort_by_key(|(name, _)| *name);

    let calls = signatures.into_iter().map(|(name, params)| {
        let name = name.to_owned();
        let arguments: Vec<_> = params.iter().copied().map(random_argument).collect();
        arguments.prop_map(move |arguments| format!("{{{{ {name} {} }}}}", arguments.join(" ")))
    });
    proptest::strategy::Union::new(calls)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(10 * ProptestConfig::default().cases))]

    #[test]
    fn no_source_panics(source in random_action()) {
        prop_assert!(parse_and_run(source).is_ok(), "it crashed");
    }

    #[test]
    fn no_call_panics(source in random_call()) {
        prop_assert!(parse_and_run(source.into_bytes()).is_ok(), "it crashed");
    }
}
