//! What a certificate says of its holder. Whether to believe it is decided by TLS.

use std::ops::RangeInclusive;

use towline_model::text::one_line;
use x509_parser::prelude::{AttributeTypeAndValue, FromDer, X509Certificate};

use super::{Error, PublicKey};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PeerRole {
    Agent,
    Operator,
}

impl PeerRole {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Operator => "operator",
        }
    }
}

#[derive(Debug, Clone)]
pub struct Peer {
    pub role: PeerRole,
    pub name: String,
    pub key: PublicKey,
    pub issuer: String,
    pub issued: i64,
    pub expires: i64,
}

fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    X509Certificate::from_der(der)
        .ok()
        .map(|(_, certificate)| certificate)
}

impl Peer {
    pub fn from_certificate(der: &[u8]) -> Result<Self, Error> {
        let certificate = parse(der).ok_or(Error::Foreign)?;
        let text =
            |attribute: Option<&AttributeTypeAndValue>| Some(attribute?.as_str().ok()?.to_owned());
        let unit = text(certificate.subject().iter_organizational_unit().next());
        Ok(Self {
            role: [PeerRole::Agent, PeerRole::Operator]
                .into_iter()
                .find(|role| unit.as_deref() == Some(role.as_str()))
                .ok_or(Error::Foreign)?,
            name: text(certificate.subject().iter_common_name().next()).ok_or(Error::Foreign)?,
            key: PublicKey(certificate.public_key().raw.to_vec()),
            issuer: one_line(&certificate.issuer().to_string(), 200),
            issued: certificate.validity().not_before.timestamp(),
            expires: certificate.validity().not_after.timestamp(),
        })
    }

    pub fn is_half_spent(&self, now: i64) -> bool {
        now >= self.issued.midpoint(self.expires)
    }
}

/// In Unix seconds.
pub fn validity_of(der: &[u8]) -> Option<RangeInclusive<i64>> {
    let certificate = parse(der)?;
    Some(
        certificate.validity().not_before.timestamp()
            ..=certificate.validity().not_after.timestamp(),
    )
}

pub fn issuer_of(der: &[u8]) -> String {
    parse(der).map_or_else(
        || "an unknown issuer".to_owned(),
        |certificate| one_line(&certificate.issuer().to_string(), 200),
    )
}
