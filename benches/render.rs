//! Measures how `towline template` scales with a chart's size, and how many times as much
//! `helm template` costs on the corpus. `scripts/bench render` runs this.

mod common;
#[path = "../tests/e2e/support/mod.rs"]
#[allow(
    dead_code,
    unused_imports,
    reason = "the end-to-end tests use the rest"
)]
mod support;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use common::{Cost, measure, median};
use support::CorpusCase;
use tempfile::TempDir;

/// The path of a copy of the binary. Users run the copy that `cargo install` makes, and a copy
/// starts measurably sooner than the file that the linker has just written.
const TOWLINE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/towline");
const RUNS: usize = 5;
/// The table shows this many of the charts that cost Helm most.
const CHARTS_IN_TABLE: usize = 5;

fn main() {
    fs::copy(env!("CARGO_BIN_EXE_towline"), TOWLINE).unwrap();
    disable_huge_pages();

    println!("ten times the size costs:");
    print_scaling(
        "templates",
        &synthetic_chart(2000, 10),
        &synthetic_chart(20_000, 10),
    );
    print_scaling(
        "values",
        &synthetic_chart(10, 5000),
        &synthetic_chart(10, 50_000),
    );

    for list in CorpusCase::LISTS {
        let results = measure_cases(list);
        print_mean_ratio(list, &results);
        print_costliest_charts(&results);
    }
}

/// Turns off transparent huge pages for every child, since not every machine has them.
fn disable_huge_pages() {
    let disable: libc::c_ulong = 1;
    let unused: libc::c_ulong = 0;
    // SAFETY: this option takes only numbers.
    let result = unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, disable, unused, unused, unused) };
    assert_eq!(result, 0);
}

/// Prepares `PROGRAM template` for a chart.
fn template_command(program: &str, chart: &Path, values_file: Option<&Path>) -> Command {
    let mut command = Command::new(program);
    command
        .args(["template", "rel", "-n", "demo"])
        .args(["--kube-version", "1.34.3", "--include-crds"])
        .arg(chart);
    if let Some(file) = values_file {
        command.arg(format!("--values={}", file.display()));
    }
    command
}

/// Returns the median cost of each command. They take turns, so that both meet the same load.
fn median_costs(mut first: Command, mut second: Command) -> (Cost, Cost) {
    let mut first_costs = Vec::new();
    let mut second_costs = Vec::new();
    for _ in 0..RUNS {
        first_costs.push(measure(&mut first));
        second_costs.push(measure(&mut second));
    }
    let median_of = |costs: &[Cost]| Cost {
        cpu_milliseconds: median(costs.iter().map(|cost| cost.cpu_milliseconds)),
        peak_mebibytes: median(costs.iter().map(|cost| cost.peak_mebibytes)),
    };
    (median_of(&first_costs), median_of(&second_costs))
}

/// Makes a chart with `templates` files that each use a helper of their own, and one more file that
/// walks through all of its `values` entries.
fn synthetic_chart(templates: usize, values: usize) -> TempDir {
    const WALKS_VALUES: &str = "kind: ConfigMap\n\
        data: {{ toYaml .Values | nindent 2 }}\n\
        {{ range .Values.items }}# {{ tpl .host $ }}\n{{ end }}";
    const USES_HELPER: &str = "{{ define \"NUMBER\" }}\
        {{ tpl .Values.items.item1.host . }}-N{{ end }}\
        kind: Service\nmetadata:\n  name: {{ include \"NUMBER\" . | quote }}\n";

    let folder = tempfile::tempdir().unwrap();
    let write = |path: &str, text: &str| fs::write(folder.path().join(path), text).unwrap();
    write(
        "Chart.yaml",
        "apiVersion: v2\nname: large\nversion: 1.0.0\n",
    );

    let mut defaults = "items:\n".to_owned();
    for number in 0..values {
        let host = format!("{{{{ .Release.Name }}}}-{number}");
        defaults.push_str(&format!(
            "  item{number}: {{port: {number}, host: '{host}'}}\n"
        ));
    }
    write("values.yaml", &defaults);

    fs::create_dir(folder.path().join("templates")).unwrap();
    write("templates/all.yaml", WALKS_VALUES);
    for number in 0..templates {
        let template = USES_HELPER.replace("NUMBER", &number.to_string());
        write(&format!("templates/{number}.yaml"), &template);
    }
    folder
}

