//! bcrypt hashes, and passwords by the Master Password algorithm.

use aws_lc_rs::hmac;

use crate::template::{Error, Result, Text, limits};

const BCRYPT_COST: u32 = 10;
const MAX_BCRYPT_BYTES: usize = 72;
const SCOPE: &[u8] = b"com.lyndir.masterpassword";

/// What one slow hash or one new key counts as.
pub const SLOW_STEPS: usize = 100_000;

pub fn bcrypt(password: &[u8]) -> Result<String> {
    if password.len() > MAX_BCRYPT_BYTES {
        return Ok(
            "failed to encrypt string with bcrypt: bcrypt: password length exceeds 72 bytes"
                .to_owned(),
        );
    }
    limits::spend(SLOW_STEPS)?;
    let hash = bcrypt::hash_with_salt(password, BCRYPT_COST, rand::random()).map_err(Error::new)?;
    Ok(hash.format_for_version(bcrypt::Version::TwoA))
}

/// The algorithm's patterns, in its order. Each letter names a set of characters.
fn patterns(kind: &[u8]) -> Option<&'static str> {
    Some(match kind {
        b"maximum" => "anoxxxxxxxxxxxxxxxxx axxxxxxxxxxxxxxxxxno",
        b"long" => {
            "CvcvnoCvcvCvcv CvcvCvcvnoCvcv CvcvCvcvCvcvno CvccnoCvcvCvcv CvccCvcvnoCvcv CvccCvcvCvcvno CvcvnoCvccCvcv \
             CvcvCvccnoCvcv CvcvCvccCvcvno CvcvnoCvcvCvcc CvcvCvcvnoCvcc CvcvCvcvCvccno CvccnoCvccCvcv CvccCvccnoCvcv \
             CvccCvccCvcvno CvcvnoCvccCvcc CvcvCvccnoCvcc CvcvCvccCvccno CvccnoCvcvCvcc CvccCvcvnoCvcc CvccCvcvCvccno"
        }
        b"medium" => "CvcnoCvc CvcCvcno",
        b"short" => "Cvcn",
        b"basic" => "aaanaaan aannaaan aaannaaa",
        b"pin" => "nnnn",
        _ => return None,
    })
}

fn characters(set: u8) -> &'static [u8] {
    const ALL: &[u8] = b"AEIOUaeiouBCDFGHJKLMNPQRSTVWXYZbcdfghjklmnpqrstvwxyz0123456789!@#$%^&*()";
    match set {
        b'v' => &ALL[5..10],
        b'C' => &ALL[10..31],
        b'c' => &ALL[31..52],
        b'a' => &ALL[..52],
        b'n' => &ALL[52..62],
        b'o' => b"@&%?,=[]_:-+*$#!'^~;()/.",
        _ => ALL,
    }
}

pub fn derive(
    counter: u32,
    kind: &Text,
    password: &[u8],
    user: &[u8],
    site: &[u8],
) -> Result<Vec<u8>> {
    let Some(patterns) = patterns(kind) else {
        return Ok([b"cannot find password template ", &**kind].concat());
    };
    limits::spend(SLOW_STEPS)?;
    let scoped = |name: &[u8]| [SCOPE, &(name.len() as u32).to_be_bytes(), name].concat();
    let mut key = [0; 64];
    scrypt::scrypt(
        password,
        &scoped(user),
        &scrypt::Params::new(15, 8, 2).map_err(Error::new)?,
        &mut key,
    )
    .map_err(Error::new)?;
    let seed = hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, &key),
        &[&scoped(site)[..], &counter.to_be_bytes()].concat(),
    );
    let patterns = Vec::from_iter(patterns.split(' '));
    let seed = seed.as_ref();
    let sets = patterns[usize::from(seed[0]) % patterns.len()]
        .bytes()
        .map(characters);
    Ok(sets
        .zip(&seed[1..])
        .map(|(set, choice)| set[usize::from(*choice) % set.len()])
        .collect())
}
