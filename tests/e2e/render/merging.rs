//! How values are merged: through subcharts, with `import-values`, and from `--set` and its kin.

use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};
use serde_json::{Map, Value, json};

use super::{assert_same_as_helm, case_count, chart_folder};
use crate::support::{assert_contains, seeded_rng};

/// A template that prints the values and dependencies that its chart ends up with.
const DUMP: &str = "# {{ .Template.Name }} {{ toJson .Values }} {{ toJson .Chart.Dependencies }}\n";

/// The keys of generated values. They include the subcharts' names and the keys that Helm treats
/// specially, and those that are listed twice are twice as likely.
const KEYS: &[&str] = &[
    "a", "b", "a", "b", "global", "global", "db", "store", "disk", "tags", "exports",
];

/// Returns a random element of a JSON array.
fn pick(choices: Value, rng: &mut impl Rng) -> Value {
    choices.as_array().unwrap().choose(rng).unwrap().clone()
}

/// Returns a random map of some of `keys`, with up to `depth` levels of maps below it.
pub fn random_values(depth: usize, keys: &[&str], rng: &mut impl Rng) -> Value {
    let mut map = Map::new();
    for _ in 0..keys.len().min(4) {
        let key = *keys.choose(rng).unwrap();
        // The longer keys, such as a subchart's name, nearly always get a map. Helm refuses
        // anything else for a subchart.
        let odds_of_map = if key.len() > 1 { 30 } else { 12 };
        let value = if depth > 0 && rng.random_ratio(odds_of_map, 31) {
            random_values(depth - 1, keys, rng)
        } else {
            let leaves = json!([null, null, true, false, 0, 1, "", "text", [], [1, null], {}]);
            pick(leaves, rng)
        };
        map.insert(key.to_owned(), value);
    }
    map.into()
}

/// Returns a random entry of `dependencies` for the chart `name`, which may use `alias`.
fn random_dependency(name: &str, alias: &str, rng: &mut impl Rng) -> Value {
    let conditions = json!([
        "",
        "",
        "a",
        format!("{name}.a"),
        format!("b.a,global.a,{alias}.b")
    ]);
    let imports = json!([
        [],
        ["a"],
        [{"child": "a", "parent": "b"}, {"child": "b", "parent": "b.a"}],
        [{"child": "global", "parent": "."}],
    ]);
    json!({
        "name": name,
        "alias": pick(json!(["", alias]), rng),
        "version": pick(json!(["1.0.0", "1.x", "^1", "*", "2.0.0"]), rng),
        "condition": pick(conditions, rng),
        "tags": pick(json!([[], [], ["a"], ["a", "b"]]), rng),
        "import-values": pick(imports, rng),
    })
}

fn chart_yaml(name: &str, dependencies: &[Value]) -> String {
    let metadata = json!({
        "apiVersion": "v2",
        "name": name,
        "version": "1.0.0",
        "dependencies": dependencies,
    });
    metadata.to_string()
}

/// Returns the files of the chart `web`, its subchart `db`, and that one's subchart `disk`.
fn random_chart_tree(rng: &mut impl Rng) -> Vec<(String, String)> {
    let mut files = Vec::new();
    // Each chart has a folder, a name, and the names and aliases of its possible dependencies.
    for (folder, name, candidates) in [
        ("", "web", &[("db", "store"), ("db", "other")][..]),
        ("charts/db/", "db", &[("disk", "volume")]),
        ("charts/db/charts/disk/", "disk", &[]),
    ] {
        let at_least = candidates.len().min(1);
        let count = rng.random_range(at_least..=candidates.len());
        let dependencies: Vec<_> = candidates[..count]
            .iter()
            .map(|(name, alias)| random_dependency(name, alias, rng))
            .collect();
        let defaults = random_values(3, KEYS, rng);
        files.push((
            format!("{folder}Chart.yaml"),
            chart_yaml(name, &dependencies),
        ));
        files.push((format!("{folder}values.yaml"), defaults.to_string()));
        files.push((format!("{folder}templates/dump.yaml"), DUMP.to_owned()));
    }
    files
}

