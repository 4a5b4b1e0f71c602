//! The hub's certificate authority. It issues the hub's own certificate, and those of its agents
//! and operators.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SubjectPublicKeyInfo,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use time::OffsetDateTime;
use towline_model::Sensitive;

use super::certificate::{certificate_from_pem, issuer_of, validity_of};
use super::error::TrustError;
use super::keys::{Fingerprint, PublicKey, generate_key_pair};
use super::peer::PeerRole;
use super::random::random;

/// The DNS name that only the hub's certificate has. Callers check for it in place of the name that
/// they dialled, so the hub can be reached at any address.
pub const HUB_NAME: &str = "hub.towline.invalid";

const DAY_SECONDS: u64 = 86_400;
/// A site whose clock is this far behind still accepts a new CA, or a new certificate of the hub.
const BACKDATING: Duration = Duration::from_secs(30 * DAY_SECONDS);
/// A site whose clock is this far ahead still accepts a new certificate of the hub.
const SERVER_LIFETIME: Duration = Duration::from_secs(365 * DAY_SECONDS);
const AUTHORITY_LIFETIME: Duration = Duration::from_secs(30 * 365 * DAY_SECONDS);

const CERTIFICATE_END: &str = "-----END CERTIFICATE-----";

/// One CA, with its private key.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: CertificateDer<'static>,
    certificate_pem: String,
}

/// What the hub presents in TLS.
pub struct ServerIdentity {
    /// The hub's certificate, and then those of all its CAs. A caller needs them in the chain,
    /// because it knows its CA only by a fingerprint.
    pub chain: Vec<CertificateDer<'static>>,
    pub key: PrivateKeyDer<'static>,
}

impl Authority {
    /// Makes a new CA. The PEM text has its certificate, and then its private key.
    pub fn generate_pem() -> Result<String, TrustError> {
        let key = generate_key_pair()?;
        let name = format!("towline CA {}", hex::encode(random::<4>()));
        let certificate = authority_params(&name).self_signed(&key)?;
        Ok(certificate.pem() + &key.serialize_pem())
    }

    /// Loads what [`Self::generate_pem`] gave.
    pub fn from_pem(pem: &str) -> Result<Self, TrustError> {
        let (before_end, key_pem) = pem
            .split_once(CERTIFICATE_END)
            .ok_or(TrustError::NotIssuedByHub)?;
        let certificate_pem = format!("{before_end}{CERTIFICATE_END}\n");
        let certificate = certificate_from_pem(&certificate_pem)?;
        let key = KeyPair::from_pem(key_pem)?;
        Ok(Self {
            issuer: Issuer::from_ca_cert_der(&certificate, key)?,
            certificate,
            certificate_pem,
        })
    }

    /// The CA's self-signed certificate.
    pub fn certificate(&self) -> &CertificateDer<'static> {
        &self.certificate
    }

    /// The CA's certificate in PEM, without the key.
    pub fn certificate_pem(&self) -> &str {
        &self.certificate_pem
    }

    /// The CA's name, as the certificates that it issues give it.
    pub fn name(&self) -> String {
        issuer_of(&self.certificate)
    }

    /// When the CA was made, in Unix seconds. `None` if its certificate cannot be parsed.
    pub fn created(&self) -> Option<i64> {
        let validity = validity_of(&self.certificate)?;
        Some(validity.start() + BACKDATING.as_secs() as i64)
    }

    /// The digest by which join tokens and agents know this CA.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.certificate)
    }

    /// Issues a client certificate, in PEM. Only the hub's own clock judges it, so it is not
    /// backdated.
    pub fn certify(
        &self,
        role: PeerRole,
        name: &str,
        key: &PublicKey,
        lifetime: Duration,
    ) -> Result<String, TrustError> {
        let mut params = common_params(name, Duration::ZERO, lifetime);
        params
            .distinguished_name
            .push(DnType::OrganizationalUnitName, role.as_str());
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];

        let subject_key = SubjectPublicKeyInfo::from_der(key.der())?;
        Ok(params.signed_by(&subject_key, &self.issuer)?.pem())
    }

    /// Issues a certificate for the hub, with a new key. It names `hosts` too.
    ///
    /// Each of the `earlier` CAs cross-signs this one, so that a caller which still trusts one of
    /// them accepts the certificate.
    pub fn server_identity(
        &self,
        hosts: &[String],
        earlier: &[Self],
    ) -> Result<ServerIdentity, TrustError> {
        let fixed_names = [HUB_NAME, "localhost", "127.0.0.1", "::1"].map(str::to_owned);
        let names = [&fixed_names, hosts].concat();
        let mut params = common_params("towline hub", BACKDATING, SERVER_LIFETIME);
        // rcgen's constructor tells IP addresses from DNS names.
        params.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;

        let key = generate_key_pair()?;
        let certificate = params.signed_by(&key, &self.issuer)?;
        let mut chain = vec![certificate.der().clone(), self.certificate.clone()];
        for predecessor in earlier {
            chain.push(self.cross_signed_by(predecessor)?);
            chain.push(predecessor.certificate.clone());
        }
        Ok(ServerIdentity {
            chain,
            key: key.into(),
        })
    }

    /// A certificate for this CA's name and key, issued by `predecessor`.
    fn cross_signed_by(&self, predecessor: &Self) -> Result<CertificateDer<'static>, TrustError> {
        let params = authority_params(self.name().trim_start_matches("CN="));
        let certificate = params.signed_by(self.issuer.key(), &predecessor.issuer)?;
        Ok(certificate.der().clone())
    }
}

