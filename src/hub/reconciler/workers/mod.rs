//! The child processes in which profiles' templates run. A template can take any time and any
//! memory, and only a process can be stopped wherever it is and give all of that back.
//!
//! This file is the hub's side, `child` is the worker's, and `protocol` is what they say.

mod child;
pub(super) mod protocol;

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub use child::serve_parent;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::Semaphore;
use towline_render::process;

use crate::error::{PlanningError, Result};

/// Beyond this many workers, one plan waits for the hub that stores their results.
const MAX_WORKERS_PER_PLAN: usize = 8;
/// There are workers for this many plans at once, so that a long plan leaves some for the others.
const CONCURRENT_PLANS: usize = 3;
/// A worker stops a job by itself after 22 s. This is for one that hangs altogether.
const MAX_SILENCE: Duration = Duration::from_secs(40);
/// A worker that has done no more than this holds little memory, and is kept for the next plan.
const MAX_WORK_BEFORE_RETIRING: Duration = Duration::from_millis(40);
const PIPE_BUFFER_BYTES: usize = 64 << 10;

/// This hub's workers. They are started as they are needed.
pub struct Workers {
    per_plan: usize,
    slots: Semaphore,
    idle: Mutex<Vec<Worker>>,
}

struct Worker {
    /// Dropping this kills the process.
    child: Child,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    time_worked: Duration,
}

impl Default for Workers {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let per_plan = cores.clamp(2, MAX_WORKERS_PER_PLAN);
        Self {
            per_plan,
            slots: Semaphore::new(CONCURRENT_PLANS * per_plan),
            idle: Mutex::default(),
        }
    }
}

impl Workers {
    /// How many requests one plan may have under way at once.
    pub fn per_plan(&self) -> usize {
        self.per_plan
    }

    fn lock_idle(&self) -> MutexGuard<'_, Vec<Worker>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has a worker answer the JSON of a [`protocol::Request`], and returns all that it said, even
    /// if it died meanwhile. Dropping the future kills the worker.
    pub async fn expand(&self, request: &[u8]) -> Result<Vec<u8>> {
        let _slot = self.slots.acquire().await;
        let mut worker = match self.take_idle() {
            Some(worker) => worker,
            None => Worker::start().map_err(|error| PlanningError::NoWorker(error.to_string()))?,
        };

        let began = Instant::now();
        let mut answer = Vec::new();
        match worker.exchange(request, &mut answer).await {
            Ok(()) => {
                worker.time_worked += began.elapsed();
                self.lock_idle().push(worker);
            }
            Err(_) => worker.stop().await,
        }
        Ok(answer)
    }

    /// Returns an idle worker that still runs, and drops those that do not.
    fn take_idle(&self) -> Option<Worker> {
        let mut idle = self.lock_idle();
        idle.retain_mut(|worker| matches!(worker.child.try_wait(), Ok(None)));
        idle.pop()
    }

    /// Ends the idle workers that may hold much memory.
    pub async fn retire_used(&self) {
        self.retire(|worker| worker.time_worked > MAX_WORK_BEFORE_RETIRING)
            .await;
    }

    pub async fn retire_all(&self) {
        self.retire(|_| true).await;
    }

    async fn retire(&self, is_chosen: impl Fn(&Worker) -> bool) {
        let chosen: Vec<_> = self
            .lock_idle()
            .extract_if(.., |worker| is_chosen(worker))
            .collect();
        for worker in chosen {
            worker.stop().await;
        }
    }
}

impl Worker {
    fn start() -> io::Result<Self> {
        let piped = process::spawn_piped(&mut process::own_subcommand("render-for-hub")?)?;
        Ok(Self {
            child: piped.child,
            stdin: piped.stdin,
            stdout: BufReader::with_capacity(PIPE_BUFFER_BYTES, piped.stdout),
            time_worked: Duration::ZERO,
        })
    }

    /// Sends a request, and adds the frames that come back to `answer`, up to the empty one.
    async fn exchange(&mut self, request: &[u8], answer: &mut Vec<u8>) -> io::Result<()> {
        let sending = async {
            self.stdin.write_u32(request.len() as u32).await?;
            self.stdin.write_all(request).await
        };
        tokio::time::timeout(MAX_SILENCE, sending).await??;
        while tokio::time::timeout(MAX_SILENCE, self.read_frame(answer)).await?? > 0 {}
        Ok(())
    }

    async fn read_frame(&mut self, answer: &mut Vec<u8>) -> io::Result<u32> {
        let length = self.stdout.read_u32().await?;
        answer.extend(length.to_be_bytes());
        (&mut self.stdout)
            .take(length.into())
            .read_to_end(answer)
            .await?;
        Ok(length)
    }

    async fn stop(mut self) {
        // It fails only if the process has ended already.
        _ = self.child.kill().await;
    }
}
