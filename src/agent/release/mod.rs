//! One Helm release on one API server.
//!
//! The intent goes into the ledger before each operation and every step can be repeated, so an operation
//! may be dropped at any point and the next one finishes the job.

#[path = "kubernetes/client.rs"]
mod api;
#[path = "objects/apply.rs"]
mod apply;
#[path = "objects/blanks.rs"]
mod blanks;
#[path = "site/census.rs"]
mod census;
#[path = "site/checks.rs"]
mod checks;
#[path = "retention/protect.rs"]
mod data;
#[path = "helm/decide.rs"]
mod decide;
#[path = "masking/decoy.rs"]
mod decoy;
#[path = "operations/deploy.rs"]
mod deploy;
#[path = "preview/diff.rs"]
mod diff;
#[path = "kubernetes/discovery.rs"]
mod discovery;
mod drift;
#[path = "error/mod.rs"]
mod error;
#[path = "kubernetes/events.rs"]
mod events;
#[path = "kubernetes/managed_fields.rs"]
mod fields;
#[path = "retention/kept_secrets.rs"]
mod generated;
#[path = "hooks/pod_failure.rs"]
mod hook_failure;
#[path = "hooks/run.rs"]
mod hooks;
#[path = "objects/crds.rs"]
mod kinds;
#[path = "state/ledger.rs"]
mod ledger;
#[path = "render/lookup.rs"]
mod lookup;
#[path = "retention/generated_values.rs"]
mod made_up;
#[path = "helm/other_controllers.rs"]
mod managers;
#[path = "masking/masks.rs"]
mod masks;
mod monitor;
#[path = "helm/manifest.rs"]
mod object;
#[path = "operations/runner.rs"]
mod operation;
#[path = "objects/overlay.rs"]
mod overlay;
#[path = "own_release/mod.rs"]
mod own;
#[path = "retention/owners.rs"]
mod owners;
#[path = "helm/preinstalled.rs"]
mod planted;
#[path = "operations/prepare.rs"]
mod prepare;
#[path = "preview/compare.rs"]
mod preview;
#[path = "render/provenance.rs"]
mod provenance;
#[path = "helm/record.rs"]
mod record;
#[path = "masking/redactor.rs"]
mod redact;
#[path = "objects/delete.rs"]
mod remove;
#[path = "kubernetes/secrets.rs"]
mod secrets;
mod session;
#[path = "site/secrets.rs"]
mod site_secrets;
#[path = "operations/survey.rs"]
mod survey;
#[path = "operations/uninstall.rs"]
mod uninstall;
#[path = "state/upkeep.rs"]
mod upkeep;
#[path = "helm/values.rs"]
mod values;
#[path = "objects/waves.rs"]
mod waves;
#[path = "site/webhooks.rs"]
mod webhooks;

pub use api::{ApiServer, Target, call};
pub use census::{Readings, Sightings};
pub use checks::Absence;
pub use drift::Guard;
use error::optional;
pub use error::{Error, Result};
pub use ledger::Ledger;
pub use masks::Masks;
pub use monitor::{Monitor, StateWatch, Tracked};
pub use object::ObjectRef;
pub use operation::Deployed;
pub use own::is_on_trial;
pub use planted::as_installed;
pub use prepare::Source;
pub use preview::Earlier;
pub use redact::Redactor;
pub use secrets::{StateKind, StateStore, Stored};
pub use session::{AgentScope, Note, Session, Site};
pub use survey::Survey;
pub use uninstall::Removable;
pub use values::calls_for_upgrade;
