//! One Helm release record, in the format that Helm 3 and 4 both read.
//!
//! Each revision has one Secret, whose content is JSON that is gzipped and then encoded in base64.

use std::io::{self, BufWriter, IntoInnerError, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use towline_model::{Digest, InstalledRevision, Labels, ReleaseKey};
use towline_render::chart::{Chart, Hook, RenderedChart, RenderedDocument};

use super::manifest::ChartObject;
use super::revision::{
    AUTHOR_LABEL, GENERATION_LABEL, Revision, RevisionStatus, UNINSTALL_LABEL, record_name_prefix,
};
use crate::release::concurrency::{run_blocking, run_blocking_on_compressed};
use crate::release::error::{Error, Result};
use crate::release::json;
use crate::release::kubernetes::SecretMetadata;

/// A Secret holds 1 MiB. The rest is room for the statuses and times that later writes add.
const MAX_ENCODED_BYTES: usize = (1 << 20) - (8 << 10);
const MAX_DECODED_BYTES: u64 = 256 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const GZIP_BUFFER_BYTES: usize = 32 << 10;
/// Holds the digest of the chart that a revision is from, for when the ledger is lost.
const CHART_LABEL: &str = "towline.dev/chart";
/// Fleet adds this annotation to the metadata of each chart that it installs.
const FLEET_BUNDLE_ANNOTATION: &str = "fleet.cattle.io/bundle-id";

/// One revision's record. Changes stay in memory until `ReleaseRecords` writes it.
pub struct Record {
    pub(super) secret: SecretMetadata,
    json: Value,
}

/// Where a new record goes in its release's history.
pub struct RecordPosition<'a> {
    pub key: &'a ReleaseKey,
    /// The number of the new revision.
    pub number: u32,
    /// The running revision, whose labels and time of first deployment the new record inherits.
    pub base: Option<&'a Record>,
    /// towline's own unfinished attempt at this revision, which the new record overwrites.
    pub overwrites: Option<SecretMetadata>,
    /// The labels that the profile wants on the record.
    pub labels: &'a Labels,
}

impl Record {
    /// Makes the record of a render. Fails if it cannot fit a Secret even without the chart's
    /// files.
    pub fn new(
        chart: &Chart,
        values: Map<String, Value>,
        rendered: RenderedChart,
        position: RecordPosition,
    ) -> Result<Self> {
        let schema = chart
            .file("values.schema.json")
            .map(|bytes| BASE64_STANDARD.encode(bytes));
        let file_json = |(path, bytes): &(String, _)| {
            let data = BASE64_STANDARD.encode(bytes);
            json!({"name": path, "data": data})
        };
        let mut json = json!({
            "name": position.key.name,
            "namespace": position.key.namespace,
            "info": {"notes": rendered.notes},
            "chart": {"metadata": chart.metadata, "schema": schema},
        });
        // The large parts are moved in, since `json!` would copy them.
        json["config"] = values.into();
        json["manifest"] = rendered.manifest.into();
        json["hooks"] = rendered.hooks.iter().map(hook_to_json).collect();
        json["chart"]["values"] = rendered.defaults;
        json["chart"]["templates"] = chart.templates().map(file_json).collect();
        json["chart"]["files"] = chart.readable_files().map(file_json).collect();

        let mut record = Self::at_position(json, position);
        record.shrink_to_fit_secret()?;
        Ok(record)
    }

    /// Makes a record with the same chart, values and objects, as another revision.
    pub fn copy_to(&self, position: RecordPosition) -> Self {
        let mut json = self.json.clone();
        // With its annotation, Fleet would take the new revision for its own.
        if let Some(Value::Object(annotations)) = json.pointer_mut("/chart/metadata/annotations") {
            annotations.remove(FLEET_BUNDLE_ANNOTATION);
        }
        Self::at_position(json, position)
    }

    fn at_position(mut json: Value, position: RecordPosition) -> Self {
        let now = Timestamp::now();
        let first_deployed = match position.base {
            Some(base) => base.json["info"]["first_deployed"].clone(),
            None => json!(now),
        };
        json["info"] = json!({
            "first_deployed": first_deployed,
            "last_deployed": now,
            "notes": json::text(&json["info"]["notes"]),
        });
        json["version"] = position.number.into();
        json["apply_method"] = "ssa".into();

        let name = format!("{}{}", record_name_prefix(position.key), position.number);
        let mut secret = position
            .overwrites
            .unwrap_or_else(|| SecretMetadata::named(name));
        secret.labels = match position.base {
            Some(base) => base.secret.labels.clone(),
            None => Labels::new(),
        };
        secret.labels.extend(position.labels.clone());
        secret.set_label("name", &position.key.name);
        secret.set_label("owner", "helm");
        secret.set_label("version", position.number);
        secret.set_label("createdAt", now.as_second());
        Self { secret, json }
    }

