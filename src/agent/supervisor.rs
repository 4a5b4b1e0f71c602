//! Owns the agent's long-lived tasks, so that none of them can end or panic unnoticed.
//!
//! A [`Task`] is something that the agent cannot do without: when one ends, all that run beside it
//! are cancelled. A [`Worker`] looks after one release: when one panics, it alone is restarted.
//! [`BackgroundTasks`] come and go with their owners, such as watches: when one panics, the
//! leader's term ends.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use towline_link::net::Retry;
use towline_model::ReleaseKey;

/// A task stopped in a way that only a bug explains. The supervisor has already logged it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TaskFailure {
    /// The panic's message is left out, since it may quote values and this text goes into statuses.
    #[error("the task \"{task}\" panicked")]
    Panicked { task: String },
    #[error("the task \"{task}\" ended unexpectedly")]
    Ended { task: String },
}

/// A named future for [`Supervisor::run`]. `T` says why the tasks should stop.
pub struct Task<'a, T> {
    name: &'static str,
    /// Resolves to `None` if the task was never meant to end.
    future: LocalBoxFuture<'a, Option<T>>,
}

impl<'a, T: 'a> Task<'a, T> {
    /// Makes a task that may end, and thereby stops the others.
    pub fn new(name: &'static str, future: impl Future<Output = T> + 'a) -> Self {
        Self {
            name,
            future: future.map(Some).boxed_local(),
        }
    }

    /// Makes a task that should run until it is cancelled. If it returns, that is a failure.
    pub fn endless(name: &'static str, future: impl Future<Output = ()> + 'a) -> Self {
        Self {
            name,
            future: future.map(|()| None).boxed_local(),
        }
    }

    async fn run(self) -> Result<T, TaskFailure> {
        catch_panic(self.name, self.future).await?.ok_or_else(|| {
            let task = self.name.to_owned();
            let failure = TaskFailure::Ended { task };
            tracing::error!("{failure}");
            failure
        })
    }
}

/// The work on one release.
pub trait Worker: Send + Sync + 'static {
    /// Does the work, and returns if none is left. After a panic it is called again.
    fn run(&self) -> impl Future<Output = ()> + Send;

    /// Shows the release as failed, after a panic in `run`.
    fn report_failure(&self, failure: &TaskFailure);
}

/// Runs a group of tasks, and the release workers that they start. Dropping it aborts the workers.
#[derive(Default)]
pub struct Supervisor {
    workers: RefCell<BTreeMap<ReleaseKey, AbortOnDropHandle<()>>>,
}

impl Supervisor {
    /// Runs `tasks` until the first of them ends, and then cancels the others and the workers.
    ///
    /// The tasks are polled within this future and are not spawned. They can therefore borrow, and
    /// dropping this future cancels them at once.
    pub async fn run<T>(&self, tasks: Vec<Task<'_, T>>) -> Result<T, TaskFailure> {
        let mut running: FuturesUnordered<_> = tasks.into_iter().map(Task::run).collect();
        let Some(first_end) = running.next().await else {
            return std::future::pending().await;
        };
        drop(running);
        self.workers.borrow_mut().clear();
        first_end
    }

    /// Spawns `worker` for a release, and aborts the one that the release had, wherever it stands.
    pub fn start_worker(&self, release: &ReleaseKey, worker: impl Worker) {
        let mut workers = self.workers.borrow_mut();
        let predecessor = workers.remove(release);
        if let Some(predecessor) = &predecessor {
            predecessor.abort();
        }

        let name = format!("worker for {release}");
        let handle = tokio::spawn(async move {
            // An abort takes effect at the next await, and two workers must never write at once.
            if let Some(predecessor) = predecessor {
                _ = predecessor.await;
            }
            restart_on_panic(&name, &worker).await;
        });
        workers.insert(release.clone(), AbortOnDropHandle::new(handle));
    }

    /// Forgets the worker of a release if it has finished, and returns whether it had.
    pub fn remove_finished_worker(&self, release: &ReleaseKey) -> bool {
        let mut workers = self.workers.borrow_mut();
        let is_finished = workers
            .get(release)
            .is_none_or(AbortOnDropHandle::is_finished);
        if is_finished {
            workers.remove(release);
        }
        is_finished
    }
}

/// Spawns tasks that last only as long as their owners, and reports a panic in any of them. Clones
/// report to the same place.
#[derive(Clone, Default)]
pub struct BackgroundTasks {
    failure: watch::Sender<Option<TaskFailure>>,
}

impl BackgroundTasks {
    /// Runs `task` until it returns, or until the handle is dropped.
    pub fn spawn(
        &self,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> AbortOnDropHandle<()> {
        let report = self.failure.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            if let Err(failure) = catch_panic(name, task).await {
                report.send_replace(Some(failure));
            }
        }))
    }

    /// Waits until one of the tasks has panicked.
    pub async fn wait_for_panic(&self) -> TaskFailure {
        let mut failures = self.failure.subscribe();
        loop {
            if let Some(failure) = failures.borrow_and_update().clone() {
                return failure;
            }
            // This cannot fail, because `self` holds a sender.
            _ = failures.changed().await;
        }
    }
}

async fn restart_on_panic(name: &str, worker: &impl Worker) {
    let mut backoff = Retry::new(Duration::from_secs(1), Duration::from_secs(30));
    while let Err(failure) = catch_panic(name, worker.run()).await {
        worker.report_failure(&failure);
        backoff.wait().await;
    }
}

async fn catch_panic<T>(name: &str, future: impl Future<Output = T>) -> Result<T, TaskFailure> {
    // A panic is as safe as a kill, because whatever runs next reads the cluster again.
    let outcome = AssertUnwindSafe(future).catch_unwind().await;
    outcome.map_err(|payload| {
        let task = name.to_owned();
        let failure = TaskFailure::Panicked { task };
        tracing::error!("{failure}: {}", panic_message(&*payload));
        failure
    })
}

