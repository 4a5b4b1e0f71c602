//! `towline delete` removes objects from the hub, by name or by the manifests that define them.

use std::path::PathBuf;

use towline_link::client::{HubAddress, call};
use towline_link::wire::v1::{DeleteRequest, ObjectName, SecretName};
use towline_model::{Namespace, ObjectId, manifest};

use crate::cli::exit::usage_error;
use crate::cli::input::kinds::{ObjectKind, qualified_profile_name, split_kind};
use crate::cli::input::manifest_files::ManifestFileArgs;
use crate::cli::output::{print, say_each};

const DELETABLE_KINDS: [ObjectKind; 10] = [
    ObjectKind::Profile,
    ObjectKind::Cluster,
    ObjectKind::Secret,
    ObjectKind::ConfigMap,
    ObjectKind::HealthRule,
    ObjectKind::Classifier,
    ObjectKind::Rollout,
    ObjectKind::Window,
    ObjectKind::Registry,
    ObjectKind::Set,
];

#[derive(clap::Args)]
pub struct DeleteArgs {
    /// profile, cluster, secret, configmap, healthrule, classifier, rollout, window, registry or
    /// set, then one or more names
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
    /// Go ahead even if this uninstalls more than 10 releases, removes anything by a label, or
    /// empties a source of manifests
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(hub: &HubAddress, args: DeleteArgs) -> anyhow::Result<()> {
    let mut request = DeleteRequest {
        confirmed: args.yes,
        ignore_not_found: args.ignore_not_found,
        ..DeleteRequest::default()
    };
    let namespace = args.namespace.as_ref();
    if args.files.is_empty() {
        let (kind, names) = split_kind(&args.words, &DELETABLE_KINDS)?;
        if names.is_empty() {
            return Err(usage_error(format!("name the {} to delete", kind.name())));
        }
        for name in names {
            add_by_name(&mut request, kind, name, namespace);
        }
    } else {
        let files = ManifestFileArgs {
            files: args.files,
            recursive: args.recursive,
        };
        for id in manifest::identify(&files.read()?)? {
            add_by_id(&mut request, id, namespace);
        }
    }

    let mut client = hub.connect().await?;
    let response = call(client.admin().delete(request)).await?;
    say_each(&response.removals);
    for object in &response.objects {
        print(format!("{object} deleted"))?;
    }
    Ok(())
}

/// Adds an object that was named on the command line. `namespace` is that of `-n`.
fn add_by_name(
    request: &mut DeleteRequest,
    kind: ObjectKind,
    name: String,
    namespace: Option<&Namespace>,
) {
    match kind {
        ObjectKind::Profile => {
            let name = qualified_profile_name(&name, namespace);
            request.profiles.push(name);
        }
        ObjectKind::Set => request.sets.push(name),
        ObjectKind::Cluster => request.clusters.push(name),
        ObjectKind::HealthRule => request.health_rules.push(name),
        ObjectKind::Secret => request.secrets.push(SecretName {
            namespace: or_default(namespace),
            name,
        }),
        _ => request.objects.push(ObjectName {
            kind: kind.api_name().to_owned(),
            namespace: or_default(namespace),
            name,
        }),
    }
}

/// Adds an object that a manifest defines. One that has a namespace there keeps it.
fn add_by_id(request: &mut DeleteRequest, id: ObjectId, namespace: Option<&Namespace>) {
    match id {
        ObjectId::Profile(name) => request.profiles.push(name.to_string()),
        ObjectId::Rule(name) => request.health_rules.push(name.to_string()),
        ObjectId::Cluster(name) => request.clusters.push(name.to_string()),
        ObjectId::Classifier(name) => {
            add_by_name(request, ObjectKind::Classifier, name.to_string(), namespace);
        }
        ObjectId::Rollout(name) => {
            add_by_name(request, ObjectKind::Rollout, name.to_string(), namespace);
        }
        ObjectId::Window(name) => {
            add_by_name(request, ObjectKind::Window, name.to_string(), namespace);
        }
        ObjectId::Registry(name) => {
            add_by_name(request, ObjectKind::Registry, name.to_string(), namespace);
        }
        ObjectId::Document(id) => request.objects.push(ObjectName {
            kind: id.kind,
            namespace: id.namespace,
            name: id.name,
        }),
        ObjectId::Secret(id) => request.secrets.push(SecretName {
            namespace: id.namespace.to_string(),
            name: id.name.to_string(),
        }),
    }
}

fn or_default(namespace: Option<&Namespace>) -> String {
    namespace.cloned().unwrap_or_default().to_string()
}
