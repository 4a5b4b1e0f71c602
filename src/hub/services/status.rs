//! Turns the hub's results into gRPC responses, and its errors into statuses.
//!
//! Agents and the command line act on the codes, so they are part of the protocol.

use futures::stream::{BoxStream, Stream, StreamExt, TryStreamExt};
use tonic::metadata::MetadataValue;
use tonic::{Code, Response, Status};
use towline_model::UNCONFIRMED_METADATA_KEY;

use crate::error::{
    AccessError, ApprovalError, BundleError, BypassError, CommandError, EnrolmentError, Error,
    ImageError, KeyError, LinkError, ManifestError, PeerError, PlanningError, Result, TunnelError,
};

/// What a method of a service returns.
pub type Reply<T> = Result<Response<T>, Status>;
/// The body of a streaming response.
pub type ReplyStream<T> = BoxStream<'static, Result<T, Status>>;

/// Answers a call with one message, or with the status of the error.
pub fn reply<T>(result: Result<T>) -> Reply<T> {
    Ok(Response::new(result?))
}

/// Answers a call with a stream. An error in it ends the call with that error's status.
pub fn reply_stream<T>(
    items: impl Stream<Item = Result<T>> + Send + 'static,
) -> Reply<ReplyStream<T>> {
    Ok(Response::new(items.map_err(Status::from).boxed()))
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let mut status = Self::new(code_of(&error), error.to_string());
        if let Some(effect) = effect_to_confirm(&error) {
            let value = MetadataValue::from_bytes(effect.as_bytes());
            status
                .metadata_mut()
                .insert_bin(UNCONFIRMED_METADATA_KEY, value);
        }
        status
    }
}

/// For a refusal that `--yes` would lift, returns its text without that advice. It is for callers
/// that confirm in another way.
fn effect_to_confirm(error: &Error) -> Option<String> {
    match error {
        Error::Planning(PlanningError::RemovalsUnconfirmed { problem, losses }) => {
            Some(format!("{problem}:\n{losses}"))
        }
        Error::Manifest(ManifestError::ListMissing { problem })
        | Error::Bypass(BypassError::Unconfirmed { problem }) => Some(problem.clone()),
        _ => None,
    }
}

fn code_of(error: &Error) -> Code {
    match error {
        // `towline wait` keeps trying at this code, and so outlasts an outage.
        Error::Store(_) if error.is_database_unavailable() => Code::Unavailable,
        Error::Store(_) => Code::Internal,
        // An agent that is told this goes on trying.
        Error::UnconfirmedCredential(_) => Code::FailedPrecondition,
        Error::Invalid(_) => Code::InvalidArgument,
        Error::ShuttingDown => Code::Unavailable,
        Error::DamagedArchive { .. } => Code::DataLoss,
        Error::Access(error) => access_code(error),
        Error::Key(error) => key_code(error),
        Error::Enrolment(error) => enrolment_code(error),
        Error::Approval(error) => approval_code(error),
        Error::Link(error) => link_code(error),
        Error::Tunnel(error) => tunnel_code(error),
        Error::Peer(error) => peer_code(error),
        Error::Planning(error) => planning_code(error),
        Error::Command(error) => command_code(error),
        Error::Manifest(error) => manifest_code(error),
        Error::Bypass(_) => Code::FailedPrecondition,
        Error::Bundle(error) => bundle_code(error),
        Error::Image(error) => image_code(error),
    }
}

fn image_code(error: &ImageError) -> Code {
    use ImageError::*;
    match error {
        // An agent shows the release as failed at this code. At the others it just tries again.
        Unavailable { .. } | NotStored { .. } | Store(_) | RequestTooLarge { .. } => {
            Code::FailedPrecondition
        }
        NotAssigned { .. } | NotInRelease(_) => Code::PermissionDenied,
        RulesChanged | BlobLost(_) => Code::Aborted,
        UnexpectedRequest => Code::InvalidArgument,
    }
}

fn access_code(error: &AccessError) -> Code {
    use AccessError::*;
    match error {
        NoCertificate { .. } | CertificateExpired => Code::Unauthenticated,
        WrongKindOfCertificate { .. }
        | AuthorityRetired
        | OperatorRevoked
        | SiteRevoked { .. }
        | Unconfirmed(_)
        | RoleTooLow { .. } => Code::PermissionDenied,
        NotAuthenticated => Code::Internal,
    }
}

fn key_code(error: &KeyError) -> Code {
    match error {
        KeyError::Reload(_) => Code::Unavailable,
        KeyError::UnusableAuthority(_) => Code::Internal,
        KeyError::BadSigningRequest(_) => Code::InvalidArgument,
    }
}

fn enrolment_code(error: &EnrolmentError) -> Code {
    use EnrolmentError::*;
    match error {
        UnknownToken | AuthorityRetired | UnusableToken { .. } => Code::PermissionDenied,
        NameReserved { .. } | NameTaken { .. } => Code::AlreadyExists,
        RateLimited | TooManyApplicants { .. } => Code::ResourceExhausted,
        AwaitingApproval { .. } => Code::FailedPrecondition,
    }
}

