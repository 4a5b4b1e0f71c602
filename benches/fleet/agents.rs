//! The simulated agents. They run in child processes, since one process may open only so many
//! sockets.

use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use towline_agent::link::SiteIdentity;
use towline_link::trust::{Authority, PeerRole, PrivateKey};
use towline_model::{ClusterName, Digest, Stamp};

use crate::child::{self, ChildProcess};
use crate::common::anonymous_mebibytes;
use crate::limits::links_per_process;
use crate::manifests::chunks;
use crate::support::SimulatedFleet;
use crate::timing::wait_until;

/// More processes than the limit on files requires make use of more cores.
const MAX_AGENTS_PER_PROCESS: usize = 10_000;
/// No more agents than this are connecting at once, as when a real fleet is enrolled.
const MAX_CONNECTING: usize = 200;
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(86_400);

/// How the agents get their identities.
#[derive(Clone, Serialize, Deserialize)]
pub enum Admission {
    /// They enrol with this token.
    Token(String),
    /// They start with certificates from this CA, which is in PEM.
    Authority(String),
}

#[derive(Serialize, Deserialize)]
enum Request {
    /// Starts the sites with these numbers, and answers once they are connected.
    Connect {
        numbers: Range<usize>,
        servers: Vec<String>,
        admission: Admission,
    },
    CountConnected,
    CountConnectionsMade,
    CountAssignments,
    Stamps,
    /// These two are answered in hex.
    Site0Assignment,
    Site0LastUpdate,
}

/// Simulated agents, which stop when this is dropped.
pub struct Agents(Mutex<Vec<ChildProcess>>);

impl Agents {
    /// Starts the sites with these numbers, spreads them evenly over the URLs in `servers`, and
    /// waits until all are connected.
    pub fn connect(numbers: Range<usize>, servers: &[String], admission: &Admission) -> Self {
        let mut processes = Vec::new();
        for numbers in chunks(numbers, links_per_process().min(MAX_AGENTS_PER_PROCESS)) {
            let mut process = ChildProcess::start("agents");
            process.ask::<()>(&Request::Connect {
                numbers,
                servers: servers.to_vec(),
                admission: admission.clone(),
            });
            processes.push(process);
        }
        Self(Mutex::new(processes))
    }

    fn ask_all<T: DeserializeOwned>(&self, request: &Request) -> Vec<T> {
        let mut processes = self.0.lock().unwrap();
        let answers = processes.iter_mut().map(|process| process.ask(request));
        answers.collect()
    }

    fn count(&self, request: &Request) -> usize {
        self.ask_all::<usize>(request).into_iter().sum()
    }

    fn ask_site_0(&self, request: &Request) -> Vec<u8> {
        let answer: String = self.0.lock().unwrap()[0].ask(request);
        hex::decode(answer).unwrap()
    }

    pub fn connected_now(&self) -> usize {
        self.count(&Request::CountConnected)
    }

    pub fn connections_made(&self) -> usize {
        self.count(&Request::CountConnectionsMade)
    }

    pub fn assignments_received(&self) -> usize {
        self.count(&Request::CountAssignments)
    }

    /// Returns the stamp of each site's assignment, in the order of their numbers.
    pub fn stamps(&self) -> Vec<Stamp> {
        self.ask_all::<Vec<Stamp>>(&Request::Stamps).concat()
    }

    /// Returns the whole assignment of `site-0`, encoded.
    pub fn site_0_assignment(&self) -> Vec<u8> {
        self.ask_site_0(&Request::Site0Assignment)
    }

    /// Returns the bytes that travelled to `site-0` for its last assignment.
    pub fn site_0_last_update(&self) -> Vec<u8> {
        self.ask_site_0(&Request::Site0LastUpdate)
    }

    /// Returns the anonymous memory of all their processes.
    pub fn mebibytes(&self) -> f64 {
        let processes = self.0.lock().unwrap();
        let ids = processes.iter().map(ChildProcess::id);
        ids.map(anonymous_mebibytes).sum()
    }
}

/// Runs the agents of one child process.
pub fn serve_parent() {
    towline_link::net::install_crypto();
    let mut fleet = SimulatedFleet::default();
    for request in child::requests() {
        match request {
            Request::Connect {
                numbers,
                servers,
                admission,
            } => {
                fleet = connect_fleet(numbers, &servers, &admission);
                child::answer(());
            }
            Request::CountConnected => child::answer(fleet.connected_now()),
            Request::CountConnectionsMade => child::answer(fleet.connections_made()),
            Request::CountAssignments => child::answer(fleet.assignments_received()),
            Request::Stamps => child::answer(fleet.stamps()),
            Request::Site0Assignment => child::answer(hex::encode(fleet.site_0_assignment())),
            Request::Site0LastUpdate => child::answer(hex::encode(fleet.site_0_last_update())),
        }
    }
}

fn connect_fleet(
    numbers: Range<usize>,
    servers: &[String],
    admission: &Admission,
) -> SimulatedFleet {
    let (token, authority) = match admission {
        Admission::Token(token) => (Some(token.as_str()), None),
        Admission::Authority(pem) => (None, Some(Authority::from_pem(pem).unwrap())),
    };
    let mut fleet = SimulatedFleet::default();
    fleet.first_number = numbers.start;
    for number in numbers {
        wait_until(|| fleet.connected_now() + MAX_CONNECTING > fleet.agents.len());
        fleet.add(&urls_of_site(number, servers), token, |name, key| {
            Some(identity(authority.as_ref()?, name, key))
        });
    }
    wait_until(|| fleet.connected_now() == fleet.agents.len());
    fleet
}

/// Returns the URLs that a site tries in turn. The order keeps the links even through the two kills
/// of `kills`. The last server dies first, and its sites spread over the others. It comes back
/// empty, and takes the sites of the server that dies second.
fn urls_of_site(number: usize, servers: &[String]) -> Vec<String> {
    let last = servers.len() - 1;
    let home = number % servers.len();
    let order = if last == 0 {
        vec![home]
    } else if home == last {
        vec![home, number / servers.len() % last, last]
    } else {
        vec![home, last]
    };
    order.iter().map(|&index| servers[index].clone()).collect()
}

fn identity(authority: &Authority, name: &ClusterName, key: &PrivateKey) -> SiteIdentity {
    let public_key = key.public().unwrap();
    let certificate = authority
        .certify(
            PeerRole::Agent,
            name.as_str(),
            &public_key,
            CERTIFICATE_LIFETIME,
        )
        .unwrap();
    SiteIdentity {
        cluster: name.clone(),
        authority: authority.fingerprint(),
        key: key.clone(),
        certificate,
        token_hash: Digest::of(b""),
    }
}
