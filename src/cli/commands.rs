//! The list of commands, in the order in which `--help` shows them, each with its examples.

use super::admin::authority::CaCommand;
use super::admin::backup::{BackupArgs, RestoreArgs};
use super::admin::operator::OperatorCommand;
use super::admin::token::TokenCommand;
use super::bundle::BundleCommand;
use super::clusters::ClusterCommand;
use super::clusters::connect::ConnectArgs;
use super::clusters::label::LabelArgs;
use super::clusters::pause::PauseArgs;
use super::clusters::pin::PinArgs;
use super::clusters::unblock::UnblockArgs;
use super::daemons::agent::AgentArgs;
use super::daemons::bridge::BridgeArgs;
use super::daemons::hub::HubArgs;
use super::daemons::probe::ProbeArgs;
use super::describe::DescribeArgs;
use super::get::GetArgs;
use super::images::ImagesArgs;
use super::input::HubAccessArgs;
use super::input::manifest_files::ManifestFileArgs;
use super::manifests::apply::ApplyArgs;
use super::manifests::chart::ChartCommand;
use super::manifests::delete::DeleteArgs;
use super::manifests::diff::DiffArgs;
use super::manifests::image::ImageCommand;
use super::offline::health::HealthArgs;
use super::offline::template::TemplateArgs;
use super::rollout::RolloutCommand;
use super::site::SiteCommand;
use super::site::status::StatusArgs;
use super::ui::UiArgs;
use super::wait::WaitArgs;

/// Makes the text that ends a command's `--help`, at compile time.
macro_rules! examples {
    ($($arguments:literal),+ $(,)?) => {
        concat!("Examples:", $("\n  towline ", $arguments),+)
    };
}

/// Keeps Helm charts installed and healthy on fleets of Kubernetes clusters that nobody can dial
/// into
#[derive(clap::Parser)]
#[command(name = "towline", version, max_term_width = 120)]
pub struct Cli {
    #[command(flatten)]
    pub hub: HubAccessArgs,
    #[command(subcommand)]
    pub command: TowlineCommand,
}

