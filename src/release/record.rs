//! Helm's release records, which Helm 3 and 4 both read: one Secret for each revision.

use std::io::{Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::decide::{Revision, Status};
use super::ledger::Entry;
use super::secrets::Secrets;
use super::{ApiServer, Error, Result, Stored};
use crate::chart::{self, Chart, Document, Hook, Rendered};
use crate::model::{Installed, ReleaseKey};

/// A Secret holds 1 MiB. The rest is room for the statuses and times that later writes add.
const MAX_ENCODED_BYTES: usize = (1 << 20) - (8 << 10);
const MAX_DECODED_BYTES: u64 = 256 << 20;
/// Holds the revision's number, because a person's `helm upgrade` copies labels to the next revision.
const AUTHOR_LABEL: &str = "towline.dev/revision";

pub struct Record {
    stored: Stored,
    json: Value,
}

pub struct Draft<'a> {
    pub key: &'a ReleaseKey,
    pub revision: u32,
    pub chart: &'a Chart,
    pub values: &'a Map<String, Value>,
    pub rendered: &'a Rendered,
    pub base: Option<&'a Record>,
    /// Our own unfinished attempt at this revision, which the new record overwrites.
    pub replaces: Option<Stored>,
}

impl Record {
    /// Fails if it cannot fit a Secret, even without the chart's files.
    pub fn draft(draft: Draft) -> Result<Self> {
        let Draft { key, revision, chart, values, rendered, base, replaces } = draft;
        let now = json!(Timestamp::now());
        let file = |(path, bytes): &(String, _)| json!({"name": path, "data": BASE64_STANDARD.encode(bytes)});
        let json = json!({
            "name": key.name,
            "namespace": key.namespace,
            "version": revision,
            "info": {"first_deployed": base.map_or(&now, |base| &base.json["info"]["first_deployed"]), "last_deployed": now, "notes": rendered.notes},
            "chart": {"metadata": chart.metadata, "values": rendered.defaults},
            "config": values,
            "manifest": rendered.manifest,
            "hooks": rendered.hooks.iter().map(hook_json).collect::<Vec<_>>(),
            "apply_method": "ssa",
        });
        let mut stored =
            replaces.unwrap_or_else(|| Stored::named(format!("sh.helm.release.v1.{}.v{revision}", key.name)));
        stored.labels = base.map(|base| base.stored.labels.clone()).unwrap_or_default();
        stored.set_label("name", &key.name);
        stored.set_label("owner", "helm");
        stored.set_label("version", revision);
        stored.set_label("createdAt", Timestamp::now().as_second());
        let mut record = Self { stored, json };

        let bare = record.encode()?.len();
        if bare > MAX_ENCODED_BYTES {
            let cause = format!(
                "its Helm record needs {bare} bytes even without the chart's files, and a Secret has room for {MAX_ENCODED_BYTES}"
            );
            return Err(Error::new("the release is too large", cause));
        }
        // Helm works without the files, so they go in only if they fit.
        let without_files = record.json["chart"].clone();
        record.json["chart"]["templates"] = chart.templates().map(file).collect();
        record.json["chart"]["files"] = chart.other_files().map(file).collect();
        record.json["chart"]["schema"] =
            chart.file("values.schema.json").map(|bytes| BASE64_STANDARD.encode(bytes)).into();
        if record.encode()?.len() > MAX_ENCODED_BYTES {
            record.json["chart"] = without_files;
        }
        Ok(record)
    }

    fn encode(&self) -> Result<Vec<u8>> {
        let compress = || {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
            gzip.write_all(self.json.to_string().as_bytes())?;
            gzip.finish()
        };
        let bytes = tokio::task::block_in_place(compress)
            .map_err(|error| Error::new("cannot encode the release record", error))?;
        Ok(BASE64_STANDARD.encode(bytes).into_bytes())
    }

    fn decode(stored: Stored, data: &[u8]) -> Option<Self> {
        let mut bytes = BASE64_STANDARD.decode(data).ok()?;
        if bytes.starts_with(&[0x1f, 0x8b]) {
            GzDecoder::new(std::mem::take(&mut bytes).as_slice())
                .take(MAX_DECODED_BYTES)
                .read_to_end(&mut bytes)
                .ok()?;
        }
        let json = serde_json::from_slice::<Value>(&bytes).ok().filter(|json| json["info"].is_object())?;
        Some(Self { stored, json })
    }

