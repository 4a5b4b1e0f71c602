//! Times the making and importing of a 5 GB bundle, and compares that with merely copying and
//! hashing it. `scripts/bench bundle` runs this.

mod common;
#[path = "../tests/e2e/support/mod.rs"]
#[allow(
    dead_code,
    unused_imports,
    reason = "the end-to-end tests use the rest"
)]
mod support;

use std::fs;
use std::process::Command;
use std::time::Instant;

use common::measure;
use serde_json::json;
use support::*;

const LAYERS: usize = 50;
const LAYER_BYTES: usize = 100_000_000;
/// OpenSSL uses the processor's SHA instructions, which some builds of sha256sum do not.
const COPY_AND_HASH: &str = "cp --reflink=never bundle copy && sync copy && openssl sha256 copy";

struct Timing {
    seconds: f64,
    peak_mebibytes: f64,
}

/// Times a command, after flushing what earlier ones have left to be written to disk.
fn time(command: &mut Command) -> Timing {
    rustix::fs::sync();
    let started = Instant::now();
    let cost = measure(command);
    Timing {
        seconds: started.elapsed().as_secs_f64(),
        peak_mebibytes: cost.peak_mebibytes,
    }
}

fn main() {
    let hub = Hub::start(&[]);
    let folder = tempfile::tempdir().unwrap();
    let site = Site::for_hub(&hub);
    let source = Registry::start_plain(unique_address());
    let mirror = Registry::start_plain(unique_address());
    let layers: Vec<_> = (0..LAYERS)
        .map(|_| source.push_layer("big", &random_bytes(LAYER_BYTES)))
        .collect();
    source.push_index("big", "1", &layers, &json!({}));
    let _agent = site.start_agent(&hub.url());
    site.await_status(|status| status["bundleKey"].is_string());

    // A child's peak memory starts at that of its parent, which has just held the layers. Writing 5
    // to this file resets the peak.
    fs::write("/proc/self/clear_refs", "5").unwrap();
    let time_towline = |line: &str| {
        let mut command = hub.command(line);
        command
            .env("TOWLINE_NAMESPACE", &site.state_namespace)
            .env("KUBECONFIG", &site.cluster.kubeconfig)
            .current_dir(&folder);
        time(&mut command)
    };

    // Each copy of the data is deleted as soon as possible, to save disk space.
    let image = format!("{}/big:1", source.address);
    let create = time_towline(&format!(
        "bundle create --cluster edge -o bundle --images --image {image}"
    ));
    drop(source);
    let mut shell = Command::new("sh");
    let baseline = time(shell.args(["-c", COPY_AND_HASH]).current_dir(&folder));
    fs::remove_file(folder.path().join("copy")).unwrap();
    let to_archive = time_towline("bundle import bundle --image-archive images.tar");
    fs::remove_file(folder.path().join("images.tar")).unwrap();
    let registry = format!("http://{}", mirror.address);
    let to_registry = time_towline(&format!("bundle import bundle --registry {registry}"));

    println!("copying and hashing: {:.1} s", baseline.seconds);
    for (name, timing) in [
        ("create", create),
        ("import to an archive", to_archive),
        ("import to a registry", to_registry),
    ] {
        println!(
            "{name}: {:.1} s, {:.2} of that, in {:.0} MiB",
            timing.seconds,
            timing.seconds / baseline.seconds,
            timing.peak_mebibytes
        );
    }
}
