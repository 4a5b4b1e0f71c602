//! `image push`, `image list` and `image delete`, for a hub that cannot reach a registry.

use std::collections::BTreeSet;

use towline_artifacts::blobs::in_background;
use towline_artifacts::images::normalised;
use towline_artifacts::registry::{Manifest, Reference};
use towline_artifacts::stored::{PlatformImage, config_of, parse_manifest};
use towline_link::wire::v1::{
    DeletePushedImageRequest, DeletePushedImageResponse, ListPushedImagesResponse,
    PushImageBlobRequest, PushImageBlobResponse, PushImageRequest, PushImageResponse,
};
use towline_model::{BlobRef, Digest, Invalid, Operator};

use crate::error::{CommandError, FetchError, ImageError, Result};
use crate::event::NO_CLUSTER;
use crate::hub::Hub;
use crate::images::{BlobStore, MAX_MANIFESTS, TransferCaller, check_layer};
use crate::store::{PushedImage, StoredImage};

/// Stores one piece of a blob, and says how much of it the hub has.
pub async fn push_blob(hub: &Hub, request: PushImageBlobRequest) -> Result<PushImageBlobResponse> {
    let blob = BlobRef::try_from(request.blob.unwrap_or_default())?;
    let blobs = &hub.images.blobs;
    let storing = async {
        let _lock = blobs.lock(blob.digest).await;
        // Pushing an image again is also how a damaged blob is mended.
        if request.data.is_empty() && blobs.verify_unlocked(blob.digest).await? {
            return Ok(blob.size);
        }
        let stored = blobs
            .folder
            .receive(blob, request.offset, request.data)
            .await?;
        if stored == blob.size {
            blobs.publish(blob).await?;
        }
        Ok(stored)
    };
    let stored_bytes = storing.await.map_err(ImageError::Store)?;
    Ok(PushImageBlobResponse { stored_bytes })
}

/// Gives a name to an image whose blobs have been pushed, once it has proved sound.
pub async fn push(
    hub: &Hub,
    operator: &Operator,
    request: PushImageRequest,
) -> Result<PushImageResponse> {
    let name = parse_name(&request.name)?;
    let root: Digest = request.digest.parse()?;
    let named_digest = Reference::parse(&name).and_then(|name| name.digest);
    if named_digest.is_some_and(|digest| digest != root.into()) {
        return Err(Invalid(format!(
            "{name} names another digest than the image's {root}"
        ))
        .into());
    }
    let checked = check_image(&hub.images.blobs, &name, root).await;
    let pushed = checked.map_err(|cause| ImageError::NotStored {
        image: name.clone(),
        cause,
    })?;

    let mut change = hub.reconciler.begin().await?;
    let earlier = change.tx.object::<PushedImage>(&name).await?;
    change.tx.save_object(&pushed).await?;
    change.note(NO_CLUSTER, "ImagePushed", &format!("{name} is {root}"));
    change.commit_as(operator, "image push", &name).await?;
    hub.images.forget_fetches();

    let replaced = earlier.map(|earlier| earlier.image.root.digest);
    let replaced = replaced.filter(|digest| *digest != root);
    Ok(PushImageResponse {
        replaced_digest: replaced.map(String::from).unwrap_or_default(),
    })
}

/// An archive may hold only some of an index's platforms. Those that are not whole are left out.
async fn check_image(
    blobs: &BlobStore,
    name: &str,
    root: Digest,
) -> Result<PushedImage, FetchError> {
    let root = BlobRef::of(&blobs.read_document(root).await?);
    let mut manifests = BTreeSet::new();
    let mut contents = BTreeSet::new();
    let mut queue = vec![root.digest];
    let mut visited = 0;
    while let Some(digest) = queue.pop() {
        visited += 1;
        if visited > MAX_MANIFESTS {
            let limit = MAX_MANIFESTS;
            return Err(FetchError::TooManyManifests { limit });
        }
        let (manifest, own_contents) = match check_manifest(blobs, digest).await {
            Err(FetchError::Missing(_)) if digest != root.digest => continue,
            checked => checked?,
        };
        manifests.insert(digest);
        contents.extend(own_contents);
        for child in &manifest.children {
            queue.push(child.blob().ok_or(FetchError::OtherAlgorithm)?.digest);
        }
    }

    if contents.is_empty() {
        let wanted = "any platform".to_owned();
        return Err(FetchError::NoPlatform { wanted });
    }
    Ok(PushedImage {
        name: name.to_owned(),
        size: contents.iter().map(|blob| blob.size).sum(),
        image: StoredImage {
            root,
            manifests,
            is_pushed: true,
        },
    })
}

/// Returns a manifest with its configuration and its layers, which an index does not have.
async fn check_manifest(
    blobs: &BlobStore,
    digest: Digest,
) -> Result<(Manifest, Vec<BlobRef>), FetchError> {
    let manifest = parse_manifest(blobs.read_document(digest).await?)?;
    let Some(config) = config_of(&manifest)? else {
        return Ok((manifest, Vec::new()));
    };
    let mut contents = vec![config];
    let config = blobs.read_document(config.digest).await?;
    for layer in PlatformImage::of(&manifest, &config)?.layers {
        if !blobs.has(layer.blob).await? {
            return Err(FetchError::Missing(layer.blob.digest));
        }
        let file = blobs.open_file(layer.blob).await?;
        let _slot = blobs.unpacking_slots.acquire().await;
        in_background(move || check_layer(layer, &file)).await?;
        contents.push(layer.blob);
    }
    Ok((manifest, contents))
}

/// Lists the pushed images by name.
pub async fn list(hub: &Hub) -> Result<Vec<ListPushedImagesResponse>> {
    let images = hub.store.read().await?.objects::<PushedImage>().await?;
    let responses = images.into_iter().map(|pushed| ListPushedImagesResponse {
        name: pushed.name,
        digest: pushed.image.root.digest.to_string(),
        size: pushed.size,
    });
    Ok(responses.collect())
}

/// Forgets a pushed image. Its blobs stay for as long as a revision has it pinned.
pub async fn delete(
    hub: &Hub,
    operator: &Operator,
    request: DeletePushedImageRequest,
) -> Result<DeletePushedImageResponse> {
    let name = parse_name(&request.name)?;
    let mut change = hub.reconciler.begin().await?;
    if !change.tx.delete_object::<PushedImage>(&name).await? {
        return Err(CommandError::NotFound(format!(
            "no image {name} has been pushed; `towline image list` lists those that have"
        ))
        .into());
    }
    change.commit_as(operator, "image delete", &name).await?;
    Ok(DeletePushedImageResponse {})
}

/// Returns the caller as which `bundle create` gets a cluster's images.
pub fn caller_for_bundle(cluster: &str) -> Result<TransferCaller> {
    Ok(TransferCaller {
        cluster: cluster.parse()?,
        link: None,
    })
}

fn parse_name(text: &str) -> Result<String, Invalid> {
    normalised(text).map_err(|error| Invalid(error.to_string()))
}
