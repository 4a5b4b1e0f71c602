//! Decides where a cluster's images may come from, and when it may download them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, stream};
use towline_artifacts::registry::Reference;
use towline_artifacts::source::RepositorySecrets;
use towline_link::wire::v1;
use towline_model::{
    AssignedWindow, ClusterName, Digest, ProfileName, Registry, Window, WindowRules, WindowSubject,
};

use super::Images;
use super::shared::digest_of;
use crate::error::{LinkError, Result};
use crate::reconciler::Fleet;
use crate::store::{Cluster, ClusterRow, PushedImage, RevisionId, StoredImage};

/// How often a watch looks for changes. An agent begins a new one with each assignment.
const WATCH_INTERVAL: Duration = Duration::from_secs(3);

/// A Registry manifest, with the Secrets that it names.
pub struct RegistryRule {
    pub registry: Registry,
    pub secrets: RepositorySecrets,
}

/// Where one cluster may get an image from. At least one of the two is there.
#[derive(Clone)]
pub struct ImageOrigin {
    pub pushed: Option<StoredImage>,
    pub rule: Option<Arc<RegistryRule>>,
}

/// A snapshot of the manifests that govern images.
pub struct ImageRules {
    /// The value of the cache's counter of planning inputs, before this was read.
    inputs_version: u64,
    /// The longest prefix comes first.
    registries: Vec<Arc<RegistryRule>>,
    pushed: BTreeMap<String, PushedImage>,
    pushed_names_digest: Digest,
    download_windows: Vec<Window>,
    fleet: Arc<Fleet>,
}

impl Images {
    /// Returns the current rules. It reads the database only if they may have changed.
    pub(super) async fn rules(&self) -> Result<Arc<ImageRules>> {
        let mut cached = self.rules.lock().await;
        let inputs_version = self.store.cache.subscribe().borrow().planning_inputs;
        if let Some(rules) = &*cached
            && rules.inputs_version == inputs_version
        {
            return Ok(rules.clone());
        }

        let mut tx = self.store.read().await?;
        let mut registries = Vec::new();
        for registry in tx.objects::<Registry>().await? {
            let secrets = RepositorySecrets {
                credentials: tx.secret(registry.spec.credentials.as_ref()).await?,
                ca: tx.secret(registry.spec.ca.as_ref()).await?,
            };
            registries.push(Arc::new(RegistryRule { registry, secrets }));
        }
        registries.sort_by_key(|rule| {
            std::cmp::Reverse(rule.registry.spec.prefix.trim_end_matches('/').len())
        });
        let pushed = tx.objects::<PushedImage>().await?.into_iter();
        let pushed: BTreeMap<_, _> = pushed.map(|image| (image.name.clone(), image)).collect();
        let mut download_windows = tx.objects::<Window>().await?;
        download_windows.retain(|window| window.spec.subject == WindowSubject::Downloads);

        let rules = Arc::new(ImageRules {
            inputs_version,
            registries,
            pushed_names_digest: digest_of(&pushed.keys().collect::<Vec<_>>()),
            pushed,
            download_windows,
            fleet: self.reconciler.fleet(&mut tx).await?,
        });
        Ok(cached.insert(rules).clone())
    }

    /// Yields what a cluster's agent has to know of the rules, at once and whenever it changes.
    pub fn watch_rules(
        self: Arc<Self>,
        cluster: ClusterName,
    ) -> impl Stream<Item = Result<v1::ImageRules>> {
        stream::try_unfold(None, move |last_sent| {
            let images = self.clone();
            let cluster = cluster.clone();
            async move {
                loop {
                    let row = images.store.cache.row(&cluster);
                    let row = row.ok_or(LinkError::NotLinkHolder)?;
                    let message = images.rules().await?.for_agent(&row);
                    if last_sent.as_ref() != Some(&message) {
                        return Ok(Some((message.clone(), Some(message))));
                    }
                    drop(row);
                    tokio::time::sleep(WATCH_INTERVAL).await;
                }
            }
        })
    }
}

impl ImageOrigin {
    /// Returns the name of the Registry, if the image is fetched from a mirror that it names.
    pub fn mirroring_registry(&self) -> Option<String> {
        let registry = &self.rule.as_ref()?.registry;
        let is_mirrored = self.pushed.is_none() && !registry.spec.mirror.is_empty();
        is_mirrored.then(|| registry.name.to_string())
    }
}

impl ImageRules {
    fn selecting(&self, cluster: &Cluster) -> impl Iterator<Item = &Arc<RegistryRule>> {
        let rules = self.registries.iter();
        rules.filter(|rule| cluster.is_selected_by(&rule.registry.spec.cluster_selector))
    }

    /// Whether the cluster could get any image at all from the hub.
    pub fn offers_anything_to(&self, cluster: &Cluster) -> bool {
        !self.pushed.is_empty() || self.selecting(cluster).next().is_some()
    }

