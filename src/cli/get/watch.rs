//! `get -w`. It prints each row that is new or has changed, and outlasts a restart of the hub.

use std::collections::HashMap;
use std::time::Duration;

use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use tonic::{Response, Status, Streaming};
use towline_link::wire::v1::{
    ListAuditRequest, ListClustersRequest, ListEventsRequest, ListProfilesRequest,
    ListReleasesRequest,
};
use towline_model::Digest;

use super::client::{Client, HubAddress, Unreachable, answer, explain};
use super::get::{Format, Query, print_document};
use super::kinds::Kind;
use super::output::{print, say};
use super::rows::Row;

const INTERVAL: Duration = Duration::from_secs(1);

/// `None` ends a batch.
type Rows = BoxStream<'static, anyhow::Result<Option<Row>>>;

async fn rows<M: Send + 'static, T: Into<Row> + 'static>(
    call: impl Future<Output = Result<Response<Streaming<M>>, Status>>,
    item: fn(M) -> Option<T>,
) -> anyhow::Result<Rows> {
    Ok(answer(call)
        .await?
        .map_ok(move |message| item(message).map(Into::into))
        .map_err(explain)
        .boxed())
}

/// The lists that grow with the fleet are streams. The others are short, and are asked for again.
async fn open(client: &mut Client, query: &Query, after: i64) -> anyhow::Result<Rows> {
    let [name, selector, cluster, profile] =
        [&query.name, &query.selector, &query.cluster, &query.profile].map(String::clone);
    let admin = &mut client.0;
    let watch = true;
    match query.kind {
        Kind::Cluster => {
            rows(
                admin.list_clusters(ListClustersRequest {
                    name,
                    selector,
                    watch,
                    ..Default::default()
                }),
                |item| item.cluster,
            )
            .await
        }
        Kind::Profile => {
            rows(
                admin.list_profiles(ListProfilesRequest {
                    name,
                    selector,
                    watch,
                    ..Default::default()
                }),
                |item| item.profile,
            )
            .await
        }
        Kind::Release if !query.unmanaged => {
            rows(
                admin.list_releases(ListReleasesRequest {
                    name,
                    selector,
                    cluster,
                    profile,
                    watch,
                    unsettled: query.unsettled,
                    ..Default::default()
                }),
                |item| item.release,
            )
            .await
        }
        Kind::Event => {
            rows(
                admin.list_events(ListEventsRequest {
                    cluster,
                    watch,
                    after,
                    limit: 0,
                }),
                |item| item.event,
            )
            .await
        }
        Kind::Audit => {
            rows(
                admin.list_audit(ListAuditRequest {
                    operator: name,
                    after: 0,
                    watch,
                }),
                |item| item.entry,
            )
            .await
        }
        _ => Ok(futures::stream::iter(
            query
                .rows(client)
                .await?
                .into_iter()
                .map(Some)
                .chain([None])
                .map(Ok),
        )
        .boxed()),
    }
}

#[derive(Default)]
struct Screen {
    /// By what a row is about, what it last said.
    shown: HashMap<Digest, Digest>,
    /// Columns only ever widen, so that they mostly keep their places.
    widths: Vec<usize>,
    /// What is not printed yet. It outlasts a broken stream.
    batch: Vec<Row>,
    /// The sequence of the last event.
    after: i64,
}

impl Screen {
    fn is_news(&mut self, kind: Kind, Row { cells, json }: &Row) -> bool {
        if kind == Kind::Event {
            self.after = json["status"]["sequence"].as_i64().unwrap_or(self.after);
            return true;
        }
        let metadata = &json["metadata"];
        let spec = &json["spec"];
        let rest = if kind == Kind::Chart {
            spec
        } else {
            &json["kind"]
        };
        let subject = format!(
            "{}{}{}{}{rest}",
            metadata["name"], metadata["namespace"], spec["cluster"], spec["profile"]
        );
        let content = format!(
            "{:?}{metadata}{spec}",
            Vec::from_iter(
                cells
                    .iter()
                    .filter(|cell| !cell.ticks)
                    .map(|cell| &cell.text)
            )
        );
        let [subject, content] = [subject, content].map(|text| Digest::of(text.as_bytes()));
        self.shown.insert(subject, content) != Some(content)
    }

    fn tabulate(&mut self, is_wide: bool) -> anyhow::Result<()> {
        let rows = std::mem::take(&mut self.batch);
        let shown = |row: &Row, is_heading| {
            let cells = row.cells.iter().filter(|cell| is_wide || !cell.wide);
            Vec::from_iter(cells.map(|cell| {
                if is_heading { cell.heading } else { &cell.text }.replace(char::is_control, " ")
            }))
        };
        let heading = rows
            .first()
            .filter(|_| self.widths.is_empty())
            .map(|row| shown(row, true));
        let lines = Vec::from_iter(
            heading
                .into_iter()
                .chain(rows.iter().map(|row| shown(row, false))),
        );
        for line in &lines {
            self.widths.resize(self.widths.len().max(line.len()), 0);
            self.widths
                .iter_mut()
                .zip(line)
                .for_each(|(width, text)| *width = text.chars().count().max(*width));
        }
        let padded = |line: &Vec<String>| {
            line.iter()
                .zip(&self.widths)
                .map(|(text, width)| format!("{text:width$}  "))
                .collect::<String>()
        };
        lines
            .iter()
            .try_for_each(|line| print(padded(line).trim_end()))
    }

    /// As JSON or YAML, one document for each row.
    async fn follow(
        &mut self,
        client: &mut Client,
        query: &Query,
        format: Option<Format>,
    ) -> anyhow::Result<()> {
        let mut rows = open(client, query, self.after).await?;
        while let Some(row) = rows.try_next().await? {
            match (row, format) {
                (Some(row), _) if !query.admits(&row) || !self.is_news(query.kind, &row) => {}
                (Some(row), Some(Format::Json)) => print(&row.json)?,
                (Some(row), Some(Format::Yaml)) => {
                    print("---").and_then(|()| print_document(&row.json, Format::Yaml))?
                }
                (Some(row), _) => self.batch.push(row),
                (None, _) => self.tabulate(format == Some(Format::Wide))?,
            }
        }
        Ok(())
    }
}

pub async fn run(
    hub: &HubAddress,
    mut client: Client,
    query: &Query,
    format: Option<Format>,
) -> anyhow::Result<()> {
    let mut screen = Screen {
        after: query.after,
        ..Screen::default()
    };
    loop {
        match screen.follow(&mut client, query, format).await {
            Err(error) if error.is::<Unreachable>() => {
                say(format!("waiting: {error}"));
                client = reconnect(hub).await?;
            }
            other => other?,
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn reconnect(hub: &HubAddress) -> anyhow::Result<Client> {
    loop {
        match hub.connect().await {
            Err(error) if error.is::<Unreachable>() => tokio::time::sleep(INTERVAL).await,
            other => return other,
        }
    }
}
