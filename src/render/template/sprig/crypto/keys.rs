//! Private keys: made, read and written in the PEM forms that Sprig uses, and used to sign.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{
    self, EcdsaKeyPair, EcdsaSigningAlgorithm, Ed25519KeyPair, KeyPair, RsaKeyPair,
};
use yasna::models::ObjectIdentifier;
use yasna::{ASN1Result, BERReader, DERWriter, Tag};

use super::passwords::SLOW_STEPS;
use crate::template::{Error, Result, Text, limits};

const RSA: &[u64] = &[1, 2, 840, 113549, 1, 1, 1];
const RSA_WITH_SHA256: &[u64] = &[1, 2, 840, 113549, 1, 1, 11];
const ELLIPTIC: &[u64] = &[1, 2, 840, 10045, 2, 1];
const ED25519: &[u64] = &[1, 3, 101, 112];

pub struct Curve {
    id: &'static [u64],
    signature_id: &'static [u64],
    algorithm: &'static EcdsaSigningAlgorithm,
}

static CURVES: [Curve; 2] = [
    Curve {
        id: &[1, 2, 840, 10045, 3, 1, 7],
        signature_id: &[1, 2, 840, 10045, 4, 3, 2],
        algorithm: &signature::ECDSA_P256_SHA256_ASN1_SIGNING,
    },
    Curve {
        id: &[1, 3, 132, 0, 34],
        signature_id: &[1, 2, 840, 10045, 4, 3, 3],
        algorithm: &signature::ECDSA_P384_SHA384_ASN1_SIGNING,
    },
];

/// Each with the secret in the form in which it is written.
pub enum Key {
    Rsa(RsaKeyPair, Vec<u8>),
    Elliptic(EcdsaKeyPair, Vec<u8>, &'static Curve),
    Edwards(Ed25519KeyPair, Vec<u8>),
}

pub fn write_id(writer: DERWriter, id: &[u64]) {
    writer.write_oid(&ObjectIdentifier::from_slice(id));
}

pub fn to_pem(label: &str, der: Vec<u8>) -> Text {
    pem::encode_config(
        &pem::Pem::new(label, der),
        pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF),
    )
    .into()
}

fn unusable(problem: impl std::fmt::Display) -> Error {
    Error::new(format!(
        "parsing private key: {problem}; RSA of 2048 to 8192 bits, P-256, P-384 and Ed25519 can be used"
    ))
}

pub fn generate(kind: &Text) -> Result<Text> {
    let key = match &**kind {
        b"" | b"rsa" => Key::rsa(KeySize::Rsa4096)?,
        b"ecdsa" => Key::from_pkcs8(
            EcdsaKeyPair::generate_pkcs8(CURVES[0].algorithm, &SystemRandom::new())
                .map_err(unusable)?
                .as_ref(),
        )?,
        b"ed25519" => Key::from_seed(rand::random::<[u8; 32]>().into())?,
        b"dsa" => return dsa(),
        _ => return Ok([b"Unknown type ", &**kind].concat().into()),
    };
    Ok(key.to_pem())
}

fn dsa() -> Result<Text> {
    // The search takes ten times as long with bad luck as with good, so it is limited by a count and not by the clock.
    limits::spend(100 * SLOW_STEPS)?;
    let search = || {
        dsa::Components::try_generate_from_rng_with_key_size(
            &mut rand::rng(),
            dsa::KeySize::DSA_2048_256,
        )
    };
    let Ok(group) = limits::off_the_clock(search);
    let Ok(key) =
        dsa::SigningKey::try_generate_from_rng_with_components(&mut rand::rng(), group.clone());
    let numbers = [
        &**group.p(),
        &**group.q(),
        &**group.g(),
        &**key.verifying_key().y(),
        &**key.x(),
    ];
    let der = yasna::construct_der(|writer| {
        writer.write_sequence(|writer| {
            writer.next().write_u8(0);
            numbers.iter().for_each(|number| {
                writer
                    .next()
                    .write_bigint_bytes(&number.to_be_bytes(), true)
            });
        })
    });
    Ok(to_pem("DSA PRIVATE KEY", der))
}

fn tagged<T>(
    reader: BERReader,
    tag: u64,
    read: impl FnOnce(BERReader) -> ASN1Result<T>,
) -> ASN1Result<T> {
    reader.read_tagged(Tag::context(tag), read)
}

impl Key {
    /// The time that the search for primes takes is a matter of luck, so a key costs a fixed
    /// number of steps and no time.
    pub fn rsa(size: KeySize) -> Result<Self> {
        limits::spend(match size {
            KeySize::Rsa2048 => 2 * SLOW_STEPS,
            _ => 25 * SLOW_STEPS,
        })?;
        let pkcs8 = limits::off_the_clock(|| RsaKeyPair::generate(size)?.as_der())
            .map_err(|_| Error::new("cannot generate an RSA key"))?;
        Self::from_pkcs8(pkcs8.as_ref())
    }

    pub fn parse(text: &[u8]) -> Result<Self> {
        let block = pem::parse(text)
            .map_err(|_| Error::new("parsing private key: no PEM data in input"))?;
        match block.tag() {
            "PRIVATE KEY" => Self::from_pkcs8(block.contents()),
            "RSA PRIVATE KEY" => Self::from_pkcs1(block.contents()),
            "EC PRIVATE KEY" => Self::from_sec1(block.contents(), None),
            label => Err(unusable(format!("the PEM block is of type {label}"))),
        }
    }

    fn from_pkcs1(der: &[u8]) -> Result<Self> {
        Ok(Self::Rsa(
            RsaKeyPair::from_der(der).map_err(unusable)?,
            der.to_vec(),
        ))
    }

