//! Values, subcharts and `--set`, on generated charts.

use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};
use serde_json::{Value, json};

use super::{agree, cases, folder, generator};

const DUMP: &str = "# {{ .Template.Name }} {{ toJson .Values }} {{ toJson .Chart.Dependencies }}\n";

pub fn values(depth: usize, keys: &[&str], generator: &mut impl Rng) -> Value {
    let leaves = json!([null, null, true, false, 0, 1, "", "text", [], [1, null], {}]);
    let entry = |_| {
        let key = *keys.choose(generator).unwrap();
        // Helm refuses anything but a map for a subchart, so that is made rare.
        let nests = depth > 0 && generator.random_ratio(if key.len() > 1 { 30 } else { 12 }, 31);
        (
            key,
            if nests {
                values(depth - 1, keys, generator)
            } else {
                leaves
                    .as_array()
                    .unwrap()
                    .choose(generator)
                    .unwrap()
                    .clone()
            },
        )
    };
    (0..keys.len().min(4)).map(entry).collect()
}

fn dependency(name: &str, alias: &str, generator: &mut impl Rng) -> Value {
    let mut pick = |choices: Value| {
        choices
            .as_array()
            .unwrap()
            .choose(generator)
            .unwrap()
            .clone()
    };
    json!({
        "name": name,
        "alias": pick(json!(["", alias])),
        "version": pick(json!(["1.0.0", "1.x", "^1", "*", "2.0.0"])),
        "condition": pick(json!(["", "", "a", format!("{name}.a"), format!("b.a,global.a,{alias}.b")])),
        "tags": pick(json!([[], [], ["a"], ["a", "b"]])),
        "import-values": pick(json!([[], ["a"], [{"child": "a", "parent": "b"}, {"child": "b", "parent": "b.a"}], [{"child": "global", "parent": "."}]])),
    })
}

#[test]
fn values_merge_through_subcharts_as_in_helm() {
    let mut generator = generator();
    let mut rendered = 0;
    let keys = [
        "a", "b", "a", "b", "global", "global", "db", "store", "disk", "tags", "exports",
    ];
    for _ in 0..cases(120) {
        let mut files = Vec::new();
        for (path, name, needs) in [
            ("", "web", &[("db", "store"), ("db", "other")][..]),
            ("charts/db/", "db", &[("disk", "volume")]),
            ("charts/db/charts/disk/", "disk", &[]),
        ] {
            let needs = &needs[..generator.random_range(needs.len().min(1)..=needs.len())];
            let dependencies = Vec::from_iter(
                needs
                    .iter()
                    .map(|(name, alias)| dependency(name, alias, &mut generator)),
            );
            let metadata = json!({"apiVersion": "v2", "name": name, "version": "1.0.0", "dependencies": dependencies});
            files.push((format!("{path}Chart.yaml"), metadata.to_string()));
            files.push((
                format!("{path}values.yaml"),
                values(3, &keys, &mut generator).to_string(),
            ));
            files.push((format!("{path}templates/dump.yaml"), DUMP.to_owned()));
        }
        let given = [(); 2].map(|()| values(3, &keys, &mut generator).to_string());
        files.push(("given.yaml".to_owned(), given.join("\n---\n")));
        let chart = folder(files.clone());
        let outcome = agree(
            chart.path(),
            &["-f", chart.path().join("given.yaml").to_str().unwrap()],
            &format!("{files:#?}"),
        );
        rendered += usize::from(outcome.code == Some(0));
    }
    assert!(rendered > cases(120) / 4, "only {rendered} were sound");
}

#[test]
fn a_null_that_one_import_brings_shows_in_what_a_later_one_takes() {
    let imports = |alias: &str, list: Value| json!({"name": "db", "alias": alias, "version": "1.0.0", "import-values": list});
    let dependencies = [
        imports("store", json!([{"child": "a", "parent": "b"}])),
        imports("", json!([{"child": "global", "parent": "."}])),
    ];
    let metadata = json!({"apiVersion": "v2", "name": "web", "version": "1.0.0", "dependencies": dependencies});
    let chart = folder([
        ("Chart.yaml", metadata.to_string().as_str()),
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
    let rendered = agree(chart.path(), &["--set-json", "db={}"], "two imports").ok();
    assert!(
        rendered.contains(r#""global":{"b":{"store":{"b":null}}}"#),
        "{rendered}"
    );
}

#[test]
fn the_set_family_is_helms() {
    let dump = "# {{ printf \"%#v\" (.Values.AsMap) }}\n";
    let chart = folder([
        ("templates/dump.yaml", dump),
        ("values.yaml", "a: {b: 1, c: [1, 2]}\nz: 1"),
        ("note", "one,two"),
    ]);
    let file = format!("f={0},g={{{0},{0}}}", chart.path().join("note").display());
    for arguments in [
        &[
            "--set",
            "a.b=2,a.c[1]=x,n=null,z=null,t=TRUE,i=007,j=-5,k=1.5,l=,m=0,big=99999999999999999999",
        ][..],
        &[
            "--set",
            r"a\.b=c\,d,e={1,true,null,},f={},g[1][2].h=i,g[0]=j,url=x=y",
            "--set",
            "g[1][0]=k,=l,",
        ],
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
            &file,
        ],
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
        agree(chart.path(), arguments, "--set");
    }
}
