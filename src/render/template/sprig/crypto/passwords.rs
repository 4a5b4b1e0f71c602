//! Hashes passwords with bcrypt, and derives them by the Master Password algorithm. For bad input,
//! Sprig gives a message as the result and does not fail.

use aws_lc_rs::hmac;

use super::cost;
use crate::template::{Error, Result, limits};

/// The default cost of Go's bcrypt package.
const BCRYPT_COST: u32 = 10;
const MAX_BCRYPT_PASSWORD_BYTES: usize = 72;

// The Master Password algorithm fixes these.
const SCOPE: &[u8] = b"com.lyndir.masterpassword";
const SCRYPT_LOG_N: u8 = 15;
const SCRYPT_R: u32 = 8;
const SCRYPT_P: u32 = 2;
const MASTER_KEY_BYTES: usize = 64;

/// Implements `bcrypt`.
pub fn bcrypt(password: &[u8]) -> Result<String> {
    if password.len() > MAX_BCRYPT_PASSWORD_BYTES {
        let message =
            "failed to encrypt string with bcrypt: bcrypt: password length exceeds 72 bytes";
        return Ok(message.to_owned());
    }
    limits::spend_steps(cost::PASSWORD_HASH)?;
    let hash = bcrypt::hash_with_salt(password, BCRYPT_COST, rand::random()).map_err(Error::new)?;
    Ok(hash.format_for_version(bcrypt::Version::TwoA))
}

/// Implements `htpasswd`, which makes one line of an Apache password file.
pub fn htpasswd(user: &[u8], password: &[u8]) -> Result<Vec<u8>> {
    if user.contains(&b':') {
        return Ok([b"invalid username: ", user].concat());
    }
    Ok([user, b":", bcrypt(password)?.as_bytes()].concat())
}

/// Implements `derivePassword`. The same arguments always give the same password. `kind` chooses
/// its length and its characters.
pub fn derive(
    counter: u32,
    kind: &[u8],
    master_password: &[u8],
    user: &[u8],
    site: &[u8],
) -> Result<Vec<u8>> {
    let Some(patterns) = patterns_of(kind) else {
        return Ok([b"cannot find password template ", kind].concat());
    };
    limits::spend_steps(cost::PASSWORD_HASH)?;

    let master_key = master_key(master_password, user)?;
    let message = [&with_scope(site)[..], &counter.to_be_bytes()].concat();
    let seed = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &master_key), &message);
    let seed = seed.as_ref();

    // The seed's first byte chooses the pattern, and each further byte chooses one character.
    let pattern = choose(patterns, seed[0]);
    let choices = pattern.bytes().zip(&seed[1..]);
    let password = choices.map(|(class, byte)| choose(characters_of(class), *byte));
    Ok(password.collect())
}

fn master_key(master_password: &[u8], user: &[u8]) -> Result<[u8; MASTER_KEY_BYTES]> {
    let params = scrypt::Params::new(SCRYPT_LOG_N, SCRYPT_R, SCRYPT_P).map_err(Error::new)?;
    let mut key = [0; MASTER_KEY_BYTES];
    scrypt::scrypt(master_password, &with_scope(user), &params, &mut key).map_err(Error::new)?;
    Ok(key)
}

/// Puts the algorithm's scope and the name's length before `name`.
fn with_scope(name: &[u8]) -> Vec<u8> {
    [SCOPE, &(name.len() as u32).to_be_bytes(), name].concat()
}

fn choose<T: Copy>(options: &[T], seed_byte: u8) -> T {
    options[usize::from(seed_byte) % options.len()]
}

/// Returns the patterns for a kind of password, in the order that the algorithm fixes. Each letter
/// of a pattern names a class of characters.
fn patterns_of(kind: &[u8]) -> Option<&'static [&'static str]> {
    let patterns: &[&str] = match kind {
        b"maximum" => &["anoxxxxxxxxxxxxxxxxx", "axxxxxxxxxxxxxxxxxno"],
        b"long" => &[
            "CvcvnoCvcvCvcv",
            "CvcvCvcvnoCvcv",
            "CvcvCvcvCvcvno",
            "CvccnoCvcvCvcv",
            "CvccCvcvnoCvcv",
            "CvccCvcvCvcvno",
            "CvcvnoCvccCvcv",
            "CvcvCvccnoCvcv",
            "CvcvCvccCvcvno",
            "CvcvnoCvcvCvcc",
            "CvcvCvcvnoCvcc",
            "CvcvCvcvCvccno",
            "CvccnoCvccCvcv",
            "CvccCvccnoCvcv",
            "CvccCvccCvcvno",
            "CvcvnoCvccCvcc",
            "CvcvCvccnoCvcc",
            "CvcvCvccCvccno",
            "CvccnoCvcvCvcc",
            "CvccCvcvnoCvcc",
            "CvccCvcvCvccno",
        ],
        b"medium" => &["CvcnoCvc", "CvcCvcno"],
        b"short" => &["Cvcn"],
        b"basic" => &["aaanaaan", "aannaaan", "aaannaaa"],
        b"pin" => &["nnnn"],
        _ => return None,
    };
    Some(patterns)
}

/// Returns the characters of a class, in the order that the algorithm fixes.
fn characters_of(class: u8) -> &'static [u8] {
    match class {
        b'v' => b"aeiou",
        b'C' => b"BCDFGHJKLMNPQRSTVWXYZ",
        b'c' => b"bcdfghjklmnpqrstvwxyz",
        b'a' => b"AEIOUaeiouBCDFGHJKLMNPQRSTVWXYZbcdfghjklmnpqrstvwxyz",
        b'n' => b"0123456789",
        b'o' => b"@&%?,=[]_:-+*$#!'^~;()/.",
        // This is the class `x`.
        _ => b"AEIOUaeiouBCDFGHJKLMNPQRSTVWXYZbcdfghjklmnpqrstvwxyz0123456789!@#$%^&*()",
    }
}
