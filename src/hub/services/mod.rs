//! The gRPC edge of the hub.
//!
//! There is one file for each service of `proto/towline/v1`, and [`serve`] puts them on one port.
//! `authentication` checks callers before their requests are decoded. `status` turns the hub's
//! errors into gRPC statuses. `tunnels` joins the streams of an operator and an agent.
//! `calls` lets an operator watch the plan of a call that is under way.
//! `connections` serves HTTP/2 within limits, and `link` serves the call that agents keep open.

mod admin;
mod agents;
mod authentication;
mod calls;
mod connections;
mod enrolment;
mod link;
mod relay;
mod replicas;
mod status;
mod tunnels;

use std::sync::Arc;

use admin::AdminApi;
use agents::AgentApi;
use authentication::Authenticated;
use calls::{OpenCalls, Watchable};
use enrolment::EnrolmentApi;
use link::WithLinks;
use relay::RelayApi;
use replicas::ReplicaApi;
use tonic::service::Routes;
use towline_link::trust::PeerRole;
use towline_link::wire::v1::admin_service_server::AdminServiceServer;
use towline_link::wire::v1::agent_service_server::AgentServiceServer;
use towline_link::wire::v1::enrolment_service_server::EnrolmentServiceServer;
use towline_link::wire::v1::relay_service_server::RelayServiceServer;
use towline_link::wire::v1::replica_service_server::ReplicaServiceServer;
use towline_link::{net, wire};
use towline_model::manifest;
use tunnels::Tunnels;

use crate::hub::Hub;

/// Anyone can call the enrolment, relay, health and reflection services, so their messages are
/// kept small.
const MAX_QUERY_BYTES: usize = 1 << 10;
const MAX_ENROLMENT_MESSAGE_BYTES: usize = 16 << 10;
const MAX_RELAY_MESSAGE_BYTES: usize = 64 << 10;
const MAX_AGENT_MESSAGE_BYTES: usize = 16 << 20;
/// This allows the largest `apply`, with room for the names of its files.
const MAX_ADMIN_MESSAGE_BYTES: usize = manifest::MAX_TOTAL_BYTES + (64 << 20);

/// Serves all services over TLS on `sockets`, until the hub is asked to stop and its calls end.
pub async fn serve(hub: &Arc<Hub>, sockets: net::IncomingTransports) -> anyhow::Result<()> {
    let tunnels = Arc::new(Tunnels::new(hub.clone()));
    let enrolment = EnrolmentServiceServer::new(EnrolmentApi::new(hub))
        .max_decoding_message_size(MAX_ENROLMENT_MESSAGE_BYTES);
    let relay = RelayServiceServer::new(RelayApi::new(tunnels.clone()))
        .max_decoding_message_size(MAX_RELAY_MESSAGE_BYTES);
    let agents = AgentServiceServer::new(AgentApi::new(hub.clone(), tunnels.clone()))
        .max_decoding_message_size(MAX_AGENT_MESSAGE_BYTES);
    let calls = Arc::new(OpenCalls::default());
    let admin = AdminServiceServer::new(AdminApi::new(hub.clone(), tunnels, calls.clone()))
        .max_decoding_message_size(MAX_ADMIN_MESSAGE_BYTES);
    let admin = Watchable::new(calls, admin);
    let replicas = ReplicaServiceServer::new(ReplicaApi::new(hub.peers.clone()));
    let replicas = Authenticated::new(hub.authenticator.clone(), PeerRole::Replica, replicas);
    let agents = WithLinks {
        hub: hub.clone(),
        inner: agents,
    };
    let agents = Authenticated::new(hub.authenticator.clone(), PeerRole::Agent, agents);
    let admin = Authenticated::new(hub.authenticator.clone(), PeerRole::Operator, admin);

    let (health, health_service) = tonic_health::server::health_reporter();
    health
        .set_serving::<EnrolmentServiceServer<EnrolmentApi>>()
        .await;
    health.set_serving::<AgentServiceServer<AgentApi>>().await;
    health.set_serving::<AdminServiceServer<AdminApi>>().await;

    let reflection_v1 = reflection().build_v1()?;
    let reflection_v1alpha = reflection().build_v1alpha()?;
    let routes = Routes::new(health_service.max_decoding_message_size(MAX_QUERY_BYTES))
        .add_service(reflection_v1.max_decoding_message_size(MAX_QUERY_BYTES))
        .add_service(reflection_v1alpha.max_decoding_message_size(MAX_QUERY_BYTES))
        .add_service(enrolment)
        .add_service(relay)
        .add_service(replicas)
        .add_service(agents)
        .add_service(admin)
        .prepare();
    let incoming = sockets.accept(hub.keys.watch_tls_config());
    connections::serve(routes, incoming, &hub.shutdown).await;
    Ok(())
}

/// Describes the services to tools such as grpcurl.
fn reflection() -> tonic_reflection::server::Builder<'static> {
    tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(wire::DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
}
