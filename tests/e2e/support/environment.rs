//! What a test gets from its surroundings: an async runtime, addresses and names that no other test
//! uses, and the settings that `scripts/test` passes in environment variables.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::LazyLock;

use rand::SeedableRng;
use rand::rngs::StdRng;
use towline_link::trust::random;

/// Tests are synchronous. Their servers and clients all run on this runtime.
pub(super) static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    towline_link::net::install_crypto();
    tokio::runtime::Runtime::new().unwrap()
});

/// Runs a future to its end on the shared runtime.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// Returns a random address in 127.0.0.0/8. Since no other test has that IP address, a server can
/// stop and start there without a race for its port.
pub fn unique_address() -> SocketAddr {
    let [second, third, fourth, port_offset] = random();
    let ip = Ipv4Addr::new(127, second.clamp(1, 254), third, fourth.clamp(1, 254));
    SocketAddr::from((ip, 19_000 + u16::from(port_offset)))
}

/// Returns `prefix` with a random suffix.
pub fn unique_name(prefix: &str) -> String {
    format!("{prefix}-{}", hex::encode(random::<4>()))
}

/// Returns the path of a program or library from `tests/rig`, which Cargo builds as an example.
pub fn rig_path(name: &str) -> PathBuf {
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

/// Returns the path of a file in the corpus of public charts and profiles, which
/// `docs/development.md` describes.
pub fn corpus_path(path: &str) -> PathBuf {
    let root = std::env::var_os("TOWLINE_CORPUS").expect("TOWLINE_CORPUS is set");
    PathBuf::from(root).join(path)
}

/// Returns a random number generator, and prints its seed so that a failure can be repeated.
/// `scripts/test` fixes the seed, and `scripts/test --full` does not.
pub fn seeded_rng() -> StdRng {
    let seed = match std::env::var("PROPTEST_RNG_SEED") {
        Ok(seed) => seed.parse().unwrap(),
        Err(_) => rand::random(),
    };
    println!("PROPTEST_RNG_SEED={seed}");
    StdRng::seed_from_u64(seed)
}

/// Whether this is `scripts/test --full`, in which tests try more cases.
pub fn is_full_run() -> bool {
    std::env::var_os("PROPTEST_CASES").is_some()
}
