//! One object to a verdict. It asks no cluster for anything.

mod built_in;
mod condition;
mod pods;
mod script;
mod subscription;
mod workloads;

pub use built_in::is_built_in;
pub use condition::Condition;
pub use pods::{failed_container, pod_selector, pod_trouble};
pub use script::{CompileError, ScriptProgram, ScriptRunner, check, serve_parent};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Health, Rule, Script};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HealthVerdict {
    pub health: Health,
    pub message: String,
}

impl HealthVerdict {
    pub const HEALTHY: Self = Self {
        health: Health::Healthy,
        message: String::new(),
    };

    pub fn new(health: Health, message: impl Into<String>) -> Self {
        Self {
            health,
            message: message.into(),
        }
    }
}

/// How much of an object a verdict needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ObjectDetail {
    Metadata,
    /// With the metadata.
    Status,
    Whole,
}

/// Judges the objects of one kind.
pub struct HealthEvaluator {
    /// Its group and name. Without them, a script decides even about an object that is being deleted.
    kind: Option<(String, String)>,
    script: Option<ScriptRunner>,
}

impl HealthEvaluator {
    pub fn of_kind(group: &str, kind: &str, rule: Option<&Rule>) -> Self {
        Self {
            kind: Some((group.to_owned(), kind.to_owned())),
            script: rule.map(|rule| ScriptRunner::new(ScriptProgram::Rule(rule.script.clone()))),
        }
    }

    pub fn by_script_alone(script: Script) -> Self {
        Self {
            kind: None,
            script: Some(ScriptRunner::new(ScriptProgram::Rule(script))),
        }
    }

    pub fn detail(&self) -> ObjectDetail {
        match (&self.script, &self.kind) {
            (None, Some((group, kind))) => built_in::detail(group, kind),
            _ => ObjectDetail::Whole,
        }
    }

    pub async fn judge(&mut self, object: &Value) -> HealthVerdict {
        match (&mut self.script, &self.kind) {
            (_, Some(_)) if !object["metadata"]["deletionTimestamp"].is_null() => {
                HealthVerdict::new(Health::Progressing, "it is being deleted")
            }
            (Some(script), _) => script.run(object).await,
            (None, Some((group, kind))) => built_in::judge(group, kind, object),
            (None, None) => HealthVerdict::HEALTHY,
        }
    }

    /// Frees what a script holds between objects.
    pub fn rest(&mut self) {
        self.script.iter_mut().for_each(ScriptRunner::rest);
    }
}

#[cfg(test)]
mod tests;
