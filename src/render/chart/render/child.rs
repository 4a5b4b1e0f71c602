//! Renders in a child process of this same binary. [`render`] is the parent's side, and
//! [`serve_parent`] is the child's.
//!
//! The two exchange lines of JSON. The parent sends a [`RenderJob`], and the chart's archive after
//! it. The child has no environment and no credentials, so it asks the parent for each `lookup`,
//! and ends by sending its result.

use std::io::{self, BufRead, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};

use super::engine;
use super::request::{LookupQuery, LookupResult, OutputAndDefaults, RenderInputs, RenderRequest};
use crate::chart::contents::Chart;
use crate::chart::error::{Error, RenderError};
use crate::chart::values;
use crate::process::{self, PipedChild, json_line};
use crate::template::{Map, Value, limits, tune_for_one_render};

/// This leaves room for the largest output, which JSON's escapes can make twice as long.
const MAX_MESSAGE_BYTES: u64 = 3 * limits::MAX_TEXT_BYTES as u64;
const PIPE_BUFFER_BYTES: usize = 64 << 10;

/// The parent's first message.
#[derive(Serialize, Deserialize)]
struct RenderJob {
    inputs: RenderInputs,
    /// The user's values, as YAML.
    values: String,
    /// The length of the archive that follows this message.
    archive_bytes: usize,
}

#[derive(Serialize, Deserialize)]
enum ChildMessage {
    /// The parent answers this with a [`LookupResult`].
    Lookup(LookupQuery),
    /// This is the last message. It has the result, or the text of the error.
    Done(Result<OutputAndDefaults, String>),
}

/// Starts a child process, and has it render `request`. Dropping the future kills the child.
pub async fn render<F: Future<Output = LookupResult>>(
    request: &RenderRequest<'_>,
    lookup: impl Fn(LookupQuery) -> F,
) -> Result<OutputAndDefaults, Error> {
    let PipedChild {
        mut child,
        stdin,
        stdout,
    } = process::own_subcommand("render-for-agent")
        .and_then(|mut command| process::spawn_piped(&mut command))
        .map_err(RenderError::cannot("start the renderer"))?;

    let reply = talk_to_child(stdin, stdout, request, lookup).await;
    let status = child
        .wait()
        .await
        .map_err(RenderError::cannot("wait for the renderer"))?;
    match reply {
        Ok(result) => result,
        // The exit status says more than the broken pipe does.
        Err(_) => Err(RenderError::ChildEnded(status).into()),
    }
}

/// Sends the job, and answers lookups until the child sends its result. The pipes are closed on
/// return, so that a child which still waits on them ends.
async fn talk_to_child<F: Future<Output = LookupResult>>(
    mut stdin: ChildStdin,
    stdout: ChildStdout,
    request: &RenderRequest<'_>,
    lookup: impl Fn(LookupQuery) -> F,
) -> io::Result<Result<OutputAndDefaults, Error>> {
    let job = RenderJob {
        inputs: request.inputs.clone(),
        values: request.values.to_owned(),
        archive_bytes: request.archive.len(),
    };
    stdin.write_all(&json_line(&job)?).await?;
    stdin.write_all(request.archive).await?;

    let mut stdout = BufReader::with_capacity(PIPE_BUFFER_BYTES, stdout);
    loop {
        let mut line = Vec::new();
        let mut limited = (&mut stdout).take(MAX_MESSAGE_BYTES);
        limited.read_until(b'\n', &mut line).await?;
        match serde_json::from_slice(&line)? {
            ChildMessage::Lookup(query) => {
                let answer = lookup(query).await;
                stdin.write_all(&json_line(&answer)?).await?;
            }
            ChildMessage::Done(result) => return Ok(result.map_err(Error)),
        }
    }
}

/// Runs the hidden `render-for-agent` command, which renders one chart for its parent process.
pub fn serve_parent() -> io::Result<()> {
    tune_for_one_render();
    let job: RenderJob = receive_from_parent()?;
    let mut archive = Vec::new();
    io::stdin()
        .take(job.archive_bytes as u64)
        .read_to_end(&mut archive)?;

    let result = match limits::confine(move || run_job(&job, &archive)) {
        Ok(result) => result,
        Err(limit_exceeded) => Err(limit_exceeded.into()),
    };
    send_to_parent(&ChildMessage::Done(result.map_err(|error| error.0)))
}

fn run_job(job: &RenderJob, archive: &[u8]) -> Result<OutputAndDefaults, Error> {
    let chart = Chart::load(archive)?;
    let given = Map::default();
    values::merge_file(&given, job.values.as_bytes()).map_err(RenderError::InvalidValues)?;

    let (output, defaults) = engine::render(&chart, &given, &job.inputs, look_up_through_parent)?;
    Ok((output, Value::from(defaults).to_json()))
}

fn look_up_through_parent(query: LookupQuery) -> LookupResult {
    send_to_parent(&ChildMessage::Lookup(query)).map_err(|error| error.to_string())?;
    receive_from_parent().map_err(|error| error.to_string())?
}

fn send_to_parent(message: &ChildMessage) -> io::Result<()> {
    // Without this buffer, standard output would search every small write for line breaks.
    let mut stdout = io::BufWriter::with_capacity(PIPE_BUFFER_BYTES, io::stdout().lock());
    serde_json::to_writer(&mut stdout, message)?;
    stdout.write_all(b"\n")?;
    stdout.flush()
}

fn receive_from_parent<T: DeserializeOwned>() -> io::Result<T> {
    let mut line = Vec::new();
    io::stdin().lock().read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}
