//! What a release waits for: the releases that go before it, its profile's checks, and Secrets at the site.

use std::time::Duration;

use futures::future::select_all;
use tokio::sync::Mutex;
use tokio::time::Instant;
use towline_link::net::Retry;
use towline_model::{
    Assignment, Check, ProfileName, Release, ReleaseKey, ReleaseOptions, ReleaseState, Removal,
};

use super::{Order, Worker, effective};
use crate::persist;
use crate::release::{Absence, Ledger, Redactor};

/// An entry of the assignment, as far as order goes.
struct Item<'a> {
    key: &'a ReleaseKey,
    profile: &'a ProfileName,
    generation: u64,
}

fn releases(assignment: &Assignment) -> Vec<Item<'_>> {
    assignment
        .releases
        .iter()
        .map(
            |Release {
                 key,
                 profile,
                 generation,
                 ..
             }| Item {
                key,
                profile,
                generation: *generation,
            },
        )
        .collect()
}

fn removals(assignment: &Assignment) -> Vec<Item<'_>> {
    assignment
        .removals
        .iter()
        .map(
            |Removal {
                 key,
                 profile,
                 generation,
                 ..
             }| Item {
                key,
                profile,
                generation: *generation,
            },
        )
        .collect()
}

/// One entry's place among the others.
struct Queue<'a> {
    list: fn(&Assignment) -> Vec<Item<'_>>,
    key: &'a ReleaseKey,
    /// Whether the earlier entries of its profile go first. `policyRefs` are not in line with charts.
    keeps_order: bool,
    after: &'a [String],
    /// What it shows meanwhile, and what the others must reach.
    states: (ReleaseState, ReleaseState),
}

