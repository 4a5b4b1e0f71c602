//! Chart archives: verifying their digests and checking their content.

use towline_model::{ChartRef, Digest, carrier};
use towline_render::chart::{self, Chart};

use super::error::Error;

/// A download that has not been opened, and so may not be a chart at all.
pub struct PublishedArchive {
    /// The version as the repository spells it.
    pub version: String,
    pub bytes: Vec<u8>,
}

/// An archive that is known to hold a valid chart.
pub struct ChartArchive {
    pub chart: ChartRef,
    /// The chart as a gzipped tar file.
    pub archive: Vec<u8>,
}

/// Checks that `archive` is a chart that can be installed, and reads its name and version.
pub async fn check_chart(archive: Vec<u8>) -> Result<ChartArchive, Error> {
    run_blocking(|| {
        let metadata = Chart::load(&archive)?.metadata;
        let chart = ChartRef {
            name: metadata.name,
            version: metadata.version,
            digest: Digest::of(&archive),
            size: archive.len() as u64,
        };
        Ok(ChartArchive { chart, archive })
    })
    .await
}

/// Builds the [`carrier`] chart, which the hub serves for releases of plain objects.
pub async fn carrier_chart() -> Result<ChartArchive, Error> {
    let archive = carrier::pack().map_err(|error| Error::PackingFailed(error.to_string()))?;
    check_chart(archive).await
}

/// Runs work that unpacks a chart on a blocking thread. Its failure means that the chart is
/// invalid.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, chart::Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(Error::task_failed)?
        .map_err(|error| Error::InvalidChart(error.to_string()))
}

/// Fails unless a download has the digest that its repository lists.
pub fn verify_digest(download: &[u8], listed: Digest) -> Result<(), Error> {
    let actual = Digest::of(download);
    if actual != listed {
        return Err(Error::DigestMismatch { actual, listed });
    }
    Ok(())
}
