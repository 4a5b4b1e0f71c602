//! Private keys: makes them, signs with them, and reads and writes the PEM forms that Sprig uses.
//!
//! Any key can be read from PKCS #8. As in Sprig, an RSA key is written as PKCS #1, an ECDSA key as
//! SEC 1, and only an Ed25519 key as PKCS #8.

use std::fmt::Display;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{
    self, EcdsaKeyPair, EcdsaSigningAlgorithm, Ed25519KeyPair, KeyPair, RsaKeyPair,
};
use yasna::models::ObjectIdentifier;
use yasna::{ASN1Result, BERReader, DERWriter, Tag};

use super::cost;
use super::der::{self, Oid, oid};
use crate::template::{Error, Result, Text, limits};

// These are the labels of the PEM blocks.
const PKCS8_LABEL: &str = "PRIVATE KEY";
const PKCS1_LABEL: &str = "RSA PRIVATE KEY";
const SEC1_LABEL: &str = "EC PRIVATE KEY";
const DSA_LABEL: &str = "DSA PRIVATE KEY";

// Each format starts with its version number.
const PKCS8_VERSION: u8 = 0;
const SEC1_VERSION: u8 = 1;
const DSA_VERSION: u8 = 0;

// These are the tags of SEC 1's optional fields.
const SEC1_CURVE_TAG: u64 = 0;
const SEC1_PUBLIC_KEY_TAG: u64 = 1;

const ED25519_SEED_BYTES: usize = 32;

/// An elliptic curve, with the signature algorithm that Go uses for it.
pub struct Curve {
    oid: Oid,
    signature_oid: Oid,
    algorithm: &'static EcdsaSigningAlgorithm,
}

static P256: Curve = Curve {
    oid: oid::P256,
    signature_oid: oid::ECDSA_WITH_SHA256,
    algorithm: &signature::ECDSA_P256_SHA256_ASN1_SIGNING,
};

static P384: Curve = Curve {
    oid: oid::P384,
    signature_oid: oid::ECDSA_WITH_SHA384,
    algorithm: &signature::ECDSA_P384_SHA384_ASN1_SIGNING,
};

/// A key that can sign certificates. Each variant keeps the secret in the form that is written out.
pub enum PrivateKey {
    Rsa {
        pair: RsaKeyPair,
        pkcs1_der: Vec<u8>,
    },
    Ecdsa {
        pair: EcdsaKeyPair,
        scalar: Vec<u8>,
        curve: &'static Curve,
    },
    Ed25519 {
        pair: Ed25519KeyPair,
        seed: Vec<u8>,
    },
}

/// Implements `genPrivateKey`. As in Sprig, an unknown algorithm gives a message as the result.
pub fn generate_pem(algorithm: &[u8]) -> Result<Text> {
    let key = match algorithm {
        b"" | b"rsa" => PrivateKey::generate_rsa(KeySize::Rsa4096, cost::RSA_4096_KEY)?,
        b"ecdsa" => PrivateKey::generate_ecdsa()?,
        b"ed25519" => PrivateKey::from_seed(rand::random::<[u8; ED25519_SEED_BYTES]>().into())?,
        b"dsa" => return generate_dsa_pem(),
        _ => return Ok([b"Unknown type ", algorithm].concat().into()),
    };
    Ok(key.to_pem())
}

/// Makes a DSA key in OpenSSL's format. It is no [`PrivateKey`], because nothing signs with one.
fn generate_dsa_pem() -> Result<Text> {
    limits::spend_steps(cost::DSA_KEY)?;
    let mut generator = rand::rng();
    let Ok(parameters) = limits::with_clock_paused(|| {
        let size = dsa::KeySize::DSA_2048_256;
        dsa::Components::try_generate_from_rng_with_key_size(&mut generator, size)
    });
    let Ok(key) =
        dsa::SigningKey::try_generate_from_rng_with_components(&mut generator, parameters.clone());

    let numbers = [
        parameters.p().to_be_bytes(),
        parameters.q().to_be_bytes(),
        parameters.g().to_be_bytes(),
        key.verifying_key().y().to_be_bytes(),
        key.x().to_be_bytes(),
    ];
    let der = der::sequence(|writer| {
        writer.next().write_u8(DSA_VERSION);
        for number in &numbers {
            let is_positive = true;
            writer.next().write_bigint_bytes(number, is_positive);
        }
    });
    Ok(der::to_pem(DSA_LABEL, der))
}

