//! Judges whether one object is the reason that another was refused. Nothing here does I/O.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::release::error::Error;
use crate::release::json;
use crate::release::kubernetes::metadata;

/// Goes in front of a host, to make one that nothing holds.
const PROBE_LABEL: &str = "towline-probe";
/// Where the kinds that route by host name have it, besides an Ingress.
const HOST_POINTERS: [&str; 4] = [
    "/spec/host",
    "/spec/hosts",
    "/spec/hostnames",
    "/spec/virtualhost/fqdn",
];
/// Where a Service asks for a fixed address.
const ADDRESS_FIELDS: [&str; 4] = ["clusterIP", "clusterIPs", "externalIPs", "loadBalancerIP"];
/// A shorter text turns up in a message by chance.
const MIN_QUOTED_BYTES: usize = 4;

/// Something that only one object can hold, or that policies commonly allow to only one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum UniqueValue {
    NodePort(u64),
    Address(String),
    /// It is empty for an Ingress's rule that is for all hosts.
    Host(String),
    /// Being the default among the classes of its kind.
    Default,
}

/// What speaks for an object being in the way of another.
#[derive(Debug, PartialEq, Eq)]
pub enum Evidence {
    None,
    /// The refusal points at the object.
    Named,
    /// Both have these values. It takes a dry run without them to show that they are the cause.
    Shared(BTreeSet<UniqueValue>),
}

/// Whether removing another object could lift this refusal.
pub fn may_be_conflict(refusal: &Error) -> bool {
    refusal.is_denied_by_policy() || refusal.speaks_of_conflict()
}

/// Weighs whether `holder` caused the `refusal` of `wanted`. Both are whole objects.
pub fn weigh(refusal: &Error, wanted: &Value, holder: &Value) -> Evidence {
    let held = unique_values(holder);
    if refusal.ambiguous_class_kind().is_some() && held.contains(&UniqueValue::Default) {
        return Evidence::Named;
    }
    if refusal.is_over_quota() {
        return if counts_against_quota(refusal, wanted, holder) {
            Evidence::Named
        } else {
            Evidence::None
        };
    }

    let is_policy_conflict = refusal.is_denied_by_policy() && refusal.speaks_of_conflict();
    if is_policy_conflict && names(refusal, holder, wanted) {
        return Evidence::Named;
    }
    let needed = unique_values(wanted);
    let shared = &needed & &held;
    if !shared.is_empty() {
        return Evidence::Shared(shared);
    }
    // Of other kinds, only the policy knows what has to be unique.
    if is_policy_conflict
        && needed.is_empty()
        && (refusal.allows_only_one() || quotes_common_value(refusal, wanted, holder))
    {
        return Evidence::Named;
    }
    Evidence::None
}

/// A quota can count only the Services of some types.
fn counts_against_quota(refusal: &Error, wanted: &Value, holder: &Value) -> bool {
    let service_type = json::text(&holder["spec"]["type"]);
    let is_counted = if refusal.mentions("services.loadbalancers") {
        service_type == "LoadBalancer"
    } else if refusal.mentions("services.nodeports") {
        matches!(service_type, "NodePort" | "LoadBalancer")
    } else {
        true
    };
    is_counted && metadata::namespace(wanted) == metadata::namespace(holder)
}

/// A bare name counts only if the message could not have it from the refused object.
fn names(refusal: &Error, holder: &Value, wanted: &Value) -> bool {
    let name = metadata::name(holder);
    let is_also_in_wanted = json::leaves(wanted).iter().any(|text| text == name);
    refusal.mentions(&format!("{}/{name}", metadata::namespace(holder)))
        || (refusal.mentions(name) && !is_also_in_wanted)
}

fn quotes_common_value(refusal: &Error, wanted: &Value, holder: &Value) -> bool {
    let held = json::leaves(&holder["spec"]);
    json::leaves(&wanted["spec"])
        .iter()
        .any(|text| text.len() >= MIN_QUOTED_BYTES && held.contains(text) && refusal.mentions(text))
}

/// Returns the unique values that an object holds or asks for.
pub fn unique_values(object: &Value) -> BTreeSet<UniqueValue> {
    let spec = &object["spec"];
    let mut values = BTreeSet::new();
    if object["kind"] == "Service" {
        let ports = json::items(&spec["ports"]).iter();
        let numbers = ports
            .map(|port| &port["nodePort"])
            .chain([&spec["healthCheckNodePort"]])
            .filter_map(Value::as_u64);
        values.extend(numbers.filter(|port| *port > 0).map(UniqueValue::NodePort));

        let addresses = ADDRESS_FIELDS
            .iter()
            .flat_map(|field| json::leaves(&spec[field]))
            .filter(|address| !matches!(address.as_str(), "" | "None"));
        values.extend(addresses.map(UniqueValue::Address));
    }
    if object["kind"] == "Ingress" {
        for rule in json::items(&spec["rules"]) {
            values.insert(UniqueValue::Host(json::text(&rule["host"]).to_owned()));
        }
    }
    for hosts in HOST_POINTERS.iter().filter_map(|at| object.pointer(at)) {
        values.extend(json::leaves(hosts).into_iter().map(UniqueValue::Host));
    }

    let annotations = object["metadata"]["annotations"].as_object();
    let mut annotations = annotations.into_iter().flatten();
    if object["globalDefault"] == true
        || annotations.any(|(key, value)| is_default_annotation(key) && value == "true")
    {
        values.insert(UniqueValue::Default);
    }
    values
}

