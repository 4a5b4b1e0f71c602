//! Why a delta cannot be made or applied.

/// Why a delta cannot be made or applied. Whatever was written before the error is of no use.
#[derive(Debug, thiserror::Error)]
pub enum DeltaError {
    #[error("cannot read or write a layer or its delta: {0}")]
    Io(#[from] std::io::Error),
    #[error("the layers have too little in common for a delta")]
    TooLarge,
    #[error("the time for making the delta ran out")]
    OutOfTime,
    #[error("cannot apply the delta: {0}")]
    Malformed(#[from] Malformation),
}

/// What is wrong with a delta.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformation {
    #[error("it is not a layer delta")]
    NotADelta,
    #[error("its format has version {0}, which needs a newer towline")]
    UnknownVersion(u8),
    #[error("it is for a base of {expected} bytes, but this base has {actual}")]
    WrongBaseSize { expected: u64, actual: u64 },
    #[error("it makes a layer of {size} bytes, but the limit is {limit}")]
    TargetTooLarge { size: u64, limit: u64 },
    #[error("its data ends too early")]
    Truncated,
    #[error("it has data that nothing uses")]
    UnusedData,
    #[error("it has a number that is out of range")]
    OutOfRange,
    #[error("its compressed data is damaged")]
    DamagedStream,
}
