//! Sprig's functions, by subject. `env` and `expandenv` are missing, as in Helm.

mod arithmetic;
mod cases;
mod choices;
mod crypto;
mod dates;
mod decimal;
mod dicts;
mod encodings;
mod lists;
mod locations;
mod random;
mod regex;
mod regex_syntax;
mod semver;
mod strings;
mod time;
mod words;

pub use locations::base_name;
pub use time::Time;

use super::{Function, Result, Text, Value, format};

pub static TABLES: &[&[Function]] = &[
    arithmetic::FUNCTIONS,
    cases::FUNCTIONS,
    choices::FUNCTIONS,
    crypto::FUNCTIONS,
    dates::FUNCTIONS,
    dicts::FUNCTIONS,
    encodings::FUNCTIONS,
    lists::FUNCTIONS,
    locations::FUNCTIONS,
    random::FUNCTIONS,
    regex::FUNCTIONS,
    semver::FUNCTIONS,
    strings::FUNCTIONS,
    words::FUNCTIONS,
];

/// Other names for a function. Where Sprig's plain form panics, its `must` form returns an error; a template cannot
/// tell the two apart.
pub static ALIASES: &[(&str, &str)] = &[
    ("biggest", "max"),
    ("date_in_zone", "dateInZone"),
    ("date_modify", "dateModify"),
    ("must_date_modify", "mustDateModify"),
    ("mustAppend", "append"),
    ("mustChunk", "chunk"),
    ("mustCompact", "compact"),
    ("mustDeepCopy", "deepCopy"),
    ("mustFirst", "first"),
    ("mustHas", "has"),
    ("mustInitial", "initial"),
    ("mustLast", "last"),
    ("mustMerge", "merge"),
    ("mustMergeOverwrite", "mergeOverwrite"),
    ("mustPrepend", "prepend"),
    ("mustPush", "append"),
    ("mustRegexFind", "regexFind"),
    ("mustRegexFindAll", "regexFindAll"),
    ("mustRegexReplaceAll", "regexReplaceAll"),
    ("mustRegexReplaceAllLiteral", "regexReplaceAllLiteral"),
    ("mustRegexSplit", "regexSplit"),
    ("mustRest", "rest"),
    ("mustReverse", "reverse"),
    ("mustSlice", "slice"),
    ("mustUniq", "uniq"),
    ("mustWithout", "without"),
    ("osBase", "base"),
    ("osClean", "clean"),
    ("osDir", "dir"),
    ("osExt", "ext"),
    ("osIsAbs", "isAbs"),
    ("push", "append"),
    ("trimall", "trimAll"),
    ("tuple", "list"),
];

/// `toString`: as `%v`, except that bytes are text.
fn to_string(value: &Value) -> Result<Text> {
    if let Value::Bytes(bytes) = value {
        Ok(bytes.clone())
    } else {
        format::to_text(value)
    }
}
