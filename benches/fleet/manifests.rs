//! The fleet's manifests. Every cluster has its own variables and Secret, and every profile has
//! about 10 kB of values with templates that read the cluster.

use std::fs;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::DeflateEncoder;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::support::{REPOSITORY, merged, profile_for_chart, referenced_object, towline_manifest};

/// Every cluster runs this many profiles.
pub const PROFILES: usize = 20;
/// One profile in this many also takes values from the cluster's Secret.
const PROFILES_PER_SECRET_USE: usize = 5;
const VALUES_BYTES: usize = 10_000;
/// These two keep within the limits on one file and on one `apply`.
const CLUSTERS_PER_FILE: usize = 5_000;
const CLUSTERS_PER_FOLDER: usize = 25_000;

const REGIONS: [&str; 5] = ["north", "south", "east", "west", "islands"];
const WORDS: &str = "access agent alert audit backend backup batch broker buffer cache catalog \
    checkout client collector config controller cursor device discovery edge export filter flush \
    gateway health index ingest inventory journal label leader ledger listener loyalty metrics \
    mirror monitor network offline order payment peer policy pool price printer probe proxy queue \
    quota receipt relay replay report retry route sample scanner schema sensor session shard \
    shelf signal snapshot socket stock storage stream sync tenant till token trace upload voucher \
    webhook window worker";

pub fn cluster_name(index: usize) -> String {
    format!("site-{index}")
}

pub fn profile_name(index: usize) -> String {
    format!("profile-{index}")
}

/// Returns a cluster's manifest. Each `edit` gives it other variables.
pub fn cluster(index: usize, edit: usize) -> Value {
    let spec = json!({"variables": {
        "store": format!("S{index:06}-{edit}"),
        "gateway": format!("10.{}.{}.1", index / 256 % 256, index % 256),
        "tills": (2 + index % 11).to_string(),
    }});
    let mut manifest = towline_manifest("Cluster", &cluster_name(index), &spec);
    manifest["metadata"]["labels"] = json!({"env": "fv", "region": REGIONS[index % REGIONS.len()]});
    manifest
}

/// Returns a cluster's Secret. Each `edit` gives it another password.
pub fn secret(index: usize, edit: usize) -> Value {
    let mut rng = StdRng::seed_from_u64((index as u64) << 16 | edit as u64);
    let password = hex::encode(rng.random::<[u8; 16]>());
    let values = format!("login:\n  user: store-{index}\n  password: pw-{password}\n");
    referenced_object("Secret", &format!("{}-login", cluster_name(index)), values)
}

/// Returns a profile. Each `edit` changes one line of its values.
pub fn profile(index: usize, edit: usize) -> Value {
    let mut profile = profile_for_chart(&profile_name(index), REPOSITORY, "app", "1.0.0");
    let chart = &mut profile["spec"]["helmCharts"][0];
    chart["values"] = values(index, edit).into();
    if index.is_multiple_of(PROFILES_PER_SECRET_USE) {
        chart["valuesFrom"] = json!([{"kind": "Secret", "name": "{{ .ClusterName }}-login"}]);
    }
    // Only declared clusters have a region. Those that `--extras` enrols lack the variables.
    let declared = json!([{"key": "region", "operator": "Exists"}]);
    merged(
        &profile,
        &json!({"spec": {"clusterSelector": {"matchExpressions": declared}}}),
    )
}

fn values(profile: usize, edit: usize) -> String {
    let mut values = format!("edit: {edit}\n");
    values += r#"site:
  name: "{{ .Cluster.metadata.name }}"
  region: "{{ .Cluster.metadata.labels.region }}"
  ring: "{{ index .Cluster.metadata.labels "ring" | default "rest" }}"
  store: "{{ .Cluster.spec.variables.store }}"
  tills: {{ .Cluster.spec.variables.tills }}
  gateway: "https://{{ .Cluster.spec.variables.gateway }}:8443"
"#;
    let mut rng = StdRng::seed_from_u64(profile as u64);
    let mut number = 0;
    while values.len() < VALUES_BYTES {
        values += &component(number, &mut rng);
        number += 1;
    }
    values
}

