//! A release's payload: the part of it that can be large, secret, and different on every cluster.
//!
//! What remains of a release without it is small, and is usually the same across a fleet. The hub
//! therefore stores the two apart, and sends a site only the payloads that it lacks.

use std::io::{Read, Write};
use std::mem::take;

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use serde::{Deserialize, Serialize};

use crate::{
    Invalid, MAX_ASSIGNMENT_BYTES, ObjectsById, Patch, Release, ReleaseContent, Sensitive, Values,
    is_default,
};

/// In `checked_state`, what follows this character depends on values, and belongs to the payload.
pub const CHECKED_VALUES_SEPARATOR: char = '/';

/// One change compresses a payload for every cluster, so the level is a quick one.
const COMPRESSION: Compression = Compression::new(2);

/// The values or plain objects of a release, with its patches and its secret texts. Its JSON is
/// stored, hashed and sent, so the names and the order of the fields are fixed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReleasePayload {
    #[serde(skip_serializing_if = "is_default")]
    pub values: Values,
    #[serde(skip_serializing_if = "is_default")]
    pub objects: Sensitive<ObjectsById>,
    #[serde(skip_serializing_if = "is_default")]
    pub patches: Sensitive<Vec<Patch>>,
    #[serde(skip_serializing_if = "is_default")]
    pub secrets: Option<Sensitive<Vec<String>>>,
    /// The end of the release's `checked_state`.
    #[serde(skip_serializing_if = "is_default")]
    pub checked_values: String,
}

impl ReleasePayload {
    /// Returns the payload's JSON. Equal payloads give equal bytes.
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a payload has only strings as keys")
    }

    /// Returns the form in which a payload is sent.
    pub fn pack(&self) -> Vec<u8> {
        deflate(&self.to_json())
    }

    /// Reads what [`Self::pack`] gave. The error quotes nothing of it.
    pub fn unpack(packed: &[u8]) -> Result<Self, Invalid> {
        serde_json::from_slice(&inflate(packed)?)
            .map_err(|_| Invalid("a release's payload cannot be read".to_owned()))
    }
}

/// Compresses bytes as a raw DEFLATE stream.
pub fn deflate(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = DeflateEncoder::new(Vec::new(), COMPRESSION);
    encoder
        .write_all(bytes)
        .and_then(|()| encoder.finish())
        .expect("writing to memory does not fail")
}

/// Undoes [`deflate`]. JSON's escapes can make a text several times as long, so the limit is four
/// times that of an assignment.
pub fn inflate(packed: &[u8]) -> Result<Vec<u8>, Invalid> {
    let limit = 4 * MAX_ASSIGNMENT_BYTES;
    let mut bytes = Vec::new();
    DeflateDecoder::new(packed)
        .take(limit as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| Invalid(format!("compressed data cannot be read: {error}")))?;
    if bytes.len() > limit {
        let mebibytes = limit >> 20;
        return Err(Invalid(format!(
            "compressed data is over the limit of {mebibytes} MiB"
        )));
    }
    Ok(bytes)
}

/// Returns the ids of `objects`, each with `text` in place of its own.
pub fn objects_with_text(objects: &ObjectsById, text: &str) -> ObjectsById {
    let ids = objects.keys().cloned();
    ids.map(|id| (id, text.to_owned())).collect()
}

impl Release {
    /// Takes the payload out. A release of plain objects keeps their ids, with empty texts.
    pub fn take_payload(&mut self) -> ReleasePayload {
        let mut payload = ReleasePayload {
            patches: take(&mut self.patches),
            secrets: self.secrets.take(),
            ..ReleasePayload::default()
        };
        match &mut self.content {
            ReleaseContent::Chart { values, .. } => payload.values = take(values),
            ReleaseContent::Objects(objects) => {
                payload.objects = Sensitive::new(objects.by_id().clone());
                *objects = objects.with_objects(objects_with_text(objects.by_id(), ""));
            }
        }
        let checked_state = &mut self.options.checked_state;
        if let Some(position) = checked_state.find(CHECKED_VALUES_SEPARATOR) {
            payload.checked_values = checked_state.split_off(position + 1);
        }
        payload
    }

    /// Puts back what [`Self::take_payload`] took out.
    pub fn put_payload(&mut self, payload: ReleasePayload) {
        match &mut self.content {
            ReleaseContent::Chart { values, .. } => *values = payload.values,
            ReleaseContent::Objects(objects) => {
                *objects = objects.with_objects(payload.objects.into_inner());
            }
        }
        self.patches = payload.patches;
        self.secrets = payload.secrets;
        self.options.checked_state.push_str(&payload.checked_values);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ChartRef, Digest, PlainObjects, ReleaseKey};

    #[test]
    fn a_release_is_whole_again_after_its_payload_was_packed() {
        let chart = ChartRef {
            name: "web".to_owned(),
            version: "1.0.0".to_owned(),
            digest: Digest::of(b"web"),
            size: 1,
        };
        let by_id = ObjectsById::from([("Pod ns/a".to_owned(), "hunter2".to_owned())]);
        for content in [
            ReleaseContent::chart(chart.clone(), Values::new("a: hunter2".to_owned())),
            ReleaseContent::Objects(PlainObjects::new(by_id, chart)),
        ] {
            let key = ReleaseKey::parse("ns", "web").unwrap();
            let mut whole = Release::new(key, "p".parse().unwrap(), content);
            whole.secrets = Some(Sensitive::new(vec!["hunter2".to_owned()]));
            whole.options.checked_state = "charts/hunter2".to_owned();

            let mut release = whole.clone();
            let packed = release.take_payload().pack();
            assert!(!serde_json::to_string(&release).unwrap().contains("hunter2"));
            release.put_payload(ReleasePayload::unpack(&packed).unwrap());
            assert_eq!(release, whole);
        }
    }

    #[test]
    fn bytes_that_are_no_payload_are_refused() {
        assert!(ReleasePayload::unpack(&[0xff; 9]).is_err());
        assert!(ReleasePayload::unpack(&deflate(b"{\"values\":1}")).is_err());
    }
}
