//! `towline get -w` prints each row that is new or has changed, and reconnects when the hub
//! restarts.

use std::collections::HashMap;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tonic::Streaming;
use towline_link::client::{ClientError, HubAddress, HubClient, call};
use towline_link::wire::v1::{
    ListAuditRequest, ListClustersRequest, ListEventsRequest, ListProfilesRequest,
    ListReleasesRequest,
};
use towline_model::Digest;

use super::query::ListQuery;
use super::rows::{Columns, ListStyle, Row};
use crate::cli::input::kinds::ObjectKind;
use crate::cli::output::{DocumentFormat, print, print_document, say};

/// The pause before a list is asked for again, and between attempts to reconnect.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Runs until it is interrupted, or fails for another reason than an unreachable hub.
pub async fn run(hub: &HubAddress, query: &ListQuery, style: ListStyle) -> anyhow::Result<()> {
    let mut client = hub.connect().await?;
    let mut watcher = Watcher {
        query,
        style,
        last_event_sequence: query.after_sequence,
        printed: HashMap::new(),
        table: GrowingTable::default(),
    };
    loop {
        if let Err(error) = watcher.print_until_stream_ends(&mut client).await {
            let Some(ClientError::Unreachable(reason)) = error.downcast_ref() else {
                return Err(error);
            };
            say(format!("waiting: {reason}"));
            client = reconnect(hub).await?;
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}

async fn reconnect(hub: &HubAddress) -> Result<HubClient, ClientError> {
    loop {
        match hub.connect().await {
            Err(ClientError::Unreachable(_)) => tokio::time::sleep(RETRY_INTERVAL).await,
            result => return result,
        }
    }
}

enum WatchItem {
    Row(Row),
    /// The hub has sent all that it has for now.
    EndOfBatch,
}

type WatchStream = BoxStream<'static, Result<WatchItem, ClientError>>;

/// Remembers what has been printed. It outlasts a broken stream, so nothing is printed twice.
struct Watcher<'a> {
    query: &'a ListQuery,
    style: ListStyle,
    /// A new stream of events starts after this one.
    last_event_sequence: i64,
    /// The digest of each object's last printed content, by the digest of its identity.
    printed: HashMap<Digest, Digest>,
    table: GrowingTable,
}

impl Watcher<'_> {
    async fn print_until_stream_ends(&mut self, client: &mut HubClient) -> anyhow::Result<()> {
        let mut items = open_stream(client, self.query, self.last_event_sequence).await?;
        while let Some(item) = items.try_next().await? {
            match item {
                WatchItem::Row(row) => self.print_if_changed(row)?,
                WatchItem::EndOfBatch => self.table.print_batch()?,
            }
        }
        Ok(())
    }

    /// Prints a document at once. A table's row waits for the end of its batch, so that the columns
    /// can fit all of the batch.
    fn print_if_changed(&mut self, row: Row) -> anyhow::Result<()> {
        if !self.query.matches_namespace(&row) || !self.record(&row) {
            return Ok(());
        }
        match self.style {
            ListStyle::Table(columns) => self.table.add(&row, columns),
            // Each document takes one line, so that a script can read them as they come.
            ListStyle::Documents(DocumentFormat::Json) => print(&row.json)?,
            ListStyle::Documents(DocumentFormat::Yaml) => {
                print("---")?;
                print_document(&row.json, DocumentFormat::Yaml)?;
            }
        }
        Ok(())
    }

    /// Remembers `row`, and returns whether it is new or has changed.
    fn record(&mut self, row: &Row) -> bool {
        if self.query.kind == ObjectKind::Event {
            if let Some(sequence) = row.json["status"]["sequence"].as_i64() {
                self.last_event_sequence = sequence;
            }
            return true;
        }
        let content = content_digest(row);
        let previous = self.printed.insert(identity(self.query.kind, row), content);
        previous != Some(content)
    }
}

/// Returns a digest of what tells the row's object from all others in the list.
fn identity(kind: ObjectKind, row: &Row) -> Digest {
    let metadata = &row.json["metadata"];
    let spec = &row.json["spec"];
    // Charts of one name differ in their version and source, and resources in their kind.
    let distinction = if kind == ObjectKind::Chart {
        spec
    } else {
        &row.json["kind"]
    };
    let identity = format!(
        "{}{}{}{}{distinction}",
        metadata["name"], metadata["namespace"], spec["cluster"], spec["profile"]
    );
    Digest::of(identity.as_bytes())
}

