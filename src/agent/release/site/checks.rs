//! Answers a profile's checks and a Classifier's selectors. Objects are listed a page at a time,
//! and are not kept.

use std::collections::VecDeque;

use kube::api::ListParams;
use serde_json::{Value, json};
use tokio::time::Instant;
use towline_model::health::{ScriptProgram, ScriptRunner};
use towline_model::{Classification, Health, ObjectCheck};

use crate::release::error::{Error, Result};
use crate::release::json;
use crate::release::kubernetes::{ApiServer, ApiTarget, Discovery, ObjectRef, is_safe_query};

const PAGE_SIZE: u32 = 100;
/// The limit on all objects that one `aggregatedClassification` is given.
const MAX_AGGREGATE_BYTES: usize = 8 << 20;
/// The fields in which Lua gives its answer to a profile's check, and to a Classifier.
const CHECK_ANSWER: &str = "healthy";
const CLASSIFIER_ANSWER: &str = "matching";

/// What it means when a check finds no object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WhenAbsent {
    /// The check does not pass, as around a deployment.
    Fails,
    /// The check passes, as around a removal.
    Passes,
}

/// Runs the checks in order, and says why the first that fails does. A check that cannot be made
/// fails.
pub async fn first_failure(
    api: &ApiServer,
    discovery: &Discovery,
    checks: &[ObjectCheck],
    absence: WhenAbsent,
) -> Option<String> {
    for check in checks {
        let reason = match run_check(api, discovery, check, absence).await {
            Ok(None) => continue,
            Ok(Some(reason)) => reason,
            Err(error) => error.to_string(),
        };
        return Some(format!("the check {} does not pass: {reason}", check.title));
    }
    None
}

/// Returns why the check does not pass, or `None` if it does.
async fn run_check(
    api: &ApiServer,
    discovery: &Discovery,
    check: &ObjectCheck,
    absence: WhenAbsent,
) -> Result<Option<String>> {
    let needs_object = absence == WhenAbsent::Fails;
    let Some(mut objects) = ObjectPager::open(api, discovery, check).await? else {
        let reason = format!(
            "the cluster does not serve {} in {}",
            check.kind, check.api_version
        );
        return Ok(needs_object.then_some(reason));
    };

    let mut scripts = Scripts::new(&check.lua, &check.cel, CHECK_ANSWER);
    let mut has_object = false;
    while let Some(object) = objects.next().await? {
        has_object = true;
        if let Some(rejection) = scripts.reject(&object).await? {
            let reason = format!("{} is not healthy: {rejection}", describe(&object));
            // A script need not give a reason.
            return Ok(Some(reason.trim_end_matches([':', ' ']).to_owned()));
        }
    }
    if needs_object && !has_object {
        return Ok(Some(format!("it finds no {}", check.kind)));
    }
    Ok(None)
}

/// Whether the cluster matches. With an aggregate script, that decides over all selected objects.
/// Without one, each selector must select some object.
pub async fn classify(
    api: &ApiServer,
    discovery: &Discovery,
    classification: &Classification,
) -> Result<bool> {
    if classification.aggregate.is_empty() {
        for selector in &classification.selectors {
            if !selects_any(api, discovery, selector).await? {
                return Ok(false);
            }
        }
        return Ok(true);
    }
    let selected = select_all(api, discovery, &classification.selectors).await?;
    let mut aggregate = Scripts::new(&classification.aggregate, &[], CLASSIFIER_ANSWER);
    Ok(aggregate.reject(&selected.into()).await?.is_none())
}

async fn selects_any(
    api: &ApiServer,
    discovery: &Discovery,
    selector: &ObjectCheck,
) -> Result<bool> {
    let Some(mut objects) = ObjectPager::open(api, discovery, selector).await? else {
        return Ok(false);
    };
    let mut scripts = Scripts::new(&selector.lua, &selector.cel, CLASSIFIER_ANSWER);
    Ok(objects.next_accepted_by(&mut scripts).await?.is_some())
}

async fn select_all(
    api: &ApiServer,
    discovery: &Discovery,
    selectors: &[ObjectCheck],
) -> Result<Vec<Value>> {
    let mut selected = Vec::new();
    let mut total_bytes = 0;
    for selector in selectors {
        let Some(mut objects) = ObjectPager::open(api, discovery, selector).await? else {
            continue;
        };
        let mut scripts = Scripts::new(&selector.lua, &selector.cel, CLASSIFIER_ANSWER);
        while let Some(object) = objects.next_accepted_by(&mut scripts).await? {
            total_bytes += object.to_string().len();
            if total_bytes > MAX_AGGREGATE_BYTES {
                let cause = format!("the limit is {} MiB of objects", MAX_AGGREGATE_BYTES >> 20);
                return Err(Error::new("it selects too much", cause));
            }
            selected.push(object);
        }
    }
    Ok(selected)
}

