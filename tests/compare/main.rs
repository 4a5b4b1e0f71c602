//! Slow comparisons of towline with Helm and Argo CD, on files from the corpus. `scripts/compare`
//! runs one of `installs`, `upgrades` and `health` at a time.

mod fields;
mod health;
mod installs;
mod pair;
#[path = "../e2e/support/mod.rs"]
#[allow(
    dead_code,
    unused_imports,
    reason = "the end-to-end tests use the rest"
)]
mod support;
mod upgrades;
