//! X.509 certificates with the fields and extensions that Sprig gives them. They are laid out here, and not by rcgen,
//! so that the issuer's name keeps its exact bytes whoever made the CA.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use x509_parser::prelude::{FromDer, ParsedExtension, X509Certificate};
use yasna::{DERWriter, DERWriterSeq, Tag, tags};

use super::keys::{Key, to_pem, write_id};
use crate::template::{Arg, Error, Field, List, Param, Result, Struct, Text, Value, limits};

pub struct Certificate {
    pub pem: Text,
    pub key: Text,
}

impl Arg<'_> for Certificate {
    const PARAM: Param = Param::Named("sprig.certificate");

    fn from_value(value: &Value) -> Option<Self> {
        let [pem, key] = &value.as_object::<Struct>()?.fields[..] else {
            return None;
        };
        Some(Self {
            pem: pem.value.as_text()?.clone(),
            key: key.value.as_text()?.clone(),
        })
    }
}

impl From<Certificate> for Value {
    fn from(Certificate { pem, key }: Certificate) -> Self {
        Self::object(Struct {
            type_name: Certificate::PARAM.type_name(),
            fields: vec![Field::new("Cert", pem), Field::new("Key", key)],
        })
    }
}

struct Issuer {
    name: Vec<u8>,
    key_id: Option<Vec<u8>>,
    public_key: Vec<u8>,
    key: Key,
}

impl Certificate {
    pub fn checked(self) -> Result<Self> {
        self.as_issuer().map(|_| self)
    }

    fn as_issuer(&self) -> Result<Issuer> {
        let block =
            pem::parse(&self.pem).map_err(|_| Error::new("unable to decode certificate"))?;
        let (_, parsed) = X509Certificate::from_der(block.contents())
            .map_err(|error| Error::new(format!("error parsing certificate: {error}")))?;
        let key_id =
            parsed
                .extensions()
                .iter()
                .find_map(|extension| match extension.parsed_extension() {
                    ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0.to_vec()),
                    _ => None,
                });
        let public_key = parsed.public_key().subject_public_key.data.to_vec();
        Ok(Issuer {
            name: parsed.subject().as_raw().to_vec(),
            key_id,
            public_key,
            key: Key::parse(&self.key)?,
        })
    }
}

pub struct Request {
    common_name: Text,
    /// By the tags of RFC 5280: 2 for a host, and 7 for an address.
    other_names: Vec<(u64, Vec<u8>)>,
    days: i64,
    is_authority: bool,
}

impl Request {
    pub fn authority(common_name: &Text, days: i64) -> Self {
        Self {
            common_name: common_name.clone(),
            other_names: Vec::new(),
            days,
            is_authority: true,
        }
    }

    pub fn leaf(common_name: &Text, addresses: &List, hosts: &List, days: i64) -> Result<Self> {
        let hosts = hosts.iter().map(|host| match host.as_text() {
            Some(host) if host.is_ascii() => Ok((2, host.to_vec())),
            _ => Err(Error::new(
                "error processing alternate dns name: it is not a string of ASCII",
            )),
        });
        let addresses = addresses.iter().map(|address| {
            match address
                .as_text()
                .and_then(|text| text.to_string().parse::<IpAddr>().ok())
                .map(|ip| ip.to_canonical())
            {
                Some(IpAddr::V4(ip)) => Ok((7, ip.octets().to_vec())),
                Some(IpAddr::V6(ip)) => Ok((7, ip.octets().to_vec())),
                None => Err(Error::new(
                    "error parsing ip: it is not a string that holds an address",
                )),
            }
        });
        Ok(Self {
            other_names: hosts.chain(addresses).collect::<Result<_>>()?,
            is_authority: false,
            ..Self::authority(common_name, days)
        })
    }

