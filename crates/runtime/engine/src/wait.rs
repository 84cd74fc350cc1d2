//! What an object waits for.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

/// Something that keeps an object from being as its spec asks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub reason: Reason,
    /// A sentence without its full stop that names the blocking object, and the remedy if the user must act. Keep
    /// countdowns out of it: every change is a write.
    pub message: String,
}

impl Wait {
    pub fn new(reason: Reason, message: impl ToString) -> Self {
        Self { reason, message: message.to_string() }
    }
}

/// The reason of a `Waiting` condition. Each crate declares its own with
/// [`declare_reasons!`](crate::declare_reasons), and a test checks that the troubleshooting page explains them all.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Reason(&'static str);

/// Declares a constant for each [`Reason`], and `ALL` with all of them.
#[macro_export]
macro_rules! declare_reasons {
    ($($name:ident = $text:literal,)+) => {
        $(pub const $name: $crate::Reason = $crate::Reason::declared($text);)+
        pub const ALL: &[$crate::Reason] = &[$($name),+];
    };
}

impl Reason {
    #[doc(hidden)]
    pub const fn declared(text: &'static str) -> Self {
        Self(text)
    }

    pub const fn as_str(self) -> &'static str {
        self.0
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl fmt::Debug for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl From<Reason> for String {
    fn from(reason: Reason) -> Self {
        reason.0.into()
    }
}

impl PartialEq<&str> for Reason {
    fn eq(&self, text: &&str) -> bool {
        self.0 == *text
    }
}

/// For the reason of a stored condition.
impl PartialEq<Reason> for String {
    fn eq(&self, reason: &Reason) -> bool {
        self == reason.0
    }
}

impl PartialEq<Reason> for Value {
    fn eq(&self, reason: &Reason) -> bool {
        self == reason.0
    }
}
