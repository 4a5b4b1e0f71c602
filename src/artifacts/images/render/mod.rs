//! Renders a release as its site will, to find the images in it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use towline_model::patch::apply_patches;
use towline_model::{Release, Sensitive, Values};
use towline_render::chart::{self, Cluster, Inputs, Query, RenderRequest, Rendered, Renderer};
use towline_render::yaml;

use super::find::{Certainty, Finder, Findings};

const AGENT_CHART: &str = "towline-agent";
/// A shorter secret is looked for only as a whole value, or it would be found everywhere.
const MIN_SECRET_BYTES: usize = 4;

/// Those of an install and of an upgrade, with all hooks and `crds/`.
pub async fn needed_by(
    release: &Release,
    archive: &[u8],
    cluster: &Arc<Cluster>,
) -> anyhow::Result<Findings> {
    let mut findings = search(release, archive, cluster).await?;
    if let Some(secrets) = &release.secrets {
        // A chart can turn a value into anything. Only what it also gives without the Secrets does not come from them.
        let mut public = Findings::default();
        if findings
            .images
            .values()
            .any(|found| found.certainty != Certainty::Declared)
        {
            let decoy = without_secrets(release, secrets.expose())?;
            public = search(&decoy, archive, cluster).await.unwrap_or_default();
        }
        findings.mark_secret(|name| !public.images.contains_key(name));
        findings.edit_places(|place| place.name.clear());
    }
    findings.edit_places(|place| place.release = release.key.to_string());
    Ok(findings)
}

async fn search(
    release: &Release,
    archive: &[u8],
    cluster: &Arc<Cluster>,
) -> anyhow::Result<Findings> {
    let renderer = Renderer::new(None, None);
    let values = values_of(release)?;
    let has_looked = AtomicBool::new(false);
    let render = async |is_upgrade: bool, installed: Option<&Rendered>| {
        let inputs = Inputs {
            name: release.key.name.to_string(),
            namespace: release.key.namespace.to_string(),
            revision: 1 + u32::from(is_upgrade),
            is_upgrade,
            checks_schema: !release.options.skip_schema_validation,
            sub_notes: false,
            cluster: cluster.clone(),
        };
        let lookup = |query: Query| {
            has_looked.store(true, Relaxed);
            let found =
                installed.and_then(|installed| look_up(installed, &inputs.namespace, &query));
            std::future::ready(Ok(found.unwrap_or_else(|| json!({}))))
        };
        let request = RenderRequest {
            inputs: &inputs,
            archive,
            values: &values,
        };
        let mut rendered = renderer
            .render(request, lookup)
            .await
            .context("cannot render the chart")?;
        apply_patches(
            &mut rendered,
            release.patches.expose(),
            &inputs.namespace,
            release.options.skip_hook_patches,
        )
        .context("cannot apply the patches")?;
        anyhow::Ok(rendered)
    };

    let install = render(false, None).await?;
    let mut upgrades = Vec::from_iter(render(true, None).await.ok());
    // Many charts refuse an upgrade that cannot find the passwords of the install, or run a hook only if they find it.
    if has_looked.load(Relaxed) {
        upgrades.extend(render(true, Some(&install)).await.ok());
    }
    let mut finder = Finder::default();
    let mut texts = vec![&install.crds];
    for rendered in upgrades.iter().chain([&install]) {
        texts.push(&rendered.manifest);
        texts.extend(rendered.hooks.iter().map(|hook| &hook.document.text));
    }
    texts.sort();
    texts.dedup();
    for text in texts {
        let visit = |object| {
            finder.add(&object);
            Ok::<_, chart::Error>(())
        };
        chart::each_object(text, |_| true, visit)?;
    }
    let mut findings = finder.finish();
    if upgrades.is_empty() {
        findings.without_upgrade.insert(release.key.to_string());
    }
    Ok(findings)
}