fn approval_code(error: &ApprovalError) -> Code {
    use ApprovalError::*;
    match error {
        NoSuchApplicant { .. } | ApplicantHasOtherKey { .. } | ClusterHasOtherKey { .. } => {
            Code::NotFound
        }
        SeveralApplicants { .. } | NameConnected { .. } | TokenSpent { .. } => {
            Code::FailedPrecondition
        }
    }
}

fn link_code(error: &LinkError) -> Code {
    use LinkError::*;
    match error {
        Closed => Code::Cancelled,
        Silent(_) => Code::DeadlineExceeded,
        HubFull => Code::Unavailable,
        MessageTooLarge { .. } => Code::OutOfRange,
        NoHello => Code::InvalidArgument,
        Replaced | DatabaseRewound | AuthorityRetired => Code::Aborted,
        OtherLeader | CloneRefused { .. } => Code::AlreadyExists,
        TooManyReleases { .. } => Code::ResourceExhausted,
        NotLinkHolder | ChartNotAssigned { .. } => Code::PermissionDenied,
        UnknownPreview => Code::NotFound,
    }
}

fn tunnel_code(error: &TunnelError) -> Code {
    use TunnelError::*;
    match error {
        NotConnected { .. } | NotAllowed { .. } => Code::FailedPrecondition,
        AgentUnreachable(_) | ReplicaUnreachable => Code::Unavailable,
        AgentTimedOut { .. } | NoFirstMessage => Code::DeadlineExceeded,
        UnknownTicket => Code::NotFound,
    }
}

fn peer_code(error: &PeerError) -> Code {
    use PeerError::*;
    match error {
        OtherVersion { .. } => Code::FailedPrecondition,
        OtherReplica => Code::NotFound,
        TooLarge => Code::OutOfRange,
        Silent => Code::DeadlineExceeded,
        NotReady | LeftOut | CutShort | Unreachable(_) | Failed(_) | Incompatible(_) => {
            Code::Unavailable
        }
    }
}

fn planning_code(error: &PlanningError) -> Code {
    use PlanningError::*;
    match error {
        RemovalsUnconfirmed { .. } | TooManyRemovals { .. } => Code::FailedPrecondition,
        Unprepared => Code::Aborted,
        NoWorker(_) => Code::ResourceExhausted,
        PlannerCrashed(_) | CarrierChart(_) => Code::Internal,
    }
}

fn command_code(error: &CommandError) -> Code {
    use CommandError::*;
    match error {
        NotFound(_) | NoClusterMatches { .. } => Code::NotFound,
        ClusterExists { .. } | OperatorExists { .. } | OperatorKeyInUse => Code::AlreadyExists,
        LabelSetAndRemoved { .. }
        | ChartTooLarge
        | InvalidChart(_)
        | TokenLimitsOutOfRange
        | OperatorNameReserved => Code::InvalidArgument,
        LabelIsDerived { .. }
        | RolloutActionRefused(_)
        | RolloutNotPaused { .. }
        | UnknownRolloutAction
        | Unblock(_)
        | RevokesCaller
        | TooManyAuthorities { .. }
        | RetiringLocksOutCaller
        | RetiringLocksOutSites { .. } => Code::FailedPrecondition,
        ChartDigestMismatch => Code::DataLoss,
        BackupHeader(_) => Code::Internal,
    }
}

fn manifest_code(error: &ManifestError) -> Code {
    use ManifestError::*;
    match error {
        Undecodable(_) | InvalidSetName { .. } => Code::InvalidArgument,
        ListMissing { .. }
        | TooManyClassifiers
        | TooManyWindows
        | TooManyRegistries
        | WindowNeverOpens { .. }
        | DependencyCycle { .. }
        | RepeatsUndoneRevision { .. }
        | DuplicateRollouts { .. }
        | DuplicateHealthRules { .. }
        | HealthRulesTooLarge => Code::FailedPrecondition,
        DecoderCrashed(_) => Code::Internal,
    }
}

fn bundle_code(error: &BundleError) -> Code {
    use BundleError::*;
    match error {
        UnreadableContents(_) | UnreadableReceipt(_) => Code::InvalidArgument,
        ContentsTooLarge => Code::OutOfRange,
        ClusterHeld { .. } | NoKeyForSecrets { .. } | ReceiptOutdated { .. } => {
            Code::FailedPrecondition
        }
        AssignmentChanged => Code::Aborted,
        Encryption(_) => Code::Internal,
        ReceiptFromOtherKey { .. } | ReceiptKeyRevoked { .. } | ReceiptForOtherHub => {
            Code::PermissionDenied
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_that_yes_lifts_carries_its_effect_without_that_advice() {
        let status = Status::from(Error::from(PlanningError::RemovalsUnconfirmed {
            problem: "it goes".to_owned(),
            losses: "  web/app".to_owned(),
        }));

        assert_eq!(status.code(), Code::FailedPrecondition);
        assert_eq!(
            status.message(),
            "it goes; repeat it with --yes to go ahead:\n  web/app"
        );
        let effect = status.metadata().get_bin(UNCONFIRMED_METADATA_KEY).unwrap();
        assert_eq!(effect.to_bytes().unwrap(), "it goes:\n  web/app");
    }
}
