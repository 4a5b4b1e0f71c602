//! Issues X.509 certificates (RFC 5280) with the fields and extensions that Sprig gives them.
//!
//! The certificates are laid out here, and not by `rcgen`, so that the issuer's name keeps its
//! exact bytes whichever program made the CA.

use std::net::IpAddr;

use aws_lc_rs::digest;
use jiff::{SignedDuration, Timestamp};
use yasna::{DERWriter, DERWriterSeq, Tag, tags};

use super::certificate::Certificate;
use super::cost;
use super::der::{self, Oid, oid};
use super::keys::PrivateKey;
use crate::golang::duration::HOUR;
use crate::template::{Error, List, Result, Text, Value, limits};

/// The number by which a certificate says that it is of version 3.
const X509_V3: u8 = 2;
const SERIAL_NUMBER_BYTES: usize = 16;
/// A key's identifier is this much of the SHA-256 of the public key.
const KEY_ID_BYTES: usize = 20;

// These are the tags of optional fields and of alternatives.
const VERSION_TAG: u64 = 0;
const EXTENSIONS_TAG: u64 = 3;
const KEY_IDENTIFIER_TAG: u64 = 0;
const DNS_NAME_TAG: u64 = 2;
const IP_ADDRESS_TAG: u64 = 7;

// These are the bits of the key usage extension.
const DIGITAL_SIGNATURE: u8 = 0b1000_0000;
const KEY_ENCIPHERMENT: u8 = 0b0010_0000;
const KEY_CERT_SIGN: u8 = 0b0000_0100;

/// What a template asks a new certificate to say.
pub struct CertificateRequest {
    common_name: Text,
    alternative_names: Vec<AlternativeName>,
    days_valid: i64,
    is_ca: bool,
}

enum AlternativeName {
    Dns(Text),
    Ip(IpAddr),
}

/// Who signs a new certificate.
struct Issuer<'a> {
    key: &'a PrivateKey,
    name_der: &'a [u8],
    /// The value of the authority key identifier extension, or `None` to leave that out.
    key_id: Option<&'a [u8]>,
}

impl CertificateRequest {
    /// Makes the request for a certificate that may sign others.
    pub fn for_ca(common_name: &Text, days_valid: i64) -> Self {
        Self {
            common_name: common_name.clone(),
            alternative_names: Vec::new(),
            days_valid,
            is_ca: true,
        }
    }

    /// Makes the request for the certificate of a server or client.
    pub fn for_leaf(common_name: &Text, ips: &List, hosts: &List, days_valid: i64) -> Result<Self> {
        let dns_names = hosts.iter().map(AlternativeName::from_host);
        let addresses = ips.iter().map(AlternativeName::from_ip);
        Ok(Self {
            common_name: common_name.clone(),
            alternative_names: dns_names.chain(addresses).collect::<Result<_>>()?,
            days_valid,
            is_ca: false,
        })
    }

    /// Issues a certificate for `key` that is signed by that same key.
    pub fn self_sign(&self, key: &PrivateKey) -> Result<Certificate> {
        limits::spend_steps(cost::CERTIFICATE)?;
        let subject_der = self.subject_der()?;
        let issuer = Issuer {
            key,
            name_der: &subject_der,
            key_id: None,
        };
        self.issue(key, &subject_der, &issuer)
    }

    /// Issues a certificate for `key` that is signed by `ca`.
    pub fn sign_with_ca(&self, key: &PrivateKey, ca: &Certificate) -> Result<Certificate> {
        limits::spend_steps(cost::CERTIFICATE)?;
        let subject_der = self.subject_der()?;
        let ca = ca.parse()?;
        if ca.public_key != ca.key.public_key() {
            return Err(Error::new(
                "error creating certificate: the CA's key does not match its certificate",
            ));
        }

        // Go takes a certificate with its issuer's name for self-signed, and omits the identifier.
        let has_own_name = subject_der != ca.subject_der;
        let issuer = Issuer {
            key: &ca.key,
            name_der: &ca.subject_der,
            key_id: ca.key_id.as_deref().filter(|_| has_own_name),
        };
        self.issue(key, &subject_der, &issuer)
    }

