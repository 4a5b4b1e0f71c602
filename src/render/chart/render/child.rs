//! Renders in a child process of this same binary. The child has no environment and no credentials: it asks its parent
//! for each `lookup`. Messages are lines of JSON, and the archive follows the first.

use std::io::{self, BufRead, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::{Answer, Inputs, Product, Query, RenderRequest, failed};
use crate::chart::{Chart, Error, values};
use crate::process::{self, line};
use crate::template::{Map, Value, limits, tune_for_one_render};

/// JSON can make a text twice as long.
const MAX_MESSAGE_BYTES: u64 = 3 * limits::MAX_TEXT_BYTES as u64;

#[derive(Serialize, Deserialize)]
struct Order {
    inputs: Inputs,
    values: String,
    archive_bytes: usize,
}

#[derive(Serialize, Deserialize)]
enum FromChild {
    Lookup(Query),
    Done(Result<Product, String>),
}

pub async fn render<F: Future<Output = Answer>>(
    request: &RenderRequest<'_>,
    lookup: impl Fn(Query) -> F,
) -> Result<Product, Error> {
    let started =
        process::own("render-for-agent").and_then(|mut command| process::spawn(&mut command));
    let (mut child, mut stdin, stdout) = started.map_err(failed("start the renderer"))?;
    let order = Order {
        inputs: request.inputs.clone(),
        values: request.values.to_owned(),
        archive_bytes: request.archive.len(),
    };
    let mut stdout = BufReader::with_capacity(64 << 10, stdout);
    let conversation = async {
        stdin.write_all(&line(&order)?).await?;
        stdin.write_all(request.archive).await?;
        loop {
            let mut message = Vec::new();
            (&mut stdout)
                .take(MAX_MESSAGE_BYTES)
                .read_until(b'\n', &mut message)
                .await?;
            match serde_json::from_slice(&message)? {
                FromChild::Lookup(query) => stdin.write_all(&line(&lookup(query).await)?).await?,
                FromChild::Done(result) => return io::Result::Ok(result.map_err(Error)),
            }
        }
    };
    let result = conversation.await;
    drop((stdin, stdout));
    let status = child
        .wait()
        .await
        .map_err(failed("wait for the renderer"))?;
    result.map_err(|_| {
        Error(format!("the renderer ended early, with {status}; if it was killed, the machine may be short of memory"))
    })?
}

fn send(message: &FromChild) -> io::Result<()> {
    // Standard output would search every write for line breaks.
    let mut out = io::BufWriter::with_capacity(64 << 10, io::stdout().lock());
    serde_json::to_writer(&mut out, message)?;
    out.write_all(b"\n").and_then(|()| out.flush())
}

fn receive<T: DeserializeOwned>() -> io::Result<T> {
    let mut message = Vec::new();
    io::stdin().lock().read_until(b'\n', &mut message)?;
    Ok(serde_json::from_slice(&message)?)
}

/// The child's side.
pub fn serve_parent() -> io::Result<()> {
    tune_for_one_render();
    let Order {
        inputs,
        values: given,
        archive_bytes,
    } = receive()?;
    let mut archive = Vec::new();
    io::stdin()
        .take(archive_bytes as u64)
        .read_to_end(&mut archive)?;
    let result = limits::confine(move || {
        let chart = Chart::load(&archive)?;
        let values = Map::default();
        values::merge_file(&values, given.as_bytes())
            .map_err(|error| Error(format!("the values: {error}")))?;
        let (output, defaults) = super::render(&chart, &values, &inputs, |query| {
            send(&FromChild::Lookup(query))
                .and_then(|()| receive())
                .map_err(|error| error.to_string())?
        })?;
        Ok((output, Value::from(defaults).to_json()))
    });
    send(&FromChild::Done(
        result
            .map_err(Error::from)
            .flatten()
            .map_err(|error| error.0),
    ))
}
