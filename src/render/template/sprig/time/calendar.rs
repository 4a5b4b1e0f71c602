//! Go's `time.Month` and `time.Weekday`, which are numbers that print as names.

use crate::golang::layout::{MONTHS, WEEKDAYS};
use crate::template::{Function, Object, Text, Value, functions, print};

static METHODS: &[Function] = functions! {
    "String"(this: &Value) => print::to_text(this)?,
};

/// A month or a day of the week.
pub enum CalendarName {
    /// January is 1.
    Month(i8),
    /// Sunday is 0.
    Weekday(i8),
}

impl Object for CalendarName {
    fn type_name(&self) -> &'static str {
        match self {
            Self::Month(_) => "time.Month",
            Self::Weekday(_) => "time.Weekday",
        }
    }

    fn methods(&self) -> &'static [Function] {
        METHODS
    }

    fn string_method(&self) -> Option<Text> {
        let name = match *self {
            Self::Month(month) => MONTHS[month as usize - 1],
            Self::Weekday(day) => WEEKDAYS[day as usize],
        };
        Some(name.into())
    }

    fn underlying_number(&self) -> Option<Value> {
        let (Self::Month(number) | Self::Weekday(number)) = *self;
        Some(Value::int(number.into()))
    }
}
