//! `cluster`, `label`, `pause` and `resume`.

use towline_link::wire::v1::{
    self, ConfirmRemovalsRequest, CreateClusterRequest, CreateTokenRequest, JudgeApplicantsRequest,
    LabelClusterRequest, PauseClustersRequest, PreviewLabelsRequest, ResetClusterRequest,
    ResumeClustersRequest,
};
use towline_model::{ClusterName, check_label_key, parse_label};

use super::client::{Client, HubAddress, answer};
use super::kinds::{self, Kind};
use super::output::{print, say};
use super::{Usage, usage};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Admit sites that wait for approval, or let names that sites chose select Secrets; compare their keys first, which `towline get clusters` shows
    Approve(Applicants),
    /// Turn away sites that wait for approval, and revoke their keys
    Reject(Applicants),
    /// Carry out the removals that the hub has withheld, which `towline get clusters` shows
    ConfirmRemovals(Withheld),
    /// Register a site that never connects; one that does needs only a token
    Create {
        name: ClusterName,
        #[arg(long, required = true)]
        offline: bool,
        /// Repeatable
        #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label, value_delimiter = ',')]
        labels: Vec<(String, String)>,
    },
    /// Revoke a site's key, keep its labels, and print a token for its replacement
    Reset {
        name: ClusterName,
        /// How long the token can be used
        #[arg(long, default_value = "1h", value_parser = super::at_least_a_second)]
        ttl: std::time::Duration,
    },
}

#[derive(clap::Args)]
pub struct Applicants {
    #[arg(value_name = "NAME", required = true)]
    names: Vec<ClusterName>,
    /// Only the site whose key has this fingerprint, or one that starts so
    #[arg(long, value_name = "FINGERPRINT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key: Option<String>,
}

#[derive(clap::Args)]
pub struct Withheld {
    #[arg(
        value_name = "NAME",
        required_unless_present = "all",
        conflicts_with = "all"
    )]
    names: Vec<ClusterName>,
    /// Every cluster
    #[arg(long)]
    all: bool,
    /// Only the removals of this profile, which is NAMESPACE/NAME for a Profile
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    profile: Option<String>,
    /// Say what would be removed, and change nothing
    #[arg(long)]
    dry_run: bool,
}

async fn confirm_removals(client: &mut Client, withheld: Withheld) -> anyhow::Result<()> {
    let Withheld {
        names,
        all,
        profile,
        dry_run,
    } = withheld;
    let names = names.iter().map(ToString::to_string).collect();
    let request = ConfirmRemovalsRequest {
        names,
        all,
        profile: profile.unwrap_or_default(),
        dry_run,
    };
    let response = answer(client.0.confirm_removals(request)).await?;
    if response.names.is_empty() {
        say("nothing to confirm: no such removal is withheld");
    }
    response.removals.iter().for_each(say);
    let suffix = if dry_run { " (dry run)" } else { "" };
    response
        .names
        .iter()
        .try_for_each(|name| print(format!("cluster/{name} confirmed{suffix}")))
}

async fn judge(
    client: &mut Client,
    Applicants { names, key }: Applicants,
    reject: bool,
) -> anyhow::Result<()> {
    let request = JudgeApplicantsRequest {
        names: names.iter().map(ToString::to_string).collect(),
        key: key.unwrap_or_default(),
        reject,
    };
    let judged = answer(client.0.judge_applicants(request)).await?;
    let done = if reject { "rejected" } else { "approved" };
    judged.removals.iter().for_each(say);
    judged.applicants.iter().try_for_each(|one| {
        print(format!(
            "cluster/{} {done} with the key {}",
            one.name, one.key_fingerprint
        ))
    })
}

pub async fn run(hub: &HubAddress, command: Command) -> anyhow::Result<()> {
    let mut client = hub.connect().await?;
    match command {
        Command::Approve(applicants) => judge(&mut client, applicants, false).await,
        Command::Reject(applicants) => judge(&mut client, applicants, true).await,
        Command::ConfirmRemovals(withheld) => confirm_removals(&mut client, withheld).await,
        Command::Create { name, labels, .. } => {
            answer(client.0.create_cluster(CreateClusterRequest {
                name: name.to_string(),
                labels: labels.into_iter().collect(),
            }))
            .await?;
            print(format!("cluster/{name} created"))
        }
        Command::Reset { name, ttl } => {
            answer(client.0.reset_cluster(ResetClusterRequest {
                name: name.to_string(),
            }))
            .await?;
            say(format!(
                "cluster/{name} reset; an offline replacement needs no token, and its next bundle is complete"
            ));
            let request = CreateTokenRequest {
                labels: [].into(),
                ttl_seconds: ttl.as_secs(),
                uses: 1,
                needs_approval: false,
                cluster: name.to_string(),
            };
            super::token::create(&mut client, request).await
        }
    }
}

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

