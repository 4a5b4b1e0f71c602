//! `hub confirm`: an admin at the hub says which sites, operator configs and tokens are still trusted after a restore.
//! It works on the data directory, because no config from the backup can be trusted to do it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::bail;
use towline_model::text::one_line;

use super::data_dir::{self, DataDir};
use super::now;
use crate::store::{Event, Location, Unconfirmed};

/// Names are `KIND/NAME`.
pub enum Choice {
    AllExcept(Vec<String>),
    Only(Vec<String>),
}

pub struct Confirmed {
    pub confirmed: Vec<Unconfirmed>,
    pub left: Vec<Unconfirmed>,
}

impl Choice {
    /// A name that fits nothing is an error, since a slip in an exception would trust what was to be left out.
    fn divide<T: ToString>(&self, waiting: Vec<T>) -> anyhow::Result<(Vec<T>, Vec<T>)> {
        let (Self::AllExcept(names) | Self::Only(names)) = self;
        let known = BTreeSet::from_iter(waiting.iter().map(T::to_string));
        if let Some(unknown) = names.iter().find(|name| !known.contains(*name)) {
            bail!(
                "{:?} is not among what waits to be confirmed, so nothing was changed; \
                 `towline hub confirm --all --dry-run` lists the names",
                one_line(unknown, 300)
            );
        }
        let names = BTreeSet::from_iter(names);
        let takes_the_named = matches!(self, Self::Only(_));
        Ok(waiting
            .into_iter()
            .partition(|one| names.contains(&one.to_string()) == takes_the_named))
    }

    fn subject(&self) -> String {
        match self {
            Self::AllExcept(names) if names.is_empty() => "all".to_owned(),
            Self::AllExcept(names) => format!("all except {}", names.join(", ")),
            Self::Only(names) => names.join(", "),
        }
    }
}

pub async fn confirm(
    path: &Path,
    database: Option<&Location>,
    choice: &Choice,
    is_dry_run: bool,
) -> anyhow::Result<Confirmed> {
    let data_dir = DataDir::open_beside_hub(path, database).await?;
    let confirming = async {
        let mut tx = data_dir.store.write().await?;
        let (confirmed, left) = choice.divide(tx.unconfirmed().await?)?;
        if !is_dry_run && !confirmed.is_empty() {
            tx.confirm(&confirmed).await?;
            tx.audit(now(), data_dir::CALLER, "hub confirm", &choice.subject())
                .await?;
            let message = format!(
                "an admin at the hub confirmed {}",
                one_line(&choice.subject(), 300)
            );
            tx.add_event(Event::new(now(), "", false, "Confirmed", &message));
            tx.commit().await?;
        }
        Ok(Confirmed { confirmed, left })
    };
    let confirmation = confirming.await;
    data_dir.store.close().await;
    confirmation
}

#[test]
fn a_choice_divides_what_waits_and_refuses_a_name_that_fits_nothing() {
    let names = |text: &str| Vec::from_iter(text.split_whitespace().map(str::to_owned));
    let waiting = "cluster/a operator/a operator/admin operator/admin";
    for (choice, confirmed) in [
        (Choice::AllExcept(names("")), Some(waiting)),
        (
            Choice::AllExcept(names("operator/admin cluster/a")),
            Some("operator/a"),
        ),
        (
            Choice::Only(names("operator/admin")),
            Some("operator/admin operator/admin"),
        ),
        (Choice::AllExcept(names("cluster/b")), None),
        (Choice::Only(names("a")), None),
    ] {
        let divided = choice.divide(names(waiting)).ok();
        assert_eq!(
            divided.map(|(confirmed, _)| confirmed),
            confirmed.map(names),
            "{}",
            choice.subject()
        );
    }
}
