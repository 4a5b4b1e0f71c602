//! `hub confirm` and `hub accept-loss`, with which an admin at the hub goes on after history was lost.

use std::path::{Path, PathBuf};

use towline_hub::store::{CredentialKind, Unconfirmed};
use towline_hub::{Choice, Confirmed};
use towline_model::text::counted;

use super::daemons::DatabaseArgs;
use super::output::{print, say, table};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("choice").required(true)))]
pub struct Args {
    /// Only these: cluster/NAME, operator/NAME or token/ID
    #[arg(value_name = "KIND/NAME", group = "choice")]
    names: Vec<String>,
    /// Everything that waits to be confirmed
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

fn counts(credentials: &[Unconfirmed]) -> String {
    let count = |kind, noun| {
        counted(
            credentials.iter().filter(|one| one.kind == kind).count(),
            noun,
        )
    };
    format!(
        "{}, {} and {}",
        count(CredentialKind::Cluster, "cluster"),
        count(CredentialKind::Operator, "operator config"),
        count(CredentialKind::Token, "token")
    )
}

pub async fn confirm(args: Args) -> anyhow::Result<()> {
    let choice = if args.all {
        Choice::AllExcept(args.except)
    } else {
        Choice::Only(args.names)
    };
    let database = args.database.location()?;
    let Confirmed { confirmed, left } =
        towline_hub::confirm(&args.data_dir, database.as_ref(), &choice, args.dry_run).await?;
    if confirmed.is_empty() && left.is_empty() {
        return print("nothing waits to be confirmed");
    }
    if args.dry_run {
        let heading = vec!["NAME".to_owned(), "DETAILS".to_owned()];
        let rows = confirmed
            .iter()
            .map(|one| vec![one.to_string(), one.details.clone()]);
        print(table([heading].into_iter().chain(rows)))?;
        say(format!("would confirm {}", counts(&confirmed)));
    } else {
        print(format!("confirmed {}", counts(&confirmed)))?;
    }
    if !left.is_empty() {
        say(format!(
            "{} stay unconfirmed; end those that were revoked with `towline delete cluster`, `operator revoke` or \
             `token revoke`, so that no later --all trusts them",
            counts(&left)
        ));
    }
    Ok(())
}

pub async fn accept_loss(data_dir: &Path, database: &DatabaseArgs) -> anyhow::Result<()> {
    if towline_hub::accept_loss(data_dir, database.location()?.as_ref()).await? {
        say("sites keep their releases, and need new tokens");
        return print("made an empty hub with the same keys");
    }
    say(
        "sites keep their releases and are held; apply your manifests again, check each cluster's labels, \
         then run `towline hub confirm` and `towline resume cluster`",
    );
    print("the hub goes on with what is left of its database")
}