    fn issue(&self, key: &PrivateKey, subject_der: &[u8], issuer: &Issuer) -> Result<Certificate> {
        let to_be_signed = self.to_be_signed(key, subject_der, issuer)?;
        let signature = issuer.key.sign(&to_be_signed)?;
        let certificate_der = der::sequence(|writer| {
            writer.next().write_der(&to_be_signed);
            issuer.key.write_signature_algorithm(writer.next());
            der::write_bit_string(writer.next(), &signature);
        });
        Ok(Certificate {
            certificate_pem: der::to_pem("CERTIFICATE", certificate_der),
            key_pem: key.to_pem(),
        })
    }

    /// Returns the DER of the `TBSCertificate`, which is the part that the signature covers.
    fn to_be_signed(
        &self,
        key: &PrivateKey,
        subject_der: &[u8],
        issuer: &Issuer,
    ) -> Result<Vec<u8>> {
        let serial_number: [u8; SERIAL_NUMBER_BYTES] = rand::random();
        let not_before = Timestamp::now();
        // Go counts the lifetime in nanoseconds, which wrap around after 292 years.
        let lifetime = SignedDuration::from_nanos(self.days_valid.wrapping_mul(24 * HOUR));
        let not_after = not_before.checked_add(lifetime).map_err(Error::new)?;
        let extensions_der = der::sequence(|writer| self.write_extensions(writer, key, issuer));

        Ok(der::sequence(|writer| {
            let is_positive = true;
            writer
                .next()
                .write_tagged(Tag::context(VERSION_TAG), |writer| writer.write_u8(X509_V3));
            writer
                .next()
                .write_bigint_bytes(&serial_number, is_positive);
            issuer.key.write_signature_algorithm(writer.next());
            writer.next().write_der(issuer.name_der);
            writer.next().write_sequence(|validity| {
                write_time(validity.next(), not_before);
                write_time(validity.next(), not_after);
            });
            writer.next().write_der(subject_der);
            writer.next().write_sequence(|key_info| {
                key.write_key_algorithm(key_info.next());
                der::write_bit_string(key_info.next(), key.public_key());
            });
            writer
                .next()
                .write_tagged(Tag::context(EXTENSIONS_TAG), |writer| {
                    writer.write_der(&extensions_der);
                });
        }))
    }

    /// Returns the DER of the subject's name, which holds only the common name, if there is one.
    fn subject_der(&self) -> Result<Vec<u8>> {
        if str::from_utf8(&self.common_name).is_err() {
            return Err(Error::new(
                "error creating certificate: its common name is not UTF-8",
            ));
        }
        if self.common_name.is_empty() {
            return Ok(der::sequence(|_| {}));
        }

        // Go uses a `PrintableString` whenever that type can hold the name.
        let is_printable =
            |byte: &u8| byte.is_ascii_alphanumeric() || b" '()+,-./:=?".contains(byte);
        let string_type = if self.common_name.iter().all(is_printable) {
            tags::TAG_PRINTABLESTRING
        } else {
            tags::TAG_UTF8STRING
        };
        let attribute = der::sequence(|writer| {
            der::write_oid(writer.next(), oid::COMMON_NAME);
            der::write_primitive(writer.next(), string_type, &self.common_name);
        });
        Ok(der::sequence(|writer| {
            writer
                .next()
                .write_set(|attributes| attributes.next().write_der(&attribute));
        }))
    }

    /// Writes the extensions in the order that Go has them.
    fn write_extensions(&self, writer: &mut DERWriterSeq, key: &PrivateKey, issuer: &Issuer) {
        self.key_usage().write(writer.next());
        extended_key_usage().write(writer.next());
        self.basic_constraints().write(writer.next());
        if self.is_ca {
            subject_key_identifier(key).write(writer.next());
        }
        if let Some(key_id) = issuer.key_id {
            authority_key_identifier(key_id).write(writer.next());
        }
        if !self.alternative_names.is_empty() {
            self.subject_alternative_names().write(writer.next());
        }
    }

    fn key_usage(&self) -> Extension {
        let mut usage = DIGITAL_SIGNATURE | KEY_ENCIPHERMENT;
        if self.is_ca {
            usage |= KEY_CERT_SIGN;
        }
        // DER leaves out the trailing zero bits.
        let bit_count = (u8::BITS - usage.trailing_zeros()) as usize;
        Extension {
            oid: oid::KEY_USAGE,
            is_critical: true,
            value_der: yasna::construct_der(|writer| {
                writer.write_bitvec_bytes(&[usage], bit_count)
            }),
        }
    }

