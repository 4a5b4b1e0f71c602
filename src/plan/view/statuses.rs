//! The statuses that the hub keeps for one cluster.

use std::sync::Arc;

use towline_model::{ReleaseKey, ReleaseStatus, ReleaseStatuses, Report};

type Entry = Arc<(ReleaseKey, ReleaseStatus)>;

/// A map from each release to its last reported status. Copies share their entries, so a report
/// about one release copies and compares nothing of the others.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SharedStatuses {
    /// The entries are sorted by key.
    entries: Vec<Entry>,
}

impl SharedStatuses {
    fn position(&self, key: &ReleaseKey) -> Result<usize, usize> {
        self.entries.binary_search_by(|entry| entry.0.cmp(key))
    }

    pub fn get(&self, key: &ReleaseKey) -> Option<&ReleaseStatus> {
        let index = self.position(key).ok()?;
        Some(&self.entries[index].1)
    }

    pub fn contains_key(&self, key: &ReleaseKey) -> bool {
        self.position(key).is_ok()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Returns the entries in the order of their keys.
    pub fn iter(&self) -> impl Iterator<Item = (&ReleaseKey, &ReleaseStatus)> {
        self.entries.iter().map(|entry| (&entry.0, &entry.1))
    }

    /// Returns the statuses in the order of their keys.
    pub fn values(&self) -> impl Iterator<Item = &ReleaseStatus> {
        self.entries.iter().map(|entry| &entry.1)
    }

    /// Sets a release's status. An entry that is equal already stays shared.
    pub fn insert(&mut self, key: ReleaseKey, status: ReleaseStatus) {
        match self.position(&key) {
            Ok(index) if self.entries[index].1 == status => {}
            Ok(index) => self.entries[index] = Arc::new((key, status)),
            Err(index) => self.entries.insert(index, Arc::new((key, status))),
        }
    }

    pub fn remove(&mut self, key: &ReleaseKey) {
        if let Ok(index) = self.position(key) {
            self.entries.remove(index);
        }
    }

    /// Returns the statuses after a report that arrives at `now`. A complete report replaces them
    /// all, and any other changes only those that it names.
    pub fn after_report(&self, report: &Report, now: i64) -> Self {
        let mut after = self.clone();
        if report.is_complete {
            after
                .entries
                .retain(|entry| report.releases.contains_key(&entry.0));
        }
        for key in &report.gone {
            after.remove(key);
        }
        for (key, reported) in &report.releases {
            let status = reported.clone().with_history(self.get(key), now);
            after.insert(key.clone(), status);
        }
        after
    }

    /// Returns each release whose status differs from the one in `old`, with its status here.
    pub fn changes_since<'a>(
        &'a self,
        old: &'a Self,
    ) -> Vec<(&'a ReleaseKey, Option<&'a ReleaseStatus>)> {
        let mut changes = Vec::new();
        let mut old_entries = old.entries.iter().peekable();
        for entry in &self.entries {
            if old_entries.next_if(|old| Arc::ptr_eq(old, entry)).is_some() {
                continue;
            }
            while let Some(gone) = old_entries.next_if(|old| old.0 < entry.0) {
                changes.push((&gone.0, None));
            }
            if old_entries.next_if(|old| old.0 == entry.0) != Some(entry) {
                changes.push((&entry.0, Some(&entry.1)));
            }
        }
        changes.extend(old_entries.map(|gone| (&gone.0, None)));
        changes
    }
}

impl From<ReleaseStatuses> for SharedStatuses {
    fn from(statuses: ReleaseStatuses) -> Self {
        Self {
            entries: statuses.into_iter().map(Arc::new).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads words such as `a1`, which is the release `a` at generation 1.
    fn statuses(words: &str) -> ReleaseStatuses {
        let entry = |word: &str| {
            let (name, generation) = word.split_at(1);
            let status = serde_json::json!({
                "profile": "p",
                "generation": generation.parse::<u64>().unwrap(),
                "state": "Applied",
                "health": "Healthy",
                "message": "",
                "findings": [],
            });
            let key = ReleaseKey::parse("ns", name).unwrap();
            (key, serde_json::from_value(status).unwrap())
        };
        words.split_whitespace().map(entry).collect()
    }

    #[test]
    fn a_report_changes_only_what_it_says() {
        for (case, is_complete, reported, gone, expected, changed) in [
            ("one release", false, "d2", "", "b1 d2 f1", "d"),
            ("no news", false, "d1", "", "b1 d1 f1", ""),
            (
                "new ones",
                false,
                "a1 e1 g1",
                "",
                "a1 b1 d1 e1 f1 g1",
                "a e g",
            ),
            ("the ends go", false, "", "b1 f1 x1", "d1", "-b -f"),
            ("gone and back", false, "d1", "d1", "b1 d1 f1", ""),
            ("the same whole", true, "b1 d1 f1", "", "b1 d1 f1", ""),
            ("another whole", true, "c1 f2", "", "c1 f2", "-b c -d f"),
            ("an empty whole", true, "", "", "", "-b -d -f"),
        ] {
            let before = SharedStatuses::from(statuses("b1 d1 f1"));
            let report = Report {
                is_complete,
                releases: statuses(reported),
                gone: statuses(gone).into_keys().collect(),
                ..Report::default()
            };
            let after = before.after_report(&report, 0);
            assert_eq!(after, statuses(expected).into(), "{case}");

            let mut changes = Vec::new();
            for (key, status) in after.changes_since(&before) {
                let sign = if status.is_some() { "" } else { "-" };
                changes.push(format!("{sign}{}", key.name));
            }
            assert_eq!(changes.join(" "), changed, "{case}");
        }
    }
}
