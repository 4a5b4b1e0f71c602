//! The ways in which an import can fail.

use std::path::PathBuf;

use towline_artifacts::OutputError;
use towline_artifacts::images::{ImageError, InvalidImageName};
use towline_link::bundle;
use towline_link::client::BoxError;
use towline_model::text::counted;

use super::store_upload::UploadError;
use crate::local::error::LocalError;

const MAX_IMAGES_NAMED: usize = 5;

/// Why an import did not finish.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    /// The bundle failed a check, or the agent did not take it.
    #[error("cannot import {}", path.display())]
    NotAccepted {
        path: PathBuf,
        source: Box<BundleRejection>,
    },
    #[error("--image-archive names the bundle itself")]
    ArchiveIsBundle,
    #[error("cannot write {}", path.display())]
    WriteArchive { path: PathBuf, source: ImageError },
    #[error(transparent)]
    Output(#[from] OutputError),
    #[error(transparent)]
    Push(ImageError),
    #[error(transparent)]
    ReadAgentChart(bundle::BundleError),
    #[error("the bundle lacks the agent's chart")]
    NoAgentChart,
    #[error(transparent)]
    InvalidAgentImage(#[from] InvalidImageName),
    /// The agent could not be installed, or did not start.
    #[error(transparent)]
    InstallAgent(#[from] LocalError),
}

/// Why a site did not accept a bundle. In the messages, "it" is the bundle.
#[derive(Debug, thiserror::Error)]
pub enum BundleRejection {
    /// The bundle is damaged, is not for this site, or leaves out something that the site lacks.
    #[error(transparent)]
    Bundle(#[from] bundle::BundleError),
    /// The cluster or its agent could not be asked.
    #[error(transparent)]
    Site(#[from] LocalError),
    /// The images cannot be pushed to the site's registry.
    #[error(transparent)]
    Images(#[from] ImageError),
    /// The images cannot be put in the site's image store.
    #[error(transparent)]
    Upload(#[from] UploadError),
    #[error("the agent has no bundle key: give it --bundle-key, or let it connect to its hub once")]
    NoBundleKey,
    #[error("it holds no agent; make it with --agent-chart and --agent-image")]
    NoAgentInBundle,
    #[error(
        "it is encrypted for another key than this site's; if the site is new, run \
         `towline cluster reset` at the hub"
    )]
    EncryptedForAnotherKey,
    #[error(transparent)]
    ReadPassphrase(BoxError),
    #[error("it needs its passphrase; pass --passphrase-file")]
    NeedsPassphrase,
    #[error("the passphrase is wrong")]
    WrongPassphrase,
    /// The pods would start, and their images could not be pulled.
    #[error(
        "it brings {} that the site has not been given; pass --registry or --image-archive, \
         or --images-delivered if the nodes get them another way:{}",
        counted(names.len(), "image"),
        first_names(names)
    )]
    ImagesNotDelivered { names: Vec<String> },
    #[error(transparent)]
    SignatureNotText(#[from] std::string::FromUtf8Error),
    #[error("the agent refused it: {0}")]
    RefusedByAgent(String),
}

/// Lists the first few names, each on an indented line of its own.
fn first_names(names: &[String]) -> String {
    let mut list = String::new();
    for name in names.iter().take(MAX_IMAGES_NAMED) {
        list += &format!("\n  {name}");
    }
    if names.len() > MAX_IMAGES_NAMED {
        list += &format!("\n  and {} more", names.len() - MAX_IMAGES_NAMED);
    }
    list
}
