//! The order in which kinds are removed. Rendered output is already in the order of installation.

/// Stands for every kind that Helm does not list. Helm removes these last; here they go while
/// the controllers that must clear their finalizers still run.
const CUSTOM: &str = "";

const UNINSTALL: &[&str] = &[
    "ValidatingWebhookConfiguration",
    "MutatingWebhookConfiguration",
    CUSTOM,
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

pub fn is_custom_kind(kind: &str) -> bool {
    !UNINSTALL.contains(&kind)
}

pub fn uninstall_rank(kind: &str) -> usize {
    let kind = if is_custom_kind(kind) { CUSTOM } else { kind };
    UNINSTALL.iter().take_while(|listed| **listed != kind).count()
}