/// Returns a digest of what counts as a change: the metadata, the spec, and every cell but ages.
fn content_digest(row: &Row) -> Digest {
    let cells = row.cells.iter().filter(|cell| !cell.is_age);
    let texts: Vec<_> = cells.map(|cell| &cell.text).collect();
    let content = format!("{texts:?}{}{}", row.json["metadata"], row.json["spec"]);
    Digest::of(content.as_bytes())
}

/// The hub streams the lists that grow with the fleet. The others are short, so their stream ends
/// after one batch, and they are asked for again.
async fn open_stream(
    client: &mut HubClient,
    query: &ListQuery,
    last_event_sequence: i64,
) -> Result<WatchStream, ClientError> {
    match query.kind {
        ObjectKind::Cluster => {
            let request = ListClustersRequest {
                name: query.name.clone(),
                selector: query.selector.clone(),
                watch: true,
                ..Default::default()
            };
            let messages = call(client.admin().list_clusters(request)).await?;
            Ok(into_watch_stream(messages, |message| message.cluster))
        }
        ObjectKind::Profile => {
            let request = ListProfilesRequest {
                name: query.name.clone(),
                selector: query.selector.clone(),
                watch: true,
                ..Default::default()
            };
            let messages = call(client.admin().list_profiles(request)).await?;
            Ok(into_watch_stream(messages, |message| message.profile))
        }
        ObjectKind::Release if !query.unmanaged => {
            let request = ListReleasesRequest {
                watch: true,
                ..query.releases_request()
            };
            let messages = call(client.admin().list_releases(request)).await?;
            Ok(into_watch_stream(messages, |message| message.release))
        }
        ObjectKind::Event => {
            let request = ListEventsRequest {
                cluster: query.cluster.clone(),
                watch: true,
                after: last_event_sequence,
                limit: 0,
            };
            let messages = call(client.admin().list_events(request)).await?;
            Ok(into_watch_stream(messages, |message| message.event))
        }
        ObjectKind::Audit => {
            let request = ListAuditRequest {
                operator: query.name.clone(),
                after: 0,
                watch: true,
            };
            let messages = call(client.admin().list_audit(request)).await?;
            Ok(into_watch_stream(messages, |message| message.entry))
        }
        _ => {
            let rows = query.fetch(client).await?.into_iter().map(WatchItem::Row);
            let batch = rows.chain([WatchItem::EndOfBatch]);
            Ok(stream::iter(batch.map(Ok)).boxed())
        }
    }
}

/// A message in which `object_of` finds no object ends a batch.
fn into_watch_stream<M: Send + 'static, T: Into<Row> + 'static>(
    messages: Streaming<M>,
    object_of: fn(M) -> Option<T>,
) -> WatchStream {
    let items = messages.map_ok(move |message| match object_of(message) {
        Some(object) => WatchItem::Row(object.into()),
        None => WatchItem::EndOfBatch,
    });
    items.map_err(ClientError::from).boxed()
}

/// A table that is printed a batch at a time. Its columns only ever widen, so that they mostly
/// keep their places.
#[derive(Default)]
struct GrowingTable {
    /// The width of each column, in characters. It is empty until the first row is added.
    widths: Vec<usize>,
    /// The cells of the lines that are not printed yet.
    pending: Vec<Vec<String>>,
}

impl GrowingTable {
    fn add(&mut self, row: &Row, columns: Columns) {
        if self.widths.is_empty() {
            self.add_line(row.headings(columns));
        }
        self.add_line(row.texts(columns));
    }

    fn add_line(&mut self, cells: Vec<String>) {
        if self.widths.len() < cells.len() {
            self.widths.resize(cells.len(), 0);
        }
        for (width, cell) in self.widths.iter_mut().zip(&cells) {
            *width = cell.chars().count().max(*width);
        }
        self.pending.push(cells);
    }

    fn print_batch(&mut self) -> anyhow::Result<()> {
        for cells in std::mem::take(&mut self.pending) {
            let mut line = String::new();
            for (cell, width) in cells.iter().zip(&self.widths) {
                let text = cell.replace(char::is_control, " ");
                line += &format!("{text:width$}  ");
            }
            print(line.trim_end())?;
        }
        Ok(())
    }
}
