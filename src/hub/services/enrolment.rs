//! `EnrolmentService`, which gives sites their certificates. It is open to callers with no
//! certificate or an expired one, so each method makes its own checks.

use std::sync::Arc;

use tonic::{Request, Response};
use towline_link::net::{Slot, Stage};
use towline_link::trust::PeerRole;
use towline_link::wire::v1::enrolment_service_server::EnrolmentService;
use towline_link::wire::v1::{EnrolRequest, EnrolResponse, RenewRequest, RenewResponse};

use super::authentication::{client_certificate, connection_of};
use super::status::Reply;
use crate::access::Authenticator;
use crate::enrolment::Enroller;
use crate::hub::Hub;
use crate::keys::KeyRing;

/// The hub's implementation of `EnrolmentService`.
pub struct EnrolmentApi {
    enroller: Enroller,
    authenticator: Arc<Authenticator>,
    keys: Arc<KeyRing>,
}

impl EnrolmentApi {
    pub fn new(hub: &Hub) -> Self {
        let enroller = Enroller::new(
            &hub.settings,
            hub.store.clone(),
            hub.reconciler.clone(),
            hub.keys.clone(),
            hub.clock,
        );
        Self {
            enroller,
            authenticator: hub.authenticator.clone(),
            keys: hub.keys.clone(),
        }
    }
}

/// Keeps a connection apart from idle strangers while the hub works on its enrolment, so that sites
/// which enrol at once do not crowd each other out.
struct Enrolling(Arc<Slot>);

impl Enrolling {
    fn begin(slot: Arc<Slot>) -> Self {
        slot.advance(Stage::Enrolling);
        Self(slot)
    }
}

impl Drop for Enrolling {
    fn drop(&mut self) {
        self.0.advance(Stage::Anonymous);
    }
}

#[tonic::async_trait]
impl EnrolmentService for EnrolmentApi {
    async fn enrol(&self, request: Request<EnrolRequest>) -> Reply<EnrolResponse> {
        let _enrolling = Enrolling::begin(connection_of(request.extensions())?.slot.clone());
        let certificate_pem = self.enroller.enrol(request.into_inner()).await?;
        Ok(Response::new(EnrolResponse { certificate_pem }))
    }

    async fn renew(&self, request: Request<RenewRequest>) -> Reply<RenewResponse> {
        let peer = client_certificate(request.extensions(), PeerRole::Agent)?;
        self.authenticator
            .authenticate_ignoring_expiry(&peer)
            .await?;

        let keys = self.keys.current();
        let certificate_pem = self.keys.certify_agent(&keys, &peer.name, &peer.key)?;
        Ok(Response::new(RenewResponse { certificate_pem }))
    }
}