fn panic_message(payload: &(dyn Any + Send)) -> &str {
    if let Some(message) = payload.downcast_ref::<String>() {
        message
    } else {
        payload.downcast_ref().copied().unwrap_or("no message")
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::sync::atomic::AtomicU32;
    use std::sync::atomic::Ordering::Relaxed;
    use std::sync::{Arc, Mutex};

    use tokio::time::sleep;

    use super::*;

    /// What the tasks of a test have done, in order.
    #[derive(Clone, Default)]
    struct Events(Arc<Mutex<Vec<String>>>);

    impl Events {
        fn push(&self, event: String) {
            self.0.lock().unwrap().push(event);
        }

        fn take(&self) -> Vec<String> {
            std::mem::take(&mut self.0.lock().unwrap())
        }

        /// Records its own start, and its cancellation.
        async fn run_until_cancelled(&self, name: &'static str) {
            struct OnDrop(Events, &'static str);
            impl Drop for OnDrop {
                fn drop(&mut self) {
                    self.0.push(format!("{} cancelled", self.1));
                }
            }
            self.push(format!("{name} started"));
            let _on_drop = OnDrop(self.clone(), name);
            pending().await
        }
    }

    /// Panics a given number of times, and then runs until it is cancelled.
    struct TestWorker {
        name: &'static str,
        panics_left: AtomicU32,
        events: Events,
    }

    impl Worker for TestWorker {
        async fn run(&self) {
            if self.panics_left.load(Relaxed) > 0 {
                self.panics_left.fetch_sub(1, Relaxed);
                panic!("a bug that quotes a password");
            }
            self.events.run_until_cancelled(self.name).await;
        }

        fn report_failure(&self, failure: &TaskFailure) {
            self.events.push(failure.to_string());
        }
    }

    fn worker(name: &'static str, panics: u32, events: &Events) -> TestWorker {
        TestWorker {
            name,
            panics_left: AtomicU32::new(panics),
            events: events.clone(),
        }
    }

    fn key(name: &str) -> ReleaseKey {
        ReleaseKey::parse("ns", name).unwrap()
    }

    /// The clock is paused, so this returns as soon as the spawned tasks have nothing to do.
    async fn settle() {
        sleep(Duration::from_secs(600)).await;
    }

    #[tokio::test(start_paused = true)]
    async fn the_first_task_to_end_is_named_and_stops_all_others() {
        let task = || "subject".to_owned();
        let cases = [
            (
                "it returns a value",
                Task::new("subject", settle().map(|()| 7)),
                Ok(7),
            ),
            (
                "it should never return",
                Task::endless("subject", settle()),
                Err(TaskFailure::Ended { task: task() }),
            ),
            (
                "it panics",
                Task::endless("subject", settle().map(|()| panic!("a bug"))),
                Err(TaskFailure::Panicked { task: task() }),
            ),
        ];
        for (case, subject, expected) in cases {
            let events = Events::default();
            let supervisor = Supervisor::default();
            supervisor.start_worker(&key("web"), worker("worker", 0, &events));
            let sibling = Task::endless("sibling", events.run_until_cancelled("sibling"));

            let outcome = supervisor.run(vec![sibling, subject]).await;

            assert_eq!(outcome, expected, "{case}");
            assert_eq!(events.take().pop().unwrap(), "sibling cancelled", "{case}");
            settle().await;
            assert_eq!(events.take(), ["worker cancelled"], "{case}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn dropping_the_supervisor_cancels_tasks_at_once_and_aborts_workers() {
        let events = Events::default();
        let supervisor = Supervisor::default();
        supervisor.start_worker(&key("web"), worker("worker", 0, &events));
        settle().await;
        let task = Task::<()>::endless("task", events.run_until_cancelled("task"));

        assert_eq!(supervisor.run(vec![task]).now_or_never(), None);
        assert_eq!(
            events.take(),
            ["worker started", "task started", "task cancelled"]
        );

        drop(supervisor);
        settle().await;
        assert_eq!(events.take(), ["worker cancelled"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_worker_that_panics_fails_and_is_retried_while_the_others_go_on() {
        let events = Events::default();
        let supervisor = Supervisor::default();
        supervisor.start_worker(&key("db"), worker("db", 0, &events));
        settle().await;

        supervisor.start_worker(&key("web"), worker("web", 2, &events));
        settle().await;

        let failure = "the task \"worker for ns/web\" panicked";
        assert_eq!(
            events.take(),
            ["db started", failure, failure, "web started"]
        );
        assert!(!supervisor.remove_finished_worker(&key("web")));
    }

    #[tokio::test(start_paused = true)]
    async fn a_background_task_is_reported_only_if_it_panics() {
        let background = BackgroundTasks::default();
        let _finished = background.spawn("finished", async {});
        drop(background.spawn("cancelled", pending()));
        settle().await;
        assert_eq!(background.wait_for_panic().now_or_never(), None);

        let _broken = background.spawn("broken", async { panic!("a bug") });

        let task = "broken".to_owned();
        assert_eq!(
            background.wait_for_panic().await,
            TaskFailure::Panicked { task }
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_worker_starts_only_after_the_old_one_has_stopped() {
        let events = Events::default();
        let supervisor = Supervisor::default();
        for name in ["old", "new"] {
            supervisor.start_worker(&key("web"), worker(name, 0, &events));
            settle().await;
        }
        assert_eq!(
            events.take(),
            ["old started", "old cancelled", "new started"]
        );
    }
}
