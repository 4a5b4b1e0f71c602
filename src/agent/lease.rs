//! Reads the fields of the Lease through which a cluster's agents elect their leader.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;

/// The name of the Lease, in the agent's namespace.
pub const NAME: &str = "towline";

/// Returns the instance that holds the Lease, or `None` if it is vacant.
pub fn holder(lease: &Lease) -> Option<&str> {
    let holder = lease.spec.as_ref()?.holder_identity.as_deref();
    holder.filter(|holder| !holder.is_empty())
}

/// Returns how long the holder may go without renewing the Lease. That is at least a second.
pub fn duration(lease: &Lease) -> Duration {
    let spec = lease.spec.as_ref();
    let seconds = spec.and_then(|spec| spec.lease_duration_seconds);
    Duration::from_secs(seconds.unwrap_or(0).max(1) as u64)
}

/// Returns when the holder took the Lease, by its own clock.
pub fn acquired_at(lease: &Lease) -> Option<Timestamp> {
    Some(lease.spec.as_ref()?.acquire_time.as_ref()?.0)
}

/// Returns when the holder last renewed the Lease, by its own clock.
pub fn renewed_at(lease: &Lease) -> Option<Timestamp> {
    Some(lease.spec.as_ref()?.renew_time.as_ref()?.0)
}

/// Returns whether two copies of the Lease belong to one term. The time tells apart two terms of
/// agents with the same name.
pub fn is_same_term(left: &Lease, right: &Lease) -> bool {
    holder(left) == holder(right) && acquired_at(left) == acquired_at(right)
}