    /// With no issuer, it signs itself.
    pub fn issue(&self, key: &Key, issuer: Option<Certificate>) -> Result<Certificate> {
        limits::spend(super::passwords::SLOW_STEPS)?;
        if str::from_utf8(&self.common_name).is_err() {
            return Err(Error::new(
                "error creating certificate: its common name is not UTF-8",
            ));
        }
        let issuer = issuer.map(|issuer| issuer.as_issuer()).transpose()?;
        if issuer
            .as_ref()
            .is_some_and(|issuer| issuer.public_key != issuer.key.public())
        {
            return Err(Error::new(
                "error creating certificate: the CA's key does not match its certificate",
            ));
        }
        let subject = self.subject();
        let now = Timestamp::now();
        let (signer, issuer_name) = issuer
            .as_ref()
            .map_or((key, &subject), |issuer| (&issuer.key, &issuer.name));
        let issuer_key_id = issuer
            .as_ref()
            .and_then(|issuer| issuer.key_id.as_deref())
            .filter(|_| *issuer_name != subject);
        // Go counts in nanoseconds, and wraps after 292 years.
        let end = now
            .checked_add(SignedDuration::from_nanos(
                self.days.wrapping_mul(86_400_000_000_000),
            ))
            .map_err(Error::new)?;
        let body = sequence(|writer| {
            writer
                .next()
                .write_tagged(Tag::context(0), |writer| writer.write_u8(2));
            writer
                .next()
                .write_bigint_bytes(&rand::random::<[u8; 16]>(), true);
            signer.write_algorithm(writer.next(), true);
            writer.next().write_der(issuer_name);
            writer.next().write_sequence(|writer| {
                [now, end]
                    .into_iter()
                    .for_each(|time| write_time(writer.next(), time))
            });
            writer.next().write_der(&subject);
            writer.next().write_sequence(|writer| {
                key.write_algorithm(writer.next(), false);
                writer
                    .next()
                    .write_bitvec_bytes(key.public(), 8 * key.public().len());
            });
            writer.next().write_tagged(Tag::context(3), |writer| {
                writer.write_sequence(|writer| self.write_extensions(writer, key, issuer_key_id))
            });
        });
        let signature = signer.sign(&body)?;
        let der = sequence(|writer| {
            writer.next().write_der(&body);
            signer.write_algorithm(writer.next(), true);
            writer
                .next()
                .write_bitvec_bytes(&signature, 8 * signature.len());
        });
        Ok(Certificate {
            pem: to_pem("CERTIFICATE", der),
            key: key.to_pem(),
        })
    }

    fn subject(&self) -> Vec<u8> {
        let is_printable = self
            .common_name
            .iter()
            .all(|byte| byte.is_ascii_alphanumeric() || b" '()+,-./:=?".contains(byte));
        let attribute = sequence(|writer| {
            write_id(writer.next(), &[2, 5, 4, 3]);
            write_as(
                writer.next(),
                if is_printable {
                    tags::TAG_PRINTABLESTRING
                } else {
                    tags::TAG_UTF8STRING
                },
                &self.common_name,
            );
        });
        sequence(|writer| {
            if !self.common_name.is_empty() {
                writer
                    .next()
                    .write_set(|writer| writer.next().write_der(&attribute));
            }
        })
    }

    fn write_extensions(&self, writer: &mut DERWriterSeq, key: &Key, issuer_key_id: Option<&[u8]>) {
        let mut extension = |number: u64, is_critical: bool, content: Vec<u8>| {
            writer.next().write_sequence(|writer| {
                write_id(writer.next(), &[2, 5, 29, number]);
                if is_critical {
                    writer.next().write_bool(true);
                }
                writer.next().write_bytes(&content);
            })
        };
        // Digital signature and key encipherment, and for a CA certificate signing.
        let (usage, bits) = if self.is_authority {
            (0b1010_0100, 6)
        } else {
            (0b1010_0000, 3)
        };
        extension(
            15,
            true,
            yasna::construct_der(|writer| writer.write_bitvec_bytes(&[usage], bits)),
        );
        // Server and client authentication.
        extension(
            37,
            false,
            sequence(|writer| {
                (1..=2).for_each(|last| write_id(writer.next(), &[1, 3, 6, 1, 5, 5, 7, 3, last]))
            }),
        );
        extension(
            19,
            true,
            sequence(|writer| _ = self.is_authority.then(|| writer.next().write_bool(true))),
        );
        if self.is_authority {
            let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, key.public());
            extension(
                14,
                false,
                yasna::construct_der(|writer| writer.write_bytes(&digest.as_ref()[..20])),
            );
        }
        if let Some(id) = issuer_key_id {
            extension(
                35,
                false,
                sequence(|writer| write_as(writer.next(), Tag::context(0), id)),
            );
        }
        if !self.other_names.is_empty() {
            let names = sequence(|writer| {
                self.other_names
                    .iter()
                    .for_each(|(tag, name)| write_as(writer.next(), Tag::context(*tag), name))
            });
            extension(17, self.common_name.is_empty(), names);
        }
    }
}

fn sequence(write: impl FnOnce(&mut DERWriterSeq)) -> Vec<u8> {
    yasna::construct_der(|writer| writer.write_sequence(write))
}

fn write_as(writer: DERWriter, tag: Tag, content: &[u8]) {
    writer.write_tagged_implicit(tag, |writer| writer.write_bytes(content));
}

fn write_time(writer: DERWriter, time: Timestamp) {
    let text = time.strftime("%Y%m%d%H%M%SZ").to_string();
    match ("1950".."2050").contains(&text.as_str()) {
        true => write_as(writer, tags::TAG_UTCTIME, &text.as_bytes()[2..]),
        false => write_as(writer, tags::TAG_GENERALIZEDTIME, text.as_bytes()),
    }
}
