//! The real hub with its fleet, and the ways to observe both.

use std::fmt;

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection};
use towline_link::client::{HubAddress, HubClient};
use towline_link::wire::v1;

use crate::agents::{Admission, Agents};
use crate::common::status_mebibytes;
use crate::manifests::{self, profile_name};
use crate::support::{Hub, Postgres, app_chart, block_on};
use crate::timing::{seconds_for, wait_until};
use crate::usage;

/// The size of a fleet, and the hub that serves it.
#[derive(Clone, Copy)]
pub struct FleetShape {
    pub clusters: usize,
    /// The sites with the lowest numbers have a link, and the others are only declared.
    pub connected: usize,
    pub replicas: usize,
    pub uses_postgresql: bool,
}

impl fmt::Display for FleetShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} clusters, {} linked, ", self.clusters, self.connected)?;
        match (self.replicas, self.uses_postgresql) {
            (1, false) => write!(f, "one hub on SQLite"),
            (1, true) => write!(f, "one hub on PostgreSQL"),
            (replicas, _) => write!(f, "{replicas} replicas on PostgreSQL"),
        }
    }
}

/// A hub whose simulated agents are connected.
pub struct HubWithFleet {
    pub shape: FleetShape,
    pub agents: Agents,
    /// Commands go to the first.
    pub replicas: Vec<Hub>,
    postgres: Option<Postgres>,
    /// The memory of all replicas before any cluster enrolled.
    empty_mebibytes: f64,
    /// How many edits have been made. Each has its number in what it changes.
    edits: usize,
}

fn pid(replica: &Hub) -> u32 {
    replica.process.as_ref().unwrap().id()
}

fn total(replicas: &[Hub], read: fn(u32) -> f64) -> f64 {
    replicas.iter().map(pid).map(read).sum()
}

/// Connects to one replica as an operator. For polling, this is cheaper than a command.
pub fn client_of(replica: &Hub) -> HubClient {
    let address = HubAddress {
        config: Some(replica.config()),
        web_ca: Default::default(),
        urls: vec![replica.url().parse().unwrap()],
        plan_display: None,
    };
    block_on(address.connect()).unwrap()
}

/// Returns what the hub says of the profile with this number.
pub fn read_profile(client: &mut HubClient, index: usize) -> v1::Profile {
    let profiles = block_on(client.list_profiles(&profile_name(index), ""));
    profiles.unwrap().remove(0)
}

impl HubWithFleet {
    /// Starts the replicas, and enrols the connected sites. Nothing is declared yet. The sites come
    /// first because a declared name would need a token of its own.
    pub fn start(shape: FleetShape) -> Self {
        let postgres = shape.uses_postgresql.then(Postgres::start);
        let url = postgres.as_ref().map(Postgres::url);
        let mut flags = vec!["--enrolment-rate=1000"];
        if let Some(url) = &url {
            flags.extend(["--database-url", url]);
        }
        let mut replicas = vec![Hub::start(&flags)];
        for _ in 1..shape.replicas {
            replicas.push(replicas[0].replica());
        }
        replicas[0].push(&app_chart("1.0.0"));
        let empty_mebibytes = total(&replicas, usage::mebibytes);

        let token = replicas[0].create_token(&format!("--uses {}", shape.connected));
        let urls: Vec<_> = replicas.iter().map(Hub::url).collect();
        let started = std::time::Instant::now();
        let agents = Agents::connect(0..shape.connected, &urls, &Admission::Token(token));
        println!("  enrolled in {:.1} s", started.elapsed().as_secs_f64());
        Self {
            shape,
            agents,
            replicas,
            postgres,
            empty_mebibytes,
            edits: 0,
        }
    }

    /// Returns the replica that takes the commands.
    pub fn first(&self) -> &Hub {
        &self.replicas[0]
    }

    /// Returns a number that no edit has had yet.
    pub fn next_edit(&mut self) -> usize {
        self.edits += 1;
        self.edits
    }

    /// Runs `command`, and waits until the hub shows every connected site as healthy on the profile
    /// with this number. Returns how many seconds the command took.
    pub fn change_every_site(&self, profile: usize, command: impl FnOnce()) -> f64 {
        let mut client = client_of(self.first());
        let connected = self.shape.connected;
        let expected_assignments = self.agents.assignments_received() + connected;

        let command_seconds = seconds_for(command);
        // Asking the agents costs the hub nothing, so that comes first.
        wait_until(|| self.agents.assignments_received() >= expected_assignments);
        wait_until(|| read_profile(&mut client, profile).healthy as usize == connected);
        command_seconds
    }

    /// Changes one line of a profile, and does as [`Self::change_every_site`].
    pub fn edit_profile(&self, profile: usize, edit: usize) -> f64 {
        let manifest = manifests::profile(profile, edit);
        self.change_every_site(profile, || _ = self.first().apply(&manifest))
    }

    /// Returns the processor time that all replicas and their workers have used so far.
    pub fn cpu_seconds(&self) -> f64 {
        total(&self.replicas, usage::cpu_seconds)
    }

    /// Returns how much the memory of all replicas and their workers has grown since there were no
    /// clusters.
    pub fn mebibytes_for_clusters(&self) -> f64 {
        total(&self.replicas, usage::mebibytes) - self.empty_mebibytes
    }

    /// Returns the most resident memory that any one replica has had, without its workers.
    pub fn peak_mebibytes(&self) -> f64 {
        let pids = self.replicas.iter().map(pid);
        pids.map(|pid| status_mebibytes(pid, "VmHWM:"))
            .fold(0.0, f64::max)
    }

    /// Returns each replica's value of a metric.
    pub fn metric_by_replica(&self, series: &str) -> Vec<u64> {
        let values = self.replicas.iter().map(|replica| replica.metric(series));
        values.collect()
    }

    /// Returns the sum of a metric over all replicas.
    pub fn metric(&self, series: &str) -> u64 {
        self.metric_by_replica(series).iter().sum()
    }

    /// Returns the size of the database, without its write-ahead log. SQLite's free pages do not
    /// count, since they could hide what a change adds. PostgreSQL's dead rows do.
    pub fn database_bytes(&self) -> f64 {
        if let Some(postgres) = &self.postgres {
            let size = postgres.query("SELECT pg_database_size('towline')");
            return size.parse().unwrap();
        }
        let select = "SELECT (page_count - freelist_count) * page_size \
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        let options = SqliteConnectOptions::new()
            .filename(self.first().file("hub.db"))
            .read_only(true);
        block_on(async {
            let mut database = options.connect().await.unwrap();
            let bytes = sqlx::query_scalar::<_, i64>(select).fetch_one(&mut database);
            let bytes = bytes.await.unwrap();
            database.close().await.unwrap();
            bytes as f64
        })
    }
}

/// Writes each replica's count with its share, as in `30 (75%), 10 (25%)`.
pub fn format_shares(counts: &[u64]) -> String {
    let total = counts.iter().sum::<u64>().max(1) as f64;
    let share = |&count: &u64| format!("{count} ({:.0}%)", 100.0 * count as f64 / total);
    counts.iter().map(share).collect::<Vec<_>>().join(", ")
}
