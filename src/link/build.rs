//! Generates the gRPC code from `proto/`. It uses protox, so that a build needs no protoc.
//!
//! `proto` here is a symbolic link to the top of the repository, because a package holds only what
//! is in its own folder.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

/// The files that define the services. They import all the others.
const SERVICE_FILES: [&str; 4] = [
    "towline/v1/enrolment.proto",
    "towline/v1/agent.proto",
    "towline/v1/admin.proto",
    "towline/v1/replica.proto",
];

/// These messages hold tokens or values, so they get no derived `Debug` that could log them.
/// `wire/redaction.rs` gives some of them one that prints no field.
const SECRET_MESSAGES: [&str; 24] = [
    "ImageReply",
    "Ticket",
    "TunnelRequest",
    "TunnelResponse",
    "CarryTunnelRequest",
    "CarryTunnelResponse",
    "RelayRequest",
    "RelayResponse",
    "ExpandRequest",
    "ExpandResponse",
    "EnrolRequest",
    "AssignedRelease",
    "AssignmentPart",
    "AssignmentUpdate",
    "UpdateContent",
    "DeltaStep",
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
    let descriptors = protox::compile(SERVICE_FILES, ["proto"])?;

    // The hub serves the descriptors for gRPC reflection.
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out_dir.join("descriptors.bin"), descriptors.encode_to_vec())?;

    // The path "." means every field. Maps become `BTreeMap`s, so that encoding is deterministic.
    tonic_prost_build::configure()
        .btree_map(".")
        .bytes(".")
        .skip_debug(SECRET_MESSAGES.map(|name| format!(".towline.v1.{name}")))
        .compile_fds(descriptors)?;
    Ok(())
}
