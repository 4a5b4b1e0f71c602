//! Acquires, renews and gives up the Lease. Every write to it is a compare-and-swap.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Api, ObjectMeta, PostParams};
use kube::runtime::watcher;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use towline_model::Namespace;

use super::fence::{Fence, uptime};
use super::rules::{
    self, Candidate, LeaseTiming, ObservedLease, RETRY_PAUSE, RenewalOutcome, RenewalRecovery,
};
use crate::lease;
use crate::release::{Error, Result};
use crate::retry::WarningLog;
use crate::telemetry::Readiness;

const RESIGN_TIMEOUT: Duration = Duration::from_secs(3);

/// One agent's part in the election.
pub struct Election {
    api: Api<Lease>,
    /// How the text of each error begins.
    error_context: String,
    /// This agent's name in the Lease.
    instance: String,
    timing: LeaseTiming,
    /// Whether another agent has taken the Lease under the same name.
    has_namesake: bool,
}

/// One unbroken period of leadership.
pub struct Term {
    /// The Lease as this agent last wrote it.
    lease: Lease,
    /// Stays open for as long as the renewals succeed.
    pub fence: Fence,
}

impl Term {
    /// Returns when this agent took the Lease.
    pub fn started_at(&self) -> Option<Timestamp> {
        lease::acquired_at(&self.lease)
    }
}

impl Election {
    /// Prepares to compete, as `instance`, for the Lease in `namespace`.
    pub fn new(
        client: kube::Client,
        namespace: &Namespace,
        instance: &str,
        renew_interval: Duration,
    ) -> Self {
        Self {
            api: Api::namespaced(client, namespace.as_str()),
            error_context: format!("cannot use the Lease {namespace}/{}", lease::NAME),
            instance: instance.to_owned(),
            timing: LeaseTiming { renew_interval },
            has_namesake: false,
        }
    }

