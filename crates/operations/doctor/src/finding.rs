//! What the checks report.

use keelwright_object::Object;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// One of [`CHECKS`](crate::CHECKS) or [`PLANE_CHECKS`](crate::PLANE_CHECKS), or `unread` for what could not be
    /// read.
    pub check: &'static str,
    pub subject: String,
    pub problem: String,
    pub remedy: String,
}

/// A [`Finding`] as a check returns it, without the check's name.
pub struct Found {
    pub(crate) subject: String,
    pub(crate) problem: String,
    pub(crate) remedy: String,
}

impl Found {
    pub(crate) fn of_check(self, check: &'static str) -> Finding {
        let Self { subject, problem, remedy } = self;
        Finding { check, subject, problem, remedy }
    }
}

pub(crate) fn about(object: &Object, problem: impl Into<String>, remedy: impl Into<String>) -> Found {
    Found { subject: format!("{object:?}"), problem: problem.into(), remedy: remedy.into() }
}
