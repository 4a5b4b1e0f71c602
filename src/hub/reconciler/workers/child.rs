//! The worker's side: the hidden command that renders profiles for its parent process.

use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use towline_model::{RevisionContent, deflate};
use towline_plan::expand::{Expander, HubDocuments, TargetCluster};
use towline_plan::incremental::payload_digest;
use towline_render::template::{limits, tune_for_one_render};

use super::protocol::{Heading, LENGTH_BYTES, Request, push_frame};

/// A worker starts no further job of a request after this time, or after this much output. The hub
/// can then give the worker to another plan, or give up on a profile.
const TIME_SLICE: Duration = Duration::from_millis(500);
const MAX_OUTPUT_BYTES: usize = 8 << 20;

/// When the current job began.
type JobClock = Arc<Mutex<Instant>>;

/// Answers requests until the parent closes the pipe, or until a job has to be stopped.
pub fn serve_parent() -> io::Result<()> {
    tune_for_one_render();
    let job_began = JobClock::new(Mutex::new(Instant::now()));
    let served = limits::confine({
        let job_began = job_began.clone();
        move || serve_requests(&job_began)
    });
    served.unwrap_or_else(|limit| {
        let heading = Heading::Stopped {
            reason: limit.to_string(),
            time_taken: job_began
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .elapsed(),
        };
        let mut output = Vec::new();
        push_frame(&mut output, &serde_json::to_vec(&heading)?);
        send(&output)
    })
}

fn serve_requests(job_began: &JobClock) -> io::Result<()> {
    let mut expander = Expander::default();
    while let Some(request) = limits::with_clock_paused(receive)? {
        let began = Instant::now();
        let mut output_bytes = 0;
        let mut documents = HubDocuments::default();
        documents.known.extend(request.documents);

        for (revision, cluster) in &request.jobs {
            *job_began.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
            let content = &request.revisions[*revision];
            let reply = run_job(&mut expander, content, cluster, &mut documents)?;
            // Each reply leaves at once, so the hub knows which job was running if this is killed.
            limits::with_clock_paused(|| send(&reply))?;
            output_bytes += reply.len();
            if began.elapsed() > TIME_SLICE || output_bytes > MAX_OUTPUT_BYTES {
                break;
            }
        }
        send(&[0; LENGTH_BYTES])?;
    }
    Ok(())
}

/// Returns the frames of the reply.
fn run_job(
    expander: &mut Expander,
    content: &RevisionContent,
    cluster: &TargetCluster,
    documents: &mut HubDocuments,
) -> io::Result<Vec<u8>> {
    let began = Instant::now();
    let (mut outline, reads) = expander.expand(content, cluster, documents);
    let mut output = Vec::new();
    if !documents.unread.is_empty() {
        let unread = std::mem::take(&mut documents.unread).into_iter().collect();
        push_frame(&mut output, &serde_json::to_vec(&Heading::Unread(unread))?);
        return Ok(output);
    }

    let mut payloads = Vec::new();
    let mut packed = Vec::new();
    for (key, payload) in outline.take_payloads() {
        let json = payload.to_json();
        payloads.push(payload_digest(&key, &json));
        push_frame(&mut packed, &deflate(&json));
    }
    let heading = Heading::Expanded {
        reads,
        payloads,
        time_taken: began.elapsed(),
    };
    push_frame(&mut output, &serde_json::to_vec(&heading)?);
    push_frame(&mut output, &serde_json::to_vec(&outline)?);
    output.extend(packed);
    Ok(output)
}

/// Returns `None` once the parent has closed the pipe.
fn receive() -> io::Result<Option<Request<'static>>> {
    let mut stdin = io::stdin().lock();
    let mut length = [0; LENGTH_BYTES];
    if stdin.read_exact(&mut length).is_err() {
        return Ok(None);
    }
    let mut json = vec![0; u32::from_be_bytes(length) as usize];
    stdin.read_exact(&mut json)?;
    // The parser's own message may quote a Secret.
    serde_json::from_slice(&json).map_err(|_| io::Error::other("the request cannot be read"))
}

fn send(frames: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(frames)?;
    stdout.flush()
}