/// All the CAs whose certificates the hub accepts. There are several during a rotation.
pub struct Authorities {
    /// The CAs that no longer issue certificates, oldest first.
    pub earlier: Vec<Authority>,
    /// The CA that issues new certificates.
    pub current: Authority,
}

impl Authorities {
    /// Loads CAs that are given oldest first. There must be at least one.
    pub fn from_pems(pems: &[Sensitive<String>]) -> Result<Self, TrustError> {
        let mut earlier = Vec::new();
        for pem in pems {
            earlier.push(Authority::from_pem(pem.expose())?);
        }
        let current = earlier.pop().ok_or(TrustError::NotIssuedByHub)?;
        Ok(Self { earlier, current })
    }

    /// Every CA, oldest first.
    pub fn all(&self) -> impl Iterator<Item = &Authority> {
        self.earlier.iter().chain([&self.current])
    }
}

/// The parameters that all certificates share. One is valid from `backdating` before now, until
/// `lifetime` after now.
fn common_params(common_name: &str, backdating: Duration, lifetime: Duration) -> CertificateParams {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::CommonName, common_name);
    let now = OffsetDateTime::now_utc();

    let mut params = CertificateParams::default();
    params.distinguished_name = subject;
    params.serial_number = Some(random::<16>().to_vec().into());
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.not_before = now - backdating;
    params.not_after = now + lifetime;
    params
}

fn authority_params(common_name: &str) -> CertificateParams {
    let mut params = common_params(common_name, BACKDATING, AUTHORITY_LIFETIME);
    // A chain may have one CA below this one, which is the successor that it cross-signs.
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(1));
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    params
}

#[cfg(test)]
mod tests {
    use rcgen::PublicKeyData;

    use super::*;
    use crate::trust::Peer;

    #[test]
    fn a_certificate_says_what_the_hub_chose_and_not_what_was_asked_for() {
        let key = KeyPair::generate().unwrap();
        let mut asked_for = CertificateParams::new([HUB_NAME.to_owned()]).unwrap();
        asked_for
            .distinguished_name
            .push(DnType::OrganizationalUnitName, "operator");
        let request = asked_for.serialize_request(&key).unwrap();

        let authority = Authority::from_pem(&Authority::generate_pem().unwrap()).unwrap();
        let public_key = PublicKey::from_signing_request(request.der()).unwrap();
        let lifetime = Duration::from_secs(100);
        let pem = authority.certify(PeerRole::Agent, "shop-17", &public_key, lifetime);
        let certificate = certificate_from_pem(&pem.unwrap()).unwrap();

        let peer = Peer::from_certificate(&certificate).unwrap();
        assert_eq!(peer.role, PeerRole::Agent);
        assert_eq!(peer.name, "shop-17");
        let key_fingerprint = Fingerprint::of(&key.subject_public_key_info());
        assert_eq!(peer.key.fingerprint(), key_fingerprint);
        assert!(!peer.is_due_for_renewal(peer.expires - 51));
        assert!(peer.is_due_for_renewal(peer.expires - 50));
    }
}
