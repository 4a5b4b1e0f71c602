//! Keeps a copy of all the objects of one kind, also if its CRD comes or goes.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::TryStreamExt;
use kube::api::DynamicObject;
use kube::runtime::watcher::{self, Event};
use kube::{Client, ResourceExt};
use serde_json::Value;
use tokio::sync::watch;

use super::api::KindApi;
use crate::bridge::kinds::WatchedKind;

/// The pause between looks for a CRD that is not there, and after a watch has failed.
const RETRY_PAUSE: Duration = Duration::from_secs(3);

/// A namespace and a name.
type ObjectKey = (String, String);

/// All the objects of one kind.
#[derive(Clone)]
pub struct ObjectList {
    pub api: KindApi,
    pub objects: BTreeMap<ObjectKey, Arc<Value>>,
}

/// The objects of each kind. `None` means that the cluster does not serve the kind. A kind with no
/// entry at all is not known at present, because its watch has not begun or has failed.
pub type ObjectLists = BTreeMap<WatchedKind, Option<ObjectList>>;

/// The last state of each of Cluster API's clusters that was seen to be deleted, by its UID, until
/// the hub has been told. The bridge puts no finalizer on those, so they may vanish at once.
///
/// A cluster that is merely absent from a new list is not among them.
pub type DeletedClusters = BTreeMap<String, Arc<Value>>;

/// Keeps the entry for `kind` in `lists` up to date, and adds to `deleted`. It never returns.
pub async fn watch_kind(
    client: &Client,
    kind: WatchedKind,
    lists: &watch::Sender<ObjectLists>,
    deleted: &watch::Sender<DeletedClusters>,
) {
    let mut last_warning = None;
    loop {
        if let Err(error) = watch_until_failure(client, kind, lists, deleted).await {
            lists.send_modify(|lists| {
                lists.remove(&kind);
            });
            let warning = format!("{error}: {}", error.root_cause());
            if last_warning.as_ref() != Some(&warning) {
                tracing::warn!("{warning}");
                last_warning = Some(warning);
            }
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

/// Returns at once if the cluster does not serve the kind. An error is only logged.
async fn watch_until_failure(
    client: &Client,
    kind: WatchedKind,
    lists: &watch::Sender<ObjectLists>,
    deleted: &watch::Sender<DeletedClusters>,
) -> anyhow::Result<()> {
    let Some(api) = KindApi::discover(client, kind.api_version(), kind.name()).await? else {
        lists.send_if_modified(|lists| {
            let was_known_absent = matches!(lists.insert(kind, None), Some(None));
            !was_known_absent
        });
        return Ok(());
    };

    let plural = &api.resource.plural;
    let mut events = pin!(watcher::watcher(api.all(), watcher::Config::default()));
    // A list is published only once it is complete.
    let mut initial = BTreeMap::new();
    let describe_failure = || format!("cannot watch {plural}");
    while let Some(event) = events.try_next().await.with_context(describe_failure)? {
        match event {
            Event::Init => initial.clear(),
            Event::InitApply(object) => {
                initial.insert(key_of(&object), Arc::new(api.to_json(object)));
            }
            Event::InitDone => {
                tracing::info!("following {plural}.{}", api.resource.api_version);
                let list = ObjectList {
                    api: api.clone(),
                    objects: std::mem::take(&mut initial),
                };
                lists.send_modify(|lists| {
                    lists.insert(kind, Some(list));
                });
            }
            Event::Apply(object) => edit_list(lists, kind, |list| {
                let key = key_of(&object);
                list.objects.insert(key, Arc::new(api.to_json(object)));
            }),
            Event::Delete(object) => {
                edit_list(lists, kind, |list| {
                    list.objects.remove(&key_of(&object));
                });
                if kind == WatchedKind::CapiCluster {
                    let uid = object.uid().unwrap_or_default();
                    deleted.send_modify(|deleted| {
                        deleted.insert(uid, Arc::new(api.to_json(object)));
                    });
                }
            }
        }
    }
    Ok(())
}

fn edit_list(
    lists: &watch::Sender<ObjectLists>,
    kind: WatchedKind,
    edit: impl FnOnce(&mut ObjectList),
) {
    lists.send_modify(|lists| {
        if let Some(Some(list)) = lists.get_mut(&kind) {
            edit(list);
        }
    });
}

fn key_of(object: &DynamicObject) -> ObjectKey {
    (object.namespace().unwrap_or_default(), object.name_any())
}