    fn from_seed(seed: Vec<u8>) -> Result<Self> {
        Ok(Self::Edwards(
            Ed25519KeyPair::from_seed_unchecked(&seed).map_err(unusable)?,
            seed,
        ))
    }

    fn from_sec1(der: &[u8], curve: Option<ObjectIdentifier>) -> Result<Self> {
        let (secret, named, (public, _)) = yasna::parse_der(der, |reader| {
            reader.read_sequence(|reader| {
                reader.next().read_u8()?;
                let secret = reader.next().read_bytes()?;
                let named =
                    reader.read_optional(|reader| tagged(reader, 0, |reader| reader.read_oid()))?;
                Ok((
                    secret,
                    named,
                    tagged(reader.next(), 1, |reader| reader.read_bitvec_bytes())?,
                ))
            })
        })
        .map_err(unusable)?;
        let curve = curve
            .or(named)
            .and_then(|id| CURVES.iter().find(|curve| id.components() == curve.id));
        let curve = curve.ok_or_else(|| unusable("unknown curve"))?;
        let pair = EcdsaKeyPair::from_private_key_and_public_key(curve.algorithm, &secret, &public);
        Ok(Self::Elliptic(pair.map_err(unusable)?, secret, curve))
    }

    fn from_pkcs8(der: &[u8]) -> Result<Self> {
        let ((algorithm, parameter), inner) = yasna::parse_der(der, |reader| {
            reader.read_sequence(|reader| {
                reader.next().read_u8()?;
                let algorithm = reader.next().read_sequence(|reader| {
                    Ok((
                        reader.next().read_oid()?,
                        reader.read_optional(|reader| reader.read_der())?,
                    ))
                })?;
                let inner = reader.next().read_bytes()?;
                while reader.read_optional(|reader| reader.read_der())?.is_some() {}
                Ok((algorithm, inner))
            })
        })
        .map_err(unusable)?;
        match &algorithm.components()[..] {
            RSA => Self::from_pkcs1(&inner),
            ELLIPTIC => Self::from_sec1(
                &inner,
                parameter.and_then(|der| yasna::decode_der(&der).ok()),
            ),
            ED25519 => Self::from_seed(yasna::decode_der(&inner).map_err(unusable)?),
            _ => Err(unusable("unknown algorithm")),
        }
    }

    pub fn to_pem(&self) -> Text {
        let sequence = |write: &dyn Fn(&mut yasna::DERWriterSeq)| {
            yasna::construct_der(|writer| writer.write_sequence(write))
        };
        match self {
            Self::Rsa(_, der) => to_pem("RSA PRIVATE KEY", der.clone()),
            Self::Elliptic(_, secret, curve) => to_pem(
                "EC PRIVATE KEY",
                sequence(&|writer| {
                    writer.next().write_u8(1);
                    writer.next().write_bytes(secret);
                    writer
                        .next()
                        .write_tagged(Tag::context(0), |writer| write_id(writer, curve.id));
                    writer.next().write_tagged(Tag::context(1), |writer| {
                        writer.write_bitvec_bytes(self.public(), 8 * self.public().len())
                    });
                }),
            ),
            Self::Edwards(_, seed) => to_pem(
                "PRIVATE KEY",
                sequence(&|writer| {
                    writer.next().write_u8(0);
                    self.write_algorithm(writer.next(), false);
                    writer.next().write_bytes(&yasna::encode_der(seed));
                }),
            ),
        }
    }

    pub fn public(&self) -> &[u8] {
        match self {
            Self::Rsa(pair, _) => pair.public_key().as_ref(),
            Self::Elliptic(pair, ..) => pair.public_key().as_ref(),
            Self::Edwards(pair, _) => pair.public_key().as_ref(),
        }
    }

    /// That of the key itself, or of its signatures.
    pub fn write_algorithm(&self, writer: DERWriter, of_signatures: bool) {
        writer.write_sequence(|writer| match self {
            Self::Rsa(..) => {
                write_id(
                    writer.next(),
                    if of_signatures { RSA_WITH_SHA256 } else { RSA },
                );
                writer.next().write_null();
            }
            Self::Elliptic(.., curve) if of_signatures => {
                write_id(writer.next(), curve.signature_id)
            }
            Self::Elliptic(.., curve) => [ELLIPTIC, curve.id]
                .iter()
                .for_each(|id| write_id(writer.next(), id)),
            Self::Edwards(..) => write_id(writer.next(), ED25519),
        });
    }

    pub fn sign(&self, message: &[u8]) -> Result<Vec<u8>> {
        let signature = match self {
            Self::Rsa(pair, _) => {
                let mut signature = vec![0; pair.public_modulus_len()];
                pair.sign(
                    &signature::RSA_PKCS1_SHA256,
                    &SystemRandom::new(),
                    message,
                    &mut signature,
                )
                .map(|()| signature)
            }
            Self::Elliptic(pair, ..) => pair
                .sign(&SystemRandom::new(), message)
                .map(|signature| signature.as_ref().to_vec()),
            Self::Edwards(pair, _) => Ok(pair.sign(message).as_ref().to_vec()),
        };
        signature.map_err(|_| Error::new("cannot sign with this key"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::template::Cause;

    #[test]
    fn a_loop_of_rsa_keys_stops_at_the_step_limit() {
        let outcome = limits::confine(|| {
            limits::start_afresh(5 * SLOW_STEPS as u64);
            [(); 3].map(|()| Key::rsa(KeySize::Rsa2048).err().map(|error| error.cause()))
        });
        assert_eq!(outcome.unwrap(), [None, None, Some(Cause::Limit)]);
    }
}