impl Worker<'_> {
    async fn await_turn(
        &self,
        Queue {
            list,
            key,
            keeps_order,
            after,
            states: (waiting, done),
        }: Queue<'_>,
    ) {
        let mut changes = self.agent.board.subscribe();
        let mut shown = None;
        loop {
            let assignment = self.agent.stock.borrow().assignment.clone();
            let reason = {
                let items = list(&assignment);
                let standing = changes.borrow_and_update();
                let (earlier, rest) =
                    items.split_at(items.iter().position(|item| item.key == key).unwrap_or(0));
                let is_sibling = |item: &&Item| {
                    keeps_order
                        && !key.is_resources()
                        && !item.key.is_resources()
                        && item.profile == rest[0].profile
                };
                let is_behind =
                    |item: &&Item| !standing.has_reached(item.key, item.generation, done);
                let other = items
                    .iter()
                    .filter(|item| after.iter().any(|name| name == item.profile.as_str()))
                    .find(is_behind);
                let other = other.map(|item| {
                    format!(
                        "waiting for {} of profile {}, which goes first by dependsOn",
                        item.key, item.profile
                    )
                });
                other.or_else(|| {
                    Some(format!(
                        "waiting for {}, which goes first in this profile",
                        earlier.iter().filter(is_sibling).find(is_behind)?.key
                    ))
                })
            };
            let Some(reason) = reason else { return };
            if shown.as_ref() != Some(&reason) {
                self.line.advance(waiting, shown.insert(reason).as_str());
            }
            _ = changes.changed().await;
        }
    }

    /// They are tried for as long as it takes, and count as a failure once the release's timeout has passed.
    async fn await_checks(
        &self,
        checks: &[Check],
        absence: Absence,
        waiting: ReleaseState,
        options: &ReleaseOptions,
        redactor: &Redactor,
    ) {
        let deadline = Instant::now() + options.timeout();
        let mut retry = Retry::new(Duration::from_millis(500), Duration::from_secs(10));
        while let Some(failure) = self
            .agent
            .site
            .first_failure(checks, absence, options)
            .await
        {
            self.line.set(
                if Instant::now() < deadline {
                    waiting
                } else {
                    ReleaseState::Failed
                },
                redactor.clean(&failure),
            );
            retry.wait().await;
        }
    }

    /// Whether there was anything that it might have waited for.
    pub(super) async fn await_start(
        &self,
        release @ Release {
            key,
            options,
            independent,
            ..
        }: &Release,
    ) -> bool {
        let states = (ReleaseState::Pending, ReleaseState::Applied);
        self.await_turn(Queue {
            list: releases,
            key,
            keeps_order: !independent,
            after: &options.after,
            states,
        })
        .await;
        if !options.checks_before.is_empty() {
            self.await_checks(
                &options.checks_before,
                Absence::Fails,
                ReleaseState::Pending,
                options,
                &Redactor::for_release(release),
            )
            .await;
        }
        !independent || !options.after.is_empty() || !options.checks_before.is_empty()
    }

    pub(super) fn show_applied(&self, release: &Release, ledger: &Ledger, note: String) {
        match ledger.has_checks_due(release) {
            true => self
                .line
                .set(ReleaseState::Applying, "running the profile's checks"),
            false => self.line.set(ReleaseState::Applied, note),
        }
    }

    /// A gate, and no watch: once they have passed for a generation, they are not run again.
    pub(super) async fn validate(
        &self,
        release @ Release { key, options, .. }: &Release,
        ledger: &Mutex<Ledger>,
    ) {
        if ledger.lock().await.has_checks_due(release) {
            self.await_turn(Queue {
                list: releases,
                key,
                keeps_order: true,
                after: &[],
                states: (ReleaseState::Applying, ReleaseState::Applied),
            })
            .await;
            self.await_checks(
                &options.checks_after,
                Absence::Fails,
                ReleaseState::Applying,
                options,
                &Redactor::for_release(release),
            )
            .await;
            persist(|| async {
                ledger
                    .lock()
                    .await
                    .note_checked(&self.agent.site.store, release)
                    .await
            })
            .await;
            self.line.set(ReleaseState::Applied, "");
        }
    }

    pub(super) async fn await_removal(
        &self,
        Removal {
            key,
            options,
            independent,
            ..
        }: &Removal,
        ledger: &Ledger,
    ) {
        let states = (ReleaseState::Removing, ReleaseState::Removed);
        self.await_turn(Queue {
            list: removals,
            key,
            keeps_order: !independent,
            after: &options.after,
            states,
        })
        .await;
        if !ledger.is_uninstalling() {
            self.await_checks(
                &options.checks_before,
                Absence::Passes,
                ReleaseState::Removing,
                options,
                &Redactor::default(),
            )
            .await;
        }
    }

    pub(super) async fn confirm_removal(&self, Removal { key, options, .. }: &Removal) {
        if !options.checks_after.is_empty() {
            self.await_turn(Queue {
                list: removals,
                key,
                keeps_order: true,
                after: &[],
                states: (ReleaseState::Removing, ReleaseState::Removed),
            })
            .await;
            self.await_checks(
                &options.checks_after,
                Absence::Passes,
                ReleaseState::Removing,
                options,
                &Redactor::default(),
            )
            .await;
        }
    }

    /// Returns when the site's Secrets make something other than `current` of the order; without that, when one changes.
    pub(super) async fn await_site_values(&self, order: &Order, current: Option<&Release>) {
        let (site, Order::Deploy(ordered @ Release { site_values, .. })) =
            (&self.agent.site, order)
        else {
            return std::future::pending().await;
        };
        let follow = |reference| async move {
            let mut seen = None;
            loop {
                let is_first = seen.is_none();
                site.await_site_secret(reference, &mut seen).await;
                match current {
                    Some(current)
                        if effective(site, ordered)
                            .await
                            .is_ok_and(|now| *now == *current) => {}
                    None if is_first => {}
                    _ => return,
                }
            }
        };
        match site_values.is_empty() {
            true => std::future::pending().await,
            false => {
                _ = select_all(Vec::from_iter(
                    site_values
                        .iter()
                        .map(|reference| Box::pin(follow(reference))),
                ))
                .await
            }
        }
    }
}
