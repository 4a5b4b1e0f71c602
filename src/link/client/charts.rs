//! Moves chart archives to and from the hub's catalog.

use bytes::Bytes;
use towline_model::{ChartRef, Digest, Repository};

use super::calls::{HubClient, call, collect};
use super::error::ClientError;
use crate::wire::v1::{PullChartRequest, PushChartRequest, PushChartResponse};

/// How much of an archive goes into one gRPC message.
const PART_BYTES: usize = 256 << 10;

impl HubClient {
    /// Puts a chart in the catalog as if the hub had fetched it from `repository`.
    pub async fn push_chart(
        &mut self,
        repository: &Repository,
        archive: &Bytes,
    ) -> Result<PushChartResponse, ClientError> {
        let header = PushChartRequest {
            repository: repository.to_string(),
            digest: Digest::of(archive).to_string(),
            data: Bytes::new(),
        };
        let mut messages = vec![header];
        for part in archive.chunks(PART_BYTES) {
            messages.push(PushChartRequest {
                data: archive.slice_ref(part),
                ..PushChartRequest::default()
            });
        }
        call(self.admin().push_chart(futures::stream::iter(messages))).await
    }

    /// Downloads a chart's archive from the catalog, and checks its digest.
    pub async fn pull_chart(&mut self, chart: &ChartRef) -> Result<Vec<u8>, ClientError> {
        let request = PullChartRequest {
            digest: chart.digest.to_string(),
        };
        let parts = collect(self.admin().pull_chart(request), |part| Some(part.data)).await?;

        let archive = parts.concat();
        if Digest::of(&archive) != chart.digest {
            return Err(ClientError::DamagedChart {
                name: chart.name.clone(),
                version: chart.version.clone(),
            });
        }
        Ok(archive)
    }
}
