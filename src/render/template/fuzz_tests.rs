//! Fuzzing: whatever a template holds, the result is a text or an error, and never a panic.

use proptest::prelude::*;
use proptest::sample::select;

use super::*;

fn render(source: Vec<u8>) -> Result<()> {
    limits::confine(move || {
        let mut templates = Templates::new(Vec::new());
        let data = json::read(br#"{"a": {"b": [1, null]}, "c": "text"}"#).unwrap();
        _ = templates
            .add("fuzz", source.into())
            .and_then(|()| templates.render("fuzz", data));
    })
}

fn piece() -> impl Strategy<Value = Vec<u8>> {
    let words = "{{ }} {{- -}} ( ) | . .a .b $ $v := = , /* */ \" ` ' \\ if else end with range define template block break nil 1 0x .5 e - + i index print";
    prop_oneof![
        10 => select(Vec::from_iter(words.split(' '))).prop_map(|word| word.as_bytes().to_vec()),
        6 => Just(b" ".to_vec()),
        1 => any::<u8>().prop_map(|byte| vec![byte]),
    ]
}

fn argument(param: Param) -> BoxedStrategy<String> {
    let text = r#"([%$\\{}\[\]()*+?|^.,:=@/#<>"' \n_-]|[0-9]{1,20}|[adpxsQPZTE]|é|😀|\x00|2006|Jan|MST|Z07|//|: |\[:|\\p|\\x){0,10}"#;
    let text = text
        .prop_map(|text| serde_json::json!(text).to_string())
        .boxed();
    let int = select(vec![
        i64::MIN,
        -70_000_000_000,
        -1,
        0,
        1,
        2,
        7,
        70_000_000_000,
        i64::MAX,
    ])
    .prop_map(|number| number.to_string())
    .boxed();
    let other = select(vec![
        "nil",
        ".a",
        ".a.b",
        "1e308",
        "-1e-320",
        "(list)",
        "now",
        "(float64 `nan`)",
        "(b64dec `/8M=`)",
    ])
    .prop_map(str::to_owned);
    match param {
        Param::Text => text,
        Param::Int | Param::Int64 => int,
        Param::Rest(each) => proptest::collection::vec(argument(*each), 0..4)
            .prop_map(|all| all.join(" "))
            .boxed(),
        _ => prop_oneof![text, int, other].boxed(),
    }
}

fn call() -> impl Strategy<Value = String> {
    let templates = Templates::new(Vec::new());
    let is_slow = |name: &str| {
        ["gen", "bcrypt", "htpasswd", "derive"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
    };
    let mut signatures = Vec::from_iter(templates.signatures().filter(|(name, _)| !is_slow(name)));
    signatures.sort_by_key(|(name, _)| *name);
    let calls = signatures.into_iter().map(|(name, params)| {
        let name = name.to_owned();
        Vec::from_iter(params.iter().copied().map(argument))
            .prop_map(move |all| format!("{{{{ {name} {} }}}}", all.join(" ")))
    });
    proptest::strategy::Union::new(calls)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 10 * ProptestConfig::default().cases, ..ProptestConfig::default() })]

    #[test]
    fn no_source_panics(pieces in proptest::collection::vec(piece(), 0..24)) {
        prop_assert!(render([b"{{".to_vec(), pieces.concat(), b"}}".to_vec()].concat()).is_ok(), "it crashed");
    }

    #[test]
    fn no_call_panics(source in call()) {
        prop_assert!(render(source.into_bytes()).is_ok(), "it crashed");
    }
}
