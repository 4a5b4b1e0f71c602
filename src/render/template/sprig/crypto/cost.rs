//! The steps that the slow operations count as. A render may take 100,000,000 steps.
//!
//! Making an RSA or DSA key means searching for primes, which takes ten times as long with bad luck
//! as with good. So that luck never decides whether a chart renders, the search runs off the clock,
//! and its steps alone bound a chart that makes keys in a loop.

/// One bcrypt or scrypt hash.
pub const PASSWORD_HASH: usize = 100_000;
/// Issuing one certificate, without making its key.
pub const CERTIFICATE: usize = 100_000;
/// Making a 2048-bit RSA key. A render can issue about 330 certificates with such keys.
pub const RSA_2048_KEY: usize = 200_000;
/// Making a 4096-bit RSA key. A render can make about 40.
pub const RSA_4096_KEY: usize = 2_500_000;
/// Making a DSA key with new parameters. A render can make about 10.
pub const DSA_KEY: usize = 10_000_000;
