//! Answers the hub's questions for `towline diff`.

use std::borrow::Cow;

use futures::TryStreamExt;
use prost::Message;
use tonic::transport::Channel;
use towline_link::wire::v1::agent_service_client::AgentServiceClient;
use towline_link::wire::v1::{AnswerPreviewRequest, FetchPreviewRequest, Preview};
use towline_link::wire::{self, MAX_DIFF_BYTES};
use towline_model::{Assignment, Digest, MAX_ASSIGNMENT_BYTES, MAX_CHART_BYTES};

use super::Agent;
use super::worker::{effective, spared_by};
use crate::release::{Earlier, Redactor, Session, Source};

pub async fn answer(agent: &Agent, mut client: AgentServiceClient<Channel>, id: String) {
    let (diff, error) = match fetch_and_compare(agent, &mut client, &id).await {
        Ok(diff) => (diff, String::new()),
        Err(error) => (String::new(), error.to_string()),
    };
    // Whoever asked may have gone.
    _ = client
        .answer_preview(AnswerPreviewRequest { id, diff, error })
        .await;
}

async fn fetch_and_compare(
    agent: &Agent,
    client: &mut AgentServiceClient<Channel>,
    id: &str,
) -> anyhow::Result<String> {
    const CUT: &str = "\n# the rest is left out, since it is over the limit of 1 MiB\n";
    let mut parts = client
        .fetch_preview(FetchPreviewRequest { id: id.to_owned() })
        .await?
        .into_inner();
    let mut bytes = Vec::new();
    while let Some(part) = parts.try_next().await? {
        bytes.extend_from_slice(&part.data);
        anyhow::ensure!(
            bytes.len() <= MAX_ASSIGNMENT_BYTES + MAX_CHART_BYTES,
            "the preview is too large"
        );
    }
    let Preview {
        assignment,
        archive,
    } = Preview::decode(bytes::Bytes::from(bytes))?;
    let mut diff = compare(agent, &wire::decode_assignment(&assignment)?, archive).await?;
    if diff.len() > MAX_DIFF_BYTES {
        diff.truncate(diff.floor_char_boundary(MAX_DIFF_BYTES - CUT.len()));
        diff.push_str(CUT);
    }
    Ok(diff)
}

async fn compare(
    agent: &Agent,
    order: &Assignment,
    mut archive: bytes::Bytes,
) -> anyhow::Result<String> {
    let coming = if let Some(release) = order.releases.first() {
        Some(effective(&agent.site, release).await?)
    } else {
        None
    };
    let subject = coming
        .as_ref()
        .map(|release| (&release.key, &release.options));
    let subject = subject.or(order
        .removals
        .first()
        .map(|removal| (&removal.key, &removal.options)));
    let Some((key, options)) = subject else {
        return Ok(String::new());
    };
    let mut redactor = coming
        .as_deref()
        .map(Redactor::for_release)
        .unwrap_or_default();
    let stock = agent.stock.borrow().clone();
    // What runs now is one of these.
    let mut stored = Vec::new();
    for release in stock.releases().filter(|release| release.key == *key) {
        let completed = effective(&agent.site, release).await.ok();
        let archive = agent.blobs.read((&release.chart).into()).await?;
        let archive = Some(archive)
            .filter(|archive| completed.is_some() && Digest::of(archive) == release.chart.digest);
        let release = completed.unwrap_or(Cow::Borrowed(release));
        redactor.add_secrets_of(&release);
        stored.push((release, archive));
    }
    let renderer = &agent.renderer;
    let earlier = Vec::from_iter(stored.iter().map(|(release, archive)| {
        Earlier {
            release,
            source: archive
                .as_deref()
                .map(|archive| Source { archive, renderer }),
        }
    }));
    if let Some(release) = coming.as_ref().filter(|_| archive.is_empty()) {
        archive = agent.charts.get(&agent.blobs, &release.chart).await?;
    }
    let local = agent.site.seat.local(key);
    let mut session = Session::new(&agent.site, &local, options, redactor, &drop);
    session.spared = spared_by(&stock.assignment, key);
    Ok(session
        .preview(
            coming.as_deref().map(|release| {
                (
                    release,
                    Source {
                        archive: &archive,
                        renderer,
                    },
                )
            }),
            &earlier,
        )
        .await?)
}
