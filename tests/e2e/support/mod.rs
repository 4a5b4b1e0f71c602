//! What the tests share. All traffic stays on loopback, and every process is ended by its handle.

mod api_proxy;
mod browser;
mod charts;
mod cluster;
mod hub;
mod nginx;
#[path = "../../rig/postgres.rs"]
mod postgres;
mod process;
mod registry;
mod registry_images;
mod repository;
mod simulated_agents;
mod site;
mod tcp_proxy;

use std::fmt::Debug;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use api_proxy::{Fault, Gate};
pub use browser::Browser;
pub use charts::*;
pub use cluster::Cluster;
pub use hub::Hub;
pub use nginx::Nginx;
pub use postgres::Postgres;
pub use process::{Daemon, Outcome, run, towline};
use rand::SeedableRng;
use rand::rngs::StdRng;
pub use registry::Registry;
pub use registry_images::untar;
pub use repository::Repository;
pub use simulated_agents::{Crowd, bare_link, flood};
pub use site::Site;
pub use tcp_proxy::{Certificates, Proxy};
use towline_link::trust::random;

/// Only reached when a test is about to fail.
pub const PATIENCE: Duration = Duration::from_secs(150);

static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    towline_link::net::install_crypto();
    tokio::runtime::Runtime::new().unwrap()
});

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// Looks until what it sees is right, and returns that.
#[track_caller]
pub fn eventually<T: Debug>(mut look: impl FnMut() -> T, is_right: impl Fn(&T) -> bool) -> T {
    let started = Instant::now();
    loop {
        let seen = look();
        if is_right(&seen) {
            return seen;
        }
        assert!(
            started.elapsed() < PATIENCE,
            "gave up waiting; last saw {seen:#?}"
        );
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[track_caller]
pub fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// A loopback address of the caller's own, so that a server can stop and start there with no race for its port.
pub fn own_address() -> SocketAddr {
    let [a, b, c, port] = random();
    SocketAddr::from((
        Ipv4Addr::new(127, a.clamp(1, 254), b, c.clamp(1, 254)),
        19_000 + u16::from(port),
    ))
}

pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{}", hex::encode(random::<4>()))
}

/// A program or library of the test rig.
pub fn rig(name: &str) -> PathBuf {
    let path = PathBuf::from(env!("CARGO_BIN_EXE_towline"))
        .with_file_name("examples")
        .join(name);
    assert!(
        path.exists(),
        "{} is not built; use scripts/test",
        path.display()
    );
    path
}

pub fn corpus(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("TOWLINE_CORPUS").expect("TOWLINE_CORPUS is set")).join(path)
}

/// `scripts/test` fixes the seed, and `--full` does not.
pub fn generator() -> StdRng {
    let seed = std::env::var("PROPTEST_RNG_SEED")
        .map_or_else(|_| rand::random(), |seed| seed.parse().unwrap());
    println!("PROPTEST_RNG_SEED={seed}");
    StdRng::seed_from_u64(seed)
}

pub fn is_full_run() -> bool {
    std::env::var_os("PROPTEST_CASES").is_some()
}
