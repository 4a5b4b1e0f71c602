//! `towline label` sets and removes a cluster's labels, with kubectl's syntax.

use towline_link::client::{HubAddress, call};
use towline_link::wire::v1::{LabelClusterRequest, PreviewLabelsRequest};
use towline_model::{Invalid, check_label_key, parse_label};

use crate::cli::exit::usage_error;
use crate::cli::input::kinds::{ObjectKind, split_kind};
use crate::cli::output::changes::print_planned_changes;
use crate::cli::output::{print, say_each};

#[derive(clap::Args)]
pub struct LabelArgs {
    /// cluster NAME, then KEY=VALUE to set and KEY- to remove
    #[arg(value_name = "cluster NAME CHANGE", required = true)]
    words: Vec<String>,
    /// Labels are always overwritten; this is accepted for kubectl's sake
    #[arg(long, hide = true)]
    overwrite: bool,
    /// Say which releases the cluster would gain, change or lose, and store nothing
    #[arg(long)]
    dry_run: bool,
    /// Go ahead even if this uninstalls something
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(hub: &HubAddress, args: LabelArgs) -> anyhow::Result<()> {
    let (_, words) = split_kind(&args.words, &[ObjectKind::Cluster])?;
    let (name, changes) = match words.split_first() {
        Some((name, changes)) if !changes.is_empty() => (name, changes),
        _ => {
            return Err(usage_error(
                "name a cluster and at least one change, as in \
                 `towline label cluster shop-17 env=fv ring-`",
            ));
        }
    };
    let mut request = LabelClusterRequest {
        name: name.clone(),
        confirmed: args.yes,
        ..LabelClusterRequest::default()
    };
    for change in changes {
        add_change(&mut request, change).map_err(usage_error)?;
    }

    let mut client = hub.connect().await?;
    if args.dry_run {
        let request = PreviewLabelsRequest {
            change: Some(request),
        };
        let preview = call(client.admin().preview_labels(request)).await?;
        say_each(&preview.removals);
        print(format!("cluster/{name} labelled (dry run)"))?;
        print_planned_changes(&preview.changes)
    } else {
        let response = call(client.admin().label_cluster(request)).await?;
        say_each(&response.removals);
        print(format!("cluster/{name} labelled"))
    }
}

/// Adds `KEY=VALUE`, which sets a label, or `KEY-`, which removes one.
fn add_change(request: &mut LabelClusterRequest, change: &str) -> Result<(), Invalid> {
    if let Some(key) = change.strip_suffix('-')
        && !key.contains('=')
    {
        check_label_key(key)?;
        request.remove.push(key.to_owned());
    } else {
        let (key, value) = parse_label(change)?;
        request.set.insert(key, value);
    }
    Ok(())
}
