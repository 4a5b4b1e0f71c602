//! Issues the hub's own certificate, and those of its agents and operators.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SubjectPublicKeyInfo,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use time::OffsetDateTime;
use towline_model::Sensitive;

use super::{
    Error, Fingerprint, PeerRole, PublicKey, certificate_from_pem, issuer_of, random, validity_of,
};

/// Only the hub gets a certificate with this name, so checking for it makes every address of the hub work.
pub const HUB_NAME: &str = "hub.towline.invalid";

const DAY: Duration = Duration::from_secs(86_400);
/// A site whose clock is this far behind still accepts a new CA.
const AUTHORITY_BACKDATING: Duration = Duration::from_secs(30 * 86_400);
const CERTIFICATE_END: &str = "-----END CERTIFICATE-----";

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: CertificateDer<'static>,
    certificate_pem: String,
}

pub struct ServerIdentity {
    /// It holds each CA's certificate, which a client that has only a fingerprint needs.
    pub chain: Vec<CertificateDer<'static>>,
    pub key: PrivateKeyDer<'static>,
}

fn params(common_name: &str, backdated: Duration, lifetime: Duration) -> CertificateParams {
    let mut params = CertificateParams::default();
    let now = OffsetDateTime::now_utc();
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params.serial_number = Some(random::<16>().to_vec().into());
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.not_before = now - backdated;
    params.not_after = now + lifetime;
    params
}

/// It may vouch for one CA, which succeeds it.
fn authority_params(name: &str) -> CertificateParams {
    let mut params = params(name, AUTHORITY_BACKDATING, 30 * 365 * DAY);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(1));
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    params
}

impl Authority {
    /// A new CA: its certificate, then its key.
    pub fn generate_pem() -> Result<String, Error> {
        let key = super::generate_key()?;
        let params = authority_params(&format!("towline CA {}", hex::encode(random::<4>())));
        Ok(params.self_signed(&key)?.pem() + &key.serialize_pem())
    }

    pub fn from_pem(pem: &str) -> Result<Self, Error> {
        let (certificate, key) = pem.split_once(CERTIFICATE_END).ok_or(Error::Foreign)?;
        let certificate_pem = format!("{certificate}{CERTIFICATE_END}\n");
        let certificate = certificate_from_pem(&certificate_pem)?;
        Ok(Self {
            issuer: Issuer::from_ca_cert_der(&certificate, KeyPair::from_pem(key)?)?,
            certificate,
            certificate_pem,
        })
    }

    pub fn certificate(&self) -> &CertificateDer<'static> {
        &self.certificate
    }

    pub fn certificate_pem(&self) -> &str {
        &self.certificate_pem
    }

    /// As the certificates that it issues name it.
    pub fn name(&self) -> String {
        issuer_of(&self.certificate)
    }

    /// In Unix seconds.
    pub fn created(&self) -> Option<i64> {
        Some(validity_of(&self.certificate)?.start() + AUTHORITY_BACKDATING.as_secs() as i64)
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.certificate)
    }

    /// A client certificate, in PEM. Only the hub's own clock judges it, so it needs no allowance for skew.
    pub fn certify(
        &self,
        role: PeerRole,
        name: &str,
        key: &PublicKey,
        lifetime: Duration,
    ) -> Result<String, Error> {
        let mut params = params(name, Duration::ZERO, lifetime);
        params
            .distinguished_name
            .push(DnType::OrganizationalUnitName, role.as_str());
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        Ok(params
            .signed_by(&SubjectPublicKeyInfo::from_der(&key.0)?, &self.issuer)?
            .pem())
    }

    /// Valid from a month ago to a year on, so that a site with a wrong clock still connects. Each of `earlier` vouches
    /// for this CA, so that whoever trusts one of them accepts it too.
    pub fn server_identity(
        &self,
        hosts: &[String],
        earlier: &[Self],
    ) -> Result<ServerIdentity, Error> {
        let key = super::generate_key()?;
        let names = [HUB_NAME, "localhost", "127.0.0.1", "::1"].map(str::to_owned);
        let mut params = params("towline hub", 30 * DAY, 365 * DAY);
        params.subject_alt_names =
            CertificateParams::new([&names, hosts].concat())?.subject_alt_names;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let certificate = params.signed_by(&key, &self.issuer)?;
        let mut chain = vec![certificate.der().clone(), self.certificate.clone()];
        for old in earlier {
            let endorsed = authority_params(self.name().trim_start_matches("CN="))
                .signed_by(self.issuer.key(), &old.issuer)?;
            chain.extend([endorsed.der().clone(), old.certificate.clone()]);
        }
        Ok(ServerIdentity {
            chain,
            key: key.into(),
        })
    }
}

/// Those that the hub accepts. Only the newest issues.
pub struct Authorities {
    pub earlier: Vec<Authority>,
    pub current: Authority,
}

impl Authorities {
    /// Oldest first.
    pub fn from_pems(pems: &[Sensitive<String>]) -> Result<Self, Error> {
        let mut earlier = pems
            .iter()
            .map(|pem| Authority::from_pem(pem.expose()))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(Self {
            current: earlier.pop().ok_or(Error::Foreign)?,
            earlier,
        })
    }

    pub fn all(&self) -> impl Iterator<Item = &Authority> {
        self.earlier.iter().chain([&self.current])
    }
}
