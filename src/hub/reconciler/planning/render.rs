//! Has the workers render the expansions that clusters lack, and puts the results on the bench.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::task::JoinSet;
use tokio::time::Instant;
use towline_model::{Digest, DocumentId, ProfileName, RevisionContent};
use towline_plan::Planner;
use towline_plan::expand::{Expansion, Reads, TargetCluster};
use towline_plan::incremental::{ExpansionKey, Fingerprint, FreshExpansion, Workbench};
use towline_render::template::limits;

use super::bench::Bench;
use super::documents::Version;
use super::failures::FailureTally;
use crate::error::{PlanningError, Result};
use crate::progress::PlanProgress;
use crate::reconciler::Reconciler;
use crate::reconciler::renderers::Renderer;
use crate::reconciler::stopped::retry_marker;
use crate::reconciler::workers::protocol::{Answer, Heading, Reply, Request};

const MAX_JOBS_PER_BATCH: usize = 400;
/// A worker may be killed from outside, so a job is blamed only for its second death.
const MAX_DEATHS_PER_JOB: u8 = 2;

/// One expansion to render.
pub(super) struct Job {
    key: Arc<ExpansionKey>,
    cluster: Arc<TargetCluster>,
    /// The documents that earlier tries have asked for.
    documents: Vec<DocumentId>,
    deaths: u8,
}

impl Job {
    pub fn new(key: Arc<ExpansionKey>, cluster: Arc<TargetCluster>) -> Self {
        Self {
            key,
            cluster,
            documents: Vec::new(),
            deaths: 0,
        }
    }
}

/// The jobs of one request, and the documents that were sent with it.
struct Batch {
    jobs: Vec<Job>,
    documents: SentDocuments,
}

/// What the renders of one change have shown so far.
#[derive(Default)]
pub(super) struct RenderLog {
    tallies: HashMap<(ProfileName, Digest), FailureTally>,
    /// The outlines by their digests. Most clusters have the same ones.
    outlines: HashMap<Digest, Outline>,
    /// For each profile that was stopped or given up on, the first cluster and the reason.
    pub stopped: BTreeMap<ProfileName, String>,
}

impl RenderLog {
    fn note_stopped(&mut self, job: &Job, reason: &str) {
        let stopped = self.stopped.entry(job.key.profile.clone());
        stopped.or_insert_with(|| format!("on {}, {reason}", job.cluster.name));
    }
}

#[derive(Clone)]
struct Outline {
    expansion: Arc<Expansion>,
    first_error: Option<String>,
}

/// Whether the caller holds the write lock.
#[derive(Clone, Copy)]
pub(super) enum Lock {
    Free,
    /// Rendering gives up after this time, if there is a limit.
    Held {
        time_limit: Option<Duration>,
    },
}

/// One round of rendering.
pub(super) struct Rendering<'a> {
    pub reconciler: &'a Arc<Reconciler>,
    pub planner: &'a Planner,
    pub bench: &'a mut Bench,
    pub log: &'a mut RenderLog,
    pub lock: Lock,
    /// When this attempt first rendered anything. The lock's time limit counts from then.
    pub began: Instant,
}

impl<'a> Rendering<'a> {
    /// Renders the jobs. Returns `false` if the time limit came first.
    pub async fn run(&mut self, mut jobs: Vec<Job>) -> Result<bool> {
        // The hub gives up on a profile by its first results, so those have to be a fair sample.
        let shuffle = RandomState::new();
        jobs.sort_by_cached_key(|job| shuffle.hash_one(&job.cluster.name));
        let mut progress = ClusterProgress::start(&jobs);
        // The first job of each key shows whether its result serves all the other clusters too.
        let mut seen_keys = HashSet::new();
        let (probes, others) = jobs
            .into_iter()
            .partition(|job| seen_keys.insert(job.key.clone()));
        let is_done = self.run_queue(probes, &mut progress).await?
            && self.run_queue(others, &mut progress).await?;
        self.reconciler.workers.retire_used().await;
        Ok(is_done)
    }

