//! How many links this machine allows.

use rustix::process::{Resource, getrlimit, setrlimit};

use crate::real_hub::FleetShape;

/// How many files a process may need to have open, besides one socket for each link.
const SPARE_FILES: usize = 1_000;
const PORT_RANGE_FILE: &str = "/proc/sys/net/ipv4/ip_local_port_range";

/// Raises the soft limit to the hard one.
pub fn raise_open_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).unwrap();
}

fn open_file_limit() -> usize {
    let limit = getrlimit(Resource::Nofile).maximum;
    limit.map_or(usize::MAX, |files| files as usize)
}

/// Returns how many links one process can hold.
pub fn links_per_process() -> usize {
    open_file_limit().saturating_sub(SPARE_FILES)
}

/// Returns how many connections can go to one address. Each replica has an address of its own.
fn source_ports() -> usize {
    let range = std::fs::read_to_string(PORT_RANGE_FILE).unwrap();
    let (first, last) = range.trim().split_once('\t').unwrap();
    last.parse::<usize>().unwrap() - first.parse::<usize>().unwrap() + 1
}

/// Fails with the limit that the fleet would meet.
pub fn check(shape: &FleetShape) -> Result<(), String> {
    let by_ports = source_ports().saturating_sub(SPARE_FILES);
    let (links_per_replica, limit) = if links_per_process() <= by_ports {
        let limit = format!("the hard limit of {} open files", open_file_limit());
        (links_per_process(), limit)
    } else {
        let limit = format!("the {} ports of {PORT_RANGE_FILE}", source_ports());
        (by_ports, limit)
    };

    // The others must take on the links of a replica that is killed.
    let survivors = (shape.replicas - 1).max(1);
    let most = survivors * links_per_replica;
    if shape.connected <= most {
        return Ok(());
    }
    Err(format!(
        "cannot link {} clusters: with {limit}, a replica can hold {links_per_replica} links, and \
         {survivors} of {} must hold them all; pass --connected {most}, or more --replicas",
        shape.connected, shape.replicas
    ))
}