fn print_scaling(dimension: &str, small_chart: &TempDir, large_chart: &TempDir) {
    let (small, large) = median_costs(
        template_command(TOWLINE, small_chart.path(), None),
        template_command(TOWLINE, large_chart.path(), None),
    );
    let cpu = large.cpu_milliseconds / small.cpu_milliseconds;
    let memory = large.peak_mebibytes / small.peak_mebibytes;
    println!(
        "  {dimension:<10} {cpu:.1}x the CPU ({:.0} to {:.0} ms), {memory:.1}x the memory",
        small.cpu_milliseconds, large.cpu_milliseconds
    );
}

/// What one row of a list of cases has cost each program.
struct CaseResult {
    name: String,
    archive: PathBuf,
    helm: Cost,
    towline: Cost,
}

impl CaseResult {
    fn cpu_ratio(&self) -> f64 {
        self.helm.cpu_milliseconds / self.towline.cpu_milliseconds
    }
}

fn measure_cases(list: &str) -> Vec<CaseResult> {
    let mut results = Vec::new();
    for case in CorpusCase::read_list(list) {
        let values_file = case.values_file.as_deref();
        let (helm, towline) = median_costs(
            template_command("helm", &case.archive, values_file),
            template_command(TOWLINE, &case.archive, values_file),
        );
        results.push(CaseResult {
            name: case.name,
            archive: case.archive,
            helm,
            towline,
        });
    }
    results
}

fn print_mean_ratio(list: &str, results: &[CaseResult]) {
    let count = results.len();
    let sum_of_logarithms: f64 = results.iter().map(|case| case.cpu_ratio().ln()).sum();
    let mean = (sum_of_logarithms / count as f64).exp();
    let worst = results
        .iter()
        .min_by(|left, right| left.cpu_ratio().total_cmp(&right.cpu_ratio()))
        .unwrap();
    println!(
        "\n{list}: {count} cases, CPU {mean:.1}x as a geometric mean, and at least {:.1}x ({})",
        worst.cpu_ratio(),
        worst.name
    );
}

/// Prints a table in which each chart appears once, with the case that costs Helm most.
fn print_costliest_charts(results: &[CaseResult]) {
    let helm_cpu = |case: &CaseResult| case.helm.cpu_milliseconds;
    let mut costliest_by_archive = BTreeMap::new();
    for case in results {
        let costliest = costliest_by_archive.entry(&case.archive).or_insert(case);
        if helm_cpu(case) > helm_cpu(costliest) {
            *costliest = case;
        }
    }
    let mut cases: Vec<_> = costliest_by_archive.into_values().collect();
    cases.sort_by(|left, right| helm_cpu(right).total_cmp(&helm_cpu(left)));

    println!(
        "{:<64} {:>8} {:>8} {:>6} {:>9} {:>8} {:>6}",
        "the charts that cost Helm most", "helm ms", "ours", "ratio", "helm MiB", "ours", "ratio"
    );
    let columns = |helm: f64, ours: f64| format!("{helm:>8.0} {ours:>8.1} {:>5.1}x", helm / ours);
    for case in cases.iter().take(CHARTS_IN_TABLE) {
        let cpu = columns(case.helm.cpu_milliseconds, case.towline.cpu_milliseconds);
        let memory = columns(case.helm.peak_mebibytes, case.towline.peak_mebibytes);
        println!("{:<64} {cpu}  {memory}", case.name);
    }
}
