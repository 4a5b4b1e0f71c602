//! Judges the health of one Kubernetes object. The caller supplies the object, and nothing here
//! talks to a cluster.
//!
//! Start with [`HealthEvaluator`]. It runs a HealthRule's script if the kind has one (`script/`),
//! and otherwise the built-in rule. `built_in` has the table of those rules, and the longer ones
//! are in `workloads`, `pods` and `subscription`.

mod built_in;
mod condition;
mod pods;
mod reason;
mod script;
mod subscription;
mod verdict;
mod workloads;

pub use built_in::{ObjectDetail, is_built_in_group};
pub use condition::Condition;
pub use pods::{failed_container, pod_problem, pod_selector};
pub use script::{CompileError, ScriptProgram, ScriptRunner, check_script, serve_parent};
use serde_json::Value;
pub use verdict::HealthVerdict;

use crate::{HealthRuleBody, HealthScript};

/// Judges the objects of one kind.
pub struct HealthEvaluator {
    method: Method,
}

enum Method {
    /// The built-in rule for this kind decides.
    BuiltIn { group: String, kind: String },
    /// A HealthRule's script decides, unless the object is being deleted.
    Rule(ScriptRunner),
    /// A script decides, even about an object that is being deleted.
    ScriptOnly(ScriptRunner),
}

impl HealthEvaluator {
    /// Makes the evaluator for a kind. It uses `rule` if there is one, or else the built-in rule.
    pub fn for_kind(group: &str, kind: &str, rule: Option<&HealthRuleBody>) -> Self {
        let method = match rule {
            Some(rule) => Method::Rule(ScriptRunner::new(ScriptProgram::Rule(rule.script.clone()))),
            None => Method::BuiltIn {
                group: group.to_owned(),
                kind: kind.to_owned(),
            },
        };
        Self { method }
    }

    /// Makes an evaluator that returns exactly what `script` says, even about an object that is
    /// being deleted.
    pub fn for_script(script: HealthScript) -> Self {
        Self {
            method: Method::ScriptOnly(ScriptRunner::new(ScriptProgram::Rule(script))),
        }
    }

    /// Returns how much of an object this evaluator reads.
    pub fn needed_detail(&self) -> ObjectDetail {
        match &self.method {
            Method::BuiltIn { group, kind } => built_in::detail(group, kind),
            Method::Rule(_) | Method::ScriptOnly(_) => ObjectDetail::Whole,
        }
    }

    /// Judges one object. A script that fails gives the health `Unknown`.
    pub async fn judge(&mut self, object: &Value) -> HealthVerdict {
        let is_being_deleted = !object["metadata"]["deletionTimestamp"].is_null();
        match &mut self.method {
            Method::ScriptOnly(runner) => runner.run(object).await,
            _ if is_being_deleted => HealthVerdict::progressing("it is being deleted"),
            Method::Rule(runner) => runner.run(object).await,
            Method::BuiltIn { group, kind } => built_in::judge(group, kind, object),
        }
    }

    /// Ends the script's child process, if there is one. The next object starts another.
    pub fn stop_script_process(&mut self) {
        if let Method::Rule(runner) | Method::ScriptOnly(runner) = &mut self.method {
            runner.stop_process();
        }
    }
}

#[cfg(test)]
mod tests;
