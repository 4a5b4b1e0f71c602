//! The parts of Go's standard library whose exact behaviour shows in Helm's output. Rust's own
//! versions differ in details that charts depend on.
//!
//! | Module | Go |
//! | --- | --- |
//! | `duration` | `time.ParseDuration` and `Duration.String` |
//! | `layout` | `time.Parse` and `Time.Format` |
//! | `letters` | `unicode` and `unicode/utf8` |
//! | `numbers` | `strconv`, for numbers |
//! | `quoting` | `strconv`, for string and rune literals |
//! | `url` | `net/url` |
//!
//! Each module can be read alone, and none knows about templates. As in Go, a *rune* is a Unicode
//! code point, and a string is any bytes.

pub mod duration;
pub mod layout;
pub mod letters;
pub mod numbers;
pub mod quoting;
pub mod url;
