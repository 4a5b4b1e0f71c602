//! Rebuilds the agent's own Secrets from memory when they are deleted, damaged or put back to an older state.

use super::{Agent, identity, keeper, notice, persist};

/// Returns when the stored assignment had gone back, as after a restore of etcd. It has then been written again, and
/// all else that the agent believed of its cluster has to be read afresh.
pub async fn run(agent: &Agent) {
    let site = &agent.site;
    let mut stocks = agent.stock.subscribe();
    let mut others = site.monitor.watch_state(
        &site.seat.home,
        [identity::SECRET, notice::SECRET].map(str::to_owned),
    );
    let mut assignment = site
        .monitor
        .watch_state(&site.seat.home, keeper::secret_names(agent).await);
    loop {
        tokio::select! {
            changed = others.changed() => {
                for name in changed {
                    if name == identity::SECRET {
                        persist(|| identity::mend(agent)).await;
                    } else {
                        persist(|| notice::mend(agent)).await;
                    }
                }
                continue;
            }
            _ = stocks.changed() => {
                assignment = site.monitor.watch_state(&site.seat.home, keeper::secret_names(agent).await);
                continue;
            }
            _ = assignment.changed() => {}
            () = agent.head_differs.notified() => {}
        }
        if persist(|| keeper::mend(agent)).await {
            // The next start reads these from the cluster.
            persist(|| identity::edit(agent, |_| ())).await;
            persist(|| notice::mend(agent)).await;
            return;
        }
    }
}