fn unusable_key(problem: impl Display) -> Error {
    Error::new(format!(
        "parsing private key: {problem}; \
         RSA of 2048 to 8192 bits, P-256, P-384 and Ed25519 can be used"
    ))
}

impl PrivateKey {
    /// Makes the key for a certificate whose template gave none.
    pub fn for_certificate() -> Result<Self> {
        Self::generate_rsa(KeySize::Rsa2048, cost::RSA_2048_KEY)
    }

    /// The key costs `steps` and no time, for the reason that the `cost` module gives.
    fn generate_rsa(size: KeySize, steps: usize) -> Result<Self> {
        limits::spend_steps(steps)?;
        let pkcs8 = limits::with_clock_paused(|| RsaKeyPair::generate(size)?.as_der())
            .map_err(|_| Error::new("cannot generate an RSA key"))?;
        Self::from_pkcs8(pkcs8.as_ref())
    }

    fn generate_ecdsa() -> Result<Self> {
        let pkcs8 = EcdsaKeyPair::generate_pkcs8(P256.algorithm, &SystemRandom::new());
        Self::from_pkcs8(pkcs8.map_err(unusable_key)?.as_ref())
    }

    /// Reads the first PEM block of `text`.
    pub fn from_pem(text: &[u8]) -> Result<Self> {
        let block = pem::parse(text)
            .map_err(|_| Error::new("parsing private key: no PEM data in input"))?;
        match block.tag() {
            PKCS8_LABEL => Self::from_pkcs8(block.contents()),
            PKCS1_LABEL => Self::from_pkcs1(block.contents()),
            SEC1_LABEL => Self::from_sec1(block.contents(), None),
            label => Err(unusable_key(format!("the PEM block is of type {label}"))),
        }
    }

    fn from_pkcs8(der: &[u8]) -> Result<Self> {
        let pkcs8 = yasna::parse_der(der, Pkcs8Key::read).map_err(unusable_key)?;
        match &pkcs8.algorithm.components()[..] {
            oid::RSA_ENCRYPTION => Self::from_pkcs1(&pkcs8.key_der),
            oid::EC_PUBLIC_KEY => {
                let curve = pkcs8
                    .parameters_der
                    .and_then(|der| yasna::decode_der(&der).ok());
                Self::from_sec1(&pkcs8.key_der, curve)
            }
            oid::ED25519 => {
                Self::from_seed(yasna::decode_der(&pkcs8.key_der).map_err(unusable_key)?)
            }
            _ => Err(unusable_key("unknown algorithm")),
        }
    }

    fn from_pkcs1(der: &[u8]) -> Result<Self> {
        Ok(Self::Rsa {
            pair: RsaKeyPair::from_der(der).map_err(unusable_key)?,
            pkcs1_der: der.to_vec(),
        })
    }

    /// `outer_curve` is the curve that the enclosing PKCS #8 names. It wins over the key's own.
    fn from_sec1(der: &[u8], outer_curve: Option<ObjectIdentifier>) -> Result<Self> {
        let sec1 = yasna::parse_der(der, Sec1Key::read).map_err(unusable_key)?;
        let curve_oid = outer_curve.or(sec1.curve);
        let curve = match curve_oid.as_ref().map(|curve| &curve.components()[..]) {
            Some(oid::P256) => &P256,
            Some(oid::P384) => &P384,
            _ => return Err(unusable_key("unknown curve")),
        };
        // The library checks the public key, or computes it if the text leaves it out.
        let pair = EcdsaKeyPair::from_private_key_der(curve.algorithm, der);
        Ok(Self::Ecdsa {
            pair: pair.map_err(unusable_key)?,
            scalar: sec1.scalar,
            curve,
        })
    }

