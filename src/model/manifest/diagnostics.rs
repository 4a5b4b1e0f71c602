//! Collects the problems and warnings of one file while it is decoded.

use std::cell::RefCell;
use std::fmt::Display;

use towline_render::yaml;

use super::error::Problem;
use crate::text::one_line;

/// The most problems, and the most warnings, that are kept for one file. A file with more is simply
/// the wrong file, and the rest would only cost memory.
pub const MAX_DIAGNOSTICS: usize = 1_000;

/// Whether a diagnostic makes decoding fail.
#[derive(Clone, Copy)]
pub enum Severity {
    Error,
    Warning,
}

/// The state that all the fields of one file share.
pub struct Diagnostics {
    file: String,
    problems: RefCell<Vec<Problem>>,
    warnings: RefCell<Vec<Problem>>,
    /// The file and all the `values` strings in it count against this one budget.
    pub yaml_budget: RefCell<yaml::Budget>,
}

impl Diagnostics {
    /// Starts with no diagnostics, for the file with this name.
    pub fn new(file: &str) -> Self {
        Self {
            file: one_line(file, 300),
            problems: RefCell::default(),
            warnings: RefCell::default(),
            yaml_budget: RefCell::default(),
        }
    }

    /// Returns the file's name, made safe to print.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// Records a diagnostic about the field at `path`, which is empty for a whole document.
    pub fn record(&self, severity: Severity, line: usize, path: &str, message: impl Display) {
        let mut list = match severity {
            Severity::Error => self.problems.borrow_mut(),
            Severity::Warning => self.warnings.borrow_mut(),
        };
        if list.len() < MAX_DIAGNOSTICS {
            list.push(Problem {
                file: self.file.clone(),
                line,
                field: path.to_owned(),
                message: message.to_string(),
            });
        }
    }

    /// Removes and returns the errors, sorted by line.
    pub fn take_problems(&self) -> Vec<Problem> {
        let mut problems = self.problems.take();
        problems.sort_by_key(|problem| problem.line);
        problems
    }

    /// Removes and returns the warnings, in the order in which they were recorded.
    pub fn take_warnings(&self) -> Vec<Problem> {
        self.warnings.take()
    }
}