    /// Stands by until this agent has the Lease.
    pub async fn acquire(&self, readiness: &Readiness) -> Term {
        let mut warnings = WarningLog::default();
        let mut observed = None;
        loop {
            match self.wait_until_vacant(&mut observed, readiness).await {
                Ok(current) => match self.claim(current).await {
                    Ok(term) => return term,
                    // Another standby was quicker.
                    Err(error) if error.is_conflict() => {}
                    Err(error) => warnings.warn(format!("{error}; trying again")),
                },
                Err(error) => warnings.warn(format!("{error}; trying again")),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Waits until this agent may take the Lease, and returns the Lease if there is one.
    ///
    /// The caller keeps `observed`, so that an error does not start the wait afresh.
    async fn wait_until_vacant(
        &self,
        observed: &mut Option<ObservedLease>,
        readiness: &Readiness,
    ) -> Result<Option<Lease>> {
        let mut current = self.read().await?;
        let looked_at = Instant::now();
        readiness.note_api_server_reached();

        let mut changes = pin!(watcher::watch_object(self.api.clone(), lease::NAME));
        loop {
            if let Some(current) = &current {
                self.observe(observed, current);
            }
            let candidate = Candidate {
                instance: &self.instance,
                has_namesake: self.has_namesake,
                is_unproven: readiness.is_unproven(),
            };
            let due = rules::acquire_time(observed.as_ref(), looked_at, candidate, self.timing);
            if due <= Instant::now() {
                return Ok(current);
            }

            tokio::select! {
                biased;
                Some(change) = changes.next() => {
                    current = change.map_err(|error| Error::new(&self.error_context, error))?;
                }
                () = readiness.wait_until_proven(), if candidate.is_unproven => {}
                () = sleep_until(due) => {}
            }
        }
    }

    /// Records `current` if it is a new version of the Lease, and logs a change of leader.
    fn observe(&self, observed: &mut Option<ObservedLease>, current: &Lease) {
        let previous = observed.as_ref().map(|observed| &observed.lease);
        let version = &current.metadata.resource_version;
        if previous.is_some_and(|previous| previous.metadata.resource_version == *version) {
            return;
        }

        if let Some(leader) = lease::holder(current)
            && leader != self.instance
            && previous.and_then(lease::holder) != Some(leader)
        {
            tracing::info!("standing by, while {leader} leads");
        }
        *observed = Some(ObservedLease {
            lease: current.clone(),
            since: Instant::now(),
        });
    }

    /// Takes the Lease. It fails with a conflict if the Lease is no longer `current`.
    async fn claim(&self, current: Option<Lease>) -> Result<Term> {
        let mut claimed = current.unwrap_or_default();
        let transitions = claimed.spec.and_then(|spec| spec.lease_transitions);
        claimed.metadata.name = Some(lease::NAME.to_owned());
        claimed.spec = Some(LeaseSpec {
            holder_identity: Some(self.instance.clone()),
            lease_duration_seconds: Some(self.timing.lease_duration_seconds()),
            acquire_time: Some(MicroTime(Timestamp::now())),
            lease_transitions: Some(transitions.map_or(0, |count| count.saturating_add(1))),
            ..LeaseSpec::default()
        });

        let fence = Fence::default();
        let lease = self.write(claimed, &fence).await?;
        Ok(Term { lease, fence })
    }

    /// Renews the Lease until another agent has it, and returns that agent's name.
    pub async fn renew_until_lost(&mut self, term: &mut Term) -> String {
        let mut warnings = WarningLog::default();
        let mut due = Instant::now() + self.timing.renew_interval;
        let rival = loop {
            sleep_until(due).await;
            let started = Instant::now();
            let outcome = match self.renew(term).await {
                Ok(Some(rival)) => break rival,
                Ok(None) => {
                    warnings.reset();
                    RenewalOutcome::Renewed
                }
                Err(error) => {
                    warnings.warn(format!("{error}; trying again"));
                    RenewalOutcome::Failed
                }
            };
            due = self.timing.next_renewal(started, Instant::now(), outcome);
        };

        if rival == self.instance {
            tracing::warn!("another agent runs as {rival}; give each an --instance of its own");
            self.has_namesake = true;
        }
        rival
    }

    /// Renews the Lease once. If the term is over instead, it returns the rival's name.
    async fn renew(&self, term: &mut Term) -> Result<Option<String>> {
        match self.write(term.lease.clone(), &term.fence).await {
            Ok(written) => {
                term.lease = written;
                return Ok(None);
            }
            Err(error) if error.is_conflict() || error.is_not_found() => {}
            Err(error) => return Err(error),
        }

        let found = self.read().await?;
        let lease = match rules::recover_renewal(&term.lease, found, term.fence.is_open()) {
            RenewalRecovery::StepDown { rival } => return Ok(Some(rival)),
            RenewalRecovery::Renew(found) => *found,
            RenewalRecovery::Recreate => Lease {
                metadata: ObjectMeta {
                    name: Some(lease::NAME.to_owned()),
                    ..ObjectMeta::default()
                },
                spec: term.lease.spec.clone(),
            },
        };
        term.lease = self.write(lease, &term.fence).await?;
        Ok(None)
    }

    /// Lets a standby take over at once. If that fails, the Lease runs out by itself.
    pub async fn resign(&self, term: Term) {
        if let Ok(Err(error)) = timeout(RESIGN_TIMEOUT, self.clear_holder(&term)).await {
            tracing::warn!("{error}");
        }
    }

    async fn clear_holder(&self, term: &Term) -> Result<()> {
        let params = PostParams::default();
        while let Some(mut current) = self.read().await?
            && lease::is_same_term(&term.lease, &current)
        {
            current.spec.get_or_insert_default().holder_identity = None;
            let replacing = self.api.replace(lease::NAME, &params, &current);
            match self.call(replacing).await {
                // A renewal that was cancelled may still have landed.
                Err(error) if error.is_conflict() => {}
                result => return result.map(drop),
            }
        }
        Ok(())
    }

    async fn read(&self) -> Result<Option<Lease>> {
        self.call(self.api.get_opt(lease::NAME)).await
    }

    /// Writes the Lease with a new `renewTime`, and on success moves the fence's deadline.
    async fn write(&self, mut lease: Lease, fence: &Fence) -> Result<Lease> {
        let sent_at = uptime();
        lease.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));

        let params = PostParams::default();
        let written = if lease.metadata.resource_version.is_some() {
            let replacing = self.api.replace(lease::NAME, &params, &lease);
            self.call(replacing).await?
        } else {
            self.call(self.api.create(&params, &lease)).await?
        };
        fence.open_until(self.timing.fence_deadline(sent_at));
        Ok(written)
    }

    /// Makes a call with the election's own timeout. It never queues behind the releases' calls.
    async fn call<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        let limit = self.timing.call_timeout();
        match timeout(limit, Box::pin(request)).await {
            Ok(answer) => answer.map_err(|error| Error::kube(&self.error_context, &error)),
            Err(_) => Err(Error::new(
                &self.error_context,
                format!("the API server did not answer within {limit:?}"),
            )),
        }
    }
}