#[test]
fn values_merge_through_subcharts_as_in_helm() {
    let mut rng = seeded_rng();
    let total = case_count(120);
    let mut rendered = 0;
    for _ in 0..total {
        // The values file has two documents, which are merged too.
        let mut files = random_chart_tree(&mut rng);
        let first = random_values(3, KEYS, &mut rng);
        let second = random_values(3, KEYS, &mut rng);
        files.push(("given.yaml".to_owned(), format!("{first}\n---\n{second}")));

        let chart = chart_folder(files.clone());
        let values_file = chart.path().join("given.yaml");
        let arguments = ["-f", values_file.to_str().unwrap()];
        let outcome = assert_same_as_helm(&chart, &arguments, &format!("{files:#?}"));
        if outcome.code == Some(0) {
            rendered += 1;
        }
    }

    // The test would show little if both programs refused nearly every chart.
    assert!(rendered > total / 4, "only {rendered} were valid");
}

#[test]
fn a_null_from_one_import_is_kept_in_what_a_later_import_takes() {
    let db_importing = |alias: &str, child: &str, parent: &str| {
        json!({
            "name": "db",
            "alias": alias,
            "version": "1.0.0",
            "import-values": [{"child": child, "parent": parent}],
        })
    };
    let dependencies = [
        db_importing("store", "a", "b"),
        db_importing("", "global", "."),
    ];
    let chart = chart_folder([
        ("Chart.yaml", chart_yaml("web", &dependencies).as_str()),
        (
            "charts/db/Chart.yaml",
            "{apiVersion: v2, name: db, version: 1.0.0}",
        ),
        (
            "charts/db/values.yaml",
            "{a: {store: {b: null}}, global: {b: {store: {}}}}",
        ),
        ("charts/db/templates/dump.yaml", DUMP),
    ]);

    let rendered = assert_same_as_helm(&chart, &["--set-json", "db={}"], "two imports").ok();
    assert_contains(rendered, r#""global":{"b":{"store":{"b":null}}}"#);
}

#[test]
fn set_and_its_variants_are_parsed_as_in_helm() {
    let dump = "# {{ printf \"%#v\" (.Values.AsMap) }}\n";
    let chart = chart_folder([
        ("templates/dump.yaml", dump),
        ("values.yaml", "a: {b: 1, c: [1, 2]}\nz: 1"),
        ("note", "one,two"),
    ]);
    let from_files = format!("f={0},g={{{0},{0}}}", chart.path().join("note").display());

    for arguments in [
        // `--set` guesses the type of each value.
        &[
            "--set",
            "a.b=2,a.c[1]=x,n=null,z=null,t=TRUE,i=007,j=-5,k=1.5,l=,m=0,big=99999999999999999999",
        ][..],
        // It has escapes, lists and nested indices.
        &[
            "--set",
            r"a\.b=c\,d,e={1,true,null,},f={},g[1][2].h=i,g[0]=j,url=x=y",
            "--set",
            "g[1][0]=k,=l,",
        ],
        // The variants are applied in a fixed order, wherever they stand.
        &[
            "--set-string",
            "a=1,b={2,null}",
            "--set",
            "a=2",
            "--set-json",
            r#"a=3, c={"d":[1,null]} ,e=,f[1]="g""#,
        ],
        &[
            "--set-json",
            r#"{"a": {"b": null, "d": 1e6}}"#,
            "--set-literal",
            r"x,y.z[0]=a,b\c={d}",
            "--set-file",
            &from_files,
        ],
        // The rest are malformed, change a type, or lie on either side of a limit.
        &["--set", "a[0]=1", "--set", "a[0].b=2", "--set", "e="],
        &["--set", "a"],
        &["--set", "a,b=1"],
        &["--set", "a=1,a.b=2"],
        &["--set", "a.b=1,a[0]=2"],
        &["--set", "a[-1]=1"],
        &["--set", "a[65537]=1"],
        &["--set", "a[0]b=1"],
        &["--set", "a={1"],
        &["--set", &format!("{}a=1", "a.".repeat(30))],
        &["--set", &format!("{}a=1", "a.".repeat(31))],
        &["--set-json", "a={"],
        &["--set-file", "a=/nonexistent"],
    ] {
        assert_same_as_helm(&chart, arguments, "--set");
    }
}
