//! Notices an API server that has stopped answering. Watches do not: a hung server leaves them open and silent.

use std::time::Duration;

use super::Agent;

const INTERVAL: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(15);

pub async fn run(agent: &Agent) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        towline_render::heap::trim();
        // A read of its own state, which needs the server's storage and the agent's rights too.
        let problem =
            match tokio::time::timeout(PATIENCE, super::stock::Head::read(&agent.site.store)).await
            {
                Ok(Ok((_, head))) => {
                    // After a restore of etcd, a watch can wait for ever for a version that is now in the future.
                    if head.map(|head| head.stamp).unwrap_or_default()
                        != agent.stock.borrow().assignment.stamp
                    {
                        agent.head_differs.notify_one();
                    }
                    None
                }
                Ok(Err(error)) => Some(error.to_string()),
                Err(_) => Some(format!("no answer within {} s", PATIENCE.as_secs())),
            };
        let problem = problem
            .or_else(|| (!agent.fence.is_open()).then(|| "it cannot renew its Lease".to_owned()));
        let outage = problem
            .map(|problem| format!("the agent cannot use its API server: {problem}"))
            .unwrap_or_default();
        agent
            .outage
            .send_if_modified(|known| std::mem::replace(known, outage) != *known);
    }
}
