//! `semver` and `semverCompare`.

use std::cmp::Ordering;

use crate::template::{Arg, Error, Field, Function, Object, Param, Result, Text, Value, function};
use crate::version::{self, Constraint};

pub static FUNCTIONS: &[Function] = &[
    function!("semver", |text: &Text| Version::value(
        parse(text)?,
        text.to_string()
    )),
    function!("semverCompare", |constraint: &Text, text: &Text| {
        let parsed = constraint.to_string().parse::<Constraint>();
        parsed
            .map_err(|_| Error::new(format!("improper constraint: {constraint:?}")))?
            .allows(&parse(text)?)
    }),
];

static METHODS: &[Function] = &[
    function!("Major", |version: &Version| Value::uint64(
        version.parsed.major
    )),
    function!("Minor", |version: &Version| Value::uint64(
        version.parsed.minor
    )),
    function!("Patch", |version: &Version| Value::uint64(
        version.parsed.patch
    )),
    function!("Prerelease", |version: &Version| version
        .parsed
        .pre
        .as_str()),
    function!("Metadata", |version: &Version| version
        .parsed
        .build
        .as_str()),
    function!("Original", |version: &Version| version.original.as_str()),
    function!("String", |version: &Version| version.parsed.to_string()),
    function!("Compare", |left: &Version, right: &Version| Value::int(
        left.compare(right) as i64
    )),
    function!("Equal", |left: &Version, right: &Version| left
        .compare(right)
        .is_eq()),
    function!("LessThan", |left: &Version, right: &Version| left
        .compare(right)
        .is_lt()),
    function!("LessThanEqual", |left: &Version, right: &Version| left
        .compare(right)
        .is_le()),
    function!("GreaterThan", |left: &Version, right: &Version| left
        .compare(right)
        .is_gt()),
    function!("GreaterThanEqual", |left: &Version, right: &Version| left
        .compare(right)
        .is_ge()),
    function!("IncMajor", |version: &Version| version.raised(0, 1)?),
    function!("IncMinor", |version: &Version| version.raised(1, 1)?),
    // The next patch of a pre-release is its own release.
    function!("IncPatch", |version: &Version| version
        .raised(2, version.parsed.pre.is_empty().into())?),
    function!("SetPrerelease", |version: &Version, pre: &Text| {
        version.changed(version::Version {
            pre: pre.to_string().parse().map_err(Error::new)?,
            ..version.parsed.clone()
        })
    }),
    function!("SetMetadata", |version: &Version, build: &Text| {
        version.changed(version::Version {
            build: build.to_string().parse().map_err(Error::new)?,
            ..version.parsed.clone()
        })
    }),
];

fn parse(text: &Text) -> Result<version::Version> {
    version::parse(&text.to_string())
        .map_err(|_| Error::new(format!("invalid semantic version: {text:?}")))
}

struct Version {
    parsed: version::Version,
    original: String,
    fields: [Field; 6],
}

impl Version {
    fn value(parsed: version::Version, original: String) -> Value {
        let fields = [
            Field::new("major", Value::uint64(parsed.major)),
            Field::new("minor", Value::uint64(parsed.minor)),
            Field::new("patch", Value::uint64(parsed.patch)),
            Field::new("pre", parsed.pre.as_str()),
            Field::new("metadata", parsed.build.as_str()),
            Field::new("original", original.as_str()),
        ];
        Value::object(Self {
            parsed,
            original,
            fields,
        })
    }

    fn compare(&self, other: &Self) -> Ordering {
        self.parsed.cmp_precedence(&other.parsed)
    }

    fn changed(&self, parsed: version::Version) -> Value {
        let original = format!(
            "{}{parsed}",
            if self.original.starts_with('v') {
                "v"
            } else {
                ""
            }
        );
        Self::value(parsed, original)
    }

    fn raised(&self, position: usize, step: u64) -> Result<Value> {
        let mut numbers = [self.parsed.major, self.parsed.minor, self.parsed.patch];
        numbers[position] = numbers[position]
            .checked_add(step)
            .ok_or_else(|| Error::new("the version would overflow"))?;
        numbers[position + 1..].fill(0);
        Ok(self.changed(version::Version::new(numbers[0], numbers[1], numbers[2])))
    }
}

impl Object for Version {
    fn type_name(&self) -> &'static str {
        <&Self>::PARAM.type_name()
    }

    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn methods(&self) -> &'static [Function] {
        METHODS
    }

    fn string(&self) -> Option<Text> {
        Some(self.parsed.to_string().into())
    }

    fn marshalled(&self) -> Option<Value> {
        self.string().map(Value::Text)
    }

    fn copied(&self) -> Option<Value> {
        Some(Self::value(version::Version::new(0, 0, 0), String::new()))
    }
}

impl<'a> Arg<'a> for &'a Version {
    const PARAM: Param = Param::Named("*semver.Version");

    fn from_value(value: &'a Value) -> Option<Self> {
        value.as_object()
    }
}
