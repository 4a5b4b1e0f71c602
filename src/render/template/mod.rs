//! Go's `text/template`, with the functions of Sprig and Helm. A template is untrusted: parse and run it inside
//! [`limits::confine`].

mod builtins;
mod error;
mod format;
mod formats;
mod function;
mod heap;
pub mod limits;
mod parse;
mod profile;
mod run;
mod sprig;
mod syntax;
mod value;

use std::cell::RefCell;
use std::rc::Rc;

pub use error::{Cause, Error, Result};
use foldhash::HashMap;
pub use formats::{json, to_yaml};
pub(crate) use function::function;
pub use function::{Arg, Function, Int64, Param};
pub use heap::tune_for_one_render;
pub use profile::ProfileTemplates;
pub use sprig::base_name;
use syntax::{Callee, Source, Template};
pub use value::*;

/// A function that the caller supplies, such as `lookup`.
pub struct Extra {
    pub name: &'static str,
    pub params: &'static [Param],
    pub call: Box<ExtraCall>,
}

type ExtraCall = dyn Fn(&[Value]) -> Result<Value>;
type Definitions = HashMap<Text, Rc<Template>>;

/// Templates that can call one another.
pub struct Templates {
    callees: HashMap<&'static [u8], Callee>,
    extras: Vec<Extra>,
    definitions: Definitions,
    /// What `tpl` has been given so far.
    snippets: RefCell<HashMap<Text, Rc<parse::Parsed>>>,
    /// As with Go's `missingkey=error`.
    is_strict: bool,
}

impl Templates {
    pub fn new(extras: Vec<Extra>) -> Self {
        let special = [
            ("and", Callee::And),
            ("or", Callee::Or),
            ("include", Callee::Include),
            ("tpl", Callee::Tpl),
        ];
        let tables = [builtins::FUNCTIONS, formats::FUNCTIONS]
            .into_iter()
            .chain(sprig::TABLES.iter().copied());
        let plain = || {
            tables
                .clone()
                .flatten()
                .map(|function| (function.name, Callee::Plain(function)))
        };
        let supplied = extras
            .iter()
            .enumerate()
            .map(|(index, extra)| (extra.name, Callee::Extra(index)));
        let mut callees: HashMap<_, _> = special
            .into_iter()
            .chain(plain())
            .chain(supplied)
            .map(|(name, callee)| (name.as_bytes(), callee))
            .collect();
        for (alias, name) in sprig::ALIASES {
            callees.insert(alias.as_bytes(), callees[name.as_bytes()]);
        }
        Self {
            callees,
            extras,
            definitions: Definitions::default(),
            snippets: RefCell::default(),
            is_strict: false,
        }
    }

    /// Of Go's, Sprig's and Helm's plain functions, under each of their names.
    pub fn signatures(&self) -> impl Iterator<Item = (&str, &'static [Param])> {
        self.callees
            .iter()
            .filter_map(|(name, callee)| match callee {
                Callee::Plain(function) => Some((str::from_utf8(name).ok()?, function.params)),
                _ => None,
            })
    }

    /// Adds a file and what it defines. A later definition replaces an earlier one, unless it is blank.
    pub fn add(&mut self, name: &str, text: Text) -> Result<()> {
        limits::working_on(name);
        let parsed = parse::parse(
            Source {
                name: name.to_owned(),
                text,
            },
            &self.callees,
        )?;
        for (name, template) in parsed
            .definitions
            .into_iter()
            .chain([(name.into(), parsed.main)])
        {
            if !template.is_blank || !self.definitions.contains_key(&name) {
                self.definitions.insert(name, template);
            }
        }
        Ok(())
    }

    /// As Helm does, this deletes every `<no value>` from the result.
    pub fn render(&self, name: &str, data: Value) -> Result<Vec<u8>> {
        limits::working_on(name);
        run::render(self, name.as_bytes(), data).map_err(|error| {
            if error.is_placed() {
                error
            } else {
                error.at(name)
            }
        })
    }
}

#[cfg(test)]
mod tests;
