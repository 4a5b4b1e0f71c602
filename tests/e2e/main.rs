//! End-to-end tests, which drive the real `towline` binary against real API servers, the real
//! `helm` and a real registry. `scripts/test` installs those programs and runs the suite, and
//! `scripts/test NAME` runs only the tests whose names contain `NAME`.
//!
//! # Layout
//!
//! `support` starts the programs and gives tests their handles. Every other module holds the tests
//! of one subject. If you are new here, read `basics` first.
//!
//! | Module | Subject |
//! | --- | --- |
//! | `basics` | A labelled cluster gets its charts and reports their health. |
//! | `access`, `operators` | Join tokens, certificates, roles and the audit log. |
//! | `air_gap` | Offline sites, bundles and images. |
//! | `bridge` | Driving the hub from a management cluster. |
//! | `clusters` | IPv6, proxies, PodSecurity and kubeconfigs. |
//! | `corpus`, `manifests` | Reading manifests, and the command line's errors. |
//! | `daemon_set` | The agent's chart, its leader election and its permissions. |
//! | `estate` | Running a fleet: Git, secrets, approvals, removals and adoption. |
//! | `history` | Hubs that lose their data, and agents of other versions. |
//! | `hubs` | Replicas, backups, damaged databases and rotating the CA. |
//! | `lifecycle` | One release at one site: hooks, health, drift and crashes. |
//! | `link`, `tunnels` | The connection between agent and hub, and `towline connect`. |
//! | `metered` | The bytes that changes and diffs cost on the link. |
//! | `nodes` | The image and the charts on real kubelets. These tests need root. |
//! | `profiles`, `rollouts` | What a profile can say; staged rollouts, pins and windows. |
//! | `registries` | Registries and web servers that differ from the usual ones. |
//! | `render` | The renderer, compared with Helm. |
//! | `sources` | Chart repositories and OCI registries. |
//! | `terminal`, `web_page` | What people see in a terminal and in a browser. |
//!
//! # Writing a test
//!
//! ```ignore
//! use crate::support::*;
//!
//! #[test]
//! fn the_replicas_in_a_profile_reach_the_deployment() {
//!     let hub = Hub::start(&[]);
//!     let site = Site::for_hub(&hub);
//!     let _agent = site.start_agent(&hub.url());
//!
//!     hub.apply(&site.app_profile("web", "1.0.0", &json!({"replicas": 2})));
//!     hub.wait("profile/web", "healthy");
//!     assert_eq!(site.get("deployments/web")["spec"]["replicas"], 2);
//! }
//! ```
//!
//! - Each test has its own hub, but tests run at the same time on two shared control planes. Stay
//!   in your site's namespaces, or start a private control plane if you must change the whole
//!   cluster.
//! - The control planes have no kubelet. A simulated one makes pods ready, and
//!   `Cluster::simulate_pods` makes them unready or failed.
//! - A process is killed when its handle is dropped, so bind it to `_agent` and never to `_`. A
//!   failing test prints the logs of all its processes.
//! - Never sleep. Wait for a condition with `Hub::wait`, an `await_*` method or `eventually`.
//! - Starting a hub and an agent is slow, so one test often checks several steps of a story. Give
//!   each step a comment that says what is done and what must follow.
//! - If only the hub is under test, use the simulated agents of `support`, which need no cluster.
//! - All traffic must stay on loopback.

mod access;
mod air_gap;
mod basics;
mod bridge;
mod clusters;
mod corpus;
mod daemon_set;
mod estate;
mod history;
mod hubs;
mod images;
mod lifecycle;
mod link;
mod manifests;
mod metered;
mod nodes;
mod operators;
mod profiles;
mod registries;
mod render;
mod rollouts;
mod sources;
mod support;
mod terminal;
mod tunnels;
mod web_page;
