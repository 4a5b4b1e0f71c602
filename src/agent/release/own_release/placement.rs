//! Refuses a revision that would end every running agent before a new one had started, leaving none to roll it back.

use k8s_openapi::api::core::v1::{Node, NodeSelectorRequirement, PodSpec, Taint, Toleration};
use kube::api::{Api, ListParams};
use serde::Deserialize;
use towline_model::Labels;

use crate::release::api::call;
use crate::release::object::Object;
use crate::release::{Error, Result, Session};

const NODES_PER_PAGE: u32 = 20;

fn holds(requirement: &NodeSelectorRequirement, found: Option<&String>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    let order = number(found)
        .zip(number(values.first()))
        .map(|(found, bound)| found.cmp(&bound));
    match requirement.operator.as_str() {
        "In" => found.is_some_and(|found| values.contains(found)),
        "NotIn" => !found.is_some_and(|found| values.contains(found)),
        "Exists" => found.is_some(),
        "DoesNotExist" => found.is_none(),
        "Gt" => order.is_some_and(|order| order.is_gt()),
        "Lt" => order.is_some_and(|order| order.is_lt()),
        _ => false,
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    [String::new(), taint.effect.clone()].contains(&text(&toleration.effect))
        && [String::new(), taint.key.clone()].contains(&text(&toleration.key))
        && (text(&toleration.operator) == "Exists" || text(&toleration.value) == text(&taint.value))
}

/// Whether the DaemonSet's controller would leave a pod running there.
fn may_stay(pod: &PodSpec, node: &Node) -> bool {
    let none = Labels::new();
    let labels = node.metadata.labels.as_ref().unwrap_or(&none);
    let affinity = pod.affinity.as_ref().and_then(|affinity| {
        affinity
            .node_affinity
            .as_ref()?
            .required_during_scheduling_ignored_during_execution
            .as_ref()
    });
    let is_attracted = affinity.is_none_or(|affinity| {
        affinity.node_selector_terms.iter().any(|term| {
            let by_label = term
                .match_expressions
                .iter()
                .flatten()
                .map(|one| holds(one, labels.get(&one.key)));
            let by_name = term
                .match_fields
                .iter()
                .flatten()
                .map(|one| holds(one, node.metadata.name.as_ref()));
            by_label
                .chain(by_name)
                .reduce(|left, right| left && right)
                .unwrap_or(false)
        })
    });
    let taints = node
        .spec
        .iter()
        .flat_map(|spec| spec.taints.iter().flatten());
    // The controller adds tolerations for Kubernetes' own.
    let mut evicting = taints.filter(|taint| {
        taint.effect == "NoExecute" && !taint.key.starts_with("node.kubernetes.io/")
    });
    pod.node_selector
        .iter()
        .flatten()
        .all(|(key, value)| labels.get(key) == Some(value))
        && is_attracted
        && evicting.all(|taint| {
            pod.tolerations
                .iter()
                .flatten()
                .any(|toleration| tolerates(toleration, taint))
        })
}

impl Session<'_> {
    pub(in crate::release) async fn check_own(
        &self,
        running: &[Object],
        wanted: &[Object],
    ) -> Result<()> {
        for old in running
            .iter()
            .filter(|object| object.name().is_daemon_set())
        {
            let refuse = |cause: &str| {
                Err(Error::new(
                    format!("will not change the agent's own {}", old.name()),
                    cause,
                ))
            };
            let Some(new) = wanted
                .iter()
                .find(|object| object.name() == old.name())
                .map(Object::value)
            else {
                return refuse("the new chart does not have it, so it may not be agent-chart");
            };
            let update = &new["spec"]["updateStrategy"]["rollingUpdate"];
            if update["maxUnavailable"] != 0 {
                return refuse(
                    "without maxUnavailable: 0, no old pod would be left to roll it back",
                );
            }
            // What cannot be read is left for the API server to refuse.
            let pod = PodSpec::deserialize(&new["spec"]["template"]["spec"]).unwrap_or_default();
            if !self.has_node_for(&pod).await? {
                return refuse("no node fits its new nodeSelector, affinity and tolerations");
            }
        }
        Ok(())
    }

    /// An agent that may not list nodes can only hope.
    async fn has_node_for(&self, pod: &PodSpec) -> Result<bool> {
        let nodes = Api::<Node>::all(self.site.api.client.clone());
        let mut params = ListParams::default().limit(NODES_PER_PAGE);
        loop {
            let page = match call(|| "cannot list the nodes".to_owned(), nodes.list(&params)).await
            {
                Err(error) if error.code == Some(403) => return Ok(true),
                other => other?,
            };
            if page.iter().any(|node| may_stay(pod, node)) {
                return Ok(true);
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(false);
            }
        }
    }
}

#[test]
fn a_pod_stays_where_its_selectors_match_and_no_taint_evicts_it() {
    use serde_json::json;
    let taints = json!([
        {"key": "till", "value": "yes", "effect": "NoExecute"}, {"key": "busy", "effect": "NoSchedule"},
        {"key": "node.kubernetes.io/not-ready", "effect": "NoExecute"},
    ]);
    let node = json!({"metadata": {"name": "n1", "labels": {"zone": "a", "cores": "4"}}, "spec": {"taints": taints}});
    let terms = |terms| json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}});
    let term = |list: &str, key: &str, operator: &str, value: &str| json!({list: [{"key": key, "operator": operator, "values": [value]}]});
    for (mut pod, stays) in [
        (json!({}), true),
        (json!({"nodeSelector": {"zone": "a"}}), true),
        (json!({"nodeSelector": {"zone": "b"}}), false),
        (json!({"tolerations": []}), false),
        (
            json!({"tolerations": [{"key": "till", "value": "no"}]}),
            false,
        ),
        (
            json!({"tolerations": [{"key": "till", "value": "yes", "effect": "NoExecute"}]}),
            true,
        ),
        (terms(json!([{}])), false),
        (
            terms(json!([term("matchExpressions", "zone", "NotIn", "a")])),
            false,
        ),
        (
            terms(json!([
                term("matchExpressions", "zone", "In", "b"),
                term("matchExpressions", "cores", "Gt", "2")
            ])),
            true,
        ),
        (
            terms(json!([term("matchFields", "metadata.name", "In", "n2")])),
            false,
        ),
    ] {
        pod["containers"] = json!([]);
        pod.as_object_mut()
            .unwrap()
            .entry("tolerations")
            .or_insert(json!([{"operator": "Exists"}]));
        assert_eq!(
            may_stay(
                &PodSpec::deserialize(&pod).unwrap(),
                &Node::deserialize(&node).unwrap()
            ),
            stays,
            "{pod}"
        );
    }
}