fn is_default_annotation(key: &str) -> bool {
    key.ends_with("/is-default-class")
}

/// Returns the object as it would be if it did not ask for `values`. This is only for a dry run.
pub fn without_values(object: &Value, values: &BTreeSet<UniqueValue>) -> Value {
    let mut object = object.clone();
    for value in values {
        match value {
            UniqueValue::NodePort(port) => remove_node_port(&mut object, *port),
            UniqueValue::Address(_) => {
                for field in ADDRESS_FIELDS {
                    json::remove_at(&mut object, &format!("/spec/{field}"));
                }
            }
            UniqueValue::Host(host) if host.is_empty() => {
                let rules = object.pointer_mut("/spec/rules");
                for rule in rules.and_then(Value::as_array_mut).into_iter().flatten() {
                    if rule.is_object() && json::text(&rule["host"]).is_empty() {
                        rule["host"] = format!("{PROBE_LABEL}.invalid").into();
                    }
                }
            }
            UniqueValue::Host(host) => {
                let other_host = format!("{PROBE_LABEL}.{}", host.trim_start_matches("*."));
                if let Some(spec) = object.get_mut("spec") {
                    replace_text(spec, host, &other_host);
                }
            }
            UniqueValue::Default => {
                json::remove_at(&mut object, "/globalDefault");
                if let Some(Value::Object(map)) = object.pointer_mut("/metadata/annotations") {
                    map.retain(|key, _| !is_default_annotation(key));
                }
            }
        }
    }
    object
}

fn remove_node_port(service: &mut Value, port: u64) {
    let count = json::items(&service["spec"]["ports"]).len();
    let pointers = (0..count)
        .map(|index| format!("/spec/ports/{index}/nodePort"))
        .chain(["/spec/healthCheckNodePort".to_owned()]);
    for pointer in pointers {
        if service.pointer(&pointer).and_then(Value::as_u64) == Some(port) {
            json::remove_at(service, &pointer);
        }
    }
}

fn replace_text(value: &mut Value, old: &str, new: &str) {
    match value {
        Value::String(text) if text == old => new.clone_into(text),
        Value::Array(items) => {
            for item in items {
                replace_text(item, old, new);
            }
        }
        Value::Object(entries) => {
            for entry in entries.values_mut() {
                replace_text(entry, old, new);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn refusal(code: u16, message: &str) -> Error {
        let status = json!({"status": "Failure", "code": code, "message": message});
        let error = kube::Error::Api(serde_json::from_value(status).unwrap());
        Error::kube("cannot apply", &error)
    }

    fn denial(message: &str) -> Error {
        let text = format!("admission webhook \"check\" denied the request: {message}");
        refusal(400, &text)
    }

    fn object(kind: &str, name: &str, spec: Value) -> Value {
        json!({"kind": kind, "metadata": {"name": name, "namespace": "shop"}, "spec": spec})
    }

    #[test]
    fn only_a_refusal_that_fits_the_old_object_counts_against_it() {
        let pair = |kind, spec: Value| {
            let wanted = object(kind, "frontend", spec.clone());
            (wanted, object(kind, "front", spec))
        };
        let ingress = pair("Ingress", json!({"rules": [{"host": "a.test"}]}));
        let service = pair("Service", json!({"ports": [{"name": "http"}]}));
        let topic = pair("Topic", json!({"topicName": "orders"}));
        let host = || Evidence::Shared([UniqueValue::Host("a.test".to_owned())].into());
        let no_ports = refusal(403, "exceeded quota: a, requested: services.nodeports=1");
        let cases = [
            (&service, no_ports, Evidence::None),
            (&ingress, denial("already in shop/front"), Evidence::Named),
            (&ingress, denial("frontend is not unique"), host()),
            (&ingress, denial("front needs TLS"), host()),
            (&service, refusal(403, "exceeded quota"), Evidence::Named),
            (&service, refusal(422, "Duplicate: http"), Evidence::None),
            (&topic, denial("orders is in use."), Evidence::Named),
            (&topic, denial("only one may exist"), Evidence::Named),
            (&topic, denial("orders needs an owner"), Evidence::None),
            (&topic, denial("sales is in use"), Evidence::None),
        ];
        for ((wanted, holder), refusal, expected) in cases {
            assert_eq!(weigh(&refusal, wanted, holder), expected, "{refusal}");
        }
    }

    #[test]
    fn a_probe_gives_up_only_the_values_in_question() {
        let ports = json!([{"nodePort": 30001}, {"nodePort": 30002}]);
        let spec = json!({"ports": ports, "healthCheckNodePort": 30003, "clusterIP": "10.0.0.9"});
        let service = object("Service", "a", spec);
        let mut values = unique_values(&service);
        assert!(values.remove(&UniqueValue::NodePort(30002)));
        let expected = json!({"ports": [{}, {"nodePort": 30002}]});
        assert_eq!(without_values(&service, &values)["spec"], expected);

        let ingress = object("Ingress", "a", json!({"rules": [{"host": "*.a.test"}, {}]}));
        let expected = json!([{"host": "towline-probe.a.test"}, {"host": "towline-probe.invalid"}]);
        let probe = without_values(&ingress, &unique_values(&ingress));
        assert_eq!(probe["spec"]["rules"], expected);
    }
}
