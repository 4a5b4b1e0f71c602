//! One pass over the management cluster's objects. Each goes to the hub by itself, with what it refers to, as a set of
//! its own. So one that is wrong holds up no other, and what it no longer refers to is pruned.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Context;
use serde_json::{Value, json};
use towline_agent::release;
use towline_link::client::{Client, FleetCache, Unconfirmed, Unreachable, answer};
use towline_link::wire::v1::{ApplyRequest, DeleteRequest, ManifestFile, SetChoice};
use towline_model::Digest;
use towline_model::manifest::{self, File, Object};
use towline_render::yaml;

use super::kinds::Kind;
use super::management::{Lists, Served, place};
use super::manifests::{self, CONFIRM_REMOVAL, texts};
use super::sources::{self, Sources};
use super::status::Verdict;
use super::{Settings, capi};

const FINALIZER: &str = "towline.dev/withdraw";
/// Undoes what was changed at the hub by other means.
const RESEND_AFTER: Duration = Duration::from_secs(600);
/// A refusal may have been about some other object.
const RETRY_AFTER: Duration = Duration::from_secs(15);

struct Sent {
    digest: Digest,
    time: Instant,
    refusal: Option<Refusal>,
}

/// Only spares calls. By the UID of an object.
#[derive(Default)]
pub struct Memory {
    connection: u64,
    sent: BTreeMap<String, Sent>,
    /// Until when, in Unix seconds, the installing of its agent needs no look, and how that last failed.
    pub prepared: BTreeMap<String, (i64, Option<String>)>,
    /// Which of a Cluster API cluster's other objects any template reads.
    pub mentioned: BTreeSet<&'static str>,
    has_read_profiles: bool,
    complaints: BTreeSet<String>,
}

pub struct Pass<'a> {
    pub api: &'a kube::Client,
    pub settings: &'a Settings,
    pub sources: &'a Sources,
    pub lists: &'a Lists,
    pub fleet: FleetCache,
    pub memory: &'a mut Memory,
}

pub fn uid(object: &Value) -> String {
    object["metadata"]["uid"]
        .as_str()
        .unwrap_or_default()
        .to_owned()
}