    fn from_seed(seed: Vec<u8>) -> Result<Self> {
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(unusable_key)?;
        Ok(Self::Ed25519 { pair, seed })
    }

    /// Writes the key in the form that Sprig uses for its algorithm.
    pub fn to_pem(&self) -> Text {
        match self {
            Self::Rsa { pkcs1_der, .. } => der::to_pem(PKCS1_LABEL, pkcs1_der.clone()),
            Self::Ecdsa { scalar, curve, .. } => {
                let sec1 = der::sequence(|writer| {
                    writer.next().write_u8(SEC1_VERSION);
                    writer.next().write_bytes(scalar);
                    writer
                        .next()
                        .write_tagged(Tag::context(SEC1_CURVE_TAG), |writer| {
                            der::write_oid(writer, curve.oid);
                        });
                    writer
                        .next()
                        .write_tagged(Tag::context(SEC1_PUBLIC_KEY_TAG), |writer| {
                            der::write_bit_string(writer, self.public_key());
                        });
                });
                der::to_pem(SEC1_LABEL, sec1)
            }
            Self::Ed25519 { seed, .. } => {
                let pkcs8 = der::sequence(|writer| {
                    writer.next().write_u8(PKCS8_VERSION);
                    self.write_key_algorithm(writer.next());
                    writer.next().write_bytes(&yasna::encode_der(seed));
                });
                der::to_pem(PKCS8_LABEL, pkcs8)
            }
        }
    }

    /// Returns the public key, as a certificate's `subjectPublicKey` holds it.
    pub fn public_key(&self) -> &[u8] {
        match self {
            Self::Rsa { pair, .. } => pair.public_key().as_ref(),
            Self::Ecdsa { pair, .. } => pair.public_key().as_ref(),
            Self::Ed25519 { pair, .. } => pair.public_key().as_ref(),
        }
    }

    /// Writes the `AlgorithmIdentifier` of the key itself.
    pub fn write_key_algorithm(&self, writer: DERWriter) {
        writer.write_sequence(|writer| match self {
            Self::Rsa { .. } => {
                der::write_oid(writer.next(), oid::RSA_ENCRYPTION);
                writer.next().write_null();
            }
            Self::Ecdsa { curve, .. } => {
                der::write_oid(writer.next(), oid::EC_PUBLIC_KEY);
                der::write_oid(writer.next(), curve.oid);
            }
            Self::Ed25519 { .. } => der::write_oid(writer.next(), oid::ED25519),
        });
    }

    /// Writes the `AlgorithmIdentifier` of the signatures that [`Self::sign`] makes.
    pub fn write_signature_algorithm(&self, writer: DERWriter) {
        writer.write_sequence(|writer| match self {
            Self::Rsa { .. } => {
                der::write_oid(writer.next(), oid::SHA256_WITH_RSA);
                writer.next().write_null();
            }
            Self::Ecdsa { curve, .. } => der::write_oid(writer.next(), curve.signature_oid),
            Self::Ed25519 { .. } => der::write_oid(writer.next(), oid::ED25519),
        });
    }

    /// Signs `message`, and returns the signature as a certificate holds it.
    pub fn sign(&self, message: &[u8]) -> Result<Vec<u8>> {
        let random = SystemRandom::new();
        let cannot_sign = |_| Error::new("cannot sign with this key");
        match self {
            Self::Rsa { pair, .. } => {
                let mut signature = vec![0; pair.public_modulus_len()];
                pair.sign(
                    &signature::RSA_PKCS1_SHA256,
                    &random,
                    message,
                    &mut signature,
                )
                .map_err(cannot_sign)?;
                Ok(signature)
            }
            Self::Ecdsa { pair, .. } => {
                let signature = pair.sign(&random, message).map_err(cannot_sign)?;
                Ok(signature.as_ref().to_vec())
            }
            Self::Ed25519 { pair, .. } => Ok(pair.sign(message).as_ref().to_vec()),
        }
    }
}