    fn basic_constraints(&self) -> Extension {
        Extension {
            oid: oid::BASIC_CONSTRAINTS,
            is_critical: true,
            value_der: der::sequence(|writer| {
                if self.is_ca {
                    writer.next().write_bool(true);
                }
            }),
        }
    }

    fn subject_alternative_names(&self) -> Extension {
        Extension {
            oid: oid::SUBJECT_ALT_NAME,
            // RFC 5280 requires this if the subject's name is empty.
            is_critical: self.common_name.is_empty(),
            value_der: der::sequence(|writer| {
                for name in &self.alternative_names {
                    name.write(writer.next());
                }
            }),
        }
    }
}

impl AlternativeName {
    fn from_host(host: &Value) -> Result<Self> {
        match host {
            Value::Text(host) if host.is_ascii() => Ok(Self::Dns(host.clone())),
            _ => Err(Error::new(
                "error processing alternate dns name: it is not a string of ASCII",
            )),
        }
    }

    /// As in Go, an IPv4 address that is written as IPv6 counts as IPv4.
    fn from_ip(ip: &Value) -> Result<Self> {
        let address: IpAddr = ip
            .as_text()
            .and_then(|text| text.to_string().parse().ok())
            .ok_or_else(|| {
                Error::new("error parsing ip: it is not a string that holds an address")
            })?;
        Ok(Self::Ip(address.to_canonical()))
    }

    fn write(&self, writer: DERWriter) {
        let ip_tag = Tag::context(IP_ADDRESS_TAG);
        match self {
            Self::Dns(host) => der::write_primitive(writer, Tag::context(DNS_NAME_TAG), host),
            Self::Ip(IpAddr::V4(ip)) => der::write_primitive(writer, ip_tag, &ip.octets()),
            Self::Ip(IpAddr::V6(ip)) => der::write_primitive(writer, ip_tag, &ip.octets()),
        }
    }
}

/// One extension of a certificate.
struct Extension {
    oid: Oid,
    is_critical: bool,
    value_der: Vec<u8>,
}

impl Extension {
    fn write(&self, writer: DERWriter) {
        writer.write_sequence(|writer| {
            der::write_oid(writer.next(), self.oid);
            // DER leaves out a field that has its default value.
            if self.is_critical {
                writer.next().write_bool(true);
            }
            writer.next().write_bytes(&self.value_der);
        });
    }
}

fn extended_key_usage() -> Extension {
    Extension {
        oid: oid::EXTENDED_KEY_USAGE,
        is_critical: false,
        value_der: der::sequence(|writer| {
            der::write_oid(writer.next(), oid::SERVER_AUTH);
            der::write_oid(writer.next(), oid::CLIENT_AUTH);
        }),
    }
}

fn subject_key_identifier(key: &PrivateKey) -> Extension {
    let digest = digest::digest(&digest::SHA256, key.public_key());
    let key_id = &digest.as_ref()[..KEY_ID_BYTES];
    Extension {
        oid: oid::SUBJECT_KEY_IDENTIFIER,
        is_critical: false,
        value_der: yasna::construct_der(|writer| writer.write_bytes(key_id)),
    }
}

fn authority_key_identifier(key_id: &[u8]) -> Extension {
    Extension {
        oid: oid::AUTHORITY_KEY_IDENTIFIER,
        is_critical: false,
        value_der: der::sequence(|writer| {
            der::write_primitive(writer.next(), Tag::context(KEY_IDENTIFIER_TAG), key_id);
        }),
    }
}

/// RFC 5280 wants a two-digit year from 1950 through 2049, and four digits for any other.
fn write_time(writer: DERWriter, time: Timestamp) {
    let text = time.strftime("%Y%m%d%H%M%SZ").to_string();
    if ("1950".."2050").contains(&text.as_str()) {
        let without_century = &text[2..];
        der::write_primitive(writer, tags::TAG_UTCTIME, without_century.as_bytes());
    } else {
        der::write_primitive(writer, tags::TAG_GENERALIZEDTIME, text.as_bytes());
    }
}
