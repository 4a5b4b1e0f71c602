//! Calls every template function with random arguments of the right and the wrong types, and
//! renders the snippets in `snippets.txt`. Each pool below holds arguments as template source.

use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};
use towline_render::template::{Param, Templates};

use super::case_count;
use super::oracle::compare_with_helm;
use crate::support::seeded_rng;

/// The `.Values` of every snippet. Helm reads its numbers as floats.
const VALUES: &str = "{million: 1000000, three: 3, none: null, list: [1, null, {a: b}]}";

/// Any typed parameter sometimes gets one of these, which probably has another type.
const WRONG_TYPES: &[&str] = &[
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
/// A parameter of any type gets one of these, a map, or one of [`WRONG_TYPES`].
const ANY_VALUES: &[&str] = &[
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

/// Prefixes of the functions whose results differ from run to run, so that only their types are
/// compared. `snippets.txt` tests what else can be said about them.
const COMPARED_BY_TYPE: &[&str] = &[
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
    // Its result can hold an error message, whose words come from another library.
    "fromToml",
];
/// Prefixes of the functions that are so slow that each gets only two calls.
const SLOW_FUNCTIONS: &[&str] = &["gen", "bcrypt", "htpasswd", "derivePassword"];

/// Returns a random argument for `param`. A variadic parameter gets up to three.
fn random_argument(param: Param, rng: &mut impl Rng) -> String {
    let pool = match param {
        Param::Variadic(element) => {
            let count = rng.random_range(0..4);
            let arguments: Vec<_> = (0..count).map(|_| random_argument(*element, rng)).collect();
            return arguments.join(" ");
        }
        Param::Any => &[ANY_VALUES, MAPS, WRONG_TYPES].concat(),
        _ if rng.random_ratio(1, 12) => WRONG_TYPES,
        Param::Text => TEXTS,
        Param::Bool => &["true", "false"],
        Param::Int | Param::Int64 | Param::Uint32 | Param::NamedInt(_) => INTS,
        Param::Float => &["0.2", "1"],
        Param::Map => MAPS,
        Param::Named("time.Time") => &[TIME],
        Param::Named(_) => &["nil", r#"(list "10.0.0.1")"#],
    };
    pool.choose(rng).unwrap().to_string()
}

#[test]
fn every_function_matches_helm_on_random_arguments() {
    let mut rng = seeded_rng();
    let templates = Templates::new(Vec::new());
    let mut signatures: Vec<_> = templates.signatures().collect();
    // A fixed order makes the same seed give the same snippets.
    signatures.sort_by_key(|(name, _)| *name);

    let mut snippets = Vec::new();
    for (name, params) in signatures {
        let is_among = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let calls = if is_among(SLOW_FUNCTIONS) {
            2
        } else {
            case_count(60)
        };
        let print_result = if is_among(COMPARED_BY_TYPE) {
            ""
        } else {
            "{{ $r }} {{ toJson $r }}"
        };
        for _ in 0..calls {
            let arguments: Vec<_> = params
                .iter()
                .map(|param| random_argument(*param, &mut rng))
                .collect();
            let arguments = arguments.join(" ");
            snippets.push(format!(
                "{{{{ $r := {name} {arguments} }}}}{{{{ typeOf $r }}}} {print_result}"
            ));
        }
    }
    snippets.sort();
    snippets.dedup();
    compare_with_helm(&snippets, VALUES, case_count(150));
}

#[test]
fn every_line_of_snippets_txt_renders_as_in_helm() {
    let snippets: Vec<_> = include_str!("snippets.txt")
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with("# "))
        .map(|line| line.replace('⏎', "\n"))
        .collect();
    // Helm is asked about every distinct refusal.
    compare_with_helm(&snippets, VALUES, snippets.len());
}