    pub fn installed(&self) -> Installed {
        let metadata = |key: &str| self.json["chart"]["metadata"][key].as_str().unwrap_or_default().to_owned();
        Installed { chart: metadata("name"), version: metadata("version"), revision: revision(&self.stored).number }
    }

    pub fn values(&self) -> Map<String, Value> {
        self.json["config"].as_object().cloned().unwrap_or_default()
    }

    pub fn inventory(&self, key: &ReleaseKey) -> Result<Vec<Entry>> {
        let objects =
            tokio::task::block_in_place(|| chart::objects_in(self.json["manifest"].as_str().unwrap_or_default()));
        Entry::all(
            &objects.map_err(|error| Error::new(format!("cannot read the manifest in {}", self.stored.name), error))?,
            &key.namespace,
        )
    }

    pub fn hooks(&self) -> Vec<Hook> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let texts = |value: &Value| value.as_array().into_iter().flatten().map(text).collect();
        let hook = |hook: &Value| Hook {
            document: Document { path: text(&hook["path"]), text: text(&hook["manifest"]) },
            kind: text(&hook["kind"]),
            name: text(&hook["name"]),
            events: texts(&hook["events"]),
            weight: hook["weight"].as_i64().unwrap_or(0),
            delete_policies: texts(&hook["delete_policies"]),
        };
        self.json["hooks"].as_array().into_iter().flatten().map(hook).collect()
    }

    /// `index` is a position in `hooks()`.
    pub fn note_hook_run(&mut self, index: usize, started: Timestamp, succeeded: bool) {
        if let Some(hook) = self.json["hooks"].get_mut(index).and_then(Value::as_object_mut) {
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

pub fn revision(stored: &Stored) -> Revision {
    let modified = stored.label("modifiedAt").parse().ok().or(stored.created.map(|time| time.as_second()));
    Revision {
        number: stored.label("version").parse().unwrap_or(0),
        status: Status::parse(stored.label("status")),
        ours: stored.label(AUTHOR_LABEL) == stored.label("version"),
        idle_seconds: Timestamp::now().as_second().saturating_sub(modified.unwrap_or(0)),
    }
}

/// The records in one namespace.
pub struct Records(Secrets);

impl Records {
    pub fn new(server: &ApiServer, key: &ReleaseKey) -> Self {
        Self(Secrets::new(server, &key.namespace, "helm.sh/release.v1", "release"))
    }

    /// Oldest first.
    pub async fn history(&self, key: &ReleaseKey) -> Result<Vec<Stored>> {
        let mut history = self.0.list(&format!("owner=helm,name={}", key.name)).await?;
        history.sort_by_key(|stored| revision(stored).number);
        Ok(history)
    }

    pub async fn read(&self, stored: &Stored) -> Result<Record> {
        let action = || self.0.action("use", &stored.name);
        let (stored, data) =
            self.0.read(&stored.name).await?.ok_or_else(|| Error::new(action(), "it was deleted meanwhile"))?;
        tokio::task::block_in_place(|| Record::decode(stored, &data))
            .ok_or_else(|| Error::new(action(), "it is not a Helm release record"))
    }

    /// Helm selects by label and then trusts the JSON, so both get the status.
    pub async fn write(&self, record: &mut Record, status: Status, description: &str) -> Result<()> {
        record.json["info"]["status"] = status.as_str().into();
        if !description.is_empty() {
            record.json["info"]["description"] = description.into();
        }
        record.stored.set_label("status", status.as_str());
        record.stored.set_label("modifiedAt", Timestamp::now().as_second());
        if status.is_under_way() {
            record.stored.set_label(AUTHOR_LABEL, record.installed().revision);
        }
        let data = record.encode()?;
        self.0.write(&mut record.stored, data).await
    }

    pub async fn delete(&self, stored: &Stored) -> Result<()> {
        self.0.delete(stored).await
    }

    /// Once `current` is deployed: drops what is past the history limit, and leaves no older record deployed or under way.
    pub async fn tidy(&self, older: &[Stored], max_history: u32) -> Result<()> {
        let (dropped, kept) = older.split_at(older.len().saturating_sub(max_history.saturating_sub(1) as usize));
        for stored in dropped {
            self.delete(stored).await?;
        }
        for stored in kept {
            let status = match revision(stored).status {
                Status::Deployed => Status::Superseded,
                status if status.is_under_way() => Status::Failed,
                _ => continue,
            };
            self.write(&mut self.read(stored).await?, status, "").await?;
        }
        Ok(())
    }
}
