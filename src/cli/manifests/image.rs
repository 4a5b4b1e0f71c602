//! `towline image` gives the hub images that it cannot fetch itself.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use towline_artifacts::images::{ArchivedImage, ImageArchive, normalised};
use towline_artifacts::{Progress, Transfer};
use towline_link::client::{HubAddress, HubClient, call, collect};
use towline_link::wire::v1::{
    DeletePushedImageRequest, ListPushedImagesRequest, PushImageBlobRequest, PushImageRequest,
};
use towline_model::BlobRef;
use towline_model::text::format_bytes;

use crate::cli::output::{TerminalProgress, print, say, table, warn};

const PIECE_BYTES: u64 = 4 << 20;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum ImageCommand {
    /// Put the images of an archive in the hub's store, as if it had fetched them
    Push {
        /// An OCI or Docker archive, as from `docker save`, or a folder with an OCI layout
        archive: PathBuf,
        /// The name that charts give the archive's one image [default: its name in the archive]
        #[arg(long, value_name = "NAME", value_parser = normalised)]
        name: Option<String>,
    },
    /// List the pushed images
    List,
    /// Forget pushed images; sites keep those that they have, and no other site gets them
    Delete {
        #[arg(value_name = "NAME", required = true, value_parser = normalised)]
        names: Vec<String>,
    },
}

pub async fn run(hub: &HubAddress, command: ImageCommand) -> anyhow::Result<()> {
    let mut client = hub.connect().await?;
    match command {
        ImageCommand::Push { archive, name } => {
            let pushing = push(&mut client, &archive, name.as_deref());
            pushing
                .await
                .with_context(|| format!("cannot push {}", archive.display()))
        }
        ImageCommand::List => list(&mut client).await,
        ImageCommand::Delete { names } => {
            for name in names {
                let request = DeletePushedImageRequest { name: name.clone() };
                call(client.admin().delete_pushed_image(request)).await?;
                print(format!("image/{name} deleted"))?;
            }
            Ok(())
        }
    }
}

async fn push(client: &mut HubClient, path: &Path, name: Option<&str>) -> anyhow::Result<()> {
    let archive = ImageArchive::open(path, name)?;
    let progress = TerminalProgress::default();
    for ArchivedImage { name, root, blobs } in &archive.images {
        progress.start_transfer(Transfer::Pushing, blobs.iter().map(|(_, size)| size).sum());
        for &(digest, size) in blobs {
            push_blob(client, &archive, BlobRef { digest, size }, &progress).await?;
        }
        progress.finish_transfer();

        let request = PushImageRequest {
            name: name.clone(),
            digest: root.to_string(),
        };
        let response = call(client.admin().push_image(request)).await?;
        if !response.replaced_digest.is_empty() {
            warn(format!(
                "this replaces other content ({}) under the same name; a profile gets the new one \
                 with its next revision",
                response.replaced_digest
            ));
        }
        print(format!("image/{name} pushed ({root})"))?;
    }
    Ok(())
}

/// Sends what the hub lacks of a blob.
async fn push_blob(
    client: &mut HubClient,
    archive: &ImageArchive,
    blob: BlobRef,
    progress: &dyn Progress,
) -> anyhow::Result<()> {
    let mut content = archive.read_blob(blob.digest)?;
    let mut offset = 0;
    let mut piece = Vec::new();
    loop {
        let length = piece.len() as u64;
        let request = PushImageBlobRequest {
            blob: Some(blob.into()),
            offset,
            data: std::mem::take(&mut piece).into(),
        };
        let stored = call(client.admin().push_image_blob(request))
            .await?
            .stored_bytes;
        ensure!(
            stored >= offset + length,
            "the hub has lost part of the upload; push again"
        );
        progress.advance(stored - offset);
        if stored >= blob.size {
            return Ok(());
        }

        let already_there = stored - offset - length;
        std::io::copy(
            &mut content.by_ref().take(already_there),
            &mut std::io::sink(),
        )?;
        offset = stored;
        content.by_ref().take(PIECE_BYTES).read_to_end(&mut piece)?;
        ensure!(!piece.is_empty(), "{} is cut short", blob.digest);
    }
}

async fn list(client: &mut HubClient) -> anyhow::Result<()> {
    let listing = client
        .admin()
        .list_pushed_images(ListPushedImagesRequest {});
    let images = collect(listing, Some).await?;
    if images.is_empty() {
        say("no image has been pushed");
        return Ok(());
    }
    let rows = images
        .into_iter()
        .map(|one| vec![one.name, one.digest, format_bytes(one.size)]);
    print(table(&["NAME", "DIGEST", "SIZE"], rows))
}
