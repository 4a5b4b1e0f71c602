//! What a client certificate says of its holder. TLS decides whether to believe it.

use x509_parser::prelude::AttributeTypeAndValue;

use super::certificate::{issuer_name, parse};
use super::error::TrustError;
use super::keys::PublicKey;

/// Which of the hub's services a certificate is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PeerRole {
    Agent,
    Operator,
    /// Another replica of the same hub.
    Replica,
}

impl PeerRole {
    /// The role as a certificate has it, in its subject's organizational unit.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Operator => "operator",
            Self::Replica => "replica",
        }
    }

    fn parse(unit: &str) -> Option<Self> {
        [Self::Agent, Self::Operator, Self::Replica]
            .into_iter()
            .find(|role| role.as_str() == unit)
    }
}

/// The holder of a client certificate.
#[derive(Debug, Clone)]
pub struct Peer {
    pub role: PeerRole,
    /// The name of the cluster or of the operator.
    pub name: String,
    pub key: PublicKey,
    /// The name of the CA that issued the certificate, as [`super::Authority::name`] gives it.
    pub issuer: String,
    /// When the certificate became valid, in Unix seconds.
    pub issued: i64,
    /// When the certificate expires, in Unix seconds.
    pub expires: i64,
}

impl Peer {
    /// Reads a certificate in DER. It fails unless the certificate has a role and a name.
    pub fn from_certificate(der: &[u8]) -> Result<Self, TrustError> {
        let certificate = parse(der).ok_or(TrustError::NotIssuedByHub)?;
        let subject = certificate.subject();
        let role = first_text(subject.iter_organizational_unit())
            .and_then(PeerRole::parse)
            .ok_or(TrustError::NotIssuedByHub)?;
        let name = first_text(subject.iter_common_name()).ok_or(TrustError::NotIssuedByHub)?;

        Ok(Self {
            role,
            name: name.to_owned(),
            key: PublicKey::from_der(certificate.public_key().raw.to_vec()),
            issuer: issuer_name(&certificate),
            issued: certificate.validity().not_before.timestamp(),
            expires: certificate.validity().not_after.timestamp(),
        })
    }

    /// Whether half of the certificate's lifetime has passed at `now`, so that it is due for
    /// renewal.
    pub fn is_due_for_renewal(&self, now: i64) -> bool {
        now >= self.issued.midpoint(self.expires)
    }
}

fn first_text<'a>(
    mut attributes: impl Iterator<Item = &'a AttributeTypeAndValue<'a>>,
) -> Option<&'a str> {
    attributes.next()?.as_str().ok()
}
