//! The leader's end of the mailbox. It answers requests one at a time, oldest first, and deletes
//! the answers that nobody collects.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use serde_json::Value;
use tokio::time::Instant;

use super::error::RequestError;
use super::handler::RequestHandler;
use super::mailbox::{Envelope, SiteAnswer};
use crate::release::{Result, SecretMetadata, StateKind, StateStore};
use crate::retry::retry_forever;
use crate::state::none_if_unusable;

/// How often to look for requests anyway, in case the watch has gone silent.
const POLL_INTERVAL: Duration = Duration::from_secs(60);
/// An answer that has not been collected after this time never will be.
const ANSWER_LIFETIME: Duration = Duration::from_secs(300);
/// The most that an encoded answer may take, to fit a Secret.
const MAX_ANSWER_BYTES: usize = 1_000_000;

/// By the name of each Secret that needs no answer any more, when it was first seen so.
type FinishedSince = RefCell<HashMap<String, Instant>>;

/// The task that answers requests.
pub struct MailboxServer<'a> {
    pub store: &'a StateStore,
    pub handler: RequestHandler<'a>,
}

impl MailboxServer<'_> {
    /// Runs until it is cancelled.
    pub async fn run(&self) {
        // The status reserves this term's sequence numbers. No receipt may take one before that, or
        // the next leader could use it again.
        retry_forever(|| self.handler.publisher.publish()).await;

        let mut changes = self.store.changes(StateKind::Request);
        let finished_since = FinishedSince::default();
        loop {
            _ = tokio::time::timeout(POLL_INTERVAL, changes.next()).await;
            retry_forever(|| self.answer_all(&finished_since)).await;
        }
    }

    async fn answer_all(&self, finished_since: &FinishedSince) -> Result<()> {
        let mut secrets = self.store.list(StateKind::Request).await?;
        secrets.sort_by_key(SecretMetadata::created);
        finished_since
            .borrow_mut()
            .retain(|name, _| secrets.iter().any(|secret| secret.name == *name));

        for listed in secrets {
            // A request that cannot be used must not keep the others waiting.
            let found = none_if_unusable(Envelope::read(self.store, &listed.name).await)?;
            if let Some((secret, envelope)) = found
                && envelope.answer.is_none()
            {
                let answer = self.answer(envelope.request).await;
                self.write_answer(secret, answer).await?;
            } else if has_expired(finished_since, &listed.name, Instant::now()) {
                self.store.delete(&listed).await?;
            }
        }
        Ok(())
    }

    async fn answer(&self, request: Value) -> SiteAnswer {
        let Ok(request) = serde_json::from_value(request) else {
            return refusal(RequestError::UnknownRequest);
        };
        let outcome = Box::pin(self.handler.handle(request)).await;
        outcome.unwrap_or_else(refusal)
    }

    async fn write_answer(&self, mut secret: SecretMetadata, answer: SiteAnswer) -> Result<()> {
        let mut encoded = encode_answer(answer);
        if encoded.len() > MAX_ANSWER_BYTES {
            encoded = encode_answer(refusal(RequestError::AnswerTooLarge));
        }

        let writing = self
            .store
            .write_bytes(StateKind::Request, &mut secret, encoded);
        match writing.await {
            // The request was withdrawn meanwhile.
            Err(error) if error.is_not_found() || error.is_conflict() => Ok(()),
            other => other,
        }
    }
}

/// Returns whether a Secret that needs no answer has been there for long enough to be deleted.
fn has_expired(finished_since: &FinishedSince, secret_name: &str, now: Instant) -> bool {
    let mut finished_since = finished_since.borrow_mut();
    let since = finished_since.entry(secret_name.to_owned()).or_insert(now);
    now - *since > ANSWER_LIFETIME
}

/// Puts an error, with all its causes, into an answer.
fn refusal(error: RequestError) -> SiteAnswer {
    SiteAnswer::Refused(format!("{:#}", anyhow::Error::from(error)))
}

fn encode_answer(answer: SiteAnswer) -> Vec<u8> {
    let envelope = Envelope {
        request: Value::Null,
        answer: Some(answer),
    };
    envelope.encode()
}
