//! Cluster API's clusters: their labels and data go to the hub, and the hub's labels come back.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value, json};
use towline_link::client::{FleetCache, answer};
use towline_link::wire::v1::{self, DeleteRequest};
use towline_model::{Labels, TEMPLATE_DATA};

use super::bootstrap::{self, AGENT_LABEL};
use super::kinds::Kind;
use super::management::{Served, place};
use super::manifests::{self, ID_LABEL, texts};
use super::pass::{Pass, uid};
use super::sources::Source;
use super::status::Verdict;

/// By what templates call them, the fields of a Cluster that point at other objects.
const POINTERS: [(&str, &str); 2] = [
    ("InfrastructureProvider", "infrastructureRef"),
    ("KubeadmControlPlane", "controlPlaneRef"),
];
/// After a failure, so that a lasting one does not make a token at each pass.
const RETRY_SECONDS: i64 = 60;

/// Those objects cost a read for each cluster, so they are copied only once a template names them.
pub fn mentions(manifests: &[Value]) -> impl Iterator<Item = &'static str> + use<> {
    let text = String::from_iter(manifests.iter().map(
        |manifest| match manifest["kind"].as_str() {
            Some("Secret") => {
                let secret = towline_model::Document {
                    id: towline_model::DocumentId::of(manifest),
                    object: towline_model::Sensitive::new(manifest.clone()),
                };
                String::from_utf8_lossy(&secret.data().into_values().flatten().collect::<Vec<_>>())
                    .into_owned()
            }
            _ => manifest.to_string(),
        },
    ));
    POINTERS
        .into_iter()
        .map(|(name, _)| name)
        .filter(move |name| text.contains(name))
}

/// Whether the hub's cluster has its manifest from this object, as far as that can be told.
fn is_from(cluster: &v1::Cluster, kind: Kind, object: &Value) -> bool {
    let manifest = serde_json::from_str::<Value>(&cluster.manifest_json).ok();
    let is_capis = |manifest: Value| !manifest["spec"][TEMPLATE_DATA].is_null();
    cluster.namespace == place(object)[0]
        && manifest.map(is_capis) == Some(kind == Kind::CapiCluster)
}

/// By name, every object that describes a cluster.
pub struct Rivals<'a>(BTreeMap<&'a str, Vec<&'a Value>>);

impl<'a> Rivals<'a> {
    pub fn among(objects: impl Iterator<Item = (Kind, &'a Value)>) -> Self {
        let mut rivals = BTreeMap::<_, Vec<_>>::new();
        objects
            .filter(|(kind, _)| kind.is_cluster())
            .for_each(|(_, object)| rivals.entry(place(object)[1]).or_default().push(object));
        Self(rivals)
    }

    /// Of several with one name, only the one that the hub has already goes on.
    pub fn conflict(&self, kind: Kind, object: &Value, fleet: &FleetCache) -> Option<String> {
        let name = place(object)[1];
        let Some(other) = self
            .0
            .get(name)?
            .iter()
            .find(|other| uid(other) != uid(object))
        else {
            let is_elsewhere = |known: &&Arc<v1::Cluster>| {
                !known.manifest_json.is_empty() && known.namespace != place(object)[0]
            };
            let namespace = &fleet.clusters.get(name).filter(is_elsewhere)?.namespace;
            return Some(format!(
                "the hub has a Cluster {namespace}/{name}, and names are unique there; this one is copied once that is deleted at the hub"
            ));
        };
        let namespace = place(other)[0];
        let group = towline_model::group_of(other["apiVersion"].as_str().unwrap_or_default());
        fleet.clusters.get(name).is_none_or(|cluster| !is_from(cluster, kind, object)).then(|| {
            format!("the Cluster {namespace}/{name} of {group} has the same name, and names are unique at a hub; this one is not copied")
        })
    }
}

impl Pass<'_> {
    async fn pointed_at(&self, cluster: &Value) -> anyhow::Result<Map<String, Value>> {
        let mut data = Map::new();
        for (name, field) in POINTERS
            .into_iter()
            .filter(|(name, _)| self.memory.mentioned.contains(name))
        {
            let text = |key: &str| cluster["spec"][field][key].as_str();
            // v1beta1 gives a version, and v1beta2 only the group.
            let api_version = text("apiVersion")
                .map(str::to_owned)
                .or(text("apiGroup").map(|group| format!("{group}/")));
            if let (Some(api_version), Some(kind), Some(target)) =
                (api_version, text("kind"), text("name"))
            {
                let found = self
                    .sources
                    .read(&Source::new(&api_version, kind, place(cluster)[0], target))
                    .await?;
                data.extend(
                    found.map(|object| (name.to_owned(), manifests::for_templates(&object))),
                );
            }
        }
        Ok(data)
    }

