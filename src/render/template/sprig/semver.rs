//! `semver` and `semverCompare`, and the methods of the Go type `*semver.Version`. The crate's
//! `version` module does the parsing and matching.

use std::cmp::Ordering;

use crate::template::{Arg, Error, Field, Function, Object, Param, Result, Text, Value, functions};
use crate::version::{self, Version, VersionRange};

/// The functions of this module.
pub static FUNCTIONS: &[Function] = functions! {
    "semver"(text: &Text) => SemVer::new(parse_version(text)?, text.to_string()),
    "semverCompare"(constraint: &Text, version: &Text) => {
        parse_constraint(constraint)?.allows(&parse_version(version)?)
    },
};

static METHODS: &[Function] = functions! {
    "Major"(this: &SemVer) => Value::uint64(this.version.major),
    "Minor"(this: &SemVer) => Value::uint64(this.version.minor),
    "Patch"(this: &SemVer) => Value::uint64(this.version.patch),
    "Prerelease"(this: &SemVer) => this.version.pre.as_str(),
    "Metadata"(this: &SemVer) => this.version.build.as_str(),
    "Original"(this: &SemVer) => this.original.as_str(),
    "String"(this: &SemVer) => this.version.to_string(),

    "Compare"(this: &SemVer, other: &SemVer) => Value::int(this.compare(other) as i64),
    "Equal"(this: &SemVer, other: &SemVer) => this.compare(other).is_eq(),
    "LessThan"(this: &SemVer, other: &SemVer) => this.compare(other).is_lt(),
    "LessThanEqual"(this: &SemVer, other: &SemVer) => this.compare(other).is_le(),
    "GreaterThan"(this: &SemVer, other: &SemVer) => this.compare(other).is_gt(),
    "GreaterThanEqual"(this: &SemVer, other: &SemVer) => this.compare(other).is_ge(),

    "IncMajor"(this: &SemVer) => this.next_major()?,
    "IncMinor"(this: &SemVer) => this.next_minor()?,
    "IncPatch"(this: &SemVer) => this.next_patch()?,
    "SetPrerelease"(this: &SemVer, prerelease: &Text) => this.with_prerelease(prerelease)?,
    "SetMetadata"(this: &SemVer, metadata: &Text) => this.with_metadata(metadata)?,
};

fn parse_version(text: &Text) -> Result<Version> {
    version::parse(&text.to_string())
        .map_err(|_| Error::new(format!("invalid semantic version: {text:?}")))
}

fn parse_constraint(text: &Text) -> Result<VersionRange> {
    text.to_string()
        .parse()
        .map_err(|_| Error::new(format!("improper constraint: {text:?}")))
}

/// The value that `semver` returns.
struct SemVer {
    version: Version,
    /// The text as it was written, such as `v1.2`.
    original: String,
    /// The Go struct's fields. They are unexported, but `printf "%#v"` shows them.
    fields: [Field; 6],
}

impl SemVer {
    fn new(version: Version, original: String) -> Self {
        let fields = [
            Field::new("major", Value::uint64(version.major)),
            Field::new("minor", Value::uint64(version.minor)),
            Field::new("patch", Value::uint64(version.patch)),
            Field::new("pre", version.pre.as_str()),
            Field::new("metadata", version.build.as_str()),
            Field::new("original", original.as_str()),
        ];
        Self {
            version,
            original,
            fields,
        }
    }

    /// Orders by precedence, which ignores the build metadata.
    fn compare(&self, other: &Self) -> Ordering {
        self.version.cmp_precedence(&other.version)
    }

    /// Makes a value for `version`, whose original text starts with a `v` if this one's does.
    fn with_version(&self, version: Version) -> Self {
        let prefix = if self.original.starts_with('v') {
            "v"
        } else {
            ""
        };
        let original = format!("{prefix}{version}");
        Self::new(version, original)
    }

    fn next_major(&self) -> Result<Self> {
        let major = increment(self.version.major)?;
        Ok(self.with_version(Version::new(major, 0, 0)))
    }

    fn next_minor(&self) -> Result<Self> {
        let minor = increment(self.version.minor)?;
        Ok(self.with_version(Version::new(self.version.major, minor, 0)))
    }

    /// The next patch after a pre-release is the release that it leads up to.
    fn next_patch(&self) -> Result<Self> {
        let current = &self.version;
        let patch = if current.pre.is_empty() {
            increment(current.patch)?
        } else {
            current.patch
        };
        Ok(self.with_version(Version::new(current.major, current.minor, patch)))
    }

    fn with_prerelease(&self, prerelease: &Text) -> Result<Self> {
        let mut version = self.version.clone();
        version.pre = prerelease.to_string().parse().map_err(Error::new)?;
        Ok(self.with_version(version))
    }

    fn with_metadata(&self, metadata: &Text) -> Result<Self> {
        let mut version = self.version.clone();
        version.build = metadata.to_string().parse().map_err(Error::new)?;
        Ok(self.with_version(version))
    }
}

fn increment(number: u64) -> Result<u64> {
    let next = number.checked_add(1);
    next.ok_or_else(|| Error::new("the version would overflow"))
}

impl Object for SemVer {
    fn type_name(&self) -> &'static str {
        <&Self>::PARAM.type_name()
    }

    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn methods(&self) -> &'static [Function] {
        METHODS
    }

    fn string_method(&self) -> Option<Text> {
        Some(self.version.to_string().into())
    }

    fn marshal_json(&self) -> Option<Value> {
        self.string_method().map(Value::Text)
    }

    /// All the fields are unexported, so a copy is the zero version.
    fn deep_copy_result(&self) -> Option<Value> {
        Some(Self::new(Version::new(0, 0, 0), String::new()).into())
    }
}

impl<'a> Arg<'a> for &'a SemVer {
    const PARAM: Param = Param::Named("*semver.Version");

    fn from_value(value: &'a Value) -> Option<Self> {
        value.as_object()
    }
}

impl From<SemVer> for Value {
    fn from(version: SemVer) -> Self {
        Self::object(version)
    }
}
