//! How someone at the site asks the leader for something: a Secret, into which the leader writes its answer. Whoever may
//! write Secrets there could do as much without the agent.

use std::collections::HashMap;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, bail};
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;
use towline_link::trust::{DecryptionKey, random};
use towline_model::ReleaseKey;

use super::blobs::Blob;
use super::{Agent, errands, persist};
use crate::release::{Error, Result, StateKind, StateStore, Stored};

const POLL: Duration = Duration::from_millis(200);
/// In case the watch has gone silent.
const BACKSTOP: Duration = Duration::from_secs(60);
/// An answer that is not collected by then never will be.
const ANSWER_LIFETIME: Duration = Duration::from_secs(300);
const MAX_STORED_BYTES: usize = 1_000_000;

/// A bundle whose blobs are stored.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    pub manifest: Blob,
    pub signature: String,
    /// What the passphrase unlocked.
    pub key: Option<DecryptionKey>,
    /// `None` if its images were not delivered.
    pub images_in_registry: Option<bool>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    Import(Offer),
    Receipt,
    /// Asks for nothing but an up-to-date notice.
    Refresh,
    Hold(ReleaseKey),
    Rollback(ReleaseKey),
    Resume(ReleaseKey),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Answer {
    Done(String),
    Refused(String),
    /// Names something that the request refers to, and that is not stored.
    Lacking(String),
}

#[derive(Serialize, Deserialize)]
struct Letter {
    /// It may be of a kind that only a later version knows.
    request: Value,
    answer: Option<Answer>,
}

impl Letter {
    fn encode(&self) -> Vec<u8> {
        let json = serde_json::to_vec(self).unwrap_or_default();
        let mut bytes = Vec::new();
        _ = GzEncoder::new(&json[..], Compression::default()).read_to_end(&mut bytes);
        bytes
    }

    /// `None` if it is gone, or is no letter.
    async fn read(store: &StateStore, name: &str) -> Result<Option<(Stored, Self)>> {
        let decode =
            |bytes: &[u8]| serde_json::from_reader(GzDecoder::new(bytes).take(32 << 20)).ok();
        Ok(store
            .read_bytes(name)
            .await?
            .and_then(|(stored, bytes)| Some((stored, decode(&bytes)?))))
    }
}

pub async fn ask(
    store: &StateStore,
    request: &Request,
    timeout: Duration,
) -> anyhow::Result<Answer> {
    let mut stored = Stored::named(format!("towline.request.{}", hex::encode(random::<8>())));
    let letter = Letter {
        request: serde_json::to_value(request)?,
        answer: None,
    };
    store
        .write_bytes(StateKind::Request, &mut stored, letter.encode())
        .await?;
    let answered = async {
        loop {
            match Letter::read(store, &stored.name)
                .await?
                .context("the request was deleted before it was answered")?
                .1
                .answer
            {
                Some(answer) => return Ok(answer),
                None => tokio::time::sleep(POLL).await,
            }
        }
    };
    let answer = tokio::time::timeout(timeout, answered).await;
    // The agent clears up after one that stays.
    _ = store.delete(&stored).await;
    let Ok(answer) = answer else {
        bail!("the agent did not answer within {timeout:?}; see `towline status`, and try again")
    };
    answer
}

pub(super) async fn serve(agent: &Agent) {
    let mut changes = agent.site.store.changes(StateKind::Request);
    let answered = std::sync::Mutex::default();
    loop {
        _ = tokio::time::timeout(BACKSTOP, changes.next()).await;
        persist(|| answer_all(agent, &answered)).await;
    }
}

/// `answered` is since when each has been seen so.
async fn answer_all(
    agent: &Agent,
    answered: &std::sync::Mutex<HashMap<String, Instant>>,
) -> Result<()> {
    let store = &agent.site.store;
    let mut letters = store.list(StateKind::Request).await?;
    letters.sort_by_key(Stored::created);
    let known = || {
        answered
            .lock()
            .unwrap_or_else(std::sync::PoisonError::into_inner)
    };
    known().retain(|name, _| letters.iter().any(|letter| letter.name == *name));
    for listed in letters {
        // One that cannot be used must not keep the others waiting.
        let letter = Letter::read(store, &listed.name).await;
        match letter.or_else(|error| {
            if error.is_unusable() {
                Ok(None)
            } else {
                Err(error)
            }
        })? {
            Some((
                mut stored,
                Letter {
                    request,
                    answer: None,
                },
            )) => {
                let answer = match serde_json::from_value(request) {
                    Ok(request) => Box::pin(errands::run(agent, request))
                        .await
                        .unwrap_or_else(|error| Answer::Refused(format!("{error:#}"))),
                    Err(_) => {
                        Answer::Refused("the agent is too old for this; upgrade it".to_owned())
                    }
                };
                let encode = |answer| {
                    Letter {
                        request: Value::Null,
                        answer: Some(answer),
                    }
                    .encode()
                };
                let bytes = Some(encode(answer)).filter(|bytes| bytes.len() <= MAX_STORED_BYTES);
                let bytes = bytes.unwrap_or_else(|| {
                    encode(Answer::Refused(
                        "the answer does not fit a Secret".to_owned(),
                    ))
                });
                let is_withdrawn = |error: &Error| error.is_not_found() || error.is_conflict();
                store
                    .write_bytes(StateKind::Request, &mut stored, bytes)
                    .await
                    .or_else(|error| {
                        if is_withdrawn(&error) {
                            Ok(())
                        } else {
                            Err(error)
                        }
                    })?;
            }
            _ if known()
                .entry(listed.name.clone())
                .or_insert_with(Instant::now)
                .elapsed()
                > ANSWER_LIFETIME =>
            {
                store.delete(&listed).await?
            }
            _ => {}
        }
    }
    Ok(())
}