    pub async fn copy_capi_cluster(
        &mut self,
        served: &Served,
        object: &mut Value,
    ) -> anyhow::Result<Option<Verdict>> {
        let known = self.fleet.clusters.get(place(object)[1]).cloned();
        // Until an agent has enrolled, they would only be guesses.
        let enrolled = known
            .iter()
            .filter(|cluster| !cluster.key_fingerprint.is_empty());
        let derived = enrolled.flat_map(|cluster| {
            cluster
                .labels
                .iter()
                .filter(|(key, _)| cluster.derived_labels.contains(key))
        });
        let mut wanted =
            Labels::from_iter(derived.map(|(key, value)| (key.clone(), value.clone())));
        // The hub passes over an operator's label for as long as it derives the same.
        let context = json!([known.is_some(), wanted]);
        let manifest = manifests::of_capi_cluster(object, self.pointed_at(object).await?);
        self.send(object, &[manifest], None, context).await?;
        let Some(cluster) = known else {
            return Ok(None);
        };
        let wants_agent = cluster.key_fingerprint.is_empty()
            && texts(object, "labels")
                .get(AGENT_LABEL)
                .is_some_and(|value| value == "install");
        wanted.extend(wants_agent.then(|| (ID_LABEL.to_owned(), manifests::cluster_id(object))));
        if let Some(patch) = manifests::label_patch(object, wanted) {
            *object = served.patch(object, patch).await?;
        }
        if wants_agent {
            self.have_agent_installed(object).await?;
        }
        Ok(Some(Verdict::of_cluster(&cluster)))
    }

    async fn have_agent_installed(&mut self, object: &Value) -> anyhow::Result<()> {
        let mut client = self.client()?;
        let now = jiff::Timestamp::now().as_second();
        if let Some((_, failure)) = self
            .memory
            .prepared
            .get(&uid(object))
            .filter(|(until, _)| now < *until)
        {
            return failure
                .clone()
                .map_or(Ok(()), |failure| Err(anyhow::Error::msg(failure)));
        }
        // A token for this name would displace a site that has enrolled since our copy was made.
        if client
            .clusters(place(object)[1], "")
            .await?
            .iter()
            .any(|cluster| !cluster.key_fingerprint.is_empty())
        {
            return Ok(());
        }
        let prepared = bootstrap::prepare(self.api, &mut client, self.settings, object).await;
        let until = prepared.as_ref().map_or(now + RETRY_SECONDS, |expires| {
            (now + RETRY_SECONDS).min(*expires)
        });
        self.memory.prepared.insert(
            uid(object),
            (
                until,
                prepared.as_ref().err().map(|error| format!("{error:#}")),
            ),
        );
        prepared.map(drop)
    }

    pub fn has_sent(&self, kind: Kind, object: &Value) -> bool {
        self.fleet
            .clusters
            .get(place(object)[1])
            .is_some_and(|cluster| is_from(cluster, kind, object))
    }

    /// A paused one is being moved to another management cluster, and its machines stay.
    pub async fn retire(&mut self, object: &Value, has_rival: bool) -> anyhow::Result<()> {
        let name = place(object)[1];

        let is_paused = object["spec"]["paused"] == true
            || texts(object, "annotations").contains_key("cluster.x-k8s.io/paused");
        if self.has_sent(Kind::CapiCluster, object) && !has_rival && !is_paused {
            bootstrap::revoke_tokens(&mut self.client()?, name).await?;
            let request = DeleteRequest {
                clusters: vec![name.to_owned()],
                ignore_not_found: true,
                ..Default::default()
            };
            answer(self.client()?.0.delete(request))
                .await?
                .objects
                .iter()
                .for_each(|object| tracing::info!("{object} deleted"));
        }
        Ok(())
    }
}
