//! The functions of the Sprig library, by subject. As in Helm, `env` and `expandenv` are missing.
//!
//! Each subject has a `FUNCTIONS` table, which is listed in [`TABLES`]. Sprig's documentation says
//! what each function is for, so the comments here describe the corner cases that charts can see.
//! Sprig's functions for JSON are in `codecs`, with those that Helm adds.

mod convert;
mod crypto;
mod defaults;
mod dicts;
mod encodings;
mod lists;
mod math;
mod paths;
mod random;
mod reflection;
mod regex;
mod semver;
mod strings;
mod time;
mod urls;

pub use paths::base_name;
pub use time::Time;

use super::Function;

/// The tables of all of Sprig's functions.
pub static TABLES: &[&[Function]] = &[
    convert::FUNCTIONS,
    crypto::FUNCTIONS,
    defaults::FUNCTIONS,
    dicts::FUNCTIONS,
    encodings::FUNCTIONS,
    lists::FUNCTIONS,
    math::FUNCTIONS,
    math::sequences::FUNCTIONS,
    paths::FUNCTIONS,
    random::FUNCTIONS,
    reflection::FUNCTIONS,
    regex::FUNCTIONS,
    semver::FUNCTIONS,
    strings::FUNCTIONS,
    strings::case::FUNCTIONS,
    strings::split::FUNCTIONS,
    strings::wrap::FUNCTIONS,
    time::FUNCTIONS,
    urls::FUNCTIONS,
];

/// Other names for functions, each with the name that the function has in its table.
///
/// Most `must` forms are here. Such a form returns an error where Sprig's plain form panics, and a
/// template cannot tell the two apart.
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
