//! Reads what `helm template --include-crds` prints.

use super::error::HelmError;
use crate::chart::contents::Chart;
use crate::chart::error::Error;
use crate::chart::output::{RenderOutput, RenderedDocument, SOURCE_HEADER};
use crate::yaml;

/// Sorts the documents that Helm printed for `chart` into CRD files, manifests and hooks.
pub fn parse(printed: &str, chart: &Chart) -> Result<RenderOutput, Error> {
    let chart_files = chart.all_files();
    let next_header = format!("\n{SOURCE_HEADER}");
    let mut output = RenderOutput::default();
    let mut budget = yaml::Budget::default();

    let mut unread = printed.trim_start();
    while let Some((path, body)) = split_header(unread) {
        let is_crd = is_crd_file(path);
        // A file of `crds/` is printed whole. If it was itself made by `helm template`, it has
        // headers of its own, so the search for the next header starts after its content.
        let skipped = if is_crd {
            crd_file_length(path, body, &chart_files)
        } else {
            0
        };
        let end = match body[skipped..].find(&next_header) {
            Some(offset) => skipped + offset + "\n".len(),
            None => body.len(),
        };

        let (text, rest) = body.split_at(end);
        let text = text.strip_suffix('\n').unwrap_or(text);
        if is_crd {
            output.crd_files.push(RenderedDocument {
                path: path.to_owned(),
                text: text.to_owned(),
            });
        } else {
            output.add_document(path, text, &mut budget)?;
        }
        unread = rest;
    }

    // Taking unknown output for a chart with no objects would prune the whole release.
    if !unread.is_empty() {
        return Err(HelmError::UnexpectedOutput.into());
    }
    Ok(output)
}

/// If `text` starts with a `# Source:` header, returns the path in it and all that follows it.
fn split_header(text: &str) -> Option<(&str, &str)> {
    text.strip_prefix(SOURCE_HEADER)?.split_once('\n')
}

/// Returns the length of the chart's file that is printed at the start of `body`, or 0 if none is.
fn crd_file_length(path: &str, body: &str, chart_files: &[(&str, &[u8])]) -> usize {
    let longest = chart_files
        .iter()
        .filter(|(name, content)| path.ends_with(name) && body.as_bytes().starts_with(content))
        .map(|(_, content)| content.len())
        .max();
    body.floor_char_boundary(longest.unwrap_or(0))
}

/// Returns whether a path such as `web/charts/db/crds/a.yaml` is in the `crds/` folder of a chart.
fn is_crd_file(path: &str) -> bool {
    // Every second part is a chart's name, and the part after that is a folder of that chart.
    let mut folders = path.split('/').skip(1).step_by(2);
    folders.find(|folder| *folder != "charts") == Some("crds")
}
