//! One attempt to carry out a removal. It uninstalls only what this agent installed.

use tokio::time::Instant;
use towline_model::{ReleaseState, Remedy, Removal};

use super::context::{Reconciler, describe_kept};
use crate::release::{
    Ledger, ProgressNote, Redactor, ReleaseClient, Removable, Result, forget_release,
    options_with_remedy,
};

/// What became of a release that the hub ordered removed.
enum RemovalOutcome {
    /// It is gone, but for the objects that are listed.
    Uninstalled { kept: Vec<String> },
    /// Someone else installed it.
    NotOurs,
    /// It was adopted by a revision that has since been undone.
    OlderThanUndoneRevision,
    /// It is the agent's own release.
    AgentItself,
}

impl RemovalOutcome {
    fn message(&self) -> String {
        let reason = match self {
            Self::Uninstalled { kept } => {
                return match describe_kept(kept) {
                    Some(kept) => format!("uninstalled; {kept}"),
                    None => "uninstalled".to_owned(),
                };
            }
            Self::NotOurs => "this agent did not install it",
            Self::OlderThanUndoneRevision => "it ran before the revision that was undone",
            Self::AgentItself => {
                "it is the agent itself; only `helm uninstall` at the site removes it"
            }
        };
        format!("left running, since {reason}")
    }
}

impl Reconciler<'_> {
    /// Uninstalls or lets go of the release, and then shows it as removed.
    pub(super) async fn remove(&self, removal: &Removal) -> Result<()> {
        self.status
            .set_state_unless_failed(ReleaseState::Removing, "");
        let mut outcome = loop {
            if let Some(outcome) = self.uninstall_if_ours(removal).await? {
                break outcome;
            }
        };
        if self.is_agents_own_release() {
            outcome = RemovalOutcome::AgentItself;
        }
        Box::pin(self.check_after_removal(removal)).await;

        let message = outcome.message();
        tracing::info!("{message}");
        self.status
            .set_installed(&removal.profile, None, Vec::new());
        self.status.set_state(ReleaseState::Removed, message);
        Ok(())
    }

    /// Ends a removal that an operator has given up on, and leaves the cluster as it is.
    pub(super) async fn abandon_removal(&self, removal: &Removal) -> Result<()> {
        forget_release(&self.site.store, &self.local_key).await?;
        let message = "abandoned on an operator's order; what was not deleted is still there";
        self.site
            .warn_on_release(&self.local_key, "Abandoned", message.to_owned());
        self.status
            .set_installed(&removal.profile, None, Vec::new());
        self.status.set_state(ReleaseState::Removed, message);
        Ok(())
    }

    /// A removal stalls only on a hook whose kind the cluster does not serve, and may never again.
    fn removal_progress_reporter(&self) -> impl Fn(ProgressNote) + Sync {
        let show = self.progress_reporter(ReleaseState::Removing);
        let remedy = Remedy {
            skip_hooks: true,
            ..Remedy::default()
        };
        move |note| match note {
            ProgressNote::Stalled(message) => {
                show(ProgressNote::Stalled(self.with_advice(&message, &remedy)));
            }
            step => show(step),
        }
    }

    /// Returns `None` if a window came in between, so that the release must be looked at again.
    async fn uninstall_if_ours(&self, removal: &Removal) -> Result<Option<RemovalOutcome>> {
        let stored = self.context.stored_assignment();
        let undone_items = &stored.assignment.undone_items;
        let is_undone = undone_items.contains(&removal.key.to_string());
        // A removal has no values, so the secrets to hide are those of the version that ran.
        let last_version = stored.previous.release(&removal.key);
        let redactor = last_version.map(Redactor::for_release).unwrap_or_default();

        let key = &self.local_key;
        let progress = self.removal_progress_reporter();
        let remedy = self.remedy(None);
        let options = options_with_remedy(&removal.options, &remedy);
        let mut client = ReleaseClient::new(self.site, key, &options, redactor, &progress);
        client.remedy = remedy;
        client.neighbours = self;
        client.discard_obstructing_records().await?;
        match client.find_removable(removal).await? {
            Removable::Nothing => Ok(Some(RemovalOutcome::Uninstalled { kept: Vec::new() })),
            Removable::SomeoneElses => Ok(Some(RemovalOutcome::NotOurs)),
            Removable::Release(ledger) if is_undone && client.was_adopted(&ledger).await? => {
                client.disown(*ledger).await?;
                Ok(Some(RemovalOutcome::OlderThanUndoneRevision))
            }
            Removable::Release(ledger) => self.uninstall(client, removal, *ledger).await,
        }
    }

    async fn uninstall(
        &self,
        mut client: ReleaseClient<'_>,
        removal: &Removal,
        ledger: Ledger,
    ) -> Result<Option<RemovalOutcome>> {
        // Health that cannot be watched is no reason to hold up a removal.
        _ = self.track_objects(&ledger, Instant::now()).await;
        let governed = self.governed_removal(removal, &ledger);
        if let Some(change) = self.waiting_change(governed.as_ref()) {
            Box::pin(self.wait_for_window(change, &ledger, ReleaseState::Removing)).await;
            return Ok(None);
        }
        Box::pin(self.wait_before_removal(removal, &ledger)).await;
        // The window may have closed during that wait.
        if self.waiting_change(governed.as_ref()).is_some() {
            return Ok(None);
        }
        client.discovery_since = Instant::now();
        client.spared_ids = self.objects_to_spare(&removal.key, &ledger);

        if self.is_agents_own_release() {
            client.disown(ledger).await?;
            Ok(Some(RemovalOutcome::AgentItself))
        } else {
            let kept = client.uninstall(ledger).await?;
            Ok(Some(RemovalOutcome::Uninstalled { kept }))
        }
    }
}
