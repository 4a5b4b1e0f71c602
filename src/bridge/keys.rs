//! The labels, annotations and other names that the bridge uses in the management cluster.

/// The name under which the API server records the bridge's writes.
pub const FIELD_MANAGER: &str = "towline-bridge";
/// Keeps a deleted object until the hub has stored its withdrawal.
pub const FINALIZER: &str = "towline.dev/withdraw";

/// With the value `install` on a Cluster API cluster, this asks for the agent.
pub const AGENT_LABEL: &str = "towline.dev/agent";
/// Lets a ClusterResourceSet select one cluster.
pub const CLUSTER_ID_LABEL: &str = "towline.dev/cluster-id";

/// Does for an object what `--yes` does for a command, unless its value is `false`.
pub const CONFIRM_REMOVAL_ANNOTATION: &str = "towline.dev/confirm-removal";
/// Holds the status, as JSON, where a CRD has no place for it.
pub const STATUS_ANNOTATION: &str = "towline.dev/status";
/// Lists the labels that the bridge has written, as JSON.
pub const WRITTEN_LABELS_ANNOTATION: &str = "towline.dev/written-labels";
/// On the Secret that installs an agent, this says when its token expires, in Unix seconds.
pub const TOKEN_EXPIRES_ANNOTATION: &str = "towline.dev/token-expires";
