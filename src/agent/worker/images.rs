//! Holds an install or an upgrade back until its images are at the site and on its nodes.
//!
//! The images are downloaded apart from the worker, so this only waits. A site that has no image
//! store waits for nothing.

use towline_model::{ReleaseState, Remedy};

use super::context::Reconciler;
use crate::images::{NodeWait, SiteImages};
use crate::release::Result;
use crate::state::StoredAssignment;

impl Reconciler<'_> {
    /// Waits until the site has the images of the assigned generation.
    pub(super) async fn wait_for_images(&self, remedy: &Remedy) {
        let Some(images) = &self.context.images else {
            return;
        };
        if !images.has_hub || self.site_rollback_generation().is_some() {
            return;
        }

        let mut catalogs = images.subscribe();
        let mut statuses = self.context.statuses.subscribe();
        loop {
            statuses.mark_unchanged();
            let is_listed = catalogs
                .borrow_and_update()
                .entry(self.key, self.generation)
                .is_some();
            let must_wait = match self.status.image_wait() {
                None if is_listed => false,
                Some(wait) if wait.is_failure => self.show_image_failure(&wait.message, remedy),
                // The row adds what the download says.
                _ => {
                    self.status.set_state(ReleaseState::Pending, "");
                    true
                }
            };
            if !must_wait {
                return;
            }
            tokio::select! {
                _ = catalogs.changed() => {}
                _ = statuses.changed() => {}
            }
        }
    }

    /// Makes the mirrors' tags stand for the images of the version that is about to be deployed.
    /// Returns the generation of those, if the site has any.
    pub(super) async fn activate_images(&self) -> Result<Option<(&SiteImages, u64)>> {
        let Some(images) = &self.context.images else {
            return Ok(None);
        };
        let generation = self.site_rollback_generation().unwrap_or(self.generation);
        let catalog = images.catalog();
        let Some(entry) = catalog.entry_up_to(self.key, generation) else {
            return Ok(None);
        };
        images.activate(self.key, entry.list.generation).await?;
        Ok(Some((images, entry.list.generation)))
    }

    /// Waits until the nodes that need the images of `generation` have them.
    pub(super) async fn wait_for_nodes(
        &self,
        images: &SiteImages,
        generation: u64,
        remedy: &Remedy,
    ) {
        let is_site_rollback = self.site_rollback_generation().is_some();
        let on_wait = |wait: NodeWait| {
            if !wait.is_failure {
                self.status
                    .set_state_unless_failed(ReleaseState::Pending, wait.message);
                return true;
            }
            // Someone at the site is backing out, and has no way to overrule a broken node.
            !is_site_rollback && self.show_image_failure(&wait.message, remedy)
        };
        images.wait_for_nodes(self.key, generation, on_wait).await;
    }

    /// Returns false, and shows nothing, if an operator has said to go on without the images.
    fn show_image_failure(&self, message: &str, remedy: &Remedy) -> bool {
        if remedy.skip_checks {
            return false;
        }
        let advice = format!(
            "; to go on all the same, run `towline unblock {} --cluster {} --skip-checks`",
            self.key, self.context.cluster
        );
        self.status
            .set_state(ReleaseState::Failed, format!("{message}{advice}"));
        true
    }

    /// Returns the generation that someone at the site has rolled the release back to, if any.
    fn site_rollback_generation(&self) -> Option<u64> {
        let stored: &StoredAssignment = &self.context.stored_assignment();
        stored.hold(self.key).filter(|hold| hold.rolled_back)?;
        Some(stored.previous.release(self.key)?.generation)
    }
}
