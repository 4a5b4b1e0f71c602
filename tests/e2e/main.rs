//! Drives the real `towline` binary against real API servers, the real `helm` and a real registry.
//! `scripts/test` installs those and runs this.

mod access;
mod air_gap;
mod bridge;
mod corpus;
mod daemon_set;
mod estate;
mod history;
mod hubs;
mod lifecycle;
mod link;
mod main_job;
mod manifests;
mod nodes;
mod operators;
mod profiles;
mod render;
mod rollouts;
mod sources;
mod support;
mod terminal;
mod tunnels;
mod web_page;
