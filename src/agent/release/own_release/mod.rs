//! The safeguards for the release that the agent itself belongs to. Nobody can reach a site whose
//! agent is broken, so an upgrade of that release must never leave the site without a working one.
//!
//! In the order in which they act: `site_values` keeps the values that the site gave the agent, and
//! makes the upgrade atomic. `placement` refuses a revision that would end all old pods at once,
//! and `pod_security` one whose pods would not be admitted. `rollout` waits until the new pods have
//! taken over and have reached the hub. Until then the upgrade is on `trial`, and is rolled back if
//! it fails or is withdrawn.
//!
//! The agent never uninstalls this release. `operations/bootstrap.rs` installs it.

mod placement;
mod pod_security;
mod rollout;
mod site_values;
mod trial;

pub use placement::check_own_upgrade;
pub use pod_security::{agent_namespace_object, check_pod_security, ensure_agent_namespace};
pub use rollout::wait_for_new_agents;
pub use site_values::{forget_site_values, with_own_site_values};
pub use trial::is_on_trial;
