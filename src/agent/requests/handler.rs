//! What the leader does for someone at the site. It trusts no check that the command line has made.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use towline_link::bundle::{Receipt, SignedManifest};
use towline_link::wire;
use towline_model::{CAPABILITIES, Digest, MAX_ASSIGNMENT_BYTES, ReleaseKey, SiteArtifacts};

use super::blobs::Blob;
use super::mailbox::{Answer, Offer, Request};
use super::stock::{self, Delivery, Hold};
use super::{Agent, identity, keeper, notice};

pub async fn run(agent: &Agent, request: Request) -> anyhow::Result<Answer> {
    let answer = match request {
        Request::Receipt => return receipt(agent).await.map(Answer::Done),
        Request::Import(offer) => {
            let answer = import(agent, offer).await;
            // Drops what a refused bundle brought.
            agent.restock.notify_one();
            answer?
        }
        Request::Refresh => Answer::Done(String::new()),
        Request::Hold(key) => hold(agent, key, false).await?,
        Request::Rollback(key) => hold(agent, key, true).await?,
        Request::Resume(key) => {
            ensure!(
                agent.stock.borrow().hold(&key).is_some(),
                "the release {key} is not held"
            );
            keeper::set_hold(agent, &key, None).await?;
            agent
                .site
                .note("Resumed", &format!("{key}: handed back at the site"));
            Answer::Done(String::new())
        }
    };
    // Whoever reads the notice after the answer must not see what came before.
    _ = agent
        .followed
        .subscribe()
        .wait_for(|followed| Arc::ptr_eq(followed, &agent.stock.borrow()))
        .await;
    notice::write(agent).await?;
    Ok(answer)
}

async fn hold(agent: &Agent, key: ReleaseKey, rolled_back: bool) -> anyhow::Result<Answer> {
    let stock = agent.stock.borrow().clone();
    ensure!(
        agent.board.report().releases.contains_key(&key),
        "the agent has no release {key}; `towline status` lists them"
    );
    let previous = stock.previous.release(&key).filter(|_| rolled_back);
    ensure!(
        previous.is_some() == rolled_back,
        "the agent has no earlier version of {key}; to be rid of it, use `towline site hold` and then `helm uninstall`"
    );
    let what = previous.map_or("held at the site".to_owned(), |release| {
        format!(
            "rolled back at the site to {} {}",
            release.chart.name, release.chart.version
        )
    });
    keeper::set_hold(
        agent,
        &key,
        Some(Hold {
            key: key.clone(),
            rolled_back,
        }),
    )
    .await?;
    agent.site.note("HeldAtSite", &format!("{key}: {what}"));
    Ok(Answer::Done(String::new()))
}

async fn import(agent: &Agent, offer: Offer) -> anyhow::Result<Answer> {
    let lacking = |what: String| Ok(Answer::Lacking(what));
    let keys = agent.keys.borrow().clone();
    let trusted = keys.bundle_key.context(
        "the agent has no bundle key: give it --bundle-key, or let it connect to its hub once",
    )?;
    let Some(manifest) = agent.blobs.read_whole(offer.manifest).await? else {
        return lacking("its list of contents".to_owned());
    };
    let signed = SignedManifest::open(&manifest, offer.signature.as_bytes())?;
    let stored = agent.stock.borrow().assignment.stamp.clone();
    signed.check_site(trusted, agent.name(), &stored)?;

    let part = &signed.manifest.assignment;
    ensure!(
        part.size <= 2 * MAX_ASSIGNMENT_BYTES as u64,
        "its assignment is too large"
    );
    let Some(mut bytes) = agent
        .blobs
        .read_whole(Blob {
            digest: part.digest,
            size: part.size as usize,
        })
        .await?
    else {
        return lacking("its assignment".to_owned());
    };
    if signed.manifest.encrypted {
        let opened = [&keys.decryption, &offer.key]
            .into_iter()
            .flatten()
            .find_map(|key| key.decrypt(&bytes));
        bytes = opened
            .context("it is encrypted for another key than this site's; take the hub a receipt")?;
    }
    let assignment = wire::decode_assignment(&bytes)?;
    let mut seen = BTreeSet::new();
    for chart in assignment
        .releases
        .iter()
        .map(|release| &release.chart)
        .filter(|chart| seen.insert(chart.digest))
    {
        if agent.blobs.read_whole(chart.into()).await?.is_none() {
            return lacking(format!("the chart {} {}", chart.name, chart.version));
        }
    }
    let delivery = offer.images_in_registry.map(|in_registry| Delivery {
        manifest: offer.manifest,
        in_registry,
    });
    if !keeper::accept(agent, &bytes, assignment, delivery).await? {
        bail!("it is older than what the site has");
    }
    identity::edit(agent, |keys| keys.bundle_key = Some(signed.signer)).await?;
    if stored != signed.manifest.stamp {
        agent.site.note(
            "Imported",
            &format!(
                "assignment {} came in a bundle",
                signed.manifest.stamp.counter
            ),
        );
    }
    Ok(Answer::Done(String::new()))
}

async fn receipt(agent: &Agent) -> anyhow::Result<String> {
    let keys = agent.keys.borrow().clone();
    let cluster = agent.site.capabilities().await?;
    let stock = agent.stock.borrow().clone();
    let mut charts = BTreeSet::new();
    for chart in stock.releases().map(|release| &release.chart) {
        if !charts.contains(&chart.digest)
            && Digest::of(&agent.blobs.read(chart.into()).await?) == chart.digest
        {
            charts.insert(chart.digest);
        }
    }
    let (images, in_registry) = stock::delivered_images(&agent.site.store).await?;
    let notice = notice::compose(agent);
    let sequence = agent.site.next_sequence();
    let journal = agent.site.journal.borrow().entries.clone();
    let receipt = Receipt {
        cluster: notice.cluster,
        bundle_key: keys.bundle_key,
        sequence,
        made: jiff::Timestamp::now(),
        agent_version: notice.version,
        capabilities: CAPABILITIES.iter().map(ToString::to_string).collect(),
        instance: notice.instance,
        kubernetes_version: cluster.version.clone(),
        api_versions: cluster.api_versions.clone(),
        recipient: keys.recipient(),
        facts: agent.board.report().facts,
        census: agent.census.borrow().clone(),
        assignment: notice.assignment,
        releases: notice.releases,
        journal,
        holdings: SiteArtifacts {
            charts: charts.into_iter().collect(),
            images,
            in_registry,
        },
    };
    receipt.sign(
        keys.signing_key()
            .context("the site has no key yet, since its agent has not enrolled")?,
    )
}