pub fn is_going(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

fn is_confirmed(object: &Value) -> bool {
    texts(object, "annotations")
        .get(CONFIRM_REMOVAL)
        .is_some_and(|value| value != "false")
}

/// What the hub calls it, among its kind.
fn hub_name(kind: Kind, object: &Value) -> String {
    let [namespace, name] = place(object);
    if kind == Kind::Profile {
        format!("{namespace}/{name}")
    } else {
        name.to_owned()
    }
}

fn set_name(kind: Kind, object: &Value) -> String {
    format!(
        "bridge:{}/{}",
        kind.name().to_lowercase(),
        place(object).join("/").trim_start_matches('/')
    )
}

fn refusal(error: &anyhow::Error) -> Verdict {
    match error.downcast_ref::<Unconfirmed>() {
        Some(Unconfirmed { effect, .. }) => {
            // The remedy comes first, since a long list is cut short.
            Verdict::fault(
                "ConfirmRemoval",
                &format!("to go ahead, annotate this with {CONFIRM_REMOVAL}=true: {effect}"),
            )
        }
        None => Verdict::fault("Refused", &format!("{error:#}").replace(":1: ", ": ")),
    }
}

/// An error that is remembered, so that the call need not be made again.
#[derive(Clone)]
enum Refusal {
    Unconfirmed(Unconfirmed),
    Other(String),
}

impl Refusal {
    fn of(error: &anyhow::Error) -> Self {
        error
            .downcast_ref()
            .cloned()
            .map_or_else(|| Self::Other(error.to_string()), Self::Unconfirmed)
    }

    fn into_error(self) -> anyhow::Error {
        match self {
            Self::Unconfirmed(unconfirmed) => unconfirmed.into(),
            Self::Other(message) => anyhow::Error::msg(message),
        }
    }
}

impl Pass<'_> {
    pub fn client(&self) -> anyhow::Result<Client> {
        self.fleet
            .client
            .clone()
            .ok_or_else(|| Unreachable(self.fleet.problem.clone()).into())
    }

    pub async fn run(mut self) {
        if self.fleet.client.is_none() && self.fleet.problem.is_empty() {
            return;
        } else if std::mem::replace(&mut self.memory.connection, self.fleet.connections)
            != self.fleet.connections
        {
            self.memory.sent.clear();
        }
        let listed = self
            .lists
            .iter()
            .filter_map(|(kind, listed)| Some((*kind, listed.as_ref()?)));
        let all = Vec::from_iter(listed.flat_map(|(kind, listed)| {
            listed
                .objects
                .values()
                .map(move |one| (kind, &listed.served, &**one))
        }));
        let rivals = capi::Rivals::among(all.iter().map(|(kind, _, object)| (*kind, *object)));
        let mut complaints = BTreeSet::new();
        let knows = |kinds: [Kind; 2]| kinds.iter().all(|kind| self.lists.contains_key(kind));
        let has_clusters = knows([Kind::Cluster, Kind::CapiCluster]);
        let has_profiles = knows([Kind::ClusterProfile, Kind::Profile]);
        // After a start, a cluster that was sent before the profiles were read would lose what their templates need.
        if !self.memory.has_read_profiles && has_profiles && self.fleet.client.is_some() {
            for (.., profile) in all.iter().filter(|(kind, ..)| kind.is_profile()) {
                // Its own visit reports a failure.
                _ = self.with_sources(manifests::of_own_kind(profile)).await;
            }
            self.memory.has_read_profiles = true;
        }
        // Without both lists, it cannot tell whether a name is taken.
        let knows_clusters = has_clusters && self.memory.has_read_profiles;
        for (kind, served, object) in all
            .iter()
            .copied()
            .filter(|(kind, ..)| knows_clusters || !kind.is_cluster())
        {
            let conflict = kind
                .is_cluster()
                .then(|| rivals.conflict(kind, object, &self.fleet))
                .flatten();
            match Box::pin(self.visit(kind, served, object.clone(), conflict)).await {
                // The watch is about to show the newer object.
                Err(error)
                    if error.downcast_ref().is_some_and(|error: &release::Error| {
                        error.is_conflict() || error.is_not_found()
                    }) => {}
                Err(error) => _ = complaints.insert(format!("{error:#}")),
                Ok(()) => {}
            }
        }
        complaints.extend(self.client().err().map(|error| error.to_string()));
        complaints
            .difference(&self.memory.complaints)
            .for_each(|complaint| tracing::warn!("{complaint}"));
        let present = BTreeSet::from_iter(all.iter().map(|(.., object)| uid(object)));
        self.memory.sent.retain(|uid, _| present.contains(uid));
        self.memory.prepared.retain(|uid, _| present.contains(uid));
        self.memory.complaints = complaints;
    }

    async fn visit(
        &mut self,
        kind: Kind,
        served: &Served,
        mut object: Value,
        conflict: Option<String>,
    ) -> anyhow::Result<()> {
        let outcome = match (kind, conflict) {
            (Kind::CapiCluster, conflict) if is_going(&object) => {
                return self.retire(&object, conflict.is_some()).await;
            }
            (_, conflict) if is_going(&object) => self
                .withdraw(kind, served, &object, conflict.is_some())
                .await
                .map(|()| None),
            (_, Some(conflict)) => Ok(Some(Verdict::fault("NameConflict", &conflict))),
            (Kind::CapiCluster, None) => self.copy_capi_cluster(served, &mut object).await,
            (_, None) => self.copy(kind, served, &mut object).await,
        };
        let verdict = match outcome {
            Ok(None) => return Ok(()),
            Ok(Some(verdict)) => verdict,
            // A fleet's worth of clusters is not rewritten for a restart of the hub.
            Err(error) if error.is::<Unreachable>() && kind.is_cluster() => return Err(error),
            Err(error) if error.is::<Unreachable>() => Verdict::hub_unreachable(&error.to_string()),
            Err(error)
                if error
                    .downcast_ref()
                    .is_some_and(release::Error::is_conflict) =>
            {
                return Err(error);
            }
            Err(error) => refusal(&error),
        };
        verdict
            .write(self.api, served, object, kind != Kind::CapiCluster)
            .await
    }

    /// Makes a call unless it was made lately with the same `content`.
    async fn once(
        &mut self,
        object: &Value,
        content: &Value,
        call: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let digest = Digest::of(format!("{} {content}", is_confirmed(object)).as_bytes());
        let is_recent = |sent: &&Sent| {
            sent.time.elapsed()
                < if sent.refusal.is_some() {
                    RETRY_AFTER
                } else {
                    RESEND_AFTER
                }
        };
        if let Some(sent) = self
            .memory
            .sent
            .get(&uid(object))
            .filter(|sent| sent.digest == digest)
            .filter(is_recent)
        {
            return sent
                .refusal
                .clone()
                .map_or(Ok(()), |refusal| Err(refusal.into_error()));
        }
        self.memory.sent.remove(&uid(object));
        let result = call.await;
        if !result.as_ref().is_err_and(anyhow::Error::is::<Unreachable>) {
            let refusal = result.as_ref().err().map(Refusal::of);
            self.memory.sent.insert(
                uid(object),
                Sent {
                    digest,
                    time: Instant::now(),
                    refusal,
                },
            );
        }
        result
    }

    /// `context` is whatever else calls for sending the same again.
    pub async fn send(
        &mut self,
        object: &Value,
        manifests: &[Value],
        set: Option<String>,
        context: Value,
    ) -> anyhow::Result<()> {
        let mut client = self.client()?;
        let applying = async {
            let file = |manifest: &Value| ManifestFile {
                name: file_name(manifest),
                content: yaml::to_flow(manifest).into(),
            };
            let files = manifests.iter().map(file).collect();
            let set = set.map(|name| SetChoice { name, prune: true });
            let applied = answer(client.0.apply(ApplyRequest {
                files,
                set,
                confirmed: is_confirmed(object),
                labels_confirmed: true,
                ..Default::default()
            }))
            .await?;
            let mut changed = applied
                .objects
                .iter()
                .filter(|object| object.outcome != "unchanged")
                .peekable();
            if changed.peek().is_some() {
                applied
                    .warnings
                    .iter()
                    .for_each(|warning| tracing::warn!("{warning}"));
            }
            changed.for_each(|changed| tracing::info!("{} {}", changed.object, changed.outcome));
            applied
                .removals
                .iter()
                .for_each(|line| tracing::info!("{line}"));
            Ok(())
        };
        self.once(object, &json!([manifests, context]), applying)
            .await
    }

    /// A profile's manifest, and those of all that it refers to.
    async fn with_sources(&mut self, manifest: Value) -> anyhow::Result<Vec<Value>> {
        let decoded = manifest::decode(&[File {
            name: file_name(&manifest),
            bytes: yaml::to_flow(&manifest).into(),
        }]);
        let mut all = vec![manifest];
        self.memory.mentioned.extend(capi::mentions(&all));
        // If it is wrong, the hub says how. It may also be newer, and know better.
        if let Some(Object::Profile(profile)) =
            decoded.ok().and_then(|mut decoded| decoded.objects.pop())
        {
            for source in sources::resolve(sources::named_by(&profile), &self.fleet).await? {
                all.extend(
                    self.sources
                        .read(&source)
                        .await?
                        .map(|object| manifests::of_source(&object, &source.namespace)),
                );
            }
        }
        self.memory.mentioned.extend(capi::mentions(&all[1..]));
        Ok(all)
    }

    async fn copy(
        &mut self,
        kind: Kind,
        served: &Served,
        object: &mut Value,
    ) -> anyhow::Result<Option<Verdict>> {
        let mut finalizers = object["metadata"]["finalizers"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        if !finalizers.contains(&FINALIZER.into()) {
            finalizers.push(FINALIZER.into());
            *object = served
                .patch(object, json!({"metadata": {"finalizers": finalizers}}))
                .await?;
        }
        let manifest = manifests::of_own_kind(object);
        let name = hub_name(kind, object);
        let manifests = if kind.is_profile() {
            self.with_sources(manifest).await?
        } else {
            vec![manifest]
        };
        // A new revision may be an operator's undo, after which the hub no longer has this object's.
        let at_hub = match kind.is_profile() {
            true => json!(
                self.fleet
                    .profiles
                    .get(&name)
                    .map(|profile| profile.revision)
            ),
            false => json!(kind.is_cluster() && self.fleet.clusters.contains_key(&name)),
        };
        self.send(object, &manifests, Some(set_name(kind, object)), at_hub)
            .await?;
        Ok(match kind {
            Kind::Cluster => self
                .fleet
                .clusters
                .get(&name)
                .map(|cluster| Verdict::of_cluster(cluster)),
            _ if kind.is_profile() => Some(Verdict::of_profile(
                &*self.current_profile(object, &name).await?,
            )),
            _ => Some(Verdict::stored()),
        })
    }

    /// Our copy may still show the version before, whose health must not be taken for this one's.
    async fn current_profile(
        &self,
        object: &Value,
        name: &str,
    ) -> anyhow::Result<std::sync::Arc<towline_link::wire::v1::Profile>> {
        const LAG: Duration = Duration::from_secs(60);
        let is_settled = self
            .memory
            .sent
            .get(&uid(object))
            .is_some_and(|sent| sent.time.elapsed() > LAG);
        match self.fleet.profiles.get(name).filter(|_| is_settled) {
            Some(profile) => Ok(profile.clone()),
            None => Ok(self
                .client()?
                .profiles(name, "")
                .await?
                .pop()
                .context("it was deleted at the hub")?
                .into()),
        }
    }

    /// The finalizer goes only once the hub has stored the withdrawal.
    async fn withdraw(
        &mut self,
        kind: Kind,
        served: &Served,
        object: &Value,
        has_rival: bool,
    ) -> anyhow::Result<()> {
        let mut finalizers = object["metadata"]["finalizers"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        if finalizers.extract_if(.., |name| name == FINALIZER).count() == 0 {
            return Ok(());
        }
        // Were it only pruned, the site would lose its labels, and with them its releases.
        let is_site = kind == Kind::Cluster && !has_rival && self.has_sent(kind, object);
        let request = DeleteRequest {
            clusters: Vec::from_iter(is_site.then(|| hub_name(kind, object))),
            sets: vec![set_name(kind, object)],
            confirmed: is_confirmed(object),
            labels_confirmed: true,
            ignore_not_found: true,
            ..Default::default()
        };
        let mut client = self.client()?;
        let deleting = async {
            let deleted = answer(client.0.delete(request)).await?;
            deleted
                .objects
                .iter()
                .for_each(|object| tracing::info!("{object} deleted"));
            deleted
                .removals
                .iter()
                .for_each(|line| tracing::info!("{line}"));
            Ok(())
        };
        self.once(object, &Value::Null, deleting).await?;
        Ok(served
            .patch(object, json!({"metadata": {"finalizers": finalizers}}))
            .await
            .map(drop)?)
    }
}

fn file_name(manifest: &Value) -> String {
    format!(
        "{} {}",
        manifest["kind"].as_str().unwrap_or_default(),
        place(manifest).join("/").trim_start_matches('/')
    )
}
