//! Asks the agent for a receipt: the site's signed status, which a person carries to the hub.

use std::io::Write;
use std::path::Path;

use towline_artifacts::{OutputFile, Progress};
use towline_link::bundle::Receipt;
use towline_link::trust::Fingerprint;

use super::connection::{AGENT_TIMEOUT, AgentLocator};
use super::error::LocalError;
use crate::mailbox::SiteRequest;

/// A receipt that has been written to a file.
pub struct WrittenReceipt {
    pub receipt: Receipt,
    /// The site's key, which signed it.
    pub signer: Fingerprint,
}

/// Gets a new receipt from the agent, checks its signature, and writes it to `path`.
pub async fn write_receipt(
    locator: &AgentLocator,
    path: &Path,
    progress: &dyn Progress,
) -> Result<WrittenReceipt, LocalError> {
    // The file is created first, so that a wrong path fails before any waiting.
    let mut output = OutputFile::create(path)?;

    let (agent, _) = locator.wait_for_agent(AGENT_TIMEOUT, progress).await?;
    let text = agent.execute(&SiteRequest::Receipt).await?;
    let (receipt, key) = Receipt::open(text.as_bytes()).map_err(LocalError::InvalidReceipt)?;

    output.write_all(text.as_bytes())?;
    OutputFile::finish(output)?;
    Ok(WrittenReceipt {
        receipt,
        signer: key.fingerprint(),
    })
}