/// The agent's own chart needs values that only the site has, and that name no image.
fn values_of(release: &Release) -> anyhow::Result<String> {
    if release.chart.name != AGENT_CHART {
        return Ok(release.values.expose().clone());
    }
    let mut values = yaml::parse_mapping(release.values.expose(), &mut yaml::Budget::default())?;
    values.extend(
        [
            ("hub", json!({"url": "hub"})),
            ("clusterName", json!("site")),
            ("token", json!("token")),
        ]
        .map(|(key, value)| (key.to_owned(), value)),
    );
    Ok(Value::from(values).to_string())
}

/// Answers `lookup` as a cluster would that holds the install and nothing else.
fn look_up(installed: &Rendered, release_namespace: &str, query: &Query) -> Option<Value> {
    let mut found = Vec::new();
    let mut visit = |mut object: Value| {
        let namespace = object["metadata"]["namespace"]
            .as_str()
            .unwrap_or(release_namespace);
        if object["kind"] == query.kind
            && object["apiVersion"] == query.api_version
            && (query.namespace.is_empty() || query.namespace == namespace)
            && (query.name.is_empty() || object["metadata"]["name"] == query.name)
        {
            store_string_data(&mut object);
            found.push(object);
        }
        Ok::<_, chart::Error>(())
    };
    for text in installed
        .hooks
        .iter()
        .map(|hook| &hook.document.text)
        .chain([&installed.manifest])
    {
        chart::each_object(
            text,
            |text| text.contains(&query.kind) && text.contains(&query.name),
            &mut visit,
        )
        .ok()?;
    }
    if query.name.is_empty() {
        Some(json!({"items": found}))
    } else {
        found.pop()
    }
}

/// The API server moves a Secret's `stringData` into its `data`.
fn store_string_data(object: &mut Value) {
    let Some(Value::Object(texts)) = object.get_mut("stringData").map(Value::take) else {
        return;
    };
    let mut data = object["data"].as_object().cloned().unwrap_or_default();
    for (key, text) in texts {
        data.insert(
            key,
            BASE64_STANDARD
                .encode(text.as_str().unwrap_or_default())
                .into(),
        );
    }
    object["data"] = data.into();
}

/// The release with a decoy for each value that holds a secret, and without the objects and patches that hold one.
fn without_secrets(release: &Release, secrets: &[String]) -> anyhow::Result<Release> {
    let mut values = Value::from(yaml::parse_mapping(
        release.values.expose(),
        &mut yaml::Budget::default(),
    )?);
    if release.key.is_resources() {
        if let Some(objects) = values.get_mut("objects").and_then(Value::as_object_mut) {
            objects.retain(|_, object| !holds_secret(object.as_str().unwrap_or_default(), secrets));
        }
    } else {
        replace_secrets(&mut values, secrets);
    }
    let patches = release
        .patches
        .expose()
        .iter()
        .filter(|patch| !holds_secret(&patch.patch, secrets));
    let mut decoy = release.clone();
    decoy.values = Values::new(values.to_string());
    decoy.patches = Sensitive::new(patches.cloned().collect());
    decoy.options.skip_schema_validation = true;
    Ok(decoy)
}

fn holds_secret(text: &str, secrets: &[String]) -> bool {
    secrets.iter().any(|secret| {
        let quoted = yaml::to_flow(&secret.as_str().into());
        let is_long = secret.len() >= MIN_SECRET_BYTES;
        let has_all_lines = || secret.lines().all(|line| text.contains(line.trim()));
        text == secret
            || text.contains(&quoted)
            || (is_long && (text.contains(quoted.trim_matches('"')) || has_all_lines()))
    })
}

fn replace_secrets(value: &mut Value, secrets: &[String]) {
    match value {
        Value::String(text) if holds_secret(text, secrets) => *text = "DECOY".to_owned(),
        Value::Number(number) if holds_secret(&number.to_string(), secrets) => *value = 1.into(),
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| replace_secrets(item, secrets)),
        Value::Object(fields) => fields
            .values_mut()
            .for_each(|field| replace_secrets(field, secrets)),
        _ => {}
    }
}
