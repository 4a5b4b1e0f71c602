//! Errors about enrolling sites and approving them.

use towline_model::{ClusterName, Digest};

/// Why a site that asks to enrol gets no certificate.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum EnrolmentError {
    #[error(
        "the join token is not one that this hub made; check it, or make another with \
         `towline token create`"
    )]
    UnknownToken,
    #[error("the join token is from a CA that has been retired")]
    AuthorityRetired,
    #[error("the join token {id} {problem}; make another with `towline token create`")]
    UnusableToken { id: String, problem: TokenProblem },
    #[error(
        "the cluster name {name} is already in use by an entry at the hub; claim it with a token \
         from `towline token create --cluster {name}`"
    )]
    NameReserved { name: ClusterName },
    #[error(
        "the cluster name {name} is already in use by another site; choose another \
         --cluster-name, or replace that site with a token from \
         `towline token create --cluster {name}`"
    )]
    NameTaken { name: ClusterName },
    #[error("more sites are enrolling than the hub's --enrolment-rate allows")]
    RateLimited,
    #[error(
        "this site waits for approval, and its key is {key}; compare that, and run \
         `towline cluster approve {name}`"
    )]
    AwaitingApproval { name: ClusterName, key: Digest },
    #[error("the limit of {limit} sites wait for approval, so no more can; approve or reject some")]
    TooManyApplicants { limit: u64 },
}

/// Why a join token that this hub made does not admit a site.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TokenProblem {
    #[error("was revoked")]
    Revoked,
    #[error("is spent: it was already used as often as it allows")]
    Spent,
    #[error("expired at {0}")]
    Expired(jiff::Timestamp),
    #[error("is for the cluster {allowed}, not {requested}")]
    OtherCluster {
        allowed: ClusterName,
        requested: ClusterName,
    },
    #[error("was used with a key that has been revoked")]
    KeyRevoked,
}

/// Why `cluster approve` or `cluster reject` is refused.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ApprovalError {
    /// `hint` says that the name was not found, and suggests a similar one.
    #[error("among the sites that wait for approval, {hint}")]
    NoSuchApplicant { hint: String },
    #[error("no site waits as {name} with that key, but with {keys}")]
    ApplicantHasOtherKey { name: String, keys: String },
    #[error(
        "the site that is enrolled as {name} has another key; \
         `towline describe cluster {name}` shows it"
    )]
    ClusterHasOtherKey { name: String },
    #[error("several sites ask for the name {name}, with the keys {keys}; choose one with --key")]
    SeveralApplicants { name: String, keys: String },
    #[error(
        "another site is connected as {name}; to revoke that one and admit this, pass --key {key}"
    )]
    NameConnected { name: ClusterName, key: Digest },
    #[error("the token {token_id} of {name} has no uses left; give that site another")]
    TokenSpent { token_id: String, name: ClusterName },
}
