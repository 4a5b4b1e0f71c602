//! Tests of the agent as a site runs it, which is as a DaemonSet from agent-chart.
//!
//! They cover what can be shown without real nodes: the charts' manifests, an agent with limited
//! rights, leader election, and probes and metrics. The tests on real nodes are in `nodes/`.

mod charts;
mod confined;
mod leadership;
mod observing;

use serde_json::{Value, json};

use crate::support::*;
