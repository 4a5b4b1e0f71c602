//! Go's strings.

use std::borrow::Borrow;
use std::fmt;
use std::io::{self, Read};
use std::ops::Deref;
use std::rc::Rc;

use bstr::ByteSlice;

/// A Go string. It holds any bytes, which need not be UTF-8, and its clones share them.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text(Rc<[u8]>);

impl Text {
    /// Reads exactly `length` bytes. This avoids the copy that converting a `Vec` would make.
    pub fn read(mut source: impl Read, length: usize) -> io::Result<Self> {
        let mut bytes: Rc<[u8]> = std::iter::repeat_n(0, length).collect();
        source.read_exact(Rc::make_mut(&mut bytes))?;
        Ok(Self(bytes))
    }
}

impl Deref for Text {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Borrow<[u8]> for Text {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Text {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl From<&[u8]> for Text {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl From<Vec<u8>> for Text {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        text.as_bytes().into()
    }
}

/// This replaces bytes that are not UTF-8, so it does not suit a template's output.
impl fmt::Display for Text {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self.as_bstr(), out)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self.as_bstr(), out)
    }
}
