//! The capabilities that an agent states when it connects.
//!
//! Each release lists the capabilities that it requires, and an agent that lacks one refuses that
//! release. Add a capability with each new field that an older agent would otherwise ignore.

/// The capabilities that every agent of this version has.
pub const AGENT_CAPABILITIES: &[&str] = &[
    HELM_RELEASE_CAPABILITY,
    PREVIEW_CAPABILITY,
    REMEDY_CAPABILITY,
    SERVICE_ACCOUNT_CAPABILITY,
    WINDOW_CAPABILITY,
];

/// The agent opens tunnels. It states this only if its site allows them.
pub const TUNNEL_CAPABILITY: &str = "tunnel";

/// The agent installs Helm releases. Every release requires this.
pub const HELM_RELEASE_CAPABILITY: &str = "helm-release";

/// The agent renders previews for `towline diff`.
pub const PREVIEW_CAPABILITY: &str = "preview";

/// The agent can deploy a release with the rights of a service account.
pub const SERVICE_ACCOUNT_CAPABILITY: &str = "service-account";

/// The agent carries out the remedies of `towline unblock`.
pub const REMEDY_CAPABILITY: &str = "remedy";

/// The agent keeps to the windows in its assignment.
pub const WINDOW_CAPABILITY: &str = "window";
