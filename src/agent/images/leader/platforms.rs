//! Finds out which platforms the site's nodes have.

use std::collections::BTreeSet;

use kube::api::ListParams;
use kube::core::{ListMeta, Request};
use serde::Deserialize;
use towline_model::Platform;

use crate::release::{Error, Result, Site, call_api};

const PAGE_SIZE: u32 = 20;

#[derive(Deserialize)]
struct NodeList {
    metadata: ListMeta,
    items: Vec<Node>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Node {
    status: NodeStatus,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    node_info: NodeInfo,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    operating_system: String,
    architecture: String,
}

/// Returns the platforms of the Linux nodes, since only those can have a mirror. If the agent sees
/// none, it returns its own.
pub async fn list_platforms(site: &Site) -> Result<Vec<Platform>> {
    let mut platforms = match list_node_platforms(site).await {
        Err(error) if error.is_forbidden() => BTreeSet::new(),
        listed => listed?,
    };
    if platforms.is_empty() {
        platforms.insert(Platform::own());
    }
    Ok(platforms.into_iter().collect())
}

async fn list_node_platforms(site: &Site) -> Result<BTreeSet<Platform>> {
    let action = || "cannot list the nodes".to_owned();
    let mut platforms = BTreeSet::new();
    let mut params = ListParams::default().limit(PAGE_SIZE);
    loop {
        let request = Request::new("/api/v1/nodes").list(&params);
        let request = request.map_err(|error| Error::new(action(), error))?;
        let page: NodeList = call_api(action, site.api.client.request(request)).await?;
        for info in page.items.into_iter().map(|node| node.status.node_info) {
            if info.operating_system != "windows" {
                platforms.extend(format!("linux/{}", info.architecture).parse());
            }
        }
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(platforms),
        }
    }
}
