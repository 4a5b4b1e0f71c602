//! Signs bundles, and shows or rotates the key that they are signed with.

use bytes::Bytes;
use towline_link::bundle::{
    self, ASSIGNMENT_PATH, BundleContents, BundleManifest, BundlePart, MAX_MANIFEST_BYTES,
};
use towline_link::trust::{self, Recipient};
use towline_link::wire;
use towline_link::wire::v1::{
    GetBundleKeyRequest, GetBundleKeyResponse, SignBundleRequest, SignBundleResponse,
};
use towline_model::{
    Assignment, ChangeKind, ClusterName, Operator, OperatorRole, WINDOW_CAPABILITY,
};
use towline_plan::ClusterSnapshot;

use crate::access::require_role;
use crate::admin::common::find_cluster;
use crate::error::{BundleError, Result};
use crate::event::NO_CLUSTER;
use crate::hub::Hub;
use crate::reports::warnings;
use crate::store;

/// How many of the cluster's earlier assignments a bundle lists.
const MAX_LINEAGE: i64 = 10_000;

/// Returns the public key for bundles. An admin may have it replaced by a new one first.
pub async fn get_or_rotate_key(
    hub: &Hub,
    operator: &Operator,
    request: GetBundleKeyRequest,
) -> Result<GetBundleKeyResponse> {
    if !request.rotate {
        let key = hub
            .store
            .read()
            .await?
            .bundle_signer()
            .await?
            .key()
            .to_string();
        return Ok(GetBundleKeyResponse { key });
    }

    require_role(operator, OperatorRole::Admin)?;
    let mut change = hub.reconciler.begin().await?;
    let mut signer = change.tx.bundle_signer().await?;
    signer.rotate();
    change.tx.save_bundle_signer(&signer).await?;

    let key = signer.key().to_string();
    let message = format!("bundles are now signed by {key}");
    change.note(NO_CLUSTER, "KeyRotated", &message);
    change
        .commit_as(operator, "bundle key --rotate", &key)
        .await?;
    hub.keys.reload().await?;
    Ok(GetBundleKeyResponse { key })
}

/// Signs the cluster's assignment together with the list of what the command line has gathered.
pub async fn sign(
    hub: &Hub,
    operator: &Operator,
    request: SignBundleRequest,
) -> Result<SignBundleResponse> {
    let contents: BundleContents = serde_json::from_str(&request.cargo_json)
        .map_err(|error| BundleError::UnreadableContents(error.to_string()))?;

    let mut change = hub.reconciler.begin().await?;
    let row = find_cluster(&change.tx, &request.cluster)?;
    let name = &row.cluster.name;
    if row.cluster.held {
        let refusal = BundleError::ClusterHeld {
            cluster: name.clone(),
            warning: warnings::hold(name),
        };
        return Err(refusal.into());
    }
    let mut assignment = change.tx.assignment(&row).await?;
    if request.stamp != Some((&assignment.stamp).into()) {
        return Err(BundleError::AssignmentChanged.into());
    }

    require_windows(&mut assignment, &hub.connectivity.snapshot(&row));

    let site_key = change.tx.inventory(name).await?.recipient;
    let recipients = parse_recipients([&site_key, &request.one_time_key])?;
    let assignment_bytes = encode_for_bundle(&assignment, name, &recipients)?;
    let manifest = BundleManifest {
        format: bundle::FORMAT,
        cluster: name.clone(),
        stamp: assignment.stamp.clone(),
        lineage: change
            .tx
            .recent_assignment_ids(&row.cluster, MAX_LINEAGE)
            .await?,
        created: jiff::Timestamp::from_second(change.now()).unwrap_or_default(),
        releases: bundle::release_listings(&assignment),
        assignment: BundlePart::of(ASSIGNMENT_PATH, &assignment_bytes),
        encrypted: !recipients.is_empty(),
        recipient: (!site_key.is_empty()).then_some(site_key),
        contents,
    };
    let signer = change.tx.bundle_signer().await?;
    let (manifest_bytes, signature) = manifest.sign(&signer).map_err(store::Error::from)?;
    if manifest_bytes.len() > MAX_MANIFEST_BYTES {
        return Err(BundleError::ContentsTooLarge.into());
    }

    let counter = assignment.stamp.counter;
    let message = format!("assignment {counter} was signed for a bundle");
    change.note(name.as_str(), "Bundled", &message);
    let subject = format!("cluster/{name} at assignment {counter}");
    change
        .commit_as(operator, "bundle create", &subject)
        .await?;
    Ok(SignBundleResponse {
        manifest: manifest_bytes.into(),
        signature: signature.into(),
        assignment: assignment_bytes,
    })
}

/// Marks each change that must wait for a window as requiring that capability, so that an old agent
/// refuses it. A bundle may be imported at any hour, by an agent of any version.
fn require_windows(assignment: &mut Assignment, site: &ClusterSnapshot) {
    let has_freeze = assignment.windows.windows.iter().any(|one| one.is_freeze);
    let mut governed = site.governed_changes();
    governed.retain(|change| has_freeze || change.kind == ChangeKind::UpgradeOrRemoval);

    let releases = assignment.releases.iter_mut();
    let removals = assignment.removals.iter_mut();
    let entries = releases
        .map(|release| (&release.key, &mut release.requires))
        .chain(removals.map(|removal| (&removal.key, &mut removal.requires)));
    for (key, requires) in entries {
        if governed.iter().any(|change| change.key == key) {
            requires.insert(WINDOW_CAPABILITY.to_owned());
        }
    }
}

/// Parses the public keys that are to open a bundle. An empty text stands for no key.
fn parse_recipients(keys: [&str; 2]) -> Result<Vec<Recipient>> {
    let given = keys.into_iter().filter(|key| !key.is_empty());
    given.map(|key| Ok(key.parse()?)).collect()
}

/// Encodes the assignment, and encrypts it if there is a recipient. With none, it refuses an
/// assignment that has values from Secrets.
fn encode_for_bundle(
    assignment: &Assignment,
    cluster: &ClusterName,
    recipients: &[Recipient],
) -> Result<Bytes, BundleError> {
    let encoded = wire::encode_assignment(assignment);
    if !recipients.is_empty() {
        let encrypted = trust::encrypt(recipients, &encoded)
            .map_err(|error| BundleError::Encryption(error.to_string()))?;
        return Ok(encrypted.into());
    }

    let with_secrets: Vec<_> = assignment
        .releases
        .iter()
        .filter(|release| release.secrets.is_some())
        .map(|release| release.key.to_string())
        .collect();
    if !with_secrets.is_empty() {
        return Err(BundleError::NoKeyForSecrets {
            releases: with_secrets,
            cluster: cluster.clone(),
        });
    }
    Ok(encoded)
}
