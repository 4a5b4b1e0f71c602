//! Helm's release records, which Helm 3 and 4 both read: one Secret for each revision.

use std::io::{BufWriter, IntoInnerError, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use towline_model::{Digest, InstalledRevision, Labels, Namespace, ReleaseKey};
use towline_render::chart::{Chart, Document, Hook, Rendered};

use super::decide::{Revision, Status};
use super::managers::FLEET_BUNDLE;
use super::object::Object;
use super::secrets::Secrets;
use super::{ApiServer, Error, Result, Stored};

/// A Secret holds 1 MiB. The rest is room for the statuses and times that later writes add.
const MAX_ENCODED_BYTES: usize = (1 << 20) - (8 << 10);
const MAX_DECODED_BYTES: u64 = 256 << 20;
/// Holds the revision's number, because a person's `helm upgrade` copies labels to the next revision.
const AUTHOR_LABEL: &str = "towline.dev/revision";
/// `helm uninstall` writes no new revision, so only this label tells our uninstall from a person's.
const UNINSTALL_LABEL: &str = "towline.dev/uninstalling";
/// These two say which order and which chart archive a revision is from, for when the ledger is lost or out of date.
const GENERATION_LABEL: &str = "towline.dev/generation";
const CHART_LABEL: &str = "towline.dev/chart";

pub struct Record {
    stored: Stored,
    json: Value,
}

/// Where a new record stands in its history.
pub struct Slot<'a> {
    pub key: &'a ReleaseKey,
    pub revision: u32,
    pub base: Option<&'a Record>,
    /// Our own unfinished attempt at this revision, which the new record overwrites.
    pub replaces: Option<Stored>,
    pub labels: &'a Labels,
}

/// Runs `work` where it holds up no other task, unless its input is too small to matter.
pub fn compute<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes < 64 << 10 {
        work()
    } else {
        tokio::task::block_in_place(work)
    }
}

impl Record {
    fn in_slot(
        mut json: Value,
        Slot {
            key,
            revision,
            base,
            replaces,
            labels,
        }: Slot,
    ) -> Self {
        let now = json!(Timestamp::now());
        let first_deployed = base.map_or(&now, |base| &base.json["info"]["first_deployed"]);
        json["info"] = json!({"first_deployed": first_deployed, "last_deployed": now, "notes": json["info"]["notes"].as_str().unwrap_or_default()});
        json["version"] = revision.into();
        json["apply_method"] = "ssa".into();
        let mut stored =
            replaces.unwrap_or_else(|| Stored::named(format!("{}{revision}", name_prefix(key))));
        stored.labels = base
            .map(|base| base.stored.labels.clone())
            .unwrap_or_default();
        stored.labels.extend(labels.clone());
        stored.set_label("name", &key.name);
        stored.set_label("owner", "helm");
        stored.set_label("version", revision);
        stored.set_label("createdAt", Timestamp::now().as_second());
        Self { stored, json }
    }

    /// Fails if it cannot fit a Secret, even without the chart's files.
    pub fn draft(
        chart: &Chart,
        values: Map<String, Value>,
        rendered: Rendered,
        slot: Slot,
    ) -> Result<Self> {
        let file = |(path, bytes): &(String, _)| json!({"name": path, "data": BASE64_STANDARD.encode(bytes)});
        let mut json = json!({
            "name": slot.key.name,
            "namespace": slot.key.namespace,
            "info": {"notes": rendered.notes},
            "chart": {"metadata": chart.metadata, "schema": chart.file("values.schema.json").map(|bytes| BASE64_STANDARD.encode(bytes))},
        });
        // Moved in, where `json!` would copy them.
        json["config"] = values.into();
        json["manifest"] = rendered.manifest.into();
        json["hooks"] = rendered.hooks.iter().map(hook_json).collect();
        json["chart"]["values"] = rendered.defaults;
        json["chart"]["templates"] = chart.templates().map(file).collect();
        json["chart"]["files"] = chart.other_files().map(file).collect();
        let mut record = Self::in_slot(json, slot);
        if record.encode()?.len() <= MAX_ENCODED_BYTES {
            return Ok(record);
        }
        // Helm works without the files.
        ["templates", "files", "schema"]
            .into_iter()
            .for_each(|key| record.json["chart"][key] = Value::Null);
        match record.encode()?.len() {
            ..=MAX_ENCODED_BYTES => Ok(record),
            bare => Err(Error::new(
                "the release is too large",
                format!(
                    "its Helm record needs {bare} bytes even without the chart's files, and a Secret has room for {MAX_ENCODED_BYTES}"
                ),
            )),
        }
    }

    /// The same chart, values and objects as a new revision. With its mark, Fleet would take that for its own.
    pub fn reissue(&self, slot: Slot) -> Self {
        let mut json = self.json.clone();
        if let Some(Value::Object(annotations)) = json.pointer_mut("/chart/metadata/annotations") {
            annotations.remove(FLEET_BUNDLE);
        }
        Self::in_slot(json, slot)
    }

