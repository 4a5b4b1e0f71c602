//! Asks the node's container runtime for its images, and has it pull one, as the kubelet does.
//!
//! The messages are those of Kubernetes' CRI, `runtime.v1.ImageService`, with only the fields that
//! are needed here.

use std::path::Path;
use std::time::Duration;

use http::uri::PathAndQuery;
use tonic::client::Grpc;
use tonic::transport::Endpoint;
use tonic::{Request, Status};
use tonic_prost::ProstCodec;
use towline_model::text::root_cause;

const QUERY_TIMEOUT: Duration = Duration::from_secs(60);
/// As a rule the image comes from this very node, and only unpacking it takes time.
const PULL_TIMEOUT: Duration = Duration::from_secs(1_800);
const LOGIN_MARKS: [&str; 4] = [
    "401 Unauthorized",
    "403 Forbidden",
    "authorization failed",
    "pull access denied",
];
const MAX_REPLY_BYTES: usize = 16 << 20;

#[derive(Clone, PartialEq, prost::Message)]
struct Empty {}

#[derive(Clone, PartialEq, prost::Message)]
struct ImageSpec {
    #[prost(string, tag = "1")]
    image: String,
}

/// `PullImageRequest` and `ImageStatusRequest` both begin like this.
#[derive(Clone, PartialEq, prost::Message)]
struct NamedImageRequest {
    #[prost(message, optional, tag = "1")]
    image: Option<ImageSpec>,
}

/// `ListImagesResponse`. An `ImageStatusResponse` reads as one with at most one image.
#[derive(Clone, PartialEq, prost::Message)]
struct ImagesResponse {
    #[prost(message, repeated, tag = "1")]
    images: Vec<RuntimeImage>,
}

/// An image that is on the node.
#[derive(Clone, PartialEq, prost::Message)]
pub struct RuntimeImage {
    /// The digest of its configuration.
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, repeated, tag = "2")]
    pub repo_tags: Vec<String>,
    #[prost(string, repeated, tag = "3")]
    pub repo_digests: Vec<String>,
}

/// Why the runtime did not do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum RuntimeError {
    #[error("cannot reach containerd: {0}; see images.containerd.socket in agent-chart")]
    Unreachable(String),
    #[error("containerd answered: {0}")]
    Refused(String),
}

impl RuntimeError {
    /// Whether a registry has asked for a login. containerd's words are all that shows it.
    pub fn is_lack_of_login(&self) -> bool {
        matches!(self, Self::Refused(message) if LOGIN_MARKS.iter().any(|mark| message.contains(mark)))
    }
}

impl From<Status> for RuntimeError {
    fn from(status: Status) -> Self {
        Self::Refused(status.message().to_owned())
    }
}

/// The runtime's socket. Each call has its own connection, so that none is held at rest.
pub struct Runtime(Endpoint);

impl Runtime {
    pub fn new(socket: &Path) -> anyhow::Result<Self> {
        let socket = std::path::absolute(socket)?;
        Ok(Self(Endpoint::try_from(format!(
            "unix://{}",
            socket.display()
        ))?))
    }

    /// Lists the node's images.
    pub async fn images(&self) -> Result<Vec<RuntimeImage>, RuntimeError> {
        let method = "/runtime.v1.ImageService/ListImages";
        let response: ImagesResponse = self.call(method, Empty {}, QUERY_TIMEOUT).await?;
        Ok(response.images)
    }

    /// Returns the image that the node has under this name, if it has one.
    pub async fn find(&self, name: &str) -> Result<Option<RuntimeImage>, RuntimeError> {
        let method = "/runtime.v1.ImageService/ImageStatus";
        let mut response: ImagesResponse = self.call(method, named(name), QUERY_TIMEOUT).await?;
        Ok(response.images.pop())
    }

    /// Has the runtime pull and unpack an image.
    pub async fn pull(&self, name: &str) -> Result<(), RuntimeError> {
        let method = "/runtime.v1.ImageService/PullImage";
        let Empty {} = self.call(method, named(name), PULL_TIMEOUT).await?;
        Ok(())
    }

    async fn call<Q: prost::Message + 'static, R: prost::Message + Default + 'static>(
        &self,
        method: &'static str,
        message: Q,
        timeout: Duration,
    ) -> Result<R, RuntimeError> {
        let unreachable = |error| RuntimeError::Unreachable(root_cause(&error));
        let endpoint = self.0.clone().timeout(timeout);
        let channel = endpoint.connect().await.map_err(unreachable)?;
        let mut client = Grpc::new(channel).max_decoding_message_size(MAX_REPLY_BYTES);
        client.ready().await.map_err(unreachable)?;
        let path = PathAndQuery::from_static(method);
        let calling = client.unary(Request::new(message), path, ProstCodec::default());
        Ok(calling.await?.into_inner())
    }
}

fn named(name: &str) -> NamedImageRequest {
    let image = name.to_owned();
    NamedImageRequest {
        image: Some(ImageSpec { image }),
    }
}
