//! `towline bundle inspect` verifies a bundle, and lists what it holds.

use std::path::{Path, PathBuf};

use anyhow::Context;
use indicatif::DecimalBytes;
use serde_json::{Value, json};
use towline_agent::local::import::verify_bundle;
use towline_link::bundle::{Bundle, ImageGaps, LOCKED_KEY_PATH, ReleaseListing, chart_path};
use towline_link::trust::BundleKey;
use towline_model::TOWLINE_API_VERSION;

use super::listed_images::{ListedImage, list_images};
use crate::cli::input::files::{open_bundle, read_bundle_key};
use crate::cli::output::{
    DocumentFormat, TerminalProgress, facts, print, print_document, table, warn,
};

#[derive(clap::Args)]
pub struct InspectBundleArgs {
    file: PathBuf,
    /// Check the bundle's signature against this file, which holds what `towline bundle key` prints
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    #[arg(short, long)]
    output: Option<DocumentFormat>,
}

/// A bundle whose content has been verified.
struct InspectedBundle {
    bundle: Bundle,
    images: Vec<ListedImage>,
    gaps: ImageGaps,
    /// Whether its signer was checked against `--key`.
    is_trusted: bool,
}

pub fn run(args: &InspectBundleArgs) -> anyhow::Result<()> {
    let key = read_bundle_key(args.key.as_deref())?;
    let inspected =
        inspect(&args.file, key).with_context(|| format!("cannot use {}", args.file.display()))?;
    match args.output {
        Some(format) => print_document(&inspected.to_json(), format),
        None => print(inspected.to_text()),
    }
}

fn inspect(path: &Path, key: Option<BundleKey>) -> anyhow::Result<InspectedBundle> {
    let bundle = open_bundle(path)?;
    if let Some(key) = key {
        bundle.signed.check_signer(key)?;
    }
    verify_bundle(&bundle, &TerminalProgress::default())?;
    if key.is_none() {
        warn("it is whole, but without --key nothing shows which hub signed it");
    }

    Ok(InspectedBundle {
        images: list_images(&bundle)?,
        gaps: bundle.gaps()?,
        bundle,
        is_trusted: key.is_some(),
    })
}

impl InspectedBundle {
    fn includes_chart(&self, listing: &ReleaseListing) -> bool {
        let Some(chart) = &listing.chart else {
            return false;
        };
        self.bundle.locate(&chart_path(chart.digest)).is_some()
    }

    fn to_json(&self) -> Value {
        let manifest = &self.bundle.signed.manifest;
        let releases = manifest.releases.iter().map(|one| self.release_json(one));
        let images = self.images.iter().map(ListedImage::to_json);
        json!({
            "apiVersion": TOWLINE_API_VERSION,
            "kind": "Bundle",
            "metadata": {"name": manifest.cluster, "creationTimestamp": manifest.created},
            "spec": {
                "format": manifest.format,
                "assignment": manifest.stamp,
                "encrypted": manifest.encrypted,
                "agent": manifest.contents.agent,
                "releases": releases.collect::<Vec<_>>(),
                "images": images.collect::<Vec<_>>(),
                "excludedImages": self.gaps.excluded,
                "doubts": self.gaps.doubts,
            },
            "status": {"signer": self.bundle.signed.signer, "trusted": self.is_trusted},
        })
    }

    fn release_json(&self, listing: &ReleaseListing) -> Value {
        json!({
            "namespace": listing.key.namespace,
            "name": listing.key.name,
            "profile": listing.profile,
            "removed": listing.chart.is_none(),
            "chart": listing.chart,
            "chartIncluded": self.includes_chart(listing),
        })
    }

    fn to_text(&self) -> String {
        let manifest = &self.bundle.signed.manifest;
        let mut sections = vec![self.summary()];

        if !manifest.releases.is_empty() {
            let rows = manifest.releases.iter().map(|one| self.release_row(one));
            sections.push(table(&["RELEASE", "PROFILE", "CHART", "CONTENT"], rows));
        }

        let mut image_rows: Vec<_> = self.images.iter().map(ListedImage::to_row).collect();
        for name in &self.gaps.excluded {
            image_rows.push(vec![name.clone(), "left out on request".to_owned()]);
        }
        if !image_rows.is_empty() {
            sections.push(table(&["IMAGE", "CONTENT"], image_rows));
        }

        if !self.gaps.doubts.is_empty() {
            let rows = self.gaps.doubts.iter().map(|doubt| vec![doubt.clone()]);
            sections.push(table(&["MAY BE INCOMPLETE"], rows));
        }
        sections.join("\n\n")
    }

    fn summary(&self) -> String {
        let bundle = &self.bundle;
        let manifest = &bundle.signed.manifest;
        let encryption = match (&manifest.recipient, bundle.locate(LOCKED_KEY_PATH)) {
            (Some(_), Some(_)) => "encrypted for the site, and under a passphrase",
            (Some(_), None) => "encrypted for the site",
            (None, Some(_)) => "encrypted under a passphrase",
            (None, None) => "not encrypted",
        };
        let assignment = format!("{} ({})", manifest.stamp.counter, manifest.stamp.id);

        let mut lines = vec![
            ("Cluster", manifest.cluster.to_string()),
            ("Assignment", assignment),
            ("Created", manifest.created.to_string()),
            ("Format", manifest.format.to_string()),
            ("Signed by", bundle.signed.signer.to_string()),
            ("Values", encryption.to_owned()),
            ("Size", DecimalBytes(bundle.length).to_string()),
        ];
        if let Some(installer) = &manifest.contents.agent {
            lines.push(("Installs", installer.image.clone()));
        }
        facts(lines)
    }

    fn release_row(&self, listing: &ReleaseListing) -> Vec<String> {
        let chart = match &listing.chart {
            Some(chart) => format!("{} {}", chart.name, chart.version),
            None => String::new(),
        };
        let content = if listing.chart.is_none() {
            "to be removed"
        } else if self.includes_chart(listing) {
            "included"
        } else {
            "at the site"
        };
        vec![
            listing.key.to_string(),
            listing.profile.to_string(),
            chart,
            content.to_owned(),
        ]
    }
}
