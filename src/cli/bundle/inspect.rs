//! `bundle inspect`.

use std::path::PathBuf;

use anyhow::Context;
use indicatif::DecimalBytes;
use serde_json::json;
use towline_link::bundle::{
    Bundle, ImageGaps, LOCKED_KEY_PATH, ReleaseListing, blob_path, chart_path,
};
use towline_model::{Image, TOWLINE_API_VERSION};

use crate::cli::output::{facts, print, print_object, say, table};

#[derive(clap::Args)]
pub struct Args {
    file: PathBuf,
    /// Check that it is from the hub whose `bundle key` is in this file
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    #[arg(short, long, value_parser = ["json", "yaml"])]
    output: Option<String>,
}

fn has_chart(bundle: &Bundle, listing: &ReleaseListing) -> bool {
    listing
        .chart
        .as_ref()
        .is_some_and(|chart| bundle.place(&chart_path(chart.digest)).is_some())
}

/// How many of its configurations and layers are in the bundle, and their size.
fn carried(bundle: &Bundle, image: &Image) -> (usize, u64) {
    let sizes = Vec::from_iter(
        image
            .blobs
            .iter()
            .filter_map(|blob| Some(bundle.place(&blob_path(*blob))?.1)),
    );
    (sizes.len(), sizes.iter().sum())
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let trusted = args.key.as_deref().map(super::read_key).transpose()?;
    let check = |bundle: Bundle| {
        trusted
            .map(|key| bundle.signed.check_signer(key))
            .transpose()?;
        super::verify(&bundle).map(|()| bundle)
    };
    let bundle = super::open(&args.file)
        .and_then(check)
        .with_context(|| format!("cannot use {}", args.file.display()))?;
    if trusted.is_none() {
        say("warning: it is whole, but without --key nothing shows which hub signed it");
    }
    let manifest = &bundle.signed.manifest;
    let gaps = bundle
        .gaps()
        .with_context(|| format!("cannot use {}", args.file.display()))?;
    let Some(format) = &args.output else {
        return print(describe(&bundle, &gaps));
    };
    let release = |listing: &ReleaseListing| {
        json!({
            "namespace": listing.key.namespace, "name": listing.key.name, "profile": listing.profile,
            "removed": listing.chart.is_none(), "chart": listing.chart, "chartIncluded": has_chart(&bundle, listing),
        })
    };
    let image = |image: &Image| {
        let (blobs, bytes) = carried(&bundle, image);
        let digest = image.manifests.first().map(|manifest| manifest.digest);
        json!({"name": image.name, "digest": digest, "blobs": image.blobs.len(), "blobsIncluded": blobs, "bytesIncluded": bytes})
    };
    let object = json!({
        "apiVersion": TOWLINE_API_VERSION, "kind": "Bundle", "metadata": {"name": manifest.cluster, "creationTimestamp": manifest.created},
        "spec": {
            "format": manifest.format, "assignment": manifest.stamp, "encrypted": manifest.encrypted, "agent": manifest.cargo.agent,
            "releases": Vec::from_iter(manifest.releases.iter().map(release)),
            "images": Vec::from_iter(manifest.cargo.images.iter().map(image)),
            "excludedImages": gaps.excluded, "doubts": gaps.doubts,
        },
        "status": {"signer": bundle.signed.signer, "trusted": trusted.is_some()},
    });
    print_object(&object, format)
}

fn describe(bundle: &Bundle, gaps: &ImageGaps) -> String {
    let manifest = &bundle.signed.manifest;
    let values = match (&manifest.recipient, bundle.place(LOCKED_KEY_PATH)) {
        (Some(_), Some(_)) => "encrypted for the site, and under a passphrase",
        (Some(_), None) => "encrypted for the site",
        (None, Some(_)) => "encrypted under a passphrase",
        (None, None) => "not encrypted",
    };
    let summary = [
        ("Cluster", manifest.cluster.to_string()),
        (
            "Assignment",
            format!("{} ({})", manifest.stamp.counter, manifest.stamp.id),
        ),
        ("Created", manifest.created.to_string()),
        ("Format", manifest.format.to_string()),
        ("Signed by", bundle.signed.signer.to_string()),
        ("Values", values.to_owned()),
        ("Size", DecimalBytes(bundle.length).to_string()),
    ];
    let agent = manifest
        .cargo
        .agent
        .iter()
        .map(|agent| ("Installs", agent.image.clone()));
    let release = |listing: &ReleaseListing| {
        let (chart, content) = match &listing.chart {
            Some(chart) => (
                format!("{} {}", chart.name, chart.version),
                if has_chart(bundle, listing) {
                    "included"
                } else {
                    "at the site"
                },
            ),
            None => (String::new(), "to be removed"),
        };
        vec![
            listing.key.to_string(),
            listing.profile.to_string(),
            chart,
            content.to_owned(),
        ]
    };
    let image = |image: &Image| {
        let content = match carried(bundle, image) {
            (0, _) => "at the site".to_owned(),
            (blobs, bytes) if blobs == image.blobs.len() => {
                format!("included, {}", DecimalBytes(bytes))
            }
            (_, bytes) => format!("{} included, the rest at the site", DecimalBytes(bytes)),
        };
        vec![image.name.clone(), content]
    };
    let section = |headings: &[&str], rows: Vec<Vec<String>>| {
        (!rows.is_empty()).then(|| {
            table(
                [headings.iter().map(ToString::to_string).collect()]
                    .into_iter()
                    .chain(rows),
            )
        })
    };
    let excluded = gaps
        .excluded
        .iter()
        .map(|name| vec![name.clone(), "left out on request".to_owned()]);
    let sections = [
        Some(facts(summary.into_iter().chain(agent))),
        section(
            &["RELEASE", "PROFILE", "CHART", "CONTENT"],
            manifest.releases.iter().map(release).collect(),
        ),
        section(
            &["IMAGE", "CONTENT"],
            manifest
                .cargo
                .images
                .iter()
                .map(image)
                .chain(excluded)
                .collect(),
        ),
        section(
            &["MAY BE INCOMPLETE"],
            gaps.doubts
                .iter()
                .map(|doubt| vec![doubt.clone()])
                .collect(),
        ),
    ];
    Vec::from_iter(sections.into_iter().flatten()).join("\n\n")
}
