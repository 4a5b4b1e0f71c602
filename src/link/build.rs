//! Compiles `proto/` with protox, so that a build needs no protoc.
//!
//! `proto` here is a link to the top of the repository, because a package holds only what is in its own folder.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

/// These hold tokens or values, so they get no derived `Debug`.
const SECRET_MESSAGES: [&str; 18] = [
    "Ticket",
    "TunnelRequest",
    "TunnelResponse",
    "CarryTunnelRequest",
    "CarryTunnelResponse",
    "RelayRequest",
    "RelayResponse",
    "EnrolRequest",
    "AssignedRelease",
    "AssignmentPart",
    "ManifestFile",
    "Profile",
    "CreateTokenResponse",
    "Workload",
    "SignBundleResponse",
    "BackupResponse",
    "Preview",
    "FetchPreviewResponse",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = ["enrolment", "agent", "admin"].map(|name| format!("towline/v1/{name}.proto"));
    let descriptors = protox::compile(files, ["proto"])?;
    fs::write(
        PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"),
        descriptors.encode_to_vec(),
    )?;
    tonic_prost_build::configure()
        .btree_map(".")
        .bytes(".")
        .skip_debug(SECRET_MESSAGES.map(|name| format!(".towline.v1.{name}")))
        .compile_fds(descriptors)?;
    Ok(())
}