pub async fn label(hub: &HubAddress, args: LabelArgs) -> anyhow::Result<()> {
    let (_, words) = kinds::split(&args.words, &[Kind::Cluster])?;
    let Some((name, changes @ [_, ..])) = words.split_first() else {
        return usage(
            "name a cluster and at least one change, as in `towline label cluster shop-17 env=fv ring-`",
        );
    };
    let mut request = LabelClusterRequest {
        name: name.clone(),
        confirmed: args.yes,
        ..LabelClusterRequest::default()
    };
    for change in changes {
        match change.strip_suffix('-').filter(|key| !key.contains('=')) {
            Some(key) => check_label_key(key).map(|()| request.remove.push(key.to_owned())),
            None => parse_label(change).map(|label| request.set.extend([label])),
        }
        .map_err(|error| Usage(error.0))?;
    }
    let mut client = hub.connect().await?;
    if args.dry_run {
        let preview = answer(client.0.preview_labels(PreviewLabelsRequest {
            change: Some(request),
        }))
        .await?;
        preview.removals.iter().for_each(say);
        print(format!("cluster/{name} labelled (dry run)"))?;
        return preview
            .changes
            .iter()
            .try_for_each(super::diff::print_dry_run);
    }
    answer(client.0.label_cluster(request))
        .await?
        .removals
        .iter()
        .for_each(say);
    print(format!("cluster/{name} labelled"))
}

#[derive(clap::Args)]
pub struct Choice {
    /// cluster, then one or more names
    #[arg(value_name = "cluster NAME", required_unless_present = "all")]
    words: Vec<String>,
    /// Every cluster
    #[arg(long)]
    all: bool,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// For resume: go ahead even if this uninstalls more than 10 releases that no earlier command has confirmed
    #[arg(short, long)]
    yes: bool,
}

impl Choice {
    fn names(&self) -> anyhow::Result<Vec<String>> {
        let names = if self.words.is_empty() {
            Vec::new()
        } else {
            kinds::split(&self.words, &[Kind::Cluster])?.1
        };
        if names.is_empty() == self.all {
            Ok(names)
        } else {
            usage("name the clusters, or pass --all")
        }
    }
}

pub async fn pause(
    hub: &HubAddress,
    choice @ Choice { all, dry_run, .. }: Choice,
) -> anyhow::Result<()> {
    let request = PauseClustersRequest {
        names: choice.names()?,
        all,
        dry_run,
    };
    let paused = answer(hub.connect().await?.0.pause_clusters(request))
        .await?
        .names;
    if paused.is_empty() {
        say("nothing to pause: all of these clusters are paused");
    }
    paused.iter().try_for_each(|name| {
        print(format!(
            "cluster/{name} paused{}",
            if dry_run { " (dry run)" } else { "" }
        ))
    })
}

pub async fn resume(
    hub: &HubAddress,
    choice @ Choice {
        all, dry_run, yes, ..
    }: Choice,
) -> anyhow::Result<()> {
    let request = ResumeClustersRequest {
        names: choice.names()?,
        all,
        dry_run,
        confirmed: yes,
    };
    let response = answer(hub.connect().await?.0.resume_clusters(request)).await?;
    response.removals.iter().for_each(say);
    if response.clusters.is_empty() {
        say("nothing to resume: none of these clusters is paused or held");
    }
    for cluster in response.clusters {
        print(format!(
            "cluster/{} resumed{}",
            cluster.name,
            if dry_run { " (dry run)" } else { "" }
        ))?;
        cluster.releases.iter().try_for_each(|release| {
            print(format!(
                "  {}: {}",
                towline_console::display::key(release),
                consequence(release)
            ))
        })?;
        for change in &cluster.changes {
            print(format!("  {}", super::diff::headline(change)))?;
            if dry_run {
                super::diff::print_removed_objects(change, "    ")?;
            }
        }
    }
    Ok(())
}

fn consequence(release: &v1::Release) -> String {
    let wanted = format!("{} {}", release.chart, release.version);
    match (release.state(), &release.installed) {
        (v1::State::Orphaned, _) => "is left running".to_owned(),
        _ if release.generation == 0 => format!("is not assigned yet: {}", release.message),
        _ if release.digest.is_empty() => "is uninstalled".to_owned(),
        (_, None) => format!("is installed as {wanted}"),
        (_, Some(running))
            if (&running.chart, &running.version) == (&release.chart, &release.version) =>
        {
            format!("stays at {wanted}, and is upgraded if this hub's values differ")
        }
        (_, Some(running)) => {
            format!(
                "goes from {} {} to {wanted}, with this hub's values",
                running.chart, running.version
            )
        }
    }
}