    async fn run_queue(&mut self, jobs: Vec<Job>, progress: &mut ClusterProgress) -> Result<bool> {
        let mut queue = VecDeque::from(jobs);
        let mut idle = self.reconciler.renderers(queue.len());
        let renderer_count = idle.len();
        let mut running = JoinSet::new();
        loop {
            while !queue.is_empty()
                && let Some(renderer) = idle.pop()
            {
                let count = queue.len().div_ceil(renderer_count).min(MAX_JOBS_PER_BATCH);
                let mut jobs: Vec<_> = queue.drain(..count).collect();
                jobs.retain(|job| self.bench.expansion(&job.key, &job.cluster).is_none());
                let jobs = self.give_up_where_hopeless(jobs).await?;
                progress.add_finished(count - jobs.len());
                if jobs.is_empty() {
                    idle.push(renderer);
                    continue;
                }
                let (request, batch) = self.make_request(jobs).await?;
                let reconciler = self.reconciler.clone();
                running.spawn(async move {
                    let answer = renderer.expand(&reconciler, request).await;
                    (renderer, batch, answer)
                });
            }

            // The workers are busy meanwhile.
            if matches!(self.lock, Lock::Free) {
                self.bench
                    .store_parts_if_many(self.reconciler.clock.now())
                    .await?;
            }
            let next = match self.lock {
                Lock::Held {
                    time_limit: Some(limit),
                } => match tokio::time::timeout_at(self.began + limit, running.join_next()).await {
                    Ok(next) => next,
                    Err(_) => return Ok(false),
                },
                Lock::Free | Lock::Held { time_limit: None } => running.join_next().await,
            };
            let Some(finished) = next else {
                return Ok(true);
            };
            let (renderer, batch, answer) =
                finished.map_err(|error| PlanningError::PlannerCrashed(error.to_string()))?;

            let count = batch.jobs.len();
            let unfinished = match (answer, &renderer) {
                (Ok(answer), _) => {
                    idle.push(renderer);
                    self.take_answer(batch, Answer::decode(answer.into()))?
                }
                (Err(error), Renderer::Replica(_)) => {
                    tracing::warn!("another replica's share of a plan is taken back: {error}");
                    batch.jobs
                }
                (Err(error), Renderer::Local) => return Err(error),
            };
            progress.add_finished(count - unfinished.len());
            for job in unfinished.into_iter().rev() {
                queue.push_front(job);
            }
        }
    }

