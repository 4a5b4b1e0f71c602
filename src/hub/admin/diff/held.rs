//! The previews of `resume --dry-run`. The hub does not know what it once sent to a held cluster,
//! so only the agent can say what the present assignment would change there.

use towline_link::wire::v1::ReleaseChange;
use towline_model::{ClusterName, Plan};
use towline_plan::PlanOutline;

use super::prefetch::Prefetched;
use super::previews::PreviewSorter;
use crate::error::Result;
use crate::hub::Hub;
use crate::reconciler::{Change, PlanRef};

/// How many agents one dry run asks at most.
const MAX_CLUSTERS: usize = 200;

/// Asks the connected ones among the `held` clusters about each release that `change` assigns to
/// them. The change is not committed.
pub async fn preview_held_clusters(
    hub: &Hub,
    change: Change,
    held: &[ClusterName],
) -> Result<Vec<ReleaseChange>> {
    let mut rows: Vec<_> = held.iter().filter_map(|name| change.tx.row(name)).collect();
    rows.retain(|row| hub.connectivity.is_connected(&row.cluster));
    rows.truncate(MAX_CLUSTERS);

    // Agents may take a minute to answer, which is too long to hold the write lock.
    let planning = change.planning.clone();
    drop(change);

    let nothing = PlanOutline::of(&Plan::default());
    let mut sorter = PreviewSorter::new(&hub.connectivity, MAX_CLUSTERS);
    for row in rows {
        let plan = planning.whole_plan(&PlanRef::from(&*row.plan)).await?;
        let differences = nothing.differences(&PlanOutline::of(&plan), &plan);
        sorter.add_cluster(&row.cluster, &plan, differences);
    }
    sorter.ask_agents(hub, &Prefetched::default()).await
}
