//! The `--set` family: `a.b[0].c=1,d={x,y}`.

use crate::chart::Error;
use crate::template::{Map, Value, json};

const MAX_INDEX: usize = 65536;
const MAX_DOTS: usize = 30;
const MAX_STEPS: usize = 100;

#[derive(Clone, Copy)]
pub enum Assignment<'a> {
    /// `--set`: booleans, null and integers are recognised.
    Typed,
    Text,
    Json,
    /// Each value is a path, which the function reads.
    File(&'a dyn Fn(&str) -> Result<Vec<u8>, Error>),
    /// One key, whose value is all the rest. Backslashes and commas are ordinary.
    Literal,
}

enum Step {
    Key(String),
    Index(usize),
}

/// An error names the key, and never the value.
pub fn set(values: &Map, text: &str, kind: Assignment) -> Result<(), Error> {
    if matches!(kind, Assignment::Json) && text.trim_start().starts_with('{') {
        json::read(text.as_bytes())?
            .as_map()
            .inspect(|object| super::merge(values, object));
        return Ok(());
    }
    let mut reader = Reader { rest: text, kind };
    while !reader.rest.is_empty() {
        let start = reader.rest;
        let path = reader.path();
        let key = start[..start.len() - reader.rest.len()].trim_end_matches(['=', ',']);
        let assigned = path.and_then(|path| assign(values.into(), &path, reader.value()?));
        assigned.map_err(|Error(problem)| Error(format!("key {key:?} {problem}")))?;
    }
    Ok(())
}

fn problem<T>(text: impl Into<String>) -> Result<T, Error> {
    Err(Error(text.into()))
}

/// Gives `holder` with `value` at `path`. A map is changed in place.
fn assign(holder: Value, path: &[Step], value: Value) -> Result<Value, Error> {
    let Some((step, rest)) = path.split_first() else {
        return Ok(value);
    };
    let empty = || {
        if matches!(rest.first(), Some(Step::Index(_))) {
            Vec::<Value>::new().into()
        } else {
            Map::default().into()
        }
    };
    match (step, &holder) {
        (Step::Key(key), Value::Map(map)) => {
            let inner = assign(map.get(key).unwrap_or_else(empty), rest, value)?;
            if inner.as_map().is_some_and(Map::is_empty) && !rest.is_empty() {
                return problem("has no value");
            }
            if !key.is_empty() {
                map.insert(key.as_str(), inner);
            }
            Ok(holder)
        }
        (Step::Index(index), Value::List(list)) => {
            let mut items = list.to_vec();
            items.resize(items.len().max(index + 1), Value::Nil);
            // In a list, and only there, a map takes the place of whatever else stood there.
            let is_replaced = |item: &Value| {
                item.is_nil()
                    || matches!(rest.first(), Some(Step::Key(_))) && item.as_map().is_none()
            };
            items[*index] = assign(
                Some(items[*index].clone())
                    .filter(|item| !is_replaced(item))
                    .unwrap_or_else(empty),
                rest,
                value,
            )?;
            Ok(items.into())
        }
        _ => problem(format!(
            "goes through a value of type {}",
            holder.type_name()
        )),
    }
}

struct Reader<'a> {
    rest: &'a str,
    kind: Assignment<'a>,
}

impl Reader<'_> {
    /// The text up to one of `stops`, and which it was.
    fn until(&mut self, stops: &str) -> (String, Option<char>) {
        let mut runes = self.rest.chars();
        let mut text = String::new();
        let is_literal = matches!(self.kind, Assignment::Literal);
        let stop = loop {
            match runes.next() {
                Some('\\') if !is_literal => text.extend(runes.next()),
                Some(rune) if !stops.contains(rune) || is_literal && rune == ',' => text.push(rune),
                stop => break stop,
            }
        };
        self.rest = runes.as_str();
        (text, stop)
    }

    fn take(&mut self, rune: char) -> bool {
        self.rest
            .strip_prefix(rune)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    /// Reads through the `=`.
    fn path(&mut self) -> Result<Vec<Step>, Error> {
        let mut path = Vec::new();
        for _ in 0..=MAX_DOTS {
            let (key, mut stop) = self.until("=[,.");
            path.push(Step::Key(key));
            while stop == Some('[') && path.len() <= MAX_STEPS {
                let (digits, close) = self.until("]");
                match close.and(digits.parse().ok()) {
                    Some(index @ ..=MAX_INDEX) => path.push(Step::Index(index)),
                    _ => return problem(format!("needs an index from 0 to {MAX_INDEX}")),
                }
                stop = match self.until("=[.") {
                    (extra, stop) if extra.is_empty() => stop,
                    _ => return problem("has unexpected data after an index"),
                };
            }
            match stop {
                Some('=') => return Ok(path),
                Some('.') => {}
                Some('[') => break,
                _ => return problem("has no value"),
            }
        }
        problem(format!(
            "nests deeper than the limit of {MAX_DOTS} names or {MAX_STEPS} indices"
        ))
    }

    fn value(&mut self) -> Result<Value, Error> {
        let kind = self.kind;
        match kind {
            Assignment::Literal => Ok(std::mem::take(&mut self.rest).into()),
            Assignment::Json => self.json(),
            _ if self.rest.is_empty() => Ok("".into()),
            _ if self.take('{') => {
                let mut items = Vec::new();
                loop {
                    let (text, Some(stop)) = self.until(",}") else {
                        return problem("has a list that does not end with }");
                    };
                    items.push(self.scalar(text)?);
                    if stop == '}' {
                        self.take(',');
                        return Ok(items.into());
                    }
                }
            }
            _ => {
                let (text, _) = self.until(",");
                self.scalar(text)
            }
        }
    }

    fn json(&mut self) -> Result<Value, Error> {
        let mut rest = self.rest.trim_start().as_bytes();
        let value = match rest.first() {
            None | Some(b',') => Value::Nil,
            Some(_) => json::read_prefix(&mut rest)
                .or_else(|error| problem(format!("has a value that is not JSON: {error}")))?,
        };
        self.rest = self.rest[self.rest.len() - rest.len()..].trim_start();
        self.take(',');
        Ok(value)
    }

    fn scalar(&self, text: String) -> Result<Value, Error> {
        Ok(match (self.kind, text.to_ascii_lowercase().as_str()) {
            (Assignment::File(read), _) => read(&text)?.into(),
            (Assignment::Typed, "true") => true.into(),
            (Assignment::Typed, "false") => false.into(),
            (Assignment::Typed, "null") => Value::Nil,
            (Assignment::Typed, digits)
                if (digits == "0" || !digits.starts_with('0'))
                    && let Ok(number) = digits.parse() =>
            {
                Value::int64(number)
            }
            _ => text.into(),
        })
    }
}