/// The Lua and CEL of one check, all of which must accept an object.
struct Scripts(Vec<ScriptRunner>);

impl Scripts {
    /// Either kind of script may be empty. Lua answers in the field `answer_field`.
    fn new(lua: &str, cel: &[String], answer_field: &str) -> Self {
        let mut runners = Vec::new();
        if !lua.is_empty() {
            runners.push(ScriptRunner::new(ScriptProgram::Evaluate {
                lua: lua.to_owned(),
                answer: answer_field.to_owned(),
            }));
        }
        if !cel.is_empty() {
            runners.push(ScriptRunner::new(ScriptProgram::AnyOf(cel.to_vec())));
        }
        Self(runners)
    }

    /// Returns the reason of the first script that rejects `input`. Fails if a script cannot run.
    async fn reject(&mut self, input: &Value) -> Result<Option<String>> {
        for runner in &mut self.0 {
            let verdict = runner.run(input).await;
            match verdict.health {
                Health::Healthy => {}
                Health::Unknown => return Err(Error::new(describe(input), verdict.message)),
                _ => return Ok(Some(verdict.message)),
            }
        }
        Ok(None)
    }
}

/// Names a script's input, which is one object or, for an aggregate, "all objects".
fn describe(input: &Value) -> String {
    let kind = input["kind"].as_str().unwrap_or("all");
    let name = input["metadata"]["name"].as_str().unwrap_or("objects");
    match input["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("{kind} {namespace}/{name}"),
        None => format!("{kind} {name}"),
    }
}

/// Reads the objects that one check names, a page at a time.
struct ObjectPager<'a> {
    api: &'a ApiServer,
    check: &'a ObjectCheck,
    collection: ApiTarget,
    /// The parameters for the next page, or `None` once the last has been read.
    next_page: Option<ListParams>,
    unread: VecDeque<Value>,
}

impl<'a> ObjectPager<'a> {
    /// Returns `None` if the cluster does not serve the check's kind.
    async fn open(
        api: &'a ApiServer,
        discovery: &Discovery,
        check: &'a ObjectCheck,
    ) -> Result<Option<Self>> {
        let mut query = ObjectRef {
            api_version: check.api_version.clone(),
            kind: check.kind.clone(),
            namespace: check.namespace.clone(),
            name: check.name.clone(),
        };
        if !is_safe_query(&query) {
            return Err(Error::new(
                format!("cannot list {}", check.kind),
                "the group, version, namespace or name is malformed",
            ));
        }
        query.name.clear();
        let Some(mut collection) = discovery.resolve(&query, Instant::now()).await? else {
            return Ok(None);
        };
        if check.namespace.is_empty() {
            collection.namespace = None;
        }

        let mut params = ListParams::default().limit(PAGE_SIZE);
        if !check.label_selector.is_empty() {
            params = params.labels(&check.label_selector);
        }
        if !check.name.is_empty() {
            params = params.fields(&format!("metadata.name={}", check.name));
        }
        Ok(Some(Self {
            api,
            check,
            collection,
            next_page: Some(params),
            unread: VecDeque::new(),
        }))
    }

    async fn next(&mut self) -> Result<Option<Value>> {
        loop {
            if let Some(mut object) = self.unread.pop_front() {
                // The API server leaves these out of the items of built-in kinds.
                object["apiVersion"] = json!(self.check.api_version);
                object["kind"] = json!(self.check.kind);
                return Ok(Some(object));
            }
            let Some(params) = self.next_page.take() else {
                return Ok(None);
            };
            let page = self.api.list(&self.collection, &params).await?;
            if let Some(token) = json::non_empty_text(&page["metadata"]["continue"]) {
                self.next_page = Some(params.continue_token(token));
            }
            self.unread = json::into_list_items(page).into();
            self.unread.retain(Value::is_object);
        }
    }

    async fn next_accepted_by(&mut self, scripts: &mut Scripts) -> Result<Option<Value>> {
        while let Some(object) = self.next().await? {
            if scripts.reject(&object).await?.is_none() {
                return Ok(Some(object));
            }
        }
        Ok(None)
    }
}