    pub fn encode(&self) -> Result<String> {
        let compress = || {
            let mut gzip = BufWriter::with_capacity(
                32 << 10,
                GzEncoder::new(Vec::new(), Compression::default()),
            );
            serde_json::to_writer(&mut gzip, &self.json)?;
            gzip.into_inner()
                .map_err(IntoInnerError::into_error)?
                .finish()
        };
        let bytes = compute(self.manifest().len(), compress)
            .map_err(|error| Error::new("cannot encode the release record", error))?;
        Ok(BASE64_STANDARD.encode(bytes))
    }

    pub fn decode(stored: Stored, data: &[u8]) -> Option<Self> {
        let mut bytes = BASE64_STANDARD.decode(data).ok()?;
        let json = compute(8 * bytes.len(), || {
            if bytes.starts_with(&[0x1f, 0x8b]) {
                GzDecoder::new(std::mem::take(&mut bytes).as_slice())
                    .take(MAX_DECODED_BYTES)
                    .read_to_end(&mut bytes)
                    .ok()?;
            }
            serde_json::from_slice::<Value>(&bytes).ok()
        });
        Some(Self {
            stored,
            json: json.filter(|json| json["info"].is_object())?,
        })
    }

    /// Helm selects by label and then trusts the JSON, so both get the status.
    pub fn set_status(&mut self, status: Status, description: &str) {
        self.json["info"]["status"] = status.as_str().into();
        if !description.is_empty() {
            self.json["info"]["description"] = description.into();
        }
        self.stored.set_label("status", status.as_str());
        self.stored
            .set_label("modifiedAt", Timestamp::now().as_second());
        if status.is_under_way() {
            self.stored
                .set_label(AUTHOR_LABEL, self.installed().revision);
        }
        if status == Status::Uninstalling {
            self.stored.set_label(UNINSTALL_LABEL, true);
        } else {
            self.stored.labels.remove(UNINSTALL_LABEL);
        }
        if status == Status::Uninstalled {
            self.json["info"]["deleted"] = json!(Timestamp::now());
        }
    }

    pub fn set_generation(&mut self, generation: u64) {
        self.stored.set_label(GENERATION_LABEL, generation);
    }

    pub fn set_chart_digest(&mut self, digest: Digest) {
        self.stored.set_label(CHART_LABEL, digest.short());
    }

    /// `None` if the record cannot say. A person's upgrade copies the label to a revision that it is not true of.
    pub fn has_chart_digest(&self, digest: Digest) -> Option<bool> {
        let label = self.stored.label(CHART_LABEL);
        (revision(&self.stored).ours && !label.is_empty()).then(|| label == digest.short())
    }

    /// The text that the chart itself brought, without any values that it was given. Subcharts' templates are not in it.
    pub fn chart_text(&self) -> String {
        let chart = &self.json["chart"];
        let mut text = format!("{}\n{}", chart["metadata"], chart["values"]);
        for template in chart["templates"].as_array().into_iter().flatten() {
            let bytes = BASE64_STANDARD
                .decode(template["data"].as_str().unwrap_or_default())
                .unwrap_or_default();
            text.push('\n');
            text.push_str(&String::from_utf8_lossy(&bytes));
        }
        text
    }

    pub fn stored(&self) -> &Stored {
        &self.stored
    }

    /// As it was when it was first written, which a copy keeps.
    pub fn number(&self) -> u64 {
        self.json["version"].as_u64().unwrap_or(0)
    }

    pub fn installed(&self) -> InstalledRevision {
        let metadata = |key: &str| {
            self.json["chart"]["metadata"][key]
                .as_str()
                .unwrap_or_default()
                .to_owned()
        };
        InstalledRevision {
            chart: metadata("name"),
            version: metadata("version"),
            revision: revision(&self.stored).number,
        }
    }

    pub fn chart_annotation(&self, key: &str) -> Option<&str> {
        self.json["chart"]["metadata"]["annotations"][key]
            .as_str()
            .filter(|text| !text.is_empty())
    }

    pub fn values(&self) -> &Value {
        &self.json["config"]
    }

    pub fn defaults(&self) -> &Value {
        &self.json["chart"]["values"]
    }

    pub fn manifest(&self) -> &str {
        self.json["manifest"].as_str().unwrap_or_default()
    }

    pub fn objects(&self, key: &ReleaseKey) -> Result<Vec<Object>> {
        Object::all(self.manifest(), &key.namespace, |_| true)
    }

