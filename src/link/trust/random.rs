//! Random bytes and ids that are fit for keys and secrets.

use aws_lc_rs::rand::{SecureRandom, SystemRandom};

/// Returns `N` cryptographically secure random bytes.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new()
        .fill(&mut bytes)
        .expect("the operating system gives random bytes");
    bytes
}

/// Returns 128 random bits, as 32 hex digits.
pub fn random_id() -> String {
    hex::encode(random::<16>())
}
