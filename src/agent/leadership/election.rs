//! Elects one agent of a cluster through a Lease. No clock is compared with another: a holder is gone when its Lease has
//! not changed for as long as it promised to renew it.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Api, ObjectMeta, PostParams};
use kube::runtime::watcher;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use towline_model::Namespace;

use super::Complaints;
use super::fence::{Fence, uptime};
use super::vitals::Vitals;
use crate::release::{Error, Result};

pub const NAME: &str = "towline";
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const RESIGN_TIMEOUT: Duration = Duration::from_secs(3);

pub fn holder(lease: &Lease) -> Option<&str> {
    lease
        .spec
        .as_ref()?
        .holder_identity
        .as_deref()
        .filter(|holder| !holder.is_empty())
}

/// How long its holder may go without renewing it.
pub fn duration(lease: &Lease) -> Duration {
    let seconds = lease
        .spec
        .as_ref()
        .and_then(|spec| spec.lease_duration_seconds);
    Duration::from_secs(seconds.unwrap_or(0).max(1) as u64)
}

/// Tells one spell of leadership from another by the same name.
pub fn acquired(lease: &Lease) -> Option<jiff::Timestamp> {
    Some(lease.spec.as_ref()?.acquire_time.as_ref()?.0)
}

pub struct Election {
    api: Api<Lease>,
    action: String,
    instance: String,
    interval: Duration,
    /// Whether a Lease in our name is one that this agent left behind, and not a namesake's.
    resumes: bool,
}

/// One spell of leadership.
pub struct Term {
    lease: Lease,
    pub fence: Fence,
}

impl Election {
    pub fn new(client: kube::Client, home: &Namespace, instance: &str, interval: Duration) -> Self {
        Self {
            api: Api::namespaced(client, home.as_str()),
            action: format!("cannot use the Lease {home}/{NAME}"),
            instance: instance.to_owned(),
            interval,
            resumes: true,
        }
    }

