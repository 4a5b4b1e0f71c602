//! `apply`, `validate` and `delete`.

use std::path::PathBuf;

use towline_link::wire::v1::{
    ApplyRequest, DeleteRequest, ManifestFile, ObjectName, SecretName, SetChoice,
};
use towline_model::{DocumentId, Namespace, ObjectId, manifest};

use super::client::{HubAddress, answer};
use super::files::{self, FileArgs};
use super::kinds::{self, Kind};
use super::output::{print, say};
use super::usage;

#[derive(clap::Args)]
pub struct SetArgs {
    /// Record these objects as members of a set, for --prune
    #[arg(long, value_name = "NAME")]
    set: Option<String>,
    /// Also withdraw what the set held last time and no longer does
    #[arg(long, requires = "set")]
    prune: bool,
}

impl SetArgs {
    pub fn choice(self) -> Option<SetChoice> {
        self.set.map(|name| SetChoice {
            name,
            prune: self.prune,
        })
    }
}

#[derive(clap::Args)]
pub struct ApplyArgs {
    #[command(flatten)]
    files: FileArgs,
    #[command(flatten)]
    set: SetArgs,
    /// Refuse if more releases than this would be uninstalled, on all clusters together, even with --yes
    #[arg(long, value_name = "N")]
    max_removals: Option<u32>,
    /// Say which clusters would gain, change or lose which releases, and store nothing
    #[arg(long)]
    dry_run: bool,
    /// Go ahead even if this uninstalls more than 10 releases, removes anything by a label, or empties a source of manifests
    #[arg(short, long)]
    yes: bool,
}

/// They go as they are, so that it is the hub's version that decides which fields exist.
pub fn for_hub(args: &FileArgs) -> anyhow::Result<Vec<ManifestFile>> {
    Ok(files::read(&args.files, args.recursive)?
        .into_iter()
        .map(|file| ManifestFile {
            name: file.name,
            content: file.bytes.into(),
        })
        .collect())
}

pub async fn apply(
    hub: &HubAddress,
    ApplyArgs {
        files,
        set,
        max_removals,
        dry_run,
        yes,
    }: ApplyArgs,
) -> anyhow::Result<()> {
    let request = ApplyRequest {
        files: for_hub(&files)?,
        dry_run,
        confirmed: yes,
        set: set.choice(),
        max_removals,
        labels_confirmed: false,
    };
    let response = answer(hub.connect().await?.0.apply(request)).await?;
    response
        .warnings
        .iter()
        .for_each(|warning| say(format!("warning: {warning}")));
    response.removals.iter().for_each(say);
    let suffix = if dry_run { " (dry run)" } else { "" };
    response
        .objects
        .iter()
        .try_for_each(|applied| print(format!("{} {}{suffix}", applied.object, applied.outcome)))?;
    response
        .changes
        .iter()
        .try_for_each(super::diff::print_dry_run)
}

pub fn validate(args: &FileArgs) -> anyhow::Result<()> {
    let manifests = manifest::decode(&files::read(&args.files, args.recursive)?)?;
    manifests
        .warnings
        .iter()
        .for_each(|warning| say(format!("warning: {warning}")));
    manifests
        .objects
        .iter()
        .try_for_each(|object| print(format!("{} valid", object.id())))
}

#[derive(clap::Args)]
pub struct DeleteArgs {
    /// profile, cluster, secret, configmap, healthrule, classifier, rollout or set, then one or more names
    #[arg(
        value_name = "KIND NAME",
        required_unless_present = "files",
        conflicts_with = "files"
    )]
    words: Vec<String>,
    /// Delete what these manifests define; repeatable
    #[arg(short = 'f', long = "filename", value_name = "FILE|DIR|-")]
    files: Vec<PathBuf>,
    /// Read folders within folders too
    #[arg(short = 'R', long)]
    recursive: bool,
    /// The namespace of a Secret, a ConfigMap or a Profile
    #[arg(short, long)]
    namespace: Option<Namespace>,
    /// Succeed if an object does not exist
    #[arg(long)]
    ignore_not_found: bool,
    /// Go ahead even if this uninstalls more than 10 releases, removes anything by a label, or empties a source of manifests
    #[arg(short, long)]
    yes: bool,
}

pub async fn delete(hub: &HubAddress, args: DeleteArgs) -> anyhow::Result<()> {
    let mut request = DeleteRequest {
        confirmed: args.yes,
        ignore_not_found: args.ignore_not_found,
        ..DeleteRequest::default()
    };
    let namespace = args.namespace.clone().unwrap_or_default().to_string();
    let object = |kind: Kind, name: String| ObjectName {
        kind: format!("{kind:?}"),
        namespace: namespace.clone(),
        name,
    };
    if args.files.is_empty() {
        let allowed = [
            Kind::Profile,
            Kind::Cluster,
            Kind::Secret,
            Kind::ConfigMap,
            Kind::HealthRule,
            Kind::Classifier,
            Kind::Rollout,
            Kind::Set,
        ];
        match kinds::split(&args.words, &allowed)? {
            (kind, names) if names.is_empty() => {
                return usage(format!("name the {} to delete", kind.name()));
            }
            (Kind::Profile, names) => {
                request.profiles = names
                    .iter()
                    .map(|name| kinds::profile_name(name, args.namespace.as_ref()))
                    .collect()
            }
            (Kind::Set, names) => request.sets = names,
            (Kind::Cluster, names) => request.clusters = names,
            (Kind::HealthRule, names) => request.health_rules = names,
            (kind @ (Kind::ConfigMap | Kind::Classifier | Kind::Rollout), names) => {
                request.objects = names.into_iter().map(|name| object(kind, name)).collect()
            }
            (_, names) => {
                request.secrets = names
                    .into_iter()
                    .map(|name| SecretName {
                        namespace: namespace.clone(),
                        name,
                    })
                    .collect()
            }
        }
    } else {
        for id in manifest::identify(&files::read(&args.files, args.recursive)?)? {
            match id {
                ObjectId::Profile(name) => request.profiles.push(name.to_string()),
                ObjectId::Rule(name) => request.health_rules.push(name.to_string()),
                ObjectId::Cluster(name) => request.clusters.push(name.to_string()),
                ObjectId::Classifier(name) => request
                    .objects
                    .push(object(Kind::Classifier, name.to_string())),
                ObjectId::Rollout(name) => request
                    .objects
                    .push(object(Kind::Rollout, name.to_string())),
                ObjectId::Document(DocumentId {
                    kind,
                    namespace,
                    name,
                }) => request.objects.push(ObjectName {
                    kind,
                    namespace,
                    name,
                }),
                ObjectId::Secret(id) => request.secrets.push(SecretName {
                    namespace: id.namespace.to_string(),
                    name: id.name.to_string(),
                }),
            }
        }
    }
    let response = answer(hub.connect().await?.0.delete(request)).await?;
    response.removals.iter().for_each(say);
    response
        .objects
        .iter()
        .try_for_each(|object| print(format!("{object} deleted")))
}
