//! The calls that give a site its certificate. Each dials a connection of its own, and neither
//! stores the identity that it returns.

use std::time::Duration;

use tokio::time::timeout;
use towline_link::net::{self, Credentials, HubUrl, Proxies};
use towline_link::trust::JoinToken;
use towline_link::wire::v1::enrolment_service_client::EnrolmentServiceClient;
use towline_link::wire::v1::{EnrolRequest, RenewRequest};

use super::error::{Disconnect, Failure};
use super::host::Host;
use crate::state::Identity;

const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Trades a join token for a certificate. The token also says which CA the hub must present.
pub async fn enrol(host: &impl Host, url: &HubUrl, token: &JoinToken) -> Result<Identity, Failure> {
    let key = host.enrolment_key(token).await?;
    let cluster = host.cluster().clone();
    let signing_request = key
        .signing_request()
        .map_err(|error| Failure::Credentials(error.into()))?;
    let request = EnrolRequest {
        token: token.expose(),
        cluster_name: cluster.to_string(),
        signing_request: signing_request.into(),
    };

    let credentials = Credentials::new(token.authority, None).map_err(Failure::Credentials)?;
    let channel = net::dial(url, &credentials, Proxies::Always).await?;
    let mut client = EnrolmentServiceClient::new(channel);
    let response = timeout(CALL_TIMEOUT, client.enrol(request))
        .await
        .map_err(|_| Disconnect::NoAnswer)?
        .map_err(Failure::from_enrolment_status)?;
    tracing::info!("enrolled as {cluster}");

    let uncertified = Identity {
        cluster,
        authority: token.authority,
        key,
        certificate: String::new(),
        token: token.hash(),
    };
    Ok(uncertified.with_certificate(response.into_inner().certificate_pem))
}

/// Gets a new certificate for the same key. The hub accepts an expired one for this call.
pub async fn renew_certificate(url: &HubUrl, identity: &Identity) -> Result<Identity, Failure> {
    let credentials = identity.credentials().map_err(Failure::Credentials)?;
    let channel = net::dial(url, &credentials, Proxies::Always).await?;
    let mut client = EnrolmentServiceClient::new(channel);
    let response = timeout(CALL_TIMEOUT, client.renew(RenewRequest {}))
        .await
        .map_err(|_| Disconnect::NoAnswer)?
        .map_err(Failure::from_status)?;

    let certificate = response.into_inner().certificate_pem;
    Ok(identity.clone().with_certificate(certificate))
}