    /// Drops the chart's files if the record is too large with them. Helm works without them.
    fn shrink_to_fit_secret(&mut self) -> Result<()> {
        if self.encode()?.len() <= MAX_ENCODED_BYTES {
            return Ok(());
        }
        for key in ["templates", "files", "schema"] {
            self.json["chart"][key] = Value::Null;
        }
        let size = self.encode()?.len();
        if size <= MAX_ENCODED_BYTES {
            return Ok(());
        }
        Err(Error::new(
            "the release is too large",
            format!(
                "its Helm record needs {size} bytes even without the chart's files, \
                 and a Secret has room for {MAX_ENCODED_BYTES}"
            ),
        ))
    }

    /// Returns the content of the record's Secret.
    pub fn encode(&self) -> Result<String> {
        let compressed = run_blocking(self.manifest().len(), || compress(&self.json))
            .map_err(|error| Error::new("cannot encode the release record", error))?;
        Ok(BASE64_STANDARD.encode(compressed))
    }

    /// Reads the content of a Secret. Returns `None` if it is not a Helm record.
    pub fn decode(secret: SecretMetadata, content: &[u8]) -> Option<Self> {
        let bytes = BASE64_STANDARD.decode(content).ok()?;
        let json: Value = run_blocking_on_compressed(bytes.len(), || {
            serde_json::from_slice(&decompress(bytes).ok()?).ok()
        })?;
        json["info"].is_object().then_some(Self { secret, json })
    }

    /// Sets the status, and the description if one is given.
    pub fn set_status(&mut self, status: RevisionStatus, description: Option<&str>) {
        let now = Timestamp::now();
        // Helm selects records by label and then trusts the JSON, so both get the status.
        self.json["info"]["status"] = status.as_str().into();
        if let Some(description) = description {
            self.json["info"]["description"] = description.into();
        }
        if status == RevisionStatus::Uninstalled {
            self.json["info"]["deleted"] = json!(now);
        }

        self.secret.set_label("status", status.as_str());
        self.secret.set_label("modifiedAt", now.as_second());
        if status.is_under_way() {
            self.secret.set_label(AUTHOR_LABEL, self.revision().number);
        }
        if status == RevisionStatus::Uninstalling {
            self.secret.set_label(UNINSTALL_LABEL, true);
        } else {
            self.secret.labels.remove(UNINSTALL_LABEL);
        }
    }

    /// Labels the record with the generation that it is written for.
    pub fn set_generation(&mut self, generation: u64) {
        self.secret.set_label(GENERATION_LABEL, generation);
    }

    /// Labels the record with the digest of its chart and patches.
    pub fn set_chart_digest(&mut self, digest: Digest) {
        self.secret.set_label(CHART_LABEL, digest.short_hex());
    }

    /// Whether the record is labelled with that digest. Returns `None` if the record cannot say.
    pub fn has_chart_digest(&self, digest: Digest) -> Option<bool> {
        let label = self.secret.label(CHART_LABEL);
        // A person's upgrade copies the label to a revision that it is not true of.
        if label.is_empty() || !self.revision().is_by_towline {
            return None;
        }
        Some(label == digest.short_hex())
    }

    /// Notes how a hook has just ended. `index` is its position in [`Self::hooks`].
    pub fn set_hook_result<T>(&mut self, index: usize, started_at: Timestamp, result: &Result<T>) {
        let Some(Value::Object(hook)) = self.json["hooks"].get_mut(index) else {
            return;
        };
        let phase = if result.is_ok() {
            "Succeeded"
        } else {
            "Failed"
        };
        let run = json!({
            "started_at": started_at,
            "completed_at": Timestamp::now(),
            "phase": phase,
        });
        hook.insert("last_run".to_owned(), run);
    }

    /// Whether a hook has failed that runs before an upgrade changes any object.
    pub fn has_failed_pre_hook(&self) -> bool {
        let hooks = self.json["hooks"].as_array().into_iter().flatten();
        let failed = hooks.filter(|hook| hook["last_run"]["phase"] == "Failed");
        let mut events = failed.flat_map(|hook| hook["events"].as_array().into_iter().flatten());
        events.any(|event| event == "pre-upgrade")
    }