    async fn call<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        let limit = (self.interval * 3 / 2).clamp(Duration::from_secs(3), Duration::from_secs(30));
        let late = |_| {
            Error::new(
                &self.action,
                format!("the API server did not answer within {limit:?}"),
            )
        };
        timeout(limit, Box::pin(request))
            .await
            .map_err(late)?
            .map_err(|error| Error::kube(&self.action, &error))
    }

    /// A compare-and-swap. The fence counts from before the write, and closes before any rival could take over.
    async fn write(&self, mut lease: Lease, fence: &Fence) -> Result<Lease> {
        let sent = uptime();
        let params = PostParams::default();
        lease.spec.get_or_insert_default().renew_time = Some(MicroTime(jiff::Timestamp::now()));
        let written = match lease.metadata.resource_version {
            Some(_) => self.call(self.api.replace(NAME, &params, &lease)).await?,
            None => self.call(self.api.create(&params, &lease)).await?,
        };
        fence.open_until(sent + self.interval * 5 / 2);
        Ok(written)
    }

    async fn claim(&self, found: Option<Lease>) -> Result<Term> {
        let Lease { metadata, spec } = found.unwrap_or_default();
        let spec = LeaseSpec {
            holder_identity: Some(self.instance.clone()),
            lease_duration_seconds: Some((self.interval * 3).as_secs_f64().ceil() as i32),
            acquire_time: Some(MicroTime(jiff::Timestamp::now())),
            lease_transitions: Some(
                spec.and_then(|spec| spec.lease_transitions)
                    .map_or(0, |count| count.saturating_add(1)),
            ),
            ..LeaseSpec::default()
        };
        let metadata = ObjectMeta {
            name: Some(NAME.to_owned()),
            ..metadata
        };
        let fence = Fence::default();
        Ok(Term {
            lease: self
                .write(
                    Lease {
                        metadata,
                        spec: Some(spec),
                    },
                    &fence,
                )
                .await?,
            fence,
        })
    }

    /// Returns when this agent leads.
    pub async fn campaign(&self, vitals: &Vitals) -> Term {
        let mut complaints = Complaints::default();
        let mut seen = None;
        loop {
            match self.await_vacancy(&mut seen, vitals).await {
                Ok(found) => match self.claim(found).await {
                    Ok(term) => return term,
                    Err(error) if error.is_conflict() => {}
                    Err(error) => complaints.add(format!("{error}; trying again")),
                },
                Err(error) => complaints.add(format!("{error}; trying again")),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// `seen` is the last Lease that existed, and since when it has been so.
    async fn await_vacancy(
        &self,
        seen: &mut Option<(Lease, Instant)>,
        vitals: &Vitals,
    ) -> Result<Option<Lease>> {
        let mut found = self.call(self.api.get_opt(NAME)).await?;
        let began = Instant::now();
        vitals.note_contact();
        let mut changes = pin!(watcher::watch_object(self.api.clone(), NAME));
        loop {
            let version = |lease: &Lease| lease.metadata.resource_version.clone();
            if let Some(lease) = found.as_ref().filter(|lease| {
                seen.as_ref()
                    .is_none_or(|(seen, _)| version(seen) != version(lease))
            }) {
                if let Some(leader) = holder(lease).filter(|name| {
                    *name != self.instance
                        && seen
                            .as_ref()
                            .is_none_or(|(seen, _)| holder(seen) != Some(name))
                }) {
                    tracing::info!("standing by, while {leader} leads");
                }
                *seen = Some((lease.clone(), Instant::now()));
            }
            // Deleting a Lease does not stop its holder.
            let vacant = match seen {
                Some((lease, since))
                    if holder(lease).is_some_and(|name| name != self.instance || !self.resumes) =>
                {
                    *since + duration(lease)
                }
                Some((_, since)) => *since,
                None => began,
            };
            let on_trial = vitals.is_on_trial();
            // One that has not proved itself leads only if no other will.
            let due = if on_trial {
                vacant + self.interval * 3
            } else {
                vacant
            };
            if due <= Instant::now() {
                return Ok(found);
            }
            tokio::select! {
                biased;
                Some(change) = changes.next() => found = change.map_err(|error| Error::new(&self.action, error))?,
                () = vitals.await_end_of_trial(), if on_trial => {}
                () = sleep_until(due) => {}
            }
        }
    }

    /// Renews the Lease until another agent has it, and gives that one's name.
    pub async fn hold(&mut self, term: &mut Term) -> String {
        let mut complaints = Complaints::default();
        let mut due = Instant::now() + self.interval;
        loop {
            sleep_until(due).await;
            due = Instant::now() + self.interval;
            match self.renew(term).await {
                Ok(None) => complaints = Complaints::default(),
                Ok(Some(rival)) => {
                    if rival == self.instance {
                        tracing::warn!(
                            "another agent runs as {rival}; give each an --instance of its own"
                        );
                        self.resumes = false;
                    }
                    return rival;
                }
                Err(error) => {
                    complaints.add(format!("{error}; trying again"));
                    due = Instant::now() + RETRY_PAUSE;
                }
            }
        }
    }

    /// Gives the rival, if there is one.
    async fn renew(&self, term: &mut Term) -> Result<Option<String>> {
        term.lease = match self.write(term.lease.clone(), &term.fence).await {
            // Our own last write may have gone unanswered, or someone has edited it.
            Err(error) if error.is_conflict() || error.is_not_found() => {
                match self.call(self.api.get_opt(NAME)).await? {
                    Some(found) if term.is(&found) => self.write(found, &term.fence).await?,
                    Some(found) => return Ok(Some(holder(&found).unwrap_or("nobody").to_owned())),
                    // Once the fence has closed, a rival may have come and gone.
                    None if !term.fence.is_open() => return Ok(Some("nobody".to_owned())),
                    None => {
                        let metadata = ObjectMeta {
                            name: Some(NAME.to_owned()),
                            ..ObjectMeta::default()
                        };
                        self.write(
                            Lease {
                                metadata,
                                spec: term.lease.spec.clone(),
                            },
                            &term.fence,
                        )
                        .await?
                    }
                }
            }
            other => other?,
        };
        Ok(None)
    }

    /// Lets a standby take over at once. If that fails, the Lease runs out by itself.
    pub async fn resign(&self, term: Term) {
        let vacate = async {
            // A renewal that was cut short may still land.
            while let Some(mut lease) = self
                .call(self.api.get_opt(NAME))
                .await?
                .filter(|lease| term.is(lease))
            {
                lease.spec.get_or_insert_default().holder_identity = None;
                match self
                    .call(self.api.replace(NAME, &PostParams::default(), &lease))
                    .await
                {
                    Err(error) if error.is_conflict() => {}
                    other => return other.map(drop),
                }
            }
            Ok(())
        };
        if let Ok(Err(error)) = timeout(RESIGN_TIMEOUT, vacate).await {
            tracing::warn!("{error}");
        }
    }
}

impl Term {
    fn is(&self, lease: &Lease) -> bool {
        (holder(lease), acquired(lease)) == (holder(&self.lease), acquired(&self.lease))
    }

    pub fn began(&self) -> Option<jiff::Timestamp> {
        acquired(&self.lease)
    }
}
