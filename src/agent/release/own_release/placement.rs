//! Refuses a revision that would end every running agent before a new one had started, which would
//! leave none to roll it back.

use k8s_openapi::api::core::v1::{
    Node, NodeSelectorRequirement, NodeSelectorTerm, PodSpec, Taint, Toleration,
};
use kube::ResourceExt;
use kube::api::{Api, ListParams};
use serde::Deserialize;

use crate::release::error::{Error, Result, none_if_forbidden};
use crate::release::helm::ChartObject;
use crate::release::kubernetes::{ApiServer, call_api};

const NODES_PER_PAGE: u32 = 20;

/// Fails unless each DaemonSet among `running` is in `wanted` too, and can be updated safely.
pub async fn check_own_upgrade(
    api: &ApiServer,
    running: &[ChartObject],
    wanted: &[ChartObject],
) -> Result<()> {
    for old in running {
        let reference = old.reference();
        if !reference.is_daemon_set() {
            continue;
        }
        let refuse = |cause| {
            let action = format!("will not change the agent's own {reference}");
            Err(Error::new(action, cause))
        };
        let Some(new) = wanted.iter().find(|new| new.reference() == reference) else {
            return refuse("the new chart does not have it, so it may not be agent-chart");
        };
        let spec = &new.to_json()["spec"];
        if spec["updateStrategy"]["rollingUpdate"]["maxUnavailable"] != 0 {
            return refuse("without maxUnavailable: 0, no old pod would be left to roll it back");
        }
        // What cannot be read is left for the API server to refuse.
        let pod = PodSpec::deserialize(&spec["template"]["spec"]).unwrap_or_default();
        if !has_node_for(api, &pod).await? {
            return refuse("no node fits its new nodeSelector, affinity and tolerations");
        }
    }
    Ok(())
}

/// Whether some node fits the pod. An agent that may not list nodes assumes so.
async fn has_node_for(api: &ApiServer, pod: &PodSpec) -> Result<bool> {
    let nodes = Api::<Node>::all(api.client.clone());
    let mut params = ListParams::default().limit(NODES_PER_PAGE);
    loop {
        let listed = call_api(|| "cannot list the nodes".to_owned(), nodes.list(&params)).await;
        let Some(page) = none_if_forbidden(listed)? else {
            return Ok(true);
        };
        if page.iter().any(|node| may_stay_on(pod, node)) {
            return Ok(true);
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(false);
        }
    }
}

/// Whether the DaemonSet's controller would leave such a pod running on the node.
fn may_stay_on(pod: &PodSpec, node: &Node) -> bool {
    let matches_selector = pod
        .node_selector
        .iter()
        .flatten()
        .all(|(key, value)| node.labels().get(key) == Some(value));
    let matches_affinity = required_affinity_terms(pod)
        .is_none_or(|terms| terms.iter().any(|term| matches_term(term, node)));
    matches_selector && matches_affinity && !is_evicted_by_taint(pod, node)
}

fn required_affinity_terms(pod: &PodSpec) -> Option<&[NodeSelectorTerm]> {
    let node_affinity = pod.affinity.as_ref()?.node_affinity.as_ref()?;
    let required = node_affinity
        .required_during_scheduling_ignored_during_execution
        .as_ref()?;
    Some(&required.node_selector_terms)
}

/// A term with no requirements matches no node.
fn matches_term(term: &NodeSelectorTerm, node: &Node) -> bool {
    let on_labels = term.match_expressions.as_deref().unwrap_or_default();
    let on_name = term.match_fields.as_deref().unwrap_or_default();
    let is_empty = on_labels.is_empty() && on_name.is_empty();
    !is_empty
        && on_labels
            .iter()
            .all(|requirement| is_met(requirement, node.labels().get(&requirement.key)))
        && on_name
            .iter()
            .all(|requirement| is_met(requirement, node.metadata.name.as_ref()))
}

/// Whether a label's value meets the requirement. `actual` is `None` if the node lacks the label.
fn is_met(requirement: &NodeSelectorRequirement, actual: Option<&String>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let is_listed = actual.is_some_and(|actual| values.contains(actual));
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    let numbers = number(actual).zip(number(values.first()));
    match requirement.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => actual.is_some(),
        "DoesNotExist" => actual.is_none(),
        "Gt" => numbers.is_some_and(|(actual, bound)| actual > bound),
        "Lt" => numbers.is_some_and(|(actual, bound)| actual < bound),
        _ => false,
    }
}

fn is_evicted_by_taint(pod: &PodSpec, node: &Node) -> bool {
    let taints = node.spec.as_ref().and_then(|spec| spec.taints.as_deref());
    let tolerations = pod.tolerations.as_deref().unwrap_or_default();
    taints.unwrap_or_default().iter().any(|taint| {
        // The DaemonSet's controller adds tolerations for Kubernetes' own taints.
        taint.effect == "NoExecute"
            && !taint.key.starts_with("node.kubernetes.io/")
            && !tolerations
                .iter()
                .any(|toleration| tolerates(toleration, taint))
    })
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let effect = toleration.effect.as_deref().unwrap_or_default();
    let key = toleration.key.as_deref().unwrap_or_default();
    let value = toleration.value.as_deref().unwrap_or_default();
    let matches_value = toleration.operator.as_deref() == Some("Exists")
        || value == taint.value.as_deref().unwrap_or_default();
    (effect.is_empty() || effect == taint.effect)
        && (key.is_empty() || key == taint.key)
        && matches_value
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn affinity(terms: &[Value]) -> Value {
        json!({"affinity": {"nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms},
        }}})
    }

    fn label_term(key: &str, operator: &str, value: &str) -> Value {
        json!({"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]})
    }

    #[test]
    fn a_pod_stays_where_its_selectors_match_and_no_taint_evicts_it() {
        let node = Node::deserialize(json!({
            "metadata": {"name": "n1", "labels": {"zone": "a", "cores": "4"}},
            "spec": {"taints": [
                {"key": "till", "value": "yes", "effect": "NoExecute"},
                {"key": "busy", "effect": "NoSchedule"},
                {"key": "node.kubernetes.io/not-ready", "effect": "NoExecute"},
            ]},
        }))
        .unwrap();
        let other_name = json!({
            "matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n2"]}],
        });
        let cases = [
            ("no constraints", json!({}), true),
            (
                "the selector matches",
                json!({"nodeSelector": {"zone": "a"}}),
                true,
            ),
            (
                "the selector does not match",
                json!({"nodeSelector": {"zone": "b"}}),
                false,
            ),
            ("no tolerations", json!({"tolerations": []}), false),
            (
                "another value is tolerated",
                json!({"tolerations": [{"key": "till", "value": "no"}]}),
                false,
            ),
            (
                "the evicting taint is tolerated",
                json!({"tolerations": [{"key": "till", "value": "yes", "effect": "NoExecute"}]}),
                true,
            ),
            ("an empty term", affinity(&[json!({})]), false),
            (
                "the zone is excluded",
                affinity(&[label_term("zone", "NotIn", "a")]),
                false,
            ),
            (
                "one of two terms matches",
                affinity(&[
                    label_term("zone", "In", "b"),
                    label_term("cores", "Gt", "2"),
                ]),
                true,
            ),
            ("another node is named", affinity(&[other_name]), false),
        ];
        for (case, mut spec, expected) in cases {
            spec["containers"] = json!([]);
            if spec["tolerations"].is_null() {
                spec["tolerations"] = json!([{"operator": "Exists"}]);
            }
            let pod = PodSpec::deserialize(spec).unwrap();
            assert_eq!(may_stay_on(&pod, &node), expected, "{case}");
        }
    }
}
