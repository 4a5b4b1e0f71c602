//! Answers a profile's checks and a Classifier's selectors. Objects are listed a page at a time, and not kept.

use std::ops::ControlFlow;

use kube::api::ListParams;
use serde_json::{Value, json};
use tokio::time::Instant;
use towline_model::health::{ScriptProgram, ScriptRunner};
use towline_model::{Check, Classification, Health, ReleaseOptions};

use super::lookup::is_well_formed;
use super::{ApiServer, Error, ObjectRef, Result, Site};

const PAGE: u32 = 100;
/// Of the objects that one `aggregatedClassification` is given.
const MAX_AGGREGATE_BYTES: usize = 8 << 20;

/// What it means when a check finds no object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Absence {
    Fails,
    Passes,
}

/// Its scripts, all of which must say yes. `answer` is the field that Lua says so in.
struct Judges(Vec<ScriptRunner>);

impl Judges {
    fn new(lua: &str, cel: &[String], answer: &str) -> Self {
        let lua = (!lua.is_empty()).then(|| ScriptProgram::Evaluate {
            lua: lua.to_owned(),
            answer: answer.to_owned(),
        });
        Self(
            lua.into_iter()
                .chain((!cel.is_empty()).then(|| ScriptProgram::AnyOf(cel.to_vec())))
                .map(ScriptRunner::new)
                .collect(),
        )
    }

    /// What one that says no gives as its reason.
    async fn objection(&mut self, subject: &Value) -> Result<Option<String>> {
        for runner in &mut self.0 {
            match runner.run(subject).await {
                verdict if verdict.health == Health::Healthy => {}
                verdict if verdict.health == Health::Unknown => {
                    return Err(Error::new(title(subject), verdict.message));
                }
                verdict => return Ok(Some(verdict.message)),
            }
        }
        Ok(None)
    }
}

fn title(object: &Value) -> String {
    let [kind, namespace, name] = ["/kind", "/metadata/namespace", "/metadata/name"]
        .map(|path| object.pointer(path).and_then(Value::as_str));
    format!(
        "{} {}",
        kind.unwrap_or("all"),
        Vec::from_iter(namespace.into_iter().chain(name.or(Some("objects")))).join("/")
    )
}

/// Reads the objects of one check.
struct Pages<'a> {
    api: &'a ApiServer,
    check: &'a Check,
    target: super::Target,
    items: std::vec::IntoIter<Value>,
    next: ControlFlow<(), Option<String>>,
}

impl<'a> Pages<'a> {
    /// `None` if the cluster does not know the kind.
    async fn open(site: &Site, api: &'a ApiServer, check: &'a Check) -> Result<Option<Self>> {
        let Check {
            api_version,
            kind,
            namespace,
            name,
            ..
        } = check.clone();
        if !is_well_formed(&api_version, &namespace, &name) {
            return Err(Error::new(
                format!("cannot list {kind}"),
                "the group, version, namespace or name is malformed",
            ));
        }
        let found = site
            .discovery
            .find(
                &ObjectRef {
                    api_version,
                    kind,
                    namespace,
                    name: String::new(),
                },
                Instant::now(),
            )
            .await?;
        Ok(found.map(|mut target| {
            target.namespace.take_if(|namespace| namespace.is_empty());
            Self {
                api,
                check,
                target,
                items: Vec::new().into_iter(),
                next: ControlFlow::Continue(None),
            }
        }))
    }

    async fn next(&mut self) -> Result<Option<Value>> {
        let Check {
            api_version,
            kind,
            name,
            label_selector,
            ..
        } = self.check;
        loop {
            if let Some(mut item) = self.items.find(Value::is_object) {
                // The API server leaves these out of the items of built-in kinds.
                item["apiVersion"] = json!(api_version);
                item["kind"] = json!(kind);
                return Ok(Some(item));
            }
            let ControlFlow::Continue(continue_token) = self.next.clone() else {
                return Ok(None);
            };
            let params = ListParams {
                label_selector: Some(label_selector.clone())
                    .filter(|selector| !selector.is_empty()),
                field_selector: (!name.is_empty()).then(|| format!("metadata.name={name}")),
                limit: Some(PAGE),
                continue_token,
                ..ListParams::default()
            };
            let mut page = self.api.list(&self.target, &params).await?;
            let token = page["metadata"]["continue"]
                .as_str()
                .filter(|token| !token.is_empty());
            self.next = token.map_or(ControlFlow::Break(()), |token| {
                ControlFlow::Continue(Some(token.to_owned()))
            });
            self.items = page
                .get_mut("items")
                .and_then(Value::as_array_mut)
                .map(std::mem::take)
                .unwrap_or_default()
                .into_iter();
        }
    }
}

impl Site {
    /// Why the first that fails does. The text may quote an object.
    pub async fn first_failure(
        &self,
        checks: &[Check],
        absence: Absence,
        options: &ReleaseOptions,
    ) -> Option<String> {
        let api = self.api_for(options);
        for check in checks {
            let failure = self
                .failure(&api, check, absence)
                .await
                .unwrap_or_else(|error| Some(error.to_string()));
            if let Some(failure) = failure {
                return Some(format!(
                    "the check {} does not pass: {failure}",
                    check.title
                ));
            }
        }
        None
    }

    async fn failure(
        &self,
        api: &ApiServer,
        check: &Check,
        absence: Absence,
    ) -> Result<Option<String>> {
        let Some(mut pages) = Pages::open(self, api, check).await? else {
            let unserved = format!(
                "the cluster does not serve {} in {}",
                check.kind, check.api_version
            );
            return Ok((absence == Absence::Fails).then_some(unserved));
        };
        let mut judges = Judges::new(&check.lua, &check.cel, "healthy");
        let mut has_any = false;
        while let Some(object) = pages.next().await? {
            has_any = true;
            if let Some(reason) = judges.objection(&object).await? {
                return Ok(Some(
                    format!("{} is not healthy: {reason}", title(&object))
                        .trim_end_matches([':', ' '])
                        .to_owned(),
                ));
            }
        }
        Ok((!has_any && absence == Absence::Fails).then(|| format!("it finds no {}", check.kind)))
    }

    pub async fn classify(
        &self,
        Classification {
            selectors,
            aggregate,
            ..
        }: &Classification,
    ) -> Result<bool> {
        let mut selected = Vec::new();
        let mut bytes = 0;
        for check in selectors {
            let mut judges = Judges::new(&check.lua, &check.cel, "matching");
            let before = selected.len();
            let mut pages = Pages::open(self, &self.api, check).await?;
            while let Some(object) = if let Some(pages) = &mut pages {
                pages.next().await?
            } else {
                None
            } {
                if judges.objection(&object).await?.is_some() {
                    continue;
                }
                bytes += object.to_string().len();
                selected.push(object);
                if aggregate.is_empty() {
                    break;
                } else if bytes > MAX_AGGREGATE_BYTES {
                    return Err(Error::new(
                        "it selects too much",
                        format!("the limit is {} MiB of objects", MAX_AGGREGATE_BYTES >> 20),
                    ));
                }
            }
            if aggregate.is_empty() && selected.len() == before {
                return Ok(false);
            }
        }
        Ok(Judges::new(aggregate, &[], "matching")
            .objection(&selected.into())
            .await?
            .is_none())
    }
}
