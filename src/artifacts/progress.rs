//! How a long workflow tells its caller what it is doing.

/// Receives the messages and the byte counts of a workflow while it runs.
pub trait Progress: Sync {
    /// Reports a step that was taken, or a reason for waiting.
    fn note(&self, message: &str);

    /// Reports a problem that does not stop the workflow.
    fn warn(&self, message: &str);

    /// Begins a transfer. Only one runs at a time. If it fails, [`Self::finish_transfer`] is not
    /// called.
    fn start_transfer(&self, transfer: Transfer, total_bytes: u64);

    /// Adds bytes to the current transfer. Several threads may call this at once.
    fn advance(&self, bytes: u64);

    /// Ends the current transfer.
    fn finish_transfer(&self);
}

/// What is being done with the bytes of a transfer.
#[derive(Debug, Clone, Copy)]
pub enum Transfer {
    /// A bundle is read, to check its digests.
    Verifying,
    /// A bundle or an image archive is written.
    Writing,
    /// Images are uploaded to a registry.
    Pushing,
}
