//! What the flags of `towline hub` configure.

use std::path::PathBuf;
use std::time::Duration;

use towline_artifacts::source::ChartMirror;
use towline_link::net::HubUrl;

use crate::images::BlobLocation;
use crate::store::DatabaseLocation;

/// The configuration of one hub process.
#[derive(Clone)]
pub struct HubSettings {
    /// The directory with the keys, `admin.yaml` and, unless `database` is set, the database.
    pub data_dir: PathBuf,
    /// The PostgreSQL database that replicas share, or `None` for SQLite in `data_dir`.
    pub database: Option<DatabaseLocation>,
    /// Where the blobs of images are kept, or `None` for a folder in `data_dir`.
    pub blob_store: Option<BlobLocation>,
    /// The address of the TLS port that serves gRPC.
    pub listen: String,
    /// The address at which the same connections are accepted inside WebSockets, if any.
    pub web_listen: Option<String>,
    /// The address of the port for metrics and readiness probes, if any.
    pub metrics_listen: Option<String>,
    /// The URLs that agents and operators are told to dial. If empty, `listen` is used.
    pub advertise: Vec<HubUrl>,
    /// The URL at which other replicas reach this one, or `None` to work it out.
    pub peer_address: Option<HubUrl>,
    /// The mirrors from which charts are fetched in place of their own repositories.
    pub mirrors: Vec<ChartMirror>,
    /// How often a range of chart versions is looked up again.
    pub chart_refresh: Duration,
    /// How often agents are told to send a heartbeat.
    pub heartbeat: Duration,
    /// How long an agent may send nothing before its link is ended.
    pub silence_limit: Duration,
    /// How long an agent's certificate is valid.
    pub certificate_lifetime: Duration,
    /// How long data that nothing uses any more is kept.
    pub retention: Duration,
    /// How many attempts to enrol each token allows in a second.
    pub enrolment_rate: u32,
    /// How many sites may wait for approval at once.
    pub max_applicants: u64,
}
