//! Go's `time.Duration`, and the methods that a template can call on it.

use std::fmt;

use crate::golang::duration::{self, HOUR, MICROSECOND, MILLISECOND, MINUTE, SECOND};
use crate::template::{Arg, Function, Object, Param, Text, Value, functions};

static METHODS: &[Function] = functions! {
    "String"(this: Duration) => this.to_string(),
    "Hours"(this: Duration) => this.in_unit(HOUR),
    "Minutes"(this: Duration) => this.in_unit(MINUTE),
    "Seconds"(this: Duration) => this.in_unit(SECOND),
    "Milliseconds"(this: Duration) => Value::int64(this.0 / MILLISECOND),
    "Microseconds"(this: Duration) => Value::int64(this.0 / MICROSECOND),
    "Nanoseconds"(this: Duration) => Value::int64(this.0),
    "Abs"(this: Duration) => Duration(this.0.saturating_abs()),
    "Round"(this: Duration, unit: Duration) => this.round(unit),
    "Truncate"(this: Duration, unit: Duration) => this.truncate(unit),
};

/// A signed number of nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Duration(pub i64);

impl Duration {
    /// Reads a text such as `-1h30m`.
    pub fn parse(text: &Text) -> Option<Self> {
        duration::parse(&text.to_string()).map(Self)
    }

    /// Makes the duration that is nearest to `nanoseconds`. As in Go, that is at most 292 years.
    pub fn saturating_from(nanoseconds: i128) -> Self {
        Self(nanoseconds.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }

    /// Rounds to the nearest multiple of `unit`, and a half away from zero. A unit that is not
    /// positive changes nothing.
    pub fn round(self, unit: Self) -> Self {
        let length = i128::from(self.0);
        let unit = i128::from(unit.0.max(1));
        let multiples = (2 * length + length.signum() * unit) / (2 * unit);
        Self::saturating_from(multiples * unit)
    }

    /// Rounds towards zero to a multiple of `unit`. A unit that is not positive changes nothing.
    fn truncate(self, unit: Self) -> Self {
        Self(self.0 - self.0 % unit.0.max(1))
    }

    /// Converts the whole units and the remainder apart, as Go does, to get the same rounding.
    fn in_unit(self, unit: i64) -> f64 {
        let whole = self.0 / unit;
        let remainder = self.0 % unit;
        whole as f64 + remainder as f64 / unit as f64
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&duration::format(self.0))
    }
}

impl Object for Duration {
    fn type_name(&self) -> &'static str {
        Self::PARAM.type_name()
    }

    fn methods(&self) -> &'static [Function] {
        METHODS
    }

    fn string_method(&self) -> Option<Text> {
        Some(self.to_string().into())
    }

    fn underlying_number(&self) -> Option<Value> {
        Some(Value::int64(self.0))
    }
}

impl Arg<'_> for Duration {
    const PARAM: Param = Param::NamedInt("time.Duration");

    fn from_value(value: &Value) -> Option<Self> {
        value.integer().map(|nanoseconds| Self(nanoseconds as i64))
    }
}

impl From<Duration> for Value {
    fn from(duration: Duration) -> Self {
        Self::object(duration)
    }
}