    fn content(&self, key: &ExpansionKey) -> Result<&'a RevisionContent> {
        let content = self.planner.revision_content(&key.profile, key.sources);
        let lost =
            || PlanningError::PlannerCrashed(format!("a revision of {} is lost", key.profile));
        Ok(content.ok_or_else(lost)?)
    }

    fn tally(&mut self, key: &ExpansionKey) -> &mut FailureTally {
        let revision = (key.profile.clone(), key.sources);
        self.log.tallies.entry(revision).or_default()
    }

    /// Blocks the jobs of the revisions that have been given up on, and returns the others.
    async fn give_up_where_hopeless(&mut self, jobs: Vec<Job>) -> Result<Vec<Job>> {
        let mut to_try = Vec::new();
        let mut hopeless = Vec::new();
        let mut reasons = Vec::new();
        for job in jobs {
            match self.tally(&job.key).reason_to_give_up() {
                None => to_try.push(job),
                Some(reason) => {
                    hopeless.push(job);
                    reasons.push(reason);
                }
            }
        }
        let (_, batch) = self.make_request(hopeless).await?;
        for (job, reason) in batch.jobs.iter().zip(reasons) {
            self.log.note_stopped(job, &reason);
            self.block(job, &batch.documents, reason)?;
        }
        Ok(to_try)
    }

    async fn make_request(&mut self, jobs: Vec<Job>) -> Result<(Vec<u8>, Batch)> {
        let mut request = Request {
            revisions: Vec::new(),
            documents: Vec::new(),
            jobs: Vec::new(),
        };
        let mut revision_indexes = HashMap::new();
        let mut ids = BTreeSet::new();
        for job in &jobs {
            let index = *revision_indexes
                .entry(&job.key)
                .or_insert(request.revisions.len());
            if index == request.revisions.len() {
                request
                    .revisions
                    .push(Cow::Borrowed(self.content(&job.key)?));
                ids.insert(retry_marker(&job.key.profile));
            }
            let cluster = TargetCluster {
                name_origin: job.key.name_origin,
                ..TargetCluster::clone(&job.cluster)
            };
            request.jobs.push((index, cluster));
            ids.insert(DocumentId::of_cluster(&job.cluster.name));
            ids.extend(job.documents.iter().cloned());
        }

        let mut documents = BTreeMap::new();
        let bench = &mut *self.bench;
        for read in bench
            .documents
            .read(&bench.store, ids.into_iter().collect())
            .await?
        {
            documents.insert(read.id.clone(), (read.fingerprint, read.version));
            request.documents.push((read.id, read.document));
        }
        let json = serde_json::to_vec(&request).map_err(crate::store::Error::from)?;
        Ok((json, Batch { jobs, documents }))
    }

    /// Takes in a worker's replies, and returns the jobs that have to be sent again.
    fn take_answer(&mut self, batch: Batch, answer: Answer) -> Result<Vec<Job>> {
        let documents = batch.documents;
        let mut jobs = batch.jobs.into_iter();
        let mut unfinished = Vec::new();
        for (Reply { heading, frames }, mut job) in answer.replies.into_iter().zip(&mut jobs) {
            match heading {
                Heading::Expanded {
                    reads,
                    payloads,
                    time_taken,
                } => {
                    let (outline_digest, outline) = self.intern_outline(&frames[0])?;
                    // A template that notices the time limit by itself ends with a plain error.
                    if outline.first_error.is_some() && time_taken >= limits::MAX_TIME {
                        self.stop(&job, &documents, &limits::time_limit_message(), time_taken)?;
                        continue;
                    }
                    self.count(&job, outline.first_error.as_deref(), time_taken);
                    let mut parts = Vec::with_capacity(payloads.len());
                    for (digest, packed) in payloads.into_iter().zip(&frames[1..]) {
                        // The release's name may differ between clusters, and its position does not.
                        let family = format!("{} {}", job.key.profile, parts.len());
                        // A copy does not keep the whole answer in memory.
                        let packed = Bytes::copy_from_slice(packed);
                        parts.push(self.bench.add_packed_payload(family, digest, packed)?);
                    }
                    let expansion = FreshExpansion {
                        outline: outline.expansion,
                        outline_digest,
                        parts,
                        documents: Vec::new(),
                        reads_labels: reads.labels,
                    };
                    self.keep(&job, expansion, &reads, &documents);
                }
                Heading::Unread(ids) => {
                    job.documents.extend(ids);
                    unfinished.push(job);
                }
                Heading::Stopped { reason, time_taken } => {
                    self.stop(&job, &documents, &reason, time_taken)?
                }
            }
        }

        if answer.is_cut_off
            && let Some(mut job) = jobs.next()
        {
            job.deaths += 1;
            if job.deaths < MAX_DEATHS_PER_JOB {
                tracing::warn!(
                    "the process that rendered profile {} has died",
                    job.key.profile
                );
                unfinished.push(job);
            } else {
                let reason = "the process that rendered it died twice, perhaps for lack of memory";
                // A death is as bad as a render that uses up all of its time.
                self.stop(&job, &documents, reason, limits::MAX_TIME)?;
            }
        }
        unfinished.extend(jobs);
        Ok(unfinished)
    }

    fn intern_outline(&mut self, json: &[u8]) -> Result<(Digest, Outline)> {
        let digest = Digest::of(json);
        if let Some(outline) = self.log.outlines.get(&digest) {
            return Ok((digest, outline.clone()));
        }
        let expansion: Arc<Expansion> =
            serde_json::from_slice(json).map_err(crate::store::Error::from)?;
        let outline = Outline {
            first_error: expansion.first_error(),
            expansion,
        };
        self.log.outlines.insert(digest, outline.clone());
        Ok((digest, outline))
    }

    /// Counts a render, and logs the first failure of each revision.
    fn count(&mut self, job: &Job, error: Option<&str>, time_taken: Duration) {
        let tally = self.tally(&job.key);
        match error {
            None => tally.add_success(),
            Some(error) => {
                if tally.add_failure(time_taken) {
                    let cluster = job.cluster.name.as_str();
                    tracing::warn!(cluster, "profile {} is blocked: {error}", job.key.profile);
                }
            }
        }
    }

    /// Blocks a job whose worker had to end.
    fn stop(
        &mut self,
        job: &Job,
        documents: &SentDocuments,
        reason: &str,
        time_taken: Duration,
    ) -> Result<()> {
        let message = format!("cannot render the profile: {reason}");
        self.count(job, Some(&message), time_taken);
        self.tally(&job.key).note_limit(reason);
        self.log.note_stopped(job, reason);
        self.block(job, documents, message)
    }

    /// Keeps an expansion that blocks all of the job's releases. Nobody knows what the templates
    /// would have read, so any change to the cluster renders them again, and so does a retry.
    fn block(&mut self, job: &Job, documents: &SentDocuments, message: String) -> Result<()> {
        let failed = Expansion::failed(&self.content(&job.key)?.profile, message);
        let json = serde_json::to_vec(&failed).map_err(crate::store::Error::from)?;
        let (outline_digest, outline) = self.intern_outline(&json)?;
        let expansion = FreshExpansion {
            outline: outline.expansion,
            outline_digest,
            parts: Vec::new(),
            documents: Vec::new(),
            reads_labels: true,
        };
        let mut reads = Reads::whole_cluster(&job.cluster.name);
        reads.documents.extend(job.documents.iter().cloned());
        reads.documents.insert(retry_marker(&job.key.profile));
        self.keep(job, expansion, &reads, documents);
        Ok(())
    }

    /// Fills in the expansion's documents, and puts it on the bench.
    fn keep(
        &mut self,
        job: &Job,
        mut expansion: FreshExpansion,
        reads: &Reads,
        documents: &SentDocuments,
    ) {
        let read = reads
            .documents
            .iter()
            .filter_map(|id| documents.get(id).copied());
        let (fingerprints, versions) = read.unzip();
        expansion.documents = fingerprints;
        self.bench
            .add_expansion(&job.key, &job.cluster, expansion, reads, versions);
    }
}

/// The documents that were sent with a request.
type SentDocuments = BTreeMap<DocumentId, (Fingerprint, Version)>;

/// Turns finished jobs into finished clusters, which is what an operator is shown.
struct ClusterProgress {
    shown: PlanProgress,
    clusters: u64,
    jobs: u64,
    finished_jobs: u64,
}

impl ClusterProgress {
    fn start(jobs: &[Job]) -> Self {
        let clusters = jobs
            .chunk_by(|a, b| Arc::ptr_eq(&a.cluster, &b.cluster))
            .count() as u64;
        Self {
            shown: PlanProgress::start(clusters),
            clusters,
            jobs: jobs.len().max(1) as u64,
            finished_jobs: 0,
        }
    }

    fn add_finished(&mut self, jobs: usize) {
        let before = self.finished_jobs * self.clusters / self.jobs;
        self.finished_jobs += jobs as u64;
        self.shown
            .advance(self.finished_jobs * self.clusters / self.jobs - before);
    }
}
