//! Reads the lists that a registry sends in pages: a repository's tags, and a manifest's referrers.

use std::collections::{BTreeSet, HashSet};

use reqwest::header::LINK;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use towline_model::Digest;
use url::Url;

use super::client::{RegistryClient, resolve_url};
use super::error::Error;
use super::manifest::Descriptor;
use crate::http::{HttpError, Request};

/// ECR and Distribution refuse to send more.
const TAGS_PER_PAGE: &str = "1000";
const MAX_PAGES: usize = 1_000;
const MAX_LIST_BYTES: usize = 32 << 20;

#[derive(Deserialize)]
struct TagsPage {
    tags: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct ReferrersPage {
    manifests: Option<Vec<Descriptor>>,
}

impl RegistryClient {
    /// Lists the repository's tags. A repository that does not exist has none.
    pub async fn tags(&self) -> Result<BTreeSet<String>, Error> {
        let mut first_url = self.url(&["tags", "list"]);
        first_url.query_pairs_mut().append_pair("n", TAGS_PER_PAGE);
        let mut pages = Pages::new(self, first_url.clone());
        let mut first_page = pages.fetch(first_url.clone()).await;
        // A registry may have a lower limit on `n`, or refuse the parameter altogether.
        if let Err(error) = &first_page
            && error.is_rejection()
            && !error.is_not_found()
        {
            first_url.set_query(None);
            first_page = pages.fetch(first_url.clone()).await;
        }
        let mut page: TagsPage = match first_page {
            Err(error) if error.is_not_found() => return Ok(BTreeSet::new()),
            result => result?,
        };

        let mut tags = BTreeSet::new();
        loop {
            let listed = page.tags.unwrap_or_default();
            let last_new_tag = listed.last().filter(|tag| !tags.contains(*tag)).cloned();
            tags.extend(listed);

            if pages.has_seen_link {
                match pages.follow_link().await? {
                    Some(next) => page = next,
                    None => return Ok(tags),
                }
                continue;
            }

            // `Link` is optional, so there may be more after the last tag. A registry that pages
            // only by its own links rejects the question, and one with no paging repeats itself.
            let Some(last) = last_new_tag else {
                return Ok(tags);
            };
            let mut url = first_url.clone();
            url.query_pairs_mut().append_pair("last", &last);
            page = match pages.fetch(url).await {
                Err(error) if error.is_rejection() => return Ok(tags),
                result => result?,
            };
        }
    }

    /// Lists the manifests that refer to `subject`. It fails if the registry lacks this API.
    pub async fn referrers(&self, subject: Digest) -> Result<Vec<Descriptor>, Error> {
        let url = self.url(&["referrers", &subject.to_string()]);
        let mut pages = Pages::new(self, url.clone());
        let mut next_page: Option<ReferrersPage> = Some(pages.fetch(url).await?);
        let mut referrers = Vec::new();
        while let Some(page) = next_page {
            referrers.extend(page.manifests.unwrap_or_default());
            next_page = pages.follow_link().await?;
        }
        Ok(referrers)
    }
}

/// Fetches the pages of one list, within the limits on all of them together.
struct Pages<'a> {
    client: &'a RegistryClient,
    first_url: Url,
    visited: HashSet<Url>,
    bytes_left: usize,
    /// Where the last page said that the next one is.
    next_url: Option<Url>,
    has_seen_link: bool,
}

impl<'a> Pages<'a> {
    fn new(client: &'a RegistryClient, first_url: Url) -> Self {
        Self {
            client,
            first_url,
            visited: HashSet::new(),
            bytes_left: MAX_LIST_BYTES,
            next_url: None,
            has_seen_link: false,
        }
    }

    async fn fetch<T: DeserializeOwned>(&mut self, url: Url) -> Result<T, Error> {
        let too_long = Error::ListTooLong {
            pages: MAX_PAGES,
            bytes: MAX_LIST_BYTES,
        };
        if self.visited.len() >= MAX_PAGES {
            return Err(too_long);
        }
        self.visited.insert(url.clone());

        let mut response = self.client.send(Request::get(url)).await?;
        let body = match response.read_document(self.bytes_left).await {
            Err(HttpError::TooLarge { .. }) => return Err(too_long),
            result => result?,
        };
        self.bytes_left -= body.len();

        let link = response.all_headers(LINK).find_map(next_link);
        self.next_url = link.and_then(|link| resolve_url(&response.url, link));
        self.has_seen_link |= self.next_url.is_some();
        serde_json::from_slice(&body).map_err(|_| Error::NotAList)
    }

    /// Fetches the page that the last one links to. Returns `None` if there is no link, or if it
    /// leads back to a page that has been read.
    async fn follow_link<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Error> {
        let Some(url) = self
            .next_url
            .take()
            .filter(|url| !self.visited.contains(url))
        else {
            return Ok(None);
        };
        let mut at_known_path = self.first_url.clone();
        at_known_path.set_query(url.query());

        let has_query = url.query().is_some();
        match self.fetch(url).await {
            // Behind a proxy or on a port of its own, Nexus links to a path that is valid only
            // elsewhere. Its query is right.
            Err(_) if has_query && !self.visited.contains(&at_known_path) => {
                self.fetch(at_known_path).await.map(Some)
            }
            result => result.map(Some),
        }
    }
}

/// Returns the target of the link to the next page. As in oras-go, a link that names no relation
/// counts as that.
fn next_link(header: &str) -> Option<&str> {
    header.split('<').skip(1).find_map(|link| {
        let (target, parameters) = link.split_once('>')?;
        let relations = parameters.split([';', ',']).find_map(|parameter| {
            let (name, value) = parameter.split_once('=')?;
            name.trim().eq_ignore_ascii_case("rel").then_some(value)
        });
        let is_next = relations.is_none_or(|relations| {
            let mut relations = relations.split(['"', ' ']);
            relations.any(|relation| relation.eq_ignore_ascii_case("next"))
        });
        is_next.then_some(target)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_link_to_the_next_page_is_found() {
        for (header, expected) in [
            (
                r#"</l?last=a,b;c&n=1>; rel="next""#,
                Some("/l?last=a,b;c&n=1"),
            ),
            (
                "<https://a.example/l>;REL=next",
                Some("https://a.example/l"),
            ),
            (
                r#"<a>; rel="prev", <b>; title="t"; rel="last next""#,
                Some("b"),
            ),
            ("<a>", Some("a")),
            (r#"<a>; rel="prev""#, None),
            ("<a", None),
            ("", None),
        ] {
            assert_eq!(next_link(header), expected, "{header}");
        }
    }
}
