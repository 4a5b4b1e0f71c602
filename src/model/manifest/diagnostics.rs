//! What is wrong with one file.

use std::cell::RefCell;
use std::fmt::Display;

use towline_render::yaml;

use super::Problem;
use crate::text::one_line;

/// Past this, a file is simply the wrong file, and further findings only cost memory.
pub const MAX_FINDINGS: usize = 1_000;

/// The problems and warnings of one file.
pub struct Diagnostics {
    pub(super) file: String,
    pub(super) problems: RefCell<Vec<Problem>>,
    pub(super) warnings: RefCell<Vec<Problem>>,
    /// For the file, and for all the values in it.
    pub budget: RefCell<yaml::Budget>,
}

impl Diagnostics {
    pub fn new(file: &str) -> Self {
        Self {
            file: one_line(file, 300),
            problems: RefCell::default(),
            warnings: RefCell::default(),
            budget: RefCell::default(),
        }
    }

    pub fn refuse(&self, line: usize, field: &str, message: impl Display) {
        self.record(&self.problems, line, field, message);
    }

    pub(super) fn record(
        &self,
        list: &RefCell<Vec<Problem>>,
        line: usize,
        field: &str,
        message: impl Display,
    ) {
        let mut list = list.borrow_mut();
        if list.len() < MAX_FINDINGS {
            list.push(Problem {
                file: self.file.clone(),
                line,
                field: field.to_owned(),
                message: message.to_string(),
            });
        }
    }

    pub fn drain_into(self, problems: &mut Vec<Problem>, warnings: &mut Vec<Problem>) {
        let mut found = self.problems.into_inner();
        found.sort_by_key(|problem| problem.line);
        problems.extend(found);
        warnings.extend(self.warnings.into_inner());
    }
}