/// Returns the values of one part of an application. As in a real chart, the keys repeat from part
/// to part, and the names, numbers and digests do not.
fn component(number: usize, rng: &mut StdRng) -> String {
    let words: Vec<_> = WORDS.split(' ').collect();
    let word = |rng: &mut StdRng| *words.choose(rng).unwrap();
    let name = format!("{}-{}", word(rng), word(rng));
    let mut text = format!(
        r#"{key}{number}:
  enabled: true
  replicaCount: {replicas}
  image:
    repository: registry.example.com/{team}/{name}
    tag: "1.{minor}.{patch}"
    digest: sha256:{digest}
    pullPolicy: IfNotPresent
  resources:
    requests:
      cpu: {cpu}m
      memory: {memory}Mi
  service:
    port: {port}
    host: "{name}.{{{{ .ClusterName }}}}.stores.example.com"
  securityContext:
    runAsNonRoot: true
    readOnlyRootFilesystem: true
  settings:
"#,
        key = word(rng),
        team = word(rng),
        replicas = rng.random_range(1..4),
        minor = rng.random_range(0..40),
        patch = rng.random_range(0..20),
        digest = hex::encode(rng.random::<[u8; 32]>()),
        cpu = 10 * rng.random_range(1..50),
        memory = 32 * rng.random_range(1..32),
        port = rng.random_range(3_000..10_000),
    );
    for line in 0..rng.random_range(2..7) {
        let value = match rng.random_range(0..3) {
            0 => format!("{}s", rng.random_range(1..600)),
            1 => format!("/var/lib/{}/{}", word(rng), word(rng)),
            _ => rng.random::<bool>().to_string(),
        };
        text += &format!("    {}_{}_{line}: {value}\n", word(rng), word(rng));
    }
    text
}

/// Says how large the profiles' values are, and how well each compresses.
pub fn describe_profiles() -> String {
    let mut plain_bytes = 0;
    let mut packed_bytes = 0;
    for index in 0..PROFILES {
        let values = values(index, 0);
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(values.as_bytes()).unwrap();
        plain_bytes += values.len();
        packed_bytes += encoder.finish().unwrap().len();
    }
    format!(
        "{PROFILES} templated profiles, each with {:.1} kB of values that compress {:.1}x",
        plain_bytes as f64 / PROFILES as f64 / 1e3,
        plain_bytes as f64 / packed_bytes as f64
    )
}

/// Writes the Clusters and Secrets into folders within `root`, and returns those. Each is small
/// enough for one `apply`.
pub fn write_fleet(root: &Path, clusters: usize) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for in_folder in chunks(0..clusters, CLUSTERS_PER_FOLDER) {
        let folder = root.join(format!("sites-from-{}", in_folder.start));
        fs::create_dir(&folder).unwrap();
        for in_file in chunks(in_folder, CLUSTERS_PER_FILE) {
            let path = folder.join(format!("{}.yaml", in_file.start));
            let manifests = in_file.flat_map(|index| [cluster(index, 0), secret(index, 0)]);
            write_documents(&path, manifests);
        }
        folders.push(folder);
    }
    folders
}

/// Writes all profiles into one file within `folder`.
pub fn write_profiles(folder: &Path) -> PathBuf {
    let path = folder.join("profiles.yaml");
    write_documents(&path, (0..PROFILES).map(|index| profile(index, 0)));
    path
}

fn write_documents(path: &Path, manifests: impl Iterator<Item = Value>) {
    let documents: Vec<_> = manifests
        .map(|manifest| serde_saphyr::to_string(&manifest).unwrap())
        .collect();
    fs::write(path, documents.join("---\n")).unwrap();
}

/// Splits `range` into ranges of at most `size`.
pub fn chunks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range
        .step_by(size)
        .map(move |start| start..end.min(start + size))
}
