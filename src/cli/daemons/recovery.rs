//! `towline hub confirm` and `towline hub accept-loss`, with which an admin on the hub's machine
//! goes on after the hub was restored or has lost data.

use std::path::{Path, PathBuf};

use towline_hub::store::{CredentialKind, UnconfirmedCredential};
use towline_hub::{ConfirmationOutcome, CredentialChoice};
use towline_model::text::counted;

use crate::cli::input::DatabaseArgs;
use crate::cli::output::{print, say, table};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("choice").required(true)))]
pub struct ConfirmArgs {
    /// Confirm only these: cluster/NAME, operator/NAME or token/ID
    #[arg(value_name = "KIND/NAME", group = "choice")]
    names: Vec<String>,
    /// Confirm everything that waits to be confirmed
    #[arg(long, group = "choice")]
    all: bool,
    /// Leave this unconfirmed, because it was revoked since the backup; repeatable
    #[arg(
        long,
        value_name = "KIND/NAME",
        value_delimiter = ',',
        conflicts_with = "names"
    )]
    except: Vec<String>,
    /// List what would be confirmed, and confirm nothing
    #[arg(long)]
    dry_run: bool,
    #[arg(long, env = "TOWLINE_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    database: DatabaseArgs,
}

/// Has the hub trust the credentials from a backup again.
pub async fn confirm(args: ConfirmArgs) -> anyhow::Result<()> {
    let choice = if args.all {
        CredentialChoice::AllExcept(args.except)
    } else {
        CredentialChoice::Only(args.names)
    };
    let database = args.database.location()?;
    let ConfirmationOutcome {
        confirmed,
        still_waiting,
    } = towline_hub::confirm_credentials(&args.data_dir, database.as_ref(), &choice, args.dry_run)
        .await?;
    if confirmed.is_empty() && still_waiting.is_empty() {
        return print("nothing waits to be confirmed");
    }

    if args.dry_run {
        let rows = confirmed
            .iter()
            .map(|credential| vec![credential.to_string(), credential.details.clone()]);
        print(table(&["NAME", "DETAILS"], rows))?;
        say(format!("would confirm {}", count_by_kind(&confirmed)));
    } else {
        print(format!("confirmed {}", count_by_kind(&confirmed)))?;
    }

    if !still_waiting.is_empty() {
        say(format!(
            "{} stay unconfirmed; end those that were revoked with `towline delete cluster`, \
             `operator revoke` or `token revoke`, so that no later --all trusts them",
            count_by_kind(&still_waiting)
        ));
    }
    Ok(())
}

fn count_by_kind(credentials: &[UnconfirmedCredential]) -> String {
    let count = |kind| credentials.iter().filter(|one| one.kind == kind).count();
    format!(
        "{}, {} and {}",
        counted(count(CredentialKind::Cluster), "cluster"),
        counted(count(CredentialKind::Operator), "operator config"),
        counted(count(CredentialKind::Token), "token")
    )
}

/// Lets the hub start again with a database that is damaged or gone.
pub async fn accept_loss(data_dir: &Path, database: &DatabaseArgs) -> anyhow::Result<()> {
    let database = database.location()?;
    let starts_empty = towline_hub::accept_loss(data_dir, database.as_ref()).await?;
    if starts_empty {
        say("sites keep their releases, and need new tokens");
        print("made an empty hub with the same keys")
    } else {
        say(
            "sites keep their releases and are held; apply your manifests again, check each \
             cluster's labels, then run `towline hub confirm` and `towline resume cluster`",
        );
        print("the hub goes on with what is left of its database")
    }
}
