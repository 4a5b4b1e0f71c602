//! The orders in which the kinds of a release are installed and uninstalled.

/// This is Helm's order.
const INSTALL_ORDER: &[&str] = &[
    "PriorityClass",
    "Namespace",
    "NetworkPolicy",
    "ResourceQuota",
    "LimitRange",
    "PodSecurityPolicy",
    "PodDisruptionBudget",
    "ServiceAccount",
    "Secret",
    "SecretList",
    "ConfigMap",
    "StorageClass",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "CustomResourceDefinition",
    "ClusterRole",
    "ClusterRoleList",
    "ClusterRoleBinding",
    "ClusterRoleBindingList",
    "Role",
    "RoleList",
    "RoleBinding",
    "RoleBindingList",
    "Service",
    "DaemonSet",
    "Pod",
    "ReplicationController",
    "ReplicaSet",
    "Deployment",
    "HorizontalPodAutoscaler",
    "StatefulSet",
    "Job",
    "CronJob",
    "IngressClass",
    "Ingress",
    "APIService",
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
];

/// Stands for every kind that [`UNINSTALL_ORDER`] does not name, such as custom resources.
const UNLISTED: &str = "";

/// This is Helm's order, with one difference. Helm deletes unlisted kinds last. Here they go early,
/// while the controllers that must clear their finalizers still run.
const UNINSTALL_ORDER: &[&str] = &[
    "ValidatingWebhookConfiguration",
    "MutatingWebhookConfiguration",
    UNLISTED,
    "APIService",
    "Ingress",
    "IngressClass",
    "Service",
    "CronJob",
    "Job",
    "StatefulSet",
    "HorizontalPodAutoscaler",
    "Deployment",
    "ReplicaSet",
    "ReplicationController",
    "Pod",
    "DaemonSet",
    "RoleBinding",
    "Role",
    "ClusterRoleBinding",
    "ClusterRole",
    "CustomResourceDefinition",
    "PersistentVolumeClaim",
    "PersistentVolume",
    "StorageClass",
    "ConfigMap",
    "Secret",
    "ServiceAccount",
    "PodDisruptionBudget",
    "LimitRange",
    "ResourceQuota",
    "NetworkPolicy",
    "Namespace",
    "PriorityClass",
];

/// Returns a sort key for installing. Kinds that Helm does not list come last.
pub fn install_rank(kind: &str) -> usize {
    position_in(INSTALL_ORDER, kind)
}

/// Returns a sort key for uninstalling. Objects with a lower rank are deleted first.
pub fn uninstall_rank(kind: &str) -> usize {
    if UNINSTALL_ORDER.contains(&kind) {
        position_in(UNINSTALL_ORDER, kind)
    } else {
        position_in(UNINSTALL_ORDER, UNLISTED)
    }
}

/// Returns the index of `kind`, or the length of `order` if the kind is not in it.
fn position_in(order: &[&str], kind: &str) -> usize {
    order
        .iter()
        .position(|listed| *listed == kind)
        .unwrap_or(order.len())
}
