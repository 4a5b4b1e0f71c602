//! A certificate with its private key, as templates see it and pass it back as a CA.

use x509_parser::prelude::{FromDer, ParsedExtension, X509Certificate};

use super::keys::PrivateKey;
use crate::template::sprig::encodings::decode_base64;
use crate::template::{Arg, Error, Field, Param, PlainStruct, Result, Text, Value};

/// The Go struct `sprig.certificate`, whose fields a template reads as `.Cert` and `.Key`.
pub struct Certificate {
    pub certificate_pem: Text,
    pub key_pem: Text,
}

/// What it takes to sign with a [`Certificate`] as the CA.
pub struct ParsedCertificate {
    /// The subject's name, with exactly the bytes that the certificate has.
    pub subject_der: Vec<u8>,
    /// The subject key identifier, if the certificate has that extension.
    pub key_id: Option<Vec<u8>>,
    /// The public key in the certificate. Nothing has checked yet that it belongs to `key`.
    pub public_key: Vec<u8>,
    pub key: PrivateKey,
}

impl Certificate {
    /// Implements `buildCustomCert`, which takes the base64 of two PEM texts and checks that both
    /// can be parsed.
    pub fn from_base64(certificate: &[u8], key: &[u8]) -> Result<Self> {
        let certificate_pem = decode_base64(certificate)
            .map_err(|_| Error::new("unable to decode base64 certificate"))?;
        let key_pem =
            decode_base64(key).map_err(|_| Error::new("unable to decode base64 private key"))?;
        let certificate = Self {
            certificate_pem: certificate_pem.into(),
            key_pem: key_pem.into(),
        };
        certificate.parse()?;
        Ok(certificate)
    }

    /// Parses the certificate and its key.
    pub fn parse(&self) -> Result<ParsedCertificate> {
        let block = pem::parse(&self.certificate_pem)
            .map_err(|_| Error::new("unable to decode certificate"))?;
        let (_, x509) = X509Certificate::from_der(block.contents())
            .map_err(|error| Error::new(format!("error parsing certificate: {error}")))?;
        Ok(ParsedCertificate {
            subject_der: x509.subject().as_raw().to_vec(),
            key_id: subject_key_id(&x509),
            public_key: x509.public_key().subject_public_key.data.to_vec(),
            key: PrivateKey::from_pem(&self.key_pem)?,
        })
    }
}

fn subject_key_id(x509: &X509Certificate) -> Option<Vec<u8>> {
    let mut extensions = x509.extensions().iter();
    extensions.find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0.to_vec()),
        _ => None,
    })
}

impl Arg<'_> for Certificate {
    const PARAM: Param = Param::Named("sprig.certificate");

    fn from_value(value: &Value) -> Option<Self> {
        let [certificate, key] = &value.as_object::<PlainStruct>()?.fields[..] else {
            return None;
        };
        Some(Self {
            certificate_pem: certificate.value.as_text()?.clone(),
            key_pem: key.value.as_text()?.clone(),
        })
    }
}

impl From<Certificate> for Value {
    fn from(certificate: Certificate) -> Self {
        Self::object(PlainStruct {
            type_name: Certificate::PARAM.type_name(),
            fields: vec![
                Field::new("Cert", certificate.certificate_pem),
                Field::new("Key", certificate.key_pem),
            ],
        })
    }
}
