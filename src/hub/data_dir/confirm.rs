//! `hub confirm`: after a restore, an admin at the hub says which sites, operator configs and
//! tokens are still trusted.
//!
//! It works on the data directory, because no config from the backup can be trusted to do it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::bail;
use futures::future::LocalBoxFuture;
use towline_model::text::one_line;

use super::files::AUDIT_OPERATOR;
use super::open::DataDir;
use crate::clock::Clock;
use crate::event::{self, NO_CLUSTER};
use crate::store::{DatabaseLocation, UnconfirmedCredential};

/// The limit for names from the command line that are repeated in an error or an event.
const MAX_QUOTED_BYTES: usize = 300;

/// Which of the waiting credentials to confirm. Each name has the form `KIND/NAME`.
pub enum CredentialChoice {
    AllExcept(Vec<String>),
    Only(Vec<String>),
}

/// The credentials that were waiting, divided by a [`CredentialChoice`].
pub struct ConfirmationOutcome {
    /// Those that are confirmed now, or would be without the dry run.
    pub confirmed: Vec<UnconfirmedCredential>,
    /// Those that go on waiting.
    pub still_waiting: Vec<UnconfirmedCredential>,
}

impl CredentialChoice {
    /// Divides `waiting` into those to confirm and the rest. A name that fits nothing is an error,
    /// since a typo in an exception would trust what was meant to be left out.
    fn partition<T: ToString>(&self, waiting: Vec<T>) -> anyhow::Result<(Vec<T>, Vec<T>)> {
        let (Self::AllExcept(names) | Self::Only(names)) = self;
        let waiting_names: BTreeSet<_> = waiting.iter().map(T::to_string).collect();
        if let Some(unknown) = names.iter().find(|name| !waiting_names.contains(*name)) {
            bail!(
                "{:?} is not among what waits to be confirmed, so nothing was changed; \
                 `towline hub confirm --all --dry-run` lists the names",
                one_line(unknown, MAX_QUOTED_BYTES)
            );
        }

        let names: BTreeSet<_> = names.iter().collect();
        let (named, others) = waiting
            .into_iter()
            .partition(|credential| names.contains(&credential.to_string()));
        Ok(match self {
            Self::Only(_) => (named, others),
            Self::AllExcept(_) => (others, named),
        })
    }

    /// Describes the choice for the audit log.
    fn describe(&self) -> String {
        match self {
            Self::AllExcept(names) if names.is_empty() => "all".to_owned(),
            Self::AllExcept(names) => format!("all except {}", names.join(", ")),
            Self::Only(names) => names.join(", "),
        }
    }
}

/// Confirms the chosen credentials of the hub at `path`. A dry run only says which those are.
pub fn confirm_credentials<'a>(
    path: &'a Path,
    database: Option<&'a DatabaseLocation>,
    choice: &'a CredentialChoice,
    is_dry_run: bool,
) -> LocalBoxFuture<'a, anyhow::Result<ConfirmationOutcome>> {
    Box::pin(async move {
        let data_dir = DataDir::open_existing(path, database, Clock::SYSTEM).await?;
        let result = confirm_chosen(&data_dir, choice, is_dry_run).await;
        data_dir.store.close().await;
        result
    })
}

async fn confirm_chosen(
    data_dir: &DataDir,
    choice: &CredentialChoice,
    is_dry_run: bool,
) -> anyhow::Result<ConfirmationOutcome> {
    let mut tx = data_dir.store.write().await?;
    let (confirmed, still_waiting) = choice.partition(tx.unconfirmed_credentials().await?)?;

    if !is_dry_run && !confirmed.is_empty() {
        let now = data_dir.clock.now();
        let subject = choice.describe();
        tx.confirm(&confirmed).await?;
        tx.add_audit_entry(now, AUDIT_OPERATOR, "hub confirm", &subject)
            .await?;
        let message = format!(
            "an admin at the hub confirmed {}",
            one_line(&subject, MAX_QUOTED_BYTES)
        );
        tx.add_event(event::normal(now, NO_CLUSTER, "Confirmed", &message));
        tx.commit().await?;
    }
    Ok(ConfirmationOutcome {
        confirmed,
        still_waiting,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str) -> Vec<String> {
        text.split_whitespace().map(str::to_owned).collect()
    }

    #[test]
    fn a_choice_divides_what_waits_and_refuses_a_name_that_fits_nothing() {
        let waiting = "cluster/a operator/a operator/admin operator/admin";
        let all_except = |text| CredentialChoice::AllExcept(names(text));
        let only = |text| CredentialChoice::Only(names(text));

        for (case, choice, expected) in [
            ("everything", all_except(""), Some(waiting)),
            (
                "two exceptions",
                all_except("operator/admin cluster/a"),
                Some("operator/a"),
            ),
            (
                "a name that two configs share",
                only("operator/admin"),
                Some("operator/admin operator/admin"),
            ),
            ("an unknown exception", all_except("cluster/b"), None),
            ("a name without its kind", only("a"), None),
        ] {
            let divided = choice.partition(names(waiting)).ok();
            let confirmed = divided.map(|(confirmed, _)| confirmed);
            assert_eq!(confirmed, expected.map(names), "{case}");
        }
    }
}
