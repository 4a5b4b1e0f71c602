//! The one place that sees the hub's background tasks end or panic.
//!
//! The hub cannot work without any of its permanent tasks, so it stops when one of them ends. A
//! worker serves one link, chart or request, and its panic is logged and affects nothing else.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio::task::{JoinHandle, JoinSet};

/// Owns the permanent tasks. Dropping it aborts them.
#[derive(Default)]
pub struct Supervisor {
    tasks: JoinSet<()>,
}

impl Supervisor {
    /// Starts a task that is meant to run until the hub stops.
    pub fn spawn(&mut self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(log_panic(name, task));
    }

    /// Waits until a permanent task returns or panics, and gives the error to stop the hub with.
    pub async fn wait_for_failure(&mut self) -> anyhow::Error {
        self.tasks.join_next().await;
        anyhow::anyhow!("a part of the hub has crashed; please report this")
    }

    /// Aborts the permanent tasks, and waits until they have stopped.
    pub async fn shutdown(&mut self) {
        self.tasks.shutdown().await;
    }
}

/// Starts a task that may end. The caller aborts it if it is no longer needed.
pub fn spawn_worker(
    name: &'static str,
    task: impl Future<Output = ()> + Send + 'static,
) -> JoinHandle<()> {
    tokio::spawn(log_panic(name, task))
}

// An `async fn` would store `task` twice, and there is one such task for each connected agent.
fn log_panic(name: &'static str, task: impl Future<Output = ()>) -> impl Future<Output = ()> {
    AssertUnwindSafe(task).catch_unwind().map(move |outcome| {
        if outcome.is_err() {
            tracing::error!("the hub's task \"{name}\" has panicked");
        }
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_permanent_task_that_returns_or_panics_is_a_failure() {
        for (case, task, is_failure) in [
            ("it keeps running", std::future::pending().boxed(), false),
            ("it returns", async {}.boxed(), true),
            ("it panics", async { panic!("on purpose") }.boxed(), true),
        ] {
            let mut supervisor = Supervisor::default();
            supervisor.spawn("test", task);

            let failure =
                tokio::time::timeout(Duration::from_secs(60), supervisor.wait_for_failure()).await;

            assert_eq!(failure.is_ok(), is_failure, "{case}");
        }
    }
}