/// The fields of PKCS #8's `PrivateKeyInfo` (RFC 5208), which wraps a key of any algorithm.
struct Pkcs8Key {
    algorithm: ObjectIdentifier,
    /// The algorithm's parameters. For ECDSA they name the curve.
    parameters_der: Option<Vec<u8>>,
    /// The key in its algorithm's own format.
    key_der: Vec<u8>,
}

impl Pkcs8Key {
    fn read(reader: BERReader) -> ASN1Result<Self> {
        reader.read_sequence(|reader| {
            let _version = reader.next().read_u8()?;
            let (algorithm, parameters_der) = reader.next().read_sequence(|reader| {
                let algorithm = reader.next().read_oid()?;
                Ok((algorithm, reader.read_optional(|reader| reader.read_der())?))
            })?;
            let key_der = reader.next().read_bytes()?;
            // Attributes and a public key may follow, and are not needed.
            while reader.read_optional(|reader| reader.read_der())?.is_some() {}
            Ok(Self {
                algorithm,
                parameters_der,
                key_der,
            })
        })
    }
}

/// The fields of SEC 1's `ECPrivateKey` (RFC 5915).
struct Sec1Key {
    scalar: Vec<u8>,
    /// A key inside PKCS #8 usually leaves this out.
    curve: Option<ObjectIdentifier>,
}

impl Sec1Key {
    fn read(reader: BERReader) -> ASN1Result<Self> {
        reader.read_sequence(|reader| {
            let _version = reader.next().read_u8()?;
            let scalar = reader.next().read_bytes()?;
            let curve = reader.read_optional(|reader| {
                reader.read_tagged(Tag::context(SEC1_CURVE_TAG), |reader| reader.read_oid())
            })?;
            let _public_key = reader.read_optional(|reader| reader.read_der())?;
            Ok(Self { scalar, curve })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::template::ErrorCause;

    #[test]
    fn a_loop_of_rsa_keys_stops_at_the_step_limit() {
        let third_key_error = limits::confine(|| {
            limits::reset_budget(2 * cost::RSA_2048_KEY as u64);
            PrivateKey::for_certificate().unwrap();
            PrivateKey::for_certificate().unwrap();
            PrivateKey::for_certificate().err()
        });
        let error = third_key_error.unwrap().expect("the third key is refused");
        assert_eq!(error.cause(), ErrorCause::LimitExceeded);
    }

    /// Writes a P-256 key in SEC 1, whose curve and public key are optional.
    fn sec1(scalar: &[u8], curve: Option<Oid>, public_key: Option<&[u8]>) -> Vec<u8> {
        der::sequence(|writer| {
            writer.next().write_u8(SEC1_VERSION);
            writer.next().write_bytes(scalar);
            if let Some(curve) = curve {
                let tag = Tag::context(SEC1_CURVE_TAG);
                writer
                    .next()
                    .write_tagged(tag, |writer| der::write_oid(writer, curve));
            }
            if let Some(public_key) = public_key {
                let tag = Tag::context(SEC1_PUBLIC_KEY_TAG);
                writer
                    .next()
                    .write_tagged(tag, |writer| der::write_bit_string(writer, public_key));
            }
        })
    }

    #[test]
    fn an_ecdsa_key_may_omit_its_public_key_but_not_have_a_wrong_one() {
        let key = PrivateKey::generate_ecdsa().unwrap();
        let PrivateKey::Ecdsa { scalar, .. } = &key else {
            panic!("the key is not ECDSA");
        };
        let p256 = ObjectIdentifier::from_slice(oid::P256);

        let alone = PrivateKey::from_sec1(&sec1(scalar, Some(oid::P256), None), None);
        assert_eq!(alone.unwrap().to_pem(), key.to_pem());

        let inside_pkcs8 = PrivateKey::from_sec1(&sec1(scalar, None, None), Some(p256));
        assert_eq!(inside_pkcs8.unwrap().to_pem(), key.to_pem());

        let other_key = PrivateKey::generate_ecdsa().unwrap();
        let mismatched = sec1(scalar, Some(oid::P256), Some(other_key.public_key()));
        assert!(PrivateKey::from_sec1(&mismatched, None).is_err());
    }
}
