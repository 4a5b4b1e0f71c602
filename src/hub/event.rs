//! Constructors for the events that `towline get events` lists.

use crate::store::Event;

/// Takes the place of a cluster's name in an event that is not about one cluster.
pub const NO_CLUSTER: &str = "";

/// Makes an ordinary event. `reason` is one word in CamelCase, as in Kubernetes.
pub fn normal(time: i64, cluster: &str, reason: &str, message: &str) -> Event {
    Event::new(time, cluster, false, reason, message)
}

/// Makes an event that needs an operator's attention.
pub fn warning(time: i64, cluster: &str, reason: &str, message: &str) -> Event {
    Event::new(time, cluster, true, reason, message)
}