// With `defer`, clap builds the flags of only the command that was asked for. Building them all
// would slow every start, and the agent starts this binary for each chart that it renders. The
// setting is not inherited, so each nested enum of subcommands has it too.
#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum TowlineCommand {
    /// Run the hub
    #[command(after_help = examples![
        "hub --data-dir /var/lib/towline --advertise hub.example.com:8443",
    ])]
    Hub(HubArgs),

    /// Run the agent of one cluster
    #[command(after_help = examples![
        "agent --hub https://hub.example.com:8443 --cluster-name shop-17 --token TOKEN",
    ])]
    Agent(AgentArgs),

    /// Keep the hub in step with a management cluster
    #[command(after_help = examples![
        "bridge --kubeconfig management.yaml",
        "bridge --print-crds",
    ])]
    Bridge(BridgeArgs),

    /// Make, list and revoke join tokens
    #[command(subcommand, after_help = examples![
        "token create --label env=prod --uses 50 --ttl 7d",
        "token create --approval manual --uses 1500 --ttl 365d",
    ])]
    Token(TokenCommand),

    /// Make, list and revoke named operator configs
    #[command(subcommand, after_help = examples!["operator create ada --role viewer"])]
    Operator(OperatorCommand),

    /// Store manifests at the hub, all or none
    #[command(after_help = examples![
        "apply -f profiles/ -R",
        "apply -f kyverno.yaml --dry-run",
        "apply -f fleet/ -R --prune --set git --yes --max-removals 20",
    ])]
    Apply(ApplyArgs),

    /// Check manifests, with no hub
    #[command(after_help = examples!["validate -f profiles/ -R"])]
    Validate(ManifestFileArgs),

    /// Show which clusters and objects an apply would change; exits with 1 if any, and with 2 on an
    /// error
    #[command(after_help = examples!["diff -f kyverno.yaml"])]
    Diff(DiffArgs),

    /// Withdraw a profile, revoke a cluster or forget another object
    #[command(after_help = examples!["delete profile kyverno"])]
    Delete(DeleteArgs),

    /// Set and remove a cluster's labels
    #[command(after_help = examples!["label cluster shop-17 ring=canary trial-"])]
    Label(LabelArgs),

    /// List clusters, profiles, releases, charts, events, tokens or any kind that was applied
    #[command(after_help = examples![
        "get clusters -l env=prod",
        "get releases --problems",
        "get releases --unmanaged",
        "get events shop-17 -w",
    ])]
    Get(GetArgs),

    /// Show a cluster or a profile, with its releases and what is wrong with them
    #[command(after_help = examples![
        "describe cluster shop-17",
        "describe profile kyverno",
    ])]
    Describe(DescribeArgs),

    /// Serve the fleet's web page on this machine, and print its URL
    #[command(after_help = examples!["ui"])]
    Ui(UiArgs),

    /// Run kubectl or helm on a cluster, through its agent, if its site allows that
    #[command(after_help = examples!["connect shop-17 -- kubectl get pods -A"])]
    Connect(ConnectArgs),

    /// Wait for a cluster to connect, or for a profile to be applied, healthy or deleted
    #[command(after_help = examples![
        "wait profile/kyverno --for=healthy --timeout 10m",
        "wait profile/kyverno --for=healthy -l ring=canary --connected-only --min 98%",
    ])]
    Wait(WaitArgs),

    /// Work with the hub's catalog of charts
    #[command(subcommand, after_help = examples![
        "chart push ./till --repository https://charts.example.com",
    ])]
    Chart(ChartCommand),

    /// Give the hub images that it cannot fetch
    #[command(subcommand, after_help = examples![
        "image push till.tar",
        "image push till.tar --name registry.example.com/shop/till:2.1",
    ])]
    Image(ImageCommand),

    /// Follow and steer the spread of a profile's changes
    #[command(subcommand, after_help = examples![
        "rollout status kyverno",
        "rollout undo kyverno",
    ])]
    Rollout(RolloutCommand),

    /// Keep a cluster at its present assignment
    #[command(after_help = examples!["pause cluster shop-17", "pause cluster -l region=north"])]
    Pause(PauseArgs),

    /// Let a paused or held cluster take this hub's assignments
    #[command(after_help = examples!["resume cluster --all --dry-run"])]
    Resume(PauseArgs),

    /// Keep one profile as it is on some clusters
    #[command(after_help = examples!["pin cluster shop-17 --profile till"])]
    Pin(PinArgs),

    /// Let clusters catch up with a profile that was pinned there
    #[command(after_help = examples!["unpin cluster --all --profile till --dry-run"])]
    Unpin(PinArgs),

    /// Try a stuck release again, with the remedy that its status names
    #[command(after_help = examples![
        "unblock shop/till --cluster shop-17 --skip-hooks",
        "unblock shop/till --all --remove-finalizer example.com/drain --dry-run",
    ])]
    Unblock(UnblockArgs),

    /// At a site: show the link, the stored assignment and each release's health
    #[command(after_help = examples!["status --kubeconfig /etc/rancher/k3s/k3s.yaml"])]
    Status(StatusArgs),

    /// Approve a site's enrolment, register an offline site, or free a cluster's name for a new
    /// site
    #[command(subcommand, after_help = examples![
        "cluster approve shop-17",
        "cluster create ship-3 --offline --label env=prod",
    ])]
    Cluster(ClusterCommand),

    /// Serve a site that never connects, by signed files
    #[command(subcommand, after_help = examples![
        "bundle create --cluster ship-3 -o ship-3.tar --images",
        "bundle import ship-3.tar --wait",
    ])]
    Bundle(BundleCommand),

    /// List the images that a cluster or a profile needs, to feed a mirror
    #[command(after_help = examples!["images --profile kyverno"])]
    Images(ImagesArgs),

    /// Save a running hub, with its keys
    #[command(after_help = examples!["backup -o hub.backup --passphrase-file passphrase.txt"])]
    Backup(BackupArgs),

    /// Make a hub's data directory, and fill its database, from a backup
    #[command(after_help = examples![
        "restore hub.backup --data-dir /var/lib/towline --passphrase-file passphrase.txt",
    ])]
    Restore(RestoreArgs),

    /// Rotate the hub's certificate authority
    #[command(subcommand, after_help = examples!["ca rotate"])]
    Ca(CaCommand),

    /// At a site: hold or roll back a release, or install the agent
    #[command(subcommand, after_help = examples!["site rollback till -n shop"])]
    Site(SiteCommand),

    /// Print what a chart renders to, as `helm template` does; needs no hub and no cluster
    #[command(after_help = examples!["template till ./till -n shop --set replicas=2"])]
    Template(TemplateArgs),

    /// Judge the health of one object, as an agent would; needs no hub and no cluster
    #[command(after_help = examples!["health deployment.yaml"])]
    Health(HealthArgs),

    /// Ask the agent in this pod whether it is ready or alive, for Kubernetes' probes
    #[command(hide = true)]
    Probe(ProbeArgs),

    /// Print completions for a shell to source
    #[command(after_help = examples!["completion bash"])]
    Completion { shell: clap_complete::Shell },

    /// Print the version
    Version,

    /// The agent's child process, and no part of the command line
    #[command(hide = true)]
    RenderForAgent,

    /// The hub's child process, and no part of the command line
    #[command(hide = true)]
    RenderForHub,

    /// The process that runs a health script, and no part of the command line
    #[command(hide = true)]
    RunHealthScript,
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::Cli;

    #[test]
    fn the_command_line_is_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn every_example_parses_and_every_command_has_one() {
        let cli = Cli::command();
        let mut without_examples = Vec::new();
        for command in cli.get_subcommands().filter(|one| !one.is_hide_set()) {
            let Some(examples) = command.get_after_help() else {
                without_examples.push(command.get_name());
                continue;
            };
            for example in examples.to_string().lines().skip(1) {
                let words: Vec<_> = example.split_whitespace().collect();
                assert_eq!(words[1], command.get_name(), "{example}");
                if let Err(error) = Cli::try_parse_from(words) {
                    panic!("{example}: {error}");
                }
            }
        }
        assert_eq!(without_examples, ["version"]);
    }

    #[test]
    fn flags_are_built_only_on_demand() {
        let mut commands = vec![Cli::command()];
        while let Some(parent) = commands.pop() {
            for command in parent.get_subcommands() {
                assert_eq!(command.get_arguments().count(), 0, "{command}");
                commands.push(command.clone());
            }
        }
    }

    /// A doc comment on an `Args` struct would break this, since it is applied last.
    #[test]
    fn building_a_command_keeps_its_description() {
        let mut commands = vec![Cli::command()];
        while let Some(parent) = commands.pop() {
            for command in parent.get_subcommands() {
                let mut built = command.clone().disable_help_subcommand(true);
                built.build();
                assert_eq!(built.get_about(), command.get_about(), "{command}");
                assert_eq!(built.get_long_about(), None, "{command}");
                commands.push(command.clone());
            }
        }
    }
}
