//! A 5 GB bundle, made and imported, beside copying and hashing it. `scripts/bench bundle` runs it.

mod common;
#[path = "../tests/e2e/support/mod.rs"]
#[allow(
    dead_code,
    unused_imports,
    reason = "the end-to-end tests use the rest"
)]
mod support;

use std::process::Command;
use std::time::Instant;

use common::measure;
use serde_json::json;
use support::*;

const LAYERS: u8 = 50;
const LAYER_BYTES: usize = 100_000_000;

/// Seconds and MiB. Each starts with nothing left to write back.
fn timed(command: &mut Command) -> (f64, f64) {
    rustix::fs::sync();
    let started = Instant::now();
    let memory = measure(command).mebibytes;
    (started.elapsed().as_secs_f64(), memory)
}

fn main() {
    let hub = Hub::start(&[]);
    let folder = tempfile::tempdir().unwrap();
    let site = Site::of(&hub);
    let source = Registry::plain(own_address());
    let mirror = Registry::plain(own_address());
    let layers = Vec::from_iter((0..LAYERS).map(|_| source.push_layer("big", &noise(LAYER_BYTES))));
    source.push_index("big", "1", &layers, &json!({}));
    let _agent = site.start(&hub.url());
    site.await_status(|status| status["bundleKey"].is_string());
    // A child's peak starts at its parent's, and this process has held layers.
    std::fs::write("/proc/self/clear_refs", "5").unwrap();
    let ours = |line: &str| {
        let mut command = towline(line.split(' '));
        command
            .env("TOWLINE_CONFIG", hub.config())
            .env("TOWLINE_NAMESPACE", &site.state_namespace);
        timed(
            command
                .env("KUBECONFIG", &site.cluster.kubeconfig)
                .current_dir(&folder),
        )
    };
    let create = ours(&format!(
        "bundle create --cluster edge -o bundle --images --image {}/big:1",
        source.address
    ));
    drop(source);
    // OpenSSL uses the processor's SHA instructions, which some builds of sha256sum do not.
    let script = "cp --reflink=never bundle copy && sync copy && openssl sha256 copy";
    let (peer, _) = timed(Command::new("sh").args(["-c", script]).current_dir(&folder));
    std::fs::remove_file(folder.path().join("copy")).unwrap();
    let archive = ours("bundle import bundle --image-archive images.tar");
    std::fs::remove_file(folder.path().join("images.tar")).unwrap();
    let registry = ours(&format!(
        "bundle import bundle --registry http://{}",
        mirror.address
    ));
    println!("copying and hashing: {peer:.1} s");
    for (name, (seconds, memory)) in [
        ("create", create),
        ("import to an archive", archive),
        ("import to a registry", registry),
    ] {
        println!(
            "{name}: {seconds:.1} s, {:.2} of that, in {memory:.0} MiB",
            seconds / peer
        );
    }
}