    /// Returns `None` if the cluster may not get the image from the hub. A pushed image needs no
    /// Registry, but if any covers its name, one of those has to select the cluster.
    pub fn origin_of(&self, image: &Reference, cluster: &Cluster) -> Option<ImageOrigin> {
        let name = image.to_string();
        let covers = |rule: &&Arc<RegistryRule>| rule.registry.covers(&name);
        let rule = self.selecting(cluster).find(covers).cloned();
        let is_for_others = rule.is_none() && self.registries.iter().any(|rule| covers(&rule));
        let pushed = self.find_pushed(image).filter(|_| !is_for_others);
        (rule.is_some() || pushed.is_some()).then_some(ImageOrigin { pushed, rule })
    }

    /// A name with a digest stands for any manifest that was pushed to its repository.
    fn find_pushed(&self, image: &Reference) -> Option<StoredImage> {
        let Some(digest) = &image.digest else {
            return Some(self.pushed.get(&image.to_string())?.image.clone());
        };
        let digest = digest.as_sha256()?;
        let repository = image.full_repository();
        let same_start = self.pushed.range(repository.clone()..);
        let found = same_start
            .take_while(|(name, _)| name.starts_with(&repository))
            .filter(|(name, _)| name[repository.len()..].starts_with([':', '@']))
            .find(|(_, pushed)| pushed.image.manifests.contains(&digest));
        Some(found?.1.image.clone())
    }

    /// Returns a value that changes whenever the cluster may get other images than before.
    pub fn coverage_of(&self, cluster: &Cluster) -> Digest {
        let prefixes = self.registries.iter().map(|rule| {
            let spec = &rule.registry.spec;
            (&spec.prefix, cluster.is_selected_by(&spec.cluster_selector))
        });
        digest_of(&(prefixes.collect::<Vec<_>>(), self.pushed_names_digest))
    }

    /// Returns the revision that the cluster's releases of `profile` come from.
    pub fn revision_of(&self, profile: &ProfileName, row: &ClusterRow) -> RevisionId {
        let placement = row.plan.shared.outline.placements.get(profile);
        let number = placement.and_then(|placement| placement.revision);
        let mut revisions = self.revisions(profile).into_iter();
        let found = revisions.find(|revision| Some(revision.number) == number);
        found.unwrap_or_else(|| RevisionId {
            profile: profile.clone(),
            number: 0,
            created: 0,
        })
    }

    /// Returns the profile's revisions that a cluster runs or could go back to, newest first.
    pub fn revisions(&self, profile: &ProfileName) -> Vec<RevisionId> {
        self.list_revisions(profile, false)
    }

    /// Like [`Self::revisions`], with the older ones whose images a site may still have.
    pub fn revisions_in_history(&self, profile: &ProfileName) -> Vec<RevisionId> {
        self.list_revisions(profile, true)
    }

    fn list_revisions(&self, profile: &ProfileName, with_older: bool) -> Vec<RevisionId> {
        let state = self.fleet.profile_state(profile).into_iter();
        let revisions = state.flat_map(|state| state.history.revisions.iter().rev());
        let chosen = revisions.filter(|revision| with_older || revision.content.is_some());
        let ids = chosen.map(|revision| RevisionId {
            profile: profile.clone(),
            number: revision.number,
            created: revision.created,
        });
        ids.collect()
    }

    /// Returns what the annotation `towline.dev/images` lists for a revision.
    pub fn annotated_images(&self, revision: &RevisionId) -> Vec<&str> {
        let Some(state) = self.fleet.profile_state(&revision.profile) else {
            return Vec::new();
        };
        let earlier = state.history.content(revision.number);
        let earlier = earlier.filter(|_| revision.number != state.history.target);
        let profile = earlier.map_or(&state.profile, |content| &content.profile);
        profile.extra_images().collect()
    }

    fn for_agent(&self, row: &ClusterRow) -> v1::ImageRules {
        let mut annotations = BTreeMap::new();
        for profile in row.plan.shared.outline.placements.keys() {
            let listed = self.annotated_images(&self.revision_of(profile, row));
            if !listed.is_empty() {
                annotations.insert(profile.to_string(), digest_of(&listed).short_hex());
            }
        }
        let windows = self.download_windows.iter();
        let windows = WindowRules {
            windows: windows.filter_map(|one| self.assign(one, row)).collect(),
            ..WindowRules::default()
        };
        v1::ImageRules {
            coverage: self.coverage_of(&row.cluster).short_hex(),
            annotations,
            windows: Some((&windows).into()),
        }
    }

    /// Returns `None` if the window governs none of the cluster's profiles.
    fn assign(&self, window: &Window, row: &ClusterRow) -> Option<AssignedWindow> {
        if !row.cluster.is_selected_by(&window.spec.cluster_selector) {
            return None;
        }
        let mut assigned = window.in_zone(&row.cluster.attributes.time_zone);
        let selector = &window.spec.profile_selector;
        if selector.is_empty() {
            return Some(assigned);
        }
        let placed = row.plan.shared.outline.placements.keys();
        let states = placed.filter_map(|name| self.fleet.profile_state(name));
        let selected = states.filter(|state| selector.matches(&state.profile.labels));
        let profiles = assigned
            .profiles
            .insert(selected.map(|state| state.profile.name.clone()).collect());
        (!profiles.is_empty()).then_some(assigned)
    }
}
