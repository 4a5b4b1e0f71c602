//! Slow comparisons of towline with Helm and Argo CD, on files from the corpus. `scripts/compare`
//! runs one of these modules at a time.

mod health;
mod installs;
#[path = "../e2e/support/mod.rs"]
#[allow(
    dead_code,
    unused_imports,
    reason = "the end-to-end tests use the rest"
)]
mod support;
