//! Dials the hub's addresses in turn, for ever, and gets a new identity when one is needed.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::bail;
use tokio::time::{Instant, sleep};
use towline_link::net::{HubUrl, Retry};

use super::connection::{self, CarryOver};
use super::enrolment::{enrol, renew_certificate};
use super::error::{ConnectionEnd, LinkError};
use super::host::LinkHost;
use super::reconnect::{self, IdentityRemedy, ReconnectSpread};
use crate::retry::WarningLog;
use crate::state::SiteIdentity;

/// Keeps a link to one of `hubs` until it is dropped. With no hubs, it does nothing.
///
/// It returns only if the site has no identity, cannot get one and has no other work. A person has
/// to see that.
pub async fn run(host: &impl LinkHost, hubs: &[HubUrl]) -> anyhow::Result<Infallible> {
    if hubs.is_empty() {
        return std::future::pending().await;
    }
    let identity = host.identity();
    if identity.is_none() && host.token().is_none() && !host.can_work_without_hub() {
        bail!(
            "this cluster has not enrolled yet; \
             pass --token with what `towline token create` prints"
        );
    }

    let mut dialer = Dialer {
        host,
        identity,
        carry_over: CarryOver::default(),
        spread: ReconnectSpread::default(),
        backoff: Retry::new(Duration::from_millis(500), Duration::from_secs(15)),
        warnings: WarningLog::default(),
    };
    loop {
        dialer.try_each_address(hubs).await?;
        let backoff = dialer.backoff.next_delay();
        sleep(dialer.spread.pause_between_rounds(backoff, rand::random())).await;
    }
}

struct Dialer<'a, H> {
    host: &'a H,
    /// `None` until the site has enrolled.
    identity: Option<SiteIdentity>,
    carry_over: CarryOver,
    /// What the hub asked for in its last welcome.
    spread: ReconnectSpread,
    backoff: Retry,
    warnings: WarningLog,
}

impl<H: LinkHost> Dialer<'_, H> {
    /// Connects to each address, for as long as that connection lasts. It fails if every address
    /// rejects the token of a site that has nothing else to do.
    async fn try_each_address(&mut self, hubs: &[HubUrl]) -> anyhow::Result<()> {
        let mut token_rejections = 0;
        let mut problems = Vec::new();
        for url in hubs {
            let started = Instant::now();
            let Err(failure) = Box::pin(self.connect(url)).await;
            let welcomed_with = self.carry_over.spread.take();
            if reconnect::resets_backoff(welcomed_with.is_some(), started.elapsed()) {
                self.backoff.reset();
                self.warnings.reset();
            }

            let problem = self.describe(&failure);
            if self.identity.is_none() && reconnect::is_token_rejected(&failure) {
                token_rejections += 1;
            }
            if token_rejections == hubs.len() && !self.host.can_work_without_hub() {
                bail!(problem);
            }
            self.warnings.warn(&problem);
            problems.push(problem);

            if let Some(spread) = welcomed_with {
                self.spread = spread;
                self.host.note_link_problem(problems.join("; "));
                sleep(spread.pause_after_disconnect(rand::random())).await;
            }
        }
        self.host.note_link_problem(problems.join("; "));
        Ok(())
    }

    fn describe(&self, failure: &LinkError) -> String {
        if self.identity.is_none() && failure.is_another_hub() {
            format!("the join token was not made by this hub: {failure}")
        } else {
            failure.to_string()
        }
    }

    /// Makes one attempt at one address, with at most one renewal or enrolment on the way.
    async fn connect(&mut self, url: &HubUrl) -> ConnectionEnd {
        let host = self.host;
        let new_identity = match &mut self.identity {
            Some(identity) if identity.cluster == *host.cluster() => {
                let Err(failure) = connection::run(host, url, identity, &mut self.carry_over).await;
                replace_identity(host, url, identity, failure).await?
            }
            _ => match host.token() {
                Some(token) => enrol(host, url, token).await?,
                None => return Err(LinkError::NoToken(host.cluster().clone())),
            },
        };

        host.save_identity(&new_identity).await?;
        let identity = self.identity.insert(new_identity);
        connection::run(host, url, identity, &mut self.carry_over).await
    }
}

/// Renews the certificate or enrols again, if that can overcome `failure`, and else returns it.
async fn replace_identity(
    host: &impl LinkHost,
    url: &HubUrl,
    identity: &SiteIdentity,
    failure: LinkError,
) -> Result<SiteIdentity, LinkError> {
    let new_token = host
        .token()
        .filter(|token| token.hash() != identity.token_hash);
    let remedy = reconnect::identity_remedy(&failure, new_token.is_some());
    match (remedy, new_token) {
        (Some(IdentityRemedy::RenewCertificate), _) => {
            let renewed = renew_certificate(url, identity).await?;
            tracing::info!("renewed a certificate that had expired");
            Ok(renewed)
        }
        (Some(IdentityRemedy::Enrol), Some(token)) => enrol(host, url, token).await,
        _ => Err(failure),
    }
}
