//! The calls that give a site its certificate. Each dials a connection of its own, and neither
//! stores the identity that it returns.

use std::time::Duration;

use tokio::time::timeout;
use towline_link::net::{self, HubCredentials, HubUrl, ProxyPolicy};
use towline_link::trust::JoinToken;
use towline_link::wire::v1::enrolment_service_client::EnrolmentServiceClient;
use towline_link::wire::v1::{EnrolRequest, RenewRequest};

use super::error::{Disconnect, LinkError};
use super::host::LinkHost;
use crate::state::SiteIdentity;

const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Trades a join token for a certificate. The token also says which CA the hub must present.
pub async fn enrol(
    host: &impl LinkHost,
    url: &HubUrl,
    token: &JoinToken,
) -> Result<SiteIdentity, LinkError> {
    let key = host.enrolment_key(token).await?;
    let cluster = host.cluster().clone();
    let signing_request = key
        .signing_request()
        .map_err(|error| LinkError::Credentials(error.into()))?;
    let request = EnrolRequest {
        token: token.expose(),
        cluster_name: cluster.to_string(),
        signing_request: signing_request.into(),
    };

    let credentials = HubCredentials::new(token.authority, None).map_err(LinkError::Credentials)?;
    let channel = net::dial(url, &credentials, ProxyPolicy::Always).await?;
    let mut client = EnrolmentServiceClient::new(channel);
    let response = timeout(CALL_TIMEOUT, client.enrol(request))
        .await
        .map_err(|_| Disconnect::NoAnswer)?
        .map_err(LinkError::from_enrolment_status)?;
    tracing::info!("enrolled as {cluster}");

    let uncertified = SiteIdentity {
        cluster,
        authority: token.authority,
        key,
        certificate: String::new(),
        token_hash: token.hash(),
    };
    Ok(uncertified.with_certificate(response.into_inner().certificate_pem))
}

/// Gets a new certificate for the same key. The hub accepts an expired one for this call.
pub async fn renew_certificate(
    url: &HubUrl,
    identity: &SiteIdentity,
) -> Result<SiteIdentity, LinkError> {
    let credentials = identity.credentials().map_err(LinkError::Credentials)?;
    let channel = net::dial(url, &credentials, ProxyPolicy::Always).await?;
    let mut client = EnrolmentServiceClient::new(channel);
    let response = timeout(CALL_TIMEOUT, client.renew(RenewRequest {}))
        .await
        .map_err(|_| Disconnect::NoAnswer)?
        .map_err(LinkError::from_status)?;

    let certificate = response.into_inner().certificate_pem;
    Ok(identity.clone().with_certificate(certificate))
}
