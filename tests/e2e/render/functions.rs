//! Every function, with arguments of the right types and the wrong ones; and the language itself.

use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};
use towline_render::template::{Param, Templates};

use super::oracle::compare;
use super::{cases, generator};

const VALUES: &str = "{million: 1000000, three: 3, none: null, list: [1, null, {a: b}]}";

const WRONG: &[&str] = &[
    "nil",
    ".Values.absent",
    "(.Values.absent)",
    ".Values.three",
    "1.5",
    r#""7""#,
    "(list)",
    "(int64 2)",
];
const TEXTS: &[&str] = &[
    r#""""#,
    r#"" ""#,
    r#"",""#,
    r#""a""#,
    r#""42""#,
    r#""hello big world""#,
    r#"" a\tb\n c \n""#,
    r#""é世界😀 Ǆß""#,
    r#""a,b,,c""#,
    r#""\xff\x00<&>'\"""#,
    r#""HTTPServer_2xx-id""#,
    r#""/a/../b.c/d.e""#,
    r#""aGk=""#,
    r#""1.2.3""#,
    r#""1h30m""#,
    r#""a: [1, 2]""#,
    r#""[1, \"b\"]""#,
    r#""%s-%d""#,
];
const INTS: &[&str] = &["0", "1", "2", "5", "8", "-1", "-3", "2.0", "(len `abc`)"];
const MAPS: &[&str] = &[
    "(dict)",
    r#"(dict "a" 1 "42" "")"#,
    r#"(dict "a" (dict "b" nil "c" false) "" (list 1))"#,
    r#"(dict "a" (dict "c" "é") "42" 0.5 "host" "h")"#,
];
const OTHERS: &[&str] = &[
    "true",
    "false",
    "0",
    "7",
    "-2",
    "2.5",
    "-0.5",
    "'x'",
    ".Values.million",
    ".Values.none",
    ".Values.list",
    r#""""#,
    r#""a""#,
    r#""é世😀""#,
    r#""010""#,
    r#""2.50""#,
    r#"(list "b" "a" "b" "" 1)"#,
    r#"(splitList "," "b,a")"#,
    "(until 3)",
    "(rest (list))",
    r#"(split "," "x,y")"#,
    r#"(semver "v1.2.3-rc.1")"#,
    TIME,
];
const TIME: &str = r#"(toDate "2006-01-02 15:04:05" "2024-02-29 13:04:05.12")"#;

/// What differs from run to run is compared by its type alone. The snippets below test the rest.
const VARYING: &[&str] = &[
    "rand",
    "gen",
    "uuid",
    "shuffle",
    "now",
    "ago",
    "date",
    "htmlDate",
    "durationRound",
    "keys",
    "values",
    "bcrypt",
    "htpasswd",
    "encrypt",
    // The words of its errors are another library's.
    "fromToml",
];
const SLOW: &[&str] = &["gen", "bcrypt", "htpasswd", "derivePassword"];

fn argument(param: Param, generator: &mut impl Rng) -> String {
    let pool = match param {
        Param::Rest(each) => {
            return Vec::from_iter(
                (0..generator.random_range(0..4)).map(|_| argument(*each, generator)),
            )
            .join(" ");
        }
        Param::Any => &[OTHERS, MAPS, WRONG].concat(),
        _ if generator.random_ratio(1, 12) => WRONG,
        Param::Text => TEXTS,
        Param::Bool => &["true", "false"],
        Param::Int | Param::Int64 | Param::Uint32 | Param::NamedInt(_) => INTS,
        Param::Float => &["0.2", "1"],
        Param::Map => MAPS,
        Param::Named("time.Time") => &[TIME],
        Param::Named(_) => &["nil", r#"(list "10.0.0.1")"#],
    };
    pool.choose(generator).unwrap().to_string()
}

#[test]
fn every_function_does_what_helms_does_with_any_arguments() {
    let templates = Templates::new(Vec::new());
    let mut generator = generator();
    let mut snippets = Vec::new();
    let mut signatures = Vec::from_iter(templates.signatures());
    signatures.sort_by_key(|(name, _)| *name);
    for (name, params) in signatures {
        let is_among = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        for _ in 0..if is_among(SLOW) { 2 } else { cases(60) } {
            let call = Vec::from_iter(params.iter().map(|param| argument(*param, &mut generator)))
                .join(" ");
            let shown = if is_among(VARYING) {
                ""
            } else {
                "{{ $r }} {{ toJson $r }}"
            };
            snippets.push(format!(
                "{{{{ $r := {name} {call} }}}}{{{{ typeOf $r }}}} {shown}"
            ));
        }
    }
    snippets.sort();
    snippets.dedup();
    compare(&snippets, VALUES, cases(150));
}

#[test]
fn the_snippets_that_were_written_by_hand_render_as_in_helm() {
    let lines = include_str!("snippets.txt")
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with("# "));
    compare(
        &Vec::from_iter(lines.map(|line| line.replace('⏎', "\n"))),
        VALUES,
        usize::from(u16::MAX),
    );
}
