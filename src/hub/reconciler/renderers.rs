//! Who renders a plan's templates: this hub's workers, and those of the other replicas.

use std::sync::Arc;

use super::state::Reconciler;
use super::workers::protocol::{Answer, Heading};
use crate::error::Result;
use crate::peers::PeerReplica;

/// A plan with fewer jobs than this is done sooner than another replica could help.
const MIN_JOBS_TO_SHARE: usize = 64;

/// Something that takes one request at a time.
pub(super) enum Renderer {
    Local,
    Replica(PeerReplica),
}

impl Renderer {
    pub async fn expand(&self, reconciler: &Reconciler, request: Vec<u8>) -> Result<Vec<u8>> {
        match self {
            Self::Local => reconciler.expand_here(&request).await,
            Self::Replica(replica) => replica.expand(request).await,
        }
    }
}

impl Reconciler {
    /// Returns the renderers for a plan with this many jobs. Every replica is taken to have as many
    /// workers as this one.
    pub(super) fn renderers(&self, job_count: usize) -> Vec<Renderer> {
        let replicas = if job_count >= MIN_JOBS_TO_SHARE {
            self.peers.live()
        } else {
            Vec::new()
        };
        let mut renderers = Vec::new();
        for _ in 0..self.workers.per_plan() {
            renderers.extend(replicas.iter().cloned().map(Renderer::Replica));
            renderers.push(Renderer::Local);
        }
        renderers
    }

    /// Lets the other replicas hand this one a share of their plans.
    pub fn help_other_replicas(self: &Arc<Self>) {
        // The reconciler owns the peers, so the handler must not own the reconciler.
        let reconciler = Arc::downgrade(self);
        self.peers.set_handler(move |request| {
            let reconciler = reconciler
                .upgrade()
                .ok_or(crate::error::Error::ShuttingDown);
            async move { reconciler?.expand_here(&request).await }
        });
    }

    /// Ends the idle workers, which gives their memory back.
    pub async fn retire_workers(&self) {
        self.workers.retire_all().await;
    }

    async fn expand_here(&self, request: &[u8]) -> Result<Vec<u8>> {
        let answer = bytes::Bytes::from(self.workers.expand(request).await?);
        let replies = Answer::decode(answer.clone()).replies;
        let rendered = replies
            .into_iter()
            .filter(|reply| !matches!(reply.heading, Heading::Unread(_)));
        self.counters.expansions.inc_by(rendered.count() as u64);
        Ok(answer.into())
    }
}
