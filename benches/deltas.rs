//! Makes and applies deltas between layers, and compares their sizes with the gzip of the new
//! layer. It fails if a target is missed. `scripts/bench deltas` runs this.

mod common;

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use towline_artifacts::delta::{DeltaBudget, DeltaError, apply_delta, make_delta};

const MAX_MAKE_MEBIBYTES: f64 = 512.0;
const MAX_APPLY_MEBIBYTES: f64 = 90.0;
const MAX_REFUSAL_SECONDS: f64 = 10.0;
/// A layer of system files takes this much from each of two folders.
const BYTES_PER_FOLDER: u64 = 25_000_000;
/// Larger files are left out, so that 1% of the files is about 1% of the bytes.
const MAX_FILE_BYTES: u64 = 1_000_000;
const OLD_TIME: u64 = 1_700_000_000;
const NEW_TIME: u64 = 1_712_345_678;

/// What a case must achieve, besides the limits on memory.
enum Goal {
    Ratio(f64),
    QuickRefusal,
    Nothing,
}

#[derive(Clone)]
struct Entry {
    name: PathBuf,
    content: Content,
}

#[derive(Clone)]
enum Content {
    File(PathBuf),
    RandomMegabyte { seed: u64 },
}

struct Usage {
    seconds: f64,
    peak_mebibytes: f64,
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let words = arguments.iter().map(String::as_str);
    let words: Vec<_> = words.filter(|word| *word != "--bench").collect();
    let all_met = match words[..] {
        [] => run_standard_cases(),
        ["--child", step] => run_step(step),
        [base, target] => {
            let base = layer_with(base.as_ref(), "program");
            let target = layer_with(target.as_ref(), "program");
            run_case("The given files", &base, &target, NEW_TIME, Goal::Nothing)
        }
        _ => panic!("usage: scripts/bench deltas [OLD_FILE NEW_FILE]"),
    };
    if all_met {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

fn run_standard_cases() -> bool {
    let cranes = std::env::var_os("TOWLINE_CRANES").expect("scripts/bench sets TOWLINE_CRANES");
    let old_crane = layer_with(&Path::new(&cranes).join("0.21.2"), "bin/crane");
    let new_crane = layer_with(&Path::new(&cranes).join("0.21.3"), "bin/crane");
    let mut moved_crane = new_crane.clone();
    moved_crane[0].name = "opt/crane-0.21.3/crane".into();

    let files = [system_files("/usr/lib"), system_files("/usr/share")].concat();
    let unrelated = system_files("/usr/bin");
    // A changed file gets wholly other content, which is the worst case for a delta.
    let mut changed = files.clone();
    for (entry, other) in changed.iter_mut().step_by(100).zip(&unrelated) {
        entry.content = other.content.clone();
    }
    let mut rebuilt = changed.clone();
    rebuilt.shuffle(&mut StdRng::seed_from_u64(1));
    rebuilt.splice(..10, unrelated.iter().rev().take(10).cloned());

    let large = [random_files(|number| number), old_crane.clone()].concat();
    let new_seed = |number: u64| {
        if number.is_multiple_of(100) {
            !number
        } else {
            number
        }
    };
    let large_changed = [new_crane.clone(), random_files(new_seed)].concat();

    use Goal::{QuickRefusal, Ratio};
    let cases = [
        ("1% of files", &files, &changed, OLD_TIME, Ratio(20.0)),
        ("1%, rebuilt", &files, &rebuilt, NEW_TIME, Ratio(20.0)),
        ("crane", &old_crane, &new_crane, NEW_TIME, Ratio(5.0)),
        (
            "crane, moved",
            &old_crane,
            &moved_crane,
            NEW_TIME,
            Ratio(5.0),
        ),
        ("Unrelated", &files, &unrelated, NEW_TIME, QuickRefusal),
        ("2 GB", &large, &large_changed, NEW_TIME, Ratio(20.0)),
    ];
    let mut all_met = true;
    for (name, base, target, target_time, goal) in cases {
        all_met &= run_case(name, base, target, target_time, goal);
    }
    all_met
}

/// Prints the figures of one case, and returns whether it met its targets.
fn run_case(name: &str, base: &[Entry], target: &[Entry], target_time: u64, goal: Goal) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    write_layer(&folder.join("base"), base, OLD_TIME);
    write_layer(&folder.join("target"), target, target_time);
    let gzip_bytes = gzip_size(&folder.join("target"));
    fs::write(folder.join("limit"), (gzip_bytes * 9 / 10).to_string()).unwrap();
    let layer_bytes = fs::metadata(folder.join("target")).unwrap().len();
    println!("{name}: the layer has {layer_bytes} bytes, and its gzip {gzip_bytes}");

    let making = measure_step("make", folder);
    let mut is_met = making.peak_mebibytes <= MAX_MAKE_MEBIBYTES;
    if let Ok(delta) = fs::metadata(folder.join("delta")) {
        let applying = measure_step("apply", folder);
        let mut compare = Command::new("cmp");
        common::measure(compare.args(["target", "output"]).current_dir(folder));
        let ratio = gzip_bytes as f64 / delta.len() as f64;
        println!("  delta: {} bytes, {ratio:.1}× fewer", delta.len());
        is_met &= applying.peak_mebibytes <= MAX_APPLY_MEBIBYTES;
        is_met &= match goal {
            Goal::Ratio(least) => ratio >= least,
            Goal::QuickRefusal => false,
            Goal::Nothing => true,
        };
    } else {
        println!("  delta: refused as too large");
        is_met &= match goal {
            Goal::Ratio(_) => false,
            Goal::QuickRefusal => making.seconds <= MAX_REFUSAL_SECONDS,
            Goal::Nothing => true,
        };
    }
    if !is_met {
        println!("  MISSED a target");
    }
    is_met
}

/// Runs a step in a child process, whose peak memory is then that of the step alone.
fn measure_step(step: &str, folder: &Path) -> Usage {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--child", step]).current_dir(folder);
    // A child's peak memory starts at that of its parent. Writing 5 to this file resets the peak.
    fs::write("/proc/self/clear_refs", "5").unwrap();
    let started = Instant::now();
    let cost = common::measure(&mut command);
    let usage = Usage {
        seconds: started.elapsed().as_secs_f64(),
        peak_mebibytes: cost.peak_mebibytes,
    };
    println!(
        "  {step}: {:.2} s, {:.0} MiB",
        usage.seconds, usage.peak_mebibytes
    );
    usage
}

/// This is the child's side of [`measure_step`]. A refused delta leaves no file.
fn run_step(step: &str) -> bool {
    let base = File::open("base").unwrap();
    if step == "apply" {
        let mut delta = File::open("delta").unwrap();
        let mut output = File::create("output").unwrap();
        apply_delta(&base, &mut delta, &mut output, u64::MAX).unwrap();
        return true;
    }
    let budget = DeltaBudget {
        max_delta_bytes: fs::read_to_string("limit").unwrap().parse().unwrap(),
        time: Duration::from_secs(600),
    };
    let target = File::open("target").unwrap();
    match make_delta(&base, &target, &mut File::create("delta").unwrap(), &budget) {
        Err(DeltaError::TooLarge) => fs::remove_file("delta").unwrap(),
        result => result.unwrap(),
    }
    true
}

fn layer_with(file: &Path, name: &str) -> Vec<Entry> {
    vec![Entry {
        name: name.into(),
        content: Content::File(file.into()),
    }]
}

/// Returns 2 GB of files, with a seed for each file's number.
fn random_files(seed_of: impl Fn(u64) -> u64) -> Vec<Entry> {
    let entry = |number| Entry {
        name: format!("data/{number}").into(),
        content: Content::RandomMegabyte {
            seed: seed_of(number),
        },
    };
    (0..2000).map(entry).collect()
}

/// Returns the first readable files under a folder, in the order of their names.
fn system_files(folder: &str) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut bytes = 0;
    let mut pending = vec![PathBuf::from(folder)];
    while bytes < BYTES_PER_FOLDER
        && let Some(path) = pending.pop()
    {
        let metadata = fs::symlink_metadata(&path).unwrap();
        if metadata.is_dir() {
            let listing = fs::read_dir(&path).into_iter().flatten();
            let mut children: Vec<_> = listing.map(|child| child.unwrap().path()).collect();
            children.sort();
            pending.extend(children.into_iter().rev());
        } else if metadata.is_file()
            && metadata.len() <= MAX_FILE_BYTES
            && File::open(&path).is_ok()
        {
            bytes += metadata.len();
            entries.push(Entry {
                name: path.strip_prefix("/").unwrap().into(),
                content: Content::File(path),
            });
        }
    }
    entries
}

fn write_layer(path: &Path, entries: &[Entry], time: u64) {
    let mut archive = tar::Builder::new(File::create(path).unwrap());
    for entry in entries {
        let bytes = match &entry.content {
            Content::File(file) => fs::read(file).unwrap(),
            Content::RandomMegabyte { seed } => {
                let mut bytes = vec![0; 1_000_000];
                StdRng::seed_from_u64(*seed).fill_bytes(&mut bytes);
                bytes
            }
        };
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(time);
        let appended = archive.append_data(&mut header, &entry.name, bytes.as_slice());
        appended.unwrap();
    }
    archive.finish().unwrap();
}

fn gzip_size(path: &Path) -> u64 {
    let output = tempfile::tempfile().unwrap();
    let mut encoder = flate2::write::GzEncoder::new(output, flate2::Compression::default());
    io::copy(&mut File::open(path).unwrap(), &mut encoder).unwrap();
    encoder.finish().unwrap().stream_position().unwrap()
}
