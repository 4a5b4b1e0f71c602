//! The corpus's lists of charts to render, each with the values to render it with.

use std::fs;
use std::path::PathBuf;

use super::corpus_path;

/// One row of a list of cases.
pub struct CorpusCase {
    pub name: String,
    pub archive: PathBuf,
    /// This is `None` for the chart's defaults.
    pub values_file: Option<PathBuf>,
}

impl CorpusCase {
    /// The second list has the charts that print random data, such as passwords and certificates.
    pub const LISTS: [&str; 2] = ["CASES.tsv", "CASES-random.tsv"];

    pub fn read_all_lists() -> Vec<Self> {
        Self::LISTS.into_iter().flat_map(Self::read_list).collect()
    }

    pub fn read_list(list: &str) -> Vec<Self> {
        let folder = corpus_path("charts");
        let text = fs::read_to_string(folder.join(list)).expect(list);
        let mut cases = Vec::new();
        for row in text.lines().skip(1) {
            let [name, archive, values] = row.split('\t').collect::<Vec<_>>()[..] else {
                panic!("{list} has a row without three columns: {row}")
            };
            cases.push(Self {
                name: name.to_owned(),
                archive: folder.join(archive),
                values_file: (values != "-").then(|| folder.join(values)),
            });
        }
        assert!(!cases.is_empty(), "{list} is empty");
        cases
    }
}
