//! Sets up TLS with the API server. It accepts two things that Go accepts and rustls does not: a
//! client certificate of X.509 version 1, and a server's own certificate given as the CA.

use std::sync::Arc;

use anyhow::{Context, ensure};
use kube::Config;
use kube::client::ConfigExt;
use kube::config::AuthInfo;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use secrecy::ExposeSecret;
use towline_artifacts::http::check_dates_and_purpose;
use x509_parser::parse_x509_certificate;

use super::kubeconfig::{certificates, read_data_or_file};

pub fn client_config(config: &Config) -> anyhow::Result<ClientConfig> {
    // This leaves credential plugins, the system's CAs and the renewal of a pod's CA to `kube`.
    let mut without_certificate = config.clone();
    let user = &mut without_certificate.auth_info;
    user.client_certificate = None;
    user.client_certificate_data = None;
    user.client_key = None;
    user.client_key_data = None;
    let mut tls = without_certificate.rustls_client_config()?;

    let provider = tls.crypto_provider().clone();
    if let Some(identity) = client_identity(&config.auth_info, &provider)? {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    if let Some(trusted) = &config.root_cert
        && config.root_cert_file.is_none()
        && !config.accept_invalid_certs
    {
        let verifier = KubeconfigVerifier::new(trusted, provider)?;
        tls.dangerous().set_certificate_verifier(Arc::new(verifier));
    }
    Ok(tls)
}

/// Reads the user's certificate and key, if there are any.
fn client_identity(
    user: &AuthInfo,
    provider: &CryptoProvider,
) -> anyhow::Result<Option<CertifiedKey>> {
    const FIELD: &str = "client-certificate";
    let chain_data = user.client_certificate_data.as_deref();
    let Some(chain) = read_data_or_file(FIELD, chain_data, &user.client_certificate)? else {
        return Ok(None);
    };
    let chain = certificates(FIELD, &chain)?;

    let key_data = user.client_key_data.as_ref().map(|key| key.expose_secret());
    let key = read_data_or_file("client-key", key_data, &user.client_key)?
        .context("the kubeconfig has a client-certificate, but no client-key")?;
    // The parser's own error could quote a part of the key.
    let key = PrivateKeyDer::from_pem_slice(&key)
        .ok()
        .context("the client-key is not a private key in PEM without a passphrase")?;
    let key = provider.key_provider.load_private_key(key).context(
        "the client-key must be RSA of at least 2048 bits, ECDSA on a NIST curve, or Ed25519",
    )?;

    // rustls makes this check with a parser that knows only version 3. Judging the certificate
    // itself is the server's job.
    let (_, leaf) =
        parse_x509_certificate(&chain[0]).context("the client-certificate is damaged")?;
    let is_pair = key
        .public_key()
        .is_none_or(|public_key| public_key.as_ref() == leaf.public_key().raw);
    ensure!(
        is_pair,
        "the client-key does not belong to the client-certificate"
    );
    Ok(Some(CertifiedKey::new(chain, key)))
}

/// Accepts a server's certificate if one of the trusted certificates has issued it, or is it. Its
/// names and dates are checked in both cases.
#[derive(Debug)]
struct KubeconfigVerifier {
    trusted: Vec<CertificateDer<'static>>,
    standard: Arc<WebPkiServerVerifier>,
}

impl KubeconfigVerifier {
    fn new(trusted: &[Vec<u8>], provider: Arc<CryptoProvider>) -> anyhow::Result<Self> {
        let trusted: Vec<_> = trusted.iter().cloned().map(CertificateDer::from).collect();
        let mut roots = RootCertStore::empty();
        for certificate in &trusted {
            roots.add(certificate.clone())?;
        }
        let standard =
            WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider).build()?;
        Ok(Self { trusted, standard })
    }
}

impl ServerCertVerifier for KubeconfigVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if !self.trusted.iter().any(|trusted| trusted[..] == leaf[..]) {
            return self
                .standard
                .verify_server_cert(leaf, chain, name, ocsp_response, now);
        }
        verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        check_dates_and_purpose(leaf, now)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.standard
            .verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.standard
            .verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn self_signed() -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["api.test".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_before = date_time_ymd(2000, 1, 1);
        params.not_after = date_time_ymd(2010, 1, 1);
        let key = KeyPair::generate().unwrap();
        params.self_signed(&key).unwrap().into()
    }

    #[test]
    fn a_certificate_that_is_trusted_itself_still_needs_the_right_name_and_dates() {
        let trusted = self_signed();
        let other = self_signed();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = KubeconfigVerifier::new(&[trusted.to_vec()], provider).unwrap();

        for (case, leaf, name, year, is_accepted) in [
            ("all is right", &trusted, "api.test", 2005, true),
            ("another key", &other, "api.test", 2005, false),
            ("another name", &trusted, "web.test", 2005, false),
            ("too early", &trusted, "api.test", 1995, false),
            ("too late", &trusted, "api.test", 2015, false),
        ] {
            let seconds = date_time_ymd(year, 1, 1).unix_timestamp() as u64;
            let now = UnixTime::since_unix_epoch(Duration::from_secs(seconds));
            let name = ServerName::try_from(name).unwrap();
            let verdict = verifier.verify_server_cert(leaf, &[], &name, &[], now);
            assert_eq!(verdict.is_ok(), is_accepted, "{case}");
        }
    }
}