    pub fn hooks(&self) -> Vec<Hook> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let texts = |value: &Value| value.as_array().into_iter().flatten().map(text).collect();
        let hook = |hook: &Value| Hook {
            document: Document {
                path: text(&hook["path"]),
                text: text(&hook["manifest"]),
            },
            kind: text(&hook["kind"]),
            name: text(&hook["name"]),
            events: texts(&hook["events"]),
            weight: hook["weight"].as_i64().unwrap_or(0),
            delete_policies: texts(&hook["delete_policies"]),
        };
        self.json["hooks"]
            .as_array()
            .into_iter()
            .flatten()
            .map(hook)
            .collect()
    }

    /// `index` is a position in `hooks()`.
    pub fn note_hook_run(&mut self, index: usize, started: Timestamp, succeeded: bool) {
        if let Some(hook) = self.json["hooks"]
            .get_mut(index)
            .and_then(Value::as_object_mut)
        {
            let phase = if succeeded { "Succeeded" } else { "Failed" };
            hook.insert(
                "last_run".to_owned(),
                json!({"started_at": started, "completed_at": Timestamp::now(), "phase": phase}),
            );
        }
    }
}

fn hook_json(hook: &Hook) -> Value {
    json!({
        "name": hook.name, "kind": hook.kind, "path": hook.document.path, "manifest": hook.document.text,
        "events": hook.events, "weight": hook.weight, "delete_policies": hook.delete_policies, "last_run": {"phase": ""},
    })
}

/// What comes before the number in the name of each of its records.
pub fn name_prefix(key: &ReleaseKey) -> String {
    format!("sh.helm.release.v1.{}.v", key.name)
}

pub fn revision(stored: &Stored) -> Revision {
    let modified = stored
        .label("modifiedAt")
        .parse()
        .ok()
        .or(stored.created.map(|time| time.as_second()));
    let status = Status::parse(stored.label("status"));
    let is_persons_uninstall =
        status == Status::Uninstalling && stored.label(UNINSTALL_LABEL).is_empty();
    Revision {
        number: stored.label("version").parse().unwrap_or(0),
        status,
        ours: stored.label(AUTHOR_LABEL) == stored.label("version") && !is_persons_uninstall,
        generation: stored.label(GENERATION_LABEL).parse().unwrap_or(0),
        idle_seconds: Timestamp::now()
            .as_second()
            .saturating_sub(modified.unwrap_or(0)),
    }
}

/// Whether towline wrote or adopted this revision, or one from which Helm has copied its labels.
pub fn is_marked(stored: &Stored) -> bool {
    !stored.label(AUTHOR_LABEL).is_empty()
}

/// The records in one namespace.
pub struct Records(Secrets);

impl Records {
    pub fn new(server: &ApiServer, namespace: &Namespace) -> Self {
        Self(Secrets::new(
            server,
            namespace,
            "helm.sh/release.v1",
            "release",
        ))
    }

    /// Whether any release has its records here.
    pub async fn has_any(&self) -> Result<bool> {
        Ok(!self.0.list("owner=helm").await?.is_empty())
    }

    /// Oldest first.
    pub async fn history(&self, key: &ReleaseKey) -> Result<Vec<Stored>> {
        let mut history = self
            .0
            .list(&format!("owner=helm,name={}", key.name))
            .await?;
        history.sort_by_key(|stored| revision(stored).number);
        Ok(history)
    }

    pub async fn read(&self, stored: &Stored) -> Result<Record> {
        let action = || self.0.action("use", &stored.name);
        let (stored, data) = self
            .0
            .read(&stored.name)
            .await?
            .ok_or_else(|| Error::new(action(), "it was deleted meanwhile"))?;
        Record::decode(stored, &data)
            .ok_or_else(|| Error::new(action(), "it is not a Helm release record"))
    }

    pub async fn write(
        &self,
        record: &mut Record,
        status: Status,
        description: &str,
    ) -> Result<()> {
        record.set_status(status, description);
        let data = record.encode()?.into_bytes();
        self.0.write(&mut record.stored, data).await
    }

    /// Says that towline has a person's revision in its care. No revision has the number 0, so it stays the person's.
    pub async fn mark_as_adopted(&self, stored: &Stored) -> Result<()> {
        if is_marked(stored) {
            return Ok(());
        }
        self.0.add_label(&stored.name, AUTHOR_LABEL, "0").await
    }

    pub async fn delete(&self, stored: &Stored) -> Result<()> {
        self.0.delete(stored).await
    }

    /// Once `current` is deployed: drops what is past the history limit, and leaves no older record deployed or under way.
    pub async fn tidy(&self, older: &[Stored], max_history: u32) -> Result<()> {
        let (dropped, kept) = older.split_at(
            older
                .len()
                .saturating_sub(max_history.saturating_sub(1) as usize),
        );
        for stored in dropped {
            self.delete(stored).await?;
        }
        for stored in kept {
            let status = match revision(stored).status {
                Status::Deployed => Status::Superseded,
                status if status.is_under_way() => Status::Failed,
                _ => continue,
            };
            self.write(&mut self.read(stored).await?, status, "")
                .await?;
        }
        Ok(())
    }
}
