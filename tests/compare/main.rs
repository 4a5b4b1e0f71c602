//! towline beside its peers. `scripts/compare` runs this.

mod health;
mod installs;
#[path = "../e2e/support/mod.rs"]
#[allow(
    dead_code,
    unused_imports,
    reason = "the end-to-end tests use the rest"
)]
mod support;
