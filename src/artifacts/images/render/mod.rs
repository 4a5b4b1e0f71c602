//! Renders a release as its site will, to find the images in it.
//!
//! No cluster is available, so the module `lookup` answers a chart's calls to Helm's `lookup` from
//! the objects of a rendered install. The module `decoy` makes a copy of the release without its
//! secrets, to tell which findings came from them.

mod decoy;
mod lookup;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};
use towline_link::client::BoxError;
use towline_model::patch::apply_patches;
use towline_model::{ChartRef, Release, ReleaseContent, Values};
use towline_render::chart::{
    self, ClusterCapabilities, LookupQuery, RenderInputs, RenderRequest, RenderedChart, Renderer,
};
use towline_render::yaml;

use super::find::{Certainty, FoundImages, ImageFinder};

const AGENT_CHART_NAME: &str = "towline-agent";

/// Why a release could not be searched. The causes may quote its values and secrets.
#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    #[error(transparent)]
    InvalidValues(#[from] yaml::Error),
    #[error("cannot render the chart")]
    Render(#[source] chart::Error),
    #[error("cannot apply the patches")]
    Patch(#[source] BoxError),
    /// What the chart rendered cannot be read as Kubernetes objects.
    #[error(transparent)]
    InvalidObjects(#[from] chart::Error),
}

/// Which of a chart's test hooks are searched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TestHooks {
    All,
    /// Only those that the agent is going to run.
    IfRun,
}

/// Finds the images that `release` needs for an install and for an upgrade, with its hooks and
/// `crds/`. `archive` is its chart, and is empty for plain objects.
pub async fn find_in_release(
    release: &Release,
    archive: &[u8],
    cluster: &Arc<ClusterCapabilities>,
    tests: TestHooks,
) -> Result<FoundImages, RenderError> {
    let mut findings = render_and_search(release, archive, cluster, tests).await?;

    if let Some(secrets) = &release.secrets {
        // A chart can turn a value into anything. A guess is therefore public only if the chart
        // also renders it without the secrets.
        let has_guesses = findings
            .images
            .values()
            .any(|found| found.certainty != Certainty::Declared);
        let mut public = FoundImages::default();
        if has_guesses {
            let decoy = decoy::without_secrets(release, secrets.expose())?;
            let searched = render_and_search(&decoy, archive, cluster, tests).await;
            // If the copy cannot be rendered, every name counts as having come from a secret.
            public = searched.unwrap_or_default();
        }
        findings.mark_secret(|name| !public.images.contains_key(name));
        // An object's name can come from a secret too.
        findings.edit_locations(|location| location.name.clear());
    }

    findings.edit_locations(|location| location.release = release.key.to_string());
    Ok(findings)
}

async fn render_and_search(
    release: &Release,
    archive: &[u8],
    cluster: &Arc<ClusterCapabilities>,
    tests: TestHooks,
) -> Result<FoundImages, RenderError> {
    let values = match &release.content {
        ReleaseContent::Chart { chart, values, .. } => values_to_render(chart, values)?,
        ReleaseContent::Objects(objects) => {
            // Plain objects are the same in an install and in an upgrade.
            let manifest = objects.to_manifest().map_err(RenderError::Render)?;
            return Ok(search(&patched(manifest, release)?, &[], false)?);
        }
    };
    let renderer = ReleaseRenderer {
        renderer: Renderer::new(None, None),
        release,
        archive,
        cluster,
        values,
        chart_used_lookup: AtomicBool::new(false),
    };
    let install = renderer.render(Scenario::Install).await?;

    let mut upgrades = Vec::new();
    if let Ok(upgrade) = renderer.render(Scenario::UpgradeInEmptyCluster).await {
        upgrades.push(upgrade);
    }
    // Many charts refuse an upgrade that cannot find the passwords of the install, or run a hook
    // only if they find it.
    if renderer.chart_used_lookup.load(Relaxed)
        && let Ok(upgrade) = renderer.render(Scenario::UpgradeOf(&install)).await
    {
        upgrades.push(upgrade);
    }

    let with_tests = tests == TestHooks::All || release.options.run_tests;
    let mut findings = search(&install, &upgrades, with_tests)?;
    if upgrades.is_empty() {
        findings.unrendered_upgrades.insert(release.key.to_string());
    }
    Ok(findings)
}

fn search(
    install: &RenderedChart,
    upgrades: &[RenderedChart],
    with_tests: bool,
) -> Result<FoundImages, chart::Error> {
    // An upgrade mostly renders the same texts as the install, and each is searched only once.
    let mut texts = BTreeSet::from([&install.crds]);
    for rendered in upgrades.iter().chain([install]) {
        texts.insert(&rendered.manifest);
        for hook in &rendered.hooks {
            if with_tests || hook.events.iter().any(|event| event != "test") {
                texts.insert(&hook.document.text);
            }
        }
    }

    let mut finder = ImageFinder::default();
    for text in texts {
        let visit = |object| {
            finder.add(&object);
            Ok::<_, chart::Error>(())
        };
        chart::for_each_object(text, |_| true, visit)?;
    }
    Ok(finder.finish())
}

/// Returns a chart's values as text. The agent's own chart also requires some values that only the
/// site has. They name no image, so placeholders will do.
fn values_to_render(chart: &ChartRef, values: &Values) -> Result<String, yaml::Error> {
    let values = values.expose();
    if chart.name != AGENT_CHART_NAME {
        return Ok(values.clone());
    }

    let mut values = yaml::parse_mapping(values, &mut yaml::Budget::default())?;
    values.insert("hub".to_owned(), json!({"url": "hub"}));
    values.insert("clusterName".to_owned(), json!("site"));
    values.insert("token".to_owned(), json!("token"));
    Ok(Value::from(values).to_string())
}

/// The operation to render for, and what `lookup` finds during it.
#[derive(Clone, Copy)]
enum Scenario<'a> {
    Install,
    UpgradeInEmptyCluster,
    /// The cluster holds the objects of this install, and nothing else.
    UpgradeOf(&'a RenderedChart),
}

/// Renders one release, for one scenario at a time.
struct ReleaseRenderer<'a> {
    renderer: Renderer,
    release: &'a Release,
    archive: &'a [u8],
    cluster: &'a Arc<ClusterCapabilities>,
    values: String,
    /// Whether any render so far has called `lookup`.
    chart_used_lookup: AtomicBool,
}

impl ReleaseRenderer<'_> {
    /// Renders the chart, and applies the release's patches.
    async fn render(&self, scenario: Scenario<'_>) -> Result<RenderedChart, RenderError> {
        let release = self.release;
        let is_upgrade = !matches!(scenario, Scenario::Install);
        let inputs = RenderInputs {
            name: release.key.name.to_string(),
            namespace: release.key.namespace.to_string(),
            revision: if is_upgrade { 2 } else { 1 },
            is_upgrade,
            checks_schema: !release.options.skip_schema_validation,
            sub_notes: false,
            cluster: self.cluster.clone(),
        };
        let request = RenderRequest {
            inputs: &inputs,
            archive: self.archive,
            values: &self.values,
        };

        let answer_lookup = |query: LookupQuery| {
            self.chart_used_lookup.store(true, Relaxed);
            let found = match scenario {
                Scenario::UpgradeOf(install) => lookup::find(install, &inputs.namespace, &query),
                Scenario::Install | Scenario::UpgradeInEmptyCluster => None,
            };
            // Helm's `lookup` returns an empty map for an object that does not exist.
            std::future::ready(Ok(found.unwrap_or_else(|| json!({}))))
        };
        let rendering = self.renderer.render(request, answer_lookup);
        patched(rendering.await.map_err(RenderError::Render)?, release)
    }
}

fn patched(mut rendered: RenderedChart, release: &Release) -> Result<RenderedChart, RenderError> {
    apply_patches(
        &mut rendered,
        release.patches.expose(),
        release.key.namespace.as_str(),
        release.options.skip_hook_patches,
    )
    .map_err(|error| RenderError::Patch(error.into()))?;
    Ok(rendered)
}
