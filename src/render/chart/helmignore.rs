//! The rules of a chart's `.helmignore`, which resemble those of `.gitignore` but are not the same.

use glob::{MatchOptions, Pattern};

use super::error::LoadError;

/// Helm always ignores the hidden files in `templates/`.
const BUILT_IN_RULE: &str = "templates/.?*";

/// The rules that say which files of a folder are no part of the chart.
pub struct IgnoreRules(Vec<IgnoreRule>);

impl IgnoreRules {
    /// Parses the text of `.helmignore`, and adds Helm's built-in rule.
    pub fn parse(text: &str) -> Result<Self, LoadError> {
        let lines = text
            .trim_start_matches('\u{FEFF}')
            .lines()
            .chain([BUILT_IN_RULE]);
        let mut rules = Vec::new();
        for (line, number) in lines.map(str::trim).zip(1..) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let rule =
                IgnoreRule::parse(line).ok_or(LoadError::InvalidIgnorePattern { line: number })?;
            rules.push(rule);
        }
        Ok(Self(rules))
    }

    /// Returns whether any rule excludes the file or folder at this path within the chart.
    pub fn ignores(&self, path: &str, is_folder: bool) -> bool {
        self.0.iter().any(|rule| rule.ignores(path, is_folder))
    }
}

/// One line of `.helmignore`.
struct IgnoreRule {
    pattern: Pattern,
    /// A pattern with a slash in it is matched against the whole path, and any other against the
    /// last part of the path.
    matches_whole_path: bool,
    /// The line ends in `/`.
    matches_only_folders: bool,
    /// The line starts with `!`.
    is_negated: bool,
}

impl IgnoreRule {
    fn parse(line: &str) -> Option<Self> {
        if line.contains("**") {
            return None;
        }
        let path = line.trim_start_matches('!').trim_end_matches('/');
        // Go negates a character class with `^`, and the `glob` crate with `!`.
        let glob = path.trim_start_matches('/').replace("[^", "[!");
        Some(Self {
            pattern: Pattern::new(&glob).ok()?,
            matches_whole_path: path.contains('/'),
            matches_only_folders: line.ends_with('/'),
            is_negated: line.starts_with('!'),
        })
    }

    fn ignores(&self, path: &str, is_folder: bool) -> bool {
        let compared = if self.matches_whole_path {
            path
        } else {
            path.rsplit('/').next().unwrap_or(path)
        };
        let options = MatchOptions {
            require_literal_separator: true,
            ..MatchOptions::new()
        };
        let is_match = (is_folder || !self.matches_only_folders)
            && self.pattern.matches_with(compared, options);

        // In Helm, `!pattern` does not bring files back. It ignores all that do not match.
        if self.is_negated { !is_match } else { is_match }
    }
}
