//! Runs `towline template` and `helm template` in turn on the corpus, and prints what Helm costs for each unit of ours.
//! `scripts/bench render` runs it.

mod common;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use common::{Cost, measure, median};

const TOWLINE: &str = env!("CARGO_BIN_EXE_towline");
const RUNS: usize = 5;

/// The median of each, with the runs interleaved so that both meet the same machine.
fn compare<const N: usize>(commands: [(&str, &[String]); N]) -> [Cost; N] {
    let runs: [_; RUNS] = std::array::from_fn(|_| {
        commands.map(|(program, arguments)| measure(Command::new(program).args(arguments)))
    });
    std::array::from_fn(|at| Cost {
        milliseconds: median(runs.map(|run| run[at].milliseconds)),
        mebibytes: median(runs.map(|run| run[at].mebibytes)),
    })
}

fn arguments(chart: &Path, values: Option<PathBuf>) -> Vec<String> {
    let fixed = [
        "template",
        "rel",
        "-n",
        "demo",
        "--kube-version",
        "1.34.3",
        "--include-crds",
    ]
    .map(str::to_owned);
    fixed
        .into_iter()
        .chain([chart.display().to_string()])
        .chain(values.map(|file| format!("--values={}", file.display())))
        .collect()
}

fn corpus(folder: &Path, list: &str) {
    let mut costliest = BTreeMap::<String, (String, Cost, Cost)>::new();
    let mut ratios = Vec::new();
    for row in fs::read_to_string(folder.join(list))
        .expect(list)
        .lines()
        .skip(1)
    {
        let [case, archive, values] = Vec::from_iter(row.split('\t'))[..] else {
            panic!("{list}: {row}")
        };
        let arguments = arguments(
            &folder.join(archive),
            (values != "-").then(|| folder.join(values)),
        );
        let [helm, ours] = compare([("helm", &arguments), (TOWLINE, &arguments)]);
        ratios.push((helm.milliseconds / ours.milliseconds, case.to_owned()));
        if costliest
            .get(archive)
            .is_none_or(|(_, known, _)| known.milliseconds < helm.milliseconds)
        {
            costliest.insert(archive.to_owned(), (case.to_owned(), helm, ours));
        }
    }
    ratios.sort_by(|left, right| left.0.total_cmp(&right.0));
    let mean =
        (ratios.iter().map(|(ratio, _)| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    println!(
        "\n{list}: {} cases, CPU {mean:.1}x as a geometric mean, and at least {:.1}x ({})",
        ratios.len(),
        ratios[0].0,
        ratios[0].1
    );
    println!(
        "{:<64} {:>8} {:>8} {:>6} {:>9} {:>8} {:>6}",
        "the charts that cost Helm most", "helm ms", "ours", "ratio", "helm MiB", "ours", "ratio"
    );
    let mut charts = Vec::from_iter(costliest.into_values());
    charts.sort_by(|left, right| right.1.milliseconds.total_cmp(&left.1.milliseconds));
    for (case, helm, ours) in charts.iter().take(5) {
        let [cpu, memory] = [
            (helm.milliseconds, ours.milliseconds),
            (helm.mebibytes, ours.mebibytes),
        ]
        .map(|(helm, ours)| format!("{helm:>8.0} {ours:>8.1} {:>5.1}x", helm / ours));
        println!("{case:<64} {cpu}  {memory}");
    }
}

/// A chart whose templates each use a helper of their own, and one that walks through all the values.
fn synthetic(templates: usize, values: usize) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let write = |path: &str, text: &str| fs::write(folder.path().join(path), text).unwrap();
    fs::create_dir(folder.path().join("templates")).unwrap();
    write(
        "Chart.yaml",
        "apiVersion: v2\nname: large\nversion: 1.0.0\n",
    );
    let mut defaults = "items:\n".to_owned();
    (0..values).for_each(|number| {
        _ = writeln!(
            defaults,
            "  item{number}: {{port: {number}, host: '{{{{ .Release.Name }}}}-{number}'}}"
        )
    });
    write("values.yaml", &defaults);
    write(
        "templates/all.yaml",
        "kind: ConfigMap\ndata: {{ toYaml .Values | nindent 2 }}\n{{ range .Values.items }}# {{ tpl .host $ }}\n{{ end }}",
    );
    let template = "{{ define \"N\" }}{{ tpl .Values.items.item1.host . }}-N{{ end }}kind: Service\nmetadata:\n  name: {{ include \"N\" . | quote }}\n";
    (0..templates).for_each(|number| {
        write(
            &format!("templates/{number}.yaml"),
            &template.replace("N\"", &format!("{number}\"")),
        )
    });
    folder
}

fn main() {
    println!("ten times the size costs:");
    for (what, small, large) in [
        ("templates", (2000, 10), (20_000, 10)),
        ("values", (10, 5000), (10, 50_000)),
    ] {
        let charts = [small, large].map(|(templates, values)| synthetic(templates, values));
        let [small, large] = charts.each_ref().map(|chart| arguments(chart.path(), None));
        let [small, large] = compare([(TOWLINE, &small), (TOWLINE, &large)]);
        let cpu = large.milliseconds / small.milliseconds;
        let memory = large.mebibytes / small.mebibytes;
        println!(
            "  {what:<10} {cpu:.1}x the CPU ({:.0} to {:.0} ms), {memory:.1}x the memory",
            small.milliseconds, large.milliseconds
        );
    }
    let folder =
        PathBuf::from(env::var_os("TOWLINE_CORPUS").expect("TOWLINE_CORPUS names the corpus"))
            .join("charts");
    ["CASES.tsv", "CASES-random.tsv"]
        .into_iter()
        .for_each(|list| corpus(&folder, list));
}