    /// Returns the metadata of the record's Secret.
    pub fn secret(&self) -> &SecretMetadata {
        &self.secret
    }

    /// Returns what the record's labels say.
    pub fn revision(&self) -> Revision {
        Revision::of(&self.secret)
    }

    /// Returns the revision's number from the JSON. The agent's copy of a record has no labels, and
    /// still has this.
    pub fn number(&self) -> u64 {
        self.json["version"].as_u64().unwrap_or(0)
    }

    /// Returns the chart's name and version, with the revision's number.
    pub fn installed(&self) -> InstalledRevision {
        let metadata = &self.json["chart"]["metadata"];
        InstalledRevision {
            chart: json::text(&metadata["name"]).to_owned(),
            version: json::text(&metadata["version"]).to_owned(),
            revision: self.revision().number,
        }
    }

    /// Returns the id of the Fleet bundle that installed this revision, if one did.
    pub fn fleet_bundle(&self) -> Option<&str> {
        let annotations = &self.json["chart"]["metadata"]["annotations"];
        json::non_empty_text(&annotations[FLEET_BUNDLE_ANNOTATION])
    }

    /// Returns the text that the chart itself brought, without any values that it was given. The
    /// templates of subcharts are not in it.
    pub fn chart_text(&self) -> String {
        let chart = &self.json["chart"];
        let mut text = format!("{}\n{}", chart["metadata"], chart["values"]);
        for template in json::items(&chart["templates"]) {
            let bytes = BASE64_STANDARD.decode(json::text(&template["data"]));
            text.push('\n');
            text.push_str(&String::from_utf8_lossy(&bytes.unwrap_or_default()));
        }
        text
    }

    /// Returns the values that the user gave.
    pub fn values(&self) -> &Value {
        &self.json["config"]
    }

    /// Returns the chart's default values.
    pub fn default_values(&self) -> &Value {
        &self.json["chart"]["values"]
    }

    /// Returns the rendered YAML, without hooks and the files of `crds/`.
    pub fn manifest(&self) -> &str {
        json::text(&self.json["manifest"])
    }

    /// Parses the manifest of this record, which belongs to the release `key`.
    pub fn objects(&self, key: &ReleaseKey) -> Result<Vec<ChartObject>> {
        ChartObject::parse_all(self.manifest(), &key.namespace)
    }

    /// Returns the hooks of all events.
    pub fn hooks(&self) -> Vec<Hook> {
        let hooks = json::items(&self.json["hooks"]);
        hooks.iter().map(hook_from_json).collect()
    }
}

fn compress(json: &Value) -> io::Result<Vec<u8>> {
    let gzip = GzEncoder::new(Vec::new(), Compression::default());
    let mut writer = BufWriter::with_capacity(GZIP_BUFFER_BYTES, gzip);
    serde_json::to_writer(&mut writer, json)?;
    let gzip = writer.into_inner().map_err(IntoInnerError::into_error)?;
    gzip.finish()
}

/// Helm also reads records that are not compressed.
fn decompress(bytes: Vec<u8>) -> io::Result<Vec<u8>> {
    if !bytes.starts_with(&GZIP_MAGIC) {
        return Ok(bytes);
    }
    let mut decompressed = Vec::new();
    GzDecoder::new(bytes.as_slice())
        .take(MAX_DECODED_BYTES)
        .read_to_end(&mut decompressed)?;
    Ok(decompressed)
}

fn hook_to_json(hook: &Hook) -> Value {
    json!({
        "name": hook.name,
        "kind": hook.kind,
        "path": hook.document.path,
        "manifest": hook.document.text,
        "events": hook.events,
        "weight": hook.weight,
        "delete_policies": hook.delete_policies,
        "last_run": {"phase": ""},
    })
}

fn hook_from_json(hook: &Value) -> Hook {
    let string = |value: &Value| json::text(value).to_owned();
    let strings = |value: &Value| json::items(value).iter().map(string).collect();
    Hook {
        document: RenderedDocument {
            path: string(&hook["path"]),
            text: string(&hook["manifest"]),
        },
        kind: string(&hook["kind"]),
        name: string(&hook["name"]),
        events: strings(&hook["events"]),
        weight: hook["weight"].as_i64().unwrap_or(0),
        delete_policies: strings(&hook["delete_policies"]),
    }
}
