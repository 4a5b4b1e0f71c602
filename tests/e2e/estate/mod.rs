//! What an estate that exists already asks of towline.

mod approval;
mod git;
mod moving_in;
mod removals;
mod secrets;
mod web_sockets;

use serde_json::{Value, json};

use crate::support::*;
