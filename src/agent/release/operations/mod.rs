//! Whole operations on a release, each put together from the smaller steps in the other folders.
//!
//! Start at `survey`, which decides whether a release needs work, and then read `deploy`. That goes
//! through these files in order:
//!
//! 1. `history` finds the next revision's place among Helm's records.
//! 2. `prepare` renders a `candidate`, and `preflight` refuses it if its objects are another's.
//! 3. `runner` runs its hooks, applies its objects and prunes. A rollback uses the runner too.
//! 4. `settle` notes a success in the ledger, and `recover` undoes a failure if the options say so.
//!
//! `removable` decides whether a removal has anything to do, and `uninstall` does it. `abandon`
//! ends an operation that is no longer wanted, and `bootstrap` installs the agent itself.
//! `takeover` keeps all of them away from a release that another controller manages. `vanished`
//! notices when a person has uninstalled an orphan. `remedies` has what only an operator can allow,
//! and `wanted` tells one release what another will have. `earlier_attempt` says whether an
//! operation has begun.

mod abandon;
mod bootstrap;
mod candidate;
mod deploy;
mod earlier_attempt;
mod history;
mod preflight;
mod prepare;
mod recover;
mod remedies;
mod removable;
mod runner;
mod settle;
mod survey;
mod takeover;
mod uninstall;
mod vanished;
mod wanted;

pub use abandon::{abandon, disown};
pub use bootstrap::bootstrap;
pub use candidate::{Candidate, Operation};
pub use deploy::Deployer;
pub use earlier_attempt::{EarlierAttempt, find_earlier_attempt};
pub use history::read_base;
pub use remedies::{discard_obstructing_records, forget_release, options_with_remedy};
pub use removable::{Removable, find_removable, was_adopted};
pub use runner::{DeployOutcome, OperationRunner};
pub use survey::{SurveyOutcome, Surveyor};
pub use takeover::TakeoverCheck;
pub use uninstall::Uninstaller;
pub use vanished::wait_until_uninstalled;
pub use wanted::find_wanted_objects;
