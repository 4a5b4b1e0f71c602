//! Answers a template's `lookup`. It reads objects and lists of them, and can be steered to nothing else.

use kube::api::ListParams;
use serde_json::{Value, json};
use towline_render::chart::Query;

use super::session::Session;
use super::{Error, ObjectRef, Result};

/// These become parts of a URL, where `pod/proxy` would reach into a workload.
pub(super) fn is_well_formed(api_version: &str, namespace: &str, name: &str) -> bool {
    let is_word = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b"-.".contains(&b))
    };
    let is_one_segment = |text: &str| !matches!(text, "." | "..") && !text.contains(['/', '%']);
    api_version.splitn(2, '/').all(is_word) && is_one_segment(namespace) && is_one_segment(name)
}

impl Session<'_> {
    /// Gives an empty object if there is none, as Helm does.
    pub(super) async fn lookup(
        &self,
        Query {
            api_version,
            kind,
            namespace,
            name,
        }: Query,
    ) -> Result<Value> {
        let action = || format!("cannot look up {kind} in {api_version}");
        if !is_well_formed(&api_version, &namespace, &name) {
            return Err(Error::new(
                action(),
                "the API version, namespace or name is malformed",
            ));
        }
        let object = ObjectRef {
            api_version: api_version.clone(),
            kind: kind.clone(),
            namespace,
            name: name.clone(),
        };
        let Some(mut target) = self.find(&object).await? else {
            return match self
                .site
                .discovery
                .resources(&api_version, self.since)
                .await?
                .is_empty()
            {
                false => Ok(json!({})),
                true => Err(Error::new(
                    action(),
                    "the cluster does not serve that API version",
                )),
            };
        };
        target.namespace.take_if(|namespace| namespace.is_empty());
        if !name.is_empty() {
            return Ok(self.api.get(&target).await?.unwrap_or_else(|| json!({})));
        }
        let mut list = super::optional(self.api.list(&target, &ListParams::default()).await)?
            .unwrap_or_else(|| json!({}));
        // The API server leaves these out of the items of built-in kinds.
        for item in list
            .get_mut("items")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .filter_map(Value::as_object_mut)
        {
            item.extend([
                ("apiVersion".to_owned(), json!(api_version)),
                ("kind".to_owned(), json!(kind)),
            ]);
        }
        Ok(list)
    }
}
