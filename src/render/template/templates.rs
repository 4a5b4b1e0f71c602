//! A set of parsed templates, with the functions that they may call. [`Templates::render`] is in
//! the `run` module.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;

use super::parse::{self, ParsedSource};
use super::syntax::{Callee, Callees, Definitions, SourceFile, Template};
use super::{ExtraFunction, Param, Result, Text, builtins, codecs, limits, sprig};

/// Named templates that can call one another, such as all the templates of a chart.
pub struct Templates {
    pub(super) callees: Callees,
    /// The caller's own functions. [`Callee::Extra`] holds an index into this list.
    pub(super) extras: Vec<ExtraFunction>,
    pub(super) definitions: Definitions,
    /// Each text that `tpl` has parsed, since charts pass it the same text many times.
    pub(super) tpl_cache: RefCell<HashMap<Text, Rc<ParsedSource>>>,
    /// Whether a missing map key is an error, as with Go's option `missingkey=error`.
    pub(super) is_strict: bool,
}

impl Templates {
    /// Makes an empty set that has the functions of Go, Sprig and Helm, and `extras`.
    pub fn new(extras: Vec<ExtraFunction>) -> Self {
        Self {
            callees: all_callees(&extras),
            extras,
            definitions: Definitions::default(),
            tpl_cache: RefCell::default(),
            is_strict: false,
        }
    }

    /// Lists the name and the parameters of each function, aliases included. It leaves out the
    /// extras, and `and`, `or`, `include` and `tpl`, which the interpreter runs itself.
    pub fn signatures(&self) -> impl Iterator<Item = (&str, &'static [Param])> {
        self.callees.iter().filter_map(|(name, callee)| {
            let Callee::Function(function) = callee else {
                return None;
            };
            Some((str::from_utf8(name).ok()?, function.params))
        })
    }

    /// Parses a file, and adds it under `name` along with the templates that it defines.
    pub fn add(&mut self, name: &str, text: Text) -> Result<()> {
        limits::set_current_file(name);
        let source = SourceFile {
            name: name.to_owned(),
            text,
        };
        let parsed = parse::parse(source, &self.callees)?;

        for (defined_name, template) in parsed.definitions {
            self.define(defined_name, template);
        }
        self.define(name.into(), parsed.main);
        Ok(())
    }

    /// As in Go, a later definition replaces an earlier one, unless the later one is blank.
    fn define(&mut self, name: Text, template: Rc<Template>) {
        if !template.is_blank || !self.definitions.contains_key(&name) {
            self.definitions.insert(name, template);
        }
    }
}

/// Builds the table of function names. An extra replaces a standard function of the same name.
fn all_callees(extras: &[ExtraFunction]) -> Callees {
    let tables = [builtins::FUNCTIONS, codecs::FUNCTIONS]
        .into_iter()
        .chain(sprig::TABLES.iter().copied());

    let mut callees = Callees::default();
    callees.insert(b"and", Callee::And);
    callees.insert(b"or", Callee::Or);
    callees.insert(b"include", Callee::Include);
    callees.insert(b"tpl", Callee::Tpl);
    for function in tables.flatten() {
        callees.insert(function.name.as_bytes(), Callee::Function(function));
    }
    for (index, extra) in extras.iter().enumerate() {
        callees.insert(extra.name.as_bytes(), Callee::Extra(index));
    }
    for (alias, name) in sprig::ALIASES {
        callees.insert(alias.as_bytes(), callees[name.as_bytes()]);
    }
    callees
}
